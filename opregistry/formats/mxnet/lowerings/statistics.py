"""Variances, averages, quantiles, histograms and probability densities."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Literal

import numpy as np

from opregistry.errors import Error
from opregistry.formats.mxnet.conventions import DTypeName, cast_if_named, floats_only, needed, raveled
from opregistry.formats.mxnet.framework import mxnet
from opregistry.formats.mxnet.lowerings.ordering import first_in_order, sort
from opregistry.formats.mxnet.lowerings.reductions import reduced_axes
from opregistry.graph import Builder, DType, Floats, Ints, Size, Value, checks, training
from opregistry.recipes.special import lgamma


def _declare_spread(name: str) -> None:
    @mxnet.op(f"_npi_{name}", onnx="ReduceMean, ReduceSum", torch=f"torch.{name}")
    def lowering(
        g: Builder,
        a: Value,
        *,
        axis: Ints | None = None,
        dtype: DTypeName | None = None,
        ddof: int = 0,
        keepdims: bool = False,
    ) -> Value:
        """By default it divides by the count, where PyTorch takes one less. It has no gradient."""
        a = training.stop_gradient(g, floats_only(a))
        x, axes = floats_only(cast_if_named(g, a, dtype)), reduced_axes(g, a, axis)
        centred = x - g.mean(x, axes, keepdims=True)
        variance = g.sum(centred * centred, axes, keepdims) / g.cast(g.count(x, axes) - ddof, x.dtype)
        return variance if name == "var" else g.Sqrt(variance)


_declare_spread("var")
_declare_spread("std")


@mxnet.op("_npi_average", onnx="Mul, ReduceSum, Div", torch="torch.mean", ignore=["weights"])
def average(
    g: Builder,
    a: Value,
    weights: Value | None,
    *,
    axis: Ints | None = None,
    returned: bool = False,
    weighted: bool = True,
) -> list[Value]:
    """`returned` adds the sum of the weights, which without any is one number."""
    x, axes = floats_only(a), reduced_axes(g, a, axis)
    shares = g.cast(needed(weights, "weights", "weighted is set") if weighted else 1, x.dtype)
    if shares.rank == 1 and len(axes) == 1:
        shares = g.along(shares, axes[0], x.rank)
    total = g.sum(g.Expand(shares, g.Shape(x)), axes) if weighted else g.cast(g.count(x, axes), x.dtype)
    return [g.sum(x * shares, axes) / total, training.stop_gradient(g, total)][: 1 + returned]


@mxnet.op("_npi_percentile", onnx="TopK, Gather", torch="torch.quantile")
def percentile(
    g: Builder,
    a: Value,
    q: Value | None,
    *,
    axis: Ints | None = None,
    interpolation: Literal["linear", "lower", "higher", "midpoint", "nearest"] = "linear",
    keepdims: bool = False,
    q_scalar: float | None = None,
) -> Value:
    """It has no gradient."""
    x = training.stop_gradient(g, a if a.dtype == DType.DOUBLE else g.cast(a, DType.FLOAT))
    axes = reduced_axes(g, a, axis)
    others = [each for each in range(x.rank) if each not in axes]
    kept = [1 if each in axes else g.size(x, each) for each in (range(x.rank) if keepdims else others)]
    ordered = sort(g, g.reshape(g.transpose(x, axes + others), [g.count(x, axes), *kept]), axis=0)
    percent = g.cast(needed(q, "q", "so is q_scalar") if q_scalar is None else q_scalar, DType.DOUBLE)
    place = g.cast(percent * g.cast(g.count(x, axes) - 1, DType.DOUBLE) / 100, DType.FLOAT)
    place = training.stop_gradient(g, place)
    below, above = g.Floor(place), g.Ceil(place)
    place = {
        "lower": below,
        "higher": above,
        "midpoint": (below + above) / 2,
        "nearest": g.Floor(place + 0.5),
    }.get(interpolation, place)
    low, high = (g.Gather(ordered, g.cast(each, DType.INT64)) for each in (below, above))
    share = g.unsqueeze(g.cast(place - below, x.dtype), range(place.rank, low.rank))
    return low * (1 - share) + high * share


@mxnet.op("_npi_interp", onnx="GreaterOrEqual, ReduceSum, Gather", torch="torch.searchsorted, torch.lerp")
def interpolate(
    g: Builder,
    xp: Value,
    fp: Value,
    x: Value | None,
    *,
    left: float | None = None,
    right: float | None = None,
    period: float | None = None,
    x_scalar: float = 0.0,
    x_is_scalar: bool = False,
) -> Value:
    """The points to evaluate come last. It works in float64, and has no gradient."""
    given = (xp, fp, x_scalar if x_is_scalar else needed(x, "x", "x_is_scalar is not set"))
    xp, fp, x = (training.stop_gradient(g, g.cast(each, DType.DOUBLE)) for each in given)
    if period is not None:
        period = abs(period)
        x, phases = (g.apply("mxnet::_mod_scalar", each, scalar=period) for each in (x, xp))
        xp, order = first_in_order(g, phases, 0, None, ascending=True)
        xp = g.concat([g.slice(xp, 0, -1) - period, xp, g.slice(xp, 0, 0, 1) + period], 0)
        fp = g.Gather(fp, g.concat([g.slice(order, 0, -1), order, g.slice(order, 0, 0, 1)], 0))
    assert x is not None
    passed = g.sum(g.cast(g.unsqueeze(x, [-1]) >= xp, DType.INT64), [-1])
    below, above = g.Max(passed - 1, 0), g.Min(passed, g.size(xp, 0) - 1)
    start, stop = g.Gather(xp, below), g.Gather(xp, above)
    share = g.Where(g.Equal(below, above), 0, (x - start) / (stop - start))
    result = g.Gather(fp, below) * (1 - share) + g.Gather(fp, above) * share
    result = result if left is None else g.Where(x < g.Gather(xp, 0), left, result)
    return result if right is None else g.Where(x > g.Gather(xp, -1), right, result)


def _tally(g: Builder, bins: Value, amounts: Value, count: Size) -> Value:
    return g.ScatterElements(g.full([count], 0, amounts.dtype), bins, amounts, reduction="add")


@mxnet.op("_npi_bincount", onnx="ScatterElements", torch="torch.bincount")
def bincount(
    g: Builder, data: Value, weights: Value | None, *, minlength: int = 0, has_weights: bool = False
) -> Value:
    """Without weights, the counts have the data's dtype."""
    bins = g.cast(data, DType.INT64)
    bins = checks.require(g, bins, bins >= 0, "an element is negative")
    amounts = needed(weights, "weights", "has_weights is set") if has_weights else g.full_like(bins, 1)
    totals = _tally(g, bins, amounts, g.max(g.vector([bins + 1, minlength])))
    return totals if has_weights else g.cast(totals, data.dtype)


@mxnet.op("_histogram", onnx="ScatterElements", torch="torch.histogram", outputs=["counts", "edges"])
def histogram(
    g: Builder, data: Value, bins: Value | None, *, bin_cnt: int | None = None, range_: Floats | None = None
) -> list[Value]:
    """The last bin includes its upper edge."""
    if bin_cnt is None:
        edges = needed(bins, "bins", "so is bin_cnt")
    elif range_ is None or len(range_) != 2 or not 0 < bin_cnt <= 1 << 24:
        raise Error("bin_cnt must be positive, and comes with a range of two numbers")
    else:
        margin = 0.5 * (range_[0] == range_[1])
        edges = g.const(np.linspace(range_[0] - margin, range_[1] + margin, bin_cnt + 1), data.dtype)
    x = raveled(g, data)
    places = g.sum(g.cast(g.unsqueeze(x, [1]) >= g.slice(edges, 0, 1, -1), DType.INT64), [1])
    inside = (x >= g.Gather(edges, 0)) & (x <= g.Gather(edges, -1))
    return [_tally(g, places, g.cast(inside, DType.INT64), g.size(edges, 0) - 1), edges]


def _declare_density(name: str, torch: str, log_density: Callable[..., Value]) -> None:
    @mxnet.op(f"_random_pdf_{name}", onnx="Log, Exp", torch=f"torch.distributions.{torch}")
    def lowering(g: Builder, sample: Value, *parameters: Value, is_log: bool = False) -> Value:
        """The sample may have more axes than the parameters, after theirs."""
        if len(parameters) != log_density.__code__.co_argcount - 2:
            raise Error(f"it takes the sample and {log_density.__code__.co_argcount - 2} parameters")
        start = parameters[0].rank - (name == "dirichlet")
        spread = [g.unsqueeze(each, range(start, start + sample.rank - each.rank)) for each in parameters]
        is_count = name.endswith(("poisson", "binomial"))
        result = log_density(g, training.stop_gradient(g, sample) if is_count else sample, *spread)
        return result if is_log else g.Exp(result)


def _negative_binomial(g: Builder, x: Value, k: Value, p: Value) -> Value:
    return lgamma(g, x + k) - lgamma(g, x + 1) - lgamma(g, k) + k * g.Log(p) + x * g.Log(1 - p)


def _dirichlet(g: Builder, x: Value, alpha: Value) -> Value:
    return g.sum((alpha - 1) * g.Log(x) - lgamma(g, alpha), [-1]) + lgamma(g, g.sum(alpha, [-1]))


_declare_density("uniform", "Uniform", lambda g, x, low, high: g.Expand(-g.Log(high - low), g.Shape(x)))
_declare_density(
    "normal",
    "Normal",
    lambda g, x, mu, sigma: ((x - mu) / sigma) ** 2 * -0.5 - g.Log(sigma * math.sqrt(2 * math.pi)),
)
_declare_density(
    "gamma", "Gamma", lambda g, x, a, rate: a * g.Log(rate) + (a - 1) * g.Log(x) - rate * x - lgamma(g, a)
)
_declare_density("exponential", "Exponential", lambda g, x, rate: g.Log(rate) - rate * x)
_declare_density("poisson", "Poisson", lambda g, x, rate: x * g.Log(rate) - lgamma(g, x + 1) - rate)
_declare_density("negative_binomial", "NegativeBinomial", _negative_binomial)
_declare_density(
    "generalized_negative_binomial",
    "NegativeBinomial",
    lambda g, x, mu, alpha: _negative_binomial(g, x, 1 / alpha, 1 / (mu * alpha + 1)),
)
_declare_density("dirichlet", "Dirichlet", _dirichlet)
