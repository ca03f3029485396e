"""Reductions and running totals."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from opregistry.formats.paddle.common import count_as, flipped, indices, positions, through_numbers
from opregistry.formats.paddle.framework import op
from opregistry.formats.paddle.releases import Behaviour
from opregistry.graph import Builder, DType, Ints, Value, control_flow, training

Reducer = Callable[[Builder, Value, Sequence[int], bool], Value]

_FLUID = "dim=axis keep_dim=keepdim out_dtype=dtype"


def axes_of(g: Builder, x: Value, axis: Ints, reduce_all: bool = False) -> list[int]:
    """No axes stand for all."""
    return (
        list(range(x.rank)) if reduce_all or not axis or not x.rank else sorted({g.axis(x, a) for a in axis})
    )


def _reduction(pir: str, program_desc: str, onnx: str, torch: str, reducer: Reducer, quirk: str = "") -> None:
    def lowering(
        g: Builder,
        x: Value,
        *,
        axis: Ints = (),
        keepdim: bool = False,
        reduce_all: bool = False,
        dtype: DType | None = None,
        behaviour: Behaviour,
    ) -> Value:
        dtype = dtype if reducer in (_sum, _nansum) else None  # the others take the attribute, and ignore it
        if reducer is _sum and dtype is None and x.dtype in (DType.BOOL, DType.INT32):
            dtype = DType.INT64 if behaviour.sum_widens_int32 else None
        reduce = _node(onnx) if pir in ("max", "min") and behaviour.ties_share_gradient else reducer
        return reduce(g, g.cast(x, dtype or x.dtype), axes_of(g, x, axis, reduce_all), keepdim)

    lowering.__doc__ = quirk
    op(
        pir,
        program_desc if program_desc in ("", "nansum") else f"{program_desc} {_FLUID}",
        onnx=onnx,
        torch=f"torch.{torch}",
        ignore=["in_dtype"],
    )(lowering)


def _sum(g: Builder, x: Value, axes: Sequence[int], keep: bool) -> Value:
    return through_numbers(g, x, lambda x: g.sum(x, axes, keep))


def _mean(g: Builder, x: Value, axes: Sequence[int], keep: bool) -> Value:
    return g.mean(x, axes, keep) if x.is_float else _sum(g, x, axes, keep) / count_as(g, x, axes)


def _node(op_type: str) -> Reducer:
    return lambda g, x, axes, keep: through_numbers(g, x, lambda x: g.reduce(op_type, x, axes, keep))


def _extremum_for_all_ties(op_type: str) -> Reducer:
    def reducer(g: Builder, x: Value, axes: Sequence[int], keep: bool) -> Value:
        if not x.is_float:
            return _node(op_type)(g, x, axes, keep)

        def backward(x: Value, y: Value, dy: Value) -> list[Value]:
            y, dy = (each if keep else g.unsqueeze(each, axes) for each in (y, dy))
            return [g.Where(g.Equal(x, y), dy, 0)]

        return training.custom_gradient(g, [x], lambda x: [g.reduce(op_type, x, axes, keep)], backward)[0]

    return reducer


def _any(g: Builder, x: Value, axes: Sequence[int], keep: bool) -> Value:
    return g.sum(g.cast(g.cast(x, DType.BOOL), DType.INT64), axes, keep) > 0


def _all(g: Builder, x: Value, axes: Sequence[int], keep: bool) -> Value:
    return ~_any(g, ~g.cast(x, DType.BOOL), axes, keep)


def _nansum(g: Builder, x: Value, axes: Sequence[int], keep: bool) -> Value:
    return _sum(g, g.Where(g.IsNaN(x), 0, x) if x.is_float else x, axes, keep)


_ALL_TIES = "Each of several equal extremes gets the whole gradient, which since Paddle 3.1 they share."
_reduction("sum", "reduce_sum", "ReduceSum", "sum", _sum, "Since Paddle 2.3, bool and int32 sum to int64.")
_reduction("mean, mean_all", "reduce_mean", "ReduceMean", "mean", _mean)
_reduction("max", "reduce_max", "ReduceMax", "amax", _extremum_for_all_ties("ReduceMax"), _ALL_TIES)
_reduction("min", "reduce_min", "ReduceMin", "amin", _extremum_for_all_ties("ReduceMin"), _ALL_TIES)
_reduction("amax", "reduce_amax", "ReduceMax", "amax", _node("ReduceMax"))
_reduction("amin", "reduce_amin", "ReduceMin", "amin", _node("ReduceMin"))
_reduction("prod", "reduce_prod", "ReduceProd", "prod", _node("ReduceProd"))
_reduction("all", "reduce_all", "ReduceSum", "all", _all)
_reduction("any", "reduce_any", "ReduceSum", "any", _any)
_reduction("nansum", "nansum", "ReduceSum", "nansum", _nansum)
_reduction(
    "frobenius_norm keep_dim=keepdim", "frobenius_norm", "ReduceL2", "linalg.vector_norm", _node("ReduceL2")
)


@op("", "mean", onnx="ReduceMean", torch="torch.mean")
def mean_all(g: Builder, x: Value) -> Value:
    """Of all the elements. PIR's mean is reduce_mean."""
    return g.mean(x)


@op("logsumexp", onnx="ReduceLogSumExp", torch="torch.logsumexp", ignore=["reduce_all"])
def logsumexp(g: Builder, x: Value, *, axis: Ints = (), keepdim: bool = False) -> Value:
    """PIR's ignores reduce_all."""
    return g.reduce("ReduceLogSumExp", x, axes_of(g, x, axis), keepdim)


@op("", "logsumexp", onnx="ReduceLogSumExp", torch="torch.logsumexp")
def fluid_logsumexp(
    g: Builder, x: Value, *, axis: Ints = (), keepdim: bool = False, reduce_all: bool = False
) -> Value:
    return logsumexp(g, x, axis=() if reduce_all else axis, keepdim=keepdim)


@op("var", "var", onnx="ReduceMean, ReduceSum", torch="torch.var", ignore=["unbiased"])
def var(g: Builder, x: Value, *, axis: Ints = (), keepdim: bool = False, correction: float = 1.0) -> Value:
    axes = axes_of(g, x, axis)
    squares = g.sum((x - g.mean(x, axes, keepdims=True)) ** 2, axes, keepdim)
    return squares / g.Max(count_as(g, x, axes) - correction, 0)


@op("std", "std", onnx="ReduceMean, ReduceSum, Sqrt", torch="torch.std", ignore=["unbiased"])
def std(g: Builder, x: Value, *, axis: Ints = (), keepdim: bool = False, correction: float = 1.0) -> Value:
    return g.Sqrt(var(g, x, axis=axis, keepdim=keepdim, correction=correction))


@op("variance", "variance", onnx="ReduceMean", torch="torch.var")
def variance(g: Builder, x: Value, *, axis: Ints = (), keepdim: bool = False) -> Value:
    """The biased one."""
    return var(g, x, axis=axis, keepdim=keepdim, correction=0)


@op("reduce_as", "reduce_as", onnx="ReduceSum", torch="Tensor.sum_to_size")
def reduce_as(g: Builder, x: Value, target: Value) -> Value:
    summed = g.sum(x, range(x.rank - target.rank))
    return g.sum(
        summed, [axis for axis, size in enumerate(g.static_shape(target)) if size == 1], keepdims=True
    )


@op("l1_norm", "l1_norm", onnx="ReduceL1", torch="torch.linalg.vector_norm")
def l1_norm(g: Builder, x: Value) -> Value:
    return g.sum(g.Abs(x))


@op("squared_l2_norm", "squared_l2_norm", onnx="ReduceSumSquare", torch="torch.sum")
def squared_l2_norm(g: Builder, x: Value) -> Value:
    return g.reshape(g.sum(x * x), [1])


@op("", "p_norm", onnx="ReduceL2, ReduceL1, Pow", torch="torch.linalg.vector_norm")
def p_norm(
    g: Builder,
    x: Value,
    *,
    porder: float = 2.0,
    axis: int = -1,
    epsilon: float = 1e-12,
    keepdim: bool = False,
    asvector: bool = False,
) -> Value:
    result: Value = g.apply(
        "paddle::p_norm", x, porder=porder, axis=axis, epsilon=epsilon, keepdim=keepdim, asvector=asvector
    )
    return result


@op("dist", "dist", onnx="Sub, ReduceL2", torch="torch.dist")
def dist(g: Builder, x: Value, y: Value, *, p: float = 2.0) -> Value:
    return p_norm(g, x - y, porder=p, asvector=True)


def along_line(g: Builder, x: Value, axis: int, flatten: bool) -> tuple[Value, int]:
    """For operators that run along one axis, or along the flattened tensor."""
    return (g.reshape(x, [g.count(x)]), 0) if flatten or x.rank == 0 else (x, g.axis(x, axis))


@op("cumsum", "cumsum", onnx="CumSum", torch="torch.cumsum")
def cumsum(
    g: Builder,
    x: Value,
    *,
    axis: int = -1,
    flatten: bool = False,
    exclusive: bool = False,
    reverse: bool = False,
) -> Value:
    line, axis = along_line(g, x, axis, flatten)
    totals = g.CumSum(line, g.const(axis), exclusive=exclusive or None, reverse=reverse or None)
    return totals if x.rank or flatten else g.reshape(totals, [])


def _scan(
    g: Builder,
    x: Value,
    axis: int,
    combine: Callable[[Value, Value], Value],
    neutral: float,
    exclusive: bool = False,
    reverse: bool = False,
) -> Value:
    """A running total under any associative operation, whose reach doubles at each step."""
    size = g.size(x, axis)

    def shifted(x: Value, distance: int | Value) -> Value:
        earlier = g.Gather(x, g.Max(indices(g, size) - distance, 0), axis=axis)
        return g.Where(positions(g, x, axis) >= distance, earlier, neutral)

    def step(index: Value, totals: Value, distance: Value) -> list[Value]:
        return [distance * 2 < size, combine(shifted(totals, distance), totals), distance * 2]

    line = flipped(g, x, [axis]) if reverse else x
    line = shifted(line, 1) if exclusive else line
    totals = control_flow.loop(g, step, [line, g.const(1)], condition=g.const(1) < size)[0]
    return g.reshape(flipped(g, totals, [axis]) if reverse else totals, g.Shape(x))


@op("cumprod", "cumprod", onnx="Loop, Mul", torch="torch.cumprod")
def cumprod(g: Builder, x: Value, *, dim: int, exclusive: bool = False, reverse: bool = False) -> Value:
    return _scan(g, x, g.axis(x, dim), g.Mul, 1, exclusive, reverse) if x.rank else x


@op("logcumsumexp", "logcumsumexp", onnx="Loop, Softplus", torch="torch.logcumsumexp")
def logcumsumexp(
    g: Builder,
    x: Value,
    *,
    axis: int = -1,
    flatten: bool = False,
    exclusive: bool = False,
    reverse: bool = False,
) -> Value:
    """An exclusive total starts from the lowest finite number."""

    def add(a: Value, b: Value) -> Value:
        larger = g.Where(a > b, a, b)
        return larger + g.Softplus(g.Where(a > b, b, a) - larger)

    lowest = float(x.dtype.min)
    return _scan(g, *along_line(g, x, axis, flatten), add, lowest, exclusive, reverse)


def _running_extremum(name: str, op_type: str, sign: int) -> None:
    def lowering(g: Builder, x: Value, *, axis: int = -1, dtype: DType = DType.INT64) -> tuple[Value, Value]:
        """Of equal extremes, the index is the last one's. A NaN beats any number."""
        axis, plain = g.axis(x, axis), training.stop_gradient(g, x)
        limit = math.inf if x.is_float else 2 ** (x.dtype.bitwidth - 1) - 1
        best = _scan(g, plain, axis, lambda a, b: g.op(op_type, a, b), -sign * limit)
        leads = g.Equal(plain, best) | g.IsNaN(plain) if x.is_float else g.Equal(plain, best)
        index = _scan(g, g.Where(leads, positions(g, x, axis), 0), axis, g.Max, 0)
        return g.GatherElements(x, index, axis=axis), g.cast(index, dtype)

    op(name, name, onnx=f"Loop, {op_type}", torch=f"torch.{name}")(lowering)


_running_extremum("cummax", "Max", 1)
_running_extremum("cummin", "Min", -1)
