"""Detectron's SoftmaxFocalLoss and its gradient."""

from __future__ import annotations

from typing import Literal

import numpy as np

from opregistry.formats.caffe2.framework import caffe2
from opregistry.graph import Builder, DType, Value, training
from opregistry.io import limits
from opregistry.recipes.expectations import expect

_SMALLEST = float(np.finfo(np.float32).tiny)


def _by_class(g: Builder, values: Value, scores: Value, classes: int) -> Value:
    """As (anchors of all images, classes, cells)."""
    batch, depth, height, width = g.sizes(scores)
    return g.reshape(g.widened(values), [batch * (depth // classes), classes, height * width])


class _Cells:
    """What the loss and its gradient both need of each cell."""

    def __init__(
        self, g: Builder, probabilities: Value, labels: Value, normalizer: Value, alpha: float
    ) -> None:
        groups, classes, cells = g.sizes(probabilities)
        dtype = probabilities.dtype
        self.labels = g.reshape(g.cast(labels, DType.INT64), [groups, 1, cells])
        chosen = g.GatherElements(probabilities, g.Clip(self.labels, 0, classes - 1), axis=1)
        self.probability = g.Where(self.labels < classes, chosen, float("nan"))
        self.log = g.Log(g.Max(self.probability, _SMALLEST))
        divisor = g.Max(g.cast(g.Gather(g.reshape(normalizer, [-1]), 0), dtype), 1)
        self.weight = g.Where(g.Equal(self.labels, 0), g.const(1 - alpha, dtype), alpha) / divisor


@caffe2.op("SoftmaxFocalLoss", onnx="Softmax, GatherElements, Pow, Log", torch="torch.softmax, torch.gather")
def softmax_focal_loss(
    g: Builder,
    scores: Value,
    labels: Value,
    normalizer: Value,
    *,
    scale: float = 1.0,
    gamma: float = 1.0,
    alpha: float = 0.25,
    num_classes: int = 81,
    order: Literal["NCHW"] = "NCHW",
) -> list[Value]:
    """Scores are (N, anchors * num_classes, H, W). Label 0 weighs 1 - alpha, the others alpha, and a negative
    one is ignored. The sum is divided by max(normalizer, 1). The probabilities come back flat, and have no
    gradient."""
    expect(scale >= 0, "scale must not be negative")

    def forward(scores: Value, labels: Value, normalizer: Value) -> list[Value]:
        probabilities = g.Softmax(_by_class(g, scores, scores, num_classes), axis=1)
        cells = _Cells(g, probabilities, labels, normalizer, alpha)
        losses = g.Where(cells.labels < 0, 0, -((1 - cells.probability) ** gamma) * cells.log * cells.weight)
        flat = g.reshape(probabilities, [g.count(scores)])
        return [g.cast(g.sum(losses) * scale, scores.dtype), g.cast(flat, scores.dtype)]

    def backward(scores: Value, labels: Value, normalizer: Value, *rest: Value) -> list[Value | None]:
        _loss, probabilities, d_loss, _ = rest
        d_scores = softmax_focal_loss_gradient(
            g,
            scores,
            labels,
            normalizer,
            probabilities,
            d_loss,
            scale=scale,
            gamma=gamma,
            alpha=alpha,
            num_classes=num_classes,
        )
        return [d_scores, None, None]

    loss, probabilities = training.custom_gradient(g, [scores, labels, normalizer], forward, backward)
    return [loss, training.stop_gradient(g, probabilities)]


@caffe2.op("SoftmaxFocalLossGradient", onnx="GatherElements, Pow, Log, Mul", torch="the gradient of the same")
def softmax_focal_loss_gradient(
    g: Builder,
    scores: Value,
    labels: Value,
    normalizer: Value,
    probabilities: Value,
    d_loss: Value,
    *,
    scale: float = 1.0,
    gamma: float = 1.0,
    alpha: float = 0.25,
    num_classes: int = 81,
    order: Literal["NCHW"] = "NCHW",
) -> Value:
    """The scores lend only their shape. With gamma below 1, a label whose probability is exactly 1 gives NaN,
    except in the half types."""
    expect(scale >= 0, "scale must not be negative")
    grouped = _by_class(g, probabilities, scores, num_classes)
    cells = _Cells(g, grouped, labels, normalizer, alpha)
    p = cells.probability
    focusing = gamma * (1 - p) ** (gamma - 1) * p * cells.log
    if grouped.dtype != scores.dtype:
        focusing = g.Where(g.Equal(p, 1), 0, focusing)
    slope = g.Where(cells.labels < 0, 0, (focusing - (1 - p) ** gamma) * cells.weight)
    limits.check_filled(num_classes)
    is_label = g.cast(g.Equal(cells.labels, np.arange(num_classes).reshape(-1, 1)), p.dtype)
    gradient = slope * (g.reshape(g.widened(d_loss), []) * scale) * (is_label - grouped)
    return g.cast(g.reshape(gradient, g.Shape(scores)), scores.dtype)
