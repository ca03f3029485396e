"""Rules for the operators that rearrange a tensor, or make one of a computed size."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import takewhile

import numpy as np

from opregistry.errors import UnsupportedError
from opregistry.graph import Builder, DType, Value
from opregistry.passes.static.arithmetic import common_sizes, spread
from opregistry.passes.static.padded import (
    Padded,
    RuleTable,
    Step,
    fitted,
    items_of,
    resized,
    tightest,
    whole,
)
from opregistry.passes.static.sizes import (
    Count,
    Size,
    clamped,
    compute,
    either,
    product,
    room,
    span_of,
    value_of,
)
from opregistry.recipes.ranking import positions

RULES = RuleTable()


def reshaped(g: Builder, x: Padded, sizes: Sequence[Size]) -> Padded:
    """Axes that both ends share stay as they are. Between them, padding on an inner axis must move."""
    before, after = ([size for size in each if size != 1] for each in (x.sizes, sizes))
    head = _shared(before, after)
    before, after = before[len(head) :], after[len(head) :]
    tail = _shared(before[::-1], after[::-1])
    before, after = before[: len(before) - len(tail)], after[: len(after) - len(tail)]
    outer, had, wanted, inner = (math.prod(map(room, part)) for part in (head, before, after, tail))
    value, moves = x.value, any(isinstance(size, Count) for size in (*before[1:], *after[1:]))
    if moves or had != wanted:
        value = g.reshape(value, [outer, had, inner])
        value = (
            g.Gather(value, _sources(g, before, after), 1) if moves else resized(g, value, [outer, wanted])
        )
    return Padded(g.reshape(value, [room(size) for size in sizes]), sizes)


def _shared(first: Sequence[Size], second: Sequence[Size]) -> list[Size]:
    return [a for a, _ in takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False))]


def _sources(g: Builder, before: Sequence[Size], after: Sequence[Size]) -> Value:
    """For each padded position after a reshape, the one that it comes from."""
    place = g.const(0)
    for size in after:
        place = g.unsqueeze(place * value_of(g, size), [-1]) + positions(g, room(size))
    place, source, stride = g.reshape(place, [-1]), g.const([0]), 1
    for size in reversed(before):
        length = value_of(g, compute(g, "Max", size, 1))
        source, place, stride = source + place % length * stride, place // length, stride * room(size)
    return g.Expand(source, g.Shape(place))


@RULES.on("Reshape")
def _reshape(step: Step) -> Padded:
    g, x, copies_zero = step.g, step[0], not step.setting("allowzero")
    sizes = [
        x.sizes[axis] if size == 0 and copies_zero else size for axis, size in enumerate(items_of(g, step[1]))
    ]
    if -1 in sizes:
        sizes[sizes.index(-1)] = _the_rest(g, x.sizes, [size for size in sizes if size != -1])
    if any(span_of(size)[0] < 0 for size in sizes):
        raise UnsupportedError("its shape depends on the data, and may hold a -1")
    return reshaped(g, x, sizes)


def _the_rest(g: Builder, had: Sequence[Size], others: list[Size]) -> Size:
    """Equal factors cancel first, so that the result is the very count that it equals."""
    left = []
    for size in had:
        if size in others:
            others.remove(size)
        else:
            left.append(size)
    above, below = (math.prod(size for size in each if isinstance(size, int)) for each in (left, others))
    common = math.gcd(above, below) or 1
    numerator, denominator = (
        product(g, [fixed // common, *(size for size in each if isinstance(size, Count))])
        for fixed, each in ((above, left), (below, others))
    )
    return compute(g, "Div", numerator, denominator)


@RULES.on("Flatten")
def _flatten(step: Step) -> Padded:
    g, x, axis = step.g, step[0], step.setting("axis", 1)
    return reshaped(g, x, [product(g, x.sizes[:axis]), product(g, x.sizes[axis:])])


@RULES.on("Squeeze")
def _squeeze(step: Step) -> Padded:
    g, x = step.g, step[0]
    if (listed := step.numbers(1)) is None:
        raise UnsupportedError("the rank of its result depends on the data")
    axes = [g.axis(x.value, axis) for axis in listed]
    return reshaped(g, x, [size for axis, size in enumerate(x.sizes) if axis not in axes])


@RULES.on("Unsqueeze")
def _unsqueeze(step: Step) -> Padded:
    [value], sizes = step.copy(), list(step[0].sizes)
    for axis in sorted(axis % value.rank for axis in step.numbers(1) or ()):
        sizes.insert(axis, 1)
    return Padded(value, sizes)


@RULES.on("Transpose")
def _transpose(step: Step) -> Padded:
    order = step.setting("perm") or reversed(range(step[0].value.rank))
    return Padded(step.copy()[0], [step[0].sizes[axis] for axis in order])


@RULES.on("Expand", "ConstantOfShape")
def _expand(step: Step) -> Padded:
    g, x = step.g, step[0]
    if step.node.op_type == "ConstantOfShape":
        fill = step.setting("value")
        x = whole(g.const(np.float32(0) if fill is None else fill.numpy().reshape(())))
    sizes = common_sizes(g, [x.sizes, [compute(g, "Max", size, 0) for size in items_of(g, step.given[-1])]])
    return Padded(g.Expand(spread(g, x, sizes), g.vector(map(room, sizes))), sizes)


@RULES.on("Tile")
def _tile(step: Step) -> Padded:
    g, x, repeats = step.g, step[0], items_of(step.g, step[1])
    sizes = [compute(g, "Mul", size, times) for size, times in zip(x.sizes, repeats, strict=True)]
    value = x.value
    for axis, (own, size) in enumerate(zip(x.sizes, sizes, strict=True)):
        if own != size:
            value = g.Gather(value, positions(g, room(size)) % value_of(g, compute(g, "Max", own, 1)), axis)
    return Padded(value, sizes)


@RULES.on("Range")
def _range(step: Step) -> Padded:
    g = step.g
    if step[0].value.is_float:
        raise UnsupportedError("its size depends on the data, and has no upper bound")
    [start], [stop], [stride] = (items_of(g, x) for x in step.given)
    size = _steps_between(g, start, stop, stride)
    value = g.cast(positions(g, room(size)) * value_of(g, stride) + value_of(g, start), step[0].value.dtype)
    ends = [*span_of(start), *(end - (span_of(stride)[0] > 0) for end in span_of(stop))]
    return Padded(value, [size], (ends[0] if span_of(stride)[0] > 0 else min(ends), max(ends)))


def _steps_between(g: Builder, start: Size, stop: Size, stride: Size) -> Size:
    if not isinstance(stride, int) or not stride:
        raise UnsupportedError("its step depends on the data")
    distance = compute(g, "Max", compute(g, "Sub", *((stop, start) if stride > 0 else (start, stop))), 0)
    return compute(g, "Div", compute(g, "Add", distance, abs(stride) - 1), abs(stride))


def joined(g: Builder, parts: Sequence[Padded], axis: int) -> Padded:
    """The padding of each part moves behind the last one."""
    sizes = [tightest(column) for column in zip(*(x.sizes for x in parts), strict=True)]
    values = [fitted(g, x.value, [*sizes[:axis], x.sizes[axis], *sizes[axis + 1 :]]).value for x in parts]
    value, length = g.concat(values, axis), sum(x.rooms[axis] for x in parts)
    places = sources = positions(g, length)
    end: Size = 0
    for x in parts:
        end = compute(g, "Add", end, size := x.sizes[axis])
        if isinstance(size, Count):
            skipped = g.Where(places < value_of(g, end), 0, room(size) - size.value)
            sources = sources + skipped
    if any(isinstance(x.sizes[axis], Count) for x in parts[:-1]):
        value = g.Gather(value, g.Min(sources, length - 1), axis)
    return Padded(value, sizes).with_size(value, axis, end)


@RULES.on("Concat")
def _concat(step: Step) -> Padded:
    return joined(step.g, step.given, step.axis(0))


def sliced(g: Builder, x: Padded, axis: int, start: Size, stop: Size, stride: int = 1) -> Padded:
    own = x.sizes[axis]
    if isinstance(own, int) and isinstance(start, int) and isinstance(stop, int):
        value = g.slice(x.value, axis, start, stop, stride)
        return x.with_size(value, axis, whole(value).sizes[axis])
    start, stop = (_from_front(g, end, own) for end in (start, stop))
    if stride > 0:
        start, stop = clamped(g, start, own), clamped(g, stop, own)
    else:
        last = compute(g, "Sub", own, 1)
        start, stop = clamped(g, start, last), compute(g, "Min", compute(g, "Max", stop, -1), last)
    size = _steps_between(g, start, stop, stride)
    if isinstance(start, int) and stride > 0:
        value = g.slice(x.value, axis, start, start + room(size) * stride, stride)
        return fitted(g, value, x.with_size(value, axis, size).sizes)
    places = positions(g, room(size)) * stride + value_of(g, start)
    return x.with_size(g.Gather(x.value, g.Min(g.Max(places, 0), room(own) - 1), axis), axis, size)


def _from_front(g: Builder, place: Size, size: Size) -> Size:
    low, high = span_of(place)
    if low >= 0:
        return place
    wrapped = compute(g, "Add", place, size)
    return wrapped if high < 0 else either(g, value_of(g, place) < 0, wrapped, place)


@RULES.on("Slice")
def _slice(step: Step) -> Padded:
    g, x = step.g, step[0]
    starts, stops = items_of(g, step[1]), items_of(g, step[2])
    axes, strides = step.numbers(3) or range(len(starts)), step.numbers(4) or [1] * len(starts)
    for axis, start, stop, stride in zip(axes, starts, stops, strides, strict=True):
        x = sliced(g, x, g.axis(x.value, axis), start, stop, stride)
    return x


@RULES.on("Split")
def _split(step: Step) -> list[Padded]:
    g, x, axis, lengths = step.g, step[0], step.axis(0), step.optional(1)
    if axis not in x.padded_axes and (lengths is None or lengths.value.const is not None):
        return [x.with_size(part, axis, whole(part).sizes[axis]) for part in step.copy()]
    count = len(step.node.outputs)
    parts: list[Padded] = []
    start: Size = 0
    for length in items_of(g, lengths) if lengths else [compute(g, "Div", x.sizes[axis], count)] * count:
        stop = compute(g, "Add", start, compute(g, "Max", length, 0))
        parts.append(sliced(g, x, axis, start, stop))
        start = stop
    return parts


@RULES.on("Pad")
def _pad(step: Step) -> Padded:
    g, x, given = step.g, step[0], step.optional(2)
    pads = np.array(items_of(g, step[1]), object).reshape(2, -1)
    hard = [axis for axis, pair in enumerate(pads.T) if any(pair) and _has_count(x.sizes[axis], *pair)]
    if hard and (step.setting("mode", "constant") != "constant" or any(span_of(n)[0] < 0 for n in pads.flat)):
        raise UnsupportedError(f"it reflects or crops axis {hard[0]}, whose size depends on the data")
    easy = pads.copy()
    easy[:, hard] = 0
    [value] = step.copy(x.value, g.const(easy.reshape(-1).tolist(), DType.INT64))
    lengths = whole(value).sizes
    x = Padded(
        value, [size if isinstance(size, Count) else n for size, n in zip(x.sizes, lengths, strict=True)]
    )
    for axis in hard:
        shapes = [x.with_size(value, axis, size).sizes for size in pads[:, axis]]
        fill = g.reshape(given.value, []) if given else 0
        front, back = (Padded(g.full([room(n) for n in each], fill, value.dtype), each) for each in shapes)
        x = joined(g, [part for part in (front, x, back) if part.sizes[axis] != 0], axis)
    return x


def _has_count(*sizes: Size) -> bool:
    return any(isinstance(size, Count) for size in sizes)
