"""Lists of varying length: converting between their forms, and padding and packing them."""

from __future__ import annotations

from typing import Any

import numpy as np

from opregistry.errors import Error
from opregistry.formats.caffe2.framework import caffe2
from opregistry.formats.caffe2.lowerings.common import (
    counting,
    in_groups,
    int32,
    int64,
    picked,
    require_rank,
    scalar,
    vector,
)
from opregistry.formats.caffe2.lowerings.indexing import differs_from_previous, sorting_order
from opregistry.graph import Builder, DType, Ints, Size, Value, checks
from opregistry.io import limits
from opregistry.recipes import segments


@caffe2.op("LengthsToSegmentIds", onnx="ScatterElements, CumSum", torch="torch.repeat_interleave")
def lengths_to_segment_ids(g: Builder, lengths: Value) -> Value:
    return int32(g, segments.ids(g, segments.natural(g, lengths)))


@caffe2.op("LengthsRangeFill", onnx="Range, Gather", torch="torch.arange")
def lengths_range_fill(g: Builder, lengths: Value) -> Value:
    """Each row's position in its segment."""
    return int32(g, segments.places(g, segments.natural(g, lengths))[1])


@caffe2.op("LengthsToOffsets", onnx="CumSum", torch="torch.cumsum")
def lengths_to_offsets(g: Builder, lengths: Value, *, include_last_offset: bool = False) -> Value:
    return int32(g, segments.starts(g, g.Pad(int64(g, lengths), [0, 1]) if include_last_offset else lengths))


@caffe2.op("LengthsToRanges", onnx="CumSum", torch="torch.cumsum")
def lengths_to_ranges(g: Builder, lengths: Value) -> Value:
    """Rows of (start, length)."""
    return int32(g, g.stack([segments.starts(g, lengths), int64(g, lengths)], 1))


@caffe2.op("LengthsToShape", onnx="Shape, Gather", torch="torch.Tensor.shape")
def lengths_to_shape(g: Builder, lengths: Value) -> Value:
    """The number of segments, and the length that they all have."""
    first = g.Gather(lengths, 0)
    first = checks.require(g, first, g.Equal(lengths, first), "the lengths must all be equal")
    return g.vector([g.size(lengths, 0), first], DType.INT32)


@caffe2.op("LengthsToWeights", onnx="Pow, Gather", torch="torch.repeat_interleave")
def lengths_to_weights(g: Builder, lengths: Value, *, power: float = 0.5) -> Value:
    """Each row gets length ** -power."""
    return g.cast(g.Gather(lengths, segments.ids(g, segments.natural(g, lengths))), DType.FLOAT) ** -power


@caffe2.op("SegmentIdsToLengths", onnx="ScatterElements", torch="torch.bincount")
def segment_ids_to_lengths(g: Builder, segment_ids: Value, data: Value | None) -> Value:
    """The second input lends its number of rows as the number of segments."""
    ids = vector(g, segment_ids)
    rises = int64(g, ids) >= g.slice(g.vector([0, ids]), 0, 0, -1)
    ids = checks.require(g, ids, rises, "the segment ids must be sorted, and not negative")
    count = segments.largest(g, ids, -1) + 1 if data is None else g.size(data, 0)
    ids = ids if data is None else checks.in_range(g, ids, count, "a segment id")
    return int32(g, segments.sizes(g, ids, count))


@caffe2.op("SegmentIdsToRanges", onnx="ScatterElements, CumSum", torch="torch.bincount")
def segment_ids_to_ranges(g: Builder, segment_ids: Value, data: Value | None) -> Value:
    """Segments after the last id start at 0."""
    lengths = segment_ids_to_lengths(g, segment_ids, data)
    reached = segments.starts(g, lengths) < g.count(segment_ids)
    return lengths_to_ranges(g, lengths) * g.unsqueeze(int32(g, reached), [1])


@caffe2.op("LengthsSplit", onnx="Div, Mod", torch="torch.tensor_split")
def lengths_split(g: Builder, LENGTHS: Value, n_split_tensor: Value | None, *, n_split: int = 0) -> Value:
    """Cuts each length into n_split nearly equal ones, the longer first."""
    if n_split_tensor is None and n_split < 1:
        raise Error(f"n_split must be positive, got {n_split}")
    parts = int64(g, n_split if n_split_tensor is None else scalar(g, n_split_tensor))
    parts = checks.require(g, parts, parts > 0, "n_split must be positive")
    lengths = g.unsqueeze(int64(g, LENGTHS), [1])
    return int32(g, vector(g, lengths // parts + int64(g, counting(g, parts) < lengths % parts)))


@caffe2.op("BooleanMaskLengths", onnx="ScatterElements", torch="torch.segment_reduce")
def boolean_mask_lengths(g: Builder, lengths: Value, mask: Value) -> Value:
    runs = segments.ids(g, segments.covering(g, lengths, g.size(mask, 0)))
    kept = segments.sums(g, int64(g, mask), runs, g.size(lengths, 0))
    return g.cast(kept, lengths.dtype)


@caffe2.op("LengthsTile", onnx="Gather", torch="torch.repeat_interleave")
def lengths_tile(g: Builder, DATA: Value, LENGTHS: Value) -> Value:
    return picked(g, DATA, segments.ids(g, segments.natural(g, LENGTHS)))


def ranges_of(g: Builder, data: Value, starts: Value, lengths: Value) -> Value:
    """The rows of these ranges, end to end."""
    runs, positions = segments.places(g, segments.natural(g, lengths))
    return picked(g, data, g.Gather(int64(g, starts), runs) + positions)


@caffe2.op("LengthsGather", onnx="Gather", torch="torch.index_select")
def lengths_gather(g: Builder, ITEMS: Value, LENGTHS: Value, INDICES: Value) -> Value:
    lengths = segments.covering(g, LENGTHS, g.size(ITEMS, 0))
    ids = checks.in_range(g, INDICES, g.size(LENGTHS, 0))
    return ranges_of(g, ITEMS, g.Gather(segments.starts(g, lengths), ids), g.Gather(lengths, ids))


def _starts_and_lengths(g: Builder, ranges: Value) -> list[Value]:
    require_rank(ranges, 3)
    return [g.Gather(int64(g, ranges), column, axis=2) for column in (0, 1)]


@caffe2.op("GatherRanges", onnx="Gather", torch="torch.index_select", outputs=["OUTPUT", "LENGTHS"])
def gather_ranges(g: Builder, DATA: Value, RANGES: Value) -> list[Value]:
    starts, lengths = _starts_and_lengths(g, RANGES)
    return [ranges_of(g, DATA, vector(g, starts), vector(g, lengths)), int32(g, g.sum(lengths, [1]))]


@caffe2.op(
    "GatherRangesToDense",
    onnx="Gather",
    torch="torch.index_select",
    outputs=["OUTPUT*"],
    ignore=["min_observation", "max_mismatched_ratio", "max_empty_ratio"],
)
def gather_ranges_to_dense(
    g: Builder, DATA: Value, RANGES: Value, KEY: Value | None, *, lengths: Ints
) -> list[Value]:
    """A range of another length than its feature's gives zeros."""
    starts, counts = _starts_and_lengths(g, RANGES)
    results = []
    for feature, length in enumerate(lengths):
        rows = g.Gather(starts, [feature], axis=1) + counting(g, length)
        fits = g.Equal(g.Gather(counts, [feature], axis=1), length)
        rows = checks.in_range(g, g.Where(fits, rows, 0), g.Max(int64(g, g.size(DATA, 0)), 1), "a range")
        if KEY is not None:
            rows = g.GatherElements(rows, sorting_order(g, segments.rows_or_fill(g, KEY, rows, fits)), axis=1)
        results.append(segments.rows_or_fill(g, DATA, rows, fits))
    return results


@caffe2.op(
    "PackSegments",
    onnx="Gather",
    torch="torch.nn.utils.rnn.pad_sequence",
    outputs=["packed_tensor", "presence_mask"],
)
def pack_segments(
    g: Builder,
    lengths: Value,
    tensor: Value,
    *,
    max_length: int = -1,
    pad_minf: bool = False,
    return_presence_mask: bool = False,
) -> list[Value]:
    """max_length cuts longer segments."""
    fill = float("-inf") if pad_minf and tensor.is_float else 0
    lengths = segments.covering(g, lengths, g.size(tensor, 0))
    width = None if max_length == -1 else max_length
    if tensor.dtype == DType.STRING:
        rows, present = segments.pack(g, counting(g, g.size(tensor, 0)), lengths, -1, width)
        blank = g.Expand(g.const(np.array("", object)), g.vector([1, *g.sizes(tensor)[1:]]))
        packed = g.Gather(g.concat([tensor, blank], 0), rows)
    else:
        packed, present = segments.pack(g, tensor, lengths, fill, width)
    return [packed, present] if return_presence_mask else [packed]


def _unpacked(g: Builder, packed: Value, lengths: Value) -> Value:
    return segments.unpack(g, packed, checks.in_range(g, lengths, g.size(packed, 1) + 1, "a length"))


@caffe2.op("UnpackSegments", onnx="Gather", torch="torch.nn.utils.rnn.unpad_sequence")
def unpack_segments(g: Builder, lengths: Value, tensor: Value, *, max_length: int = -1) -> Value:
    return _unpacked(g, tensor, lengths if max_length == -1 else g.Min(int64(g, lengths), max_length))


@caffe2.op("PackRNNSequence", onnx="Gather", torch="torch.nn.utils.rnn.pad_sequence")
def pack_rnn_sequence(g: Builder, values: Value, lengths: Value) -> Value:
    """PackSegments with time first."""
    return g.move_axis(segments.pack(g, values, segments.covering(g, lengths, g.size(values, 0)))[0], 0, 1)


@caffe2.op("UnpackRNNSequence", onnx="Gather", torch="torch.nn.utils.rnn.unpad_sequence")
def unpack_rnn_sequence(g: Builder, values: Value, lengths: Value) -> Value:
    return _unpacked(g, g.move_axis(values, 0, 1), lengths)


@caffe2.op("LengthsPad", onnx="Gather", torch="torch.nn.utils.rnn.pad_sequence")
def lengths_pad(
    g: Builder, DATA: Value, LENGTHS: Value, *, target_length: int, padding_value: float = -1.0
) -> Value:
    """The padded segments stay end to end."""
    if target_length < 1:
        raise Error(f"target_length must be positive, got {target_length}")
    lengths = segments.covering(g, LENGTHS, g.size(DATA, 0))
    lengths = checks.in_range(g, lengths, target_length + 1, "a length")
    packed, _ = segments.pack(g, DATA, lengths, padding_value, target_length)
    return g.reshape(packed, [g.size(LENGTHS, 0) * target_length, *g.sizes(DATA)[1:]])


@caffe2.op("LengthsTopK", onnx="TopK", torch="torch.topk", outputs=["TopKValue", "TopKIndices"])
def lengths_top_k(g: Builder, DATA: Value, LENGTHS: Value, *, k: int) -> list[Value]:
    """A short segment is filled with 0, at index -1."""
    if k < 1:
        raise Error(f"k must be at least 1, got {k}")
    fits = (LENGTHS >= 0) & (g.CumSum(int64(g, LENGTHS), 0) <= g.count(DATA))
    lengths = checks.require(
        g, LENGTHS, fits, "a length is negative, or they add up to more than the elements"
    )
    packed, _ = segments.pack(g, vector(g, DATA), lengths, float("-inf"), segments.largest(g, lengths, k))
    values, indices = g.ops("TopK", 2, packed, [k])
    present = counting(g, k) < g.unsqueeze(int64(g, LENGTHS), [1])
    return [g.Where(present, values, 0), int32(g, g.Where(present, indices, -1))]


def _padding(
    g: Builder, data: Value, lengths: Value | None, width: int, end_width: int
) -> tuple[Value, int, int]:
    if width < 0:
        raise Error(f"padding_width must not be negative, got {width}")
    runs = (
        g.vector([g.size(data, 0)])
        if lengths is None
        else segments.covering(g, int64(g, lengths), g.size(data, 0))
    )
    return runs, width, width if end_width < 0 else end_width


@caffe2.op("AddPadding", onnx="Gather", torch="torch.cat", outputs=["data_out", "lengths_out"])
def add_padding(
    g: Builder,
    data_in: Value,
    lengths: Value | None,
    start_padding: Value | None,
    end_padding: Value | None,
    *,
    padding_width: int = 1,
    end_padding_width: int = -1,
) -> list[Value]:
    """Around each segment. The end takes the start's padding and width unless it has its own."""
    inner, before, after = _padding(g, data_in, lengths, padding_width, end_padding_width)
    count, *rest = g.sizes(data_in)
    first = (
        g.full([1, *rest], 0, data_in.dtype)
        if start_padding is None
        else g.reshape(start_padding, [1, *rest])
    )
    last = first if end_padding is None else g.reshape(end_padding, [1, *rest])
    outer = inner + (before + after)
    runs, positions = segments.places(g, outer)
    offsets = positions - before
    rows = g.Where(
        offsets < g.Gather(inner, runs), g.Gather(segments.starts(g, inner), runs) + offsets, count + 1
    )
    return [g.Gather(g.concat([data_in, first, last], 0), g.Where(offsets < 0, count, rows)), int32(g, outer)]


@caffe2.op("RemovePadding", onnx="Gather", torch="torch.narrow", outputs=["data_out", "lengths_out"])
def remove_padding(
    g: Builder, data_in: Value, lengths: Value | None, *, padding_width: int = 1, end_padding_width: int = -1
) -> list[Value]:
    outer, before, after = _padding(g, data_in, lengths, padding_width, end_padding_width)
    inner = outer - (before + after)
    return [ranges_of(g, data_in, segments.starts(g, outer) + before, inner), int32(g, inner)]


@caffe2.op(
    "GatherPadding", onnx="Gather, ReduceSum", torch="torch.sum", outputs=["padding_sum", "end_padding_sum"]
)
def gather_padding(
    g: Builder, data_in: Value, lengths: Value | None, *, padding_width: int = 1, end_padding_width: int = -1
) -> list[Value]:
    """The sums of the rows that AddPadding added. With one output, both ends are summed together.

    With no padding at all, each output is a 0-d int64 zero.
    """
    outer, before, after = _padding(g, data_in, lengths, padding_width, end_padding_width)
    if not (before or after):
        return [g.const(0)] * (g.output_count or 2)
    outer = checks.require(g, outer, outer >= before + after, "a segment is shorter than its padding")
    starts = segments.starts(g, outer)
    first, last = (
        g.sum(g.Gather(data_in, g.unsqueeze(rows, [1]) + counting(g, width)), [0, 1])
        for rows, width in ((starts, before), (starts + outer - after, after))
    )
    return [first + last] if g.output_count == 1 else [first, last]


@caffe2.op(
    "PadEmptySamples", onnx="Gather", torch="torch.index_select", outputs=["out_lengths", "out_features*"]
)
def pad_empty_samples(g: Builder, lengths: Value, *features: Value) -> list[Value]:
    """An empty segment gets one row of zeros."""
    for each in features:
        lengths = segments.covering(g, lengths, g.size(each, 0))
    filled = g.Max(int64(g, lengths), 1)
    runs, positions = segments.places(g, filled)
    rows, present = g.Gather(segments.starts(g, lengths), runs) + positions, g.Gather(lengths, runs) > 0
    return [int32(g, filled), *(segments.rows_or_fill(g, each, rows, present) for each in features)]


@caffe2.op("MergeIdLists", onnx="Unique", torch="torch.unique", outputs=["merged_lengths", "merged_values"])
def merge_id_lists(g: Builder, *lengths_and_values: Value) -> list[Value]:
    """Each example's ids come sorted, and once each."""
    pairs = in_groups(lengths_and_values, 2)
    examples = g.concat(
        [segments.ids(g, segments.covering(g, lengths, g.size(ids, 0))) for lengths, ids in pairs], 0
    )
    values = g.concat([values for _, values in pairs], 0)
    by_value = sorting_order(g, int64(g, values))
    order = g.Gather(by_value, sorting_order(g, g.Gather(examples, by_value)))
    examples, values = g.Gather(examples, order), g.Gather(values, order)
    kept = segments.true_positions(g, differs_from_previous(g, examples) | differs_from_previous(g, values))
    counts = segments.sizes(g, g.Gather(examples, kept), g.size(pairs[0][0], 0))
    return [int32(g, counts), g.Gather(values, kept)]


def _shards(g: Builder, keys: Value, count: Size) -> Value:
    return vector(g, int64(g, keys)) % count


def _partitioned(g: Builder, inputs: tuple[Value, ...], count: int, pack_first_input: bool) -> list[Any]:
    """For each shard, the rows that it takes, and then its part of every input."""
    keys = inputs[0]
    flat = [g.reshape(each, [g.count(keys), *g.sizes(each)[keys.rank :]]) for each in inputs]
    if pack_first_input:
        flat[0] = (flat[0] - flat[0] % count) // count
    rows = [
        segments.true_positions(g, g.Equal(_shards(g, keys, count), shard)) for shard in limits.steps(count)
    ]
    return [[taken, *(g.Gather(each, taken) for each in flat)] for taken in rows]


def _shard_count(g: Builder, inputs: int, num_outputs: int | None) -> int:
    outputs = g.output_count or num_outputs
    if not outputs or outputs < 0 or outputs % inputs:
        raise Error("the outputs must be a multiple of the inputs; in a direct call, num_outputs counts them")
    return outputs // inputs


@caffe2.op("Partition", onnx="Mod, Compress", torch="torch.masked_select", outputs=["partitions*"])
def partition(
    g: Builder, input: Value, *others: Value, pack_first_input: bool = False, num_outputs: int | None = None
) -> list[Value]:
    """Shards every input by the first one's remainder."""
    count = _shard_count(g, 1 + len(others), num_outputs)
    return [
        part for _, *parts in _partitioned(g, (input, *others), count, pack_first_input) for part in parts
    ]


@caffe2.op("LengthsPartition", onnx="Mod, Compress", torch="torch.masked_select", outputs=["partitions*"])
def lengths_partition(
    g: Builder,
    lengths: Value,
    input: Value,
    *others: Value,
    pack_first_input: bool = False,
    num_outputs: int | None = None,
) -> list[Value]:
    """Partition, with each shard's lengths before its parts."""
    count = _shard_count(g, 2 + len(others), num_outputs)
    runs = segments.ids(g, segments.covering(g, lengths, g.count(input)))
    return [
        result
        for rows, *parts in _partitioned(g, (input, *others), count, pack_first_input)
        for result in (int32(g, segments.sizes(g, g.Gather(runs, rows), g.size(lengths, 0))), *parts)
    ]


@caffe2.op("GatherByKey", onnx="Gather", torch="torch.index_select")
def gather_by_key(g: Builder, keys: Value, shard: Value, *others: Value) -> Value:
    """The inverse of Partition."""
    order = sorting_order(g, _shards(g, keys, 1 + len(others)))
    rows = g.ScatterElements(order, order, counting(g, g.size(order, 0)))
    return g.Gather(g.concat([shard, *others], 0), g.reshape(rows, g.Shape(keys)))
