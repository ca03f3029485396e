"""Intersection over union of upright and of rotated boxes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from opregistry.graph.builder import Builder
from opregistry.graph.value import Value
from opregistry.recipes.boxes import plus
from opregistry.recipes.ranking import column

# Caffe2 turns a box anticlockwise by degrees. mmcv turns it clockwise by radians.
RADIANS_PER_CAFFE2_DEGREE = -math.pi / 180


@dataclass(frozen=True)
class Measure:
    """How a framework measures boxes."""

    # Both ends of a side count.
    plus_one: bool = False
    # Paddle's rule. Boxes that do not touch have no overlap even where `plus_one` would give them some,
    # others are not clamped, and a box that is inside out has no area.
    by_contact: bool = False
    # Not 0 for rotated boxes: centre x, centre y, width, height and angle.
    radians_per_unit: float = 0


def measured(g: Builder, boxes: Value, measure: Measure) -> list[Value]:
    """What `overlap` needs of each box, the area last. Each has the boxes' shape less the last axis."""
    if measure.radians_per_unit:
        x, y, width, height, angle = (column(g, boxes, i) for i in range(5))
        angle = angle * measure.radians_per_unit
        return [x, y, g.Abs(width) * 0.5, g.Abs(height) * 0.5, g.Cos(angle), g.Sin(angle), width * height]
    x1, y1, x2, y2 = (column(g, boxes, i) for i in range(4))
    area = plus(x2 - x1, measure.plus_one) * plus(y2 - y1, measure.plus_one)
    return [x1, y1, x2, y2, g.Where((x2 < x1) | (y2 < y1), 0, area) if measure.by_contact else area]


def shared_area(g: Builder, a: Sequence[Value], b: Sequence[Value], measure: Measure) -> Value:
    if measure.radians_per_unit:
        return _rotated_shared_area(g, a, b)
    sides = [plus(g.Min(a[i + 2], b[i + 2]) - g.Max(a[i], b[i]), measure.plus_one) for i in (0, 1)]
    width, height = sides if measure.by_contact else (g.Max(side, 0) for side in sides)
    return width * height


def overlap(g: Builder, a: Sequence[Value], b: Sequence[Value], measure: Measure) -> Value:
    """Broadcasts two results of `measured`. Two boxes with no area give NaN, as in the legacy kernels."""
    shared = shared_area(g, a, b, measure)
    ratio = shared / (a[-1] + b[-1] - shared)
    if not measure.by_contact:
        return ratio
    return g.Where((b[0] > a[2]) | (b[2] < a[0]) | (b[1] > a[3]) | (b[3] < a[1]), 0, ratio)


def each_with_each(g: Builder, boxes: Value, measure: Measure) -> Value:
    """[..., n, columns] gives [..., n, n]."""
    parts = measured(g, boxes, measure)
    rows, columns = ([g.unsqueeze(part, [axis]) for part in parts] for axis in (-1, -2))
    return overlap(g, rows, columns, measure)


def _rotated_shared_area(g: Builder, a: Sequence[Value], b: Sequence[Value]) -> Value:
    """In a's frame, the integral of clamp(x) d clamp(y) around b. It needs no sorting of vertices."""
    (a_x, a_y, right, top, a_cos, a_sin, a_area), (b_x, b_y, b_right, b_top, b_cos, b_sin, _) = a, b
    dx, dy = b_x - a_x, b_y - a_y
    cos, sin = a_cos * b_cos + a_sin * b_sin, a_cos * b_sin - a_sin * b_cos
    ring = (5,) + (1,) * dx.rank
    along = b_right * np.reshape([-1, 1, 1, -1, -1], ring)
    across = b_top * np.reshape([-1, -1, 1, 1, -1], ring)
    x = dx * a_cos + dy * a_sin + along * cos - across * sin
    y = dy * a_cos - dx * a_sin + along * sin + across * cos
    (x0, x1), (y0, y1) = ((g.slice(each, 0, 0, 4), g.slice(each, 0, 1, 5)) for each in (x, y))

    start, stop = _clamp(g, y0, top), _clamp(g, y1, top)
    slope = g.Where(g.Equal(start, stop), 0, (x1 - x0) / (y1 - y0))
    ends = [x0 + (each - y0) * slope for each in (start, stop)]
    area = g.sum((stop - start) * _mean_clamped(g, g.Min(*ends), g.Max(*ends), right), [0])
    # What rounding leaves of two boxes that do not meet.
    return g.Where(area < g.Abs(a_area) * 1e-6, 0, area)


def _clamp(g: Builder, x: Value, limit: Value) -> Value:
    return g.Max(g.Min(x, limit), -limit)


def _mean_clamped(g: Builder, low: Value, high: Value, limit: Value) -> Value:
    first, last = _clamp(g, low, limit), _clamp(g, high, limit)
    below, above = g.Max(g.Min(high, -limit) - low, 0), g.Max(high - g.Max(low, limit), 0)
    length = below + above + (last - first)
    return g.Where(
        length > 0, (limit * (above - below) + (last - first) * (first + last) * 0.5) / length, first
    )
