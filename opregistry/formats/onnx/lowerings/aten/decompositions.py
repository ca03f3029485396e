"""ATen's factorisations of matrices, and what is computed from them."""

from __future__ import annotations

import math
from typing import Literal

from opregistry.errors import UnsupportedError
from opregistry.formats.onnx.lowerings.aten import linear
from opregistry.formats.onnx.lowerings.aten.declare import aten, promoted
from opregistry.graph import Builder, Value
from opregistry.io import limits
from opregistry.recipes import linalg
from opregistry.recipes.expectations import expect, may_equal


@aten("linalg_svd", onnx="Loop")
def linalg_svd(g: Builder, a: Value, *, full_matrices: bool = True, driver: str | None = None) -> list[Value]:
    """Each pair of vectors may have either sign, as between PyTorch's own CPU and GPU. Here the shorter one
    has its largest element positive."""
    return linalg.svd(g, a, full_matrices)


@aten("svd", onnx="Loop")
def svd(g: Builder, self: Value, *, some: bool = True, compute_uv: Literal[True] = True) -> list[Value]:
    """It gives V, where linalg_svd gives its transpose. Each pair of vectors may have either sign."""
    u, values, vh = linalg.svd(g, self, not some)
    return [u, values, linalg.transposed(g, vh)]


@aten("linalg_svdvals", onnx="Loop")
def singular_values(g: Builder, a: Value, *, driver: str | None = None) -> Value:
    return linalg.svd(g, a)[1]


@aten("linalg_eigh", "self UPLO", onnx="Loop")
def eigh(g: Builder, self: Value, *, UPLO: Literal["L", "U"] = "L") -> list[Value]:
    """Each vector may have either sign, as between PyTorch's own CPU and GPU. Here its largest element is
    positive."""
    values, rows = linalg.symmetric_eigen(g, linalg.mirrored(g, self, UPLO == "L"))
    return [values, linalg.transposed(g, rows)]


@aten("linalg_eigvalsh", "self UPLO", onnx="Loop")
def eigenvalues(g: Builder, self: Value, *, UPLO: Literal["L", "U"] = "L") -> Value:
    return eigh(g, self, UPLO=UPLO)[0]


@aten("linalg_qr", onnx="Loop")
def linalg_qr(g: Builder, a: Value, *, mode: Literal["reduced", "complete"] = "reduced") -> list[Value]:
    return list(linalg.qr(g, a, mode == "complete"))


@aten("qr", onnx="Loop")
def qr(g: Builder, self: Value, *, some: bool = True) -> list[Value]:
    return list(linalg.qr(g, self, not some))


@aten("slogdet linalg_slogdet", onnx="Loop")
def slogdet(g: Builder, self: Value) -> list[Value]:
    pivots = linalg.pivots_of(g, self)
    return [g.reduce("ReduceProd", g.Sign(pivots), [-1]), g.sum(g.Log(g.Abs(pivots)), [-1])]


@aten("logdet", onnx="Loop")
def logdet(g: Builder, self: Value) -> Value:
    sign, size = slogdet(g, self)
    return g.Where(sign < 0, math.nan, size)


@aten("linalg_solve_triangular", "self B upper left unitriangular", onnx="Loop")
def solve_triangular(
    g: Builder, self: Value, B: Value, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Value:
    """A zero on the diagonal is an error."""
    a = linalg.triangle(g, self, not upper)
    if unitriangular:
        a = g.Where(linalg.is_diagonal(g, *g.sizes(a)[-2:]), 1, a)  # type: ignore[arg-type]
    return linear.inverse(g, a) @ B if left else B @ linear.inverse(g, a)


@aten("matrix_power linalg_matrix_power", onnx="MatMul")
def matrix_power(g: Builder, self: Value, *, n: int) -> Value:
    expect(self.rank > 1 and may_equal(*self.shape[-2:]), f"{self} must be square matrices")
    if not n:
        return linalg.identity_like(g, self)
    result = base = linear.inverse(g, self) if n < 0 else self
    for digit in f"{abs(n):b}"[1:]:
        result = result @ result
        result = result @ base if digit == "1" else result
    return result


@aten("kron", onnx="Mul, Reshape")
def kron(g: Builder, self: Value, other: Value) -> Value:
    rank = max(self.rank, other.rank)
    if 2 * rank > limits.MOST_AXES:
        raise UnsupportedError(f"it takes at most {limits.MOST_AXES // 2} axes")
    a, b = promoted(g, *(g.unsqueeze(x, range(rank - x.rank)) for x in (self, other)))
    product = g.unsqueeze(a, range(1, 2 * rank, 2)) * g.unsqueeze(b, range(0, 2 * rank, 2))
    return g.reshape(product, [m * n for m, n in zip(g.sizes(a), g.sizes(b), strict=True)])
