"""Connects the core's bookkeeping of gradients to torch, and does the parts that need Python.

An operator's gradient is the steps that it registered, or failing those, its lowering's.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from opregistry import catalog
from opregistry.backends.torch.ops import internals
from opregistry.backends.torch.ops.kernel import Inputs, Kernel, kernel_of
from opregistry.core import DTYPE_CODES, OUTPUT_COUNT, OUTPUT_TYPES, _core
from opregistry.errors import UnsupportedError

Call = Callable[[Kernel, Inputs, dict[str, Any]], list[Tensor | None]]


def connect_core(call: Call) -> None:
    """`call` runs those steps of a gradient that the core cannot run by itself."""
    # The core sets these. Under other names torch would pass them over in silence.
    for name in ("to_save", "non_differentiable", "materialize_grads"):
        internals.required(torch.autograd.function.BackwardCFunction, name)

    class CoreOperator(torch.autograd.Function):
        forward = staticmethod(_core.forward)
        backward = staticmethod(_core.backward)  # type: ignore[assignment]

        @staticmethod
        def jvp(ctx: Any, *tangents: Any) -> Any:
            raise UnsupportedError("A core kernel has no forward-mode derivative.")

    # Function.apply is Python that only prepares for functorch, whose calls never come this way.
    apply = super(torch.autograd.Function, CoreOperator).apply
    _core.use_autograd(
        internals, apply, _encoded_types, partial(_step, call), _through_lowering, _without_derivative
    )


class _WithoutDerivative(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, name: str, output: Tensor, *sources: Tensor) -> Tensor:
        ctx.operator = name
        return output.view_as(output)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[None, ...]:
        # An output that only picks, as the places of maxima do, gets zeros.
        if upstream[0].any():
            raise UnsupportedError(
                f"{ctx.operator} has no second derivative: its gradient reads an output that has no gradient."
            )
        return (None,) * len(ctx.needs_input_grad)


def _without_derivative(op: _core.Operator, output: Tensor, saved: Inputs) -> Any:
    if not output.is_floating_point():
        return output
    apply: Callable[..., Tensor] = _WithoutDerivative.apply
    return apply(kernel_of(op).qualified_name, output.detach(), *saved)


def _step(
    call: Call, ctx: Any, op: _core.Operator, inputs: Inputs, outputs: list[str], attributes: dict[str, Any]
) -> list[Tensor | None]:
    if op.is_open:
        attributes = attributes | _facts_of(outputs, getattr(ctx, "input_types", {}))
    return call(kernel_of(op), inputs, attributes)


def _encoded_types(inputs: Inputs) -> dict[str, list[int]]:
    return {
        f"gin:{index}": [DTYPE_CODES[str(x.dtype).removeprefix("torch.")], x.dim(), *map(int, x.shape)]
        for index, x in enumerate(inputs)
        if x is not None
    }


def _facts_of(outputs: list[str], types: dict[str, list[int]]) -> dict[str, Any]:
    """A gradient operator seldom has a shape function, but each gradient is like its input."""
    if all(name in types for name in outputs):
        return {OUTPUT_TYPES: [number for name in outputs for number in types[name]]}
    return {OUTPUT_COUNT: len(outputs)}


def _through_lowering(
    op: _core.Operator, attributes: dict[str, Any], wanted: list[bool], inputs: Inputs, upstream: Inputs
) -> list[Tensor | None]:
    entry = catalog.find(op.framework, op.name)
    if entry is None or not entry.lowering_module:
        raise UnsupportedError(f"{op.framework}::{op.name} has no gradient.")
    from opregistry.backends.torch.ops.lowered import call_lowering

    higher_order = torch.is_grad_enabled()
    with torch.enable_grad():
        # Views, so that a tensor given twice gets each of its gradients once.
        views = [None if tensor is None else tensor.view_as(tensor) for tensor in inputs]
        outputs = call_lowering(entry, views, kernel_of(op).for_lowering(attributes), native=False)
    pairs = [
        (output, gradient)
        for output, gradient in zip(outputs, upstream, strict=False)
        if output is not None and gradient is not None and output.requires_grad
    ]
    sources = [view for view, each in zip(views, wanted, strict=True) if each and view is not None]
    if not pairs:
        return [None] * len(inputs)
    results, seeds = zip(*pairs, strict=True)
    found = iter(torch.autograd.grad(results, sources, seeds, create_graph=higher_order, allow_unused=True))
    return [next(found) if each else None for each in wanted]
