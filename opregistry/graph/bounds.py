"""Holds each new node to the limits on tensors, even where some of its sizes are free."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from opregistry.errors import Error
from opregistry.graph.value import Value
from opregistry.io import limits

Inputs = Sequence[Value | None]


def check_output(
    op_type: str, inputs: Inputs, attributes: Sequence[ir.Attr], sizes: Sequence[Any] | None
) -> None:
    limits.check_count(len(sizes or ()), limits.MOST_AXES, "axes")
    count = limits.elements(sizes or ())
    if sizes is None or not all(isinstance(size, int) for size in sizes):
        count = max(count, limits.elements(_least_sizes(op_type, inputs, attributes)))
    if count > sum(limits.elements(x.dims or ()) for x in inputs if x is not None):
        limits.check_elements(count)


def check_untouched(graph: ir.Graph) -> None:
    """For a graph that passes the builder by: what its nodes ask for in so many words."""
    for node in graph.all_nodes():
        if node.domain or node.op_type not in ("ConstantOfShape", "Expand", "Tile", "Pad", "Range"):
            continue
        operands = node.inputs if node.op_type in ("ConstantOfShape", "Range") else node.inputs[1:2]
        tensors = [None if value is None else ir.convenience.get_const_tensor(value) for value in operands]
        numbers = [
            number
            for tensor in tensors
            if tensor is not None and tensor.dtype != ir.DataType.STRING
            for number in tensor.numpy().reshape(-1).tolist()
        ]
        if node.op_type == "Range":
            numbers = [(numbers[1] - numbers[0]) / numbers[2]] if len(numbers) == 3 and numbers[2] else []
        elif node.op_type == "Pad":
            numbers = [max(sum(pair), 1) for pair in zip(numbers, numbers[len(numbers) // 2 :], strict=False)]
        try:
            limits.check_elements(limits.elements(numbers))
        except limits.LimitError as error:
            raise Error(f"{node.op_type}: {error} (node {node.name or node.outputs[0].name!r})") from None


def _least_sizes(op_type: str, inputs: Inputs, attributes: Sequence[ir.Attr]) -> Sequence[Any]:
    """Factors of the output's element count, for the nodes that enlarge a free size by a known amount."""
    data = inputs[0] if inputs else None
    own = [size if isinstance(size, int) else 1 for size in (data.dims or () if data is not None else ())]
    if op_type == "Tile":
        return [*own, *_numbers(inputs, 1)]
    if op_type == "Resize":
        return [*own, *_numbers(inputs, 2)] if _numbers(inputs, 2) else []
    if op_type == "Pad":
        pads = [pad if isinstance(pad, int) else 0 for pad in _numbers(inputs, 1)]
        return [max(sum(each), 0) for each in zip(own, pads, pads[len(own) :], strict=False)]
    if op_type in ("Conv", "MaxPool", "AveragePool", "LpPool"):
        given = {each.name: each.value for each in attributes}
        return [
            max(pad // max(step, 1), 1)
            for pad, step in zip(given.get("pads", ()), given.get("strides") or [1] * len(own), strict=False)
        ]
    return []


def _numbers(inputs: Inputs, index: int) -> Sequence[Any]:
    value = inputs[index] if index < len(inputs) else None
    if value is None:
        return ()
    return value.items or () if value.const is None else value.const.reshape(-1).tolist()
