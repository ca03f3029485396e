"""Linear systems and factorisations, by elimination in a Loop."""

from __future__ import annotations

from typing import Literal

from opregistry.formats.paddle.framework import op
from opregistry.formats.paddle.releases import Behaviour
from opregistry.graph import Builder, Value
from opregistry.recipes import linalg

L = "torch.linalg."


@op("inverse", "inverse", onnx="Loop", torch=L + "inv")
def inverse(g: Builder, x: Value) -> Value:
    return linalg.inverse(g, x)


@op("solve", "solve", onnx="Loop", torch=L + "solve")
def solve(g: Builder, x: Value, y: Value) -> Value:
    if y.rank == 1 or (y.rank == x.rank - 1 and g.static_shape(y) == g.static_shape(x)[:-1]):
        return g.squeeze(_solved(g, x, g.unsqueeze(y, [-1])), [-1])
    return _solved(g, x, y)


def _solved(g: Builder, a: Value, b: Value, nan_if_singular: bool = False) -> Value:
    a = g.Expand(a, g.vector([*g.sizes(b)[:-2], 1, 1]))
    return linalg.eliminate(g, a, g.Expand(b, g.vector([*g.sizes(a)[:-2], 1, 1])), nan_if_singular).solution


@op("triangular_solve", "triangular_solve", onnx="Trilu, Loop", torch=L + "solve_triangular")
def triangular_solve(
    g: Builder,
    x: Value,
    y: Value,
    *,
    upper: bool = True,
    transpose: bool = False,
    unitriangular: bool = False,
) -> Value:
    a = linalg.triangle(g, x, not upper, (1 if upper else -1) * unitriangular)
    a = a + linalg.identity_like(g, x) if unitriangular else a
    return _solved(g, linalg.transposed(g, a) if transpose else a, y, nan_if_singular=True)


@op("cholesky", "cholesky", onnx="Loop", torch=L + "cholesky")
def cholesky(g: Builder, x: Value, *, upper: bool = False) -> Value:
    factor = linalg.cholesky(g, linalg.mirrored(g, x, lower=not upper))
    return linalg.transposed(g, factor) if upper else factor


@op("cholesky_solve", "cholesky_solve", onnx="Trilu, Loop", torch="torch.cholesky_solve")
def cholesky_solve(g: Builder, x: Value, y: Value, *, upper: bool = False) -> Value:
    """The right-hand side comes first, and then the factor."""
    halfway = triangular_solve(g, y, x, upper=upper, transpose=upper)
    return triangular_solve(g, y, halfway, upper=upper, transpose=not upper)


@op("det", "determinant", onnx="Loop, ReduceProd", torch=L + "det")
def det(g: Builder, x: Value) -> Value:
    return g.reduce("ReduceProd", linalg.pivots_of(g, x), [-1])


@op("slogdet_v2", "slogdet_v2", onnx="Loop, Log", torch=L + "slogdet")
def slogdet_v2(g: Builder, x: Value) -> tuple[Value, Value]:
    pivots = linalg.pivots_of(g, x)
    return g.reduce("ReduceProd", g.Sign(pivots), [-1]), g.sum(g.Log(g.Abs(pivots)), [-1])


@op("slogdet", "slogdeterminant", onnx="Loop, Log", torch=L + "slogdet")
def slogdet(g: Builder, x: Value, *, behaviour: Behaviour) -> Value:
    """The signs and the logarithms are stacked. Before Paddle 2.5, one matrix is a batch of one."""
    return g.stack(
        slogdet_v2(g, g.unsqueeze(x, [0]) if x.rank == 2 and not behaviour.has_0d_tensors else x), 0
    )


@op("matrix_power", "matrix_power", onnx="MatMul", torch=L + "matrix_power")
def matrix_power(g: Builder, x: Value, *, n: int) -> Value:
    if n < 0:
        return matrix_power(g, linalg.inverse(g, x), n=-n)
    if n < 2:
        return x if n else linalg.identity_like(g, x)
    even = matrix_power(g, x @ x, n=n // 2)
    return even @ x if n % 2 else even


@op("eigvalsh", "eigvalsh UPLO=uplo", onnx="Loop", torch=L + "eigvalsh")
def eigvalsh(g: Builder, x: Value, *, uplo: Literal["L", "U"] = "L") -> Value:
    return linalg.symmetric_eigen(g, linalg.mirrored(g, x, lower=uplo == "L"))[0]
