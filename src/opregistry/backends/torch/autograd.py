"""A core operator's gradient: the steps that it registered, or failing those, its lowering's."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from opregistry import catalog
from opregistry.backends.torch.eager import Inputs, Kernel, kernel_named
from opregistry.core import DTYPE_CODES, OUTPUT_COUNT, OUTPUT_TYPES
from opregistry.errors import UnsupportedError

Call = Callable[[Kernel, Inputs, dict[str, Any]], list[Tensor | None]]


@dataclass(frozen=True)
class _Plan:
    # Each has a kernel, the names of its inputs and outputs, and its attributes.
    steps: list[tuple[Kernel, list[str], list[str], dict[str, Any]]]
    reads: frozenset[str]


_PLANS: dict[tuple[Any, ...], _Plan] = {}
_MOST_PLANS = 1024


def _plan(kernel: Kernel, attributes: dict[str, Any], wanted: tuple[bool, ...], output_count: int) -> _Plan:
    key = (kernel, repr(attributes), wanted, output_count)
    if (plan := _PLANS.get(key)) is None:
        # A registered gradient may name an optional input that this call left out.
        fixed_ports = sum(not port.variadic for port in kernel.inputs)
        padded = wanted + (False,) * (fixed_ports - len(wanted))
        steps = [
            (kernel_named(kernel.framework, op), inputs, outputs, bound)
            for op, inputs, outputs, bound in kernel.core.gradient_steps(attributes, padded, output_count)
        ]
        reads = (
            [name for step in steps for name in step[1]] if steps else [f"in:{i}" for i in range(len(wanted))]
        )
        if len(_PLANS) >= _MOST_PLANS:
            _PLANS.clear()
        plan = _PLANS[key] = _Plan(steps, frozenset(reads))
    return plan


def save(ctx: Any, kernel: Kernel, attributes: dict[str, Any], inputs: Inputs, outputs: Inputs) -> None:
    """Keeps in `ctx` what `gradients` will need, and no more."""
    wanted = tuple(tensor is not None and tensor.requires_grad for tensor in inputs)
    plan = _plan(kernel, attributes, wanted, len(outputs))
    named = {f"in:{index}": tensor for index, tensor in enumerate(inputs)}
    named |= {f"out:{index}": tensor for index, tensor in enumerate(outputs)}
    kept = {name: tensor for name, tensor in named.items() if name in plan.reads}
    ctx.save_for_backward(*kept.values())
    ctx.kernel, ctx.attributes, ctx.wanted, ctx.plan, ctx.kept = kernel, attributes, wanted, plan, list(kept)
    if kernel.is_open:
        ctx.input_types = {f"gin:{i}": _encoded_type(x) for i, x in enumerate(inputs) if x is not None}
    if not plan.steps:
        ctx.set_materialize_grads(False)
    elif len(outputs) > 1:
        unread = [each for index, each in enumerate(outputs) if f"gout:{index}" not in plan.reads]
        ctx.mark_non_differentiable(*(tensor for tensor in unread if tensor is not None))
        ctx.set_materialize_grads(len(outputs) - len(unread) > 1)


def gradients(ctx: Any, upstream: Inputs, call: Call) -> list[Tensor | None]:
    """One for each input, or None."""
    if all(gradient is None for gradient in upstream):
        return [None] * len(ctx.wanted)
    named = dict(zip(ctx.kept, ctx.saved_tensors, strict=True))
    if not ctx.plan.steps:
        return _through_lowering(ctx, list(named.values()), upstream)
    named |= {f"gout:{index}": gradient for index, gradient in enumerate(upstream)}
    for kernel, inputs, outputs, attributes in ctx.plan.steps:
        if kernel.is_open:
            attributes = attributes | _facts_of(outputs, getattr(ctx, "input_types", {}))
        named.update(
            zip(outputs, call(kernel, [named.get(name) for name in inputs], attributes), strict=False)
        )
        named.pop("", None)
    return [named.get(f"gin:{index}") if wanted else None for index, wanted in enumerate(ctx.wanted)]


def _encoded_type(tensor: Tensor) -> list[int]:
    return [DTYPE_CODES[str(tensor.dtype).removeprefix("torch.")], tensor.dim(), *map(int, tensor.shape)]


def _facts_of(outputs: list[str], types: dict[str, list[int]]) -> dict[str, Any]:
    """A gradient operator seldom has a shape function, but each gradient is like its input."""
    if all(name in types for name in outputs):
        return {OUTPUT_TYPES: [number for name in outputs for number in types[name]]}
    return {OUTPUT_COUNT: len(outputs)}


def _through_lowering(ctx: Any, inputs: Sequence[Tensor | None], upstream: Inputs) -> list[Tensor | None]:
    entry = catalog.find(ctx.kernel.framework, ctx.kernel.name)
    if entry is None or not entry.lowering_module:
        raise UnsupportedError(f"{ctx.kernel.qualified_name} has no gradient.")
    from opregistry.backends.torch.direct import call_lowering

    higher_order = torch.is_grad_enabled()
    with torch.enable_grad():
        # Views, so that a tensor given twice gets each of its gradients once.
        views = [None if tensor is None else tensor.view_as(tensor) for tensor in inputs]
        outputs = call_lowering(entry, views, ctx.attributes, native=False)
    pairs = [
        (output, gradient)
        for output, gradient in zip(outputs, upstream, strict=False)
        if output is not None and gradient is not None and output.requires_grad
    ]
    sources = [view for view, wanted in zip(views, ctx.wanted, strict=True) if wanted and view is not None]
    if not pairs:
        return [None] * len(inputs)
    results, seeds = zip(*pairs, strict=True)
    found = iter(torch.autograd.grad(results, sources, seeds, create_graph=higher_order, allow_unused=True))
    return [next(found) if wanted else None for wanted in ctx.wanted]
