"""TensorFlow's operators on NHWC images, as tf2onnx left them."""

from __future__ import annotations

import math
from functools import reduce
from typing import Literal

import numpy as np

from opregistry.formats.onnx.lowerings.tensorflow import TENSORFLOW
from opregistry.graph import Builder, DType, Ints, Size, Value
from opregistry.io import limits
from opregistry.recipes import bilinear, pooling, ranking, special
from opregistry.recipes.expectations import expect, expect_shape

_IMAGE = "image_ops.cc"
Fill = Literal["CONSTANT", "REFLECT", "WRAP", "NEAREST"]


@TENSORFLOW.op("Dilation2D", "nn_ops.cc", onnx="Slice, Add, Max", torch="torch.nn.functional.unfold")
def dilation(
    g: Builder,
    input_: Value,
    filter_: Value,
    *,
    strides: Ints,
    rates: Ints,
    padding: Literal["SAME", "VALID"],
) -> Value:
    """The maximum of each window plus the filter."""
    expect(
        len(strides) == len(rates) == 4 and min(*strides, *rates) > 0, "it needs 4 positive strides and rates"
    )
    expect_shape("the filter", filter_, None, None, input_.shape[-1])
    x, kernel = g.move_axis(input_, -1, 1), g.static_shape(filter_)[:2]
    spans = tuple((size - 1) * rate + 1 for size, rate in zip(kernel, rates[1:3], strict=True))
    pads = pooling.same_padding(g, x, spans, strides[1:3]) if padding == "SAME" else None
    lowest, sums = -math.inf if x.is_float else np.iinfo(x.dtype.numpy()).min, []
    for tap in limits.taps(kernel):
        window = x + g.along(g.Gather(g.Gather(filter_, tap[0]), tap[1]), 1, 4)
        # Only now, since the filter would raise the lowest integer.
        window = pooling.padded(g, window, *pads, lowest) if pads else window
        for axis, place in enumerate(tap):
            start = place * rates[1 + axis]
            stop = g.size(window, 2 + axis) - spans[axis] + start + 1
            window = g.slice(window, 2 + axis, start, stop, strides[1 + axis])
        sums.append(window)
    return g.move_axis(reduce(g.Max, sums), 1, -1)


def _folded(g: Builder, at: Value, size: Size, mode: Fill) -> Value:
    if mode == "CONSTANT":
        return at
    length = g.cast(size, at.dtype)
    if mode == "REFLECT":
        early = at + special.trunc(g, -at / (length * 2)) * length * 2
        late = at - special.trunc(g, at / (length * 2)) * length * 2
        before = g.Where(early < -length, early + length * 2, -early - 1)
        at = g.Where(at < 0, before, g.Where(late >= length, length * 2 - late - 1, late))
    elif mode == "WRAP":
        period = g.Max(length - 1, 1)
        before, after = (
            at + length * (special.trunc(g, -at / period) + 1),
            at - length * special.trunc(g, at / period),
        )
        at = g.Where(at < 0, before, g.Where(at > length - 1, after, at))
    return g.Min(g.Max(at, 0), length - 1)


@TENSORFLOW.op(
    "ImageProjectiveTransformV2 ImageProjectiveTransformV3",
    _IMAGE,
    onnx="Gather, Mul",
    torch="torch.nn.functional.grid_sample",
    ignore=["dtype"],
)
def projective_transform(
    g: Builder,
    images: Value,
    transforms: Value,
    output_shape: Value,
    fill_value: Value | None,
    *,
    interpolation: Literal["NEAREST", "BILINEAR"],
    fill_mode: Fill = "CONSTANT",
) -> Value:
    """Each row of 8 numbers takes an output pixel to its place in the input."""
    expect_shape("images", images, None, None, None, None)
    expect_shape("transforms", transforms, None, 8)
    rows, columns = (
        g.along(
            g.cast(ranking.positions(g, g.cast(g.Gather(output_shape, axis), DType.INT64)), DType.FLOAT),
            1 + axis,
            3,
        )
        for axis in (0, 1)
    )
    terms = [g.unsqueeze(each, [2]) for each in g.split(g.cast(transforms, DType.FLOAT), 8, 1)]
    depth, taps = terms[6] * columns + terms[7] * rows + 1, []
    for axis, (across, down, shift) in ((1, terms[3:6]), (2, terms[:3])):
        at = _folded(g, (across * columns + down * rows + shift) / depth, g.size(images, axis), fill_mode)
        at = special.round_half_away(g, at) if interpolation == "NEAREST" else at
        taps.append(bilinear.zero_padded(g, g.Where(g.Equal(depth, 0), -2, at), g.size(images, axis)))
    owners = g.along(ranking.positions(g, g.size(images, 0)), 0, 3)
    y = bilinear.sample(g, g.cast(images, DType.FLOAT), owners, taps[0], taps[1])
    if fill_value is not None:
        covered = g.Add(*taps[0].weights) * g.Add(*taps[1].weights)
        y = y + g.unsqueeze(1 - covered, [3]) * g.cast(g.cast(fill_value, images.dtype), DType.FLOAT)
    return g.cast(y, images.dtype)


@TENSORFLOW.op("ResizeArea", _IMAGE, onnx="MatMul", torch="torch.nn.functional.interpolate")
def resize_area(g: Builder, images: Value, size: Value, *, align_corners: Literal[False] = False) -> Value:
    """Each pixel counts by the share of it that is covered, unlike in PyTorch's mode of this name."""
    x = g.cast(images, DType.FLOAT)
    for axis in (1, 2):
        old, new = g.size(x, axis), g.cast(g.Gather(size, axis - 1), DType.INT64)
        # In units of 1 / new of a pixel, every edge is a whole number.
        pixels, bins = g.unsqueeze(ranking.positions(g, old), [1]) * new, ranking.positions(g, new) * old
        shared = g.Max(g.Min(pixels + new, bins + old) - g.Max(pixels, bins), 0)
        weights = g.cast(shared, DType.FLOAT) / g.cast(old, DType.FLOAT)
        x = g.move_axis(g.move_axis(x, axis, -1) @ weights, -1, axis)
    return x


@TENSORFLOW.op("AdjustContrastv2", _IMAGE, onnx="ReduceMean, Mul", torch="none")
def adjust_contrast(g: Builder, images: Value, contrast_factor: Value) -> Value:
    """About the mean of each channel."""
    mean = g.mean(images, [-3, -2], keepdims=True)
    return (images - mean) * g.cast(contrast_factor, images.dtype) + mean


@TENSORFLOW.op("RGBToHSV", _IMAGE, onnx="ReduceMax, Where", torch="none")
def to_hsv(g: Builder, images: Value) -> Value:
    """The hue runs from 0 to 1."""
    red, green, blue = g.split(images, [1, 1, 1], -1)
    value = g.Max(red, green, blue)
    spread = value - g.Min(red, green, blue)
    others = g.Where(g.Equal(green, value), (blue - red) / spread + 2, (red - green) / spread + 4)
    hue = g.Where(spread > 0, g.Where(g.Equal(red, value), (green - blue) / spread, others) / 6, 0)
    return g.concat([g.Where(hue < 0, hue + 1, hue), g.Where(value > 0, spread / value, 0), value], -1)


@TENSORFLOW.op("HSVToRGB", _IMAGE, onnx="Abs, Clip", torch="none")
def to_rgb(g: Builder, images: Value) -> Value:
    hue, saturation, value = g.split(images, [1, 1, 1], -1)
    pure = g.Clip(g.Abs(hue * 6 - [3, 2, 4]) * [1, -1, -1] + [-1, 2, 2], 0.0, 1.0)
    return (1 - saturation + saturation * pure) * value


@TENSORFLOW.op("AdjustHue", _IMAGE, onnx="ReduceMax, Where, Clip", torch="none")
def adjust_hue(g: Builder, images: Value, delta: Value) -> Value:
    # Measured from the least channel, the colour is also defined for images that are not positive.
    least = g.min(images, [-1], keepdims=True)
    hue, rest = g.split(to_hsv(g, images - least), [1, 2], -1)
    turned = hue + g.cast(delta, hue.dtype)
    return to_rgb(g, g.concat([turned - g.Floor(turned), rest], -1)) + least


@TENSORFLOW.op("AdjustSaturation", _IMAGE, onnx="ReduceMax, Where, Clip", torch="none")
def adjust_saturation(g: Builder, images: Value, scale: Value) -> Value:
    hue, saturation, value = g.split(to_hsv(g, images), [1, 1, 1], -1)
    return to_rgb(g, g.concat([hue, g.Clip(saturation * g.cast(scale, hue.dtype), 0.0, 1.0), value], -1))
