"""Quantisation simulated in floating point, where the rounding rule and the range are the caller's."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal

from opregistry.graph import Builder, Value, training
from opregistry.recipes.special import round_half_away

Ties = Literal["even", "away"]


def round_to_integer(g: Builder, x: Value, ties: Ties) -> Value:
    """`away` is C's round, and `even` its nearbyint."""
    return g.Round(x) if ties == "even" else round_half_away(g, x)


def quantize(g: Builder, scaled: Value, low: Any, high: Any, ties: Ties = "even") -> Value:
    """The integer levels of a tensor that is already in units of one step, in its own float type."""
    return g.Clip(round_to_integer(g, scaled, ties), low, high)


def per_axis(g: Builder, parameter: Value, x: Value, axis: int | None) -> Value:
    """A scale or zero point, of one element or one for each index of `axis`, shaped to broadcast on `x`."""
    parameter = g.cast(parameter, x.dtype)
    if axis is None or all(size == 1 for size in parameter.shape):
        return g.reshape(parameter, [])
    return g.along(g.reshape(parameter, [-1]), g.axis(x, axis), x.rank)


def straight_through(g: Builder, function: Callable[..., Value], x: Value, *others: Value) -> Value:
    """`function(x, *others)`, whose gradient goes to `x` unchanged."""
    return training.custom_gradient(
        g,
        [x, *others],
        lambda *inputs: [function(*inputs)],
        lambda *values: [values[-1], *[None] * len(others)],
    )[0]
