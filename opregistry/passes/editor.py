"""Small edits to a lowered graph, and tables of rules that make them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

_RESULT_TYPES = dict.fromkeys(("Equal", "Greater", "IsNaN", "Less"), ir.DataType.BOOL) | {
    "Shape": ir.DataType.INT64
}


def constant_of(value: ir.Value | None) -> np.ndarray | None:
    """None for an initializer that is an input too, since a feed may replace it."""
    if value is None or value.const_value is None or value.is_graph_input():
        return None
    return value.const_value.numpy()


def number_operand(node: ir.Node, index: int) -> np.ndarray | None:
    """One of a node's two operands, if it is one constant number that adds no axis to the other."""
    array, other = constant_of(node.inputs[index]), operand(node, 1 - index).shape
    return array if array is not None and array.size == 1 and array.ndim <= len(other or ()) else None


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


def legacy_name(node: ir.Node) -> str:
    """The name of the legacy node that this one was written for."""
    return (node.name or "").rpartition("/")[0] or node.name or ""


def made_by(value: ir.Value, *op_types: str) -> ir.Node | None:
    node = value.producer()
    return node if node is not None and not node.domain and node.op_type in op_types else None


def is_private(value: ir.Value) -> bool:
    """Whether one node alone reads it, so that a rule may change what it holds."""
    return len(value.uses()) == 1 and not value.is_graph_output()


def ints(numbers: Iterable[int]) -> np.ndarray:
    return np.array(list(numbers), np.int64)


def like(x: ir.Value, number: float) -> np.ndarray:
    assert x.dtype is not None
    return np.array(number, x.dtype.numpy())


class Editor:
    """One editor serves all the passes over a model. An operand that is not a value becomes a constant."""

    def __init__(self, model: ir.Model, may_be_empty: Iterable[ir.Value] = ()) -> None:
        self.model, self.graph = model, model.graph
        self.may_be_empty = set(may_be_empty)
        # Whether a node has lost an operand through `adjust` or `replace`.
        self.has_edited = False
        # Those of all nodes and values.
        self.names: set[str] = set()
        self.note_names()
        self._next_suffix: dict[str, int] = {}
        self._constants: dict[tuple[Any, ...], ir.Value] = {}
        self._successors: dict[ir.Value, ir.Value] = {}

    def note_names(self) -> None:
        """After nodes were added by other means than this editor's."""
        named: list[ir.Node | ir.Value] = list(self.graph.initializers.values())
        named += (value for each in (self.graph, *self.graph.subgraphs()) for value in each.inputs)
        for node in self.graph.all_nodes():
            named += [node, *node.outputs]
        self.names.update(each.name or "" for each in named)

    def unique(self, stem: str) -> str:
        name = stem
        while name in self.names:
            self._next_suffix[stem] = self._next_suffix.get(stem, 0) + 1
            name = f"{stem}_{self._next_suffix[stem]}"
        self.names.add(name)
        return name

    def constant(self, contents: Any) -> ir.Value:
        """A small constant, shared by all that ask for it."""
        array = np.asarray(contents)
        key = (array.dtype, array.shape, array.tobytes())
        if key not in self._constants or not self._constants[key].is_initializer():
            self._constants[key] = self.weight(array, "constant")
        return self._constants[key]

    def weight(self, array: np.ndarray, name: str) -> ir.Value:
        tensor = ir.Tensor(array, name=self.unique(name))
        value = ir.Value(
            name=tensor.name, type=ir.TensorType(tensor.dtype), shape=tensor.shape, const_value=tensor
        )
        self.graph.register_initializer(value)
        return value

    def before(self, node: ir.Node, op_type: str, *inputs: Any, **attributes: Any) -> ir.Value:
        """The output of a new node. It has a type, and no shape."""
        return self.several_before(node, op_type, 1, inputs, attributes)[0]

    def several_before(
        self, node: ir.Node, op_type: str, count: int, inputs: Sequence[Any], attributes: Mapping[str, Any]
    ) -> list[ir.Value]:
        assert node.graph is not None
        values = self._values(inputs)
        name = self.unique(f"{(node.name or '').rpartition('/')[0]}/{op_type}")
        outputs = [ir.Value(name=self.unique(f"{name}:{index}")) for index in range(count)]
        typical = values[-1 if op_type == "Where" else 0]
        if dtype := attributes.get("to") or _RESULT_TYPES.get(op_type) or (typical and typical.dtype):
            outputs[0].dtype = ir.DataType(dtype)
        if op_type == "TopK":
            outputs[1].dtype = ir.DataType.INT64
        typed = ir.convenience.convert_attributes(attributes)
        node.graph.insert_before(node, ir.Node("", op_type, values, typed, outputs=outputs, name=name))
        if not self.may_be_empty.isdisjoint(values) and op_type != "Shape":
            self.may_be_empty.update(outputs)
        return outputs

    def rewrite(self, node: ir.Node, op_type: str, *inputs: Any, **attributes: Any) -> None:
        """Makes the node another operator, with the same outputs."""
        node.op_type = op_type
        node.attributes.clear()
        self.adjust(node, inputs, **attributes)

    def adjust(self, node: ir.Node, inputs: Sequence[Any] | None = None, **attributes: Any) -> None:
        """Sets the node's inputs, and those attributes that are named. None removes one."""
        if inputs is not None:
            self.has_edited = True
            values = self._values(inputs)
            node.resize_inputs(len(values))
            for index, value in enumerate(values):
                node.replace_input_with(index, value)
        for name, given in attributes.items():
            node.attributes.pop(name, None)
            if given is not None:
                node.attributes.add(ir.convenience.convert_attribute(name, given))

    def take_over(self, node: ir.Node, earlier: ir.Node) -> None:
        """Makes the node what its operand's producer is, and removes that. The outputs keep their meaning."""
        assert earlier.graph is not None
        self.rewrite(node, earlier.op_type, *earlier.inputs)
        node.attributes.update(earlier.attributes)
        node.name = earlier.name
        earlier.graph.remove(earlier, safe=True)

    def replace(self, node: ir.Node, *values: ir.Value) -> None:
        """Removes a node whose outputs equal these values. An output of a graph keeps its name."""
        graph = node.graph
        assert graph is not None
        for output, value in zip(node.outputs, values, strict=False):
            if output.is_graph_output():
                producer = value.producer()
                if producer is None or producer.graph is not graph or value.is_graph_output():
                    value = self.before(node, "Identity", value)
                value.name, output.name = output.name, value.name
                value.shape, value.type = output.shape, output.type
                value.meta.update(output.meta)
            elif value.shape is None:
                value.shape = output.shape
            if output in self.may_be_empty:
                self.may_be_empty.add(value)
            output.replace_all_uses_with(value, replace_graph_outputs=True)
            self._successors[output] = value
        graph.remove(node, safe=True)
        self.has_edited = True

    def current(self, value: ir.Value) -> ir.Value:
        """What stands for a value now."""
        while value in self._successors:
            value = self._successors[value]
        return value

    def _values(self, inputs: Sequence[Any]) -> list[ir.Value | None]:
        return [
            each if each is None or isinstance(each, ir.Value) else self.constant(each) for each in inputs
        ]


Pass = Callable[[Editor], None]
Rule = Callable[[Editor, ir.Node], None]


class Rules:
    """A pass that shows each standard node, in order, to the rules for its operator."""

    def __init__(self) -> None:
        self._by_operator: dict[str, list[Rule]] = defaultdict(list)

    def on(self, *op_types: str) -> Callable[[Rule], Rule]:
        def declare(rule: Rule) -> Rule:
            for op_type in op_types:
                self._by_operator[op_type].append(rule)
            return rule

        return declare

    def __call__(self, editor: Editor) -> None:
        if self._by_operator:
            for node in list(editor.graph.all_nodes()):
                self.apply(editor, node)

    def apply(self, editor: Editor, node: ir.Node) -> None:
        op_type = node.op_type
        for rule in self._by_operator.get(op_type, ()):
            if node.graph is not None and (node.domain, node.op_type) == ("", op_type):
                rule(editor, node)
