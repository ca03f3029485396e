"""The losses of the Detectron module. In each, only the first input has a gradient."""

from __future__ import annotations

from typing import Literal

import numpy as np

from opregistry.formats.caffe2.framework import caffe2
from opregistry.graph import Builder, DType, Value
from opregistry.graph.training import stop_gradient
from opregistry.recipes.expectations import expect, expect_shape
from opregistry.recipes.focal import per_foreground, sigmoid_focal


def _by_anchor(g: Builder, scores: Value, classes: int) -> Value:
    batch, channels, height, width = g.sizes(scores)
    return g.reshape(scores, [batch, channels // classes, classes, height, width])


def _constant_like(g: Builder, operand: Value, like: Value) -> Value:
    """Caffe2 asked only for the same number of elements."""
    return stop_gradient(g, g.reshape(g.cast(operand, like.dtype), g.Shape(like)))


def _smooth_l1(g: Builder, error: Value, beta: float) -> Value:
    expect(beta > 0, "beta must be positive")
    size = g.Abs(error)
    return g.Where(size < beta, error * error / (2 * beta), size - beta / 2)


@caffe2.op("SigmoidFocalLoss", onnx="Softplus, Where, ReduceSum", torch="torchvision.ops.sigmoid_focal_loss")
def sigmoid_focal_loss(
    g: Builder,
    logits: Value,
    labels: Value,
    normalizer: Value,
    *,
    scale: float = 1.0,
    alpha: float = 0.25,
    gamma: float = 1.0,
    num_classes: int = 80,
) -> Value:
    """Label k > 0 is channel k - 1 of its anchor, 0 is background and -1 is ignored. The sum is divided by
    max(normalizer, 1). gamma defaults to 1, not to the paper's 2."""
    expect(scale >= 0, "scale must not be negative")
    scores = _by_anchor(g, g.widened(logits), num_classes)
    expect_shape("labels", labels, *scores.shape[:2], *scores.shape[3:])
    total = g.sum(sigmoid_focal(g, scores, g.unsqueeze(labels, [2]), 2, gamma, alpha))
    return g.cast(per_foreground(g, total, normalizer) * scale, logits.dtype)


@caffe2.op("GroupSpatialSoftmax", onnx="Reshape, Softmax", torch="torch.softmax")
def group_spatial_softmax(
    g: Builder, scores: Value, *, num_classes: int = 81, order: Literal["NCHW"] = "NCHW"
) -> Value:
    """A softmax over each run of num_classes channels, at each pixel."""
    return g.reshape(g.Softmax(_by_anchor(g, scores, num_classes), axis=2), g.Shape(scores))


@caffe2.op("SmoothL1Loss", onnx="Abs, Where, ReduceSum", torch="torch.nn.functional.smooth_l1_loss")
def smooth_l1_loss(
    g: Builder,
    y_hat: Value,
    y: Value,
    alpha_in: Value,
    alpha_out: Value,
    *,
    beta: float = 1.0,
    scale: float = 1.0,
) -> Value:
    """alpha_in scales the error and alpha_out the loss. The sum is divided by the size of axis 0, not by the
    number of elements."""
    expect(scale >= 0, "scale must not be negative")
    predicted = g.widened(y_hat)
    target, inside, outside = (_constant_like(g, each, predicted) for each in (y, alpha_in, alpha_out))
    total = g.sum(_smooth_l1(g, (predicted - target) * inside, beta) * outside)
    return g.cast(total * scale / g.cast(g.size(y_hat, 0), total.dtype), y_hat.dtype)


@caffe2.op(
    "SelectSmoothL1Loss", onnx="Gather, Abs, Where, ReduceSum", torch="torch.nn.functional.smooth_l1_loss"
)
def select_smooth_l1_loss(
    g: Builder,
    y_hat: Value,
    y: Value,
    locations: Value,
    normalizer: Value,
    *,
    beta: float = 1.0,
    scale: float = 1.0,
) -> Value:
    """A location is (image, first of four channels, y, x), as floats. An element that is named twice counts
    once. The sum is divided by max(normalizer, 1)."""
    expect(scale >= 0, "scale must not be negative")
    _, channels, height, width = g.sizes(y_hat)
    places = g.cast(g.reshape(locations, [-1, 4]), DType.INT64)
    image, channel, row, column = g.split(places, 4, 1)
    elements = g.reshape(((image * channels + channel + np.arange(4)) * height + row) * width + column, [-1])
    # An element that is named twice belongs to one of its locations.
    numbers = g.Range(g.const(0), g.size(elements, 0), 1)
    owners = g.ScatterElements(g.full([g.count(y_hat)], 0, DType.INT64), elements, numbers)
    predicted = g.Gather(g.reshape(g.widened(y_hat), [-1]), elements)
    losses = _smooth_l1(g, predicted - _constant_like(g, y, predicted), beta)
    total = g.sum(g.Where(g.Equal(g.Gather(owners, elements), numbers), losses, 0))
    return g.cast(per_foreground(g, total, normalizer) * scale, y_hat.dtype)


@caffe2.op(
    "SigmoidCrossEntropyLoss",
    onnx="Softplus, Where, ReduceSum",
    torch="torch.nn.functional.binary_cross_entropy_with_logits",
)
def sigmoid_cross_entropy_loss(
    g: Builder, x: Value, targets: Value, *, scale: float = 1.0, normalize: bool = True
) -> Value:
    """A target of -1 is ignored. With `normalize` the sum is divided by the number of the others, and without
    it by nothing."""
    expect(scale >= 0, "scale must not be negative")
    logits = g.widened(x)
    labels = _constant_like(g, targets, logits)
    counted = ~g.Equal(labels, -1)
    total = g.sum(g.Where(counted, g.Softplus(logits) * (1 - labels) + g.Softplus(-logits) * labels, 0))
    if normalize:
        total = total / g.Max(g.sum(g.cast(counted, total.dtype)), 1e-5)
    return g.cast(total * scale, x.dtype)
