"""Sorting, searching and counting."""

from __future__ import annotations

from typing import Any, Literal

from opregistry.errors import Error
from opregistry.formats.paddle.framework import op
from opregistry.formats.paddle.lowerings.reductions import along_line, axes_of
from opregistry.formats.paddle.operands import Count
from opregistry.formats.paddle.releases import Behaviour
from opregistry.graph import Builder, DType, Ints, Value, checks, training


def _arg_extremum(pir: str, program_desc: str, op_type: str) -> None:
    def lowering(
        g: Builder,
        x: Value,
        *,
        axis: int = 0,
        keepdims: bool = False,
        flatten: bool = False,
        dtype: DType | None = None,
        behaviour: Behaviour,
    ) -> Value:
        line, axis = along_line(g, x, axis, flatten)
        index = g.op(op_type, line, axis=axis, keepdims=keepdims)
        if line is not x:
            index = g.reshape(index, [1] * x.rank if keepdims and behaviour.flat_argmax_keeps_rank else [])
        return g.cast(index, dtype or DType.INT64)

    op(pir, program_desc, onnx=op_type, torch=f"torch.{pir}")(lowering)


_arg_extremum("argmax", "arg_max", "ArgMax")
_arg_extremum("argmin", "arg_min", "ArgMin")


@op("topk", "top_k_v2, top_k", onnx="TopK", torch="torch.topk", ignore=["sorted"])
def topk(g: Builder, x: Value, *, k: Count = 1, axis: int = -1, largest: bool = True) -> tuple[Value, Value]:
    if x.rank == 0:
        return x, g.const(0)
    values, index = g.ops("TopK", 2, x, g.vector([k]), axis=g.axis(x, axis), largest=largest)
    return values, index


@op("argsort", "argsort", onnx="TopK", torch="torch.sort", ignore=["stable"])
def argsort(g: Builder, x: Value, *, axis: int = -1, descending: bool = False) -> tuple[Value, Value]:
    """It gives the sorted values too. Equal values keep their order."""
    return topk(g, x, k=g.size(x, axis) if x.rank else 1, axis=axis, largest=descending)


def _picked(g: Builder, x: Value, index: Value, axis: int, keepdim: bool) -> tuple[Value, Value]:
    values = g.GatherElements(x, index, axis=axis)
    return (values, index) if keepdim else (g.squeeze(values, [axis]), g.squeeze(index, [axis]))


@op("kthvalue", "kthvalue", onnx="TopK", torch="torch.kthvalue")
def kthvalue(
    g: Builder, x: Value, *, k: int = 1, axis: int = -1, keepdim: bool = False
) -> tuple[Value, Value]:
    return _picked(g, x, g.slice(topk(g, x, k=k, axis=axis, largest=False)[1], axis, k - 1), axis, keepdim)


def _extremum_with_index(name: str, op_type: str) -> None:
    def lowering(
        g: Builder, x: Value, *, dim: int, keepdim: bool = False, flatten: bool = False
    ) -> tuple[Value, Value]:
        line, axis = along_line(g, x, dim, flatten)
        return _picked(g, line, g.op(op_type, line, axis=axis, keepdims=1), axis, keepdim)

    op(f"{name}_with_index", f"{name}_with_index", onnx=op_type, torch=f"torch.{name}")(lowering)


_extremum_with_index("max", "ArgMax")
_extremum_with_index("min", "ArgMin")


@op("mode", "mode", onnx="TopK, Equal, ArgMax", torch="torch.mode")
def mode(g: Builder, x: Value, *, axis: int = -1, keepdim: bool = False) -> tuple[Value, Value]:
    """Of equally frequent values the smallest wins, with the index of its last occurrence."""
    axis = g.axis(x, axis)
    values, order = argsort(g, x, axis=axis)
    same = g.Equal(g.unsqueeze(values, [axis + 1]), g.unsqueeze(values, [axis]))
    counts = g.sum(g.cast(same, DType.INT32), [axis + 1])
    first = g.ArgMax(counts, axis=axis, keepdims=1)
    last = first + g.cast(g.GatherElements(counts, first, axis=axis), DType.INT64) - 1
    return _picked(g, x, g.GatherElements(order, last, axis=axis), axis, keepdim)


def _median(name: str, skips_nan: bool) -> None:
    def lowering(
        g: Builder, x: Value, *, axis: Ints = (), keepdim: bool = True, mode: Literal["avg", "min"] = "avg"
    ) -> Value:
        axes = axes_of(g, x, axis)
        others = [each for each in range(x.rank) if each not in axes]
        rows = g.reshape(
            g.transpose(x, others + axes), [*(g.size(x, each) for each in others), g.count(x, axes)]
        )
        missing = g.IsNaN(rows) if x.is_float else g.full_like(rows, False, DType.BOOL)
        values = argsort(g, g.Where(missing, float("inf"), rows) if x.is_float else rows)[0]
        count = g.sum(g.cast(~missing, DType.INT64), [-1], keepdims=True)
        middle = g.GatherElements(values, g.Max(count - 1, 0) // 2, axis=-1)
        if mode == "avg":
            middle = (middle + g.GatherElements(values, count // 2, axis=-1)) / 2
        if x.is_float:
            middle = g.Where(count < (1 if skips_nan else g.size(rows, -1)), float("nan"), middle)
        middle = g.squeeze(middle, [-1])
        return g.unsqueeze(middle, axes) if keepdim else middle

    op(name, name, onnx="TopK", torch=f"torch.{name}")(lowering)


_median("median", skips_nan=False)
_median("nanmedian", skips_nan=True)


@op("searchsorted", "searchsorted", onnx="Less, ReduceSum", torch="torch.searchsorted")
def searchsorted(
    g: Builder, sorted_sequence: Value, values: Value, *, out_int32: bool = False, right: bool = False
) -> Value:
    edges = sorted_sequence if sorted_sequence.rank == 1 else g.unsqueeze(sorted_sequence, [-2])
    if edges.dtype != values.dtype:
        edges, values = g.cast(edges, DType.DOUBLE), g.cast(values, DType.DOUBLE)
    column = g.unsqueeze(values, [-1])
    return g.sum(
        g.cast(~(edges > column if right else edges >= column), DType.INT32 if out_int32 else DType.INT64),
        [-1],
    )


@op(
    "unique",
    "unique",
    onnx="Unique",
    torch="torch.unique",
    ignore=["return_index", "return_inverse", "return_counts"],
)
def unique(
    g: Builder, x: Value, *, axis: Ints = (), dtype: DType = DType.INT64, is_sorted: bool = False
) -> tuple[Any, ...]:
    """Unless is_sorted is set, the values come in the order of their first occurrence."""
    wide = x if x.is_float else g.cast(x, DType.INT64)
    if axis:  # onnxruntime ends the process on slices of no elements
        others = [each for each in range(x.rank) if each != g.axis(x, axis[0])]
        wide = checks.require(g, wide, g.count(x, others) > 0, "the slices along the axis have no elements")
    values, *rest = g.ops("Unique", 4, wide, axis=g.axis(x, axis[0]) if axis else None, sorted=is_sorted)
    return g.cast(values, x.dtype), *(g.cast(each, dtype) for each in rest)


@op("", "unique_with_counts", onnx="Unique", torch="torch.unique")
def unique_with_counts(g: Builder, x: Value, *, dtype: DType = DType.INT32) -> tuple[Value, ...]:
    values, _, inverse, counts = unique(g, x, dtype=dtype)
    return values, inverse, counts


@op(
    "unique_consecutive",
    "unique_consecutive",
    onnx="NonZero, CumSum",
    torch="torch.unique_consecutive",
    ignore=["return_inverse", "return_counts"],
)
def unique_consecutive(
    g: Builder, x: Value, *, axis: Ints = (), dtype: DType = DType.INT64
) -> tuple[Value, ...]:
    line, along = along_line(g, x, axis[0] if axis else 0, flatten=not axis)
    rows = g.flatten(g.move_axis(line, along, 0))
    changes = g.sum(g.cast(~g.Equal(g.slice(rows, 0, 1), g.slice(rows, 0, 0, -1)), DType.INT64), [1])
    is_first = g.slice(g.vector([1, g.Min(changes, 1)]), 0, 0, g.size(rows, 0))
    starts = g.squeeze(g.NonZero(is_first), [0])
    counts = g.slice(g.vector([starts, g.size(rows, 0)]), 0, 1) - starts
    dtype = dtype if dtype.is_integer() else DType.INT64
    return (
        g.Gather(line, starts, axis=along),
        g.cast(g.CumSum(is_first, g.const(0)) - 1, dtype),
        g.cast(counts, dtype),
    )


@op("bincount", "bincount", onnx="ScatterElements", torch="torch.bincount")
def bincount(g: Builder, x: Value, weights: Value | None, *, minlength: Count = 0) -> Value:
    ids = g.cast(checks.require(g, x, x >= 0, "a number to count is negative"), DType.INT64)
    amounts = g.full_like(ids, 1) if weights is None else weights
    amounts = amounts if weights is None or weights.dtype == DType.FLOAT else g.cast(amounts, DType.DOUBLE)
    bins = g.Max(g.max(g.vector([-1, ids])) + 1, minlength)
    return g.ScatterElements(g.full([bins], 0, amounts.dtype), ids, amounts, reduction="add")


@op("histogram", "histogram", onnx="ScatterElements", torch="torch.histc")
def histogram(
    g: Builder,
    input: Value,
    weight: Value | None,
    *,
    bins: int = 100,
    min: float = 0.0,
    max: float = 0.0,
    density: bool = False,
) -> Value:
    """Equal bounds stand for those of the data."""
    if bins < 1 or min > max:
        raise Error("bins must be positive, and min not above max")
    x = training.stop_gradient(g, g.reshape(input, [-1]))
    low, high = (g.min(x), g.max(x)) if min == max else (g.const(min, x.dtype), g.const(max, x.dtype))
    margin = g.cast(g.Equal(low, high), x.dtype)
    low, high = low - margin, high + margin
    ids = g.Clip(g.cast((x - low) * bins / (high - low), DType.INT64), 0, bins - 1)
    amounts = g.cast((x >= low) & (x <= high), DType.FLOAT if density or weight is not None else DType.INT64)
    if weight is not None:
        amounts = amounts * g.cast(g.reshape(weight, [-1]), DType.FLOAT)
    counts = g.ScatterElements(g.full([bins], 0, amounts.dtype), ids, amounts, reduction="add")
    return counts / (g.sum(counts) * g.cast(high - low, DType.FLOAT) / bins) if density else counts


@op("accuracy", "accuracy", onnx="Equal, ReduceSum", torch="torch.eq")
def accuracy(g: Builder, x: Value, indices: Value, label: Value) -> tuple[Value, Value, Value]:
    hits = g.max(g.cast(g.Equal(indices, g.reshape(label, [-1, 1])), DType.INT32), [1])
    correct, total = g.sum(hits), g.cast(g.size(indices, 0), DType.INT32)
    return g.cast(correct, DType.FLOAT) / g.cast(total, DType.FLOAT), correct, total
