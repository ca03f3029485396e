"""Pooling, and its reverse."""

from __future__ import annotations

import math
from typing import Literal

import numpy as np

from opregistry.errors import Error, UnsupportedError
from opregistry.formats.paddle.common import in_range, indices
from opregistry.formats.paddle.framework import op
from opregistry.formats.paddle.layout import (
    Layout,
    PaddingAlgorithm,
    channels_first,
    in_layout,
    padding,
    per_axis,
)
from opregistry.formats.paddle.operands import Sizes
from opregistry.formats.paddle.releases import RELEASES, Behaviour
from opregistry.graph import Builder, DType, Ints, Size, Value
from opregistry.io import limits
from opregistry.recipes import pooling
from opregistry.recipes.pooling import Windows

F = "torch.nn.functional."


@op(
    "pool2d, pool3d, lp_pool2d",
    "pool2d ksize=kernel_size, pool3d ksize=kernel_size, lp_pool2d",
    onnx="MaxPool, AveragePool",
    torch=F + "max_pool2d, avg_pool2d",
)
def pool(
    g: Builder,
    x: Value,
    *,
    kernel_size: Ints,
    pooling_type: Literal["max", "avg", "lp"],
    strides: Ints = (1,),
    paddings: Ints = (0,),
    ceil_mode: bool = False,
    exclusive: bool = True,
    data_format: Layout = "NCHW",
    global_pooling: bool = False,
    adaptive: bool = False,
    padding_algorithm: PaddingAlgorithm = "EXPLICIT",
    norm_type: float = 0.0,
    behaviour: Behaviour = RELEASES["2.6"],
) -> Value:
    """exclusive, the default, leaves the padding out of an average. With adaptive, the kernel is the output's
    size. ceil_mode keeps a last window that lies wholly in the padding, unlike torch. An adaptive maximum
    has that size, but plain windows."""
    x = channels_first(g, x, data_format)
    rank = x.rank - 2
    if global_pooling and adaptive:  # the kernel becomes the input's size, which is then the output's
        if pooling_type == "max":
            raise UnsupportedError("global_pooling is not supported together with an adaptive maximum")
        return in_layout(g, x, data_format)
    kernel = (1,) * rank if global_pooling else per_axis("the kernel", kernel_size, rank)
    if adaptive and any(paddings) and padding_algorithm == "EXPLICIT":
        raise UnsupportedError("paddings are not supported together with adaptive")
    if global_pooling or (adaptive and pooling_type != "max"):
        if pooling_type == "lp":
            raise Error("an lp pool cannot be global or adaptive")
        y = pooling.adaptive_pool(g, x, kernel, "max" if pooling_type == "max" else "average")
        return in_layout(g, y, data_format)
    strides = per_axis("strides", strides, rank)
    begins, ends = padding(g, x, paddings, padding_algorithm, kernel, strides)
    windows = Windows(kernel, strides, begins, ends, "ceil" if ceil_mode else "truncate")
    if adaptive:
        reach = [(width - 1) * stride + width for width, stride in zip(kernel, strides, strict=True)]
        y = _max_pool(g, x, Windows(kernel, strides, begins, reach))
        y = g.Slice(y, [0] * rank, list(kernel), list(range(2, x.rank)))
    elif pooling_type == "max" or (pooling_type == "lp" and norm_type == math.inf):
        y = _max_pool(g, x, windows)
    elif pooling_type == "lp":
        y = pooling.sum_pool(g, x**norm_type, windows) ** (1 / norm_type)
    elif exclusive or behaviour.inclusive_average_divides_by_kernel:
        y = pooling.average_pool(g, x, windows, "inside" if exclusive else "kernel")
    else:
        y = _padded_average(g, x, windows)
    return in_layout(g, y, data_format)


def _max_pool(g: Builder, x: Value, windows: Windows) -> Value:
    y = pooling.max_pool(g, x, windows)
    return g.Max(y, float(np.finfo(np.float32).min)) if x.dtype == DType.DOUBLE else y


def _padded_average(g: Builder, x: Value, windows: Windows) -> Value:
    """The divisor takes each axis to be padded at its end as it is at its beginning."""
    if all(isinstance(a, int) and a == b for a, b in zip(windows.begins, windows.ends, strict=True)):
        return pooling.average_pool(g, x, windows, "padding")
    y = pooling.sum_pool(g, x, windows)
    for axis, (width, stride, pad) in enumerate(
        zip(windows.kernel, windows.strides, windows.begins, strict=True), 2
    ):
        room = g.size(x, axis) + 2 * pad - indices(g, g.size(y, axis)) * stride
        y = y / g.along(g.cast(g.Min(room, width), y.dtype), axis, y.rank)
    return y


@op(
    "max_pool2d_with_index, max_pool3d_with_index",
    "max_pool2d_with_index ksize=kernel_size, max_pool3d_with_index ksize=kernel_size",
    onnx="Gather, ArgMax",
    torch=F + "max_pool2d(return_indices=True)",
)
def max_pool_with_index(
    g: Builder,
    x: Value,
    *,
    kernel_size: Ints,
    strides: Ints = (1,),
    paddings: Ints = (0,),
    global_pooling: bool = False,
    adaptive: bool = False,
    ceil_mode: bool = False,
) -> tuple[Value, Value]:
    """The index is int32, and counts within one channel of one image."""
    rank = x.rank - 2
    kernel = (1,) * rank if global_pooling else per_axis("the kernel", kernel_size, rank)
    if global_pooling and adaptive:
        # The kernel becomes the input's size, which `adaptive` then reads as the output's.
        kernel = tuple(g.static_size(x, axis) for axis in range(2, x.rank))
    strides, pads = per_axis("strides", strides, rank), per_axis("paddings", paddings, rank)
    windows = (
        None
        if adaptive or global_pooling
        else Windows(kernel, strides, pads, pads, "ceil" if ceil_mode else "floor")
    )
    # For each window, the flat positions that it holds. Past the edge, the last position is repeated.
    places = g.const(0)
    for i, size in enumerate(g.sizes(x)[2:]):
        along = _window_positions(g, size, kernel[i], windows, i)
        places = places * size + g.unsqueeze(along, [a for a in range(2 * rank) if a not in (i, rank + i)])
    places = g.reshape(places, [*g.sizes(places)[:rank], -1])
    planes = g.reshape(x, [*g.sizes(x)[:2], g.count(x, range(2, x.rank))])
    taps = g.Gather(planes, places, axis=2)
    best = g.ArgMax(taps, axis=-1, keepdims=1)
    mask = g.cast(
        g.squeeze(g.GatherElements(g.Expand(places, g.Shape(taps)), best, axis=-1), [-1]), DType.INT32
    )
    if windows is None:
        return pooling.adaptive_pool(g, x, kernel, "max"), mask
    y = _max_pool(g, x, windows)
    return y, g.Where(y > float(np.finfo(np.float32).min), mask, -1) if ceil_mode else mask


def _window_positions(g: Builder, size: Size, width: int, windows: Windows | None, axis: int) -> Value:
    if windows is None:
        steps = g.const(np.array(limits.steps(width), np.int64).reshape(-1, 1))
        stops = ((steps + 1) * size + (width - 1)) // width
        return g.Min(steps * size // width + indices(g, size // width + 2), stops - 1)
    stride, pad = windows.strides[axis], windows.begins[axis]
    count = (size + 2 * pad - width + (stride - 1 if windows.rounding == "ceil" else 0)) // stride + 1
    starts = g.unsqueeze(indices(g, count), [1]) * stride - pad
    return g.Min(g.Max(starts + indices(g, width), 0), size - 1)


@op(
    "unpool padding=paddings, unpool3d",
    "unpool, unpool3d",
    onnx="ScatterElements",
    torch=F + "max_unpool2d",
    ignore=["unpooling_type"],
)
def unpool(
    g: Builder,
    x: Value,
    indices: Value,
    *,
    ksize: Ints,
    strides: Ints = (1,),
    paddings: Ints = (0,),
    output_size: Sizes = (),
    data_format: Literal["NCHW", "NCDHW"] = "NCHW",
) -> Value:
    batch, channels, *sizes = g.sizes(x)
    strides, pads = per_axis("strides", strides, len(sizes)), per_axis("paddings", paddings, len(sizes))
    if not any(isinstance(size, Value) or size > 0 for size in output_size):
        output_size = tuple((size - 1) * strides[i] - 2 * pads[i] + ksize[i] for i, size in enumerate(sizes))
    flat = [batch, channels, -1]
    zeros = g.reshape(g.full([batch, channels, *output_size], 0, x.dtype), flat)
    places = in_range(g, g.cast(g.reshape(indices, flat), DType.INT64), g.size(zeros, 2))
    placed = g.ScatterElements(zeros, places, g.reshape(x, flat), axis=2)
    return g.reshape(placed, [batch, channels, *output_size])


@op("", "spp", onnx="MaxPool, AveragePool, Concat", torch=F + "max_pool2d")
def spatial_pyramid(
    g: Builder, x: Value, *, pyramid_height: int, pooling_type: Literal["max", "avg"]
) -> Value:
    levels = []
    limits.check_filled(4.0 ** min(pyramid_height, 64))
    for bins in (2**level for level in range(pyramid_height)):
        sizes = [g.static_size(x, axis) for axis in (2, 3)]
        kernel = tuple(-(-size // bins) for size in sizes)
        pads = tuple((width * bins - size + 1) // 2 for width, size in zip(kernel, sizes, strict=True))
        pooled = pool(g, x, kernel_size=kernel, pooling_type=pooling_type, strides=kernel, paddings=pads)
        levels.append(g.flatten(g.Slice(pooled, [0, 0], [bins, bins], [2, 3])))
    return g.concat(levels, 1)
