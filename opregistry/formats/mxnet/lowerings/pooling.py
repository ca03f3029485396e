"""Pooling layers."""

from __future__ import annotations

from typing import Literal

from opregistry.errors import Error
from opregistry.formats.mxnet.conventions import Layout, channels_first, in_layout, per_axis, require_rank
from opregistry.formats.mxnet.framework import mxnet
from opregistry.graph import Builder, DType, Ints, Value
from opregistry.recipes import pooling, special
from opregistry.recipes.pooling import Windows


def _windows(x: Value, kernel: Ints, stride: Ints, pad: Ints, convention: str) -> Windows:
    require_rank(x, len(kernel) + 2)
    pad = pad if any(pad) else ()
    strides, pads = per_axis("stride", stride, len(kernel), 1), per_axis("pad", pad, len(kernel), 0)
    if convention != "same":
        return Windows(kernel, strides, pads, pads, "ceil" if convention == "full" else "floor")
    if len(kernel) != 1 or any(pads):
        raise Error("the pooling convention 'same' is for one axis with no padding")
    return Windows(kernel, strides, [0], [kernel[0] - 1])


def _sum(g: Builder, x: Value, windows: Windows | None) -> Value:
    return g.sum(x, range(2, x.rank), keepdims=True) if windows is None else pooling.sum_pool(g, x, windows)


@mxnet.op("Pooling", onnx="MaxPool, AveragePool", torch="torch.nn.MaxPool2d, AvgPool2d")
def pool(
    g: Builder,
    data: Value,
    *,
    kernel: Ints = (),
    pool_type: Literal["max", "avg", "sum", "lp"] = "max",
    global_pool: bool = False,
    pooling_convention: Literal["valid", "full", "same"] = "valid",
    stride: Ints = (),
    pad: Ints = (),
    p_value: Literal[1, 2, 3] | None = None,
    count_include_pad: bool | None = None,
    layout: Layout = None,
    output_size: None = None,
) -> Value:
    """The stride defaults to 1, and averages count the padding. lp takes no absolute values.

    `full` rounds the size up and keeps a last window that starts in the padding, which PyTorch drops.
    """
    require_rank(data, 3, 4, 5)
    x = channels_first(g, data if data.is_float else g.cast(data, DType.FLOAT), layout)
    windows = None if global_pool else _windows(x, kernel, stride, pad, pooling_convention)
    if windows and pooling_convention == "same" and pool_type != "max":
        raise Error("the pooling convention 'same' is for max pooling only")
    if pool_type == "max":
        result = pooling.max_pool(g, x, windows) if windows else pooling.global_max_pool(g, x)
    elif pool_type == "avg":
        counts: pooling.Counts = "inside" if count_include_pad is False else "padding"
        result = pooling.average_pool(g, x, windows, counts) if windows else g.GlobalAveragePool(x)
    elif pool_type == "sum" or p_value == 1:
        result = _sum(g, x, windows)
    elif p_value is None:
        raise Error("lp pooling needs p_value")
    else:
        powers = _sum(g, x**p_value, windows)
        result = g.Sqrt(powers) if p_value == 2 else special.cbrt(g, powers)
    return g.cast(in_layout(g, result, layout), data.dtype)


@mxnet.op("Pooling_v1", onnx="Pad, MaxPool, AveragePool", torch="torch.nn.MaxPool2d, AvgPool2d")
def pool_v1(
    g: Builder,
    data: Value,
    *,
    kernel: Ints = (),
    pool_type: Literal["max", "avg", "sum"] = "max",
    global_pool: bool = False,
    pooling_convention: Literal["valid", "full"] = "valid",
    stride: Ints = (),
    pad: Ints = (),
) -> Value:
    """A maximum sees the padding as zeros, and an average always divides by the whole kernel.

    Every one of equal maxima gets the whole gradient.
    """
    require_rank(data, 4)
    windows = None if global_pool else _windows(data, kernel, stride, pad, pooling_convention)
    if pool_type == "sum":
        return _sum(g, data, windows)
    if windows is None:
        return pooling.global_max_pool(g, data, "all") if pool_type == "max" else g.GlobalAveragePool(data)
    if pool_type == "avg":
        return pooling.average_pool(g, data, windows, "kernel")
    padded = pooling.padded(g, data, windows.begins, windows.ends, 0)
    return pooling.max_pool(g, padded, _windows(data, kernel, stride, (), pooling_convention), "all")


@mxnet.op(
    "_contrib_AdaptiveAvgPooling2D",
    onnx="AveragePool, Gather",
    torch="torch.nn.AdaptiveAvgPool2d",
    # MXNet 2 gave it the attributes of Pooling, and reads none of them.
    ignore=[
        "kernel",
        "pool_type",
        "global_pool",
        "pooling_convention",
        "stride",
        "pad",
        "p_value",
        "count_include_pad",
    ],
)
def adaptive_average_pool(g: Builder, data: Value, *, output_size: Ints = ()) -> Value:
    sizes = output_size or (1,)
    return pooling.adaptive_pool(g, data, sizes * 2 if len(sizes) == 1 else sizes, "average")
