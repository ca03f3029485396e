"""Python text for values and names. All that a model file holds reaches the source through here."""

from __future__ import annotations

import keyword
import math
import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from opregistry.errors import UnsupportedError
from opregistry.graph.value import DType, dtype_name

_LONGEST_NAME = 160

_TORCH_DTYPES = frozenset(
    {"bool", "bfloat16", "float16", "float32", "float64", "complex64", "complex128"}
    | {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
)


class Quoted(str):
    """Text that is data. A plain str is code."""


def code(value: Any) -> str:
    """An expression that can stand as an operand of any operator."""
    if isinstance(value, Quoted):
        return ascii(str(value))
    if isinstance(value, list):
        return f"[{', '.join(map(code, value))}]"
    if isinstance(value, tuple):
        return f"({''.join(code(item) + ', ' for item in value)})"
    if isinstance(value, float) and not math.isfinite(value):
        return "torch.nan" if math.isnan(value) else "torch.inf" if value > 0 else "(-torch.inf)"
    text = f"{value}"
    return f"({text})" if text.startswith("-") else text


def call(function: str, /, *arguments: Any, **keywords: Any) -> str:
    """A keyword of None is left out."""
    named = [f"{name}={code(value)}" for name, value in keywords.items() if value is not None]
    return f"{function}({', '.join([*map(code, arguments), *named])})"


def unless(default: Any, value: Any) -> Any:
    """For `call`, which then leaves a default out."""
    return None if value == default else value


def per_axis(values: Iterable[Any]) -> Any:
    """One number where all axes agree, as torch's layers take it."""
    listed = tuple(values)
    return listed[0] if len(set(listed)) == 1 else listed


def shortest(number: float) -> float:
    """0.1, given the float32 that is nearest to 0.1."""
    with np.errstate(over="ignore"):
        single = np.float32(number)
    # The shortest text of the largest float32 is beyond it, which torch takes for an overflow.
    return float(str(single)) if float(single) == number and abs(number) < 3.4e38 else number


def python_numbers(array: np.ndarray) -> np.ndarray:
    """An array of Python's own bools, ints and floats."""
    flat = array.reshape(-1).tolist()
    if array.dtype == np.float32:
        flat = [shortest(number) for number in flat]
    return np.array(flat, object).reshape(array.shape)


def torch_dtype(dtype: DType) -> str:
    if (name := dtype_name(dtype)) not in _TORCH_DTYPES:
        raise UnsupportedError(f"PyTorch has no tensors of {dtype.name.lower()}")
    return f"torch.{name}"


class Names:
    """Hands out distinct identifiers."""

    def __init__(self, reserved: Iterable[str], separator: str = "_") -> None:
        self._separator = separator
        self._taken = {*reserved, *keyword.kwlist}

    def new(self, wish: str, fallback: str) -> str:
        stem = re.sub(r"[^0-9A-Za-z]+", "_", wish)[-_LONGEST_NAME:].strip("_") or fallback
        name = stem = f"{fallback}_{stem}" if stem[0].isdigit() else stem
        suffix = 0
        while name in self._taken:
            suffix += 1
            name = f"{stem}{self._separator}{suffix}"
        self._taken.add(name)
        return name
