"""The operators that take rois: FPN routing and region pooling."""

import numpy as np

from differential.boxes import scores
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
        "legacy_plus_one": d.maybe(0, 1),
    }
    drawn = call(rois(d, 5, 700, 2), rois(d, 5, 700, 2), *scores(d, 2, 5), **levels, **arguments)
    return drawn.using(outputs=5).differentiating()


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
