"""Pooling over regions of interest, and deformable convolution."""

from __future__ import annotations

import math
from typing import Literal, TypeAlias

from opregistry.errors import UnsupportedError
from opregistry.formats.caffe2.framework import caffe2
from opregistry.formats.caffe2.lowerings.windows import explicit_pads, per_axis
from opregistry.graph import Builder, DType, Ints, Value
from opregistry.graph.training import stop_gradient
from opregistry.recipes.deformable import deformable_conv
from opregistry.recipes.expectations import expect, expect_shape
from opregistry.recipes.region_pooling import cell_channels, max_pool, position_average
from opregistry.recipes.regions import Regions, align, align_by_samples

Order: TypeAlias = Literal["NCHW", "NHWC"]


@caffe2.op("RoIAlign", onnx="RoiAlign", torch="torchvision.ops.roi_align")
def roi_align(
    g: Builder,
    x: Value,
    rois: Value,
    *,
    spatial_scale: float = 1.0,
    pooled_h: int = 1,
    pooled_w: int = 1,
    sampling_ratio: int = -1,
    aligned: bool = False,
    order: Order = "NCHW",
) -> Value:
    """Without `aligned` there is no half-pixel shift, and a box is at least 1 by 1. With it and adaptive
    sampling, a box of zero width or height gives NaN. Four columns mean image 0."""
    regions = Regions.indexed(g, x, rois, (pooled_h, pooled_w), spatial_scale)
    pooled = align(
        g, g.move_axis(x, order.index("C"), 1), regions, sampling_ratio, aligned, empty_is_nan=True
    )
    return g.move_axis(pooled, 1, order.index("C"))


@caffe2.op("RoIAlignRotated", onnx="Gather, Mul, ReduceSum", torch="detectron2.layers.roi_align_rotated")
def roi_align_rotated(
    g: Builder,
    x: Value,
    rois: Value,
    *,
    spatial_scale: float = 1.0,
    pooled_h: int = 1,
    pooled_w: int = 1,
    sampling_ratio: int = -1,
    aligned: bool = False,
    order: Order = "NCHW",
) -> Value:
    """RoIAlign on boxes of centre x, centre y, width, height and degrees anticlockwise."""
    regions = Regions.indexed(g, x, rois, (pooled_h, pooled_w), spatial_scale, columns=5)
    x = g.move_axis(x, order.index("C"), 1)
    pooled = align_by_samples(
        g, x, regions, sampling_ratio, aligned, radians_per_unit=math.pi / 180, empty_is_nan=True
    )
    return g.move_axis(pooled, 1, order.index("C"))


@caffe2.op("RoIPoolF", onnx="MaxRoiPool", torch="torchvision.ops.roi_pool")
def roi_pool_f(
    g: Builder, x: Value, rois: Value, *, spatial_scale: float = 1.0, pooled_h: int = 1, pooled_w: int = 1
) -> list[Value]:
    """Detectron's copy of RoIPool, which always gives the argmaxes."""
    pooled, chosen = max_pool(g, x, Regions.indexed(g, x, rois, (pooled_h, pooled_w), spatial_scale))
    return [pooled, g.cast(chosen, DType.INT32)]


@caffe2.op("RoIPool", onnx="MaxRoiPool", torch="torchvision.ops.roi_pool")
def roi_pool(
    g: Builder,
    x: Value,
    rois: Value,
    *,
    spatial_scale: float = 1.0,
    pooled_h: int = 1,
    pooled_w: int = 1,
    is_test: bool = False,
    order: Literal["NCHW"] = "NCHW",
) -> list[Value]:
    """Corners are rounded half away from zero, and both belong to the box. A bin outside the map is 0, with
    an argmax of -1. is_test leaves the argmaxes out."""
    outputs = roi_pool_f(g, x, rois, spatial_scale=spatial_scale, pooled_h=pooled_h, pooled_w=pooled_w)
    return outputs[:1] if is_test else outputs


@caffe2.op("PSRoIPool", onnx="MatMul, Mul, ReduceSum", torch="torchvision.ops.ps_roi_pool")
def ps_roi_pool(
    g: Builder, x: Value, rois: Value, *, spatial_scale: float = 1.0, group_size: int = 1, output_dim: int = 1
) -> list[Value]:
    """Corners are rounded before they are scaled, and the far ones grow by 1, which torchvision does not do.
    Despite its name, the second output is each bin's input channel."""
    cells = (group_size, group_size)
    pooled = position_average(g, x, Regions.indexed(g, x, rois, cells, spatial_scale), output_dim, cells)
    return [pooled, g.full_like(pooled, cell_channels(output_dim, cells, cells), DType.INT32)]


@caffe2.op(
    "DeformConv", onnx="Gather, Mul, MatMul", torch="torchvision.ops.deform_conv2d, except at the borders"
)
def deform_conv(
    g: Builder,
    x: Value,
    offset: Value,
    filter_: Value,
    bias: Value | None,
    *,
    kernel: int = -1,
    kernels: Ints = (),
    kernel_h: int = -1,
    kernel_w: int = -1,
    stride: int = -1,
    strides: Ints = (),
    stride_h: int = -1,
    stride_w: int = -1,
    dilation: int = -1,
    dilations: Ints = (),
    dilation_h: int = -1,
    dilation_w: int = -1,
    pad: int = -1,
    pads: Ints = (),
    pad_t: int = -1,
    pad_l: int = -1,
    pad_b: int = -1,
    pad_r: int = -1,
    group: int = 1,
    deformable_group: int = 1,
    order: Literal["NCHW"] = "NCHW",
    legacy_pad: int = 0,
    no_gradient_to_input: bool = False,
) -> Value:
    """A sample before the first row or column is 0, and one within a pixel past the last repeats it.
    torchvision fades to 0 on every side. An attribute of -1 is one that is not set."""
    sides = kernels or ((kernel, kernel) if kernel != -1 else (kernel_h, kernel_w))
    if kernels or -1 not in sides:
        expect(len(sides) == 2, f"kernels must have 2 entries, got {list(sides)}")
        expect_shape("filter", filter_, None, None, *sides)
    if legacy_pad:
        raise UnsupportedError("legacy_pad is not supported")
    numbers = {"stride": stride, "stride_h": stride_h, "stride_w": stride_w}
    numbers |= {"dilation": dilation, "dilation_h": dilation_h, "dilation_w": dilation_w}
    numbers |= {"pad": pad, "pad_t": pad_t, "pad_l": pad_l, "pad_b": pad_b, "pad_r": pad_r}
    given: dict[str, int | Ints] = {"strides": strides, "dilations": dilations, "pads": pads}
    given |= {name: value for name, value in numbers.items() if value != -1}
    before, after = explicit_pads(given, 2)
    expect(before == after, f"pads must be the same on opposite sides, got {[*before, *after]}")
    return deformable_conv(
        g,
        stop_gradient(g, x) if no_gradient_to_input else x,
        offset,
        None,
        filter_,
        bias,
        strides=per_axis(given, "stride", 2),
        pads=before,
        dilations=per_axis(given, "dilation", 2),
        groups=group,
        offset_groups=deformable_group,
        border="clamped",
    )
