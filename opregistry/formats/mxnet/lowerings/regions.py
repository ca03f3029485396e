"""Pooling over regions of interest."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from opregistry.errors import Error
from opregistry.formats.mxnet.framework import mxnet
from opregistry.graph import Builder, Ints, Value
from opregistry.recipes.region_pooling import deformable_average, max_pool, position_average
from opregistry.recipes.regions import Regions, align, align_by_samples, filled_unless, in_batch


@mxnet.op("ROIPooling", onnx="MaxRoiPool", torch="torchvision.ops.roi_pool")
def roi_pooling(g: Builder, data: Value, rois: Value, *, pooled_size: Ints, spatial_scale: float) -> Value:
    """Corners are rounded half away from zero, and both belong to the box. A bin outside the map is 0, and so
    is a box whose batch index is outside the batch."""
    regions = Regions.indexed(g, data, rois, pooled_size, spatial_scale, checked=False)
    kept = (regions.images >= 0) & (regions.images < g.size(data, 0))
    return filled_unless(g, kept, max_pool(g, data, regions.only(g, kept))[0], 0)


@mxnet.op("_contrib_ROIAlign", onnx="RoiAlign", torch="torchvision.ops.roi_align, ps_roi_align")
def roi_align(
    g: Builder,
    data: Value,
    rois: Value,
    *,
    pooled_size: Ints,
    spatial_scale: float,
    sample_ratio: int = -1,
    position_sensitive: bool = False,
    aligned: bool = False,
) -> Value:
    """Without `aligned` there is no half-pixel shift, and a box is at least 1 by 1. A negative batch index
    gives zeros, as on MXNet's GPU; its CPU left that box's output unwritten."""
    regions = Regions.indexed(g, data, rois, pooled_size, spatial_scale, checked=False)
    kept = regions.images >= 0
    regions = replace(regions, images=in_batch(g, data, regions.only(g, kept).images))
    pooled = align(g, data, regions, sample_ratio, aligned, empty_is_nan=True)
    if position_sensitive:
        # Every bin was pooled in every cell's channels, and keeps its own.
        bins = math.prod(pooled_size)
        squares = g.reshape(pooled, [g.size(pooled, 0), g.size(data, 1) // bins, bins * bins])
        pooled = g.Gather(squares, np.arange(bins).reshape(pooled_size) * (bins + 1), axis=2)
    return filled_unless(g, kept, pooled, 0)


@mxnet.op("_contrib_RROIAlign", onnx="Gather, Mul, ReduceSum", torch="detectron2.layers.roi_align_rotated")
def rotated_roi_align(
    g: Builder, data: Value, rois: Value, *, pooled_size: Ints, spatial_scale: float, sampling_ratio: int = -1
) -> Value:
    """A box is a batch index, centre x, centre y, width, height and degrees anticlockwise. MXNet had no
    gradient for it; here the data has one."""
    regions = Regions.indexed(g, data, rois, pooled_size, spatial_scale, columns=5)
    return align_by_samples(g, data, regions, sampling_ratio, aligned=False, radians_per_unit=math.pi / 180)


@mxnet.op("_contrib_PSROIPooling", onnx="MatMul, Mul, ReduceSum", torch="torchvision.ops.ps_roi_pool")
def ps_roi_pooling(
    g: Builder,
    data: Value,
    rois: Value,
    *,
    spatial_scale: float,
    output_dim: int,
    pooled_size: int,
    group_size: int = 0,
) -> Value:
    """Corners are rounded before they are scaled, and the far ones grow by 1, which torchvision does not do.
    A group_size of 0 means pooled_size."""
    regions = Regions.indexed(g, data, rois, (pooled_size, pooled_size), spatial_scale)
    return position_average(g, data, regions, output_dim, [group_size or pooled_size] * 2)


@mxnet.op("_contrib_DeformablePSROIPooling", onnx="Gather, Mul, ReduceSum", torch="mmcv.ops.deform_roi_pool")
def deformable_ps_roi_pooling(
    g: Builder,
    data: Value,
    rois: Value,
    trans: Value | None,
    *,
    spatial_scale: float,
    output_dim: int,
    group_size: int,
    pooled_size: int,
    part_size: int = 0,
    sample_per_part: int = 1,
    trans_std: float = 0.0,
    no_trans: bool = False,
) -> Value:
    """Samples start at a bin's corner, and those more than half a pixel outside the map are not counted.
    `trans` is (dx, dy) for each class, the reverse of DeformableConvolution's order.
    """
    if trans is None and not no_trans:
        raise Error("input trans is missing, and no_trans is not set")
    if rois.rank != 2 or (isinstance(rois.shape[1], int) and rois.shape[1] != 5):
        raise Error(f"the boxes are {rois} but must be a matrix with 5 columns")
    return deformable_average(
        g,
        data,
        Regions.indexed(g, data, rois, (pooled_size, pooled_size), spatial_scale),
        None if no_trans else trans,
        channels=output_dim,
        cells=[group_size] * 2,
        parts=[part_size or pooled_size] * 2,
        samples=sample_per_part,
        shift_scale=trans_std,
    )[0]
