"""Resizing and sampling of images."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

from opregistry.errors import Error
from opregistry.formats.paddle.common import indices, is_number
from opregistry.formats.paddle.framework import op
from opregistry.formats.paddle.layout import Layout, channels_first, in_layout
from opregistry.formats.paddle.operands import Scalars, Sizes
from opregistry.graph import Builder, Size, Value
from opregistry.graph.recipes.resize import Coordinates, Mode, resize, scaled_size

Method = Literal["nearest", "linear", "bilinear", "trilinear", "bicubic"]
_METHODS = ("nearest", "linear", "bilinear", "trilinear", "bicubic")

_QUIRK = """align_corners defaults to true and align_mode to 1. Without corners, mode 0 is half-pixel and mode 1
is src = dst * ratio. Size tensors beat a scale, which beats out_h and out_w. Given a scale, the ratio is """


def _interpolation(method: str, ratio_from_scale: bool) -> Callable[..., Value]:
    def interpolate(
        g: Builder,
        x: Value,
        *,
        size: Sizes = (),
        scale: Scalars = (),
        out_d: int = 0,
        out_h: int = 0,
        out_w: int = 0,
        data_format: Layout = "NCHW",
        interp_method: Method | None = None,
        align_corners: bool = True,
        align_mode: Literal[0, 1] = 1,
    ) -> Value:
        x = channels_first(g, x, data_format)
        rank, kind = x.rank - 2, interp_method or method
        mode: Mode = "nearest" if kind == "nearest" else "cubic" if kind == "bicubic" else "linear"
        half_pixel = mode == "cubic" or (mode == "linear" and align_mode == 0)
        coordinates: Coordinates = (
            "align_corners" if align_corners else "half_pixel" if half_pixel else "asymmetric"
        )
        scales = [each for each in scale if isinstance(each, Value) or each > 0]
        scales = scales * rank if len(scales) == 1 else scales
        sizes: list[Size] | None = list(size or (out_d, out_h, out_w)[-rank:])
        if scales and not size:
            sizes = [
                scaled_size(g, each, factor) for each, factor in zip(g.sizes(x)[2:], scales, strict=False)
            ]
        if not 1 <= rank <= 3 or len(sizes or ()) != rank:
            raise Error(f"the size or the scale does not fit {x}")
        whole = all(not isinstance(each, Value) and float(each).is_integer() for each in scales)
        by_scale = bool(scales) and not size and (ratio_from_scale or whole)
        if by_scale and all(is_number(each, 1) for each in scales):
            return in_layout(g, x, data_format)
        y = resize(
            g,
            x,
            mode,
            sizes=None if by_scale else sizes,
            scales=scales if by_scale else None,
            coordinates=coordinates,
            rounding="round_prefer_ceil" if align_corners else "floor",
        )
        return in_layout(g, y, data_format)

    interpolate.__doc__ = _QUIRK + ("1 / scale." if ratio_from_scale else "in / out.")
    return interpolate


_SLOTS = "data_layout=data_format OutSize=size SizeTensor=size"
for _method in _METHODS:
    _name = f"{_method}_interp"
    _equivalents = {"onnx": "Resize", "torch": "torch.nn.functional.interpolate"}
    op(f"{_name} out_size=size size_tensor=size", f"{_name}_v2 {_SLOTS}", **_equivalents)(
        _interpolation(_method, True)
    )  # type: ignore[arg-type]
    op("", f"{_name} {_SLOTS}", **_equivalents)(_interpolation(_method, False))  # type: ignore[arg-type]


@op("grid_sample", "grid_sampler", onnx="GridSample", torch="torch.nn.functional.grid_sample")
def grid_sample(
    g: Builder,
    x: Value,
    grid: Value,
    *,
    mode: Literal["bilinear", "nearest"] = "bilinear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
    align_corners: bool = True,
) -> Value:
    """align_corners defaults to true."""
    return g.GridSample(x, grid, mode=mode, padding_mode=padding_mode, align_corners=align_corners)


@op("affine_grid", "affine_grid", onnx="Range, MatMul", torch="torch.nn.functional.affine_grid")
def affine_grid(g: Builder, theta: Value, *, output_shape: Sizes = (), align_corners: bool = True) -> Value:
    """align_corners defaults to true."""
    sizes = list(output_shape[2:])
    if len(sizes) not in (2, 3):
        raise Error("output_shape must have 4 or 5 entries")
    coordinates = []
    for axis, size in enumerate(sizes):
        steps, count = g.cast(indices(g, size), theta.dtype), g.cast(size, theta.dtype)
        line = 2 * steps / g.Max(count - 1, 1) - 1 if align_corners else (2 * steps + 1) / count - 1
        coordinates.insert(0, g.Expand(g.along(line, axis, len(sizes)), g.vector(sizes)))
    points = g.reshape(g.stack([*coordinates, g.full(sizes, 1, theta.dtype)], -1), [-1, len(sizes) + 1])
    return g.reshape(points @ g.transpose(theta, [0, 2, 1]), [g.size(theta, 0), *sizes, len(sizes)])
