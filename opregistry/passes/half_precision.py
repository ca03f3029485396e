"""Runs a graph's layers in float16, with what lies between two layers and needs no more digits.

All else stays float32: norms, sums, softmax, box arithmetic, and the graph's inputs and outputs.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection

import numpy as np
import onnx_ir as ir

from opregistry.passes.editor import Editor, constant_of, legacy_name, operand, setting

_FLOAT, _HALF = ir.DataType.FLOAT, ir.DataType.FLOAT16

LAYERS = frozenset({"Conv", "ConvTranspose", "Gemm", "MatMul"})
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
# Other inputs than the measured one may give larger activations, by this factor.
_HEADROOM = 8
# Anchors and priors are narrower than this, and need their digits.
_NARROWEST_TABLE = 16


def has_room(peak: float) -> bool:
    """Whether float16 serves for a tensor whose largest magnitude was measured as this."""
    return peak == 0 or _SMALLEST_PEAK <= peak <= _LARGEST / _HEADROOM


def give_peaks(editor: Editor) -> list[set[str]]:
    """Makes the outputs the largest magnitudes of all that `to_half` would round, outside subgraphs.

    For each, it returns the legacy nodes that read or write that tensor.
    """
    owners: dict[ir.Value, set[str]] = defaultdict(set)
    peaks: dict[ir.Value, ir.Value] = {}
    editor.graph.append(end := ir.Node("", "Identity", [editor.constant(0)], name=editor.unique("peaks/end")))
    for node in _half_nodes(editor.graph, ()):
        for value in (*(operand(node, place) for place in _data_operands(node)), node.outputs[0]):
            if node.graph is editor.graph and value.const_value is None:
                owners[value].add(legacy_name(node))
    for value in owners:
        flat = editor.before(end, "Reshape", editor.before(end, "Abs", value), np.array([-1]))
        # The 0 is for an empty tensor. An infinity, as in an attention mask, is one in float16 too.
        finite = editor.before(
            end, "Where", editor.before(end, "Less", flat, np.float32("inf")), flat, np.float32(0)
        )
        listed = editor.before(end, "Concat", finite, np.zeros(1, np.float32), axis=0)
        peaks[value] = editor.before(end, "Gather", listed, editor.before(end, "ArgMax", listed, keepdims=0))
        peaks[value].shape = ir.Shape([])
    editor.graph.outputs[:] = peaks.values()
    return list(owners.values())


def store_tables_in_half(editor: Editor) -> None:
    """For a file's size. Embeddings and recurrent layers still compute in float32."""
    halves: dict[ir.Value, ir.Value] = {}
    for node in list(editor.graph.all_nodes()):
        places = {"Gather": [0], "LSTM": [1, 2], "GRU": [1, 2], "RNN": [1, 2]}.get(node.op_type, [])
        for place in [] if node.domain else places:
            value = operand(node, place)
            stored = constant_of(value)
            if stored is None or not is_table(stored) or (node.op_type == "Gather" and setting(node, "axis")):
                continue
            if value not in halves:
                halves[value] = _halved(editor, value, stored)
            if node.op_type == "Gather":
                rows = editor.before(node, "Gather", halves[value], node.inputs[1])
                editor.rewrite(node, "Cast", rows, to=_FLOAT)
            else:
                node.replace_input_with(place, editor.before(node, "Cast", halves[value], to=_FLOAT))


def is_table(stored: np.ndarray) -> bool:
    if stored.dtype != np.float32 or stored.ndim < 2 or min(stored.shape[-2:]) < _NARROWEST_TABLE:
        return False
    # Whole numbers may be ids or coordinates.
    return _SMALLEST_PEAK <= np.abs(stored).max() <= _LARGEST and bool((stored % 1).any())


def _halved(editor: Editor, value: ir.Value, stored: np.ndarray) -> ir.Value:
    return editor.weight(stored.astype(np.float16), f"{(value.name or '').removesuffix('/')}/")


def to_half(editor: Editor, overflowing: Collection[str] = ()) -> None:
    """The legacy nodes named in `overflowing` stay float32."""
    chosen = _half_nodes(editor.graph, overflowing)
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
                halves[key] = _halved(editor, value, stored)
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


def _half_nodes(graph: ir.Graph, overflowing: Collection[str]) -> list[ir.Node]:
    nodes = [
        node for node in graph.all_nodes() if _can_be_half(node) and legacy_name(node) not in overflowing
    ]
    after_a_layer: set[ir.Node | None] = set()
    for node in nodes:
        sources = [operand(node, place) for place in _data_operands(node)]
        computed = [value.producer() for value in sources if value.const_value is None]
        follows = bool(computed) and after_a_layer.issuperset(computed)
        if follows or (node.op_type in LAYERS and len(computed) < len(sources)):
            after_a_layer.add(node)
    chosen: set[ir.Node] = set()
    for node in reversed(nodes):
        feeds_a_layer = any(use.node in chosen for output in node.outputs for use in output.uses())
        if node in after_a_layer and (node.op_type in LAYERS or feeds_a_layer):
            chosen.add(node)
    return [node for node in nodes if node in chosen]


def _can_be_half(node: ir.Node) -> bool:
    if node.domain or node.op_type not in LAYERS | _BETWEEN_LAYERS or node.outputs[0].dtype != _FLOAT:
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
