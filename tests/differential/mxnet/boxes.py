"""NMS, box coding, anchors and proposals."""

import numpy as np

from differential.boxes import boxes, image_info, scores
from differential.draw import call, drawer

draws = drawer("mxnet")

FORMATS = ("corner", "center")


@draws("_contrib_box_nms")
def box_nms(d):
    shape, rough, dtype = (
        (*d.shape(0, 2, 2), d.int(1, d.choice(12, 12, 150))),
        d.flag(),
        d.choice("float32", "float32", "float64"),
    )
    ids, values = (
        d.whole(*shape, 1, low=-1, high=2, dtype=dtype),
        scores(d, *shape, 1, tied=rough, dtype=dtype),
    )
    regions = boxes(d, *shape, size=8, rough=rough, dtype=dtype)
    parts, columns = d.choice(
        ([ids, values, regions], {"id_index": d.choice(-1, 0, 0)}),
        ([regions, values, ids, values], {"coord_start": 0, "score_index": 4, "id_index": 5}),
    )
    return call(
        np.concatenate(parts, -1),
        **columns,
        overlap_thresh=d.maybe(0.0, 0.1, 0.25, 1.0),
        valid_thresh=d.maybe(0.25, -1.0, 2.0),
        topk=d.maybe(0, 5, 100),
        background_id=d.maybe(0),
        force_suppress=d.maybe(True, False),
        in_format=d.maybe(*FORMATS),
        out_format=d.maybe(*FORMATS),
    )


@draws("_contrib_box_iou")
def box_iou(d):
    rough = d.flag()
    return call(*(boxes(d, *d.shape(1, 2), rough=rough) for _ in range(2)), format=d.maybe(*FORMATS))


@draws("_contrib_bipartite_matching")
def bipartite_matching(d):
    data = scores(d, *d.shape(2, 4, 4), tied=d.flag())
    return call(data, threshold=d.choice(1e-12, 0.5), is_ascend=d.maybe(True), topk=d.maybe(0, 1))


@draws("_contrib_box_decode")
def box_decode(d):
    deviations = {f"std{i}": d.maybe(0.1, 0.2) for i in range(4)}
    return call(
        d.smooth(d.int(1, 2), 3, 4), boxes(d, 1, 3), **deviations, clip=d.maybe(0.1), format=d.maybe(*FORMATS)
    )


@draws("_contrib_box_encode")
def box_encode(d):
    samples, matches = (d.whole(2, 4, low=low, high=high, dtype="float32") for low, high in ((-1, 1), (0, 2)))
    return call(samples, matches, boxes(d, 2, 4), boxes(d, 2, 3), d.smooth(4), d.smooth(4, low=0.1))


@draws("_contrib_MultiBoxPrior")
def multibox_prior(d):
    return call(
        d.smooth(1, 1, d.int(1, 4), d.int(1, 4)),
        sizes=d.maybe((0.3,), (0.2, 0.6)),
        ratios=d.maybe((2.0,), (1.0, 2.0, 0.5)),
        clip=d.maybe(True),
        steps=d.maybe((0.1, 0.3), (0.0, 0.2)),
        offsets=d.maybe((0.2, 0.9)),
    )


@draws("_contrib_MultiBoxDetection")
def multibox_detection(d):
    images, anchors, rough = d.int(1, 3), d.int(1, 12), d.flag()
    return call(
        scores(d, images, d.int(2, 4), anchors, tied=rough),
        d.smooth(images, 4 * anchors) * (not rough),
        boxes(d, 1, anchors, size=1, rough=rough),
        clip=d.maybe(False),
        threshold=d.maybe(0.5, 0.75, 2.0),
        background_id=d.maybe(1),
        nms_threshold=d.maybe(0.0, 0.125, 0.25, 1.0, 1.5),
        force_suppress=d.maybe(True),
        variances=d.maybe((0.2, 0.1, 0.3, 0.4)),
        nms_topk=d.maybe(0, 3),
    )


@draws("_contrib_Proposal _contrib_MultiProposal")
def proposal(d):
    images = d.int(1, 3) if "Multi" in d.op else 1
    return call(
        scores(d, images, 8, 3, 4, tied=d.flag()),
        d.smooth(images, 16, 3, 4, low=-1, high=1),
        image_info(d, images, 24, 32),
        scales=(1.0, 2.5),
        ratios=d.choice((0.5, 2.0), (1.0, 0.3)),
        feature_stride=8,
        rpn_pre_nms_top_n=d.maybe(0, 10),
        rpn_post_nms_top_n=d.choice(4, 30),
        threshold=d.maybe(0.2),
        rpn_min_size=d.choice(0, 4, 16),
        output_score=d.maybe(True),
        iou_loss=d.maybe(True),
    )


@draws("_contrib_MultiBoxTarget")
def multibox_target(d):
    images, anchors, count, rough = d.int(1, 3), d.int(4, 16), d.int(1, 4), d.flag(0.3)
    classes = d.whole(images, count, 1, low=0, high=2, dtype="float32")
    labels = np.concatenate([classes, boxes(d, images, count, size=1, rough=rough)], -1)
    labels[d.rng.random((images, count)) < 0.2] = -1
    return call(
        boxes(d, 1, anchors, size=1, rough=rough),
        labels,
        d.smooth(images, 3, anchors) * d.choice(1, 1, 0),
        overlap_threshold=d.maybe(0.0, 0.25),
        ignore_label=d.maybe(-2.0),
        negative_mining_ratio=d.maybe(0.7, 1.5, 3.0),
        negative_mining_thresh=d.maybe(0.3),
        minimum_negative_samples=d.maybe(3),
        variances=d.maybe((0.2, 0.1, 0.3, 0.4)),
    ).differentiating()
