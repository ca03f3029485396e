"""Tensor arrays. They are Python lists until an index or a loop makes their length depend on the data."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from opregistry.errors import Error, UnsupportedError
from opregistry.formats.paddle import lod
from opregistry.graph import Builder, DType, Size, Value, control_flow
from opregistry.graph.value import Dim


@dataclass(frozen=True)
class Listed:
    items: tuple[Value, ...] = ()


@dataclass(frozen=True)
class Packed:
    """Plain tensors, which any runtime can carry through a loop, whatever the elements' sizes."""

    # Every element, flat.
    data: Value
    # A row for each element: its number of values, then its shape.
    table: Value
    # A batch of no elements, which only tells the builder the sizes that all the elements share.
    prototype: Value
    # The lengths of each element, if they have a LoD.
    lengths: Packed | None = None

    @property
    def tensors(self) -> list[Value]:
        return [self.data, self.table, self.prototype, *(self.lengths.tensors if self.lengths else ())]

    @staticmethod
    def of(tensors: Iterator[Value], levels: int) -> Packed:
        own = next(tensors), next(tensors), next(tensors)
        return Packed(*own, Packed.of(tensors, levels - 1) if levels else None)


TensorArray = Listed | Packed


def length(g: Builder, array: TensorArray) -> Size:
    return len(array.items) if isinstance(array, Listed) else g.size(array.table, 0)


def example_of(g: Builder, array: TensorArray) -> Value | None:
    """A value with the dtype, the rank and the levels of LoD of the elements, if there are any."""
    if isinstance(array, Listed):
        return _deepest(*array.items) if array.items else None
    example = dataclasses.replace(array.prototype, dims=array.prototype.shape[1:])
    return lod.with_lengths(example, example_of(g, array.lengths) if array.lengths else None)


def _deepest(*values: Value) -> Value:
    return max(values, key=lambda value: len(lod.levels_of(value)))


def _lengths(g: Builder, x: Value) -> Value:
    """Among elements that have a LoD, one without it has a sequence for each row."""
    return g.full([g.size(x, 0)], 1, DType.INT64) if lod.lengths_of(x) is None else lod.required_lengths(g, x)


def packed(g: Builder, array: TensorArray, example: Value) -> Packed:
    """`example` lends an empty array its type. It may belong to another graph."""
    if isinstance(array, Packed):
        return array
    sizes = [size if isinstance(size, int) else 0 for size in example.shape]
    levels = [g.placeholder("lengths", DType.INT64, each.dims) for each in lod.levels_of(example)]
    result = Packed(
        g.full([0], 0, example.dtype),
        g.full([0, example.rank + 1], 0, DType.INT64),
        g.full([0, *sizes], 0, example.dtype),
        packed(g, Listed(), lod.with_levels(levels[0], levels[1:])) if levels else None,
    )
    for index, item in enumerate(array.items):
        result = _write_packed(g, result, index, item)
    return result


def write(g: Builder, array: TensorArray, index: Size, x: Value) -> TensorArray:
    if isinstance(array, Listed) and isinstance(index, int) and 0 <= index <= len(array.items):
        return Listed((*array.items[:index], x, *array.items[index + 1 :]))
    example = _deepest(x, *array.items) if isinstance(array, Listed) else x
    return _write_packed(g, packed(g, array, example), index, x)


def _write_packed(g: Builder, array: Packed, index: Size, x: Value) -> Packed:
    _check_fit(g, array, x)
    # Writing past the end leaves empty elements between.
    gap = g.Max(g.cast(index - g.size(array.table, 0), DType.INT64), 0)
    table = g.concat([array.table, g.full([gap, x.rank + 1], 0, DType.INT64)], 0)
    row = g.unsqueeze(g.vector([g.count(x), g.Shape(x)]), [0])
    start, stop = _offset(g, table, index), _offset(g, table, index + 1)
    data = [g.slice(array.data, 0, 0, start), g.reshape(x, [g.count(x)]), g.slice(array.data, 0, stop)]
    prototype = g.full([0, *g.sizes(x)], 0, x.dtype)
    return Packed(
        g.concat(data, 0),
        g.concat([g.slice(table, 0, 0, index), row, g.slice(table, 0, index + 1)], 0),
        _with_shared_sizes(g, prototype, array.prototype.shape[1:], x.shape),
        array.lengths and _write_packed(g, array.lengths, index, _lengths(g, x)),
    )


def _with_shared_sizes(g: Builder, prototype: Value, *shapes: tuple[Dim, ...]) -> Value:
    """It keeps the sizes on which all the shapes agree."""
    shared = [
        sizes[0] if len(set(sizes)) == 1 else g.symbols.derived() for sizes in zip(*shapes, strict=True)
    ]
    return dataclasses.replace(prototype, dims=(0, *shared), const=None)


def extended(g: Builder, array: TensorArray, items: Sequence[Value], data: Value, table: Value) -> Packed:
    """With what a loop collected. `items` are the elements of one turn, for their types."""
    start = packed(g, array, items[0])
    _check_fit(g, start, items[0])
    if start.lengths:
        raise UnsupportedError("the elements of an array have a LoD before a loop, and none in it")
    shapes = [start.prototype.shape[1:], *(item.shape for item in items)]
    return Packed(
        g.concat([start.data, g.reshape(data, [g.count(data)])], 0),
        g.concat([start.table, g.reshape(table, [g.size(table, 0) * len(items), items[0].rank + 1])], 0),
        _with_shared_sizes(g, start.prototype, *shapes),
    )


def _check_fit(g: Builder, array: Packed, x: Value) -> None:
    if (x.dtype, x.rank) != (array.data.dtype, array.prototype.rank - 1):
        raise UnsupportedError(f"an array of {example_of(g, array)} cannot also hold {x}")


def _offset(g: Builder, table: Value, index: Size) -> Value:
    return g.sum(g.Gather(g.slice(table, 0, 0, index), 0, axis=1))


def _sizes(g: Builder, array: Packed, index: Size) -> list[Size]:
    row = g.Gather(array.table, index)
    return [
        size if isinstance(size, int) else g.Gather(row, 1 + i)
        for i, size in enumerate(array.prototype.shape[1:])
    ]


def read(g: Builder, array: TensorArray, index: Size) -> Value:
    if isinstance(array, Listed):
        if not array.items or (isinstance(index, int) and not -len(array.items) <= index < len(array.items)):
            raise Error(f"it reads past the end of an array of {len(array.items)} tensors")
        if isinstance(index, int):
            return array.items[index]
        array = packed(g, array, _deepest(*array.items))
    start = _offset(g, array.table, index)
    flat = g.slice(array.data, 0, start, start + g.Gather(g.Gather(array.table, index), 0))
    element = g.reshape(flat, _sizes(g, array, index))
    return lod.with_lengths(element, read(g, array.lengths, index) if array.lengths else None)


def sliced(g: Builder, array: TensorArray, start: Size, stop: Size) -> TensorArray:
    if isinstance(array, Listed):
        if isinstance(start, int) and isinstance(stop, int):
            return Listed(array.items[start:stop])
        if not array.items:
            return array
        array = packed(g, array, array.items[0])
    data = g.slice(array.data, 0, _offset(g, array.table, start), _offset(g, array.table, stop))
    return Packed(data, g.slice(array.table, 0, start, stop), array.prototype)


def joined(g: Builder, array: TensorArray, axis: int, stack: bool) -> tuple[Value, Value]:
    """The elements stacked or concatenated, and the size of each along the axis."""
    if isinstance(array, Listed):
        if not array.items:
            raise Error("the array is empty")
        items = [g.unsqueeze(item, [axis]) for item in array.items] if stack else array.items
        return g.concat(items, axis), g.vector([g.size(item, axis) for item in items], DType.INT32)
    count, sizes = g.size(array.table, 0), _sizes(g, array, 0)
    if stack:
        return g.move_axis(g.reshape(array.data, [count, *sizes]), 0, axis), g.full([count], 1, DType.INT32)
    first = read(g, array, 0)
    axis = g.axis(first, axis)
    widths = g.Gather(array.table, 1 + axis, axis=1)
    if axis == 0:
        return g.reshape(array.data, [g.sum(widths), *sizes[1:]]), g.cast(widths, DType.INT32)
    [whole] = control_flow.loop(
        g, lambda step, so_far: [g.concat([so_far, read(g, array, step + 1)], axis)], [first], count=count - 1
    )
    return whole, g.cast(widths, DType.INT32)
