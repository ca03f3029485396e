"""Operands that legacy kernels read flat, checking only how many elements they have."""

from __future__ import annotations

from opregistry.graph import Builder, Value


def single_or_like(g: Builder, operand: Value, like: Value) -> Value:
    """An operand with one element, or with as many as `like`, in a shape that broadcasts to it."""
    if operand.rank == like.rank and operand.dims == like.dims:
        return operand
    if all(size == 1 for size in operand.shape):
        return g.reshape(operand, [])
    is_single = g.Equal(g.count(operand), 1)
    return g.reshape(operand, g.Where(is_single, g.vector([1] * like.rank), g.Shape(like)))
