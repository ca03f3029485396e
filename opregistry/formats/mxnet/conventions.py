"""What holds across MXNet's operators: names of dtypes, floats as indices, and no 0-d results."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

import numpy as np

from opregistry.errors import Error, UnsupportedError
from opregistry.graph import Builder, DType, Ints, Size, Value, checks

DTypeName = Literal["float32", "float64", "float16", "bfloat16", "uint8", "int8", "int32", "int64", "bool"]
Layout = Literal["NCW", "NCHW", "NCDHW", "NWC", "NHWC", "NDHWC"] | None

# In the order of the numbers that files use for them.
DTYPE_NAMES: tuple[DTypeName, ...] = (
    "float32",
    "float64",
    "float16",
    "uint8",
    "int32",
    "int8",
    "int64",
    "bool",
)


def dtype_of(name: DTypeName) -> DType:
    return DType.BFLOAT16 if name == "bfloat16" else DType.from_numpy(np.dtype(name))


def cast_if_named(g: Builder, x: Value, name: DTypeName | None) -> Value:
    return x if name is None else g.cast(x, dtype_of(name))


def at_least_1d(g: Builder, x: Value, numpy_mode: bool = False) -> Value:
    """Outside NumPy mode there are no 0-d tensors. The reader tells the few operators that heed the mode."""
    return x if x.rank or numpy_mode else g.unsqueeze(x, [0])


def raveled(g: Builder, x: Value) -> Value:
    return x if x.rank == 1 else g.reshape(x, [-1])


def along_or_raveled(g: Builder, x: Value, axis: int | None) -> tuple[Value, int]:
    """An axis of None stands for the flattened tensor."""
    return (raveled(g, x), 0) if axis is None else (x, g.axis(x, axis))


def as_indices(g: Builder, indices: Value, size: Size, mode: Literal["clip", "wrap", "raise"]) -> Value:
    """Floats are truncated. With `raise`, a negative index is an error too."""
    whole = g.cast(indices, DType.INT64)
    if mode == "clip":
        return g.Clip(whole, 0, size - 1)
    return whole % size if mode == "wrap" else checks.in_range(g, whole, size)


def positions(g: Builder, x: Value, axis: int) -> Value:
    """0, 1, 2 and so on, shaped to broadcast along this axis of x."""
    return g.along(g.Range(0, g.size(x, axis), 1), axis, x.rank)


def truth(g: Builder, x: Value) -> Value:
    return g.cast(x, DType.BOOL)


def as_numbers(g: Builder, x: Value) -> Value:
    """ONNX does not order booleans."""
    return g.cast(x, DType.INT32) if x.dtype == DType.BOOL else x


def channels_first(g: Builder, x: Value, layout: Layout) -> Value:
    return g.move_axis(x, -1, 1) if layout and layout.endswith("C") else x


def in_layout(g: Builder, x: Value, layout: Layout) -> Value:
    return g.move_axis(x, 1, -1) if layout and layout.endswith("C") else x


def per_axis(name: str, values: Ints, rank: int, default: int) -> Ints:
    """An empty tuple stands for the default on every axis."""
    if len(values) not in (0, rank):
        raise Error(f"{name} must have {rank} entries, got {values}")
    return values or (default,) * rank


def needed(value: Value | None, name: str, because: str) -> Value:
    if value is None:
        raise Error(f"input {name} is missing, and {because}")
    return value


def floats_only(x: Value) -> Value:
    """For operators that MXNet also ran on integers, where it truncated every step."""
    if not x.is_float:
        raise UnsupportedError(f"it takes floats, got {x}")
    return x


def require_rank(x: Value, *ranks: int) -> None:
    if x.rank not in ranks:
        raise Error(f"it takes {' or '.join(map(str, ranks))} axes, got {x}")


def require_some(inputs: Sequence[Value], num_args: int | None = None) -> None:
    if not inputs or num_args not in (None, len(inputs)):
        raise Error(f"it needs {num_args or 'some'} inputs, got {len(inputs)}")
