"""Follows each size by itself through the nodes that build shapes, so that it keeps its own bounds."""

from __future__ import annotations

import math

import numpy as np

from opregistry.graph import Builder, DType
from opregistry.passes.static.padded import Padded, Step, items_of
from opregistry.passes.static.sizes import ARITHMETIC, Size, compute, product, span_of, union, value_of
from opregistry.passes.static.spans import compared

_INTEGERS = (DType.INT64, DType.INT32)
_LONGEST_SHAPE = 8
_MOVING = ("Identity", "Squeeze", "Unsqueeze", "Reshape", "Gather", "Slice", "Split")


def follow(step: Step) -> list[Padded] | None:
    """None for a node that is no arithmetic on sizes."""
    g, op_type, given = step.g, step.node.op_type, step.given
    if op_type == "Shape":
        sizes = list(step[0].sizes[step.setting("start", 0) : step.setting("end")])
        return [_of_items(g, sizes, 1, DType.INT64)]
    if op_type == "Size":
        return [_of_items(g, [product(g, step[0].sizes)], 0, DType.INT64)]
    operands = given[op_type == "Where" :]
    if not all(map(_is_short, operands)) or not any(map(_holds_a_count, operands)):
        return None
    dtype, rank = operands[0].value.dtype, max(x.value.rank for x in given)
    lists = [np.array(items_of(g, x), object) for x in operands]
    if op_type in _MOVING and all(x.value.const is not None for x in given[1:]):
        # The node itself tells where each element goes, when it is given their positions.
        moved = step.copy(g.const(np.arange(len(lists[0])).reshape(step[0].rooms), DType.INT64))
        if all(each.const is not None and each.rank <= 1 for each in moved):
            return [_of_items(g, list(lists[0][g.static_value(x).reshape(-1)]), x.rank, dtype) for x in moved]
    elif op_type == "Cast" and step.setting("to") in _INTEGERS and max(map(abs, step[0].span)) < 2**31:
        return [_of_items(g, list(lists[0]), rank, DType(step.setting("to")))]
    elif op_type == "Concat":
        return [_of_items(g, list(np.concatenate(lists)), 1, dtype)]
    elif op_type == "ReduceProd":
        return [_of_items(g, [product(g, lists[0])], rank * step.setting("keepdims", 1), dtype)]
    elif op_type in ARITHMETIC and len(lists) == 2:
        return [_of_items(g, [compute(g, op_type, *pair) for pair in np.broadcast(*lists)], rank, dtype)]
    elif op_type == "Where" and given[0].value.const is not None and rank <= 1:
        return [_of_items(g, list(np.where(given[0].value.const, *lists)), rank, dtype)]
    elif op_type.startswith(("Equal", "Less", "Greater")):
        answers = [compared(op_type, span_of(a), span_of(b)) for a, b in np.broadcast(*lists)]
        if all(low == high for low, high in answers):
            shape = [len(answers)] * rank
            return [Padded(g.const(np.reshape([low for low, _ in answers], shape), DType.BOOL), shape)]
    return None


def _is_short(x: Padded) -> bool:
    is_list = x.value.dtype in _INTEGERS and x.value.rank <= 1 and not x.padded_axes
    return is_list and math.prod(x.rooms) <= _LONGEST_SHAPE


def _holds_a_count(x: Padded) -> bool:
    return x.value.const is None and (x.items is not None or math.prod(x.rooms) == 1)


def _of_items(g: Builder, items: list[Size], rank: int, dtype: DType) -> Padded:
    values = [value_of(g, item) for item in items]
    value = g.cast(g.vector(values) if rank else values[0], dtype)
    return Padded(value, [len(items)] * rank, union(map(span_of, items or [0])), items=items)
