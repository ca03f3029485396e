"""What surrounds onnxruntime's quantiser: which nodes it gets, and a graph that tells what each costs."""

from __future__ import annotations

from collections.abc import Collection
from functools import partial

import numpy as np
import onnx_ir as ir

from opregistry.graph.legacy import values_read
from opregistry.passes.editor import Editor, constant_of, is_private, made_by, operand, setting
from opregistry.passes.half_precision import LAYERS, is_table

# What follows these is computed from boxes and scores, not from a layer's activations.
_SELECTING = ("NonMaxSuppression", "NonZero", "TopK", "Shape")


def weight_of(node: ir.Node) -> np.ndarray | None:
    """That of a layer or an embedding which can be quantised."""
    if node.domain or node.op_type not in (*LAYERS, "Gather"):
        return None
    stored = constant_of(node.inputs[node.op_type != "Gather"])
    if stored is None or node.op_type == "Gather":
        return stored if stored is not None and is_table(stored) and not setting(node, "axis") else None
    fits = stored.dtype == np.float32 and stored.ndim >= 2 and (node.op_type != "MatMul" or stored.ndim == 2)
    # Whole numbers stand for a layer that is quantised already, or for arithmetic on boxes.
    is_plain = fits and np.isfinite(stored).all() and (stored % 1).any()
    return stored if is_plain and all(constant_of(bias) is not None for bias in node.inputs[2:]) else None


def last_layers(graph: ir.Graph) -> set[str]:
    """Those whose result reaches no other layer. Rounding it would cost digits and save no time."""
    feeds_a_layer: set[ir.Value] = set()
    last = set()
    for node in reversed(graph):
        is_layer, is_early = weight_of(node) is not None, not feeds_a_layer.isdisjoint(node.outputs)
        if is_layer and not is_early:
            last.add(node.name or "")
        if is_layer or (is_early and node.op_type not in _SELECTING):
            # Only the map of a pool over regions holds activations.
            feeds_a_layer.update(values_read(node)[: 1 if "Roi" in node.op_type else None])
    return last


def activation_after(layer: ir.Node) -> ir.Node | None:
    """The Relu or Clip that the range of the layer's quantised output can stand for."""
    reader = layer.outputs[0].consumers()[0] if is_private(layer.outputs[0]) else None
    if reader is None or reader.domain or reader.graph is not layer.graph or layer.op_type == "Gather":
        return None
    low, high = (constant_of(each) for each in [*reader.inputs, None, None][1:3])
    # A quantised range always holds 0.
    clips_around_zero = reader.op_type == "Clip" and low is not None and high is not None and low <= 0 <= high
    is_inner = not reader.outputs[0].is_graph_output()
    return reader if is_inner and (reader.op_type == "Relu" or clips_around_zero) else None


def leave_outputs_in_float(editor: Editor, layers: Collection[str]) -> None:
    for node in list(editor.graph):
        if node.name in layers and (pair := _rounding_of(node.outputs[0])):
            editor.replace(pair[1], node.outputs[0])


def restore_float_biases(editor: Editor) -> None:
    """TensorRT takes no int32 bias, and one takes three times the room. Runtimes round it again."""
    for node in list(editor.graph):
        stored = constant_of(node.inputs[0]) if node.op_type == "DequantizeLinear" else None
        if (
            stored is not None
            and stored.dtype == np.int32
            and (scale := constant_of(node.inputs[1])) is not None
        ):
            editor.replace(
                node, editor.weight(stored.astype(np.float32) * scale, f"{node.outputs[0].name}/Rounded")
            )


def shorten_names(editor: Editor, original: Collection[str]) -> None:
    """The quantiser's names repeat each tensor's many times, which is a tenth of a small model's file."""
    for node in editor.graph:
        if node.op_type in ("QuantizeLinear", "DequantizeLinear") and node.name not in original:
            node.name = editor.unique("QDQ")
            for value in (*filter(None, node.inputs[1:]), *node.outputs):
                if value.name not in original and not value.is_graph_output():
                    value.name = editor.unique("qdq")


def _rounding_of(value: ir.Value) -> tuple[ir.Node, ir.Node] | None:
    for rounds in value.consumers():
        if rounds.op_type == "QuantizeLinear":
            return rounds, rounds.outputs[0].consumers()[0]
    return None


def add_logits(graph: ir.Graph) -> None:
    """As further outputs, since a probability near 0 or 1 hides an error that another input will show."""
    for output in list(graph.outputs):
        if (node := made_by(output, "Softmax", "Sigmoid")) and not (
            logits := operand(node, 0)
        ).is_graph_output():
            logits.type, logits.shape = output.type, output.shape
            graph.outputs.append(logits)


def add_switches(editor: Editor, quantized: ir.Graph, layers: list[str]) -> str:
    """Gives a float32 graph an input with a flag for each layer, which makes it round as in `quantized`.

    Returns that input's name.
    """
    flags = ir.Value(
        name=editor.unique("switches"), type=ir.TensorType(ir.DataType.BOOL), shape=ir.Shape([len(layers)])
    )
    editor.graph.inputs.append(flags)
    own, twins = ({node.name: node for node in graph} for graph in (editor.graph, quantized))
    for index, name in enumerate(layers):
        layer, twin = own[name], twins[name]
        switched = partial(_switched, editor, editor.before(layer, "Gather", flags, index))
        end = activation_after(layer) or layer
        for place in range(2):
            if restores := made_by(operand(twin, place), "DequantizeLinear"):
                layer.replace_input_with(place, switched(layer, operand(layer, place), restores))
        if pair := _rounding_of(twins.get(end.name, twin).outputs[0]):
            for reader, place in list(end.outputs[0].uses()):
                reader.replace_input_with(place, switched(reader, end.outputs[0], pair[1]))
    return flags.name or ""


def _switched(editor: Editor, flag: ir.Value, reader: ir.Node, x: ir.Value, restores: ir.Node) -> ir.Value:
    scale, zero = (constant_of(each) for each in restores.inputs[1:])
    assert scale is not None and zero is not None
    if (stored := constant_of(restores.inputs[0])) is not None:
        shape = np.where(np.arange(stored.ndim) == setting(restores, "axis", 1), -1, 1)
        scale, zero = scale.reshape(shape), zero.reshape(shape)
        rounded = editor.weight((stored.astype(np.float32) - zero) * scale, "rounded")
    else:
        steps = editor.before(reader, "QuantizeLinear", x, scale, zero)
        rounded = editor.before(reader, "DequantizeLinear", steps, scale, zero)
        steps.dtype, rounded.dtype = ir.DataType.from_numpy(zero.dtype), ir.DataType.FLOAT
    return editor.before(reader, "Where", flag, rounded, x)
