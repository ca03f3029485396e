"""Rules for elementwise operators, reductions and layers."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from opregistry.errors import UnsupportedError
from opregistry.graph import Builder, DType, Value
from opregistry.passes.static.padded import Padded, RuleTable, Step, fitted, items_of, masked, tightest, whole
from opregistry.passes.static.sizes import Count, Size, compute, either, nonzero, product, room, value_of
from opregistry.recipes.ranking import positions

RULES = RuleTable()

_ELEMENTWISE = """Abs Acos Acosh Add And Asin Asinh Atan Atanh BitShift Cast Ceil Celu Clip Cos Cosh Div Elu
Equal Erf Exp Floor Greater GreaterOrEqual HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Less
LessOrEqual Log Max Mean Min Mod Mul Neg Not Or Pow PRelu Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin
Sinh Softplus Softsign Sqrt Sub Sum Tan Tanh ThresholdedRelu Where Xor"""
# These treat each entry of their first axis by itself.
_BATCHED = """AveragePool BatchNormalization Conv ConvTranspose DepthToSpace GlobalAveragePool GlobalMaxPool
InstanceNormalization LpPool LRN MaxPool SpaceToDepth"""


def extreme(dtype: DType, highest: bool) -> Any:
    kind = dtype.numpy()
    if kind.kind in "iu":
        return np.iinfo(kind).max if highest else np.iinfo(kind).min
    return np.inf if highest else -np.inf


def common_sizes(g: Builder, shapes: Sequence[Sequence[Size]]) -> list[Size]:
    rank = max(map(len, shapes))
    aligned: list[list[Size]] = [[*[1] * (rank - len(shape)), *shape] for shape in shapes]
    return [reduce(partial(_common_size, g), column) for column in zip(*aligned, strict=True)]


def _common_size(g: Builder, a: Size, b: Size) -> Size:
    if a in (1, b) or b == 1:
        return a if b == 1 else b
    if isinstance(a, int) or isinstance(b, int):
        return a if isinstance(a, int) else b
    if ("Broadcast", a, b) not in a.results:
        a.results["Broadcast", a, b] = either(g, g.Equal(a.value, 1), b, a)
    return a.results["Broadcast", a, b]


def spread(g: Builder, x: Padded, sizes: Sequence[Size]) -> Value:
    """Ready to broadcast to these sizes. A count that is not known to equal its own may turn out to be 1."""
    value = x.value
    for axis, (own, wanted) in enumerate(zip(x.sizes, sizes[len(sizes) - value.rank :], strict=True)):
        if own not in (1, wanted):
            last = value_of(g, compute(g, "Max", compute(g, "Sub", own, 1), 0))
            value = g.Gather(value, g.Min(positions(g, room(wanted)), last), axis)
    return value


@RULES.on(*_ELEMENTWISE.split())
def _elementwise(step: Step) -> Padded:
    g, sizes = step.g, common_sizes(step.g, [x.sizes for x in step.given])
    values: list[Any] = [x and spread(g, x, sizes) for x in step.inputs]
    if step.node.op_type in ("Div", "Mod") and not values[1].is_float and values[1].const is None:
        values[1] = nonzero(g, values[1])
    return Padded(step.copy(*values)[0], sizes)


@RULES.on(*(f"Reduce{kind}" for kind in ("Sum", "Mean", "Prod", "Max", "Min", "L1", "L2", "SumSquare")))
@RULES.on("ArgMax", "ArgMin")
def _reduction(step: Step) -> Padded:
    g, x, op_type = step.g, step[0], step.node.op_type
    listed = [step.axis(0)] if op_type.startswith("Arg") else step.numbers(1) or step.setting("axes")
    if not listed and step.setting("noop_with_empty_axes"):
        return x
    axes = [g.axis(x.value, axis) for axis in listed or range(x.value.rank)]
    if step.setting("select_last_index"):
        step.require_fixed(x, axes)
    neutral = int(op_type == "ReduceProd")
    if op_type.endswith(("Max", "Min")):
        neutral = extreme(x.value.dtype, highest=op_type.endswith("Min"))
    value, keeps = masked(g, x, neutral, axes), step.setting("keepdims", 1)
    if op_type == "ReduceMean" and set(axes) & set(x.padded_axes):
        terms = compute(g, "Max", product(g, (x.sizes[axis] for axis in axes)), 1)
        result = g.sum(value, axes, keeps) / g.cast(value_of(g, terms), value.dtype)
    else:
        [result] = step.copy(value)
    sizes = [1 if axis in axes else size for axis, size in enumerate(x.sizes) if keeps or axis not in axes]
    return Padded(result, sizes)


@RULES.on("CumSum")
def _running_sum(step: Step) -> Padded:
    value = masked(step.g, step[0], 0, step.numbers(1)) if step.setting("reverse") else step[0].value
    return Padded(step.copy(value)[0], step[0].sizes)


@RULES.on("Softmax", "LogSoftmax")
def _softmax(step: Step) -> Padded:
    return Padded(step.copy(masked(step.g, step[0], -np.inf, [step.axis(-1)]))[0], step[0].sizes)


@RULES.on("LayerNormalization")
def _layer_normalization(step: Step) -> list[Padded]:
    step.require_fixed(step[0], range(axis := step.axis(-1), step[0].value.rank))
    return _with_leading_sizes(step, step.copy(), axis)


@RULES.on(*_BATCHED.split())
def _batched(step: Step) -> list[Padded]:
    if step.setting("training_mode"):
        raise UnsupportedError("it takes statistics over a batch whose size depends on the data")
    step.require_fixed(step[0], range(1, step[0].value.rank))
    return _with_leading_sizes(step, step.copy(), 1)


@RULES.on("Resize")
def _resize(step: Step) -> list[Padded]:
    g, x, target = step.g, step[0], step.optional(3)
    step.require_fixed(x, range(1, x.value.rank))
    if target is None:
        if g.static_value(step[2].value)[0] != 1:
            step.require_fixed(x, [0])
        return _with_leading_sizes(step, step.copy(), 1)
    first, *rest = items_of(g, target)
    if first != x.sizes[0] or any(isinstance(size, Count) for size in rest):
        raise UnsupportedError("the size that it resizes to depends on the data")
    region = step.optional(1)
    return _with_leading_sizes(
        step, step.copy(x.value, region and region.value, None, [room(first), *rest]), 1
    )


def _with_leading_sizes(step: Step, results: list[Value], count: int) -> list[Padded]:
    if any(x.padded_axes for x in step.given[1:]):
        raise UnsupportedError("the size of its weights depends on the data")
    return [Padded(each, [*step[0].sizes[:count], *whole(each).sizes[count:]]) for each in results]


@RULES.on("Gemm")
def _dense(step: Step) -> list[Padded]:
    step.require_fixed(step[0], [0, 1] if step.setting("transA") else [1])
    return _with_leading_sizes(step, step.copy(), 1)


@RULES.on("MatMul")
def _product(step: Step) -> Padded:
    g, a, b = step.g, step[0], step[1]
    if min(a.value.rank, b.value.rank) < 2:
        raise UnsupportedError("it multiplies by a vector, and a size depends on the data")
    batch, inner = common_sizes(g, [a.sizes[:-2], b.sizes[:-2]]), tightest([a.sizes[-1], b.sizes[-2]])
    a, b = fitted(g, a.value, [*a.sizes[:-1], inner]), fitted(g, b.value, [*b.sizes[:-2], inner, b.sizes[-1]])
    left, right = (
        spread(g, Padded(masked(g, x, 0, [axis]), x.sizes), [*batch, *x.sizes[-2:]])
        for x, axis in ((a, -1), (b, -2))
    )
    return Padded(g.MatMul(left, right), [*batch, a.sizes[-2], b.sizes[-1]])


@RULES.on("RoiAlign", "MaxRoiPool")
def _regions(step: Step) -> Padded:
    """The padding becomes empty boxes in image 0, which cost little and lie inside the map."""
    g, lists = step.g, step.given[1:]
    step.require_fixed(step[0], [1, 2, 3])
    count = tightest(x.sizes[0] for x in lists)
    boxes = [masked(g, fitted(g, x.value, [count, *x.sizes[1:]]), 0) for x in lists]
    [pooled] = step.copy(step[0].value, *boxes)
    return whole(pooled).with_size(pooled, 0, count)


@RULES.on("GridSample")
def _grid_sample(step: Step) -> Padded:
    g, x, grid = step.g, step[0], step[1]
    step.require_fixed(x, range(2, x.value.rank))
    count = tightest([x.sizes[0], grid.sizes[0]])
    x, grid = (fitted(g, each.value, [count, *each.sizes[1:]]) for each in (x, grid))
    return Padded(step.copy(x.value, masked(g, grid, 0))[0], [count, x.sizes[1], *grid.sizes[1:-1]])
