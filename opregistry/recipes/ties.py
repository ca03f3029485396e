"""Rankings that order equal scores as the legacy frameworks' unstable sorts did, and as the kernels do.

TopK ranks all lists. A Loop then goes over those that have a tie, which are usually none. A ported graph has
TopK alone: OpenCV cannot run these loops, and on a GPU they would take seconds.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

from opregistry.graph.builder import Builder
from opregistry.graph.control_flow import branch, loop
from opregistry.graph.value import DType, Value
from opregistry.recipes import legacy_sort
from opregistry.recipes.ranking import Ranked, count_true, ranked, top, top_from_the_end
from opregistry.recipes.segments import true_positions

Sorting = Literal["stable", "sort", "partial_sort"]


def ranked_by(g: Builder, sorting: Sorting, scores: Value, valid: Value, limit: int) -> Ranked:
    """As `ranked`, of [lists, n]."""
    if sorting == "stable" or limit == 0 or g.target.ported:
        return ranked(g, scores, valid, limit)
    best = ranked(g, scores, valid, _one_more(limit))

    def order_of(row: Value) -> Value:
        places = true_positions(g, g.Gather(valid, row))
        own = g.Gather(g.Gather(scores, row), places)
        order = legacy_sort.sort(g, own) if sorting == "sort" else legacy_sort.partial_sort(g, own, limit)
        return g.Gather(places, _cut(g, order, limit))

    index = _redone(g, _cut(g, best.index, limit), _has_tie(g, best.scores, best.valid), order_of)
    return Ranked(_cut(g, best.scores, limit), index, _cut(g, best.valid, limit))


def top_as_caffe2(g: Builder, scores: Value, limit: int) -> tuple[Value, Value]:
    """As `top`, of [lists, n]. Caffe2 cuts a list with partial_sort, and sorts one that is short enough."""
    if g.target.ported:
        return top(g, scores, limit)
    values, index = top(g, scores, _one_more(limit))

    def order_of(row: Value) -> Value:
        own = g.Gather(scores, row)
        return _by_length(g, own, limit, lambda: legacy_sort.partial_sort(g, own, limit))

    tied = _has_tie(g, values) & _has_no_nan(g, scores)
    return _cut(g, values, limit), _redone(g, _cut(g, index, limit), tied, order_of)


def top_as_paddle(g: Builder, scores: Value, limit: int, *, for_nms: bool) -> tuple[Value, Value]:
    """As `top`, of [lists, n]. Paddle cuts a list with nth_element, which leaves it unsorted, and sorts one
    that is short enough. Its NMS sorts that upwards, and reads from the end."""
    if g.target.ported:
        return top_from_the_end(g, scores, limit)
    values, index = top(g, scores, _one_more(limit))

    def order_of(row: Value) -> Value:
        own = g.Gather(scores, row)
        order = _by_length(g, own, limit, lambda: legacy_sort.nth_element(g, own, limit))
        return g.Gather(order, top_from_the_end(g, g.Gather(own, order), -1)[1]) if for_nms else order

    wanted = _has_no_nan(g, scores) & _has_tie(g, values) if for_nms else _has_no_nan(g, scores)
    index = _redone(g, _cut(g, index, limit), wanted, order_of)
    return g.GatherElements(scores, index, axis=1), index


def _by_length(g: Builder, scores: Value, limit: int, cut: Callable[[], Value]) -> Value:
    if limit < 0:
        return legacy_sort.sort(g, scores)
    is_long = g.cast(g.size(scores, 0), DType.INT64) > limit
    return branch(g, is_long, lambda: [cut()], lambda: [legacy_sort.sort(g, scores)])[0]


def _redone(g: Builder, index: Value, wanted: Value, order_of: Callable[[Value], Value]) -> Value:
    """`index`, with the front of each wanted row replaced by order_of(row)."""
    rows = true_positions(g, wanted)

    def redo(step: Value, done: Value) -> list[Value]:
        row = g.Gather(rows, step)
        order = order_of(row)
        whole = g.concat([order, g.slice(g.Gather(index, row), 0, g.size(order, 0))], 0)
        return [g.ScatterND(done, g.reshape(row, [1, 1]), g.unsqueeze(whole, [0]))]

    return loop(g, redo, [index], count=g.size(rows, 0))[0]


def _has_tie(g: Builder, falling: Value, valid: Value | None = None) -> Value:
    same = g.Equal(g.slice(falling, 1, 1), g.slice(falling, 1, 0, -1))
    return count_true(g, same if valid is None else same & g.slice(valid, 1, 1)) > 0


def _has_no_nan(g: Builder, scores: Value) -> Value:
    return ~g.IsNaN(g.sum(g.Abs(scores), [1]))


def _one_more(limit: int) -> int:
    """The best of those that are cut off shows a tie across the cut."""
    return limit if limit < 0 else limit + 1


def _cut(g: Builder, x: Value, limit: int) -> Value:
    return x if limit < 0 else g.slice(x, -1, 0, limit)
