"""TensorRT's own plugins, for single layers."""

from __future__ import annotations

from typing import Any, Literal

from opregistry.errors import Error
from opregistry.formats.onnx.lowerings import mmcv, tensorflow
from opregistry.formats.onnx.lowerings.aten import norms
from opregistry.formats.onnx.lowerings.tensorrt import PLUGINS
from opregistry.graph import Builder, DType, Floats, Value
from opregistry.recipes.expectations import expect, expect_shape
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
    crops = g.cast(g.move_axis(crops, -1, 1), image.dtype)
    return g.reshape(crops, [batch, each, g.size(image, 1), crop_height, crop_width])


@PLUGINS.op("Region_TRT", "regionPlugin", onnx="Sigmoid, Softmax", torch="torch.sigmoid, torch.softmax")
def region(g: Builder, input_: Value, *, num: int, classes: int, coords: Literal[4] = 4) -> Value:
    """YOLOv2's last layer: a sigmoid on each anchor's centre and objectness, and a softmax on its classes."""
    expect_shape("the input", input_, None, num * (5 + classes), None, None)
    batch, _, height, width = g.sizes(input_)
    anchors = g.reshape(input_, [batch, num, 5 + classes, height, width])
    centre, size, objectness, logits = g.split(anchors, [2, 2, 1, classes], 2)
    parts = [g.Sigmoid(centre), size, g.Sigmoid(objectness), g.Softmax(logits, axis=2)]
    return g.reshape(g.concat(parts, 2), g.sizes(input_))


@PLUGINS.op("CoordConvAC", "coordConvACPlugin", onnx="Range, Concat", torch="torch.meshgrid")
def coordinate_channels(g: Builder, input_: Value) -> Value:
    """Appends each pixel's row and column, from -1 to 1. The plugin mixes up height and width, which shows
    on a map that is not square."""
    expect_shape("the input", input_, None, None, None, None)
    batch, _, height, width = g.sizes(input_)
    cells = g.reshape(g.Range(0, height * width, 1), [1, 1, height, width])
    ramps = [
        g.cast(steps, DType.FLOAT) * (2 / g.cast(size - 1, DType.FLOAT)) - 1
        for steps, size in ((cells // width, width), (cells % height, height))
    ]
    return g.concat([input_, g.Expand(g.cast(g.concat(ramps, 1), input_.dtype), [batch, 1, 1, 1])], 1)


@PLUGINS.op("BatchTilePlugin_TRT", "batchTilePlugin", onnx="Expand", torch="torch.Tensor.expand")
def batch_tile(g: Builder, batch: Value, constant: Value) -> Value:
    """Repeats the second input for each image of the first."""
    expect(constant.rank >= 3, f"the second input is {constant} but must end in three axes")
    sizes = g.sizes(constant)[-3:]
    return g.Expand(g.reshape(constant, sizes), g.vector([g.size(batch, 0), *sizes]))
