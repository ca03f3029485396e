"""ATen's resizing and sampling of images."""

from __future__ import annotations

from functools import reduce
from itertools import product
from operator import add, mul
from typing import Any, Literal

from opregistry.errors import Error, UnsupportedError
from opregistry.formats.onnx.lowerings.aten.declare import aten
from opregistry.graph import Builder, DType, Floats, Size, Value, checks
from opregistry.recipes.resize import Coordinates, Mode, resize, scaled_size


@aten("grid_sampler grid_sampler_2d grid_sampler_3d", onnx="GridSample")
def grid_sampler(
    g: Builder,
    input_: Value,
    grid: Value,
    *,
    interpolation_mode: Literal[0, 1, 2] = 0,
    padding_mode: Literal[0, 1, 2] = 0,
    align_corners: bool = True,
) -> Value:
    """Files from before PyTorch 1.3 have no align_corners, and mean true."""
    if input_.rank == grid.rank == 5 and interpolation_mode != 2:
        return _sample_volume(g, input_, grid, interpolation_mode == 1, padding_mode, align_corners)
    if input_.rank != 4:
        raise UnsupportedError(f"it takes images, or volumes in a mode other than bicubic, got {input_}")
    return g.GridSample(
        input_,
        grid,
        mode=("bilinear", "nearest", "bicubic")[interpolation_mode],
        padding_mode=("zeros", "border", "reflection")[padding_mode],
        align_corners=align_corners,
    )


def _sample_volume(g: Builder, x: Value, grid: Value, nearest: bool, padding: int, aligned: bool) -> Value:
    """GridSample takes volumes only from opset 20."""
    batch, _, *sides = g.sizes(x)
    taps = []
    for axis, side in enumerate(sides):
        unit, length = g.widened(g.Gather(grid, 2 - axis, axis=4)), g.cast(side, g.widened(grid).dtype)
        at = (unit + 1) / 2 * (length - 1) if aligned else ((unit + 1) * length - 1) / 2
        if padding == 2:
            low, span = (0, g.Max(length - 1, 1)) if aligned else (-0.5, length)
            at = span - g.Abs(g.Mod(g.Abs(at - low), span * 2, fmod=1) - span) + low
        if padding:
            at = g.Min(g.Max(at, 0), length - 1)
        first = g.Round(at) if nearest else g.Floor(at)
        weighted = (
            [(first, g.full_like(at, 1))] if nearest else [(first, first + 1 - at), (first + 1, at - first)]
        )
        inside = [(pixel, weight, (pixel >= 0) & (pixel < length)) for pixel, weight in weighted]
        taps.append(
            [(g.cast(g.Where(ok, pixel, 0), DType.INT64), weight, ok) for pixel, weight, ok in inside]
        )
    voxels = g.flatten(g.move_axis(g.widened(x), 1, -1), 4)
    terms = []
    for corner in product(*taps):
        pixels, weights, (first_ok, second_ok, third_ok) = zip(*corner, strict=True)
        place = g.along(g.Range(0, batch, 1), 0, 4)
        for side, pixel in zip(sides, pixels, strict=True):
            place = place * side + pixel
        term = g.Gather(voxels, place) * g.unsqueeze(reduce(mul, weights), [-1])
        terms.append(g.Where(g.unsqueeze(first_ok & second_ok & third_ok, [-1]), term, 0))
    return g.cast(g.move_axis(reduce(add, terms), -1, 1), x.dtype)


@aten("affine_grid_generator", onnx="Range, MatMul")
def affine_grid_generator(g: Builder, theta: Value, size: Value, *, align_corners: bool = True) -> Value:
    """Files from before PyTorch 1.3 have no align_corners, and mean true."""
    sides = [g.Gather(size, axis) for axis in range(2, g.static_size(size, 0))]
    shape = g.vector([*sides, 1])
    columns = [g.full(shape, 1, theta.dtype)]
    for axis, side in enumerate(sides):
        steps, length = g.cast(g.Range(0, side, 1), theta.dtype), g.cast(side, theta.dtype)
        positions = (steps * 2 + 1 - length) / (g.Max(length - 1, 1) if align_corners else length)
        columns.insert(0, g.Expand(g.along(positions, axis, len(sides) + 1), shape))
    points = g.reshape(g.concat(columns, -1), [-1, len(sides) + 1])
    return g.reshape(points @ g.transpose(theta, [0, 2, 1]), [g.size(theta, 0), *sides, len(sides)])


def _extent(
    g: Builder, x: Value, size: Value | None, factors: Floats | None, each: dict[str, Any]
) -> tuple[Value, list[Size], Floats | None]:
    """The output's sizes, and the factors if the step follows from those."""
    named = tuple(each[name] for name in ("scales_d", "scales_h", "scales_w") if each.get(name) is not None)
    factors = factors or named or None
    if (size is None and factors is None) or (factors is not None and len(factors) != x.rank - 2):
        raise UnsupportedError(f"it needs output_size, or a scale factor for each of the image axes of {x}")
    scaled = [
        scaled_size(g, side, factor) for side, factor in zip(g.sizes(x)[2:], factors or (), strict=False)
    ]
    if size is None:
        return x, scaled, factors
    if factors:
        agree = g.Equal(g.vector(scaled), g.vector([size]))
        x = checks.require(g, x, agree, "an output_size that its scale factors do not give is not supported")
    return x, [g.Gather(g.vector([size]), axis) for axis in range(x.rank - 2)], factors


def _overloads(head: str) -> str:
    return f"{head} scale_factors | {head} scales_h scales_w | {head} scales_d scales_h scales_w"


def _declare_nearest(names: str, coordinates: Coordinates) -> None:
    @aten(names, _overloads("self output_size"), onnx="Resize")
    def upsample(
        g: Builder,
        self: Value,
        output_size: Value | None,
        *,
        scale_factors: Floats | None = None,
        scales_d: float | None = None,
        scales_h: float | None = None,
        scales_w: float | None = None,
    ) -> Value:
        each = {"scales_d": scales_d, "scales_h": scales_h, "scales_w": scales_w}
        x, sizes, factors = _extent(g, self, output_size, scale_factors, each)
        how: dict[str, Any] = {"scales": factors} if factors else {"sizes": sizes}
        how["rounding"] = "floor" if coordinates == "asymmetric" else "round_prefer_ceil"
        return resize(g, x, "nearest", coordinates=coordinates, **how)


def _declare_smooth(names: str, mode: Mode, antialias: bool = False) -> None:
    onnx = "Gather, Mul, ReduceSum" if antialias else "Resize"

    @aten(names, _overloads("self output_size align_corners"), onnx=onnx)
    def upsample(
        g: Builder,
        self: Value,
        output_size: Value | None,
        *,
        align_corners: bool,
        scale_factors: Floats | None = None,
        scales_d: float | None = None,
        scales_h: float | None = None,
        scales_w: float | None = None,
    ) -> Value:
        each = {"scales_d": scales_d, "scales_h": scales_h, "scales_w": scales_w}
        x, sizes, factors = _extent(g, self, output_size, scale_factors, each)
        if antialias:
            for axis in (1, 0):
                x = _filtered(
                    g, x, 2 + axis, sizes[axis], factors[axis] if factors else None, mode, align_corners
                )
            return x
        how: dict[str, Any] = {"scales": factors} if factors else {"sizes": sizes}
        return resize(g, x, mode, coordinates="align_corners" if align_corners else "half_pixel", **how)


def _filtered(
    g: Builder, x: Value, axis: int, count: Size, factor: float | None, mode: Mode, aligned: bool
) -> Value:
    """PIL's resampling along one axis: the filter widens by as much as the axis shrinks."""
    if not x.is_float:
        raise UnsupportedError(f"antialiasing is supported only for floats, got {x}")
    wide = g.widened(x)
    before, after = g.cast(g.size(x, axis), wide.dtype), g.cast(count, wide.dtype)
    step = g.const(1 / factor, wide.dtype) if factor else before / after
    if aligned:
        step = g.Where(after > 1, (before - 1) / g.Max(after - 1, 1), 0)
    stretch = g.Max(step, 1)
    reach = stretch * (2 if mode == "cubic" else 1)
    centres = g.unsqueeze((g.cast(g.Range(0, count, 1), wide.dtype) + 0.5) * step, [1])
    taps = g.Range(0, g.cast(g.Ceil(reach), DType.INT64) * 2 + 1, 1)
    pixels = g.Max(g.Floor(centres - reach + 0.5), 0) + g.cast(taps, wide.dtype)
    d = g.Abs(pixels - centres + 0.5) / stretch
    weights = g.Max(1 - d, 0)
    if mode == "cubic":
        weights = g.Where(
            d < 1, (d * 1.5 - 2.5) * d * d + 1, g.Where(d < 2, (((d - 5) * d + 8) * d - 4) / -2, 0)
        )
    weights = g.Where(pixels < before, weights, 0)
    weights = g.unsqueeze(weights / g.sum(weights, [1], keepdims=True), range(2, x.rank + 1 - axis))
    found = g.Gather(wide, g.cast(g.Min(pixels, before - 1), DType.INT64), axis=axis)
    return g.cast(g.sum(found * weights, [axis + 1]), x.dtype)


_declare_nearest("upsample_nearest1d upsample_nearest2d upsample_nearest3d", "asymmetric")
_declare_nearest(
    "_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d", "half_pixel"
)
_declare_smooth("upsample_linear1d upsample_bilinear2d upsample_trilinear3d", "linear")
_declare_smooth("upsample_bicubic2d", "cubic")
_declare_smooth("_upsample_bilinear2d_aa", "linear", antialias=True)
_declare_smooth("_upsample_bicubic2d_aa", "cubic", antialias=True)


@aten("pixel_shuffle", onnx="DepthToSpace")
def pixel_shuffle(g: Builder, self: Value, *, upscale_factor: int) -> Value:
    return g.DepthToSpace(self, blocksize=upscale_factor, mode="CRD")


@aten("pixel_unshuffle", onnx="Reshape, Transpose")
def pixel_unshuffle(g: Builder, self: Value, *, downscale_factor: int) -> Value:
    if self.rank != 4 or (block := downscale_factor) < 1:
        raise Error(f"it needs a batch of images and a positive factor, got {self} and {downscale_factor}")
    batch, channels, height, width = g.sizes(self)
    rows, columns = height // block, width // block
    blocks = g.transpose(g.reshape(self, [batch, channels, rows, block, columns, block]), [0, 1, 3, 5, 2, 4])
    return g.reshape(blocks, [batch, channels * (block * block), rows, columns])


@aten("channel_shuffle", onnx="Reshape, Transpose")
def channel_shuffle(g: Builder, self: Value, *, groups: int) -> Value:
    batch, channels, *sides = g.sizes(self)
    grouped = g.reshape(self, [batch, groups, channels // groups, *sides])
    return g.reshape(g.move_axis(grouped, 1, 2), g.Shape(self))
