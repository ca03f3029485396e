"""Reductions over groups of rows: the Lengths, SparseLengths and Segment families."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Literal, get_args

from opregistry.errors import Error
from opregistry.formats.caffe2.framework import caffe2
from opregistry.formats.caffe2.lowerings.common import extreme, int64, per_row, picked
from opregistry.graph import Builder, Ints, Size, Value, checks, training
from opregistry.graph.lowering import Function
from opregistry.recipes import segments

Order = Literal["Sorted", "Unsorted"]
Kind = Literal["Sum", "Mean", "Max", "LogSumExp", "LogMeanExp"]

_BAG = "torch.nn.functional.embedding_bag"


def _op(*names: str, torch: str = "torch.segment_reduce") -> Callable[[Function], Function]:
    return caffe2.op(*names, onnx="Gather, ScatterElements", torch=torch)


def _looked_up(g: Builder, data: Value, indices: Value) -> Value:
    """Rows of half precision are summed, and given, in float32."""
    return g.widened(picked(g, data, indices))


def _weighted(g: Builder, rows: Value, weights: Value, learns: bool) -> Value:
    return rows * per_row(
        g, g.cast(weights if learns else training.stop_gradient(g, weights), rows.dtype), rows
    )


def _divided(g: Builder, totals: Value, counts: Value) -> Value:
    return totals / per_row(g, g.cast(g.Max(int64(g, counts), 1), totals.dtype), totals)


def by_lengths(g: Builder, kind: Kind, rows: Value, lengths: Value) -> Value:
    """An empty run gives 0."""
    lengths = segments.covering(g, lengths, g.size(rows, 0))
    if kind in ("Sum", "Mean"):
        totals = segments.sums(g, rows, segments.ids(g, lengths), g.size(lengths, 0))
        return totals if kind == "Sum" else _divided(g, totals, lengths)
    packed, _ = segments.pack(g, rows, lengths, float("-inf"), segments.largest(g, lengths, 1))
    peaks = extreme(g, "ReduceMax", packed, [1])
    peaks = g.Where(per_row(g, lengths > 0, peaks), peaks, 0)
    if kind == "Max":
        return peaks
    shift = training.stop_gradient(g, peaks)
    totals = g.sum(g.Exp(packed - g.unsqueeze(shift, [1])), [1])
    return g.Log(totals if kind == "LogSumExp" else _divided(g, totals, lengths)) + shift


def _by_ids(g: Builder, order: Order, kind: Kind, rows: Value, ids: Value, num_segments: int = -1) -> Value:
    """The sorted operators never read num_segments."""
    is_given = order == "Unsorted" and num_segments != -1
    if order == "Sorted":
        steps = int64(g, ids) - g.slice(g.vector([-1, ids]), 0, 0, -1)
        holds = (ids >= 0) & (steps >= 0) & (steps <= 1)
        ids = checks.require(g, ids, holds, "the segment ids must rise from 0, with no gaps")
    count: Size = num_segments if is_given else segments.largest(g, ids, -1) + 1
    ids = ids if order == "Sorted" else checks.in_range(g, ids, count, "a segment id")
    if kind not in ("Sum", "Mean"):
        return by_lengths(g, kind, rows, segments.sizes(g, ids, count))
    totals = segments.sums(g, rows, ids, count)
    return totals if kind == "Sum" else _divided(g, totals, segments.sizes(g, ids, count))


def _declare_lengths(kind: Kind) -> None:
    @_op(f"Lengths{kind}")
    def dense(g: Builder, DATA: Value, LENGTHS: Value) -> Value:
        """An empty segment gives 0."""
        return by_lengths(g, kind, DATA, LENGTHS)

    @_op(f"SparseLengths{kind}", torch=_BAG)
    def sparse(g: Builder, DATA: Value, INDICES: Value, LENGTHS: Value) -> Value:
        """An empty bag gives 0. A float16 table gives float32."""
        return by_lengths(g, kind, _looked_up(g, DATA, INDICES), LENGTHS)


def _declare_ids(order: Order, kind: Kind) -> None:
    @_op(f"{order}Segment{kind}", torch="torch.index_add")
    def dense(g: Builder, DATA: Value, SEGMENT_IDS: Value, *, num_segments: int = -1) -> Value:
        return _by_ids(g, order, kind, DATA, SEGMENT_IDS, num_segments)

    @_op(f"Sparse{order}Segment{kind}", torch="torch.index_add")
    def sparse(
        g: Builder, DATA: Value, INDICES: Value, SEGMENT_IDS: Value, *, num_segments: int = -1
    ) -> Value:
        return _by_ids(g, order, kind, picked(g, DATA, INDICES), SEGMENT_IDS, num_segments)


def _declare_range(kind: Kind) -> None:
    @_op(f"SortedSegmentRange{kind}")
    def ranges(g: Builder, DATA: Value, SEGMENT_IDS: Value) -> Value:
        return _by_ids(g, "Sorted", kind, DATA, SEGMENT_IDS)


_KINDS: tuple[Kind, ...] = ("Sum", "Mean", "Max", "LogSumExp", "LogMeanExp")
for _kind in _KINDS:
    _declare_range(_kind)
for _kind in _KINDS[:3]:
    _declare_lengths(_kind)


@_op("LengthsWeightedSum")
def lengths_weighted_sum(
    g: Builder, DATA: Value, SCALARS: Value, LENGTHS: Value, *, grad_on_weights: bool = False
) -> Value:
    """The weights get a gradient only with grad_on_weights."""
    return by_lengths(g, "Sum", _weighted(g, DATA, SCALARS, grad_on_weights), LENGTHS)


@_op("SparseLengthsWeightedSum", torch=_BAG)
def sparse_lengths_weighted_sum(
    g: Builder, DATA: Value, WEIGHT: Value, INDICES: Value, LENGTHS: Value, *, grad_on_weights: bool = False
) -> Value:
    """The weights get a gradient only with grad_on_weights."""
    return by_lengths(g, "Sum", _weighted(g, _looked_up(g, DATA, INDICES), WEIGHT, grad_on_weights), LENGTHS)


@_op("SparseLengthsPositionalWeightedSum", torch=_BAG)
def sparse_lengths_positional_weighted_sum(
    g: Builder, DATA: Value, WEIGHT: Value, INDICES: Value, LENGTHS: Value
) -> Value:
    """A row's weight is that of its position in its bag."""
    weights = picked(g, WEIGHT, segments.places(g, segments.covering(g, LENGTHS, g.size(INDICES, 0)))[1])
    return sparse_lengths_weighted_sum(g, DATA, weights, INDICES, LENGTHS, grad_on_weights=True)


def _declare_weighted_ids(order: Order) -> None:
    @_op(f"{order}SegmentWeightedSum", torch="torch.index_add")
    def segment_weighted_sum(
        g: Builder,
        DATA: Value,
        SCALARS: Value,
        SEGMENT_IDS: Value,
        *,
        num_segments: int = -1,
        grad_on_weights: bool = False,
    ) -> Value:
        return _by_ids(
            g, order, "Sum", _weighted(g, DATA, SCALARS, grad_on_weights), SEGMENT_IDS, num_segments
        )

    @_op(f"Sparse{order}SegmentWeightedSum", torch="torch.index_add")
    def sparse_segment_weighted_sum(
        g: Builder,
        DATA: Value,
        SCALARS: Value,
        INDICES: Value,
        SEGMENT_IDS: Value,
        *,
        num_segments: int = -1,
        grad_on_weights: bool = False,
    ) -> Value:
        rows = _weighted(g, picked(g, DATA, INDICES), SCALARS, grad_on_weights)
        return _by_ids(g, order, "Sum", rows, SEGMENT_IDS, num_segments)


for _order in get_args(Order):
    _declare_ids(_order, "Sum")
    _declare_ids(_order, "Mean")
    _declare_weighted_ids(_order)


@caffe2.op("TTSparseLengthsSum", onnx="Gather, MatMul", torch=_BAG, outputs=["OUTPUT"])
def tensor_train_bags(
    g: Builder,
    core0: Value,
    core1: Value,
    core2: Value,
    INDICES: Value,
    LENGTHS: Value,
    *,
    factor_i: Ints = (1, 1, 1),
    factor_j: Ints = (1, 1, 1),
    ranks: Ints = (1, 1, 1, 1),
    emb_size: int = 64,
) -> Value:
    """The table is a product of three cores. An index's lowest digit picks from the first."""
    if (len(factor_i), len(factor_j), len(ranks)) != (3, 3, 4) or min(*factor_i, *factor_j, *ranks) < 1:
        raise Error("it needs three positive factor_i and factor_j, and four ranks")
    rest, count, height = checks.in_range(g, int64(g, INDICES), math.prod(factor_i)), g.size(INDICES, 0), 1
    rows = g.full([count, 1, ranks[0]], 1, core0.dtype)
    for i, core in enumerate((core0, core1, core2)):
        slices = g.Gather(g.reshape(core, [factor_i[i], ranks[i], -1]), rest % factor_i[i] if i < 2 else rest)
        rest, height = rest // factor_i[i], height * factor_j[i]
        rows = g.reshape(rows @ slices, [count, height, ranks[i + 1]])
    return by_lengths(g, "Sum", g.reshape(rows, [count, emb_size]), LENGTHS)
