"""Measures of a model's quality, which an evaluation program computes beside its results."""

from __future__ import annotations

from typing import Literal

from opregistry.errors import Error
from opregistry.formats.paddle import lod
from opregistry.formats.paddle.common import indices
from opregistry.formats.paddle.framework import op
from opregistry.graph import Builder, DType, Ints, Value
from opregistry.io import limits
from opregistry.recipes import boxes, overlap, ranking, segments
from opregistry.recipes.nms import single

# How many tags each type of chunk has, those that begin a chunk, and those that end one.
_SCHEMES = {"IOB": (2, [0], []), "IOE": (2, [], [1]), "IOBES": (4, [0, 3], [2, 3]), "plain": (1, [], [])}


def _flat(g: Builder, x: Value) -> Value:
    return g.reshape(boxes.detached(g, x)[0], [-1])


def _ratio(g: Builder, part: Value, whole: Value, otherwise: float = 0) -> Value:
    return g.Where(whole > 0, part / whole, otherwise)


def _f1(g: Builder, precision: Value, recall: Value) -> Value:
    return _ratio(g, 2 * precision * recall, precision + recall)


def _is_among(g: Builder, x: Value, numbers: Ints | list[int]) -> Value:
    # onnxruntime cannot reduce an empty axis, so the list is padded with a number that no label has.
    return ranking.count_true(g, g.Equal(g.unsqueeze(x, [-1]), [*numbers, -(2**62)])) > 0


@op("auc", "auc", onnx="ScatterElements, CumSum", torch="none", ignore=["curve"])
def auc(
    g: Builder,
    x: Value,
    label: Value,
    stat_pos: Value,
    stat_neg: Value,
    *,
    num_thresholds: int = 8191,
    slide_steps: int = 1,
) -> tuple[Value, ...]:
    """The curve is always the ROC. The counts are those of the last slide_steps batches, or with 0 of all."""
    if num_thresholds < 1 or slide_steps < 0:
        raise Error("num_thresholds must be positive, and slide_steps must not be negative")
    size, labels = num_thresholds + 1, _flat(g, label)
    buckets = g.cast(_flat(g, g.Gather(x, -1, axis=1)) * float(num_thresholds), DType.INT64)
    totals, states = [], []
    for stored, counted in ((stat_pos, labels > 0), (stat_neg, g.Equal(labels, 0))):
        batch, state = segments.sums(g, g.cast(counted, DType.INT64), buckets, size), _flat(g, stored)
        if slide_steps:
            # The counts of each step, their sum, and then the number of steps so far.
            steps, total, seen = g.split(state, [slide_steps * size, size, 1], 0)
            steps, oldest = g.reshape(steps, [slide_steps, size]), g.reshape(seen, []) % slide_steps
            total = total - g.Gather(steps, oldest) + batch
            steps = g.Where(g.unsqueeze(g.Equal(indices(g, slide_steps), oldest), [1]), batch, steps)
            state = g.concat([g.reshape(steps, [-1]), total, seen + 1], 0)
        else:
            state = total = state + batch
        totals.append(g.cast(total, DType.DOUBLE))
        states.append(state if slide_steps else g.unsqueeze(state, [0]))
    positives, negatives = totals
    area = g.sum(positives * (g.CumSum(negatives, 0) - negatives / 2))
    return _ratio(g, area, g.sum(positives) * g.sum(negatives)), *states


@op("chunk_eval", "chunk_eval", onnx="CumSum, ScatterElements", torch="none", reads_lod="label")
def chunk_eval(
    g: Builder,
    inference: Value,
    label: Value,
    seq_length: Value | None,
    *,
    num_chunk_types: int,
    chunk_scheme: Literal["IOB", "IOE", "IOBES", "plain"] = "IOB",
    excluded_chunk_types: Ints = (),
) -> tuple[Value, ...]:
    """Precision, recall and F1, and then the numbers of chunks that were found, labelled and right."""
    lengths = lod.required_lengths(g, label) if seq_length is None else _flat(g, seq_length)
    tags, openers, closers = _SCHEMES[chunk_scheme]
    is_first = g.Equal(lod.place_in_run(g, lengths), 0)

    def chunks(x: Value) -> tuple[Value, Value, Value]:
        ids = _flat(g, x if seq_length is None else lod.unpadded(g, g.flatten(x), lengths))
        before, kind = g.Gather(ids, indices(g, g.size(ids, 0)) - 1), ids // tags
        begins = is_first | ~g.Equal(kind, before // tags)
        begins = begins | _is_among(g, ids % tags, openers) | _is_among(g, before % tags, closers)
        chunk = g.CumSum(g.cast(begins, DType.INT64), 0) - 1
        counted = begins & ~_is_among(g, kind, [num_chunk_types, *excluded_chunk_types])
        return counted, kind, g.Gather(segments.sizes(g, chunk, g.size(ids, 0)), chunk)

    found, true = chunks(inference), chunks(label)
    right = found[0] & true[0] & g.Equal(found[1], true[1]) & g.Equal(found[2], true[2])
    counts = [g.vector([ranking.count_true(g, each)]) for each in (found[0], true[0], right)]
    *totals, hits = (g.cast(each, DType.FLOAT) for each in counts)
    precision, recall = (_ratio(g, hits, total) for total in totals)
    return precision, recall, _f1(g, precision, recall), *counts


@op("", "positive_negative_pair", onnx="Equal, ReduceSum", torch="none")
def positive_negative_pair(
    g: Builder,
    score: Value,
    label: Value,
    query_id: Value,
    accumulate_positive_pair: Value | None,
    accumulate_negative_pair: Value | None,
    accumulate_neutral_pair: Value | None,
    weight: Value | None,
    *,
    column: int = 0,
) -> tuple[Value, ...]:
    """A pair of equal scores counts as neutral, and as negative too."""

    def differences(x: Value) -> Value:
        return g.unsqueeze(_flat(g, x), [1]) - _flat(g, x)

    scores = differences(g.Gather(score, column, axis=1))
    shares = g.const(1, scores.dtype) if weight is None else differences(weight) / 2 + _flat(g, weight)
    shares = shares * g.cast(g.Equal(differences(query_id), 0) & (differences(label) > 0), scores.dtype)
    kinds = scores > 0, scores <= 0, g.Equal(scores, 0)
    counts = [g.reshape(g.sum(g.Where(each, shares, 0)), [1]) for each in kinds]
    earlier = accumulate_positive_pair, accumulate_negative_pair, accumulate_neutral_pair
    if any(each is None for each in earlier):
        return tuple(counts)
    return tuple(count + more for count, more in zip(counts, earlier, strict=True))


@op("", "precision_recall Indices=guesses", onnx="Equal, ReduceSum", torch="none")
def precision_recall(
    g: Builder,
    max_probs: Value,
    guesses: Value,
    labels: Value,
    weights: Value | None,
    states_info: Value | None,
    *,
    class_number: int,
) -> tuple[Value, Value, Value]:
    """Precision, recall and F1, by class and then overall. A state is TP, FP, TN and FN of each class."""
    classes = g.unsqueeze(indices(g, class_number), [1])
    said, true = (g.Equal(g.cast(_flat(g, each), DType.INT64), classes) for each in (guesses, labels))
    cases = g.cast(g.stack([said & true, said & ~true, ~said & ~true, ~said & true], 1), max_probs.dtype)
    batch = g.sum(cases if weights is None else cases * _flat(g, weights), [2])

    def metrics(states: Value) -> Value:
        results = []
        for rows in (states, g.sum(states, [0], keepdims=True)):
            hits, false_alarms, _, misses = g.split(g.cast(rows, DType.DOUBLE), 4, 1)
            pair = [g.mean(_ratio(g, hits, hits + errors, 1)) for errors in (false_alarms, misses)]
            results += [*pair, _f1(g, *pair)]
        return g.stack(results, 0)

    total = batch if states_info is None else batch + states_info
    return metrics(batch), metrics(total), total


@op("", "detection_map", onnx="ArgMax, CumSum", torch="none", reads_lod="detect_res label")
def detection_map(
    g: Builder,
    detect_res: Value,
    label: Value,
    *,
    class_num: int,
    background_label: int = 0,
    overlap_threshold: float = 0.5,
    evaluate_difficult: bool = True,
    ap_type: Literal["integral", "11point"] = "integral",
) -> tuple[Value | None, ...]:
    """Of one batch: the accumulated states are not supported. It leaves out a class
    whose number of objects, not whose label, is background_label."""
    limits.check_filled(class_num)
    rows, truths = boxes.detached(g, detect_res, label)
    images = [lod.run_of_each_row(g, lod.required_lengths(g, each)) for each in (detect_res, label)]
    order = ranking.ascending(g, -ranking.column(g, rows, 1))
    rows, image = g.Gather(rows, order), g.unsqueeze(g.Gather(images[0], order), [1])
    counts = g.full_like(images[1], True, DType.BOOL)
    if g.static_size(label, 1) == 6 and not evaluate_difficult:
        counts = g.Abs(ranking.column(g, truths, 1)) < 1e-6

    measure, kinds = overlap.Measure(by_contact=True), [ranking.column(g, each, 0) for each in (rows, truths)]
    found = overlap.measured(g, g.unsqueeze(g.Clip(g.slice(rows, 1, 2), 0, 1), [1]), measure)
    overlaps = overlap.overlap(g, found, overlap.measured(g, g.slice(truths, 1, -4), measure), measure)
    overlaps = g.Where(
        g.Equal(image, images[1]) & g.Equal(g.unsqueeze(kinds[0], [1]), kinds[1]), overlaps, -1
    )
    best, close = g.ArgMax(overlaps, axis=1), g.max(overlaps, [1], keepdims=True) > single(overlap_threshold)
    claims = g.cast(close & g.Equal(best, indices(g, g.size(truths, 0))), DType.INT64)
    is_first = g.Equal(g.sum(claims * g.CumSum(claims, 0), [1], keepdims=True), 1)
    judged = ~close | g.Gather(counts, best)

    classes = g.cast(indices(g, class_num), rows.dtype)
    of_class = [g.Equal(g.unsqueeze(each, [1]), classes) for each in kinds]
    tries, hits = (g.cast(of_class[0] & each, rows.dtype) for each in (judged, judged & is_first))
    objects = g.sum(g.cast(of_class[1] & g.unsqueeze(counts, [1]), rows.dtype), [0])
    precision = _ratio(g, g.CumSum(hits, 0), g.CumSum(tries, 0))
    if ap_type == "integral":
        averages = _ratio(g, g.sum(precision * hits, [0]), objects)
    else:
        recall = g.cast(g.unsqueeze(_ratio(g, g.CumSum(hits, 0), objects), [2]), DType.DOUBLE)
        reached = recall >= g.const([step / 10 for step in range(11)], DType.DOUBLE)
        averages = g.mean(g.max(g.Where(reached, g.unsqueeze(precision, [2]), 0), [0]), [1])
    used = g.cast((objects > 0) & ~g.Equal(objects, background_label), rows.dtype)
    return None, None, None, g.reshape(_ratio(g, g.sum(averages * used), g.sum(used)), [1])
