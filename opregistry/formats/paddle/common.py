"""Small forms that several families of lowerings share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from opregistry.graph import Builder, DType, Size, Value, checks, training
from opregistry.graph.builder import BEFORE_START

_KEEPS_VALUES = ("Cast", "Gather", "Identity", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze")
# The operators that give positions, each with the output that holds them.
_GIVES_POSITIONS = (("NonZero", 0), ("ArgMax", 0), ("ArgMin", 0), ("TopK", 1))


def is_number(scalar: Any, number: float) -> bool:
    return not isinstance(scalar, Value) and scalar == number


def is_data(size: Size) -> bool:
    """Whether a size comes from a tensor's contents, and so may be a special value such as -1."""
    return isinstance(size, Value) and size.items is None


def as_float(g: Builder, x: Value) -> Value:
    """Paddle's float functions take integers, and give float32."""
    return x if x.is_float else g.cast(x, DType.FLOAT)


def count_as(g: Builder, x: Value, axes: Sequence[int] | None = None) -> Value:
    return g.cast(g.count(x, axes), x.dtype)


def indices(g: Builder, size: Size) -> Value:
    return g.Range(g.const(0), size, 1)


def positions(g: Builder, x: Value, axis: int) -> Value:
    """The index of each element along an axis, shaped to broadcast on `x`."""
    return g.along(indices(g, g.size(x, axis)), g.axis(x, axis), x.rank)


def flipped(g: Builder, x: Value, axes: Sequence[int]) -> Value:
    count = len(axes)
    return g.Slice(x, [-1] * count, [BEFORE_START] * count, [g.axis(x, a) for a in axes], [-1] * count)


def select(g: Builder, condition: Value, x: Value, y: Any) -> Value:
    """Where, which onnxruntime does not have for booleans."""
    return (condition & x) | (~condition & y) if x.dtype == DType.BOOL else g.Where(condition, x, y)


def through_numbers(g: Builder, x: Value, function: Callable[[Value], Value]) -> Value:
    """For operators that ONNX does not define on booleans."""
    return g.cast(function(g.cast(x, DType.INT32)), x.dtype) if x.dtype == DType.BOOL else function(x)


def with_slope(
    g: Builder, x: Value, formula: Callable[[Value], Value], slope: Callable[[Value], Value]
) -> Value:
    """An elementwise function whose derivative at its corners is Paddle's."""
    if not x.is_float or x.const is not None:
        return formula(x)
    return training.custom_gradient(
        g, [x], lambda x: [formula(x)], lambda x, y, dy: [dy * g.cast(slope(x), x.dtype)]
    )[0]


def in_range(g: Builder, ids: Value, count: Size, what: str = "an index") -> Value:
    """`ids`, which must lie in [0, count). What a search gave is never negative, and is not checked."""
    source = ids.inner
    while (node := source.producer()) is not None:
        if (node.op_type, source.index()) in _GIVES_POSITIONS:
            return ids
        if node.op_type not in _KEEPS_VALUES or node.inputs[0] is None:
            break
        source = node.inputs[0]
    return checks.in_range(g, ids, count, what)


def lengths_within(g: Builder, lengths: Value, longest: Size) -> Value:
    """Those of a padded batch, as a vector of int64."""
    lengths = g.cast(g.reshape(lengths, [-1]), DType.INT64)
    fit = (lengths >= 0) & (lengths <= longest)
    return checks.require(g, lengths, fit, "a length is negative, or exceeds that of the padded batch")
