"""A core schema in the language of torch.library, and its arguments in both forms."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from typing import Any

from opregistry import _core
from opregistry.backends.torch.eager import Inputs, Kernel


def namespace(framework: str) -> str:
    return framework.replace(".", "_")


def parameters(kernel: Kernel, *extra: str) -> str:
    required = max((index + 1 for index, port in enumerate(kernel.inputs) if not port.optional), default=0)
    tensors = [_tensor(port, has_default=index >= required) for index, port in enumerate(kernel.inputs)]
    keywords = [*map(_attribute, kernel.schema.attributes), *extra]
    return ", ".join(tensors + ["*"] * bool(keywords) + keywords)


def returns(kernel: Kernel) -> str:
    if any(port.variadic for port in kernel.outputs):
        return "Tensor[]"
    types = ["Tensor?" if port.optional else "Tensor" for port in kernel.outputs]
    return types[0] if len(types) == 1 else f"({', '.join(types)})"


def flat(arguments: Sequence[Any]) -> list[Any]:
    """The inputs as the core takes them, where torch has a list in a variadic port's place."""
    return (
        [*arguments[:-1], *arguments[-1]]
        if arguments and isinstance(arguments[-1], list | tuple)
        else [*arguments]
    )


def grouped(kernel: Kernel, inputs: Inputs) -> list[Any]:
    """The reverse of `flat`."""
    fixed = sum(not port.variadic for port in kernel.inputs)
    padded = [*inputs, *[None] * (fixed - len(inputs))]
    return padded if fixed == len(kernel.inputs) else [*padded[:fixed], padded[fixed:]]


def _tensor(port: _core.Port, has_default: bool) -> str:
    if port.variadic:
        return f"Tensor[] {port.name}" + "=[]" * has_default
    return f"Tensor{'?' * port.optional} {port.name}" + "=None" * has_default


def _attribute(spec: _core.AttributeSpec) -> str:
    default = spec.default
    if default is None:
        return f"{spec.type} {spec.name}"
    if isinstance(default, float) and not math.isfinite(default):
        return f"{spec.type}? {spec.name}=None"  # the language has no literal for it
    return f"{spec.type} {spec.name}={json.dumps(default) if isinstance(default, str) else default}"
