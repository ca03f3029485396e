"""The detection operators, on boxes that are upright or rotated."""

import numpy as np

from differential.boxes import image_info, scores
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


@draws("CollectAndDistributeFpnRpnProposals")
def collect_and_distribute(d):
    levels = {"rpn_min_level": 3, "rpn_max_level": 4, "roi_min_level": 3, "roi_max_level": 5}
    arguments = {
        "rpn_post_nms_topN": d.maybe(4),
        "roi_canonical_scale": d.maybe(100),
        "roi_canonical_level": d.maybe(3),
        "legacy_plus_one": d.maybe(0, 1),
    }
    drawn = call(rois(d, 5, 700, 2), rois(d, 5, 700, 2), *scores(d, 2, 5), **levels, **arguments)
    return drawn.using(outputs=5).differentiating()


@draws("DistributeFpnProposals")
def distribute(d):
    low, high = d.int(1, 3), d.int(3, 5)
    canonical = {"roi_canonical_scale": d.maybe(100), "roi_canonical_level": d.maybe(3)}
    drawn = call(rois(d, 8, 700, 2), roi_min_level=low, roi_max_level=high, **canonical)
    return drawn.using(outputs=high - low + 2).differentiating()


def angles(d):
    low, high = d.choice((-90, 90), (-180, 180), (0, 180))
    bounds = {"angle_bound_on": d.maybe(0, 1), "angle_bound_lo": low, "angle_bound_hi": high}
    return bounds | {"clip_angle_thresh": d.maybe(-1.0, 30.0), "legacy_plus_one": d.maybe(0, 1)}


@draws("GenerateProposals GenerateProposalsCPP")
def proposals(d):
    images, rotated = d.int(1, 2), d.flag(0.7)
    inputs = scores(d, images, 2, 3, 4), d.smooth(images, 2 * (4 + rotated), 3, 4, low=-0.6, high=0.6)
    limits = {"pre_nms_topN": d.maybe(15), "post_nms_topN": d.maybe(6), "nms_thresh": d.maybe(0.3)}
    inputs += image_info(d, images, 48, 64), boxes(d, 2, 50, rotated)
    return call(*inputs, min_size=d.maybe(2.0), **limits, **angles(d)).using(outputs=2).differentiating()


@draws("BBoxTransform")
def transform(d):
    rotated, classes = d.int(0, 1), d.int(1, 3)
    regions, images = rois(d, 4, 40, 2, rotated), d.int(1, 2)
    inputs = regions[:, 2 - images :], d.smooth(4, classes * (4 + rotated)), image_info(d, images, 30, 40)
    arguments = {"weights": d.maybe((10.0, 8.0, 5.0, 4.0)), "apply_scale": d.maybe(0, 1)}
    return call(*inputs, rotated=rotated, **arguments, **angles(d)).using(outputs=2).differentiating()


@draws("BoxWithNMSLimit")
def detections(d):
    classes, (rotated, agnostic, background, soft) = d.int(2, 4), d.ints(4, 0, 1)
    columns = 1 if agnostic else classes - 1 + background
    regions = boxes(d, 8 * columns, 12, rotated).reshape(8, -1)
    arguments = {
        "score_thresh": d.maybe(0.0, 0.4),
        "nms": d.maybe(0.1),
        "detections_per_im": d.maybe(3),
        "soft_nms_enabled": soft,
        "soft_nms_method": d.maybe("gaussian"),
        "soft_nms_sigma": d.maybe(0.1),
        "soft_nms_min_score_thres": d.maybe(0.3),
        "cls_agnostic_bbox_reg": agnostic,
        "input_boxes_include_bg_cls": background,
        "output_classes_include_bg_cls": d.maybe(0, 1),
        "legacy_plus_one": d.maybe(0, 1),
    }
    drawn = call(
        scores(d, 8, classes), regions, *[np.float32([3, 5])] * d.flag(), rotated=rotated, **arguments
    )
    return drawn.using(outputs=6).differentiating()


@draws("HeatmapMaxKeypoint")
def keypoints(d):
    size = d.int(3, 6)
    maps = d.smooth(2, 3, size, size)
    return call(maps, boxes(d, 2, 30), should_output_softmax=d.maybe(0, 1)).differentiating().within(1e-3)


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


@draws("RoIAlignGradient")
def roi_align_gradient(d):
    inputs = d.smooth(2, 2, 5, 6), rois(d, 3, 12, 2), d.smooth(3, 2, 2, 3)
    arguments = {"spatial_scale": d.maybe(0.5), "sampling_ratio": d.maybe(0, 2), "aligned": d.maybe(0, 1)}
    return call(*inputs, pooled_h=2, pooled_w=3, **arguments).differentiating()
