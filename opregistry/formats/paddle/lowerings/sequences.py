"""Operators on sequences that lie end to end in one tensor, with a LoD."""

from __future__ import annotations

from typing import Literal

from opregistry.errors import Error, UnsupportedError
from opregistry.formats.paddle import lod
from opregistry.formats.paddle.common import indices, lengths_within
from opregistry.formats.paddle.framework import op
from opregistry.formats.paddle.lowerings.indexing import scatter_rows
from opregistry.graph import Builder, DType, Ints, Value, checks, training
from opregistry.io import limits
from opregistry.recipes import segments

_NESTED = "torch.nested"
PoolType = Literal["AVERAGE", "MEAN", "SUM", "SQRT", "MAX", "MIN", "FIRST", "LAST"]


@op("lod_reset", "lod_reset", onnx="Identity", torch=_NESTED)
def lod_reset(g: Builder, x: Value, y: Value | None, *, target_lod: Ints = (), append: bool = False) -> Value:
    """It takes the LoD of Y or, if Y has none, its contents as offsets."""
    if y is not None and (lengths := lod.lengths_of(y)) is not None:
        return lod.with_lengths(x, lengths)
    if y is not None and y.is_float:
        raise UnsupportedError("its input Y has no LoD, and holds no offsets")
    offsets = g.vector(target_lod) if y is None else g.reshape(y, [-1])
    lengths = g.slice(offsets, 0, 1) - g.slice(offsets, 0, 0, -1)
    if not append:
        lengths = segments.covering(g, lengths, g.size(x, 0))
    return lod.with_levels(x, [lengths, *(lod.levels_of(x) if append else ())])


@op("sequence_expand", "sequence_expand", onnx="Gather", torch="torch.repeat_interleave", reads_lod="y")
def sequence_expand(g: Builder, x: Value, y: Value, *, ref_level: int = -1) -> Value:
    """Repeats each sequence of x, or each row if it has no LoD, by the length of that sequence of y."""
    levels = lod.levels_of(y)[::-1] or [lod.required_lengths(g, y)]
    if not -1 <= ref_level < len(levels) or len(lod.levels_of(x)) > 1:
        raise Error(f"ref_level {ref_level} is not a level of Y, or X has more than one")
    sources = lod.run_of_each_row(g, levels[ref_level])
    if lod.lengths_of(x) is None:
        return g.Gather(x, sources)
    lengths = lod.required_lengths(g, x)
    return lod.runs(g, x, g.Gather(lod.starts(g, lengths), sources), g.Gather(lengths, sources))


@op("", "sequence_expand_as", onnx="Gather", torch="torch.repeat_interleave", reads_lod="y")
def sequence_expand_as(g: Builder, x: Value, y: Value) -> Value:
    lengths = lod.required_lengths(g, y)
    return lod.with_lengths(g.Gather(x, lod.run_of_each_row(g, lengths)), lengths)


def pooled_runs(g: Builder, x: Value, lengths: Value, kind: PoolType, empty: float) -> Value:
    counts = g.along(lengths, 0, x.rank)
    if kind in ("FIRST", "LAST"):
        rows = lod.starts(g, lengths) + (lengths - 1 if kind == "LAST" else 0)
        pooled = g.Gather(x, g.Min(g.Max(rows, 0), g.size(x, 0) - 1))
    elif kind in ("MAX", "MIN"):
        runs = lod.padded(g, x, lengths, float("-inf" if kind == "MAX" else "inf"))
        best = g.op("ArgMax" if kind == "MAX" else "ArgMin", runs, axis=1, keepdims=1)
        pooled = g.squeeze(g.GatherElements(runs, best, axis=1), [1])
    else:
        zeros = g.full([g.size(lengths, 0), *g.sizes(x)[1:]], 0, x.dtype)
        pooled = scatter_rows(g, zeros, lod.run_of_each_row(g, lengths), x, add=True)
        divisor = g.cast(g.Max(counts, 1), x.dtype)
        pooled = pooled if kind == "SUM" else pooled / (g.Sqrt(divisor) if kind == "SQRT" else divisor)
    return g.Where(counts > 0, pooled, empty)


@op(
    "sequence_pool",
    "sequence_pool",
    onnx="ScatterElements, Gather",
    torch="torch.segment_reduce",
    reads_lod="x",
)
def sequence_pool(g: Builder, x: Value, *, pooltype: PoolType = "AVERAGE", pad_value: float = 0.0) -> Value:
    lengths = lod.required_lengths(g, x)
    return lod.with_lengths(pooled_runs(g, x, lengths, pooltype, pad_value), lod.lengths_of(lengths))


@op("segment_pool", "segment_pool", onnx="ScatterElements, Gather", torch="torch.segment_reduce")
def segment_pool(g: Builder, x: Value, segment_ids: Value, *, pooltype: PoolType = "SUM") -> Value:
    """The ids are sorted. A segment with no rows gives 0."""
    ids = g.cast(segment_ids, DType.INT64)
    is_sorted = ids >= g.slice(g.vector([0, ids]), 0, 0, -1)
    ids = checks.require(g, ids, is_sorted, "the segment ids must be sorted, and not negative")
    zeros = g.full([g.Gather(ids, -1) + 1], 0, DType.INT64)
    return pooled_runs(g, x, scatter_rows(g, zeros, ids, g.full_like(ids, 1), add=True), pooltype, 0)


@op(
    "sequence_softmax",
    "sequence_softmax",
    onnx="Softmax",
    torch="torch.softmax",
    ignore=["data_format"],
    reads_lod="x",
)
def sequence_softmax(g: Builder, x: Value) -> Value:
    lengths = lod.required_lengths(g, x)
    return lod.unpadded(g, g.Softmax(lod.padded(g, x, lengths, float("-inf")), axis=1), lengths)


@op("", "sequence_pad", onnx="Gather", torch="torch.nn.utils.rnn.pad_sequence", reads_lod="x")
def sequence_pad(g: Builder, x: Value, pad_value: Value, *, padded_length: int = -1) -> tuple[Value, Value]:
    lengths = lod.required_lengths(g, x)
    fill = training.stop_gradient(g, pad_value)
    lengths = lengths if padded_length == -1 else lengths_within(g, lengths, padded_length)
    return lod.padded(g, x, lengths, fill, None if padded_length == -1 else padded_length), lengths


@op("", "sequence_unpad", onnx="GatherND", torch="torch.nn.utils.rnn.unpad_sequence")
def sequence_unpad(g: Builder, x: Value, length: Value) -> Value:
    return lod.unpadded(g, g.unsqueeze(x, [2]) if x.rank == 2 else x, lengths_within(g, length, g.size(x, 1)))


@op("", "sequence_reverse", onnx="Gather", torch="torch.flip", reads_lod="x")
def sequence_reverse(g: Builder, x: Value) -> Value:
    lengths = lod.required_lengths(g, x)
    return lod.with_lengths(lod.reversed_runs(g, x, lengths), lengths)


@op("", "sequence_reshape", onnx="Reshape", torch="torch.reshape", reads_lod="x")
def sequence_reshape(g: Builder, x: Value, *, new_dim: int) -> Value:
    return lod.with_lengths(g.reshape(x, [-1, new_dim]), lod.required_lengths(g, x) * g.size(x, 1) // new_dim)


@op("", "sequence_slice", onnx="Gather", torch="torch.narrow", reads_lod="x")
def sequence_slice(g: Builder, x: Value, offset: Value, length: Value) -> Value:
    wholes, offsets, lengths = lod.required_lengths(g, x), g.reshape(offset, [-1]), g.reshape(length, [-1])
    inside = (offsets >= 0) & (lengths >= 0) & (offsets + lengths <= wholes)
    lengths = checks.require(g, lengths, inside, "a slice lies outside its sequence")
    return lod.runs(g, x, lod.starts(g, wholes) + offsets, lengths)


@op("", "sequence_concat", onnx="Concat, Gather", torch="torch.cat", reads_lod="x")
def sequence_concat(g: Builder, x: list[Value]) -> Value:
    """The i-th sequences of all the inputs are joined."""
    lengths = g.stack([lod.required_lengths(g, each) for each in x], 0)
    firsts = g.reshape(lod.starts(g, g.reshape(lengths, [-1])), g.Shape(lengths))
    by_sequence = (g.reshape(g.transpose(each, [1, 0]), [-1]) for each in (firsts, lengths))
    return lod.with_lengths(lod.runs(g, g.concat(x, 0), *by_sequence), g.sum(lengths, [0]))


def _neighbours(g: Builder, x: Value, first: int, count: int, fill: float = 0) -> Value:
    """(rows, count, ...): for each row, the rows from `first` places on, within its own sequence."""
    lengths = lod.required_lengths(g, x)
    shifts = g.const(list(limits.steps(first, first + count)))
    places = g.unsqueeze(lod.place_in_run(g, lengths), [1]) + shifts
    inside = (places >= 0) & (places < g.unsqueeze(g.Gather(lengths, lod.run_of_each_row(g, lengths)), [1]))
    rows = g.Where(inside, g.unsqueeze(indices(g, g.size(x, 0)), [1]) + shifts, -1)
    return g.Gather(g.concat([x, g.full([1, *g.sizes(x)[1:]], fill, x.dtype)], 0), rows)


@op(
    "sequence_conv",
    "sequence_conv contextLength=context_length paddingTrainable=padding_trainable "
    "contextStart=context_start contextStride=context_stride",
    onnx="Gather, MatMul",
    torch="torch.nn.functional.conv1d",
    reads_lod="x",
)
def sequence_conv(
    g: Builder,
    x: Value,
    filter: Value,
    *,
    context_length: int,
    context_start: int = 0,
    context_stride: Literal[1] = 1,
    padding_trainable: Literal[False] = False,
) -> Value:
    windows = g.flatten(_neighbours(g, x, context_start, context_length))
    return lod.with_lengths(windows @ filter, lod.lengths_of(x))


@op("row_conv", "row_conv", onnx="Gather, Mul, ReduceSum", torch="torch.nn.functional.conv1d", reads_lod="x")
def row_conv(g: Builder, x: Value, filter: Value) -> Value:
    """It looks ahead. Without a LoD, x is (batch, steps, channels)."""
    rows = x
    if x.rank == 3:
        rows = lod.with_lengths(g.flatten(x, 2), g.full([g.size(x, 0)], g.size(x, 1), DType.INT64))
    return g.reshape(g.sum(_neighbours(g, rows, 0, g.static_size(filter, 0)) * filter, [1]), g.Shape(x))


@op(
    "",
    "sequence_enumerate",
    onnx="Gather",
    torch="Tensor.unfold",
    ignore=["ALL_KERNELS_MUST_COMPUTE_RUNTIME_SHAPE"],
    reads_lod="x",
)
def sequence_enumerate(g: Builder, x: Value, *, win_size: int, pad_value: int = 0) -> Value:
    return lod.with_lengths(g.flatten(_neighbours(g, x, 0, win_size, pad_value)), lod.lengths_of(x))


def kept_rows(g: Builder, x: Value, keep: Value, lengths: Value) -> Value:
    """The rows of `x` where the 1-D `keep` holds, with the lengths that remain."""
    counts = scatter_rows(
        g, g.full_like(lengths, 0), lod.run_of_each_row(g, lengths), g.cast(keep, DType.INT64), add=True
    )
    return lod.with_lengths(g.Gather(x, g.squeeze(g.NonZero(keep), [0])), counts)


@op("", "sequence_erase", onnx="NonZero, Gather", torch="torch.isin", reads_lod="x")
def sequence_erase(g: Builder, x: Value, *, tokens: Ints) -> Value:
    matches = g.cast(g.Equal(g.reshape(x, [-1, 1]), g.const(list(tokens), x.dtype)), DType.INT64)
    return kept_rows(g, x, g.Equal(g.sum(matches, [1]), 0), lod.required_lengths(g, x))


@op("", "sequence_scatter", onnx="ScatterElements", torch="torch.index_put", reads_lod="ids")
def sequence_scatter(g: Builder, x: Value, ids: Value, updates: Value) -> Value:
    """The i-th sequence of updates is added to row i."""
    rows = lod.run_of_each_row(g, lod.required_lengths(g, ids))
    places = rows * g.size(x, 1) + checks.in_range(g, g.cast(g.reshape(ids, [-1]), DType.INT64), g.size(x, 1))
    return g.reshape(
        scatter_rows(g, g.reshape(x, [-1]), places, g.reshape(updates, [-1]), add=True), g.Shape(x)
    )


@op(
    "add_position_encoding",
    "add_position_encoding",
    onnx="Sin, Cos",
    torch="torch.sin, torch.cos",
    reads_lod="x",
)
def add_position_encoding(g: Builder, x: Value, *, alpha: float = 1.0, beta: float = 1.0) -> Value:
    """The sines fill the first half of the channels, and the cosines the second."""
    half, odd = divmod(g.static_size(x, -1), 2)
    if odd:
        raise Error(f"it needs an even number of channels, got {x}")
    steps = indices(g, g.size(x, 1)) if x.rank == 3 else lod.place_in_run(g, lod.required_lengths(g, x))
    periods = [1e4 ** (k / (half - 1)) for k in range(half)] if half > 1 else [1e4]
    angles = g.cast(g.unsqueeze(steps, [1]), x.dtype) / g.const(periods, x.dtype)
    return x * alpha + g.concat([g.Sin(angles), g.Cos(angles)], 1) * beta
