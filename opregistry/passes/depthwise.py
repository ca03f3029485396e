"""Puts depthwise convolutions on the core's kernel, together with the activation that follows."""

from __future__ import annotations

import math
from typing import Any

import onnx_ir as ir

from opregistry.core import DOMAIN_PREFIX, find_operator
from opregistry.errors import Error
from opregistry.passes.editor import (
    Editor,
    Rules,
    constant_of,
    dims_of,
    is_private,
    made_by,
    number_operand,
    operand,
    setting,
)

# HARD_SWISH comes before the folding of scales, which would move a hard swish's sixth into the next layer.
HARD_SWISH, KERNELS = Rules(), Rules()

_FUSED = "paddle.fluid", "fused_conv2d"
# A height and a width that any window fits.
_ANY_SIDE = 1 << 12


def wins_on(device: str) -> bool:
    """On a CPU, onnxruntime keeps a whole model in a blocked layout, which a core node would interrupt."""
    kernel = find_operator(*_FUSED)
    return device == "cuda" and kernel is not None and bool(kernel.dtypes(device))


def has_layers(graph: ir.Graph) -> bool:
    return any(node.op_type == "Conv" and _as_attributes(node) for node in graph.all_nodes())


@HARD_SWISH.on("Mul", "Div")
def _recognise_hard_swish(editor: Editor, node: ir.Node) -> None:
    """x * HardSigmoid(x), or x * Clip(x + 3, 0, 6) / 6 with its factors in any order."""
    factors, scale = _factors(node, depth=2)
    for x, gate in (factors, factors[::-1]) if len(factors) == 2 else ():
        # Exporters round a sixth to seven digits.
        if (
            x.dtype
            and x.dtype.is_floating_point()
            and math.isclose(scale * _height(gate, x), 1, rel_tol=1e-6)
        ):
            editor.rewrite(node, "HardSwish", x)
            return


def _factors(node: ir.Node, depth: int) -> tuple[list[ir.Value], float]:
    """Of a product: the tensors, and the number that they are multiplied by."""
    factors: list[ir.Value] = []
    scale = 1.0
    for index in range(2):
        value, number = operand(node, index), _number(node, index)
        if node.op_type == "Div" and index == 1:
            scale = scale / number if number else math.nan
        elif number is not None:
            scale *= number
        elif depth > 1 and is_private(value) and (inner := made_by(value, "Mul", "Div")):
            more, by = _factors(inner, depth - 1)
            factors, scale = factors + more, scale * by
        else:
            factors.append(value)
    return factors, scale


def _height(gate: ir.Value, x: ir.Value) -> float:
    """How many times the hard sigmoid of x the gate is, or else NaN."""
    if (node := made_by(gate, "HardSigmoid")) and node.inputs[0] is x:
        has_slope = math.isclose(setting(node, "alpha", 0.2), 1 / 6, rel_tol=1e-6)
        return 1 if has_slope and setting(node, "beta", 0.5) == 0.5 else math.nan
    clip = made_by(gate, "Clip")
    if clip and _bounds(clip) == (0, 6) and (shift := made_by(operand(clip, 0), "Add")):
        return 6 if any(shift.inputs[i] is x and _number(shift, 1 - i) == 3 for i in range(2)) else math.nan
    return math.nan


def _number(node: ir.Node, index: int) -> float | None:
    return None if (array := number_operand(node, index)) is None else float(array.item())


def _bounds(clip: ir.Node) -> tuple[float | None, ...]:
    """None for one that is computed."""
    given = [*clip.inputs[1:], None, None]
    return tuple(
        default if value is None else None if (array := constant_of(value)) is None else float(array.item())
        for value, default in zip(given, (-math.inf, math.inf), strict=False)
    )


@KERNELS.on("Conv")
def _use_the_kernel(editor: Editor, conv: ir.Node) -> None:
    if (attributes := _as_attributes(conv)) is None:
        return
    [y], last = conv.outputs, conv
    if (
        is_private(y)
        and (reader := y.consumers()[0]).graph is conv.graph
        and (activation := _activation(reader))
    ):
        last, attributes = reader, attributes | activation
    editor.rewrite(last, _FUSED[1], *conv.inputs, **attributes)
    last.domain, last.name = DOMAIN_PREFIX + _FUSED[0], conv.name
    editor.model.opset_imports.setdefault(last.domain, 1)
    if last is not conv and conv.graph is not None:
        conv.graph.remove(conv, safe=True)


def _as_attributes(conv: ir.Node) -> dict[str, Any] | None:
    """The kernel's attributes for a standard node, or None if the kernel does not take it."""
    weight, groups = dims_of(operand(conv, 1)), setting(conv, "group", 1)
    pads, kernel = setting(conv, "pads", (0,) * 4), find_operator(*_FUSED)
    if kernel is None or groups == 1 or not weight or not all(isinstance(size, int) for size in weight):
        return None
    if weight[:2] != [groups, 1] or pads[:2] != pads[2:] or setting(conv, "auto_pad", "NOTSET") != "NOTSET":
        return None
    attributes = {
        "strides": setting(conv, "strides", (1, 1)),
        "paddings": pads[:2],
        "dilations": setting(conv, "dilations", (1, 1)),
        "groups": groups,
    }
    code = int(ir.DataType.FLOAT)
    try:
        kernel.infer([(code, [1, groups, _ANY_SIDE, _ANY_SIDE]), (code, weight)], attributes, int)
    except Error:
        return None
    return attributes


def _activation(node: ir.Node) -> dict[str, Any] | None:
    """The attributes that make the kernel end as this node does."""
    if node.domain:
        return None
    bounds = _bounds(node) if node.op_type == "Clip" else None
    if node.op_type == "Relu" or bounds == (0, math.inf):
        return {"fuse_activation": "relu"}
    if bounds == (0, 6):
        return {"fuse_activation": "relu6", "fuse_beta": 6.0}
    if node.op_type == "HardSwish":
        return {"fuse_activation": "hard_swish", "fuse_alpha": 1 / 6, "fuse_beta": 0.5}
    return None
