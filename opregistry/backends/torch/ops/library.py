"""Defines torch.ops.<framework>.<name> for every core operator, from its schema."""

from __future__ import annotations

from functools import cache
from typing import Any

import torch

from opregistry.backends.torch.ops import dispatch, internals, signatures, traced
from opregistry.backends.torch.ops.kernel import Kernel, kernel_named
from opregistry.catalog import additions
from opregistry.core import all_operators


def register_all() -> None:
    """Safe to repeat, as after loading a plugin. An operator with no schema cannot be defined."""
    for core in all_operators():
        if not core.is_open:
            for name in (core.name, *core.schema.aliases):
                _define(kernel_named(core.framework, core.name), name)


additions.ON_CHANGE.append(register_all)


@cache
def _library(framework: str) -> torch.library.Library:
    return torch.library.Library(signatures.namespace(framework), "FRAGMENT")


@cache
def _define(kernel: Kernel, name: str) -> None:
    library, returns = _library(kernel.framework), signatures.returns(kernel)
    count = len(kernel.outputs)

    def run(*arguments: Any) -> Any:
        outputs = dispatch.call(kernel, *signatures.split(kernel, arguments))
        if returns == "Tensor[]":
            return [output for output in outputs if output is not None]
        return outputs[0] if count == 1 else (*outputs, *[None] * (count - len(outputs)))

    def run_into(*arguments: Any, out: Any) -> None:
        dispatch.call_into(kernel, *signatures.split(kernel, arguments), out)

    # Composite, so that one function decides on autocast, export and the lowering before a tracer looks.
    tags = [torch.Tag.pt2_compliant_tag]
    library.define(f"{name}({signatures.parameters(kernel)}) -> {returns}", tags=tags)
    library.impl(name, run, "CompositeImplicitAutograd")
    if kernel.takes_requests:
        library.define(f"{name}.out({signatures.parameters(kernel)}, *, Tensor(a!)?[] out) -> ()", tags=tags)
        library.impl(f"{name}.out", run_into, "CompositeImplicitAutograd")
    # A saved program may name the traced form before any call does.
    traced.register(kernel)
    _add_shortcut(kernel, name)


def _add_shortcut(kernel: Kernel, name: str) -> None:
    """The way through the dispatcher and back to Python takes longer than a small call itself.

    So the function that the entry in torch.ops calls first asks whether anything needs the dispatcher.
    """
    packet = getattr(getattr(torch.ops, signatures.namespace(kernel.framework)), name)
    if (dispatcher := vars(packet).get("_op")) is None:
        return
    packet._op = kernel.core.in_front_of(dispatcher)
    packet._op.__module__ = dispatcher.__module__
    # TorchScript knows an operator by that function.
    internals.register_with_torchscript(packet._op, f"{signatures.namespace(kernel.framework)}::{name}")
