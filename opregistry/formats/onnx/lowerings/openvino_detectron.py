"""Detectron's proposals and detections, as OpenVINO's Mask R-CNN models hold them."""

from __future__ import annotations

import math
from typing import Literal

import numpy as np

from opregistry.errors import Error
from opregistry.formats.onnx.lowerings.openvino import OPENVINO
from opregistry.graph import Builder, DType, Floats, Value
from opregistry.recipes import boxes, multiclass, nms, ranking
from opregistry.recipes.overlap import Measure

_LARGEST_GROWTH = math.log(1000 / 16)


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
    im_info, anchors, deltas, scores = boxes.detached(g, im_info, anchors, deltas, scores)
    moves = boxes.cell_by_cell(g, g.unsqueeze(deltas, [0]), 4)
    found = boxes.corners(g, boxes.decode(g, boxes.centred(g, anchors, 1), moves, _LARGEST_GROWTH), 1)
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
        _first_image(g, x, post_nms_count, last.valid)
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
    max_delta_log_wh: float = _LARGEST_GROWTH,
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
    rois, deltas, scores = boxes.detached(g, rois, deltas, scores)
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
    results = g.Gather(table.boxes, sources), g.cast(labels, DType.INT32), best
    return [_first_image(g, x, most, order.valid) for x in results]
