"""Edges of proposal routing, with the results that the real frameworks give."""

import numpy as np
import pytest

from support.boxes import called, lowered


@pytest.mark.parametrize("run", [called, lowered])
def test_caffe2_gives_rois_an_image_index(run):
    rois = np.float32([[1, 2, 30, 40], [3, 4, 300, 400], [5, 6, 20, 30]])
    results = [each.tolist() for each in run("DistributeFpnProposals", rois)]
    assert results == [[[0, 1, 2, 30, 40], [0, 5, 6, 20, 30]], [], [[0, 3, 4, 300, 400]], [], [0, 2, 1]]


def test_paddle_collects_the_later_of_equal_scores():
    rois = np.arange(12, dtype=np.float32).reshape(3, 4)
    kept, _ = called("paddle::collect_fpn_proposals", [rois], [np.ones((3, 1), np.float32)], post_nms_topn=2)
    assert kept.tolist() == rois[[2, 1]].tolist()


@pytest.mark.parametrize(("era", "rows"), [("2.6", 2), ("1.8", 1)])
def test_an_image_with_no_proposal_gets_zeros_only_after_paddle_1_8(era, rows):
    maps = np.ones((2, 1, 1, 1), np.float32), np.zeros((2, 4, 1, 1), np.float32)
    anchor, im_info = np.float32([[0, 0, 9, 9]]), np.float32([[20, 20, 1], [2, 2, 1]])
    limits = {"pre_nms_topN": 5, "post_nms_topN": 5, "nms_thresh": 0.5, "min_size": 4, "eta": 1}
    rois, _, third = called(
        "paddle.fluid::generate_proposals", *maps, im_info, anchor, np.ones_like(anchor), era=era, **limits
    )
    assert (rois.tolist(), third.tolist()) == ([[0, 0, 9, 9], [0, 0, 0, 0]][:rows], [1, 1])


def test_box_clip_takes_each_rows_image_from_the_lod():
    boxes, im_info = np.float32([[-1, 2, 50, 50]] * 2), np.float32([[20, 31, 2], [25, 16, 0.75]])
    [clipped] = called("paddle.fluid::box_clip", boxes, im_info, lod=[1, 1])
    assert clipped.tolist() == [[0, 2, 15, 9], [0, 2, 20, 32]]
