"""What an emitter gets for each input of its node."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir

from opregistry.errors import UnsupportedError
from opregistry.graph.value import Dim, DType

# A Python number, or the code of one.
Number: TypeAlias = Any

# Larger tensors are not shapes, and are never taken apart into Python numbers.
MOST_NUMBERS = 64

_LARGEST_HALF = 65504


def dims_of(value: ir.Value) -> tuple[Dim, ...] | None:
    if value.shape is None:
        return None
    return tuple(
        dim if isinstance(dim, int) else dim.value or f"?{id(value)}.{axis}"
        for axis, dim in enumerate(value.shape)
    )


@dataclass(eq=False)
class Operand:
    """In an f-string it is the code of a tensor. A stored one joins the module only once it is written."""

    value: ir.Value
    render: Callable[[], str]
    # The contents, where no training changes them.
    const: np.ndarray | None = None
    # The contents as an array of `Number`, for sizes, what is computed from them, and small constants.
    numbers: np.ndarray | None = None

    def __format__(self, spec: str) -> str:
        return self.render()

    @property
    def dtype(self) -> DType:
        assert self.value.dtype is not None
        return self.value.dtype

    @property
    def is_float(self) -> bool:
        return self.dtype.is_floating_point()

    @property
    def dims(self) -> tuple[Dim, ...] | None:
        return dims_of(self.value)

    @property
    def shape(self) -> tuple[Dim, ...]:
        if (dims := self.dims) is None:
            raise UnsupportedError(f"the rank of {self.value.name} depends on the data")
        return dims

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def length(self) -> int | None:
        """The number of elements, if it is fixed."""
        if self.numbers is not None:
            return self.numbers.size
        sizes = [dim for dim in self.dims or () if isinstance(dim, int)]
        return math.prod(sizes) if self.dims is not None and len(sizes) == len(self.dims) else None

    def size(self, axis: int) -> Number:
        known = None if self.dims is None else self.dims[axis]
        return known if isinstance(known, int) else f"{self}.shape[{axis}]"

    def is_scalar_beside(self, other: Operand) -> bool:
        """Whether a Python number would broadcast against `other` as this does."""
        return self.numbers is not None and self.length == 1 and self.numbers.ndim <= len(other.dims or ())

    def scalar(self) -> Number:
        """Its one element, as a Python number."""
        return self.items()[0] if self.numbers is not None else f"{self}.item()"

    def scalar_for(self, x: Operand) -> Number:
        """The same, to be stored in `x`. torch refuses a number that overflows, as under autocast."""
        number = self.scalar()
        is_large = isinstance(number, float) and _LARGEST_HALF < abs(number) < math.inf
        return f"representable({number}, {x})" if is_large and x.dtype == DType.FLOAT else number

    def items(self) -> list[Number]:
        """Its elements, as Python numbers."""
        if self.numbers is not None:
            return list(self.numbers.reshape(-1))
        if self.length is None:
            raise UnsupportedError(f"the length of {self.value.name} depends on the data")
        return [f"{self}.item()"] if self.length == 1 else [f"{self}[{i}].item()" for i in range(self.length)]

    def listed(self) -> list[Number] | str:
        """Its elements as a list, or the code of one."""
        return self.items() if self.numbers is not None else f"{self}.tolist()"

    def fixed(self) -> list[Any] | None:
        """Its elements, if they are known now."""
        if self.numbers is None or any(isinstance(item, str) for item in self.numbers.flat):
            return None
        return self.items()
