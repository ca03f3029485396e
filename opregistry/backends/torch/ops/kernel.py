"""Runs a core operator on the memory of torch tensors. It knows nothing of autograd or tracing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from opregistry.catalog import additions
from opregistry.core import DTYPE_CODES, find_operator, require_built
from opregistry.errors import Error, NoKernelError

if TYPE_CHECKING:
    from opregistry.core import _core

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
        self._runs_on_cuda = bool(core.dtypes("cuda"))
        self._image_inputs = [index for index, port in enumerate(self.inputs) if port.image]
        self._image_outputs = [index for index, port in enumerate(self.outputs) if port.image]

    def run(self, inputs: Inputs, attributes: dict[str, Any], out: Inputs = ()) -> list[Tensor | None]:
        """A tensor in `out` must have its output's type, and be laid out as `memory_format` says."""
        if out or (plain := _plain_views(inputs)) is None:
            return self._run_in_general(inputs, attributes, out)
        views, gpu = plain
        if gpu >= 0 and not self._runs_on_cuda:
            raise NoKernelError(f"{self.qualified_name} has no kernel for cuda")
        stream = torch._C._cuda_getCurrentRawStream(gpu) if gpu >= 0 else 0
        threads = torch.get_num_threads()
        return self.core.run(views, attributes, _allocator(gpu), (), False, gpu, stream, threads, _multiply)

    def _run_in_general(self, inputs: Inputs, attributes: dict[str, Any], out: Inputs) -> list[Tensor | None]:
        device = self.device_of(inputs)
        channels_last = bool(self._image_inputs) and self.is_channels_last(inputs)
        views: list[Any] = []
        for index, tensor in enumerate(inputs):
            if tensor is None:
                views.append(None)
                continue
            if channels_last and index in self._image_inputs and tensor.dim() == 4:
                tensor = tensor.contiguous(memory_format=torch.channels_last)
            elif not tensor.is_contiguous():
                tensor = tensor.contiguous()
            views.append(
                (tensor.resolve_neg() if tensor.is_neg() else tensor, self._code(tensor), tensor.shape)
            )

        def allocate(dtype: int, shape: tuple[int, ...], index: int) -> Tensor:
            if 0 <= index < len(out) and (given := out[index]) is not None:
                return given
            if channels_last:
                layout = self.memory_format(index, len(shape), channels_last)
                return torch.empty(shape, dtype=DTYPES[dtype], device=device, memory_format=layout)
            return torch.empty(*(shape or [()]), dtype=DTYPES[dtype], device=device)

        given = tuple(index for index, tensor in enumerate(out) if tensor is not None) if out else ()
        if device == _CPU:
            gpu, stream = -1, 0
        elif device.type == "cuda" and self._runs_on_cuda:
            gpu, stream = device.index, torch._C._cuda_getCurrentRawStream(device.index)
        else:
            raise NoKernelError(f"{self.qualified_name} has no kernel for {device.type}")
        threads = torch.get_num_threads()
        return self.core.run(
            views, attributes, allocate, given, channels_last, gpu, stream, threads, _multiply
        )

    def infer(
        self, inputs: Inputs, attributes: dict[str, Any], unknown: Callable[[], Any] = int
    ) -> list[Type | None]:
        """Checks a call and gives its output types. `unknown` makes a size that depends on the data."""
        types = [None if tensor is None else (self._code(tensor), tuple(tensor.shape)) for tensor in inputs]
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

    def _code(self, tensor: Tensor) -> int:
        code = _CODES.get(tensor.dtype)
        if code is None or tensor.layout is not torch.strided:
            raise Error(f"{self.qualified_name}: it takes no {tensor.layout} tensor of {tensor.dtype}")
        return code


def _plain_views(inputs: Inputs) -> tuple[list[Any], int] | None:
    """The views and the GPU's index or -1, if the core can read all the tensors as they are.

    On tiny tensors the general route would be much of a call's time.
    """
    views: list[Any] = []
    gpu = None
    for x in inputs:
        if x is None:
            views.append(None)
            continue
        own = -1 if x.is_cpu else x.get_device() if x.is_cuda else None
        if own is None or (gpu is not None and own != gpu) or (code := _CODES.get(x.dtype)) is None:
            return None
        if x.layout is not torch.strided or not x.is_contiguous() or x.is_neg():
            return None
        gpu = own
        views.append((x, code, x.shape))
    return views, -1 if gpu is None else gpu


@cache
def _allocator(gpu: int) -> Callable[[int, tuple[int, ...], int], Tensor]:
    device = torch.device("cuda", gpu) if gpu >= 0 else _CPU
    # Torch parses sizes that are spread out faster than a tuple.
    return lambda dtype, shape, _index: torch.empty(*(shape or [()]), dtype=DTYPES[dtype], device=device)


def _multiply(dtype: int, add: bool, *operands: tuple[Tensor, Any, Any, int]) -> None:
    """Lends torch's BLAS to a kernel."""
    a, b, out = (each[0].view(DTYPES[dtype]).as_strided(*each[1:]) for each in operands)
    if add:
        out.baddbmm_(a, b)
    else:
        torch.bmm(a, b, out=out)


_KERNELS: dict[tuple[str, str], Kernel] = {}
additions.ON_CHANGE.append(_KERNELS.clear)


def kernel_named(framework: str, name: str) -> Kernel:
    if (kernel := _KERNELS.get((framework, name))) is None:
        require_built(f"The kernel of {framework}::{name}")
        if (core := find_operator(framework, name)) is None:
            raise Error(f"The core has no operator {framework}::{name}.")
        kernel = _KERNELS[framework, name] = _kernel_of(core)
    return kernel


@cache
def _kernel_of(core: _core.Operator) -> Kernel:
    return Kernel(core)
