"""Rules for the operators that choose some of their input: where sizes begin to depend on the data."""

from __future__ import annotations

import math

import numpy as np

from opregistry.errors import UnsupportedError
from opregistry.graph import Builder, DType, Value
from opregistry.passes.static.arithmetic import extreme
from opregistry.passes.static.padded import Padded, RuleTable, Step, fitted, items_of, masked, tightest
from opregistry.passes.static.shapes import reshaped
from opregistry.passes.static.sizes import Size, clamped, counted, product, room, span_of, value_of
from opregistry.recipes.ranking import EACH_BOX_ONCE, positions

RULES = RuleTable()

# TensorRT documents a K of less than 3840.
LARGEST_K = 3839


def _true_places(g: Builder, mask: Padded) -> Padded:
    """Flat positions in the padded mask. Each true one is written to its rank among them."""
    flat = g.reshape(masked(g, Padded(g.cast(mask.value, DType.BOOL), mask.sizes), False), [-1])
    length = math.prod(mask.rooms)
    most = int(min(mask.most_nonzero, length))
    # TensorRT has running sums of floats only, which are exact up to here.
    flags = g.cast(flat, DType.FLOAT if length <= 2**24 else DType.INT32)
    slots = g.Where(flat, g.Min(g.cast(g.CumSum(flags, g.const(0)), DType.INT64) - 1, most), most)
    places = g.ScatterElements(g.full([most + 1], 0, DType.INT64), slots, positions(g, length))
    return fitted(g, places, [counted(g.cast(g.sum(flags), DType.INT64), (0, most))])


@RULES.on("NonZero")
def _non_zero(step: Step) -> Padded:
    g, lengths = step.g, step[0].rooms
    if not lengths:
        raise UnsupportedError("its input has no axes")
    places = _true_places(g, step[0])
    rows = [places.value // math.prod(lengths[axis + 1 :]) % length for axis, length in enumerate(lengths)]
    value = g.stack(rows if lengths[1:] else [places.value], 0)
    return Padded(value, [len(lengths), *places.sizes], (0, max(lengths)))


@RULES.on("Compress")
def _compress(step: Step) -> Padded:
    g, x, axis = step.g, step[0], 0 if step.setting("axis") is None else step.axis(0)
    if step.setting("axis") is None:
        x = reshaped(g, x, [product(g, x.sizes)])
    places = _true_places(g, step[1])
    return x.with_size(g.Gather(x.value, g.Min(places.value, x.rooms[axis] - 1), axis), axis, places.sizes[0])


@RULES.on("Unique")
def _unique(step: Step) -> Padded:
    g, x, (low, high) = step.g, step[0], step[0].span
    if step.node.outputs[1:] or step.setting("axis") is not None or not step.setting("sorted", 1):
        raise UnsupportedError("only its sorted values have a form of fixed size")
    x = reshaped(g, x, [product(g, x.sizes)])
    keys, [length] = masked(g, x, extreme(x.value.dtype, highest=True)), x.rooms
    ordered = g.Gather(keys, _best(g, keys, length, 0, largest=False))
    changes = ~g.Equal(g.slice(ordered, 0, 1), g.slice(ordered, 0, 0, -1))
    firsts = Padded(g.concat([g.const([True]), changes], 0), x.sizes, most_nonzero=high - low + 1)
    places = _true_places(g, firsts)
    return Padded(g.Gather(ordered, places.value), places.sizes)


@RULES.on("TopK")
def _top(step: Step) -> list[Padded]:
    g, x, axis, largest = step.g, step[0], step.axis(-1), bool(step.setting("largest", 1))
    [size] = items_of(g, step[1])
    size = clamped(g, size, x.rooms[axis])
    keys = masked(g, x, extreme(x.value.dtype, highest=not largest), [axis])
    index = _best(g, keys, room(size), axis, largest)
    return [x.with_size(each, axis, size) for each in (g.GatherElements(x.value, index, axis=axis), index)]


def _best(g: Builder, keys: Value, count: int, axis: int, largest: bool) -> Value:
    """Indices, found in rounds of at most `LARGEST_K`. Those already taken get a key worse than any."""
    taken = extreme(keys.dtype, highest=not largest)
    if keys.is_float:
        keys, beyond = _finite(g, g.widened(keys))
        taken = -beyond if largest else beyond
    elif count > LARGEST_K:
        keys = g.Max(keys, taken + 1) if largest else g.Min(keys, taken - 1)
    rounds: list[Value] = []
    for start in range(0, max(count, 1), LARGEST_K):
        if rounds:
            keys = g.ScatterElements(keys, rounds[-1], g.full_like(rounds[-1], taken, keys.dtype), axis=axis)
        rounds.append(g.ops("TopK", 2, keys, [min(count - start, LARGEST_K)], axis=axis, largest=largest)[1])
    return g.concat(rounds, axis)


def _finite(g: Builder, keys: Value) -> tuple[Value, float]:
    """The keys in the same order, and a number beyond them all.

    GPU kernels fill their own padding with an infinity or the largest float, and models use both as marks.
    So they take the places of the floats just below the largest, and only those four become equal.
    """
    kind = keys.dtype.numpy()
    largest = np.finfo(kind).max
    step = largest - np.nextafter(largest, kind.type(0))
    beyond, for_infinity, for_largest, for_rest = (largest - step * count for count in range(1, 5))
    marks = g.Clip(keys * (for_largest / largest), -for_infinity, for_infinity)
    return g.Where(g.Abs(keys) < largest, g.Clip(keys, -for_rest, for_rest), marks), beyond


@RULES.on("NonMaxSuppression")
def _suppress(step: Step) -> Padded:
    """The node stays, since runtimes have fast kernels for it. Its result is padded at once."""
    g, boxes, scores = step.g, step[0], step[1]
    lists, length = tightest([boxes.sizes[0], scores.sizes[0]]), tightest([boxes.sizes[1], scores.sizes[2]])
    boxes = fitted(g, boxes.value, [lists, length, 4])
    scores = fitted(g, scores.value, [lists, scores.sizes[1], length])
    limit: Size = 0 if step.optional(2) is None else items_of(g, step[2])[0]
    if limit == length or span_of(limit)[0] > room(length):
        limit = room(length)
    overlap, least = (x and x.value for x in (step.optional(3), step.optional(4)))
    if least is None and scores.padded_axes:
        least = g.const([np.finfo(np.float32).min])
    operands = masked(g, boxes, 0), masked(g, scores, -np.inf), g.vector([value_of(g, limit)]), overlap, least
    [selected] = step.copy(*operands)
    most = math.prod(scores.rooms[:2]) * room(clamped(g, limit, room(length)))
    if EACH_BOX_ONCE in step.node.outputs[0].meta:
        most = min(most, room(lists) * room(length))
    filled = g.slice(g.concat([selected, g.full([most, 3], 0, DType.INT64)], 0), 0, 0, most)
    count = counted(g.Gather(g.Shape(selected), 0), (0, most))
    return Padded(g.Reshape(filled, [most, 3]), [count, 3], (0, max(scores.rooms)))
