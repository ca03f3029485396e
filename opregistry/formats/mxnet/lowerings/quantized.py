"""The int8 operators. MXNet 1.9.1 runs them on a CPU through oneDNN alone, whose rules these are."""

from __future__ import annotations

import math
from typing import Literal, Unpack

from opregistry.errors import Error, UnsupportedError
from opregistry.formats.mxnet.conventions import require_rank
from opregistry.formats.mxnet.framework import mxnet
from opregistry.formats.mxnet.lowerings import levels
from opregistry.formats.mxnet.lowerings.layers import embedding
from opregistry.formats.mxnet.lowerings.levels import Calibration, OutType, Quantized
from opregistry.formats.mxnet.lowerings.pooling import pool
from opregistry.graph import Builder, DType, Ints, Value

_RANGED = ["output", "min_output", "max_output"]
_ROUNDING = "Mul, Round, Clip, Cast"
_TORCH = "torch.ao.nn.quantized"


def _quantized(g: Builder, data: Value, bounds: levels.Bounds, dtype: DType, top: float) -> list[Value]:
    reach = levels.reach(g, bounds)
    output = levels.stored(g, data * levels.quotient(g, top, reach), dtype)
    return [output, *(bounds if dtype == DType.UINT8 else levels.symmetric(g, reach))]


@mxnet.op("_contrib_quantize", onnx=_ROUNDING, torch="torch.quantize_per_tensor", outputs=_RANGED)
def quantize(
    g: Builder,
    data: Value,
    min_range: Value,
    max_range: Value,
    *,
    out_type: Literal["int8", "uint8"] = "uint8",
) -> list[Value]:
    """Level 0 is 0 whatever the minimum, as with oneDNN. The end of the range is level 127 or 255."""
    dtype = levels.chosen_type(out_type, {})
    return _quantized(g, data, (min_range, max_range), dtype, levels.top_level(dtype) - 0.5)


@mxnet.op("_contrib_quantize_v2", onnx=_ROUNDING, torch="torch.quantize_per_tensor", outputs=_RANGED)
def quantize_v2(
    g: Builder, data: Value, *, out_type: OutType = "int8", **calibration: Unpack[Calibration]
) -> list[Value]:
    """The end of the range is level 127.5 or 255.5, as with oneDNN. Integers pass through."""
    dtype, bounds = levels.chosen_type(out_type, calibration), levels.calibrated(g, calibration)
    if not data.is_float:
        if data.dtype != dtype:
            raise UnsupportedError(f"out_type={out_type} does not fit {data}")
        top = g.const([levels.top_level(dtype)], DType.FLOAT)
        return [data, *(bounds or (-top if dtype == DType.INT8 else top * 0, top))]
    bounds = bounds or (g.reshape(g.min(data), [1]), g.reshape(g.max(data), [1]))
    return _quantized(g, data, bounds, dtype, levels.top_level(dtype))


@mxnet.op("_contrib_dequantize", onnx="Cast, Mul", torch="torch.dequantize")
def dequantize(
    g: Builder, data: Value, min_range: Value, max_range: Value, *, out_type: Literal["float32"] = "float32"
) -> Value:
    """Level 0 is 0, and the end of the range is level 127.5 or 255.5, as with oneDNN."""
    x = Quantized(g, data, (min_range, max_range))
    return x.levels * (x.reach / levels.top_level(data.dtype))


@mxnet.op("_contrib_requantize", onnx=_ROUNDING, torch="torch.quantize_per_tensor", outputs=_RANGED)
def requantize(
    g: Builder,
    data: Value,
    min_range: Value,
    max_range: Value,
    *,
    out_type: OutType = "int8",
    **calibration: Unpack[Calibration],
) -> list[Value]:
    """The end of the new range is level 127 or 255."""
    if data.dtype != DType.INT32:
        raise Error(f"it takes int32, got {data}")
    x, dtype = Quantized(g, data, (min_range, max_range)), levels.chosen_type(out_type, calibration)
    bounds = levels.calibrated(g, calibration)
    reach = levels.reach(g, bounds) if bounds else g.max(g.Abs(x.levels)) * x.reach / levels.LARGEST_INT32
    scale = x.reach / levels.LARGEST_INT32 * ((levels.top_level(dtype) - 0.5) / reach)
    low, high = levels.symmetric(g, reach)
    return [levels.stored(g, x.levels * scale, dtype), low if dtype == DType.INT8 else high * 0, high]


@mxnet.op("_contrib_quantized_act", onnx="Relu", torch="torch.relu", outputs=_RANGED)
def quantized_relu(
    g: Builder, data: Value, min_data: Value, max_data: Value, *, act_type: Literal["relu"]
) -> list[Value]:
    if data.dtype != DType.INT8:
        raise UnsupportedError(f"it needs int8, since MXNet labels its result so; got {data}")
    return [g.cast(g.Relu(g.cast(data, DType.FLOAT)), data.dtype), min_data, max_data]


@mxnet.op("_contrib_quantized_flatten", onnx="Flatten", torch="torch.flatten", outputs=_RANGED)
def quantized_flatten(g: Builder, data: Value, min_data: Value, max_data: Value) -> list[Value]:
    return [g.flatten(data), min_data, max_data]


@mxnet.op(
    "_contrib_quantized_embedding",
    onnx="Clip, Gather",
    torch=_TORCH,
    outputs=_RANGED,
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


@mxnet.op(
    "_contrib_quantized_pooling",
    onnx="MaxPool, AveragePool, Round",
    torch=_TORCH,
    outputs=_RANGED,
    ignore=["p_value"],
)
def quantized_pooling(
    g: Builder,
    data: Value,
    min_data: Value,
    max_data: Value,
    *,
    kernel: Ints = (),
    pool_type: Literal["max", "avg"] = "max",
    global_pool: bool = False,
    pooling_convention: Literal["valid", "full"] = "valid",
    stride: Ints = (),
    pad: Ints = (),
    count_include_pad: bool | None = None,
    layout: Literal["NCHW", "NCDHW"] | None = None,
) -> list[Value]:
    """Under `full`, an average that counts the padding divides by the whole kernel, unlike in float32."""
    levels.top_level(data.dtype)
    x = g.cast(data, DType.FLOAT)

    def pooled(x: Value, kind: Literal["max", "sum"]) -> Value:
        return pool(
            g,
            x,
            kernel=kernel,
            pool_type=kind,
            global_pool=global_pool,
            pooling_convention=pooling_convention,
            stride=stride,
            pad=pad,
        )

    if pool_type == "max":
        return [levels.stored(g, pooled(x, "max"), data.dtype), min_data, max_data]
    # Ties are common among averages of integers, so the sums and counts must be exact.
    inside = global_pool or count_include_pad is False
    counts = g.Round(pooled(g.full_like(x, 1), "sum")) if inside else g.const(math.prod(kernel), x.dtype)
    return [levels.stored(g, g.Round(pooled(x, "sum")) * (1 / counts), data.dtype), min_data, max_data]


@mxnet.op("_contrib_quantized_concat", onnx=f"{_ROUNDING}, Concat", torch=_TORCH, outputs=_RANGED)
def quantized_concat(g: Builder, *data: Value, num_args: int, dim: int = 1) -> list[Value]:
    """The tensors come first, and then the minimum and maximum of each."""
    parts = levels.with_ranges(g, data, num_args)
    dtype = _common_type(parts)
    bounds = g.Min(*(part.bounds[0] for part in parts), 0), g.Max(*(part.bounds[1] for part in parts), 0)
    scale = levels.scale_for(g, dtype, levels.reach(g, bounds))
    joined = g.concat([part.levels * (scale / part.scale) for part in parts], dim)
    return [levels.stored(g, joined, dtype), *bounds]


def _common_type(parts: list[Quantized]) -> DType:
    return DType.UINT8 if all(part.data.dtype == DType.UINT8 for part in parts) else DType.INT8


@mxnet.op("_contrib_quantized_elemwise_add", onnx=f"Add, {_ROUNDING}", torch=_TORCH, outputs=_RANGED)
def quantized_add(g: Builder, *data: Value, **calibration: Unpack[Calibration]) -> list[Value]:
    """Uncalibrated, it gives int32. A uint8 term beside an int8 one is first saturated to int8."""
    terms, bounds = levels.with_ranges(g, data, 2), levels.calibrated(g, calibration)
    common = _common_type(terms)
    if bounds:
        scale = levels.scale_for(g, common, levels.reach(g, bounds))
        factors = [scale / term.scale for term in terms]
    else:
        total = terms[0].reach + terms[1].reach
        tops = [levels.top_level(term.data.dtype) for term in terms]
        factors = [terms[i].reach * levels.LARGEST_INT32 / (total * tops[i]) for i in (0, 1)]
    result = g.const(0, DType.FLOAT)
    for term, factor in zip(terms, factors, strict=True):
        scaled = term.levels * factor
        result = result + (scaled if term.data.dtype == common else levels.rounded(g, scaled, common))
    if bounds:
        return [levels.stored(g, result, common), *bounds]
    return [levels.stored(g, result, DType.INT32), *levels.symmetric(g, total)]


@mxnet.op("_contrib_quantized_elemwise_mul", onnx="Mul, Cast", torch=_TORCH)
def quantized_multiply(
    g: Builder, *data: Value, enable_float_output: bool = False, **calibration: Unpack[Calibration]
) -> list[Value]:
    """Uncalibrated, it gives int32. Calibrated, it truncates, and wraps around where others saturate."""
    (a, b), bounds = levels.with_ranges(g, data, 2), levels.calibrated(g, calibration)
    if not a.data.dtype == b.data.dtype == DType.INT8:
        raise Error(f"it takes int8, got {a.data} and {b.data}")
    product = a.levels * b.levels
    if enable_float_output:
        return [product * (1 / a.scale / b.scale)]
    if not bounds:
        return [g.cast(product, DType.INT32), *levels.product_bounds(g, a.reach, b.reach)]
    scale = levels.scale_for(g, DType.INT8, levels.reach(g, bounds)) / a.scale / b.scale
    return [levels.wrapped(g, product * scale, DType.INT8), *bounds]


@mxnet.op(
    "_contrib_quantized_batch_norm",
    onnx=f"Add, {_ROUNDING}",
    torch=_TORCH,
    outputs=_RANGED,
    ignore=["momentum", "fix_gamma", "use_global_stats"],
)
def quantized_batch_norm(
    g: Builder,
    data: Value,
    gamma: Value,
    beta: Value,
    moving_mean: Value,
    moving_var: Value,
    min_data: Value,
    max_data: Value,
    *,
    min_calib_range: float,
    max_calib_range: float,
    eps: float = 1e-3,
    output_mean_var: Literal[False] = False,
    axis: Literal[1] = 1,
) -> list[Value]:
    """The stored gamma counts even under fix_gamma. uint8 data is first rounded to int8.

    eps counts twice: MXNet folds the statistics into gamma, and oneDNN then adds it to a variance of 1.
    """
    x = Quantized(g, data, (min_data, max_data))
    bounds = [g.const([end], DType.FLOAT) for end in (min_calib_range, max_calib_range)]
    reach, top = levels.reach(g, bounds), levels.top_level(DType.INT8)
    signed = levels.rounded(g, x.levels * (top / levels.top_level(data.dtype)), DType.INT8)
    inverse = g.cast(1 / g.Sqrt(g.cast(moving_var, DType.DOUBLE) + eps), DType.FLOAT)
    factor, shift = gamma * inverse * x.reach / reach, (beta - moving_mean * gamma * inverse) * top / reach
    factor = factor / math.sqrt(1 + eps)
    result = levels.multiply_add(g, signed, *(g.along(each, 1, data.rank) for each in (factor, shift)))
    return [levels.stored(g, result, DType.INT8), *bounds]


@mxnet.op("_contrib_quantized_conv", onnx="Cast, Conv", torch=_TORCH, outputs=_RANGED)
def quantized_convolution(
    g: Builder,
    *data: Value,
    kernel: Ints,
    num_filter: int,
    stride: Ints = (),
    dilate: Ints = (),
    pad: Ints = (),
    num_group: int = 1,
    no_bias: bool = False,
    layout: Literal["NCHW", "NCDHW"] | None = None,
) -> list[Value]:
    """Data, weight and bias, then the range of each. The bias is added as its levels, not rescaled.

    Sums do not saturate, as on a CPU with VNNI.
    """
    x, weight, *bias = levels.with_ranges(g, data, 3 - no_bias)
    if x.data.dtype != DType.UINT8:
        raise UnsupportedError(f"only MXNet's GPU kernel took {x.data}, with other rules; it needs uint8")
    require_rank(x.data, 4, 5)
    window = {"kernel": kernel, "stride": stride, "dilate": dilate, "pad": pad}
    attributes = window | {"num_filter": num_filter, "num_group": num_group}
    sums = levels.sums_of_products(g, "Convolution", x.levels, weight.levels, attributes)
    if bias:
        sums = sums + g.along(bias[0].levels, 1, sums.rank)
    return [g.cast(sums, DType.INT32), *levels.product_bounds(g, x.reach, weight.reach)]


@mxnet.op("_contrib_quantized_fully_connected", onnx="Cast, Gemm", torch=_TORCH, outputs=_RANGED)
def quantized_fully_connected(
    g: Builder, *data: Value, num_hidden: int, no_bias: bool = False, flatten: bool = True
) -> list[Value]:
    """Data, weight and bias, then the range of each. Sums do not saturate, as on a CPU with VNNI."""
    x, weight, *bias = levels.with_ranges(g, data, 3 - no_bias)
    attributes = {"num_hidden": num_hidden, "flatten": flatten}
    products = levels.sums_of_products(g, "FullyConnected", x.levels, weight.levels, attributes)
    sums = g.cast(products, DType.INT32)
    if bias:
        scale = x.scale * weight.scale * bias[0].reach / levels.top_level(DType.INT8)
        sums = sums + g.cast(bias[0].levels * scale, DType.INT32)
    return [sums, *levels.product_bounds(g, x.reach, weight.reach, x.data.dtype == DType.UINT8)]
