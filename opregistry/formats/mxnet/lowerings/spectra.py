"""Eigenvalues and singular values."""

from __future__ import annotations

from typing import Literal

import numpy as np

from opregistry.errors import Error
from opregistry.formats.mxnet.conventions import require_rank, truth
from opregistry.formats.mxnet.framework import mxnet
from opregistry.graph import Builder, DType, Value, checks, control_flow, training
from opregistry.recipes import linalg
from opregistry.recipes.linalg import transposed

_LOOP = "a Loop"
# Relative to the largest element: what counts as 0 below the diagonal, and as a gap between eigenvalues.
_NEGLIGIBLE = 1e-14
_STEPS_FOR_EACH_VALUE = 60


def _operand(g: Builder, a: Value) -> Value:
    """NumPy mode's eigenproblems take integers as float64, and have no gradient."""
    return training.stop_gradient(g, a if a.is_float else g.cast(a, DType.DOUBLE))


def _leading_signs(g: Builder, x: Value, axis: int) -> Value:
    """The sign of the largest element along an axis."""
    return g.Sign(g.GatherElements(x, g.ArgMax(g.Abs(x), axis=axis), axis=axis))


@mxnet.op("_linalg_syevd", onnx=_LOOP, torch="torch.linalg.eigh", outputs=["U", "L"])
def symmetric_eigen(g: Builder, A: Value) -> list[Value]:
    """The eigenvectors come first, as rows, each with its largest element positive."""
    return linalg.symmetric_eigen(g, linalg.mirrored(g, A))[::-1]


@mxnet.op("_npi_eigh", onnx=_LOOP, torch="torch.linalg.eigh", outputs=["w", "v"])
def numpy_symmetric_eigen(g: Builder, A: Value, *, UPLO: Literal["L", "U"] = "L") -> list[Value]:
    """Each column of v has its largest element positive, where MXNet left the sign to LAPACK.

    It has no gradient.
    """
    values, rows = linalg.symmetric_eigen(g, linalg.mirrored(g, _operand(g, A), UPLO == "L"))
    return [values, transposed(g, rows)]


@mxnet.op("_npi_eigvalsh", onnx=_LOOP, torch="torch.linalg.eigvalsh")
def symmetric_eigenvalues(g: Builder, A: Value, *, UPLO: Literal["L", "U"] = "L") -> Value:
    """It has no gradient."""
    return numpy_symmetric_eigen(g, A, UPLO=UPLO)[0]


@mxnet.op("_npi_svd", onnx=_LOOP, torch="torch.linalg.svd", outputs=["UT", "L", "V"])
def singular_value_decomposition(g: Builder, A: Value) -> list[Value]:
    """A = UT diag(L) V, for no more rows than columns. Each row of V has its largest element positive."""
    if A.rank < 2 or g.static_size(A, -2) > g.static_size(A, -1):
        raise Error(f"it takes matrices with no more rows than columns, got {A}")
    if not g.static_size(A, -2):
        return [g.slice(A, -1, 0, 0), g.sum(A, [-1]), A]
    left, values, right = linalg.svd(g, A)
    signs = _leading_signs(g, right, -1)
    return [left * transposed(g, signs), values, right * signs]


def _singular_values(g: Builder, a: Value) -> Value:
    return linalg.svd(g, _operand(g, a))[1]


def _count_above(g: Builder, values: Value, bound: Value) -> Value:
    return g.sum(g.cast(values > g.cast(bound, values.dtype), DType.INT64), [-1])


def _rank_of_vector(g: Builder, x: Value) -> Value:
    """MXNet gives 0 if any element is 0."""
    return g.min(g.cast(truth(g, x), DType.INT64))


@mxnet.op("_npi_matrix_rank", onnx=_LOOP, torch="torch.linalg.matrix_rank", ignore=["hermitian"])
def matrix_rank(g: Builder, M: Value, tol: Value) -> Value:
    if M.rank < 2:
        return _rank_of_vector(g, M)
    return _count_above(g, _singular_values(g, M), g.unsqueeze(tol, [-1]))


@mxnet.op("_npi_matrix_rank_none_tol", onnx=_LOOP, torch="torch.linalg.matrix_rank", ignore=["hermitian"])
def matrix_rank_by_precision(
    g: Builder, M: Value, *, finfoEps32: float = 0.0, finfoEps64: float = 0.0
) -> Value:
    """The tolerance is the largest singular value, times the longer side, times the dtype's epsilon."""
    if M.rank < 2:
        return _rank_of_vector(g, M)
    values, epsilon = _singular_values(g, M), finfoEps32 if M.dtype == DType.FLOAT else finfoEps64
    longer = max(g.static_size(M, -2), g.static_size(M, -1))
    return _count_above(g, values, g.slice(values, -1, 0, 1) * (longer * epsilon))


@mxnet.op("_npi_lstsq", onnx=_LOOP, torch="torch.linalg.lstsq", outputs=["x", "residuals", "rank", "s"])
def least_squares(
    g: Builder,
    A: Value,
    B: Value,
    *,
    rcond: float = -1.0,
    finfoEps32: float = 0.0,
    finfoEps64: float = 0.0,
    new_default: bool = False,
) -> list[Value]:
    """There are residuals only for a tall matrix of full rank. It has no gradient."""
    require_rank(A, 2)
    require_rank(B, 1, 2)
    dtype = DType.FLOAT if A.dtype == B.dtype == DType.FLOAT else DType.DOUBLE
    a, b = (g.cast(_operand(g, each), dtype) for each in (A, B if B.rank == 2 else g.unsqueeze(B, [1])))
    rows, columns = g.static_shape(a)
    if new_default:
        rcond = (finfoEps32 if A.dtype == DType.FLOAT else finfoEps64) * max(rows, columns)
    cutoff = rcond if 0 < rcond < 1 else float(np.finfo(dtype.numpy()).eps) / 2
    x, values = linalg.pseudo_inverse(g, a, g.const(cutoff, DType.DOUBLE)) @ b, _singular_values(g, a)
    rank = _count_above(g, values, g.slice(values, 0, 0, 1) * cutoff)
    count = g.cast(g.Equal(rank, columns), DType.INT64) * g.size(b, 1) * int(rows > columns)
    residuals = g.slice(g.sum((a @ x - b) ** 2, [0]), 0, 0, count)
    return [x if B.rank == 2 else g.squeeze(x, [1]), residuals, rank, values]


@mxnet.op("_npi_eig", onnx=_LOOP, torch="torch.linalg.eig", outputs=["w", "v"])
def eigen(g: Builder, A: Value) -> list[Value]:
    """Eigenvalues rise, and each column of v has its largest element positive. MXNet left both to LAPACK.

    Complex eigenvalues are an error. It has no gradient.
    """
    a = _operand(g, A)
    if a.rank < 2 or g.static_size(a, -2) != g.static_size(a, -1):
        raise Error(f"it takes square matrices, got {a}")
    if not g.static_size(a, -1):
        return [g.sum(a, [-1]), a]
    wide = g.cast(a, DType.DOUBLE)
    tiny = g.Max(g.max(g.Abs(wide), [-2, -1], keepdims=True), 1e-100) * _NEGLIGIBLE
    triangular, basis, found = _schur(g, wide, tiny)
    vectors = basis @ _triangular_vectors(g, triangular, tiny)
    vectors = vectors * _leading_signs(g, vectors, -2) / g.Sqrt(g.sum(vectors * vectors, [-2], keepdims=True))
    values, order = g.ops("TopK", 2, linalg.diagonal(g, triangular), [g.size(a, -1)], largest=0)
    vectors = g.GatherElements(vectors, g.Expand(g.unsqueeze(order, [-2]), g.Shape(a)), axis=-1)
    results = (
        checks.require(g, each, found, "a matrix has complex eigenvalues") for each in (values, vectors)
    )
    return [g.cast(each, a.dtype) for each in results]


@mxnet.op("_npi_eigvals", onnx=_LOOP, torch="torch.linalg.eigvals")
def eigenvalues(g: Builder, A: Value) -> Value:
    """They rise, where MXNet left the order to LAPACK. Complex ones are an error. It has no gradient."""
    return eigen(g, A)[0]


def _schur(g: Builder, a: Value, tiny: Value) -> tuple[Value, Value, Value]:
    """a = q @ t @ q' with t upper triangular, by shifted QR steps. Gives t, q and whether they were found."""
    size = g.static_size(a, -1)
    columns = g.Range(0, size, 1)
    rows, identity = g.unsqueeze(columns, [1]), linalg.identity_like(g, a)

    def total(x: Value, where: Value) -> Value:
        return g.sum(g.Where(where, x, 0), [-2, -1], keepdims=True)

    def last_open_row(t: Value) -> Value:
        """The last with anything left of its diagonal, or 0."""
        return g.max(g.Where((columns < rows) & (g.Abs(t) > tiny), rows, 0), [-2, -1], keepdims=True)

    def step(count: Value, t: Value, q: Value) -> list[Value]:
        last = last_open_row(t)
        in_row, in_column = g.Equal(rows, last), g.Equal(columns, last)
        # Wilkinson's shift, in the plane of the last axis and the rest of its row.
        tail = g.sum(g.Where(in_row & (columns < last), t, 0), [-2], keepdims=True)
        corner, coupling = total(t, in_row & in_column), g.sum(g.Where(in_column, tail @ t, 0), [-1], True)
        square = g.Max(tail @ transposed(g, tail), 1e-300)
        half_gap = (tail @ t @ transposed(g, tail) / square - corner) / 2
        root = g.Sqrt(g.Abs(half_gap * half_gap + coupling))
        shift = corner + half_gap - g.Where(half_gap < 0, -root, root)
        turn, _ = linalg.qr(g, g.Where((rows <= last) & (columns <= last), t - shift * identity, identity))
        t, q = (g.reshape(each @ turn, g.Shape(a)) for each in (transposed(g, turn) @ t, q))
        t = g.Where((columns < rows) & (rows > last), 0, t)
        return [g.max(last_open_row(t)) > 0, t, q]

    most = size * _STEPS_FOR_EACH_VALUE
    t, q = control_flow.loop(g, step, [a, identity], count=most, condition=g.max(last_open_row(a)) > 0)
    return t, q, g.Equal(last_open_row(t), 0)


def _triangular_vectors(g: Builder, t: Value, tiny: Value) -> Value:
    """The eigenvectors of an upper triangular matrix as columns, by back substitution."""
    size = g.static_size(t, -1)
    columns, values = g.Range(0, size, 1), linalg.diagonal(g, t)
    gaps = g.unsqueeze(values, [-2]) - g.unsqueeze(values, [-1])
    gaps, above = g.Where(g.Abs(gaps) < tiny, tiny, gaps), linalg.triangle(g, t, lower=False, offset=1)

    def step(count: Value, x: Value) -> list[Value]:
        row = size - 1 - count
        return [g.Where(g.Equal(g.unsqueeze(columns, [1]), row) & (columns > row), above @ x / gaps, x)]

    return control_flow.loop(g, step, [linalg.identity_like(g, t)], count=size)[0]
