"""TensorFlow's scatters, segments and linear algebra, as tf2onnx left them."""

from __future__ import annotations

from typing import Literal

from opregistry.formats.onnx.lowerings.aten import decompositions, linear, reductions, shapes
from opregistry.formats.onnx.lowerings.tensorflow import TENSORFLOW, IndexPolicy
from opregistry.graph import Builder, DType, Floats, Value, checks
from opregistry.recipes import linalg, ranking, segments
from opregistry.recipes.expectations import expect

_ARRAY, _MATH, _LINALG = "array_ops.cc", "math_ops.cc", "linalg_ops.cc"


def _scattered(g: Builder, tensor: Value, indices: Value, updates: Value, adds: bool) -> Value:
    indices = g.cast(g.unsqueeze(indices, [1]) if indices.rank == 1 else indices, DType.INT64)
    depth, sizes = g.static_size(indices, -1), g.Shape(tensor)
    inside = (indices >= 0) & (indices < g.slice(sizes, 0, 0, depth))
    # Gathering the elements' own numbers tells where each update goes.
    numbers = g.reshape(ranking.positions(g, g.count(tensor)), sizes)
    places = g.GatherND(numbers, checks.require(g, indices, inside, "an index is out of range"))
    flat = (g.reshape(x, [-1]) for x in (tensor, places, updates))
    return g.reshape(g.ScatterElements(*flat, reduction="add" if adds else None), sizes)


def _declare_scatter(name: str, sign: int) -> None:
    @TENSORFLOW.op(name, _ARRAY, onnx="ScatterElements", torch="torch.index_put")
    def scatter(
        g: Builder, tensor: Value, indices: Value, updates: Value, *, bad_indices_policy: IndexPolicy = ""
    ) -> Value:
        return _scattered(g, tensor, indices, -updates if sign < 0 else updates, adds=sign != 0)


_declare_scatter("TensorScatterUpdate", 0)
_declare_scatter("TensorScatterAdd", 1)
_declare_scatter("TensorScatterSub", -1)


@TENSORFLOW.op("ScatterNd", _ARRAY, onnx="ScatterElements", torch="torch.index_put")
def scatter_nd(
    g: Builder, indices: Value, updates: Value, shape: Value, *, bad_indices_policy: IndexPolicy = ""
) -> Value:
    """Updates of one place add up, unlike in ONNX's ScatterND."""
    return _scattered(g, g.full(g.vector([shape]), 0, updates.dtype), indices, updates, adds=True)


@TENSORFLOW.op("UnsortedSegmentSum", _MATH, onnx="ScatterElements", torch="torch.index_add")
def unsorted_segment_sum(g: Builder, data: Value, segment_ids: Value, num_segments: Value) -> Value:
    """Rows with a negative id are dropped."""
    count, ids = g.cast(g.reshape(num_segments, []), DType.INT64), g.cast(segment_ids, DType.INT64)
    ids = checks.require(g, g.Where(ids < 0, count, ids), ids < count, "an id is out of range")
    rows = g.reshape(data, [g.count(ids), *g.sizes(data)[ids.rank :]])
    return g.slice(segments.sums(g, rows, g.reshape(ids, [-1]), count + 1), 0, 0, count)


def _declare_segments(name: str, averages: bool) -> None:
    @TENSORFLOW.op(name, _MATH, onnx="ScatterElements", torch="torch.index_add")
    def segment_sum(g: Builder, data: Value, segment_ids: Value) -> Value:
        """A segment with no rows gives 0."""
        ids = checks.require(g, segment_ids, segment_ids >= 0, "an id is negative")
        count = segments.largest(g, ids, -1) + 1
        sums, rows = segments.sums(g, data, ids, count), g.Max(segments.sizes(g, ids, count), 1)
        return sums / g.along(g.cast(rows, data.dtype), 0, data.rank) if averages else sums


_declare_segments("SegmentSum", averages=False)
_declare_segments("SegmentMean", averages=True)


@TENSORFLOW.op("Bincount", _MATH, onnx="ScatterElements", torch="torch.bincount")
def bincount(g: Builder, arr: Value, size: Value, weights: Value) -> Value:
    """Numbers from `size` on are dropped. Empty weights count as ones."""
    ids = checks.require(g, g.reshape(arr, [-1]), arr >= 0, "a number is negative")
    padded = g.concat([g.reshape(weights, [-1]), g.full_like(ids, 1, weights.dtype)], 0)
    rows = g.slice(padded, 0, 0, g.size(ids, 0))
    return unsorted_segment_sum(g, rows, g.Where(ids < g.cast(size, ids.dtype), ids, -1), size)


@TENSORFLOW.op("UnravelIndex", _ARRAY, onnx="Div, Mod", torch="torch.unravel_index")
def unravel_index(g: Builder, indices: Value, dims: Value) -> Value:
    rest, digits = checks.in_range(g, indices, g.cast(g.reduce("ReduceProd", dims), DType.INT64)), []
    for axis in reversed(range(g.static_size(dims, 0))):
        digits.append(rest % g.Gather(dims, axis))
        rest = rest // g.Gather(dims, axis)
    return g.stack(digits[::-1], 0)


@TENSORFLOW.op("InvertPermutation", _ARRAY, onnx="ScatterElements", torch="torch.argsort")
def invert_permutation(g: Builder, x: Value) -> Value:
    places = ranking.positions(g, g.size(x, 0))
    inverse = g.ScatterElements(g.full_like(places, -1), checks.in_range(g, x, g.size(x, 0)), places)
    return g.cast(checks.require(g, inverse, inverse >= 0, "a number is repeated"), x.dtype)


@TENSORFLOW.op("Bucketize", _MATH, onnx="GreaterOrEqual, ReduceSum", torch="torch.bucketize")
def bucketize(g: Builder, input_: Value, *, boundaries: Floats) -> Value:
    """A number on a boundary goes to the bucket above."""
    below = g.unsqueeze(g.cast(input_, DType.DOUBLE), [-1]) < g.const(boundaries, DType.DOUBLE)
    return g.cast(ranking.count_true(g, ~below), DType.INT32)


@TENSORFLOW.op("Cumprod", _MATH, onnx="Gather, Mul", torch="torch.cumprod")
def cumprod(g: Builder, x: Value, axis: Value, *, exclusive: bool = False, reverse: bool = False) -> Value:
    along = g.axis(x, g.static_ints(axis)[0])
    x = shapes.flip(g, x, dims=(along,) * reverse)
    if exclusive:
        x = g.slice(g.concat([g.full_like(g.slice(x, along, 0, 1), 1), x], along), along, 0, -1)
    return shapes.flip(g, g.cast(reductions.cumprod(g, x, dim=along), x.dtype), dims=(along,) * reverse)


@TENSORFLOW.op("MatrixSolve", _LINALG, onnx="Loop", torch="torch.linalg.solve")
def matrix_solve(g: Builder, matrix: Value, rhs: Value, *, adjoint: bool = False) -> Value:
    return linalg.eliminate(g, linalg.transposed(g, matrix) if adjoint else matrix, rhs).solution


@TENSORFLOW.op("MatrixTriangularSolve", _LINALG, onnx="Loop", torch="torch.linalg.solve_triangular")
def triangular_solve(
    g: Builder, matrix: Value, rhs: Value, *, lower: bool = True, adjoint: bool = False
) -> Value:
    matrix = linalg.transposed(g, matrix) if adjoint else matrix
    return decompositions.solve_triangular(g, matrix, rhs, upper=lower == adjoint)


@TENSORFLOW.op("Cholesky", _LINALG, onnx="Loop", torch="torch.linalg.cholesky")
def cholesky(g: Builder, input_: Value) -> Value:
    """A matrix that is not positive definite is an error."""
    return linalg.cholesky(g, input_)


@TENSORFLOW.op("MatrixDeterminant", _LINALG, onnx="Det", torch="torch.linalg.det")
def determinant(g: Builder, input_: Value) -> Value:
    return g.Det(input_)


@TENSORFLOW.op("Cross", _MATH, onnx="Gather, Mul", torch="torch.linalg.cross")
def cross(g: Builder, a: Value, b: Value) -> Value:
    return linear.cross(g, a, b, dim=-1)


def _expect_main_diagonal(g: Builder, k: Value | None, *sizes: Value) -> None:
    is_main = k is None or set(g.static_ints(k)) == {0}
    expect(is_main and all(g.static_ints(x) == (-1,) for x in sizes), "only k=0 at its own size is supported")


Align = Literal["RIGHT_LEFT", "LEFT_RIGHT", "LEFT_LEFT", "RIGHT_RIGHT"]


@TENSORFLOW.op("MatrixDiag MatrixDiagV2 MatrixDiagV3", _ARRAY, onnx="Where", torch="torch.diag_embed")
def matrix_diag(g: Builder, diagonal: Value, *settings: Value, align: Align = "RIGHT_LEFT") -> Value:
    """Only the main diagonal is supported. The later versions also take k, two sizes and the padding."""
    _expect_main_diagonal(g, settings[0] if settings else None, *settings[1:3])
    on_diagonal = linalg.is_diagonal(g, g.size(diagonal, -1), g.size(diagonal, -1))
    return g.Where(on_diagonal, g.unsqueeze(diagonal, [-1]), settings[3] if len(settings) > 3 else 0)


@TENSORFLOW.op(
    "MatrixSetDiag MatrixSetDiagV2 MatrixSetDiagV3", _ARRAY, onnx="Where", torch="torch.diagonal_scatter"
)
def set_diagonal(
    g: Builder, input_: Value, diagonal: Value, k: Value | None, *, align: Align = "RIGHT_LEFT"
) -> Value:
    """Only the main diagonal is supported."""
    _expect_main_diagonal(g, k)
    rows, columns = g.sizes(input_)[-2:]
    by_row = g.Gather(diagonal, g.Min(ranking.positions(g, rows), g.size(diagonal, -1) - 1), axis=-1)
    return g.Where(linalg.is_diagonal(g, rows, columns), g.unsqueeze(by_row, [-1]), input_)
