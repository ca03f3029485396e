"""Convolutions, and the operators that unfold an image into its windows."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict, Unpack

import numpy as np

from opregistry.errors import Error, UnsupportedError
from opregistry.formats.caffe2.framework import caffe2
from opregistry.formats.caffe2.lowerings import windows
from opregistry.formats.caffe2.lowerings.common import Order, channels_first, in_order, require_rank
from opregistry.formats.caffe2.lowerings.windows import DilatedWindow, TransposedWindow
from opregistry.graph import Builder, Ints, Value
from opregistry.recipes.convolution import Geometry, unfolded
from opregistry.recipes.pooling import Windows, full_ends


def conv_operands(
    g: Builder, x: Value, weight: Value, group: int, window: Mapping[str, Any], zero: Any = None
) -> tuple[Value, dict[str, Any]]:
    """The input and the attributes of the standard Conv, for operands that are channels first.

    `zero` is the code that a quantised input is padded with.
    """
    x, attributes = _windows_on(g, x, window, zero)
    kernel, strides, dilations = (attributes[key] for key in ("kernel_shape", "strides", "dilations"))
    Geometry(kernel, strides, dilations, (0,), group).check(x, weight, g.static_size(weight, 0))
    return x, attributes | {"group": group}


def _windows_on(
    g: Builder, x: Value, window: Mapping[str, Any], zero: Any = None
) -> tuple[Value, dict[str, Any]]:
    if window.get("global_pooling"):
        window = {"kernels": tuple(g.static_size(x, axis) for axis in range(2, x.rank))}
    kernel = windows.kernel_of(window, x)
    strides, dilations = (windows.per_axis(window, name, len(kernel)) for name in ("stride", "dilation"))
    x, begins, ends = windows.placed(g, x, window, kernel, strides)
    if window.get("legacy_pad") == windows.CAFFE_POOLING:
        if set(dilations) != {1}:
            raise UnsupportedError("legacy_pad=3 does not go with dilation")
        ends = full_ends(g, x, Windows(kernel, strides, begins, ends, "caffe"))
    pads = [*begins, *ends]
    if any(isinstance(pad, Value) for pad in pads):
        x, pads = g.Pad(x, [0, 0, *begins, 0, 0, *ends], zero), [0] * len(pads)
    return x, {"kernel_shape": kernel, "strides": strides, "dilations": dilations, "pads": pads}


def transposed_window(x: Value, window: Mapping[str, Any]) -> list[Ints]:
    """The kernel, the strides, the padding before and after, and adj."""
    if window.get("legacy_pad") == windows.CAFFE_POOLING:
        raise UnsupportedError("a transposed convolution has no legacy_pad=3")
    kernel, strides = windows.kernel_of(window, x), windows.per_axis(window, "stride", 2)
    extra = windows.per_axis(window, "adj", 2, default=0)
    if any(adj > stride for adj, stride in zip(extra, strides, strict=True)):
        raise Error(f"adj {extra} exceeds the stride {strides}")
    return [kernel, strides, *windows.explicit_pads(window, 2), extra]


@caffe2.op("Conv", "Conv1D", "Conv2D", "Conv3D", onnx="Conv", torch="torch.nn.Conv2d", ignore=["no_bias"])
def conv(
    g: Builder,
    X: Value,
    filter: Value,
    bias: Value | None,
    *,
    group: int = 1,
    order: Order = "NCHW",
    **window: Unpack[DilatedWindow],
) -> Value:
    """The kernel size is never taken from the filter. In NHWC the filter is (M, kH, kW, C / group)."""
    weight = channels_first(g, filter, order)
    x, attributes = conv_operands(g, channels_first(g, X, order), weight, group, window)
    pads = attributes["pads"]
    if x.rank != 4 or group == 1 or weight.shape[:2] != (group, 1) or pads[:2] != pads[2:]:
        return in_order(g, g.Conv(x, weight, bias, **attributes), order)
    depthwise = g.apply(
        "mxnet::Convolution",
        x,
        weight,
        bias,
        kernel=attributes["kernel_shape"],
        stride=attributes["strides"],
        dilate=attributes["dilations"],
        pad=pads[:2],
        num_filter=group,
        num_group=group,
        no_bias=bias is None,
    )
    return in_order(g, depthwise, order)


@caffe2.op("ConvRelu", onnx="Conv, Relu", torch="torch.nn.Conv2d, torch.relu", ignore=["no_bias"])
def conv_relu(
    g: Builder,
    X: Value,
    filter: Value,
    bias: Value | None,
    *,
    group: int = 1,
    order: Order = "NCHW",
    **window: Unpack[DilatedWindow],
) -> Value:
    return g.Relu(conv(g, X, filter, bias, group=group, order=order, **window))


@caffe2.op("ConvTranspose", onnx="ConvTranspose", torch="torch.nn.ConvTranspose2d", ignore=["no_bias"])
def conv_transpose(
    g: Builder,
    X: Value,
    filter: Value,
    bias: Value | None,
    *,
    group: int = 1,
    order: Order = "NCHW",
    **window: Unpack[TransposedWindow],
) -> Value:
    """adj is torch's output_padding. There is no dilation, and legacy_pad SAME means no padding."""
    require_rank(X, 4)
    kernel, strides, begins, ends, extra = transposed_window(X, window)
    x, weight = channels_first(g, X, order), channels_first(g, filter, order)
    if group < 1 or any(
        isinstance(size, int) and size != width for size, width in zip(weight.shape[2:], kernel, strict=False)
    ):
        raise Error(f"the filter is {filter}, which does not fit {group} groups of {kernel}")
    # Runtimes want adj below the stride. A row of zeros adds a whole stride.
    if any(whole := [adj // stride for adj, stride in zip(extra, strides, strict=True)]):
        x = g.Pad(x, [0] * 6 + whole)
    rest = [adj % stride for adj, stride in zip(extra, strides, strict=True)]
    y = g.ConvTranspose(
        x,
        weight,
        bias,
        kernel_shape=kernel,
        strides=strides,
        pads=[*begins, *ends],
        output_padding=rest if any(rest) else None,
        group=group,
    )
    return in_order(g, y, order)


def _check_area(kernel: Sequence[int]) -> None:
    """Unfolding takes a node for each element of the window."""
    if math.prod(kernel) > 4096:
        raise UnsupportedError(f"a kernel of {list(kernel)} is too large to unfold")


@caffe2.op(
    "LC", "LC1D", "LC2D", "LC3D", onnx="Slice, MatMul", torch="torch.nn.functional.unfold", ignore=["no_bias"]
)
def locally_connected(
    g: Builder,
    X: Value,
    filter: Value,
    bias: Value | None,
    *,
    group: int = 1,
    order: Order = "NCHW",
    **window: Unpack[DilatedWindow],
) -> Value:
    """A convolution with another filter at each position: (*positions, M, C / group, *kernel)."""
    require_rank(filter, 2 * X.rank - 2)
    rank = X.rank - 2
    weight = filter if order.upper() == "NCHW" else g.move_axis(filter, -1, rank + 1)
    shape = g.static_shape(weight)
    positions, filters, depth = math.prod(shape[:rank]), shape[rank], math.prod(shape[rank + 1 :])
    if group < 1 or filters % group:
        raise Error(f"{group} groups do not divide the {filters} filters")
    _check_area(shape[rank + 2 :])
    taps = unfolded(g, *_windows_on(g, channels_first(g, X, order), window))
    batch = g.size(X, 0)
    columns = g.transpose(g.reshape(taps, [batch, group, depth, positions]), [3, 1, 2, 0])
    products = g.reshape(weight, [positions, group, filters // group, depth]) @ columns
    y = g.move_axis(g.reshape(products, [*shape[:rank], filters, batch]), -1, 0)
    y = y if bias is None else y + bias
    return g.move_axis(y, -1, 1) if order.upper() == "NCHW" else y


class Unfolding(TypedDict, total=False):
    pad: int
    kernel: int
    kernel_h: int
    kernel_w: int
    stride: int
    stride_h: int
    stride_w: int
    dilation: int
    dilation_h: int
    dilation_w: int


def _unfolding(arguments: Mapping[str, Any]) -> dict[str, Any]:
    kernel, strides, dilations = (
        [arguments.get(f"{name}_{side}", arguments.get(name, default)) for side in "hw"]
        for name, default in (("kernel", 0), ("stride", 1), ("dilation", 1))
    )
    pad = arguments.get("pad", 0)
    if min(*kernel, *strides, *dilations) < 1 or pad < 0:
        raise Error("kernel, stride and dilation must be positive, and pad not negative")
    _check_area(kernel)
    return {"kernel_shape": kernel, "strides": strides, "dilations": dilations, "pads": [pad] * 4}


@caffe2.op("Im2Col", onnx="Slice, Concat", torch="torch.nn.functional.unfold")
def im2col(g: Builder, X: Value, *, order: Order = "NCHW", **window: Unpack[Unfolding]) -> Value:
    """The positions stay a grid. A column runs over (C, kH, kW) in NCHW, and over (kH, kW, C) in NHWC."""
    require_rank(X, 4)
    taps = unfolded(g, channels_first(g, X, order), _unfolding(window))
    batch, channels, area, height, width = g.sizes(taps)
    taps = taps if order.upper() == "NCHW" else g.move_axis(taps, 1, 2)
    return in_order(g, g.reshape(taps, [batch, channels * area, height, width]), order)


@caffe2.op("Col2Im", onnx="ConvTranspose", torch="torch.nn.functional.fold")
def col2im(g: Builder, X: Value, Z: Value, *, order: Order = "NCHW", **window: Unpack[Unfolding]) -> Value:
    """Sums Im2Col's columns into an image with the shape of Z."""
    require_rank(X, 4)
    attributes = _unfolding(window)
    pad, area = attributes.pop("pads")[0], math.prod(attributes["kernel_shape"])
    batch, channels, height, width = g.sizes(channels_first(g, Z, order))
    columns = channels_first(g, X, order)
    grid = g.sizes(columns)[2:]
    if order.upper() == "NHWC":
        columns = g.move_axis(g.reshape(columns, [batch, area, channels, *grid]), 1, 2)
    one_hot = g.const(np.eye(area).reshape(area, 1, *attributes["kernel_shape"]), X.dtype)
    unreached = [stride - 1 for stride in attributes["strides"]]
    planes = g.reshape(columns, [batch * channels, area, *grid])
    spread = g.ConvTranspose(planes, one_hot, **attributes, output_padding=unreached)
    image = g.Slice(spread, [pad, pad], [height + pad, width + pad], [2, 3])
    return in_order(g, g.reshape(image, [batch, channels, height, width]), order)
