"""Small operators that few models hold."""

from differential.draw import call, drawer
from differential.paddle.spellings import draws

NEW = ("2.6",)


@draws("baddbmm", eras=["3"])
def baddbmm(d):
    return call(d.smooth(2, 3, 2), d.smooth(2, 3, 4), d.smooth(2, 4, 2), alpha=0.5, beta=d.choice(1.0, 2.0))


@draws("cvm")
def cvm(d):
    return call(d.smooth(3, 5, low=0), d.smooth(3, 2), use_cvm=d.flag()).differentiating()


@draws("dequantize_abs_max")
def dequantize_abs_max(d):
    levels = d.whole(2, 3, low=-127, high=127, dtype="int8")
    return call(levels, d.smooth(1, low=0.5), max_range=127.0).differentiating()


@draws("dequantize_log")
def dequantize_log(d):
    return call(d.whole(2, 3, low=-128, high=127, dtype="int8"), d.smooth(128)).differentiating()


@draws("eigvalsh", eras=NEW)
def eigvalsh(d):
    return call(d.smooth(2, 3, 3), uplo=d.choice("L", "U")).differentiating()


@draws("identity_loss", eras=NEW)
def identity_loss(d):
    return call(d.values(2, 3), reduction=d.int(0, 2)).differentiating()


@draws("linear_v2", eras=["3"])
def linear(d):
    return call(d.smooth(2, 3, 4), d.smooth(4, 4), d.smooth(4), transpose_weight=d.flag())


@draws("ones_like zeros_like shape64 share_data", "shape64", ["3"])
@draws("", "fill_zeros_like2 share_data", NEW)
def of_any(d):
    return call(d.values(*d.shape())).differentiating()


@draws("", "data_norm")
def data_norm(d):
    statistics = d.smooth(4, low=1, high=9), d.smooth(4), d.smooth(4, low=1, high=9)
    x = d.smooth(4, 4) * d.whole(4, 4, low=0, high=1, dtype="float32")
    arguments = {"enable_scale_and_shift": d.flag(), "slot_dim": d.maybe(1, 2, 4)}
    drawn = call(x, *statistics, d.smooth(4), d.smooth(4), **arguments)
    return drawn.differentiating()


@drawer("paddle")("linspace")
def linspace(d):
    count = d.whole(1, low=1, high=7, dtype="int32")
    drawn = call(d.values(1), d.values(1), count, dtype=d.choice("float32", "float64", "int32"))
    return drawn.differentiating().using(slots=["start", "stop", "number"])


@drawer("paddle")("logspace")
def logspace(d):
    count = d.whole(1, low=1, high=7, dtype="int32")
    drawn = call(d.values(1), d.values(1), count, d.values(1, low=0.5), dtype="float32")
    return drawn.differentiating().using(slots=["start", "stop", "num", "base"])


@draws("", "assign_value")
def assign_value(d):
    dtype, name = d.choice(("float32", "fp32"), ("int32", "int32"), ("int64", "int64"))
    return call(shape=(2, 2), dtype=dtype, **{f"{name}_values": d.values(4).astype(dtype).tolist()})


@draws("", "fill", ["1.8"])
def listed_values(d):
    return call(shape=(2, 2), dtype=d.choice("float32", "int64"), values=d.values(4).tolist()).using(
        in_program=True
    )


@draws("ones zeros", "")
def filled(d):
    return call(shape=d.shape(), dtype=d.choice("float32", "int64", "bool"))


@draws("variance", eras=["3"])
def variance(d):
    return call(d.distinct(3, 4), axis=(d.axis(2),), keepdim=d.flag())


@draws("", "grad_add minus", NEW)
def of_two(d):
    return call(d.values(2, 3), d.values(2, 3)).differentiating()


@draws("", "lod_reset")
def lod_reset(d):
    return call(d.values(4, 2), target_lod=(0, d.int(1, 3), 4))


@draws("", "split_lod_tensor")
def split_rows(d):
    mask = d.distinct(4, 1) >= 0
    return call(d.values(4, 2), mask, level=0).using(outputs=[0, 1]).differentiating()


@draws("", "merge_lod_tensor merge_lod_tensor_infer")
def merge_rows(d):
    mask = d.distinct(4, 1) >= 0
    return call(d.values(4, 2), mask, d.values(2, 2), d.values(2, 2), level=0).differentiating()


@draws("", "linspace")
def evenly_spaced(d):
    return call(d.values(1), d.values(1), number=d.int(1, 7)).differentiating()


@draws("", "logspace", NEW, dtypes=())
def powers(d):
    return call(
        d.values(1), d.values(1), d.values(1, low=0.5), num=d.int(1, 7), dtype="float32"
    ).differentiating()


@draws("add_position_encoding", "")
def position_encoding(d):
    return call(d.smooth(2, 3, d.choice(2, 6)), alpha=0.5, beta=2.0)


@draws("", "inplace_abn", ["1.8"])
def activated_batch_norm(d):
    inputs = d.smooth(4, 3, 2, 2), d.smooth(3), d.smooth(3, low=0.2), d.smooth(3), d.smooth(3)
    return call(
        *inputs, is_test=True, activation=d.choice("identity", "leaky_relu", "elu"), alpha=0.3
    ).differentiating()


@draws("", "rnn_memory_helper", ["1.8"])
def handed_on(d):
    return call(d.values(2, 3)).differentiating()


@draws("full_int_array", "")
def full_int_array(d):
    return call(value=d.ints(3, -5, 5), dtype="int64")


@drawer("paddle")("p_norm")
def p_norm(d):
    attributes = {
        "porder": d.choice(0.0, 1.0, 2.0, 3.0, float("inf")),
        "axis": d.axis(2),
        "asvector": d.flag(),
    }
    return call(d.smooth(2, 3), keepdim=d.flag(), **attributes).using(slots=["x"])


@drawer("paddle")("kldiv_loss")
def kldiv_loss(d):
    attributes = {"reduction": d.choice("none", "sum", "mean", "batchmean"), "log_target": d.flag()}
    return (
        call(d.values(2, 3), d.smooth(2, 3, low=0.1), **attributes)
        .differentiating(0)
        .using(slots=["x", "label"])
    )


@draws("memcpy memcpy_d2h npu_identity", "memcpy memcpy_d2h npu_identity fill_any", NEW)
@draws("trans_layout", "")
def copied(d):
    return (
        call(d.values(2, 3), dst_place_type=0, perm=[1, 0], value=1.5)
        .differentiating()
        .using(in_program=True)
    )
