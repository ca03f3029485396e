"""Gathering, scattering, masking and searching."""

from __future__ import annotations

from typing import Literal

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
from opregistry.graph import Builder, DType, Value, checks
from opregistry.io import limits
from opregistry.recipes import segments


@caffe2.op("Gather", onnx="Gather", torch="torch.index_select", ignore=["dense_gradient"])
def gather(
    g: Builder,
    DATA: Value,
    INDICES: Value,
    *,
    axis: int = 0,
    match_outer: bool = False,
    wrap_indices: bool | None = None,
) -> Value:
    """A negative index counts from the end only with wrap_indices, which is the default where axis is 0.

    With match_outer, the indices repeat the data's axes before `axis`, and pick anew for each.
    """
    wraps = axis == 0 if wrap_indices is None else wrap_indices
    ids = checks.in_range(g, INDICES, g.size(DATA, axis), from_end=wraps)
    axis = g.axis(DATA, axis)
    if not match_outer:
        return g.Gather(DATA, ids, axis=axis)
    sizes, outer = g.sizes(DATA), g.count(DATA, range(axis))
    firsts = g.reshape(counting(g, outer) * sizes[axis], sizes[:axis] + [1] * (INDICES.rank - axis))
    rows = g.reshape(DATA, [outer * sizes[axis], *sizes[axis + 1 :]])
    return g.Gather(rows, firsts + int64(g, ids) % sizes[axis])


@caffe2.op("BatchGather", onnx="Gather", torch="torch.index_select")
def batch_gather(g: Builder, DATA: Value, INDICES: Value, *, match_outer: bool = False) -> Value:
    """Gather along axis 1."""
    return gather(g, DATA, INDICES, axis=1, match_outer=match_outer)


@caffe2.op("BatchPermutation", onnx="Gather", torch="torch.index_select", kernel_wins_in=[])
def batch_permutation(g: Builder, X: Value, indices: Value) -> Value:
    """Row i of the result is row indices[i] of X."""
    return picked(g, X, indices)


@caffe2.op("QuantDecode", onnx="Gather", torch="torch.take")
def quant_decode(g: Builder, codebook: Value, *codes: Value) -> list[Value]:
    return [picked(g, codebook, int64(g, each)) for each in codes]


@caffe2.op("Scatter", onnx="ScatterElements", torch="torch.scatter")
def scatter(g: Builder, DATA: Value, INDICES: Value, UPDATES: Value, *, axis: int = 1) -> Value:
    """axis defaults to 1."""
    updates = g.Slice(UPDATES, [0] * DATA.rank, g.Shape(INDICES), list(range(DATA.rank)))
    ids = checks.in_range(g, int64(g, INDICES), g.size(DATA, axis))
    return g.ScatterElements(DATA, ids, updates, axis=g.axis(DATA, axis))


def assigned(g: Builder, data: Value, rows: Value, updates: Value) -> Value:
    """`data[rows] = updates`. Where a row repeats, the last update stays."""
    rows = vector(g, int64(g, rows))
    order = sorting_order(g, rows)
    last = g.Gather(order, segments.true_positions(g, _differs_from_next(g, g.Gather(rows, order))))
    slices = g.reshape(updates, [g.size(rows, 0), *g.sizes(data)[1:]])
    return g.ScatterND(data, g.unsqueeze(g.Gather(rows, last), [1]), g.Gather(slices, last))


@caffe2.op("ScatterAssign", onnx="ScatterND", torch="torch.Tensor.index_copy")
def scatter_assign(g: Builder, DATA: Value, INDICES: Value, SLICES: Value) -> Value:
    ids = checks.in_range(g, INDICES, g.size(DATA, 0))
    data, rows, slices = DATA.const, ids.const, SLICES.const
    if data is None or rows is None or slices is None or data.ndim != 1 or DATA.dtype != SLICES.dtype:
        return assigned(g, DATA, ids, SLICES)
    # Caffe2's ONNX importer builds each Slice's bounds this way, and known bounds keep the sizes known.
    result = data.copy()
    result[rows.reshape(-1)] = slices.reshape(-1)
    return g.const(result)


@caffe2.op("ScatterWeightedSum", onnx="ScatterElements", torch="torch.index_add")
def scatter_weighted_sum(g: Builder, X_0: Value, Weight_0: Value, INDICES: Value, *updates: Value) -> Value:
    """Weight_0 scales a row each time that it is listed. Each update has its weight after it."""
    count, *rest = g.sizes(X_0)
    rows = checks.in_range(g, vector(g, INDICES), count)
    factors = scalar(g, Weight_0) ** g.cast(segments.sizes(g, rows, count), X_0.dtype)
    total = X_0 * g.along(factors, 0, X_0.rank)
    for x, weight in in_groups(updates, 2):
        total = total + segments.sums(
            g, g.reshape(x, [g.size(rows, 0), *rest]) * scalar(g, weight), rows, count
        )
    return total


def _is_listed(g: Builder, data: Value, rows: Value) -> Value:
    count = g.size(data, 0)
    return segments.sizes(g, checks.in_range(g, rows, count), count) > 0


@caffe2.op("CopyRowsToTensor", onnx="Where", torch="torch.Tensor.index_copy")
def copy_rows_to_tensor(g: Builder, input_tensor: Value, indices: Value, row: Value) -> Value:
    require_rank(input_tensor, 2)
    return g.Where(g.unsqueeze(_is_listed(g, input_tensor, indices), [1]), row, input_tensor)


@caffe2.op("RemoveDataBlocks", onnx="Compress", torch="torch.masked_select")
def remove_data_blocks(g: Builder, data: Value, indices: Value) -> Value:
    return g.Gather(data, segments.true_positions(g, ~_is_listed(g, data, indices)))


@caffe2.op(
    "BooleanMask", onnx="Compress", torch="torch.masked_select", outputs=["masked_data", "masked_indices"]
)
def boolean_mask(g: Builder, data: Value, mask: Value) -> list[Value]:
    require_rank(mask, 1)
    fits = g.Equal(g.vector([g.size(mask, 0)]), g.size(data, 0))
    rows = segments.true_positions(g, checks.require(g, mask, fits, "the mask must have a flag for each row"))
    return [g.Gather(data, rows), rows]


@caffe2.op("SampleAs", onnx="Compress", torch="torch.masked_select")
def sample_as(g: Builder, X: Value, labels: Value) -> Value:
    """The rows whose label is positive."""
    return boolean_mask(g, X, vector(g, labels) > 0)[0]


@caffe2.op("BooleanUnmask", onnx="CumSum, Gather", torch="torch.masked_scatter")
def boolean_unmask(g: Builder, *masks_and_values: Value) -> Value:
    """Each place takes the next value of the first mask that is true there."""
    pairs = in_groups(masks_and_values, 2)
    free = g.full_like(pairs[0][0], True)
    sources, offset = g.full_like(free, 0, DType.INT64), g.const(0)
    for mask, values in pairs:
        taken = free & mask
        fits = g.Equal(g.sum(int64(g, taken)), g.size(values, 0))
        taken = checks.require(g, taken, fits, "each mask must have one value for each place that it takes")
        sources = g.Where(taken, segments.starts(g, taken) + offset, sources)
        free, offset = free & ~mask, offset + g.size(values, 0)
    sources = checks.require(g, sources, ~free, "all masks are false at some place")
    return g.Gather(g.concat([values for _, values in pairs], 0), sources)


def sorting_order(g: Builder, keys: Value) -> Value:
    """Along the last axis. Equal keys keep their order."""
    if keys.shape[-1] == 0:
        return int64(g, keys)
    return g.ops("TopK", 2, keys, g.vector([g.size(keys, -1)]), axis=-1, largest=0)[1]


def _differs_from_next(g: Builder, x: Value) -> Value:
    """True at the last element too."""
    same = g.Equal(g.slice(x, 0, 0, -1), g.slice(x, 0, 1))
    return g.slice(g.concat([~same, g.const([True])], 0), 0, 0, g.size(x, 0))


def differs_from_previous(g: Builder, x: Value) -> Value:
    """True at the first element too."""
    same = g.Equal(g.slice(x, 0, 0, -1), g.slice(x, 0, 1))
    return g.slice(g.concat([g.const([True]), ~same], 0), 0, 0, g.size(x, 0))


@caffe2.op("Unique", onnx="Unique", torch="torch.unique", outputs=["unique_indices", "remapping"])
def unique(g: Builder, indices: Value) -> list[Value]:
    """The values come sorted."""
    require_rank(indices, 1)
    order = sorting_order(g, int64(g, indices))
    ranked = g.Gather(indices, order)
    first = differs_from_previous(g, ranked)
    remapping = g.ScatterElements(order, order, g.CumSum(int64(g, first), 0) - 1)
    return [g.Gather(ranked, segments.true_positions(g, first)), int32(g, remapping)]


@caffe2.op("FindDuplicateElements", onnx="Unique", torch="torch.unique")
def find_duplicate_elements(g: Builder, data: Value) -> Value:
    """The positions of the elements that have come before."""
    require_rank(data, 1)
    data = g.ops("Unique", 3, data)[2] if data.dtype == DType.STRING else data
    order = sorting_order(g, data)
    first = int64(g, differs_from_previous(g, g.Gather(data, order)))
    return segments.true_positions(g, g.Equal(g.ScatterElements(order, order, first), 0))


def last_match(g: Builder, table: Value, needles: Value) -> Value:
    """Where in a vector each needle last occurs, or -1."""
    hits = int64(g, g.Equal(g.unsqueeze(needles, [needles.rank]), table)) * (
        counting(g, g.size(table, 0)) + 1
    )
    return g.max(g.Pad(hits, [0] * (2 * hits.rank - 1) + [1]), [-1]) - 1


@caffe2.op("Find", onnx="Equal, ReduceMax", torch="torch.nonzero")
def find(g: Builder, index: Value, query: Value, *, missing_value: int = -1) -> Value:
    """Of several matches it gives the last."""
    found = last_match(g, vector(g, index), query)
    return g.cast(g.Where(found < 0, missing_value, found), query.dtype)


@caffe2.op("SequenceMask", onnx="Where", torch="torch.masked_fill")
def sequence_mask(
    g: Builder,
    input: Value,
    sequence_lengths: Value | None,
    *,
    mode: Literal["sequence", "window", "upper", "lower", "upperdiag", "lowerdiag"],
    axis: int = 1,
    radius: int = 10,
    batch: int | None = None,
    repeat_from_axis: int | None = None,
    grad: bool = False,
    fill_val: float = float("-inf"),
) -> Value:
    """The input is seen as a matrix that is split at `axis`, after any axes up to `batch`."""
    repeats = repeat_from_axis is not None and mode == "sequence"
    first = 0 if batch is None or repeats else g.axis(input, batch) + 1
    middle = g.axis(input, axis)
    last = g.axis(input, repeat_from_axis) if repeats and repeat_from_axis is not None else input.rank
    if not first <= middle <= last:
        raise Error("batch, axis and repeat_from_axis must come in this order")

    def numbered(start: int, stop: int) -> Value:
        numbers = counting(g, g.count(input, range(start, stop)))
        return g.reshape(numbers, g.sizes(input)[start:stop] + [1] * (input.rank - stop))

    row, column = numbered(first, middle), numbered(middle, last)
    if mode in ("sequence", "window"):
        if sequence_lengths is None:
            raise Error(f"mode {mode} needs a second input")
        mark = g.Gather(vector(g, int64(g, sequence_lengths)), row)
        masked = column >= mark if mode == "sequence" else g.Abs(column - mark) > radius
    else:
        test = {
            "upper": "Greater",
            "lower": "Less",
            "upperdiag": "GreaterOrEqual",
            "lowerdiag": "LessOrEqual",
        }
        masked = g.op(test[mode], column, row)
    return g.Where(masked, 0.0 if grad else fill_val, input)


@caffe2.op("FlexibleTopK", onnx="TopK", torch="torch.topk", outputs=["Flatten_values", "Flatten_indices"])
def flexible_top_k(g: Builder, X: Value, K: Value) -> list[Value]:
    """Each row has a k of its own, and the results are laid end to end."""
    counts = vector(g, K)
    fits = (counts > 0) & (int64(g, counts) <= g.size(X, -1))
    counts = checks.require(g, counts, fits, "each k must be from 1 to the length of a row")
    best = g.ops("TopK", 2, g.flatten(X, X.rank - 1), g.vector([segments.largest(g, counts, 1)]))
    return [segments.unpack(g, each, counts) for each in best]


@caffe2.op("StumpFuncIndex", onnx="NonZero", torch="torch.nonzero", outputs=["Index_Low", "Index_High"])
def stump_func_index(g: Builder, X: Value, *, threshold: float = 0.0) -> list[Value]:
    low = g.LessOrEqual(vector(g, X), threshold)
    return [segments.true_positions(g, low), segments.true_positions(g, ~low)]


@caffe2.op("KeySplit", onnx="NonZero", torch="torch.nonzero", outputs=["positions*"])
def key_split(g: Builder, keys: Value, *, categorical_limit: int) -> list[Value]:
    """For each key, where it occurs."""
    if not 0 < categorical_limit <= (g.output_count or 1 << 16):
        raise Error(f"categorical_limit {categorical_limit} does not match the outputs")
    flat = checks.in_range(g, vector(g, keys), categorical_limit, "a key")
    return [
        int32(g, segments.true_positions(g, g.Equal(flat, key))) for key in limits.steps(categorical_limit)
    ]
