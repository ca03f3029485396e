"""A direct call on torch tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from opregistry.backends.torch.ops import dispatch, library, plugin_op, signatures
from opregistry.backends.torch.ops.kernel import kernel_named
from opregistry.catalog import Entry
from opregistry.core import out_argument
from opregistry.core.arrays import dense
from opregistry.errors import Error

library.register_all()


def call(entry: Entry, inputs: Sequence[Any], attributes: dict[str, Any]) -> list[Any]:
    for value in inputs:
        if value is not None and not isinstance(value, Tensor):
            inputs = _as_tensors(inputs)
            break
    if "out" not in attributes:
        return _fresh(entry, inputs, attributes)
    buffers = out_argument.take(attributes, entry.attributes)
    if not all(buffer is None or isinstance(buffer, Tensor) for buffer in buffers):
        raise Error(f"{entry.qualified_name}: `out` must hold tensors, like the inputs")
    if entry.kernel is not None and not torch.compiler.is_dynamo_compiling():
        return dispatch.call_into(kernel_named(entry.framework, entry.name), inputs, attributes, buffers)
    results = _fresh(entry, inputs, out_argument.as_writes(attributes))
    return out_argument.store(entry.qualified_name, results, buffers, attributes)


def _fresh(entry: Entry, inputs: Sequence[Any], attributes: dict[str, Any]) -> list[Any]:
    if entry.kernel is None:
        from opregistry.backends.torch.ops.lowered import call_lowering

        if entry.lacks_kernel and not torch.compiler.is_compiling():
            from opregistry.execution.size_checks import check_sizes

            check_sizes(entry, inputs, attributes)
        return call_lowering(entry, inputs, attributes)
    if torch.compiler.is_dynamo_compiling():
        return _through_torch_ops(entry, inputs, attributes)
    return dispatch.call(kernel_named(entry.framework, entry.name), inputs, attributes)


def _through_torch_ops(entry: Entry, inputs: Sequence[Any], attributes: dict[str, Any]) -> list[Any]:
    """Dynamo cannot read the core, but keeps a torch.ops call whole."""
    if entry.is_open:
        return plugin_op.call(entry.qualified_name, inputs, attributes)
    op = getattr(getattr(torch.ops, signatures.namespace(entry.framework)), entry.name)
    if entry.inputs[-1].endswith("*"):
        inputs = [*inputs[: len(entry.inputs) - 1], list(inputs[len(entry.inputs) - 1 :])]
    keywords = {name: value for name, value in attributes.items() if value is not None}
    if "req" in keywords:
        keywords["req"] = ",".join(out_argument.requests(keywords, 1))
    outputs = op(*inputs, **keywords)
    return list(outputs) if isinstance(outputs, list | tuple) else [outputs]


def _as_tensors(inputs: Sequence[Any]) -> list[Tensor | None]:
    """Arrays and lists join the tensors on their device. Python's floats take the first tensor's type."""
    first = next(value for value in inputs if isinstance(value, Tensor))

    def convert(index: int, value: Any) -> Tensor:
        tensor = torch.tensor(dense(value, f"input {index}"), device=first.device)
        adapts = not hasattr(value, "dtype") and tensor.is_floating_point() and first.is_floating_point()
        return tensor.to(first.dtype) if adapts else tensor

    return [
        value if value is None or isinstance(value, Tensor) else convert(index, value)
        for index, value in enumerate(inputs)
    ]
