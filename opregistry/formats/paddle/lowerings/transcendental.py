"""Bessel and gamma functions, and the next float."""

from __future__ import annotations

import math

import numpy as np

from opregistry.errors import Error
from opregistry.formats.paddle.common import as_float
from opregistry.formats.paddle.framework import op
from opregistry.graph import Builder, DType, Value, training
from opregistry.recipes import bessel, special


def _bessel(order: int, scaled: bool) -> None:
    def lowering(g: Builder, x: Value) -> Value:
        x = as_float(g, x)
        y = bessel.modified(g, x, order, scaled)
        # i0e has a corner at 0, where Paddle's gradient is the slope from the right.
        at_corner = name == "i0e" and g.differentiable
        return y - g.Where(g.Equal(x, 0), x, 0) if at_corner else y

    name = f"i{order}{'e' * scaled}"
    op(name, name, onnx="Exp, ReduceSum", torch=f"torch.special.{name}")(lowering)


for _order in (0, 1):
    _bessel(_order, scaled=False)
    _bessel(_order, scaled=True)


@op("polygamma", "polygamma", onnx="Pow, ReduceSum", torch="torch.polygamma")
def polygamma(g: Builder, x: Value, *, n: int) -> Value:
    if not 0 <= n <= 100:
        raise Error(f"n must be from 0 to 100, got {n}")
    return special.polygamma(g, as_float(g, x), n) if n else special.digamma(g, as_float(g, x))


@op("gammaincc", "gammaincc", onnx="Loop", torch="torch.special.gammaincc")
def gammaincc(g: Builder, x: Value, y: Value) -> Value:
    """Only y has a gradient."""
    return special.upper_gamma(g, x, y)


@op("nextafter", "nextafter", onnx="Log, Pow, Where", torch="torch.nextafter")
def nextafter(g: Builder, x: Value, y: Value) -> Value:
    info = np.finfo(x.dtype.numpy())
    start, goal = (g.cast(training.stop_gradient(g, each), DType.DOUBLE) for each in (x, y))
    finite = g.Clip(start, -float(info.max), float(info.max))
    size = g.Max(g.Abs(finite), float(info.tiny))
    # The logarithm may be off by one on either side of a power of two.
    power = g.const(2, DType.DOUBLE) ** g.Min(g.Round(g.Log(size) / math.log(2)), info.maxexp - 1)
    inwards = g.Sign(goal - start) * g.Sign(start) < 0
    is_below = (power > size) | (g.Equal(power, size) & inwards & (size > float(info.tiny)))
    step = g.Where(is_below, power / 2, power) * float(info.eps)
    moved = g.Where(special.is_infinite(g, start), finite, start + g.Sign(goal - start) * step)
    return g.cast(g.Where(g.Equal(start, goal), goal, g.Where(g.IsNaN(goal), goal, moved)), x.dtype)
