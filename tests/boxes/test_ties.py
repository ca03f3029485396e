"""A lowering orders equal scores as its kernel does."""

import numpy as np
import pytest
import torch

from opregistry import catalog
from opregistry.backends.torch.ops.lowered import call_lowering
from support.boxes import assert_same, called, lowered
from support.detection_calls import Numbers


def caffe2_proposals(n, before, size=(9, 11)):
    anchors = np.float32([[-22, -10, 25, 13], [-14, -14, 17, 17], [-10, -22, 13, 25]])
    inputs = [n.scores(2, 3, *size), n.between(-1, 1, 2, 12, *size), np.float32([[900, 900, 1]] * 2), anchors]
    return "caffe2::GenerateProposals", inputs, {"pre_nms_topN": before, "min_size": 4.0}


def paddle_proposals(n, before, threshold=0.7, size=(9, 11)):
    anchors = n.boxes(*size, 3)
    maps = [n.scores(2, 3, *size), n.between(-1, 1, 2, 12, *size), np.float32([[900, 900]] * 2)]
    limits = {"pre_nms_top_n": before, "post_nms_top_n": 0, "nms_thresh": threshold, "min_size": 4, "eta": 1}
    return "paddle::generate_proposals", [*maps, anchors, np.ones_like(anchors)], limits


def box_with_nms_limit(n, **attributes):
    inputs = [n.scores(150, 4), n.boxes(150, 4).reshape(150, -1), np.float32([100, 0, 9, 41])]
    return "caffe2::BoxWithNMSLimit", inputs, attributes


def matrix_nms(n, before, after):
    limits = {"score_threshold": 0.3, "nms_top_k": before, "keep_top_k": after}
    return "paddle::matrix_nms", [n.boxes(2, 90), n.scores(2, 4, 90)], limits


def soft_nms(n, method):
    attributes = {"iou_threshold": 0.1, "min_score": 0.4, "method": method}
    return "mmcv::SoftNonMaxSuppression", [n.boxes(120), n.scores(120)], attributes


CALLS = [
    *((caffe2_proposals, {"before": before}) for before in (0, 1, 64, 297)),
    *((paddle_proposals, {"before": before}) for before in (0, 1, 100)),
    (paddle_proposals, {"before": 100, "threshold": 0}),
    (box_with_nms_limit, {"detections_per_im": 40}),
    (box_with_nms_limit, {"detections_per_im": 0}),
    (
        box_with_nms_limit,
        {"detections_per_im": 40, "soft_nms_enabled": True, "soft_nms_min_score_thres": 0.4},
    ),
    (matrix_nms, {"before": 25, "after": 40}),
    (matrix_nms, {"before": -1, "after": -1}),
    *((soft_nms, {"method": method}) for method in range(2)),
]


@pytest.mark.parametrize("kind", ["many ties", "two values"])
@pytest.mark.parametrize(("make", "options"), CALLS)
def test_random_scores(make, options, kind):
    name, inputs, attributes = make(Numbers(kind, 0), **options)
    assert_same(lowered(name, *inputs, **attributes), called(name, *inputs, **attributes))


def uneven_splits(n, size):
    """Scores of which each split of quicksort takes off only two, so that it gives way to a heap."""
    scores, at = n.scores(size), list(range(size))
    for first in range(0, 4 * size.bit_length(), 2):
        middle = (first + size) // 2
        scores[at[first + 1]], scores[at[middle]] = 1000 - first, 999 - first
        at[first], at[middle] = at[middle], at[first]
    return scores


@pytest.mark.parametrize("before", [0, 100])
def test_scores_that_defeat_quicksort(before):
    n = Numbers("many ties", 0)
    name, inputs, attributes = paddle_proposals(n, before, threshold=0)
    inputs[0][0] = uneven_splits(n, 297).reshape(9, 11, 3).transpose(2, 0, 1)
    assert_same(lowered(name, *inputs, **attributes), called(name, *inputs, **attributes))


def test_a_nan_in_soft_nms_is_picked_once_it_is_at_the_front():
    name, inputs, attributes = soft_nms(Numbers("many ties", 0), 1)
    inputs[1][[0, 7, 50]] = np.nan
    assert_same(lowered(name, *inputs, **attributes), called(name, *inputs, **attributes))


@pytest.mark.parametrize(("make", "options"), [CALLS[index] for index in (2, 6, 8, 11, 14)])
def test_on_tensors(make, options):
    name, inputs, attributes = make(Numbers("many ties", 1), **options)
    got = call_lowering(catalog.resolve(name), list(map(torch.tensor, inputs)), attributes, native=False)
    assert_same([each.numpy() for each in got], called(name, *inputs, **attributes))
