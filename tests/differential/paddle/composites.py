"""Fused operators, and losses of whole sequences and detections."""

import numpy as np

from differential.draw import call
from differential.paddle.sequences import batch
from differential.paddle.spellings import draws

NEW = ("2.6",)


@draws("warpctc", eras=NEW)
def ctc(d):
    blank = d.int(0, 3)
    labels = (d.whole(3, 2, low=1, high=3, dtype="int32") + blank) % 4
    lengths = d.whole(3, low=3, high=5), d.whole(3, low=1, high=2)
    return call(d.smooth(5, 3, 4), labels, *lengths, blank=blank, norm_by_times=d.flag()).within(1e-3)


@draws("", "linear_chain_crf", ["1.8"])
def crf(d):
    inputs = d.smooth(3, 4, 3), d.smooth(5, 3), d.whole(3, 4, low=0, high=2), d.whole(3, 1, low=1, high=4)
    return call(*inputs).using(outputs=[3]).differentiating()


@draws("yolo_loss", "yolov3_loss")
def yolo(d):
    truths = d.smooth(2, 4, 4, low=0.05, high=0.9)
    truths[1, -1] = 0
    inputs = (
        d.smooth(2, 14, 3, 3),
        truths,
        d.whole(2, 4, low=0, high=1, dtype="int32"),
        d.smooth(2, 4, low=0.3),
    )
    attributes = {"anchors": (3, 5, 12, 9, 15, 20), "anchor_mask": d.choice((0, 1), (2, 1)), "class_num": 2}
    attributes |= {"ignore_thresh": 0.3, "downsample_ratio": 8, "scale_x_y": d.choice(1.0, 1.2)}
    return call(*inputs[: d.int(3, 4)], use_label_smooth=d.flag(), **attributes).differentiating(0)


@draws("", "fused_elemwise_activation fused_elemwise_add_activation", NEW)
def elementwise(d):
    functors = d.choice(
        ("relu", "elementwise_add"),
        ("elementwise_add", "relu"),
        ("scale", "elementwise_add"),
        ("elementwise_mul", "scale"),
        ("gelu", "elementwise_add"),
        ("elementwise_mul", "tanh"),
    )
    return call(
        d.smooth(2, 3), d.smooth(*d.choice((2, 3), (3,))), functor_list=functors, scale=1.5
    ).differentiating()


@draws("fusion_gru")
def gru(d):
    x, lod = batch(d, 2)
    inputs = x, d.smooth(3, 3) if d.flag() else None, d.smooth(2, 9), d.smooth(3, 9), d.smooth(1, 9)
    return (
        call(*inputs, lod=lod, is_reverse=d.flag(), use_seq=d.flag())
        .using(outputs=[4])
        .differentiating()
        .within(1e-3)
    )


@draws("", "fusion_lstm")
def lstm(d):
    (x, lod), peepholes = batch(d, 2), d.flag()
    states = [d.smooth(3, 3), d.smooth(3, 3)] if d.flag() else []
    inputs = x, d.smooth(2, 12), d.smooth(3, 12), d.smooth(1, 21 if peepholes else 12), *states
    drawn = call(*inputs, lod=lod, is_reverse=d.flag(), use_peepholes=peepholes, use_seq=d.flag())
    return drawn.using(outputs=[0, 1]).differentiating().within(1e-3)


@draws("fusion_repeated_fc_relu")
def stacked_layers(d):
    inputs = d.smooth(2, 3), [d.smooth(3, 4), d.smooth(4, 2)], [d.smooth(1, 4), d.smooth(1, 2)]
    return call(*inputs).using(outputs=[1]).differentiating()


@draws("fusion_seqconv_eltadd_relu")
def convolution(d):
    x, lod = batch(d, 2)
    inputs = x, d.smooth(6, 4), d.smooth(1, 4)
    return call(*inputs, lod=lod, context_length=3, context_start=d.int(-1, 0)).differentiating()


@draws("fusion_seqpool_concat", "fusion_seqpool_concat fusion_seqpool_cvm_concat")
def pools(d):
    x, lod = batch(d, 3)
    return call(
        [np.abs(x), x * x], d.smooth(3, 2), lod=lod, pooltype=d.choice("SUM", "AVERAGE", "SQRT")
    ).differentiating()


@draws("fusion_squared_mat_sub")
def squares(d):
    return call(d.smooth(2, 3), d.smooth(3, 4), scalar=0.5).using(outputs=[3]).differentiating()


@draws("fused_softmax_mask", eras=NEW)
def masked_softmax(d):
    return call(d.smooth(1, 2, 4, 4), d.smooth(1, 1, 4, 4)).differentiating(0)


@draws("interp_antialias", eras=["3"])
def antialiased(d):
    by_size = dict(zip(("out_h", "out_w"), d.ints(2, 1, 9), strict=True))
    sizes = d.choice(by_size, {"scale": [d.choice(0.5, 0.7, 1.5) for _ in range(2)]})
    method, x = d.choice("bilinear", "bicubic"), d.smooth(1, 2, *d.ints(2, 4, 9))
    layout = d.choice("NCHW", "NHWC")
    x = x if layout == "NCHW" else np.moveaxis(x, 1, -1).copy()
    return call(x, interp_method=method, align_corners=d.flag(0.3), data_format=layout, **sizes)


@draws("warprnnt", eras=NEW)
def transducer(d):
    labels, lengths = (
        d.whole(2, 2, low=1, high=2, dtype="int32"),
        np.int32([[4, d.int(1, 4)], [2, d.int(0, 2)]]),
    )
    return call(
        d.smooth(2, 4, 3, 4), labels, *lengths, blank=d.choice(0, 3), fastemit_lambda=d.choice(0.0, 0.5)
    )


@draws("hsigmoid_loss", "hierarchical_sigmoid")
def hierarchical(d):
    classes = d.int(2, 7)
    path = np.where(np.arange(3) < d.whole(4, 1, low=1, high=3), d.whole(4, 3, low=0, high=classes - 2), -1)
    tree = [path, d.whole(4, 3, low=0, high=1)] if d.flag() else []
    weights = d.smooth(classes - 1, 3), d.smooth(classes - 1, 1) if d.flag() else None
    return call(
        d.smooth(4, 3),
        d.whole(4, 1, low=0, high=classes - 1),
        *weights,
        *tree,
        num_classes=classes,
        is_sparse=False,
    )


@draws("", "center_loss", ["1.8"])
def centres(d):
    inputs = d.smooth(5, 2), d.whole(5, 1, low=0, high=2), d.smooth(3, 2), d.smooth(1, low=0.1)
    drawn = call(*inputs, cluster_num=3, need_update=d.flag())
    return (
        drawn.differentiating().using(outputs=[0, 1, 2])
        if d.flag()
        else drawn.differentiating(0).using(outputs=[2])
    )


@draws("", "teacher_student_sigmoid_loss")
def distillation(d):
    labels = d.values(8, 1, low=-2, high=2)
    return call(
        d.smooth(8, 1), labels, soft_max_up_bound=d.maybe(1.0), soft_max_lower_bound=d.maybe(-1.0)
    ).differentiating(0)


@draws("", "fused_embedding_seq_pool")
def bags(d):
    lod = d.ints(3, 1, 3)
    ids = d.whole(sum(lod), *d.shape(0, 1, 2), 1, low=0, high=3)
    return call(d.smooth(4, 2), ids, lod=lod, padding_idx=-1)


@draws("", "fused_embedding_fc_lstm")
def embedded_lstm(d):
    lod, peepholes = d.ints(3, 1, 3), d.flag()
    weights = d.smooth(4, 12), d.smooth(3, 12), d.smooth(1, 21 if peepholes else 12)
    states = [d.smooth(3, 3), d.smooth(3, 3)] if d.flag() else []
    attributes = {"lod": lod, "use_peepholes": peepholes, "is_reverse": d.flag(), "use_seq": d.flag()}
    drawn = call(d.whole(sum(lod), 1, low=0, high=3), *weights, *states, **attributes)
    return drawn.using(outputs=[0, 1]).differentiating().within(1e-3)


@draws("attention_lstm")
def attentive_lstm(d):
    x, lod = batch(d, 3)
    scalars = [d.smooth(1, 1) if d.flag() else None for _ in range(3)]
    inputs = x, d.smooth(3, 2), d.smooth(3, 2) if d.flag() else None, d.smooth(5, 1), *scalars
    drawn = call(*inputs, d.smooth(5, 8), d.smooth(1, 8), lod=lod, cell_activation=d.maybe("relu"))
    return drawn.using(outputs=[0, 1]).differentiating().within(1e-3)


@draws("", "fusion_seqexpand_concat_fc")
def expanded(d):
    x, lod = batch(d, 2)
    inputs = [x, d.smooth(3, 1), d.smooth(3, 3)], d.smooth(6, 2), d.smooth(1, 2) if d.flag() else None
    return call(*inputs, lod=lod, fc_activation=d.maybe("relu", "tanh")).differentiating()
