"""Conversions between floats and integers. A quantised tensor travels with its least and greatest value."""

from __future__ import annotations

from typing import Literal

from opregistry.errors import Error
from opregistry.formats.mxnet.framework import mxnet
from opregistry.formats.mxnet.lowerings.layers import embedding
from opregistry.graph import Builder, DType, Value

_OUTPUTS = ["output", "min_output", "max_output"]
_STEPS = {DType.INT8: 127, DType.INT32: 2**31 - 1}


def _reach(g: Builder, low: Value, high: Value) -> Value:
    return g.Max(g.Abs(low), g.Abs(high))


def _range(g: Builder, x: Value, low: float | None, high: float | None) -> list[Value]:
    """The calibrated one, or else the data's own."""
    if low is None or high is None:
        return [g.reshape(each, [1]) for each in (g.min(x), g.max(x))]
    return [g.const([low], DType.FLOAT), g.const([high], DType.FLOAT)]


@mxnet.op("_contrib_quantize", onnx="Mul, Floor, Cast", torch="torch.quantize_per_tensor", outputs=_OUTPUTS)
def quantize(
    g: Builder,
    data: Value,
    min_range: Value,
    max_range: Value,
    *,
    out_type: Literal["int8", "uint8"] = "uint8",
) -> list[Value]:
    """uint8 spans the range, and int8 is symmetric about 0. Halves go away from zero."""
    if out_type == "uint8":
        levels = g.Floor((data - min_range) * (255 / (max_range - min_range)) + 0.5)
        return [g.cast(g.Clip(levels, 0, 255), DType.UINT8), min_range, max_range]
    reach = _reach(g, min_range, max_range)
    levels = g.Sign(data) * g.Floor(g.Min(g.Abs(data) * (127 / reach) + 0.5, 127))
    return [g.cast(levels, DType.INT8), -reach, reach]


@mxnet.op(
    "_contrib_quantize_v2", onnx="Mul, Floor, Cast", torch="torch.quantize_per_tensor", outputs=_OUTPUTS
)
def quantize_v2(
    g: Builder,
    data: Value,
    *,
    out_type: Literal["auto", "int8", "uint8"] = "int8",
    min_calib_range: float | None = None,
    max_calib_range: float | None = None,
) -> list[Value]:
    """With no calibrated range it takes the data's own. auto is uint8 for a calibrated range above 0."""
    calibrated = min_calib_range is not None and max_calib_range is not None
    if not data.is_float:
        natural = (0, 255) if data.dtype == DType.UINT8 else (-127, 127)
        return [data, *_range(g, data, *((min_calib_range, max_calib_range) if calibrated else natural))]
    if out_type == "auto":
        out_type = "uint8" if calibrated and (min_calib_range or 0) >= 0 else "int8"
    return quantize(g, data, *_range(g, data, min_calib_range, max_calib_range), out_type=out_type)


@mxnet.op("_contrib_dequantize", onnx="Cast, Mul", torch="torch.dequantize")
def dequantize(
    g: Builder, data: Value, min_range: Value, max_range: Value, *, out_type: Literal["float32"] = "float32"
) -> Value:
    """uint8 spans the range, and int8 is symmetric about 0."""
    if data.dtype == DType.UINT8:
        return g.cast(data, DType.FLOAT) * ((max_range - min_range) / 255) + min_range
    if data.dtype not in _STEPS:
        raise Error(f"it takes int8, uint8 or int32, got {data}")
    return g.cast(data, DType.FLOAT) * (_reach(g, min_range, max_range) / float(_STEPS[data.dtype]))


@mxnet.op("_contrib_requantize", onnx="Cast, Mul, Floor", torch="torch.quantize_per_tensor", outputs=_OUTPUTS)
def requantize(
    g: Builder,
    data: Value,
    min_range: Value,
    max_range: Value,
    *,
    out_type: Literal["int8"] = "int8",
    min_calib_range: float | None = None,
    max_calib_range: float | None = None,
) -> list[Value]:
    """From int32 to int8."""
    real = dequantize(g, data, min_range, max_range)
    return quantize(g, real, *_range(g, real, min_calib_range, max_calib_range), out_type=out_type)


@mxnet.op("_contrib_quantized_flatten", onnx="Flatten", torch="torch.flatten", outputs=_OUTPUTS)
def flatten(g: Builder, data: Value, min_data: Value, max_data: Value) -> list[Value]:
    return [g.flatten(data), min_data, max_data]


@mxnet.op(
    "_contrib_quantized_embedding",
    onnx="Clip, Gather",
    torch="torch.nn.Embedding",
    outputs=_OUTPUTS,
    ignore=["dtype", "sparse_grad"],
)
def quantized_embedding(
    g: Builder,
    data: Value,
    weight: Value,
    min_weight: Value,
    max_weight: Value,
    *,
    input_dim: int,
    output_dim: int,
) -> list[Value]:
    return [embedding(g, data, weight, input_dim=input_dim, output_dim=output_dim), min_weight, max_weight]
