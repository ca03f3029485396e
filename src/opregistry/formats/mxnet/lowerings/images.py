"""Gluon's image transforms. An image is (H, W, C), or a batch of them, until to_tensor."""

from __future__ import annotations

from typing import Literal

import numpy as np

from opregistry.errors import Error, UnsupportedError
from opregistry.formats.mxnet.conventions import require_rank
from opregistry.formats.mxnet.framework import mxnet
from opregistry.formats.mxnet.lowerings.slicing import reverse
from opregistry.graph import Builder, DType, Floats, Ints, Size, Value
from opregistry.graph.recipes.quantization import straight_through

_TRANSFORMS = "torchvision.transforms.functional"

# The principal components of ImageNet's colours, each times its standard deviation.
_LIGHTING = np.array(
    [[-0.5675, 0.7192, 0.4009], [-0.5808, -0.0045, -0.8140], [-0.5836, -0.6948, 0.4203]]
) * np.array([55.46, 4.794, 1.148])


@mxnet.op("_image_to_tensor", onnx="Transpose, Cast, Div", torch=f"{_TRANSFORMS}.to_tensor")
def to_tensor(g: Builder, data: Value) -> Value:
    """It divides by 255 whatever the dtype."""
    require_rank(data, 3, 4)
    return g.cast(g.move_axis(data, -1, -3), DType.FLOAT) / 255


@mxnet.op("_image_normalize", onnx="Sub, Div", torch=f"{_TRANSFORMS}.normalize")
def normalize(g: Builder, data: Value, *, mean: Floats = (0.0,), std: Floats = (1.0,)) -> Value:
    """The input has its channels first."""
    require_rank(data, 3, 4)
    centre, spread = (g.const(np.reshape(each, (-1, 1, 1)), data.dtype) for each in (mean, std))
    return (data - centre) / spread


@mxnet.op("_image_crop", onnx="Slice", torch=f"{_TRANSFORMS}.crop")
def crop(g: Builder, data: Value, *, x: int, y: int, width: int, height: int) -> Value:
    require_rank(data, 3, 4)
    if min(x, y) < 0 or min(width, height) < 1:
        raise Error("x and y must not be negative, and width and height must be positive")
    cut = g.Slice(data, [y, x], [y + height, x + width], [data.rank - 3, data.rank - 2])
    # This fails where the window leaves the image.
    return g.reshape(cut, [*g.sizes(data)[:-3], height, width, g.size(data, -1)])


@mxnet.op("_image_flip_left_right", onnx="Slice", torch="torch.flip")
def flip_left_right(g: Builder, data: Value) -> Value:
    """It flips axis 1, so it is wrong for a batch. The gradient is not flipped."""
    return straight_through(g, lambda x: reverse(g, x, axis=(1,)), data)


@mxnet.op("_image_flip_top_bottom", onnx="Slice", torch="torch.flip")
def flip_top_bottom(g: Builder, data: Value) -> Value:
    """It flips axis 0, so it is wrong for a batch. The gradient is not flipped."""
    return straight_through(g, lambda x: reverse(g, x, axis=(0,)), data)


@mxnet.op("_image_adjust_lighting", onnx="Add", torch="torch.add")
def adjust_lighting(g: Builder, data: Value, *, alpha: Floats) -> Value:
    require_rank(data, 3)
    if len(alpha) != 3 or g.static_size(data, 2) != 3:
        raise Error("it takes three channels and three values of alpha")
    shifted = g.cast(data, DType.FLOAT) + g.const(_LIGHTING @ alpha, DType.FLOAT)
    return g.cast(g.Clip(shifted, 0, 255) if data.dtype == DType.UINT8 else shifted, data.dtype)


@mxnet.op("_image_resize", onnx="Resize", torch=f"{_TRANSFORMS}.resize")
def resize(
    g: Builder, data: Value, *, size: Ints, keep_ratio: bool = False, interp: Literal[0, 1, 2] = 1
) -> Value:
    """OpenCV's nearest, linear or cubic resize, with no antialiasing. size is the width, then the height."""
    require_rank(data, 3, 4)
    if len(size) not in (1, 2) or min(size) < 1:
        raise Error(f"size must be one or two positive numbers, got {size}")
    old = g.sizes(data)[-3:-1]
    new: list[Size] = [size[-1], size[0]]
    if keep_ratio and len(size) == 1:
        new = [each * size[0] // g.Min(*old) for each in old]
    if interp == 0:
        for axis, before, after in zip((-3, -2), old, new, strict=True):
            step = 1 / (g.cast(after, DType.DOUBLE) / g.cast(before, DType.DOUBLE))
            sources = g.cast(g.cast(g.Range(0, after, 1), DType.DOUBLE) * step, DType.INT64)
            data = g.Gather(data, g.Min(sources, before - 1), axis=axis)
        return data
    if data.dtype == DType.UINT8 and interp == 1:
        return _linear_in_fixed_point(g, data, old, new)
    if not data.is_float:
        raise UnsupportedError(f"interp={interp} is not supported for {data}")
    # A plane at a time, or onnxruntime would move the transposes past a Resize that cannot take that.
    leading = [*g.sizes(data)[:-3], g.size(data, -1)]
    planes = g.reshape(g.move_axis(data, -1, -3), [-1, 1, *old])
    sizes = g.vector([g.size(planes, 0), 1, *new])
    resized = g.Resize(planes, None, None, sizes, mode=("linear", "cubic")[interp - 1])
    return g.move_axis(g.reshape(resized, [*leading, *new]), -3, -1)


def _linear_in_fixed_point(g: Builder, data: Value, old: list[Size], new: list[Size]) -> Value:
    """OpenCV's arithmetic for bytes: weights of 11 bits, and a truncation after each product of a column."""

    def taps(x: Value, axis: int, before: Size, after: Size) -> list[Value]:
        step = g.cast(before, DType.DOUBLE) / g.cast(after, DType.DOUBLE)
        place = g.cast((g.cast(g.Range(0, after, 1), DType.DOUBLE) + 0.5) * step - 0.5, DType.FLOAT)
        first = g.Floor(place)
        return [
            g.Gather(x, g.Clip(g.cast(at, DType.INT64), 0, before - 1), axis=axis)
            * g.along(g.cast(g.Round(share * 2048), DType.INT32), axis, x.rank)
            for at, share in ((first, 1 - (place - first)), (first + 1, place - first))
        ]

    left, right = taps(g.cast(data, DType.INT32), -2, old[1], new[1])
    upper, lower = taps((left + right) / 16, -3, old[0], new[0])
    return g.cast((upper / 65536 + lower / 65536 + 2) / 4, DType.UINT8)
