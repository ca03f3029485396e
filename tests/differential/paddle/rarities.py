"""Small operators that few models hold."""

from differential.draw import call, drawer
from differential.paddle.spellings import draws

NEW = ("2.6",)


@draws("baddbmm", "")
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


@draws("linear_v2", "")
def linear(d):
    return call(d.smooth(2, 3, 4), d.smooth(4, 4), d.smooth(4), transpose_weight=d.flag())


@draws("ones_like zeros_like shape64", "")
@draws("", "fill_zeros_like2 share_data", NEW)
def of_any(d):
    return call(d.values(*d.shape())).differentiating()


@draws("", "data_norm")
def data_norm(d):
    statistics = d.smooth(3, low=1, high=9), d.smooth(3), d.smooth(3, low=1, high=9)
    return call(d.smooth(4, 3), *statistics).differentiating()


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
    return call(shape=(2, 2), dtype="float32", fp32_values=d.values(4).tolist())


@draws("ones zeros", "")
def filled(d):
    return call(shape=d.shape(), dtype=d.choice("float32", "int64", "bool"))


@draws("variance", "")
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


@draws("", "merge_lod_tensor")
def merge_rows(d):
    mask = d.distinct(4, 1) >= 0
    return call(d.values(4, 2), mask, d.values(2, 2), d.values(2, 2), level=0).differentiating()
