"""Nodes of mmdeploy, mmcv and MQBench, with model-labelled references that follow their source."""

import numpy as np
import torch
import torch.nn.functional as F

from onnx_files.tensorrt_cases import (
    CAFFE_SIZES,
    VARIANCE,
    around,
    efficient_nms,
    greedy,
    per_class,
    priors,
    random_boxes,
    sampled,
    sigmoid,
    ssd_decoded,
    uniform,
)
from support.onnx_files import normal

T = torch.tensor


def ncnn_cases():
    given = {
        "min_sizes": [6.0],
        "max_sizes": [12.0],
        "aspect_ratios": [2.0],
        "offset": 0.5,
        "step_mmdetection": 1,
    }
    given |= {"image_height": 15, "image_width": 30, "step_height": -233.0, "step_width": 9.0}
    expected = priors(2, 3, lambda x, y: (np.array([x, y]) + 0.5) * [9, 8], CAFFE_SIZES, (30, 15))
    yield "PriorBox", [normal(1, 1, 2, 3)], given, expected

    anchors, deltas, scores = random_boxes(8), normal(8, 4), uniform(8, 3)
    found = np.array([[ssd_decoded(*each, 1)] for each in zip(anchors, deltas, strict=True)])
    rows = np.float32(
        [[(label, score, *box) for score, label, box, _ in per_class(found, scores, 0.3, 0.4, 0)[:5]]]
    )
    given = {"score_threshold": 0.3, "nms_threshold": 0.4, "nms_top_k": 9, "keep_top_k": 5, "num_class": 3}
    for chances, expected in ((scores, rows), (scores * 0, rows[:, :0])):
        inputs = [
            deltas.reshape(1, 1, -1),
            chances.reshape(1, 1, -1),
            [np.float32([[anchors.ravel(), VARIANCE * 8]])],
        ]
        yield "DetectionOutput", inputs, {**given, "vars": [1.0] * 4}, expected

    maps, biases, found = [normal(1, 14, 1, 2), normal(1, 14, 2, 4)], uniform(4, 2) * 9 + 9, []
    for level, x in enumerate(maps):
        for anchor, row, column in np.ndindex(2, *x.shape[2:]):
            cell, sides = x[0, 7 * anchor : 7 * anchor + 7, row, column], np.array(x.shape[:1:-1])
            size = np.exp(cell[2:4]) * biases[3 - 2 * level - anchor] / (sides * (16 >> level))
            box = around((sigmoid(cell[:2]) + np.array([column, row])) / sides, size)
            found.append(
                (1 / (1 + np.exp(-cell[4]) * (1 + np.exp(-cell[5:].max()))), 0, box, cell[5:].argmax())
            )
    rows = np.float32(
        [(label + 1, score, *box) for score, _, box, label in greedy(found, 0.2) if score >= 0.3]
    )
    given = {"num_class": 2, "num_box": 2, "confidence_threshold": 0.3, "nms_threshold": 0.2}
    given |= {"biases": biases.ravel().tolist(), "mask": [3.0, 2.0, 1.0, 0.0], "anchors_scale": [16.0, 8.0]}
    yield "Yolov3DetectionOutput", maps, given, rows


def ascend_cases():
    boxes, scores = random_boxes(2, 9, 3), uniform(2, 9, 3)
    counts, found, best, labels, _ = efficient_nms(boxes, scores, 8, 2)
    given = {"score_threshold": 0.3, "iou_threshold": 0.4, "max_size_per_class": 2, "max_total_size": 8}
    yield "BatchMultiClassNMS", [boxes, scores], given, [found, best, np.float32(labels), counts[:, 0]]

    maps, rois = [normal(2, 3, 8, 8), normal(2, 3, 4, 4)], np.float32([[1, 0, 1, 15, 14], [0, 2, 2, 5, 7]])
    levels = []
    for (image, x1, y1, x2, y2), planes, scale in zip(rois, maps[::-1], (0.25, 0.5), strict=True):
        start, step = np.array([y1, x1]) * scale - 0.5, np.array([y2 - y1, x2 - x1]) * scale / 2
        levels.append(sampled(planes[int(image)], start, step, np.ceil(step).astype(int), 0.5))
    given = {"pooled_height": 2, "pooled_width": 2, "spatial_scale": [0.5, 0.25], "finest_scale": 4}
    yield (
        "RoiExtractor",
        [*maps, rois],
        {**given, "pool_mode": "avg", "roi_scale_factor": 1.0},
        np.stack(levels),
    )


def mmcv_cases():
    x, (scale, shift) = normal(2, 3, 4, 5), normal(2, 3)
    expected = F.batch_norm(T(x), None, None, T(scale), T(shift), True, eps=0.1)
    given = {"eps": 0.1, "momentum": 0.1, "group": 0, "group_size": 1}
    yield "MMCVSyncBatchNorm", [x, [scale], [scale], [scale], [shift]], given, expected

    key, weights = normal(3, 2, 4, 5).reshape(x.shape), normal(2, 8, 4, 5)
    products, sums = np.zeros_like(weights), np.zeros_like(x)
    for row, column in np.ndindex(4, 5):
        cross = [
            *((row, other) for other in range(5)),
            *((other, column) for other in range(4) if other != row),
        ]
        for place, (y, z) in enumerate(cross):
            products[:, place, row, column] = (x[..., row, column] * key[..., y, z]).sum(1)
            sums[..., row, column] += weights[:, place, row, column, None] * x[..., y, z]
    yield "MMCVCAWeight", [x, key], {}, products
    yield "MMCVCAMap", [weights, x], {}, sums


def mqbench_cases():
    x, limits = np.float32([-9, -0.375, -0.125, 0.125, 0.375, 0.3, 9]), {"quant_min": -8, "quant_max": 7}
    settings = [np.float32([0.2])], [np.float32([0])]
    yield "FakeQuantizeTqtAffine", [x, *settings], limits, np.float32([-8, -1, 0, 0, 2, 1, 7]) / 4
    yield "FakeQuantizeTqtAffine", [[x], *settings], limits, np.float32([-8, -2, 0, 0, 2, 1, 7]) / 4
    inputs = [x, [np.float32(0.25)], [np.int8(1)]]
    yield "QuantizeLinearInRange", inputs, limits, np.int8([-8, -1, 1, 1, 3, 2, 7])


CASES = [*ncnn_cases(), *ascend_cases(), *mmcv_cases(), *mqbench_cases()]
