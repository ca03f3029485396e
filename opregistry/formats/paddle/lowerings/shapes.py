"""Operators that rearrange a tensor's axes, join tensors or split one."""

from __future__ import annotations

from collections.abc import Sequence

from opregistry.errors import Error
from opregistry.formats.paddle import lod
from opregistry.formats.paddle.common import flipped, indices, is_data, is_number
from opregistry.formats.paddle.framework import op
from opregistry.formats.paddle.operands import Sizes
from opregistry.graph import Builder, DType, Ints, Size, Value, checks
from opregistry.graph.node_writer import attribute
from opregistry.graph.value import Dim
from opregistry.recipes import segments

_AXES = "axes=axis AxesTensor=axis AxesTensorList=axis"


@op(
    "reshape, legacy_reshape, view_shape dims=shape",
    "reshape2 Shape=shape ShapeTensor=shape, reshape Shape=shape ShapeTensor=shape, view_shape dims=shape",
    onnx="Reshape",
    torch="torch.reshape",
)
def reshape(g: Builder, x: Value, *, shape: Sizes = ()) -> Value:
    """0 copies the input's size. A shape input beats the attribute."""
    if sum(is_number(size, -1) for size in shape) > 1 or any(isinstance(s, int) and s < -1 for s in shape):
        raise Error(f"the shape {[size if isinstance(size, int) else '?' for size in shape]} is not valid")
    if x.dims is not None and not any(isinstance(size, Value) for size in shape):
        if any(size == 0 for size in shape[x.rank :]):
            return g.reshape(x, shape)
        if x.items is not None or x.dims == shape:
            return g.reshape(x, [g.size(x, i) if size == 0 else size for i, size in enumerate(shape)])
        y = g.Reshape(x, g.vector(shape))
    else:
        y = g.reshape(x, [_copied_if_zero(g, x, axis, size) for axis, size in enumerate(shape)])
    return lod.shared(x, y)


def _copied_if_zero(g: Builder, x: Value, axis: int, size: Size) -> Size:
    """A computed 0 is a size if x is empty, as a batch of no boxes is."""
    if is_data(size) and axis < len(x.dims or ()):
        return size + g.size(x, axis) * g.cast(g.Equal(size, 0) & (g.Size(x) > 0), DType.INT64)
    return g.size(x, axis) if is_number(size, 0) else size


@op("flatten", "flatten_contiguous_range", onnx="Reshape", torch="torch.flatten")
def flatten(g: Builder, x: Value, *, start_axis: int = 1, stop_axis: int = 1) -> Value:
    if x.rank == 0:
        return g.reshape(x, [1])
    first, last = g.axis(x, start_axis), g.axis(x, stop_axis)
    if first > last:
        raise Error(f"start_axis {start_axis} lies after stop_axis {stop_axis}")
    if (first, last) == (1, x.rank - 1):
        return g.flatten(x)
    sizes = g.sizes(x)
    return (
        x
        if first == last
        else g.reshape(x, [*sizes[:first], g.count(x, range(first, last + 1)), *sizes[last + 1 :]])
    )


@op("", "flatten, flatten2", onnx="Flatten", torch="torch.reshape")
def flatten_to_matrix(g: Builder, x: Value, *, axis: int = 1) -> Value:
    """It gives a matrix, or [1] for a 0-d tensor. PIR's flatten is flatten_contiguous_range."""
    return g.flatten(x, axis) if x.rank else g.unsqueeze(x, [0])


@op("squeeze", "squeeze axes=axis, squeeze2 axes=axis", onnx="Squeeze", torch="torch.squeeze")
def squeeze(g: Builder, x: Value, *, axis: Ints = (), is_last: bool = False) -> Value:
    """An axis whose size is not 1 is skipped. No axes stand for all."""
    if x.rank == 0:
        return x
    axes = sorted({g.axis(x, each) for each in axis}) or list(range(x.rank))
    free = [each for each in axes if isinstance(x.shape[each], str)]
    kept = [size for each, size in enumerate(x.shape) if each not in axes or size != 1]
    if free and is_last and len(kept) > len(free):
        # A listed free size is most likely 1, and any other is not.
        return _squeezed_when_run(g, x, axes, [None] * (len(kept) - len(free)) if axis else kept)
    ones = [each for each in axes if _is_one(g, x, each, is_listed=bool(axis))]
    if g.differentiable and (assumed := [g.size(x, each) for each in ones if each in free]):
        # ONNX's Squeeze fails on another size, while PyTorch's would skip the axis.
        x = checks.require(g, x, g.Equal(g.vector(assumed), 1), "a free size to squeeze is not 1")
    return g.squeeze(x, ones)


def _squeezed_when_run(g: Builder, x: Value, axes: list[int], likely: Sequence[Dim | None]) -> Value:
    """Its rank depends on the sizes. An ONNX output must declare one, which runtimes take as a hint."""
    types = [(x.dtype, likely)]
    if len(axes) == x.rank:
        return g.node("", "Squeeze", [x], [], types)[0]
    stays = ~g.Equal(g.Shape(x), 1) | g.const([each not in axes for each in range(x.rank)])
    sizes = g.Gather(g.Shape(x), segments.true_positions(g, stays))
    return g.node("", "Reshape", [x, sizes], [attribute("allowzero", 1)], types)[0]


def _is_one(g: Builder, x: Value, axis: int, is_listed: bool) -> bool:
    """Paddle's shape inference takes a free size for 1 if its axis is listed, and so do the later operators.

    Such an axis of a model is not pinned to an example's size, so that the model's image size stays free.
    """
    size, is_direct_call = x.shape[axis], g.output_count is None
    if isinstance(size, int) or (g.symbols.origins([size]) and (is_direct_call or not is_listed)):
        return g.static_size(x, axis) == 1
    return is_listed


@op(
    "unsqueeze",
    f"unsqueeze {_AXES}, unsqueeze2 {_AXES}",
    onnx="Unsqueeze",
    torch="torch.unsqueeze",
)
def unsqueeze(g: Builder, x: Value, *, axis: Sizes = ()) -> Value:
    """The axes apply one after another."""
    constants = [each for each in axis if not isinstance(each, Value)]
    if len(constants) < len(axis):
        return g.reshape(x, _with_ones(g, x, axis))
    is_new = [False] * x.rank
    for each in constants:
        if not -len(is_new) - 1 <= each <= len(is_new):
            raise Error(f"the axes {list(axis)} are out of range for {x}")
        is_new.insert(each % (len(is_new) + 1), True)
    return g.unsqueeze(x, [index for index, new in enumerate(is_new) if new])


def _with_ones(g: Builder, x: Value, axes: Sizes) -> Value:
    """The shape of x with new axes, at places that are known only when the model runs."""
    shape = g.Shape(x)
    for rank, axis in enumerate(axes, x.rank + 1):
        place = checks.in_range(g, g.cast(axis, DType.INT64), rank, "an axis", from_end=True) % rank
        steps = indices(g, rank)
        sources = g.Where(g.Equal(steps, place), rank - 1, g.Where(steps > place, steps - 1, steps))
        shape = g.Gather(g.vector([shape, 1]), sources)
    return shape


@op(
    "transpose, trans_layout",
    "transpose axis=perm, transpose2 axis=perm",
    onnx="Transpose",
    torch="torch.permute",
    ignore=["data_format"],
)
def transpose(g: Builder, x: Value, *, perm: Ints) -> Value:
    if sorted(g.axis(x, axis) for axis in perm) != list(range(x.rank)):
        raise Error(f"{list(perm)} is not an order of the axes of {x}")
    return g.transpose(x, perm)


@op("concat", "concat", onnx="Concat", torch="torch.cat")
def concat(g: Builder, x: list[Value], *, axis: int = 0) -> Value:
    parts = [g.unsqueeze(part, [0]) if part.rank == 0 else part for part in x]
    parts = [part for part in parts if part.dims != (0,)] or parts
    parts = [part for part in parts if part.shape[g.axis(part, axis)] != 0] or parts
    joined = g.concat([g.cast(part, parts[0].dtype) for part in parts], axis := g.axis(parts[0], axis))
    lengths = [each for part in parts if (each := lod.lengths_of(part)) is not None]
    if axis == 0 and len(lengths) == len(parts):
        return lod.with_lengths(joined, g.vector(lengths))
    return lod.shared(x[0], joined) if axis else joined


@op("stack", "stack", onnx="Unsqueeze, Concat", torch="torch.stack")
def stack(g: Builder, x: list[Value], *, axis: int = 0) -> Value:
    if {part.dims for part in x} == {(), (1,)}:
        x = [g.reshape(part, []) for part in x]
    return g.stack([g.cast(part, x[0].dtype) for part in x], g.axis(x[0], axis, extra=1))


@op("split, split_with_num", "split", onnx="Split", torch="torch.split")
def split(g: Builder, x: Value, *, sections: Sizes = (), num: int = 0, axis: int = 0) -> list[Value]:
    """One section may be -1."""
    axis = g.axis(x, axis)
    if num > 0 and not sections:
        if isinstance(size := x.shape[axis], int) and size % num:
            raise Error(f"{num} parts do not divide axis {axis} of {x}")
        return g.split(x, num, axis)
    if not sections:
        raise Error("it needs sections or num")
    sizes = list(sections)
    if any(is_number(size, -1) for size in sizes):
        rest = g.size(x, axis) - sum(size for size in sizes if not is_number(size, -1))
        sizes = [rest if is_number(size, -1) else size for size in sizes]
    elif any(map(is_data, sizes)):
        given = g.vector(sizes)
        given = g.Where(given < 0, g.size(x, axis) - g.sum(given) - 1, given)
        return g.ops("Split", len(sizes), x, given, axis=axis)
    return g.split(x, sizes, axis)


@op("unstack, unbind", "unstack, unbind", onnx="Split, Squeeze", torch="torch.unbind")
def unstack(g: Builder, x: Value, *, axis: int = 0, num: int = 0) -> list[Value]:
    axis = g.axis(x, axis)
    count = num if num > 0 else g.static_size(x, axis)
    return [g.squeeze(part, [axis]) for part in g.split(x, count, axis)]


@op(
    "tile",
    "tile repeat_times_tensor=repeat_times RepeatTimes=repeat_times, "
    "expand expand_times=repeat_times expand_times_tensor=repeat_times ExpandTimes=repeat_times",
    onnx="Tile",
    torch="torch.tile",
)
def tile(g: Builder, x: Value, *, repeat_times: Sizes = ()) -> Value:
    """ProgramDesc's `expand` tiles. The one that broadcasts is expand_v2."""
    x = g.unsqueeze(x, range(len(repeat_times) - x.rank))
    repeats = [1] * (x.rank - len(repeat_times)) + list(repeat_times)
    if all(is_number(each, 1) for each in repeats):
        return x
    # Inference loses the sizes of a Tile with computed repeats. This reshape only restates them.
    tiled = g.Tile(x, g.vector(repeats))
    if all(isinstance(each, int) for each in repeats):
        return tiled
    return g.reshape(
        tiled, [size if is_number(n, 1) else size * n for size, n in zip(g.sizes(x), repeats, strict=True)]
    )


@op("expand", "expand_v2 expand_shapes_tensor=shape Shape=shape", onnx="Expand", torch="Tensor.expand")
def expand(g: Builder, x: Value, *, shape: Sizes = ()) -> Value:
    """-1 keeps a size."""
    if len(shape) < x.rank:
        raise Error(f"a shape of {len(shape)} sizes is too short for {x}")
    return g.Expand(x, g.vector([_kept_as_one(g, size) for size in shape]))


def _kept_as_one(g: Builder, size: Size) -> Size:
    if isinstance(size, int):
        return abs(size) if size == -1 else size
    return size if size.items is not None else g.Abs(size)


@op("expand_as", "expand_as_v2", onnx="Expand", torch="Tensor.expand_as")
def expand_as(g: Builder, x: Value, y: Value | None, *, target_shape: Ints = ()) -> Value:
    return expand(g, x, shape=target_shape) if y is None else g.Expand(x, g.Shape(y))


@op("", "expand_as", onnx="Tile", torch="torch.tile")
def tile_as(g: Builder, x: Value, target_tensor: Value) -> Value:
    """It tiles, so a size need only divide the target's."""
    return tile(
        g, x, repeat_times=tuple(b // a for a, b in zip(g.sizes(x), g.sizes(target_tensor), strict=True))
    )


@op("broadcast_tensors", "broadcast_tensors", onnx="Expand", torch="torch.broadcast_tensors")
def broadcast_tensors(g: Builder, x: list[Value]) -> list[Value]:
    common = x[0]
    for each in x[1:]:
        common = g.Expand(common, g.Shape(each))
    return [g.Expand(each, g.Shape(common)) for each in x]


@op("meshgrid", "meshgrid", onnx="Expand", torch="torch.meshgrid")
def meshgrid(g: Builder, x: list[Value]) -> list[Value]:
    lines = [g.reshape(each, [g.count(each)]) for each in x]
    shape = g.vector([g.size(line, 0) for line in lines])
    return [g.Expand(g.along(line, axis, len(x)), shape) for axis, line in enumerate(lines)]


@op("flip, reverse", "flip, reverse", onnx="Slice", torch="torch.flip")
def flip(g: Builder, x: Value, *, axis: Ints = (), dims: Ints = ()) -> Value:
    return flipped(g, x, axis or dims) if x.rank and (axis or dims) else x


@op("roll", "roll", onnx="Slice, Concat", torch="torch.roll")
def roll(g: Builder, x: Value, *, shifts: Sizes = (), axis: Ints = (), dims: Ints = ()) -> Value:
    """With no axis, the tensor rolls as if it were flat."""
    axes = axis or dims
    if not axes:
        return g.reshape(roll(g, g.reshape(x, [-1]), shifts=shifts, axis=(0,)), g.Shape(x))
    if len(axes) != len(shifts):
        raise Error(f"there are {len(shifts)} shifts for {len(axes)} axes")
    for each, shift in zip(axes, shifts, strict=True):
        size = g.size(x, each)
        if not is_number(size, 0):
            cut = -shift % size
            rolled = g.concat([g.slice(x, each, cut), g.slice(x, each, 0, cut)], each)
            x = rolled if rolled.dims == x.dims else g.reshape(rolled, g.Shape(x))
    return x


@op(
    "repeat_interleave, repeat_interleave_with_tensor_index repeats=counts",
    "repeat_interleave Repeats=repeats RepeatsTensor=counts dim=axis",
    onnx="Gather",
    torch="torch.repeat_interleave",
    ignore=["output_size"],
)
def repeat_interleave(
    g: Builder, x: Value, counts: Value | None, *, repeats: int = 0, axis: int = 0
) -> Value:
    if counts is not None:
        each = g.Expand(g.cast(counts, DType.INT64), g.vector([g.size(x, axis)]))
        return g.Gather(x, lod.run_of_each_row(g, each), axis=axis)
    if repeats < 1:
        raise Error(f"repeats must be positive, got {repeats}")
    return g.Gather(x, indices(g, g.size(x, axis) * repeats) // repeats, axis=axis)


def _partial(g: Builder, x: list[Value], start: int, length: int) -> list[Value]:
    tails = [g.slice(each, 1, start) for each in x]
    return tails if length < 0 else [g.slice(each, 1, 0, length) for each in tails]


@op("partial_concat", "partial_concat", onnx="Slice, Concat", torch="torch.cat")
def partial_concat(g: Builder, x: list[Value], *, start_index: int = 0, length: int = -1) -> Value:
    return g.concat(_partial(g, x, start_index, length), 1)


@op("partial_sum", "partial_sum", onnx="Slice, Add", torch="sum(tensors)")
def partial_sum(g: Builder, x: list[Value], *, start_index: int = 0, length: int = -1) -> Value:
    first, *others = _partial(g, x, start_index, length)
    return sum(others, first)
