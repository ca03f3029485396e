"""TensorRT's own plugins, other than those for NMS."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np

from opregistry.errors import Error
from opregistry.formats.onnx.lowerings import mmcv, tensorflow
from opregistry.formats.onnx.lowerings.aten import activations, norms
from opregistry.formats.onnx.lowerings.tensorrt import PLUGINS
from opregistry.graph import Builder, DType, Floats, Ints, Value, checks
from opregistry.recipes.normalization import instance_norm
from opregistry.recipes.resize import scaled_size


@PLUGINS.op(
    "MultiscaleDeformableAttnPlugin_TRT",
    "multiscaleDeformableAttnPlugin",
    onnx="GridSample, Mul, ReduceSum",
    torch="torch.nn.functional.grid_sample",
)
def deformable_attention(
    g: Builder,
    value: Value,
    spatial_shapes: Value,
    level_start_index: Value,
    sampling_locations: Value,
    attention_weights: Value,
) -> Value:
    """The result is [batch, queries, heads, depth], where mmcv's joins the last two."""
    y = mmcv.multi_scale_deformable_attention(
        g, value, spatial_shapes, level_start_index, sampling_locations, attention_weights
    )
    return g.reshape(y, [*g.sizes(y)[:2], *g.sizes(value)[2:]])


@PLUGINS.op(
    "GroupNormalizationPlugin",
    "groupNormalizationPlugin",
    onnx="InstanceNormalization",
    torch="torch.nn.GroupNorm",
)
def group_norm(
    g: Builder, input_: Value, scale: Value, bias: Value, *, num_groups: int = 1, eps: float = 1e-5
) -> Value:
    return norms.group_norm(
        g, input_, g.reshape(scale, [-1]), g.reshape(bias, [-1]), num_groups=num_groups, eps=eps
    )


@PLUGINS.op(
    "InstanceNormalization_TRT",
    "instanceNormalizationPlugin",
    onnx="InstanceNormalization",
    torch="torch.nn.InstanceNorm2d",
)
def instance_normalization(
    g: Builder,
    input_: Value,
    *,
    epsilon: float,
    scales: Floats,
    bias: Floats,
    relu: int = 0,
    alpha: float = 0.0,
) -> Value:
    """With relu, a leaky ReLU of slope alpha follows."""
    y = instance_norm(g, input_, g.const(scales, input_.dtype), g.const(bias, input_.dtype), epsilon)
    return g.LeakyRelu(y, alpha=alpha) if relu > 0 else y


@PLUGINS.op(
    "Normalize_TRT",
    "normalizePlugin",
    onnx="ReduceSum, Sqrt, Div",
    torch="torch.nn.functional.normalize",
    ignore=["nbWeights"],
)
def normalize(
    g: Builder,
    input_: Value,
    *,
    weights: Floats,
    eps: float,
    acrossSpatial: bool = False,
    channelShared: bool = False,
) -> Value:
    """eps goes under the root."""
    squares = g.sum(input_ * input_, range(1, input_.rank if acrossSpatial else 2), keepdims=True)
    scale = g.const(weights[:1] if channelShared else weights, input_.dtype)
    return input_ / g.Sqrt(squares + eps) * g.along(scale, 1, input_.rank)


@PLUGINS.op("LReLU_TRT", "leakyReluPlugin", onnx="LeakyRelu", torch="torch.nn.LeakyReLU")
def leaky_relu(g: Builder, input_: Value, *, negSlope: float) -> Value:
    return g.LeakyRelu(input_, alpha=negSlope)


@PLUGINS.op("Clip_TRT", "clipPlugin", onnx="Clip", torch="torch.clamp")
def clip(g: Builder, input_: Value, *, clipMin: float, clipMax: float) -> Value:
    return g.Clip(input_, clipMin, clipMax)


@PLUGINS.op(
    "CustomGeluPluginDynamic", "geluPlugin", onnx="Tanh, Mul", torch="torch.nn.GELU", ignore=["type_id"]
)
def gelu(g: Builder, input_: Value, *, bias: Floats = ()) -> Value:
    """It is the tanh approximation, after the bias."""
    return activations.gelu(g, input_ + np.array(bias) if bias else input_, approximate="tanh")


@PLUGINS.op("Reorg_TRT", "reorgPlugin", onnx="Reshape, Transpose", torch="torch.permute")
def reorg(g: Builder, input_: Value, *, stride: int) -> Value:
    """Darknet's layer. It has SpaceToDepth's shape, but another order."""
    batch, channels, height, width = g.sizes(input_)
    if stride < 1:
        raise Error(f"stride must be positive, got {stride}")
    blocks = g.reshape(input_, [batch, channels // stride**2, height, stride, width, stride])
    shape = [batch, channels * stride**2, height // stride, width // stride]
    return g.reshape(g.transpose(blocks, [0, 3, 5, 1, 2, 4]), shape)


@PLUGINS.op(
    "ResizeNearest_TRT", "resizeNearestPlugin", onnx="Gather", torch="torch.nn.functional.interpolate"
)
def resize_nearest(g: Builder, input_: Value, *, scale: float) -> Value:
    if not scale > 0:
        raise Error(f"scale must be positive, got {scale}")
    for axis in (-2, -1):
        pixels = g.cast(g.Range(0, scaled_size(g, g.size(input_, axis), scale), 1), DType.FLOAT)
        input_ = g.Gather(input_, g.cast(pixels / scale, DType.INT64), axis=axis)
    return input_


@PLUGINS.op("ROIAlign_TRT", "roiAlignPlugin", onnx="RoiAlign", torch="torchvision.ops.roi_align")
def roi_align(
    g: Builder,
    input_: Value,
    rois: Value,
    batch_indices: Value,
    *,
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    mode: Literal[0, 1] = 1,
    coordinate_transformation_mode: Literal[0, 1] = 1,
    spatial_scale: float = 1.0,
) -> Value:
    """ONNX's RoiAlign, with numbers for its names: mode 1 is avg, and transformation 1 is half_pixel."""
    attributes: dict[str, Any] = {
        "output_height": output_height,
        "output_width": output_width,
        "sampling_ratio": sampling_ratio,
        "spatial_scale": spatial_scale,
        "mode": ("max", "avg")[mode],
        "coordinate_transformation_mode": ("output_half_pixel", "half_pixel")[coordinate_transformation_mode],
    }
    return g.RoiAlign(input_, rois, g.cast(batch_indices, DType.INT64), **attributes)


@PLUGINS.op(
    "CropAndResize CropAndResizeDynamic",
    "cropAndResizePlugin",
    onnx="Gather, Mul",
    torch="torchvision.ops.roi_align",
)
def crop_and_resize(g: Builder, image: Value, boxes: Value, *, crop_height: int, crop_width: int) -> Value:
    """TensorFlow's crops of an NCHW image, from boxes [images, boxes, 4, 1]."""
    batch, each = g.size(image, 0), g.size(boxes, 1)
    owners, size = g.Range(0, batch * each, 1) // each, g.const([crop_height, crop_width])
    crops = tensorflow.crop_and_resize(g, g.move_axis(image, 1, -1), g.reshape(boxes, [-1, 4]), owners, size)
    return g.reshape(g.move_axis(crops, -1, 1), [batch, each, g.size(image, 1), crop_height, crop_width])


@PLUGINS.op("PillarScatterPlugin", "pillarScatterPlugin", onnx="ScatterElements", torch="torch.index_put")
def pillar_scatter(
    g: Builder, features: Value, coordinates: Value, counts: Value, *, dense_shape: Ints
) -> Value:
    """Writes each image's first `counts` pillars at the y and x that end their coordinates."""
    (batch, pillars, channels), (height, width) = g.sizes(features), dense_shape
    y, x = (g.cast(g.Gather(coordinates, column, axis=2), DType.INT64) for column in (2, 3))
    exists = g.Range(0, pillars, 1) < g.reshape(g.cast(counts, DType.INT64), [batch, 1])
    inside = ~exists | ((y >= 0) & (y < height) & (x >= 0) & (x < width))
    # The pillars past the count go to one more cell, which is cut off.
    cells = checks.require(
        g, g.Where(exists, y * width + x, height * width), inside, "a pillar lies outside the map"
    )
    rows = g.transpose(features, [0, 2, 1])
    canvas = g.full([batch, channels, height * width + 1], 0, features.dtype)
    filled = g.ScatterElements(canvas, g.Expand(g.unsqueeze(cells, [1]), g.Shape(rows)), rows, axis=2)
    return g.reshape(g.slice(filled, 2, 0, -1), [batch, channels, height, width])
