"""ATen's new tensors, sizes and conversions."""

from __future__ import annotations

from typing import Literal

import numpy as np

from opregistry.formats.onnx.lowerings.aten.declare import aten, dtype_of, promoted
from opregistry.formats.onnx.promotion import result_type
from opregistry.graph import Builder, DType, Value, checks, training

_OPTIONS = "dtype layout device pin_memory"


@aten("size sym_size", onnx="Shape, Gather")
def size(g: Builder, self: Value, *, dim: int | None = None) -> Value:
    return g.Shape(self) if dim is None else g.cast(g.size(self, dim), DType.INT64)


@aten("_shape_as_tensor", onnx="Shape")
def shape_as_tensor(g: Builder, self: Value) -> Value:
    return g.Shape(self)


@aten("numel", onnx="Size")
def numel(g: Builder, self: Value) -> Value:
    return g.cast(g.count(self), DType.INT64)


@aten(
    "contiguous clone alias lift_fresh resolve_conj resolve_neg conj _conj real positive",
    "self memory_format",
    onnx="Identity",
)
def same(g: Builder, self: Value) -> Value:
    return self


@aten("detach", onnx="Identity")
def detach(g: Builder, self: Value) -> Value:
    return training.stop_gradient(g, self) if self.is_float else self


@aten("Int ScalarImplicit item", onnx="Reshape")
def item(g: Builder, self: Value) -> Value:
    """The exporter keeps a number as a tensor with no axes."""
    return g.reshape(self, [])


@aten("type_as", onnx="Cast")
def type_as(g: Builder, self: Value, other: Value) -> Value:
    return g.cast(self, other.dtype)


@aten(
    "to _to_copy",
    "self dtype non_blocking copy memory_format | self other non_blocking copy memory_format"
    f"| self device dtype non_blocking copy memory_format | self {_OPTIONS} non_blocking copy memory_format",
    onnx="Cast",
)
def to(g: Builder, self: Value, other: Value | None, *, dtype: int | None = None) -> Value:
    return g.cast(self, dtype_of(dtype, self.dtype if other is None else other.dtype))


@aten("copy", "self src non_blocking", onnx="Expand")
def copy(g: Builder, self: Value, src: Value) -> Value:
    return g.Expand(g.cast(src, self.dtype), g.Shape(self))


@aten("fill", onnx="Expand")
def fill(g: Builder, self: Value, value: Value) -> Value:
    return g.full_like(self, value)


@aten("zero", onnx="Expand")
def zero(g: Builder, self: Value) -> Value:
    return g.full_like(self, 0)


def _declare_cast(name: str, dtype: DType) -> None:
    @aten(f"_cast_{name}", "self non_blocking", onnx="Cast")
    def cast(g: Builder, self: Value) -> Value:
        return g.cast(self, dtype)


for _number, _name in enumerate(("Byte", "Char", "Short", "Int", "Long", "Half", "Float", "Double")):
    _declare_cast(_name, dtype_of(_number, DType.FLOAT))


def _declare_fill(name: str, number: int) -> None:
    @aten(name, f"size {_OPTIONS} memory_format", onnx="Expand")
    def filled(g: Builder, size: Value, *, dtype: int | None = None) -> Value:
        return g.full(g.vector([size]), number, dtype_of(dtype, DType.FLOAT))

    @aten(f"{name}_like", f"self {_OPTIONS} memory_format | self memory_format", onnx="Expand")
    def like(g: Builder, self: Value, *, dtype: int | None = None) -> Value:
        return g.full_like(self, number, dtype_of(dtype, self.dtype))

    @aten(f"new_{name}", f"self size {_OPTIONS}", onnx="Expand")
    def new(g: Builder, self: Value, size: Value, *, dtype: int | None = None) -> Value:
        return g.full(g.vector([size]), number, dtype_of(dtype, self.dtype))


_declare_fill("zeros", 0)
_declare_fill("empty", 0)
_declare_fill("ones", 1)


@aten("full", f"size fill_value {_OPTIONS}", onnx="Expand")
def full(g: Builder, size: Value, fill_value: Value, *, dtype: int | None = None) -> Value:
    return g.full(g.vector([size]), fill_value, dtype_of(dtype, result_type(fill_value)))


@aten("full_like", f"self fill_value {_OPTIONS} memory_format | self fill_value memory_format", onnx="Expand")
def full_like(g: Builder, self: Value, fill_value: Value, *, dtype: int | None = None) -> Value:
    return g.full_like(self, fill_value, dtype_of(dtype, self.dtype))


@aten("new_full", f"self size fill_value {_OPTIONS}", onnx="Expand")
def new_full(g: Builder, self: Value, size: Value, fill_value: Value, *, dtype: int | None = None) -> Value:
    return g.full(g.vector([size]), fill_value, dtype_of(dtype, self.dtype))


@aten("scalar_tensor", f"s {_OPTIONS}", onnx="Cast")
def scalar_tensor(g: Builder, s: Value, *, dtype: int | None = None) -> Value:
    return g.cast(s, dtype_of(dtype, DType.FLOAT))


# PyTorch 1.0 had no pin_memory.
_RANGES = ("end", "start end", "start end step")
_RANGE_OVERLOADS = [f"{x} {options}" for options in (_OPTIONS, "dtype layout device") for x in _RANGES]


@aten("arange", "|".join([*_RANGE_OVERLOADS, *_RANGES]), onnx="Range")
def arange(
    g: Builder, start: Value | None, end: Value, step: Value | None, *, dtype: int | None = None
) -> Value:
    bounds = [g.const(0) if start is None else start, end, g.const(1) if step is None else step]
    if not any(x.is_float for x in bounds):
        return g.cast(g.Range(*(g.cast(x, DType.INT64) for x in bounds)), dtype_of(dtype, DType.INT64))
    # Range would add up its steps, and gather their errors.
    first, last, stride = (g.cast(x, DType.DOUBLE) for x in bounds)
    steps = g.Range(0, g.cast(g.Ceil((last - first) / stride), DType.INT64), 1)
    return g.cast(first + g.cast(steps, DType.DOUBLE) * stride, dtype_of(dtype, DType.FLOAT))


@aten("_dim_arange", onnx="Range")
def dim_arange(g: Builder, like: Value, *, dim: int) -> Value:
    return g.Range(0, g.size(like, dim), 1)


@aten("linspace", f"start end steps {_OPTIONS}", onnx="Range")
def linspace(g: Builder, start: Value, end: Value, steps: Value, *, dtype: int | None = None) -> Value:
    first, last, count = (g.cast(x, DType.DOUBLE) for x in (start, end, steps))
    places = g.cast(g.Range(0, g.cast(steps, DType.INT64), 1), DType.DOUBLE)
    return g.cast(first + places * (last - first) / g.Max(count - 1, 1), dtype_of(dtype, DType.FLOAT))


def _declare_window(name: str, *terms: float) -> None:
    @aten(name, f"window_length {_OPTIONS} | window_length periodic {_OPTIONS}", onnx="Range, Cos")
    def window(g: Builder, window_length: Value, *, periodic: bool = True, dtype: int | None = None) -> Value:
        length = g.cast(window_length, DType.DOUBLE)
        turns = g.Range(g.const(0, DType.DOUBLE), length, 1) / (length - int(not periodic))
        angles = g.cast(
            g.unsqueeze(turns, [1]) * (2 * np.pi * np.arange(len(terms))), dtype_of(dtype, DType.FLOAT)
        )
        return g.Where(g.Equal(length, 1), 1, g.sum(g.Cos(angles) * list(terms), [1]))


_declare_window("hann_window", 0.5, -0.5)
_declare_window("hamming_window", 0.54, -0.46)
_declare_window("blackman_window", 0.42, -0.5, 0.08)


@aten("eye", f"n {_OPTIONS} | n m {_OPTIONS} | n dtype layout device", onnx="Range, Equal")
def eye(g: Builder, n: Value, m: Value | None, *, dtype: int | None = None) -> Value:
    rows, columns = g.Range(0, n, 1), g.Range(0, n if m is None else m, 1)
    return g.cast(g.Equal(g.unsqueeze(rows, [1]), columns), dtype_of(dtype, DType.FLOAT))


@aten("one_hot", onnx="Range, Equal")
def one_hot(g: Builder, self: Value, *, num_classes: int = -1) -> Value:
    count = g.max(self) + 1 if num_classes == -1 else num_classes
    labels = checks.in_range(g, self, count, "a class")
    return g.cast(g.Equal(g.unsqueeze(labels, [-1]), g.Range(0, count, 1)), DType.INT64)


@aten("bucketize", onnx="Greater, ReduceSum")
def bucketize(
    g: Builder, self: Value, boundaries: Value, *, out_int32: bool = False, right: bool = False
) -> Value:
    x, edges = promoted(g, g.unsqueeze(self, [-1]), boundaries)
    passed = ~(x < edges if right else x <= edges)
    return g.cast(g.sum(g.cast(passed, DType.INT64), [-1]), DType.INT32 if out_int32 else DType.INT64)


@aten("searchsorted", onnx="Greater, ReduceSum")
def searchsorted(
    g: Builder,
    sorted_sequence: Value,
    self: Value,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: Literal["left", "right"] | None = None,
    sorter: None = None,
) -> Value:
    edges = sorted_sequence if sorted_sequence.rank == 1 else g.unsqueeze(sorted_sequence, [-2])
    return bucketize(g, self, edges, out_int32=out_int32, right=right or side == "right")


def _declare_random(name: str, op_type: str) -> None:
    def drawn(g: Builder, shape: Value, dtype: DType) -> Value:
        return g.op(op_type, g.full(shape, 0, dtype))

    @aten(name, f"size {_OPTIONS}", onnx=op_type)
    def random(g: Builder, size: Value, *, dtype: int | None = None) -> Value:
        """The distribution is PyTorch's, and the numbers are the runtime's own."""
        return drawn(g, g.vector([size]), dtype_of(dtype, DType.FLOAT))

    @aten(f"{name}_like", f"self {_OPTIONS} memory_format | self memory_format", onnx=op_type)
    def like(g: Builder, self: Value, *, dtype: int | None = None) -> Value:
        """The distribution is PyTorch's, and the numbers are the runtime's own."""
        return drawn(g, g.Shape(self), dtype_of(dtype, self.dtype))


_declare_random("rand", "RandomUniformLike")
_declare_random("randn", "RandomNormalLike")
