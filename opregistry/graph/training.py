"""Framework-free nodes that say what standard ONNX cannot: how a graph trains.

They become nodes only in a graph for PyTorch. For ONNX each function writes the standard form at once.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal

import onnx_ir as ir

from opregistry.graph.builder import Builder
from opregistry.graph.node_writer import attribute
from opregistry.graph.value import Value

DOMAIN = "opregistry"

# Keys of a stored value's `meta`. A weight is a parameter unless it is frozen.
WEIGHT = "opregistry.weight"
FROZEN = "opregistry.frozen"


def freeze(*weights: Value) -> None:
    """These weights do not train."""
    for weight in weights:
        weight.inner.meta[FROZEN] = True


def stop_gradient(g: Builder, x: Value) -> Value:
    return (
        _shaped_like(g, x, "StopGradient", [x]) if g.differentiable and x.is_float and x.const is None else x
    )


def batch_norm(
    g: Builder,
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float,
    momentum: float,
    unbiased: bool,
    frozen_statistics: bool = False,
    batch_statistics: bool = False,
) -> Value:
    """Over axis 1. Training keeps `momentum` of the old statistics, the reverse of torch's meaning.

    `unbiased` says which variance goes into the running one. `batch_statistics` normalises by the batch in
    eval() too, and needs a graph for PyTorch.
    """
    freeze(mean, variance)
    inputs = [x, scale, bias, mean, variance]
    if batch_statistics:
        assert g.differentiable
        return _shaped_like(
            g, x, "BatchStatisticsNorm", inputs, epsilon=epsilon, momentum=momentum, unbiased=unbiased
        )
    if not g.differentiable or frozen_statistics:
        return g.BatchNormalization(*inputs, epsilon=epsilon)
    return _shaped_like(g, x, "BatchNorm", inputs, epsilon=epsilon, momentum=momentum, unbiased=unbiased)


def dropout(g: Builder, x: Value, ratio: float, shared_axes: Sequence[int] = ()) -> Value:
    """The identity, except in training, where kept elements grow by 1 / (1 - ratio)."""
    if not g.differentiable or ratio == 0:
        return x
    return _shaped_like(
        g, x, "Dropout", [x], ratio=ratio, shared_axes=[g.axis(x, axis) for axis in shared_axes]
    )


def maximum(g: Builder, a: Any, b: Any, ties: Literal["first", "second"]) -> Value:
    """`ties` names the operand that gets the whole gradient where they are equal."""
    return _extremum(g, "Max", a, b, ties)


def minimum(g: Builder, a: Any, b: Any, ties: Literal["first", "second"]) -> Value:
    return _extremum(g, "Min", a, b, ties)


def _extremum(g: Builder, op_type: str, a: Any, b: Any, ties: str) -> Value:
    plain = g.op(op_type, a, b)
    if not g.differentiable or not plain.is_float or plain.const is not None:
        return plain
    operands = [g.cast(operand, plain.dtype) for operand in ((a, b) if ties == "first" else (b, a))]
    return _shaped_like(g, plain, f"{op_type}FirstOnTies", operands)


def custom_gradient(
    g: Builder,
    inputs: Sequence[Value],
    forward: Callable[..., Sequence[Value]],
    backward: Callable[..., Sequence[Value | None]],
) -> list[Value]:
    """`forward(*inputs)`, with `backward(*inputs, *outputs, *output_gradients)` as its gradient.

    `backward` returns a gradient or None for each input. Both may use only their arguments and constants.
    """
    if not g.differentiable:
        return list(forward(*inputs))
    forward_graph, outputs = g.subgraph(forward, [(value.dtype, value.dims) for value in inputs])
    receivers: list[int] = []

    def present_gradients(*arguments: Value) -> list[Value]:
        gradients = backward(*arguments)
        receivers.extend(index for index, gradient in enumerate(gradients) if gradient is not None)
        return [gradient for gradient in gradients if gradient is not None]

    arguments = [(value.dtype, value.dims) for value in (*inputs, *outputs, *outputs)]
    backward_graph, _ = g.subgraph(present_gradients, arguments)
    attributes = [
        ir.AttrGraph("forward", forward_graph),
        ir.AttrGraph("backward", backward_graph),
        attribute("receivers", receivers),
    ]
    return g.node(DOMAIN, "CustomGradient", inputs, attributes, [(out.dtype, out.dims) for out in outputs])


def _shaped_like(g: Builder, like: Value, op_type: str, inputs: Sequence[Value], **attributes: Any) -> Value:
    typed = [attribute(name, value) for name, value in attributes.items()]
    return g.node(DOMAIN, op_type, inputs, typed, [(like.dtype, like.dims)])[0]
