"""Files of an opset above the builder's.

For onnxruntime their nodes stay as they are, and what the builder wrote is raised to their opset.
For PyTorch their nodes are brought down to the builder's.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from opregistry.errors import UnsupportedError
from opregistry.formats.onnx.lowerings.aten.activations import gelu
from opregistry.formats.onnx.lowerings.aten.images import grid_sampler
from opregistry.formats.onnx.lowerings.aten.norms import normalised_groups
from opregistry.formats.onnx.tree import schema_at
from opregistry.formats.onnx.upgrades import Draft, Outputs
from opregistry.graph import Builder, Value
from opregistry.graph.target import OPSET

_GRID_MODES = {"bilinear": "linear", "bicubic": "cubic"}


def raise_to(graph: ir.Graph, opset: int) -> None:
    """Rewrites the forms that are no longer valid. A node that has the newer form is left alone."""
    graph.opset_imports[""] = opset
    for index, node in enumerate(graph.all_nodes()):
        attributes = node.attributes
        if node.domain:
            continue
        if node.op_type.startswith("Reduce") and "axes" in attributes:
            name = f"{node.name}/axes{index}"
            axes = ir.Tensor(np.array(attributes.pop("axes").as_ints(), np.int64), name=name)
            stored = ir.Value(name=name, const_value=axes, type=ir.TensorType(axes.dtype), shape=axes.shape)
            graph.register_initializer(stored)
            node.resize_inputs(2)
            node.replace_input_with(1, stored)
        elif node.op_type == "Split" and len(node.inputs) == 1 and "num_outputs" not in attributes:
            attributes["num_outputs"] = ir.AttrInt64("num_outputs", len(node.outputs))
        elif node.op_type == "GridSample" and opset >= 20 and "mode" in attributes:
            mode = attributes["mode"].as_string()
            attributes["mode"] = ir.AttrString("mode", _GRID_MODES.get(mode, mode))


def check_downgrade(op_type: str) -> None:
    if op_type == "DFT" or not (op_type in _REWRITES or schema_at(op_type, OPSET)):
        raise UnsupportedError(f"it has no form at opset {OPSET}, which PyTorch modules are made from")


def downgrade(g: Builder, node: Draft, schema: onnx.defs.OpSchema) -> Outputs:
    """Edits the draft, or writes the node itself and returns its outputs."""
    if node.op_type in _REWRITES and (outputs := _REWRITES[node.op_type](g, node)) is not None:
        return outputs
    older = onnx.defs.get_schema(node.op_type, OPSET)
    for name in node.attributes.keys() - older.attributes.keys():
        default = schema.attributes[name].default_value
        value = node.attributes.pop(name)
        usual = onnx.helper.get_attribute_value(default) if default.type else None
        if usual != (value.encode() if isinstance(value, str) else value):
            raise UnsupportedError(f"attribute {name}={value!r} has no form at opset {OPSET}")
    if any(x is not None for x in node.inputs[older.max_input :]):
        raise UnsupportedError(
            f"its input {schema.inputs[older.max_input].name} has no form at opset {OPSET}"
        )
    del node.inputs[older.max_input :]
    return None


def _reduce(g: Builder, node: Draft) -> Outputs:
    axes = () if node.input(1) is None else g.static_ints(node.inputs.pop())
    if node.attributes.pop("noop_with_empty_axes", 0) and not axes:
        return [g.reduce(node.op_type, g.unsqueeze(node.inputs[0], [0]), [0])]
    node.attributes["axes"] = axes or None
    return None


def _split(g: Builder, node: Draft) -> Outputs:
    if count := node.attributes.pop("num_outputs", 0):
        total = g.size(node.inputs[0], node.attributes.get("axis", 0))
        each = (total + (count - 1)) // count
        node.inputs[1:] = [g.vector([each] * (count - 1) + [total - each * (count - 1)])]
    return None


def _pad(g: Builder, node: Draft) -> Outputs:
    if node.input(3) is not None:
        x, pads = node.inputs[:2]
        axes = [g.axis(x, axis) for axis in g.static_ints(node.inputs.pop())]
        positions = [
            side * len(axes) + axes.index(axis) if axis in axes else 2 * len(axes)
            for side in (0, 1)
            for axis in range(x.rank)
        ]
        node.inputs[1] = g.Gather(g.vector([pads, 0]), positions)
    return None


def _grid_sample(g: Builder, node: Draft) -> Outputs:
    mode = node.attributes.get("mode", "linear")
    if node.inputs[0].rank == 5:
        numbers: dict[str, Any] = {
            "interpolation_mode": ("linear", "nearest", "cubic").index(mode),
            "padding_mode": ("zeros", "border", "reflection").index(
                node.attributes.get("padding_mode", "zeros")
            ),
        }
        return [
            grid_sampler(g, *node.inputs, align_corners=bool(node.attributes.get("align_corners")), **numbers)
        ]
    node.attributes["mode"] = {new: old for old, new in _GRID_MODES.items()}.get(mode, mode)
    return None


def _group_norm(g: Builder, node: Draft) -> Outputs:
    x, scale, bias = node.inputs
    if node.opset < 21:
        raise UnsupportedError("its form of opsets 18 to 20 was withdrawn")
    y = normalised_groups(g, x, node.attributes["num_groups"], node.attributes.get("epsilon", 1e-5))
    return [y * g.along(scale, 1, x.rank) + g.along(bias, 1, x.rank)]


def _rms_norm(g: Builder, node: Draft) -> Outputs:
    x: Value = g.widened(node.inputs[0])
    squares = g.mean(x * x, range(g.axis(x, node.attributes.get("axis", -1)), x.rank), keepdims=True)
    scale = node.inputs[1]
    return [g.cast(x / g.Sqrt(squares + node.attributes.get("epsilon", 1e-5)), scale.dtype) * scale]


def _activation(g: Builder, node: Draft) -> Outputs:
    [x] = node.inputs
    if node.op_type == "Gelu":
        return [gelu(g, x, approximate=node.attributes.get("approximate", "none"))]
    if node.op_type == "Mish":
        return [x * g.Tanh(g.Softplus(x))]
    alpha = node.attributes.get("alpha", 1.0)
    return [x * g.Sigmoid(x if math.isclose(alpha, 1) else x * alpha)]


_REDUCTIONS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "SumSquare")
_REWRITES = {
    **{f"Reduce{name}": _reduce for name in _REDUCTIONS},
    **dict.fromkeys(("Gelu", "Mish", "Swish"), _activation),
    "GridSample": _grid_sample,
    "GroupNormalization": _group_norm,
    "Pad": _pad,
    "RMSNormalization": _rms_norm,
    "Split": _split,
}
