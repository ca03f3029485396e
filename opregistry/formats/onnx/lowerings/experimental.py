"""The experimental operators that onnx 1.5 removed, and those of early Windows ML."""

from __future__ import annotations

import math

from opregistry.errors import Error, UnsupportedError
from opregistry.graph import Builder, DType, Floats, Framework, Ints, Size, Value
from opregistry.graph.builder import END

early = Framework("onnx")


def _affine(x: Value, factor: float, offset: float = 0) -> Value:
    scaled = x if factor == 1 else x * factor
    return scaled + offset if offset else scaled


@early.op("ImageScaler", onnx="Mul, Add", torch="x * scale + bias[:, None, None]")
def image_scaler(g: Builder, input_: Value, *, scale: float = 1.0, bias: Floats = ()) -> Value:
    """The bias is added after scaling."""
    scaled = _affine(input_, scale)
    return scaled + g.along(g.const(bias, input_.dtype), 1, input_.rank) if bias else scaled


@early.op("Affine", onnx="Mul, Add", torch="alpha * x + beta")
def affine(g: Builder, x: Value, *, alpha: float = 1.0, beta: float = 0.0) -> Value:
    return _affine(x, alpha, beta)


@early.op("Scale", onnx="Mul", torch="x * scale")
def scale_(g: Builder, input_: Value, *, scale: float = 1.0) -> Value:
    return _affine(input_, scale)


@early.op("ScaledTanh", onnx="Mul, Tanh", torch="alpha * torch.tanh(beta * x)")
def scaled_tanh(g: Builder, input_: Value, *, alpha: float, beta: float) -> Value:
    return _affine(g.Tanh(_affine(input_, beta)), alpha)


@early.op("ParametricSoftplus", onnx="Mul, Softplus", torch="alpha * softplus(beta * x)")
def parametric_softplus(g: Builder, x: Value, *, alpha: float, beta: float) -> Value:
    return _affine(g.Softplus(_affine(x, beta)), alpha)


@early.op("Crop", onnx="Slice", torch="x[..., top:-bottom, left:-right]")
def crop(g: Builder, input_: Value, *, border: Ints, scale: Ints = ()) -> Value:
    """border is left, top, right, bottom. scale, the window's height and width, overrides the last two."""
    if len(border) != 4 or len(scale) not in (0, 2) or min(border + scale) < 0 or input_.rank != 4:
        raise Error(f"border {border} and scale {scale} do not describe a window of {input_}")
    left, top, right, bottom = border
    needed = [top + scale[0], left + scale[1]] if scale else [top + bottom, left + right]
    if any(
        isinstance(size, int) and size < least for size, least in zip(input_.shape[2:], needed, strict=True)
    ):
        raise Error(f"border {border} and scale {scale} reach outside {input_}")
    return g.Slice(input_, [top, left], needed if scale else [-bottom or END, -right or END], [2, 3])


@early.op("DynamicSlice", onnx="Slice", torch="torch.narrow")
def dynamic_slice(g: Builder, data: Value, starts: Value, ends: Value, axes: Value | None) -> Value:
    return g.Slice(data, starts, ends, axes)


def _filled_shape(g: Builder, like: Value | None, shape: Ints, extra: Ints, from_values: bool) -> Value:
    if like is None:
        return g.vector([*shape, *extra])
    if shape:
        raise Error("it has both an input and the attribute shape")
    return g.vector([like if from_values else g.Shape(like), *extra])


@early.op("ConstantFill", onnx="Expand", torch="torch.full")
def constant_fill(
    g: Builder,
    input_: Value | None,
    *,
    value: float = 0.0,
    dtype: int = 1,
    shape: Ints = (),
    extra_shape: Ints = (),
    input_as_shape: bool = False,
) -> Value:
    """The input lends its shape, or with input_as_shape its values. dtype is ONNX's number, not Caffe2's."""
    if dtype not in range(1, 14) or dtype == DType.STRING:
        raise UnsupportedError(f"attribute dtype is {dtype}, which is no type of number")
    return g.full(_filled_shape(g, input_, shape, extra_shape, input_as_shape), value, DType(dtype))


@early.op("GivenTensorFill", onnx="Constant, Reshape", torch="torch.tensor")
def given_tensor_fill(
    g: Builder,
    input_: Value | None,
    *,
    values: Floats,
    shape: Ints = (),
    extra_shape: Ints = (),
    input_as_shape: bool = False,
) -> Value:
    """An input lends its shape, or with input_as_shape its values."""
    target = _filled_shape(g, input_, shape, extra_shape, input_as_shape)
    if target.const is not None and math.prod(target.const.tolist()) != len(values):
        raise Error(f"{len(values)} values do not fill the shape {target.const.tolist()}")
    return g.reshape(g.const(values, DType.FLOAT), target)


@early.op("MeanVarianceNormalization", onnx="MeanVarianceNormalization", torch="torch.std_mean")
def mean_variance_normalization(
    g: Builder, input_: Value, *, across_channels: bool = False, normalize_variance: bool = True
) -> Value:
    """Its form before opset 9. The statistics span the batch too, as they do in onnxruntime."""
    axes = [axis for axis in range(input_.rank) if axis != 1 or across_channels]
    centred = input_ - g.mean(input_, axes, keepdims=True)
    return centred / g.Sqrt(g.mean(centred * centred, axes, keepdims=True)) if normalize_variance else centred


@early.op("FC", onnx="Flatten, Gemm", torch="torch.nn.Linear")
def fully_connected(
    g: Builder, x: Value, w: Value, b: Value | None, *, axis: int = 1, axis_w: int = 1
) -> Value:
    """X is flattened from axis and W from axis_w. The axes before axis are kept."""
    axis = g.axis(x, axis)
    y = g.Gemm(g.flatten(x, axis), g.flatten(w, axis_w), b, transB=1)
    return y if axis == 1 else g.reshape(y, [*g.sizes(x)[:axis], g.size(y, 1)])


@early.op("LegacyPadding", onnx="Pad", torch="pooling with ceil_mode=True")
def legacy_padding(
    g: Builder, x: Value, *, kernel_shape: Ints, strides: Ints, pads: Ints = (0, 0), value: float = 0.0
) -> Value:
    """Pads so that an unpadded pooling gives Caffe's sizes, as Core ML's includeLastPixel does."""
    if x.rank != 4 or {len(kernel_shape), len(strides), len(pads)} != {2} or min(strides) < 1:
        raise Error(f"it needs an image, and two each of kernel_shape, positive strides and pads; got {x}")
    ends: list[Size] = []
    for size, kernel, stride, pad in zip(g.sizes(x)[2:], kernel_shape, strides, pads, strict=True):
        last_start = (size + (2 * pad - kernel + stride - 1)) // stride * stride
        if pad:  # a window may not start in the padding
            last_start = g.Min(last_start, (size + (pad - 1)) // stride * stride)
        ends.append(g.Max(last_start + (kernel - pad) - size, 0))
    return g.Pad(x, [0, 0, *pads, 0, 0, *ends], g.const(value, x.dtype))
