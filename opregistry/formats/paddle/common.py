"""Small forms that several families of lowerings share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from opregistry.graph import Builder, DType, Size, Value, training
from opregistry.graph.builder import BEFORE_START


def is_number(scalar: Any, number: float) -> bool:
    return not isinstance(scalar, Value) and scalar == number


def is_data(size: Size) -> bool:
    """Whether it is not computed from sizes alone, and so may be a code such as -1."""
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


def checked(g: Builder, x: Value, faults: Value, message: str) -> Value:
    """`x`, unless the 0-d count of faults is positive. ONNX cannot raise, so a node of this name fails."""
    prefix, g.prefix = g.prefix, f"{g.prefix}: {message}"
    result = g.Gather(g.unsqueeze(x, [0]), faults)
    g.prefix = prefix
    return result
