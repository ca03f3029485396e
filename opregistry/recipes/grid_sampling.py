"""ONNX's GridSample of images, by Gather, for the opsets that lack it."""

from __future__ import annotations

from opregistry.graph import Builder, DType, Size, Value
from opregistry.recipes import bilinear
from opregistry.recipes.ranking import column, positions


def grid_sample(g: Builder, x: Value, grid: Value, nearest: bool, padding: str, align_corners: bool) -> Value:
    """`padding` is "zeros", "border" or "reflection"."""
    images, _, height, width = g.sizes(x)
    wide = g.widened(x)

    def taps(axis: int, size: Size) -> bilinear.Taps:
        unit, length = g.cast(column(g, grid, axis), wide.dtype) + 1, g.cast(size, wide.dtype)
        at = unit / 2 * (length - 1) if align_corners else (unit * length - 1) / 2
        if padding == "reflection":
            at = _reflected(g, at, length - 1) if align_corners else _reflected(g, at + 0.5, length) - 0.5
        if padding != "zeros":
            at = g.Min(g.Max(at, 0), length - 1)
        return bilinear.zero_padded(g, g.Round(at) if nearest else at, size)

    own_image = g.along(g.cast(positions(g, images), DType.INT64), 0, 3)
    samples = bilinear.sample(g, g.move_axis(wide, 1, -1), own_image, taps(1, height), taps(0, width))
    return g.cast(g.move_axis(samples, -1, 1), x.dtype)


def _reflected(g: Builder, at: Value, span: Value) -> Value:
    """Folded into [0, span]. A span of 0 is one pixel, to which the caller clamps."""
    period = g.Max(span, 1) * 2
    return g.Abs(at - g.Round(at / period) * period)
