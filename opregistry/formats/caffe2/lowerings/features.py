"""Feature preprocessing: one-hot codes, buckets, percentiles, hashing, and sparse to dense."""

from __future__ import annotations

import math

import numpy as np

from opregistry.errors import Error
from opregistry.formats.caffe2.framework import caffe2
from opregistry.formats.caffe2.lowerings.common import (
    counting,
    int32,
    int64,
    picked,
    require_rank,
    scalar,
    vector,
)
from opregistry.formats.caffe2.lowerings.indexing import assigned, last_match
from opregistry.graph import Builder, DType, Floats, Ints, Size, Value, checks, training
from opregistry.recipes import segments
from opregistry.recipes.quantization import round_to_integer

_INFINITY = float("inf")


def _how_many(g: Builder, conditions: Value) -> Value:
    return g.sum(int64(g, conditions), [-1])


def _each(g: Builder, x: Value) -> Value:
    """Shaped so that each element meets a row of candidates."""
    return g.unsqueeze(x, [x.rank])


@caffe2.op("OneHot", onnx="OneHot", torch="torch.nn.functional.one_hot")
def one_hot(g: Builder, indices: Value, index_size_tensor: Value) -> Value:
    """The result is float32."""
    classes = counting(g, int64(g, scalar(g, index_size_tensor)))
    ids = checks.in_range(g, int64(g, vector(g, indices)), g.size(classes, 0))
    return g.cast(g.Equal(_each(g, ids), classes), DType.FLOAT)


@caffe2.op("SegmentOneHot", onnx="ScatterElements", torch="torch.scatter")
def segment_one_hot(g: Builder, lengths: Value, indices: Value, index_size_tensor: Value) -> Value:
    count, width = g.size(lengths, 0), int64(g, scalar(g, index_size_tensor))
    cells = _cells(g, lengths, indices, width)
    return g.reshape(g.cast(segments.sizes(g, cells, count * width) > 0, DType.FLOAT), [count, width])


def _cells(g: Builder, lengths: Value, columns: Value, width: Size) -> Value:
    """Flat positions in a matrix with a row for each segment."""
    rows = segments.ids(g, segments.covering(g, lengths, g.size(columns, 0)))
    return rows * width + checks.in_range(g, int64(g, columns), width)


@caffe2.op("BatchOneHot", onnx="Gather, Equal", torch="torch.eq")
def batch_one_hot(g: Builder, data: Value, lengths: Value, values: Value) -> Value:
    """Each column is compared with its own values."""
    columns = segments.ids(g, segments.covering(g, lengths, g.count(values)))
    return g.cast(g.Equal(g.Gather(g.flatten(data), columns, axis=1), values), data.dtype)


@caffe2.op("BatchBucketOneHot", onnx="Less, Equal", torch="torch.bucketize")
def batch_bucket_one_hot(g: Builder, data: Value, lengths: Value, boundaries: Value) -> Value:
    """A value on a run of equal boundaries goes to the middle of that run."""
    lengths = segments.covering(g, lengths, g.size(boundaries, 0))
    edges, present = segments.pack(g, boundaries, lengths, _INFINITY)
    x = _each(g, g.flatten(data))
    buckets = (_how_many(g, edges < x) + _how_many(g, g.LessOrEqual(edges, x) & present)) // 2
    columns, positions = segments.places(g, lengths + 1)
    return g.cast(g.Equal(g.Gather(buckets, columns, axis=1), positions), DType.FLOAT)


@caffe2.op("Bucketize", onnx="Less, ReduceSum", torch="torch.bucketize", kernel_wins_in=[])
def bucketize(g: Builder, data: Value, *, boundaries: Floats) -> Value:
    """The number of boundaries below each element, as int32."""
    if list(boundaries) != sorted(boundaries):
        raise Error("boundaries must rise")
    x = data if data.is_float else g.cast(data, DType.FLOAT)
    return int32(g, _how_many(g, g.cast(g.const(np.array(boundaries, np.float32)), x.dtype) < _each(g, x)))


@caffe2.op("BatchBucketize", onnx="Less, ReduceSum", torch="torch.searchsorted")
def batch_bucketize(g: Builder, data: Value, indices: Value, boundaries: Value, lengths: Value) -> Value:
    """Each chosen column has boundaries of its own."""
    edges, _ = segments.pack(g, boundaries, segments.covering(g, lengths, g.size(boundaries, 0)), _INFINITY)
    return int32(g, _how_many(g, edges < _each(g, picked(g, data, indices, axis=1))))


@caffe2.op("BatchBoxCox", onnx="Pow, Log", torch="torch.pow", ignore=["min_block_size"], kernel_wins_in=[])
def batch_box_cox(g: Builder, data: Value, lambda1: Value, lambda2: Value) -> Value:
    """data + lambda2 is held to at least 1e-6."""
    power, shift = (g.reshape(each, g.sizes(data)[1:]) for each in (lambda1, lambda2))
    x, is_log = g.Max(data + shift, 1e-6), g.Equal(power, 0)
    return g.Where(is_log, g.Log(x), (x**power - 1) / g.Where(is_log, 1, power))


def _at(g: Builder, table: Value, places: Value) -> Value:
    """table[j, places[i, j]], for a table with a row for each column."""
    last = g.size(table, 1) - 1
    return g.move_axis(
        g.GatherElements(table, g.move_axis(g.Min(g.Max(places, 0), last), 0, 1), axis=1), 0, 1
    )


@caffe2.op("Percentile", onnx="Less, GatherElements", torch="torch.searchsorted")
def percentile(g: Builder, original_values: Value, value_to_pct: Value, lengths: Value) -> Value:
    """Interpolates in each column's table. Below it the result is 0, and above it 1."""
    x = original_values
    require_rank(x, 2)
    lengths = segments.covering(g, lengths, g.size(value_to_pct, 0))
    knots, shares = (
        segments.pack(g, g.Gather(value_to_pct, i, axis=1), lengths, _INFINITY)[0] for i in (0, 1)
    )
    above = _how_many(g, knots < _each(g, x))
    low, high, first, second = (_at(g, table, at) for table in (knots, shares) for at in (above - 1, above))
    between = g.Where(above > 0, first + (x - low) / (high - low) * (second - first), 0)
    return g.Where(above < int64(g, lengths), g.Where(g.Equal(x, high), second, between), 1)


@caffe2.op("BisectPercentile", onnx="Less, GatherElements", torch="torch.searchsorted")
def bisect_percentile(
    g: Builder,
    raw_values: Value,
    *,
    percentile_raw: Floats,
    percentile_mapping: Floats,
    percentile_lower: Floats,
    percentile_upper: Floats,
    lengths: Ints,
) -> Value:
    """Between two knots it runs from the first's upper percentile to the second's lower one."""
    x, tables = raw_values, (percentile_raw, percentile_mapping, percentile_lower, percentile_upper)
    require_rank(x, 2)
    if min(lengths, default=0) < 1 or any(len(table) != sum(lengths) for table in tables):
        raise Error("each list of percentiles must have as many entries as the lengths add up to")
    knots, exact, lower, upper = (
        segments.pack(g, g.const(list(table), x.dtype), g.const(lengths), _INFINITY)[0] for table in tables
    )
    below = _how_many(g, g.LessOrEqual(knots, _each(g, x))) - 1
    knot = _at(g, knots, below)
    share = (x - knot) / (_at(g, knots, below + 1) - knot + 1e-10)
    between = (1 - share) * _at(g, upper, below) + share * _at(g, lower, below + 1)
    inside = g.Where(g.Equal(x, knot), _at(g, exact, below), g.Where(below + 1 < list(lengths), between, 1))
    return g.Where(g.IsNaN(x), x, g.Where(below < 0, 0, inside))


@caffe2.op(
    "PiecewiseLinearTransform", onnx="Less, GatherElements", torch="torch.searchsorted", kernel_wins_in=[]
)
def piecewise_linear_transform(
    g: Builder,
    predictions: Value,
    bounds_tensor: Value | None,
    slopes_tensor: Value | None,
    intercepts_tensor: Value | None,
    *,
    bounds: Floats = (),
    slopes: Floats = (),
    intercepts: Floats = (),
    binary: bool = False,
) -> Value:
    """Each column has its own pieces, and is flat outside them. binary maps the positive class alone."""
    listed, given = (bounds, slopes, intercepts), (bounds_tensor, slopes_tensor, intercepts_tensor)
    tables = [
        g.const(list(a), predictions.dtype) if b is None else b for a, b in zip(listed, given, strict=True)
    ]
    edge_count, piece_count, intercept_count = (math.prod(g.static_shape(table)) for table in tables)
    groups = edge_count - piece_count
    if groups < 1 or not piece_count or piece_count % groups or intercept_count != piece_count:
        raise Error("each column needs as many slopes as intercepts, and one more bound")
    edges, rises, offsets = (g.reshape(table, [groups, -1]) for table in tables)
    x = g.flatten(predictions)
    is_pair = binary and g.static_size(x, 1) == 2
    x = g.reshape(g.slice(x, 1, 1) if is_pair else x, [g.size(x, 0), groups])
    pieces = g.Where(x < g.Gather(edges, -1, axis=1), _how_many(g, edges < _each(g, x)) - 1, piece_count)
    held = g.Min(g.Max(x, g.Gather(edges, 0, axis=1)), g.Gather(edges, -1, axis=1))
    y = _at(g, rises, pieces) * held + _at(g, offsets, pieces)
    return g.concat([1 - y, y], 1) if is_pair else g.reshape(y, g.Shape(predictions))


@caffe2.op("IndexHash", onnx="Mul, Add, Mod", torch="torch.remainder")
def index_hash(g: Builder, Indices: Value, *, seed: int = 0, modulo: int) -> Value:
    """It hashes the signed bytes of an index, so int32 and int64 indices give different results."""
    if modulo < 1:
        raise Error(f"modulo must be positive, got {modulo}")
    first = np.array(seed * 0xDEADBEEF % 2**64, np.uint64).astype(Indices.dtype.numpy())
    rest, hashed = Indices, g.const(first)
    for _ in range(Indices.dtype.bitwidth // 8):
        byte = rest % 256
        hashed = hashed * 65537 + ((byte + 128) % 256 - 128)
        rest = (rest - byte) // 256
    return hashed % modulo


@caffe2.op("NGramFromCategorical", onnx="Equal, ReduceMax", torch="torch.isin")
def ngram_from_categorical(
    g: Builder, input: Value, *, col_ids: Ints, categorical_limits: Ints, vals: Ints
) -> Value:
    """The columns' categories as the digits of one number. A value that is not listed counts as the first."""
    if not col_ids or len(col_ids) != len(categorical_limits) or sum(categorical_limits) != len(vals):
        raise Error("col_ids, categorical_limits and vals do not fit each other")
    codes = int64(g, round_to_integer(g, g.flatten(input), "away"))
    total, base, start = g.const(0), 1, 0
    for column, limit in zip(col_ids, categorical_limits, strict=True):
        found = last_match(
            g, g.const(vals[start : start + limit], DType.INT64), g.Gather(codes, column, axis=1)
        )
        total, base, start = total + g.Max(found, 0) * base, base * limit, start + limit
    return total


@caffe2.op("DenseVectorToIdList", onnx="NonZero", torch="torch.nonzero", outputs=["values_lengths", "values"])
def dense_vector_to_id_list(g: Builder, values: Value) -> list[Value]:
    require_rank(values, 2)
    is_set = ~g.Equal(int64(g, values + 0.5), 0)
    return [int32(g, _how_many(g, is_set)), int32(g, g.Gather(g.NonZero(is_set), 1))]


@caffe2.op("SparseToDense", onnx="ScatterElements", torch="torch.index_add")
def sparse_to_dense(
    g: Builder, indices: Value, values: Value, data_to_infer_dim: Value | None, *, output_first_dim: int = 0
) -> Value:
    """The values of an index that repeats are summed."""
    count: Size = output_first_dim
    if output_first_dim <= 0:
        like = data_to_infer_dim
        count = segments.largest(g, indices, -1) + 1 if like is None else g.size(like, 0)
    return segments.sums(g, values, checks.in_range(g, indices, count), count)


@caffe2.op(
    "SparseToDenseMask",
    onnx="ScatterND",
    torch="torch.Tensor.index_copy",
    outputs=["output", "presence_mask"],
    ignore=["max_skipped_indices"],
)
def sparse_to_dense_mask(
    g: Builder,
    indices: Value,
    values: Value,
    default_value: Value,
    lengths: Value | None,
    *,
    mask: Ints,
    return_presence_mask: bool = False,
) -> list[Value]:
    """mask lists the id of each column. Other ids are dropped, and of repeated ones the last stays."""
    lengths = None if lengths is None else segments.covering(g, lengths, g.size(indices, 0))
    columns = last_match(g, g.const(mask, DType.INT64), int64(g, indices))
    shape = [len(mask)] if lengths is None else [g.size(lengths, 0), len(mask)]
    kept, count, tail = segments.true_positions(g, columns >= 0), math.prod(shape), g.sizes(default_value)
    cells = g.Gather(columns if lengths is None else segments.ids(g, lengths) * len(mask) + columns, kept)
    empty = g.Expand(training.stop_gradient(g, default_value), g.vector([count, *tail]))
    dense = g.reshape(assigned(g, empty, cells, g.Gather(values, kept)), [*shape, *tail])
    return [dense, g.reshape(segments.sizes(g, cells, count) > 0, shape)] if return_presence_mask else [dense]


@caffe2.op("BatchSparseToDense", onnx="ScatterND", torch="torch.Tensor.index_put")
def batch_sparse_to_dense(
    g: Builder,
    lengths: Value,
    indices: Value,
    values: Value,
    output_shape_inference: Value | None,
    *,
    dense_last_dim: int = -1,
    default_value: float = 0.0,
) -> Value:
    if output_shape_inference is None and dense_last_dim < 1:
        raise Error("it needs dense_last_dim or a fourth input")
    width = dense_last_dim if output_shape_inference is None else g.size(output_shape_inference, 1)
    empty = g.full([g.size(lengths, 0) * width], default_value, values.dtype)
    return g.reshape(
        assigned(g, empty, _cells(g, lengths, indices, width), values), [g.size(lengths, 0), width]
    )


@caffe2.op("BatchDenseToSparse", onnx="Gather", torch="torch.take")
def batch_dense_to_sparse(g: Builder, lengths: Value, indices: Value, dense: Value) -> Value:
    return g.Gather(vector(g, dense), _cells(g, lengths, indices, g.size(dense, 1)))
