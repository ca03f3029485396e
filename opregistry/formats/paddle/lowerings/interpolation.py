"""Resizing and sampling of images."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, Literal

from opregistry.errors import Error, UnsupportedError
from opregistry.formats.paddle.common import indices, is_number
from opregistry.formats.paddle.framework import op
from opregistry.formats.paddle.layout import channels_first, in_layout
from opregistry.formats.paddle.operands import Scalars, Sizes
from opregistry.formats.paddle.releases import Behaviour
from opregistry.graph import Builder, DType, Size, Value, control_flow
from opregistry.recipes.nms import single
from opregistry.recipes.resize import Coordinates, Mode, resize, scaled_size

Method = Literal["nearest", "linear", "bilinear", "trilinear", "bicubic"]
_METHODS = ("nearest", "linear", "bilinear", "trilinear", "bicubic")

_QUIRK = """align_corners defaults to true and align_mode to 1. Without corners, mode 0 is half-pixel and
mode 1 is src = dst * ratio. Size tensors beat a scale, which beats out_h and out_w. Given a scale, the
ratio is """


def _for_lone_cubic_pixels(g: Builder, x: Value, sizes: Sequence[Size]) -> Value:
    """For an axis resized to one pixel, Paddle samples at -0.5 and Resize at 0.

    This replaces the first pixel by the cubic's value at -0.5, so that Resize gives Paddle's result.
    """
    for axis, size in enumerate(sizes, 2):
        if isinstance(size, Value) or size == 1:
            second = g.Gather(x, g.vector([g.Min(g.const(1), g.size(x, axis) - 1)]), axis=axis)
            x = x + (x - second) * (g.cast(g.Equal(g.const(1), size), x.dtype) * 0.09375)
    return x


def _is_exact(scale: float | Value) -> bool:
    """Whether it has so few binary digits, like 0.5, that its product with a size is exact in float32."""
    return not isinstance(scale, Value) and float(scale * 256).is_integer()


def _scaled(g: Builder, size: Size, scale: float | Value, behaviour: Behaviour) -> Size:
    if _is_exact(scale) or not behaviour.resize_multiplies_in_float64:
        return scaled_size(g, size, scale)
    product = g.cast(g.cast(size, DType.DOUBLE) * g.cast(scale, DType.DOUBLE), DType.INT64)
    return product if product.const is None else int(product.const)


def _scale_that_reaches(g: Builder, size: Size, scale: float | Value, wanted: Size) -> float | Value:
    """The scale, raised by a rounding error if Resize's product in float32 would fall short."""
    lacks = g.Less(g.cast(scaled_size(g, size, scale), DType.INT64), wanted)
    raised = g.cast(scale, DType.FLOAT) * (1 + g.cast(lacks, DType.FLOAT) * 2**-22)
    return raised if raised.const is None else float(raised.const)


def _by_fractions(
    g: Builder,
    x: Value,
    mode: Mode,
    sizes: list[Size],
    scales: list[float | Value],
    rules: dict[str, Any],
    behaviour: Behaviour,
) -> Value:
    def resized() -> Value:
        if all(map(_is_exact, scales)) or not behaviour.resize_multiplies_in_float64:
            return resize(g, x, mode, scales=scales, **rules)
        if mode == "nearest" or rules["coordinates"] == "align_corners":
            return resize(g, x, mode, sizes=sizes, scales=scales if mode == "nearest" else None, **rules)
        enough = [_scale_that_reaches(g, *each) for each in zip(g.sizes(x)[2:], scales, sizes, strict=True)]
        y = resize(g, x, mode, scales=enough, **rules)
        return g.Slice(y, [0] * len(sizes), sizes, list(range(2, x.rank)))

    if not all(isinstance(scale, Value) or 1 <= scale < 2 for scale in scales):
        return resized()
    # Where the scale is too small to change any size, Paddle copies the input.
    growth = g.sum(g.Abs(g.vector(sizes) - g.vector(g.sizes(x)[2:])))
    return control_flow.branch(g, growth, lambda: [resized()], lambda: [x])[0]


def _linear_of_bytes(
    g: Builder,
    x: Value,
    sizes: list[Size],
    scales: list[float | Value],
    coordinates: Coordinates,
    behaviour: Behaviour,
) -> Value:
    """Paddle truncates a sum of floats, so each must be rounded as it rounds them, in the same order."""
    taps, is_same = [], g.Equal(g.sum(g.Abs(g.vector(sizes) - g.vector(g.sizes(x)[2:]))), 0)
    for axis, size in enumerate(sizes, 2):
        before, after = (g.cast(each, DType.FLOAT) for each in (g.size(x, axis), size))
        if coordinates == "align_corners":
            step = (before - 1) / g.Max(after - 1, 1)
        else:
            step = 1 / g.cast(scales[axis - 2], DType.FLOAT) if scales else before / after
        step = g.Where(
            is_same, 1, step if coordinates == "half_pixel" else step * g.cast(after > 1, step.dtype)
        )
        pixels = g.cast(indices(g, size), DType.FLOAT)
        at = pixels * step
        if coordinates.endswith("half_pixel"):
            wide = ("all", "rows of images") if (axis, x.rank) == (2, 4) else ("all",)
            dtype = DType.DOUBLE if behaviour.pixel_centres_in_float64 in wide else DType.FLOAT
            at = g.Max(g.cast(pixels + 0.5, dtype) * g.cast(step, dtype) - 0.5, 0)
        low, last = g.cast(at, DType.INT64), g.size(x, axis) - 1
        share = g.along(g.cast(at, DType.FLOAT) - g.cast(low, DType.FLOAT), axis, x.rank)
        taps.append([(axis, g.Min(low, last), 1 - share), (axis, g.Min(low + 1, last), share)])
    corners, terms = list(itertools.product(*taps)), []
    for corner in [corners[place] for place in (0, 2, 1, 3)] if len(sizes) == 2 else corners:
        term = g.cast(x, DType.FLOAT)
        for axis, pixel, share in corner:
            term = g.Gather(term, pixel, axis=axis) * share
        terms.append(term)
    return g.cast(sum(terms[1:], terms[0]), x.dtype)


def _interpolation(method: str, ratio_from_scale: bool, is_pir: bool = False) -> Callable[..., Value]:
    def interpolate(
        g: Builder,
        x: Value,
        *,
        size: Sizes = (),
        out_size: Sizes = (),
        scale: Scalars = (),
        out_d: int = 0,
        out_h: int = 0,
        out_w: int = 0,
        data_format: Literal["NCHW", "NHWC", "NCDHW", "NDHWC"] = "NCHW",
        interp_method: Method | None = None,
        align_corners: bool = True,
        align_mode: Literal[0, 1] = 1,
        behaviour: Behaviour,
    ) -> Value:
        # Paddle takes any layout but NCHW to have its channels last, even NCDHW.
        data_format = "NCHW" if data_format == "NCHW" else "NHWC"
        x = channels_first(g, x, data_format)
        rank, kind = x.rank - 2, interp_method or method
        mode: Mode = "nearest" if kind == "nearest" else "cubic" if kind == "bicubic" else "linear"
        half_pixel = mode == "cubic" or (mode == "linear" and align_mode == 0)
        coordinates: Coordinates = (
            "align_corners" if align_corners else "half_pixel" if half_pixel else "asymmetric"
        )
        scales = [each for each in scale if isinstance(each, Value) or each > 0]
        # A ProgramDesc stores scales as float32, so a direct call's are rounded likewise.
        scales = [each if is_pir or isinstance(each, Value) else single(each) for each in scales]
        scales = scales * rank if len(scales) == 1 else scales
        if out_size and scales and ratio_from_scale and not size and not align_corners:
            raise UnsupportedError("given a scale and OutSize, Paddle steps by one and stops at the other")
        size = size or out_size
        sizes: list[Size] = list(size or (out_d, out_h, out_w)[-rank:])
        if scales and not size:
            sizes = [
                _scaled(g, each, factor, behaviour)
                for each, factor in zip(g.sizes(x)[2:], scales, strict=False)
            ]
        if not 1 <= rank <= 3 or len(sizes) != rank:
            raise Error(f"the size or the scale does not fit {x}")
        whole = all(not isinstance(each, Value) and float(each).is_integer() for each in scales)
        by_scale = bool(scales) and not size and (ratio_from_scale or whole)
        if by_scale and all(is_number(each, 1) for each in scales):
            return in_layout(g, x, data_format)
        # An axis that is resized to one pixel reads the first pixel, and not the centre.
        has_lone_rule = rank == 2 or not behaviour.resize_centres_lone_pixel_outside_images
        if (
            coordinates == "half_pixel"
            and has_lone_rule
            and not all(
                not isinstance(s, Value) and s >= 2 for s in (sizes if size or not scales else scales)
            )
        ):
            coordinates = "pytorch_half_pixel"
            x = _for_lone_cubic_pixels(g, x, sizes) if mode == "cubic" else x
        rules: dict[str, Any] = {
            "coordinates": coordinates,
            "rounding": "round_prefer_ceil" if align_corners else "floor",
        }
        if mode == "linear" and x.dtype == DType.UINT8:
            if rank == 1 and behaviour.line_resize_of_bytes_drops_fractions:
                raise UnsupportedError(
                    "along one axis of uint8, Paddle 3.3 does not interpolate. Cast to floats"
                )
            y = _linear_of_bytes(g, x, sizes, scales if by_scale else [], coordinates, behaviour)
        elif not by_scale:
            y = resize(g, x, mode, sizes=sizes, **rules)
        elif whole:
            y = resize(g, x, mode, scales=scales, **rules)
        else:
            y = _by_fractions(g, x, mode, sizes, scales, rules, behaviour)
        return in_layout(g, y, data_format)

    interpolate.__doc__ = _QUIRK + ("1 / scale." if ratio_from_scale else "in / out.")
    return interpolate


_SLOTS = "data_layout=data_format SizeTensor=size"
for _method in _METHODS:
    _name = f"{_method}_interp"
    _equivalents: dict[str, Any] = {"onnx": "Resize", "torch": "torch.nn.functional.interpolate"}
    op(f"{_name} size_tensor=size", **_equivalents)(_interpolation(_method, True, is_pir=True))
    op("", f"{_name}_v2 {_SLOTS}", **_equivalents)(_interpolation(_method, True))
    op("", f"{_name} {_SLOTS}", **_equivalents)(_interpolation(_method, False))


@op("grid_sample", "grid_sampler", onnx="GridSample", torch="torch.nn.functional.grid_sample")
def grid_sample(
    g: Builder,
    x: Value,
    grid: Value,
    *,
    mode: Literal["bilinear", "nearest"] = "bilinear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
    align_corners: bool = True,
    behaviour: Behaviour,
) -> Value:
    """align_corners defaults to true. Before Paddle 3.2, a voxel is tested for bounds, then rounded."""
    if x.rank == 4 and mode == "bilinear":
        return g.GridSample(x, grid, mode=mode, padding_mode=padding_mode, align_corners=align_corners)
    if x.rank != grid.rank or x.rank not in (4, 5):
        raise Error(f"the grid {grid} does not fit {x}")
    batch, channels, *sizes = g.sizes(x)
    points = g.reshape(grid, [batch, 1, -1, len(sizes)])
    # For each axis, the pixels that a point reads and their weights.
    taps = []
    for axis, size in enumerate(sizes):
        at = _pixel(g, g.Gather(points, len(sizes) - 1 - axis, axis=3), size, padding_mode, align_corners)
        low = g.Floor(at)
        is_strict = mode == "nearest" and x.rank == 5 and not behaviour.nearest_voxel_is_rounded_before_bounds
        inside = g.cast((at >= 0) & (at <= g.cast(size - 1, at.dtype)), x.dtype) if is_strict else 1
        pairs = [(g.Round(at), inside)] if mode == "nearest" else [(low, low + 1 - at), (low + 1, at - low)]
        taps.append([(g.cast(pixel, DType.INT64), share) for pixel, share in pairs])
    planes, terms = g.reshape(x, [batch, channels, -1]), []
    for corner in itertools.product(*taps):
        place, weight = g.const(0), g.const(1, x.dtype)
        for (pixel, share), size in zip(corner, sizes, strict=True):
            place = place * size + g.Min(g.Max(pixel, 0), size - 1)
            weight = weight * share * g.cast((pixel >= 0) & (pixel < size), x.dtype)
        terms.append(g.GatherElements(planes, g.Expand(place, g.vector([1, channels, 1])), axis=2) * weight)
    return g.reshape(sum(terms[1:], terms[0]), [batch, channels, *g.sizes(grid)[1:-1]])


def _pixel(g: Builder, coordinate: Value, size: Size, padding_mode: str, align_corners: bool) -> Value:
    count = g.cast(size, coordinate.dtype)
    span, margin = (count - 1, 0.0) if align_corners else (count, 0.5)
    at = (coordinate + 1) * span / 2
    if padding_mode == "reflection":
        period = g.Max(2 * span, 1e-30)
        rest = g.Abs(at) - g.Floor(g.Abs(at) / period) * period
        at = g.Min(rest, period - rest)
    return at - margin if padding_mode == "zeros" else g.Min(g.Max(at - margin, 0), count - 1)


@op("affine_grid", "affine_grid", onnx="Range, MatMul", torch="torch.nn.functional.affine_grid")
def affine_grid(g: Builder, theta: Value, *, output_shape: Sizes = (), align_corners: bool = True) -> Value:
    """align_corners defaults to true."""
    sizes = list(output_shape[2:])
    if len(sizes) not in (2, 3):
        raise Error("output_shape must have 4 or 5 entries")
    coordinates: list[Value] = []
    for axis, size in enumerate(sizes):
        steps, count = g.cast(indices(g, size), theta.dtype), g.cast(size, theta.dtype)
        line = 2 * steps / g.Max(count - 1, 1) - 1 if align_corners else (2 * steps + 1) / count - 1
        coordinates.insert(0, g.Expand(g.along(line, axis, len(sizes)), g.vector(sizes)))
    points = g.reshape(g.stack([*coordinates, g.full(sizes, 1, theta.dtype)], -1), [-1, len(sizes) + 1])
    return g.reshape(points @ g.transpose(theta, [0, 2, 1]), [g.size(theta, 0), *sizes, len(sizes)])
