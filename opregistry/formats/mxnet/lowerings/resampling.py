"""Resizing, warping and comparing images."""

from __future__ import annotations

import itertools
from typing import Literal

import numpy as np

from opregistry.errors import Error
from opregistry.formats.mxnet.conventions import needed, positions, require_rank, require_some
from opregistry.formats.mxnet.framework import mxnet
from opregistry.graph import Builder, DType, Ints, Size, Value, training
from opregistry.io import limits

_NEAREST = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}


@mxnet.op("UpSampling", onnx="Resize, ConvTranspose", torch="torch.nn.functional.interpolate")
def upsampling(
    g: Builder,
    *data: Value,
    scale: int,
    sample_type: Literal["nearest", "bilinear"],
    num_filter: int = 0,
    multi_input_mode: Literal["concat", "sum"] = "concat",
    num_args: int | None = None,
) -> Value:
    """bilinear is a depthwise deconvolution, whose weight is the second input.

    nearest brings every input to the first one's output size, and joins them.
    """
    require_some(data)
    require_rank(data[0], 4)
    if scale < 1:
        raise Error(f"scale must be positive, got {scale}")
    if sample_type == "bilinear":
        weight = needed(data[1] if len(data) > 1 else None, "weight", "bilinear needs it")
        channels, window = g.static_size(weight, 0), [2 * scale - scale % 2] * 2
        return g.ConvTranspose(
            data[0], weight, kernel_shape=window, strides=[scale] * 2, pads=[scale // 2] * 4, group=channels
        )
    first = g.Resize(data[0], None, g.const([1.0, 1.0, scale, scale]), **_NEAREST)
    others = [g.Resize(x, None, None, [*g.sizes(x)[:2], *g.sizes(first)[2:]], **_NEAREST) for x in data[1:]]
    return g.Sum(first, *others) if others and multi_input_mode == "sum" else g.concat([first, *others], 1)


def _scaled(g: Builder, size: Size, scale: float | None) -> Size:
    """Truncated, after a product in float32."""
    if scale is None:
        raise Error("it needs both scale_height and scale_width")
    if isinstance(size, int):
        return int(np.float32(size) * np.float32(scale))
    return g.cast(g.cast(size, DType.FLOAT) * scale, DType.INT64)


@mxnet.op("_contrib_BilinearResize2D", onnx="Resize", torch="torch.nn.functional.interpolate")
def bilinear_resize(
    g: Builder,
    data: Value,
    like: Value | None,
    *,
    height: int = 1,
    width: int = 1,
    scale_height: float | None = None,
    scale_width: float | None = None,
    mode: Literal[
        "size", "like", "odd_scale", "to_even_down", "to_even_up", "to_odd_down", "to_odd_up"
    ] = "size",
    align_corners: bool = True,
) -> Value:
    """Corners are aligned by default, and scaled sizes are truncated."""
    require_rank(data, 4)
    batch, channels, *old = g.sizes(data)
    scales = list(zip(old, (scale_height, scale_width), strict=True))
    new: list[Size]
    if mode == "like":
        new = g.sizes(needed(like, "like", "the mode needs it"))[2:]
    elif mode == "size":
        new = [height, width] if scale_height is None else [_scaled(g, *pair) for pair in scales]
    elif mode == "odd_scale":
        new = [_scaled(g, size - size % 2, scale) + size % 2 for size, scale in scales]
    else:
        offset, step = (0 if "even" in mode else 1), (1 if mode.endswith("up") else -1)
        new = [size + (size + offset) % 2 * step for size in old]
    corners = "align_corners" if align_corners else "pytorch_half_pixel"
    sizes = g.vector([batch, channels, *new])
    return g.Resize(data, None, None, sizes, mode="linear", coordinate_transformation_mode=corners)


@mxnet.op("BilinearSampler", onnx="GridSample", torch="torch.nn.functional.grid_sample")
def bilinear_sampler(g: Builder, data: Value, grid: Value) -> Value:
    """The grid is (N, 2, H, W), and corners are aligned."""
    require_rank(data, 4)
    # Runtimes make a number of a position that is NaN.
    marks = g.sum(training.stop_gradient(g, grid), [1], keepdims=True)
    return g.GridSample(data, g.move_axis(grid, 1, -1), align_corners=1) + g.Where(g.IsNaN(marks), marks, 0)


@mxnet.op("GridGenerator", onnx="MatMul", torch="torch.nn.functional.affine_grid")
def grid_generator(
    g: Builder, data: Value, *, transform_type: Literal["affine", "warp"], target_shape: Ints = (0, 0)
) -> Value:
    """The grid is (N, 2, H, W), and corners are aligned. warp takes a flow in pixels."""
    if transform_type == "warp":
        require_rank(data, 4)
        planes = [
            (flow + g.cast(positions(g, data, axis), data.dtype))
            / (g.cast(g.size(data, axis) - 1, data.dtype) / 2)
            for flow, axis in zip(g.split(data, 2, 1), (3, 2), strict=True)
        ]
        return g.concat(planes, 1) - 1
    if len(target_shape) != 2 or min(target_shape) < 1:
        raise Error(f"target_shape must be a height and a width, got {target_shape}")
    ys, xs = (
        g.cast(g.Range(0, size, 1), data.dtype) * (g.const(2, data.dtype) / (size - 1)) - 1
        for size in target_shape
    )
    a, b, c = g.split(g.Reshape(data, [0, 2, 3, 1]), 3, 2)
    return a * xs + b * g.unsqueeze(ys, [1]) + c


@mxnet.op("SpatialTransformer", onnx="MatMul, GridSample", torch="torch.nn.functional.grid_sample")
def spatial_transformer(
    g: Builder,
    data: Value,
    loc: Value,
    *,
    transform_type: Literal["affine"],
    sampler_type: Literal["bilinear"],
    target_shape: Ints = (0, 0),
) -> Value:
    return bilinear_sampler(
        g, data, grid_generator(g, loc, transform_type="affine", target_shape=target_shape)
    )


@mxnet.op("Crop", onnx="Slice", torch="indexing")
def crop(
    g: Builder,
    *data: Value,
    offset: Ints = (0, 0),
    h_w: Ints = (0, 0),
    center_crop: bool = False,
    num_args: int | None = None,
) -> Value:
    """The size is the second input's, or else h_w. Centring rounds down."""
    require_some(data, num_args)
    for each in data:
        require_rank(each, 4)
    sizes = g.sizes(data[1])[2:] if len(data) > 1 else list(h_w)
    if len(sizes) != 2 or len(offset) != 2 or min(offset) < 0 or (len(data) == 1 and min(h_w) < 1):
        raise Error(f"offset {offset} and h_w {h_w} do not describe a window")
    starts: list[Size] = list(offset)
    if center_crop:
        starts = [(whole - size) // 2 for whole, size in zip(g.sizes(data[0])[2:], sizes, strict=True)]
    stops = [
        size if isinstance(at, int) and at == 0 else at + size for at, size in zip(starts, sizes, strict=True)
    ]
    # This fails where the window leaves the image.
    return g.reshape(g.Slice(data[0], starts, stops, [2, 3]), [*g.sizes(data[0])[:2], *sizes])


@mxnet.op("Correlation", onnx="Pad, Slice, Mul, AveragePool", torch="torch.nn.functional.unfold")
def correlation(
    g: Builder,
    data1: Value,
    data2: Value,
    *,
    kernel_size: int = 1,
    max_displacement: int = 1,
    stride1: int = 1,
    stride2: int = 1,
    pad_size: int = 0,
    is_multiply: bool = True,
) -> Value:
    """FlowNet's layer. Each displacement gives a channel, which is a mean over the patch and the channels."""
    require_rank(data1, 4)
    if min(kernel_size, stride1, stride2) < 1 or kernel_size % 2 == 0 or min(pad_size, max_displacement) < 0:
        raise Error("kernel_size must be odd, strides positive, and the rest not negative")
    reach = max_displacement // stride2
    if reach > 64:
        raise Error(f"max_displacement={max_displacement} gives too many channels")
    first, second = (g.Pad(x, [0, 0, pad_size, pad_size] * 2) if pad_size else x for x in (data1, data2))
    sizes = g.sizes(first)[2:]

    def window(x: Value, shift: tuple[int, ...]) -> Value:
        stops = [size - (max_displacement - by) for size, by in zip(sizes, shift, strict=True)]
        return g.Slice(x, [max_displacement + by for by in shift], stops, [2, 3])

    fixed, planes = window(first, (0, 0)), []
    limits.check_parts((2 * reach + 1) ** 2, "steps")
    for shift in itertools.product(range(-reach * stride2, reach * stride2 + 1, stride2), repeat=2):
        moved = window(second, shift)
        # The gradient of a difference of 0 is that of a positive one.
        score = fixed * moved if is_multiply else g.Where(fixed >= moved, fixed - moved, moved - fixed)
        planes.append(g.mean(score, [1], keepdims=True))
    return g.AveragePool(g.concat(planes, 1), kernel_shape=[kernel_size] * 2, strides=[stride1] * 2)
