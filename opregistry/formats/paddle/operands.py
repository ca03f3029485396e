"""The types of Paddle's attributes, many of which a graph may give as tensors."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

from opregistry.errors import Error, UnsupportedError
from opregistry.graph import Builder, DType, Floats, Ints, Value

# Numbers, or 0-d values where the graph computes them. Sizes and counts are int64.
Sizes: TypeAlias = tuple[int | Value, ...]
Count: TypeAlias = int | Value
Scalar: TypeAlias = float | Value
Scalars: TypeAlias = tuple[float | Value, ...]
# A ProgramDesc stores a tolerance as text.
Tolerance: TypeAlias = float | str | Value

_DTYPE_CODES = {
    0: "bool",
    1: "int16",
    2: "int32",
    3: "int64",
    4: "float16",
    5: "float32",
    6: "float64",
    20: "uint8",
    21: "int8",
    22: "bfloat16",
    23: "complex64",
    24: "complex128",
}

# How each of those types is spelled as an attribute.
ATTRIBUTE_TYPES: dict[Any, Any] = {
    Sizes: Ints,
    Count: int,
    Scalar: float,
    Tolerance: float | str,
    Scalars: Floats,
    DType: str | int,
    DType | None: str | int | None,
}


def dtype_of(spelling: str | int | None) -> DType | None:
    """A ProgramDesc code or a PIR name. None stands for Paddle's "undefined"."""
    if spelling in (None, -1, 25, "") or str(spelling).lower().startswith("undefined"):
        return None
    name = _DTYPE_CODES.get(spelling) if isinstance(spelling, int) else spelling
    if name not in _DTYPE_CODES.values():
        raise UnsupportedError(f"the dtype {spelling!r} is not supported")
    return DType.BFLOAT16 if name == "bfloat16" else DType.from_numpy(np.dtype(name))


def from_tensors(g: Builder, name: str, given: Value | list[Value], annotation: Any) -> Any:
    """An operand, as the attribute of this type that it stands for."""
    parts = given if isinstance(given, list) else [given]
    is_vector = annotation in (Sizes, Scalars, Ints, Floats, Ints | None)
    if not is_vector or (isinstance(given, list) and g.output_count is not None):
        # Each part holds one number, even if its size is not known, as for x[i : i + 1].
        parts = [each if _is_sized(each) else g.reshape(each, []) for each in parts]
    if annotation in (Scalar, Scalars, float, Floats, Scalar | None, Tolerance):
        items = [item for part in parts for item in _elements(g, part)]
    else:
        items = [item for part in parts for item in _elements(g, g.cast(part, DType.INT64))]
    if annotation not in (Sizes, Count, Scalar, Scalars, Scalar | None, Count | None, Tolerance):
        items = [_number(g, item) for item in items]
    if is_vector:
        return tuple(items)
    if len(items) != 1:
        raise Error(f"{name} must have one element, got {given}")
    return items[0]


def _is_sized(x: Value) -> bool:
    return x.dims is not None and all(isinstance(size, int) for size in x.dims)


def _elements(g: Builder, x: Value) -> list[Any]:
    if x.const is not None:
        return list(x.const.reshape(-1).tolist())
    count = int(np.prod(g.static_shape(x)))
    if count == 1:
        return [g.reshape(x, [])]
    picked = [g.Gather(g.reshape(x, [count]), index) for index in range(count)]
    return [item if item.const is None else item.const.item() for item in picked]


def _number(g: Builder, item: Any) -> Any:
    if not isinstance(item, Value):
        return item
    return g.static_value(item).item() if item.is_float else g.static_ints(item)[0]


def exact_number(value: Any, text: str) -> Any:
    """A ProgramDesc has the value as a float32 and, in full, as text."""
    if isinstance(value, Value) or not text:
        return value
    try:
        return int(text) if text.lstrip("-").isdigit() else float(text)
    except ValueError:
        if text in ("True", "False"):
            return text == "True"
        raise Error(f"the text {text!r} must be a number") from None
