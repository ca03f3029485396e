"""Operators that make a tensor from their arguments."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, TypedDict, Unpack

import numpy as np

from opregistry.core.arrays import text_array
from opregistry.errors import Error
from opregistry.formats.caffe2.dtypes import dtype_of
from opregistry.formats.caffe2.framework import caffe2
from opregistry.formats.caffe2.lowerings.common import counting, int64, scalar
from opregistry.graph import Builder, DType, Ints, Size, Value

# The fills that hold their values, and the type of each.
GIVEN = {
    "GivenTensorFill": "float",
    "GivenTensorDoubleFill": "double",
    "GivenTensorBoolFill": "bool",
    "GivenTensorInt16Fill": "int16",
    "GivenTensorIntFill": "int32",
    "GivenTensorInt64Fill": "int64",
    "GivenTensorByteStringToUInt8Fill": "uint8",
    "Int8GivenTensorFill": "uint8",
    "Int8GivenIntTensorFill": "int32",
}


class Extent(TypedDict, total=False):
    shape: Ints
    extra_shape: Ints
    input_as_shape: bool


def given_array(values: Any, dtype: np.dtype, shape: Ints) -> np.ndarray:
    if isinstance(values, list | tuple) and len(values) == 1 and isinstance(values[0], bytes | str):
        [values] = values
    if isinstance(values, bytes | str):
        contents = values.encode("utf-8", "surrogateescape") if isinstance(values, str) else values
        values = np.frombuffer(contents, np.uint8)
    array = np.asarray(values)
    if array.dtype.kind not in "biuf" or array.size != math.prod(shape) or min(shape, default=0) < 0:
        raise Error(f"its {array.size} values are not the numbers of a tensor of shape {list(shape)}")
    return array.astype(dtype, copy=False).reshape(shape)


def given_strings(values: Any, shape: Ints) -> np.ndarray:
    listed = values if isinstance(values, list | tuple) else [values]
    if len(listed) != math.prod(shape) or not all(isinstance(each, bytes | str) for each in listed):
        raise Error(f"its {len(listed)} values are not the strings of a tensor of shape {list(shape)}")
    return text_array(listed, "one of its values").reshape(shape)


def fill_dtype(value: Any, dtype: int | None) -> np.dtype:
    if not isinstance(value, int | float | None):
        raise Error(f"value must be a number, got {value!r}")
    return dtype_of(dtype if dtype is not None else "int64" if isinstance(value, int) else "float")


def _sizes(g: Builder, like: Value | None, extent: Mapping[str, Any]) -> list[Size]:
    if min(*extent.get("shape", ()), *extent.get("extra_shape", ()), 0, 0) < 0:
        raise Error("a size is negative")
    if like is None:
        return list(extent.get("shape", ()))
    if extent.get("shape"):
        raise Error("it cannot take both the argument shape and an input")
    if extent.get("input_as_shape"):
        sizes: list[Size] = [g.Gather(int64(g, like), axis) for axis in range(g.static_size(like, 0))]
    else:
        sizes = g.sizes(like)
    return [*sizes, *extent.get("extra_shape", ())]


def given_shape(g: Builder, like: Value | None, extent: Mapping[str, Any]) -> Ints:
    return g.static_ints(g.vector(_sizes(g, like, extent)))


def _declare_given(name: str, own_type: str) -> None:
    @caffe2.op(name, onnx="Constant", torch="torch.tensor", ignore=["Y_scale", "Y_zero_point"])
    def given(
        g: Builder,
        like: Value | None,
        *,
        values: Any = (),
        dtype: int | None = None,
        **extent: Unpack[Extent],
    ) -> Value:
        kind = dtype_of(dtype if dtype is not None and name == "GivenTensorFill" else own_type)
        return g.const(given_array(values, kind, given_shape(g, like, extent)))


for _name, _type in GIVEN.items():
    _declare_given(_name, _type)


@caffe2.op("ConstantFill", onnx="ConstantOfShape", torch="torch.full")
def constant_fill(
    g: Builder,
    like: Value | None,
    value_tensor: Value | None,
    *,
    value: Any = None,
    dtype: int | None = None,
    **extent: Unpack[Extent],
) -> Value:
    """Without dtype, a value that is an integer makes int64. The input's own type never counts."""
    kind = DType.from_numpy(fill_dtype(value, dtype))
    fill = g.const(np.array(value or 0), kind) if value_tensor is None else scalar(g, value_tensor)
    return g.full(_sizes(g, like, extent), fill, kind)


@caffe2.op("Float16ConstantFill", onnx="ConstantOfShape", torch="torch.full")
def float16_constant_fill(g: Builder, *, shape: Ints = (), value: float = 0.0) -> Value:
    return g.full(_sizes(g, None, {"shape": shape}), value, DType.FLOAT16)


@caffe2.op("DiagonalFill", onnx="EyeLike", torch="torch.Tensor.fill_diagonal_")
def diagonal_fill(
    g: Builder, like: Value | None, *, value: Any = None, dtype: int | None = None, **extent: Unpack[Extent]
) -> Value:
    """In a tall matrix the diagonal wraps round."""
    kind, sizes = DType.from_numpy(fill_dtype(value, dtype)), _sizes(g, like, extent)
    if len(sizes) < 2:
        raise Error("it needs at least two axes")
    step = sum((sizes[1] ** power for power in range(2, len(sizes))), sizes[1] + 1)
    on_diagonal = g.Equal(counting(g, math.prod(sizes)) % step, 0)
    return g.reshape(g.cast(g.cast(on_diagonal, DType.DOUBLE) * np.float64(value or 0), kind), sizes)


@caffe2.op("RangeFill", onnx="Range", torch="torch.arange")
def range_fill(g: Builder, like: Value | None, **extent: Unpack[Extent]) -> Value:
    sizes = _sizes(g, like, extent)
    return g.reshape(g.cast(counting(g, math.prod(sizes)), DType.FLOAT), sizes)


@caffe2.op("Range", onnx="Range", torch="torch.arange")
def range_(g: Builder, start: Value, stop: Value | None, step: Value | None) -> Value:
    """One input is the stop."""
    first, last = (g.const(0, start.dtype), start) if stop is None else (start, stop)
    return g.Range(scalar(g, first), scalar(g, last), 1 if step is None else scalar(g, step))
