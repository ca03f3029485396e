"""Gluon's image transforms. An image is (H, W, C), or a batch of them, until to_tensor."""

from __future__ import annotations

from typing import Literal

import numpy as np

from opregistry.errors import Error, UnsupportedError
from opregistry.formats.mxnet.conventions import require_rank
from opregistry.formats.mxnet.framework import mxnet
from opregistry.formats.mxnet.lowerings.slicing import reverse
from opregistry.graph import Builder, DType, Floats, Value
from opregistry.recipes.quantization import straight_through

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
    x = data if data.is_float else g.cast(data, DType.FLOAT)
    centre, spread = (g.const(np.reshape(each, (-1, 1, 1)), x.dtype) for each in (mean, std))
    return g.cast((x - centre) / spread, data.dtype)


@mxnet.op("_image_crop", onnx="Slice", torch=f"{_TRANSFORMS}.crop")
def crop(g: Builder, data: Value, *, x: int, y: int, width: int, height: int) -> Value:
    require_rank(data, 3, 4)
    if min(x, y) < 0 or min(width, height) < 1:
        raise Error("x and y must not be negative, and width and height must be positive")
    cut = g.Slice(data, [y, x], [y + height, x + width], [data.rank - 3, data.rank - 2])
    # This fails where the window leaves the image.
    return g.reshape(cut, [*g.sizes(data)[:-3], height, width, g.size(data, -1)])


@mxnet.op("_image_random_crop", onnx="Slice", torch=f"{_TRANSFORMS}.center_crop")
def placed_crop(
    g: Builder,
    data: Value,
    *,
    width: int,
    height: int,
    xrange: Floats = (0.0, 1.0),
    yrange: Floats = (0.0, 1.0),
    interp: Literal[0, 1, 2, 3, 4] = 1,
) -> Value:
    """MXNet 2's CenterCrop, whose ranges hold one place each. Too small an image is cut, and then resized."""
    require_rank(data, 3, 4)
    if len(set(xrange)) != 1 or len(set(yrange)) != 1:
        raise UnsupportedError("xrange and yrange must each hold one place, since others draw random numbers")
    if min(width, height) < 1 or not all(0 <= each <= 1 for each in (*xrange, *yrange)):
        raise Error("width and height must be positive, and xrange and yrange lie between 0 and 1")
    whole = g.vector(g.sizes(data)[-3:-1])
    rows = g.Min(g.Gather(whole, 0), height)
    sizes = g.Min(whole, g.vector([rows, rows * width // height]))
    starts = g.cast(g.cast(whole - sizes, DType.FLOAT) * [yrange[0], xrange[0]], DType.INT64)
    cut = g.Slice(data, starts, starts + sizes, [data.rank - 3, data.rank - 2])
    result: Value = g.apply("mxnet::_image_resize", cut, size=(width, height), interp=interp)
    return result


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
