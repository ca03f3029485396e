"""The box operators at their edges: no rows, no area, empty images and thresholds of 0 and 1."""

import numpy as np

from differential.boxes import boxes, image_info, scores
from differential.caffe2.common import draws
from differential.draw import call


@draws("GenerateProposals GenerateProposalsCPP")
def proposals_that_leave_the_image(d):
    images = d.int(1, 3)
    inputs = (
        scores(d, images, 3, 4, 5),
        d.smooth(images, 12, 4, 5, low=-3, high=5),
        image_info(d, images, 32, 40),
    )
    return (
        call(
            *inputs,
            boxes(d, 3, size=16),
            spatial_scale=0.125,
            pre_nms_topN=d.maybe(0, 25),
            post_nms_topN=d.maybe(0, 9),
            nms_thresh=d.choice(0.0, 0.4, 1.0),
            min_size=d.choice(0.0, 0.0, 500.0),
            legacy_plus_one=d.int(0, 1),
        )
        .using(outputs=2)
        .differentiating()
    )


@draws("BBoxTransform")
def rois_in_any_order(d):
    rows = d.choice(0, 5)
    rois = np.concatenate([d.whole(rows, 1, low=0, high=2, dtype="float32"), boxes(d, rows, rough=True)], 1)
    deltas = d.smooth(rows, 8, low=-6, high=6)
    deltas[:1] = d.choice(0, np.nan)
    drawn = call(rois, deltas, image_info(d, 3, 30, 30), legacy_plus_one=d.int(0, 1))
    return drawn.using(outputs=2).differentiating()


@draws("BoxWithNMSLimit")
def rough_detections(d):
    counts = d.whole(3, low=0, high=d.choice(0, 6, 6, 6), dtype=d.choice("float32", "int32"))
    rows, classes = int(counts.sum()), d.int(2, 4)
    probabilities, regions = scores(d, rows, classes), boxes(d, rows, classes, size=8, rough=True)
    regions[..., 2:] = np.maximum(regions[..., :2], regions[..., 2:])
    probabilities[:1, -1] = d.choice(0.5, np.nan)
    trailing = d.choice((), (1, 1))
    return (
        call(
            probabilities.reshape(rows, classes, *trailing),
            regions.reshape(rows, 4 * classes, *trailing),
            counts,
            nms=d.choice(0.0, 0.25, 0.5, 1.0),
            detections_per_im=d.maybe(0, 4),
            legacy_plus_one=d.int(0, 1),
            soft_nms_enabled=int(d.flag(0.4)),
            soft_nms_method=d.choice("linear", "gaussian"),
        )
        .using(outputs=6)
        .differentiating()
    )


@draws("DistributeFpnProposals")
def rois_on_the_borders_of_levels(d):
    sides = np.float32([d.choice(0, 56, 112, 224, 448, 111.9, 5000) for _ in range(d.int(0, 8))])
    rois = np.stack([0 * sides, 0 * sides, sides, sides], 1)
    return call(rois, legacy_plus_one=0).using(outputs=5).differentiating()


@draws("CollectRpnProposals")
def tied_levels(d):
    counts = d.ints(2, 0, 12)
    rois = [np.pad(boxes(d, count), [(0, 0), (1, 0)]) for count in counts]
    probabilities = [scores(d, count, tied=True) for count in counts]
    return call(*rois, *probabilities, rpn_max_level=3, rpn_post_nms_topN=d.choice(0, 7)).differentiating()


@draws("HeatmapMaxKeypoint")
def flat_heatmaps(d):
    rois, size = d.int(0, 3), d.int(2, 5)
    maps = d.whole(rois, 2, size, size, low=0, high=2, dtype="float32")
    return call(maps, boxes(d, rois, rough=True), should_output_softmax=1).differentiating()
