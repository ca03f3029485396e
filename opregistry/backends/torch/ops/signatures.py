"""A core schema in the language of torch.library, and its arguments in both forms."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from opregistry.backends.torch.ops.kernel import Inputs, Kernel

if TYPE_CHECKING:
    from opregistry.core import _core


def namespace(framework: str) -> str:
    return framework.replace(".", "_")


def parameters(kernel: Kernel) -> str:
    """Attributes may be positional: torch passes keyword-only ones on by name, and `kernel` collides."""
    required = max((index + 1 for index, port in enumerate(kernel.inputs) if not port.optional), default=0)
    tensors = [_tensor(port, has_default=index >= required) for index, port in enumerate(kernel.inputs)]
    return ", ".join([*tensors, *map(_attribute, kernel.schema.attributes)])


def returns(kernel: Kernel) -> str:
    if any(port.variadic for port in kernel.outputs):
        return "Tensor[]"
    types = ["Tensor?" if port.optional else "Tensor" for port in kernel.outputs]
    return types[0] if len(types) == 1 else f"({', '.join(types)})"


def split(kernel: Kernel, arguments: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
    """The inputs and attributes as the core takes them. Torch has a list in a variadic port's place."""
    count = len(kernel.inputs)
    inputs = list(arguments[:count])
    if inputs and isinstance(inputs[-1], (list, tuple)):
        inputs += inputs.pop()
    return inputs, dict(zip(kernel.attribute_names, arguments[count:], strict=False))


def grouped(kernel: Kernel, inputs: Inputs) -> list[Any]:
    """The inputs as torch takes them."""
    fixed = sum(not port.variadic for port in kernel.inputs)
    padded = [*inputs, *[None] * (fixed - len(inputs))]
    return padded if fixed == len(kernel.inputs) else [*padded[:fixed], padded[fixed:]]


def _tensor(port: _core.Port, has_default: bool) -> str:
    if port.variadic:
        return f"Tensor[] {port.name}" + "=[]" * has_default
    return f"Tensor{'?' * port.optional} {port.name}" + "=None" * has_default


def _attribute(spec: _core.AttributeSpec) -> str:
    default = spec.default
    # The language has no required argument after an optional one, and no literal for infinity.
    if default is None or (isinstance(default, float) and not math.isfinite(default)):
        return f"{spec.type}? {spec.name}=None"
    return f"{spec.type} {spec.name}={json.dumps(default) if isinstance(default, str) else default}"
