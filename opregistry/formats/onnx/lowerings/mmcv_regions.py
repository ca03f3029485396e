"""The RoIAlign nodes of the mmcv and mmdeploy domains."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from opregistry.formats.onnx.lowerings.mmcv import MMCV, MMDEPLOY_PLUGINS, mmcv, mmdeploy
from opregistry.graph import Builder, DType, Floats, Value, control_flow
from opregistry.recipes.expectations import expect, expect_shape
from opregistry.recipes.region_pooling import precise_average
from opregistry.recipes.regions import Regions, Sampler, align, align_by_samples
from opregistry.recipes.segments import largest, true_positions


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
    roi_scale_factor. pool_mode is 0 for the maximum and 1 for the mean. These defaults are MMDetection's. A
    node in a file has the plugin's, and is mmdeploy::MMCVMultiLevelRoiAlign."""
    expect(finest_scale > 0, "finest_scale must be positive")
    regions = Regions.indexed(g, feats[0], rois, (output_height, output_width), 1)
    near, far = g.split(regions.boxes, 2, 1)
    size = g.Sqrt(g.reduce("ReduceProd", far - near, [1])) / finest_scale + 1e-6
    if roi_scale_factor > 0:
        centre, half = (near + far) / 2, (far - near + 1) * float(np.float32(roi_scale_factor)) / 2 - 0.5
        near, far = centre - half, centre + half
    regions = replace(regions, boxes=g.concat([near, g.Max(near, far)], 1))
    return by_level(
        g,
        regions,
        size,
        feats,
        featmap_strides,
        lambda x, own: _pool(g, x, own, sampling_ratio, aligned, not pool_mode),
    )


@replace(MMDEPLOY_PLUGINS, framework=mmdeploy).op(
    "MMCVMultiLevelRoiAlign",
    "multi_level_roi_align",
    onnx="RoiAlign for each level",
    torch="torchvision.ops.MultiScaleRoIAlign",
)
def multi_level_plugin(
    g: Builder,
    rois: Value,
    *feats: Value,
    output_height: int = 7,
    output_width: int = 7,
    sampling_ratio: int = 2,
    aligned: bool = False,
    featmap_strides: Floats,
    pool_mode: bool = False,
    finest_scale: int = 56,
    roi_scale_factor: float = -1.0,
) -> Value:
    """mmcv::MMCVMultiLevelRoiAlign with the plugin's defaults, which take the maximum and are not aligned."""
    return multi_level_roi_align(
        g,
        rois,
        *feats,
        output_height=output_height,
        output_width=output_width,
        sampling_ratio=sampling_ratio,
        aligned=aligned,
        featmap_strides=featmap_strides,
        pool_mode=pool_mode,
        finest_scale=finest_scale,
        roi_scale_factor=roi_scale_factor,
    )


def by_level(
    g: Builder,
    regions: Regions,
    size: Value,
    feats: Sequence[Value],
    strides: Sequence[float],
    pool: Callable[[Value, Regions], Value],
) -> Value:
    """Pools each box from the level floor(log2(size)), and keeps the boxes' order."""
    for features in feats:
        expect_shape("a feature map", features, *feats[0].shape[:2], None, None)
    reached = g.unsqueeze(size, [1]) >= np.append(2.0 ** np.arange(1, len(feats)), np.nan)
    levels = g.sum(g.cast(reached, DType.INT64), [1])
    members = [true_positions(g, g.Equal(levels, level)) for level in range(len(feats))]
    pooled = []
    for features, stride, own in zip(feats, strides, members, strict=True):
        images, boxes = g.Gather(regions.images, own), g.Gather(regions.boxes, own)
        pooled.append(pool(features, Regions(images, boxes, regions.bins, float(np.float32(1 / stride)))))
    numbers = g.Range(g.const(0), g.size(regions.boxes, 0), 1)
    return g.Gather(g.concat(pooled, 0), g.ScatterElements(numbers, g.concat(members, 0), numbers))


@MMDEPLOY_PLUGINS.op(
    "MMCVMultiLevelRotatedRoiAlign",
    "multi_level_rotated_roi_align",
    onnx="Gather, Mul, ReduceSum",
    torch="mmcv.ops.roi_align_rotated",
)
def multi_level_rotated_roi_align(
    g: Builder,
    rois: Value,
    *feats: Value,
    output_height: int = 7,
    output_width: int = 7,
    sampling_ratio: int = 2,
    aligned: bool = False,
    featmap_strides: Floats,
    clockwise: bool = False,
    finest_scale: int = 56,
    roi_scale_factor: float = -1.0,
) -> Value:
    """A box's level is chosen before it grows. A side counts as at least one pixel, even when aligned."""
    regions = Regions.indexed(g, feats[0], rois, (output_height, output_width), 1, columns=5)
    size = g.Sqrt(g.reduce("ReduceProd", g.slice(regions.boxes, 1, 2, 4), [1])) / finest_scale + 1e-6

    def pool(features: Value, own: Regions) -> Value:
        centre, sides, angle = g.split(own.boxes, [2, 2, 1], 1)
        sides = sides * roi_scale_factor if roi_scale_factor > 0 else sides
        boxes = g.concat([centre * own.scale - 0.5 * aligned, sides * own.scale, angle], 1)
        on_map = replace(own, boxes=boxes, scale=1)
        return align_by_samples(
            g, features, on_map, sampling_ratio, False, radians_per_unit=-1 if clockwise else 1
        )

    return by_level(g, regions, size, feats, featmap_strides, pool)


@MMCV.op("PrRoIPool", "prroi_pool.py", onnx="MatMul", torch="mmcv.ops.prroi_pool")
def precise_roi_pool(
    g: Builder,
    features: Value,
    rois: Value,
    *,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float = 1.0,
) -> Value:
    """The exact mean of the bilinear surface over each bin."""
    return precise_average(
        g, features, Regions.indexed(g, features, rois, (pooled_height, pooled_width), spatial_scale)
    )


@MMCV.op(
    "MMCVDeformRoIPool", "deform_roi_pool.py", onnx="Loop, Gather, Mul", torch="mmcv.ops.deform_roi_pool"
)
def deform_roi_pool(
    g: Builder,
    input_: Value,
    rois: Value,
    offset: Value | None,
    *,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    gamma: float = 0.1,
) -> Value:
    """Aligned RoIAlign whose bins move. The offset is [boxes, 2, height, width], x first, in units of gamma
    times the box's size."""
    regions = Regions.indexed(g, input_, rois, (pooled_height, pooled_width), spatial_scale)
    if offset is None or 0 in offset.shape[1:] or offset.shape == (0,):
        return align(g, input_, regions, sampling_ratio, True)
    sampler, dtype = Sampler(g, input_, regions, sampling_ratio, True, None), regions.boxes.dtype
    shifts = g.reshape(g.cast(offset, dtype), [g.size(rois, 0), 2, pooled_height, pooled_width])
    sampler.across, sampler.down = (
        replace(
            axis,
            bin_starts=axis.bin_starts + g.Gather(shifts, index, axis=1) * axis.bin_size * (bins * gamma),
        )
        for index, (axis, bins) in enumerate(((sampler.across, pooled_width), (sampler.down, pooled_height)))
    )
    counts = g.unsqueeze(sampler.down.samples * sampler.across.samples, [-1])

    def step(index: Value, so_far: Value) -> list[Value]:
        number = g.cast(index, dtype)
        return [g.Where(number < counts, so_far + sampler.take(number), so_far)]

    start = g.full([g.size(rois, 0), pooled_height, pooled_width, g.size(input_, 1)], 0, dtype)
    [sums] = control_flow.loop(g, step, [start], count=largest(g, g.reshape(counts, [-1]), 0))
    return g.cast(g.move_axis(sums / g.Max(counts, 1), -1, 1), input_.dtype)
