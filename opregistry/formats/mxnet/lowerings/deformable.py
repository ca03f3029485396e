"""Deformable convolution, in its two versions."""

from __future__ import annotations

from typing import Literal, TypedDict, Unpack

from opregistry.formats.mxnet.framework import mxnet
from opregistry.graph import Builder, Ints, Value
from opregistry.recipes.deformable import deformable_conv


class Options(TypedDict, total=False):
    """The kernel's schema holds the defaults, and has checked all of these against the weight."""

    kernel: Ints
    stride: Ints
    dilate: Ints
    pad: Ints
    num_filter: int
    num_group: int
    num_deformable_group: int
    no_bias: bool
    layout: Literal["NCHW", "None"] | None


def _convolve(
    g: Builder,
    data: Value,
    offset: Value,
    mask: Value | None,
    weight: Value,
    bias: Value | None,
    options: Options,
) -> Value:
    return deformable_conv(
        g,
        data,
        offset,
        mask,
        weight,
        bias,
        strides=options.get("stride", ()),
        pads=options.get("pad", ()),
        dilations=options.get("dilate", ()),
        groups=options.get("num_group", 1),
        offset_groups=options.get("num_deformable_group", 1),
        border="clamped" if mask is None else "zeros",
    )


@mxnet.op("_contrib_DeformableConvolution", onnx="Gather, Mul, MatMul", torch="torchvision.ops.deform_conv2d")
def deformable_convolution(
    g: Builder, data: Value, offset: Value, weight: Value, bias: Value | None, **options: Unpack[Options]
) -> Value:
    return _convolve(g, data, offset, None, weight, bias, options)


@mxnet.op(
    "_contrib_ModulatedDeformableConvolution",
    onnx="Gather, Mul, MatMul",
    torch="torchvision.ops.deform_conv2d",
    ignore=["im2col_step"],
)
def modulated_deformable_convolution(
    g: Builder,
    data: Value,
    offset: Value,
    mask: Value,
    weight: Value,
    bias: Value | None,
    **options: Unpack[Options],
) -> Value:
    return _convolve(g, data, offset, mask, weight, bias, options)
