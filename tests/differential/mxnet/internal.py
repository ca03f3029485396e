"""Operators that MXNet's own Python code calls, often on an array that they change in place."""

import numpy as np

from differential.draw import call, drawer

draws = drawer("mxnet")


@draws("_scatter_set_nd")
def scatter_set_nd(d):
    count = d.int(1, 2)
    indices = np.array([d.rng.permutation(3)[:2] for _ in range(count)], d.choice("float32", "int32"))
    drawn = call(d.values(3, 3, 2), d.values(2, *(3, 2)[count - 1 :]), indices, shape=(3, 3, 2))
    return drawn.differentiating().using(into=0)


@draws("_npi_boolean_mask_assign_scalar _npi_boolean_mask_assign_tensor")
def mask_assign(d):
    x = d.values(*d.shape(2, 3))
    axis = d.int(0, x.ndim - 1)
    mask = d.rng.random(x.shape[axis : d.int(axis + 1, x.ndim)]) < 0.6
    if d.op.endswith("scalar"):
        return call(x, mask, value=2.5, start_axis=axis).differentiating().using(into=0)
    values = d.values(*x.shape[:axis], mask.sum(), *x.shape[axis + mask.ndim :])
    return call(x, mask, values, start_axis=axis).differentiating().using(into=0)


@draws("_onehot_encode")
def one_hot_encode(d):
    return call(d.whole(3, low=0, high=3, dtype="float32"), d.values(3, 4)).differentiating().using(into=1)


@draws("_copyto")
def copy_to(d):
    return call(d.values(*d.shape())).differentiating().using(into="new")


@draws("_square_sum")
def square_sum(d):
    axis = d.int(0, 1)
    drawn = call(d.values(3, 4), axis=axis, keepdims=axis and d.flag(), exclude=d.maybe(False))
    return drawn.differentiating().using(sparse=[0])


@draws("IdentityAttachKLSparseReg")
def attach_sparseness_penalty(d):
    return call(
        d.smooth(2, 3, low=0.1, high=0.9),
        d.smooth(3, low=0.1, high=0.9),
        sparseness_target=d.maybe(0.3),
        penalty=d.maybe(0.1),
        momentum=d.maybe(0.5),
    ).differentiating(0)


@draws("_npx_constraint_check")
def constraint_check(d):
    return call(np.ones(d.shape(0), bool), msg=d.maybe("violated"))


@draws("cast_storage")
def cast_storage(d):
    return call(d.values(3, 4), stype=d.choice("default", "csr", "row_sparse")).differentiating()


@draws("_sparse_retain")
def sparse_retain(d):
    rows = np.sort(d.rng.permutation(5)[: d.int(1, 4)])
    return call(d.values(5, 2), rows).using(sparse=[0]).differentiating()
