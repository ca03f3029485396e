"""The nodes that MXNet's oneDNN backend fused. Each carries the layers that it replaced as a subgraph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, Unpack

from opregistry.errors import Error, UnsupportedError
from opregistry.formats.mxnet.conventions import raveled
from opregistry.formats.mxnet.framework import mxnet, parse
from opregistry.formats.mxnet.lowerings import levels
from opregistry.formats.mxnet.lowerings.control_flow import cached
from opregistry.formats.mxnet.lowerings.levels import Calibration, Quantized
from opregistry.formats.mxnet.lowerings.products import by_head, transposed
from opregistry.graph import Builder, DType, Value
from opregistry.graph.legacy import Body, attributes_of
from opregistry.recipes.special import round_half_away

# The subgraph tells the same.
_FLAGS = ["with_bn", "with_sum", "with_act", "with_relu", "with_postsum_act", "with_postsum_relu"]
_ACTIVATIONS = ("Activation", "LeakyReLU")
_FUNCTIONS = ("square", "sqrt", "exp", "abs")
# After these, a dense layer gives uint8. oneDNN's leaky ReLU is its ReLU with a slope, so that is among them.
_UNSIGNED = ("relu", "leaky", "sigmoid", "softrelu", "clip", *_FUNCTIONS)
_OWN_NODES = "the subgraph's own nodes"
# A bias is kept within this, so that sums have room in int32.
_LARGEST_BIAS = levels.LARGEST_INT32 / 2

Layers = dict[str, dict[str, Any]]


def _layers(fn: Body, first: str, *optional: str) -> tuple[Layers, str]:
    """The attributes of each layer of an int8 node, and the name of its activation, if any."""
    ops = [node.op_type for node in fn.graph]
    if ops != [first, *(op for op in optional if op in ops)]:
        raise UnsupportedError(f"an int8 node of {', '.join(ops)} is not supported")
    layers = {
        node.op_type: {key: parse(str(text)) for key, text in attributes_of(node).items()}
        for node in fn.graph
    }
    kinds = [each.get("act_type", "leaky") for op, each in layers.items() if op in _ACTIVATIONS]
    return layers, "+".join(map(str, kinds + [op for op in ops if op in ("clip", *_FUNCTIONS)]))


def _require_activation(activation: str, *supported: str) -> None:
    if activation not in ("", *supported):
        raise UnsupportedError(
            f"this int8 node would apply the activation {activation} to levels, not to values"
        )


def _require_count(data: Sequence[Value], count: int) -> None:
    if len(data) != count:
        raise Error(f"its subgraph and ranges need {count} inputs, got {len(data)}")


def _folded(
    g: Builder, weight: Value, bias: Value | None, statistics: Sequence[Value], norm: dict[str, Any]
) -> tuple[Value, Value]:
    gamma, beta, mean, variance = statistics
    deviation = g.Sqrt(g.cast(variance, DType.DOUBLE) + norm.get("eps", 1e-3))
    gain = g.cast(
        (1 if norm.get("fix_gamma", True) else g.cast(gamma, DType.DOUBLE)) / deviation, DType.FLOAT
    )
    return weight * g.along(gain, 0, weight.rank), beta + gain * (-mean if bias is None else bias - mean)


def _channel_scales(g: Builder, weight: Value, bias: Value | None, data_scale: Value) -> Value:
    scales = levels.scale_for(g, DType.INT8, g.max(g.Abs(weight), range(1, weight.rank)))
    return scales if bias is None else g.Min(scales, _LARGEST_BIAS / g.Abs(bias) / data_scale)


def _sums(
    g: Builder, op: str, layers: Layers, x: Quantized, weight: Value, bias: Value | None, scales: Value
) -> Value:
    """The layer's int32 sums, as floats, from float weights and the scales that make them int8."""
    filters = levels.rounded(g, weight * g.along(scales, 0, weight.rank), DType.INT8)
    sums = levels.sums_of_products(g, op, x.levels, filters, layers[op])
    if bias is None:
        return sums
    whole = levels.rounded(g, bias * (scales * x.scale), DType.INT32)
    return sums + g.along(whole, 1 if op == "Convolution" else -1, sums.rank)


@mxnet.op("_sg_mkldnn_conv", onnx=_OWN_NODES, torch="torch.nn.Conv2d", ignore=_FLAGS)
def fused_convolution(
    g: Builder, *data: Value, fn: Body, quantized: bool = False, **calibration: Unpack[Calibration]
) -> list[Value]:
    """In int8, sums do not saturate, as on a CPU with VNNI. A clip is left to the output's own limits.

    With a fused addition, the result saturates in the added tensor's type, and not in its own.
    """
    if not quantized:
        return cached(g, *data, fn=fn)
    layers, activation = _layers(fn, "Convolution", "BatchNorm", "elemwise_add", *_ACTIVATIONS, "clip")
    bounds, adds = levels.calibrated(g, calibration), "elemwise_add" in layers
    _require_activation(activation, "relu", *(["leaky", "clip"] if bounds and not adds else []))
    has_bias = not layers["Convolution"].get("no_bias")
    count = 2 + has_bias + 4 * ("BatchNorm" in layers) + adds
    _require_count(data, count + 2 + 2 * adds)
    x, weight, bias = Quantized(g, data[0], data[count:][:2]), data[1], data[2] if has_bias else None
    if "BatchNorm" in layers:
        weight, bias = _folded(g, weight, bias, data[2 + has_bias :][:4], layers["BatchNorm"])

    if bounds:
        if layers["Convolution"].get("num_group", 1) not in (1, layers["Convolution"].get("num_filter")):
            raise UnsupportedError(
                "MXNet misplaces the int8 scales where num_group leaves several filters to a group"
            )
        dtype = DType.UINT8 if activation in ("relu", "clip") else DType.INT8
        scale = levels.scale_for(g, dtype, levels.reach(g, bounds))
        scales = _channel_scales(g, weight, bias, x.scale)
        result = _sums(g, "Convolution", layers, x, weight, bias, scales)
        result = result * g.along(scale / x.scale / scales, 1, result.rank)
    else:
        dtype, reach = DType.INT32, g.max(g.Abs(weight))
        bounds = levels.product_bounds(g, reach, x.reach, x.data.dtype == DType.UINT8)
        scales = raveled(g, levels.scale_for(g, DType.INT8, reach))
        scale, result = x.scale * scales, _sums(g, "Convolution", layers, x, weight, bias, scales)
    if adds:
        term = Quantized(g, data[count - 1], data[-2:])
        result = levels.multiply_add(g, term.levels, scale / term.scale, result)
    if activation == "leaky":
        result = g.apply("mxnet::LeakyReLU", result, **layers["LeakyReLU"])
    result = g.Relu(result) if activation == "relu" else result
    if adds and dtype != DType.INT32:
        # The sum is written over the added tensor, in that one's type, and then read as the output's.
        return [levels.wrapped(g, levels.rounded(g, result, term.data.dtype), dtype), *bounds]
    return [levels.stored(g, result, dtype), *bounds]


def _stored_sums(
    g: Builder, layers: Layers, x: Quantized, weight: Quantized, bias: Quantized | None = None
) -> tuple[Value, Value]:
    """The sums and the weight's scale, from int8 weights. These shrink where the bias would overflow."""
    attributes = layers["FullyConnected"]
    if bias is None:
        return levels.sums_of_products(g, "FullyConnected", x.levels, weight.levels, attributes), weight.scale
    wanted, most = x.scale * weight.scale / bias.scale, _LARGEST_BIAS / bias.reach / bias.scale
    shrink = g.Where(wanted > most, most * bias.scale / x.scale / weight.scale, 1)
    filters = round_half_away(g, weight.levels * shrink)
    sums = levels.sums_of_products(g, "FullyConnected", x.levels, filters, attributes)
    return sums + round_half_away(g, bias.levels * g.Min(wanted, most)), weight.scale * shrink


@mxnet.op(
    "_sg_mkldnn_fully_connected",
    onnx=_OWN_NODES,
    torch="torch.nn.Linear",
    ignore=["with_eltwise", "with_relu"],
)
def fused_fully_connected(
    g: Builder,
    *data: Value,
    fn: Body,
    quantized: bool = False,
    enable_float_output: bool = False,
    channel_wise_quantize: bool | None = None,
    **calibration: Unpack[Calibration],
) -> list[Value]:
    """In int8, sums do not saturate, as on a CPU with VNNI."""
    if not quantized:
        return cached(g, *data, fn=fn)
    layers, activation = _layers(fn, "FullyConnected", *_ACTIVATIONS, "clip", *_FUNCTIONS)
    bounds, count = levels.calibrated(g, calibration), 2 if layers["FullyConnected"].get("no_bias") else 3
    if not (bounds or enable_float_output):
        _require_activation(activation, "relu")
    if bounds and enable_float_output:
        raise UnsupportedError("enable_float_output is not supported together with a calibrated range")
    if channel_wise_quantize:
        if not (bounds or enable_float_output):
            raise Error("channel_wise_quantize needs a calibrated range or enable_float_output")
        _require_count(data, count + 2)
        x, bias = Quantized(g, data[0], data[-2:]), data[2] if count == 3 else None
        scales = _channel_scales(g, data[1], bias, x.scale)
        sums = _sums(g, "FullyConnected", layers, x, data[1], bias, scales)
    else:
        x, *weights = levels.with_ranges(g, data, count)
        sums, scales = _stored_sums(g, layers, x, *weights)

    def activated(result: Value) -> Value:
        for op, attributes in list(layers.items())[1:]:
            result = g.apply(f"mxnet::{op}", result, **attributes)
        return result

    if enable_float_output:
        return [activated(sums * (1 / x.scale / scales))]
    if not bounds:
        product_bounds = levels.product_bounds(g, x.reach, weights[0].reach, x.data.dtype == DType.UINT8)
        return [g.cast(activated(sums), DType.INT32), *product_bounds]
    dtype = DType.UINT8 if activation in _UNSIGNED else DType.INT8
    scale = levels.scale_for(g, dtype, levels.reach(g, bounds))
    result = (
        activated(sums * (1 / x.scale / scales)) * scale if activation else sums * (scale / x.scale / scales)
    )
    return [levels.stored(g, result, dtype), *bounds]


def _declare_attention(kind: str, count: int) -> None:
    replaced = f"mxnet::_contrib_interleaved_matmul_selfatt_{kind}"

    @mxnet.op(
        f"_sg_mkldnn_selfatt_{kind}",
        onnx="Reshape, Gather, MatMul",
        torch="torch.nn.MultiheadAttention",
        ignore=["fn"],
    )
    def attention(
        g: Builder,
        *data: Value,
        heads: int,
        quantized: bool = False,
        enable_float_output: bool = False,
        **calibration: Unpack[Calibration],
    ) -> list[Value]:
        """In float32 it is the interleaved_matmul operator that it replaced. Int8 sums do not saturate."""
        if not quantized:
            return [g.apply(replaced, *data, heads=heads)]
        operands, bounds = levels.with_ranges(g, data, count), levels.calibrated(g, calibration)
        if bounds and enable_float_output:
            raise UnsupportedError("enable_float_output is not supported together with a calibrated range")
        first, second = operands[0], operands[-1]
        scale = g.const(1, DType.FLOAT)
        if bounds or enable_float_output:
            scale = levels.scale_for(g, DType.INT8, levels.reach(g, bounds)) if bounds else scale
            scale = scale / (first.scale * second.scale)
        if kind == "qk":
            queries, keys = (by_head(g, first.levels, heads, 3, part) for part in (0, 1))
            sums = queries @ transposed(g, keys)
            scale = scale / g.Sqrt(g.cast(g.size(queries, 2), DType.FLOAT))
        else:
            sums = g.apply(replaced, first.levels, second.levels, heads=heads)
        # Round keeps the scale out of the product, whose sums are exact.
        result = g.Round(sums) * scale
        if enable_float_output:
            return [result]
        if bounds:
            return [levels.stored(g, result, DType.INT8), *bounds]
        # MXNet never passes the range to the scores, and gives them one of 0.
        reach = g.const(0, DType.FLOAT) if kind == "qk" else first.reach
        return [levels.stored(g, result, DType.INT32), *levels.product_bounds(g, reach, second.reach, True)]


_declare_attention("qk", 1)
_declare_attention("valatt", 2)


@mxnet.op(
    *(f"_sg_onednn_{kind}" for kind in ("conv", "fully_connected", "batch_dot")),
    onnx=_OWN_NODES,
    torch="torch.nn.Module",
    ignore=[*_FLAGS, "with_eltwise", "transpose_a", "transpose_b", "forward_stype"],
)
def fused_in_version_2(g: Builder, *data: Value, fn: Body, quantized: Literal[False] = False) -> list[Value]:
    """MXNet 2's name for a fused node, which is supported in float32."""
    return cached(g, *data, fn=fn)
