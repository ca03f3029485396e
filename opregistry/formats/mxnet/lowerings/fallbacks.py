"""The NumPy functions that MXNet itself wrote in Python, and saved as Custom nodes."""

from __future__ import annotations

import math
from typing import Literal

from opregistry.errors import Error
from opregistry.formats.mxnet.conventions import DTypeName, dtype_of, raveled
from opregistry.formats.mxnet.framework import mxnet
from opregistry.graph import Builder, DType, Ints, Value, checks, training


@mxnet.op("Custom.resize_fallback", onnx="Mod, Gather", torch="torch.Tensor.repeat")
def resize(g: Builder, a: Value, *, new_shape: Ints) -> Value:
    """np.resize, which repeats the elements until they fill the shape. It has no gradient."""
    if min(new_shape, default=0) < 0:
        raise Error(f"new_shape must not be negative, got {new_shape}")
    elements = raveled(g, training.stop_gradient(g, a))
    places = g.Range(0, math.prod(new_shape), 1) % g.Max(g.cast(g.size(elements, 0), DType.INT64), 1)
    # An empty tensor gives zeros.
    return g.reshape(g.Gather(g.concat([elements, g.const([0], a.dtype)], 0), places), new_shape)


@mxnet.op("Custom.unravel_index_fallback", onnx="Div, Mod", torch="torch.unravel_index")
def unravel_index(g: Builder, indices: Value, *, shape: Ints) -> Value:
    """np.unravel_index, with the coordinates stacked along a first axis."""
    if indices.is_float or min(shape, default=0) < 1:
        raise Error(f"it takes integers and positive sizes, got {indices} and {shape}")
    flat = checks.in_range(g, g.cast(indices, DType.INT64), math.prod(shape))
    coordinates = [flat // math.prod(shape[axis + 1 :]) % size for axis, size in enumerate(shape)]
    return g.cast(g.stack(coordinates, 0), indices.dtype)


@mxnet.op(
    "Custom.empty_like_fallback",
    onnx="Expand",
    torch="torch.empty_like",
    ignore=["order", "subok", "shape"],
)
def empty_like(g: Builder, prototype: Value, *, dtype: DTypeName | Literal["bool_"] | None = None) -> Value:
    """It gives zeros, where MXNet left the memory as it was."""
    name = "bool" if dtype == "bool_" else dtype
    return g.full_like(prototype, 0, dtype_of(name) if name else None)
