import numpy as np
import pytest

import opregistry


def ones(*shape):
    return np.ones(shape, np.float32)


def roi_of_image(index):
    return [np.float32([[index, 0, 0, 4, 4]]), ones(1, 4), ones(2, 3)]


SELECTION = {"score_threshold": 0.1, "nms_top_k": 5, "keep_top_k": 5}
ONE_ANCHOR = {"scales": (1,), "ratios": (1,)}
RPN = {"pre_nms_top_n": 5, "post_nms_top_n": 5, "nms_thresh": 0.5, "min_size": 0.0, "eta": 1.0}


@pytest.mark.parametrize(
    ("name", "inputs", "attributes", "cause"),
    [
        *(("BBoxTransform", roi_of_image(index), {}, "im_info has 2") for index in (2, -1, np.nan, 1e30)),
        ("BBoxTransform", [ones(1, 4), ones(1, 4), ones(2, 3)], {}, "belong to one image"),
        ("BBoxTransform", [ones(1, 4), ones(1, 6), ones(1, 3)], {}, "4 columns for each class"),
        ("BBoxTransform", [ones(1, 5), ones(1, 5), ones(1, 3)], {"rotated": 1, "angle_bound_hi": 0}, "180"),
        *(
            ("BoxWithNMSLimit", [ones(3, 2), ones(3, 8), np.float32(splits)], {}, "batch_splits")
            for splits in ([2, 2], [4, -1], [1.5, 1.5], [np.nan], [])
        ),
        ("BoxWithNMSLimit", [ones(3, 2), ones(3, 4)], {}, r"must be \[3, 8\]"),
        (
            "GenerateProposals",
            [ones(1, 2, 3, 3), ones(1, 4, 3, 3), ones(1, 3), ones(2, 4)],
            {},
            "bbox_deltas",
        ),
        ("CollectRpnProposals", [ones(2, 5), ones(2)], {}, "5 levels"),
        ("CollectRpnProposals", [ones(2, 5), ones(3)], {"rpn_max_level": 2}, "its scores"),
        ("DistributeFpnProposals", [ones(2, 5)], {"roi_max_level": 2**31 - 1}, "1 to 64 levels"),
        ("DistributeFpnProposals", [np.float32([[9, 0, 0, 9]])], {}, "the area -80"),
        ("HeatmapMaxKeypoint", [ones(1, 1, 1, 1), ones(1, 4)], {}, "2 or more"),
        ("_contrib_box_nms", [ones(2, 5)], {}, "separate columns"),
        ("_contrib_box_nms", [ones(2, 6)], {"id_index": 6}, "separate columns"),
        ("_contrib_Proposal", [ones(2, 2, 1, 1), ones(2, 4, 1, 1), ones(2, 3)], ONE_ANCHOR, "MultiProposal"),
        ("_contrib_Proposal", [ones(1, 2, 1, 1), ones(1, 4, 1, 1), ones(1, 3) * 99], ONE_ANCHOR, "larger"),
        (
            "_contrib_box_encode",
            [ones(1, 1), -ones(1, 1), ones(1, 1, 4), ones(1, 2, 4), ones(4), ones(4)],
            {},
            "(?i)range|bound",
        ),
        ("paddle::multiclass_nms3", [ones(3, 2, 4), ones(3, 2), np.int32([1, 5])], SELECTION, "rois_num"),
        ("paddle::multiclass_nms3", [ones(1, 3, 8), ones(1, 2, 3)], SELECTION, "polygons"),
        (
            "paddle::generate_proposals",
            [ones(1, 1, 2, 2), ones(1, 4, 2, 2), ones(1, 2), ones(3, 4), ones(4, 4)],
            RPN,
            "anchors",
        ),
        (
            "paddle::box_coder",
            [ones(2, 4), None, ones(1, 3, 4)],
            {"code_type": "decode_center_size"},
            "priors",
        ),
        ("mmcv::NonMaxSuppression", [ones(2, 4), ones(3)], {"iou_threshold": 0.5}, "a score for each box"),
        ("GatherTopk", [ones(1, 2), np.int32([[2]])], {}, "(?i)index"),
    ],
)
def test_is_refused_with_its_cause(name, inputs, attributes, cause):
    with pytest.raises(opregistry.Error, match=cause):
        opregistry.lookup(name)(*inputs, **attributes)


def test_nan_scores_do_not_derail_an_unstable_sort():
    scores = np.random.default_rng(0).choice(np.float32([np.nan, 0.1, 0.5, 0.9]), (1, 1, 20, 20))
    inputs = (
        scores,
        np.zeros((1, 4, 20, 20), np.float32),
        np.float32([[320, 320, 1]]),
        np.float32([[0, 0, 7, 7]]),
    )
    _, found = opregistry.lookup("GenerateProposals")(*inputs, min_size=0.0, post_nms_topN=0)
    np.testing.assert_array_equal(found, -np.sort(-scores.ravel()))
