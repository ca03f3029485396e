"""ATen's losses, which a model that was exported with its criterion holds."""

from __future__ import annotations

from typing import Literal

from opregistry.formats.onnx.lowerings.aten import activations, elementwise, reductions
from opregistry.formats.onnx.lowerings.aten.declare import aten, promoted
from opregistry.graph import Builder, Value, checks
from opregistry.recipes import special
from opregistry.recipes.expectations import expect

# None, the mean and the sum.
Reduction = Literal[0, 1, 2]


def _reduced(g: Builder, losses: Value, reduction: Reduction, weight: Value | None = None) -> Value:
    losses = losses if weight is None else losses * weight
    return losses if reduction == 0 else reductions.mean(g, losses) if reduction == 1 else g.sum(losses)


def _distance(g: Builder, self: Value, target: Value) -> Value:
    return g.Abs(g.Sub(*promoted(g, self, target)))


@aten("l1_loss", onnx="Sub, Abs")
def l1_loss(g: Builder, self: Value, target: Value, *, reduction: Reduction = 1) -> Value:
    return _reduced(g, _distance(g, self, target), reduction)


@aten("mse_loss", onnx="Sub, Mul")
def mse_loss(g: Builder, self: Value, target: Value, *, reduction: Reduction = 1) -> Value:
    return _reduced(g, (distance := _distance(g, self, target)) * distance, reduction)


@aten("smooth_l1_loss", onnx="Abs, Where")
def smooth_l1(
    g: Builder, self: Value, target: Value, *, reduction: Reduction = 1, beta: float = 1.0
) -> Value:
    expect(beta >= 0, "beta must not be negative")
    distance = _distance(g, self, target)
    losses = g.Where(distance < beta, distance * distance / (2 * beta or 1), distance - beta / 2)
    return _reduced(g, losses, reduction)


@aten("huber_loss", onnx="Abs, Where")
def huber(g: Builder, self: Value, target: Value, *, reduction: Reduction = 1, delta: float = 1.0) -> Value:
    expect(delta > 0, "delta must be positive")
    return g.cast(smooth_l1(g, self, target, reduction=reduction, beta=delta) * delta, self.dtype)


@aten("kl_div", onnx="Log, Mul")
def kl_div(
    g: Builder, self: Value, target: Value, *, reduction: Reduction = 1, log_target: bool = False
) -> Value:
    self, target = promoted(g, self, target)
    if log_target:
        return _reduced(g, g.Exp(target) * (target - self), reduction)
    return _reduced(g, elementwise.xlogy(g, target, target) - target * self, reduction)


@aten("binary_cross_entropy", onnx="Log, Mul")
def binary_cross_entropy(
    g: Builder, self: Value, target: Value, weight: Value | None, *, reduction: Reduction = 1
) -> Value:
    """A logarithm counts as at least -100."""
    self = checks.require(g, self, (self >= 0) & (self <= 1), "the input must lie between 0 and 1")
    hit, miss = (g.Max(log, -100) for log in (g.Log(self), special.log1p(g, -self)))
    return _reduced(g, (target - 1) * miss - target * hit, reduction, weight)


@aten("binary_cross_entropy_with_logits", onnx="Softplus, Mul")
def binary_cross_entropy_with_logits(
    g: Builder,
    self: Value,
    target: Value,
    weight: Value | None,
    pos_weight: Value | None,
    *,
    reduction: Reduction = 1,
) -> Value:
    hit, miss = (activations.log_sigmoid(g, logits) for logits in (self, -self))
    hit = hit if pos_weight is None else hit * pos_weight
    return _reduced(g, (target - 1) * miss - target * hit, reduction, weight)
