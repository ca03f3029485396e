"""The Int8 family: uint8 tensors, channels last, each with a scale and a zero point.

A Caffe2 blob carried those two numbers. Here they are attributes, which the reader works out from the
operators that wrote each input. Caffe2 rounded in fixed point, so a result may differ by one step.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypedDict, Unpack, cast

import numpy as np

from opregistry.errors import Error, UnsupportedError
from opregistry.formats.caffe2.framework import caffe2
from opregistry.formats.caffe2.lowerings import activations, convolution, dense, images, pooling, shapes
from opregistry.formats.caffe2.lowerings.common import require_rank
from opregistry.formats.caffe2.lowerings.windows import SAME, DilatedWindow, TransposedWindow
from opregistry.graph import Builder, DType, Floats, Ints, Value

ChannelsLast = Literal["NHWC"]


class Quantization(TypedDict, total=False):
    # One for each input. An input that is not quantised has the scale 0.
    input_scales: Floats
    input_zero_points: Ints
    Y_scale: float
    Y_zero_point: int


class Windowed(Quantization, DilatedWindow, total=False):
    pass


class Transposed(Quantization, TransposedWindow, total=False):
    pass


@dataclass(frozen=True)
class _Grid:
    """Code c stands for (c - zero) * scale."""

    scale: float
    zero: int

    def __post_init__(self) -> None:
        if not (self.scale > 0 and 0 <= self.zero <= 255):
            raise Error(f"the scale {self.scale} must be positive, and the zero point {self.zero} a uint8")

    @property
    def operands(self) -> tuple[np.float32, np.uint8]:
        return np.float32(self.scale), np.uint8(self.zero)

    def centred(self, g: Builder, codes: Value) -> Value:
        return g.cast(codes, DType.FLOAT) - self.zero

    def real(self, g: Builder, codes: Value) -> Value:
        if g.differentiable or codes.dtype != DType.UINT8:
            return self.centred(g, codes) * self.scale
        return g.DequantizeLinear(codes, *self.operands)

    def codes(self, g: Builder, real: Value, relu: bool = False) -> Value:
        real = g.Relu(real) if relu else real
        if not g.differentiable:
            return g.QuantizeLinear(real, *self.operands)
        return g.cast(g.Clip(g.Round(real / self.scale) + self.zero, 0, 255), DType.UINT8)


def _input(arguments: Mapping[str, Any], index: int = 0) -> _Grid:
    scales, zeros = arguments.get("input_scales", ()), arguments.get("input_zero_points", ())
    if index >= min(len(scales), len(zeros)) or not scales[index]:
        raise UnsupportedError(
            f"the scale of input {index} is not known: an Int8 operator or fill must write it, "
            "or a direct call give input_scales and input_zero_points"
        )
    return _Grid(scales[index], zeros[index])


def _output(arguments: Mapping[str, Any]) -> _Grid:
    return _Grid(arguments.get("Y_scale", 1.0), arguments.get("Y_zero_point", 0))


def _kept(arguments: Mapping[str, Any], inputs: int = 1) -> _Grid:
    """For the operators that cannot requantise."""
    grids = [_input(arguments, index) for index in range(inputs)]
    grids += [_output(arguments)] if "Y_scale" in arguments else []
    if len({grid.operands for grid in grids}) > 1:
        raise Error("its inputs and its output must have one scale and one zero point")
    return grids[0]


def _op(name: str, onnx: str, **more: Any) -> Callable[..., Any]:
    return caffe2.op(name, onnx=onnx, torch="torch.ao.nn.quantized", **more)


@_op("Int8Quantize", "QuantizeLinear")
def quantize(g: Builder, X: Value, **q: Unpack[Quantization]) -> Value:
    return _output(q).codes(g, X)


@_op("Int8Dequantize", "DequantizeLinear")
def dequantize(g: Builder, qX: Value, **q: Unpack[Quantization]) -> Value:
    return _input(q).real(g, qX)


def _linear(
    g: Builder, layer: Callable[..., Value], x: Value, weight: Value, bias: Value | None, q: Mapping[str, Any]
) -> Value:
    """The layer's real result. It sums integers, which float32 holds exactly up to 2 ** 24."""
    own, filters = _input(q), _input(q, 1)
    offsets = None if bias is None else g.cast(bias, DType.FLOAT)
    return layer(own.centred(g, x), filters.centred(g, weight), offsets) * (own.scale * filters.scale)


def _declare_windowed(suffix: str, relu: bool) -> None:
    @_op(f"Int8Conv{suffix}", "QLinearConv")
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
        result, window = _output(q), cast(DilatedWindow, q)
        if g.differentiable or q.get("legacy_pad") == SAME:
            sums = _linear(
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
            x, *_input(q).operands, weight, *_input(q, 1).operands, *result.operands, bias, **attributes
        )
        return g.move_axis(g.Clip(y, result.zero) if relu and result.zero else y, 1, -1)

    @_op(f"Int8MaxPool{suffix}", "MaxPool")
    def max_pool(g: Builder, X: Value, *, order: ChannelsLast = "NHWC", **q: Unpack[Windowed]) -> Value:
        zero = _kept(q).zero
        y = pooling.max_pool(g, g.cast(X, DType.FLOAT), order=order, **cast(DilatedWindow, q))
        return g.cast(g.Max(y, zero if relu else 0), DType.UINT8)

    @_op(f"Int8AveragePool{suffix}", "AveragePool")
    def average_pool(g: Builder, X: Value, *, order: ChannelsLast = "NHWC", **q: Unpack[Windowed]) -> Value:
        """Padding counts in the divisor, unlike in AveragePool."""
        window = cast(DilatedWindow, q)
        means = pooling.average_pool(
            g, _input(q).centred(g, X), count_include_pad=True, order=order, **window
        )
        return _output(q).codes(g, means * _input(q).scale, relu)

    def add(g: Builder, A: Value, B: Value, **q: Unpack[Quantization]) -> Value:
        return _output(q).codes(g, _input(q).real(g, A) + _input(q, 1).real(g, B), relu)

    _op(f"Int8Add{suffix}", "Add")(add)
    _op(f"Int8Sum{suffix}", "Add")(add)


_declare_windowed("", relu=False)
_declare_windowed("Relu", relu=True)


@_op("Int8ConvTranspose", "ConvTranspose")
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

    return _output(q).codes(g, _linear(g, layer, X, filter, bias, q))


@_op("Int8FC", "QLinearMatMul")
def fc(g: Builder, X: Value, W: Value, b: Value, **q: Unpack[Quantization]) -> Value:
    return _output(q).codes(g, _linear(g, lambda *each: dense.fc(g, *each), X, W, b, q))


@_op("Int8Relu", "Clip")
def relu(g: Builder, X: Value, **q: Unpack[Quantization]) -> Value:
    return g.Clip(X, _kept(q).zero)


@_op("Int8LeakyRelu", "LeakyRelu")
def leaky_relu(g: Builder, X: Value, *, alpha: float = 0.01, **q: Unpack[Quantization]) -> Value:
    return _output(q).codes(g, g.LeakyRelu(_input(q).real(g, X), alpha=alpha))


@_op("Int8Sigmoid", "Sigmoid")
def sigmoid(g: Builder, X: Value, **q: Unpack[Quantization]) -> Value:
    return _output(q).codes(g, g.Sigmoid(_input(q).real(g, X)))


@_op("Int8Softmax", "Softmax")
def softmax(g: Builder, X: Value, **q: Unpack[Quantization]) -> Value:
    """Over every axis but the first."""
    return _output(q).codes(g, activations.softmax(g, _input(q).real(g, X)))


@_op("Int8RoIAlign", "RoiAlign")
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
        _input(q).real(g, X),
        RoIs,
        spatial_scale=spatial_scale,
        pooled_h=pooled_h,
        pooled_w=pooled_w,
        sampling_ratio=sampling_ratio,
        aligned=aligned,
        order=order,
    )
    return _output(q).codes(g, pooled)


@_op("Int8ResizeNearest", "Resize")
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
    _kept(q)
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


@_op("Int8Concat", "Concat")
def concat(
    g: Builder, *inputs: Value, axis: int = 3, add_axis: Literal[0] = 0, **q: Unpack[Quantization]
) -> Value:
    _kept(q, len(inputs) or 1)
    return shapes.concat(g, *inputs, axis=axis)[0]


@_op("Int8ChannelShuffle", "Reshape, Transpose", ignore=["kernel"])
def channel_shuffle(
    g: Builder, X: Value, *, group: int = 1, order: ChannelsLast = "NHWC", **q: Unpack[Quantization]
) -> Value:
    _kept(q)
    return shapes.channel_shuffle(g, X, group=group, order=order)


@_op("Int8Flatten", "Flatten")
def flatten(g: Builder, X: Value, *, axis: int = 1, **q: Unpack[Quantization]) -> Value:
    _kept(q)
    return shapes.flatten(g, X, axis=axis)


@_op("Int8Reshape", "Reshape", outputs=["reshaped", "old_shape"])
def reshape(
    g: Builder, data: Value, new_shape: Value | None, *, shape: Ints = (), **q: Unpack[Quantization]
) -> list[Value]:
    _kept(q)
    return shapes.reshape(g, data, new_shape, shape=shape)


@_op("Int8Transpose", "Transpose")
def transpose(g: Builder, X: Value, *, axes: Ints = (), **q: Unpack[Quantization]) -> Value:
    _kept(q)
    return shapes.transpose(g, X, axes=axes)


@_op("Int8Slice", "Slice")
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
    _kept(q)
    if dim is not None:
        starts, ends = (0,) * g.axis(data, dim) + (start_idx,), (-1,) * g.axis(data, dim) + (end_idx,)
    return shapes.slice_(g, data, starts_tensor, ends_tensor, starts=starts, ends=ends)
