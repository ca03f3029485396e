"""Hard, soft and matrix NMS of many lists at once: boxes are [lists, n, columns], and masks [lists, n].

ONNX's NonMaxSuppression serves wherever it gives the legacy result. Otherwise a Loop picks one box of every
list at each step, so that no matrix of all overlaps is held.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from opregistry.graph.builder import Builder
from opregistry.graph.control_flow import branch, loop
from opregistry.graph.value import DType, Size, Value
from opregistry.recipes.boxes import both, pairs
from opregistry.recipes.overlap import Measure, each_with_each, measured, overlap
from opregistry.recipes.ranking import (
    EACH_BOX_ONCE,
    MOST_TRUE,
    NO_LIMIT,
    Ranked,
    count_true,
    positions,
    ranked,
    take,
)

# Far from any image, so that boxes moved here overlap only one another.
_ELSEWHERE = [-3e9, -3e9, -2e9, -2e9]
_NO_SEAT = 2.0**31
# In a static file, more rounds than this take a table of all overlaps.
_MOST_PLAIN_ROUNDS = 200


@dataclass(frozen=True)
class Hard:
    """Drops each box that overlaps a kept one by more than the threshold."""

    threshold: float
    # Legacy code that keeps on `overlap <= threshold` drops a box whose overlap is NaN.
    nan_suppresses: bool = False
    limit: int = NO_LIMIT
    # Below 1, it multiplies a threshold above 0.5 each time that a box is kept.
    eta: float = 1


@dataclass(frozen=True)
class Soft:
    """Picks the best box, lowers the others' scores, and repeats."""

    decay: Literal["to_zero", "linear", "gaussian"]
    threshold: float
    sigma: float
    min_score: float
    # mmcv fills a dropped box's place with the last one, which decides later ties. It also never drops a NaN.
    drops_by_swapping: bool = False
    limit: int = NO_LIMIT


@dataclass(frozen=True)
class Matrix:
    """Lowers each score by its overlaps with all better boxes at once."""

    gaussian: bool
    sigma: float
    post_threshold: float


def single(number: float) -> float:
    """An attribute as the legacy frameworks held it."""
    return float(np.float32(number))


def inclusive(threshold: float, dtype: DType) -> float:
    """The threshold that makes `overlap > threshold` mean `overlap >= threshold`."""
    kind = dtype.numpy().type
    return float(np.nextafter(kind(single(threshold)), kind(-math.inf)))


def hard_nms(
    g: Builder,
    boxes: Value,
    valid: Value,
    method: Hard,
    measure: Measure,
    *,
    labels: Value | None = None,
    shortest_side: float = -math.inf,
) -> Value:
    """Which of the ranked boxes stay.

    With `labels`, a box suppresses only its own kind, and the limit may count for each kind.
    `shortest_side` is what x2 - x1 and y2 - y1 of every valid box are known to reach.
    """
    kept = _survivors(g, boxes, valid, method, measure, labels, shortest_side)
    if method.limit >= 0 and labels is None:
        kept.inner.meta[MOST_TRUE] = method.limit
    return kept


def _survivors(
    g: Builder,
    boxes: Value,
    valid: Value,
    method: Hard,
    measure: Measure,
    labels: Value | None,
    shortest_side: float,
) -> Value:
    threshold = method.threshold
    if (
        measure.radians_per_unit
        or boxes.dtype != DType.FLOAT
        or not threshold >= 0
        or (method.eta < 1 and threshold > 0.5)
        or (method.nan_suppresses and threshold >= 1)
        or (measure.by_contact and measure.plus_one and threshold == 0)
    ):
        return _by_loop(g, boxes, valid, method, measure, labels)

    # Paddle's overlap differs for boxes with no area, and across gaps of under a pixel. With longer sides
    # than this, such a gap cannot reach the threshold.
    safe_side = max((1 / threshold - 1) / 2, 0) if measure.by_contact and measure.plus_one else 0
    if not measure.by_contact or shortest_side > safe_side:
        return _by_node(g, boxes, valid, method, measure, labels)
    low, high = pairs(g, boxes)
    return branch(
        g,
        _any(g, valid & ~both(g, high - low > safe_side)),
        lambda: [_by_loop(g, boxes, valid, method, measure, labels)],
        lambda: [_by_node(g, boxes, valid, method, measure, labels)],
    )[0]


def _by_node(
    g: Builder, boxes: Value, valid: Value, method: Hard, measure: Measure, labels: Value | None
) -> Value:
    if measure.plus_one:
        boxes = boxes + [0, 0, 1, 1]  # noqa: RUF005
    if not measure.by_contact:
        # ONNX would turn a box that is inside out the right way, and lets no empty box suppress another.
        low, high = pairs(g, boxes)
        boxes = g.concat([low, g.Max(low, high)], -1)
        if method.nan_suppresses:
            boxes = g.Where(g.Equal(g.reduce("ReduceProd", high - low, [-1], True), 0), _ELSEWHERE, boxes)

    length = g.size(valid, 1)
    competes = g.unsqueeze(valid, [1])
    if labels is not None:
        kinds = g.unsqueeze(g.Unique(g.reshape(labels, [-1])), [1])
        competes = competes & g.Equal(g.unsqueeze(labels, [1]), kinds)
    # Places stand in for scores, so that no runtime has a tie to break.
    places = g.Where(competes, g.cast(length - positions(g, length), DType.FLOAT), 0)
    limit = length if method.limit < 0 else method.limit
    selected = g.NonMaxSuppression(boxes, places, g.vector([limit]), [min(method.threshold, 1.0)], [0.5])
    selected.inner.meta[EACH_BOX_ONCE] = True
    where = g.Gather(selected, [0, 2], axis=1)
    return g.ScatterND(g.full_like(valid, False), where, g.full([g.size(where, 0)], True, DType.BOOL))


def _by_loop(
    g: Builder, boxes: Value, valid: Value, method: Hard, measure: Measure, labels: Value | None
) -> Value:
    is_long = not 0 <= method.limit <= _MOST_PLAIN_ROUNDS
    if g.target.static and is_long and method.eta >= 1 and labels is None and not measure.radians_per_unit:
        return _by_table(g, boxes, valid, method, measure)
    parts, places = measured(g, boxes, measure), positions(g, g.size(valid, 1))
    # Of equal numbers, OpenVINO's ArgMax may give any.
    priority = g.cast(g.size(valid, 1) - places, DType.INT32)

    def pick_first(_: Value, waiting: Value, kept: Value, *adapting: Value) -> list[Value]:
        first = g.ArgMax(g.cast(waiting, DType.INT32) * priority, axis=1)
        picked = waiting & g.Equal(places, first)
        ratio = _overlap_with(g, parts, first, measure)
        if labels is not None:
            ratio = g.Where(g.Equal(labels, take(g, labels, first)), ratio, -math.inf)
        if adapting:
            # A lowered threshold applies to the overlaps with earlier picks too.
            worst, threshold = adapting
            ratio = g.Where(g.IsNaN(ratio), math.inf if method.nan_suppresses else -math.inf, ratio)
            adapting = (
                g.Max(worst, ratio),
                g.Where(threshold > 0.5, threshold * single(method.eta), threshold),
            )
        waiting = waiting & ~picked & (adapting[0] <= adapting[1] if adapting else _spared(ratio, method))
        return [_any(g, waiting), waiting, kept | picked, *adapting]

    start = [valid, g.full_like(valid, False)]
    if method.eta < 1:
        start += [g.full_like(valid, -math.inf, boxes.dtype), g.const(method.threshold, boxes.dtype)]
    return loop(g, pick_first, start, count=_most_steps(g, valid, method.limit), condition=_any(g, valid))[1]


def _spared(ratio: Value, method: Hard) -> Value:
    return ratio <= method.threshold if method.nan_suppresses else ~(ratio > method.threshold)


def _by_table(g: Builder, boxes: Value, valid: Value, method: Hard, measure: Measure) -> Value:
    """Each round multiplies the priorities by the best box's row: 0 for those it drops, and -1 for itself.

    One more box, of the least priority and with a row of ones, takes the rounds that are left over.
    """
    lists, length = g.sizes(valid)
    places, spared = positions(g, length), _spared(each_with_each(g, boxes, measure), method)
    factors = g.Where(g.Equal(places, g.unsqueeze(places, [1])), -1, g.cast(spared, DType.FLOAT))
    table = g.flatten(g.Pad(factors, [0, 0, 0, 0, 1, 1], 1.0), 2)
    first_rows = positions(g, lists) * (length + 1)

    def pick_first(_: Value, priorities: Value) -> list[Value]:
        return [priorities * g.Gather(table, first_rows + g.ArgMax(priorities, axis=1, keepdims=0))]

    start = g.Pad(g.Where(valid, g.cast(length - places, DType.FLOAT), 0), [0, 0, 0, 1], 0.5)
    rounds = length if method.limit < 0 else g.Min(g.cast(length, DType.INT64), method.limit)
    return g.slice(loop(g, pick_first, [start], count=rounds)[0], 1, 0, -1) < 0


def soft_nms(
    g: Builder,
    boxes: Value,
    scores: Value,
    valid: Value,
    method: Soft,
    measure: Measure,
    seats: Value | None = None,
) -> Ranked:
    """The survivors in the order that they were picked, with their lowered scores.

    Of equal scores the legacy code picks the first in its array, and swaps it to the front. `seats` are the
    boxes' places in that array, if not their own.
    """
    parts, places = measured(g, boxes, measure), positions(g, g.size(valid, 1))
    lowest = float(np.finfo(scores.dtype.numpy()).min)

    def pick_best(step: Value, waiting: Value, scores: Value, turns: Value, seats: Value) -> list[Value]:
        is_front = waiting & g.Equal(seats, g.ReduceMin(g.Where(waiting, seats, _NO_SEAT), axes=[1]))
        # Nothing beats a NaN at the front, and elsewhere it beats nothing.
        keys = g.Where(is_front & g.IsNaN(scores), math.inf, g.Where(scores > lowest, scores, lowest))
        is_best = waiting & g.Equal(keys, g.ReduceMax(g.Where(waiting, keys, lowest), axes=[1]))
        best = g.ArgMin(g.Where(is_best, seats, _NO_SEAT), axis=1)
        picked = waiting & g.Equal(places, best)
        seats = g.Where(is_front, take(g, seats, best), seats)
        waiting = waiting & ~picked
        ratio = _overlap_with(g, parts, best, measure)
        if method.decay == "gaussian":
            weight = g.Exp(ratio * ratio / -method.sigma)
        else:
            weight = g.Where(
                ratio > method.threshold,
                1 - ratio if method.decay == "linear" else g.const(0, ratio.dtype),
                1,
            )
        scores = g.Where(waiting, scores * weight, scores)
        survives = ~(scores < method.min_score) if method.drops_by_swapping else scores >= method.min_score
        if method.drops_by_swapping and not g.target.static:
            seats = _with_gaps_filled(g, seats, waiting & survives, waiting & ~survives, step + 1)
        waiting = waiting & survives
        return [_any(g, waiting), waiting, scores, g.Where(picked, step, turns), seats]

    seats = g.Expand(places, g.Shape(valid)) if seats is None else seats
    start = [valid, scores, g.full_like(valid, -1, DType.INT64), g.cast(seats, DType.FLOAT)]
    _, lowered, turns, _ = loop(
        g, pick_best, start, count=_most_steps(g, valid, method.limit), condition=_any(g, valid)
    )
    order = ranked(g, -g.cast(turns, DType.FLOAT), turns >= 0)
    return Ranked(take(g, lowered, order.index), order.index, order.valid)


def _with_gaps_filled(g: Builder, seats: Value, staying: Value, dropped: Value, first: Value) -> Value:
    """The boxes that stay close up from seat `first` on: the last goes to the first gap, and so on."""
    is_inside = seats < g.cast(g.unsqueeze(count_true(g, staying), [1]) + first, seats.dtype)
    gaps, movers = ranked(g, -seats, dropped & is_inside), ranked(g, seats, staying & ~is_inside)
    moved = g.Where(movers.valid, -gaps.scores, take(g, seats, movers.index))
    return g.ScatterElements(seats, movers.index, moved, axis=1)


def matrix_nms(g: Builder, boxes: Value, valid: Value, method: Matrix, measure: Measure) -> Value:
    """The factor of each ranked score. The lists take turns, so only one matrix is held."""
    counts, length = count_true(g, valid), g.size(valid, 1)

    def factors_of(step: Value) -> list[Value]:
        count = g.Max(g.Gather(counts, step), 1)
        ratio = each_with_each(g, g.slice(g.Gather(boxes, step), 0, 0, count), measure)
        places = positions(g, count)
        better = places < g.unsqueeze(places, [1])
        worst = g.max(g.Where(better & (ratio > 0), ratio, 0), [1])
        if method.gaussian:
            decay = g.Exp((worst * worst - ratio * ratio) * single(method.sigma))
        else:
            decay = (1 - ratio) / (1 - worst)
        factors = g.min(g.Where(better & (decay < 1), decay, 1), [1])
        return [g.reshape(g.concat([factors, g.full([length - count], 1, factors.dtype)], 0), [length])]

    return branch(
        g,
        _any(g, valid),
        lambda: loop(g, factors_of, [], count=g.size(valid, 0)),
        lambda: [g.full_like(valid, 1, boxes.dtype)],
    )[0]


def greedy_matches(g: Builder, scores: Value, valid: Value, limit: int = NO_LIMIT) -> Value:
    """Of [lists, rows, columns], keeps taking the best valid pair whose row and column are free."""
    rows, columns = g.unsqueeze(positions(g, g.size(scores, 1)), [1]), positions(g, g.size(scores, 2))
    width = g.size(scores, 2)

    def match_best(_: Value, free: Value, matched: Value) -> list[Value]:
        best = g.unsqueeze(g.ArgMax(g.flatten(g.Where(free, scores, -math.inf)), axis=1), [2])
        in_row, in_column = g.Equal(rows, best // width), g.Equal(columns, best % width)
        remaining = free & ~in_row & ~in_column
        return [_any(g, remaining), remaining, matched | (free & in_row & in_column)]

    start = [valid, g.full_like(valid, False)]
    return loop(g, match_best, start, count=_most_steps(g, valid, limit), condition=_any(g, valid))[1]


def partner(g: Builder, matched: Value, axis: int) -> Value:
    """The int64 index along `axis` of each match, or -1."""
    numbers = g.along(positions(g, g.size(matched, axis)) + 1, axis, matched.rank)
    return g.sum(g.Where(matched, numbers, 0), [axis]) - 1


def _overlap_with(g: Builder, parts: Sequence[Value], chosen: Value, measure: Measure) -> Value:
    return overlap(g, [take(g, part, chosen) for part in parts], parts, measure)


def _any(g: Builder, mask: Value) -> Value:
    return g.sum(g.cast(mask, DType.INT64)) > 0


def _most_steps(g: Builder, valid: Value, limit: int) -> Size:
    return g.size(valid, 1) if limit < 0 else limit
