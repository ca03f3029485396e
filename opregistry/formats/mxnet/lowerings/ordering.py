"""Sorting, and finding extremes. Outside NumPy mode the indices are floats."""

from __future__ import annotations

import math
from typing import Literal

from opregistry.errors import Error
from opregistry.formats.mxnet.conventions import (
    DTypeName,
    along_or_raveled,
    as_numbers,
    at_least_1d,
    dtype_of,
)
from opregistry.formats.mxnet.framework import mxnet
from opregistry.graph import Builder, DType, Size, Value


def _declare_search(name: str, op_type: str) -> None:
    @mxnet.op(f"_npi_{name}", onnx=op_type, torch=f"torch.{name}")
    def in_numpy_mode(g: Builder, data: Value, *, axis: int | None = None, keepdims: bool = False) -> Value:
        x, along = along_or_raveled(g, data, axis if data.rank else None)
        if x.is_float and g.target.runtime == "onnx":
            # The first NaN wins, as in PyTorch. ONNX runtimes pass it over.
            x = g.Where(g.IsNaN(x), math.inf if name == "argmax" else -math.inf, x)
        found = g.op(op_type, as_numbers(g, x), axis=along, keepdims=keepdims)
        return (
            g.reshape(found, [1] * data.rank) if keepdims and not (data.rank and axis is not None) else found
        )

    @mxnet.op(name, onnx=f"{op_type}, Cast", torch=f"torch.{name}")
    def lowering(g: Builder, data: Value, *, axis: int | None = None, keepdims: bool = False) -> Value:
        """The index has the input's dtype. Of equal elements the first is found."""
        return g.cast(at_least_1d(g, in_numpy_mode(g, data, axis=axis, keepdims=keepdims)), data.dtype)


_declare_search("argmax", "ArgMax")
_declare_search("argmin", "ArgMin")


@mxnet.op("argmax_channel", onnx="ArgMax, Cast", torch="torch.argmax")
def argmax_channel(g: Builder, data: Value) -> Value:
    return g.cast(g.ArgMax(data, axis=1, keepdims=0), data.dtype)


def first_in_order(g: Builder, x: Value, axis: int, count: Size | None, ascending: bool) -> list[Value]:
    """The values and their indices. None takes the whole axis."""
    k = g.vector([g.size(x, axis) if count is None else count])
    return g.ops("TopK", 2, x, k, axis=axis, largest=0 if ascending else None)


@mxnet.op("topk", onnx="TopK", torch="torch.topk")
def topk(
    g: Builder,
    data: Value,
    *,
    axis: int | None = -1,
    k: int = 1,
    ret_typ: Literal["indices", "value", "both", "mask"] = "indices",
    is_ascend: bool = False,
    dtype: DTypeName = "float32",
) -> list[Value]:
    """It gives float indices by default, and `both` is values, then indices. A k below 1 takes all."""
    x, along = along_or_raveled(g, data, axis)
    if isinstance(size := x.shape[along], int) and k > size:
        raise Error(f"k={k} exceeds the size of {x}")
    values, indices = first_in_order(g, x, along, k if k > 0 else None, is_ascend)
    if ret_typ == "mask":
        mask = g.ScatterElements(g.full_like(x, 0), indices, g.full_like(values, 1), axis=along)
        return [g.reshape(mask, g.Shape(data))]
    indices = g.cast(indices, dtype_of(dtype))
    return {"indices": [indices], "value": [values], "both": [values, indices]}[ret_typ]


@mxnet.op("sort", onnx="TopK", torch="torch.sort")
def sort(g: Builder, data: Value, *, axis: int | None = -1, is_ascend: bool = True) -> Value:
    return topk(g, data, axis=axis, k=0, ret_typ="value", is_ascend=is_ascend)[0]


@mxnet.op("argsort", onnx="TopK", torch="torch.argsort")
def argsort(
    g: Builder, data: Value, *, axis: int | None = -1, is_ascend: bool = True, dtype: DTypeName = "float32"
) -> Value:
    """The indices are floats by default."""
    return topk(g, data, axis=axis, k=0, is_ascend=is_ascend, dtype=dtype)[0]


@mxnet.op("_npi_unique", onnx="Unique", torch="torch.unique")
def unique(
    g: Builder,
    data: Value,
    *,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
) -> list[Value]:
    x, along = along_or_raveled(g, data, axis)
    keys = g.widened(x) if x.is_float else g.cast(x, DType.INT64)  # the types that onnxruntime takes
    _, *extras = g.ops("Unique", 4, keys, axis=None if axis is None else along)
    wanted = (return_index, return_inverse, return_counts)
    chosen = [
        g.cast(g.reshape(each, [-1]), DType.INT64) for each, on in zip(extras, wanted, strict=True) if on
    ]
    return [g.Gather(x, g.reshape(extras[0], [-1]), axis=along), *chosen]
