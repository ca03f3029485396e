"""Takes a core operator's call straight to its kernel, or through torch's dispatcher if anything watches."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from opregistry import catalog
from opregistry.backends.torch.ops import autograd, internals, plugin_op, traced
from opregistry.backends.torch.ops.kernel import Inputs, Kernel
from opregistry.core import IS_BUILT, _core, out_argument
from opregistry.errors import Error, NoKernelError


def call(kernel: Kernel, inputs: Inputs, attributes: dict[str, Any]) -> list[Tensor | None]:
    """The whole of an operator: autocast, autograd, and its lowering where the kernel does not apply."""
    if internals.is_autocast_on():
        inputs = _autocast(kernel, inputs)
    try:
        return _on_kernel(kernel, inputs, attributes)
    except NoKernelError:
        entry = catalog.find(kernel.framework, kernel.name)
        if entry is None or not entry.lowering_module:
            raise
    from opregistry.backends.torch.ops.lowered import call_lowering

    return call_lowering(entry, inputs, kernel.for_lowering(attributes), native=False)


def call_into(kernel: Kernel, inputs: Inputs, attributes: dict[str, Any], out: Inputs) -> list[Tensor | None]:
    """As `call`, with results written or added to the tensors of `out`."""
    if kernel.takes_requests and _can_write_directly(kernel, inputs, attributes, out):
        results = kernel.run(inputs, attributes, out)
        torch.autograd.graph.increment_version([tensor for tensor in out if tensor is not None])
        return [out[i] if result is None and i < len(out) else result for i, result in enumerate(results)]
    results = call(kernel, inputs, out_argument.as_writes(attributes))
    return out_argument.store(kernel.qualified_name, results, out, attributes)


def _on_kernel(kernel: Kernel, inputs: Inputs, attributes: dict[str, Any]) -> list[Tensor | None]:
    if kernel.is_open:
        attributes = plugin_op.with_mode(inputs, attributes)
    if _core.is_watched(inputs):
        if kernel.is_open:
            return plugin_op.call(kernel.qualified_name, inputs, attributes)
        return traced.call(kernel, inputs, attributes)
    return kernel.core.run_with_autograd(inputs, attributes)


plugin_op.register()
if IS_BUILT:
    autograd.connect_core(_on_kernel)


def _needs_derivative(inputs: Inputs) -> bool:
    if internals.dual_level() >= 0:
        return True
    return torch.is_grad_enabled() and any(each is not None and each.requires_grad for each in inputs)


def _autocast(kernel: Kernel, inputs: Inputs) -> Inputs:
    device = kernel.device_of(inputs).type
    if device not in ("cpu", "cuda") or not torch.is_autocast_enabled(device):
        return inputs
    chosen = torch.get_autocast_dtype(device) if kernel.schema.prefers_half else torch.float32

    def cast(index: int, tensor: Tensor) -> Tensor:
        if not tensor.is_floating_point() or tensor.dtype == torch.float64:
            return tensor
        has_own_types = index < len(kernel.inputs) and kernel.inputs[index].dtypes
        return tensor.to(torch.float32 if has_own_types else chosen)

    return [None if tensor is None else cast(index, tensor) for index, tensor in enumerate(inputs)]


def _can_write_directly(kernel: Kernel, inputs: Inputs, attributes: dict[str, Any], out: Inputs) -> bool:
    tensors = [*inputs, *out]
    if _core.is_watched(tensors) or _needs_derivative(tensors) or internals.is_autocast_on():
        return False
    try:
        types = kernel.infer(inputs, attributes)
        kernel.device_of(tensors)
    except Error:
        return False  # the other route says what is wrong, or takes the lowering
    channels_last = kernel.is_channels_last(inputs)
    for index, buffer in enumerate(out):
        if buffer is None:
            continue
        if buffer.is_neg() or (buffer.is_inference() and not torch.is_inference_mode_enabled()):
            return False
        if index >= len(types) or types[index] not in (None, (buffer.dtype, list(buffer.shape))):
            return False
        if not buffer.is_contiguous(memory_format=kernel.memory_format(index, buffer.dim(), channels_last)):
            return False
        if sum(other is not None and _overlap(buffer, other) for other in tensors) > 1:
            return False
    return True


def _overlap(a: Tensor, b: Tensor) -> bool:
    return a.untyped_storage().data_ptr() == b.untyped_storage().data_ptr()
