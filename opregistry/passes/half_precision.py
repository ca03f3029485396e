"""Runs a graph's layers in float16, with what lies between two layers and needs no more digits.

All else stays float32: norms, sums, softmax, box arithmetic, and the graph's inputs and outputs.
"""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from opregistry.passes.editor import Editor, constant_of, operand

_FLOAT, _HALF = ir.DataType.FLOAT, ir.DataType.FLOAT16

_LAYERS = frozenset({"Conv", "ConvTranspose", "Gemm", "MatMul"})
# These keep their operands' magnitudes, more or less.
_BETWEEN_LAYERS = frozenset(
    {"Add", "Sub", "Mul", "Clip", "Relu", "LeakyRelu", "PRelu", "HardSigmoid", "HardSwish", "Sigmoid", "Tanh"}
    | {"AveragePool", "GlobalAveragePool", "GlobalMaxPool", "MaxPool", "Resize", "Pad", "Concat", "Split"}
    | {
        "DepthToSpace",
        "Flatten",
        "Gather",
        "Identity",
        "Reshape",
        "Slice",
        "Squeeze",
        "Transpose",
        "Unsqueeze",
    }
)
# Below this, float16 has too few digits left for the largest number of a tensor.
_SMALLEST_PEAK = 2.0**-10
_LARGEST = float(np.finfo(np.float16).max)


def to_half(editor: Editor) -> None:
    chosen = _half_nodes(editor.graph)
    halves: dict[tuple[ir.Value, object], ir.Value] = {}
    for node in chosen:
        for place in _data_operands(node):
            value = operand(node, place)
            stored = constant_of(value)
            key = value, node.graph if stored is None else None
            if key not in halves and stored is None:
                halves[key] = editor.before(node, "Cast", value, to=_HALF)
                halves[key].shape = value.shape
            elif key not in halves and stored is not None:
                halves[key] = editor.weight(
                    stored.astype(np.float16), f"{(value.name or '').removesuffix('/')}/"
                )
            node.replace_input_with(place, halves[key])
        # The node moves in front of casts that give its old outputs. Those that nothing reads are dead.
        results = editor.several_before(node, node.op_type, len(node.outputs), node.inputs, node.attributes)
        for old, new in zip(node.outputs, results, strict=True):
            new.shape, new.dtype = old.shape, _HALF if old.dtype == _FLOAT else old.dtype or _HALF
        widened = [
            editor.before(node, "Cast", new, to=_FLOAT) if new.dtype == _HALF else new for new in results
        ]
        halves |= {(wide, node.graph): new for wide, new in zip(widened, results, strict=True)}
        editor.replace(node, *widened)


def _half_nodes(graph: ir.Graph) -> list[ir.Node]:
    nodes = [node for node in graph.all_nodes() if _can_be_half(node)]
    after_a_layer: set[ir.Node | None] = set()
    for node in nodes:
        sources = [operand(node, place) for place in _data_operands(node)]
        computed = [value.producer() for value in sources if value.const_value is None]
        follows = bool(computed) and after_a_layer.issuperset(computed)
        if follows or (node.op_type in _LAYERS and len(computed) < len(sources)):
            after_a_layer.add(node)
    chosen: set[ir.Node] = set()
    for node in reversed(nodes):
        feeds_a_layer = any(use.node in chosen for output in node.outputs for use in output.uses())
        if node in after_a_layer and (node.op_type in _LAYERS or feeds_a_layer):
            chosen.add(node)
    return [node for node in nodes if node in chosen]


def _can_be_half(node: ir.Node) -> bool:
    if node.domain or node.op_type not in _LAYERS | _BETWEEN_LAYERS or node.outputs[0].dtype != _FLOAT:
        return False
    if node.op_type == "Mul" and node.inputs[0] is node.inputs[1]:
        return False
    for place in _data_operands(node):
        if (stored := constant_of(node.inputs[place])) is not None:
            peak, is_factor = float(np.abs(stored).max(initial=0)), node.op_type == "Mul" or place == 1
            if not peak <= _LARGEST or (is_factor and 0 < peak < _SMALLEST_PEAK):
                return False
    return True


def _data_operands(node: ir.Node) -> list[int]:
    """Resize's other float operands are coordinates."""
    places = [place for place, value in enumerate(node.inputs) if value is not None and value.dtype == _FLOAT]
    return places[:1] if node.op_type == "Resize" else places
