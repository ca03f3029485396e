"""Operators that make a tensor, copy one, or tell its shape."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from opregistry.errors import Error
from opregistry.formats.paddle import complexes, lod
from opregistry.formats.paddle.common import indices, is_data
from opregistry.formats.paddle.framework import op
from opregistry.formats.paddle.operands import Count, Scalar, Sizes, exact_number
from opregistry.graph import Builder, DType, Floats, Ints, Value, training

Numbers = tuple[Any, ...]


def _filled(g: Builder, shape: Sizes, value: Any, dtype: DType) -> Value:
    if any(isinstance(size, int) and size < 0 for size in shape):
        raise Error(f"the shape {list(shape)} has a negative size")
    if not isinstance(value, Value) and dtype.is_integer() and math.isfinite(value):
        # A double cannot hold the largest int64, and rounds it up.
        value = min(max(int(value), -(2**63)), 2**63 - 1)
    return g.full(shape, value, dtype)


@op(
    "full, full_with_tensor, full_ output=like",
    "fill_constant ValueTensor=tensor ShapeTensorList=shape ShapeTensor=shape",
    onnx="Expand",
    torch="torch.full",
)
def full(
    g: Builder,
    like: Value | None,
    tensor: Value | None,
    *,
    shape: Sizes = (),
    value: Scalar = 0,
    dtype: DType = DType.FLOAT,
    str_value: str = "",
) -> Value:
    """A value tensor beats str_value, which beats value."""
    return _filled(
        g, shape, exact_number(value, str_value) if tensor is None else g.reshape(tensor, []), dtype
    )


@op("zeros, empty", "empty ShapeTensorList=shape ShapeTensor=shape", onnx="Expand", torch="torch.zeros")
def zeros(g: Builder, *, shape: Sizes = (), dtype: DType = DType.FLOAT) -> Value:
    return _filled(g, shape, 0, dtype)


@op("ones", onnx="Expand", torch="torch.ones")
def ones(g: Builder, *, shape: Sizes, dtype: DType = DType.FLOAT) -> Value:
    return _filled(g, shape, 1, dtype)


@op(
    "full_like, fill, zeros_like, empty_like",
    "fill_any_like, fill_zeros_like, fill_zeros_like2",
    onnx="Shape, Expand",
    torch="torch.full_like",
)
def full_like(g: Builder, x: Value, *, value: Scalar = 0, dtype: DType | None = None) -> Value:
    return g.full_like(x, _filled(g, (), value, dtype or x.dtype), dtype)


@op("", "fill_any", onnx="Shape, Expand", torch="torch.full_like")
def fill_any(
    g: Builder, x: Value, *, value: Scalar = 0, value_float: float | None = None, value_int: int = 0
) -> Value:
    """Before Paddle 2.5 there is a value for floats, and another for integers."""
    return full_like(g, x, value=value if value_float is None else value_float if x.is_float else value_int)


@op("ones_like", onnx="Shape, Expand", torch="torch.ones_like")
def ones_like(g: Builder, x: Value, *, dtype: DType | None = None) -> Value:
    return g.full_like(x, 1, dtype)


@op("full_batch_size_like", "fill_constant_batch_size_like", onnx="Shape, Expand", torch="torch.full")
def full_batch_size_like(
    g: Builder,
    input: Value,
    *,
    shape: Ints,
    value: float = 0.0,
    dtype: DType = DType.FLOAT,
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
    str_value: str = "",
) -> Value:
    """Of an input with a LoD, the batch size is the number of sequences."""
    if not 0 <= output_dim_idx < len(shape):
        raise Error(f"output_dim_idx {output_dim_idx} is out of range for the shape {list(shape)}")
    lengths = lod.lengths_of(input) if input_dim_idx == 0 else None
    size = g.size(input, input_dim_idx) if lengths is None else g.size(lengths, 0)
    sizes = (*shape[:output_dim_idx], size, *shape[output_dim_idx + 1 :])
    return _filled(g, sizes, exact_number(value, str_value), dtype)


@op("full_int_array", "full_int_array", onnx="Constant", torch="torch.tensor")
def full_int_array(g: Builder, *, value: Ints, dtype: DType = DType.INT64) -> Value:
    return g.const(np.array(value, np.int64), dtype)


def constant(g: Builder, shape: Ints, dtype: DType, *spellings: Numbers) -> Value:
    """From the first of several lists of values that is not empty."""
    values = next((each for each in spellings if each), ())
    if min(shape, default=0) < 0 or len(values) != math.prod(shape):
        raise Error(f"{len(values)} values do not fill the shape {list(shape)}")
    if not all(isinstance(each, int | float | complex) for each in values):
        raise Error("the values must be numbers")
    array = np.array(values).reshape(shape)
    if part := complexes.COMPLEX_TYPES.get(dtype):
        return complexes.from_pairs(g.const(np.stack([array.real, array.imag], -1), part))
    return g.const(array, dtype)


@op(
    "assign_value, assign_value_ output=like",
    "assign_value, fill value=values",
    onnx="Constant",
    torch="torch.tensor",
)
def assign_value(
    g: Builder,
    like: Value | None,
    *,
    shape: Ints,
    dtype: DType,
    values: Numbers = (),
    bool_values: Ints = (),
    fp32_values: Floats = (),
    fp64_values: Floats = (),
    int32_values: Ints = (),
    int64_values: Ints = (),
    int8_values: Ints = (),
) -> Value:
    return constant(
        g,
        shape,
        dtype,
        values,
        bool_values,
        fp32_values,
        fp64_values,
        int32_values,
        int64_values,
        int8_values,
    )


@op("arange", "range", onnx="Range", torch="torch.arange")
def arange(g: Builder, start: Value, end: Value, step: Value, *, dtype: DType | None = None) -> Value:
    dtype = dtype or start.dtype
    first, stop, stride = (g.reshape(training.stop_gradient(g, each), []) for each in (start, end, step))
    if not any(each.is_float for each in (first, stop, stride)):
        return g.cast(g.Range(*(g.cast(each, DType.INT64) for each in (first, stop, stride))), dtype)
    wide = DType.DOUBLE if dtype == DType.DOUBLE else DType.FLOAT
    return g.cast(g.Range(*(g.cast(each, wide) for each in (first, stop, stride))), dtype)


@op("range_v2", "range_v2", onnx="Range", torch="torch.range")
def inclusive_range(
    g: Builder, start: Value, end: Value, step: Value, *, dtype: DType | None = None
) -> Value:
    """The end is included."""
    dtype = dtype or start.dtype
    first, last, stride = (
        g.reshape(g.cast(training.stop_gradient(g, each), dtype), []) for each in (start, end, step)
    )
    return first + g.cast(indices(g, g.cast((last - first) / stride + 1, DType.INT64)), dtype) * stride


@op("linspace", "linspace Num=number", onnx="Range, Mul, Add", torch="torch.linspace")
def linspace(g: Builder, start: Value, stop: Value, *, number: Count, dtype: DType | None = None) -> Value:
    """The second half is counted back from the stop."""
    dtype = dtype or start.dtype
    first, last = (g.cast(g.cast(g.reshape(each, []), dtype), DType.DOUBLE) for each in (start, stop))
    steps, count = indices(g, number), g.cast(number, DType.DOUBLE)
    at, stride = g.cast(steps, DType.DOUBLE), (last - first) / g.Max(count - 1, 1)
    from_start = (steps < number // 2) | g.Equal(steps, 0)
    return g.cast(g.Where(from_start, first + stride * at, last - stride * (count - 1 - at)), dtype)


@op("logspace", "logspace", onnx="Range, Pow", torch="torch.logspace")
def logspace(g: Builder, start: Value, stop: Value, base: Value, *, num: Count, dtype: DType) -> Value:
    start, stop, base = (g.cast(g.cast(each, dtype), DType.DOUBLE) for each in (start, stop, base))
    return g.cast(g.reshape(base, []) ** linspace(g, start, stop, number=num), dtype)


@op("eye", "eye", onnx="Range, Equal", torch="torch.eye")
def eye(g: Builder, *, num_rows: Count, num_columns: Count = -1, dtype: DType = DType.FLOAT) -> Value:
    columns = num_rows if isinstance(num_columns, int) and num_columns < 0 else num_columns
    columns = g.Where(g.Less(columns, 0), num_rows, columns) if is_data(columns) else columns
    return g.cast(g.Equal(g.unsqueeze(indices(g, num_rows), [1]), indices(g, columns)), dtype)


@op("tril_indices", "tril_indices", onnx="Constant", torch="torch.tril_indices")
def tril_indices(g: Builder, *, rows: int, cols: int, offset: int = 0, dtype: DType = DType.INT64) -> Value:
    return g.cast(g.NonZero(g.unsqueeze(indices(g, rows), [1]) + offset >= indices(g, cols)), dtype)


@op("triu_indices", "triu_indices", onnx="Constant", torch="torch.triu_indices")
def triu_indices(g: Builder, *, row: int, col: int, offset: int = 0, dtype: DType = DType.INT64) -> Value:
    return g.cast(g.NonZero(g.unsqueeze(indices(g, row), [1]) + offset <= indices(g, col)), dtype)


@op(
    "cast",
    "cast out_dtype=dtype, transfer_dtype out_dtype=dtype",
    onnx="Cast",
    torch="Tensor.to",
    ignore=["in_dtype"],
)
def cast(g: Builder, x: Value, *, dtype: DType) -> Value:
    return g.cast(x, dtype)


@op(
    "assign, assign_array, assign_out_, share_data, memcpy, memcpy_d2h, memcpy_h2d, copy_to, shadow_feed, "
    "npu_identity, depend dep=others",
    "assign, share_data, memcpy, memcpy_d2h, memcpy_h2d, npu_identity, rnn_memory_helper, depend Dep=others",
    onnx="Identity",
    torch="Tensor.clone",
    ignore=["dst_place_type", "blocking", "format", "dtype"],
)
def assign(g: Builder, x: Value, output: Value | None, others: list[Value] | None) -> Value:
    return x


@op(
    "print",
    "print",
    onnx="Identity",
    torch="print",
    ignore=["first_n", "message", "summarize", "print_phase", "is_forward"]
    + [f"print_tensor_{what}" for what in ("name", "type", "shape", "lod", "layout")],
)
def print_(g: Builder, x: Value) -> Value:
    """It hands its input on, and prints nothing."""
    return x


@op("shape", "shape", onnx="Shape", torch="Tensor.shape")
def shape(g: Builder, input: Value) -> Value:
    """The result is int32."""
    return g.cast(g.Shape(input), DType.INT32)


@op("shape64", "shape64", onnx="Shape", torch="Tensor.shape")
def shape64(g: Builder, input: Value) -> Value:
    return g.Shape(input)


@op("shape_broadcast", onnx="Max", torch="torch.broadcast_shapes")
def shape_broadcast(g: Builder, x: Value, y: Value) -> Value:
    length = max(g.static_size(x, 0), g.static_size(y, 0))
    x, y = (g.vector([1] * (length - g.static_size(each, 0)) + [each], x.dtype) for each in (x, y))
    return g.Where(g.Equal(x, 1), y, x)


@op("numel", "size", onnx="Size", torch="torch.numel")
def numel(g: Builder, x: Value) -> Value:
    return g.cast(g.count(x), DType.INT64)


@op("is_empty", "is_empty", onnx="Size, Equal", torch="torch.numel")
def is_empty(g: Builder, x: Value) -> Value:
    return g.Equal(numel(g, x), 0)
