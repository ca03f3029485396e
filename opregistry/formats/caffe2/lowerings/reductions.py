"""Reductions over axes, and ranking."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal

from opregistry.errors import Error
from opregistry.formats.caffe2.framework import caffe2
from opregistry.formats.caffe2.lowerings.common import (
    as_rows,
    counting,
    extreme,
    int64,
    require_rank,
    scalar,
    vector,
)
from opregistry.formats.caffe2.lowerings.normalization import moments
from opregistry.graph import Builder, DType, Floats, Ints, Value, checks, control_flow, training


def _axes(g: Builder, x: Value, axes: Ints) -> list[int]:
    return sorted({g.axis(x, axis) for axis in axes or range(x.rank)})


def _mean(g: Builder, x: Value, axes: Sequence[int], keepdims: bool) -> Value:
    if not g.differentiable or 0 not in axes or isinstance(x.shape[0], int) or not x.is_float:
        return g.mean(x, axes, keepdims)
    # The mean over an empty batch is 0, where PyTorch's is NaN.
    return g.sum(x, axes, keepdims) / g.cast(g.Max(int64(g, g.count(x, axes)), 1), x.dtype)


def _l2(g: Builder, x: Value, axes: Sequence[int], keepdims: bool) -> Value:
    squares = g.sum(x * x, axes, keepdims)
    if not g.differentiable:
        return g.Sqrt(squares)
    # Below a norm of 1e-12, every element gets the upstream gradient as it is.
    is_tiny = squares <= 1e-24
    passed = g.sum(x - training.stop_gradient(g, x), axes, keepdims)
    tiny = g.Sqrt(training.stop_gradient(g, squares)) + passed
    return g.Where(is_tiny, tiny, g.Sqrt(g.Where(is_tiny, 1, squares)))


def _declare_reduce(
    name: str, torch: str, reduce: Callable[[Builder, Value, list[int], bool], Value]
) -> None:
    @caffe2.op(name, onnx=name, torch=torch)
    def reduction(g: Builder, X: Value, *, axes: Ints = (), keepdims: bool = True) -> Value:
        """keepdims is on by default, and no axes means all."""
        return reduce(g, X, _axes(g, X, axes), keepdims)


_declare_reduce("ReduceSum", "torch.sum", Builder.sum)
_declare_reduce("ReduceMean", "torch.mean", _mean)
_declare_reduce("ReduceMax", "torch.amax", lambda g, *rest: extreme(g, "ReduceMax", *rest))
_declare_reduce("ReduceMin", "torch.amin", lambda g, *rest: extreme(g, "ReduceMin", *rest))
_declare_reduce("ReduceL1", "torch.linalg.vector_norm", lambda g, x, *rest: g.sum(g.Abs(x), *rest))
_declare_reduce("ReduceL2", "torch.linalg.vector_norm", _l2)


def _declare_end(end: Literal["Front", "Back"], kind: Literal["Sum", "Mean", "Max"], torch: str) -> None:
    @caffe2.op(f"Reduce{end}{kind}", onnx=f"Reduce{kind}", torch=torch)
    def reduction(g: Builder, X: Value, lengths: Value | None, *, num_reduce_dim: int = 1) -> Value:
        """The argument is num_reduce_dim, with no s. lengths says how many elements each result takes."""
        if not 0 <= num_reduce_dim <= X.rank or (lengths is not None and num_reduce_dim != 1):
            raise Error(f"num_reduce_dim {num_reduce_dim} does not fit the inputs")
        axes = range(num_reduce_dim) if end == "Front" else range(X.rank - num_reduce_dim, X.rank)
        if lengths is None:
            return extreme(g, "ReduceMax", X, axes) if kind == "Max" else g.reduce(f"Reduce{kind}", X, axes)
        x = g.move_axis(X, axes[0], -1)
        counts = checks.in_range(g, int64(g, lengths), g.size(x, -1) + 1, "a length")
        counts = g.reshape(counts, g.sizes(x)[:-1])
        taken = counting(g, g.size(x, -1)) < g.unsqueeze(counts, [-1])
        if kind == "Max":
            return extreme(g, "ReduceMax", g.Where(taken, x, float("-inf") if X.is_float else g.min(x)), [-1])
        total = g.sum(g.Where(taken, x, 0), [-1])
        return total if kind == "Sum" else total / g.cast(counts, X.dtype)


for _end in ("Front", "Back"):
    _declare_end(_end, "Sum", "torch.sum")
    _declare_end(_end, "Mean", "torch.mean")
    _declare_end(_end, "Max", "torch.amax")


@caffe2.op(
    "ReduceFrontWeightedSum", onnx="Mul, ReduceSum", torch="torch.tensordot", ignore=["grad_on_weights"]
)
def reduce_front_weighted_sum(
    g: Builder, DATA: Value, SCALARS: Value, *, num_reduce_dim: Literal[1] = 1
) -> Value:
    """The weights get no gradient, whatever grad_on_weights says."""
    weights = training.stop_gradient(g, SCALARS)
    return g.sum(DATA * g.along(weights, 0, DATA.rank), [0])


@caffe2.op("ReduceTailSum", onnx="ReduceSum", torch="torch.sum")
def reduce_tail_sum(g: Builder, mat: Value) -> Value:
    return g.sum(as_rows(g, mat), [1])


@caffe2.op("RowwiseMax", onnx="ReduceMax", torch="torch.amax")
def rowwise_max(g: Builder, X: Value) -> Value:
    require_rank(X, 3)
    return extreme(g, "ReduceMax", X, [2])


@caffe2.op("ColwiseMax", onnx="ReduceMax", torch="torch.amax")
def colwise_max(g: Builder, X: Value) -> Value:
    require_rank(X, 3)
    return extreme(g, "ReduceMax", X, [1])


@caffe2.op("SumElements", onnx="ReduceSum", torch="torch.sum")
def sum_elements(g: Builder, X: Value, *, average: bool = False) -> Value:
    """The average of no elements is 0."""
    total = g.sum(X)
    return total / g.cast(g.Max(int64(g, g.count(X)), 1), X.dtype) if average else total


@caffe2.op("SumElementsInt", onnx="ReduceSum", torch="torch.sum", ignore=["average"])
def sum_integers(g: Builder, X: Value) -> Value:
    """It never averages."""
    return g.sum(X)


@caffe2.op("AveragedLoss", onnx="ReduceMean", torch="torch.mean")
def averaged_loss(g: Builder, X: Value) -> Value:
    return sum_elements(g, X, average=True)


@caffe2.op("SumSqrElements", onnx="ReduceSumSquare", torch="torch.sum")
def sum_sqr_elements(g: Builder, X: Value, *, average: bool = False) -> Value:
    return sum_elements(g, X * X, average=average)


@caffe2.op("LpNorm", onnx="ReduceL1, ReduceSumSquare", torch="torch.linalg.vector_norm")
def lp_norm(g: Builder, X: Value, *, p: Literal[1, 2] = 2, average: bool = False) -> Value:
    """It takes no root, and gives the shape (1,)."""
    return g.unsqueeze(sum_elements(g, X * X if p == 2 else g.Abs(X), average=average), [0])


@caffe2.op("Moments", onnx="ReduceMean", torch="torch.var_mean", outputs=["mean", "variance"])
def moments_(g: Builder, X: Value, *, axes: Ints = (), keepdims: bool = True) -> list[Value]:
    """The variance is the biased one."""
    listed = _axes(g, X, axes)
    centred = X - _mean(g, X, listed, keepdims=True)
    return [_mean(g, each, listed, keepdims) for each in (X, centred * centred)]


@caffe2.op("Summarize", onnx="ReduceMin, ReduceMax, ReduceMean", torch="torch.std_mean", ignore=["to_file"])
def summarize(g: Builder, data: Value) -> Value:
    """The minimum, maximum, mean and unbiased standard deviation. It writes no file."""
    x = vector(g, data)
    mean, variance = moments(g, x, [0])
    count = g.cast(g.size(x, 0), x.dtype)
    return g.stack([g.min(x), g.max(x), mean, g.Sqrt(variance * count / g.Max(count - 1, 1))], 0)


@caffe2.op("Histogram", onnx="Less, ReduceSum", torch="torch.histogram")
def histogram(g: Builder, X: Value, *others: Value, bin_edges: Floats) -> Value:
    """Every bin leaves out its upper edge."""
    x = g.concat([vector(g, each) for each in (X, *others)], 0)
    edges = g.cast(g.const(list(bin_edges)), X.dtype)
    below = g.sum(int64(g, g.unsqueeze(x, [1]) < edges), [0])
    return g.slice(below, 0, 1) - g.slice(below, 0, 0, -1)


def _declare_arg(name: str) -> None:
    @caffe2.op(name, onnx=name, torch=f"torch.{name.lower()}")
    def position(g: Builder, X: Value, *, axis: int = -1, keepdims: bool = True) -> Value:
        """By default it takes the last axis, and keeps it."""
        return g.op(name, X, axis=g.axis(X, axis), keepdims=keepdims)


_declare_arg("ArgMax")
_declare_arg("ArgMin")


@caffe2.op("TopK", onnx="TopK", torch="torch.topk", outputs=["Values", "Indices", "Flattened_indices"])
def top_k(g: Builder, X: Value, k_tensor: Value | None, *, k: int = -1, axis: int = -1) -> list[Value]:
    """Of equal values the first comes first. Where k exceeds the axis, the rest are 0, at index -1."""
    if k_tensor is None and k < 1:
        raise Error(f"k must be at least 1, got {k}")
    axis, wanted = g.axis(X, axis), int64(g, k if k_tensor is None else scalar(g, k_tensor))
    found = g.Min(wanted, g.size(X, axis))
    values, indices = g.ops("TopK", 2, X, g.unsqueeze(found, [0]), axis=axis)
    flat = g.GatherElements(g.reshape(counting(g, g.count(X)), g.Shape(X)), indices, axis=axis)
    missing = wanted - found
    if missing.const is not None and not missing.const:
        return [values, indices, vector(g, flat)]
    pads = g.vector([0] * (X.rank + axis) + [missing] + [0] * (X.rank - axis - 1), DType.INT64)
    return [g.Pad(values, pads), g.Pad(indices, pads, -1), vector(g, g.Pad(flat, pads, -1))]


@caffe2.op("Quantile", onnx="Loop", torch="torch.quantile")
def quantile_(
    g: Builder, X: Value, *others: Value, quantile: float, abs: bool = True, tol: float = 1e-3
) -> Value:
    """Of the magnitudes by default. It is found by bisection, to the relative tolerance tol."""
    if not 0 <= quantile <= 1 or tol <= 0:
        raise Error("quantile must lie in [0, 1], and tol be positive")
    x = training.stop_gradient(g, g.concat([vector(g, each) for each in (X, *others)], 0))
    x = g.Abs(x) if abs else x
    total = int64(g, g.size(x, 0))
    wanted, least, most = int64(g, g.Ceil(g.cast(total, DType.FLOAT) * quantile)), g.min(x), g.max(x)

    def up_to(bound: Value) -> Value:
        return g.sum(int64(g, g.LessOrEqual(x, bound)))

    def is_wide(low: Value, high: Value) -> Value:
        return g.Abs(high - low) > (g.Abs(high) + g.Abs(low)) * tol

    def halve(step: Value, low: Value, high: Value) -> list[Value]:
        middle = low + (high - low) / 2
        count = up_to(middle)
        low, high = g.Where(count > wanted, low, middle), g.Where(count < wanted, high, middle)
        return [is_wide(low, high), low, high]

    # Around 0 the interval never gets relatively narrow, and ends only with the type's exponents.
    _, found = control_flow.loop(g, halve, [least, most], count=2200, condition=is_wide(least, most))
    return g.unsqueeze(
        g.Where(g.Equal(wanted, total), most, g.Where(up_to(least) < wanted, found, least)), [0]
    )
