"""Small edits to a lowered graph, for the passes that prepare it for a file."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir


def constant_of(value: ir.Value | None) -> np.ndarray | None:
    return None if value is None or value.const_value is None else value.const_value.numpy()


def dims_of(value: ir.Value) -> list[int | str | None] | None:
    if value.shape is None:
        return None
    return [dim if isinstance(dim, int) else dim.value for dim in value.shape]


def operand(node: ir.Node, index: int) -> ir.Value:
    value = node.inputs[index]
    assert value is not None
    return value


def setting(node: ir.Node, name: str, default: Any = None) -> Any:
    return node.attributes[name].value if name in node.attributes else default


def made_by(value: ir.Value, *op_types: str) -> ir.Node | None:
    node = value.producer()
    return node if node is not None and not node.domain and node.op_type in op_types else None


class Editor:
    """An operand that is not a value becomes a constant."""

    def __init__(self, graph: ir.Graph) -> None:
        self.graph = graph
        self._taken = {value.name for each in (graph, *graph.subgraphs()) for value in each.inputs}
        self._taken.update(graph.initializers)
        for node in graph.all_nodes():
            self._taken.update([node.name, *(output.name for output in node.outputs)])
        self._next_suffix: dict[str, int] = {}
        self._constants: dict[tuple[Any, ...], ir.Value] = {}
        self._successors: dict[ir.Value, ir.Value] = {}

    def unique(self, stem: str) -> str:
        name = stem
        while name in self._taken:
            self._next_suffix[stem] = self._next_suffix.get(stem, 0) + 1
            name = f"{stem}_{self._next_suffix[stem]}"
        self._taken.add(name)
        return name

    def constant(self, contents: Any, name: str = "") -> ir.Value:
        """Those without a name are shared."""
        array = np.asarray(contents)
        key = (name, array.dtype, array.shape, array.tobytes())
        if key not in self._constants:
            tensor = ir.Tensor(array, name=self.unique(name or "constant"))
            value = ir.Value(
                name=tensor.name, type=ir.TensorType(tensor.dtype), shape=tensor.shape, const_value=tensor
            )
            self.graph.register_initializer(value)
            self._constants[key] = value
        return self._constants[key]

    def before(
        self, node: ir.Node, op_type: str, *inputs: Any, dtype: ir.DataType | None = None, **attributes: Any
    ) -> ir.Value:
        """The output of a new node, whose type is that of its first input unless `dtype` is given."""
        assert node.graph is not None
        values = self._values(inputs)
        name = self.unique(f"{(node.name or '').rpartition('/')[0]}/{op_type}")
        output = ir.Value(name=self.unique(f"{name}:0"))
        if known := dtype or (values[0] and values[0].dtype):
            output.dtype = known
        typed = ir.convenience.convert_attributes(attributes)
        node.graph.insert_before(node, ir.Node("", op_type, values, typed, outputs=[output], name=name))
        return output

    def rewrite(self, node: ir.Node, op_type: str, *inputs: Any, **attributes: Any) -> None:
        """Makes the node another operator, with the same outputs."""
        node.op_type = op_type
        node.attributes.clear()
        self.adjust(node, inputs, **attributes)

    def adjust(self, node: ir.Node, inputs: Sequence[Any] | None = None, **attributes: Any) -> None:
        """Sets the node's inputs, and those attributes that are named. None removes one."""
        if inputs is not None:
            values = self._values(inputs)
            node.resize_inputs(len(values))
            for index, value in enumerate(values):
                node.replace_input_with(index, value)
        for name, given in attributes.items():
            node.attributes.pop(name, None)
            if given is not None:
                node.attributes.add(ir.convenience.convert_attribute(name, given))

    def bypass(self, node: ir.Node, value: ir.Value) -> None:
        """Removes a node whose one output equals `value`. An output of a graph keeps its name."""
        [output], graph, producer = node.outputs, node.graph, value.producer()
        assert graph is not None
        if output.is_graph_output():
            if producer is None or producer.graph is not graph or value.is_graph_output():
                self.rewrite(node, "Identity", value)
                return
            value.name, output.name = output.name, value.name
            value.shape, value.type = output.shape, output.type
        output.replace_all_uses_with(value, replace_graph_outputs=True)
        self._successors[output] = value
        graph.remove(node, safe=True)

    def current(self, value: ir.Value) -> ir.Value:
        """What stands for a value now."""
        while value in self._successors:
            value = self._successors[value]
        return value

    def _values(self, inputs: Sequence[Any]) -> list[ir.Value | None]:
        return [
            each if each is None or isinstance(each, ir.Value) else self.constant(each) for each in inputs
        ]
