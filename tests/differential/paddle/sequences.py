"""Operators on sequences, with a LoD or padded."""

import numpy as np

from differential.draw import call
from differential.paddle.spellings import draws


def batch(d, *row):
    """Rows, and the lengths of their three sequences."""
    lengths = d.ints(3, 1, 4)
    return d.smooth(sum(lengths), *row), lengths


@draws("sequence_pool", "sequence_pool sequence_reverse sequence_reshape add_position_encoding")
def of_rows(d):
    x, lod = batch(d, 4)
    kind = d.choice("AVERAGE", "SUM", "SQRT", "MAX", "FIRST", "LAST")
    return call(x, lod=lod, pooltype=kind, pad_value=1.5, new_dim=2, alpha=0.5, beta=2.0)


@draws("sequence_softmax")
def softmax(d):
    x, lod = batch(d, 1)
    return call(x, lod=lod).using(in_program=True)


@draws("sequence_expand", "sequence_expand sequence_expand_as")
def expand(d):
    y, lod = batch(d, 1)
    return call(d.values(3, 2), y, lod=lod).differentiating(0).using(in_program=True)


@draws("", "sequence_pad")
def pad(d):
    x, lod = batch(d, 2)
    return (
        call(x, d.values(1), lod=lod, padded_length=d.choice(-1, 5)).differentiating(0).using(outputs=[0, 1])
    )


@draws("", "sequence_unpad")
def unpad(d):
    return call(d.values(3, 4, *d.shape(0, 1)), d.whole(3, low=1, high=4)).differentiating()


@draws("", "sequence_slice")
def slice_(d):
    return call(d.values(7, 2), d.whole(2, 1, low=0, high=1), d.whole(2, 1, low=1, high=2), lod=(3, 4))


@draws("", "sequence_concat")
def concat(d):
    x, lod = batch(d, 2)
    return call([x, x * 2], lod=lod)


@draws("sequence_conv", "sequence_conv row_conv")
def convolution(d):
    x, lod = batch(d, 2)
    weight = d.smooth(3, 2) if d.op == "row_conv" else d.smooth(6, 4)
    return call(x, weight, lod=lod, context_length=3, context_start=d.int(-2, 0))


@draws("", "sequence_enumerate sequence_erase ctc_align")
def tokens(d):
    x, lod = batch(d, 1)
    attributes = {
        "win_size": 2,
        "pad_value": 9,
        "tokens": [0, 3],
        "blank": d.int(0, 1),
        "merge_repeated": d.flag(),
    }
    x[0] = 1  # Paddle 1.8 cannot hand an empty tensor to NumPy
    return call(np.abs(x * 2).astype("int32"), lod=lod, **attributes)


@draws("ctc_align")
def padded_alignment(d):
    inputs = d.whole(2, 6, low=0, high=2, dtype="int32"), d.whole(2, 1, low=1, high=6, dtype="int32")
    return call(*inputs, merge_repeated=d.flag(), padding_value=7, blank=d.int(0, 1)).using(outputs=[0, 1])


@draws("", "sequence_scatter")
def scatter(d):
    updates, lod = batch(d, 1)
    return call(d.values(3, 4), d.whole(*updates.shape, low=0, high=3), updates, lod=lod)


@draws("segment_pool")
def segment_pool(d):
    ids = np.sort(d.whole(5, low=0, high=3))
    return call(d.smooth(5, 2), ids, pooltype=d.choice("SUM", "MEAN", "MAX", "MIN"))


@draws("lstm", "lstm lstmp")
def lstm(d):
    (x, lod), peepholes, width = batch(d, 12), d.flag(), 2 if d.op == "lstmp" else 3
    states = [d.smooth(3, width), d.smooth(3, 3)] if d.flag() else [None, None]
    weights = d.smooth(width, 12), d.smooth(3, 2), d.smooth(1, 21 if peepholes else 12)
    activations = {"cell_activation": d.maybe("sigmoid"), "candidate_activation": d.maybe("sigmoid")}
    activations |= {"gate_activation": d.maybe("tanh"), "proj_activation": d.maybe("identity")}
    activations |= {"cell_clip": d.maybe(0.5), "proj_clip": d.maybe(0.3)}
    return call(
        x, *states, *weights, lod=lod, use_peepholes=peepholes, is_reverse=d.flag(), **activations
    ).within(1e-3)


@draws("gru")
def gru(d):
    x, lod = batch(d, 9)
    inputs = x, d.smooth(3, 3) if d.flag() else None, d.smooth(3, 9), d.smooth(1, 9)
    drawn = call(*inputs, lod=lod, is_reverse=d.flag(), origin_mode=d.flag(), activation=d.maybe("relu"))
    return drawn.using(outputs=[3]).within(1e-3)


@draws("crf_decoding")
def crf(d):
    x, lod = batch(d, 3)
    if d.flag():
        return call(x, d.smooth(5, 3), lod=lod).differentiating()
    return call(d.smooth(3, 4, 3), d.smooth(5, 3), None, np.int64(lod)).differentiating()


@draws("viterbi_decode", eras=["2.6"])
def viterbi(d):
    drawn = call(d.smooth(3, 4, 5), d.smooth(5, 5), d.whole(3, low=1, high=4), include_bos_eos_tag=d.flag())
    return drawn.differentiating().using(outputs=[0, 1])


@draws("gather_tree")
def gather_tree(d):
    return call(d.whole(4, 2, 3, low=0, high=9), d.whole(4, 2, 3, low=0, high=2))


@draws("edit_distance")
def edit_distance(d):
    words = [d.whole(3, width, low=0, high=2) for width in (4, 5)]
    lengths = [d.whole(3, low=1, high=4) for _ in words]
    return call(*words, *lengths, normalized=d.flag()).using(outputs=[0, 1])


@draws("frame overlap_add", eras=["2.6"])
def frames(d):
    return call(d.values(4, 5, 4), frame_length=d.int(1, 3), hop_length=d.int(1, 2), axis=d.choice(0, -1))


@draws("send_u_recv send_ue_recv send_uv", "graph_send_recv graph_send_ue_recv graph_send_uv", ["2.6"])
def messages(d):
    edges = [d.whole(4, low=0, high=3) for _ in range(2)]
    how = {"message_op": d.choice("ADD", "MUL"), "reduce_op": d.choice("SUM", "MEAN", "MAX", "MIN")}
    return call(d.smooth(4, 2), d.smooth(4, 2), *edges, **how).differentiating()


@draws("", "mean_iou", ["1.8"])
def mean_iou(d):
    pair = (d.whole(6, low=0, high=3, dtype="int32") for _ in range(2))
    return call(*pair, num_classes=5).using(outputs=[0, 1, 2])
