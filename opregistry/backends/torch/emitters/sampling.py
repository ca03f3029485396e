"""Resizing, sampling at coordinates, and picking boxes."""

from __future__ import annotations

from typing import Any

from opregistry.backends.torch.generator.operand import Number, Operand
from opregistry.backends.torch.generator.scope import Scope, emits, one_of
from opregistry.backends.torch.generator.text import (
    Quoted,
    call,
    per_axis,
    python_numbers,
    unless,
)
from opregistry.graph import Ints

_COORDINATES = (
    *("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"),
    *("tf_half_pixel_for_nn", "tf_crop_and_resize"),
)
_LINEAR_MODES = {3: "linear", 4: "bilinear", 5: "trilinear"}


def _floats(x: Operand) -> list[Number] | str:
    """A file may store these as a weight, but they do not train."""
    return (
        python_numbers(x.value.const_value.numpy()).tolist()
        if x.value.const_value is not None
        else x.listed()
    )


def _on_every_axis(x: Operand, axes: Ints, given: list[Number] | str, others: list[Number]) -> list[Number]:
    for index, axis in enumerate(axes):
        others[axis] = f"{given}[{index}]" if isinstance(given, str) else given[index]
    return others


def _interpolate(
    x: Operand, scales: Any, sizes: Any, result: Operand, mode: str, coordinates: str, rounding: str
) -> str | None:
    """torch's own call, where it certainly picks the same coordinates."""
    if x.dims is None or x.rank not in _LINEAR_MODES or not x.is_float:
        return None
    if isinstance(scales, list) and scales[:2] == [1, 1]:
        if not all(isinstance(scale, float) and scale.is_integer() for scale in scales):
            return None
        target, lengths = {"scale_factor": per_axis(int(scale) for scale in scales[2:])}, scales[2:]
    elif isinstance(sizes, list) and mode == "linear" and (result.dims or ())[:2] == x.dims[:2]:
        target, lengths = {"size": tuple(sizes[2:])}, sizes[2:]
    else:
        return None
    if mode == "nearest":
        return (
            call("F.interpolate", x, **target) if (coordinates, rounding) == ("asymmetric", "floor") else None
        )
    several = all(not isinstance(length, str) and length > 1 for length in lengths)
    if mode == "linear" and (
        coordinates in ("half_pixel", "align_corners") or (coordinates == "pytorch_half_pixel" and several)
    ):
        corners = coordinates == "align_corners" or None
        return call("F.interpolate", x, **target, mode=Quoted(_LINEAR_MODES[x.rank]), align_corners=corners)
    return None


@emits("Resize")
def resize(
    s: Scope,
    x: Operand,
    roi: Operand | None = None,
    scales: Operand | None = None,
    sizes: Operand | None = None,
    *,
    antialias: int = 0,
    axes: Ints = (),
    coordinate_transformation_mode: str = Quoted("half_pixel"),
    keep_aspect_ratio_policy: str = "stretch",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    mode: str = Quoted("nearest"),
    nearest_mode: str = Quoted("round_prefer_floor"),
) -> str:
    one_of("antialias", antialias, 0)
    one_of("keep_aspect_ratio_policy", keep_aspect_ratio_policy, "stretch")
    one_of("coordinate_transformation_mode", coordinates := coordinate_transformation_mode, *_COORDINATES)
    lengths = None if sizes is None or sizes.length == 0 else sizes.listed()
    factors = None if scales is None or lengths is not None else _floats(scales)
    if axes:
        one_of("axes with coordinate_transformation_mode", coordinates, *_COORDINATES[:-1])
        lengths = lengths and _on_every_axis(x, axes, lengths, [x.size(axis) for axis in range(x.rank)])
        factors = factors and _on_every_axis(x, axes, factors, [1.0] * x.rank)
    if own := _interpolate(x, factors, lengths, s.result, mode, coordinates, nearest_mode):
        return own
    crops = coordinates == "tf_crop_and_resize"
    return call(
        "resize",
        x,
        mode,
        coordinates,
        sizes=lengths,
        scales=factors,
        rounding=nearest_mode if mode == "nearest" else None,
        cubic_a=unless(-0.75, cubic_coeff_a),
        exclude_outside=bool(exclude_outside) or None,
        region=_floats(roi) if crops and roi is not None else None,
        outside=extrapolation_value if crops else None,
    )


@emits("GridSample")
def grid_sample(
    s: Scope,
    x: Operand,
    grid: Operand,
    *,
    align_corners: int = 0,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
) -> str:
    mode = Quoted(f"bi{mode}") if mode in ("linear", "cubic") else mode
    options = {"mode": unless("bilinear", mode), "padding_mode": unless("zeros", padding_mode)}
    return call("F.grid_sample", x, grid, **options, align_corners=bool(align_corners))


@emits("RoiAlign")
def roi_align(
    s: Scope,
    x: Operand,
    rois: Operand,
    batch_indices: Operand,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> str:
    aligned = coordinate_transformation_mode == "half_pixel"
    arguments = (output_height, output_width), spatial_scale, sampling_ratio
    return call(
        "roi_align", x, rois, batch_indices, *arguments, aligned=aligned, largest=mode == "max" or None
    )


@emits("MaxRoiPool")
def max_roi_pool(
    s: Scope, x: Operand, rois: Operand, *, pooled_shape: Ints, spatial_scale: float = 1.0
) -> str:
    return call("roi_pool", x, rois, pooled_shape, spatial_scale)


@emits("NonMaxSuppression")
def non_max_suppression(
    s: Scope,
    boxes: Operand,
    scores: Operand,
    most: Operand | None = None,
    iou_threshold: Operand | None = None,
    score_threshold: Operand | None = None,
    *,
    center_point_box: int = 0,
) -> str:
    limits = [0 if each is None else each.scalar() for each in (most, iou_threshold)]
    least = None if score_threshold is None else score_threshold.scalar()
    return call(
        "non_max_suppression",
        boxes,
        scores,
        *limits,
        score_threshold=least,
        centred=bool(center_point_box) or None,
    )
