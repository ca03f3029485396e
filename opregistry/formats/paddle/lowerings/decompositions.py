"""Matrix decompositions, and what is computed from them."""

from __future__ import annotations

from typing import Literal

import numpy as np

from opregistry.formats.paddle.common import indices
from opregistry.formats.paddle.framework import op
from opregistry.formats.paddle.lowerings.linalg import L, triangular_solve
from opregistry.formats.paddle.operands import Scalar
from opregistry.formats.paddle.releases import Behaviour
from opregistry.graph import Builder, DType, Value, control_flow, training
from opregistry.recipes import linalg


@op("eigh UPLO=uplo", "eigh UPLO=uplo", onnx="Loop", torch=L + "eigh")
def eigh(g: Builder, x: Value, *, uplo: Literal["L", "U"] = "L") -> tuple[Value, Value]:
    """The sign of an eigenvector is not LAPACK's: its largest element is positive."""
    values, vectors = linalg.symmetric_eigen(g, linalg.mirrored(g, x, lower=uplo == "L"))
    return values, linalg.transposed(g, vectors)


@op("svd", "svd", onnx="Loop", torch=L + "svd")
def svd(g: Builder, x: Value, *, full_matrices: bool = False) -> tuple[Value, ...]:
    """The signs of a pair of singular vectors are not LAPACK's, nor is the basis of a null space."""
    return tuple(linalg.svd(g, x, full_matrices))


@op("svdvals", "svdvals", onnx="Loop", torch=L + "svdvals")
def svdvals(g: Builder, x: Value) -> Value:
    return linalg.svd(g, x)[1]


@op("qr", "qr", onnx="Loop", torch=L + "qr")
def qr(g: Builder, x: Value, *, mode: Literal["reduced", "complete", "r"] = "reduced") -> tuple[Value, Value]:
    q, r = linalg.qr(g, x, complete=mode == "complete")
    return g.full([0], 0, x.dtype) if mode == "r" else q, r


@op("lu", "lu pivots=pivot", onnx="Loop", torch=L + "lu_factor")
def lu(g: Builder, x: Value, *, pivot: Literal[True] = True, behaviour: Behaviour) -> tuple[Value, ...]:
    """Rows count from 1. The last result is the first row whose pivot is 0, or else 0."""
    packed, exchanges = linalg.lu(g, x)
    vanishes = g.cast(g.Equal(linalg.diagonal(g, packed), 0), DType.INT32)
    first = g.cast(g.ArgMax(vanishes, axis=-1, keepdims=0) + 1, DType.INT32) * g.max(vanishes, [-1])
    if x.rank == 2 and not behaviour.lu_status_may_be_0d:
        first = g.unsqueeze(first, [0])
    return packed, g.cast(exchanges + 1, DType.INT32), first


def _row_order(g: Builder, packed: Value, pivots: Value) -> Value:
    """Row i of L @ U is this row of the matrix."""
    rows = indices(g, g.size(packed, -2))

    def step(k: Value, order: Value) -> list[Value]:
        other = g.cast(g.slice(pivots, -1, k, k + 1), DType.INT64) - 1
        exchange = g.Where(g.Equal(rows, k), other, g.Where(g.Equal(rows, other), k, rows))
        return [g.reshape(g.GatherElements(order, exchange, axis=-1), g.Shape(order))]

    start = g.Expand(rows, g.vector(g.sizes(packed)[:-1]))
    return control_flow.loop(g, step, [start], count=g.size(pivots, -1))[0]


@op("lu_unpack y=pivots", "lu_unpack", onnx="Loop, Trilu", torch="torch.lu_unpack")
def lu_unpack(
    g: Builder, x: Value, pivots: Value, *, unpack_ludata: bool = True, unpack_pivots: bool = True
) -> tuple[Value, ...]:
    """All three are computed, whatever the attributes ask for."""
    rows, width = g.size(x, -2), g.size(pivots, -1)
    permutation = g.Equal(g.unsqueeze(indices(g, rows), [1]), g.unsqueeze(_row_order(g, x, pivots), [-2]))
    below = linalg.triangle(g, g.slice(x, -1, 0, width), True, -1)
    lower = below + g.cast(linalg.is_diagonal(g, rows, width), x.dtype)
    return g.cast(permutation, x.dtype), lower, linalg.triangle(g, g.slice(x, -2, 0, width), False)


@op("lu_solve", "lu_solve", onnx="Loop", torch=L + "lu_solve")
def lu_solve(g: Builder, b: Value, lu: Value, pivots: Value, *, trans: Literal["N", "T", "C"]) -> Value:
    permutation, lower, upper = lu_unpack(g, lu, pivots)
    if trans == "N":
        halfway = triangular_solve(g, lower, linalg.transposed(g, permutation) @ b, upper=False)
        return triangular_solve(g, upper, halfway)
    halfway = triangular_solve(g, upper, b, transpose=True)
    return permutation @ triangular_solve(g, lower, halfway, upper=False, transpose=True)


def _spectrum(g: Builder, x: Value, hermitian: bool) -> Value:
    x = training.stop_gradient(g, x)
    return g.Abs(eigh(g, x)[0]) if hermitian else svdvals(g, x)


def _default_share(g: Builder, x: Value) -> float:
    return float(np.finfo(x.dtype.numpy()).eps) * max(g.static_size(x, -2), g.static_size(x, -1))


def _rank(g: Builder, values: Value, absolute: Scalar, relative: Scalar) -> Value:
    bound = g.Max(g.cast(absolute, values.dtype), g.max(values, [-1]) * g.cast(relative, values.dtype))
    return g.sum(g.cast(values > g.unsqueeze(bound, [-1]), DType.INT64), [-1])


@op(
    "matrix_rank, matrix_rank_tol atol_tensor=tolerances",
    "matrix_rank TolTensor=tolerances",
    onnx="Loop",
    torch=L + "matrix_rank",
)
def matrix_rank(
    g: Builder,
    x: Value,
    tolerances: Value | None,
    *,
    tol: float = 0.0,
    use_default_tol: bool = True,
    hermitian: bool = False,
    behaviour: Behaviour,
) -> Value:
    """The result is int32 before Paddle 3.1."""
    absolute = tolerances if tolerances is not None else 0 if use_default_tol else tol
    rank = _rank(g, _spectrum(g, x, hermitian), absolute, _default_share(g, x) * use_default_tol)
    return rank if behaviour.matrix_rank_is_int64 else g.cast(rank, DType.INT32)


@op("matrix_rank_atol_rtol", "matrix_rank_atol_rtol", onnx="Loop", torch=L + "matrix_rank")
def matrix_rank_atol_rtol(
    g: Builder, x: Value, atol: Value, rtol: Value | None, *, hermitian: bool = False, behaviour: Behaviour
) -> Value:
    if rtol is None:
        rtol = g.cast(g.Equal(atol, 0), x.dtype) * _default_share(g, x)
    rank = _rank(g, _spectrum(g, x, hermitian), atol, rtol)
    return rank if behaviour.matrix_rank_is_int64 else g.cast(rank, DType.INT32)


@op("lstsq", "lstsq", onnx="Loop", torch=L + "lstsq")
def lstsq(
    g: Builder,
    x: Value,
    y: Value,
    *,
    rcond: Scalar = 0.0,
    driver: Literal["gels", "gelsy", "gelsd", "gelss"] = "gels",
) -> tuple[Value | None, ...]:
    """The solution of least norm. The residuals, whose shape depends on the rank, are not supported."""
    u, values, vh = linalg.svd(g, x)
    share = g.cast(0 if driver == "gels" else rcond, x.dtype)
    share = g.Where(share < 0, float(np.finfo(x.dtype.numpy()).eps), share)
    kept = values > g.max(values, [-1], keepdims=True) * share
    inverted = g.unsqueeze(g.Where(kept, 1 / g.Where(kept, values, 1), 0), [-1])
    solution = linalg.transposed(g, vh) @ (inverted * (linalg.transposed(g, u) @ y))
    rank = None if driver == "gels" else g.sum(g.cast(kept, DType.INT32), [-1])
    return solution, None, rank, values if driver in ("gelsd", "gelss") else None
