"""p_norm and kldiv_loss, which have core kernels, with their gradient operators."""

from __future__ import annotations

import math
from typing import Literal

from opregistry.formats.paddle.framework import paddle
from opregistry.graph import Builder, Value, training
from opregistry.recipes.expectations import expect, expect_shape
from opregistry.recipes.operands import single_or_like

Reduction = Literal["none", "sum", "mean", "batchmean"]


def _axes(g: Builder, x: Value, axis: int, whole: bool) -> list[int]:
    return list(range(x.rank)) if whole or x.rank == 0 else [g.axis(x, axis)]


def _norm(g: Builder, x: Value, order: float, axes: list[int], keepdim: bool) -> Value:
    if order == 2 and axes:
        return g.reduce("ReduceL2", x, axes, keepdim)
    if order == 0:
        return g.sum(g.cast(~g.Equal(x, 0), x.dtype), axes, keepdim)
    size = g.Abs(x)
    if order == 1 or not axes:
        return g.sum(size, axes, keepdim)
    if math.isinf(order):
        # Runtimes disagree on whether a maximum keeps NaN, while a sum does.
        nan_or_zero = g.sum(g.Where(g.IsNaN(x), x, 0), axes, keepdim)
        norm = (g.max if order > 0 else g.min)(size, axes, keepdim) + nan_or_zero
    else:
        norm = g.sum(size**order, axes, keepdim) ** (1 / order)
    count = g.count(x, axes)
    return norm if isinstance(count, int) and count else g.Where(g.Equal(count, 0), 0, norm)


@paddle.op("p_norm", onnx="ReduceL2, or Abs, Pow, ReduceSum", torch="torch.linalg.vector_norm")
def p_norm(
    g: Builder,
    x: Value,
    *,
    porder: float = 2.0,
    axis: int = -1,
    epsilon: float = 1e-12,
    keepdim: bool = False,
    asvector: bool = False,
) -> list[Value]:
    """epsilon is unused. Order 0 counts the non-zero elements, and an empty axis gives 0 for every order."""
    expect(not math.isnan(porder), "porder is NaN")

    def forward(x: Value) -> list[Value]:
        return [g.cast(_norm(g, g.widened(x), porder, _axes(g, x, axis, asvector), keepdim), x.dtype)]

    def backward(x: Value, out: Value, out_grad: Value) -> list[Value]:
        return [p_norm_grad(g, x, out, out_grad, porder=porder, axis=axis, asvector=asvector)]

    return training.custom_gradient(g, [x], forward, backward)


@paddle.op("p_norm_grad", onnx="Sign, Abs, Pow, Mul", torch="the gradient of torch.linalg.vector_norm")
def p_norm_grad(
    g: Builder,
    x: Value,
    out: Value,
    out_grad: Value,
    *,
    porder: float = 2.0,
    axis: int = -1,
    epsilon: float = 1e-12,
    keepdim: bool = False,
    asvector: bool = False,
) -> Value:
    """As on Paddle's GPU, not its CPU: ties of an infinite order share the gradient equally, it is 0 where x
    or the norm is 0, and epsilon is unused. An `out` of one element stands for the norm of the whole tensor,
    whatever the axis."""
    expect(not math.isnan(porder), "porder is NaN")
    if porder == 0:
        return g.full_like(x, 0)
    axes = _axes(g, x, axis, asvector or all(size == 1 for size in out.shape))
    kept = [1 if index in axes else size for index, size in enumerate(g.sizes(x))]
    wide = g.widened(x)
    norm, gradient = (g.reshape(g.widened(each), kept) for each in (out, out_grad))
    if porder == 1:
        slope = g.Sign(wide) * gradient
    elif math.isinf(porder):
        tied = g.cast(g.Equal(g.Abs(wide), norm), wide.dtype)
        slope = tied * g.Sign(wide) * (gradient / g.sum(tied, axes, keepdims=True))
    elif porder == 2:
        slope = wide * g.Where(g.Equal(norm, 0), 0, gradient / norm)
    else:
        size = (g.Abs(wide) / norm) ** (porder - 1) * gradient
        slope = g.Where(g.Equal(wide, 0) | g.Equal(norm, 0), 0, g.Sign(wide) * size)
    return g.cast(slope, x.dtype)


def _divided(g: Builder, value: Value, x: Value, reduction: Reduction) -> Value:
    if reduction == "mean" or (reduction == "batchmean" and x.rank):
        return value / g.cast(g.count(x) if reduction == "mean" else g.size(x, 0), value.dtype)
    return value


@paddle.op("kldiv_loss", onnx="Log, Sub, Mul, Where, ReduceSum", torch="torch.nn.functional.kl_div")
def kldiv_loss(
    g: Builder, x: Value, label: Value, *, reduction: Reduction = "mean", log_target: bool = False
) -> list[Value]:
    """x holds log-probabilities. A label at or below 0 costs nothing, `mean` divides by the number of
    elements, and any reduction of an empty tensor is NaN. The label has no gradient."""
    expect_shape("label", label, *x.shape)

    def forward(x: Value, label: Value) -> list[Value]:
        log_p, target = g.widened(x), g.widened(label)
        if log_target:
            loss = g.Exp(target) * (target - log_p)
        else:
            loss = g.Where(target <= 0, 0, target * (g.Log(target) - log_p))
        if reduction != "none":
            loss = g.Where(g.Equal(g.count(x), 0), math.nan, _divided(g, g.sum(loss), x, reduction))
        return [g.cast(loss, x.dtype)]

    def backward(x: Value, label: Value, _out: Value, out_grad: Value) -> list[Value | None]:
        return [kldiv_loss_grad(g, x, label, out_grad, reduction=reduction, log_target=log_target), None]

    return training.custom_gradient(g, [x, label], forward, backward)


@paddle.op("kldiv_loss_grad", onnx="Neg, Mul, Where", torch="the gradient of torch.nn.functional.kl_div")
def kldiv_loss_grad(
    g: Builder,
    x: Value,
    label: Value,
    out_grad: Value,
    *,
    reduction: Reduction = "mean",
    log_target: bool = False,
) -> Value:
    """x lends only its shape. The gradient is 0 where the label is at or below 0."""
    expect_shape("label", label, *x.shape)
    target = g.widened(label)
    gradient = _divided(g, g.widened(single_or_like(g, out_grad, label)), x, reduction)
    slope = -g.Exp(target) * gradient if log_target else g.Where(target <= 0, 0, -target * gradient)
    return g.cast(slope, x.dtype)
