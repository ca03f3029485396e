"""Anchors and priors, which depend only on the sizes of their inputs."""

from __future__ import annotations

import math

import numpy as np

from opregistry.errors import Error
from opregistry.formats.paddle.framework import op
from opregistry.graph import Builder, DType, Floats, Ints, Value
from opregistry.recipes import boxes
from opregistry.recipes.nms import single

# A cell has density squared priors of each shape. Real models go up to 4.
_LARGEST_DENSITY = 256


def _check(maps: list[Value], ratios: Floats, variances: Floats) -> None:
    if any(x.rank != 4 for x in maps):
        raise Error(f"it takes NCHW tensors, got {maps}")
    if not all(0 < ratio < math.inf for ratio in ratios) or len(variances) != 4:
        raise Error(f"it takes positive ratios and 4 variances, got {ratios} and {variances}")


def _working_type(x: Value) -> DType:
    return DType.DOUBLE if x.dtype == DType.DOUBLE else DType.FLOAT


def _with_variances(g: Builder, priors: Value, variances: Floats, dtype: DType) -> tuple[Value, Value]:
    return g.cast(priors, dtype), g.Expand(g.const(variances, dtype), g.Shape(priors))


def _steps(g: Builder, feature_map: Value, extent: Value, step_w: float, step_h: float) -> Value:
    if step_w and step_h:
        return g.const([step_w, step_h] * 2, extent.dtype)
    return extent / boxes.map_extent(g, feature_map, extent.dtype)


@op(
    "prior_box",
    "prior_box",
    onnx="Range, Mul, Add",
    torch="torchvision's DefaultBoxGenerator",
    kernel_wins_in=(),
)
def prior_box(
    g: Builder,
    input: Value,
    image: Value,
    *,
    min_sizes: Floats,
    max_sizes: Floats = (),
    aspect_ratios: Floats = (),
    variances: Floats = (),
    flip: bool = True,
    clip: bool = True,
    step_w: float = 0.0,
    step_h: float = 0.0,
    offset: float = 0.5,
    min_max_aspect_ratios_order: bool = False,
) -> tuple[Value, Value]:
    """The ratio 1 is always there, and first. The max_sizes square comes after the ratios, or second with
    min_max_aspect_ratios_order, as in Caffe."""
    _check([input, image], aspect_ratios, variances)
    if not min_sizes or len(max_sizes) not in (0, len(min_sizes)) or min((*min_sizes, *max_sizes)) < 0:
        raise Error("it takes min_sizes and as many max_sizes or none, and no size is negative")
    ratios = [1.0]
    for ratio in aspect_ratios:
        if all(abs(ratio - known) >= 1e-6 for known in ratios):
            ratios += [ratio, 1 / ratio] if flip else [ratio]
    sizes = []
    for index, small in enumerate(min_sizes):
        own = [(small * ratio**0.5, small / ratio**0.5) for ratio in ratios]
        if max_sizes:
            side = (small * max_sizes[index]) ** 0.5
            own.insert(1 if min_max_aspect_ratios_order else len(own), (side, side))
        sizes += own
    extent = boxes.map_extent(g, image, _working_type(input))
    centres = (boxes.cell_grid(g, input, extent.dtype) + offset) * _steps(g, input, extent, step_w, step_h)
    priors = (centres + boxes.around_origin(sizes)) / extent
    return _with_variances(g, g.Clip(priors, 0.0, 1.0) if clip else priors, variances, input.dtype)


@op("", "density_prior_box", onnx="Range, Mul, Add", torch="none")
def density_prior_box(
    g: Builder,
    input: Value,
    image: Value,
    *,
    variances: Floats,
    clip: bool = True,
    flatten_to_2d: bool = False,
    step_w: float = 0.0,
    step_h: float = 0.0,
    offset: float = 0.5,
    fixed_sizes: Floats = (),
    fixed_ratios: Floats = (),
    densities: Ints = (),
) -> tuple[Value, Value]:
    """The copies within a cell are a whole number of pixels apart. Boxes end at the image's edges even
    without `clip`."""
    _check([input, image], fixed_ratios, variances)
    if not (
        fixed_ratios
        and 0 < len(fixed_sizes) == len(densities)
        and all(0 < n <= _LARGEST_DENSITY for n in densities)
    ):
        raise Error(
            f"it takes fixed_ratios, fixed_sizes, and a density from 1 to {_LARGEST_DENSITY} for each size"
        )
    copies = [
        (density, (column + 0.5, row + 0.5) * 2, (size * ratio**0.5, size / ratio**0.5))
        for size, density in zip(fixed_sizes, densities, strict=True)
        for ratio in fixed_ratios
        for row in range(density)
        for column in range(density)
    ]
    density, place, sizes = zip(*copies, strict=True)
    extent = boxes.map_extent(g, image, _working_type(input))
    steps = _steps(g, input, extent, step_w, step_h)
    span = g.Floor((g.Gather(steps, 0) + g.Gather(steps, 1)) * 0.5)
    within_cell = g.Floor(span / np.reshape(density, (-1, 1))) * np.array(place) - span * 0.5
    centres = (boxes.cell_grid(g, input, extent.dtype) + offset) * steps
    priors = (centres + (within_cell + boxes.around_origin(sizes))) / extent
    if clip:
        priors = g.Clip(priors, 0.0, 1.0)
    else:
        priors = g.Min(g.Max(priors, [0, 0, -math.inf, -math.inf]), [math.inf, math.inf, 1, 1])
    return _with_variances(g, g.flatten(priors, 3) if flatten_to_2d else priors, variances, input.dtype)


@op("anchor_generator", "anchor_generator", onnx="Range, Mul, Add", torch="torchvision's AnchorGenerator")
def anchor_generator(
    g: Builder,
    input: Value,
    *,
    anchor_sizes: Floats,
    aspect_ratios: Floats,
    variances: Floats,
    stride: Floats = (16.0, 16.0),
    offset: float = 0.5,
) -> tuple[Value, Value]:
    """Detectron's anchors, in pixels: a ratio is height over width, and the sides at the stride's size are
    rounded before they are scaled."""
    _check([input], aspect_ratios, variances)
    if not (
        anchor_sizes and aspect_ratios and len(stride) == 2 and all(0 < each < math.inf for each in stride)
    ):
        raise Error("it takes anchor_sizes, aspect_ratios and two positive strides")
    sizes = []
    for ratio in aspect_ratios:
        width = math.floor(math.sqrt(stride[0] * stride[1] / ratio) + 0.5)
        height = math.floor(single(width * single(ratio)) + 0.5)
        sizes += [(size / stride[0] * width - 1, size / stride[1] * height - 1) for size in anchor_sizes]
    in_first_cell = np.array(boxes.around_origin(sizes)) + offset * (np.array(stride * 2) - 1)
    anchors = boxes.cell_grid(g, input, _working_type(input)) * (stride * 2) + in_first_cell
    return _with_variances(g, anchors, variances, input.dtype)
