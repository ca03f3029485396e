"""The nodes of `graph/training.py`."""

from __future__ import annotations

import math

import onnx_ir as ir

from opregistry.backends.torch.generator.operand import Operand
from opregistry.backends.torch.generator.scope import Scope, emits
from opregistry.backends.torch.generator.text import (
    call,
    per_axis,
)
from opregistry.graph import Ints
from opregistry.graph.training import DOMAIN


@emits("StopGradient", domain=DOMAIN)
def stop_gradient(s: Scope, x: Operand) -> Operand | str:
    return x if x.numbers is not None else f"{x}.detach()"


@emits("Dropout", domain=DOMAIN)
def dropout(s: Scope, x: Operand, *, ratio: float, shared_axes: Ints) -> str:
    layer = s.state.stateless_layer(s.legacy_name, call("nn.Dropout", ratio))
    if not shared_axes:
        return call(layer, x)
    sizes = [1 if axis in shared_axes else x.size(axis) for axis in range(x.rank)]
    return f"{x} * {layer}({call(f'{x}.new_ones', *sizes)})"


@emits("MaxFirstOnTies", "MinFirstOnTies", domain=DOMAIN)
def first_on_ties(s: Scope, first: Operand, second: Operand) -> str:
    is_max = s.node.op_type.startswith("Max")
    bound = "min" if is_max else "max"
    if second.is_scalar_beside(first):
        return call(f"{first}.clamp", **{bound: second.scalar_for(first)})
    if first.is_scalar_beside(second) and first.fixed() is not None:
        limit = first.scalar_for(second)
        if is_max and limit == 0:
            return f"F.relu({second})"
        return call("F.hardtanh", second, *((limit, math.inf) if is_max else (-math.inf, limit)))
    return call("first_on_ties", first, second, largest=is_max)


@emits("CustomGradient", domain=DOMAIN)
def custom_gradient(
    s: Scope, *inputs: Operand, forward: ir.Graph, backward: ir.Graph, receivers: Ints
) -> list[str]:
    outputs = [f"output{index or ''}" for index in range(len(forward.outputs))]
    arguments = [f"input{index or ''}" for index in range(len(inputs))]
    methods = []
    for role, graph, names in (
        ("forward", forward, arguments),
        ("backward", backward, [*arguments, *outputs, *(f"grad_{name}" for name in outputs)]),
    ):
        methods.append(s.state.names.new(f"{s.legacy_name}_{role}", "node"))
        s.methods.append((methods[-1], graph, names))
    value, gradient = (f"self.{name}" for name in methods)
    if guarded := _read_without_gradient(backward, len(outputs)):
        gradient = call("bind", "first_derivative", gradient, guarded)
    function = call("bind", "CustomGradient.apply", value, gradient, receivers)
    expression = call(function, *inputs)
    return s.unpack(expression, len(outputs)) if len(outputs) > 1 else [expression]


def _read_without_gradient(backward: ir.Graph, output_count: int) -> tuple[int, ...]:
    """The places of outputs whose own gradient is ignored. A second derivative through one would be wrong."""
    is_read = [bool(value.uses()) or value.is_graph_output() for value in backward.inputs]
    first = len(is_read) - 2 * output_count
    return tuple(
        place
        for place in range(first, first + output_count)
        if is_read[place] and not is_read[place + output_count]
    )


@emits("AdaptivePool", domain=DOMAIN)
def adaptive_pool(s: Scope, x: Operand, *, kind: str, output_size: Ints) -> str:
    return call(f"F.adaptive_{'max' if kind == 'max' else 'avg'}_pool{x.rank - 2}d", x, per_axis(output_size))
