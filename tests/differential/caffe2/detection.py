"""Proposals, box decoding, suppression, FPN routing and region pooling."""

import numpy as np

from differential.caffe2.common import draws, ordered
from differential.draw import call


def boxes(d, count, size, rotated=False):
    corners, extents = d.smooth(count, 2, low=-2, high=size * 0.6), d.smooth(count, 2, low=1, high=size * 0.6)
    if rotated:
        return np.concatenate([corners + extents / 2, extents, d.smooth(count, 1, low=-80, high=80)], 1)
    return np.concatenate([corners, corners + extents], 1)


def rois(d, count, size, images, rotated=False):
    index = np.sort(d.whole(count, 1, low=0, high=images - 1, dtype="float32"), 0)
    return np.concatenate([index, boxes(d, count, size, rotated)], 1)


def scores(d, *shape):
    """Distinct, so that no ranking rests on a tie."""
    count = int(np.prod(shape))
    return ((d.rng.permutation(count) + 0.37) / count).reshape(shape).astype("float32")


def image_info(d, images, size):
    return np.concatenate(
        [d.whole(images, 2, low=size - 6, high=size), d.whole(images, 1, low=2, high=4) / 2], 1
    ).astype("float32")


def angles(d):
    return {
        "angle_bound_on": d.maybe(0, 1),
        "clip_angle_thresh": d.maybe(-1.0, 30.0),
        "legacy_plus_one": d.maybe(0, 1),
    }


@draws("GenerateProposals GenerateProposalsCPP")
def generate_proposals(d):
    images, rotated = d.int(1, 2), d.flag(0.3)
    anchors = boxes(d, 2, 16, rotated)
    deltas = d.smooth(images, 2 * anchors.shape[1], 3, 4, low=-0.5, high=0.5)
    limits = {"pre_nms_topN": d.maybe(0, 10), "post_nms_topN": d.maybe(0, 5), "min_size": d.choice(0.0, 3.0)}
    inputs = scores(d, images, 2, 3, 4), deltas, image_info(d, images, 30), anchors
    drawn = call(*inputs, spatial_scale=0.125, nms_thresh=d.maybe(0.2), **limits, **angles(d))
    return drawn.using(outputs=2).differentiating()


@draws("BBoxTransform")
def bbox_transform(d):
    images, rotated = d.int(1, 2), d.int(0, 1)
    regions = rois(d, 4, 30, images, rotated)[:, int(images == 1 and d.flag()) :]
    arguments = {
        "weights": d.choice((1.0,) * 4, (10.0, 10.0, 5.0, 5.0)),
        "apply_scale": d.maybe(0, 1),
        "rotated": rotated,
    }
    drawn = call(regions, d.smooth(4, 2 * (4 + rotated)), image_info(d, images, 30), **arguments, **angles(d))
    return drawn.using(outputs=2).differentiating()


@draws("BoxWithNMSLimit")
def box_with_nms_limit(d):
    background, rotated, agnostic = d.int(0, 1), int(d.flag(0.2)), int(d.flag(0.2))
    columns = 1 if agnostic else 2 + background
    arguments = {
        "score_thresh": d.maybe(0.3),
        "nms": d.maybe(0.1, 0.6),
        "detections_per_im": d.maybe(0, 3),
        "input_boxes_include_bg_cls": background,
        "output_classes_include_bg_cls": d.maybe(0, 1),
        "legacy_plus_one": d.maybe(0, 1),
    }
    if d.flag(0.3):
        arguments |= {
            "soft_nms_enabled": 1,
            "soft_nms_method": d.maybe("linear", "gaussian"),
            "soft_nms_sigma": d.maybe(0.3),
        }
    regions = boxes(d, 7 * columns, 20, rotated).reshape(7, -1)
    inputs = [scores(d, 7, 3), regions, *[np.float32([3, 4])] * d.flag()]
    drawn = call(*inputs, rotated=rotated, cls_agnostic_bbox_reg=agnostic, **arguments)
    return drawn.using(outputs=6).differentiating()


@draws("CollectRpnProposals DistributeFpnProposals CollectAndDistributeFpnRpnProposals")
def fpn(d):
    ranks = scores(d, 2, 5)
    levels = {
        "roi_min_level": 3,
        "roi_max_level": 5,
        "roi_canonical_scale": d.maybe(100),
        "legacy_plus_one": d.maybe(0, 1),
    }
    if d.op.startswith("Distribute"):
        return call(rois(d, 6, 700, 2), **levels).using(outputs=4).differentiating()
    arguments = {"rpn_min_level": 3, "rpn_max_level": 4, "rpn_post_nms_topN": d.maybe(4)}
    both = "Distribute" in d.op
    drawn = call(rois(d, 5, 700, 2), rois(d, 5, 700, 2), *ranks, **arguments, **levels if both else {})
    return drawn.using(outputs=5 if both else 1).differentiating()


@draws("HeatmapMaxKeypoint")
def heatmap_max_keypoint(d):
    return (
        call(d.smooth(2, 2, 4, 4), boxes(d, 2, 40), should_output_softmax=d.maybe(0, 1))
        .within(1e-3)
        .differentiating()
    )


@draws("RoIAlign RoIAlignRotated RoIPool")
def pool_regions(d):
    x, regions = d.smooth(2, 2, 5, 6), rois(d, 3, 12, 2, d.op.endswith("Rotated"))
    arguments = {"spatial_scale": d.maybe(0.5), "pooled_h": d.maybe(2), "pooled_w": d.maybe(3)}
    if d.op == "RoIPool":
        return call(x, regions, is_test=0, **arguments).using(outputs=2)
    x, order = ordered(d, x)
    drawn = call(x, regions, order=order, sampling_ratio=d.maybe(0, 2), aligned=d.maybe(0, 1), **arguments)
    # Caffe2's gradient read every input as NCHW.
    return drawn.differentiating() if order == "NHWC" else drawn
