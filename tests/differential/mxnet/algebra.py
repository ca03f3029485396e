"""Products and linear algebra."""

import numpy as np

from differential.draw import ABSENT, call, drawer

draws = drawer("mxnet")


def swapped(x, wanted=True):
    return np.swapaxes(x, -1, -2).copy() if wanted else x


def batch(d):
    return d.shape(0, 2, largest=2)


def invertible(d, *leading, size=None):
    """Well conditioned, with rows in an order that needs pivoting."""
    size = size or d.int(1, 4)
    return d.smooth(*leading, size, size, low=-1, high=1) + 4 * d.rng.permutation(
        np.eye(size, dtype="float32")
    )


def dominant(d, *leading, size=None):
    size = size or d.int(1, 4)
    return d.smooth(*leading, size, size, low=-1, high=1) + np.diag(np.arange(size, dtype="float32") * 2 + 4)


@draws("dot")
def dot(d):
    first, last, inner = d.flag(), d.flag(), d.int(1, 3)
    a, b = d.values(*d.shape(1, 2), inner), d.values(inner, *d.shape(1, 2))
    if d.flag(0.2):
        return call(d.values(*d.shape(0, 1), inner), d.values(inner))
    a, b = np.moveaxis(a, -1, 0).copy() if first else a, np.moveaxis(b, 0, -1).copy() if last else b
    return call(a, b, transpose_a=first, transpose_b=last, forward_stype=d.maybe("default"))


@draws("batch_dot _linalg_gemm _linalg_gemm2")
def batched(d):
    leading, (rows, inner, columns) = d.shape(1, 2, largest=2), d.ints(3, 1, 3)
    options = {"transpose_a": d.flag(), "transpose_b": d.flag()}
    inputs = [swapped(d.values(*leading, rows, inner), options["transpose_a"])]
    inputs.append(swapped(d.values(*leading, inner, columns), options["transpose_b"]))
    if d.op == "batch_dot":
        return call(*inputs, **options, forward_stype=d.maybe("default"))
    if d.op.endswith("gemm"):
        inputs, options["beta"] = [*inputs, d.values(*leading, rows, columns)], d.maybe(0.5)
    axis = d.choice(-2, -2, 0)
    return call(*(np.moveaxis(x, -2, axis).copy() for x in inputs), alpha=d.maybe(2.0), axis=axis, **options)


@draws("_linalg_syrk")
def syrk(d):
    return call(d.values(*batch(d), 2, 3), transpose=d.maybe(True), alpha=d.maybe(2.0))


@draws("_npi_matmul _np_dot")
def matmul(d):
    return call(d.values(*(1, 2, 3)[d.int(0, 2) :]), d.values(*d.choice((3,), (3, 2), (2, 3, 2))))


@draws("_npi_tensordot")
def tensordot(d):
    first, second = d.choice(((1,), (0,)), ((2, 1), (1, 0)), ((), ()), ((-1,), (1,)))
    return call(d.values(2, 3, 4), d.values(3, 4, 1), a_axes_summed=first, b_axes_summed=second)


@draws("_npi_tensordot_int_axes")
def tensordot_last(d):
    return call(d.values(3, 2, 2), d.values(2, 2, 3), axes=d.int(0, 2))


@draws("_npi_einsum")
def einsum(d):
    equation = d.choice(
        "ij,jk", "ij,kj->ik", "ii", "ii->i", "ij->", "bij,bjk->bik", "...j,j", "i,j,k->kji", "ji"
    )
    terms = equation.partition("->")[0].replace("...", "ab").split(",")
    operands = (d.values(*[2] * len(term)) for term in terms)
    return call(*operands, subscripts=equation, optimize=d.maybe(1)).using(num_args=True)


@draws("diag _np_diagonal _np_trace")
def diagonal(d):
    x = d.values(*d.ints(d.int(1 if d.op == "diag" else 2, 3), 2, 4))
    axes = dict(zip(("axis1", "axis2"), d.axes(3, 2), strict=False)) if x.ndim == 3 else {}
    return call(x, **{"k" if d.op == "diag" else "offset": d.int(-1, 1)}, **axes)


@draws("_np_diag _np_diagflat _npi_tril")
def with_offset(d):
    return call(d.values(*d.ints(d.int(1, 2), 2, 3)), k=d.int(-1, 1))


@draws("_npi_diag_indices_from")
def diagonal_indices(d):
    return call(d.values(*[3] * d.int(2, 3)))


@draws("_linalg_extractdiag _linalg_extracttrian _linalg_makediag _linalg_maketrian")
def packed(d):
    x = d.values(*batch(d), *((3, 3) if "extract" in d.op else (d.choice(1, 3, 6),)))
    return call(x, offset=d.int(-1, 1), lower=d.flag() if "trian" in d.op else ABSENT)


@draws("_linalg_inverse _linalg_det _linalg_slogdet")
def general(d):
    return call(invertible(d, *batch(d)))


@draws("_linalg_potrf _npi_cholesky _linalg_syevd _linalg_sumlogdiag _npi_eigvalsh")
def symmetric(d):
    x = dominant(d, *batch(d))
    return call(x + swapped(x), UPLO=d.maybe("U") if d.op.endswith("sh") else ABSENT).within(1e-3)


@draws("_npi_eig _npi_eigvals _npi_eigh")
def eigenproblem(d):
    leading, size = batch(d), d.int(1, 6)
    if d.op.endswith("h"):
        return (
            call(dominant(d, *leading, size=size), UPLO=d.maybe("U"))
            .within(1e-3)
            .using(eigen=True)
            .in_floats()
        )
    basis = invertible(d, *leading, size=size)
    values = d.rng.permutation(size) - d.choice(0, size / 2 - 0.5)
    return call(np.float32(basis * values @ np.linalg.inv(basis))).within(1e-3).using(eigen=True).in_floats()


@draws("_npi_svd _npi_eig _npi_eigvals")
def of_no_rows(d):
    return call(d.smooth(*batch(d), 0, 2 * (d.op == "_npi_svd"))).differentiating()


@draws("_npi_svd")
def singular_values(d):
    return call(dominant(d, *batch(d))[..., : d.int(1, 4), :].copy()).within(1e-3)


@draws("_linalg_potri")
def cholesky_inverse(d):
    return call(np.tril(dominant(d, *batch(d))))


@draws("_linalg_trmm _linalg_trsm")
def triangular(d):
    leading, right = batch(d), d.flag()
    options = {"transpose": d.flag(), "rightside": right, "lower": d.flag(), "alpha": d.maybe(2.0)}
    return call(dominant(d, *leading, size=3), swapped(d.values(*leading, 3, 2), right), **options)


@draws("_npi_solve")
def solve(d):
    leading = batch(d)
    return call(invertible(d, *leading, size=3), d.values(*leading, 3, *d.shape(0, 1)))


@draws("_npi_tensorinv _npi_tensorsolve")
def tensor_equations(d):
    a = invertible(d, size=4).reshape(2, 2, 4)
    if d.op.endswith("inv"):
        return call(a, ind=2)
    return d.choice(call(a, d.values(2, 2)), call(np.moveaxis(a, 2, 0).copy(), d.values(2, 2), a_axes=(0,)))


@draws("_linalg_gelqf")
def lq(d):
    return call(invertible(d, *batch(d), size=4)[..., : d.int(1, 4), :].copy()).within(1e-3)


@draws("_npi_pinv _npi_pinv_scalar_rcond")
def pseudo_inverse(d):
    a = swapped(dominant(d, 2, size=4)[:, : d.int(1, 4)].copy(), d.flag())
    drawn = call(a, np.float32([1e-6, 0.7])) if d.op.endswith("pinv") else call(a, rcond=d.maybe(0.7))
    drawn.attributes["hermitian"] = d.flag()
    return drawn.differentiating().within(1e-3)


@draws("_npi_norm")
def norm(d):
    """The forms that mxnet.numpy.linalg.norm writes."""
    vector = {"axis": (d.axis(3),), "ord": d.choice(1, 2, 3, 0, -1), "flag": -1}
    order, flag = d.choice((2, 1), (2, 2), (2, 0), (-2, 0))
    options = d.choice(
        vector, {"axis": (1, 2), "ord": order, "flag": flag}, {"axis": None, "ord": 2, "flag": -2}
    )
    return call(dominant(d, 2, size=3)[:, :2].copy(), keepdims=d.flag(), **options).within(1e-3).in_floats()
