"""Takes a core operator's call straight to its kernel, or through torch's dispatcher if anything watches."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from opregistry import catalog
from opregistry.backends.torch.ops import autograd, plugin_op, traced
from opregistry.backends.torch.ops.kernel import Inputs, Kernel
from opregistry.core import out_argument
from opregistry.errors import Error, NoKernelError

_PLAIN_TYPES = (Tensor, torch.nn.Parameter)


def call(kernel: Kernel, inputs: Inputs, attributes: dict[str, Any]) -> list[Tensor | None]:
    """The whole of an operator: autocast, autograd, and its lowering where the kernel does not apply."""
    if torch._C._is_any_autocast_enabled():
        inputs = _autocast(kernel, inputs)
    try:
        return _on_kernel(kernel, inputs, attributes)
    except NoKernelError:
        entry = catalog.find(kernel.framework, kernel.name)
        if entry is None or not entry.lowering_module:
            raise
    from opregistry.backends.torch.ops.lowered import call_lowering

    return call_lowering(entry, inputs, attributes, native=False)


def call_into(kernel: Kernel, inputs: Inputs, attributes: dict[str, Any], out: Inputs) -> list[Tensor | None]:
    """As `call`, with results written or added to the tensors of `out`."""
    if kernel.takes_requests and _can_write_directly(kernel, inputs, attributes, out):
        results = kernel.run(inputs, attributes, out)
        torch.autograd.graph.increment_version([tensor for tensor in out if tensor is not None])
        return [out[i] if result is None and i < len(out) else result for i, result in enumerate(results)]
    results = call(kernel, inputs, out_argument.as_writes(attributes))
    return out_argument.store(kernel.qualified_name, results, out, attributes)


def prepare(kernel: Kernel) -> None:
    """Registers the traced form, which a saved program may name before any call does."""
    traced.register(kernel, _on_kernel)


def _on_kernel(kernel: Kernel, inputs: Inputs, attributes: dict[str, Any]) -> list[Tensor | None]:
    if kernel.is_open:
        attributes = plugin_op.with_mode(inputs, attributes)
    if _is_watched(inputs):
        if kernel.is_open:
            return plugin_op.call(kernel.qualified_name, inputs, attributes)
        return traced.call(kernel, inputs, attributes, _on_kernel)
    if _needs_gradient(inputs):
        return list(_Function.apply(kernel, attributes, *inputs))  # type: ignore[no-untyped-call]
    return kernel.run(inputs, attributes)


plugin_op.register(_on_kernel)


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, kernel: Kernel, attributes: dict[str, Any], *inputs: Tensor | None) -> Any:
        outputs = kernel.run(inputs, attributes)
        autograd.save(ctx, kernel, attributes, inputs, outputs)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor | None) -> Any:
        return None, None, *autograd.gradients(ctx, upstream, _on_kernel)


def _is_watched(inputs: Inputs) -> bool:
    """Tracers, transforms and tensor subclasses see only what passes through the dispatcher."""
    for tensor in inputs:
        if tensor is not None and (type(tensor) not in _PLAIN_TYPES or tensor.is_meta):
            return True
    return bool(
        torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
    )


def _needs_gradient(inputs: Inputs) -> bool:
    return torch.is_grad_enabled() and torch._C._any_requires_grad(*inputs)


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
    if _is_watched(tensors) or _needs_gradient(tensors) or torch._C._is_any_autocast_enabled():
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
        if index >= len(types) or types[index] not in (None, (buffer.dtype, list(buffer.shape))):
            return False
        if not buffer.is_contiguous(memory_format=kernel.memory_format(index, buffer.dim(), channels_last)):
            return False
        if sum(other is not None and _overlap(buffer, other) for other in tensors) > 1:
            return False
    return True


def _overlap(a: Tensor, b: Tensor) -> bool:
    return a.untyped_storage().data_ptr() == b.untyped_storage().data_ptr()
