"""Convolution and its gradient."""

from __future__ import annotations

from typing import Literal

from opregistry.errors import Error
from opregistry.formats.mxnet.conventions import channels_first, in_layout
from opregistry.formats.mxnet.framework import mxnet
from opregistry.graph import Builder, Ints, Value
from opregistry.recipes.convolution import Geometry, data_gradient, weight_gradient

Layout = Literal["NCW", "NCHW", "NCDHW", "NWC", "NHWC", "NDHWC"] | None


def _geometry(data: Value, kernel: Ints, stride: Ints, dilate: Ints, pad: Ints, groups: int) -> Geometry:
    rank = len(kernel)
    if data.rank != rank + 2 or any(len(each) not in (0, rank) for each in (stride, dilate, pad)):
        raise Error(
            f"kernel {kernel}, stride {stride}, dilate {dilate} and pad {pad} do not all fit data {data}"
        )
    return Geometry(kernel, stride or (1,) * rank, dilate or (1,) * rank, pad or (0,) * rank, groups)


@mxnet.op("Convolution", onnx="Conv", torch="torch.nn.functional.conv2d", kernel_wins_in=["torch"])
def convolution(
    g: Builder,
    data: Value,
    weight: Value,
    bias: Value | None,
    *,
    kernel: Ints,
    num_filter: int,
    stride: Ints = (),
    dilate: Ints = (),
    pad: Ints = (),
    num_group: int = 1,
    no_bias: bool = False,
    layout: Layout = None,
    workspace: int = 1024,
    cudnn_tune: str = "",
    cudnn_off: bool = False,
) -> Value:
    """The core kernel takes the 2-D depthwise case, channels-last tensors included, and the lowering takes
    the rest. workspace and the cudnn attributes change nothing."""
    geometry = _geometry(data, kernel, stride, dilate, pad, num_group)
    x, filters = channels_first(g, data, layout), channels_first(g, weight, layout)
    geometry.check(x, filters, num_filter)
    if bias is None and not no_bias:
        raise Error("input bias is missing, and no_bias is not set")
    return in_layout(g, g.Conv(x, filters, None if no_bias else bias, **geometry.attributes()), layout)


@mxnet.op(
    "_backward_Convolution",
    onnx="ConvTranspose, Conv, ReduceSum",
    torch="torch.ops.aten.convolution_backward",
)
def backward_convolution(
    g: Builder,
    out_grad: Value,
    data: Value,
    weight: Value,
    bias: Value | None,
    *,
    kernel: Ints,
    num_filter: int,
    stride: Ints = (),
    dilate: Ints = (),
    pad: Ints = (),
    num_group: int = 1,
    no_bias: bool = False,
    layout: Layout = None,
    workspace: int = 1024,
    cudnn_tune: str = "",
    cudnn_off: bool = False,
    req: str = "write",
) -> list[Value | None]:
    """req is write, add or null, once or for each gradient, and out= holds the tensors that are written or
    added to. The bias is not read, and may be left out."""
    geometry = _geometry(data, kernel, stride, dilate, pad, num_group)
    dy, x, filters = (channels_first(g, each, layout) for each in (out_grad, data, weight))
    geometry.check(x, filters, num_filter)
    words = req.split(",")
    count = 2 if no_bias else 3
    if len(words) not in (1, count, 3) or not set(words) <= {"write", "null"}:
        raise Error(f"req must be write or null here, once or for each of the {count} gradients, got {req!r}")
    wanted = [word == "write" for word in (words * 3)[:count]] + [False]
    return [
        in_layout(g, data_gradient(g, dy, x, filters, geometry), layout) if wanted[0] else None,
        in_layout(g, weight_gradient(g, dy, x, geometry), layout) if wanted[1] else None,
        g.sum(dy, [0, *range(2, dy.rank)]) if wanted[2] else None,
    ]
