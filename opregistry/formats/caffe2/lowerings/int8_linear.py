"""Quantised convolutions and fully connected layers, and the packing of their weights."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal, Unpack

import numpy as np

from opregistry.errors import Error, UnsupportedError
from opregistry.formats.caffe2.lowerings import convolution, dnnlowp, qnnpack, windows
from opregistry.formats.caffe2.lowerings.batch_grids import int8_op
from opregistry.formats.caffe2.lowerings.common import Order, channels_first, in_order, require_rank, vector
from opregistry.formats.caffe2.lowerings.dnnlowp import Quantized
from opregistry.formats.caffe2.lowerings.grids import (
    EitherEngine,
    Quantization,
    input_grid,
    layout,
    output_grid,
    require_codes,
    server_grid,
)
from opregistry.formats.caffe2.lowerings.windows import DilatedWindow, TransposedWindow
from opregistry.graph import Builder, DType, Value
from opregistry.graph.node_writer import attribute

# A packed weight is a float64 matrix. A row has a filter's codes, its scale, its zero point and its bias,
# which is NaN if none was packed.
_PACKED = DType.DOUBLE
# They tell DNNLOWP_ACC16 how to keep its sums from saturating. Here no sum does.
_SUM_HINTS = ["nbits_in_non_outlier", "copy_to_32bit_frequency"]


class Windowed(EitherEngine, DilatedWindow, total=False):
    quantize_groupwise: bool


class Dense(EitherEngine, total=False):
    axis: int
    axis_w: int
    quantize_channelwise: bool


class Transposed(Quantization, TransposedWindow, total=False):
    pass


def _zero_points(q: Mapping[str, Any]) -> list[np.uint8]:
    return [np.uint8(input_grid(q, index).zero) for index in (0, 1)]


def _requantized(
    g: Builder, sums: Value, bias: Value | None, q: Mapping[str, Any], relu: bool = False
) -> Value:
    """By QNNPACK. The sums have their channels second."""
    if bias is not None:
        if bias.dtype != DType.INT32:
            raise Error(f"the bias must be int32, got {bias}")
        sums = sums + _per_filter(g, bias, sums)
    result = output_grid(q)
    return qnnpack.requantize(g, sums, input_grid(q).step * input_grid(q, 1).step / result.step, result, relu)


def _fits_float32(weight: Value, bias: Value | None, zero: np.uint8) -> bool:
    """Whether every partial sum is an integer of at most 24 bits, whatever the input."""
    if weight.const is None or bias is None or bias.const is None or bias.const.dtype != np.int32:
        return False
    reach = np.abs(weight.const.astype(np.int64) - zero).sum(tuple(range(1, weight.rank))) * 255
    return reach.shape == bias.shape and bool((reach + np.abs(bias.const.astype(np.int64)) <= 2**24).all())


def _per_filter(g: Builder, values: Value, sums: Value) -> Value:
    if values.rank == 0:
        return values
    sizes = g.count(values), sums.shape[1]
    if all(isinstance(size, int) for size in sizes) and sizes[0] != sizes[1]:
        raise Error(f"{values} does not have a number for each of the {sizes[1]} filters")
    return g.along(vector(g, values), 1, sums.rank)


def _filters(g: Builder, rows: Value, q: Mapping[str, Any], parts: int | None) -> Quantized:
    if rows.dtype != _PACKED:
        return dnnlowp.weights(g, rows, q, 1, parts)
    grid = [g.cast(g.Gather(rows, column, axis=1), DType.FLOAT) for column in (-3, -2)]
    codes = g.cast(g.slice(rows, 1, 0, -3), DType.UINT8)
    return Quantized(codes, *(grid if parts else [g.Gather(each, 0) for each in grid]))


def _with_bias(g: Builder, sums: Value, weight: Value, bias: Value | None, unit: Value) -> Value:
    """A bias that was packed with the weight wins."""
    own = None if bias is None or bias.dtype == _PACKED else dnnlowp.whole(g, vector(g, bias), unit)
    if weight.dtype == _PACKED:
        packed = g.Gather(weight, -1, axis=1)
        own = g.cast(
            g.Where(g.IsNaN(packed), 0 if own is None else g.cast(own, _PACKED), packed), DType.INT32
        )
    return sums if own is None else sums + _per_filter(g, own, sums)


def _server_conv(
    g: Builder, x: Value, weight: Value, bias: Value | None, group: int, order: Order, q: Any, relu: bool
) -> Value:
    own = dnnlowp.operand(g, x, q)
    filters = _filters(g, g.flatten(weight), q, group if q.get("quantize_groupwise") else None)
    shape = g.sizes(weight)
    if weight.dtype == _PACKED:
        if order.upper() != "NHWC":
            raise UnsupportedError("a packed weight needs the order NHWC")
        shape = [shape[0], *windows.kernel_of(q, x), -1]
    codes = channels_first(g, g.reshape(filters.codes, shape), order)
    image, attributes = convolution.conv_operands(
        g, channels_first(g, own.codes, order), codes, group, q, own.uint8_zero(g)
    )

    def convolved(taps: Value, zero: Value | None = None) -> Value:
        return g.ConvInteger(image, taps, own.uint8_zero(g), zero, **attributes)

    if filters.zero.rank == 0:
        sums = convolved(codes, filters.uint8_zero(g))
    else:  # runtimes take only one zero point
        areas = convolved(g.full_like(codes, 1))
        sums = convolved(codes) - areas * _per_filter(g, g.cast(filters.zero, DType.INT32), areas)
    unit = own.scale * filters.scale
    sums = _with_bias(g, sums, weight, bias, unit)
    return dnnlowp.requantize(g, sums, _per_filter(g, unit, sums), server_grid(q, relu))


def _declare_conv(suffix: str) -> None:
    @int8_op(f"Int8Conv{suffix}", "ConvInteger", _SUM_HINTS)
    def conv(
        g: Builder,
        X: Value,
        filter: Value,
        bias: Value | None,
        *,
        group: int = 1,
        order: Order | None = None,
        **q: Unpack[Windowed],
    ) -> Value:
        """The bias is int32, on the scale of the products. DNNLOWP also takes floats, and NCHW."""
        order = layout(order, q)
        if q.get("engine"):
            return in_order(g, _server_conv(g, X, filter, bias, group, order, q, bool(suffix)), order)
        image, weight = (channels_first(g, require_codes(each), order) for each in (X, filter))
        zeros = _zero_points(q)
        x, attributes = convolution.conv_operands(g, image, weight, group, q, zeros[0])
        # Runtimes' float kernels are far faster, and sum these two kinds directly.
        is_direct = group > 1 or set(attributes["kernel_shape"]) == {1}
        if is_direct and not g.differentiable and _fits_float32(weight, bias, zeros[1]):
            # Written past the builder's folding, so that the file keeps the weight in bytes.
            [taps] = g.node(
                "", "Cast", [weight], [attribute("to", int(DType.FLOAT))], [(DType.FLOAT, weight.dims)]
            )
            centred = input_grid(q).centred(g, x), taps - int(zeros[1])
            sums, bias = g.Conv(*centred, g.cast(bias, DType.FLOAT), **attributes), None
        else:
            sums = g.ConvInteger(x, weight, *zeros, **attributes)
        return in_order(g, _requantized(g, sums, bias, q, bool(suffix)), order)


_declare_conv("")
_declare_conv("Relu")


@int8_op("Int8ConvTranspose", "ConvInteger")
def conv_transpose(
    g: Builder,
    X: Value,
    filter: Value,
    bias: Value | None,
    *,
    group: Literal[1] = 1,
    order: Literal["NHWC"] = "NHWC",
    **q: Unpack[Transposed],
) -> Value:
    require_rank(X, 4)
    require_rank(filter, 4)
    kernel, strides, begins, ends, extra = convolution.transposed_window(X, q)
    weight = g.Slice(
        g.transpose(require_codes(filter), [3, 0, 1, 2]), [-1, -1], [-(2**62)] * 2, [2, 3], [-1, -1]
    )
    # ONNX transposes no integer convolution, so the pixels are spread out under a mirrored filter.
    x, zeros = channels_first(g, require_codes(X), order), _zero_points(q)
    batch, channels, height, width = g.sizes(x)
    spread = g.Pad(g.unsqueeze(x, [3, 5]), [0] * 9 + [strides[0] - 1, 0, strides[1] - 1], zeros[0])
    spread = g.reshape(spread, [batch, channels, height * strides[0], width * strides[1]])
    before = [size - 1 - pad for size, pad in zip(kernel, begins, strict=True)]
    after = [k - step + adj - pad for k, step, adj, pad in zip(kernel, strides, extra, ends, strict=True)]
    padded = g.Pad(spread, [0, 0, *before, 0, 0, *after], zeros[0])
    return in_order(
        g, _requantized(g, g.ConvInteger(padded, weight, *zeros, kernel_shape=kernel), bias, q), order
    )


def _is_rowwise(q: Mapping[str, Any]) -> bool:
    return bool(q.get("quantize_channelwise")) or q.get("engine") == "DNNLOWP_ROWWISE"


def _server_fc(g: Builder, x: Value, weight: Value, bias: Value, q: Mapping[str, Any], relu: bool) -> Value:
    axis, own = g.axis(x, q.get("axis", 1)), dnnlowp.operand(g, x, q)
    rows = weight if weight.dtype == _PACKED else g.flatten(weight, g.axis(weight, q.get("axis_w", 1)))
    filters = _filters(g, rows, q, g.static_size(rows, 0) if _is_rowwise(q) else None)
    sums = g.MatMulInteger(
        g.flatten(own.codes, axis),
        g.transpose(filters.codes, [1, 0]),
        own.uint8_zero(g),
        filters.uint8_zero(g),
    )
    unit = own.scale * filters.scale
    if q.get("dequantize_output"):
        if bias.dtype == _PACKED:
            raise Error("dequantize_output needs a bias that is not packed")
        y = g.cast(sums, DType.FLOAT) * unit
        y = y + _per_filter(g, bias, sums) if bias.is_float else y
        y = g.Relu(y) if relu else y
    else:
        # A float bias is always quantised on the first row's scale.
        sums = _with_bias(g, sums, weight, bias, g.Gather(unit, 0) if unit.rank else unit)
        y = dnnlowp.requantize(g, sums, unit, server_grid(q, relu))
    return y if axis == 1 else g.reshape(y, [*g.sizes(x)[:axis], g.size(y, 1)])


@int8_op("Int8FC", "MatMulInteger", _SUM_HINTS)
def fc(g: Builder, X: Value, W: Value, b: Value, **q: Unpack[Dense]) -> Value:
    """Only DNNLOWP reads axis and axis_w, or takes floats. With dequantize_output it loses an int32 bias."""
    if q.get("engine"):
        return _server_fc(g, X, W, b, q, relu=False)
    operands = g.flatten(require_codes(X)), g.transpose(g.flatten(require_codes(W)), [1, 0])
    return _requantized(g, g.MatMulInteger(*operands, *_zero_points(q)), b, q)


@int8_op("Int8FCRelu", "MatMulInteger")
def fc_relu(g: Builder, X: Value, W: Value, b: Value, **q: Unpack[Dense]) -> Value:
    """As with each of DNNLOWP's fused Relus, the output's codes are spread over its positive range."""
    return _server_fc(g, X, W, b, q, relu=True)


def _pack(g: Builder, filters: Quantized, bias: Value | None, in_scale: float | None) -> list[Value]:
    if bias is not None and in_scale is None:
        raise Error("packing a bias needs in_scale")
    offsets = [] if bias is None else [dnnlowp.whole(g, vector(g, bias), filters.scale * in_scale)]
    columns = [
        g.Expand(g.reshape(g.cast(each, _PACKED), [-1, 1]), [g.size(filters.codes, 0), 1])
        for each in (filters.scale, filters.zero, *(offsets or [g.const(np.nan)]))
    ]
    return [g.concat([g.cast(filters.codes, _PACKED), *columns], 1), *offsets]


@int8_op("Int8FCPackWeight", "Round, Concat", [*_SUM_HINTS, "save_unpacked_weights"], outputs=["W_q", "B_q?"])
def pack_dense(
    g: Builder, W: Value, b: Value | None, *, in_scale: float | None = None, **q: Unpack[Dense]
) -> list[Value]:
    """The result is a float64 matrix that only Int8FC can read."""
    rows = g.flatten(W, g.axis(W, q.get("axis_w", 1)))
    parts = g.static_size(rows, 0) if _is_rowwise(q) else None
    return _pack(g, dnnlowp.weights(g, rows, q, 0, parts), b, in_scale)


@int8_op("Int8ConvPackWeight", "Round, Concat", [*_SUM_HINTS, "save_unpacked_weights"])
def pack_filters(
    g: Builder,
    W: Value,
    b: Value | None,
    *,
    group: int = 1,
    in_scale: float | None = None,
    **q: Unpack[Windowed],
) -> Value:
    """The result is a float64 matrix that only Int8Conv can read."""
    parts = group if q.get("quantize_groupwise") else None
    return _pack(g, dnnlowp.weights(g, g.flatten(W), q, 0, parts), b, in_scale)[0]
