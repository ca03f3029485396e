"""Interpolation over the trailing axes of a tensor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

import numpy as np

from opregistry.errors import Error
from opregistry.graph import Builder, DType, Size, Value

Mode = Literal["nearest", "linear", "cubic"]
# Where output pixel i lies in the input, for a step of in / out or 1 / scale:
# asymmetric i * step; half_pixel (i + 0.5) * step - 0.5; align_corners i * (in - 1) / (out - 1);
# pytorch_half_pixel is half_pixel, except that a lone output pixel lies at 0.
Coordinates = Literal["asymmetric", "half_pixel", "pytorch_half_pixel", "align_corners"]
Rounding = Literal["floor", "round_prefer_ceil"]


def scaled_size(g: Builder, size: Size, scale: float | Value) -> Size:
    """The product in float32, truncated."""
    if isinstance(scale, Value):
        return g.cast(g.cast(size, DType.FLOAT) * g.cast(scale, DType.FLOAT), DType.INT64)
    if isinstance(size, int):
        return int(np.float32(size) * np.float32(scale))
    return size * int(scale) if float(scale).is_integer() else scaled_size(g, size, g.const(scale))


def resize(
    g: Builder,
    x: Value,
    mode: Mode,
    *,
    sizes: Sequence[Size] | None = None,
    scales: Sequence[float | Value] | None = None,
    coordinates: Coordinates = "asymmetric",
    rounding: Rounding = "floor",
    cubic_coefficient: float = -0.75,
) -> Value:
    """Resizes the last axes to `sizes` with a step of in / out, or by `scales` with a step of 1 / scale.

    For a scale with a step of in / out, pass the sizes that `scaled_size` gives.
    Nearest pixels are those that `int(float32(step) * i)` picks, as in the legacy kernels.
    """
    wanted = list(sizes if sizes is not None else scales or ())
    kept = x.rank - len(wanted)
    if not wanted or kept < 0 or any(not isinstance(each, Value) and each <= 0 for each in wanted):
        raise Error(f"{x} cannot be resized {'by' if sizes is None else 'to'} {wanted}")
    if scales is None and sizes is not None and (factors := _whole_factors(x.shape[kept:], sizes)):
        sizes, scales = None, factors
    repeats = scales is not None and all(not isinstance(s, Value) and s in _EXACT_FACTORS for s in scales)
    if mode == "nearest" and not (repeats and coordinates == "asymmetric"):
        return _nearest(g, x, sizes, scales, coordinates, rounding)
    if mode == "cubic" and kept == 2 and x.shape[1] != 1 and not g.differentiable:
        # onnxruntime moves a Transpose past a Resize, and then has no kernel that shrinks channels-last.
        planes = g.reshape(x, [g.count(x, [0, 1]), 1, *g.sizes(x)[2:]])
        y = resize(
            g,
            planes,
            mode,
            sizes=sizes,
            scales=scales,
            coordinates=coordinates,
            cubic_coefficient=cubic_coefficient,
        )
        return g.reshape(y, [*g.sizes(x)[:2], *g.sizes(y)[2:]])
    if scales is not None and coordinates == "align_corners":
        # Runtimes disagree on whether the corner is at the scaled size or at its floor.
        sizes = [scaled_size(g, g.size(x, kept + i), scale) for i, scale in enumerate(scales)]
    if sizes is None:
        scales = [_as_inferred(dim, scale) for dim, scale in zip(x.shape[kept:], scales or (), strict=True)]
    operands = (
        [g.vector([1.0] * kept + list(scales or ()), DType.FLOAT)]
        if sizes is None
        else [None, g.vector([*g.sizes(x)[:kept], *sizes])]
    )
    return g.Resize(
        x,
        None,
        *operands,
        mode=mode,
        coordinate_transformation_mode=coordinates,
        nearest_mode=rounding if mode == "nearest" else None,
        cubic_coeff_a=cubic_coefficient if mode == "cubic" else None,
    )


# Multiplying by the reciprocal of these in float32 never falls short of a whole quotient.
_EXACT_FACTORS = range(1, 33)


def _as_inferred(dim: object, scale: float | Value) -> float | Value:
    """Shape inference multiplies in doubles and Resize in floats, so 10 * 0.7 would be both 6 and 7."""
    if isinstance(scale, Value) or not isinstance(dim, int):
        return scale
    single = np.float32(scale)
    return scale if int(dim * float(single)) == int(dim * single) else float(np.nextafter(single, np.inf))


def _whole_factors(dims: Sequence[object], sizes: Sequence[Size]) -> list[float]:
    factors = [
        size / dim if isinstance(dim, int) and isinstance(size, int) and dim else 0.5
        for dim, size in zip(dims, sizes, strict=True)
    ]
    return factors if all(factor.is_integer() for factor in factors) else []


def _nearest(
    g: Builder,
    x: Value,
    sizes: Sequence[Size] | None,
    scales: Sequence[float | Value] | None,
    coordinates: Coordinates,
    rounding: Rounding,
) -> Value:
    """Resize divides where the legacy kernels multiply, and so picks another pixel at some boundaries."""
    count = len(sizes or scales or ())
    for i, axis in enumerate(range(x.rank - count, x.rank)):
        size = g.size(x, axis)
        new_size = sizes[i] if sizes is not None else scaled_size(g, size, (scales or ())[i])
        before, after = g.cast(size, DType.FLOAT), g.cast(new_size, DType.FLOAT)
        if coordinates == "align_corners":
            step = (before - 1) / g.Max(after - 1, 1)
        else:
            step = _ratio(g, size, new_size) if scales is None else 1 / g.cast(scales[i], DType.FLOAT)
        pixels = g.cast(g.Range(g.const(0), new_size, 1), DType.FLOAT)
        positions = (pixels + 0.5) * step - 0.5 if coordinates.endswith("half_pixel") else pixels * step
        if coordinates == "pytorch_half_pixel":
            positions = positions * g.cast(after > 1, DType.FLOAT)
        picked = g.cast(positions if rounding == "floor" else positions + 0.5, DType.INT64)
        x = g.Gather(x, g.Min(picked, size - 1), axis=axis)
    return x


def _ratio(g: Builder, size: Size, new_size: Size) -> Value:
    """OpenVINO multiplies by a reciprocal, and takes 61 / 122 for less than a half. 1 / 2 is safe."""
    above, below = g.cast(size, DType.INT64), g.cast(new_size, DType.INT64)
    divisor = g.Max(above, 1)
    common = g.Where(g.Equal(below % divisor, 0), divisor, 1)
    return g.cast(above // common, DType.FLOAT) / g.cast(below // common, DType.FLOAT)
