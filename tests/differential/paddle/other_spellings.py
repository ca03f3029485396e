"""Further names of operators that other tables draw, and operators that only copy or describe a tensor."""

import numpy as np

from differential.draw import call, drawer
from differential.paddle import composites, layers, matching, rarities, sequences
from differential.paddle import tensors as rearranging
from differential.paddle.spellings import draws, translated

draws("", "index_elementwise_get index_elementwise_put index_elementwise_put_with_tensor", ["3"], ())(
    matching.indexed
)
draws("", "view_slice", ["3"], ())(matching.viewed)
draws("", "range_v2", ["3"])(rearranging.arange)

translated("lrn")(layers.lrn)
translated("im2sequence")(layers.im2sequence)
translated("lod_reset")(rarities.lod_reset)
translated("row_conv")(sequences.convolution)
translated("fusion_lstm")(composites.lstm)
translated("fused_embedding_fc_lstm")(composites.embedded_lstm)
translated("fusion_seqpool_cvm_concat")(composites.pools)
translated("fused_elemwise_activation")(composites.elementwise)
translated("fused_elemwise_add_activation")(composites.elementwise)
translated("legacy_reshape", "reshape")(rearranging.reshape)


@draws("real imag", eras=["2.6"])
def part(d):
    return call(d.smooth(3, 2)).differentiating().using(pairs=True)


@draws("", "conv2d_transpose_bias", eras=["3"], dtypes=())
def biased_convolution(d):
    return call(d.smooth(1, 2, 3, 3), d.smooth(2, 2, 2, 2), d.smooth(2), is_test=True).differentiating()


@draws("set", eras=["3"], dtypes=())
def strided_source(d):
    drawn = call(d.smooth(2), d.smooth(4, 3), dims=[2, 2], stride=[d.int(1, 3), 1], offset=4)
    return drawn.differentiating().using(views=True)


@draws("empty empty_like", "empty", dtypes=())
def uninitialised(d):
    """Only a tensor with no elements has dependable contents."""
    like = [d.values(0, 3)] if d.op == "empty_like" else []
    return call(*like, shape=(0, 3), dtype="float32").differentiating().using(exactly=True)


@draws("assign_value assign_value_ full_", "", dtypes=())
def listed_values(d):
    target = [d.values(2, 2)] if d.op.endswith("_") else []
    drawn = call(*target, shape=(2, 2), dtype="float32", values=d.values(4).tolist(), value=1.5)
    return drawn.differentiating().using(in_program=True)


@draws("assign_out_", "")
def overwritten(d):
    return call(d.values(2, 3), d.values(2, 3)).differentiating()


@draws("", "depend", ["2.6"], dtypes=())
def ordered(d):
    return call(d.values(2, 3), None, [d.values(2)]).differentiating()


@draws("print memcpy_h2d", "print memcpy_h2d", ["2.6"])
def handed_on(d):
    drawn = call(d.values(2, 3), dst_place_type=0, first_n=-1, message="", summarize=2)
    return drawn.differentiating().using(in_program=True)


@draws("", "select_input", ["1.8"])
def selected(d):
    return call(
        [d.values(2, 3) for _ in range(3)], d.whole(1, low=0, high=2, dtype="int32")
    ).differentiating()


@draws("", "select_output", ["1.8"])
def routed(d):
    return call(d.values(2, 3), np.int32([0])).differentiating().using(counts=1)


@drawer("paddle")("copy_to")
def copied(d):
    return call(d.values(2, 3), blocking=True).differentiating().using(slots=["x"])


@drawer("paddle")("p_norm_grad")
def p_norm_gradient(d):
    x, order = d.smooth(2, 3), d.choice(1.0, 2.0, 3.0)
    attributes = {"porder": order, "axis": 1, "epsilon": 1e-12, "keepdim": False, "asvector": False}
    drawn = call(x, np.linalg.norm(x, order, 1), d.smooth(2), **attributes)
    return drawn.differentiating().using(slots=["x", "out", "out_grad"])


@drawer("paddle")("kldiv_loss_grad")
def kldiv_loss_gradient(d):
    inputs = d.values(2, 3), d.smooth(2, 3, low=0.1), d.smooth(2, 3)
    drawn = call(*inputs, reduction="none", log_target=d.flag())
    return drawn.differentiating().using(slots=["x", "label", "out_grad"])
