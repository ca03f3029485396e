"""Rewrites what onnxruntime's CPU provider gets right and others do not, as its CUDA provider or OpenVINO.

These nodes are written alike at every opset from 13 on.
"""

from __future__ import annotations

from functools import partial

import numpy as np
import onnx_ir as ir

from opregistry.graph.builder import END
from opregistry.passes.editor import Editor, Rules, constant_of, dims_of, ints, like, operand, setting

STABLE_RANKING, ORDERED_SCATTERS, EMPTY_RANKING, EMPTY_REDUCTIONS = Rules(), Rules(), Rules(), Rules()
KNOWN_COLUMNS = Rules()

_INT64, _FLOAT, _DOUBLE = ir.DataType.INT64, ir.DataType.FLOAT, ir.DataType.DOUBLE

# The lowerings take each position that these give at most once.
_DISTINCT_POSITIONS = ("ArgMax", "NonMaxSuppression", "NonZero", "Range", "Shape", "TopK", "Unique")
# Marks a TopK that is known to meet no equal keys.
_UNIQUE_KEYS = "opregistry.unique_keys"
# The key of an infinite float32. It is as far beyond the largest as it can be and still round to it, since
# OpenVINO computes float64 in float32.
_PAST_FLOATS = np.nextafter(2.0**128 - 2.0**103, 0)
_LARGEST_DOUBLE = np.finfo(np.float64).max


@STABLE_RANKING.on("TopK")
def _rank_by_unique_keys(editor: Editor, node: ir.Node) -> None:
    """On CUDA, equal keys of a long axis come in any order, and an infinity loses to the kernel's padding."""
    x, k, new = operand(node, 0), operand(node, 1), partial(editor.before, node)
    if x.shape is None or x.dtype is None or _UNIQUE_KEYS in node.meta:
        return
    rank, largest = len(x.shape), setting(node, "largest", 1)
    axis = setting(node, "axis", -1) % rank
    if x.dtype in (_FLOAT, ir.DataType.FLOAT16, ir.DataType.BFLOAT16):
        keys = new("Max", new("Min", new("Cast", x, to=_DOUBLE), _PAST_FLOATS), -_PAST_FLOATS)
        # The position goes into the digits that a float32 does not have.
        places = new("Cast", _positions(editor, node, x, axis, rank), to=_DOUBLE)
        nudge = new("Mul", new("Add", new("Abs", keys), 2.0**-149), new("Mul", places, 2.0**-51))
        index = _top(editor, node, new("Sub" if largest else "Add", keys, nudge), k, axis, largest)[1]
    else:
        index = _rank_twice(editor, node, axis, largest)
    index.shape = node.outputs[0].shape
    editor.replace(node, new("GatherElements", x, index, axis=axis), index)


def _rank_twice(editor: Editor, node: ir.Node, axis: int, largest: int) -> ir.Value:
    """For keys with no digits to spare. All are sorted, and then each run of equal ones by position."""
    x, new = operand(node, 0), partial(editor.before, node)
    keys, count = x, new("Gather", new("Shape", x), ints([axis]))
    most = np.nextafter(_LARGEST_DOUBLE, 0)
    if x.dtype == _DOUBLE:
        keys = new("Max", new("Min", x, most), -most)
    values, index = _top(editor, node, keys, count, axis, largest)
    changes = new("Cast", new("Not", new("Equal", values, _next(editor, node, values, axis))), to=_INT64)
    runs = new("CumSum", changes, np.int64(axis), exclusive=1)
    if x.dtype == _DOUBLE:
        # The clipped numbers are in the first and the last run, and move out of it by one or two.
        values = new("GatherElements", x, index, axis=axis)
        for bound in most, _LARGEST_DOUBLE:
            above, below = new("Greater", values, bound), new("Less", values, -bound)
            excess = new("Sub", new("Cast", above, to=_INT64), new("Cast", below, to=_INT64))
            runs = new("Sub" if largest else "Add", runs, excess)
    in_order = new("Add", new("Mul", runs, count), index)
    return new("GatherElements", index, _top(editor, node, in_order, operand(node, 1), axis, 0)[1], axis=axis)


@ORDERED_SCATTERS.on("ScatterElements")
def _let_the_last_element_win(editor: Editor, node: ir.Node) -> None:
    x, index, updates = (operand(node, place) for place in range(3))
    dims, axis = dims_of(index), setting(node, "axis", 0)
    if dims and dims[axis] != 1 and _may_race(node):
        size = editor.before(node, "Gather", editor.before(node, "Shape", x), axis)
        last = _last_of_equals(
            editor, node, _from_front(editor, node, index, size), axis % len(dims), len(dims)
        )
        editor.adjust(node, [x, index, editor.before(node, "GatherElements", updates, last, axis=axis)])


@ORDERED_SCATTERS.on("ScatterND")
def _let_the_last_slice_win(editor: Editor, node: ir.Node) -> None:
    x, index, updates = (operand(node, place) for place in range(3))
    dims, new = dims_of(index), partial(editor.before, node)
    if not dims or set(dims[:-1]) <= {1} or not isinstance(dims[-1], int) or not _may_race(node):
        return
    index, place = new("Reshape", index, ints([-1, dims[-1]])), editor.constant(0)
    for axis in range(dims[-1]):
        size = new("Gather", new("Shape", x), axis)
        coordinate = _from_front(editor, node, new("Gather", index, axis, axis=1), size)
        place = new("Add", new("Mul", place, size), coordinate)
    rows = new("Flatten", updates, axis=len(dims) - 1)
    winners = new("Gather", rows, _last_of_equals(editor, node, place, 0, 1))
    editor.adjust(node, [x, node.inputs[1], new("Reshape", winners, new("Shape", updates), allowzero=1)])
    operand(node, 2).shape = updates.shape


@EMPTY_RANKING.on("TopK")
def _rank_at_least_one(editor: Editor, node: ir.Node) -> None:
    """Before 1.32 the CPU provider divides by zero on an empty tensor, which ends the process."""
    x, k, new = operand(node, 0), operand(node, 1), partial(editor.before, node)
    if editor.may_be_empty.isdisjoint([x, *node.outputs]):
        return
    axis, shape, known = setting(node, "axis", -1), new("Shape", x), node.outputs[0].shape
    zeros = new("Sub", shape, shape) if known is None else ints([0] * len(known))
    padded = new("Pad", x, new("Concat", zeros, new("Cast", new("Equal", shape, 0), to=_INT64), axis=0))
    results = _top(editor, node, padded, new("Max", k, 1), axis, setting(node, "largest", 1))
    cut = [new("Slice", new("Slice", each, zeros, shape), ints([0]), k, ints([axis])) for each in results]
    editor.replace(node, *cut)


@EMPTY_REDUCTIONS.on(
    "ReduceSum", "ReduceProd", "ReduceMax", "ReduceMin", "ReduceL1", "ReduceL2", "ReduceSumSquare"
)
def _reduce_at_least_one(editor: Editor, node: ir.Node) -> None:
    """The CUDA provider cannot reduce an empty axis, so the axis gets one element that changes nothing."""
    x, dims = operand(node, 0), dims_of(operand(node, 0))
    axes = constant_of(node.inputs[1]) if len(node.inputs) > 1 else setting(node, "axes", ())
    if not dims or axes is None or x.dtype in (None, ir.DataType.BOOL):
        return
    if not len(axes) and not setting(node, "noop_with_empty_axes"):
        axes = range(len(dims))
    empty = {axis % len(dims) for axis in axes if dims[axis] == 0 or _is_free(editor, x, dims[axis])}
    if empty:
        kind = like(x, 0).dtype
        low, high = (np.iinfo(kind).min, np.iinfo(kind).max) if kind.kind in "iu" else (-np.inf, np.inf)
        neutral = {"ReduceProd": 1, "ReduceMax": low, "ReduceMin": high}.get(node.op_type, 0)
        pads = ints([0] * len(dims) + [axis in empty for axis in range(len(dims))])
        node.replace_input_with(0, editor.before(node, "Pad", x, pads, like(x, neutral)))


@KNOWN_COLUMNS.on("RoiAlign", "NonMaxSuppression")
def _state_the_four_columns(editor: Editor, node: ir.Node) -> None:
    """OpenVINO loses track of sizes after a data-dependent one, and refuses boxes of unknown width."""
    place, shape = (1, [-1, 4]) if node.op_type == "RoiAlign" else (0, [0, 0, 4])
    boxes = operand(node, place)
    if boxes.shape is None or not boxes.shape.is_static():
        node.replace_input_with(place, editor.before(node, "Reshape", boxes, ints(shape)))
        operand(node, place).shape = boxes.shape


def _is_free(editor: Editor, x: ir.Value, size: int | str | None) -> bool:
    return x in editor.may_be_empty and not isinstance(size, int)


def _top(
    editor: Editor, node: ir.Node, keys: ir.Value, k: ir.Value, axis: int, largest: int
) -> list[ir.Value]:
    results = editor.several_before(node, "TopK", 2, [keys, k], {"axis": axis, "largest": largest})
    if node.op_type == "TopK":
        results[0].shape = node.outputs[0].shape and ir.Shape([None] * len(node.outputs[0].shape))
    made = results[0].producer()
    assert made is not None
    made.meta[_UNIQUE_KEYS] = True
    if node.outputs[0] in editor.may_be_empty:
        editor.may_be_empty.update(results)
    return results


def _positions(editor: Editor, node: ir.Node, x: ir.Value, axis: int, rank: int) -> ir.Value:
    """0, 1, 2 and so on along an axis of x, shaped to broadcast against it."""
    new = partial(editor.before, node)
    places = new("Range", 0, new("Gather", new("Shape", x), axis), 1)
    return new("Unsqueeze", places, ints(range(1, rank - axis))) if axis < rank - 1 else places


def _next(editor: Editor, node: ir.Node, x: ir.Value, axis: int) -> ir.Value:
    """Each element's successor along an axis. The last one stands for its own."""
    rest, last = (
        editor.before(node, "Slice", x, ints([start]), ints([END]), ints([axis])) for start in (1, -1)
    )
    return editor.before(node, "Concat", rest, last, axis=axis)


def _from_front(editor: Editor, node: ir.Node, index: ir.Value, size: ir.Value) -> ir.Value:
    return editor.before(
        node, "Mod", editor.before(node, "Cast", index, to=_INT64), editor.before(node, "Max", size, 1)
    )


def _last_of_equals(editor: Editor, node: ir.Node, keys: ir.Value, axis: int, rank: int) -> ir.Value:
    """For each key, the position along the axis of the last one that equals it."""
    new = partial(editor.before, node)
    count = new("Gather", new("Shape", keys), ints([axis]))
    unique = new("Add", new("Mul", keys, count), _positions(editor, node, keys, axis, rank))
    order = _top(editor, node, unique, count, axis, 0)[1]
    ordered = new("GatherElements", keys, order, axis=axis)
    changes = new("Cast", new("Not", new("Equal", ordered, _next(editor, node, ordered, axis))), to=_INT64)
    # Each run of equal keys gets a number, and only its last member writes its position there.
    runs = new("CumSum", changes, np.int64(axis), exclusive=1)
    is_final = new(
        "Cast", new("Equal", _positions(editor, node, keys, axis, rank), new("Sub", count, 1)), to=_INT64
    )
    ends = new("Cast", new("Add", changes, is_final), to=ir.DataType.BOOL)
    slots = new("Concat", order, order, axis=axis)
    lasts = new("ScatterElements", slots, new("Where", ends, runs, count), order, axis=axis)
    return new("ScatterElements", order, order, new("GatherElements", lasts, runs, axis=axis), axis=axis)


def _may_race(scatter: ir.Node) -> bool:
    """Whether it overwrites at positions that the user gives, and that may therefore repeat."""
    index, updates = operand(scatter, 1), operand(scatter, 2).producer()
    is_uniform = updates is not None and updates.op_type == "Expand" and dims_of(operand(updates, 0)) == []
    if is_uniform or setting(scatter, "reduction", "none") != "none":
        return False
    if (fixed := constant_of(index)) is not None:
        return len(np.unique(fixed)) < fixed.size or bool((fixed < 0).any())
    waiting, seen = [index], set()
    while waiting:
        value = waiting.pop()
        if (node := value.producer()) is None:
            if value.const_value is None:
                return True
        elif node not in seen and node.op_type not in _DISTINCT_POSITIONS:
            seen.add(node)
            waiting += filter(None, node.inputs)
    return False
