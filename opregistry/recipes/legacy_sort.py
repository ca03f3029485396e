"""The order that the legacy frameworks' unstable sorts gave to equal scores.

They called std::sort, std::partial_sort and std::nth_element of GCC's library. Each function here takes one
vector of scores with no NaN, and gives their indices by falling score as that function left them. They are
slow beside TopK, so `ties.py` turns to them only where there is a tie. The kernels' version is
csrc/kernels/nms/legacy_sort.h.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from opregistry.graph.builder import Builder
from opregistry.graph.control_flow import loop
from opregistry.graph.value import DType, Value
from opregistry.recipes.ranking import count_true, positions
from opregistry.recipes.segments import true_positions

# No list is longer, as in the kernels.
_LONGEST = 2**30
# Parts of up to this size are left to an insertion sort, which is stable.
_SHORT_IN_SORT, _SHORT_IN_SELECTION = 16, 3


def sort(g: Builder, scores: Value) -> Value:
    order, first, end = _split_into_short_runs(g, scores, _SHORT_IN_SORT)
    places = positions(g, g.size(scores, 0))
    long_parts = true_positions(g, g.Equal(places, first) & (end - first > _SHORT_IN_SORT))

    def by_heap(step: Value, order: Value) -> list[Value]:
        start = g.Gather(long_parts, step)
        part = g.slice(order, 0, start, g.Gather(end, start))
        return [_written(g, order, start, g.Gather(part, partial_sort(g, g.Gather(scores, part), -1)))]

    [order] = loop(g, by_heap, [order], count=g.size(long_parts, 0))
    return _stably_sorted(g, scores, order)


def nth_element(g: Builder, scores: Value, count: int) -> Value:
    """The best `count`, which is below their number, unsorted."""
    order, first, end = _split_into_short_runs(g, scores, _SHORT_IN_SELECTION, around=count)
    start, stop = g.Gather(first, count), g.Gather(end, count)
    part, is_long = g.slice(order, 0, start, stop), stop - start > _SHORT_IN_SELECTION

    def by_heap(_: Value, part: Value) -> list[Value]:
        wanted = count - start
        heap = g.Gather(part, _heap_of_best(g, g.Gather(scores, part), wanted + 1, _LONGEST, sorts=False))
        return [g.concat([g.slice(heap, 0, wanted), g.slice(heap, 0, 1, wanted)], 0)]

    def by_insertion(_: Value, part: Value) -> list[Value]:
        return [_stably_sorted(g, scores, part)]

    [part] = loop(g, by_heap, [part], count=is_long)
    [part] = loop(g, by_insertion, [part], count=~is_long)
    return g.slice(g.concat([g.slice(order, 0, 0, start), part], 0), 0, 0, count)


def partial_sort(g: Builder, scores: Value, limit: int) -> Value:
    """The best `limit`, or all if it is negative."""
    size = g.cast(g.size(scores, 0), DType.INT64)
    if limit < 0:
        return _heap_of_best(g, scores, size, _LONGEST, sorts=True)
    rivals = _may_enter_the_best(g, scores, limit)
    return g.Gather(rivals, _heap_of_best(g, g.Gather(scores, rivals), g.Min(size, limit), limit, sorts=True))


def _split_into_short_runs(g: Builder, scores: Value, short: int, around: int | None = None) -> list[Value]:
    """Quicksort's splits, of all parts of a level at once, or only of the part that holds `around`.

    Gives the order, and for each place where its part begins and ends. A part is still long if the splits
    were so uneven that the library would have turned to a heap.
    """
    size = g.cast(g.size(scores, 0), DType.INT64)
    places = positions(g, size)

    def is_open(first: Value, end: Value) -> Value:
        is_long = end - first > short
        return is_long if around is None else is_long & (first <= around) & (end > around)

    def split(_: Value, order: Value, first: Value, end: Value) -> list[Value]:
        opened, last = is_open(first, end), end - 1
        keys = g.GatherElements(scores, order)
        second, middle = g.Min(first + 1, last), (first + end) // 2
        a, b, c = (g.GatherElements(keys, each) for each in (second, middle, last))
        median = g.Where(
            a > b,
            g.Where(b > c, middle, g.Where(a > c, last, second)),
            g.Where(a > c, second, g.Where(b > c, last, middle)),
        )
        pivot, inner = g.GatherElements(keys, median), opened & (places > first)
        source = g.Where(
            inner, g.Where(g.Equal(places, median), first, places), g.Where(opened, median, places)
        )
        order, keys = g.GatherElements(order, source), g.GatherElements(keys, source)

        # Hoare's partition swaps the k-th low score from the left with the k-th high one from the right,
        # until the two meet.
        is_low, is_high = inner & (keys <= pivot), inner & (keys >= pivot)
        lows, highs = _running_count(g, is_low), _running_count(g, is_high)
        lows_so_far, highs_to_the_end = lows - g.GatherElements(lows, first), g.GatherElements(highs, last)
        has_met = lows_so_far > highs_to_the_end - highs
        left = true_positions(g, is_low & ~has_met)
        right = g.Gather(true_positions(g, is_high), g.Gather(highs_to_the_end - lows_so_far, left))
        order = g.ScatterElements(
            order, g.concat([left, right], 0), g.Gather(order, g.concat([right, left], 0))
        )

        beyond = _running_count(g, has_met)
        cut = end - g.GatherElements(beyond, last) + g.GatherElements(beyond, first)
        first, end = g.Where(has_met, cut, first), g.Where(has_met, end, cut)
        return [count_true(g, is_open(first, end)) > 0, order, first, end]

    first = places * 0
    levels = 2 * count_true(g, size >= 2 ** np.arange(1, _LONGEST.bit_length()))
    return loop(g, split, [places, first, first + size], count=levels, condition=size > short)


def _may_enter_the_best(g: Builder, scores: Value, count: int) -> Value:
    """The indices of all that are among the best `count` when their turn comes, and of few others."""
    size = g.cast(g.size(scores, 0), DType.INT64)

    def next_stretch(_: Value, found: Value, seen: Value) -> list[Value]:
        least = g.Gather(g.ops("TopK", 2, g.Gather(scores, found), [count])[0], count - 1)
        stop = seen + seen // 4 + 1
        return [
            stop < size,
            g.concat([found, seen + true_positions(g, g.slice(scores, 0, seen, stop) > least)], 0),
            stop,
        ]

    return loop(g, next_stretch, [positions(g, g.Min(size, count)), g.const(count)], condition=size > count)[
        0
    ]


def _heap_of_best(g: Builder, scores: Value, count: Value, most: int, *, sorts: bool) -> Value:
    """The best `count`, which is at most `most`, as a heap with the lowest score on top, or sorted.

    Every step sinks one item into the heap: a parent while the heap is made, then each later item that beats
    the top, and to sort, the heap's last item, whose place the top takes.
    """
    size = g.cast(g.size(scores, 0), DType.INT64)
    parents, later = g.Range(count // 2 - 1, -1, -1), g.Range(count, size, 1)
    lasts = g.Range(count - 1 if sorts else g.const(0), 0, -1)
    # One more place takes the writes that must not happen.
    spare = size
    phases: list[list[Any]] = [
        # The item, the hole that it starts from, the heap's size, and where the hole's item goes.
        [parents, parents, count, spare],
        [later, 0, count, spare],
        [lasts, 0, lasts, lasts],
    ]
    steps = g.concat([g.stack([each[0] * 0 + entry for entry in each], 1) for each in phases], 0)
    places = positions(g, count + 1)
    lefts, rights = g.Min(2 * places + 1, count), g.Min(2 * places + 2, count)
    scores = g.concat([scores, g.slice(scores, 0, 0, 1)], 0)
    depth = most.bit_length()

    def sink(step: Value, order: Value) -> list[Value]:
        source, hole, end, spill = g.split(g.Gather(steps, step), [1] * 4, 0)
        item, keys = g.Gather(order, source), g.GatherElements(scores, g.slice(order, 0, 0, count + 1))
        takes_right = (g.GatherElements(keys, rights) <= g.GatherElements(keys, lefts)) & (rights < end)
        lower_child, levels = lefts + g.cast(takes_right, DType.INT64), [hole]
        for _ in range(depth):
            levels.append(g.Gather(lower_child, levels[-1]))
        path = g.concat(levels, 0)
        met, score = g.Gather(order, path), g.Gather(scores, item)
        is_passed = g.Gather(keys, path) <= score
        enters = (source < count) | (score > g.Gather(keys, hole))
        is_reached = enters & (path < end) & (is_passed | (np.arange(depth + 1) == 0))
        targets = g.concat([spill, g.slice(g.Where(is_reached, path, spare), 0, 0, -1)], 0)
        moved = g.Where(g.concat([g.const([True]), g.slice(is_reached, 0, 1)], 0), met, item)
        return [g.ScatterElements(order, targets, moved)]

    return g.slice(loop(g, sink, [positions(g, size + 1)], count=g.size(steps, 0))[0], 0, 0, count)


def _stably_sorted(g: Builder, scores: Value, order: Value) -> Value:
    return g.Gather(order, g.ops("TopK", 2, g.Gather(scores, order), g.Shape(order))[1])


def _written(g: Builder, x: Value, start: Value, part: Value) -> Value:
    return g.ScatterElements(x, start + positions(g, g.size(part, 0)), part)


def _running_count(g: Builder, mask: Value) -> Value:
    return g.CumSum(g.cast(mask, DType.INT64), g.const(0))
