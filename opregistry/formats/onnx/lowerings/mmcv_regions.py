"""The RoIAlign nodes of the mmcv and mmdeploy domains."""

from __future__ import annotations

from dataclasses import replace
from typing import Literal

import numpy as np

from opregistry.formats.onnx.lowerings.mmcv import mmcv
from opregistry.graph import Builder, DType, Floats, Value
from opregistry.recipes.regions import Regions, align, align_by_samples
from opregistry.recipes.segments import true_positions


def _pool(g: Builder, x: Value, regions: Regions, ratio: int, aligned: bool, takes_maxima: bool) -> Value:
    if takes_maxima:
        return align_by_samples(g, x, regions, ratio, aligned, takes_maxima=True)
    return align(g, x, regions, ratio, aligned)


@mmcv.op("MMCVRoiAlign", onnx="RoiAlign for avg; Gather, Mul, ReduceMax", torch="torchvision.ops.roi_align")
def roi_align(
    g: Builder,
    input_: Value,
    rois: Value,
    *,
    output_height: int,
    output_width: int,
    sampling_ratio: int = 0,
    aligned: bool = True,
    spatial_scale: float = 1.0,
    mode: Literal["avg", "max"] = "avg",
) -> Value:
    """Mode max takes the largest bilinear sample. ONNX's RoiAlign takes the largest weighted corner instead,
    and gives other numbers."""
    regions = Regions.indexed(g, input_, rois, (output_height, output_width), spatial_scale)
    return _pool(g, input_, regions, sampling_ratio, aligned, mode == "max")


@mmcv.op("MMCVRoIAlignRotated", onnx="Gather, Mul, ReduceSum", torch="mmcv.ops.roi_align_rotated")
def roi_align_rotated(
    g: Builder,
    input_: Value,
    rois: Value,
    *,
    output_height: int,
    output_width: int,
    sampling_ratio: int = 0,
    aligned: bool = True,
    spatial_scale: float = 1.0,
    clockwise: bool = False,
) -> Value:
    """A box is a batch index, centre x, centre y, width, height and an angle in radians."""
    regions = Regions.indexed(g, input_, rois, (output_height, output_width), spatial_scale, columns=5)
    return align_by_samples(
        g, input_, regions, sampling_ratio, aligned, radians_per_unit=-1 if clockwise else 1
    )


@mmcv.op("MMCVMultiLevelRoiAlign", onnx="RoiAlign for each level", torch="torchvision.ops.MultiScaleRoIAlign")
def multi_level_roi_align(
    g: Builder,
    rois: Value,
    *feats: Value,
    output_height: int,
    output_width: int,
    sampling_ratio: int = 0,
    aligned: bool = True,
    featmap_strides: Floats,
    pool_mode: bool = True,
    finest_scale: int = 56,
    roi_scale_factor: float = -1.0,
) -> Value:
    """A box goes to level floor(log2(sqrt(area) / finest_scale + 1e-6)), and only then grows by a positive
    roi_scale_factor. pool_mode is 0 for the maximum and 1 for the mean."""
    regions = Regions.indexed(g, feats[0], rois, (output_height, output_width), 1)
    near, far = g.split(regions.boxes, 2, 1)
    size = g.Sqrt(g.reduce("ReduceProd", far - near, [1], keepdims=True)) / finest_scale + 1e-6
    levels = g.sum(g.cast(size >= np.append(2.0 ** np.arange(1, len(feats)), np.nan), DType.INT64), [1])
    if roi_scale_factor > 0:
        centre, half = (near + far) / 2, (far - near + 1) * float(np.float32(roi_scale_factor)) / 2 - 0.5
        near, far = centre - half, centre + half
    boxes = g.concat([near, g.Max(near, far)], 1)

    members = [true_positions(g, g.Equal(levels, level)) for level in range(len(feats))]
    pooled = []
    for features, stride, own in zip(feats, featmap_strides, members, strict=True):
        scale = float(np.float32(1 / stride))
        on_level = replace(
            regions, images=g.Gather(regions.images, own), boxes=g.Gather(boxes, own), scale=scale
        )
        pooled.append(_pool(g, features, on_level, sampling_ratio, aligned, not pool_mode))
    numbers = g.Range(g.const(0), g.size(rois, 0), 1)
    return g.Gather(g.concat(pooled, 0), g.ScatterElements(numbers, g.concat(members, 0), numbers))
