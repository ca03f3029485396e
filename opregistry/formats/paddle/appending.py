"""A loop that only appends to a tensor array collects the new elements, and the array gets them at the end.

Carrying the array through the loop would copy all of it at each turn.
"""

from __future__ import annotations

from dataclasses import dataclass

import onnx_ir as ir

from opregistry.formats.paddle import lod
from opregistry.graph import Builder, DType, Value

_LENGTHS = ("array_length", "lod_array_length")
# For each operator that writes, which of its inputs are the array and the index.
_WRITES = {"array_write_": (0, 2), "write_to_array": (2, 1)}


@dataclass(frozen=True)
class Appended:
    """What stands for such an array during one turn."""

    length: Value
    items: tuple[Value, ...] = ()

    def with_item(self, x: Value) -> Appended:
        return Appended(self.length + 1, (*self.items, x))

    @property
    def can_be_collected(self) -> bool:
        kinds = {(item.dtype, item.rank) for item in self.items}
        return len(kinds) == 1 and all(lod.lengths_of(item) is None for item in self.items)

    def collected(self, g: Builder) -> list[Value]:
        """The turn's part of a packed array's data and of its table."""
        data = g.concat([g.reshape(item, [g.count(item)]) for item in self.items], 0)
        rows = [entry for item in self.items for entry in (g.count(item), g.Shape(item))]
        return [data, g.vector(rows, DType.INT64)]


def only_appends(body: ir.Graph, position: int) -> bool:
    """Whether a loop's body does nothing with this loop value but to append to it and ask its length."""
    array, result = body.inputs[position], body.outputs[position + 1]
    while True:
        uses = [(node, index) for node, index in array.uses() if node.op_type not in _LENGTHS]
        if any(node.graph is not body for node, _ in array.uses()):
            return False
        if array is result:
            return not uses and list(body.outputs).count(array) == 1
        if len(uses) != 1 or array.is_graph_output() or not _is_append(*uses[0]):
            return False
        array = uses[0][0].outputs[0]


def _is_append(node: ir.Node, operand: int) -> bool:
    if node.op_type not in _WRITES or operand != _WRITES[node.op_type][0] or not node.outputs:
        return False
    position = _WRITES[node.op_type][1]
    index = node.inputs[position] if position < len(node.inputs) else None
    source = None if index is None else index.producer()
    return source is not None and source.op_type in _LENGTHS and source.inputs[:1] == (node.inputs[operand],)
