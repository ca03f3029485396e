"""A core operator's gradient: the steps that it registered, or failing those, its lowering's."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from opregistry import catalog
from opregistry.backends.torch.ops.kernel import Inputs, Kernel, kernel_named
from opregistry.core import DTYPE_CODES, OUTPUT_COUNT, OUTPUT_TYPES
from opregistry.errors import UnsupportedError

Call = Callable[[Kernel, Inputs, dict[str, Any]], list[Tensor | None]]


@dataclass(frozen=True)
class _Plan:
    """All that is the same for like calls. A small call would otherwise spend most of its time here."""

    kernel: Kernel
    wanted: tuple[bool, ...]
    # Each has a kernel, the names of its inputs and outputs, and its attributes.
    steps: list[tuple[Kernel, list[str], list[str], dict[str, Any]]]
    # What the steps read, by name and by place among the inputs followed by the outputs.
    saved: dict[str, int]
    upstream: list[str]
    results: list[str | None]
    outputs_without_gradient: list[int]


_PLANS: dict[tuple[Any, ...], _Plan] = {}
_MOST_PLANS = 1024


def _new_plan(kernel: Kernel, attributes: dict[str, Any], wanted: tuple[bool, ...], count: int) -> _Plan:
    # A registered gradient may name an optional input that this call left out.
    fixed_ports = sum(not port.variadic for port in kernel.inputs)
    padded = wanted + (False,) * (fixed_ports - len(wanted))
    steps = [
        (kernel_named(kernel.framework, op), inputs, outputs, bound)
        for op, inputs, outputs, bound in kernel.core.gradient_steps(attributes, padded, count)
    ]
    inputs = [f"in:{index}" for index in range(len(wanted))]
    reads = {name for step in steps for name in step[1]} if steps else set(inputs)
    tensors = [*inputs, *(f"out:{index}" for index in range(count))]
    upstream = [f"gout:{index}" for index in range(count)]
    return _Plan(
        kernel,
        wanted,
        steps,
        saved={name: place for place, name in enumerate(tensors) if name in reads},
        upstream=upstream,
        results=[f"gin:{index}" if each else None for index, each in enumerate(wanted)],
        outputs_without_gradient=[index for index, name in enumerate(upstream) if name not in reads],
    )


def save(ctx: Any, kernel: Kernel, attributes: dict[str, Any], inputs: Inputs, outputs: Inputs) -> None:
    """Keeps in `ctx` what `gradients` will need, and no more."""
    wanted = tuple([tensor is not None and tensor.requires_grad for tensor in inputs])
    key = kernel, repr(attributes), wanted, len(outputs)
    if (plan := _PLANS.get(key)) is None:
        if len(_PLANS) >= _MOST_PLANS:
            _PLANS.clear()
        plan = _PLANS[key] = _new_plan(kernel, attributes, wanted, len(outputs))
    tensors = *inputs, *outputs
    ctx.save_for_backward(*[tensors[place] for place in plan.saved.values()])
    ctx.plan, ctx.attributes = plan, attributes
    if kernel.is_open:
        ctx.input_types = {f"gin:{i}": _encoded_type(x) for i, x in enumerate(inputs) if x is not None}
    if not plan.steps:
        ctx.set_materialize_grads(False)
    elif len(outputs) > 1:
        unread = [outputs[index] for index in plan.outputs_without_gradient]
        ctx.mark_non_differentiable(*(tensor for tensor in unread if tensor is not None))
        ctx.set_materialize_grads(len(outputs) - len(unread) > 1)


def gradients(ctx: Any, upstream: Inputs, call: Call) -> list[Tensor | None]:
    """One for each input, or None."""
    plan: _Plan = ctx.plan
    if upstream[0] is None and all(gradient is None for gradient in upstream):
        return [None] * len(plan.wanted)
    if not plan.steps:
        return _through_lowering(plan, ctx.attributes, ctx.saved_tensors, upstream)
    named: dict[str | None, Tensor | None] = dict(zip(plan.saved, ctx.saved_tensors, strict=True))
    named.update(zip(plan.upstream, upstream, strict=False))
    for kernel, inputs, outputs, attributes in plan.steps:
        if kernel.is_open:
            attributes = attributes | _facts_of(outputs, getattr(ctx, "input_types", {}))
        named.update(zip(outputs, call(kernel, list(map(named.get, inputs)), attributes), strict=False))
        named.pop("", None)
    return list(map(named.get, plan.results))


def _encoded_type(tensor: Tensor) -> list[int]:
    return [DTYPE_CODES[str(tensor.dtype).removeprefix("torch.")], tensor.dim(), *map(int, tensor.shape)]


def _facts_of(outputs: list[str], types: dict[str, list[int]]) -> dict[str, Any]:
    """A gradient operator seldom has a shape function, but each gradient is like its input."""
    if all(name in types for name in outputs):
        return {OUTPUT_TYPES: [number for name in outputs for number in types[name]]}
    return {OUTPUT_COUNT: len(outputs)}


def _through_lowering(
    plan: _Plan, attributes: dict[str, Any], inputs: Inputs, upstream: Inputs
) -> list[Tensor | None]:
    entry = catalog.find(plan.kernel.framework, plan.kernel.name)
    if entry is None or not entry.lowering_module:
        raise UnsupportedError(f"{plan.kernel.qualified_name} has no gradient.")
    from opregistry.backends.torch.ops.lowered import call_lowering

    higher_order = torch.is_grad_enabled()
    with torch.enable_grad():
        # Views, so that a tensor given twice gets each of its gradients once.
        views = [None if tensor is None else tensor.view_as(tensor) for tensor in inputs]
        outputs = call_lowering(entry, views, attributes, native=False)
    pairs = [
        (output, gradient)
        for output, gradient in zip(outputs, upstream, strict=False)
        if output is not None and gradient is not None and output.requires_grad
    ]
    sources = [view for view, wanted in zip(views, plan.wanted, strict=True) if wanted and view is not None]
    if not pairs:
        return [None] * len(inputs)
    results, seeds = zip(*pairs, strict=True)
    found = iter(torch.autograd.grad(results, sources, seeds, create_graph=higher_order, allow_unused=True))
    return [next(found) if wanted else None for wanted in plan.wanted]
