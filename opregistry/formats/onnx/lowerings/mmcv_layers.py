"""mmcv's remaining layers, as its own symbolic functions wrote them."""

from __future__ import annotations

from functools import reduce
from itertools import product
from operator import add
from typing import Literal

import numpy as np

from opregistry.errors import Error
from opregistry.formats.onnx.lowerings.aten import norms
from opregistry.formats.onnx.lowerings.mmcv import MMCV
from opregistry.graph import Builder, DType, Ints, Value, checks
from opregistry.io import limits
from opregistry.recipes import bilinear
from opregistry.recipes.expectations import expect_shape

_SMALLEST = float(np.finfo(np.float32).tiny)
Reduction = Literal["none", "mean", "sum"]


@MMCV.op("MMCVCARAFE MMCVCARAFENaive", "carafe.py", onnx="Pad, Slice, Mul, Add", torch="mmcv.ops.carafe")
def carafe(
    g: Builder, features: Value, masks: Value, *, kernel_size: int, group_size: int, scale_factor: int
) -> Value:
    """Each output pixel is its own weighted sum of the input pixels around it. Masks come normalised."""
    if kernel_size % 2 == 0 or min(kernel_size, group_size, scale_factor) < 1:
        raise Error("kernel_size must be odd, and it, group_size and scale_factor positive")
    limits.check_parts(taps := kernel_size**2, "steps")
    batch, channels, height, width = g.sizes(features)
    padded = g.Pad(features, [0, 0, kernel_size // 2, kernel_size // 2] * 2)
    weights = g.reshape(masks, [batch, group_size, taps, height, scale_factor, width, scale_factor])
    terms = []
    for (row, column), weight in zip(
        product(range(kernel_size), repeat=2), g.split(weights, taps, 2), strict=True
    ):
        window = g.Slice(padded, [row, column], [height + row, width + column], [2, 3])
        terms.append(
            g.reshape(window, [batch, group_size, channels // group_size, height, 1, width, 1]) * weight
        )
    return g.reshape(reduce(add, terms), [batch, channels, height * scale_factor, width * scale_factor])


@MMCV.op("MMCVPSAMask", "psa_mask.py", onnx="GatherElements, Where", torch="mmcv.ops.PSAMask")
def psa_mask(g: Builder, input_: Value, *, psa_type: Literal[0, 1], mask_size: Ints) -> Value:
    """Type 0 collects and type 1 distributes. The result has a channel for each pixel."""
    batch, _, height, width = g.sizes(input_)
    tall, wide = mask_size[0], mask_size[-1]
    if input_.shape[1] != tall * wide and isinstance(input_.shape[1], int):
        raise Error(f"{input_} must have a channel for each of the mask's {tall} x {wide} cells")
    pixels = g.Range(0, height * width, 1)
    rows, columns = (
        g.unsqueeze(at, [1]) - at + (side - 1) // 2
        for at, side in ((pixels // width, tall), (pixels % width, wide))
    )
    inside = (rows >= 0) & (rows < tall) & (columns >= 0) & (columns < wide)
    cells = g.Expand(g.Where(inside, rows * wide + columns, 0), [batch, 1, 1])
    flat = g.reshape(input_, [batch, tall * wide, height * width])
    collected = g.Where(inside, g.GatherElements(flat, cells, axis=1), 0)
    return g.reshape(g.move_axis(collected, 1, 1 + psa_type), [batch, height * width, height, width])


@MMCV.op("MMCVMaskedConv2d", "masked_conv.py", onnx="Conv, Where", torch="mmcv.ops.masked_conv2d")
def masked_conv(
    g: Builder,
    features: Value,
    mask: Value,
    weight: Value,
    bias: Value,
    *,
    padding: Ints = (0,),
    stride: Ints = (1,),
) -> Value:
    """Where the mask is not positive the result is 0, with no bias."""
    if set(stride) != {1}:
        raise Error(f"attribute stride must be 1, as in mmcv, got {stride}")
    y = g.Conv(features, weight, bias, pads=[padding[0], padding[-1]] * 2)
    return g.Where(g.unsqueeze(g.cast(mask, y.dtype), [1]) > 0, y, 0)


def _sample(g: Builder, planes: Value, plane: Value, y: Value, x: Value) -> Value:
    """RoIAlign's sample: 0 beyond one pixel outside."""
    down, across = (
        bilinear.clamped(g, at, size, (at >= -1) & (at <= g.cast(size, at.dtype)))
        for at, size in zip((y, x), g.sizes(planes)[1:3], strict=True)
    )
    return bilinear.sample(g, planes, plane, down, across)


@MMCV.op("MMCVBorderAlign", "border_align.py", onnx="Gather, Mul, ReduceMax", torch="mmcv.ops.border_align")
def border_align(g: Builder, input_: Value, boxes: Value, *, pool_size: int) -> Value:
    """The largest of pool_size + 1 samples along the top, left, bottom and right of each box. Each side has
    its own quarter of the channels."""
    limits.check_parts(pool_size, "steps")
    if pool_size < 1 or boxes.rank != 3:
        raise Error(f"it needs a positive pool_size and boxes [images, pixels, 4], got {boxes}")
    batch, channels, height, width = g.sizes(input_)
    planes = g.move_axis(g.reshape(g.widened(input_), [batch * 4, channels // 4, height, width]), 1, -1)
    corners, steps = g.cast(boxes, planes.dtype), np.arange(pool_size + 1) / pool_size
    x, y = (
        (first := g.Gather(corners, np.reshape(starts, (4, 1)), axis=2))
        + (g.Gather(corners, np.reshape(stops, (4, 1)), axis=2) - first) * steps
        for starts, stops in (([0, 0, 2, 2], [2, 0, 0, 2]), ([1, 1, 3, 3], [1, 3, 3, 1]))
    )
    found = _sample(g, planes, g.reshape(g.Range(0, batch * 4, 1), [batch, 1, 4, 1]), y, x)
    return g.cast(g.move_axis(g.max(found, [3]), -1, 1), input_.dtype)


@MMCV.op(
    "MMCVRotatedFeatureAlign",
    "rotated_feature_align.py",
    onnx="Gather, Mul, Add",
    torch="mmcv.ops.rotated_feature_align",
)
def rotated_feature_align(
    g: Builder, features: Value, best_rbboxes: Value, *, spatial_scale: float, points: Literal[1, 5] = 1
) -> Value:
    """Adds samples at each pixel's box's centre, and with 5 points at its corners. A box starts with y."""
    planes = g.move_axis(g.widened(features), 1, -1)
    y, x, width, height, angle = g.split(g.cast(best_rbboxes, planes.dtype), 5, 3)
    along, across = (
        width * np.array([0, 0.5, -0.5, -0.5, 0.5][:points]),
        height * np.array([0, 0.5, 0.5, -0.5, -0.5][:points]),
    )
    cosine, sine = g.Cos(angle), g.Sin(angle)
    y, x = y + along * sine + across * cosine, x + along * cosine - across * sine
    images = g.along(g.Range(0, g.size(features, 0), 1), 0, 4)
    found = g.sum(_sample(g, planes, images, y * spatial_scale, x * spatial_scale), [3])
    return g.cast(g.move_axis(planes + found, -1, 1), features.dtype)


def _focal(g: Builder, right: Value, gamma: float) -> Value:
    return -((1 - right) ** gamma) * g.Log(g.Max(right, _SMALLEST))


def _reduced(g: Builder, losses: Value, reduction: Reduction) -> Value:
    if reduction == "none":
        return losses
    return g.sum(losses) / (g.cast(g.size(losses, 0), losses.dtype) if reduction == "mean" else 1)


@MMCV.op(
    "MMCVSigmoidFocalLoss", "focal_loss.py", onnx="Sigmoid, Pow, Log", torch="mmcv.ops.sigmoid_focal_loss"
)
def sigmoid_focal_loss(
    g: Builder,
    input_: Value,
    target: Value,
    *,
    gamma: float = 2.0,
    alpha: float = 0.25,
    reduction: Reduction = "mean",
) -> Value:
    """A label that is no class is background. The mean is over the rows."""
    chance = g.Sigmoid(input_)
    is_own = g.Equal(g.unsqueeze(g.cast(target, DType.INT64), [1]), g.Range(0, g.size(input_, 1), 1))
    losses = g.Where(is_own, _focal(g, chance, gamma) * alpha, _focal(g, 1 - chance, gamma) * (1 - alpha))
    return _reduced(g, losses, reduction)


@MMCV.op(
    "MMCVSoftmaxFocalLoss", "focal_loss.py", onnx="Softmax, Pow, Log", torch="mmcv.ops.softmax_focal_loss"
)
def softmax_focal_loss(
    g: Builder,
    input_: Value,
    target: Value,
    *,
    gamma: float = 2.0,
    alpha: float = 0.25,
    reduction: Reduction = "mean",
) -> Value:
    """A negative label has no loss. The mean is over all rows."""
    labels = checks.in_range(g, g.Max(g.cast(target, DType.INT64), 0), g.size(input_, 1), "a label")
    chance = g.squeeze(g.GatherElements(g.Softmax(input_, axis=1), g.unsqueeze(labels, [1]), axis=1), [1])
    return _reduced(g, g.Where(target >= 0, _focal(g, chance, gamma) * alpha, 0), reduction)


@MMCV.op(
    "MMCVSyncBatchNorm",
    "sync_bn.py",
    onnx="ReduceMean, Sqrt, Div",
    torch="torch.nn.SyncBatchNorm",
    ignore=["momentum", "group", "stats_mode"],
)
def sync_batch_norm(
    g: Builder,
    input_: Value,
    running_mean: Value | None,
    running_var: Value | None,
    weight: Value | None,
    bias: Value | None,
    *,
    eps: float = 1e-5,
    group_size: Literal[1] = 1,
) -> Value:
    """mmcv writes it only for a layer that takes the batch's own statistics."""
    x = g.widened(input_)
    scale, shift = (
        g.const([idle], x.dtype) if given is None else g.cast(given, x.dtype)
        for given, idle in ((weight, 1), (bias, 0))
    )
    return g.cast(norms.by_own_statistics(g, x, scale, shift, eps), input_.dtype)


def _other_rows(g: Builder, x: Value) -> Value:
    """[height, height - 1, height]: for each row, a one-hot choice of each of the others."""
    rows = g.Range(0, g.size(x, 2), 1)
    places = g.slice(rows, 0, 0, -1)
    others = places + g.cast(places >= g.unsqueeze(rows, [1]), DType.INT64)
    return g.cast(g.Equal(g.unsqueeze(others, [2]), rows), x.dtype)


@MMCV.op("MMCVCAWeight", "cc_attention.py, until 1.3", onnx="MatMul", torch="torch.einsum")
def criss_cross_weights(g: Builder, query: Value, key: Value) -> Value:
    """The products of each pixel with those of its row, and then with the others of its column."""
    expect_shape("the query", query, None, None, None, None)
    expect_shape("the key", key, *query.shape)
    across = g.transpose(query, [0, 2, 3, 1]) @ g.transpose(key, [0, 2, 1, 3])
    down = g.transpose(query, [0, 3, 2, 1]) @ g.transpose(key, [0, 3, 1, 2])
    others = _other_rows(g, query) @ g.transpose(down, [0, 2, 3, 1])
    return g.concat([g.transpose(across, [0, 3, 1, 2]), g.transpose(others, [0, 2, 1, 3])], 1)


@MMCV.op("MMCVCAMap", "cc_attention.py, until 1.3", onnx="MatMul", torch="torch.einsum")
def criss_cross_sums(g: Builder, weights: Value, value: Value) -> Value:
    """Sums each pixel's row and column by weights that are laid out as MMCVCAWeight's."""
    expect_shape("the value", value, None, None, None, None)
    expect_shape("the weights", weights, value.shape[0], None, *value.shape[2:])
    across, others = g.split(weights, [g.size(value, 3), g.size(value, 2) - 1], 1)
    down = g.transpose(others, [0, 2, 3, 1]) @ _other_rows(g, value)
    rows = g.transpose(value, [0, 2, 1, 3]) @ g.transpose(across, [0, 2, 1, 3])
    columns = g.transpose(value, [0, 3, 1, 2]) @ g.transpose(down, [0, 2, 3, 1])
    return g.transpose(rows, [0, 2, 1, 3]) + g.transpose(columns, [0, 2, 3, 1])
