"""Operators that read a tensor's memory: as another type, through strides in bytes, or to hash it."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from opregistry.errors import Error, UnsupportedError
from opregistry.formats.paddle import lod
from opregistry.formats.paddle.common import in_range, indices
from opregistry.formats.paddle.framework import op
from opregistry.formats.paddle.lowerings.windows import as_strided, strided_places
from opregistry.formats.paddle.operands import Scalar
from opregistry.graph import Builder, DType, Ints, Value, checks, training
from opregistry.io import limits

# The five primes of xxHash64.
_PRIMES = (0x9E3779B185EBCA87, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9, 0x85EBCA77C2B2AE63, 0x27D4EB2F165667C5)


def _signed(number: int) -> int:
    return (number + 2**63) % 2**64 - 2**63


def _float_format(dtype: DType) -> Any:
    if dtype not in (DType.FLOAT16, DType.FLOAT, DType.DOUBLE):
        raise UnsupportedError(f"the type {dtype.name.lower()} is not supported")
    return np.finfo(dtype.numpy())


def _bits(g: Builder, x: Value) -> Value:
    """As int64. Arithmetic cannot tell one NaN from another, so any is an error."""
    if not x.is_float:
        return g.cast(x, DType.INT64)
    info, wide = _float_format(x.dtype), g.cast(training.stop_gradient(g, x), DType.DOUBLE)
    wide = checks.require(g, wide, ~g.IsNaN(wide), "the bits of a NaN cannot be read")
    size, two = g.Min(g.Abs(wide), float(info.max)), g.const(2, DType.DOUBLE)
    normal = g.Max(size, float(info.tiny))
    exponent = g.Min(g.Round(g.Log(normal) / math.log(2)), info.maxexp - 1)
    exponent = exponent - g.cast(two**exponent > normal, DType.DOUBLE)
    digits, scale = (g.cast(each, DType.INT64) for each in (size / two**exponent * 2.0**info.nmant, exponent))
    magnitude: Value = (
        (scale - info.minexp) * 2**info.nmant + digits + g.cast(g.Abs(wide) > size, DType.INT64)
    )
    return magnitude + g.cast((wide < 0) | (1 / wide < 0), DType.INT64) * -(1 << int(info.bits) - 1)


def _from_bits(g: Builder, bits: Value, dtype: DType) -> Value:
    if not dtype.is_floating_point():
        return g.cast(bits, dtype)
    info = _float_format(dtype)
    fraction = bits % 2**info.nmant
    high = (bits - fraction) / 2**info.nmant % 2 ** (info.nexp + 1)
    exponent, fraction = (g.cast(each, DType.DOUBLE) for each in (high % 2**info.nexp, fraction))
    scale = g.const(2, DType.DOUBLE) ** (g.Max(exponent, 1) + (info.minexp - 1))
    size = (fraction / 2.0**info.nmant + g.Min(exponent, 1)) * scale
    size = g.Where(g.Equal(exponent, 2**info.nexp - 1) & (fraction > 0), math.nan, size)
    return g.cast(size * g.cast(1 - high // 2**info.nexp * 2, DType.DOUBLE), dtype)


def _bytes(g: Builder, x: Value) -> Value:
    """Those of the last axis, low ones first, as int64."""
    if x.inner.const_value is not None and not g.differentiable:
        return g.cast(g.const(np.ascontiguousarray(g.static_value(x)).view(np.uint8)), DType.INT64)
    bits, units = g.unsqueeze(_bits(g, x), [-1]), g.const(256 ** np.arange(int(x.dtype.itemsize)))
    each = (bits - bits % units) / units % 256
    return g.reshape(each, [*g.sizes(x)[:-1], g.count(each, [-2, -1])])


def _words(g: Builder, of_bytes: Value, width: int) -> Value:
    *rest, count = g.sizes(of_bytes)
    # The bytes are added one by one, as onnxruntime's ReduceSum may round large integers.
    return sum(
        (
            g.Gather(g.reshape(of_bytes, [*rest, count // width, width]), i, axis=-1) * 256**i
            for i in range(width)
        ),
        g.const(0),
    )


@op("view_dtype", "view_dtype", onnx="Mod, Div, Pow", torch="Tensor.view")
def view_dtype(g: Builder, input: Value, *, dtype: DType) -> Value:
    """The last axis grows or shrinks. The bits of a NaN cannot be read, and are not kept."""
    if not input.rank:
        raise Error("it needs a tensor that has an axis")
    return _from_bits(g, _words(g, _bytes(g, input), int(dtype.itemsize)), dtype)


@op("lookup_table_dequant", "lookup_table_dequant", onnx="Gather, Mul, Add", torch="none")
def lookup_table_dequant(g: Builder, w: Value, ids: Value, *, padding_idx: int = -1) -> Value:
    """A row is its least and its greatest value, and then bytes, four to each float."""
    rows = g.squeeze(ids, [-1])
    rows = in_range(
        g, g.Where(g.Equal(rows, padding_idx), 0, rows) if padding_idx != -1 else rows, g.size(w, 0), "an id"
    )
    low, high = g.split(g.Gather(g.slice(training.stop_gradient(g, w), 1, 0, 2), rows), 2, -1)
    levels = g.cast(g.Gather(g.slice(_bytes(g, w), 1, 8), rows), w.dtype)
    found = g.Where(g.Equal(ids, padding_idx), 0, (high - low) / 256 * levels + low)
    return lod.with_lengths(found, lod.lengths_of(ids))


def _shifted(g: Builder, x: Value, places: int) -> Value:
    """To the right, as if it had no sign."""
    if places == 63:
        return g.cast(x < 0, DType.INT64)
    return (x - x % (1 << places)) / (1 << places) % (1 << 64 - places)


def _xxhash(g: Builder, data: Value, seeds: Value) -> Value:
    """Of each row of bytes, with each seed. Products of int64 wrap around."""
    p1, p2, p3, p4, p5 = map(_signed, _PRIMES)
    size = g.static_size(data, 1)

    def word(start: int, width: int = 8) -> Value:
        return _words(g, g.slice(data, 1, start, start + width), width)

    def xor(a: Value, b: Value) -> Any:
        return g.apply("paddle::bitwise_xor", a, b)

    def turned(x: Value, places: int) -> Value:
        return x * (1 << places) + _shifted(g, x, 64 - places)

    def mixed(total: Value | int, lane: Value) -> Value:
        return turned(lane * p2 + total, 31) * p1

    total = seeds + p5
    if size >= 32:
        lanes = [seeds + _signed(start) for start in (p1 + p2, p2, 0, -p1)]
        for at in limits.steps(0, size // 32 * 4):
            lanes[at % 4] = mixed(lanes[at % 4], word(8 * at))
        total = sum(map(turned, lanes[1:], (7, 12, 18)), turned(lanes[0], 1))
        for lane in lanes:
            total = xor(total, mixed(0, lane)) * p1 + p4
    total = total + size
    for at in range(size // 32 * 32, size - 7, 8):
        total = turned(xor(total, mixed(0, word(at))), 27) * p1 + p4
    if size % 8:
        total = turned(xor(total, word(size - 4, 4) * p1), 23) * p2 + p3
    for places, factor in ((33, p2), (29, p3), (32, 1)):
        total = xor(total, _shifted(g, total, places)) * factor
    return total


@op(
    "hash",
    "hash",
    onnx="Mul, Mod, Xor",
    torch="none",
    ignore=["runtime_shape", "ALL_KERNELS_MUST_COMPUTE_RUNTIME_SHAPE"],
)
def hash_(g: Builder, x: Value, *, num_hash: int = 1, mod_by: int = 100000) -> Value:
    """The xxHash64 of each row, with the seeds 0 to num_hash - 1."""
    if x.rank != 2 or x.dtype not in (DType.INT32, DType.INT64) or not 0 < mod_by < 2**61:
        raise Error(f"it needs a matrix of int32 or int64 and a positive mod_by, got {x} and {mod_by}")
    g.static_size(x, 1)
    hashes = _xxhash(g, _bytes(g, x), indices(g, num_hash))
    rest = (_shifted(g, hashes, 2) % mod_by * 4 + hashes % 4) % mod_by
    return lod.with_lengths(g.unsqueeze(g.cast(rest, x.dtype), [2]), lod.lengths_of(x))


@op("set", "set", onnx="Gather", torch="Tensor.set_")
def set_(
    g: Builder, x: Value, source: Value, *, dims: Ints = (), stride: Ints = (), offset: int = 0
) -> Value:
    """A strided view of the source. The offset counts bytes."""
    return as_strided(g, training.stop_gradient(g, source), dims=dims, stride=stride, offset=offset)


def _indexed_places(
    g: Builder, x: Value, index: list[Value], view: tuple[Ints, Ints, int], dims: Ints, strides: Ints
) -> Value:
    """`dims` has the indexed sizes, the indices' shape and their strides, with -1 between the three."""
    count, unit = len(index), int(x.dtype.itemsize)
    rank = (len(dims) - count - 2) // 2
    if len(strides) < count or dims[count :: rank + 1] != (-1, -1):
        raise Error(f"index_dims {list(dims)} and its strides do not describe {count} indices")
    within = strided_places(g, dims[count + 1 : count + 1 + rank], dims[count + 2 + rank :], 0)
    places = strided_places(g, view[0], view[1], view[2] // unit)
    for each, size, stride in zip(index, dims, strides, strict=False):
        places = places + g.Gather(g.reshape(each, [-1]), within) % size * (stride // unit)
    return places


@op("index_elementwise_get", "index_elementwise_get", onnx="Gather", torch="x[index]", ignore=["is_combined"])
def index_elementwise_get(
    g: Builder,
    x: Value,
    index: list[Value],
    *,
    input_dims: Ints,
    input_strides: Ints,
    index_dims: Ints,
    index_stride: Ints,
    slice_offset: int = 0,
    accumulate: bool = True,
) -> Value:
    """What eager indexing by tensors becomes. The index's strides and the offset count bytes."""
    if not accumulate and g.differentiable:
        raise UnsupportedError("accumulate=False is not supported in PyTorch")
    places = _indexed_places(g, x, index, (input_dims, input_strides, slice_offset), index_dims, index_stride)
    return g.Gather(g.reshape(x, [-1]), places)


_PUT = "index_elementwise_put, index_elementwise_put_with_tensor value=tensor"


@op(_PUT, _PUT, onnx="ScatterElements", torch="x[index] = value")
def index_elementwise_put(
    g: Builder,
    x: Value,
    index: list[Value],
    tensor: Value | None,
    *,
    value: Scalar = 0,
    input_dims: Ints,
    input_strides: Ints,
    index_dims: Ints,
    index_strides: Ints,
    slice_offset: int = 0,
) -> Value:
    """What eager assignment by tensors becomes. The index's strides and the offset count bytes."""
    places = _indexed_places(
        g, x, index, (input_dims, input_strides, slice_offset), index_dims, index_strides
    )
    values = g.Expand(g.cast(value if tensor is None else tensor, x.dtype), g.Shape(places))
    return g.reshape(g.ScatterElements(*(g.reshape(each, [-1]) for each in (x, places, values))), g.Shape(x))
