"""The parts of Paddle 1's DynamicRNN, which steps through sequences that are ranked by length."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from opregistry.errors import Error, UnsupportedError
from opregistry.formats.paddle import arrays, lod
from opregistry.formats.paddle.common import indices
from opregistry.formats.paddle.framework import op
from opregistry.formats.paddle.lowerings.control import as_array
from opregistry.formats.paddle.operands import Count
from opregistry.graph import Builder, DType, Value
from opregistry.recipes import ranking, segments

_PACKED = "torch.nn.utils.rnn.pack_sequence"


@dataclass(frozen=True)
class RankTable:
    # The length of each sequence, in the order of the input.
    lengths: Value
    # The sequences, from the longest to the shortest.
    order: Value


def _table(operand: Any) -> RankTable:
    if not isinstance(operand, RankTable):
        raise Error(f"it needs the result of lod_rank_table, got {operand}")
    return operand


def _rows_by_step(g: Builder, table: RankTable) -> tuple[Value, Value]:
    """The rows in the order that the steps read them, and how many each step reads."""
    steps = g.unsqueeze(indices(g, segments.largest(g, table.lengths, 0)), [1])
    running = steps < g.Gather(table.lengths, table.order)
    rows = g.reshape(steps + g.Gather(lod.starts(g, table.lengths), table.order), [-1])
    read = segments.true_positions(g, g.reshape(running, [-1]))
    return g.Gather(rows, read), g.sum(g.cast(running, DType.INT64), [1])


@op("", "lod_rank_table", onnx="TopK", torch=_PACKED)
def lod_rank_table(g: Builder, x: Value, *, level: Literal[0] = 0) -> RankTable:
    if len(lod.levels_of(x)) > 1:
        raise UnsupportedError("an input with two levels of LoD is not supported")
    lengths = lod.required_lengths(g, x)
    return RankTable(lengths, ranking.ascending(g, -lengths))


@op("", "max_sequence_len", onnx="ReduceMax", torch="torch.max")
def max_sequence_len(g: Builder, rank_table: Value) -> Value:
    return g.vector([segments.largest(g, _table(rank_table).lengths, 0)])


@op("", "lod_tensor_to_array", onnx="Gather", torch=_PACKED)
def lod_tensor_to_array(g: Builder, x: Value, rank_table: Value) -> arrays.Packed:
    rows, counts = _rows_by_step(g, _table(rank_table))
    rest = g.sizes(x)[1:]
    columns = [counts * g.count(x, range(1, x.rank)), counts, *(g.full_like(counts, size) for size in rest)]
    prototype = g.full([0, g.sum(g.slice(counts, 0, 0, 1)), *rest], 0, x.dtype)
    return arrays.Packed(g.reshape(g.Gather(x, rows), [-1]), g.stack(columns, 1), prototype)


@op("", "array_to_lod_tensor", onnx="Gather", torch="torch.nn.utils.rnn.unpack_sequence")
def array_to_lod_tensor(g: Builder, x: Value, rank_table: Value) -> Value:
    table, by_step = _table(rank_table), arrays.joined(g, as_array(x), 0, stack=False)[0]
    rows = g.Gather(by_step, ranking.ascending(g, _rows_by_step(g, table)[0]))
    return lod.with_lengths(rows, table.lengths)


@op("", "reorder_lod_tensor_by_rank", onnx="Gather", torch="torch.index_select")
def reorder_lod_tensor_by_rank(g: Builder, x: Value, rank_table: Value) -> Value:
    """It orders the sequences of x, or the rows if it has no LoD."""
    order = _table(rank_table).order
    if lod.lengths_of(x) is None:
        return g.Gather(x, order)
    lengths = lod.required_lengths(g, x)
    return lod.runs(g, x, g.Gather(lod.starts(g, lengths), order), g.Gather(lengths, order))


@op("", "shrink_rnn_memory", onnx="Slice", torch="x[:n]")
def shrink_rnn_memory(g: Builder, x: Value, rank_table: Value, *, i: Count) -> Value:
    """It keeps the sequences of x, or the rows, that still run at step i."""
    running = g.sum(g.cast(_table(rank_table).lengths > i, DType.INT64))
    if lod.lengths_of(x) is None:
        return g.slice(x, 0, 0, running)
    lengths = g.slice(lod.required_lengths(g, x), 0, 0, running)
    return lod.with_lengths(g.slice(x, 0, 0, g.sum(lengths)), lengths)
