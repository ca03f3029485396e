"""The two operators that Paddle's TensorRT pass puts in place of three yolo_box and their NMS.

Paddle computes them only on a GPU, so they follow the source of those kernels.
"""

from __future__ import annotations

import numpy as np

from opregistry.errors import Error
from opregistry.formats.paddle.common import indices
from opregistry.formats.paddle.framework import op
from opregistry.graph import Builder, DType, Ints, Value
from opregistry.graph.control_flow import branch
from opregistry.recipes import boxes, nms, ranking
from opregistry.recipes.overlap import Measure


def _by_anchor(g: Builder, x: Value, anchors: Ints, class_num: int) -> Value:
    if x.rank != 4 or not anchors or len(anchors) % 2 or class_num < 1:
        raise Error(f"it takes an NCHW map, pairs of anchors and a positive class_num, got {x}")
    return g.reshape(
        boxes.detached(g, x)[0], [g.size(x, 0), len(anchors) // 2, 5 + class_num, g.count(x, [2, 3])]
    )


@op("yolo_box_head", "yolo_box_head", onnx="Sigmoid, Exp", torch="none")
def yolo_box_head(g: Builder, x: Value, *, anchors: Ints, class_num: int) -> Value:
    """The exponential of each box's sizes, and the sigmoid of all else."""
    place, growth, scores = g.split(_by_anchor(g, x, anchors, class_num), [2, 2, 1 + class_num], 2)
    head = g.concat([g.Sigmoid(place), g.Exp(growth), g.Sigmoid(scores)], 2)
    return g.cast(g.reshape(head, g.Shape(x)), x.dtype)


def _decoded(g: Builder, x: Value, anchors: Ints, class_num: int, ratio: int, extent: Value) -> Value:
    """[images, boxes, 5 + classes], with corners in the pixels of `extent`. The map is taken to be square."""
    head = g.move_axis(_by_anchor(g, x, anchors, class_num), 2, 3)
    place, growth, scores = g.split(head, [2, 2, 1 + class_num], 3)
    cell = extent / g.cast(g.size(x, 2), head.dtype)
    centre = (g.flatten(boxes.cell_grid(g, x, head.dtype, repeats=1), 3) + place) * cell
    size = growth * np.reshape(anchors, (-1, 1, 2)) * cell / ratio
    low, high = boxes.pairs(g, boxes.corners(g, boxes.Centred(centre, size)))
    return g.Reshape(g.concat([g.Max(low, 0), g.Min(high, extent - 1), scores], 3), [0, -1, 5 + class_num])


@op("yolo_box_post", "yolo_box_post", onnx="TopK, Loop", torch="none", ignore=["clip_bbox", "scale_x_y"])
def yolo_box_post(
    g: Builder,
    boxes0: Value,
    boxes1: Value,
    boxes2: Value,
    image_shape: Value,
    image_scale: Value,
    *,
    anchors0: Ints,
    anchors1: Ints,
    anchors2: Ints,
    class_num: int,
    conf_thresh: float,
    downsample_ratio0: int,
    downsample_ratio1: int,
    downsample_ratio2: int,
    nms_threshold: float,
) -> tuple[Value, Value]:
    """Rows are (best class, objectness, box), by image, then class, then score. A suppressed box stays,
    with an objectness of 0. Overlaps take each box's first corner for its centre. Finding nothing gives one
    row of zeros."""
    extent = g.unsqueeze(g.Gather(boxes.detached(g, image_shape / image_scale)[0], [1, 0], axis=1), [1, 2])
    levels = (
        (boxes0, anchors0, downsample_ratio0),
        (boxes1, anchors1, downsample_ratio1),
        (boxes2, anchors2, downsample_ratio2),
    )
    found = g.concat([_decoded(g, x, anchors, class_num, ratio, extent) for x, anchors, ratio in levels], 1)
    objectness, classes = g.Gather(found, 4, axis=2), g.slice(found, 2, 5)
    best = ranking.ranked(g, g.max(classes, [2]) * objectness, objectness >= nms.single(conf_thresh))
    corners, objectness, labels = (
        ranking.take(g, each, best.index)
        for each in (g.slice(found, 2, 0, 4), objectness, g.ArgMax(classes, axis=2, keepdims=0))
    )

    low, high = boxes.pairs(g, corners)
    moved = boxes.corners(g, boxes.Centred(low, high - low))
    (images, count), each_class = g.sizes(labels), g.unsqueeze(indices(g, class_num), [1])
    members = g.Equal(g.unsqueeze(labels, [1]), each_class) & g.unsqueeze(best.valid, [1])
    lists = g.Gather(moved, indices(g, images * class_num) // class_num)
    valid = g.reshape(members, [images * class_num, count])
    kept = nms.hard_nms(g, lists, valid, nms.Hard(nms.single(nms_threshold)), Measure())

    places = ranking.where_true(g, members)
    label, sources = g.cast(g.Gather(places, [1], axis=1), corners.dtype), g.Gather(places, [0, 2], axis=1)
    score = g.GatherND(objectness, sources) * g.cast(
        g.GatherND(g.reshape(kept, g.Shape(members)), places), label.dtype
    )
    rows = g.concat([label, g.unsqueeze(score, [1]), g.GatherND(corners, sources)], 1)
    [rows] = branch(g, g.Equal(g.size(rows, 0), 0), lambda: [g.full([1, 6], 0, rows.dtype)], lambda: [rows])
    return rows, g.cast(ranking.count_true(g, best.valid), DType.INT32)
