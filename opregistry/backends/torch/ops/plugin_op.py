"""The one operator as which tracers keep every plugin's: with no schema, attributes travel as text."""

from __future__ import annotations

import ast
import re
from typing import Any

import torch
from torch import Tensor

from opregistry.backends.torch.ops.kernel import Inputs, Kernel, kernel_named
from opregistry.core import TRAINING, _core
from opregistry.errors import UnsupportedError

_LIBRARY = torch.library.Library("opregistry", "FRAGMENT")


def with_mode(inputs: Inputs, attributes: dict[str, Any]) -> dict[str, Any]:
    """A call that autograd records is in training mode, as in MXNet, unless it says otherwise."""
    is_recorded = torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in inputs)
    return {TRAINING: True} | attributes if is_recorded else attributes


def call(qualified_name: str, inputs: Inputs, attributes: dict[str, Any]) -> list[Tensor | None]:
    given = [tensor for tensor in inputs if tensor is not None]
    if any(tensor is None for tensor in inputs[: len(given)]):
        raise UnsupportedError(f"{qualified_name}: when traced, only its last inputs can be left out")
    return list(torch.ops.opregistry.plugin(given, qualified_name, repr(with_mode(inputs, attributes))))


def register() -> None:
    def run(inputs: list[Tensor], name: str, attributes: str) -> list[Tensor]:
        return [each for each in _kernel(name).run(inputs, _parsed(attributes)) if each is not None]

    def fake(inputs: list[Tensor], name: str, attributes: str) -> list[Tensor]:
        types = _kernel(name).infer(
            inputs, _parsed(attributes), lambda: torch.library.get_ctx().new_dynamic_size()
        )
        return [inputs[0].new_empty(each[1], dtype=each[0]) for each in types if each]

    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        _kernel(inputs[1]).core.save(ctx, _parsed(inputs[2]), inputs[0], output)

    def backward(ctx: Any, upstream: list[Tensor | None]) -> Any:
        return list(_core.backward(ctx, *upstream)), None, None

    _LIBRARY.define(
        "plugin(Tensor[] inputs, str name, str attributes) -> Tensor[]", tags=[torch.Tag.pt2_compliant_tag]
    )
    _LIBRARY.impl("plugin", run, "CompositeExplicitAutograd")
    torch.library.register_fake("opregistry::plugin", fake, lib=_LIBRARY)
    torch.library.register_autograd("opregistry::plugin", backward, setup_context=setup_context, lib=_LIBRARY)


def _kernel(qualified_name: str) -> Kernel:
    return kernel_named(*qualified_name.split("::"))


def _parsed(attributes: str) -> dict[str, Any]:
    return dict(ast.literal_eval(re.sub(r"(?<=[ \[(-])inf(?=[,\])}])", "1e999", attributes)))
