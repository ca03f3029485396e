"""The form of a core operator that tracers keep: torch.ops.opregistry.<framework>_<name>.

It returns a list of the outputs that exist, since compilers handle absent ones badly.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

from opregistry.backends.torch.ops import signatures
from opregistry.backends.torch.ops.kernel import Inputs, Kernel, Type
from opregistry.core import DOMAIN_PREFIX, _core
from opregistry.errors import NoKernelError

_LIBRARY = torch.library.Library("opregistry", "FRAGMENT")
_KERNELS: dict[Any, Kernel] = {}


def call(kernel: Kernel, inputs: Inputs, attributes: dict[str, Any]) -> list[Tensor | None]:
    bound = kernel.core.bind(attributes)
    types = kernel.infer(inputs, bound)
    if kernel.device_of(inputs).type == "cuda" and not kernel.core.dtypes("cuda"):
        raise NoKernelError(f"{kernel.qualified_name} has no CUDA kernel in this build")
    if torch.onnx.is_in_onnx_export():
        return _in_places(_onnx_node(kernel, inputs, bound), types)
    return _in_places(register(kernel)(*signatures.grouped(kernel, inputs), *bound.values()), types)


@cache
def register(kernel: Kernel) -> Any:
    name = f"{signatures.namespace(kernel.framework)}_{kernel.name}"
    _LIBRARY.define(
        f"{name}({signatures.parameters(kernel)}) -> Tensor[]", tags=[torch.Tag.pt2_compliant_tag]
    )
    op = getattr(torch.ops.opregistry, name).default
    _KERNELS[op] = kernel

    def run(*arguments: Any) -> list[Tensor]:
        return [output for output in kernel.run(*signatures.split(kernel, arguments)) if output is not None]

    def fake(*arguments: Any) -> list[Tensor]:
        inputs, attributes = signatures.split(kernel, arguments)
        device, channels_last = kernel.device_of(inputs), kernel.is_channels_last(inputs)
        types = kernel.infer(inputs, attributes, lambda: torch.library.get_ctx().new_dynamic_size())
        return [
            torch.empty(
                each[1],
                dtype=each[0],
                device=device,
                memory_format=kernel.memory_format(index, len(each[1]), channels_last),
            )
            for index, each in enumerate(types)
            if each
        ]

    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        tensors, attributes = signatures.split(kernel, inputs)
        types = kernel.infer(tensors, attributes)
        ctx.produced = [each is not None for each in types]
        kernel.core.save(ctx, attributes, tensors, _in_places(output, types))

    def backward(ctx: Any, upstream: list[Tensor | None]) -> Any:
        gradients = _core.backward(ctx, *_in_places(upstream, ctx.produced))
        # Torch takes an empty list of numbers for one of tensors, and wants its like back.
        rest: list[Any] = [[] if each == [] else None for each in ctx.needs_input_grad[len(kernel.inputs) :]]
        return (*signatures.grouped(kernel, gradients), *rest)[: len(ctx.needs_input_grad)]

    def one_by_one(info: Any, axes: Any, *arguments: Any) -> tuple[list[Tensor], list[int]]:
        def pick(value: Any, axis: Any, index: int) -> Any:
            if isinstance(axis, list | tuple):
                return [pick(*pair, index) for pair in zip(value, axis, strict=True)]
            return value if axis is None else value.select(axis, index)

        results = [op(*pick(arguments, axes, index)) for index in range(info.batch_size)]
        stacked = [torch.stack(each) for each in zip(*results, strict=True)]
        return stacked, [0] * len(stacked)

    _LIBRARY.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(op, fake, lib=_LIBRARY)
    torch.library.register_autograd(op, backward, setup_context=setup_context, lib=_LIBRARY)
    torch.library.register_vmap(op, one_by_one, lib=_LIBRARY)
    return op


def waits_for_device(op: Any, arguments: Sequence[Any]) -> bool:
    """Whether this call computes on the host, or reads a size back. A plugin's operator may do anything."""
    if (kernel := _KERNELS.get(op)) is None or kernel.schema.computes_on_host:
        return True
    types = kernel.infer(*signatures.split(kernel, arguments), lambda: None)
    return any(None in each[1] for each in types if each)


def _in_places(present: Iterable[Tensor | None], places: Iterable[Type | bool | None]) -> list[Tensor | None]:
    remaining = iter(present)
    return [next(remaining) if place else None for place in places]


def _onnx_node(kernel: Kernel, inputs: Inputs, attributes: dict[str, Any]) -> list[Tensor]:
    """The node that the custom-op library runs. Defaults are left out, which ONNX would round."""
    defaults = {spec.name: spec.default for spec in kernel.schema.attributes}
    given = list(inputs)
    while given and given[-1] is None:
        given.pop()

    def unknown() -> Any:
        mode = torch._guards.detect_fake_mode(given)
        assert mode is not None and mode.shape_env is not None
        with mode.shape_env.ignore_fresh_unbacked_symbols():
            return mode.shape_env.create_unbacked_symint()

    types = kernel.infer(inputs, attributes, unknown)
    while types[-1] is None:
        types.pop()
    outputs = torch.onnx.ops.symbolic_multi_out(
        f"{DOMAIN_PREFIX}{kernel.qualified_name}",
        given,
        {name: value for name, value in attributes.items() if value != defaults[name]},
        dtypes=[each[0] if each else torch.float32 for each in types],
        shapes=[each[1] if each else [] for each in types],
        version=1,
    )
    return [output for output, each in zip(outputs, types, strict=True) if each]
