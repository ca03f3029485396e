"""Resampling that few models need: antialiased resizing, FlowNet's correlation and HDRNet's slicing."""

from __future__ import annotations

import itertools
from typing import Any, Literal

from opregistry.errors import Error
from opregistry.formats.paddle.common import indices
from opregistry.formats.paddle.framework import op
from opregistry.formats.paddle.layout import channels_first, in_layout
from opregistry.formats.paddle.operands import Scalars, Sizes
from opregistry.graph import Builder, DType, Value
from opregistry.recipes.resize import scaled_size

_SIZES = "interp_antialias out_size=size size_tensor=size"


@op(
    _SIZES,
    _SIZES,
    onnx="MatMul",
    torch="torch.nn.functional.interpolate(antialias=True)",
    ignore=["align_mode"],
)
def interp_antialias(
    g: Builder,
    x: Value,
    *,
    size: Sizes = (),
    scale: Scalars = (),
    out_d: int = 0,
    out_h: int = 0,
    out_w: int = 0,
    data_format: Literal["NCHW", "NHWC"] = "NCHW",
    interp_method: Literal["bilinear", "bicubic"] = "bilinear",
    align_corners: bool = True,
) -> Value:
    """Pillow's filters, which widen as the image shrinks."""
    x, factors = channels_first(g, x, data_format), () if size else scale * (2 // max(len(scale), 1))
    if x.rank != 4 or len(size or factors or "hw") != 2:
        raise Error(f"the size or the scale does not fit {x}")
    for i, old in enumerate(g.sizes(x)[2:]):
        new = scaled_size(g, old, factors[i]) if factors else (size or (out_h, out_w))[i]
        before, after = g.cast(old, x.dtype), g.cast(new, x.dtype)
        step = 1 / g.cast(factors[i], x.dtype) if factors else before / after
        if align_corners:
            step = g.Where(after > 1, (before - 1) / g.Max(after - 1, 1), 0)
        centres = (g.cast(indices(g, new), x.dtype) + 0.5) * step
        gap = g.Abs(g.cast(g.unsqueeze(indices(g, old), [1]), x.dtype) + 0.5 - centres) / g.Max(step, 1)
        weights = g.Max(1 - gap, 0)
        if interp_method == "bicubic":
            far = g.Where(gap < 2, (((gap - 5) * gap + 8) * gap - 4) * -0.5, 0)
            weights = g.Where(gap < 1, (gap * 1.5 - 2.5) * gap * gap + 1, far)
        weights = weights / g.sum(weights, [0], keepdims=True)
        x = x @ weights if i else g.transpose(weights, [1, 0]) @ x
    return in_layout(g, x, data_format)


@op("correlation", "correlation", onnx="Pad, Slice, Mul, ReduceMean", torch="torch.nn.functional.unfold")
def correlation(
    g: Builder,
    input1: Value,
    input2: Value,
    *,
    pad_size: int,
    kernel_size: Literal[1],
    max_displacement: int,
    stride1: int,
    stride2: int,
    corr_type_multiply: Literal[1] = 1,
) -> Any:
    """It follows Paddle's GPU kernel, which reads outside its buffers with a larger kernel_size."""
    geometry = {"pad_size": pad_size, "max_displacement": max_displacement, "stride1": stride1}
    return g.apply("mxnet::Correlation", input1, input2, stride2=stride2, **geometry)


@op("", "bilateral_slice", onnx="GatherElements, Mul", torch="torch.nn.functional.grid_sample")
def bilateral_slice(g: Builder, x: Value, grid: Value, guide: Value, *, has_offset: bool = False) -> Value:
    """Each pixel gets the colour matrix that the grid has at its place and its guide. It follows the GPU."""
    if (x.rank, grid.rank, guide.rank) != (4, 5, 3):
        raise Error(f"it takes an image, a grid of 5 axes and a guide of 3, got {x}, {grid} and {guide}")
    images, channels, height, width = g.sizes(x)
    rows, columns = ((g.cast(indices(g, n), x.dtype) + 0.5) / g.cast(n, x.dtype) for n in (height, width))
    taps = []
    for share, size in zip((guide, g.unsqueeze(rows, [1]), columns), g.sizes(grid)[2:], strict=True):
        at = share * g.cast(size, x.dtype) - 0.5
        nodes = g.Floor(at), g.Floor(at) + 1
        gaps = [g.Sqrt((at - n) ** 2 + 1e-8) if share is guide else g.Abs(at - n) for n in nodes]
        cells = [g.Min(g.Max(g.cast(n, DType.INT64), 0), size - 1) for n in nodes]
        taps.append([(cell, g.Max(1 - gap, 0)) for cell, gap in zip(cells, gaps, strict=True)])
    planes, terms = g.Reshape(grid, [0, 0, -1]), []
    for (z, z_share), (v, v_share), (u, u_share) in itertools.product(*taps):
        places = g.reshape((z * g.size(grid, 3) + v) * g.size(grid, 4) + u, [images, 1, -1])
        picked = g.GatherElements(planes, g.Expand(places, g.vector([1, g.size(grid, 1), 1])), axis=2)
        terms.append(picked * g.reshape(z_share * v_share * u_share, [images, 1, -1]))
    matrices = g.reshape(sum(terms[1:], terms[0]), [images, -1, channels + int(has_offset), height, width])
    colours = g.Pad(x, [0, 0, 0, 0, 0, 1, 0, 0], 1.0) if has_offset else x
    return g.sum(matrices * g.unsqueeze(colours, [1]), [2])
