"""ATen's functions that reshape, join, cut and pad."""

from __future__ import annotations

from itertools import pairwise
from typing import Literal

from opregistry.errors import Error, UnsupportedError
from opregistry.formats.onnx.lowerings.aten.declare import aten
from opregistry.formats.onnx.promotion import common_type
from opregistry.graph import Builder, DType, Ints, Size, Value
from opregistry.graph.builder import BEFORE_START, END
from opregistry.io import limits
from opregistry.recipes import segments


def _entries(g: Builder, vector: Value) -> list[Size]:
    """Numbers where they are known."""
    vector = g.vector([vector])
    limits.check_parts(count := g.static_size(vector, 0), "sizes")
    known = vector.items or [None] * count
    return [each if isinstance(each, int) else g.Gather(vector, index) for index, each in enumerate(known)]


@aten("view _unsafe_view", onnx="Reshape")
def view(g: Builder, self: Value, size: Value) -> Value:
    if size.dims == ():
        raise UnsupportedError("argument dtype, which reads the bits as another type, is not supported")
    return g.reshape(self, g.vector([size]))


@aten("reshape _reshape_from_tensor", onnx="Reshape")
def reshape(g: Builder, self: Value, shape: Value) -> Value:
    return g.reshape(self, g.vector([shape]))


@aten("view_as reshape_as", onnx="Reshape")
def view_as(g: Builder, self: Value, other: Value) -> Value:
    return g.reshape(self, g.Shape(other))


@aten("flatten", onnx="Reshape")
def flatten(g: Builder, self: Value, *, start_dim: int = 0, end_dim: int = -1) -> Value:
    if not self.rank:
        return g.reshape(self, [1])
    first, stop, sizes = g.axis(self, start_dim), g.axis(self, end_dim) + 1, g.sizes(self)
    if first >= stop:
        raise Error(f"start_dim {start_dim} comes after end_dim {end_dim}")
    return g.reshape(self, [*sizes[:first], g.count(self, range(first, stop)), *sizes[stop:]])


@aten("unflatten", "self dim sizes", onnx="Reshape")
def unflatten(g: Builder, self: Value, sizes: Value, *, dim: int) -> Value:
    axis, own = g.axis(self, dim), g.sizes(self)
    return g.reshape(self, [*own[:axis], sizes, *own[axis + 1 :]])


@aten("squeeze", onnx="Squeeze")
def squeeze(g: Builder, self: Value, *, dim: Ints | None = None) -> Value:
    """An axis that is longer than 1 stays, so a free size must be known."""
    axes = range(self.rank) if dim is None or not self.rank else dim
    return g.squeeze(self, [axis for axis in axes if g.static_size(self, axis) == 1])


@aten("unsqueeze", onnx="Unsqueeze")
def unsqueeze(g: Builder, self: Value, *, dim: int) -> Value:
    return g.unsqueeze(self, [dim])


@aten("permute", onnx="Transpose")
def permute(g: Builder, self: Value, *, dims: Ints) -> Value:
    return g.transpose(self, dims)


@aten("transpose swapaxes swapdims", onnx="Transpose")
def transpose(g: Builder, self: Value, *, dim0: int, dim1: int) -> Value:
    order, first, second = list(range(self.rank)), g.axis(self, dim0), g.axis(self, dim1)
    order[first], order[second] = second, first
    return g.transpose(self, order)


@aten("t numpy_T", onnx="Transpose")
def reversed_axes(g: Builder, self: Value) -> Value:
    return g.transpose(self, range(self.rank)[::-1])


@aten("mT mH adjoint", onnx="Transpose")
def matrix_transpose(g: Builder, self: Value) -> Value:
    return transpose(g, self, dim0=-1, dim1=-2)


@aten("movedim moveaxis", onnx="Transpose")
def movedim(g: Builder, self: Value, *, source: Ints, destination: Ints) -> Value:
    moved = {g.axis(self, to): g.axis(self, axis) for axis, to in zip(source, destination, strict=True)}
    order = [axis for axis in range(self.rank) if axis not in moved.values()]
    for place, axis in sorted(moved.items()):
        order.insert(place, axis)
    return g.transpose(self, order)


@aten("expand broadcast_to", "self size implicit", onnx="Expand")
def expand(g: Builder, self: Value, size: Value) -> Value:
    """A size of -1 keeps its axis."""
    return g.Expand(self, g.vector(1 if isinstance(x, int) and x == -1 else x for x in _entries(g, size)))


@aten("expand_as", onnx="Expand")
def expand_as(g: Builder, self: Value, other: Value) -> Value:
    return g.Expand(self, g.Shape(other))


@aten("broadcast_tensors", onnx="Expand")
def broadcast_tensors(g: Builder, tensors: list[Value]) -> list[Value]:
    widest = tensors[0]
    for x in tensors[1:]:
        widest = g.Expand(widest, g.Shape(x))
    return [g.Expand(x, g.Shape(widest)) for x in tensors]


@aten("meshgrid", onnx="Expand")
def meshgrid(g: Builder, tensors: list[Value], *, indexing: Literal["ij", "xy"] = "ij") -> list[Value]:
    axes = list(range(len(tensors)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    shape = g.vector(g.count(tensors[axis]) for axis in axes)
    lines = (g.along(g.reshape(x, [-1]), axis, len(axes)) for x, axis in zip(tensors, axes, strict=True))
    return [g.Expand(line, shape) for line in lines]


@aten("repeat tile", onnx="Tile")
def repeat(g: Builder, self: Value, repeats: Value) -> Value:
    counts = _entries(g, repeats)
    x = g.unsqueeze(self, range(len(counts) - self.rank))
    return g.Tile(x, g.vector([*[1] * (x.rank - len(counts)), *counts]))


@aten("repeat_interleave", "self repeats dim output_size", onnx="Gather")
def repeat_interleave(
    g: Builder, self: Value, repeats: Value, output_size: Value | None, *, dim: int | None = None
) -> Value:
    """output_size is only a hint."""
    x = g.reshape(self, [-1]) if dim is None else self
    size = g.size(x, dim or 0)
    if repeats.dims in ((), (1,)):
        count = g.cast(g.reshape(repeats, []), DType.INT64)
        return g.Gather(x, g.Range(0, count * size, 1) // count, axis=dim or 0)
    return g.Gather(x, segments.ids(g, g.Expand(repeats, [size])), axis=dim or 0)


def _alike(g: Builder, tensors: list[Value]) -> list[Value]:
    if not tensors:
        raise Error("it needs a list of tensors")
    dtype = common_type([x.dtype for x in tensors])
    return [g.cast(x, dtype) for x in tensors]


@aten("cat concat concatenate", onnx="Concat")
def cat(g: Builder, tensors: list[Value], *, dim: int = 0) -> Value:
    """An empty vector is skipped, whatever the rank of the others."""
    tensors = _alike(g, tensors)
    has_more_axes = any(len(x.dims or ()) > 1 for x in tensors)
    return g.concat(
        [x for x in tensors if not (has_more_axes and x.rank == 1 and not g.static_size(x, 0))], dim
    )


@aten("stack", onnx="Unsqueeze, Concat")
def stack(g: Builder, tensors: list[Value], *, dim: int = 0) -> Value:
    return g.stack(_alike(g, tensors), dim)


@aten("hstack", onnx="Concat")
def hstack(g: Builder, tensors: list[Value]) -> Value:
    vectors = [g.unsqueeze(x, range(1 - x.rank)) for x in tensors]
    return cat(g, vectors, dim=int(vectors[0].rank > 1))


@aten("vstack row_stack", onnx="Concat")
def vstack(g: Builder, tensors: list[Value]) -> Value:
    return cat(g, [g.unsqueeze(x, range(2 - x.rank)) for x in tensors])


@aten("diff", "self n dim prepend append", onnx="Slice, Sub")
def diff(
    g: Builder, self: Value, prepend: Value | None, append: Value | None, *, n: int = 1, dim: int = -1
) -> Value:
    limits.check_parts(n, "steps")
    x = cat(g, [each for each in (prepend, self, append) if each is not None], dim=dim) if n else self
    for _ in range(n):
        later, earlier = g.slice(x, dim, 1), g.slice(x, dim, 0, -1)
        x = g.Xor(later, earlier) if x.dtype == DType.BOOL else later - earlier
    return x


def _pieces(g: Builder, x: Value, each: Size, dim: int) -> list[Value]:
    count = g.output_count
    if count is None:
        width = g.static_ints(g.cast(each, DType.INT64))[0]
        count = max(1, -(-g.static_size(x, dim) // max(width, 1)))
    limits.check_parts(count, "outputs")
    return g.split(x, [each] * (count - 1) + [g.size(x, dim) - each * (count - 1)], dim)


@aten("split unsafe_split", onnx="Split")
def split(g: Builder, self: Value, split_size: Value, *, dim: int = 0) -> list[Value]:
    if split_size.rank:
        return split_with_sizes(g, self, split_size, dim=dim)
    if split_size.const is not None and split_size.const < 1:
        raise Error(f"split_size must be positive, got {split_size.const}")
    return _pieces(g, self, g.cast(split_size, DType.INT64), dim)


@aten("split_with_sizes unsafe_split_with_sizes", onnx="Split")
def split_with_sizes(g: Builder, self: Value, split_sizes: Value, *, dim: int = 0) -> list[Value]:
    return g.split(self, _entries(g, split_sizes), dim)


@aten("chunk unsafe_chunk", onnx="Split")
def chunk(g: Builder, self: Value, *, chunks: int, dim: int = 0) -> list[Value]:
    if chunks < 1:
        raise Error(f"chunks must be positive, got {chunks}")
    return _pieces(g, self, (g.size(self, dim) + (chunks - 1)) // chunks, dim)


@aten("unbind", onnx="Split, Squeeze")
def unbind(g: Builder, self: Value, *, dim: int = 0) -> list[Value]:
    return [g.squeeze(x, [dim]) for x in _pieces(g, self, 1, dim)]


@aten("slice", "self dim start end step", onnx="Slice")
def slice_(
    g: Builder, self: Value, start: Value | None, end: Value | None, *, dim: int = 0, step: int = 1
) -> Value:
    if step < 1:
        raise Error(f"step must be positive, got {step}")
    first, stop = 0 if start is None else _entries(g, start)[0], END if end is None else _entries(g, end)[0]
    is_whole = isinstance(first, int) and isinstance(stop, int) and (first, stop, step) == (0, END, 1)
    return self if is_whole else g.slice(self, dim, first, stop, step)


@aten("narrow", "self dim start length", onnx="Slice")
def narrow(g: Builder, self: Value, start: Value, length: Value, *, dim: int) -> Value:
    first = g.Where(start < 0, start + g.size(self, dim), start)
    return g.slice(self, dim, first, first + length)


@aten("flip", onnx="Slice")
def flip(g: Builder, self: Value, *, dims: Ints) -> Value:
    backwards = [-1] * len(dims)
    return g.Slice(self, backwards, [BEFORE_START] * len(dims), list(dims), backwards) if dims else self


@aten("fliplr", onnx="Slice")
def fliplr(g: Builder, self: Value) -> Value:
    return flip(g, self, dims=(1,))


@aten("flipud", onnx="Slice")
def flipud(g: Builder, self: Value) -> Value:
    return flip(g, self, dims=(0,))


@aten("ravel", onnx="Reshape")
def ravel(g: Builder, self: Value) -> Value:
    return g.reshape(self, [-1])


@aten("tensor_split", onnx="Slice")
def tensor_split(g: Builder, self: Value, *, indices_or_sections: int | Ints, dim: int = 0) -> list[Value]:
    """A number of parts makes the first ones longer by one. A list gives the places to cut."""
    size = g.size(self, dim)
    cuts: list[Size]
    if isinstance(count := indices_or_sections, tuple):
        cuts = [0, *count, size]
    elif count > 0:
        rest = g.cast(size % count, DType.INT64)
        cuts = [size // count * part + g.Min(rest, part) for part in limits.steps(count + 1)]
    else:
        raise Error(f"the number of parts must be positive, got {count}")
    return [g.slice(self, dim, start, stop) for start, stop in pairwise(cuts)]


@aten("rot90", onnx="Slice, Transpose")
def rot90(g: Builder, self: Value, *, k: int = 1, dims: Ints = (0, 1)) -> Value:
    first, second = dims
    flipped = flip(g, self, dims=((), (second,), dims, (first,))[k % 4])
    return transpose(g, flipped, dim0=first, dim1=second) if k % 2 else flipped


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


@aten("pad", "self pad mode value", onnx="Pad")
def pad_(
    g: Builder,
    self: Value,
    pad: Value,
    value: Value | None,
    *,
    mode: Literal["constant", "reflect", "replicate", "circular"] = "constant",
) -> Value:
    """The pairs start at the last axis."""
    amounts = _entries(g, pad)
    kept = self.rank - len(amounts) // 2
    if len(amounts) % 2 or kept < 0:
        raise Error(f"{len(amounts)} pads do not fit {self}")
    begins, ends = amounts[-2::-2], amounts[::-2]
    if mode != "circular":
        fill = None if value is None or mode != "constant" else g.cast(value, self.dtype)
        pads = g.vector([*[0] * kept, *begins, *[0] * kept, *ends])
        return g.Pad(self, pads, fill, mode=mode.replace("replicate", "edge"))
    for axis, (before, after) in enumerate(zip(begins, ends, strict=True), kept):
        size = g.size(self, axis)
        self = g.Gather(self, g.Range(g.cast(-before, DType.INT64), size + after, 1) % size, axis=axis)
    return self


@aten("constant_pad_nd", onnx="Pad")
def constant_pad(g: Builder, self: Value, pad: Value, value: Value | None) -> Value:
    return pad_(g, self, pad, value)


@aten("reflection_pad1d reflection_pad2d reflection_pad3d", onnx="Pad")
def reflection_pad(g: Builder, self: Value, padding: Value) -> Value:
    return pad_(g, self, padding, None, mode="reflect")


@aten("replication_pad1d replication_pad2d replication_pad3d", onnx="Pad")
def replication_pad(g: Builder, self: Value, padding: Value) -> Value:
    return pad_(g, self, padding, None, mode="replicate")
