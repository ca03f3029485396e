"""Caffe's prior boxes and their coding, which OpenVINO, TensorRT and ncnn each copied."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal

from opregistry.errors import Error
from opregistry.graph import Builder, Floats, Value
from opregistry.recipes import boxes
from opregistry.recipes.expectations import expect

Coding = Literal["CORNER", "CENTER_SIZE", "CORNER_SIZE"]


def with_variances(g: Builder, corners: Value, variance: Floats, clip: bool) -> Value:
    """[1, 2, 4 * boxes]"""
    if len(variance) not in (0, 1, 4):
        raise Error(f"it takes 1 or 4 variances, got {len(variance)}")
    rows = [
        g.Clip(corners, 0.0, 1.0) if clip else corners,
        g.Expand(g.const(variance or [0.1]), g.Shape(corners)),
    ]
    return g.stack([g.reshape(row, [1, -1]) for row in rows], 1)


def other_ratios(given: Floats, flip: bool) -> list[float]:
    """Those other than 1, each once."""
    expect(all(ratio > 0 for ratio in given), "aspect ratios must be positive")
    found = [1.0]
    for ratio in given:
        if all(abs(ratio - each) >= 1e-6 for each in found):
            found += [ratio, 1 / ratio] if flip else [ratio]
    return found[1:]


def prior(side: float, ratio: float = 1, x: float = 0, y: float = 0) -> list[float]:
    expect(ratio > 0, "aspect ratios must be positive")
    half_width, half_height = side / 2 * math.sqrt(ratio), side / 2 / math.sqrt(ratio)
    return [x - half_width, y - half_height, x + half_width, y + half_height]


def cell_priors(min_sizes: Floats, max_sizes: Floats, ratios: Sequence[float]) -> list[list[float]]:
    """For each least size: its square, the larger square, and then the other ratios."""
    fits = len(max_sizes) in (0, len(min_sizes)) and min([*min_sizes, *max_sizes], default=0) > 0
    expect(fits, "it needs positive least sizes, and as many greatest sizes or none")
    found = []
    for index, side in enumerate(min_sizes):
        larger = [prior(math.sqrt(side * each)) for each in max_sizes[index : index + 1]]
        found += [prior(side), *larger, *(prior(side, ratio) for ratio in ratios)]
    return found


def decoded(g: Builder, deltas: Value, priors: Value, coding: Coding, has_variances: bool = True) -> Value:
    """`deltas` are [images, boxes, sets, 4], and `priors` [1 or images, 2, 4 * boxes]."""
    shape = [g.size(priors, 0), g.size(deltas, 1), 1, 4]
    corners = g.reshape(g.Gather(priors, 0, axis=1), shape)
    if has_variances:
        deltas = deltas * g.reshape(g.Gather(priors, 1, axis=1), shape)
    if coding == "CORNER":
        return corners + deltas
    anchors = boxes.centred(g, corners)
    if coding == "CORNER_SIZE":
        return corners + deltas * g.concat([anchors.size] * 2, -1)
    return boxes.corners(g, boxes.decode(g, anchors, deltas))
