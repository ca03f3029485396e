"""Deformable convolution, in its two versions."""

from __future__ import annotations

from typing import Any, Literal

from opregistry.formats.mxnet.framework import mxnet
from opregistry.graph import Builder, Ints, Value
from opregistry.recipes.deformable import deformable_conv
from opregistry.recipes.expectations import expect, expect_shape


def _check_filters(weight: Value, bias: Value | None, kernel: Ints, count: int, no_bias: bool) -> None:
    expect_shape("weight", weight, count, None, *kernel)
    expect(bias is not None or no_bias, "input bias is missing, and no_bias is not set")
    expect(bias is None or not no_bias, "input bias was given although no_bias is set")


def _window(stride: Ints, dilate: Ints, pad: Ints, groups: int, offset_groups: int) -> dict[str, Any]:
    window = {"strides": stride, "pads": pad, "dilations": dilate}
    return {**window, "groups": groups, "offset_groups": offset_groups}


@mxnet.op(
    "_contrib_DeformableConvolution",
    onnx="Gather, Mul, MatMul",
    torch="torchvision.ops.deform_conv2d, except at the borders",
)
def deformable_convolution(
    g: Builder,
    data: Value,
    offset: Value,
    weight: Value,
    bias: Value | None,
    *,
    kernel: Ints,
    stride: Ints = (),
    dilate: Ints = (),
    pad: Ints = (),
    num_filter: int,
    num_group: int = 1,
    num_deformable_group: int = 1,
    workspace: int = 1024,
    no_bias: bool = False,
    layout: Literal["None", "NCHW"] = "None",
) -> Value:
    """Offsets are (dy, dx) for each tap. A sample before the first row or column is 0, and one within a pixel
    past the last repeats it. torchvision fades to 0 on every side."""
    _check_filters(weight, bias, kernel, num_filter, no_bias)
    window = _window(stride, dilate, pad, num_group, num_deformable_group)
    return deformable_conv(g, data, offset, None, weight, bias, border="clamped", **window)


@mxnet.op(
    "_contrib_ModulatedDeformableConvolution",
    onnx="DeformConv from opset 19; Gather, Mul, MatMul",
    torch="torchvision.ops.deform_conv2d",
)
def modulated_deformable_convolution(
    g: Builder,
    data: Value,
    offset: Value,
    mask: Value,
    weight: Value,
    bias: Value | None,
    *,
    kernel: Ints,
    stride: Ints = (),
    dilate: Ints = (),
    pad: Ints = (),
    num_filter: int,
    num_group: int = 1,
    num_deformable_group: int = 1,
    workspace: int = 1024,
    no_bias: bool = False,
    layout: Literal["None", "NCHW"] = "None",
    im2col_step: int = 64,
) -> Value:
    """Unlike DeformableConvolution, it pads with zeros in the usual way. The mask arrives with its sigmoid
    applied."""
    _check_filters(weight, bias, kernel, num_filter, no_bias)
    window = _window(stride, dilate, pad, num_group, num_deformable_group)
    return deformable_conv(g, data, offset, mask, weight, bias, **window)
