"""Runs a core operator on the memory of torch tensors. It knows nothing of autograd or tracing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

from opregistry.backends.torch.ops import internals
from opregistry.catalog import additions
from opregistry.core import DTYPE_CODES, IS_BUILT, _core, find_operator, require_built
from opregistry.errors import Error, NoKernelError

DTYPES: dict[int, torch.dtype] = {code: getattr(torch, name) for name, code in DTYPE_CODES.items()}
_CODES = {dtype: code for code, dtype in DTYPES.items()}

_CPU = torch.device("cpu")

Inputs = Sequence[Tensor | None]
Type = tuple[torch.dtype, list[Any]]


class Kernel:
    """A core operator, with what a call needs of its schema read once."""

    def __init__(self, core: _core.Operator) -> None:
        self.core = core
        self.framework, self.name = core.framework, core.name
        self.qualified_name = f"{core.framework}::{core.name}"
        self.schema, self.is_open = core.schema, core.is_open
        self.inputs, self.outputs = self.schema.inputs, self.schema.outputs
        self.attribute_names = [spec.name for spec in self.schema.attributes]
        self.takes_requests = "req" in self.attribute_names
        self._image_inputs = [index for index, port in enumerate(self.inputs) if port.image]
        self._image_outputs = [index for index, port in enumerate(self.outputs) if port.image]

    def run(self, inputs: Inputs, attributes: dict[str, Any], out: Inputs = ()) -> list[Tensor | None]:
        """A tensor in `out` must have its output's type, and be laid out as `memory_format` says."""
        return self.core.run_on_tensors(inputs, attributes, out)

    def infer(
        self, inputs: Inputs, attributes: dict[str, Any], unknown: Callable[[], Any] = int
    ) -> list[Type | None]:
        """Checks a call and gives its output types. `unknown` makes a size that depends on the data."""
        types = [None if tensor is None else (self.code_of(tensor), tuple(tensor.shape)) for tensor in inputs]
        if self.is_open:
            types = [each and (each[0], tuple(map(int, each[1]))) for each in types]
        return [each and (DTYPES[each[0]], each[1]) for each in self.core.infer(types, attributes, unknown)]

    def is_channels_last(self, inputs: Inputs) -> bool:
        for index in self._image_inputs:
            image = inputs[index] if index < len(inputs) else None
            if (
                image is not None
                and not image.is_contiguous()
                and image.is_contiguous(memory_format=torch.channels_last)
            ):
                return True
        return False

    def memory_format(self, output: int, rank: int, channels_last: bool) -> torch.memory_format:
        is_image = channels_last and rank == 4 and output in self._image_outputs
        return torch.channels_last if is_image else torch.contiguous_format

    def device_of(self, inputs: Inputs) -> torch.device:
        found = None
        for tensor in inputs:
            if tensor is None:
                continue
            if found is None:
                found = tensor.device
            elif tensor.device != found:
                raise Error(f"{self.qualified_name}: its inputs are on both {found} and {tensor.device}")
        return found or _CPU

    def code_of(self, tensor: Tensor) -> int:
        code = _CODES.get(tensor.dtype)
        if code is None or tensor.layout is not torch.strided:
            raise Error(f"{self.qualified_name}: it takes no {tensor.layout} tensor of {tensor.dtype}")
        if tensor.is_nested:
            raise Error(f"{self.qualified_name}: it takes no nested tensor")
        return code

    def for_lowering(self, attributes: dict[str, Any]) -> dict[str, Any]:
        """The core has no None, and an empty default stands for it there."""
        unset = {spec.name for spec in self.schema.attributes if spec.default == ""}
        return {
            name: value
            for name, value in attributes.items()
            if not (name in unset and isinstance(value, str) and not value)
        }


def _refuse(core: _core.Operator, inputs: Inputs) -> None:
    """Says why the core could not take these tensors."""
    kernel = kernel_of(core)
    device = kernel.device_of(inputs)
    for tensor in inputs:
        if tensor is not None:
            kernel.code_of(tensor)
    if device != _CPU:
        raise NoKernelError(f"{kernel.qualified_name} has no kernel for {device.type}")


def _multiply(dtype: int, add: bool, *operands: tuple[Tensor, Any, Any, int]) -> None:
    """Lends torch's BLAS to a kernel."""
    a, b, out = (each[0].view(DTYPES[dtype]).as_strided(*each[1:]) for each in operands)
    if add:
        out.baddbmm_(a, b)
    else:
        torch.bmm(a, b, out=out)


def connect_core(multiply: Callable[..., None] | None = _multiply) -> None:
    exchange = internals.required(Tensor, "__dlpack_c_exchange_api__")
    _core.use_torch(internals, exchange, DTYPES, _refuse, multiply)


if IS_BUILT:
    connect_core()

_KERNELS: dict[tuple[str, str], Kernel] = {}
additions.ON_CHANGE.append(_KERNELS.clear)


def kernel_named(framework: str, name: str) -> Kernel:
    if (kernel := _KERNELS.get((framework, name))) is None:
        require_built(f"The kernel of {framework}::{name}")
        if (core := find_operator(framework, name)) is None:
            raise Error(f"The core has no operator {framework}::{name}.")
        kernel = _KERNELS[framework, name] = kernel_of(core)
    return kernel


@cache
def kernel_of(core: _core.Operator) -> Kernel:
    return Kernel(core)
