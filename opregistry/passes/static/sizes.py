"""Sizes that depend on the data, with the bounds that they are known to keep."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import TypeAlias

from opregistry.errors import UnsupportedError
from opregistry.graph import Builder, DType, Value

# The least and the greatest that a number can be. Either may be infinite.
Span: TypeAlias = tuple[float, float]
ANY: Span = (-math.inf, math.inf)
ARITHMETIC = ("Add", "Sub", "Mul", "Div", "Min", "Max")


@dataclass(eq=False)
class Count:
    """An integer that only a run tells. The same arithmetic gives the same object, which proves equality."""

    # A 0-d int64.
    value: Value
    span: Span
    results: dict[tuple[str, Size, Size], Size] = field(default_factory=dict)
    # Which of the padded positions lie before it.
    mask: Value | None = None


Size: TypeAlias = int | Count


def counted(value: Value, span: Span) -> Size:
    return int(span[0]) if span[0] == span[1] else Count(value, span)


def span_of(size: Size) -> Span:
    return (size, size) if isinstance(size, int) else size.span


def value_of(g: Builder, size: Size) -> Value:
    return g.const(size, DType.INT64) if isinstance(size, int) else size.value


def room(size: Size) -> int:
    """The length of the padded axis."""
    if math.isinf(most := span_of(size)[1]):
        raise UnsupportedError("its size depends on the data, and has no upper bound")
    return max(int(most), 0)


def union(spans: Iterable[Span]) -> Span:
    lows, highs = zip(*spans, strict=True)
    return min(lows), max(highs)


def span_after(op_type: str, a: Span, b: Span) -> Span:
    """Interval arithmetic, for one of `ARITHMETIC` on integers."""
    if op_type in ("Min", "Max"):
        pick = min if op_type == "Min" else max
        return pick(a[0], b[0]), pick(a[1], b[1])
    if op_type in ("Add", "Sub"):
        return (a[0] + b[0], a[1] + b[1]) if op_type == "Add" else (a[0] - b[1], a[1] - b[0])
    if op_type == "Mul":
        products = [x * y if x and y else 0 for x in a for y in b]
        return min(products), max(products)
    if a[0] < 0 or b[0] < 0:
        return ANY
    return 0 if math.isinf(b[1]) else a[0] // max(b[1], 1), a[1] if math.isinf(a[1]) else a[1] // max(b[0], 1)


def compute(g: Builder, op_type: str, a: Size, b: Size) -> Size:
    first, second = span_of(a), span_of(b)
    if op_type in ("Min", "Max") and (a == b or first[1] <= second[0] or second[1] <= first[0]):
        return a if (first[1] <= second[0]) == (op_type == "Min") else b
    if isinstance(a, int) and op_type in ("Add", "Mul"):
        a, b = b, a
    if b == {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1}.get(op_type):
        return a
    if op_type == "Sub" and a == b:
        return 0
    owner = a if isinstance(a, Count) else b
    results = owner.results if isinstance(owner, Count) else {}
    if (op_type, a, b) not in results:
        divides_by_zero = op_type == "Div" and second[0] <= 0 <= second[1]
        right = nonzero(g, value_of(g, b)) if divides_by_zero else value_of(g, b)
        value = g.op(op_type, value_of(g, a), right)
        known = value.const is not None
        span = span_after(op_type, first, second)
        results[op_type, a, b] = int(g.static_value(value)) if known else counted(value, span)
    return results[op_type, a, b]


def nonzero(g: Builder, divisor: Value) -> Value:
    """Padding is divided too, and an integer division by 0 ends the process."""
    return divisor + g.cast(g.Equal(divisor, 0), divisor.dtype)


def product(g: Builder, sizes: Iterable[Size]) -> Size:
    listed = list(sizes)
    fixed: Size = math.prod(size for size in listed if isinstance(size, int))
    return reduce(partial(compute, g, "Mul"), (size for size in listed if isinstance(size, Count)), fixed)


def clamped(g: Builder, size: Size, most: Size) -> Size:
    return compute(g, "Min", compute(g, "Max", size, 0), most)


def either(g: Builder, condition: Value, a: Size, b: Size) -> Size:
    if a == b:
        return a
    return counted(g.Where(condition, value_of(g, a), value_of(g, b)), union([span_of(a), span_of(b)]))
