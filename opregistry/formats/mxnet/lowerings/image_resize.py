"""Gluon's Resize transform, which is OpenCV's resize."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from opregistry.errors import Error
from opregistry.formats.mxnet.conventions import require_rank
from opregistry.formats.mxnet.framework import mxnet
from opregistry.graph import Builder, DType, Ints, Size, Value, control_flow

_NEAREST, _LINEAR, _CUBIC, _AREA, _LANCZOS = range(5)
# For bytes, a weight has 11 bits after the point.
_ONE = 2048

# For each output along an axis, the position of an input and its weight.
Taps = Sequence[tuple[Value, Value]]


class _Axis(NamedTuple):
    place: int
    before: Size
    after: Size

    def step(self, g: Builder) -> Value:
        return 1 / (g.cast(self.after, DType.DOUBLE) / g.cast(self.before, DType.DOUBLE))

    def outputs(self, g: Builder) -> Value:
        return g.cast(g.Range(0, self.after, 1), DType.DOUBLE)

    def gather(self, g: Builder, x: Value, at: Value) -> Value:
        return g.Gather(x, g.Clip(g.cast(at, DType.INT64), 0, self.before - 1), axis=self.place)


@mxnet.op("_image_resize", onnx="Gather, Mul", torch="torchvision.transforms.functional.resize")
def resize(
    g: Builder, data: Value, *, size: Ints, keep_ratio: bool = False, interp: Literal[0, 1, 2, 3, 4] = 1
) -> Value:
    """OpenCV's nearest, linear, cubic, area or Lanczos resize. size is the width, then the height.

    For bytes, OpenCV's last rounding in cubic and area resizing depended on the CPU, so a level can differ.
    """
    require_rank(data, 3, 4)
    if len(size) not in (1, 2) or min(size) < 1:
        raise Error(f"size must be one or two positive numbers, got {size}")
    old = g.sizes(data)[-3:-1]
    new: list[Size] = [size[-1], size[0]]
    if keep_ratio and len(size) == 1:
        new = [each * size[0] // g.Min(*old) for each in old]
    axes = [_Axis(-2, old[1], new[1]), _Axis(-3, old[0], new[0])]
    if interp == _NEAREST:
        for axis in axes:
            data = axis.gather(g, data, axis.outputs(g) * axis.step(g))
        return data
    if not (data.is_float or data.dtype == DType.UINT8):
        raise Error(f"OpenCV interpolates only floats and uint8, got {data}")
    if interp != _AREA:
        return _interpolated(g, data, axes, interp)
    shrinks = g.Min(*(axis.step(g) for axis in axes)) >= 1
    return control_flow.branch(
        g, shrinks, lambda: [_averaged(g, data, axes)], lambda: [_interpolated(g, data, axes, interp)]
    )[0]


def _taps(g: Builder, axis: _Axis, interp: int) -> Taps:
    outputs, step = axis.outputs(g), axis.step(g)
    if interp == _AREA:
        first = g.Floor(outputs * step)
        ratio = g.cast(axis.after, DType.DOUBLE) / g.cast(axis.before, DType.DOUBLE)
        overhang = g.Max(g.cast(outputs + 1 - (first + 1) * ratio, DType.FLOAT), 0)
        past = overhang - g.Floor(overhang)
    else:
        place = g.cast((outputs + 0.5) * step - 0.5, DType.FLOAT)
        first = g.Floor(place)
        past = place - first
    if interp == _CUBIC:
        near = [(t * 1.25 - 2.25) * t * t + 1 for t in (past, 1 - past)]
        weights = [((3.75 - (past + 1) * 0.75) * (past + 1) - 6) * (past + 1) + 3, *near]
        weights.append(1 - weights[0] - weights[1] - weights[2])
    elif interp == _LANCZOS:
        angles = [g.Max(g.Abs(g.cast(past, DType.DOUBLE) - tap), 1e-12) * math.pi for tap in range(-3, 5)]
        lobes = [g.cast(g.Sin(each) * g.Sin(each / 4) / (each * each), DType.FLOAT) for each in angles]
        total = g.Sum(*lobes)
        weights = [lobe / total for lobe in lobes]
    else:
        weights = [1 - past, past]
    return [(first + tap, weight) for tap, weight in enumerate(weights, 1 - len(weights) // 2)]


def _interpolated(g: Builder, data: Value, axes: Sequence[_Axis], interp: int) -> Value:
    def terms(x: Value, axis: _Axis) -> list[Value]:
        return [
            axis.gather(g, x, at)
            * g.along(g.cast(weight if x.is_float else g.Round(weight * _ONE), x.dtype), axis.place, x.rank)
            for at, weight in _taps(g, axis, interp)
        ]

    first, *others = terms(data if data.is_float else g.cast(data, DType.INT64), axes[0])
    rows = sum(others, first)
    if data.is_float:
        return g.Sum(*terms(rows, axes[1]))
    if interp in (_LINEAR, _AREA):
        # OpenCV truncates after each product of a column.
        upper, lower = terms(rows / 16, axes[1])
        return g.cast((upper / 65536 + lower / 65536 + 2) / 4, DType.UINT8)
    first, *others = terms(rows, axes[1])
    return g.cast(g.Clip((sum(others, first) + _ONE**2 // 2) / _ONE**2, 0, 255), DType.UINT8)


def _averaged(g: Builder, data: Value, axes: Sequence[_Axis]) -> Value:
    """Each input counts with the part of it that an output covers. Slivers are dropped, as in OpenCV."""
    x = g.cast(data, DType.DOUBLE)
    for axis in axes:
        step = axis.step(g)
        starts = axis.outputs(g) * step
        cells = g.unsqueeze(g.cast(g.Range(0, axis.before, 1), DType.DOUBLE), [1])
        covered = g.Min(cells + 1, starts + step) - g.Max(cells, starts)
        shares = g.Where(covered > 1e-3, covered / step, 0)
        x = g.move_axis(g.move_axis(x, axis.place, -1) @ shares, -1, axis.place)
    return g.cast(x if data.is_float else g.Floor(x + 0.5), data.dtype)
