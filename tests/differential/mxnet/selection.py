"""Indexing, sorting and reductions."""

import numpy as np

from differential.draw import ABSENT, call, drawer

draws = drawer("mxnet")


def index_dtype(d):
    return d.choice("float32", "int32")


def tensor(d, least_rank=1):
    return d.values(*d.shape(least_rank), dtype=d.choice("float32", "float32", "float64", "int32"))


@draws("take")
def take(d):
    x, mode = d.values(*d.shape(1, 3)), d.maybe("wrap", "raise")
    axis = d.axis(x.ndim)
    low, high = (0, x.shape[axis] - 1) if mode == "raise" else (-5, 6)
    indices = d.values(*d.shape(1, 2), low=low, high=high, dtype=index_dtype(d))
    return call(x, indices, axis=axis, mode=mode).differentiating(0)


@draws("pick")
def pick(d):
    x = d.values(*d.shape(1, 3))
    axis = d.axis(x.ndim)
    index = d.values(
        *x.sum(axis, keepdims=x.ndim == 1 or d.flag()).shape, low=-2, high=5, dtype=index_dtype(d)
    )
    return call(x, index, axis=axis, keepdims=d.maybe(True), mode=d.maybe("wrap")).differentiating(0)


@draws("batch_take")
def batch_take(d):
    return call(d.values(3, 4), d.whole(3, low=-1, high=5, dtype="int32"))


@draws("fill_element_0index")
def fill_element(d):
    return call(d.values(3, 4), d.values(3), d.whole(3, low=0, high=3, dtype="float32")).differentiating()


@draws("gather_nd")
def gather_nd(d):
    indices = d.whole(d.int(1, 3), *d.shape(1, 2), low=d.choice(0, -3), high=2, dtype=index_dtype(d))
    drawn = call(d.values(3, 3, 3), indices)
    # MXNet's gradient writes out of bounds for a negative index.
    return drawn.differentiating(0) if indices.min() >= 0 else drawn.differentiating()


@draws("scatter_nd")
def scatter_nd(d):
    count = d.int(1, 2)
    indices = np.array([d.rng.permutation(3)[:2] for _ in range(count)], index_dtype(d))
    return call(d.values(2, *(3, 2)[count - 1 :]), indices, shape=(3, 3, 2)).differentiating(0)


@draws("_contrib_index_copy")
def index_copy(d):
    return call(d.values(4, 2), d.rng.permutation(4)[:2], d.values(2, 2))


@draws("one_hot")
def one_hot(d):
    indices = d.values(*d.shape(1, 2), low=-2, high=5, dtype=index_dtype(d))
    return call(indices, depth=4, on_value=d.maybe(2.5), off_value=d.maybe(-1.0), dtype=d.maybe("int32"))


@draws("where")
def where(d):
    shape = d.shape()
    condition = d.whole(*shape[: d.choice(1, 4)], low=-1, high=1, dtype=index_dtype(d))
    return call(condition, d.values(*shape), d.values(*shape))


@draws("_npi_where _npi_where_lscalar _npi_where_rscalar _npi_where_scalar2")
def numpy_where(d):
    shape = d.shape()
    condition = d.whole(*d.broadcastable(shape), low=0, high=1, dtype=d.choice("bool", "float32"))
    if d.op.endswith("2"):
        return call(condition, x=1.5, y=-2.0)
    if d.op.endswith("scalar"):
        return call(condition, d.values(*d.broadcastable(shape)), scalar=1.5)
    return call(condition, d.values(*d.broadcastable(shape)), d.values(*d.broadcastable(shape)))


@draws("_contrib_boolean_mask")
def boolean_mask(d):
    return call(
        d.values(4, 2), np.append(d.whole(3, low=0, high=1), 1).astype(index_dtype(d)), axis=d.maybe(0)
    ).differentiating(0)


@draws("_npx_nonzero")
def nonzero(d):
    return call(d.whole(*d.shape(), low=-1, high=1, dtype=index_dtype(d))).differentiating()


@draws("_contrib_index_array")
def index_array(d):
    x = tensor(d)
    return call(x, axes=d.maybe(d.axes(x.ndim))) if d.flag(0.8) else call(d.values())


@draws("_ravel_multi_index")
def ravel(d):
    return call(d.whole(3, 4, low=0, high=2, dtype=index_dtype(d)), shape=(d.choice(3, -1), 4, 5))


@draws("_unravel_index")
def unravel(d):
    return call(d.whole(d.int(1, 4), low=0, high=59, dtype=index_dtype(d)), shape=(3, 4, 5))


@draws("argmax argmin _npi_argmax _npi_argmin")
def search(d):
    x = tensor(d)
    return call(x, axis=d.maybe(d.axis(x.ndim), d.axis(x.ndim)), keepdims=d.maybe(True))


@draws("argmax_channel")
def argmax_channel(d):
    return call(d.values(*d.shape(2)))


@draws("topk sort argsort")
def order(d):
    """Ties come only in short rows, where MXNet's sort is stable."""
    shape = d.shape()
    axis = d.choice(None, *[d.axis(len(shape))] * 3)
    x = d.distinct(*shape) if axis is None else d.values(*shape)
    options = {"axis": axis, "is_ascend": d.maybe(True, False)}
    if d.op == "topk":
        kind = d.maybe("value", "both", "mask")
        options |= {"k": d.int(0, x.size if axis is None else shape[axis]), "ret_typ": kind}
    drawn = call(x, **options, dtype=ABSENT if d.op == "sort" else d.maybe("int32"))
    return drawn.in_floats() if axis is None else drawn


@draws("topk argsort")
def order_of_long_rows(d):
    x = np.float32([d.rng.permutation(d.int(17, 90))] * d.int(1, 2))
    options = {"k": d.choice(1, 2, 5, 17), "ret_typ": "both"} if d.op == "topk" else {}
    return call(x, is_ascend=d.flag(), **options)


@draws("_npi_unique")
def unique(d):
    options = {f"return_{name}": d.flag() for name in ("index", "inverse", "counts")}
    return call(
        d.whole(4, 2, low=0, high=2, dtype="float32"), axis=d.maybe(0, -1), **options
    ).differentiating()


@draws("sum mean prod max min nansum nanprod")
def reduction(d):
    x = tensor(d)
    if d.op.startswith("nan"):
        x = np.where(d.rng.random(x.shape) < 0.3, np.nan, x).astype("float32")
    x = np.clip(x, -2, 2) if "prod" in d.op else x
    axis = d.maybe((), d.axis(x.ndim), d.axes(x.ndim), d.axes(x.ndim))
    return call(x, axis=axis, keepdims=d.maybe(True), exclude=d.maybe(True))


@draws("_np_sum _np_prod _np_max _np_min _npi_mean _np_all _np_any")
def numpy_reduction(d):
    x = tensor(d, 0)
    x = np.asarray(np.clip(x, -2, 2), "float32" if d.op.endswith(("max", "min")) else x.dtype)
    options = {"axis": d.maybe(d.axes(x.ndim)) if x.ndim else ABSENT, "keepdims": d.maybe(True)}
    if not d.op.endswith(("max", "min", "all", "any")):
        options |= {"dtype": d.maybe(ABSENT, ABSENT, "float64", "float32", "int32")}
    if not d.op.endswith(("all", "any")):
        options |= {"initial": d.maybe(None)}
    return call(x, **options)


@draws("_npi_var _npi_std")
def spread(d):
    x = d.smooth(*d.ints(d.int(1, 3), 2, 3))
    options = {"axis": d.maybe(d.axes(x.ndim)), "keepdims": d.maybe(True), "ddof": d.maybe(1)}
    return call(x, **options, dtype=d.maybe("float32", "float64")).within(1e-4).in_floats()


@draws("norm")
def norm(d):
    x = d.values(*d.shape(), dtype=d.choice("float32", "float64"))
    options = {"keepdims": d.maybe(True), "out_dtype": d.maybe(x.dtype.name)}
    return call(x, ord=d.maybe(1), axis=d.maybe(d.axis(x.ndim), d.axes(x.ndim)), **options)


@draws("moments")
def moments(d):
    x = d.values(*d.shape())
    return call(x, axes=d.axes(x.ndim, negative=False), keepdims=d.maybe(True))


@draws("_np_cumsum")
def cumsum(d):
    x = tensor(d) if d.flag(0.7) else d.whole(2, 5, low=0, high=120, dtype=d.choice("int8", "uint8"))
    return call(x, axis=d.maybe(d.int(0, x.ndim - 1)), dtype=d.maybe("float64"))


@draws("multi_all_finite multi_sum_sq")
def of_several(d):
    return call(
        d.values(2, 3), d.values(4), num_arrays=2, init_output=d.maybe(True) if "finite" in d.op else ABSENT
    ).differentiating()


@draws("_npi_average")
def average(d):
    x, axis, weighted = d.values(2, 3, 2), d.maybe(1), d.flag()
    weights = [d.smooth(*(x.shape if axis is ABSENT or d.flag() else (3,)), low=0.5)] * weighted
    return call(x, *weights, axis=axis, weighted=weighted, returned=d.flag()).in_floats()


@draws("_npi_percentile")
def percentile(d):
    x, q = d.values(*d.shape(1, 3)), [d.smooth(*d.shape(0, 1), low=0, high=100)][: d.int(0, 1)]
    options = {"axis": d.maybe(d.axes(x.ndim, negative=False)), "keepdims": d.maybe(True)}
    method = d.maybe("lower", "higher", "midpoint", "nearest")
    return call(
        x, *q, q_scalar=None if q else d.choice(0.0, 50.0, 30.0, 100.0), interpolation=method, **options
    )


@draws("_npi_bincount")
def bincount(d):
    weights = [d.values(6)][: d.int(0, 1)]
    return call(
        d.whole(6, low=0, high=4), *weights, has_weights=bool(weights), minlength=d.maybe(7)
    ).differentiating()


@draws("_histogram")
def histogram(d):
    x = d.values(3, 4)
    return d.choice(
        call(x, bin_cnt=d.int(1, 4), range=(d.choice(-2.0, 0.0), 2.0)).in_floats(),
        call(x, np.float32([-2, -0.5, 0, 2.5])),
    )


@draws(" ".join(f"_random_pdf_{name}" for name in ("uniform", "normal", "gamma", "exponential", "poisson")))
@draws("_random_pdf_negative_binomial _random_pdf_generalized_negative_binomial _random_pdf_dirichlet")
def density(d):
    if d.op.endswith("dirichlet"):
        return call(d.smooth(2, 2, 3, low=0.1, high=0.6), d.smooth(2, 3, low=0.5), is_log=d.flag())
    parameters = [d.smooth(2, low=0.1, high=0.4), d.smooth(2, low=0.5, high=0.9)]
    count = 1 if d.op.endswith(("exponential", "poisson")) else 2
    return call(d.smooth(2, 3, low=0.5), *parameters[:count], is_log=d.flag())
