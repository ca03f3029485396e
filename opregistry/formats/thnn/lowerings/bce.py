"""BCECriterion."""

from __future__ import annotations

from typing import Annotated, TypeAlias

from opregistry.graph import AlsoSpelled, Builder, Framework, Value, training
from opregistry.recipes.operands import single_or_like

thnn = Framework("thnn")

SizeAverage: TypeAlias = Annotated[bool, AlsoSpelled("sizeAverage")]

_EPSILON = 1e-12
_ONNX, _TORCH = "Log, Mul, ReduceSum", "torch.nn.functional.binary_cross_entropy"


def _weighted(g: Builder, value: Value, weights: Value | None, target: Value) -> Value:
    """Weights broadcast to the target, unless they have as many elements: then they are read flat."""
    if weights is None:
        return value
    same_count = g.Equal(g.count(weights), g.count(target))
    own = [1] * (target.rank - weights.rank) + g.sizes(weights)[max(weights.rank - target.rank, 0) :]
    return value * g.reshape(g.widened(weights), g.Where(same_count, g.Shape(target), g.vector(own)))


def _averaged(g: Builder, value: Value, input_: Value, averages: bool) -> Value:
    return value / g.cast(g.count(input_), value.dtype) if averages else value


def _nan_unless_probability(g: Builder, x: Value, value: Value) -> Value:
    return g.Where((x >= 0) & (x <= 1), value, float("nan"))


def _loss(
    g: Builder, inputs: list[Value], averages: bool, reduce: bool, reduced_shape: list[int]
) -> list[Value]:
    def forward(input_: Value, target: Value, weights: Value | None = None) -> list[Value]:
        x, y = g.reshape(g.widened(input_), g.Shape(target)), g.widened(target)
        # THNN subtracts in double. Giving back what float rounded away keeps small inputs accurate.
        complement = 1 - x
        log_complement = g.Log(complement + _EPSILON) + ((1 - complement) - x)
        loss = _nan_unless_probability(g, x, -(y * g.Log(x + _EPSILON) + (1 - y) * log_complement))
        loss = _weighted(g, loss, weights, target)
        if reduce:
            loss = _averaged(g, g.sum(loss), input_, averages)
        return [g.cast(g.reshape(loss, reduced_shape if reduce else g.Shape(input_)), input_.dtype)]

    def backward(input_: Value, target: Value, *rest: Value) -> list[Value | None]:
        weights = rest[0] if len(rest) == 3 else None
        slope = update_grad_input(g, input_, target, rest[-1], weights, size_average=averages, reduce=reduce)
        return [slope, *[None] * (len(inputs) - 1)]

    return training.custom_gradient(g, inputs, forward, backward)


@thnn.op("binary_cross_entropy", onnx=_ONNX, torch=_TORCH)
def binary_cross_entropy(
    g: Builder,
    input_: Value,
    target: Value,
    weight: Value | None,
    *,
    size_average: SizeAverage = True,
    reduce: bool = True,
) -> list[Value]:
    """1e-12 is added under each logarithm, so a confident wrong input costs 27.63 where today's torch gives
    100. size_average divides by the number of elements, not by the weights' sum, and counts only with reduce.
    Only the input has a gradient."""
    return _loss(g, [input_, target, *([] if weight is None else [weight])], size_average, reduce, [])


@thnn.op("BCECriterion_updateOutput", onnx=_ONNX, torch=_TORCH)
def update_output(
    g: Builder,
    input_: Value,
    target: Value,
    weights: Value | None,
    *,
    size_average: SizeAverage = True,
    reduce: bool = True,
) -> list[Value]:
    """binary_cross_entropy as THNN's C function gave it: a reduced loss has the shape [1], and target and
    weights need only the input's number of elements."""
    return _loss(g, [input_, target, *([] if weights is None else [weights])], size_average, reduce, [1])


@thnn.op(
    "BCECriterion_updateGradInput", onnx="Sub, Mul, Div", torch="torch.ops.aten.binary_cross_entropy_backward"
)
def update_grad_input(
    g: Builder,
    input_: Value,
    target: Value,
    grad_output: Value,
    weights: Value | None,
    *,
    size_average: SizeAverage = True,
    reduce: bool = True,
) -> Value:
    """The divisor is (1 - x + 1e-12) * (x + 1e-12), so the gradient is finite at 0 and 1."""
    x, y = g.reshape(g.widened(input_), g.Shape(target)), g.widened(target)
    slope = _nan_unless_probability(g, x, (x - y) / ((1 - x + _EPSILON) * (x + _EPSILON)))
    gradient = _averaged(
        g, g.widened(single_or_like(g, grad_output, target)), input_, reduce and size_average
    )
    return g.cast(g.reshape(_weighted(g, slope, weights, target) * gradient, g.Shape(input_)), input_.dtype)
