"""Box coding. Boxes lie along the last axis, and `one` is 1 where both ends of a side count."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from opregistry.graph.builder import Builder
from opregistry.graph.training import stop_gradient
from opregistry.graph.value import DType, Value
from opregistry.io import limits
from opregistry.recipes.ranking import positions

# Detectron's cap on a logarithmic size delta.
LARGEST_GROWTH = math.log(1000 / 16)


class Centred(NamedTuple):
    """Each has x and y along its last axis."""

    centre: Value
    size: Value


def detached(g: Builder, *inputs: Value) -> list[Value]:
    """For an operator that has no gradient, and whose coordinates need more than a half type."""
    return [g.widened(stop_gradient(g, x)) for x in inputs]


def pairs(g: Builder, boxes: Value) -> tuple[Value, Value]:
    first, second = g.split(boxes, [2, 2], -1)
    return first, second


def plus(x: Value, number: float) -> Value:
    return x + number if number else x


def centred(g: Builder, boxes: Value, one: float = 0) -> Centred:
    """A box is taken to end at x2 + one."""
    low, high = pairs(g, boxes)
    size = plus(high - low, one)
    return Centred(low + size * 0.5, size)


def corners(g: Builder, box: Centred, one: float = 0) -> Value:
    half = box.size * 0.5
    return g.concat([box.centre - half, plus(box.centre + half, -one)], -1)


def centred_evenly(g: Builder, boxes: Value, one: float = 0) -> Centred:
    """The centre lies midway between the corners, whatever `one` is."""
    low, high = pairs(g, boxes)
    return Centred((low + high) * 0.5, plus(high - low, one))


def corners_evenly(g: Builder, box: Centred, one: float = 0) -> Value:
    return corners(g, Centred(box.centre, plus(box.size, -one)))


def decode(g: Builder, anchor: Centred, deltas: Value, largest_growth: float | None = None) -> Centred:
    move, growth = pairs(g, deltas)
    if largest_growth is not None:
        growth = g.Where(growth > largest_growth, largest_growth, growth)
    return Centred(move * anchor.size + anchor.centre, g.Exp(growth) * anchor.size)


def encode(g: Builder, anchor: Centred, box: Centred, absolute: bool = False) -> Value:
    ratio = box.size / anchor.size
    return g.concat(
        [(box.centre - anchor.centre) / anchor.size, g.Log(g.Abs(ratio) if absolute else ratio)], -1
    )


def clipped(g: Builder, boxes: Value, last: Any) -> Value:
    """Between 0 and `last`, which broadcasts. A NaN stays one."""
    boxes = g.Where(boxes > last, last, boxes)
    return g.Where(boxes < 0, 0, boxes)


def image_extent(g: Builder, info: Value) -> Value:
    """Width, height, width, height, from a last axis that starts with height and width."""
    return g.Gather(info, [1, 0, 1, 0], axis=-1)


def both(g: Builder, pair: Value) -> Value:
    """Whether a condition holds for x and for y."""
    return g.Gather(pair, 0, axis=-1) & g.Gather(pair, 1, axis=-1)


def cell_grid(g: Builder, feature_map: Value, dtype: DType, repeats: int = 2) -> Value:
    """[height, width, 1, 2 * repeats]: the column and the row of each cell of an NCHW map, repeated."""
    rows, columns = (g.cast(positions(g, g.size(feature_map, axis)), dtype) for axis in (2, 3))
    across = g.unsqueeze(columns, [1, 2]) * ([1, 0] * repeats)
    return across + g.unsqueeze(rows, [1, 2, 3]) * ([0, 1] * repeats)


def map_extent(g: Builder, feature_map: Value, dtype: DType) -> Value:
    """Width, height, width, height of an NCHW map."""
    return g.cast(g.Gather(g.Shape(feature_map), [3, 2, 3, 2]), dtype)


def around_origin(sizes: Sequence[Sequence[float]]) -> list[list[float]]:
    """The corners of boxes of these widths and heights."""
    return [[-width / 2, -height / 2, width / 2, height / 2] for width, height in sizes]


def cell_by_cell(g: Builder, x: Value, columns: int | None = None) -> Value:
    """[images, anchors * columns, height, width] as [images, cells * anchors(, columns)]."""
    moved, count = g.move_axis(x, 1, -1), g.count(x, [1, 2, 3])
    return (
        g.flatten(moved) if columns is None else g.reshape(moved, [g.size(x, 0), count // columns, columns])
    )


def pyramid_levels(
    g: Builder, relative_side: Value, canonical_level: int, lowest: int, highest: int
) -> Value:
    """The level of each region, as int64 and counted from the lowest, which also takes any NaN."""
    level = g.Floor(g.Log(relative_side + 1e-6) / math.log(2) + canonical_level)
    return g.cast(g.Where(level > lowest, g.Min(level, highest) - lowest, 0), DType.INT64)


def route(g: Builder, levels: Value, count: int) -> tuple[list[Value], Value]:
    """The rows of each level, and the int32 place of each row among those laid end to end."""
    rows = [g.squeeze(g.NonZero(g.Equal(levels, level)), [0]) for level in limits.steps(count)]
    places = g.ScatterElements(levels, g.concat(rows, 0), positions(g, g.size(levels, 0)))
    return rows, g.cast(places, DType.INT32)
