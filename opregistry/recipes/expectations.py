"""Refuses operands and attributes that do not fit an operator. A size that is free is taken to fit."""

from __future__ import annotations

import math

from opregistry.errors import Error
from opregistry.graph import Value
from opregistry.graph.value import Dim


def expect(holds: bool, message: str) -> None:
    if not holds:
        raise Error(message)


def may_equal(a: Dim | None, b: Dim | None) -> bool:
    return not (isinstance(a, int) and isinstance(b, int)) or a == b


def product(*sizes: Dim | None) -> int | None:
    known = [size for size in sizes if isinstance(size, int)]
    return math.prod(known) if len(known) == len(sizes) else None


def expect_shape(name: str, x: Value | None, *sizes: Dim | None) -> None:
    """A size of None is any. An absent operand passes."""
    if x is None or x.dims is None:
        return
    if x.rank != len(sizes) or not all(map(may_equal, x.shape, sizes)):
        wanted = ", ".join(str(size) if isinstance(size, int) else "any" for size in sizes)
        raise Error(f"{name} is {x} but must be [{wanted}]")


def expect_count(name: str, x: Value | None, count: Dim | None) -> None:
    if x is not None and x.dims is not None and not may_equal(product(*x.shape), count):
        raise Error(f"{name} is {x} but must have {count} elements")


def expect_rows(name: str, x: Value, columns: int) -> None:
    """Rows of `columns` numbers, perhaps after an image's index."""
    fits = x.rank == 2 and any(may_equal(x.shape[1], each) for each in (columns, columns + 1))
    expect(fits, f"{name} is {x} but must be a matrix with {columns} or {columns + 1} columns")
