"""The detection nodes that mmdeploy writes for ncnn and for Ascend."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np

from opregistry.formats.onnx.lowerings import ssd
from opregistry.formats.onnx.lowerings.mmcv import mmdeploy
from opregistry.formats.onnx.lowerings.mmcv_regions import multi_level_roi_align
from opregistry.formats.onnx.lowerings.origin import Origin
from opregistry.formats.onnx.lowerings.picking import best_class, padded_multiclass, survivors
from opregistry.formats.onnx.lowerings.tensorrt import checked_scores
from opregistry.graph import Builder, DType, Floats, Value, checks
from opregistry.recipes import boxes, multiclass, nms, ranking
from opregistry.recipes.expectations import expect, expect_shape
from opregistry.recipes.overlap import Measure

_NCNN = Origin(mmdeploy, "ncnn's src/layer/")
_FOR_ASCEND = Origin(mmdeploy, "mmdeploy's mmdeploy/")
_SUPPRESSES: dict[str, Any] = {"onnx": "TopK, NonMaxSuppression", "torch": "torchvision.ops.batched_nms"}
# ncnn's mark for a setting that is to be derived.
_UNSET = -233


def _of_one_image(g: Builder, x: Value) -> Value:
    return checks.require(
        g, x, g.Equal(g.cast(g.size(x, 0), DType.INT64), 1), "ncnn takes one image at a time"
    )


@_NCNN.op("PriorBox", "priorbox.cpp", onnx="Range, Add, Div", torch="torch.meshgrid")
def prior_box(
    g: Builder,
    feature_map: Value,
    *,
    min_sizes: Floats,
    image_height: int,
    image_width: int,
    step_height: float,
    step_width: float,
    offset: float,
    max_sizes: Floats = (),
    aspect_ratios: Floats = (),
    step_mmdetection: bool = False,
) -> Value:
    """The result is [2, 4 * boxes]: corners from 0 to 1, then the variances 0.1, 0.1, 0.2 and 0.2. Each ratio
    is also flipped. A step of -233 is the image's size over the map's, rounded up with step_mmdetection."""
    expect(min(image_height, image_width) > 0, "image_height and image_width must be positive")
    expect(all(ratio > 0 for ratio in aspect_ratios), "aspect ratios must be positive")
    extent = g.const([image_width, image_height] * 2, DType.FLOAT)
    given, spread = (
        g.const([step_width, step_height] * 2),
        extent / boxes.map_extent(g, feature_map, DType.FLOAT),
    )
    steps = g.Where(g.Equal(given, _UNSET), g.Ceil(spread) if step_mmdetection else spread, given)
    shapes = ssd.cell_priors(min_sizes, max_sizes, [x for each in aspect_ratios for x in (each, 1 / each)])
    corners = ((boxes.cell_grid(g, feature_map, DType.FLOAT) + offset) * steps + g.const(shapes)) / extent
    return g.squeeze(ssd.with_variances(g, corners, (0.1, 0.1, 0.2, 0.2), clip=False), [0])


@_NCNN.op("DetectionOutput", "detectionoutput.cpp", ignore=["vars"], **_SUPPRESSES)
def detection_output(
    g: Builder,
    deltas: Value,
    scores: Value,
    priors: Value,
    *,
    score_threshold: float,
    nms_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    num_class: int,
) -> Value:
    """The result is [1, detections, 6] of (class, score, corners), by score and not clipped. Class 0 is the
    background. The variances are the priors' second row, and `vars` is not read."""
    expect(num_class > 0, "num_class must be positive")
    dtype, (deltas, scores, priors) = deltas.dtype, boxes.detached(g, deltas, scores, priors)
    count = g.count(priors) // 8
    moves = g.reshape(_of_one_image(g, deltas), [1, count, 1, 4])
    found = ssd.decoded(g, moves, g.reshape(priors, [1, 2, count * 4]), "CENTER_SIZE")
    by_class = g.transpose(g.reshape(scores, [1, count, num_class]), [0, 2, 1])
    table = multiclass.dense_table(g, by_class, score_threshold, found).without_class(g, 0)
    method = nms.Hard(nms.single(nms_threshold))
    kept = multiclass.multiclass_nms(g, table, method, Measure(), nms_top_k).best_first(g, keep_top_k)
    head = g.stack([g.cast(kept.labels, found.dtype), kept.scores], 2)
    return g.cast(g.concat([head, g.Gather(table.boxes, kept.sources)], 2), dtype)


@_NCNN.op("Yolov3DetectionOutput", "yolov3detectionoutput.cpp", **_SUPPRESSES)
def yolo_detection_output(
    g: Builder,
    *maps: Value,
    num_class: int,
    num_box: int,
    confidence_threshold: float,
    nms_threshold: float,
    biases: Floats,
    mask: Floats,
    anchors_scale: Floats,
) -> Value:
    """Rows are (class + 1, score, corners from 0 to 1), by score, and all classes suppress one another. The
    score is 1 / (1 + exp(-objectness) * (1 + exp(-class))), which is not the product of the two sigmoids."""
    fits = 0 < len(maps) <= len(anchors_scale) and 0 < len(maps) * num_box <= len(mask)
    expect(fits, "each map needs its anchors_scale, and num_box entries of mask")
    expect(all(0 <= each < len(biases) // 2 for each in mask), "mask must choose among the biases")
    sizes, levels = np.array([biases[2 * int(each) :][:2] for each in mask]), []
    for level, x in enumerate(boxes.detached(g, *maps)):
        expect_shape("a map", x, None, num_box * (5 + num_class), None, None)
        cells, sides = g.count(x, [2, 3]), g.slice(boxes.map_extent(g, x, x.dtype), 0, 0, 2)
        rows = g.move_axis(g.reshape(_of_one_image(g, x), [num_box, 5 + num_class, cells]), 1, 2)
        move, growth, objectness, logits = g.split(rows, [2, 2, 1, num_class], 2)
        centre = (g.reshape(boxes.cell_grid(g, x, x.dtype, 1), [cells, 2]) + g.Sigmoid(move)) / sides
        size = (
            g.Exp(growth) * sizes[level * num_box :][:num_box, None] / g.Floor(sides * anchors_scale[level])
        )
        best, labels = (g.unsqueeze(each, [2]) for each in best_class(g, logits))
        score = 1 / (1 + g.Exp(-objectness) * (1 + g.Exp(-best)))
        parts = [g.cast(labels + 1, x.dtype), score, boxes.corners(g, boxes.Centred(centre, size))]
        levels.append(g.reshape(g.concat(parts, 2), [1, cells * num_box, 6]))
    rows = g.concat(levels, 1)
    scores = ranking.column(g, rows, 1)
    candidates = ranking.ranked(g, scores, scores >= confidence_threshold)
    kept = survivors(g, g.slice(rows, 2, 2), candidates, nms.Hard(nms.single(nms_threshold)), Measure())
    return g.cast(g.squeeze(ranking.take(g, rows, kept.index), [0]), maps[0].dtype)


@_FOR_ASCEND.op(
    "BatchMultiClassNMS", "mmcv/ops/nms.py", outputs=["boxes", "scores", "classes", "counts"], **_SUPPRESSES
)
def batch_multiclass_nms(
    g: Builder,
    bboxes: Value,
    scores: Value,
    *,
    score_threshold: float,
    iou_threshold: float,
    max_size_per_class: int,
    max_total_size: int,
) -> list[Value]:
    """It computes the NMS that mmdeploy replaced by it, not Ascend's float16 kernel. Each image has
    max_total_size rows, by score and padded with zeros. Classes are floats."""
    scores = checked_scores(g, bboxes, scores, (4,), 4)
    expect(min(max_size_per_class, max_total_size) > 0, "its sizes must be positive")
    dtype, (bboxes, scores) = scores.dtype, boxes.detached(g, bboxes, scores)
    method = nms.Hard(nms.single(iou_threshold), limit=max_size_per_class)
    *results, counts = padded_multiclass(g, bboxes, scores, score_threshold, method, max_total_size)
    return [*(g.cast(x, dtype) for x in results), counts]


@_FOR_ASCEND.op(
    "RoiExtractor",
    "codebase/mmdet/models/roi_heads/single_level_roi_extractor.py",
    onnx="RoiAlign for each level",
    torch="torchvision.ops.MultiScaleRoIAlign",
)
def roi_extractor(
    g: Builder,
    *maps_and_rois: Value,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: Floats,
    pool_mode: Literal["avg", "max"] = "avg",
    sample_num: int = 0,
    roi_scale_factor: Literal[1] = 1,
    finest_scale: int = 56,
    aligned: bool = True,
) -> Value:
    """It computes the SingleRoIExtractor that mmdeploy replaced by it. The boxes are the last input."""
    fits = len(maps_and_rois) == len(spatial_scale) + 1 and min(spatial_scale, default=0) > 0
    expect(fits, "it takes a map for each positive spatial_scale, and then the boxes")
    return multi_level_roi_align(
        g,
        maps_and_rois[-1],
        *maps_and_rois[:-1],
        output_height=pooled_height,
        output_width=pooled_width,
        sampling_ratio=sample_num,
        aligned=aligned,
        featmap_strides=tuple(1 / scale for scale in spatial_scale),
        pool_mode=pool_mode == "avg",
        finest_scale=finest_scale,
    )
