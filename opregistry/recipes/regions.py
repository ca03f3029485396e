"""Regions of interest on an NCHW map, and RoIAlign over them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from opregistry.graph import Builder, DType, Size, Value, checks
from opregistry.graph.control_flow import loop
from opregistry.graph.training import stop_gradient
from opregistry.io import limits
from opregistry.recipes import bilinear
from opregistry.recipes.expectations import expect, expect_rows
from opregistry.recipes.segments import largest


@dataclass(frozen=True)
class Regions:
    """Boxes on a map, each to be pooled into `bins`, a height and a width."""

    images: Value
    # Two corners, x before y. Or a centre, a width, a height and an angle.
    boxes: Value
    bins: Sequence[int]
    scale: float

    def __post_init__(self) -> None:
        fits = len(self.bins) == 2 and min(self.bins) >= 1
        expect(fits, f"the pooled size must be two numbers of at least 1, got {list(self.bins)}")
        expect(0 <= self.scale < math.inf, f"spatial_scale must be finite and not negative, got {self.scale}")
        limits.check_parts(max(self.bins, default=0), "bins along an axis")

    @staticmethod
    def on(g: Builder, x: Value, images: Value, boxes: Value, bins: Sequence[int], scale: float) -> Regions:
        """Boxes take the type that the map is summed in, and have no gradient."""
        wide = DType.DOUBLE if x.dtype == DType.DOUBLE else DType.FLOAT
        boxes = stop_gradient(g, g.cast(boxes, wide))
        return Regions(g.cast(images, DType.INT64), boxes, bins, float(np.float32(scale)))

    @staticmethod
    def indexed(
        g: Builder,
        x: Value,
        rois: Value,
        bins: Sequence[int],
        scale: float,
        columns: int = 4,
        checked: bool = True,
    ) -> Regions:
        """From rows that start with an image's index. Rows with only `columns` entries are in image 0.

        Unless it is `checked`, the caller deals with an index outside the batch.
        """
        expect_rows("rois", rois, columns)
        checked = checked and rois.shape[1] != columns
        if rois.shape[1] != columns + 1:
            rois = g.slice(g.Pad(rois, [0, 1, 0, 0]), 1, -columns - 1)
            rois = g.reshape(rois, [g.size(rois, 0), columns + 1])
        images = g.Gather(rois, 0, axis=1)
        return Regions.on(
            g, x, in_batch(g, x, images) if checked else images, g.slice(rois, 1, 1), bins, scale
        )

    def columns(self, g: Builder, count: int, rank: int) -> list[Value]:
        """The first `count` columns of the boxes, each along the first of `rank` axes."""
        return [g.along(g.Gather(self.boxes, index, axis=1), 0, rank) for index in range(count)]

    def only(self, g: Builder, kept: Value) -> Regions:
        """The others move to image 0, for the caller to overwrite."""
        return replace(self, images=g.Where(kept, self.images, 0))


def in_batch(g: Builder, x: Value, images: Value) -> Value:
    return checks.in_range(g, g.widened(images), g.size(x, 0), "a box's batch index")


def filled_unless(g: Builder, kept: Value, pooled: Value, fill: Any) -> Value:
    """`kept` has an entry for each box."""
    return g.Where(g.along(kept, 0, pooled.rank), pooled, fill)


def align(
    g: Builder, x: Value, regions: Regions, sampling_ratio: int, aligned: bool, empty_is_nan: bool = False
) -> Value:
    """An aligned box with no area has no adaptive samples, and gives 0 unless `empty_is_nan`."""
    may_be_empty = aligned and sampling_ratio <= 0
    boxes = regions.boxes
    if may_be_empty:
        near, far = g.split(boxes, 2, 1)
        boxes = g.concat([near, g.Max(near, far)], 1)
    pooled = g.RoiAlign(
        g.widened(x),
        boxes,
        regions.images,
        output_height=regions.bins[0],
        output_width=regions.bins[1],
        spatial_scale=regions.scale,
        sampling_ratio=max(sampling_ratio, 0),
        coordinate_transformation_mode="half_pixel" if aligned else "output_half_pixel",
    )
    if may_be_empty:
        # Runtimes differ on the mean of no samples.
        near, far = g.split(boxes * regions.scale - 0.5, 2, 1)
        pooled = filled_unless(g, g.min(far - near, [1]) > 0, pooled, math.nan if empty_is_nan else 0)
    return g.cast(pooled, x.dtype)


def align_by_samples(
    g: Builder,
    x: Value,
    regions: Regions,
    sampling_ratio: int,
    aligned: bool,
    *,
    radians_per_unit: float | None = None,
    takes_maxima: bool = False,
    empty_is_nan: bool = False,
) -> Value:
    """What ONNX's RoiAlign cannot do: rotated boxes, which have an angle's unit, and the largest sample."""
    sampler = Sampler(g, x, regions, sampling_ratio, aligned, radians_per_unit)
    dtype = regions.boxes.dtype
    if sampling_ratio > 0:
        limits.check_parts(sampling_ratio**2, "samples in a bin")
        samples = sampler.take(g.const(np.arange(sampling_ratio**2).reshape(-1, 1, 1, 1), dtype))
        if takes_maxima and g.differentiable:
            pooled = g.squeeze(g.GatherElements(samples, g.ArgMax(samples, axis=0), axis=0), [0])
        else:
            pooled = g.max(samples, [0]) if takes_maxima else g.mean(samples, [0])
        return g.cast(g.move_axis(pooled, -1, 1), x.dtype)

    # Boxes differ in their number of samples. A loop keeps the largest from setting the memory for all.
    counts = g.unsqueeze(sampler.down.samples * sampler.across.samples, [-1])

    def step(index: Value, so_far: Value) -> list[Value]:
        number = g.cast(index, dtype)
        found, exists = sampler.take(number), number < counts
        if takes_maxima:
            return [g.Where(exists & (found > so_far), found, so_far)]
        return [g.Where(exists, so_far + found, so_far)]

    shape: list[Size] = [g.size(regions.boxes, 0), *regions.bins, g.size(x, 1)]
    start = g.full(shape, np.finfo(dtype.numpy()).min if takes_maxima else 0, dtype)
    [pooled] = loop(g, step, [start], count=largest(g, g.reshape(counts, [-1]), 0))
    if not takes_maxima:
        pooled = pooled / (counts if empty_is_nan else g.Max(counts, 1))
    return g.cast(g.move_axis(pooled, -1, 1), x.dtype)


@dataclass(frozen=True)
class _Axis:
    """Shaped to broadcast over [box, row, column]."""

    bin_starts: Value
    bin_size: Value
    samples: Value

    def position(self, g: Builder, sample: Value) -> Value:
        return self.bin_starts + (sample + 0.5) * self.bin_size / g.Max(self.samples, 1)


class Sampler:
    """Where RoIAlign takes the samples of each bin."""

    def __init__(
        self,
        g: Builder,
        x: Value,
        regions: Regions,
        ratio: int,
        aligned: bool,
        radians_per_unit: float | None,
    ) -> None:
        self._g, self._planes = g, g.move_axis(g.widened(x), 1, -1)
        self._images = g.along(regions.images, 0, 3)
        rotated = radians_per_unit is not None
        box, shift = regions.columns(g, 4 + rotated, 3), 0.5 * aligned
        self._origin = [each * regions.scale - shift for each in box[:2]]
        self._angle = box[4] * radians_per_unit if rotated else None

        def axis(column: int, bins: np.ndarray) -> _Axis:
            size = box[column + 2] * regions.scale
            size = size if rotated else size - shift - self._origin[column]
            size = size if aligned else g.Max(size, 1)
            bin_size = size / bins.size
            samples = g.const(ratio, size.dtype) if ratio > 0 else g.Max(g.Ceil(bin_size), 0)
            return _Axis(
                (size / -2 if rotated else self._origin[column]) + bin_size * bins, bin_size, samples
            )

        self.across = axis(0, np.arange(regions.bins[1]))
        self.down = axis(1, np.arange(regions.bins[0])[:, None])

    def take(self, number: Value) -> Value:
        """That sample of each bin, counted along rows, as [..., box, row, column, channel]."""
        g = self._g
        down, across = (
            bilinear.clamped(g, at, size, (at >= -1) & (at <= g.cast(size, at.dtype)))
            for at, size in zip(self.point(number), g.sizes(self._planes)[1:3], strict=True)
        )
        return bilinear.sample(g, self._planes, self._images, down, across)

    def point(self, number: Value) -> tuple[Value, Value]:
        """Its y and x."""
        g = self._g
        row = g.Floor((number + 0.5) / g.Max(self.across.samples, 1))
        y, x = self.down.position(g, row), self.across.position(g, number - row * self.across.samples)
        if self._angle is not None:
            cosine, sine = g.Cos(self._angle), g.Sin(self._angle)
            y, x = y * cosine - x * sine + self._origin[1], x * cosine + y * sine + self._origin[0]
        return y, x
