"""Declares PyTorch functions as the ATen fallback calls them."""

from __future__ import annotations

import inspect
from collections.abc import Callable

from opregistry.graph import Framework
from opregistry.graph.lowering import Function

_aten = Framework("aten")

# Each function's arguments in PyTorch's order, in which tensors and attributes alternate.
ARGUMENTS: dict[str, list[str]] = {}

# They choose a kernel or a memory layout.
_HINTS = ("cudnn_enable", "cudnn_enabled", "sparse", "memory_format", "unsafe")


def aten(names: str, arguments: str = "", *, onnx: str) -> Callable[[Function], Function]:
    """`arguments` is needed where PyTorch's order is not the lowering's, or has hints in it."""

    def declare(function: Function) -> Function:
        own = [name.removesuffix("_") for name in list(inspect.signature(function).parameters)[1:]]
        for name in names.split():
            ARGUMENTS[name] = arguments.split() or own
            _aten.op(name, onnx=onnx, torch=f"torch.ops.aten.{name}", ignore=_HINTS)(function)
        return function

    return declare
