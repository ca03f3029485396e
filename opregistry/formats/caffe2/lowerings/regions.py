"""Pooling over regions of interest, and deformable convolution."""

from __future__ import annotations

import math
from typing import Literal, TypeAlias, Unpack

from opregistry.errors import UnsupportedError
from opregistry.formats.caffe2.framework import caffe2
from opregistry.formats.caffe2.lowerings.windows import DilatedWindow, explicit_pads, per_axis
from opregistry.graph import Builder, DType, Value
from opregistry.graph.training import stop_gradient
from opregistry.recipes.deformable import deformable_conv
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
    order: Order = "NCHW",
    pooled_h: int = 1,
    pooled_w: int = 1,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Value:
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
    pooled, chosen = max_pool(g, x, Regions.indexed(g, x, rois, (pooled_h, pooled_w), spatial_scale))
    return [pooled, g.cast(chosen, DType.INT32)]


@caffe2.op("RoIPool", onnx="MaxRoiPool", torch="torchvision.ops.roi_pool")
def roi_pool(
    g: Builder,
    x: Value,
    rois: Value,
    *,
    is_test: bool = False,
    order: Literal["NCHW"] = "NCHW",
    spatial_scale: float = 1.0,
    pooled_h: int = 1,
    pooled_w: int = 1,
) -> list[Value]:
    outputs = roi_pool_f(g, x, rois, spatial_scale=spatial_scale, pooled_h=pooled_h, pooled_w=pooled_w)
    return outputs[:1] if is_test else outputs


@caffe2.op("PSRoIPool", onnx="MatMul, Mul, ReduceSum", torch="torchvision.ops.ps_roi_pool")
def ps_roi_pool(
    g: Builder, x: Value, rois: Value, *, spatial_scale: float = 1.0, group_size: int = 1, output_dim: int = 1
) -> list[Value]:
    cells = (group_size, group_size)
    pooled = position_average(g, x, Regions.indexed(g, x, rois, cells, spatial_scale), output_dim, cells)
    return [pooled, g.full_like(pooled, cell_channels(output_dim, cells, cells), DType.INT32)]


@caffe2.op("DeformConv", onnx="Gather, Mul, MatMul", torch="torchvision.ops.deform_conv2d")
def deform_conv(
    g: Builder,
    x: Value,
    offset: Value,
    filter_: Value,
    bias: Value | None,
    *,
    group: int = 1,
    deformable_group: int = 1,
    order: Literal["NCHW"] = "NCHW",
    no_gradient_to_input: bool = False,
    **window: Unpack[DilatedWindow],
) -> Value:
    if window.get("legacy_pad") or window.get("global_pooling"):
        raise UnsupportedError("legacy_pad and global_pooling are not supported")
    given = {name: value for name, value in window.items() if value != -1}
    return deformable_conv(
        g,
        stop_gradient(g, x) if no_gradient_to_input else x,
        offset,
        None,
        filter_,
        bias,
        strides=per_axis(given, "stride", 2),
        pads=explicit_pads(given, 2)[0],
        dilations=per_axis(given, "dilation", 2),
        groups=group,
        offset_groups=deformable_group,
        border="clamped",
    )
