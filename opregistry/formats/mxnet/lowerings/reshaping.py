"""Operators that give the same elements another shape."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from opregistry.errors import Error
from opregistry.formats.mxnet.conventions import at_least_1d, require_rank, require_some
from opregistry.formats.mxnet.framework import mxnet
from opregistry.graph import Builder, DType, Ints, Size, Value, training

_INFER = -1


@dataclass(frozen=True)
class _Taken:
    """A size of the result that is the product of some of the input's, divided by a number."""

    axes: Ints
    divisor: int = 1


_CODES = {0: "copy", -2: "rest", -3: "merge", -4: "split"}
_NUMPY_CODES = {-2: "copy", -3: "skip", -4: "rest", -5: "merge", -6: "split"}


def _decode(x: Value, shape: Ints, reverse: bool, meanings: dict[int, str]) -> list[int | _Taken]:
    direction = -1 if reverse else 1
    axes, codes = list(range(x.rank))[::direction], list(shape)[::direction]
    entries: list[int | _Taken] = []

    def take(count: int) -> Ints:
        if len(axes) < count:
            raise Error(f"the shape {shape} needs more axes than {x} has")
        return tuple(axes.pop(0) for _ in range(count))

    while codes:
        code = codes.pop(0)
        match meanings.get(code):
            case "copy" | "merge" as meaning:
                entries.append(_Taken(take(1 if meaning == "copy" else 2)))
            case "rest":
                entries += [_Taken((axis,)) for axis in take(len(axes))]
            case "skip":
                take(1)
            case "split":
                pair, codes, source = codes[:2], codes[2:], take(1)
                if len(pair) < 2 or max(pair) < 1 or min(pair) < _INFER or 0 in pair:
                    raise Error(
                        f"in the shape {shape}, {code} must be followed by two sizes, or a size and -1"
                    )
                entries += [_Taken(source, max(pair)) if size == _INFER else size for size in pair]
            case _:
                if code < _INFER or (code == _INFER and _INFER in entries):
                    raise Error(f"the shape {shape} has an unknown code, or -1 twice")
                entries.append(code)
                del axes[:1]
    return entries[::direction]


def _reshaped(g: Builder, x: Value, entries: Sequence[int | _Taken]) -> Value:
    """With a constant shape wherever ONNX's own 0 and -1 can stand for the free sizes."""

    def known(axes: Sequence[int]) -> int | None:
        sizes = [size for axis in axes if isinstance(size := x.shape[axis], int)]
        return math.prod(sizes) if len(sizes) == len(axes) else None

    sizes = [
        total // each.divisor
        if isinstance(each, _Taken) and (total := known(each.axes)) is not None
        else each
        for each in entries
    ]
    free = [each for each in sizes if isinstance(each, _Taken)]
    fixed = math.prod(each for each in sizes if isinstance(each, int) and each != _INFER)
    rest = known([axis for axis in range(x.rank) if not any(axis in each.axes for each in free)])
    if rest is not None and fixed:
        rest *= math.prod(each.divisor for each in free)
        if not free and (rest % fixed if _INFER in sizes else rest != fixed):
            raise Error(f"{x} cannot take the shape {tuple(sizes)}")
        if rest % fixed == 0:
            sizes = [rest // fixed if each == _INFER else each for each in sizes]
    in_place = [each == _Taken((axis,)) for axis, each in enumerate(sizes)]
    if len(sizes) == x.rank and all(
        same or each == dim for same, each, dim in zip(in_place, sizes, x.shape, strict=True)
    ):
        return x
    if 0 not in sizes and len(free) - sum(in_place) + sizes.count(_INFER) <= 1:
        constant = [
            0 if same else each if isinstance(each, int) else _INFER
            for same, each in zip(in_place, sizes, strict=True)
        ]
        return g.Reshape(x, g.const(constant, DType.INT64))

    def computed(each: _Taken) -> Size:
        total = g.count(x, each.axes)
        return total if each.divisor == 1 else total // each.divisor

    return g.reshape(x, [each if isinstance(each, int) else computed(each) for each in sizes])


@mxnet.op("Reshape", onnx="Reshape", torch="torch.reshape")
def reshape(
    g: Builder,
    data: Value,
    *,
    shape: Ints = (),
    reverse: bool = False,
    target_shape: Ints = (),
    keep_highest: bool = False,
) -> Value:
    """A cursor walks the input's axes: 0 copies one, -1 is inferred, -2 copies the rest, -3 merges two,
    and -4 splits one into the next two entries. In the old target_shape, 0 is inferred.
    """
    if not shape:
        if not target_shape:
            raise Error("it needs shape or target_shape")
        inferred = [size or _INFER for size in target_shape]
        shape, reverse = (0, *inferred[1:]) if keep_highest else tuple(inferred), False
    return _reshaped(g, data, _decode(data, shape, reverse, _CODES))


@mxnet.op("_contrib_dynamic_reshape", onnx="Reshape", torch="torch.reshape")
def dynamic_reshape(g: Builder, data: Value, shape: Value) -> Value:
    """Unless the shape is a constant, its only codes are 0 and -1: with another the run fails."""
    require_rank(shape, 1)
    if shape.const is not None:
        return reshape(g, data, shape=g.static_ints(shape))
    return g.Reshape(data, g.reshape(g.cast(shape, DType.INT64), [g.static_size(shape, 0)]))


@mxnet.op("_npx_reshape", onnx="Reshape", torch="torch.reshape")
def numpy_extension_reshape(
    g: Builder, a: Value, *, newshape: Ints, reverse: bool = False, order: Literal["C"] = "C"
) -> Value:
    """-1 is inferred, -2 copies an axis, -3 skips one of size 1, -4 copies the rest, -5 merges two,
    and -6 splits one into the next two entries.
    """
    return _reshaped(g, a, _decode(a, newshape, reverse, _NUMPY_CODES))


@mxnet.op("_np_reshape", onnx="Reshape", torch="torch.reshape")
def numpy_reshape(g: Builder, a: Value, *, newshape: Ints, order: Literal["C"] = "C") -> Value:
    return _reshaped(g, a, _decode(a, newshape, False, {}))


@mxnet.op("reshape_like", onnx="Shape, Reshape", torch="torch.Tensor.reshape_as")
def reshape_like(
    g: Builder,
    lhs: Value,
    rhs: Value,
    *,
    lhs_begin: int | None = None,
    lhs_end: int | None = None,
    rhs_begin: int | None = None,
    rhs_end: int | None = None,
) -> Value:
    """One range of the first input's axes takes the sizes of a range of the second's."""
    sizes = g.sizes(lhs)
    sizes[lhs_begin:lhs_end] = g.sizes(rhs)[rhs_begin:rhs_end]
    return g.reshape(lhs, sizes)


@mxnet.op("Flatten", onnx="Flatten", torch="torch.flatten")
def flatten(g: Builder, data: Value) -> Value:
    return g.flatten(data)


@mxnet.op("expand_dims", onnx="Unsqueeze", torch="torch.unsqueeze")
def expand_dims(g: Builder, data: Value, *, axis: int) -> Value:
    return g.unsqueeze(data, [g.axis(data, axis, extra=1)])


@mxnet.op("_np_squeeze", "_npi_squeeze", onnx="Squeeze", torch="torch.squeeze")
def numpy_squeeze(g: Builder, a: Value, *, axis: Ints | None = None) -> Value:
    if a.rank == 0 and axis in ((0,), (-1,)):
        return a
    if axis is None:
        axis = tuple(index for index, size in enumerate(g.static_shape(a)) if size == 1)
    return g.squeeze(a, sorted(g.axis(a, each) for each in axis))


@mxnet.op("squeeze", onnx="Squeeze", torch="torch.squeeze")
def squeeze(g: Builder, data: Value, *, axis: Ints | None = None) -> Value:
    """At least one axis remains."""
    return at_least_1d(g, numpy_squeeze(g, data, axis=axis))


@mxnet.op("transpose", "_np_transpose", "_npi_transpose", onnx="Transpose", torch="torch.permute")
def transpose(g: Builder, data: Value, *, axes: Ints | None = None) -> Value:
    """By default the axes are reversed."""
    order = [g.axis(data, axis) for axis in axes or range(data.rank)[::-1]]
    if sorted(order) != list(range(data.rank)):
        raise Error(f"{axes} is not an order of the axes of {data}")
    return g.transpose(data, order)


@mxnet.op("SwapAxis", onnx="Transpose", torch="torch.swapaxes")
def swap_axes(g: Builder, data: Value, *, dim1: int = 0, dim2: int = 0) -> Value:
    first, second = g.axis(data, dim1), g.axis(data, dim2)
    return g.transpose(data, [{first: second, second: first}.get(axis, axis) for axis in range(data.rank)])


@mxnet.op("_np_moveaxis", "_npi_moveaxis", onnx="Transpose", torch="torch.movedim")
def move_axes(g: Builder, a: Value, *, source: Ints, destination: Ints) -> Value:
    moves = {g.axis(a, to): g.axis(a, start) for start, to in zip(source, destination, strict=False)}
    if not len(source) == len(destination) == len(set(moves.values())):
        raise Error(f"source {source} and destination {destination} do not pair up")
    others = iter(axis for axis in range(a.rank) if axis not in moves.values())
    return g.transpose(a, [moves[axis] if axis in moves else next(others) for axis in range(a.rank)])


@mxnet.op("_npi_rollaxis", onnx="Transpose", torch="torch.movedim")
def roll_axis(g: Builder, data: Value, *, axis: int = 3, start: int = 0) -> Value:
    """The axis comes to lie before the one that was at start."""
    axis, start = g.axis(data, axis), start if start == data.rank else g.axis(data, start)
    return g.move_axis(data, axis, start - (axis < start))


@mxnet.op("depth_to_space", onnx="DepthToSpace", torch="torch.nn.functional.pixel_shuffle")
def depth_to_space(g: Builder, data: Value, *, block_size: int) -> Value:
    """The block's position varies slowest along the channels, unlike in pixel_shuffle."""
    require_rank(data, 4)
    return g.DepthToSpace(data, blocksize=block_size)


@mxnet.op("space_to_depth", onnx="SpaceToDepth", torch="torch.nn.functional.pixel_unshuffle")
def space_to_depth(g: Builder, data: Value, *, block_size: int) -> Value:
    """The block's position varies slowest along the channels, unlike in pixel_unshuffle."""
    require_rank(data, 4)
    return g.SpaceToDepth(data, blocksize=block_size)


def at_least(g: Builder, x: Value, rank: int) -> Value:
    """NumPy's atleast_1d, atleast_2d and atleast_3d."""
    x = g.unsqueeze(x, range(min(rank, 2) - x.rank))
    return g.unsqueeze(x, [2]) if x.rank < rank else x


def _declare_at_least(rank: int) -> None:
    names = (f"_np_atleast_{rank}d", f"_npi_atleast_{rank}d")

    @mxnet.op(*names, onnx="Unsqueeze", torch=f"torch.atleast_{rank}d")
    def lowering(g: Builder, *arys: Value, num_args: int | None = None) -> list[Value]:
        """It has no gradient."""
        require_some(arys, num_args)
        return [at_least(g, training.stop_gradient(g, each), rank) for each in arys]


for _rank in (1, 2, 3):
    _declare_at_least(_rank)


@mxnet.op("shape_array", onnx="Shape", torch="torch.Tensor.shape")
def shape_array(g: Builder, data: Value) -> Value:
    return g.Shape(data)


@mxnet.op("size_array", onnx="Size", torch="torch.numel")
def size_array(g: Builder, data: Value) -> Value:
    return g.vector([g.count(data)])
