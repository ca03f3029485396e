"""The plugins of BEVFormer_tensorrt. A name that ends in 2 only chooses another float16 kernel."""

from __future__ import annotations

import math
from typing import Any, Literal

from opregistry.formats.onnx.lowerings import mmcv, mmdeploy, tensorrt_layers
from opregistry.formats.onnx.lowerings.aten import linear
from opregistry.formats.onnx.lowerings.origin import Origin
from opregistry.formats.onnx.lowerings.tensorrt import tensorrt
from opregistry.graph import Builder, DType, Ints, Value
from opregistry.recipes import boxes, ranking, segments
from opregistry.recipes.expectations import expect_shape

_FUNCTIONS = Origin(tensorrt, "BEVFormer_tensorrt's det2trt/models/functions/")
_SAMPLES: dict[str, Any] = {"onnx": "GridSample", "torch": "torch.nn.functional.grid_sample"}


@_FUNCTIONS.op(
    "GridSampler2DTRT GridSampler2DTRT2 GridSampler3DTRT GridSampler3DTRT2", "grid_sampler.py", **_SAMPLES
)
def grid_sampler(
    g: Builder,
    input_: Value,
    grid: Value,
    *,
    interpolation_mode: Literal[0, 1, 2],
    padding_mode: Literal[0, 1, 2],
    align_corners: bool,
) -> Value:
    """The grid has its coordinates on the second axis, and runs from -10 to 10."""
    return mmcv.grid_sampler(
        g,
        input_,
        g.move_axis(grid, 1, -1) / 10,
        interpolation_mode=interpolation_mode,
        padding_mode=padding_mode,
        align_corners=align_corners,
    )


@_FUNCTIONS.op("RotateTRT RotateTRT2", "rotate.py", **_SAMPLES)
def rotate(g: Builder, image: Value, angle: Value, center: Value, *, interpolation: Literal[0, 1]) -> Value:
    """Turns [channels, height, width] anticlockwise by degrees about (x, y). Interpolation 1 is nearest."""
    expect_shape("the image", image, None, None, None)
    x = g.unsqueeze(g.widened(image), [0])
    radians, centre = g.reshape(g.cast(angle, x.dtype), []) * (math.pi / 180), g.cast(center, x.dtype)
    offsets = g.squeeze(boxes.cell_grid(g, x, x.dtype, 1), [2]) + 0.5 - centre
    turned = offsets * g.Cos(radians) + g.Gather(offsets, [1, 0], axis=2) * [-1, 1] * g.Sin(radians)
    grid = (turned + centre) * 2 / g.slice(boxes.map_extent(g, x, x.dtype), 0, 0, 2) - 1
    y = mmcv.grid_sampler(g, x, g.unsqueeze(grid, [0]), interpolation_mode=interpolation)
    return g.cast(g.squeeze(y, [0]), image.dtype)


@_FUNCTIONS.op(
    "MultiScaleDeformableAttnTRT MultiScaleDeformableAttnTRT2", "multi_scale_deformable_attn.py", **_SAMPLES
)
def deformable_attention(
    g: Builder, value: Value, spatial_shapes: Value, reference_points: Value, offsets: Value, logits: Value
) -> Value:
    """It also adds the offsets, in pixels, to the reference points, and takes the softmax of the weights."""
    expect_shape("value", value, None, None, None, None)
    expect_shape("spatial_shapes", spatial_shapes, None, 2)
    batch, queries, heads = g.size(value, 0), g.size(reference_points, 1), g.size(value, 2)
    levels, anchors = g.static_size(spatial_shapes, 0), g.size(reference_points, -1) // 2
    sides = g.cast(g.Gather(spatial_shapes, [1, 0], axis=1), offsets.dtype)
    moves = g.reshape(offsets, [batch, queries, heads, levels, -1, anchors, 2]) / g.unsqueeze(sides, [1, 2])
    locations = g.reshape(reference_points, [batch, queries, 1, 1, 1, anchors, 2]) + moves
    shape = [batch, queries, heads, levels, g.count(moves, [4, 5])]
    weights = g.reshape(g.Softmax(g.reshape(logits, [batch, queries, heads, -1]), axis=-1), shape)
    whole = g.cast(spatial_shapes, DType.INT64)
    starts = segments.starts(g, ranking.column(g, whole, 0) * ranking.column(g, whole, 1))
    return tensorrt_layers.deformable_attention(
        g, value, whole, starts, g.reshape(locations, [*shape, 2]), weights
    )


@_FUNCTIONS.op(
    "ModulatedDeformableConv2dTRT ModulatedDeformableConv2dTRT2",
    "modulated_deformable_conv2d.py",
    onnx="Gather, Mul, MatMul",
    torch="torchvision.ops.deform_conv2d",
)
def deformable_convolution(
    g: Builder, *inputs: Value, stride: Ints, padding: Ints, dilation: Ints, groups: int, deform_groups: int
) -> Any:
    """mmcv::MMCVModulatedDeformConv2d."""
    window = {"stride": stride, "padding": padding, "dilation": dilation}
    return g.apply(
        "mmcv::MMCVModulatedDeformConv2d", *inputs, **window, groups=groups, deform_groups=deform_groups
    )


@_FUNCTIONS.op(
    "QKVTRT QKVTRT2",
    "multi_head_attn.py",
    onnx="MatMul, Softmax",
    torch="torch.nn.functional.scaled_dot_product_attention",
)
def attention(g: Builder, query: Value, key: Value, value: Value) -> Value:
    return mmdeploy.attention(g, query, key, value, None)[0]


@_FUNCTIONS.op("InverseTRT", "inverse.py", onnx="Loop", torch="torch.linalg.inv")
def inverse(g: Builder, x: Value) -> Value:
    return linear.inverse(g, x)
