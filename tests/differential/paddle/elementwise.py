"""Functions of one or two tensors, and activations."""

import numpy as np

from differential.draw import ABSENT, call
from differential.paddle.spellings import draws

NEW = ("2.6",)


def any_shape(d):
    return d.shape(0 if d.era != "1.8" else 1)


@draws("abs sign relu floor ceil square sin cos tan atan sinh cosh tanh asinh exp expm1 erf sigmoid softsign")
@draws("silu logsigmoid tanh_shrink trunc")
@draws("", "rint", ["3"])
@draws("rint hardswish swish relu6", "hard_swish swish relu6")
def everywhere(d):
    return call(d.values(*any_shape(d), low=-7, high=7, dtype=d.choice("float32", "float32", "float64")))


@draws("log log2 log10 log1p sqrt rsqrt reciprocal lgamma digamma")
@draws("gammaln", eras=["3"])
def positive(d):
    return call(d.values(*any_shape(d), low=0.1, high=5))


@draws("asin acos atanh erfinv")
def unit(d):
    return call(d.values(*any_shape(d), low=-0.95, high=0.95))


@draws("acosh")
def above_one(d):
    return call(d.values(*any_shape(d), low=1.1))


@draws("abs sign square bitwise_not logical_not")
def of_integers(d):
    return call(d.whole(*any_shape(d), low=-5, high=5, dtype=d.choice("int32", "int64")))


@draws("isnan isinf isfinite", "isnan_v2 isinf_v2 isfinite_v2 isnan isinf isfinite")
def tests(d):
    return call(
        d.rng.choice(np.float32([0, 1, -2, 3, np.inf, -np.inf, np.nan]), d.shape(1, 2))
    ).differentiating()


def pair(d, make):
    """Two operands that broadcast, perhaps from an axis."""
    shape = any_shape(d)
    if d.era != "3" and shape and d.op.startswith(("elementwise", "less", "greater")) and d.flag():
        axis = d.int(0, len(shape) - 1)
        operands = [make(*shape), make(*shape[axis : d.int(axis + 1, len(shape))])]
        return call(*operands[:: d.choice(1, -1)], axis=axis)
    operands = [make(*shape), make(*d.broadcastable(shape))]
    # Paddle 1.8's comparisons do not always broadcast x.
    keeps_order = d.era == "1.8" and not d.op.startswith("elementwise")
    return call(*operands[:: 1 if keeps_order else d.choice(1, -1)])


@draws("add subtract multiply", "elementwise_add elementwise_sub elementwise_mul")
@draws("maximum minimum fmax fmin", "elementwise_max elementwise_min elementwise_fmax elementwise_fmin")
@draws("equal not_equal less_than less_equal greater_than greater_equal")
def arithmetic(d):
    dtype = d.choice("float32", "float32", "int32", "int64")
    drawn = pair(d, lambda *shape: (d.whole(*shape, low=-3, high=3) * 1.5).astype(dtype))
    # Since 2.6, these gradients overlook the axis.
    misleads = d.era == "2.6" and d.op.endswith(("max", "min")) and "axis" in drawn.attributes
    return drawn.differentiating() if misleads else drawn


@draws("", "trunc_divide", ["3"])
@draws("divide remainder floor_divide trunc_divide", "elementwise_div elementwise_mod elementwise_floordiv")
def division(d):
    dtype = d.choice("float32", "int32", "int64")
    drawn = pair(
        d, lambda *shape: np.asarray(d.rng.choice([-7.5, -3, -2, -1.25, 1, 2.5, 3, 8], shape), dtype)
    )
    return drawn if d.op.endswith(("divide", "_div")) or dtype != "float32" else drawn.differentiating(0)


@draws("elementwise_pow")
def power(d):
    if d.flag(0.3):
        return pair(d, lambda *shape: d.whole(*shape, low=0, high=5))
    return pair(d, lambda *shape: d.values(*shape, low=0.5))


@draws("", "copysign", ["3"])
@draws("atan2 heaviside copysign", "atan2 elementwise_heaviside", NEW)
def signs(d):
    shape = d.shape()
    return call(d.values(*shape), d.smooth(*shape))


@draws("logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor")
def bits(d):
    dtype = "bool" if d.era == "1.8" else d.choice("bool", "int32", "int64", "int8")
    return pair(
        d, lambda *shape: (d.whole(*shape, low=-90, high=90) * d.whole(*shape, low=0, high=1)).astype(dtype)
    )


@draws("bitwise_left_shift bitwise_right_shift", eras=["3"])
def shifts(d):
    x, y = d.whole(6, low=-99, high=99, dtype="int32"), d.whole(6, low=0, high=34, dtype="int32")
    return call(x, y, is_arithmetic=d.flag())


@draws("", "equal_reduce", ["1.8"])
def equal_reduce(d):
    x, axis = np.ones((2, 3, 2), "int64"), d.choice(-1, 1)
    x[1, 2, 1] = d.choice(0, 1, 1)
    return call(x, np.ones(3 if axis == 1 else d.choice((2,), (3, 1), (2, 3, 2)), "int64"), axis=axis)


@draws("equal_all")
def equal_all(d):
    return call(d.whole(2, low=0, high=1), d.whole(d.int(2, 3), low=0, high=1))


@draws("isclose allclose", eras=NEW)
def close(d):
    x, spelled = d.values(5), float if d.era == "3" else str
    return call(
        x, x + d.smooth(5) / 100, rtol=spelled(d.choice(0.01, 0.1)), atol=spelled(0.001), equal_nan=d.flag()
    ).differentiating()


@draws("scale")
def scale(d):
    x = (d.values(*any_shape(d)) * 2).astype(d.choice("float32", "float32", "int64"))
    return call(
        x, scale=d.choice(1.0, 2.5, -3.0), bias=d.maybe(0.0, 1.5), bias_after_scale=d.maybe(True, False)
    )


@draws("pow")
def to_a_number(d):
    return call(d.values(*d.shape(), low=0.5), y=d.choice(2.0, 0.5, -1.0, 3.0))


@draws("clip")
def clip(d):
    x = d.values(*any_shape(d)).astype(d.choice("float32", "float32", "int64"))
    return call(x, min=d.choice(-1.0, 0.0), max=d.choice(1.0, 2.0))


@draws("increment")
def increment(d):
    return call(d.values(1).astype(d.choice("float32", "int64")), value=2.0).differentiating()


@draws("add_n", "sum")
def add_n(d):
    shape = d.shape()
    return call([d.values(*shape) for _ in range(d.int(1, 4))])


@draws("where")
def where(d):
    shape = d.shape()
    return call(d.values(*shape) > 0, d.values(*shape), d.values(*shape))


@draws("masked_fill", eras=["3"])
def masked_fill(d):
    shape = d.shape()
    return call(d.values(*shape), d.values(*shape) > 0, d.values()).differentiating(0)


@draws("lerp", eras=NEW)
def lerp(d):
    shape = d.shape()
    return call(d.values(*shape), d.values(*shape), d.values(*shape))


@draws("logit", eras=NEW)
def logit(d):
    return call(d.smooth(7, low=0.01, high=0.99), eps=d.choice(1e-6, 0.2))


@draws("round")
def rounded(d):
    # Paddle 1.8 rounds the elements that do not fill a SIMD register away from zero.
    return call(d.values(16) * d.choice(1, 10), decimals=d.maybe(0, 1, -1) if d.era == "3" else ABSENT)


_ACTIVATIONS = {
    "hardtanh": ("brelu", {"t_min": (-1.0, 0.0), "t_max": (1.5,)}),
    "leaky_relu": ("leaky_relu", {"negative_slope": (0.1, 2.0)}),
    "elu": ("elu", {"alpha": (0.5, 2.0)}),
    "celu": ("celu", {"alpha": (0.5, 2.0)}),
    "selu": ("selu", {"scale": (1.5,), "alpha": (0.5,)}),
    "gelu": ("gelu", {"approximate": (True, False)}),
    "hardsigmoid": ("hard_sigmoid", {"slope": (0.25, 1 / 6), "offset": (0.5, 0.25)}),
    "softplus": ("softplus", {"beta": (2.0,), "threshold": (2.0, 20.0)}),
    "mish": ("mish", {"threshold": (2.0, 20.0)}),
    "stanh": ("stanh", {"scale_a": (0.5,), "scale_b": (2.0,)}),
    "hardshrink": ("hard_shrink", {"threshold": (1.0,)}),
    "softshrink": ("softshrink", {"threshold": (1.0,)}),
    "thresholded_relu": ("thresholded_relu", {"threshold": (0.5,), "value": (0.0, 1.5)}),
    "": ("soft_relu", {"threshold": (2.0,)}),
}
for _pir, (_fluid, _choices) in _ACTIVATIONS.items():

    @draws(_pir, _fluid)
    def activation(d, choices=_choices):
        pick = d.choice if d.era == "3" else d.maybe
        attributes = {
            name: pick(*values) for name, values in choices.items() if name != "value" or d.era == "3"
        }
        return call(d.values(3, 6), **attributes)


@draws("", "swish relu6 hard_swish", ("1.8",))
def old_activations(d):
    return call(d.values(3, 6, low=-6, high=6), beta=1.5, threshold=4.0, scale=5.0, offset=2.0)


@draws("prelu")
def prelu(d):
    shape, mode = d.shape(2), d.choice("all", "channel", "element")
    last = d.era != "1.8" and d.flag()
    slopes = {"all": (1,), "channel": (shape[-1 if last else 1],), "element": (1, *shape[1:])}[mode]
    layout = ABSENT if d.era == "1.8" else "NHWC" if last else "NCHW"
    return call(d.values(*shape), d.smooth(*slopes), mode=mode, data_format=layout)


@draws("rrelu", eras=NEW)
def rrelu(d):
    return call(d.smooth(6), lower=0.1, upper=0.3, is_test=True).differentiating()


@draws("swiglu", eras=["3"])
def swiglu(d):
    return call(d.values(2, 4), d.values(2, 4) if d.flag() else None)


@draws("softmax log_softmax")
def softmax(d):
    shape = d.shape()
    return call(d.values(*shape), axis=d.axis(len(shape)))


@draws("maxout")
def maxout(d):
    return call(d.values(2, 6, 2, 6), groups=d.choice(2, 3), axis=d.choice(1, 3))


@draws("", "dropout_nd", NEW)
@draws("dropout")
def dropout(d):
    mode = d.choice("downgrade_in_infer", "upscale_in_train")
    return call(d.values(2, 3), p=d.choice(0.0, 0.3, 1.0), mode=mode, is_test=True).differentiating()
