"""A tensor under construction, with all that is known of it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias

import numpy as np
import onnx_ir as ir

from opregistry.errors import UnsupportedError

DType: TypeAlias = ir.DataType

# A known size, or the name of a free one. Equal names are equal sizes.
Dim: TypeAlias = int | str

# A size to compute with: a number, or a 0-d int64 value.
Size: TypeAlias = "int | Value"


def dtype_name(dtype: DType) -> str:
    return "unknown" if dtype == DType.UNDEFINED else dtype.numpy().name


def describe(dtype: DType, dims: tuple[Any, ...] | None) -> str:
    sizes = "..." if dims is None else ", ".join(str(dim) if isinstance(dim, int) else "?" for dim in dims)
    return f"{dtype_name(dtype)}[{sizes}]"


class Writes(Protocol):
    """The builder, as a value's arithmetic needs it: each method adds nodes and gives a value."""

    def __getattr__(self, name: str) -> Callable[..., Value]: ...


@dataclass(eq=False, repr=False)
class Value:
    """Arithmetic and comparisons add nodes. `==` does not: use `g.Equal`."""

    g: Writes
    inner: ir.Value
    dtype: DType
    dims: tuple[Dim, ...] | None
    # The contents, where they are known and may be folded.
    const: np.ndarray | None = None
    # The contents of a 0-d or 1-D tensor of sizes, some of which may be free.
    items: tuple[Dim, ...] | None = None
    # The name of the weight that this is, or was folded from.
    stands_for: str = field(default="", kw_only=True)

    # Makes NumPy defer to the reflected operators below.
    __array_ufunc__ = None

    @property
    def shape(self) -> tuple[Dim, ...]:
        if self.dims is None:
            raise UnsupportedError(f"the rank of {self.inner.name} depends on the data")
        return self.dims

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_float(self) -> bool:
        return self.dtype.is_floating_point()

    def __repr__(self) -> str:
        return describe(self.dtype, self.dims)

    def __bool__(self) -> bool:
        raise TypeError("a graph value has no truth value; test `is None`, or use g.Where")

    def __neg__(self) -> Value:
        return self.g.Neg(self)

    def __invert__(self) -> Value:
        return self.g.Not(self)

    def __add__(self, other: Any) -> Value:
        return self.g.Add(self, other)

    def __radd__(self, other: Any) -> Value:
        return self.g.Add(other, self)

    def __sub__(self, other: Any) -> Value:
        return self.g.Sub(self, other)

    def __rsub__(self, other: Any) -> Value:
        return self.g.Sub(other, self)

    def __mul__(self, other: Any) -> Value:
        return self.g.Mul(self, other)

    def __rmul__(self, other: Any) -> Value:
        return self.g.Mul(other, self)

    def __truediv__(self, other: Any) -> Value:
        """ONNX's Div, which truncates integers."""
        return self.g.Div(self, other)

    def __rtruediv__(self, other: Any) -> Value:
        return self.g.Div(other, self)

    # For sizes, so that one expression serves ints and values. It truncates: keep both sides >= 0.
    __floordiv__ = __truediv__
    __rfloordiv__ = __rtruediv__

    def __mod__(self, other: Any) -> Value:
        """For integers. The result has the divisor's sign."""
        return self.g.Mod(self, other)

    def __rmod__(self, other: Any) -> Value:
        return self.g.Mod(other, self)

    def __pow__(self, other: Any) -> Value:
        return self.g.Pow(self, other if isinstance(other, Value) else self.g.const(other, self.dtype))

    def __matmul__(self, other: Any) -> Value:
        if isinstance(other, Value) and len(other.dims or ()) == 1 and len(self.dims or ()) > 1:
            # onnxruntime fuses a Transpose into a product with a vector, and then overlooks it.
            return self.g.squeeze(self.g.MatMul(self, self.g.unsqueeze(other, [1])), [-1])
        return self.g.MatMul(self, other)

    def __and__(self, other: Any) -> Value:
        return self.g.And(self, other)

    def __or__(self, other: Any) -> Value:
        return self.g.Or(self, other)

    def __lt__(self, other: Any) -> Value:
        return self.g.Less(self, other)

    def __le__(self, other: Any) -> Value:
        return self.g.LessOrEqual(self, other)

    def __gt__(self, other: Any) -> Value:
        return self.g.Greater(self, other)

    def __ge__(self, other: Any) -> Value:
        return self.g.GreaterOrEqual(self, other)
