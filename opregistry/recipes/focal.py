"""The sigmoid focal loss of RetinaNet."""

from __future__ import annotations

import math

from opregistry.graph import Builder, DType, Value
from opregistry.graph.training import stop_gradient

_LOG_OF_SMALLEST_FLOAT = -126 * math.log(2)


def per_foreground(g: Builder, loss: Value, foreground: Value) -> Value:
    """Divides by a count of one element, or by 1 if that is more. The count has no gradient."""
    return loss / stop_gradient(g, g.Max(g.reshape(g.cast(foreground, loss.dtype), []), 1))


def sigmoid_focal(g: Builder, logits: Value, labels: Value, axis: int, gamma: float, alpha: float) -> Value:
    """Each element's loss. The classes lie along `axis`, where the labels have a size of 1.

    Label k is class k - 1, 0 is background, and -1 is ignored.
    """
    labels = g.cast(labels, DType.INT64)
    classes = g.along(g.Range(g.const(1), g.size(logits, axis) + 1, 1), axis, logits.rank)
    positive = g.Equal(labels, classes)
    signed = g.Where(positive, logits, -logits)
    surprise = g.Softplus(-signed)
    # The legacy code capped a positive's loss, but not its gradient.
    capped = g.Where(positive, g.Min(surprise, -_LOG_OF_SMALLEST_FLOAT), surprise)
    if g.differentiable:
        capped = stop_gradient(g, capped) + (surprise - stop_gradient(g, surprise))
    counted = g.cast(~g.Equal(labels, -1), logits.dtype)
    return g.Exp(g.Softplus(signed) * -gamma) * capped * g.Where(positive, alpha, counted * (1 - alpha))
