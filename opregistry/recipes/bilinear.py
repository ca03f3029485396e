"""Bilinear samples at positions in pixels, by Gather.

GridSample would be shorter, but its scaled coordinates move a sample that is exactly on a pixel, which
changes the gradient there, and it has none of the legacy rules for borders.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from itertools import product
from operator import add, mul

from opregistry.graph import Builder, DType, Size, Value


@dataclass(frozen=True)
class Taps:
    """Along one axis: the two pixels around each position, and their weights."""

    pixels: tuple[Value, Value]
    weights: tuple[Value, Value]

    def scaled(self, factor: Value) -> Taps:
        return Taps(self.pixels, (self.weights[0] * factor, self.weights[1] * factor))


def clamped(g: Builder, at: Value, size: Size, inside: Value, flat_on_pixels: bool = False) -> Taps:
    """A position beyond the outer pixels repeats them. One that is not `inside` has no weight.

    Exactly on a pixel the slope is that towards the next one, or 0 with `flat_on_pixels`.
    """
    at = g.Where(inside & (at >= 0), at, 0)
    low = g.Floor(at)
    high = g.Ceil(at) if flat_on_pixels else low + 1
    last, above = g.cast(size - 1, at.dtype), at - low
    pixels = g.cast(g.Min(low, last), DType.INT64), g.cast(g.Min(high, last), DType.INT64)
    return Taps(pixels, (g.cast(inside, at.dtype) - above, above))


def zero_padded(g: Builder, at: Value, size: Size) -> Taps:
    """Pixels outside count as 0. A position a whole pixel out, or NaN, has neither weight nor slope."""
    end = g.cast(size, at.dtype)
    at = g.Where((at > -1) & (at < end), at, -2)
    low = g.Floor(at)
    high, above = low + 1, at - low
    has_low, has_high = low >= 0, (high >= 0) & (high < end)
    pixels = g.cast(g.Where(has_low, low, 0), DType.INT64), g.cast(g.Where(has_high, high, 0), DType.INT64)
    return Taps(pixels, (g.Where(has_low, 1 - above, 0), g.Where(has_high, above, 0)))


def sample(
    g: Builder, planes: Value, plane: Value, y: Taps, x: Taps, weigh: Callable[[Value, Value], Value] = mul
) -> Value:
    """`planes` is [count, H, W, channels]. The next three broadcast, and the channels come after that."""
    count, height, width, channels = g.sizes(planes)
    pixels = g.reshape(planes, [count * height * width, channels])
    first_row = plane * height
    rows = [(first_row + row) * width for row in y.pixels]
    corners = product(zip(rows, y.weights, strict=True), zip(x.pixels, x.weights, strict=True))
    terms = [
        g.Gather(pixels, row + column) * g.unsqueeze(weigh(down, across), [-1])
        for (row, down), (column, across) in corners
    ]
    return reduce(add, terms)
