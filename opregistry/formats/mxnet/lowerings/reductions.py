"""Sums, products, extremes and norms."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

from opregistry.errors import Error
from opregistry.formats.mxnet.conventions import (
    DTypeName,
    along_or_raveled,
    as_numbers,
    at_least_1d,
    cast_if_named,
    require_some,
    truth,
)
from opregistry.formats.mxnet.framework import mxnet
from opregistry.graph import Builder, DType, Ints, Value, checks, training

Reduction = Callable[[Builder, Value, list[int], bool], Value]


def reduced_axes(g: Builder, x: Value, axis: Ints | None) -> list[int]:
    if x.rank == 0 and axis in ((0,), (-1,)):
        return []
    axes = sorted(g.axis(x, each) for each in (range(x.rank) if axis is None else axis))
    if len(set(axes)) < len(axes):
        raise Error(f"axis {axis} names an axis twice")
    return axes


def _standard(op_type: str) -> Reduction:
    return lambda g, x, axes, keepdims: g.reduce(op_type, x, axes, keepdims)


def _mean(g: Builder, x: Value, axes: list[int], keepdims: bool) -> Value:
    if x.is_float:
        return g.mean(x, axes, keepdims)
    return g.sum(x, axes, keepdims) / g.cast(g.count(x, axes), x.dtype)


def _extreme(op_type: str) -> Reduction:
    def reduction(g: Builder, x: Value, axes: list[int], keepdims: bool) -> Value:
        def backward(x: Value, y: Value, dy: Value) -> list[Value]:
            y, dy = (each if keepdims else g.unsqueeze(each, axes) for each in (y, dy))
            return [g.Where(g.Equal(x, y), dy, 0)]

        if not (x.is_float and axes):
            return g.reduce(op_type, x, axes, keepdims)
        return training.custom_gradient(g, [x], lambda x: [g.reduce(op_type, x, axes, keepdims)], backward)[0]

    return reduction


def _without_nan(op_type: str, neutral: int) -> Reduction:
    return lambda g, x, axes, keepdims: g.reduce(
        op_type, g.Where(g.IsNaN(x), neutral, x) if x.is_float else x, axes, keepdims
    )


def _declare(name: str, reduction: Reduction, onnx: str, torch: str, quirk: str = "") -> None:
    def lowering(
        g: Builder, data: Value, *, axis: Ints | None = None, keepdims: bool = False, exclude: bool = False
    ) -> Value:
        axes = reduced_axes(g, data, axis or None)
        if exclude and axis:
            axes = [each for each in range(data.rank) if each not in axes]
        return at_least_1d(g, reduction(g, data, axes, keepdims))

    lowering.__doc__ = f"No axes mean all, exclude reduces the others, and one axis always remains. {quirk}"
    mxnet.op(name, onnx=onnx, torch=f"torch.{torch}")(lowering)


def _declare_numpy(names: str, reduction: Reduction, onnx: str, torch: str, quirk: str = "") -> None:
    def lowering(
        g: Builder,
        a: Value,
        *,
        axis: Ints | None = None,
        dtype: DTypeName | None = None,
        keepdims: bool = False,
        initial: None = None,
    ) -> Value:
        if dtype is None and not a.is_float and (torch == "mean" or a.dtype == DType.BOOL):
            dtype = "float32" if torch == "mean" else "int64"
            if torch in ("amax", "amin"):
                return truth(g, reduction(g, as_numbers(g, a), reduced_axes(g, a, axis), keepdims))
        # The conversion follows the sum, unless it widens.
        x = cast_if_named(g, a, dtype) if not a.is_float or dtype == "float64" else a
        axes = reduced_axes(g, a, axis)
        result, has_elements = reduction(g, x, axes, keepdims), g.count(x, axes) > 0
        if torch in ("amax", "amin"):
            result = checks.require(g, result, has_elements, "an empty axis has no extreme")
        elif torch != "sum" and has_elements is not True:
            # MXNet gives 0 for the mean of nothing, and for its product too.
            result = g.Where(has_elements, result, 0)
        return cast_if_named(g, result, dtype)

    lowering.__doc__ = quirk
    mxnet.op(*names.split(), onnx=onnx, torch=f"torch.{torch}")(lowering)


_TIES = "Every one of equal extremes gets the whole gradient."
_SHARED: list[tuple[str, str, Reduction, str, str, str]] = [
    ("sum", "_np_sum _npi_sum", _standard("ReduceSum"), "ReduceSum", "sum", ""),
    ("mean", "_npi_mean", _mean, "ReduceMean", "mean", ""),
    ("prod", "_np_prod _npi_prod", _standard("ReduceProd"), "ReduceProd", "prod", ""),
    ("max", "_np_max _npi_max", _extreme("ReduceMax"), "ReduceMax", "amax", _TIES),
    ("min", "_np_min _npi_min", _extreme("ReduceMin"), "ReduceMin", "amin", _TIES),
]
for _name, _numpy_names, _reduction, _onnx, _torch, _quirk in _SHARED:
    _declare(_name, _reduction, _onnx, _torch, _quirk)
    _declare_numpy(_numpy_names, _reduction, _onnx, _torch, _quirk)
_declare("nansum", _without_nan("ReduceSum", 0), "IsNaN, Where, ReduceSum", "nansum")
_declare("nanprod", _without_nan("ReduceProd", 1), "IsNaN, Where, ReduceProd", "prod")
_declare("_square_sum", lambda g, x, axes, keepdims: g.sum(x * x, axes, keepdims), "ReduceSumSquare", "sum")


def _any(g: Builder, flags: Value, axis: Ints | None, keepdims: bool) -> Value:
    """A sum, because a maximum of nothing is not 0."""
    return g.sum(g.cast(flags, DType.INT64), reduced_axes(g, flags, axis), keepdims) > 0


@mxnet.op("_np_any", "_npi_any", onnx="Cast, ReduceSum", torch="torch.any")
def any_(g: Builder, data: Value, *, axis: Ints | None = None, keepdims: bool = False) -> Value:
    return _any(g, truth(g, data), axis, keepdims)


@mxnet.op("_np_all", "_npi_all", onnx="Cast, ReduceSum", torch="torch.all")
def all_(g: Builder, data: Value, *, axis: Ints | None = None, keepdims: bool = False) -> Value:
    return ~_any(g, ~truth(g, data), axis, keepdims)


@mxnet.op("norm", onnx="ReduceL1, ReduceL2", torch="torch.linalg.vector_norm")
def norm(
    g: Builder,
    data: Value,
    *,
    ord: Literal[1, 2] = 2,
    axis: Ints | None = None,
    out_dtype: DTypeName | None = None,
    keepdims: bool = False,
) -> Value:
    """Several axes count as one vector, never as a matrix."""
    x = cast_if_named(g, data, out_dtype) if out_dtype == "float64" else data
    result = g.reduce(f"ReduceL{ord}", x, reduced_axes(g, data, axis or None), keepdims)
    return cast_if_named(g, at_least_1d(g, result), out_dtype)


@mxnet.op("moments", onnx="ReduceMean", torch="torch.var_mean", outputs=["mean", "var"])
def moments(g: Builder, data: Value, *, axes: Ints | None = None, keepdims: bool = False) -> list[Value]:
    """The variance is the biased one."""
    listed = reduced_axes(g, data, axes or None)
    centred = data - g.mean(data, listed, keepdims=True)
    return [at_least_1d(g, g.mean(each, listed, keepdims)) for each in (data, centred * centred)]


@mxnet.op("_np_cumsum", "_npi_cumsum", onnx="CumSum", torch="torch.cumsum")
def cumsum(g: Builder, a: Value, *, axis: int | None = None, dtype: DTypeName | None = None) -> Value:
    """With no axis the result is flat."""
    dtype = dtype or ("int64" if a.dtype == DType.BOOL else None)
    x, axis = along_or_raveled(g, cast_if_named(g, a, dtype), axis)
    # ONNX sums no bytes. Narrowing the sums wraps them as MXNet's did.
    return g.cast(g.CumSum(g.cast(x, DType.INT32) if x.dtype.itemsize == 1 else x, axis), x.dtype)


@mxnet.op("all_finite", "multi_all_finite", onnx="Abs, Less, ReduceMin", torch="torch.isfinite")
def all_finite(
    g: Builder, *data: Value, num_arrays: int | None = None, init_output: Literal[True] = True
) -> Value:
    """One float32, which is 1 or 0."""
    require_some(data, num_arrays)
    flags = [g.min(g.cast(g.Abs(each) < float("inf"), DType.FLOAT)) for each in data]
    return at_least_1d(g, g.Min(*flags))


@mxnet.op("multi_sum_sq", onnx="ReduceSumSquare", torch="torch.sum")
def multi_sum_of_squares(
    g: Builder, *data: Value, num_arrays: int | None = None, scale: float = 1.0
) -> Value:
    require_some(data, num_arrays)
    return g.stack([g.sum(g.cast(each, DType.FLOAT) ** 2) for each in data], 0) * scale**2
