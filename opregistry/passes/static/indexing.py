"""Rules for gathers and scatters. An index in the padding may be anything, so it is brought into range."""

from __future__ import annotations

from collections.abc import Sequence

from opregistry.errors import UnsupportedError
from opregistry.graph import Builder, DType, Value
from opregistry.passes.static.padded import Padded, RuleTable, Step, fitted, masked, resized
from opregistry.passes.static.sizes import Size, room, value_of

RULES = RuleTable()


def _in_range(g: Builder, index: Padded, sizes: Sequence[Size]) -> Value:
    """From the front. There is one size, or one for each entry of the index's last axis."""
    value = g.cast(index.value, DType.INT64)
    ends, lasts = [value_of(g, size) for size in sizes], [room(size) - 1 for size in sizes]
    if index.span[0] < 0:
        value = g.Where(value < 0, value + (g.vector(ends) if ends[1:] else ends[0]), value)
    return g.Min(g.Max(value, 0), lasts if lasts[1:] else lasts[0])


@RULES.on("Gather")
def _gather(step: Step) -> Padded:
    g, x, index, axis = step.g, step[0], step[1], step.axis(0)
    is_safe = axis not in x.padded_axes and index.value.const is not None
    value = g.Gather(x.value, index.value if is_safe else _in_range(g, index, [x.sizes[axis]]), axis)
    return Padded(value, [*x.sizes[:axis], *index.sizes, *x.sizes[axis + 1 :]])


@RULES.on("GatherElements")
def _gather_elements(step: Step) -> Padded:
    g, x, index, axis = step.g, step[0], step[1], step.axis(0)
    source = resized(g, x.value, index.with_size(x.value, axis, x.sizes[axis]).rooms)
    return Padded(step.copy(source, _in_range(g, index, [x.sizes[axis]]))[0], index.sizes)


def _depth(step: Step) -> int:
    step.require_fixed(step[1], [step[1].value.rank - 1])
    return step[1].rooms[-1]


@RULES.on("GatherND")
def _gather_slices(step: Step) -> Padded:
    g, x, index, batch = step.g, step[0], step[1], step.setting("batch_dims", 0)
    end = batch + _depth(step)
    [value] = step.copy(resized(g, x.value, index.rooms[:batch]), _in_range(g, index, x.sizes[batch:end]))
    return Padded(value, [*index.sizes[:-1], *x.sizes[end:]])


@RULES.on("ScatterElements")
def _scatter_elements(step: Step) -> Padded:
    """The padding goes to one more entry, which is then cut off."""
    g, x, index, axis = step.g, step[0], step[1], step.axis(0)
    lengths = list(map(max, x.rooms, index.rooms))
    lengths[axis] = x.rooms[axis] + 1
    places = masked(g, Padded(_in_range(g, index, [x.sizes[axis]]), index.sizes), x.rooms[axis])
    [value] = step.copy(resized(g, x.value, lengths), places, resized(g, step[2].value, index.rooms))
    return fitted(g, value, x.sizes)


@RULES.on("ScatterND")
def _scatter_slices(step: Step) -> Padded:
    g, x, index, depth = step.g, step[0], step[1], _depth(step)
    if not depth:
        raise UnsupportedError("its indices have no coordinates")
    spare = [x.rooms[0]] + [0] * (depth - 1)
    places = masked(g, Padded(_in_range(g, index, x.sizes[:depth]), index.sizes), spare)
    updates = resized(g, step[2].value, [*index.rooms[:-1], *x.rooms[depth:]])
    return fitted(g, step.copy(resized(g, x.value, [x.rooms[0] + 1]), places, updates)[0], x.sizes)
