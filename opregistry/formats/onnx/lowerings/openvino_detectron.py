"""Detectron's proposals and detections, as OpenVINO's Mask R-CNN models hold them."""

from __future__ import annotations

from typing import Literal

import numpy as np

from opregistry.errors import Error
from opregistry.formats.onnx.lowerings.openvino import OPENVINO
from opregistry.formats.onnx.lowerings.picking import survivors
from opregistry.graph import Builder, DType, Floats, Value
from opregistry.recipes import boxes, multiclass, nms, ranking
from opregistry.recipes.expectations import expect_shape
from opregistry.recipes.overlap import Measure


def _first_image(g: Builder, x: Value, length: int, valid: Value) -> Value:
    return g.squeeze(ranking.padded(g, x, length, 0, valid), [0])


@OPENVINO.op(
    "ExperimentalDetectronGenerateProposalsSingleImage",
    "experimental_detectron/generate_proposals_single_image.cpp",
    onnx="TopK, NonMaxSuppression",
    torch="torchvision.ops.nms",
    outputs=["rois", "scores"],
)
def proposals(
    g: Builder,
    im_info: Value,
    anchors: Value,
    deltas: Value,
    scores: Value,
    *,
    min_size: float = 0.0,
    nms_threshold: float = 0.7,
    pre_nms_count: int = 1000,
    post_nms_count: int = 1000,
) -> list[Value]:
    """A box under min_size stays, with a score of 0. Both ends of a side count, except in the overlap. The
    results are padded with zeros."""
    if min(pre_nms_count, post_nms_count) < 1:
        raise Error("pre_nms_count and post_nms_count must be positive")
    dtype = deltas.dtype
    im_info, anchors, deltas, scores = boxes.detached(g, im_info, anchors, deltas, scores)
    moves = boxes.cell_by_cell(g, g.unsqueeze(deltas, [0]), 4)
    found = boxes.corners(g, boxes.decode(g, boxes.centred(g, anchors, 1), moves, boxes.LARGEST_GROWTH), 1)
    found = boxes.clipped(g, found, boxes.image_extent(g, g.reshape(im_info, [-1])) - 1)
    near, far = boxes.pairs(g, found)
    scores = g.Where(
        boxes.both(g, far - near + 1 >= min_size), boxes.cell_by_cell(g, g.unsqueeze(scores, [0])), 0
    )
    best, order = ranking.top(g, scores, pre_nms_count)
    found, method = ranking.take(g, found, order), nms.Hard(nms.single(nms_threshold), limit=post_nms_count)
    kept = nms.hard_nms(g, found, g.full_like(best, True, DType.BOOL), method, Measure())
    last = ranking.ranked(g, best, kept, post_nms_count)
    return [
        _first_image(g, g.cast(x, dtype), post_nms_count, last.valid)
        for x in (ranking.take(g, found, last.index), last.scores)
    ]


@OPENVINO.op(
    "ExperimentalDetectronDetectionOutput",
    "experimental_detectron/detection_output.cpp",
    onnx="TopK, NonMaxSuppression",
    torch="torchvision.ops.batched_nms",
    outputs=["boxes", "classes", "scores"],
)
def detections(
    g: Builder,
    rois: Value,
    deltas: Value,
    scores: Value,
    im_info: Value,
    *,
    score_threshold: float = 0.05,
    nms_threshold: float = 0.5,
    max_delta_log_wh: float = boxes.LARGEST_GROWTH,
    num_classes: int = 81,
    post_nms_count: int = 2000,
    max_detections_per_image: int = 100,
    class_agnostic_box_regression: Literal[False] = False,
    deltas_weights: Floats = (10.0, 10.0, 5.0, 5.0),
) -> list[Value]:
    """Boxes are clipped at 0 only. They come by class, unless too many are found, and then by score. The
    results are padded with zeros."""
    if min(post_nms_count, most := max_detections_per_image) < 1:
        raise Error("post_nms_count and max_detections_per_image must be positive")
    dtype, (rois, deltas, scores) = rois.dtype, boxes.detached(g, rois, deltas, scores)
    moves = g.reshape(deltas, [1, g.size(rois, 0), num_classes, 4]) / np.array(deltas_weights)
    anchors = boxes.centred(g, g.unsqueeze(rois, [1]), 1)
    found = g.Max(boxes.corners(g, boxes.decode(g, anchors, moves, max_delta_log_wh), 1), 0)
    near, far = boxes.pairs(g, rois)
    by_class = g.Where(boxes.both(g, far > near), g.unsqueeze(g.transpose(scores, [1, 0]), [0]), 0)
    table = multiclass.dense_table(g, by_class, score_threshold, found).without_class(g, 0)
    method = nms.Hard(nms.single(nms_threshold), limit=post_nms_count)
    kept = multiclass.multiclass_nms(g, table, method, Measure(plus_one=True, by_contact=True))
    in_place = -g.cast(ranking.positions(g, g.size(kept.scores, 1)), kept.scores.dtype)
    order = ranking.ranked(
        g, g.Where(g.sum(ranking.count_true(g, kept.kept)) > most, kept.scores, in_place), kept.kept, most
    )
    sources, labels, best = (
        ranking.take(g, x, order.index) for x in (kept.sources, kept.labels, kept.scores)
    )
    results = g.cast(g.Gather(table.boxes, sources), dtype), g.cast(labels, DType.INT32), g.cast(best, dtype)
    return [_first_image(g, x, most, order.valid) for x in results]


@OPENVINO.op(
    "GenerateProposals",
    "generate_proposals.cpp",
    onnx="TopK, NonMaxSuppression",
    torch="torchvision.ops.nms",
    outputs=["rois", "scores", "counts"],
)
def batched_proposals(
    g: Builder,
    scores: Value,
    deltas: Value,
    im_info: Value,
    anchors: Value,
    *,
    min_size: float = 1.0,
    nms_thresh: float = 0.7,
    pre_nms_topN: int = 6000,
    post_nms_topN: int = 300,
    legacy_plus_one: bool = True,
) -> list[Value]:
    """Unlike in Caffe2, every cell has the same anchors, which are not shifted. Boxes under min_size times
    the image's scale are dropped after the best pre_nms_topN are chosen."""
    if min(pre_nms_topN, post_nms_topN) < 1:
        raise Error("pre_nms_topN and post_nms_topN must be positive")
    expect_shape("anchors", anchors, None, 4)
    expect_shape("scores", scores, None, anchors.shape[0], None, None)
    expect_shape("im_info", im_info, scores.shape[0], None)
    dtype, (scores, deltas, im_info, anchors) = (
        scores.dtype,
        boxes.detached(g, scores, deltas, im_info, anchors),
    )
    one, info = int(legacy_plus_one), g.unsqueeze(im_info, [1])
    anchors = g.Tile(anchors, g.vector([g.count(scores, [2, 3]), 1]))
    moved = boxes.decode(
        g, boxes.centred(g, anchors, one), boxes.cell_by_cell(g, deltas, 4), boxes.LARGEST_GROWTH
    )
    found = boxes.clipped(g, boxes.corners(g, moved, one), boxes.image_extent(g, info) - one)
    near, far = boxes.pairs(g, found)
    is_large = boxes.both(g, far - near + one >= g.Gather(info, [-1, 2], axis=2) * min_size)
    best, order = ranking.top(g, boxes.cell_by_cell(g, scores), pre_nms_topN)
    candidates = ranking.Ranked(best, order, ranking.take(g, is_large, order))
    method = nms.Hard(nms.single(nms_thresh), limit=post_nms_topN)
    kept = survivors(g, found, candidates, method, Measure(plus_one=legacy_plus_one, by_contact=True))
    where = ranking.where_true(g, kept.valid)
    listed = (g.cast(g.GatherND(x, where), dtype) for x in (ranking.take(g, found, kept.index), kept.scores))
    return [*listed, ranking.count_true(g, kept.valid)]
