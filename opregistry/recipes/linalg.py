"""Dense linear algebra on batches of matrices, as loops of standard nodes. It suits small matrices."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from opregistry.errors import Error
from opregistry.graph import Builder, DType, Size, Value, checks, control_flow, training

# Jacobi's method converges quadratically, and needs about log2(size) + 4 of them.
_JACOBI_SWEEPS = 16


class Elimination(NamedTuple):
    solution: Value
    # The determinant is the product of these, which have the signs of the row exchanges in them.
    pivots: Value


def transposed(g: Builder, x: Value) -> Value:
    return g.move_axis(x, -1, -2)


def is_diagonal(g: Builder, rows: Size, columns: Size, offset: int = 0) -> Value:
    return g.Equal(g.unsqueeze(g.Range(offset, rows + offset, 1), [1]), g.Range(0, columns, 1))


def identity_like(g: Builder, a: Value) -> Value:
    """Matrices with as many rows and columns as `a` has rows."""
    size = g.size(a, -2)
    return g.Expand(g.cast(is_diagonal(g, size, size), a.dtype), g.vector([*g.sizes(a)[:-1], size]))


def triangle(g: Builder, a: Value, lower: bool, offset: int = 0) -> Value:
    return g.Trilu(a, offset or None, upper=not lower)


def mirrored(g: Builder, a: Value, lower: bool = True) -> Value:
    """The symmetric matrix of one triangle. Its gradient is shared equally by both triangles."""
    return training.custom_gradient(
        g,
        [a],
        lambda a: [triangle(g, a, lower) + transposed(g, triangle(g, a, lower, -1 if lower else 1))],
        lambda a, y, dy: [(dy + transposed(g, dy)) * 0.5],
    )[0]


def diagonal(g: Builder, a: Value, offset: int = 0) -> Value:
    """Of the last two axes."""
    *batch, rows, columns = g.sizes(a)
    first_row, first_column = max(-offset, 0), max(offset, 0)
    length = g.Max(g.Min(rows - first_row, columns - first_column), 0)
    places = g.Range(0, length, 1) * (columns + 1) + (columns * first_row + first_column)
    return g.Gather(g.reshape(a, [*batch, rows * columns]), places, axis=-1)


def from_diagonal(g: Builder, vector: Value, offset: int = 0) -> Value:
    """Square matrices with the last axis on a diagonal."""
    size, zeros = g.size(vector, -1) + abs(offset), [0] * (vector.rank - 1)
    by_column = g.Pad(vector, [*zeros, max(offset, 0), *zeros, max(-offset, 0)]) if offset else vector
    return g.Where(is_diagonal(g, size, size, offset), g.unsqueeze(by_column, [-2]), 0)


def eliminate(g: Builder, a: Value, b: Value, nan_if_singular: bool = False) -> Elimination:
    """Solves a @ x = b by Gauss and Jordan's method with row pivoting. Their batch axes are equal.

    Reading the solution for a singular matrix stops the run, as it did in MXNet and Paddle.
    """
    size = _order(g, a)
    rows = g.unsqueeze(g.Range(0, size, 1), [1])

    def step(k: Value, m: Value, pivots: Value) -> list[Value]:
        at_k = g.Equal(rows, k)
        m, best = _pivoted(g, m, rows, k)
        pivot = _column(g, _row(g, m, k), k)
        unit = _row(g, m, k) / g.Where(g.Equal(pivot, 0), 1, pivot)
        signed = g.Where(g.Equal(best, k), pivot, -pivot)
        return [_like(g, g.Where(at_k, unit, m - _column(g, m, k) * unit), m), g.Where(at_k, signed, pivots)]

    start = [g.concat([a, b], -1), g.full([*g.sizes(a)[:-1], 1], 0, a.dtype)]
    m, pivots = control_flow.loop(g, step, start, count=size)
    solution, vanishes = g.slice(m, -1, size), g.Equal(pivots, 0)
    if nan_if_singular:
        singular = g.sum(g.cast(vanishes, DType.INT64), [-2], keepdims=True) > 0
        solution = g.Where(singular, float("nan"), solution)
    else:
        solution = checks.require(g, solution, ~vanishes, "a matrix is singular")
    return Elimination(_like(g, solution, b), g.squeeze(pivots, [-1]))


def _pivoted(g: Builder, m: Value, rows: Value, k: Value) -> tuple[Value, Value]:
    """Exchanges row k with the one, from k on, that is largest in column k. Gives that row's index too."""
    best = g.ArgMax(g.Where(rows >= k, g.Abs(_column(g, m, k)), -1), axis=-2)
    order = g.Where(g.Equal(rows, k), best, g.Where(g.Equal(rows, best), k, rows))
    return g.GatherElements(m, g.Expand(order, g.Shape(m)), axis=-2), best


def inverse(g: Builder, a: Value) -> Value:
    return eliminate(g, a, identity_like(g, a)).solution


def pivots_of(g: Builder, a: Value) -> Value:
    return eliminate(g, a, g.slice(a, -1, 0, 1)).pivots


def cholesky(g: Builder, a: Value) -> Value:
    """The lower factor, from the lower triangle."""
    size = _order(g, a)
    columns = g.Range(0, size, 1)

    def step(k: Value, rest: Value, factor: Value) -> list[Value]:
        column = _column(g, rest, k)
        column = g.Where(g.unsqueeze(columns, [1]) >= k, column / g.Sqrt(_row(g, column, k)), 0)
        return [rest - column * transposed(g, column), g.Where(g.Equal(columns, k), column, factor)]

    factor = _like(g, control_flow.loop(g, step, [mirrored(g, a), g.full_like(a, 0)], count=size)[1], a)
    return checks.require(g, factor, diagonal(g, factor) > 0, "a matrix is not positive definite")


def lq(g: Builder, a: Value) -> tuple[Value, Value]:
    """a = l @ q, for no more rows than columns, by Householder reflections with LAPACK's signs."""
    lower, q = _complete_lq(g, a)
    return g.slice(lower, -1, 0, g.size(a, -2)), g.slice(q, -2, 0, g.size(a, -2))


def qr(g: Builder, a: Value, complete: bool = False) -> tuple[Value, Value]:
    """a = q @ r, for any shape, with LAPACK's signs. A complete q is square."""
    r, q = (transposed(g, each) for each in _complete_lq(g, transposed(g, a)))
    width = _shorter_side(g, a)
    return (q, r) if complete else (g.slice(q, -1, 0, width), g.slice(r, -2, 0, width))


def _complete_lq(g: Builder, a: Value) -> tuple[Value, Value]:
    columns = g.Range(0, g.size(a, -1), 1)

    def step(k: Value, lower: Value, q: Value) -> list[Value]:
        row = _row(g, lower, k)
        head, tail = _column(g, row, k), g.Where(columns > k, row, 0)
        tail_square = g.sum(tail * tail, [-1], keepdims=True)
        length = g.Sqrt(head * head + tail_square)
        normal = g.Where(g.Equal(columns, k), head + g.Where(head < 0, -length, length), tail)
        square = g.sum(normal * normal, [-1], keepdims=True)
        scaled = g.Where(tail_square > 0, normal * 2 / g.Where(square > 0, square, 1), 0)
        return [lower - lower @ transposed(g, normal) @ scaled, q - transposed(g, scaled) @ (normal @ q)]

    start = [a, identity_like(g, transposed(g, a))]
    lower, q = control_flow.loop(g, step, start, count=_shorter_side(g, a))
    return triangle(g, _like(g, lower, a), lower=True), _like(g, q, start[1])


def lu(g: Builder, a: Value) -> tuple[Value, Value]:
    """LAPACK's getrf: both factors in one matrix, and the row, from 0, that each row was exchanged with."""
    rows = g.unsqueeze(g.Range(0, g.size(a, -2), 1), [1])

    def step(k: Value, m: Value) -> list[Value]:
        m, best = _pivoted(g, m, rows, k)
        pivot, columns = _column(g, _row(g, m, k), k), g.Range(0, g.size(a, -1), 1)
        factors = _column(g, m, k) / g.Where(g.Equal(pivot, 0), 1, pivot)
        below = g.Where(g.Equal(columns, k), factors, m - factors * _row(g, m, k))
        return [_like(g, g.Where((rows > k) & (columns >= k), below, m), a), g.squeeze(best, [-2, -1])]

    packed, exchanges = control_flow.loop(g, step, [a], count=_shorter_side(g, a))
    return _like(g, packed, a), g.move_axis(exchanges, 0, -1)


def svd(g: Builder, a: Value, complete: bool = False) -> list[Value]:
    """u, s and vh, where a = u @ diag(s) @ vh and s falls. Complete factors are square.

    The signs of a pair of vectors are not LAPACK's: the shorter one has its largest element positive.
    """
    if a.rank < 2 or not a.is_float:
        raise Error(f"it takes matrices of floats, got {a}")
    rows, columns = g.static_size(a, -2), g.static_size(a, -1)
    if rows < columns:
        u, s, vh = svd(g, transposed(g, a), complete)
        return [transposed(g, vh), s, transposed(g, u)]

    def forward(a: Value) -> list[Value]:
        wide = g.cast(a, DType.DOUBLE)
        vh = _right_vectors(g, wide)
        # Reflections find left vectors for the singular values of 0 too.
        q, r = qr(g, wide @ transposed(g, vh), complete)
        signed = diagonal(g, r)
        flips = g.Pad(signed, [0] * (2 * signed.rank - 1) + [rows - columns]) if complete else signed
        u = g.Where(g.unsqueeze(flips, [-2]) < 0, -q, q)
        return [g.cast(each, a.dtype) for each in (u, g.Abs(signed), vh)]

    def backward(a: Value, u: Value, s: Value, vh: Value, du: Value, ds: Value, dvh: Value) -> list[Value]:
        u, du = (g.slice(each, -1, 0, columns) for each in (u, du))
        across, down = g.unsqueeze(s, [-2]), g.unsqueeze(s, [-1])
        left, right = transposed(g, u) @ du, vh @ transposed(g, dvh)
        turns = (left - transposed(g, left)) * across + down * (right - transposed(g, right))
        gaps = across * across - down * down
        within = g.Where(g.Equal(gaps, 0), 0, turns / gaps) + from_diagonal(g, ds)
        return [(u @ within + g.Where(g.Equal(across, 0), 0, (du - u @ left) / across)) @ vh]

    return training.custom_gradient(g, [a], forward, backward)


def symmetric_eigen(g: Builder, a: Value) -> list[Value]:
    """Rising eigenvalues, and eigenvectors as rows, each with its largest element positive."""

    def backward(a: Value, values: Value, u: Value, d_values: Value, du: Value) -> list[Value]:
        gaps = g.unsqueeze(values, [-1]) - g.unsqueeze(values, [-2])
        turns = du @ transposed(g, u)
        mixed = g.Where(g.Equal(gaps, 0), 0, (turns - transposed(g, turns)) / (gaps * 2))
        return [transposed(g, u) @ (mixed + from_diagonal(g, d_values)) @ u]

    def forward(a: Value) -> list[Value]:
        return [g.cast(each, a.dtype) for each in _jacobi(g, g.cast(a, DType.DOUBLE))]

    return training.custom_gradient(g, [a], forward, backward)


def singular_spectrum(g: Builder, a: Value) -> list[Value]:
    """`symmetric_eigen` of [[0, a], [a', 0]] in doubles: the singular values with both signs, and zeros."""
    zeros = [0] * (a.rank - 2)
    rows, columns = g.sizes(a)[-2:]
    upper = g.Pad(g.cast(a, DType.DOUBLE), [*zeros, 0, rows, *zeros, columns, 0])
    return symmetric_eigen(g, upper + transposed(g, upper))


def pseudo_inverse(g: Builder, a: Value, cutoff: Value) -> Value:
    """Singular values up to `cutoff` times the largest count as 0. `cutoff` has the batch's shape."""
    values, u = singular_spectrum(g, a)
    # The floor keeps out the zeros that the embedding adds.
    relative = g.Max(g.unsqueeze(g.cast(cutoff, DType.DOUBLE), [-1]), 1e-13)
    kept = g.Abs(values) > g.max(values, [-1], keepdims=True) * relative
    whole = transposed(g, u) @ (g.unsqueeze(g.Where(kept, 1 / g.Where(kept, values, 1), 0), [-1]) * u)
    rows = g.size(a, -2)
    return g.cast(g.slice(g.slice(whole, -2, rows), -1, 0, rows), a.dtype)


def _jacobi(g: Builder, a: Value) -> list[Value]:
    size = _order(g, a)
    if 0 in a.shape:
        return [diagonal(g, a), a]

    def step(k: Value, m: Value, u: Value) -> list[Value]:
        partner = _partners(g, k, size)
        coupling = diagonal(g, g.Gather(m + transposed(g, m), partner, axis=-1))
        turned = _rotation(g, diagonal(g, m), coupling, partner)
        return [_like(g, turned(transposed(g, turned(m))), m), turned(u)]

    m, u = control_flow.loop(g, step, [a, identity_like(g, a)], count=size * _JACOBI_SWEEPS)
    return _ordered(g, diagonal(g, m), u, falling=False)


def _right_vectors(g: Builder, a: Value) -> Value:
    """Jacobi's method on a' @ a, which is never formed: that would lose the small singular values."""
    size, columns = g.size(a, -1), transposed(g, a)

    def step(k: Value, m: Value, vh: Value) -> list[Value]:
        partner = _partners(g, k, size)
        coupling = g.sum(m * g.Gather(m, partner, axis=-2), [-1]) * 2
        return list(map(_rotation(g, g.sum(m * m, [-1]), coupling, partner), (m, vh)))

    m, vh = control_flow.loop(g, step, [columns, identity_like(g, columns)], count=size * _JACOBI_SWEEPS)
    return _ordered(g, g.sum(m * m, [-1]), vh, falling=True)[1]


def _partners(g: Builder, k: Value, size: Size) -> Value:
    """The pairs whose indices add up to k are disjoint, and `size` steps meet every pair once."""
    return (k - g.Range(0, size, 1)) % size


def _rotation(g: Builder, diagonals: Value, coupling: Value, partner: Value) -> Callable[[Value], Value]:
    """Turns each pair of rows by the angle that uncouples them."""
    gap = diagonals - g.Gather(diagonals, partner, axis=-1)
    by_index = g.cast(g.Sign(partner - g.Range(0, g.size(partner, 0), 1)), gap.dtype)
    reach = g.Abs(gap) + g.Sqrt(gap * gap + coupling * coupling)
    side = g.Where(g.Equal(gap, 0), by_index, g.Sign(gap))
    tangent = g.unsqueeze(side * coupling / g.Where(reach > 0, reach, 1), [-1])
    cosine = 1 / g.Sqrt(tangent * tangent + 1)
    return lambda x: _like(g, (x + tangent * g.Gather(x, partner, axis=-2)) * cosine, x)


def _ordered(g: Builder, values: Value, vectors: Value, falling: bool) -> list[Value]:
    """Sorted by value. Each vector is a row, and gets its largest element positive."""
    values, order = g.ops("TopK", 2, values, g.vector([g.size(vectors, -2)]), largest=falling)
    u = g.GatherElements(vectors, g.Expand(g.unsqueeze(order, [-1]), g.Shape(vectors)), axis=-2)
    # The column of zeros is for a matrix of no rows, in which there is nothing to search.
    padded = g.Pad(u, [0] * (2 * u.rank - 1) + [1])
    return [values, u * g.Sign(g.GatherElements(padded, g.ArgMax(g.Abs(padded), axis=-1), axis=-1))]


def _shorter_side(g: Builder, a: Value) -> Value:
    return g.Min(g.cast(g.size(a, -2), DType.INT64), g.size(a, -1))


def _order(g: Builder, a: Value) -> Size:
    known = {size for size in a.shape[-2:] if isinstance(size, int)}
    if a.rank < 2 or len(known) > 1 or not a.is_float:
        raise Error(f"it takes square matrices of floats, got {a}")
    return g.size(a, -1)


def _row(g: Builder, m: Value, k: Value) -> Value:
    return g.Gather(m, g.unsqueeze(k, [0]), axis=-2)


def _column(g: Builder, m: Value, k: Value) -> Value:
    return g.Gather(m, g.unsqueeze(k, [0]), axis=-1)


def _like(g: Builder, x: Value, model: Value) -> Value:
    """Tells inference that the sizes are the same."""
    return g.reshape(x, g.Shape(model))
