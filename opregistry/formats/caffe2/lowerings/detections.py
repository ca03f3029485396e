"""A detector's last steps: NMS by class, and keypoints from heat maps."""

from __future__ import annotations

from typing import Literal

import numpy as np

from opregistry.formats.caffe2.framework import caffe2
from opregistry.graph import Builder, DType, Value
from opregistry.recipes import ranking
from opregistry.recipes.boxes import detached, pairs
from opregistry.recipes.expectations import expect_shape
from opregistry.recipes.multiclass import multiclass_nms, ragged_table
from opregistry.recipes.nms import Hard, Soft
from opregistry.recipes.overlap import RADIANS_PER_CAFFE2_DEGREE, Measure

_FLAT_DETERMINANT = 1e-4
_LONGEST_STEP = 1.5


@caffe2.op(
    "BoxWithNMSLimit",
    onnx="TopK, NonMaxSuppression; Loop if soft or rotated",
    torch="torchvision.ops.batched_nms",
)
def box_with_nms_limit(
    g: Builder,
    scores: Value,
    boxes: Value,
    batch_splits: Value | None,
    *,
    score_thresh: float = 0.05,
    nms: float = 0.3,
    detections_per_im: int = 100,
    soft_nms_enabled: bool = False,
    soft_nms_method: Literal["linear", "gaussian"] = "linear",
    soft_nms_sigma: float = 0.5,
    soft_nms_min_score_thres: float = 0.001,
    rotated: bool = False,
    cls_agnostic_bbox_reg: bool = False,
    input_boxes_include_bg_cls: bool = True,
    output_classes_include_bg_cls: bool = True,
    legacy_plus_one: bool = True,
) -> list[Value]:
    """Rows come by image, then class, then falling score, and classes are floats. The background is the
    first score, or the last if input_boxes_include_bg_cls is 0."""
    scores, boxes = (g.flatten(x) for x in detached(g, scores, boxes))
    columns, classes = 5 if rotated else 4, g.size(scores, 1)
    expect_shape("boxes", boxes, scores.shape[0], None)
    expect_shape("batch_splits", batch_splits, None)
    foreground = g.slice(scores, 1, 1) if input_boxes_include_bg_cls else g.slice(scores, 1, 0, -1)
    if input_boxes_include_bg_cls and not cls_agnostic_bbox_reg:
        boxes = g.slice(boxes, 1, columns)
    boxes = g.reshape(boxes, [g.size(boxes, 0), 1 if cls_agnostic_bbox_reg else classes - 1, columns])
    table = ragged_table(g, foreground, score_thresh, boxes, ranking.images_of(g, scores, batch_splits))

    limit = ranking.limit_if_positive(detections_per_im)
    method: Hard | Soft = Hard(nms, nan_suppresses=True, limit=limit)
    if soft_nms_enabled:
        # A late pick sways the order of ties, and a negative score rises when it is lowered.
        picks = limit if g.target.ported and score_thresh >= 0 else ranking.NO_LIMIT
        method = Soft(soft_nms_method, nms, soft_nms_sigma, soft_nms_min_score_thres, limit=picks)
    measure = Measure(legacy_plus_one, radians_per_unit=RADIANS_PER_CAFFE2_DEGREE * rotated)
    found = multiclass_nms(g, table, method, measure, sorting="stable" if soft_nms_enabled else "sort")
    image, found = found.limited_by_sort(g, limit).listed(g)

    images = g.size(table.scores, 0)
    class_counts = ranking.occurrences(g, image * classes + found.labels + 1, images * classes)
    return [
        found.scores,
        g.Gather(table.boxes, found.sources),
        g.cast(found.labels + int(output_classes_include_bg_cls), scores.dtype),
        g.cast(ranking.count_true(g, found.kept), scores.dtype),
        g.cast(found.rows, DType.INT32),
        g.cast(g.reshape(class_counts, [images, classes]), DType.INT32),
    ]


@caffe2.op("HeatmapMaxKeypoint", onnx="ArgMax, GatherElements", torch="torchvision's heatmaps_to_keypoints")
def heatmap_max_keypoint(
    g: Builder, heatmaps: Value, bboxes_in: Value, *, should_output_softmax: bool = False
) -> Value:
    """The rows are x, y, score and probability. It refines the first largest cell by one Newton step, where
    Detectron's Python code upsamples the map."""
    expect_shape("heatmaps", heatmaps, None, None, None, None)
    expect_shape("heatmaps", heatmaps, None, None, None, heatmaps.shape[2])
    expect_shape("bboxes_in", bboxes_in, heatmaps.shape[0], None)
    heatmaps, bboxes = detached(g, heatmaps, bboxes_in)
    rois, keypoints, size, _ = g.sizes(heatmaps)
    cells = g.flatten(heatmaps, 2)
    best = g.ArgMax(cells, axis=1)
    row, column = best // size, best % size

    def mirrored(index: Value) -> Value:
        return size - 1 - g.Abs(size - 1 - g.Abs(index))

    down, right = np.divmod(np.arange(9), 3)
    patch = ranking.take(g, cells, mirrored(row + (down - 1)) * size + mirrored(column + (right - 1)))
    north_west, north, north_east, west, top, east, south_west, south, south_east = g.split(patch, [1] * 9, 1)
    slope_x, slope_y = (east - west) * 0.5, (south - north) * 0.5
    xx, yy = west - top * 2 + east, north - top * 2 + south
    xy = (south_east - south_west - north_east + north_west) * 0.25
    determinant = xx * yy - xy * xy
    step = g.concat([xy * slope_y - yy * slope_x, xy * slope_x - xx * slope_y], 1) / determinant
    step = g.Where(g.Abs(determinant) < _FLAT_DETERMINANT, 0, step)
    step = step / g.Max(g.Max(*g.split(g.Abs(step), [1, 1], 1)) / _LONGEST_STEP, 1)
    dx, dy = g.split(step, [1, 1], 1)
    score = top + slope_x * dx + slope_y * dy + (xx * dx * dx + yy * dy * dy) * 0.5 + xy * dx * dy
    probability = 1 / g.sum(g.Exp(cells - top), [1], True) if should_output_softmax else g.full_like(top, 0)

    in_cells = g.reshape(g.cast(g.concat([column, row], 1), cells.dtype) + step + 0.5, [rois, keypoints, 2])
    low, high = pairs(g, g.unsqueeze(g.slice(bboxes, 1, 0, 4), [1]))
    points = low + in_cells * g.Max(high - low, 1) / g.cast(size, cells.dtype)
    confidence = g.reshape(g.concat([score, probability], 1), [rois, keypoints, 2])
    return g.transpose(g.concat([points, confidence], 2), [0, 2, 1])
