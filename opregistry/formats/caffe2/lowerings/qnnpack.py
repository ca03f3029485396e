"""The arithmetic of QNNPACK, the default engine of the Int8 family, code for code.

It works in fixed point. float64 holds the same numbers exactly, and needs no shifts.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from opregistry.errors import Error
from opregistry.formats.caffe2.lowerings.common import int64
from opregistry.formats.caffe2.lowerings.grids import Grid, require_codes
from opregistry.graph import Builder, DType, Size, Value
from opregistry.graph.control_flow import loop
from opregistry.io import limits
from opregistry.recipes import bilinear, segments
from opregistry.recipes.regions import Regions, Sampler

_DOUBLE = DType.DOUBLE
# Less than any distance from a tie, other than 0, at which a result can lie.
_TIE_BREAK = 2.0**-44


def _codes(g: Builder, steps: Value, zero: int, relu: bool, outwards: Any = _TIE_BREAK) -> Value:
    """Rounds a number of steps, once it has moved `outwards` from 0."""
    lowest = zero if relu else 0
    # Where negative results are clipped, their direction does not matter.
    moved = (
        steps + (outwards + (zero + 0.5))
        if lowest == zero
        else steps + g.Sign(steps) * outwards + (zero + 0.5)
    )
    return g.cast(g.Clip(moved, lowest, 255), DType.UINT8)


def requantize(g: Builder, sums: Value, factor: np.float32, result: Grid, relu: bool = False) -> Value:
    """A product rounded to 31 bits, and then rounded again by a shift.

    The first rounding moves a tie inwards by the largest power of two that `factor` holds.
    """
    outwards = 2.0 ** (math.frexp(factor)[1] - 1) if factor < 0.5 else 0.0
    return _codes(g, g.cast(sums, _DOUBLE) * float(factor), result.zero, relu, outwards)


def mean(g: Builder, sums: Value, count: Size, own: Grid, result: Grid, relu: bool) -> Value:
    factor = own.step / (result.step * g.cast(count, DType.FLOAT))
    return _codes(g, g.cast(sums, _DOUBLE) * g.cast(factor, _DOUBLE), result.zero, relu)


def add(g: Builder, terms: list[tuple[Value, Grid]], result: Grid, relu: bool) -> Value:
    """The two factors are rounded to the 22 bits of the larger."""
    factors = [float(grid.step / result.step) for _, grid in terms]
    unit = 2.0 ** (math.frexp(max(factors))[1] - 22)
    a, b = (
        grid.centred(g, x, _DOUBLE) * (round(factor / unit) * unit)
        for (x, grid), factor in zip(terms, factors, strict=True)
    )
    return _codes(g, a + b, result.zero, relu)


def looked_up(g: Builder, x: Value, own: Grid, zero: int, function: Callable[[np.ndarray], Any]) -> Value:
    """`function` takes every centred code, in float32, to a number of steps."""
    with np.errstate(over="ignore"):
        steps = function(np.arange(256, dtype=np.float32) - own.zero)
    table = g.const(np.clip(np.round(steps) + zero, 0, 255), DType.UINT8)
    return g.Gather(table, int64(g, require_codes(x)))


def require_probabilities(result: Grid) -> None:
    if (float(result.step), result.zero) != (1 / 256, 0):
        raise Error("Y_scale must be 1 / 256, and Y_zero_point 0")


def softmax(g: Builder, rows: Value, own: Grid) -> Value:
    """The exponentials are integers, as large as a row's sum leaves room for in 32 bits."""
    codes = g.cast(require_codes(rows), DType.INT32)
    shares = g.Gather(g.const(np.exp(np.arange(256) * -float(own.step))), g.max(codes, [1], True) - codes)
    largest = g.Min((2**32 - 1) / g.cast(g.size(rows, 1), _DOUBLE), 2**23 - 1)
    powers = g.Round(shares * largest)
    total = g.sum(powers, [1], keepdims=True)
    return g.cast(g.Min((powers * 256 + g.Floor(total / 2)) / total, 255), DType.UINT8)


def roi_align(
    g: Builder, x: Value, regions: Regions, ratio: int, aligned: bool, own: Grid, result: Grid
) -> Value:
    """The four weights of a sample are rounded to 255ths, and a sample outside the map has the code 0."""
    limits.check_parts(max(ratio, 0) ** 2, "samples in a bin")
    planes = g.cast(require_codes(x), DType.FLOAT)
    sampler = Sampler(g, g.move_axis(planes, -1, 1), regions, ratio, aligned, None)
    counts = g.unsqueeze(sampler.down.samples * sampler.across.samples, [-1])

    def taps(at: Value, size: Size) -> bilinear.Taps:
        end = g.cast(size, at.dtype)
        return bilinear.clamped(g, g.Min(at, end - 1), size, (at >= -1) & (at <= end))

    def add_sample(index: Value, so_far: Value) -> list[Value]:
        number = g.cast(index, DType.FLOAT)
        down, across = map(taps, sampler.point(number), g.sizes(x)[1:3])
        images = g.along(regions.images, 0, 3)
        found = bilinear.sample(g, planes, images, down, across, lambda a, b: g.Round(a * b * 255))
        return [so_far + g.cast(g.Where(number < counts, found - 255 * own.zero, 0), _DOUBLE)]

    start = g.full([g.size(regions.boxes, 0), *regions.bins, g.size(x, 3)], 0, _DOUBLE)
    [sums] = loop(g, add_sample, [start], count=segments.largest(g, g.reshape(counts, [-1]), 0))
    # `requantize`, with a factor of 31 bits for each box.
    factor = float(own.step) / (float(result.step) * 255 * g.cast(g.Max(counts, 1), _DOUBLE))
    power = g.const(2, _DOUBLE) ** g.Floor(g.Log(factor) / math.log(2) + 1e-12)
    factor = g.Round(factor / power * 2.0**30) * power / 2.0**30
    return _codes(g, sums * factor, result.zero, False, power * g.cast(factor < 0.5, _DOUBLE))
