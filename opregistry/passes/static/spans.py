"""What a node's integers and booleans can be. The bounds of all padded axes follow from this."""

from __future__ import annotations

import math
from functools import partial, reduce

import numpy as np

from opregistry.graph import DType
from opregistry.passes.static.padded import Padded, Step
from opregistry.passes.static.sizes import ANY, ARITHMETIC, Span, span_after, span_of, union

# These give each element of their first input at most once.
_REARRANGING = {
    "Cast",
    "Flatten",
    "Identity",
    "Reshape",
    "Slice",
    "Split",
    "Squeeze",
    "Transpose",
    "Unsqueeze",
}
_PICKING = {"Compress", "Expand", "Gather", "GatherElements", "GatherND", "Tile", "TopK", "Unique"}
_SCATTERS = ("ScatterElements", "ScatterND")


def describe_constant(x: Padded) -> Padded:
    array = x.value.const
    if array is not None and array.size and array.dtype.kind in "iub":
        x.span, x.most_nonzero = (int(array.min()), int(array.max())), int(np.count_nonzero(array))
    return x


def describe(step: Step, index: int, result: Padded) -> None:
    """Fills in what the node's rule has not."""
    kind = result.value.dtype.numpy()
    if result.value.const is not None or kind.kind not in "iub":
        describe_constant(result)
        return
    low, high = _span(step, index) if result.span == ANY else result.span
    if kind.kind == "b":
        low, high = (low, high) if 0 <= low <= high <= 1 else (0, 1)
    elif kind != np.int64 and (low < np.iinfo(kind).min or high > np.iinfo(kind).max):
        low, high = ANY
    result.span = low, high
    most = 0 if low == high == 0 else _most_nonzero(step)
    result.most_nonzero = min(result.most_nonzero, most, math.prod(result.rooms))


def compared(op_type: str, a: Span, b: Span) -> Span:
    """(1, 1) if the comparison always holds, and (0, 0) if it never does."""
    if op_type.startswith("Greater"):
        a, b = b, a
    if op_type == "Equal":
        return int(a[0] == a[1] == b[0] == b[1]), int(a[0] <= b[1] and b[0] <= a[1])
    if op_type.endswith("OrEqual"):
        return int(a[1] <= b[0]), int(a[0] <= b[1])
    return int(a[1] < b[0]), int(a[0] < b[1])


def _span(step: Step, index: int) -> Span:
    op_type, spans = step.node.op_type, [x.span for x in step.given]
    if op_type in ("ArgMax", "ArgMin") or (op_type, index) == ("TopK", 1):
        return 0, max(step[0].rooms[step.axis(-1 if op_type == "TopK" else 0)] - 1, 0)
    if op_type in _REARRANGING or (op_type in _PICKING and index == 0):
        return spans[0]
    if op_type in ARITHMETIC or op_type in ("And", "Or"):
        return reduce(partial(span_after, {"And": "Min", "Or": "Max"}.get(op_type, op_type)), spans)
    if op_type in ("Neg", "Not"):
        return span_after("Sub", (1, 1) if op_type == "Not" else (0, 0), spans[0])
    if op_type.startswith(("Equal", "Less", "Greater")):
        return compared(op_type, *spans)
    if op_type == "Mod" and spans[1][0] >= 0 and not step.setting("fmod"):
        return 0, max(spans[1][1] - 1, 0)
    if op_type in ("Concat", "Where"):
        return union(spans[op_type == "Where" :])
    if op_type in _SCATTERS and step.setting("reduction", "none") == "none":
        return union(spans[::2])
    if op_type in ("ReduceMax", "ReduceMin") and all(span_of(size)[0] > 0 for size in step[0].sizes):
        return spans[0]
    if op_type in ("ReduceSum", "CumSum"):
        axes = step.numbers(1) or range(len(step[0].sizes))
        terms = min(math.prod(step[0].rooms[axis] for axis in axes), step[0].most_nonzero)
        return span_after("Mul", spans[0], (0, terms))
    return ANY


def _most_nonzero(step: Step) -> float:
    op_type, given = step.node.op_type, step.given
    if op_type in _REARRANGING:
        return given[0].most_nonzero
    if op_type == "Concat" or (op_type in _SCATTERS and given[0].value.dtype == DType.BOOL):
        return sum(x.most_nonzero for x in (given if op_type == "Concat" else given[::2]))
    return math.inf
