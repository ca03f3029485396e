"""Diagonals, triangles, inverses and factorisations."""

from __future__ import annotations

import math
from typing import Literal

import numpy as np

from opregistry.errors import Error
from opregistry.formats.mxnet.conventions import at_least_1d, floats_only, raveled, require_rank
from opregistry.formats.mxnet.framework import mxnet
from opregistry.formats.mxnet.lowerings.products import scaled
from opregistry.formats.mxnet.lowerings.reductions import reduced_axes
from opregistry.graph import Builder, DType, Floats, Ints, Value, training
from opregistry.io import limits
from opregistry.recipes import linalg
from opregistry.recipes.linalg import transposed

_LOOP = "a Loop"


def _to_the_end(g: Builder, x: Value, first: int, second: int) -> Value:
    pair = [g.axis(x, first), g.axis(x, second)]
    if pair[0] == pair[1]:
        raise Error("the two axes must differ")
    return g.transpose(x, [*(axis for axis in range(x.rank) if axis not in pair), *pair])


@mxnet.op("_np_diagonal", "_npi_diagonal", onnx="Reshape, Gather", torch="torch.diagonal")
def diagonal(g: Builder, data: Value, *, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Value:
    return linalg.diagonal(g, _to_the_end(g, data, axis1, axis2), offset)


@mxnet.op("diag", "_np_diag", "_npi_diag", onnx="Where, Gather", torch="torch.diag, torch.diagonal")
def diag(g: Builder, data: Value, *, k: int = 0, axis1: int = 0, axis2: int = 1) -> Value:
    """It makes a matrix of a vector, and takes the diagonal of anything else."""
    if data.rank == 1:
        return linalg.from_diagonal(g, data, k)
    return diagonal(g, data, offset=k, axis1=axis1, axis2=axis2)


@mxnet.op("_np_diagflat", "_npi_diagflat", onnx="Where", torch="torch.diagflat")
def diagflat(g: Builder, data: Value, *, k: int = 0) -> Value:
    return linalg.from_diagonal(g, raveled(g, data), k)


@mxnet.op("_np_trace", "_npi_trace", onnx="Gather, ReduceSum", torch="torch.trace")
def trace(g: Builder, data: Value, *, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Value:
    return g.sum(diagonal(g, data, offset=offset, axis1=axis1, axis2=axis2), [-1])


@mxnet.op("_npi_diag_indices_from", onnx="Range, Expand", torch="torch.arange")
def diagonal_indices(g: Builder, data: Value) -> Value:
    return g.stack([g.Range(0, g.size(data, 0), 1)] * data.rank, 0)


@mxnet.op("_npi_fill_diagonal", onnx="Range, Gather, Where", torch="torch.Tensor.fill_diagonal_")
def fill_diagonal(g: Builder, a: Value, *, val: Floats, wrap: bool = False) -> Value:
    """The values repeat. With wrap, the diagonal of a tall matrix starts again after a gap of one row."""
    if a.rank < 2 or not val:
        raise Error(f"it needs a value and at least two axes, got {val} and {a}")
    step = sum((g.count(a, range(axis, a.rank)) for axis in range(1, a.rank)), start=1)
    places = g.reshape(g.Range(0, g.count(a), 1), g.Shape(a))
    hit = g.Equal(places % step, 0)
    hit = hit if wrap or a.rank > 2 else hit & (places < g.count(a, [1, 1]))
    return g.Where(hit, g.Gather(g.const(val, a.dtype), places / step % len(val)), a)


def _declare_triangle(name: str) -> None:
    @mxnet.op(f"_npi_{name}", onnx="Trilu", torch=f"torch.{name}")
    def lowering(g: Builder, data: Value, *, k: int = 0) -> Value:
        matrix = g.Expand(data, g.vector(g.sizes(data) * 2)) if data.rank == 1 else data
        return linalg.triangle(g, matrix, name == "tril", k)


_declare_triangle("tril")
_declare_triangle("triu")


@mxnet.op("_linalg_extractdiag", onnx="Reshape, Gather", torch="torch.diagonal")
def extract_diagonal(g: Builder, A: Value, *, offset: int = 0) -> Value:
    return linalg.diagonal(g, A, offset)


@mxnet.op("_linalg_makediag", onnx="Where", torch="torch.diag_embed")
def make_diagonal(g: Builder, A: Value, *, offset: int = 0) -> Value:
    return linalg.from_diagonal(g, A, offset)


@mxnet.op("_linalg_sumlogdiag", onnx="Gather, Log, ReduceSum", torch="torch.diagonal")
def sum_log_diagonal(g: Builder, A: Value) -> Value:
    return at_least_1d(g, g.sum(g.Log(linalg.diagonal(g, A)), [-1]))


def _triangle_places(size: int, offset: int, lower: bool) -> np.ndarray:
    if not abs(offset) < size <= 1 << 13:
        raise Error(f"a matrix of {size} rows has no triangle at the offset {offset}")
    rows, columns = np.tril_indices(size, -abs(offset))
    return np.asarray(
        rows * size + columns if offset < 0 or (lower and not offset) else columns * size + rows
    )


@mxnet.op("_linalg_extracttrian", onnx="Reshape, Gather", torch="torch.tril_indices")
def extract_triangle(g: Builder, A: Value, *, offset: int = 0, lower: bool = True) -> Value:
    """A lower triangle goes by rows, and an upper one by columns. The sign of an offset overrides `lower`."""
    size = g.static_size(A, -1)
    flat = g.reshape(A, [*g.sizes(A)[:-2], size * size])
    return g.Gather(flat, _triangle_places(size, offset, lower), axis=-1)


@mxnet.op("_linalg_maketrian", onnx="Pad, Gather", torch="torch.tril_indices")
def make_triangle(g: Builder, A: Value, *, offset: int = 0, lower: bool = True) -> Value:
    """A lower triangle goes by rows, and an upper one by columns. The sign of an offset overrides `lower`."""
    count = g.static_size(A, -1)
    size = (math.isqrt(8 * count + 1) - 1) // 2 + abs(offset)
    places = _triangle_places(size, offset, lower)
    if len(places) != count:
        raise Error(f"{count} elements do not fill a triangle")
    limits.check_filled(size, size)
    sources = np.full(size * size, count)
    sources[places] = range(count)
    return g.Gather(g.Pad(A, [0] * (2 * A.rank - 1) + [1]), sources.reshape(size, size), axis=-1)


@mxnet.op("_linalg_inverse", onnx=_LOOP, torch="torch.linalg.inv")
def inverse(g: Builder, A: Value) -> Value:
    return linalg.inverse(g, A)


@mxnet.op("_linalg_det", onnx="Det", torch="torch.linalg.det")
def determinant(g: Builder, A: Value, *, numpy_mode: bool = False) -> Value:
    return at_least_1d(g, g.Det(A), numpy_mode)


@mxnet.op("_linalg_slogdet", onnx=_LOOP, torch="torch.linalg.slogdet", outputs=["sign", "logabsdet"])
def signed_log_determinant(g: Builder, A: Value, *, numpy_mode: bool = False) -> list[Value]:
    pivots = linalg.pivots_of(g, A)
    results = g.reduce("ReduceProd", g.Sign(pivots), [-1]), g.sum(g.Log(g.Abs(pivots)), [-1])
    return [at_least_1d(g, each, numpy_mode) for each in results]


@mxnet.op("_linalg_potrf", "_npi_cholesky", onnx=_LOOP, torch="torch.linalg.cholesky")
def cholesky(g: Builder, A: Value, *, lower: bool = True) -> Value:
    return linalg.cholesky(g, A) if lower else transposed(g, linalg.cholesky(g, transposed(g, A)))


@mxnet.op("_linalg_potri", onnx=_LOOP, torch="torch.cholesky_inverse")
def cholesky_inverse(g: Builder, A: Value, *, lower: bool = True) -> Value:
    """The input is the Cholesky factor of the matrix to invert."""
    half = linalg.inverse(g, _triangular(g, A, lower, transpose=not lower))
    return transposed(g, half) @ half


def _triangular(g: Builder, A: Value, lower: bool, transpose: bool) -> Value:
    part = linalg.triangle(g, A, lower)
    return transposed(g, part) if transpose else part


def _declare_triangular(name: str, solves: bool, onnx: str, torch: str) -> None:
    @mxnet.op(name, onnx=onnx, torch=torch)
    def lowering(
        g: Builder,
        A: Value,
        B: Value,
        *,
        transpose: bool = False,
        rightside: bool = False,
        lower: bool = True,
        alpha: float = 1.0,
    ) -> Value:
        a, b = _triangular(g, A, lower, transpose != rightside), transposed(g, B) if rightside else B
        result = scaled(linalg.eliminate(g, a, b, nan_if_singular=True).solution if solves else a @ b, alpha)
        return transposed(g, result) if rightside else result


_declare_triangular("_linalg_trmm", False, "Trilu, MatMul", "torch.tril, torch.matmul")
_declare_triangular("_linalg_trsm", True, _LOOP, "torch.linalg.solve_triangular")


@mxnet.op("_npi_solve", onnx=_LOOP, torch="torch.linalg.solve")
def solve(g: Builder, A: Value, B: Value) -> Value:
    if B.rank == A.rank - 1:
        return g.squeeze(solve(g, A, g.unsqueeze(B, [-1])), [-1])
    if not A.dtype == B.dtype == DType.FLOAT:
        A, B = g.cast(A, DType.DOUBLE), g.cast(B, DType.DOUBLE)
    return linalg.eliminate(g, A, B).solution


@mxnet.op("_npi_tensorinv", onnx=_LOOP, torch="torch.linalg.tensorinv")
def tensor_inverse(g: Builder, a: Value, *, ind: int = 2) -> Value:
    sizes = g.sizes(a)
    return g.reshape(linalg.inverse(g, g.flatten(a, ind)), [*sizes[ind:], *sizes[:ind]])


@mxnet.op("_npi_tensorsolve", onnx=_LOOP, torch="torch.linalg.tensorsolve")
def tensor_solve(g: Builder, a: Value, b: Value, *, a_axes: Ints = ()) -> Value:
    last = [g.axis(a, axis) for axis in a_axes]
    moved = g.transpose(a, [*(axis for axis in range(a.rank) if axis not in last), *last])
    solution = solve(g, g.reshape(moved, [g.count(b)] * 2), raveled(g, b))
    return g.reshape(solution, g.sizes(moved)[b.rank - a.rank :])


@mxnet.op("_linalg_gelqf", onnx=_LOOP, torch="torch.linalg.qr", outputs=["Q", "L"])
def lq(g: Builder, A: Value) -> list[Value]:
    return list(linalg.lq(g, A))[::-1]


@mxnet.op("_npi_qr", onnx=_LOOP, torch="torch.linalg.qr", outputs=["Q", "R"])
def qr(g: Builder, A: Value) -> list[Value]:
    return list(linalg.qr(g, A if A.is_float else g.cast(A, DType.DOUBLE)))


@mxnet.op("_npi_pinv", onnx=_LOOP, torch="torch.linalg.pinv", ignore=["hermitian"])
def pseudo_inverse(g: Builder, A: Value, rcond: Value) -> Value:
    return linalg.pseudo_inverse(g, A, rcond)


@mxnet.op("_npi_pinv_scalar_rcond", onnx=_LOOP, torch="torch.linalg.pinv", ignore=["hermitian"])
def pseudo_inverse_with_scalar(g: Builder, A: Value, *, rcond: float = 1e-15) -> Value:
    return linalg.pseudo_inverse(g, A, g.const(rcond, DType.DOUBLE))


@mxnet.op("_npi_norm", onnx="Abs, Pow, ReduceSum", torch="torch.linalg.norm")
def norm(
    g: Builder,
    data: Value,
    *,
    ord: float = 2.0,
    axis: Ints | None = None,
    keepdims: bool = False,
    flag: Literal[-2, -1, 0, 1, 2] = -1,
) -> Value:
    """Two axes hold matrices. flag is 1 for the Frobenius norm, 2 for the nuclear one, and -2 flattens.

    For matrix norms of the order 2 or -2, MXNet multiplies by the incoming gradient twice.
    """
    x, axes = floats_only(data), reduced_axes(g, data, axis)
    if flag in (-2, 1) or (len(axes) != 2 and ord == 2):
        return g.reduce("ReduceL2", x, axes, keepdims)
    if len(axes) != 2:
        if ord == 0:
            return g.sum(g.Sign(g.Abs(x)), axes, keepdims)
        if math.isinf(ord):
            return (g.max if ord > 0 else g.min)(g.Abs(x), axes, keepdims)
        return g.sum(g.Abs(x) ** ord, axes, keepdims) ** (1 / ord)
    matrices = _to_the_end(g, x, *(axis or axes))
    if abs(ord) == 2:
        count = g.Min(*g.sizes(matrices)[-2:])
        values = g.cast(g.slice(linalg.singular_spectrum(g, matrices)[0], -1, -count), x.dtype)
    elif abs(ord) in (1, math.inf):
        values = g.sum(g.Abs(matrices), [-2 if abs(ord) == 1 else -1])
    else:
        raise Error(f"matrices have no norm of the order {ord}")
    result = (g.sum if flag == 2 else g.max if ord > 0 else g.min)(values, [-1])
    if abs(ord) == 2 and flag != 2:
        [result] = training.custom_gradient(g, [result], lambda x: [x], lambda x, y, dy: [dy * dy])
    return g.unsqueeze(result, axes) if keepdims else result


def _fourier_basis(g: Builder, like: Value, size: int) -> Value:
    """For each frequency the cosines and the negated sines, interleaved."""
    if size > 1 << 12:
        raise Error(f"a transform of {size} points is too large")
    limits.check_filled(size, size)
    angles = 2 * np.pi * (np.outer(range(size), range(size)) % size) / size
    return g.const(np.stack([np.cos(angles), -np.sin(angles)], -1).reshape(size, 2 * size), like.dtype)


@mxnet.op("_contrib_fft", onnx="MatMul", torch="torch.fft.fft", ignore=["compute_size"])
def fft(g: Builder, data: Value) -> Value:
    """Along the last axis. Real and imaginary parts alternate."""
    require_rank(data, 2, 4)
    return data @ _fourier_basis(g, data, g.static_size(data, -1))


@mxnet.op("_contrib_ifft", onnx="MatMul", torch="torch.fft.ifft", ignore=["compute_size"])
def inverse_fft(g: Builder, data: Value) -> Value:
    """The real part, not divided by the length. In the input, real and imaginary parts alternate."""
    require_rank(data, 2, 4)
    return data @ transposed(g, _fourier_basis(g, data, g.static_size(data, -1) // 2))
