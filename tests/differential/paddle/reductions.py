"""Reductions, sorting, products and losses."""

import numpy as np

from differential.draw import ABSENT, call
from differential.paddle.spellings import draws

NEW = ("2.6",)


def reduced(d, x):
    axes = d.axes(x.ndim)
    if d.op in ("reduce_amax", "reduce_amin"):  # with reduce_all and an axis, these give stray memory
        drawn = call(x, axis=[axis % x.ndim for axis in axes], keepdim=d.flag())
        # So do their gradients, where the result is as large as the input.
        return drawn if any(x.shape[axis] > 1 for axis in axes) else drawn.differentiating()
    whole = d.flag(0.2)
    if d.era == "1.8" and (whole or len(axes) == x.ndim):
        # It reads past its buffers unless reduce_all and the axes agree.
        whole, axes = True, range(x.ndim)
    # So do 2.0 to 2.3.
    is_exact = len(axes) == x.ndim and not whole
    return call(x, axis=list(axes), keepdim=d.flag(), reduce_all=whole).using(exactly=is_exact)


@draws("sum max min amax amin prod", "reduce_sum reduce_max reduce_min reduce_amax reduce_amin reduce_prod")
def reduction(d):
    return reduced(d, d.values(*d.shape(largest=3)).astype(d.choice("float32", "float32", "int32", "int64")))


@draws("max min amax amin", "reduce_max reduce_min reduce_amax reduce_amin", NEW)
def tied(d):
    x = d.whole(3, 4, low=0, high=1, dtype="float32")
    return call(x, axis=(d.axis(2),), keepdim=d.flag())


@draws("sum nansum", "reduce_sum", NEW, dtypes=())
def to_another_type(d):
    return call(d.values(3, 4), axis=(d.axis(2),), dtype=d.choice("float64", "int64")).differentiating()


@draws("var std", eras=["3"])
def spread(d):
    return call(d.smooth(3, 4), axis=d.axes(2), keepdim=d.flag(), correction=d.choice(0.0, 1.0, 1.5))


@draws("mean logsumexp frobenius_norm", "reduce_mean logsumexp frobenius_norm")
@draws("nansum", eras=["3"])
def of_floats(d):
    return reduced(d, d.smooth(*d.ints(d.int(1, 3), 2, 3)))


@draws("all any", "reduce_all reduce_any")
def of_flags(d):
    return reduced(d, d.values(*d.shape(largest=2)) > 0)


@draws("mean_all l1_norm squared_l2_norm", "mean l1_norm squared_l2_norm")
def whole(d):
    return call(d.values(*d.shape()))


@draws("", "p_norm")
def p_norm(d):
    order, whole = d.choice(0.0, 1.0, 2.0, 3.0, np.inf), ABSENT if d.era == "1.8" else d.flag()
    return call(d.smooth(2, 3), porder=order, axis=d.axis(2), keepdim=d.flag(), asvector=whole)


@draws("dist")
def dist(d):
    return call(d.smooth(2, 3), d.smooth(3), p=d.choice(0.0, 1.0, 2.0, 3.0, np.inf))


@draws("reduce_as", eras=["3"])
def reduce_as(d):
    return call(d.values(2, 3, 4), d.values(*d.broadcastable((2, 3, 4)))).differentiating(0)


@draws("cumsum logcumsumexp cumprod")
def running(d):
    shape = d.ints(d.int(1, 3), 2, 5)
    axis, flags = d.axis(len(shape)), {"exclusive": d.flag(), "reverse": d.flag()}
    if d.op == "cumprod":
        return call(d.smooth(*shape), dim=axis, **(flags if d.era == "3" else {}))
    flatten = d.era != "1.8" and d.flag(0.2)
    drawn = call(d.values(*shape), axis=-1 if flatten else axis, flatten=flatten or ABSENT, **flags)
    return drawn.differentiating() if d.op == "logcumsumexp" and flags["exclusive"] else drawn


@draws("cummax cummin mode", eras=NEW)
def with_indices(d):
    shape = d.shape(1, 3, 5)
    x = d.whole(*shape, low=0, high=3).astype("float32")
    return call(x, axis=d.axis(len(shape)), keepdim=d.flag(), dtype=d.choice("int32", "int64")).using(
        outputs=[0, 1]
    )


@draws("argmax argmin", "arg_max arg_min")
def arg_extremum(d):
    shape = d.shape()
    new = {} if d.era == "1.8" else {"flatten": d.flag(0.2), "dtype": d.choice("int32", "int64")}
    return call(d.values(*shape), axis=d.axis(len(shape)), keepdims=d.flag(), **new).differentiating()


@draws("topk argsort kthvalue", "top_k top_k_v2 argsort kthvalue")
def ranked(d):
    shape = d.ints(d.int(1, 3), 3, 4)
    flags = {"largest": d.flag(), "descending": d.flag(), "keepdim": d.flag()}
    return call(d.distinct(*shape), k=d.int(1, 3), axis=d.axis(len(shape)), **flags).using(outputs=[0, 1])


@draws("median nanmedian", eras=["3"])
def median(d):
    x = d.distinct(3, 4)
    x[0, 0] = d.choice(9, np.nan)
    return call(x, axis=d.axes(2, 0), keepdim=d.flag(), mode=d.choice("avg", "min")).differentiating()


@draws("searchsorted", eras=NEW)
def searchsorted(d):
    edges = np.sort(d.values(*d.choice((5,), (2, 5))))
    return call(edges, d.values(2, 4), right=d.flag(), out_int32=d.flag()).differentiating()


@draws("unique", eras=NEW)
def unique(d):
    flags = dict.fromkeys(("return_index", "return_inverse", "return_counts", "is_sorted"), True)
    x = d.whole(4, 2, low=0, high=2)
    return call(x, axis=d.choice([], [0]), dtype="int64", **flags).using(outputs=[0, 1, 2, 3])


@draws("", "unique_with_counts")
def unique_with_counts(d):
    return call(d.whole(7, low=0, high=3), dtype="int32").using(outputs=[0, 1, 2])


@draws("unique_consecutive", eras=NEW)
def unique_consecutive(d):
    flags = {"return_inverse": True, "return_counts": True}
    return call(d.whole(5, 2, low=0, high=1), axis=d.choice([], [0]), dtype="int64", **flags).using(
        outputs=[0, 1, 2]
    )


@draws("bincount", eras=NEW)
def bincount(d):
    weights = d.values(6) if d.flag() else None
    return call(d.whole(6, low=0, high=4), weights, minlength=d.choice(0, 7)).differentiating()


@draws("histogram", eras=["3"])
def histogram(d):
    low, high = d.choice((0.0, 0.0), (-1.0, 2.0))
    return call(
        d.values(9),
        d.values(9, low=0.5) if d.flag() else None,
        bins=d.int(1, 4),
        min=low,
        max=high,
        density=d.flag(),
    ).differentiating()


@draws("accuracy")
def accuracy(d):
    return call(d.values(5, 2), d.whole(5, 2, low=0, high=3), d.whole(5, 1, low=0, high=3)).using(
        outputs=[0, 1, 2]
    )


@draws("matmul", "matmul matmul_v2")
def matmul(d):
    x, y = (d.values(*d.choice((3,), (3, 3), (2, 3, 3))) for _ in range(2))
    swaps = {"transpose_x": x.ndim > 1 and d.flag(), "transpose_y": y.ndim > 1 and d.flag()}
    return call(x, y, alpha=d.choice(1.0, 0.5), **swaps).using(in_program=True)


@draws("", "matmul")
def of_transposed_vectors(d):
    rows, columns, batch = d.int(1, 3), d.int(1, 3), d.choice((), (2,))
    x, y = d.choice(((rows,), (columns,)), ((rows,), (*batch, columns, 1)), ((*batch, 1, rows), (columns,)))
    return call(d.values(*x), d.values(*y), transpose_x=True, transpose_y=True).differentiating()


@draws("bmm dot kron cross")
def same_shapes(d):
    shape = {"bmm": (2, 3, 3), "dot": d.choice((3,), (2, 3))}.get(d.op, (2, 3))
    return call(d.values(*shape), d.values(*shape), axis=d.maybe(1, -1))


@draws("mv", eras=NEW)
def mv(d):
    return call(d.values(2, 3), d.values(3))


@draws("matmul_with_flatten", "mul")
def mul(d):
    split, y = d.choice((2, (2, 4)), (1, (6, 4)), (1, (6, 2, 2)), (1, (3, 2, 4)))
    drawn = call(d.values(2, 3, 2), d.values(*y), x_num_col_dims=split, y_num_col_dims=1 + (y[0] == 3))
    return drawn.using(in_program=True)


@draws("fc")
def fc(d):
    split = d.int(1, 2)
    inputs = d.values(2, 3, 2), d.values(6 if split == 1 else 2, 4), d.values(4)
    return call(*inputs, in_num_col_dims=split, activation_type=d.choice("", "relu")).using(in_program=True)


@draws("addmm")
def addmm(d):
    return call(d.values(d.choice(1, 2), 4), d.values(2, 3), d.values(3, 4), alpha=0.5, beta=2.0)


@draws("multi_dot", eras=NEW)
def multi_dot(d):
    return call([d.values(2, 3), d.values(3, 4), d.values(4, 2)])


@draws("einsum", eras=NEW)
def einsum(d):
    return call(
        [d.values(2, 3, 3), d.values(2, 3, 3)],
        equation=d.choice("bij,bjk->bik", "bij,bkj->ik", "...j,...j->..."),
    )


@draws("bilinear", "bilinear_tensor_product")
def bilinear(d):
    return call(d.values(2, 3), d.values(2, 4), d.values(2, 3, 4), d.values(1, 2))


@draws("", "cos_sim conv_shift", dtypes=())
def rows(d):
    return call(d.smooth(2, 3), d.smooth(2, 3))


@draws("", "fsp")
def fsp(d):
    return call(d.values(2, 3, 2, 2), d.values(2, 4, 2, 2))


def labels(d, *shape):
    return d.whole(*shape, low=0, high=1).astype("float32")


@draws("bce_loss log_loss hinge_loss huber_loss")
@draws("sigmoid_cross_entropy_with_logits")
def binary_loss(d):
    attributes = {"epsilon": 0.01, "delta": 0.5, "normalize": d.flag(), "ignore_index": d.choice(-100, 1)}
    return call(d.smooth(6, 1, low=0.05, high=0.95), labels(d, 6, 1), **attributes).differentiating(0)


@draws("", "modified_huber_loss smooth_l1_loss squared_l2_distance")
def second_output(d):
    weights = [d.smooth(6, 1), d.smooth(6, 1)] if d.flag() else []
    return call(d.smooth(6, 1), labels(d, 6, 1), *weights, sigma=2.0).differentiating(0).using(outputs=[1])


@draws("", "kldiv_loss")
def kldiv(d):
    return call(
        d.values(2, 3), d.values(2, 3), reduction=d.maybe("none", "sum", "batchmean")
    ).differentiating(0)


@draws("cross_entropy_with_softmax", "softmax_with_cross_entropy")
def softmax_loss(d):
    axis, soft = d.choice(-1, 1), d.flag()
    label = d.rng.dirichlet([1] * 3, (2, 3)).astype("float32") if soft else d.whole(2, 3, 1, low=0, high=2)
    label = np.moveaxis(label, -1, axis).copy()
    attributes = {"use_softmax": ABSENT if d.era == "1.8" else d.flag(0.7), "ignore_index": d.choice(-100, 1)}
    drawn = call(d.values(2, 3, 3, low=0.1), label, soft_label=soft, axis=axis, **attributes)
    return drawn.differentiating(0).using(outputs=[1])


@draws("", "cross_entropy cross_entropy2 bpr_loss")
def of_probabilities(d):
    return call(
        d.smooth(4, 3, low=0.1, high=0.9), d.whole(4, 1, low=0, high=2), ignore_index=d.choice(-100, 1)
    )


@draws("", "cross_entropy cross_entropy2")
def of_labels_without_a_last_axis(d):
    rows = d.shape(1, 2)
    return call(d.smooth(*rows, 3, low=0.1, high=0.9), d.whole(*rows, low=0, high=2))


@draws("", "cross_entropy")
def of_soft_labels(d):
    return call(*(d.smooth(4, 3, low=0.1, high=0.9) for _ in range(2)), soft_label=True).differentiating(0)


@draws("sigmoid_cross_entropy_with_logits", eras=NEW)
def weighted_positives(d):
    return call(d.smooth(2, 3), labels(d, 2, 3), d.smooth(2, 3, low=0.5), normalize=d.flag()).differentiating(
        0
    )


@draws("nll_loss")
def nll_loss(d):
    inputs = d.values(4, 3), d.whole(4, low=0, high=2), d.values(3, low=0.5) if d.flag() else None
    return call(
        *inputs, ignore_index=d.choice(-100, 1), reduction=d.choice("none", "mean", "sum")
    ).differentiating(0)


@draws("", "rank_loss")
def rank_loss(d):
    label, left, right = (d.choice((4,), (4, 1)) for _ in range(3))
    return call(labels(d, *label), d.values(*left), d.values(*right)).differentiating(1, 2)


@draws("", "margin_rank_loss")
def margin_rank_loss(d):
    inputs = d.smooth(4, 1), d.smooth(4, 1), labels(d, 4, 1) * 2 - 1
    return call(*inputs, margin=0.2).differentiating(0, 1).using(outputs=[1])


@draws("label_smooth")
def label_smooth(d):
    return call(d.values(2, 3), d.values(1, 3) if d.flag() else None, epsilon=0.1).differentiating(0)


@draws(
    "inverse det slogdet matrix_power cholesky",
    "inverse determinant slogdeterminant matrix_power cholesky",
    NEW,
)
def of_matrix(d):
    root = d.smooth(*d.shape(0, 1, 2), 3, 3)
    x = root @ np.swapaxes(root, -1, -2) + np.eye(3, dtype="float32") * 2
    return call(x, n=d.int(-2, 3), upper=d.flag()).within(1e-3)


@draws("slogdet_v2", eras=["3"])
def sign_and_logarithm(d):
    return call(d.smooth(2, 3, 3)).using(outputs=[0, 1]).differentiating().within(1e-3)


@draws("solve triangular_solve cholesky_solve", eras=NEW)
def systems(d):
    pair = [d.smooth(2, 3, 3) + np.eye(3, dtype="float32") * 5, d.smooth(2, 3, 2)]
    flags = {name: d.flag() for name in ("upper", "transpose", "unitriangular")}
    if d.op == "cholesky_solve":
        return call(*pair[::-1], **flags).differentiating(0).using(all_train=True).within(1e-3)
    drawn = call(*pair, **flags).within(1e-3)
    return drawn.differentiating(1) if drawn.attributes["unitriangular"] and d.op != "solve" else drawn
