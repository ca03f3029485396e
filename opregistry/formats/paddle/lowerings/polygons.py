"""NMS of polygons, whose rows are x1, y1, x2, y2 and so on, and the merging that EAST does before it."""

from __future__ import annotations

import math
from typing import Any

from opregistry.graph import Builder, DType, Value, checks
from opregistry.graph.control_flow import loop
from opregistry.recipes import linalg, multiclass, nms, overlap, ranking


def are_polygons(boxes: Value) -> bool:
    return boxes.shape[-1] in (8, 16, 24, 32)


def _edges(g: Builder, polygons: Value) -> list[Value]:
    """x and y where each edge starts, then where it ends. Doubles, since large terms cancel in an area."""
    width, points = g.static_size(polygons, -1), g.cast(polygons, DType.DOUBLE)
    columns = [[(first + i) % width for i in range(0, width, 2)] for first in range(4)]
    return [g.Gather(points, each, axis=-1) for each in columns]


def _crossings(g: Builder, edges: list[Value]) -> tuple[Value, Value]:
    """For each pair of edges, whether they cross, and at what share of the first one's length."""
    (x0, y0, x1, y1), (u0, v0, u1, v1) = ([g.unsqueeze(each, [axis]) for each in edges] for axis in (-1, -2))
    before, after = ((u1 - u0) * (y - v0) - (v1 - v0) * (x - u0) for x, y in ((x0, y0), (x1, y1)))
    straddles = before * after < 0
    return straddles & linalg.transposed(g, straddles), before / (before - after)


def _untwisted(g: Builder, quadrilaterals: Value) -> Value:
    """Hexagons of the same areas. One whose edges cross goes round both of its triangles the same way."""
    edges = _edges(g, quadrilaterals)
    cross, share = (
        g.Gather(g.reshape(each, [*g.sizes(each)[:-2], 16]), [2, 7], axis=-1) for each in _crossings(g, edges)
    )
    first, second = g.split(cross, 2, -1)
    coordinates = []
    for start, end in zip(edges[:2], edges[2:], strict=True):
        # Places 4 and 5 are where edge 0 meets edge 2, and where edge 1 meets edge 3.
        meetings = g.slice(start, -1, 0, 2) + share * g.slice(end - start, -1, 0, 2)
        plain, one, other = (
            g.Gather(g.concat([start, meetings], -1), order, axis=-1)
            for order in ([0, 1, 2, 3, 3, 3], [0, 4, 2, 1, 4, 3], [1, 5, 3, 2, 5, 0])
        )
        coordinates.append(g.Where(first, one, g.Where(second, other, plain)))
    return g.reshape(g.stack(coordinates, -1), [*g.sizes(quadrilaterals)[:-1], 12])


def _outlines(g: Builder, polygons: Value, valid: Any = True) -> Value:
    """Each polygon's area by the shoelace formula, as Paddle has it, and then corners that never cross."""
    x0, y0, x1, y1 = edges = _edges(g, polygons)
    areas = g.Abs(g.sum(x0 * y1 - x1 * y0, [-1], keepdims=True)) / 2
    if polygons.shape[-1] == 8:
        return g.concat([areas, _untwisted(g, polygons)], -1)
    crossed = g.sum(g.cast(_crossings(g, edges)[0], DType.INT64), [-2, -1]) * g.cast(valid, DType.INT64)
    areas = checks.require(
        g, areas, g.Equal(crossed, 0), "a polygon of more than four corners crosses itself"
    )
    return g.concat([areas, g.cast(polygons, DType.DOUBLE)], -1)


def _shared_area(g: Builder, a: list[Value], b: list[Value]) -> Value:
    """Half the signed sum, over all pairs of edges, of the area between the two.

    It needs no clipping, and holds for concave polygons, but not for one that crosses itself.
    """
    both = [[g.unsqueeze(each, [axis]) for each in edges] for edges, axis in ((a, -1), (b, -2))]
    left = g.Max(*(g.Min(x0, x1) for x0, _, x1, _ in both))
    right = g.Max(g.Min(*(g.Max(x0, x1) for x0, _, x1, _ in both)), left)
    heights = []
    for x0, y0, x1, y1 in both:
        slope = g.Where(g.Equal(x0, x1), 0, (y1 - y0) / (x1 - x0))
        heights.append([y0 + (x - x0) * slope for x in (left, right)])
    first, last = (of_a - of_b for of_a, of_b in zip(*heights, strict=True))
    span = g.Abs(first) + g.Abs(last)
    gap = g.Where(first * last < 0, (first * first + last * last) / span, span)
    signs = [g.Sign(x1 - x0) for x0, _, x1, _ in both]
    return g.Abs(g.sum(gap * (right - left) * signs[0] * signs[1], [-2, -1])) / 4


def _outline_overlap(g: Builder, first: Value, second: Value) -> Value:
    areas = [g.Gather(each, 0, axis=-1) for each in (first, second)]
    shared = _shared_area(g, *(_edges(g, g.slice(each, -1, 1)) for each in (first, second)))
    total = areas[0] + areas[1]
    # Rounding leaves a tiny shared area between polygons that do not meet, which counts as none.
    return g.Where((shared > total * 1e-9) & (g.Min(*areas) > 0), shared / (total - shared), 0)


def _overlap(g: Builder, first: Value, second: Value, measure: overlap.Measure) -> Value:
    """Of boxes or of polygons, which broadcast."""
    if not are_polygons(first):
        a, b = (overlap.measured(g, each, measure) for each in (first, second))
        return overlap.overlap(g, a, b, measure)
    return g.cast(_outline_overlap(g, _outlines(g, first), _outlines(g, second)), first.dtype)


def _survivors(g: Builder, polygons: Value, valid: Value, method: nms.Hard) -> Value:
    """Of [lists, n] ranked polygons. Each step settles the next place of every list."""
    places, outlines = ranking.positions(g, g.size(valid, 1)), _outlines(g, polygons, valid)

    def settle(step: Value, kept: Value, threshold: Value) -> list[Value]:
        ratio = g.cast(_outline_overlap(g, g.slice(outlines, 1, step, step + 1), outlines), polygons.dtype)
        beaten = ranking.count_true(g, kept & (ratio > threshold))
        stays = g.slice(valid, 1, step, step + 1) & g.unsqueeze(g.Equal(beaten, 0), [1])
        if method.eta < 1:
            threshold = g.Where(stays & (threshold > 0.5), threshold * nms.single(method.eta), threshold)
        return [g.reshape(kept | (stays & g.Equal(places, step)), g.Shape(kept)), threshold]

    start = [g.full_like(valid, False), g.full([g.size(valid, 0), 1], method.threshold, polygons.dtype)]
    return loop(g, settle, start, count=g.size(valid, 1))[0]


def multiclass_nms(
    g: Builder, table: multiclass.ClassTable, method: nms.Hard, candidates: int
) -> multiclass.Detections:
    best = ranking.ranked(g, table.scores, table.valid, candidates)
    sources = g.Where(best.valid, table.first + best.index * table.stride, 0)
    kept = _survivors(g, g.Gather(table.boxes, g.flatten(sources, 2)), g.flatten(best.valid, 2), method)
    labels = g.Expand(g.unsqueeze(ranking.positions(g, g.size(sources, 1)), [1]), g.Shape(sources))
    fields = g.reshape(kept, g.Shape(sources)), labels, best.index, sources, best.scores
    return multiclass.Detections(*map(g.flatten, fields))


def merged_neighbours(
    g: Builder, boxes: Value, scores: Value, threshold: float, measure: overlap.Measure
) -> tuple[Value, Value]:
    """Boxes [images, n, columns] join the run before them if they overlap its mean, weighted by score.

    The last place of each run gets that mean and the sum of its scores. The other places score -inf.
    """
    count, scores = g.size(boxes, 1), g.unsqueeze(scores, [2])

    def advance(step: Value, mean: Value, total: Value) -> list[Value]:
        box, score = (g.Gather(each, g.Min(step + 1, count - 1), axis=1) for each in (boxes, scores))
        joins = g.unsqueeze(_overlap(g, box, mean, measure) > nms.single(threshold), [1]) & (step + 1 < count)
        return [
            g.Where(joins, (box * score + mean * total) / (score + total), box),
            g.Where(joins, score + total, score),
            mean,
            g.Where(joins, -math.inf, total),
        ]

    *_, means, totals = loop(g, advance, [g.Gather(each, 0, axis=1) for each in (boxes, scores)], count=count)
    return g.transpose(means, [1, 0, 2]), g.transpose(g.squeeze(totals, [2]), [1, 0])
