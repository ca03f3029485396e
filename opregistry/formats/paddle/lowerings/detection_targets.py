"""What a detector is trained towards: the anchors that count, and their labels and boxes."""

from __future__ import annotations

import math
from typing import Literal

from opregistry.formats.paddle import lod
from opregistry.formats.paddle.common import indices
from opregistry.formats.paddle.framework import op
from opregistry.graph import Builder, DType, Value
from opregistry.recipes import boxes, overlap, ranking, segments
from opregistry.recipes.nms import single


def _chosen(g: Builder, mask: Value, values: Value) -> Value:
    """The values, which broadcast, where the [images, n] mask holds. Each image is one sequence."""
    picked = g.GatherND(g.Expand(values, g.Shape(mask)), ranking.where_true(g, mask))
    return lod.with_lengths(picked, ranking.count_true(g, mask))


def _as_column(g: Builder, x: Value) -> Value:
    return lod.with_lengths(g.unsqueeze(g.cast(x, DType.INT32), [1]), lod.lengths_of(x))


@op("", "target_assign", onnx="GatherND, Where", torch="torch.gather", reads_lod="x neg_indices")
def target_assign(
    g: Builder, x: Value, match_indices: Value, neg_indices: Value | None, *, mismatch_value: int = 0
) -> tuple[Value, Value]:
    """Each prior gets the row of its image that it matched. A negative gets mismatch_value, and counts."""
    matches, (images, priors) = g.cast(match_indices, DType.INT64), g.sizes(match_indices)
    rows = g.unsqueeze(lod.starts(g, lod.required_lengths(g, x)), [1]) + matches
    places = rows * g.size(x, 1) + indices(g, priors) % g.size(x, 1)
    counted = matched = matches >= 0
    if neg_indices is not None:
        image = lod.run_of_each_row(g, lod.required_lengths(g, neg_indices))
        listed = image * priors + g.cast(g.reshape(neg_indices, [-1]), DType.INT64)
        negative = g.reshape(segments.sizes(g, listed, images * priors), [images, priors]) > 0
        counted, matched = matched | negative, matched & ~negative
    table = g.flatten(boxes.detached(g, x)[0], 2)
    weights = g.unsqueeze(g.cast(counted, DType.FLOAT), [2])
    return segments.rows_or_fill(g, table, places, matched, mismatch_value), weights


@op("", "mine_hard_examples", onnx="TopK, NonZero", torch="torch.topk")
def mine_hard_examples(
    g: Builder,
    cls_loss: Value,
    loc_loss: Value | None,
    match_indices: Value,
    match_dist: Value,
    *,
    neg_pos_ratio: float = 1.0,
    neg_dist_threshold: float = 0.5,
    sample_size: int = 0,
    mining_type: Literal["max_negative", "hard_example"] = "max_negative",
) -> tuple[Value, Value]:
    """The unmatched priors of the greatest loss, by index. hard_example also drops the easy matches."""
    eligible, wanted = g.Equal(match_indices, -1), g.const(sample_size)
    if mining_type == "max_negative":
        positives = g.cast(ranking.count_true(g, ~eligible), DType.FLOAT)
        wanted = g.unsqueeze(g.cast(positives * neg_pos_ratio, DType.INT64), [1])
        eligible = eligible & (match_dist < single(neg_dist_threshold))
        losses = g.Where(eligible, cls_loss, -math.inf)
    else:
        losses = cls_loss if loc_loss is None else cls_loss + loc_loss
    order = ranking.top(g, losses, ranking.NO_LIMIT)[1]
    is_hard = ranking.top(g, -order, ranking.NO_LIMIT)[1] < wanted
    negatives = _as_column(g, _chosen(g, is_hard & eligible, indices(g, g.size(losses, 1))))
    return negatives, match_indices if mining_type == "max_negative" else g.Where(is_hard, match_indices, -1)


@op(
    "",
    "retinanet_target_assign",
    onnx="ArgMax, NonZero",
    torch="none",
    reads_lod="gt_boxes gt_labels is_crowd",
)
def retinanet_target_assign(
    g: Builder,
    anchor: Value,
    gt_boxes: Value,
    gt_labels: Value,
    is_crowd: Value,
    im_info: Value,
    *,
    positive_overlap: float = 0.5,
    negative_overlap: float = 0.4,
) -> tuple[Value, ...]:
    """An object's best anchor that is below negative_overlap stays a negative, and adds a box of weight 0."""
    lengths, (anchors, truths, info) = (
        lod.required_lengths(g, gt_boxes),
        boxes.detached(g, anchor, gt_boxes, im_info),
    )
    truths = lod.padded(g, truths, lengths) * g.unsqueeze(g.slice(info, 1, 2, 3), [1])
    labels, crowds = (lod.padded(g, g.reshape(each, [-1]), lengths, 1) for each in (gt_labels, is_crowd))
    real, measure = g.unsqueeze(g.Equal(crowds, 0), [1]), overlap.Measure(plus_one=True)
    pair = (overlap.measured(g, g.unsqueeze(each, [1]), measure) for each in (anchors, truths))
    overlaps = g.Where(real, overlap.overlap(g, next(pair), next(pair), measure), -1)
    best, closest = g.max(overlaps, [2]), g.ArgMax(overlaps, axis=2, keepdims=0)
    leads = real & (g.Abs(overlaps - g.max(overlaps, [1], keepdims=True)) < 1e-5)
    proposed = (ranking.count_true(g, leads) > 0) | (best >= single(positive_overlap))
    negative = best < single(negative_overlap)
    positive, count = proposed & ~negative, g.size(anchors, 0)

    def in_turn(masks: list[Value], *values: Value | int) -> Value:
        both = [g.Expand(g.cast(each, DType.INT64), g.Shape(best)) for each in values]
        return _chosen(g, g.concat(masks, 1), g.concat(both, 1))

    images = g.unsqueeze(indices(g, g.size(best, 0)), [1])
    places, located = images * count + indices(g, count), [proposed & negative, positive]
    first = g.ArgMax(g.cast(proposed, DType.INT32), axis=1)
    locations = in_turn(located, images * count + first, places)
    sources = g.Gather(g.reshape(images * g.size(truths, 1) + closest, [-1]), locations)
    ends = g.Gather(anchors, locations % count), g.Gather(g.flatten(truths, 2), sources)
    deltas = boxes.encode(g, boxes.centred(g, ends[0], 1), boxes.centred(g, ends[1], 1))
    return (
        lod.with_lengths(g.cast(locations, DType.INT32), lod.lengths_of(locations)),
        g.cast(in_turn([positive, negative], places, places), DType.INT32),
        deltas,
        _as_column(g, in_turn([positive, negative], ranking.take(g, labels, closest), 0)),
        g.Expand(g.unsqueeze(g.cast(in_turn(located, 0, 1), deltas.dtype), [1]), g.Shape(deltas)),
        _as_column(g, ranking.count_true(g, proposed) + 1),
    )
