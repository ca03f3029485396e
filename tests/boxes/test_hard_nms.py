import numpy as np
import pytest
import torch

import opregistry
from support.boxes import called, called_on, greedy, lowered, scattered

NAME = "mmcv::NonMaxSuppression"


def kept_on(device, boxes, scores, **attributes):
    kept = opregistry.lookup(NAME)(*(torch.tensor(x, device=device) for x in (boxes, scores)), **attributes)
    assert (kept.device.type, kept.dtype) == (device, torch.int64)
    return kept.cpu().numpy()


# The sizes straddle a CPU vector, a warp and a CUDA strip.
@pytest.mark.parametrize("count", [0, 1, 7, 17, 33, 1023, 1024, 1025, 3100])
@pytest.mark.parametrize(("offset", "dtype"), [(0, np.float32), (1, np.float32), (0, np.float64)])
def test_equals_the_plain_statement(device, count, offset, dtype):
    boxes, scores = scattered(count, extent=200, dtype=dtype)
    kept = kept_on(device, boxes, scores, iou_threshold=0.4, offset=offset)
    np.testing.assert_array_equal(kept, greedy(boxes, scores, 0.4, offset))


def test_every_box_of_a_long_list_can_stay(device):
    left = np.arange(9000, dtype=np.float32)[:, None] * [2, 0, 2, 0]
    boxes, scores = (left + [0, 0, 1, 1]).astype(np.float32), scattered(9000)[1]  # noqa: RUF005
    np.testing.assert_array_equal(kept_on(device, boxes, scores, iou_threshold=0.1), np.argsort(-scores))


def test_a_chain_of_overlaps_keeps_every_other_box(device):
    boxes = np.float32([[i, 0, i + 2, 1] for i in range(2500)])
    kept = kept_on(device, boxes, np.ones(2500, np.float32), iou_threshold=0.3)
    np.testing.assert_array_equal(kept, np.arange(0, 2500, 2))


@pytest.mark.parametrize("threshold", [-0.5, 0, 0.25, 0.5, 1, 2])
def test_ties_empty_boxes_and_overlaps_equal_to_the_threshold(device, threshold):
    rng = np.random.default_rng(1)
    low = rng.integers(0, 6, (300, 2))
    boxes = np.concatenate([low, low + rng.integers(-1, 4, (300, 2))], 1).astype(np.float32)
    scores = rng.integers(-2, 3, 300).astype(np.float32)
    wanted = greedy(boxes, scores, threshold)
    np.testing.assert_array_equal(kept_on(device, boxes, scores, iou_threshold=threshold), wanted)
    np.testing.assert_array_equal(lowered(NAME, boxes, scores, iou_threshold=threshold)[0], wanted)


def test_a_nan_score_comes_first_and_a_nan_box_meets_nothing(device):
    boxes = np.float32([[0, 0, 2, 2], [0, 0, 2, 2], [np.nan, 0, 2, 2]])
    scores = np.float32([0.9, np.nan, 0.5])
    assert kept_on(device, boxes, scores, iou_threshold=0.5).tolist() == [1, 2]
    assert lowered(NAME, boxes, scores, iou_threshold=0.5)[0].tolist() == [1, 2]


def test_paddle_takes_the_boxes_as_ranked(device):
    boxes, _ = scattered(1500)
    kept = opregistry.lookup("paddle::nms")(torch.tensor(boxes, device=device), threshold=0.5)
    np.testing.assert_array_equal(kept.cpu(), greedy(boxes, np.zeros(1500), 0.5))


@pytest.mark.parametrize("run", [called, lowered])
def test_caffe2_keeps_one_box_with_no_area(run):
    boxes = np.float32([[0, 0, 0, 5], [9, 9, 9, 12], [0, 0, 4, 4]])
    scores = np.float32([[0, 0.9], [0, 0.8], [0, 0.7]])
    results = run("caffe2::BoxWithNMSLimit", scores, boxes, cls_agnostic_bbox_reg=True, legacy_plus_one=False)
    assert results[4].tolist() == [0, 2]


@pytest.mark.parametrize("run", [called, lowered])
def test_paddle_finds_no_overlap_across_a_gap_of_under_a_pixel(run):
    boxes = np.float32([[[0, 0, 0.1, 9], [0.2, 0, 0.3, 9], [0.1, 0, 0.15, 9]]])
    limits = {"score_threshold": 0.0, "nms_top_k": -1, "keep_top_k": -1, "background_label": -1}
    _, index, _ = run("paddle::multiclass_nms3", boxes, np.float32([[[3, 2, 1]]]), normalized=False, **limits)
    assert index.ravel().tolist() == [0, 1]


@pytest.mark.parametrize(
    ("pre_nms_topN", "corners"),
    [
        (0, [[16, 0], [88, 72], [40, 72], [8, 72], [24, 56], [88, 40], [72, 40], [40, 40]]),
        (40, [[72, 8], [64, 48], [16, 0], [16, 16], [80, 0], [88, 24], [24, 56], [48, 48]]),
    ],
)
def test_ties_fall_as_in_caffe2s_unstable_sorts(pre_nms_topN, corners, device):
    """The corners are those that Caffe2 gave."""
    scores = np.float32(np.random.RandomState(0).randint(0, 4, (1, 2, 5, 6)) / 4)
    inputs = scores, np.zeros((1, 8, 5, 6), np.float32), np.float32([[80, 96, 1]])
    anchors = np.float32([[0, 0, 7, 7], [8, 8, 15, 15]])
    rois, _ = called_on(
        device, "GenerateProposals", *inputs, anchors, pre_nms_topN=pre_nms_topN, post_nms_topN=8, min_size=0
    )
    assert rois[:, 1:3].tolist() == corners
