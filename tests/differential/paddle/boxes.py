"""NMS, box coding, anchors, proposals and their routing."""

import numpy as np

from differential.boxes import boxes, image_info, scores
from differential.draw import call
from differential.paddle.spellings import draws

VARIANCES = (0.1, 0.1, 0.2, 0.25)


def any_float(d):
    return d.choice("float32", "float32", "float64")


@draws("nms", eras=["2.6"])
def nms(d):
    threshold = d.choice(0.0, 0.25, 0.5, 1.0)
    ranked = boxes(d, d.int(1, 14), size=8, rough=d.flag())
    return call(ranked, threshold=threshold, iou_threshold=threshold).differentiating()


def selection(d):
    return {
        # Paddle 1.8 cannot hand an empty tensor to NumPy.
        "score_threshold": d.choice(
            0.0, 0.25, 0.25, 0.5 if d.era == "1.8" and d.op != "multiclass_nms" else 2.0
        ),
        "nms_top_k": d.choice(-1, 5, 100),
        "keep_top_k": d.choice(-1, 4, 100),
        "background_label": d.choice(-1, 0, 1),
        "normalized": d.flag(),
    }


@draws("multiclass_nms3", eras=["2.6"])
@draws("", "multiclass_nms multiclass_nms2")
def multiclass_nms(d):
    rough, size, dtype, last = d.flag(), d.choice(1, 8, 40), any_float(d), d.op.endswith("3")
    batches = {}
    if d.flag(0.4):
        counts = d.whole(3, low=0, high=6, dtype="int32") + np.int32([0, 0, 1])
        rows = int(counts.sum())
        inputs = (
            boxes(d, rows, 3, size=size, rough=rough, dtype=dtype),
            scores(d, rows, 3, tied=rough, dtype=dtype),
            counts if last else None,
        )
        batches = {} if last else {"lod": counts.tolist()}
    else:
        inputs = (
            boxes(d, 2, 9, size=size, rough=rough, dtype=dtype),
            scores(d, 2, 3, 9, tied=rough, dtype=dtype),
        )
    drawn = call(
        *inputs,
        **selection(d),
        **batches,
        nms_threshold=d.choice(0.0, 0.25, 0.7, 1.0),
        nms_eta=d.choice(1.0, 0.8),
    )
    return drawn.using(outputs=[0, 1, 2] if last else [0, 1] if d.op.endswith("2") else [0]).differentiating()


@draws("matrix_nms")
def matrix_nms(d):
    dtype = any_float(d)
    return (
        call(
            boxes(d, 2, 8, size=d.choice(1, 20), dtype=dtype),
            scores(d, 2, 3, 8, dtype=dtype),
            **selection(d),
            post_threshold=d.choice(0.0, 0.3),
            use_gaussian=d.flag(),
            gaussian_sigma=d.choice(2.0, 0.5),
        )
        .using(outputs=[0, 1] if d.era == "1.8" else [0, 1, 2])
        .differentiating()
    )


@draws("", "retinanet_detection_output")
def retinanet_detection_output(d):
    counts = d.ints(2, 2, 6)
    probabilities = np.split(scores(d, 2, sum(counts), 3), [counts[0]], 1)
    return call(
        [d.smooth(2, count, 4, low=-0.5, high=0.5) for count in counts],
        probabilities,
        [boxes(d, count, size=40) for count in counts],
        image_info(d, 2, 40, 40),
        score_threshold=0.4,
        nms_top_k=d.choice(-1, 5),
        keep_top_k=d.choice(4, 100),
        nms_threshold=d.choice(0.2, 0.7),
        nms_eta=d.choice(1.0, 0.7),
    ).differentiating()


@draws("bipartite_match")
def bipartite_match(d):
    distances = scores(d, d.int(1, 4), d.int(1, 6), tied=d.flag())
    drawn = call(
        distances, match_type=d.choice("bipartite", "per_prediction"), dist_threshold=d.choice(0.25, 0.5)
    )
    return drawn.using(outputs=[0, 1]).differentiating()


@draws("generate_proposals", "generate_proposals_v2", eras=["2.6"])
@draws("", "generate_proposals")
def generate_proposals(d):
    images, first_version = d.int(1, 3), d.era != "3" and not d.op.endswith("2")
    sizes = image_info(d, images, 30, 40)
    # No box fits the later images. Paddle 1.8 cannot hand an empty tensor to NumPy, so the first has some.
    sizes[1:, :2] /= d.choice(1, 100)
    return (
        call(
            scores(d, images, 2, 3, 4),
            d.smooth(images, 8, 3, 4, low=-3, high=3),
            sizes[:, : 2 + first_version],
            boxes(d, 3, 4, 2, size=40),
            d.smooth(3, 4, 2, 4, low=0.1, high=1),
            pre_nms_top_n=d.choice(0, 10),
            post_nms_top_n=d.choice(0, 5),
            nms_thresh=d.choice(0.2, 0.7),
            min_size=d.choice(0.0, 4.0),
            eta=d.choice(1.0, 0.8),
            pixel_offset=d.flag(),
        )
        .using(outputs=[0, 1, 2])
        .differentiating()
    )


@draws("distribute_fpn_proposals", eras=["2.6"])
def distribute_fpn_proposals(d):
    # Paddle gives a lone roi to every image, and writes past its outputs as it does so.
    counts = d.whole(3, low=0, high=4, dtype="int32") + np.int32([0, 2, 0])
    rois = boxes(d, int(counts.sum()), size=d.choice(448, 896), rough=d.flag())
    drawn = call(
        rois, counts, min_level=2, max_level=4, refer_level=4, refer_scale=224, pixel_offset=d.flag()
    )
    return drawn.using(outputs=[0, 1, 2], counts=3).differentiating()


@draws("collect_fpn_proposals", eras=["2.6"])
def collect_fpn_proposals(d):
    counts = [d.whole(2, low=1, high=4, dtype="int32") for _ in range(3)]
    rois = [boxes(d, int(each.sum())) for each in counts]
    probabilities = [scores(d, len(each), 1, tied=True) for each in rois]
    return (
        call(rois, probabilities, counts, post_nms_topn=d.choice(13, 100))
        .using(outputs=[0, 1])
        .differentiating()
    )


def maps(d):
    return d.smooth(1, 1, d.int(1, 3), d.int(1, 3)), d.smooth(1, 1, d.int(10, 14), d.int(10, 14))


def placement(d):
    steps = d.choice((0.0, 0.0), (5.0, 0.0), (5.0, 3.5))
    return {
        "variances": VARIANCES,
        "clip": d.flag(),
        "step_w": steps[0],
        "step_h": steps[1],
        "offset": d.choice(0.5, 0.2),
    }


@draws("prior_box")
def prior_box(d):
    return (
        call(
            *maps(d),
            min_sizes=(2.0, 5.0),
            max_sizes=d.choice((), (4.0, 9.0)),
            aspect_ratios=d.choice((1.0,), (2.0, 1.0, 0.5, 3.0)),
            flip=d.flag(),
            min_max_aspect_ratios_order=d.flag(),
            **placement(d),
        )
        .using(outputs=[0, 1])
        .differentiating()
    )


@draws("", "density_prior_box")
def density_prior_box(d):
    shapes = {
        "fixed_sizes": (3.0, 7.0),
        "densities": d.ints(2, 1, 3),
        "fixed_ratios": d.choice((1.0,), (2.0, 0.5)),
    }
    return (
        call(*maps(d), **shapes, flatten_to_2d=d.flag(), **placement(d))
        .using(outputs=[0, 1])
        .differentiating()
    )


@draws("anchor_generator")
def anchor_generator(d):
    shapes = {"anchor_sizes": (32.0, 50.0), "aspect_ratios": (0.5, 1.0, 2.0, 0.3), "variances": VARIANCES}
    drawn = call(maps(d)[0], **shapes, stride=d.choice((16.0, 16.0), (4.0, 10.0)), offset=d.choice(0.5, 0.0))
    return drawn.using(outputs=[0, 1], in_program=True).differentiating()


@draws("box_coder", dtypes=())
def box_coder(d):
    axis, encodes, variances = d.int(0, 1), d.flag(0.3), d.int(0, 2)
    # Paddle reads the attribute's floats as if they were doubles, and so past their end.
    dtype = "float32" if variances == 2 else any_float(d)
    targets = boxes(d, 2, dtype=dtype) if encodes else d.smooth(*(3, 2) if axis else (2, 3), 4, dtype=dtype)
    return call(
        boxes(d, 3, dtype=dtype),
        d.smooth(3, 4, low=0.1, high=1, dtype=dtype) if variances == 1 else None,
        targets,
        code_type="encode_center_size" if encodes else "decode_center_size",
        box_normalized=d.flag(),
        axis=axis,
        variance=VARIANCES if variances == 2 else (),
    ).differentiating()


@draws("box_clip")
def box_clip(d):
    return call(boxes(d, 5, 2, size=40), image_info(d, 2, 30, 25), lod=[2, 3]).differentiating()


@draws("", "iou_similarity")
def iou_similarity(d):
    rough = d.flag()
    return call(boxes(d, 3, rough=rough), boxes(d, 4, rough=rough), box_normalized=d.flag()).differentiating()


@draws("", "box_decoder_and_assign")
def box_decoder_and_assign(d):
    drawn = call(
        boxes(d, 4), np.float32(VARIANCES), d.smooth(4, 12), scores(d, 4, 3, tied=True), box_clip=0.2
    )
    return drawn.using(outputs=[0, 1]).differentiating()


@draws("", "polygon_box_transform")
def polygon_box_transform(d):
    return call(d.smooth(2, 4, 2, 3)).differentiating()


@draws("yolo_box")
def yolo_box(d):
    aware = d.era != "1.8" and d.flag()
    later = {} if d.era == "1.8" else {"iou_aware": aware, "iou_aware_factor": 0.4}
    return (
        call(
            d.smooth(2, 2 * (7 + aware), d.int(1, 3), d.int(1, 3), dtype=any_float(d)),
            d.whole(2, 2, low=20, high=60, dtype="int32"),
            anchors=(3, 5, 12, 9),
            class_num=2,
            conf_thresh=d.choice(0.01, 0.5),
            downsample_ratio=8,
            clip_bbox=d.flag(),
            scale_x_y=d.choice(1.0, 1.2),
            **later,
        )
        .using(outputs=[0, 1])
        .differentiating()
    )


@draws("", "similarity_focus", eras=["1.8"])
def similarity_focus(d):
    x = d.distinct(2, *d.ints(3, 2, 4))
    return call(x, axis=d.int(1, 3), indexes=d.choice((0,), (1, 0))).differentiating()
