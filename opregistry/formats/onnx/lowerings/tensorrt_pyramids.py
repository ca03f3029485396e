"""TensorRT's plugins that pool each box from one level of a feature pyramid."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from opregistry.errors import UnsupportedError
from opregistry.formats.onnx.lowerings.mmcv_regions import by_level
from opregistry.formats.onnx.lowerings.picking import right_way_out
from opregistry.formats.onnx.lowerings.tensorrt import PLUGINS
from opregistry.formats.onnx.lowerings.tensorrt_rcnn import height_and_width
from opregistry.graph import Builder, Ints, Value
from opregistry.recipes import bilinear, boxes, ranking
from opregistry.recipes.expectations import expect, expect_shape
from opregistry.recipes.regions import Regions, align, filled_unless

_EQUIVALENTS: dict[str, Any] = {"onnx": "RoiAlign, Gather", "torch": "torchvision.ops.MultiScaleRoIAlign"}


def _listed(g: Builder, rois: Value, maps: Sequence[Value], levels: int, size: int) -> Regions:
    expect(len(maps) == levels, f"it takes the boxes and {levels} feature maps, got {len(maps)}")
    expect(rois.rank >= 3, f"rois is {rois} but must be [images, boxes, 4]")
    expect_shape("a feature map", maps[0], rois.shape[0], None, None, None)
    count = g.count(rois, [0, 1])
    owners = ranking.positions(g, count) // g.size(rois, 1)
    return Regions.on(g, maps[0], owners, g.reshape(rois, [count, 4]), (size, size), 1)


def _by_area(
    g: Builder,
    regions: Regions,
    area: Value,
    threshold: float,
    maps: Sequence[Value],
    pool: Callable[[Value, Regions], Value],
) -> Value:
    """A box moves up a level when it exceeds the threshold, and again at each fourfold."""
    exceeded = g.unsqueeze(area, [1]) > np.float32(threshold) * 4.0 ** np.arange(len(maps) - 1)
    size = g.Gather(g.const(2.0 ** np.arange(len(maps)), area.dtype), ranking.count_true(g, exceeded))
    return by_level(g, regions, size, maps, [4 << level for level in range(len(maps))], pool)


def _one_sample_each(g: Builder, x: Value, own: Regions, first: Value, step: Value) -> Value:
    """`first` and `step` are x and y for each box. Samples outside the map take its edge."""
    taps = []
    for axis, count in enumerate(own.bins):
        start, stride = (g.along(ranking.column(g, each, 1 - axis), 0, 3) for each in (first, step))
        at = start + stride * g.along(g.cast(ranking.positions(g, count), start.dtype), 1 + axis, 3)
        taps.append(bilinear.clamped(g, at, g.size(x, 2 + axis), ~g.IsNaN(at)))
    planes = g.move_axis(g.widened(x), 1, -1)
    samples = bilinear.sample(g, planes, g.along(own.images, 0, 3), taps[0], taps[1])
    return g.cast(g.move_axis(samples, -1, 1), x.dtype)


def _by_image(g: Builder, pooled: Value, rois: Value) -> Value:
    return g.reshape(pooled, [*g.sizes(rois)[:2], *g.sizes(pooled)[1:]])


@PLUGINS.op("PyramidROIAlign_TRT", "pyramidROIAlignPlugin", **_EQUIVALENTS)
def pyramid_roi_align(
    g: Builder,
    rois: Value,
    *maps: Value,
    pooled_size: int = 7,
    image_size: Ints | None = None,
    fpn_scale: int = 224,
    sampling_ratio: int = 0,
    roi_coords_absolute: bool = True,
    roi_coords_swap: bool = False,
    roi_coords_plusone: bool = False,
    roi_coords_transform: Literal[-1, 0, 1, 2] = 2,
    legacy: bool | None = None,
) -> Value:
    """Boxes are clipped to the image first, and one with no area is still sampled. Transform 2 is aligned, 1
    is not, 0 samples from each bin's corner, and -1 is TensorFlow's crop. `legacy` is Matterport's layer.
    The image is 1024 by 1024 by default. The result is [images, boxes, channels, size, size]."""
    if image_size is None and legacy is None:
        raise UnsupportedError(
            "with neither image_size nor legacy, its meaning changed in TensorRT 8.4. For the earlier one, "
            "map it: --map PyramidROIAlign_TRT=tensorrt::PyramidROIAlign_TRT,legacy:=1"
        )
    image_size = image_size or (1024, 1024)
    expect(len(image_size) == 2 and min(image_size) > 0, "image_size must be a height and a width")
    extent = np.array([image_size[1], image_size[0]] * 2)
    threshold = fpn_scale**2 / (image_size[0] * image_size[1]) / 4
    if legacy:
        roi_coords_absolute, roi_coords_swap, roi_coords_plusone = False, True, False
        roi_coords_transform, sampling_ratio, threshold = -1, 1, 224**2 * 2 / 1024**2 / 16
    if roi_coords_transform == -1 and (sampling_ratio != 1 or pooled_size == 1):
        raise UnsupportedError("attribute roi_coords_transform=-1 needs sampling_ratio=1 and pooled_size > 1")
    regions = _listed(g, rois, maps, 4, pooled_size)
    shares = right_way_out(
        g, g.Gather(regions.boxes, [1, 0, 3, 2], axis=1) if roi_coords_swap else regions.boxes
    )
    shares = g.Clip(shares / extent if roi_coords_absolute else shares, 0.0, 1.0)
    low, high = boxes.pairs(g, shares)
    area = g.reduce("ReduceProd", high - low + roi_coords_plusone / extent[:2], [1])

    def pool(x: Value, own: Regions) -> Value:
        sides = boxes.map_extent(g, x, own.boxes.dtype)
        if roi_coords_transform == -1:
            near, far = boxes.pairs(g, own.boxes * (sides - 1))
            return _one_sample_each(g, x, own, near, (far - near) / (pooled_size - 1))
        near, far = boxes.pairs(g, own.boxes * sides)
        step, shift = (far - near) / pooled_size, g.const(0.5 * (roi_coords_transform < 2), near.dtype)
        if roi_coords_transform == 0:
            shift = shift - step / (sampling_ratio if sampling_ratio > 0 else g.Max(g.Ceil(step), 1)) / 2
        near, far = near + shift, far + shift
        # RoiAlign takes no sample of an empty side, so that is lengthened by a few rounding steps.
        far = g.Max(far, near + (g.Abs(near) + 1) * 2.0**-21)
        return align(g, x, replace(own, boxes=g.concat([near, far], 1), scale=1), sampling_ratio, True)

    return _by_image(g, _by_area(g, replace(regions, boxes=shares), area, threshold, maps, pool), rois)


@PLUGINS.op("MultilevelCropAndResize_TRT", "multilevelCropAndResizePlugin", **_EQUIVALENTS)
def multilevel_crop(
    g: Builder, rois: Value, *maps: Value, pooled_size: int, image_size: Ints = (3, 832, 1344)
) -> Value:
    """One sample at the centre of each bin, from five levels. Boxes are (y1, x1, y2, x2) in pixels. One that
    is empty or leaves the image gives zeros, where the plugin writes nothing."""
    regions = _listed(g, rois, maps, 5, pooled_size)
    regions = replace(regions, boxes=g.Gather(regions.boxes, [1, 0, 3, 2], axis=1))
    low, high = boxes.pairs(g, regions.boxes)
    inside = boxes.both(g, (low >= 0) & (low < high) & (high <= list(height_and_width(image_size)[::-1])))

    def pool(x: Value, own: Regions) -> Value:
        near, far = boxes.pairs(g, own.boxes * own.scale)
        step = (far - near) / pooled_size
        return _one_sample_each(g, x, own, near + step / 2, step)

    pooled = _by_area(g, regions, g.reduce("ReduceProd", high - low, [1]), 224**2 / 4, maps, pool)
    return _by_image(g, filled_unless(g, inside, pooled, 0), rois)
