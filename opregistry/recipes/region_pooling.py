"""RoIPool, and the position-sensitive and precise kinds of pooling over regions."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from opregistry.errors import Error
from opregistry.graph import Builder, DType, Size, Value
from opregistry.graph.control_flow import loop
from opregistry.io import limits
from opregistry.recipes import bilinear
from opregistry.recipes.expectations import expect
from opregistry.recipes.regions import Regions
from opregistry.recipes.segments import largest
from opregistry.recipes.special import round_half_away


def max_pool(g: Builder, x: Value, regions: Regions) -> tuple[Value, Value]:
    """Each bin's maximum, and its int64 index in the plane. An empty bin gives 0 and -1."""
    pooled, chosen = _search_maxima(g, g.widened(x), regions)
    if x.dtype != DType.DOUBLE:
        # The search is then dropped from the graph, unless something reads its indices.
        rois = g.concat([g.unsqueeze(g.cast(regions.images, DType.FLOAT), [1]), regions.boxes], 1)
        pooled = g.MaxRoiPool(g.widened(x), rois, pooled_shape=regions.bins, spatial_scale=regions.scale)
    return g.cast(pooled, x.dtype), chosen


def _search_maxima(g: Builder, x: Value, regions: Regions) -> tuple[Value, Value]:
    batch, channels, height, width = g.sizes(x)
    corners = [round_half_away(g, each * regions.scale) for each in regions.columns(g, 4, 3)]

    def windows(near: Value, far: Value, bins: np.ndarray, size: Size) -> tuple[Value, Value]:
        bin_size = g.Max(far - near + 1, 1) / bins.size
        edges = g.Floor(bin_size * bins) + near, g.Ceil(bin_size * (bins + 1)) + near
        begin, end = (g.cast(_within(g, edge, size), DType.INT64) for edge in edges)
        return begin, end - begin

    top, rows = windows(corners[1], corners[3], np.arange(regions.bins[0])[:, None], height)
    left, columns = windows(corners[0], corners[2], np.arange(regions.bins[1]), width)
    areas, per_row = rows * columns, g.Max(columns, 1)
    pixels = g.reshape(g.move_axis(x, 1, -1), [batch * height * width, channels])
    first_pixel = g.along(regions.images, 0, 3) * (height * width)

    def step(index: Value, best: Value, chosen: Value) -> list[Value]:
        exists = index < areas
        pixel = g.Where(exists, (top + index // per_row) * width + left + index % per_row, 0)
        found = g.Gather(pixels, first_pixel + pixel)
        wins = g.unsqueeze(exists, [-1]) & (found > best)
        return [g.Where(wins, found, best), g.Where(wins, g.unsqueeze(pixel, [-1]), chosen)]

    shape: list[Size] = [g.size(regions.boxes, 0), *regions.bins, channels]
    lowest = g.unsqueeze(g.cast(areas > 0, x.dtype), [-1]) * float(np.finfo(x.dtype.numpy()).min) + 0.0
    start = [g.full(shape, lowest, x.dtype), g.full(shape, -1, DType.INT64)]
    best, chosen = loop(g, step, start, count=largest(g, g.reshape(areas, [-1]), 0))
    return g.move_axis(best, -1, 1), g.move_axis(chosen, -1, 1)


def cell_channels(channels: int, bins: Sequence[int], cells: Sequence[int]) -> np.ndarray:
    """The input channel of each output of a position-sensitive pool, as [channel, row, column]."""
    limits.check_filled(3, channels, *bins)
    channel, row, column = np.indices((channels, *bins))
    return np.asarray(
        (channel * cells[0] + row * cells[0] // bins[0]) * cells[1] + column * cells[1] // bins[1]
    )


def position_average(g: Builder, x: Value, regions: Regions, channels: int, cells: Sequence[int]) -> Value:
    """The mean of whole pixels. Masks select them, since a running sum would lose digits."""
    expect(channels > 0, f"the number of output channels must be positive, got {channels}")
    batch, _, height, width = g.sizes(x)
    count, (down, across) = g.size(regions.boxes, 0), regions.bins

    def shares(axis: int, size: Size) -> Value:
        start, extent = _rounded_span(g, regions, axis, 3, shift=0)
        bins = np.arange(regions.bins[axis])[:, None]
        bin_size = extent / bins.size
        at = g.cast(g.Range(g.const(0), size, 1), start.dtype)
        inside = (at >= g.Floor(bin_size * bins + start)) & (at < g.Ceil(bin_size * (bins + 1) + start))
        mask = g.cast(inside, start.dtype)
        return mask / g.Max(g.sum(mask, [2], keepdims=True), 1)

    picked = g.Gather(g.widened(x), cell_channels(channels, regions.bins, cells), axis=1)
    by_row = g.reshape(
        g.transpose(picked, [2, 0, 4, 1, 3, 5]), [down, batch * height, channels * across * width]
    )
    rows = g.move_axis(_in_own_image(g, shares(0, height), regions, batch), 1, 0) @ by_row
    lines = g.reshape(rows, [down, count, channels, across, width]) * g.unsqueeze(shares(1, width), [1])
    return g.cast(g.move_axis(g.sum(lines, [4]), 0, 2), x.dtype)


def precise_average(g: Builder, x: Value, regions: Regions) -> Value:
    """The exact mean of the bilinear surface over each bin, with zeros around the map."""
    batch, channels, height, width = g.sizes(x)
    count, (down, across) = g.size(regions.boxes, 0), regions.bins
    corners = [each * regions.scale for each in regions.columns(g, 4, 3)]

    def shares(near: Value, far: Value, bins: int, size: Size) -> Value:
        bin_size = g.Max(far - near, 0) / bins
        edges = near + bin_size * np.arange(bins + 1)[:, None]
        distance = g.Clip(edges - g.cast(g.Range(g.const(0), size, 1), near.dtype), -1, 1)
        integral = distance - distance * g.Abs(distance) / 2
        return (g.slice(integral, 1, 1) - g.slice(integral, 1, 0, -1)) / g.Where(bin_size > 0, bin_size, 1)

    by_row = g.reshape(g.move_axis(g.widened(x), 1, 2), [batch * height, channels * width])
    rows = _in_own_image(g, shares(corners[1], corners[3], down, height), regions, batch) @ by_row
    columns = g.move_axis(shares(corners[0], corners[2], across, width), 1, 2)
    pooled = g.reshape(rows, [count, down * channels, width]) @ columns
    return g.cast(g.move_axis(g.reshape(pooled, [count, down, channels, across]), 1, 2), x.dtype)


def deformable_average(
    g: Builder,
    x: Value,
    regions: Regions,
    shifts: Value | None,
    *,
    channels: int,
    cells: Sequence[int],
    parts: Sequence[int],
    samples: int,
    shift_scale: float,
) -> tuple[Value, Value]:
    """Position-sensitive pooling whose bins move. Also gives the number of samples that each bin counted.

    `shifts` is [box, 2 * classes, *parts], x before y, in units of the box's size.
    """
    classes = 1 if shifts is None or shifts.rank != 4 else g.static_size(shifts, 1) // 2
    _check_deformable(x, regions, shifts, channels, classes, cells, parts, samples)
    batch, _, height, width = g.sizes(x)
    count, cell_count = g.size(regions.boxes, 0), cells[0] * cells[1]

    # The axes are box, class, row, column, and a sample's row and column.
    def taps(axis: int, size: Size) -> tuple[bilinear.Taps, Value]:
        start, extent = _rounded_span(g, regions, axis, 6, shift=0.5)
        bin_size = extent / regions.bins[axis]
        at = bin_size * np.arange(regions.bins[axis]).reshape(-1, *[1] * (3 - axis)) + start
        if shifts is not None:
            moves = g.slice(g.widened(shifts), 1, 1 - axis, step=2)
            for each, (bins, part_count) in enumerate(zip(regions.bins, parts, strict=True), 2):
                fractions = np.arange(bins).astype(at.dtype.numpy()) / bins
                moves = g.Gather(moves, np.floor(fractions * part_count).astype(np.int64), axis=each)
            at = at + g.unsqueeze(moves, [4, 5]) * float(np.float32(shift_scale)) * extent
        limits.check_parts(samples, "samples in a bin")
        at = at + bin_size / samples * np.arange(samples).reshape(-1, *[1] * (1 - axis))
        inside = (at >= -0.5) & (at <= g.cast(size, at.dtype) - 0.5)
        return bilinear.clamped(g, at, size, inside, flat_on_pixels=True), inside

    (down, in_rows), (across, in_columns) = taps(0, height), taps(1, width)
    used = g.slice(g.widened(x), 1, 0, channels * cell_count)
    grouped = g.reshape(used, [batch * classes, channels // classes, cell_count, height, width])
    planes = g.reshape(
        g.move_axis(grouped, 1, -1), [batch * classes * cell_count, height, width, channels // classes]
    )
    in_image = cell_channels(classes, regions.bins, cells)[..., None, None]
    plane = g.along(regions.images, 0, 6) * (classes * cell_count) + in_image
    sums = g.sum(bilinear.sample(g, planes, plane, down, across), [4, 5])
    counted = g.unsqueeze(g.sum(g.cast(in_rows & in_columns, sums.dtype), [4, 5]), [4])
    pooled, counts = (
        g.cast(g.reshape(g.move_axis(each, -1, 2), [count, channels, *regions.bins]), x.dtype)
        for each in (sums / g.Max(counted, 1), g.Expand(counted, g.Shape(sums)))
    )
    return pooled, counts


def _check_deformable(
    x: Value,
    regions: Regions,
    shifts: Value | None,
    channels: int,
    classes: int,
    cells: Sequence[int],
    parts: Sequence[int],
    samples: int,
) -> None:
    sizes = (*regions.bins, *cells, *parts, samples)
    if len(sizes) != 7 or not all(1 <= size <= 256 for size in sizes) or not 1 <= channels <= 2**16:
        raise Error("the pooled, group and part sizes, the samples and output_dim are not all in range")
    if x.rank != 4 or (isinstance(x.shape[1], int) and x.shape[1] < channels * cells[0] * cells[1]):
        raise Error(f"{x} does not have {channels} channels for each of {cells[0]} by {cells[1]} positions")
    if shifts is None:
        return
    expected = (2 * classes, *parts)
    fits = shifts.rank == 4 and all(
        size == wanted or not isinstance(size, int)
        for size, wanted in zip(shifts.shape[1:], expected, strict=True)
    )
    if not fits or classes == 0 or channels % classes:
        raise Error(f"the offsets are {shifts}, which does not fit {channels} channels in parts of {parts}")


def _rounded_span(g: Builder, regions: Regions, axis: int, rank: int, shift: float) -> tuple[Value, Value]:
    """R-FCN's start and extent along an axis: corners are rounded before scaling, and both are inside."""
    near, far = (round_half_away(g, each) for each in regions.columns(g, 4, rank)[1 - axis :: 2])
    start = near * regions.scale - shift
    return start, g.Max((far + 1) * regions.scale - shift - start, 0.1)


def _in_own_image(g: Builder, shares: Value, regions: Regions, batch: Size) -> Value:
    """Spreads [box, bin, row] over the rows of the whole batch."""
    count, bins, height = g.sizes(shares)
    if isinstance(batch, int) and batch == 1:
        return shares
    own = g.Equal(g.along(regions.images, 0, 4), g.unsqueeze(g.Range(g.const(0), batch, 1), [1]))
    return g.reshape(g.unsqueeze(shares, [2]) * g.cast(own, shares.dtype), [count, bins, batch * height])


def _within(g: Builder, edge: Value, size: Size) -> Value:
    return g.Min(g.Max(edge, 0), g.cast(size, edge.dtype))
