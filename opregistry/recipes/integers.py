"""Integer division that cannot end the process. A processor traps on 0, and on the least integer over -1."""

from __future__ import annotations

from opregistry.graph import Builder, Value, checks


def divide(g: Builder, a: Value, b: Value) -> Value:
    """The quotient is truncated, and that of the least integer over -1 wraps round. Floats just divide."""
    if a.is_float:
        return a / b
    b = _not_zero(g, b)
    if not _may_be_minus_one(b):
        return a / b
    is_minus_one = g.cast(g.Equal(b, -1), b.dtype)
    return a / (b + is_minus_one * 2) * (1 - is_minus_one * 2)


def remainder(g: Builder, a: Value, b: Value, divisors_sign: bool = True) -> Value:
    """Of integers. Without `divisors_sign`, the result has the sign of `a`."""
    b = _not_zero(g, b)
    if _may_be_minus_one(b):
        b = b + g.cast(g.Equal(b, -1), b.dtype) * 2
    return a % b if divisors_sign else a - a / b * b


def _not_zero(g: Builder, b: Value) -> Value:
    return checks.require(g, b, ~g.Equal(b, 0), "an integer is divided by 0")


def _may_be_minus_one(b: Value) -> bool:
    return b.dtype.is_signed() and (b.const is None or bool((b.const == -1).any()))
