"""ATen's indexing, scans and other functions of whole tensors."""

from __future__ import annotations

import math
from collections.abc import Callable

from opregistry.errors import Error, UnsupportedError
from opregistry.formats.onnx.lowerings.aten import aten
from opregistry.graph import Builder, DType, Ints, Size, Value, control_flow
from opregistry.graph.builder import BEFORE_START

# Before PyTorch 1.2 a mask was uint8.
_MASKS = (DType.BOOL, DType.UINT8)


@aten("where", onnx="Where")
def where(g: Builder, condition: Value, self: Value, other: Value) -> Value:
    dtype = other.dtype if other.rank and not self.rank else self.dtype
    return g.Where(g.cast(condition, DType.BOOL), g.cast(self, dtype), g.cast(other, dtype))


@aten("masked_fill", onnx="Where")
def masked_fill(g: Builder, self: Value, mask: Value, value: Value) -> Value:
    return g.Where(g.cast(mask, DType.BOOL), g.cast(value, self.dtype), self)


@aten("type_as", onnx="Cast")
def type_as(g: Builder, self: Value, other: Value) -> Value:
    return g.cast(self, other.dtype)


@aten("contiguous clone detach", "self memory_format", onnx="Identity")
def same(g: Builder, self: Value) -> Value:
    return self


@aten("expand_as", onnx="Expand")
def expand_as(g: Builder, self: Value, other: Value) -> Value:
    return g.Expand(self, g.Shape(other))


@aten("_dim_arange", onnx="Range")
def dim_arange(g: Builder, like: Value, *, dim: int) -> Value:
    return g.Range(0, g.size(like, dim), 1)


@aten("triu", onnx="Trilu")
def triu(g: Builder, self: Value, diagonal: Value | None) -> Value:
    return g.Trilu(self, diagonal, upper=1)


@aten("tril", onnx="Trilu")
def tril(g: Builder, self: Value, diagonal: Value | None) -> Value:
    return g.Trilu(self, diagonal, upper=0)


@aten("flip", onnx="Slice")
def flip(g: Builder, self: Value, *, dims: Ints) -> Value:
    backwards = [-1] * len(dims)
    return g.Slice(self, backwards, [BEFORE_START] * len(dims), list(dims), backwards) if dims else self


@aten("roll", onnx="Slice, Concat")
def roll(g: Builder, self: Value, *, shifts: Ints, dims: Ints = ()) -> Value:
    """With no dims the tensor rolls as if it were flat."""
    if not dims:
        return g.reshape(roll(g, g.reshape(self, [-1]), shifts=shifts, dims=(0,)), g.Shape(self))
    if len(shifts) != len(dims):
        raise Error(f"it has {len(shifts)} shifts for {len(dims)} dims")
    for shift, dim in zip(shifts, dims, strict=True):
        size = g.size(self, dim)
        cut = -shift % (max(size, 1) if isinstance(size, int) else g.Max(size, 1))
        self = g.concat([g.slice(self, dim, start=cut), g.slice(self, dim, stop=cut)], dim)
    return self


@aten("unfold", onnx="Range, Gather")
def unfold(g: Builder, self: Value, *, dimension: int, size: int, step: int) -> Value:
    if size < 0 or step < 1:
        raise Error(f"size {size} and step {step} make no windows")
    axis = g.axis(self, dimension)
    starts = g.Range(0, g.size(self, axis) - (size - 1), step)
    return g.move_axis(
        g.Gather(self, g.unsqueeze(starts, [1]) + g.Range(0, size, 1), axis=axis), axis + 1, -1
    )


@aten("split", onnx="Split")
def split(g: Builder, self: Value, *, split_size: int, dim: int = 0) -> list[Value]:
    if split_size < 1:
        raise Error(f"split_size must be positive, got {split_size}")
    count = g.output_count or max(1, -(-g.static_size(self, dim) // split_size))
    return g.split(self, [split_size] * (count - 1) + [g.size(self, dim) - split_size * (count - 1)], dim)


@aten("stack", onnx="Unsqueeze, Concat")
def stack(g: Builder, tensors: list[Value], *, dim: int = 0) -> Value:
    return g.stack(tensors, dim)


@aten("einsum", "equation tensors", onnx="Einsum")
def einsum(g: Builder, tensors: list[Value], *, equation: str) -> Value:
    return g.Einsum(*tensors, equation=equation.replace(" ", ""))


@aten("cumsum", onnx="CumSum")
def cumsum(g: Builder, self: Value, *, dim: int) -> Value:
    """Integers and booleans are summed as int64."""
    return g.CumSum(self if self.is_float else g.cast(self, DType.INT64), g.axis(self, dim))


def running_extreme(g: Builder, x: Value, dim: int, beats: Callable[[Value, Value], Value]) -> list[Value]:
    """Values and indices. Each step doubles the distance that an element has looked back."""
    axis, size = g.axis(x, dim), g.size(x, dim)
    positions = g.Range(0, size, 1)

    def look_back(distance: Value, values: Value, indices: Value) -> list[Value]:
        sources = g.Max(positions - distance, 0)
        earlier, earlier_indices = (g.Gather(each, sources, axis=axis) for each in (values, indices))
        stays = beats(values, earlier) | g.IsNaN(values) if x.is_float else beats(values, earlier)
        return [distance * 2, g.Where(stays, values, earlier), g.Where(stays, indices, earlier_indices)]

    state = [g.const(1), x, g.Expand(g.along(positions, axis, x.rank), g.Shape(x))]
    if isinstance(size, int):
        for _ in range(max(size - 1, 0).bit_length()):
            state = look_back(*state)
        return state[1:]
    steps: Size = g.cast(g.Log(g.cast(size + 1, DType.FLOAT)) / math.log(2), DType.INT64) + 1
    return control_flow.loop(g, lambda _, *carried: look_back(*carried), state, count=steps)[1:]


@aten("cummax", onnx="Gather, Where")
def cummax(g: Builder, self: Value, *, dim: int) -> list[Value]:
    """Of equal values the latest gives the index."""
    return running_extreme(g, self, dim, g.GreaterOrEqual)


@aten("cummin", onnx="Gather, Where")
def cummin(g: Builder, self: Value, *, dim: int) -> list[Value]:
    """Of equal values the latest gives the index."""
    return running_extreme(g, self, dim, g.LessOrEqual)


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


@aten("index_put", onnx="ScatterND")
def index_put(
    g: Builder, self: Value, indices: list[Value], values: Value, *, accumulate: bool = False
) -> Value:
    coordinates, axes = _coordinates(g, self, indices)
    if axes != list(range(len(axes))):
        raise UnsupportedError("only indices of the leading axes are supported")
    shape = g.vector([*g.sizes(coordinates)[:-1], *g.sizes(self)[len(axes) :]])
    updates = g.Expand(g.cast(values, self.dtype), shape)
    return g.ScatterND(self, coordinates, updates, reduction="add" if accumulate else None)
