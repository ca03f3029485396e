"""Paddle 1's beam search. Its LoD counts the prefixes of each source, and the candidates of each prefix."""

from __future__ import annotations

import math
from typing import Literal

from opregistry.errors import Error
from opregistry.formats.paddle import arrays, lod
from opregistry.formats.paddle.common import flipped, indices
from opregistry.formats.paddle.framework import op
from opregistry.formats.paddle.lowerings.control import as_array
from opregistry.graph import Builder, DType, Value, control_flow, training
from opregistry.recipes import ranking, segments


def _rows_of_sources(g: Builder, x: Value) -> Value:
    *inner, outer = lod.levels_of(x) or [lod.required_lengths(g, x)]
    if not inner:
        return g.cast(outer, DType.INT64)
    return segments.sums(g, g.cast(inner[0], DType.INT64), segments.ids(g, outer), g.size(outer, 0))


def _where(g: Builder, mask: Value, *tensors: Value) -> list[Value]:
    places = segments.true_positions(g, g.reshape(mask, [-1]))
    return [g.Gather(g.reshape(each, [-1]), places) for each in tensors]


@op("beam_search", "beam_search", onnx="TopK, Gather", torch="torch.topk", reads_lod="scores")
def beam_search(
    g: Builder,
    pre_ids: Value,
    pre_scores: Value,
    ids: Value | None,
    scores: Value,
    *,
    level: Literal[0] = 0,
    beam_size: int,
    end_id: int,
    is_accumulated: bool = True,
) -> tuple[Value, Value, Value]:
    """Candidates come by prefix, then by score. A source whose beams have all ended gets no more rows."""
    if beam_size < 1:
        raise Error(f"beam_size must be positive, got {beam_size}")
    counts = _rows_of_sources(g, scores)
    totals, before = (g.flatten(training.stop_gradient(g, each)) for each in (scores, pre_scores))
    rows, width = g.sizes(totals)
    ended, columns = g.Equal(g.flatten(pre_ids), end_id), indices(g, width)
    totals = g.Where(ended, before, totals if is_accumulated else before + g.Log(totals))
    words = g.Where(ended, end_id, columns if ids is None else g.flatten(ids))
    offered = ~ended | g.Equal(columns, 0)
    numbers = g.Where(offered, g.unsqueeze(indices(g, rows) * width, [1]) + columns, -1)

    # Of equal scores the later prefix wins, so each source lists its prefixes backwards.
    listed = g.flatten(flipped(g, lod.padded(g, numbers, counts, -1), [1]))
    listed = g.Pad(listed, [0, 0, 0, beam_size], -1)
    totals, words = g.reshape(totals, [-1]), g.reshape(words, [-1])
    lowest = float(totals.dtype.min)
    keys = segments.rows_or_fill(g, g.Max(totals, lowest), listed, listed >= 0, -math.inf)
    best = g.GatherElements(listed, g.ops("TopK", 2, keys, [beam_size], axis=1)[1], axis=1)
    live = g.cast(~g.reshape(ended, [-1]), DType.INT64)
    goes_on = g.sum(segments.rows_or_fill(g, live, best // width, best >= 0), [1], keepdims=True) > 0
    [chosen] = _where(g, (best >= 0) & goes_on, best)

    chosen = g.Gather(chosen, ranking.ascending(g, chosen // width))
    levels = [segments.sizes(g, chosen // width, rows), counts]
    found = (lod.with_levels(g.unsqueeze(g.Gather(each, chosen), [1]), levels) for each in (words, totals))
    return next(found), next(found), g.cast(chosen // width, DType.INT32)


@op("beam_search_decode", "beam_search_decode", onnx="Loop, Gather", torch="for")
def beam_search_decode(
    g: Builder, ids: Value, scores: Value, *, beam_size: int, end_id: int
) -> tuple[Value, Value]:
    """Each source's sentences lie end to end, best first, and each begins with the id of step 0."""
    steps, first = arrays.length(g, as_array(ids)), arrays.read(g, as_array(ids), 0)
    if len(lod.levels_of(first)) != 2 or beam_size < 1:
        raise Error("it needs ids with two levels of LoD, and a positive beam_size")
    beams, sources = indices(g, beam_size), g.size(lod.levels_of(first)[1], 0)

    def back(step: Value, places: Value, finals: Value) -> list[Value]:
        words, totals = (arrays.read(g, as_array(each), steps - 1 - step) for each in (ids, scores))
        counts = _rows_of_sources(g, words)
        begins = (g.max(places, [1], keepdims=True) < 0) & (beams < g.unsqueeze(counts, [1]))
        places = g.Where(begins, g.unsqueeze(lod.starts(g, counts), [1]) + beams, places)
        word, total, parent = (
            segments.rows_or_fill(g, g.reshape(each, [-1]), places, places >= 0, -1)
            for each in (words, totals, segments.ids(g, lod.required_lengths(g, words)))
        )
        said = begins | ((places >= 0) & ~g.Equal(word, end_id))
        return [parent, g.Where(begins, total, finals), word, total, g.cast(said, DType.INT64)]

    dtype = arrays.read(g, as_array(scores), 0).dtype
    start = [g.full([sources, beam_size], -1, DType.INT64), g.full([sources, beam_size], -math.inf, dtype)]
    _, finals, *collected = control_flow.loop(g, back, start, count=steps)
    order = g.unsqueeze(g.ops("TopK", 2, finals, [beam_size], axis=1)[1], [2])
    by_beam = [g.transpose(flipped(g, each, [0]), [1, 2, 0]) for each in collected]
    words, totals, said = (g.GatherElements(x, g.Expand(order, g.Shape(x)), axis=1) for x in by_beam)
    levels = [g.reshape(g.sum(said, [2]), [-1]), g.full([sources], beam_size, DType.INT64)]
    words, totals = _where(g, said > 0, words, totals)
    return lod.with_levels(words, levels), lod.with_levels(totals, levels)
