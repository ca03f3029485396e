"""Resizing, padding and rearranging images."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, Unpack

import numpy as np

from opregistry.errors import Error
from opregistry.formats.caffe2.framework import caffe2
from opregistry.formats.caffe2.lowerings.common import (
    Order,
    channels_first,
    counting,
    in_order,
    int64,
    per_channel,
    require_rank,
)
from opregistry.formats.caffe2.lowerings.windows import Padding, explicit_pads
from opregistry.graph import Builder, DType, Value, training
from opregistry.graph.builder import END
from opregistry.io import limits
from opregistry.recipes.resize import resize, scaled_size


def _scales(g: Builder, given: Value | None, defaults: Sequence[float]) -> list[float | Value]:
    if given is None:
        if min(defaults) <= 0:
            raise Error(f"the scales must be positive, got {defaults}")
        return list(defaults)
    if given.inner.const_value is not None:
        training.freeze(given)
        if len(numbers := g.static_value(given).reshape(-1).tolist()) != 2:
            raise Error(f"the scales must be two numbers, got {given}")
        return _scales(g, None, numbers)
    return [g.Gather(training.stop_gradient(g, given), axis) for axis in (0, 1)]


def _nearest(g: Builder, x: Value, scales: Sequence[float | Value]) -> Value:
    """Caffe2 divides by the scale, where the shared recipe multiplies by its reciprocal."""
    if all(isinstance(scale, float) and scale.is_integer() and scale <= 32 for scale in scales):
        return resize(g, x, "nearest", scales=scales)
    for axis, scale in enumerate(scales, 2):
        size = g.size(x, axis)
        positions = g.cast(counting(g, scaled_size(g, size, scale)), DType.FLOAT) / g.cast(scale, DType.FLOAT)
        x = g.Gather(x, g.Min(int64(g, positions), size - 1), axis=axis)
    return x


@caffe2.op("ResizeNearest", onnx="Resize", torch="torch.nn.functional.interpolate", kernel_wins_in=[])
def resize_nearest(
    g: Builder,
    X: Value,
    scales: Value | None,
    *,
    width_scale: float = 1.0,
    height_scale: float = 1.0,
    order: Order = "NCHW",
) -> Value:
    """The size is int(size * scale), and pixel i reads int(i / scale). The input is (height, width)."""
    require_rank(X, 4)
    factors = _scales(g, scales, [height_scale, width_scale])
    return in_order(g, _nearest(g, channels_first(g, X, order), factors), order)


@caffe2.op("ResizeNearest3D", onnx="Resize", torch="torch.nn.functional.interpolate", kernel_wins_in=[])
def resize_nearest_3d(
    g: Builder,
    X: Value,
    *,
    temporal_scale: float = 1.0,
    width_scale: float = 1.0,
    height_scale: float = 1.0,
    order: Order = "NCHW",
) -> Value:
    require_rank(X, 5)
    factors = _scales(g, None, [temporal_scale, height_scale, width_scale])
    return in_order(g, _nearest(g, channels_first(g, X, order), factors), order)


@caffe2.op("UpsampleNearest", onnx="Resize", torch="torch.nn.Upsample")
def upsample_nearest(g: Builder, X: Value, *, scale: int = 2) -> Value:
    """Repeats each pixel of the last two axes."""
    require_rank(X, 3, 4)
    batched = g.unsqueeze(X, range(4 - X.rank))
    return g.squeeze(_nearest(g, batched, _scales(g, None, [float(scale)] * 2)), range(4 - X.rank))


@caffe2.op("UpsampleBilinear", onnx="Resize", torch="torch.nn.UpsamplingBilinear2d")
def upsample_bilinear(
    g: Builder, X: Value, scales: Value | None, *, width_scale: float = 1.0, height_scale: float = 1.0
) -> Value:
    """The corners are aligned."""
    require_rank(X, 4)
    factors = _scales(g, scales, [height_scale, width_scale])
    return resize(g, X, "linear", scales=factors, coordinates="align_corners")


@caffe2.op("PadImage", onnx="Pad", torch="torch.nn.functional.pad", ignore=["kernel", "kernels"])
def pad_image(
    g: Builder,
    X: Value,
    *,
    mode: Literal["constant", "reflect", "edge"] = "constant",
    value: float = 0.0,
    order: Order = "NCHW",
    **padding: Unpack[Padding],
) -> Value:
    """pad_t, pad_l, pad_b and pad_r count only if all four are given. A negative one crops."""
    require_rank(X, 4)
    if padding.get("legacy_pad"):
        raise Error("it takes only explicit padding, not legacy_pad")
    begins, ends = explicit_pads(padding, 2, may_crop=True)
    fill = value if mode == "constant" and value else None
    pads = [0, 0, *begins, 0, 0, *ends]
    padded = g.Pad(channels_first(g, X, order), [max(pad, 0) for pad in pads], fill, mode=mode)
    if min(pads) < 0:  # only now, since a reflection may read what is cropped
        starts, stops = [max(-pad, 0) for pad in begins], [pad if pad < 0 else END for pad in ends]
        padded = g.Slice(padded, starts, stops, [2, 3])
    return in_order(g, padded, order)


def _block_pads(x: Value, block_size: int, pad: int, pad_t: int | None) -> list[int]:
    require_rank(x, 4)
    pads = [pad if pad_t is None else pad_t, pad, pad, pad]
    if block_size < 1 or min(pads) < 0:
        raise Error("block_size must be positive, and the padding not negative")
    return pads


@caffe2.op("SpaceToBatch", onnx="Pad, Reshape, Transpose", torch="torch.nn.PixelUnshuffle")
def space_to_batch(
    g: Builder,
    X: Value,
    *,
    block_size: int = 2,
    pad: int = 0,
    pad_t: int | None = None,
    order: Literal["NCHW"] = "NCHW",
) -> Value:
    """Only the top has padding of its own: Caffe2 never read pad_l, pad_b and pad_r."""
    top, left, bottom, right = _block_pads(X, block_size, pad, pad_t)
    x = g.Pad(X, [0, 0, top, left, 0, 0, bottom, right]) if top or left else X
    batch, channels, height, width = g.sizes(x)
    rows, columns = height // block_size, width // block_size
    blocks = g.reshape(x, [batch, channels, rows, block_size, columns, block_size])
    return g.reshape(
        g.transpose(blocks, [3, 5, 0, 1, 2, 4]), [batch * block_size**2, channels, rows, columns]
    )


@caffe2.op("BatchToSpace", onnx="Reshape, Transpose, Slice", torch="torch.nn.PixelShuffle")
def batch_to_space(
    g: Builder,
    X: Value,
    *,
    block_size: int = 2,
    pad: int = 0,
    pad_t: int | None = None,
    order: Literal["NCHW"] = "NCHW",
) -> Value:
    """The inverse of SpaceToBatch."""
    top, left, bottom, right = _block_pads(X, block_size, pad, pad_t)
    stacked, channels, rows, columns = g.sizes(X)
    batch, height, width = stacked // block_size**2, rows * block_size, columns * block_size
    blocks = g.reshape(X, [block_size, block_size, batch, channels, rows, columns])
    y = g.reshape(g.transpose(blocks, [2, 3, 4, 0, 5, 1]), [batch, channels, height, width])
    return g.Slice(y, [top, left], [height - bottom, width - right], [2, 3]) if top or left else y


@caffe2.op("SpatialNarrowAs", onnx="Slice", torch="torch.narrow")
def spatial_narrow_as(g: Builder, A: Value, B: Value) -> Value:
    """The top left corner of A, with the height and width of B."""
    require_rank(A, 4)
    require_rank(B, 3, 4)
    return g.Slice(A, [0, 0], g.sizes(B)[-2:], [2, 3])


@caffe2.op("IntegralImage", onnx="CumSum", torch="torch.cumsum")
def integral_image(g: Builder, X: Value) -> Value:
    """It starts with a row and a column of zeros. Its gradient, as in Caffe2, sums from the wrong corner."""
    require_rank(X, 4)
    return training.custom_gradient(
        g,
        [X],
        lambda x: [g.Pad(g.CumSum(g.CumSum(x, 3), 2), [0, 0, 1, 1, 0, 0, 0, 0])],
        lambda x, y, dy: [g.CumSum(g.CumSum(g.Slice(dy, [0, 0], [-1, -1], [2, 3]), 3), 2)],
    )[0]


@caffe2.op("PackedInt8BGRANHWCToNCHWCStylizerPreprocess", onnx="Cast, Sub", torch="torch.sub")
def stylizer_preprocess(
    g: Builder, X: Value, mean: Value, *, noise_std: float = 10.0, noise_size: int = 491
) -> Value:
    """Drops alpha, subtracts the mean, and adds a cycle of Gaussian noise.

    Caffe2 drew that noise anew in each process. Here it is always the same draw.
    """
    require_rank(X, 4)
    if not 0 < noise_size <= 1 << 24:
        raise Error(f"noise_size {noise_size} is out of range")
    training.freeze(mean)
    pixels = g.cast(g.slice(X, 3, 0, 3), DType.FLOAT) - per_channel(g, mean, X, "NHWC")
    if noise_std:
        noise = g.const(np.random.RandomState(0).standard_normal(noise_size) * noise_std, DType.FLOAT)
        cycle = counting(g, g.count(pixels, [1, 2, 3])) % noise_size
        pixels = pixels + g.reshape(g.Gather(noise, cycle), g.sizes(pixels)[1:])
    return g.move_axis(pixels, -1, 1)


@caffe2.op("BRGNCHWCToPackedInt8BGRAStylizerDeprocess", onnx="Add, Clip, Cast", torch="torch.clamp")
def stylizer_deprocess(g: Builder, X: Value, mean: Value) -> Value:
    """Adds the mean, truncates to uint8, and appends an opaque alpha."""
    require_rank(X, 4)
    training.freeze(mean)
    pixels = g.move_axis(g.Clip(X + per_channel(g, mean, X, "NCHW"), 0, 255), 1, -1)
    return g.cast(g.Pad(pixels, [0] * 7 + [1], 255), DType.UINT8)


@caffe2.op("RMACRegions", onnx="Constant", torch="torch.tensor")
def rmac_regions(g: Builder, X: Value, *, scales: int = 3, overlap: float = 0.4) -> Value:
    """A grid of square rois at each scale, for each image. It depends only on the size of X."""
    require_rank(X, 4)
    height, width = g.static_size(X, 2), g.static_size(X, 3)
    short, spare = min(height, width), abs(height - width)
    # Two counts can tie, and float32's rounding then decides.
    area, shifts = np.float32(max(short, 1) ** 2), np.float32(spare / np.arange(1, 7))
    extra = 1 + int(np.argmin(abs((area - np.float32(short) * shifts) / area - np.float32(overlap))))
    regions = []
    for level in range(1, min(scales, 2 * short - 1) + 1):
        side = 2 * short // (level + 1)
        xs, ys = (_corners(size, side, level + extra * (size > short)) for size in (width, height))
        regions += [(0, x, y, x + side - 1, y + side - 1) for x in xs for y in ys]
    images = g.unsqueeze(g.cast(counting(g, g.size(X, 0)), DType.FLOAT), [1, 2]) * [1.0, 0.0, 0.0, 0.0, 0.0]
    return g.flatten(images + np.array(regions, np.float32).reshape(-1, 5), 2)


def _corners(size: int, side: int, count: int) -> list[int]:
    step = np.float32((size - side) / max(count - 1, 1))
    return [min(int(step * np.float32(i)), size - side) for i in limits.steps(count)]
