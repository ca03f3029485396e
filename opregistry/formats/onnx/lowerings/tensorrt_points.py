"""TensorRT's plugins for PointPillars. Where the GPU's threads race for an order, it is the input's here."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from opregistry.errors import UnsupportedError
from opregistry.formats.onnx.lowerings.origin import Origin
from opregistry.formats.onnx.lowerings.picking import best_class
from opregistry.formats.onnx.lowerings.tensorrt import PLUGINS, tensorrt
from opregistry.graph import Builder, DType, Floats, Ints, Size, Value, checks
from opregistry.io import limits
from opregistry.recipes import boxes, ranking
from opregistry.recipes.expectations import expect, expect_shape

_SCATTERS: dict[str, Any] = {"onnx": "ScatterElements", "torch": "torch.index_put"}


def _first(g: Builder, length: Size, counts: Value) -> Value:
    return ranking.positions(g, length) < g.reshape(g.cast(counts, DType.INT64), [-1, 1])


def _placed(g: Builder, rows: Value, places: Value, wanted: Value, length: Size) -> Value:
    """[images, length, columns] of zeros, with the wanted rows at their places."""
    # The other rows go to one more place, which is cut off.
    index = g.Expand(g.unsqueeze(g.Where(wanted, places, length), [2]), g.Shape(rows))
    canvas = g.full([g.size(rows, 0), length + 1, g.size(rows, 2)], 0, rows.dtype)
    return g.slice(g.ScatterElements(canvas, index, rows, axis=1), 1, 0, length)


@PLUGINS.op(
    "VoxelGeneratorPlugin", "voxelGeneratorPlugin", outputs=["features", "coordinates", "counts"], **_SCATTERS
)
def voxel_generator(
    g: Builder,
    points: Value,
    counts: Value,
    *,
    max_num_points_per_voxel: int,
    max_voxels: int,
    point_cloud_range: Floats,
    voxel_feature_num: int,
    voxel_size: Floats,
) -> list[Value]:
    """Pillars come row by row, and each keeps its first points. A point's features are its own, its offset
    from the pillar's mean, and its offset from the pillar's centre. Coordinates are (0, 0, y, x)."""
    expect(len(point_cloud_range) == 6 and len(voxel_size) == 3, "it needs a range of 6 and a size of 3")
    expect(min(*voxel_size, max_voxels, max_num_points_per_voxel) > 0, "its sizes must be positive")
    expect_shape("points", points, None, None, None)
    if g.static_size(points, 2) not in (4, 5) or not 0 < voxel_feature_num <= 10:
        raise UnsupportedError("attribute voxel_feature_num must be at most 10, for points of 4 or 5 numbers")
    low, high, size = (
        np.array(each, np.float32) for each in (point_cloud_range[:3], point_cloud_range[3:], voxel_size)
    )
    columns, most = round(float((high - low)[0] / size[0])), max_num_points_per_voxel
    limits.check_filled(max_voxels, most, voxel_feature_num)
    images, length, _ = g.sizes(points)
    position, steps = g.slice(points, 2, 0, 3), ranking.positions(g, length)
    inside = g.Equal(ranking.count_true(g, (position >= low) & (position < high)), 3) & _first(
        g, length, counts
    )
    cells = g.cast(g.Floor((g.Where(g.unsqueeze(inside, [2]), position, low) - low) / size), DType.INT64)
    outside = 2**31
    keys = g.Where(inside, ranking.column(g, cells, 1) * columns + ranking.column(g, cells, 0), outside)
    _, order = ranking.top(g, -(keys * length + steps), ranking.NO_LIMIT)
    keys, points = ranking.take(g, keys, order), ranking.take(g, points, order)

    opens = ~g.Equal(keys, g.slice(g.Pad(keys, [0, 1, 0, 0], -1), 1, 0, -1))
    pillars = g.CumSum(g.cast(opens, DType.INT64), g.const(1)) - 1
    exists = (keys < outside) & (pillars < max_voxels)
    heads = g.stack([keys // columns, keys % columns, g.Expand(steps, g.Shape(keys))], 2)
    y, x, starts = g.split(_placed(g, heads, pillars, opens & exists, max_voxels), 3, 2)
    places = steps - ranking.take(g, g.squeeze(starts, [2]), g.Min(pillars, max_voxels - 1))
    flagged = g.Pad(points, [0, 0, 1, 0, 0, 0], 1.0)
    slots = _placed(g, flagged, pillars * most + places, exists & (places < most), max_voxels * most)
    slots = g.reshape(slots, [images, max_voxels, most, g.size(flagged, 2)])

    present, own, position = g.slice(slots, 3, 0, 1), g.slice(slots, 3, 1), g.slice(slots, 3, 1, 4)
    mean = g.sum(position, [2], keepdims=True) / g.Max(g.sum(present, [2], keepdims=True), 1)
    centre = g.unsqueeze(g.cast(g.concat([x, y, x * 0], 2), own.dtype) * size + size / 2 + low, [2])
    features = g.Where(present > 0, g.concat([own, position - mean, position - centre], 3), 0)
    numbers = g.concat([x * 0, x * 0, y, x], 2), ranking.count_true(g, opens & exists)
    return [g.slice(features, 3, 0, voxel_feature_num), *(g.cast(each, counts.dtype) for each in numbers)]


@PLUGINS.op("PillarScatterPlugin", "pillarScatterPlugin", **_SCATTERS)
def pillar_scatter(
    g: Builder, features: Value, coordinates: Value, counts: Value, *, dense_shape: Ints
) -> Value:
    """Writes each image's first `counts` pillars at the y and x that end their coordinates."""
    expect(len(dense_shape) == 2 and min(dense_shape) > 0, "dense_shape must be a height and a width")
    expect_shape("features", features, None, None, None)
    (images, pillars, channels), (height, width) = g.sizes(features), dense_shape
    coordinates = g.cast(g.reshape(coordinates, [images, pillars, 4]), DType.INT64)
    y, x, exists = (
        ranking.column(g, coordinates, 2),
        ranking.column(g, coordinates, 3),
        _first(g, pillars, counts),
    )
    inside = ~exists | ((y >= 0) & (y < height) & (x >= 0) & (x < width))
    cells = checks.require(g, y * width + x, inside, "a pillar lies outside the map")
    filled = _placed(g, features, cells, exists, height * width)
    return g.reshape(g.transpose(filled, [0, 2, 1]), [images, channels, height, width])


@Origin(tensorrt, "CUDA-PointPillars' src/").op(
    "PPScatterPlugin", "pointpillar/pointpillar-scatter.cpp", **_SCATTERS
)
def pillar_scatter_of_one(
    g: Builder, features: Value, coordinates: Value, count: Value, *, dense_shape: Ints
) -> Value:
    """PillarScatterPlugin for one point cloud, whose features are [pillars, channels]."""
    expect(features.rank >= 2, f"features is {features} but must be [pillars, channels]")
    rows = g.reshape(features, [1, *g.sizes(features)[:2]])
    first = g.slice(g.reshape(count, [-1]), 0, 0, 1)
    return pillar_scatter(g, rows, coordinates, first, dense_shape=dense_shape)


@PLUGINS.op("DecodeBbox3DPlugin", "decodeBbox3DPlugin", outputs=["boxes", "counts"], **_SCATTERS)
def decode_boxes(
    g: Builder,
    logits: Value,
    deltas: Value,
    directions: Value,
    *,
    point_cloud_range: Floats,
    anchors: Floats,
    anchor_bottom_height: Floats,
    dir_offset: float,
    dir_limit_offset: float,
    num_dir_bins: int,
    score_thresh: float,
) -> list[Value]:
    """Channels come last, and each class has two anchors. Rows are (x, y, z, three sizes, yaw, class, score).
    Those that reach score_thresh come first, cell by cell, and the rest are zeros."""
    classes = len(anchor_bottom_height)
    fits = classes > 0 and len(anchors) == 8 * classes and len(point_cloud_range) == 6 and num_dir_bins > 0
    expect(fits, "it needs a range of 6, a direction bin, and 8 numbers of anchors for each bottom height")
    expect_shape("logits", logits, None, None, None, 2 * classes * classes)
    images, height, width, _ = g.sizes(logits)
    count, dtype = height * width * 2 * classes, deltas.dtype
    logits, deltas, directions = (
        g.reshape(x, [images, height, width, 2 * classes, columns])
        for x, columns in zip(boxes.detached(g, logits, deltas, directions), (classes, 7, 2), strict=True)
    )
    sizes, turns = np.split(np.reshape(anchors, (-1, 4)), [3], 1)
    low, high = np.array(point_cloud_range[:2]), np.array(point_cloud_range[3:5])
    gaps = g.cast(g.vector([width - 1, height - 1]), deltas.dtype)
    cells = boxes.cell_grid(g, g.move_axis(directions, 3, 1), deltas.dtype, 1) * (high - low) / gaps + low
    across, up, growth, turn = g.split(deltas, [2, 1, 3, 1], 4)
    middles = sizes[:, 2:] / 2 + np.repeat(anchor_bottom_height, 2)[:, None]
    period, angle = 2 * math.pi / num_dir_bins, turn + turns - dir_offset
    forwards, backwards = g.split(directions, 2, 4)
    flips = g.cast(~(forwards > backwards), angle.dtype)
    yaw = angle - g.Floor(angle / period + dir_limit_offset) * period + dir_offset + flips * period
    scores, labels = best_class(g, g.Sigmoid(logits))
    box = [across * np.hypot(sizes[:, :1], sizes[:, 1:2]) + cells, up * sizes[:, 2:] + middles]
    rest = [g.Exp(growth) * sizes, yaw, g.stack([g.cast(labels, scores.dtype), scores], 4)]
    rows, kept = g.reshape(g.concat(box + rest, 4), [images, count, 9]), g.flatten(scores >= score_thresh)
    places = g.CumSum(g.cast(kept, DType.INT64), g.const(1)) - 1
    return [
        g.cast(_placed(g, rows, places, kept, count), dtype),
        g.cast(ranking.count_true(g, kept), DType.INT32),
    ]
