"""Pooling over regions of interest, deformable convolution, and RetinaNet's loss.

A ProgramDesc operator passes on to the PIR one, which may become a core node.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from opregistry.errors import Error
from opregistry.formats.paddle import lod
from opregistry.formats.paddle.framework import op
from opregistry.graph import Builder, DType, Ints, Value
from opregistry.recipes import deformable, ranking, region_pooling, segments
from opregistry.recipes.expectations import expect_count, expect_shape
from opregistry.recipes.focal import per_foreground, sigmoid_focal
from opregistry.recipes.regions import Regions, align


def _regions(g: Builder, x: Value, boxes: Value, counts: Value | None, bins: Ints, scale: float) -> Regions:
    if boxes.rank != 2 or (isinstance(boxes.shape[1], int) and boxes.shape[1] != 4):
        raise Error(f"the boxes are {boxes} but must be a matrix with 4 columns")
    if (counts := lod.lengths_of(boxes, counts)) is not None:
        expect_count("boxes_num", counts, x.shape[0])
        counts = segments.covering(g, g.reshape(counts, [-1]), g.size(boxes, 0))
        return Regions.on(g, x, ranking.image_of_each_row(g, boxes, counts), boxes, bins, scale)
    if g.static_size(x, 0) != 1:
        raise Error("with several images, the boxes need a count for each of them")
    return Regions.on(g, x, g.full([g.size(boxes, 0)], 0, DType.INT64), boxes, bins, scale)


@op("roi_align", onnx="RoiAlign", torch="torchvision.ops.roi_align")
def roi_align(
    g: Builder,
    x: Value,
    boxes: Value,
    boxes_num: Value | None,
    *,
    pooled_height: int = 1,
    pooled_width: int = 1,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Value:
    """Boxes are grouped by image, and boxes_num counts each image's. `aligned` defaults to false, although
    the Python function's default is true. With it and adaptive sampling, a box of zero width or height gives
    NaN, as on Paddle's CPU."""
    regions = _regions(g, x, boxes, boxes_num, (pooled_height, pooled_width), spatial_scale)
    return align(g, x, regions, sampling_ratio, aligned, empty_is_nan=True)


@op("roi_pool", onnx="MaxRoiPool", torch="torchvision.ops.roi_pool")
def roi_pool(
    g: Builder,
    x: Value,
    boxes: Value,
    boxes_num: Value | None,
    *,
    pooled_height: int = 1,
    pooled_width: int = 1,
    spatial_scale: float = 1.0,
) -> tuple[Value, Value]:
    """Corners are rounded half away from zero, and both belong to the box. A bin outside the map is 0, with
    an arg_max of -1."""
    regions = _regions(g, x, boxes, boxes_num, (pooled_height, pooled_width), spatial_scale)
    return region_pooling.max_pool(g, x, regions)


@op("psroi_pool", onnx="MatMul, Mul, ReduceSum", torch="torchvision.ops.ps_roi_pool")
def psroi_pool(
    g: Builder,
    x: Value,
    boxes: Value,
    boxes_num: Value | None,
    *,
    pooled_height: int = 1,
    pooled_width: int = 1,
    output_channels: int = 1,
    spatial_scale: float = 1.0,
) -> Value:
    """Corners are rounded before they are scaled, and the far ones grow by 1, which torchvision does not
    do."""
    expect_shape("x", x, None, output_channels * pooled_height * pooled_width, None, None)
    regions = _regions(g, x, boxes, boxes_num, (pooled_height, pooled_width), spatial_scale)
    return region_pooling.position_average(g, x, regions, output_channels, regions.bins)


def _through_pir(
    g: Builder,
    name: str,
    x: Value,
    rois: Value,
    rois_num: Value | None,
    rois_lod: Value | None,
    **attributes: Any,
) -> Any:
    """Paddle 1.8's RoisLod holds offsets, where RoisNum holds counts."""
    if rois_lod is not None:
        rois_num = g.slice(rois_lod, 0, 1) - g.slice(rois_lod, 0, 0, -1)
    counts = lod.lengths_of(rois, rois_num)
    results = g.apply(f"paddle::{name}", x, rois, counts, **attributes)
    if isinstance(results, list):
        return tuple(lod.with_lengths(each, counts) for each in results)
    return lod.with_lengths(results, counts)


@op("", "roi_align RoisLod=rois_lod", onnx="RoiAlign", torch="torchvision.ops.roi_align", reads_lod="rois")
def fluid_roi_align(
    g: Builder,
    x: Value,
    rois: Value,
    rois_num: Value | None,
    rois_lod: Value | None,
    *,
    aligned: bool = False,
    sampling_ratio: int = -1,
    spatial_scale: float = 1.0,
    pooled_height: int = 1,
    pooled_width: int = 1,
) -> Any:
    """Boxes are grouped by image, as RoisNum or their LoD says. Paddle 1.8 has no `aligned`."""
    sizes = {"pooled_height": pooled_height, "pooled_width": pooled_width, "spatial_scale": spatial_scale}
    return _through_pir(
        g, "roi_align", x, rois, rois_num, rois_lod, sampling_ratio=sampling_ratio, aligned=aligned, **sizes
    )


@op("", "roi_pool RoisLod=rois_lod", onnx="MaxRoiPool", torch="torchvision.ops.roi_pool", reads_lod="rois")
def fluid_roi_pool(
    g: Builder,
    x: Value,
    rois: Value,
    rois_num: Value | None,
    rois_lod: Value | None,
    *,
    spatial_scale: float = 1.0,
    pooled_height: int = 1,
    pooled_width: int = 1,
) -> Any:
    """Corners are rounded half away from zero, and both belong to the box."""
    sizes = {"pooled_height": pooled_height, "pooled_width": pooled_width, "spatial_scale": spatial_scale}
    return _through_pir(g, "roi_pool", x, rois, rois_num, rois_lod, **sizes)


@op("", "psroi_pool", onnx="MatMul, Mul, ReduceSum", torch="torchvision.ops.ps_roi_pool", reads_lod="rois")
def fluid_psroi_pool(
    g: Builder,
    x: Value,
    rois: Value,
    rois_num: Value | None,
    *,
    spatial_scale: float = 1.0,
    pooled_height: int = 1,
    pooled_width: int = 1,
    output_channels: int = 1,
) -> Any:
    """Corners are rounded before they are scaled, and the far ones grow by 1."""
    sizes = {"pooled_height": pooled_height, "pooled_width": pooled_width, "spatial_scale": spatial_scale}
    return _through_pir(g, "psroi_pool", x, rois, rois_num, None, output_channels=output_channels, **sizes)


@op("", "prroi_pool BatchRoINums=counts", onnx="Clip, MatMul", torch="mmcv.ops.prroi_pool", reads_lod="rois")
def prroi_pool(
    g: Builder,
    x: Value,
    rois: Value,
    counts: Value | None,
    *,
    pooled_height: int = 1,
    pooled_width: int = 1,
    spatial_scale: float = 1.0,
) -> Value:
    """The exact integral of the bilinear surface. Unlike in roi_align, the boxes have a gradient."""
    if x.rank != 4 or not (1 <= pooled_height <= 4096 and 1 <= pooled_width <= 4096):
        raise Error(f"{x} cannot be pooled to {pooled_height} by {pooled_width}")
    regions = _regions(g, x, rois, counts, (pooled_height, pooled_width), spatial_scale)
    return region_pooling.precise_average(g, x, replace(regions, boxes=g.cast(rois, regions.boxes.dtype)))


@op(
    "",
    "deformable_psroi_pooling",
    onnx="Gather, Mul, ReduceSum",
    torch="mmcv.ops.deform_roi_pool",
    reads_lod="rois",
)
def deformable_psroi_pooling(
    g: Builder,
    x: Value,
    rois: Value,
    trans: Value | None,
    *,
    no_trans: bool,
    spatial_scale: float,
    output_dim: int,
    group_size: Ints,
    pooled_height: int,
    pooled_width: int,
    part_size: Ints,
    sample_per_part: int,
    trans_std: float,
) -> tuple[Value, Value]:
    """The first output counts each bin's samples. `trans` is (dx, dy) for each class."""
    if trans is None and not no_trans:
        raise Error("input Trans is missing, and no_trans is not set")
    pooled, counts = region_pooling.deformable_average(
        g,
        x,
        _regions(g, x, rois, None, (pooled_height, pooled_width), spatial_scale),
        None if no_trans else trans,
        channels=output_dim,
        cells=group_size,
        parts=part_size,
        samples=sample_per_part,
        shift_scale=trans_std,
    )
    return counts, pooled


@op(
    "deformable_conv",
    onnx="DeformConv from opset 19; Gather, Mul, MatMul",
    torch="torchvision.ops.deform_conv2d",
)
def deformable_conv(
    g: Builder,
    x: Value,
    offset: Value,
    filter: Value,
    mask: Value | None,
    *,
    strides: Ints = (1, 1),
    paddings: Ints = (0, 0),
    dilations: Ints = (1, 1),
    deformable_groups: int = 1,
    groups: int = 1,
    im2col_step: int = 64,
) -> Value:
    """The filter comes before the mask, and there is no bias. Without a mask it is version 1, which here pads
    with zeros, unlike MXNet's. im2col_step changes nothing."""
    return deformable.deformable_conv(
        g,
        x,
        offset,
        mask,
        filter,
        None,
        strides=strides,
        pads=paddings,
        dilations=dilations,
        groups=groups,
        offset_groups=deformable_groups,
    )


@op(
    "",
    "deformable_conv, deformable_conv_v1",
    onnx="Gather, Mul, MatMul",
    torch="torchvision.ops.deform_conv2d",
    ignore=["im2col_step"],
)
def fluid_deformable_conv(
    g: Builder,
    x: Value,
    offset: Value,
    filter: Value,
    mask: Value | None,
    *,
    groups: int = 1,
    deformable_groups: int = 1,
    strides: Ints = (1, 1),
    paddings: Ints = (0, 0),
    dilations: Ints = (1, 1),
) -> Any:
    """Both versions pad with zeros, unlike MXNet's first. There is no bias."""
    window = {"strides": strides, "paddings": paddings, "dilations": dilations}
    return g.apply(
        "paddle::deformable_conv",
        x,
        offset,
        filter,
        mask,
        groups=groups,
        deformable_groups=deformable_groups,
        **window,
    )


@op("", "sigmoid_focal_loss", onnx="Softplus, Where", torch="torchvision.ops.sigmoid_focal_loss")
def sigmoid_focal_loss(
    g: Builder, x: Value, label: Value, fg_num: Value, *, gamma: float = 2.0, alpha: float = 0.25
) -> Value:
    """Label k > 0 is column k - 1, 0 is background and -1 is ignored. Nothing is summed."""
    if x.rank != 2:
        raise Error(f"X is {x} but must be a matrix")
    losses = sigmoid_focal(g, g.widened(x), g.reshape(label, [g.size(x, 0), 1]), 1, gamma, alpha)
    return g.cast(per_foreground(g, losses, fg_num), x.dtype)
