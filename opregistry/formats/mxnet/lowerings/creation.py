"""Operators that make a tensor from their attributes, or from another's shape."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, Literal, TypedDict, Unpack

import numpy as np

from opregistry.errors import Error, UnsupportedError
from opregistry.formats.mxnet.conventions import DTYPE_NAMES, DTypeName, dtype_of
from opregistry.formats.mxnet.framework import mxnet
from opregistry.graph import Builder, DType, Ints, Size, Value
from opregistry.io import limits
from opregistry.recipes.linalg import is_diagonal

# linspace declared these, and never read them.
_OF_ARANGE = ["step", "repeat", "infer_range"]


def _checked(*shape: int) -> Ints:
    if min(shape, default=0) < 0:
        raise Error(f"no tensor can have the shape {shape}")
    limits.check_elements(math.prod(shape))
    return shape


@mxnet.op("_full", onnx="Expand", torch="torch.full")
def full(g: Builder, *, value: float, shape: Ints = (), dtype: DTypeName = "float32") -> Value:
    """In a symbol, a size of 0 is inferred from what the result is combined with."""
    if -1 in shape:
        raise UnsupportedError(f"nothing tells the sizes that the shape {shape} leaves open")
    return g.full(_checked(*shape), value, dtype_of(dtype))


class _TypedNumbers(TypedDict, total=False):
    """MXNet 2 keeps a number in one of three attributes, and value_type says which."""

    value_type: Literal[0, 1, 2]


class _Fill(_TypedNumbers, total=False):
    int_value: int
    uint_value: int
    double_value: float


class _Ends(_TypedNumbers, total=False):
    start_int: int
    start_uint: int
    start_double: float
    stop_int: int
    stop_uint: int
    stop_double: float


def _number(plain: float | None, typed: Mapping[str, Any], pattern: str) -> float:
    name = pattern.format(("int", "uint", "double")[typed.get("value_type", 0)])
    number: float | None = typed.get(name) if plain is None else plain
    if number is None:
        raise Error(f"attribute {name} is required")
    return number


@mxnet.op("_npi_full", onnx="Expand", torch="torch.full")
def numpy_full(
    g: Builder,
    *,
    value: float | None = None,
    shape: Ints = (),
    dtype: DTypeName = "float32",
    **typed: Unpack[_Fill],
) -> Value:
    """MXNet 1 gives value, and MXNet 2 the attribute that value_type names."""
    return full(g, value=_number(value, typed, "{}_value"), shape=shape, dtype=dtype)


def _declare_filled(name: str, fill: int) -> None:
    @mxnet.op(f"_{name}", f"_npi_{name}", onnx="Expand", torch=f"torch.{name}")
    def of_shape(g: Builder, *, shape: Ints = (), dtype: DTypeName = "float32") -> Value:
        """In a symbol, an unknown size is inferred from what the result is combined with."""
        return full(g, value=fill, shape=shape, dtype=dtype)

    @mxnet.op(f"{name}_like", onnx="Shape, Expand", torch=f"torch.{name}_like")
    def like(g: Builder, data: Value) -> Value:
        return g.full_like(data, fill)


_declare_filled("zeros", 0)
_declare_filled("ones", 1)


@mxnet.op("_zeros_without_dtype", onnx="Expand", torch="torch.zeros")
def zeros_by_number(g: Builder, *, shape: Ints = (), dtype: int = -1) -> Value:
    if dtype >= len(DTYPE_NAMES):
        raise Error(f"{dtype} is not a dtype")
    return full(g, value=0, shape=shape, dtype=DTYPE_NAMES[max(dtype, 0)])


@mxnet.op("_npi_full_like", onnx="Shape, Expand", torch="torch.full_like")
def full_like(g: Builder, a: Value, *, fill_value: float, dtype: DTypeName | None = None) -> Value:
    return g.full_like(a, fill_value, dtype_of(dtype) if dtype else None)


def _sequence(g: Builder, count: Size, start: float, step: float, repeat: int, dtype: DType) -> Value:
    """The start and the step take the dtype first, so an integer sequence has a truncated step."""
    if repeat < 1:
        raise Error(f"repeat must be positive, got {repeat}")
    if dtype == DType.FLOAT16:  # MXNet takes it for an unsigned type
        start, step = math.trunc(start), math.trunc(step)
    index = g.Range(0, count, 1)
    values = g.cast(index if repeat == 1 else index / repeat, dtype)
    values = values if step == 1 else values * g.const(step, dtype)
    return values + g.const(start, dtype) if start else values


@mxnet.op("_arange", "_npi_arange", onnx="Range", torch="torch.arange")
def arange(
    g: Builder,
    *,
    start: float,
    stop: float | None = None,
    step: float = 1.0,
    repeat: int = 1,
    infer_range: bool = False,
    dtype: DTypeName = "float32",
) -> Value:
    """Each value is given `repeat` times. With no stop, the start is the stop."""
    if stop is None and infer_range:
        raise UnsupportedError("infer_range with no stop needs a symbol, whose other nodes tell the length")
    start, stop = (0, start) if stop is None else (start, stop)
    if step == 0 or not math.isfinite(steps := (stop - start) / step):
        raise Error(f"there is no range from {start} to {stop} in steps of {step}")
    [count] = _checked(max(math.ceil(steps), 0) * repeat)
    return _sequence(g, count, start, step, repeat, dtype_of(dtype))


@mxnet.op("_contrib_arange_like", onnx="Shape, Range", torch="torch.arange")
def arange_like(
    g: Builder,
    data: Value,
    *,
    start: float = 0.0,
    step: float = 1.0,
    repeat: int = 1,
    axis: int | None = None,
) -> Value:
    """As long as the axis, or with no axis in the input's own shape."""
    if axis is not None:
        return _sequence(g, g.size(data, axis), start, step, repeat, data.dtype)
    return g.reshape(_sequence(g, g.count(data), start, step, repeat, data.dtype), g.Shape(data))


def _evenly(g: Builder, start: float, stop: float, num: int, endpoint: bool) -> Value:
    step = (stop - start) / max(num - endpoint, 1)
    return _sequence(g, _checked(num)[0], start, step, 1, DType.DOUBLE)


@mxnet.op("_linspace", onnx="Range", torch="torch.linspace", ignore=_OF_ARANGE)
def linspace(
    g: Builder, *, start: float, stop: float, num: int, endpoint: bool = True, dtype: DTypeName = "float32"
) -> Value:
    return g.cast(_evenly(g, start, stop, num, endpoint), dtype_of(dtype))


@mxnet.op("_npi_linspace", onnx="Range", torch="torch.linspace", ignore=_OF_ARANGE)
def numpy_linspace(
    g: Builder,
    *,
    num: int,
    start: float | None = None,
    stop: float | None = None,
    endpoint: bool = True,
    dtype: DTypeName = "float32",
    **typed: Unpack[_Ends],
) -> Value:
    """MXNet 1 gives start and stop, and MXNet 2 the attributes that value_type names."""
    first, last = _number(start, typed, "start_{}"), _number(stop, typed, "stop_{}")
    values = _evenly(g, first, last, num, endpoint)
    if stop is None and endpoint and num > 1:
        values = g.concat([g.slice(values, 0, 0, -1), g.const([last], DType.DOUBLE)], 0)
    return g.cast(values, dtype_of(dtype))


@mxnet.op("_npi_logspace", onnx="Range, Pow", torch="torch.logspace")
def logspace(
    g: Builder,
    *,
    start: float,
    stop: float,
    num: int,
    endpoint: bool = True,
    base: float = 10.0,
    dtype: DTypeName = "float32",
) -> Value:
    exponents = _evenly(g, start, stop, num, endpoint)
    return g.cast(g.Pow(g.const(base, DType.DOUBLE), exponents), dtype_of(dtype))


@mxnet.op("_npi_eye", onnx="Range, Equal", torch="torch.eye")
def numpy_eye(g: Builder, *, N: int, M: int | None = None, k: int = 0, dtype: DTypeName = "float32") -> Value:
    rows, columns = _checked(N, N if M is None else M)
    return g.cast(is_diagonal(g, rows, columns, k), dtype_of(dtype))


@mxnet.op("_npi_tri", onnx="Range, LessOrEqual", torch="torch.tril")
def tri(g: Builder, *, N: int, M: int | None = None, k: int = 0, dtype: DTypeName = "float32") -> Value:
    rows, columns = _checked(N, N if M is None else M)
    return g.cast(g.Range(0, columns, 1) <= g.unsqueeze(g.Range(0, rows, 1), [1]) + k, dtype_of(dtype))


@mxnet.op("_npi_tril_indices", onnx="NonZero", torch="torch.tril_indices", outputs=["rows", "columns"])
def triangle_indices(g: Builder, *, n: int, m: int, k: int = 0) -> list[Value]:
    limits.check_filled(*_checked(n, m))
    return [g.const(each, DType.INT64) for each in np.tril_indices(n, k, m)]


@mxnet.op("_eye", onnx="Range, Equal", torch="torch.eye")
def eye(g: Builder, *, N: int, M: int = 0, k: int = 0, dtype: DTypeName = "float32") -> Value:
    """An M of 0 stands for N."""
    return numpy_eye(g, N=N, M=M or N, k=k, dtype=dtype)


@mxnet.op("_npi_identity", onnx="Range, Equal", torch="torch.eye")
def identity(g: Builder, *, shape: Ints, dtype: DTypeName = "float32") -> Value:
    if len(shape) != 2:
        raise Error(f"shape must be that of a matrix, got {shape}")
    return numpy_eye(g, N=shape[0], M=shape[1], dtype=dtype)


@mxnet.op("_npi_indices", onnx="Range, Expand", torch="torch.meshgrid")
def indices(g: Builder, *, dimensions: Ints, dtype: DTypeName = "int32") -> Value:
    if not _checked(len(dimensions), *dimensions)[0]:
        raise Error("dimensions is empty")
    ranges = [g.along(g.Range(0, size, 1), axis, len(dimensions)) for axis, size in enumerate(dimensions)]
    return g.cast(g.stack([g.Expand(each, list(dimensions)) for each in ranges], 0), dtype_of(dtype))


def _declare_window(name: str, shape: Callable[[Callable[[int], Value]], Value]) -> None:
    @mxnet.op(f"_npi_{name}", onnx="Range, Cos", torch=f"torch.{name.replace('hanning', 'hann')}_window")
    def lowering(g: Builder, *, M: int, dtype: DTypeName = "float32") -> Value:
        if M <= 1:
            return g.full([max(M, 0)], 1, dtype_of(dtype))
        phase = _evenly(g, 0, 2 * math.pi, M, endpoint=True)
        # onnxruntime has Sin for doubles, and in some versions not Cos.
        return g.cast(shape(lambda harmonic: g.Sin(phase * harmonic + math.pi / 2)), dtype_of(dtype))


_declare_window("hanning", lambda cos: 0.5 - cos(1) * 0.5)
_declare_window("hamming", lambda cos: 0.54 - cos(1) * 0.46)
_declare_window("blackman", lambda cos: 0.42 - cos(1) * 0.5 + cos(2) * 0.08)
