"""Diagonals and triangles."""

from __future__ import annotations

from opregistry.errors import Error
from opregistry.formats.paddle.common import indices, positions, select
from opregistry.formats.paddle.framework import op
from opregistry.formats.paddle.releases import Behaviour
from opregistry.graph import Builder, DType, Size, Value


def _offsets(g: Builder, x: Value, rows: int = -2, columns: int = -1) -> Value:
    """Which diagonal each element lies on."""
    return positions(g, x, columns) - positions(g, x, rows)


@op("tril", onnx="Trilu", torch="torch.tril")
def tril(g: Builder, x: Value, *, diagonal: int = 0) -> Value:
    return tril_triu(g, x, diagonal=diagonal, lower=True)


@op("triu, tril_triu", "tril_triu", onnx="Trilu", torch="torch.triu, torch.tril")
def tril_triu(g: Builder, x: Value, *, diagonal: int = 0, lower: bool = False) -> Value:
    if x.is_float or x.dtype == DType.INT64:
        return g.Trilu(x, g.const(diagonal), upper=not lower)
    return g.cast(tril_triu(g, g.cast(x, DType.INT64), diagonal=diagonal, lower=lower), x.dtype)


def _diagonal_length(g: Builder, rows: Size, columns: Size, offset: int) -> Value:
    return g.Max(g.Min(g.cast(rows + min(offset, 0), DType.INT64), columns - max(offset, 0)), 0)


@op("diagonal", "diagonal", onnx="Gather", torch="torch.diagonal")
def diagonal(g: Builder, x: Value, *, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Value:
    pair = [g.axis(x, axis1), g.axis(x, axis2)]
    if pair[0] == pair[1]:
        raise Error("axis1 and axis2 must differ")
    matrices = g.transpose(x, [axis for axis in range(x.rank) if axis not in pair] + pair)
    *batch, rows, columns = g.sizes(matrices)
    first = columns * max(-offset, 0) + max(offset, 0)
    places = indices(g, _diagonal_length(g, rows, columns, offset)) * (columns + 1) + first
    return g.Gather(g.reshape(matrices, [*batch, rows * columns]), places, axis=-1)


@op("trace", "trace", onnx="Gather, ReduceSum", torch="torch.trace")
def trace(
    g: Builder,
    x: Value,
    *,
    offset: int = 0,
    axis1: int = 0,
    axis2: int = 1,
    dim1: int = -2,
    dim2: int = -1,
    behaviour: Behaviour,
) -> Value:
    """The order of the axes counts since Paddle 3.1. Paddle 1.8 calls them dim1 and dim2."""
    axes = [
        g.axis(x, axis) for axis in ((dim1, dim2) if behaviour.trace_calls_its_axes_dim else (axis1, axis2))
    ]
    first, second = axes if behaviour.trace_heeds_order_of_axes else sorted(axes)
    return g.sum(diagonal(g, x, offset=offset, axis1=first, axis2=second), [-1])


def _on_diagonal(g: Builder, line: Value, offset: int, background: Value) -> Value:
    """The last two axes of `background` get the last one of `line` on a diagonal."""
    place = g.Min(positions(g, background, -2), positions(g, background, -1))
    spread = g.Gather(line, g.Min(place, g.size(line, -1) - 1), axis=-1)
    return select(g, g.Equal(_offsets(g, background), offset), spread, background)


def _embedded(g: Builder, x: Value, offset: int, fill: float) -> Value:
    side = g.size(x, -1) + abs(offset)
    return _on_diagonal(g, x, offset, g.full([side, side], fill, x.dtype))


def _placed(g: Builder, x: Value, first: int, second: int) -> Value:
    """Moves the last two axes to these places."""
    order = list(range(x.rank - 2))
    for place, axis in sorted([(g.axis(x, first), x.rank - 2), (g.axis(x, second), x.rank - 1)]):
        order.insert(place, axis)
    return g.transpose(x, order)


@op("diag_embed", "diag_embed", onnx="Gather, Where", torch="torch.diag_embed")
def diag_embed(g: Builder, input: Value, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Value:
    return _placed(g, _embedded(g, input, offset, 0), dim1, dim2)


@op("diag", "diag_v2, diag", onnx="Gather, Where", torch="torch.diag")
def diag(g: Builder, x: Value, *, offset: int = 0, padding_value: float = 0.0) -> Value:
    if x.rank == 2:
        return diagonal(g, x, offset=offset)
    return _embedded(g, g.reshape(x, [g.count(x)]), offset, padding_value)


@op("fill_diagonal_tensor", "fill_diagonal_tensor", onnx="Gather, Where", torch="torch.diagonal_scatter")
def fill_diagonal_tensor(
    g: Builder, x: Value, y: Value, *, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> Value:
    pair = [g.axis(x, dim1), g.axis(x, dim2)]
    matrices = g.transpose(x, [axis for axis in range(x.rank) if axis not in pair] + pair)
    # For one matrix, Paddle's API makes a row of y.
    y = y if y.rank == x.rank - 1 else g.reshape(y, [*g.sizes(matrices)[:-2], g.size(y, -1)])
    return _placed(g, _on_diagonal(g, y, offset, matrices), dim1, dim2)


@op("fill_diagonal", "fill_diagonal", onnx="Where", torch="Tensor.fill_diagonal_")
def fill_diagonal(g: Builder, x: Value, *, value: float = 0.0, offset: int = 0, wrap: bool = False) -> Value:
    """The offset moves each element of the main diagonal along its row."""
    first, last = positions(g, x, 0), positions(g, x, -1)
    first = first % (g.size(x, -1) + 1) if wrap and x.rank == 2 else first
    hit = g.Equal(last - offset, first) & (first < g.size(x, -1))
    for axis in range(1, x.rank - 1):
        hit = hit & g.Equal(positions(g, x, axis), first)
    return select(g, hit, g.const(value, x.dtype), x)
