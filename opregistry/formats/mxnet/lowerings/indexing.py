"""Operators that read or write at positions that a tensor gives. Those positions may be floats."""

from __future__ import annotations

import math
from typing import Literal

from opregistry.errors import Error
from opregistry.formats.mxnet.conventions import (
    DTypeName,
    as_indices,
    at_least_1d,
    dtype_of,
    positions,
    raveled,
    require_rank,
    truth,
)
from opregistry.formats.mxnet.framework import mxnet
from opregistry.formats.mxnet.lowerings.binary import promoted
from opregistry.graph import Builder, DType, Ints, Value, checks, training
from opregistry.recipes import segments


@mxnet.op("take", onnx="Clip, Gather", torch="torch.index_select")
def take(
    g: Builder, a: Value, indices: Value, *, axis: int = 0, mode: Literal["clip", "wrap", "raise"] = "clip"
) -> Value:
    """Indices are truncated and then clipped, so -2 is the first row."""
    return g.Gather(a, as_indices(g, indices, g.size(a, axis), mode), axis=g.axis(a, axis))


@mxnet.op("pick", onnx="GatherElements", torch="torch.gather")
def pick(
    g: Builder,
    data: Value,
    index: Value,
    *,
    axis: int = -1,
    keepdims: bool = False,
    mode: Literal["clip", "wrap"] = "clip",
) -> Value:
    """One element along the axis for each position of the others."""
    axis = g.axis(data, axis)
    chosen = as_indices(g, index, g.size(data, axis), mode)
    picked = g.GatherElements(
        data, chosen if index.rank == data.rank else g.unsqueeze(chosen, [axis]), axis=axis
    )
    return picked if keepdims else at_least_1d(g, g.squeeze(picked, [axis]))


@mxnet.op("batch_take", onnx="GatherElements", torch="torch.gather")
def batch_take(g: Builder, a: Value, indices: Value) -> Value:
    return g.reshape(pick(g, g.flatten(a, a.rank - 1), raveled(g, indices)), g.Shape(indices))


@mxnet.op("fill_element_0index", onnx="Equal, Where", torch="torch.scatter")
def fill_element(g: Builder, lhs: Value, mhs: Value, rhs: Value) -> Value:
    """Row i takes mhs[i] in column rhs[i]."""
    require_rank(lhs, 2)
    hit = g.Equal(positions(g, lhs, 1), g.unsqueeze(g.cast(rhs, DType.INT64), [1]))
    return g.Where(hit, g.unsqueeze(mhs, [1]), lhs)


def _coordinates(g: Builder, data: Value, indices: Value, from_end: bool = False) -> Value:
    """From the first axis to the last, whose size decides the result's rank."""
    count = g.static_size(indices, 0)
    moved = g.move_axis(g.cast(indices, DType.INT64), 0, -1)
    moved = moved if moved.shape[-1] == count else g.reshape(moved, [*g.sizes(moved)[:-1], count])
    if count > data.rank:
        raise Error(f"{data} has no {count} axes to index")
    return checks.in_range(g, moved, g.vector(g.sizes(data)[:count]), from_end=from_end)


@mxnet.op("gather_nd", "_npi_advanced_indexing_multiple", onnx="Transpose, GatherND", torch="indexing")
def gather_nd(g: Builder, data: Value, indices: Value) -> Value:
    """The coordinates run along the first axis of the indices, not the last."""
    return at_least_1d(g, g.GatherND(data, _coordinates(g, data, indices, from_end=True)))


@mxnet.op("_scatter_set_nd", onnx="Transpose, ScatterND", torch="torch.index_put", ignore=["shape"])
def scatter_set_nd(g: Builder, lhs: Value, rhs: Value, indices: Value) -> Value:
    """The coordinates run along the first axis of the indices, not the last."""
    return g.ScatterND(lhs, _coordinates(g, lhs, indices), rhs)


@mxnet.op("scatter_nd", onnx="Transpose, ScatterND", torch="torch.index_put")
def scatter_nd(g: Builder, data: Value, indices: Value, *, shape: Ints) -> Value:
    """The coordinates run along the first axis of the indices. Repeated ones do not add up."""
    return scatter_set_nd(g, g.full(shape, 0, data.dtype), data, indices)


def _declare_index_write(name: str, reduction: str | None) -> None:
    @mxnet.op(name, onnx="Transpose, ScatterND", torch="torch.index_put")
    def lowering(g: Builder, a: Value, ind: Value, val: Value) -> Value:
        """The coordinates run along the first axis of the indices. The values are broadcast."""
        require_rank(ind, 0, 1, 2)
        places = _coordinates(g, a, g.unsqueeze(ind, range(2 - ind.rank)))
        sizes = [g.size(places, 0), *g.sizes(a)[g.static_size(places, 1) :]]
        values = g.reshape(g.Expand(val, g.vector(sizes)), sizes)
        return g.ScatterND(a, places, values, reduction=reduction)


_declare_index_write("_npx_index_add", "add")
_declare_index_write("_npx_index_update", None)


@mxnet.op("_contrib_index_copy", onnx="ScatterND", torch="torch.index_copy")
def index_copy(g: Builder, old_tensor: Value, index_vector: Value, new_tensor: Value) -> Value:
    rows = as_indices(g, index_vector, g.size(old_tensor, 0), "raise")
    return g.ScatterND(old_tensor, g.unsqueeze(rows, [1]), new_tensor)


@mxnet.op("_sparse_retain", onnx="ScatterElements, Where", torch="torch.index_fill")
def sparse_retain(g: Builder, data: Value, indices: Value) -> Value:
    """The rows that are not listed become 0."""
    count = g.size(data, 0)
    listed = segments.sizes(g, as_indices(g, indices, count, "raise"), count) > 0
    return g.Where(g.along(listed, 0, data.rank), data, 0)


def is_index(g: Builder, indices: Value, depth: int | Value) -> Value:
    """A new last axis that is true at each index."""
    return g.Equal(g.unsqueeze(g.cast(indices, DType.INT64), [-1]), g.Range(0, depth, 1))


@mxnet.op("one_hot", onnx="Equal, Where", torch="torch.nn.functional.one_hot")
def one_hot(
    g: Builder,
    indices: Value,
    *,
    depth: int,
    on_value: float = 1.0,
    off_value: float = 0.0,
    dtype: DTypeName = "float32",
) -> Value:
    """An index that is negative or too large gives a row of off_value."""
    hit = is_index(g, indices, depth)
    if (on_value, off_value) == (1, 0):
        return g.cast(hit, dtype_of(dtype))
    return g.Where(hit, g.const(on_value, dtype_of(dtype)), g.const(off_value, dtype_of(dtype)))


@mxnet.op("_onehot_encode", onnx="Equal, Cast", torch="torch.nn.functional.one_hot")
def one_hot_like(g: Builder, lhs: Value, rhs: Value) -> Value:
    """The second input gives the shape."""
    return g.cast(is_index(g, lhs, g.size(rhs, 1)), rhs.dtype)


def _select(g: Builder, condition: Value, x: Value, y: Value) -> Value:
    chosen = truth(g, condition)
    # onnxruntime has no Where for booleans.
    return (chosen & x) | (~chosen & y) if x.dtype == DType.BOOL else g.Where(chosen, x, y)


@mxnet.op("where", onnx="Where", torch="torch.where")
def where(g: Builder, condition: Value, x: Value, y: Value) -> Value:
    """A 1-D condition selects rows."""
    return _select(g, g.along(condition, 0, x.rank) if condition.rank == 1 else condition, x, y)


@mxnet.op("_npi_where", onnx="Where", torch="torch.where")
def numpy_where(g: Builder, condition: Value, x: Value, y: Value) -> Value:
    return _select(g, condition, *promoted(g, x, y))


def _declare_where_with_scalar(name: str, tensor_if_true: bool) -> None:
    @mxnet.op(name, onnx="Where", torch="torch.where")
    def lowering(g: Builder, condition: Value, x: Value, *, scalar: float = 0.0) -> Value:
        """lscalar takes the scalar where the condition holds, and rscalar the tensor.

        MXNet sends the tensor the gradient of the other positions, unless rscalar has to broadcast it.
        """
        holds = truth(g, condition)
        spread = g.Expand(x, g.Shape(holds)) if g.differentiable else x
        same_shape = g.Equal(g.Size(spread), g.Size(x)) & (spread.rank == x.rank)
        taken, receives = (holds, g.Xor(holds, same_shape)) if tensor_if_true else (~holds, holds)
        return training.custom_gradient(
            g,
            [taken, receives, spread],
            lambda taken, receives, x: [_select(g, taken, x, g.const(scalar, x.dtype))],
            lambda taken, receives, x, y, dy: [None, None, g.Where(receives, dy, 0)],
        )[0]


_declare_where_with_scalar("_npi_where_lscalar", tensor_if_true=False)
_declare_where_with_scalar("_npi_where_rscalar", tensor_if_true=True)


@mxnet.op("_npi_where_scalar2", onnx="Where", torch="torch.where")
def where_scalars(g: Builder, condition: Value, *, x: float = 0.0, y: float = 0.0) -> Value:
    return _select(g, condition, g.const(x), g.const(y))


def true_positions(g: Builder, mask: Value) -> Value:
    return g.squeeze(g.NonZero(truth(g, raveled(g, mask))), [0])


@mxnet.op("_contrib_boolean_mask", onnx="NonZero, Gather", torch="indexing")
def boolean_mask(g: Builder, data: Value, index: Value, *, axis: Literal[0] = 0) -> Value:
    require_rank(index, 1)
    fits = g.Equal(g.vector([g.size(index, 0)]), g.size(data, 0))
    index = checks.require(g, index, fits, "the mask must have a flag for each row")
    return g.Gather(data, true_positions(g, index))


@mxnet.op("_npi_advanced_indexing", onnx="Gather", torch="indexing")
def advanced_indexing(g: Builder, data: Value, indices: Value) -> Value:
    """Rows, by their numbers or by a mask."""
    if indices.dtype == DType.BOOL:
        return boolean_mask(g, data, indices)
    return take(g, data, indices, mode="raise")


def _require_mask_within(data: Value, mask: Value, start_axis: int) -> None:
    if not 0 <= start_axis <= data.rank - mask.rank:
        raise Error(f"the mask {mask} does not fit {data} from axis {start_axis}")


@mxnet.op("_npi_boolean_mask_assign_scalar", onnx="Where", torch="torch.masked_fill")
def mask_fill(g: Builder, data: Value, mask: Value, *, value: float, start_axis: int = 0) -> Value:
    """The mask spans the axes from start_axis on."""
    _require_mask_within(data, mask, start_axis)
    spread = g.unsqueeze(mask, range(mask.rank, data.rank - start_axis))
    return _select(g, spread, g.const(value, data.dtype), data)


@mxnet.op("_npi_boolean_mask_assign_tensor", onnx="NonZero, ScatterND", torch="torch.masked_scatter")
def mask_assign(g: Builder, data: Value, mask: Value, value: Value, *, start_axis: int = 0) -> Value:
    """The mask spans the axes from start_axis on."""
    _require_mask_within(data, mask, start_axis)
    sizes, chosen = g.sizes(data), true_positions(g, mask)
    before, after = sizes[:start_axis], sizes[start_axis + mask.rank :]
    rows = g.move_axis(g.reshape(data, [*before, g.count(mask), *after]), start_axis, 0)
    values = g.move_axis(g.Expand(value, g.vector([*before, g.size(chosen, 0), *after])), start_axis, 0)
    return g.reshape(g.move_axis(g.ScatterND(rows, g.unsqueeze(chosen, [1]), values), 0, start_axis), sizes)


@mxnet.op("_npx_nonzero", onnx="NonZero, Transpose", torch="torch.nonzero")
def nonzero(g: Builder, x: Value) -> Value:
    """A row for each element found."""
    return g.transpose(g.NonZero(truth(g, at_least_1d(g, x))), [1, 0])


@mxnet.op("_contrib_index_array", onnx="Range, Expand", torch="torch.meshgrid")
def index_array(g: Builder, data: Value, *, axes: Ints | None = None) -> Value:
    """Each element's own coordinates, along a new last axis."""
    if not (listed := range(data.rank) if axes is None else axes):
        return g.full([*g.sizes(data), 0], 0, DType.INT64)
    return g.stack([g.Expand(positions(g, data, g.axis(data, axis)), g.Shape(data)) for axis in listed], -1)


def _strides(shape: Ints | None) -> list[int]:
    if not shape or min(shape[1:], default=1) < 1:
        raise Error(f"shape must list the sizes, of which only the first may be unknown, got {shape}")
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


@mxnet.op("_ravel_multi_index", onnx="Mul, ReduceSum", torch="torch.matmul")
def ravel_multi_index(g: Builder, data: Value, *, shape: Ints | None = None) -> Value:
    return g.sum(
        training.stop_gradient(g, data) * g.along(g.const(_strides(shape), data.dtype), 0, data.rank), [0]
    )


@mxnet.op("_unravel_index", onnx="Div, Mod", torch="torch.unravel_index")
def unravel_index(g: Builder, data: Value, *, shape: Ints | None = None) -> Value:
    require_rank(data, 1)
    flat = g.cast(data, DType.INT64)
    quotients = [flat / stride for stride in _strides(shape)]
    digits = [each % size if size > 0 else each for each, size in zip(quotients, shape or (), strict=True)]
    return g.cast(g.stack(digits, 0), data.dtype)


@mxnet.op(
    "_contrib_count_sketch", onnx="Equal, MatMul", torch="torch.index_add", ignore=["processing_batch_size"]
)
def count_sketch(g: Builder, data: Value, h: Value, s: Value, *, out_dim: int) -> Value:
    """Feature i, times its sign s[i], is added to the output h[i]."""
    return (data * raveled(g, s)) @ g.cast(is_index(g, raveled(g, h), out_dim), data.dtype)
