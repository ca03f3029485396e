"""TensorRT's plugins that propose and refine boxes for Faster R-CNN and Mask R-CNN."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from opregistry.formats.onnx.lowerings.picking import best_class, rows_of, survivors
from opregistry.formats.onnx.lowerings.tensorrt import PLUGINS
from opregistry.graph import Builder, DType, Floats, Ints, Value, checks
from opregistry.io import limits
from opregistry.recipes import boxes, nms, ranking
from opregistry.recipes.expectations import expect, expect_shape
from opregistry.recipes.overlap import Measure
from opregistry.recipes.region_pooling import max_pool
from opregistry.recipes.regions import Regions

_EQUIVALENTS: dict[str, Any] = {"onnx": "TopK, NonMaxSuppression", "torch": "torchvision.ops.nms"}
# The Mask R-CNN plugins drop what scores no more than this, whatever their threshold.
_LEAST_SCORE = 0.01
# MultilevelProposeROI_TRT drops a score that is lost when added to 1 in float32.
_LEAST_KEPT = 2.0**-24
_MATTERPORT_IMAGE, _TAO_IMAGE = (3, 1024, 1024), (3, 832, 1344)
_STRIDES = (4, 8, 16, 32, 64)


def height_and_width(image_size: Ints) -> tuple[int, int]:
    expect(len(image_size) == 3 and min(image_size) > 1, "image_size must be channels, height and width")
    return image_size[1], image_size[2]


def _hard(threshold: float, keep: int) -> nms.Hard:
    expect(keep > 0, "the number of boxes to keep must be positive")
    return nms.Hard(nms.single(threshold), limit=keep)


def _chances(g: Builder, scores: Value) -> Value:
    """The plugins sort by a key that holds both class and score, and a score over 1 spills into the class."""
    return checks.require(g, scores, ~(scores > 1 + 1e-4), "a score is over 1, as logits are")


def _anchors(height: int, width: int, stride: int, first: int, sizes: np.ndarray) -> np.ndarray:
    """(y1, x1, y2, x2), cell by cell. `sizes` are heights and widths."""
    limits.check_filled(height / stride, width / stride, len(sizes), 4)
    centres = np.mgrid[first:height:stride, first:width:stride].reshape(2, -1, 1).transpose(1, 2, 0)
    return np.concatenate([centres - sizes / 2, centres + sizes / 2], 2).reshape(-1, 4)


def _refined_shares(g: Builder, anchors: Value, deltas: Value) -> Value:
    """Matterport's coding, in shares of the image."""
    moved = boxes.decode(g, boxes.centred(g, anchors), deltas * [0.1, 0.1, 0.2, 0.2])
    return g.Clip(boxes.corners(g, moved), 0.0, 1.0)


def _refined_pixels(g: Builder, anchors: Value, deltas: Value, image_size: Ints) -> Value:
    """Detectron's coding, with y before x."""
    moved = boxes.decode(g, boxes.centred(g, anchors, 1), deltas, boxes.LARGEST_GROWTH)
    last = g.const([side - 1 for side in height_and_width(image_size)] * 2, deltas.dtype)
    return boxes.clipped(g, boxes.corners(g, moved, 1), last)


@PLUGINS.op("ProposalLayer_TRT", "proposalLayerPlugin", **_EQUIVALENTS)
def proposal_layer(
    g: Builder,
    scores: Value,
    deltas: Value,
    *,
    prenms_topk: int,
    keep_topk: int,
    iou_threshold: float,
    image_size: Ints = _MATTERPORT_IMAGE,
) -> Value:
    """Matterport's anchors and deviations are built in. Rows are (y1, x1, y2, x2) from 0 to 1, padded with
    zeros. A box must score over 0.01."""
    height, width = height_and_width(image_size)
    roots = np.array([[0.5], [1], [2]]) ** [-0.5, 0.5]
    anchors = np.concatenate([_anchors(height, width, each, 0, roots * each * 8) for each in _STRIDES])
    anchors = (anchors - [0, 0, 1, 1]) / ([height - 1, width - 1] * 2)
    dtype, (scores, deltas) = deltas.dtype, boxes.detached(g, scores, deltas)
    shape = [g.size(scores, 0), len(anchors)]
    foreground = _chances(g, ranking.column(g, g.reshape(scores, [*shape, 2]), 1))
    found = _refined_shares(g, g.const(anchors, deltas.dtype), g.reshape(deltas, [*shape, 4]))
    best = ranking.ranked(g, foreground, foreground > _LEAST_SCORE, prenms_topk)
    kept = survivors(g, found, best, _hard(iou_threshold, keep_topk), Measure())
    return g.cast(rows_of(g, found, kept, keep_topk), dtype)


@PLUGINS.op("MultilevelProposeROI_TRT", "multilevelProposeROI", **_EQUIVALENTS)
def multilevel_proposals(
    g: Builder,
    *levels: Value,
    prenms_topk: int,
    keep_topk: int,
    fg_threshold: float,
    iou_threshold: float,
    image_size: Ints = _TAO_IMAGE,
) -> Value:
    """It takes deltas and then scores for each of five levels, whose anchors are built in. Each level has its
    own NMS, and drops scores of 0 or less. Rows are (y1, x1, y2, x2) in pixels, padded with zeros."""
    expect(
        len(levels) == 2 * len(_STRIDES), f"it takes deltas and scores of 5 levels, got {len(levels)} inputs"
    )
    inputs, shapes = boxes.detached(g, *levels), np.array([[1, 1], [0.7, 1.4], [1.4, 0.7]])
    proposals, chances = [], []
    for deltas, scores, stride in zip(inputs[::2], inputs[1::2], _STRIDES, strict=True):
        anchors = _anchors(*height_and_width(image_size), stride, stride // 2, shapes * stride * 8)
        shape = [g.size(scores, 0), len(anchors)]
        scores, deltas = _chances(g, g.reshape(scores, shape)), g.reshape(deltas, [*shape, 4])
        found = _refined_pixels(g, g.const(anchors, deltas.dtype), deltas, image_size)
        best = ranking.ranked(g, scores, (scores >= fg_threshold) & (scores > _LEAST_KEPT), prenms_topk)
        kept = survivors(g, found, best, _hard(iou_threshold, keep_topk), Measure())
        proposals.append(rows_of(g, found, kept, keep_topk))
        chances.append(rows_of(g, scores, kept, keep_topk, -math.inf))
    _, order = ranking.top(g, g.concat(chances, 1), keep_topk)
    chosen = ranking.take(g, g.concat(proposals, 1), order)
    return g.cast(g.reshape(chosen, [g.size(chosen, 0), keep_topk, 4]), levels[0].dtype)


def _winners(
    g: Builder, deltas: Value, scores: Value, rois: Value, classes: int, first: int
) -> tuple[Value, Value, Value]:
    """Each region's best class from `first` on, with its score and deltas."""
    expect(classes > 1, "num_classes must count the background and at least one more")
    expect_shape("rois", rois, None, None, 4)
    shape = [*g.sizes(rois)[:2], classes]
    best, labels = best_class(g, g.slice(g.reshape(scores, shape), 2, first))
    best = _chances(g, best)
    own = g.Expand(g.unsqueeze(labels + first, [2, 3]), [1, 1, 1, 4])
    return labels + first, best, g.squeeze(g.GatherElements(g.reshape(deltas, [*shape, 4]), own, axis=2), [2])


def _detections(
    g: Builder, found: Value, labels: Value, scores: Value, least: float, method: nms.Hard
) -> Value:
    valid = (labels > 0) & (scores >= least) & (scores > _LEAST_SCORE)
    kept = survivors(g, found, ranking.ranked(g, scores, valid), method, Measure(), labels)
    label, score = (
        g.unsqueeze(rows_of(g, g.cast(x, found.dtype), kept, method.limit, fill), [2])
        for x, fill in ((labels, -1), (scores, 0))
    )
    return g.concat([rows_of(g, found, kept, method.limit), label, score], 2)


@PLUGINS.op("DetectionLayer_TRT", "detectionLayerPlugin", **_EQUIVALENTS)
def detection_layer(
    g: Builder,
    deltas: Value,
    scores: Value,
    rois: Value,
    *,
    num_classes: int,
    keep_topk: int,
    score_threshold: float,
    iou_threshold: float,
) -> Value:
    """A region takes its best class, and is dropped if that is the background or scores 0.01 or less. Rows
    are (y1, x1, y2, x2, class, score), from 0 to 1. Those left over have the class -1."""
    dtype, (deltas, scores, rois) = rois.dtype, boxes.detached(g, deltas, scores, rois)
    labels, best, moves = _winners(g, deltas, scores, rois, num_classes, 0)
    method = _hard(iou_threshold, keep_topk)
    return g.cast(
        _detections(g, _refined_shares(g, rois, moves), labels, best, score_threshold, method), dtype
    )


@PLUGINS.op("GenerateDetection_TRT", "generateDetectionPlugin", **_EQUIVALENTS)
def generate_detection(
    g: Builder,
    deltas: Value,
    scores: Value,
    rois: Value,
    *,
    num_classes: int,
    keep_topk: int,
    score_threshold: float,
    iou_threshold: float,
    image_size: Ints = _TAO_IMAGE,
) -> Value:
    """A region takes its best class other than the background, which must score over 0.01. Rows are
    (y1, x1, y2, x2, class, score), in pixels. Those left over have the class -1."""
    dtype, (deltas, scores, rois) = rois.dtype, boxes.detached(g, deltas, scores, rois)
    labels, best, moves = _winners(g, deltas, scores, rois, num_classes, 1)
    found = _refined_pixels(g, rois, moves / [10, 10, 5, 5], image_size)
    return g.cast(
        _detections(g, found, labels, best, score_threshold, _hard(iou_threshold, keep_topk)), dtype
    )


@PLUGINS.op("SpecialSlice_TRT", "specialSlicePlugin", onnx="Slice", torch="indexing")
def special_slice(g: Builder, detections: Value) -> Value:
    """The boxes of DetectionLayer_TRT's rows."""
    expect_shape("detections", detections, None, None, 6)
    return g.slice(detections, 2, 0, 4)


def _moved_anchors(g: Builder, deltas: Value, stride: int, centre: float, sizes: np.ndarray) -> Value:
    """[images, anchors * cells, 4], anchor by anchor. `sizes` are widths and heights."""
    expect_shape("deltas", deltas, None, 4 * len(sizes), None, None)
    images, _, height, width = g.sizes(deltas)
    centres = g.reshape(boxes.cell_grid(g, deltas, deltas.dtype, 1), [height * width, 2]) * stride + centre
    moves = g.move_axis(g.reshape(deltas, [images, len(sizes), 4, height * width]), 2, 3)
    moved = boxes.decode(g, boxes.Centred(centres, g.const(sizes[:, None], deltas.dtype)), moves)
    return g.reshape(boxes.corners(g, moved), [images, height * width * len(sizes), 4])


def _proposals(g: Builder, found: Value, scores: Value, is_large: Value, top: int, method: nms.Hard) -> Value:
    """Boxes that are too small are not dropped, but come last."""
    scores = g.Where(boxes.both(g, is_large), g.flatten(scores), np.finfo(np.float32).min)
    best = ranking.ranked(g, scores, g.full_like(scores, True, DType.BOOL), top)
    return rows_of(g, found, survivors(g, found, best, method, Measure(plus_one=True)), method.limit)


@PLUGINS.op("Proposal ProposalDynamic", "proposalPlugin", **_EQUIVALENTS)
def proposal(
    g: Builder,
    scores: Value,
    deltas: Value,
    *,
    input_height: int,
    input_width: int,
    rpn_stride: int,
    roi_min_size: float,
    nms_iou_threshold: float,
    pre_nms_top_n: int,
    post_nms_top_n: int,
    anchor_sizes: Floats,
    anchor_ratios: Floats,
) -> Value:
    """An anchor is size * ratio wide and size / ratio high, with no root. The result is [images, boxes, 4, 1]
    of (y1, x1, y2, x2) from 0 to 1, padded with zeros. Boxes that are too small come last."""
    expect(min([*anchor_sizes, *anchor_ratios], default=0) > 0, "anchor sizes and ratios must be positive")
    sizes = np.array([[size * ratio, size / ratio] for size in anchor_sizes for ratio in anchor_ratios])
    dtype, (scores, deltas) = deltas.dtype, boxes.detached(g, scores, deltas)
    last = g.const([input_width - 1, input_height - 1] * 2, deltas.dtype)
    found = boxes.clipped(g, _moved_anchors(g, deltas, rpn_stride, rpn_stride / 2, sizes), last)
    near, far = boxes.pairs(g, found)
    method = _hard(nms_iou_threshold, post_nms_top_n)
    rows = _proposals(g, found, scores, far - near > roi_min_size, pre_nms_top_n, method)
    return g.cast(g.unsqueeze(g.Gather(rows / last, [1, 0, 3, 2], axis=2), [3]), dtype)


@PLUGINS.op(
    "RPROI_TRT",
    "nvFasterRCNN",
    onnx="TopK, NonMaxSuppression, MaxRoiPool",
    torch="torchvision.ops.nms, torchvision.ops.roi_pool",
    outputs=["rois", "pooled"],
    ignore=["anchorsRatioCount", "anchorsScaleCount"],
)
def propose_and_pool(
    g: Builder,
    scores: Value,
    deltas: Value,
    features: Value,
    image_info: Value,
    *,
    poolingH: int,
    poolingW: int,
    featureStride: int,
    preNmsTop: int,
    nmsMaxOut: int,
    iouThreshold: float,
    minBoxSize: float,
    spatialScale: float,
    anchorsRatios: Floats,
    anchorsScales: Floats,
) -> list[Value]:
    """py-faster-rcnn's proposals, [images, 1, boxes, 4] padded with zeros, and RoI pooling of each. Boxes
    that are too small come last."""
    expect(min([*anchorsRatios, *anchorsScales], default=0) > 0, "anchor ratios and scales must be positive")
    widths = [math.floor(featureStride / math.sqrt(ratio) + 0.5) for ratio in anchorsRatios]
    shapes = [
        [width, math.floor(width * ratio + 0.5)] for width, ratio in zip(widths, anchorsRatios, strict=True)
    ]
    sizes = (np.array(shapes)[:, None] * np.array(anchorsScales)[:, None]).reshape(-1, 2)
    dtype, (scores, deltas, image_info) = deltas.dtype, boxes.detached(g, scores, deltas, image_info)
    images = g.size(scores, 0)
    info = g.reshape(image_info, [images, 1, 3])
    found = _moved_anchors(g, deltas, featureStride, (featureStride - 1) / 2, sizes)
    found = boxes.clipped(g, found, boxes.image_extent(g, info) - 1)
    near, far = boxes.pairs(g, found)
    is_large = far - near + 1 >= g.slice(info, 2, 2) * minBoxSize
    foreground = g.slice(scores, 1, len(sizes))
    rois = _proposals(g, found, foreground, is_large, preNmsTop, _hard(iouThreshold, nmsMaxOut))
    owners, bins = ranking.positions(g, images * nmsMaxOut) // nmsMaxOut, (poolingH, poolingW)
    pooled, _ = max_pool(g, features, Regions.on(g, features, owners, g.flatten(rois, 2), bins, spatialScale))
    shape = [images, nmsMaxOut, g.size(features, 1), *bins]
    return [g.cast(g.unsqueeze(rois, [1]), dtype), g.reshape(pooled, shape)]
