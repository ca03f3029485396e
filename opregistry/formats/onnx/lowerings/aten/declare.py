"""Declares PyTorch functions as the ATen fallback calls them."""

from __future__ import annotations

import inspect
from collections.abc import Callable

from opregistry.errors import UnsupportedError
from opregistry.formats.onnx.lowerings.origin import cite
from opregistry.formats.onnx.promotion import result_type
from opregistry.graph import Builder, DType, Framework, Value
from opregistry.graph.lowering import Function

_aten = Framework("aten")

# For each overload of a function, its arguments in PyTorch's order.
OVERLOADS: dict[str, list[list[str]]] = {}

# They choose a kernel, a device or a memory layout.
HINTS = frozenset(
    {"allow_tf32", "benchmark", "check_errors", "copy", "cudnn_enable", "cudnn_enabled", "deterministic"}
    | {
        "device",
        "grad_factor",
        "implicit",
        "layout",
        "memory_format",
        "non_blocking",
        "path",
        "pin_memory",
        "sparse",
    }
    | {"sparse_grad", "stable", "unsafe"}
)
_DTYPES = {
    **dict(enumerate((DType.UINT8, DType.INT8, DType.INT16, DType.INT32, DType.INT64))),
    5: DType.FLOAT16,
    6: DType.FLOAT,
    7: DType.DOUBLE,
    11: DType.BOOL,
    15: DType.BFLOAT16,
}


def aten(names: str, arguments: str = "", *, onnx: str) -> Callable[[Function], Function]:
    """`arguments` is needed where PyTorch's order is not the lowering's. A bar separates overloads."""

    def declare(function: Function) -> Function:
        own = [name.removesuffix("_") for name in list(inspect.signature(function).parameters)[1:]]
        overloads = [each.split() for each in arguments.split("|")] if arguments else [own]
        listed = {name for each in overloads for name in each}
        assert listed <= {*own, *HINTS}, f"{names} would drop an argument"
        cite(function, "PyTorch's aten/src/ATen/native/native_functions.yaml")
        for name in names.split():
            OVERLOADS[name] = overloads
            _aten.op(name, onnx=onnx, torch=f"torch.ops.aten.{name}", ignore=HINTS & listed)(function)
        return function

    return declare


def dtype_of(number: int | None, default: DType) -> DType:
    """From PyTorch's ScalarType."""
    if number is not None and number not in _DTYPES:
        raise UnsupportedError(f"argument dtype is {number}, a complex or quantised type")
    return default if number is None else _DTYPES[number]


def promoted(g: Builder, *operands: Value) -> list[Value]:
    dtype = result_type(*operands)
    return [g.cast(x, dtype) for x in operands]


def floating(g: Builder, x: Value) -> Value:
    return g.cast(x, result_type(x) if x.is_float else DType.FLOAT)


def countable(g: Builder, x: Value) -> Value:
    """ONNX has no arithmetic or order of booleans."""
    return g.cast(x, DType.INT32) if x.dtype == DType.BOOL else x
