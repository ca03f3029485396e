"""What MXNet 2 added or changed, which 2.0.0b1 answers."""

import json

import numpy as np

from differential.draw import TABLE, call, drawer
from differential.mxnet import algebra, elementwise, layers, selection, tensors  # noqa: F401
from differential.mxnet.graphs import in_symbol, subgraph

_draws = drawer("mxnet")


def draws(names):
    def declare(function):
        _draws(names)(lambda d: function(d).using(interpreter=2))
        return function

    return declare


def renamed(d):
    """The calls of the operator that 1.9.1 has under `_np_`."""
    d.op = d.op.replace("_npi_", "_np_")
    return d.choice(*TABLE[f"mxnet::{d.op}"])(d)


draws(
    "_npi_all _npi_any _npi_atleast_1d _npi_atleast_2d _npi_atleast_3d _npi_copy _npi_cumsum _npi_diag "
    "_npi_diagflat _npi_diagonal _npi_dot _npi_max _npi_min _npi_moveaxis _npi_prod _npi_roll _npi_squeeze "
    "_npi_sum _npi_trace _npi_transpose"
)(renamed)


def pair(d, make):
    shape = d.shape(0)
    if not d.op.endswith("_scalar"):
        return call(make(*shape), make(*d.broadcastable(shape)))
    scalar = make()
    return call(make(*shape), scalar=scalar.item(), is_int=scalar.dtype.kind == "i")


def both_forms(*names):
    return " ".join(f"_npi_{name} _npi_{name}_scalar" for name in names)


@draws(both_forms("fmax", "fmin", "fmod", "logaddexp", "logical_and", "logical_or", "logical_xor"))
@draws(both_forms("floor_divide") + " _npi_rfloor_divide_scalar _npi_rfmod_scalar")
def of_two_floats(d):
    return pair(d, d.values)


@draws(both_forms("gcd", "bitwise_left_shift", "bitwise_right_shift"))
@draws("_npi_rbitwise_left_shift_scalar _npi_rbitwise_right_shift_scalar")
def of_two_integers(d):
    dtype, most = d.choice("int8", "int32", "int64"), d.choice(9, 70)
    if d.op.startswith("_npi_r"):  # these leave other counts to the processor
        return call(d.whole(*d.shape(), low=0, high=7, dtype=dtype), scalar=d.int(-9, 70))
    return pair(d, lambda *shape: d.whole(*shape, low=-most // 3, high=most, dtype=dtype))


@draws("digamma log_sigmoid mish")
def unary(d):
    return call(d.values(*d.shape(), low=0.2 if d.op == "digamma" else -3)).in_floats()


@draws("Activation")
def activation(d):
    return call(d.values(*d.shape()), act_type=d.choice("log_sigmoid", "mish"))


@draws("_npi_add _npi_greater _npi_less_equal _npi_max _npi_min _npi_argmax")
def of_booleans(d):
    shape = d.shape()
    return call(*(d.rng.random(shape) < 0.5 for _ in range(1 if d.op[-3:] in ("max", "min") else 2)))


@draws("_npi_exp _npi_sqrt _npi_log1p _npi_rint _npi_trunc _npi_arctan")
def of_integers_in_a_file(d):
    drawn = in_symbol(d, [d.whole(*d.shape(), low=0, high=5, dtype=d.choice("int32", "int64"))], 1)
    document = json.loads(drawn.options["files"]["model-symbol.json"])
    document["attrs"] = {"mxnet_version": ["int", 20000], "is_np_shape": ["int", 1]}
    return drawn.using(files={"model-symbol.json": json.dumps(document)})


@draws("masked_softmax masked_log_softmax")
def masked_softmax(d):
    x = d.values(*d.shape())
    mask = d.rng.random([1 if d.flag(0.2) else size for size in x.shape]) < 0.7
    return call(x, mask, axis=d.maybe(d.axis(x.ndim)), temperature=d.maybe(0.5), normalize=d.maybe(False))


@draws("Concat")
def concat(d):
    return call(d.values(2, 3), d.values(2, 3), dim=d.maybe(None, 0, -1), num_args=2)


@draws("GroupNorm")
def group_norm(d):
    return call(d.smooth(2, 6, *d.ints(2, 2, 3)), d.values(6), d.values(6), num_groups=d.maybe(2, 3, 6))


@draws("multi_sum_sq")
def multi_sum_of_squares(d):
    return call(d.values(3), d.values(2, 2), num_arrays=2, scale=0.5).differentiating()


def typed_numbers(d, *patterns):
    kind = d.int(0, 2)
    numbers = {"int": (-3, 9), "uint": (2, 11), "double": (-0.5, 6.25)}
    attributes = {p.format(name): two[i] for i, p in enumerate(patterns) for name, two in numbers.items()}
    return attributes | {"value_type": kind, "dtype": d.choice("float32", "float64", "int64")}


@draws("_npi_full")
def full(d):
    return call(shape=d.shape(0), **typed_numbers(d, "{}_value"))


@draws("_npi_linspace")
def linspace(d):
    return call(num=d.int(1, 9), endpoint=d.maybe(False), **typed_numbers(d, "start_{}", "stop_{}"))


@draws("_npi_tri")
def tri(d):
    return call(N=d.int(1, 4), M=d.maybe(3), k=d.maybe(-1, 2), dtype=d.choice("float32", "int32"))


@draws("_npi_tril_indices")
def tril_indices(d):
    return call(n=d.int(2, 4), m=d.int(1, 4), k=d.maybe(-1, 2))


@draws("_npi_triu")
def triu(d):
    return call(d.values(*d.shape()), k=d.maybe(-1, 2))


@draws("_npi_repeats")
def repeats(d):
    x = d.values(*d.shape())
    return call(x, repeats=d.ints(d.choice(1, len(x)), 1, 3), axis=0).differentiating()


@draws("_npi_rollaxis")
def roll_axis(d):
    x = d.values(*d.shape())
    return call(x, axis=d.axis(x.ndim), start=d.maybe(d.int(-x.ndim, x.ndim)))


@draws("_contrib_dynamic_reshape")
def dynamic_reshape(d):
    return call(d.values(2, 3, 4), np.int32(d.choice([0, -1], [4, 0, 2], [-1], [6, 1, 0])))


@draws("_npi_advanced_indexing")
def advanced_indexing(d):
    rows = np.array([True, d.flag(), d.flag()]) if d.flag() else d.whole(*d.shape(1, 2), low=0, high=2)
    return call(d.values(3, *d.shape(0, 2)), rows)


@draws("_npi_advanced_indexing_multiple")
def advanced_indexing_multiple(d):
    """MXNet's gradient does not wrap a negative index."""
    places = d.whole(d.int(1, 3), *d.shape(1, 2), low=d.choice(0, -2), high=2)
    return call(d.values(3, 3, 4), places).differentiating(*[0][: int(places.min() >= 0)])


@draws("_npx_index_add _npx_index_update")
def index_write(d):
    count = d.int(1, 2)
    places = np.int32([d.rng.permutation(3)[:2] for _ in range(count)])
    places = places // 2 if d.op.endswith("add") else places
    return call(d.values(3, 3, 2), places, d.values(*d.broadcastable((2, *(3, 2)[count - 1 :]))))


@draws("_npi_fill_diagonal")
def fill_diagonal(d):
    x = d.values(*d.choice((d.int(1, 7), d.int(1, 3)), (3, 3, 3)))
    return call(x, val=d.choice((2.5,), (7.0, 8.0)), wrap=d.maybe(True)).differentiating().using(into=0)


@draws("_npi_kron")
def kronecker(d):
    return call(d.values(*d.shape(0, 3, 3)), d.values(*d.shape(0, 3, 3)))


@draws("_npi_cross")
def cross(d):
    axisa, axisb = d.axis(2), d.axis(2)
    a, b = (np.moveaxis(d.values(4, d.int(2, 3)), -1, axis) for axis in (axisa, axisb))
    return call(a, b, axisa=axisa, axisb=axisb, axisc=d.axis(2))


@draws("_npi_interp")
def interpolate(d):
    xp, x = np.sort(d.distinct(d.int(1, 5), dtype="float64")), d.values(*d.shape(), dtype="float64")
    fp = d.values(len(xp), dtype="float64")
    ends = {"left": d.maybe(9.0), "right": d.maybe(-9.0), "period": d.maybe(None, 1.7)}
    return call(xp, fp, x, **ends) if d.flag(0.8) else call(xp, fp, x_scalar=0.1, x_is_scalar=True, **ends)


@draws("_npi_qr")
def qr(d):
    return call(d.smooth(*d.shape(2, 3))).within(1e-3)


EPSILONS = {"finfoEps32": 1.19209e-07, "finfoEps64": 2.22045e-16}


@draws("_npi_matrix_rank _npi_matrix_rank_none_tol")
def matrix_rank(d):
    x = d.smooth(*d.shape(1, 3))
    x[..., : d.int(0, 1)] = 0
    return call(x, **EPSILONS) if d.op.endswith("tol") else call(x, d.smooth(low=0.1), hermitian=False)


@draws("_npi_lstsq")
def least_squares(d):
    a = d.smooth(*d.shape(2, 2))
    b = d.smooth(len(a), *d.shape(0, 1))
    return call(a, b, rcond=d.maybe(0.3), new_default=d.maybe(True), **EPSILONS).within(1e-3)


@draws("_contrib_sldwin_atten_score _contrib_sldwin_atten_context _contrib_sldwin_atten_mask_like")
def sliding_window(d):
    (batch, heads, features), steps, w, symmetric = d.ints(3, 1, 3), d.int(1, 7), d.int(1, 2), d.flag()
    score, x = d.values(batch, steps, heads, w + w * symmetric + 1), d.values(batch, steps, heads, features)
    dilation, lengths = (d.whole(n, low=1, high=m, dtype="int32") for n, m in ((heads, 3), (batch, steps)))
    inputs = {
        "score": (d.values(*x.shape), x, dilation),
        "context": (score, x, dilation),
        "like": (score, dilation, lengths),
    }
    return call(*inputs[d.op.rpartition("_")[2]], w=w, symmetric=symmetric)


@draws("_image_random_crop")
def placed_crop(d):
    image = d.values(*d.ints(d.int(0, 1), 1, 2), d.int(4, 9), d.int(5, 9), 3)
    places = {name: (d.choice(0.0, 0.5, 1.0),) * 2 for name in ("xrange", "yrange")}
    drawn = call(image, width=d.int(2, 4), height=d.int(2, 6), interp=d.maybe(0), **places)
    return drawn.differentiating().using(outputs=[0]).in_floats()


@draws("_sg_onednn_conv _sg_onednn_fully_connected")
def fused(d):
    op, attributes, shapes = {
        "conv": (
            "Convolution",
            {"kernel": (2, 2), "num_filter": 4, "no_bias": True},
            [(2, 3, 4, 5), (4, 3, 2, 2)],
        ),
        "connected": ("FullyConnected", {"num_hidden": 4, "no_bias": True}, [(2, 3), (4, 3)]),
    }[d.op.rpartition("_")[2]]
    body = subgraph(lambda s, *x: [s.op(op, *x, **attributes)], "a", "b")
    return in_symbol(d, [d.values(*shape) for shape in shapes], 1, [body]).differentiating()
