"""ATen's indexing, gathering and scattering."""

from __future__ import annotations

import math
from typing import Literal

from opregistry.errors import Error, UnsupportedError
from opregistry.formats.onnx.lowerings.aten.declare import aten
from opregistry.formats.onnx.lowerings.aten.elementwise import floor_divide, scaled
from opregistry.graph import Builder, DType, Value, checks, training
from opregistry.recipes import segments

# Before PyTorch 1.2 a mask was uint8.
_MASKS = (DType.BOOL, DType.UINT8)


def _within(g: Builder, x: Value, dim: int, index: Value) -> Value:
    """These functions do not count from the end."""
    return checks.in_range(g, g.cast(index, DType.INT64), g.size(x, dim))


@aten("select", "self dim index", onnx="Gather")
def select(g: Builder, self: Value, index: Value, *, dim: int) -> Value:
    return g.Gather(self, g.reshape(index, []), axis=dim)


@aten("index_select", "self dim index", onnx="Gather")
def index_select(g: Builder, self: Value, index: Value, *, dim: int) -> Value:
    return g.Gather(self, _within(g, self, dim, index if index.rank else g.unsqueeze(index, [0])), axis=dim)


@aten("gather", "self dim index sparse_grad", onnx="GatherElements")
def gather(g: Builder, self: Value, index: Value, *, dim: int) -> Value:
    return g.GatherElements(self, _within(g, self, dim, index), axis=dim)


@aten("take_along_dim", onnx="GatherElements")
def take_along_dim(g: Builder, self: Value, indices: Value, *, dim: int | None = None) -> Value:
    if dim is None:
        return gather(g, g.reshape(self, [-1]), g.reshape(indices, [-1]), dim=0)
    axis = g.axis(self, dim)

    def across(x: Value) -> Value:
        return g.vector(1 if index == axis else size for index, size in enumerate(g.sizes(x)))

    return gather(g, g.Expand(self, across(indices)), g.Expand(indices, across(self)), dim=axis)


@aten("take", onnx="Gather")
def take(g: Builder, self: Value, index: Value) -> Value:
    return g.Gather(g.reshape(self, [-1]), index)


@aten("masked_select", onnx="NonZero, Gather")
def masked_select(g: Builder, self: Value, mask: Value) -> Value:
    x = g.Expand(self, g.Shape(mask))
    chosen = g.reshape(g.Expand(g.cast(mask, DType.BOOL), g.Shape(x)), [-1])
    return g.Gather(g.reshape(x, [-1]), segments.true_positions(g, chosen))


@aten("masked_scatter", onnx="NonZero, ScatterElements")
def masked_scatter(g: Builder, self: Value, mask: Value, source: Value) -> Value:
    places = segments.true_positions(g, g.reshape(g.Expand(g.cast(mask, DType.BOOL), g.Shape(self)), [-1]))
    values = g.slice(g.reshape(source, [-1]), 0, 0, g.size(places, 0))
    return g.reshape(g.ScatterElements(g.reshape(self, [-1]), places, values), g.Shape(self))


@aten("nonzero", onnx="NonZero, Transpose")
def nonzero(g: Builder, self: Value) -> Value:
    return g.transpose(g.NonZero(g.cast(self, DType.BOOL)), [1, 0])


@aten("nonzero_numpy", onnx="NonZero, Gather")
def nonzero_numpy(g: Builder, self: Value) -> list[Value]:
    found = g.NonZero(g.cast(self, DType.BOOL))
    return [g.Gather(found, axis) for axis in range(self.rank)]


@aten("scatter", "self dim index src reduce", onnx="ScatterElements")
def scatter(
    g: Builder,
    self: Value,
    index: Value,
    src: Value,
    *,
    dim: int,
    reduce: Literal["add", "multiply"] | None = None,
) -> Value:
    """src may be a number, or larger than the index."""
    src, shape = g.cast(src, self.dtype), g.Shape(index)
    if src.dims != index.dims:
        src = g.Slice(src, [0] * src.rank, shape, list(range(src.rank))) if src.rank else g.Expand(src, shape)
    return g.ScatterElements(
        self, _within(g, self, dim, index), src, axis=dim, reduction=reduce and reduce[:3]
    )


@aten("scatter_add", "self dim index src", onnx="ScatterElements")
def scatter_add(g: Builder, self: Value, index: Value, src: Value, *, dim: int) -> Value:
    return scatter(g, self, index, src, dim=dim, reduce="add")


@aten("scatter_reduce", "self dim index src reduce include_self", onnx="ScatterElements")
def scatter_reduce(
    g: Builder,
    self: Value,
    index: Value,
    src: Value,
    *,
    dim: int,
    reduce: Literal["sum", "prod", "mean"],
    include_self: bool = True,
) -> Value:
    """Opset 17 cannot say amax and amin."""
    start = self if include_self else scatter(g, self, index, g.const(int(reduce == "prod")), dim=dim)
    y = scatter(g, start, index, src, dim=dim, reduce="multiply" if reduce == "prod" else "add")
    if reduce != "mean":
        return y
    counts = g.Max(scatter_add(g, g.full_like(self, int(include_self)), index, g.const(1), dim=dim), 1)
    return y / counts if y.is_float else floor_divide(g, y, counts)


def _slices(g: Builder, x: Value, dim: int, index: Value) -> Value:
    """A vector of indices along one axis, for every element of those slices."""
    index, axis, sizes = g.reshape(index, [-1]), g.axis(x, dim), g.sizes(x)
    sizes[axis] = g.size(index, 0)
    return g.Expand(g.along(index, axis, x.rank), g.vector(sizes))


@aten("index_add", "self dim index source alpha", onnx="ScatterElements")
def index_add(
    g: Builder, self: Value, index: Value, source: Value, alpha: Value | None, *, dim: int
) -> Value:
    return scatter_add(g, self, _slices(g, self, dim, index), scaled(g, source, alpha), dim=dim)


@aten("index_copy", "self dim index source", onnx="ScatterElements")
def index_copy(g: Builder, self: Value, index: Value, source: Value, *, dim: int) -> Value:
    return scatter(g, self, _slices(g, self, dim, index), source, dim=dim)


@aten("index_fill", "self dim index value", onnx="ScatterElements")
def index_fill(g: Builder, self: Value, index: Value, value: Value, *, dim: int) -> Value:
    index = g.Where(index < 0, index + g.size(self, dim), index)
    return scatter(g, self, _slices(g, self, dim, index), value, dim=dim)


def _coordinates(g: Builder, x: Value, indices: list[Value]) -> tuple[Value, list[int]]:
    """What GatherND takes, and the axes of `x` that it addresses."""
    vectors: dict[int, Value] = {}
    axis = 0
    for index in indices:
        if index is None:
            axis += 1
            continue
        parts = [index]
        if index.dtype in _MASKS:
            found = g.NonZero(g.cast(index, DType.BOOL))
            parts = [g.Gather(found, row) for row in range(index.rank)]
        for part in parts:
            vectors[axis] = g.cast(part, DType.INT64)
            axis += 1
    if not vectors or axis > x.rank:
        raise Error(f"{x} cannot take indices for {axis} axes")
    first, *others = vectors.values()
    shape = g.Shape(sum(others, first))
    stacked = g.stack([g.Expand(each, shape) for each in vectors.values()] if others else [first], -1)
    return stacked, list(vectors)


@aten("index", onnx="GatherND")
def index(g: Builder, self: Value, indices: list[Value]) -> Value:
    coordinates, axes = _coordinates(g, self, indices)
    rest = [axis for axis in range(self.rank) if axis not in axes]
    picked = g.GatherND(g.transpose(self, axes + rest), coordinates)
    if axes[-1] - axes[0] >= len(axes):
        return picked
    # Neighbouring indices leave their axes where they stood.
    new, before = coordinates.rank - 1, axes[0]
    return g.transpose(picked, [*range(new, new + before), *range(new), *range(new + before, picked.rank)])


@aten(
    "index_put _index_put_impl",
    "self indices values accumulate | self indices values accumulate unsafe",
    onnx="ScatterElements",
)
def index_put(
    g: Builder, self: Value, indices: list[Value], values: Value, *, accumulate: bool = False
) -> Value:
    # Indexing the elements' own numbers tells where each value goes.
    places = index(g, g.reshape(g.Range(0, g.count(self), 1), g.Shape(self)), indices)
    if 0 < values.rank < places.rank:
        # For x[:, 0] = y, PyTorch 1.8 keeps the selected axis in the indices, but not in the values.
        own = g.vector([*[1] * (places.rank - values.rank), g.Shape(values)])
        fills = g.Equal(*(g.cast(g.count(each), DType.INT64) for each in (values, places)))
        values = g.reshape(values, g.Where(fills, g.Shape(places), own))
    updates = g.reshape(g.Expand(g.cast(values, self.dtype), g.Shape(places)), [-1])
    flat = g.ScatterElements(
        g.reshape(self, [-1]), g.reshape(places, [-1]), updates, reduction="add" if accumulate else None
    )
    return g.reshape(flat, g.Shape(self))


@aten("embedding", "weight indices padding_idx scale_grad_by_freq sparse", onnx="Gather")
def embedding(
    g: Builder, weight: Value, indices: Value, *, padding_idx: int = -1, scale_grad_by_freq: bool = False
) -> Value:
    """The row padding_idx is read like any other, and gets no gradient."""
    if scale_grad_by_freq and g.differentiable:
        raise UnsupportedError("attribute scale_grad_by_freq is not supported in training")
    rows = g.Gather(weight, _within(g, weight, 0, indices))
    if padding_idx < 0 or not g.differentiable:
        return rows
    return g.Where(g.unsqueeze(g.Equal(indices, padding_idx), [-1]), training.stop_gradient(g, rows), rows)


@aten(
    "embedding_bag",
    "weight indices offsets scale_grad_by_freq mode sparse per_sample_weights "
    "include_last_offset padding_idx",
    onnx="Gather, Where, ReduceSum",
)
def embedding_bag(
    g: Builder,
    weight: Value,
    indices: Value,
    offsets: Value,
    per_sample_weights: Value | None,
    *,
    scale_grad_by_freq: bool = False,
    mode: Literal[0, 1, 2] = 0,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Value:
    """The modes are sum, mean and max. An empty bag gives zeros. Only the first output is supported."""
    if scale_grad_by_freq and g.differentiable:
        raise UnsupportedError("attribute scale_grad_by_freq is not supported in training")
    total, bounds = g.size(indices, 0), g.cast(offsets, DType.INT64)
    bounds = g.unsqueeze(bounds if include_last_offset else g.vector([bounds, total]), [1])
    starts, ends = g.slice(bounds, 0, stop=-1), g.slice(bounds, 0, start=1)
    # Bags are padded to the longest, with a row of zeros that follows the real ones.
    positions = starts + g.Range(0, g.Max(g.max(ends - starts), 1), 1)
    inside = positions < ends
    positions = g.Where(inside, positions, g.cast(total, DType.INT64))
    if padding_idx is not None and padding_idx != -1:
        skipped = padding_idx % g.static_size(weight, 0)
        inside = inside & ~g.Equal(g.Gather(g.vector([indices, skipped]), positions), skipped)
    rows = g.Gather(weight, _within(g, weight, 0, indices))
    if per_sample_weights is not None:
        rows = rows * g.unsqueeze(per_sample_weights, [1])
    bags, inside = g.Gather(g.Pad(rows, [0, 0, 1, 0]), positions), g.unsqueeze(inside, [2])
    counts = g.sum(g.cast(inside, weight.dtype), [1])
    if mode == 2:
        return g.Where(counts > 0, g.max(g.Where(inside, bags, -math.inf), [1]), 0)
    sums = g.sum(g.Where(inside, bags, 0), [1])
    return sums / g.Max(counts, 1) if mode == 1 else sums
