"""Modified Bessel functions of the first kind, of order 0 and 1."""

from __future__ import annotations

import math

import numpy as np

from opregistry.graph import Builder, DType, Value
from opregistry.recipes import special

# Below this, the trapezoid rule with so many nodes reaches double precision. Above it, the series does.
_SWITCH, _NODES, _TERMS = 30, 40, 16


def modified(g: Builder, x: Value, order: int, scaled: bool) -> Value:
    """With `scaled`, it is multiplied by exp(-|x|)."""

    def of_order(x: Value, order: int) -> Value:
        wide = g.cast(x, DType.DOUBLE)
        result = _scaled(g, g.Abs(wide), order)
        result = result * g.Sign(wide) if order else result
        return g.cast(result if scaled else result * g.Exp(g.Abs(wide)), x.dtype)

    def derivative(x: Value, y: Value) -> Value:
        slope = of_order(x, 1) if order == 0 else g.Where(g.Equal(x, 0), 0.5, of_order(x, 0) - y / x)
        return slope - g.Sign(x) * y if scaled else slope

    return special.with_derivative(g, x, lambda x: of_order(x, order), derivative)


def _scaled(g: Builder, size: Value, order: int) -> Value:
    angles = (np.arange(_NODES) + 0.5) * math.pi / _NODES
    # Poisson's integral has no cancellation near 0.
    weights = g.const(np.sin(angles) ** (2 * order) / _NODES)
    integral = g.sum(g.Exp(g.unsqueeze(size, [-1]) * g.const(np.cos(angles) - 1)) * weights, [-1])
    ratios = [((2 * k - 1) ** 2 - 4 * order) / (8 * k) for k in range(1, _TERMS)]
    series = special.polynomial(1 / size, np.cumprod([1, *ratios]).tolist()) / g.Sqrt(size * (2 * math.pi))
    return g.Where(size < _SWITCH, integral * size if order else integral, series)
