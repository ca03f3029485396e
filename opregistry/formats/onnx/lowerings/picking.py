"""Steps that the detection nodes of several runtimes share."""

from __future__ import annotations

from opregistry.graph import Builder, DType, Value
from opregistry.recipes import multiclass, nms, ranking
from opregistry.recipes.boxes import pairs
from opregistry.recipes.overlap import Measure


def right_way_out(g: Builder, boxes: Value) -> Value:
    first, second = pairs(g, boxes)
    return g.concat([g.Min(first, second), g.Max(first, second)], -1)


def survivors(
    g: Builder,
    boxes: Value,
    candidates: ranking.Ranked,
    method: nms.Hard,
    measure: Measure,
    labels: Value | None = None,
) -> ranking.Ranked:
    """The candidates among boxes [images, n, 4] that NMS keeps, at most `method.limit` of each image."""
    own = None if labels is None else ranking.take(g, labels, candidates.index)
    kept = nms.hard_nms(
        g, ranking.take(g, boxes, candidates.index), candidates.valid, method, measure, labels=own
    )
    order = ranking.ranked(g, candidates.scores, kept, method.limit)
    return ranking.Ranked(order.scores, ranking.take(g, candidates.index, order.index), order.valid)


def rows_of(g: Builder, x: Value, chosen: ranking.Ranked, length: int, fill: float = 0) -> Value:
    """The chosen entries of each image, padded to `length`."""
    return ranking.padded(g, ranking.take(g, x, chosen.index), length, fill, chosen.valid)


def best_class(g: Builder, scores: Value) -> tuple[Value, Value]:
    """The highest score along the last axis, and the first place that has it."""
    labels = g.ArgMax(scores, axis=-1)
    return g.squeeze(g.GatherElements(scores, labels, axis=-1), [-1]), g.squeeze(labels, [-1])


def padded_multiclass(
    g: Builder, boxes: Value, scores: Value, least: float, method: nms.Hard, total: int
) -> list[Value]:
    """The boxes, scores, classes and counts of each image's best `total`, padded with zeros.

    `boxes` are [images, n, 1 or classes, 4], with either corner first, and `scores` [images, n, classes].
    """
    table = multiclass.dense_table(g, g.transpose(scores, [0, 2, 1]), least, right_way_out(g, boxes))
    kept = multiclass.multiclass_nms(g, table, method, Measure()).best_first(g, total)
    results = g.Gather(g.flatten(boxes, 3), kept.sources), kept.scores, g.cast(kept.labels, scores.dtype)
    counts = g.cast(ranking.count_true(g, kept.kept), DType.INT32)
    return [*(ranking.padded(g, x, total, 0, kept.kept) for x in results), counts]
