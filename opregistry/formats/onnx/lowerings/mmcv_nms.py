"""The NMS nodes that mmcv and mmdeploy write for onnxruntime."""

from __future__ import annotations

from typing import Literal

from opregistry.errors import Error
from opregistry.formats.onnx.lowerings.mmcv import mmcv
from opregistry.graph import Builder, DType, Value
from opregistry.recipes import multiclass, nms, ranking
from opregistry.recipes.boxes import detached
from opregistry.recipes.expectations import expect_shape
from opregistry.recipes.overlap import Measure, each_with_each

_DECAYS: tuple[Literal["to_zero", "linear", "gaussian"], ...] = ("to_zero", "linear", "gaussian")


def _as_one_list(g: Builder, boxes: Value, scores: Value) -> list[Value]:
    expect_shape("boxes", boxes, None, 4)
    expect_shape("scores", scores, boxes.shape[0])
    return [g.unsqueeze(x, [0]) for x in detached(g, boxes, scores)]


@mmcv.op("NonMaxSuppression", onnx="TopK, NonMaxSuppression", torch="torchvision.ops.nms")
def non_max_suppression(
    g: Builder, boxes: Value, scores: Value, *, iou_threshold: float, offset: Literal[0, 1] = 0
) -> Value:
    """Unlike the standard node of this name, it takes one list of boxes, and gives their indices by falling
    score. `offset` is added to every side."""
    boxes, scores = _as_one_list(g, boxes, scores)
    _, order = ranking.top(g, g.Where(g.IsNaN(scores), float("inf"), scores), ranking.NO_LIMIT)
    everything, method = g.full_like(scores, True, DType.BOOL), nms.Hard(nms.single(iou_threshold))
    kept = nms.hard_nms(g, ranking.take(g, boxes, order), everything, method, Measure(bool(offset)))
    return g.GatherND(order, ranking.where_true(g, kept))


@mmcv.op("SoftNonMaxSuppression", onnx="Loop, ArgMax", torch="none")
def soft_non_max_suppression(
    g: Builder,
    boxes: Value,
    scores: Value,
    *,
    iou_threshold: float,
    sigma: float = 0.5,
    min_score: float = 0.001,
    method: Literal[0, 1, 2] = 1,
    offset: Literal[0, 1] = 0,
) -> list[Value]:
    """Methods 0, 1 and 2 are hard, linear and gaussian. An overlap equal to the threshold counts, and the
    best box stays even below min_score."""
    boxes, scores = _as_one_list(g, boxes, scores)
    soft = nms.Soft(
        _DECAYS[method], nms.inclusive(iou_threshold, boxes.dtype), sigma, min_score, drops_by_swapping=True
    )
    picks = nms.soft_nms(g, boxes, scores, g.full_like(scores, True, DType.BOOL), soft, Measure(bool(offset)))
    detections = g.concat([ranking.take(g, boxes, picks.index), g.unsqueeze(picks.scores, [2])], 2)
    return [g.squeeze(detections, [0]), g.squeeze(picks.index, [0])]


@mmcv.op("NMSRotated", onnx="TopK, Loop", torch="none")
def nms_rotated(
    g: Builder, boxes: Value, scores: Value, *, iou_threshold: float, score_threshold: float
) -> Value:
    """Boxes are centre x, centre y, width, height and clockwise radians. Rows are (image, class, box)."""
    expect_shape("boxes", boxes, None, None, 5)
    expect_shape("scores", scores, boxes.shape[0], None, boxes.shape[1])
    boxes, scores = detached(g, boxes, scores)
    table = multiclass.dense_table(g, scores, score_threshold, boxes)
    image, found = multiclass.multiclass_nms(
        g, table, nms.Hard(iou_threshold), Measure(radians_per_unit=1)
    ).listed(g)
    return g.stack([image, found.labels, found.rows], 1)


@mmcv.op("NMSMatch", onnx="NonMaxSuppression, CumSum, NonZero", torch="none", outputs=["pairs"])
def nms_match(g: Builder, boxes: Value, scores: Value, iou_threshold: Value, score_threshold: Value) -> Value:
    """Rows are (image, class, kept box, a box that it suppresses). score_threshold applies to the kept box
    alone, and iou_threshold must be a constant."""
    if boxes.rank != 3 or scores.rank != 3:
        raise Error(f"it takes [images, boxes, 4] and [images, classes, boxes], got {boxes} and {scores}")
    boxes, scores = detached(g, boxes, scores)
    threshold = nms.inclusive(g.static_value(iou_threshold).item(), boxes.dtype)
    best, order = ranking.top(g, scores, ranking.NO_LIMIT)
    ranked = g.reshape(
        ranking.take(g, boxes, g.flatten(order)), [g.count(scores, [0, 1]), g.size(scores, 2), 4]
    )
    kept = nms.hard_nms(
        g, ranked, g.full_like(g.flatten(order, 2), True, DType.BOOL), nms.Hard(threshold), Measure()
    )
    # A loser belongs to the first kept box that overlaps it enough.
    beats = (
        (each_with_each(g, ranked, Measure()) > threshold) & g.unsqueeze(kept, [2]) & ~g.unsqueeze(kept, [1])
    )
    first = beats & g.Equal(g.CumSum(g.cast(beats, DType.INT32), g.const(1)), 1)
    confident = g.unsqueeze(g.flatten(best, 2) > g.cast(score_threshold, best.dtype), [2])
    group, winner, loser = g.split(ranking.where_true(g, first & confident), [1, 1, 1], 1)
    rows, (_, classes, length) = g.reshape(order, [-1]), g.sizes(scores)
    found = [g.Gather(rows, group * length + place) for place in (winner, loser)]
    return g.concat([group // classes, group % classes, *found], 1)
