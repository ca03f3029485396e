"""The Int8 family: uint8 tensors, channels last. Caffe2 rounded in fixed point, so a code may differ by 1."""

from __future__ import annotations

from typing import Literal, Unpack, cast

from opregistry.errors import UnsupportedError
from opregistry.formats.caffe2.lowerings import activations, convolution, dense, images, pooling, shapes
from opregistry.formats.caffe2.lowerings.common import require_rank
from opregistry.formats.caffe2.lowerings.grids import (
    Quantization,
    input_grid,
    int8_op,
    kept_grid,
    linear,
    output_grid,
)
from opregistry.formats.caffe2.lowerings.windows import SAME, DilatedWindow, TransposedWindow
from opregistry.graph import Builder, DType, Ints, Value

ChannelsLast = Literal["NHWC"]


class Windowed(Quantization, DilatedWindow, total=False):
    pass


class Transposed(Quantization, TransposedWindow, total=False):
    pass


@int8_op("Quantize", "QuantizeLinear")
@int8_op("Int8Quantize", "QuantizeLinear")
def quantize(g: Builder, X: Value, **q: Unpack[Quantization]) -> Value:
    return output_grid(q).codes(g, X)


@int8_op("Dequantize", "DequantizeLinear")
@int8_op("Int8Dequantize", "DequantizeLinear")
def dequantize(g: Builder, qX: Value, **q: Unpack[Quantization]) -> Value:
    return input_grid(q).real(g, qX)


def _declare_windowed(suffix: str, relu: bool) -> None:
    @int8_op(f"Int8Conv{suffix}", "QLinearConv")
    def conv(
        g: Builder,
        X: Value,
        filter: Value,
        bias: Value | None,
        *,
        group: int = 1,
        order: ChannelsLast = "NHWC",
        **q: Unpack[Windowed],
    ) -> Value:
        """The bias is int32, on the scale of the products."""
        result, window = output_grid(q), cast(DilatedWindow, q)
        if g.differentiable or q.get("legacy_pad") == SAME:
            sums = linear(
                g,
                lambda *each: convolution.conv(g, *each, group=group, order=order, **window),
                X,
                filter,
                bias,
                q,
            )
            return result.codes(g, sums, relu)
        weight = g.move_axis(filter, -1, 1)
        x, attributes = convolution.conv_operands(g, g.move_axis(X, -1, 1), weight, group, q)
        y = g.QLinearConv(
            x,
            *input_grid(q).operands,
            weight,
            *input_grid(q, 1).operands,
            *result.operands,
            bias,
            **attributes,
        )
        return g.move_axis(g.Clip(y, result.zero) if relu and result.zero else y, 1, -1)

    @int8_op(f"Int8MaxPool{suffix}", "MaxPool")
    def max_pool(g: Builder, X: Value, *, order: ChannelsLast = "NHWC", **q: Unpack[Windowed]) -> Value:
        zero = kept_grid(q).zero
        y = pooling.max_pool(g, g.cast(X, DType.FLOAT), order=order, **cast(DilatedWindow, q))
        return g.cast(g.Max(y, zero if relu else 0), DType.UINT8)

    @int8_op(f"Int8AveragePool{suffix}", "AveragePool")
    def average_pool(g: Builder, X: Value, *, order: ChannelsLast = "NHWC", **q: Unpack[Windowed]) -> Value:
        """Padding counts in the divisor, unlike in AveragePool."""
        window = cast(DilatedWindow, q)
        means = pooling.average_pool(
            g, input_grid(q).centred(g, X), count_include_pad=True, order=order, **window
        )
        return output_grid(q).codes(g, means * input_grid(q).scale, relu)

    def add(g: Builder, A: Value, B: Value, **q: Unpack[Quantization]) -> Value:
        return output_grid(q).codes(g, input_grid(q).real(g, A) + input_grid(q, 1).real(g, B), relu)

    int8_op(f"Int8Add{suffix}", "Add")(add)
    int8_op(f"Int8Sum{suffix}", "Add")(add)


_declare_windowed("", relu=False)
_declare_windowed("Relu", relu=True)


@int8_op("Int8ConvTranspose", "ConvTranspose")
def conv_transpose(
    g: Builder,
    X: Value,
    filter: Value,
    bias: Value | None,
    *,
    group: Literal[1] = 1,
    order: ChannelsLast = "NHWC",
    **q: Unpack[Transposed],
) -> Value:
    def layer(x: Value, weight: Value, offsets: Value | None) -> Value:
        return convolution.conv_transpose(g, x, weight, offsets, order=order, **cast(TransposedWindow, q))

    return output_grid(q).codes(g, linear(g, layer, X, filter, bias, q))


@int8_op("Int8FC", "QLinearMatMul")
def fc(g: Builder, X: Value, W: Value, b: Value, **q: Unpack[Quantization]) -> Value:
    return output_grid(q).codes(g, linear(g, lambda *each: dense.fc(g, *each), X, W, b, q))


@int8_op("Int8Relu", "Clip")
def relu(g: Builder, X: Value, **q: Unpack[Quantization]) -> Value:
    return g.Clip(X, kept_grid(q).zero)


@int8_op("Int8LeakyRelu", "LeakyRelu")
def leaky_relu(g: Builder, X: Value, *, alpha: float = 0.01, **q: Unpack[Quantization]) -> Value:
    return output_grid(q).codes(g, g.LeakyRelu(input_grid(q).real(g, X), alpha=alpha))


@int8_op("Int8Sigmoid", "Sigmoid")
def sigmoid(g: Builder, X: Value, **q: Unpack[Quantization]) -> Value:
    return output_grid(q).codes(g, g.Sigmoid(input_grid(q).real(g, X)))


@int8_op("Int8Softmax", "Softmax", ignore=["axis"])
def softmax(g: Builder, X: Value, **q: Unpack[Quantization]) -> Value:
    """Over every axis but the first, whatever `axis` says."""
    return output_grid(q).codes(g, activations.softmax(g, input_grid(q).real(g, X)))


@int8_op("Int8RoIAlign", "RoiAlign")
def roi_align(
    g: Builder,
    X: Value,
    RoIs: Value,
    *,
    spatial_scale: float = 1.0,
    pooled_h: int = 1,
    pooled_w: int = 1,
    sampling_ratio: int = -1,
    aligned: bool = False,
    order: ChannelsLast = "NHWC",
    **q: Unpack[Quantization],
) -> Value:
    """The interpolation weights are exact, where Caffe2 rounded them to 8 bits."""
    pooled = g.apply(
        "caffe2::RoIAlign",
        input_grid(q).real(g, X),
        RoIs,
        spatial_scale=spatial_scale,
        pooled_h=pooled_h,
        pooled_w=pooled_w,
        sampling_ratio=sampling_ratio,
        aligned=aligned,
        order=order,
    )
    return output_grid(q).codes(g, pooled)


@int8_op("Int8ResizeNearest", "Resize")
def resize_nearest(
    g: Builder,
    X: Value,
    *,
    width_scale: float = 1.0,
    height_scale: float = 1.0,
    output_size: Ints = (),
    **q: Unpack[Quantization],
) -> Value:
    """output_size, as (height, width), overrides the scales."""
    kept_grid(q)
    require_rank(X, 4)
    if output_size:
        sizes = g.static_size(X, 1), g.static_size(X, 2)
        # Releases of Caffe2 disagree on any other.
        if len(output_size) != 2 or any(
            not old or new % old for new, old in zip(output_size, sizes, strict=True)
        ):
            raise UnsupportedError(f"output_size {output_size} must be whole multiples of the size of {X}")
        height_scale, width_scale = output_size[0] / sizes[0], output_size[1] / sizes[1]
    x = g.cast(X, DType.FLOAT)
    y = images.resize_nearest(g, x, None, width_scale=width_scale, height_scale=height_scale, order="NHWC")
    return g.cast(y, DType.UINT8)


@int8_op("Int8Concat", "Concat")
def concat(
    g: Builder, *inputs: Value, axis: int = 3, add_axis: Literal[0] = 0, **q: Unpack[Quantization]
) -> Value:
    kept_grid(q, len(inputs) or 1)
    return shapes.concat(g, *inputs, axis=axis)[0]


@int8_op("Int8ChannelShuffle", "Reshape, Transpose", ignore=["kernel"])
def channel_shuffle(
    g: Builder, X: Value, *, group: int = 1, order: ChannelsLast = "NHWC", **q: Unpack[Quantization]
) -> Value:
    kept_grid(q)
    return shapes.channel_shuffle(g, X, group=group, order=order)


@int8_op("Int8Flatten", "Flatten")
def flatten(g: Builder, X: Value, *, axis: int = 1, **q: Unpack[Quantization]) -> Value:
    kept_grid(q)
    return shapes.flatten(g, X, axis=axis)


@int8_op("Int8Reshape", "Reshape", outputs=["reshaped", "old_shape"])
def reshape(
    g: Builder, data: Value, new_shape: Value | None, *, shape: Ints = (), **q: Unpack[Quantization]
) -> list[Value]:
    kept_grid(q)
    return shapes.reshape(g, data, new_shape, shape=shape)


@int8_op("Int8Transpose", "Transpose")
def transpose(g: Builder, X: Value, *, axes: Ints = (), **q: Unpack[Quantization]) -> Value:
    kept_grid(q)
    return shapes.transpose(g, X, axes=axes)


@int8_op("Int8Slice", "Slice")
def slice_(
    g: Builder,
    data: Value,
    starts_tensor: Value | None,
    ends_tensor: Value | None,
    *,
    starts: Ints = (),
    ends: Ints = (),
    dim: int | None = None,
    start_idx: int = 0,
    end_idx: int = -1,
    **q: Unpack[Quantization],
) -> Value:
    """The bounds are Slice's, or those of the one axis `dim`."""
    kept_grid(q)
    if dim is not None:
        starts, ends = (0,) * g.axis(data, dim) + (start_idx,), (-1,) * g.axis(data, dim) + (end_idx,)
    return shapes.slice_(g, data, starts_tensor, ends_tensor, starts=starts, ends=ends)
