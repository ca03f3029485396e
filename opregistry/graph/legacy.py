"""What a reader yields: an SSA graph whose nodes keep their legacy names and attributes."""

from __future__ import annotations

import difflib
import gc
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import onnx
import onnx_ir as ir

from opregistry.catalog import lists
from opregistry.errors import Error
from opregistry.graph.builder import Builder
from opregistry.graph.node_writer import tensor_of
from opregistry.graph.target import Target
from opregistry.graph.training import FROZEN

# The key of a node's `meta` that holds its attributes as plain Python values, since legacy files have
# values that no ONNX attribute can hold: doubles, None, nested lists.
_ATTRIBUTES = "opregistry.attributes"
# The keys that say which of a node's inputs and outputs form lists.
_INPUT_LISTS = "opregistry.input_lists"
_OUTPUT_LISTS = "opregistry.output_lists"
# The key that holds a node's `Writer`, if it has one.
WRITER = "opregistry.writer"
# The key of a lowered output's `meta` that holds its ONNX type, where the builder could not follow it.
DECLARED_TYPE = "opregistry.declared_type"

# A key of an input's `meta`: its dtype is a default, which the files do not tell.
GUESSED_DTYPE = "opregistry.guessed_dtype"

_MANY_WEIGHTS = 1 << 20


class Writer(Protocol):
    """Lowers a node that is no plain call of a catalog operator, such as a standard node of an ONNX file."""

    def check(self, node: ir.Node, target: Target) -> None:
        """Raises what `write` would raise, whatever the inputs."""

    def write(self, g: Builder, node: ir.Node, values: dict[ir.Value, Any]) -> list[Any]: ...


@dataclass(frozen=True)
class Body:
    """An attribute that is a graph, as a lowering gets it. `body(*inputs)` lowers it and gives outputs."""

    graph: ir.Graph
    lower: Callable[[ir.Graph, Sequence[Any]], list[Any]]

    def __call__(self, *inputs: Any) -> list[Any]:
        return self.lower(self.graph, inputs)


class ValidFile(Protocol):
    """An ONNX file that needs no repair. Each call makes a new copy of it."""

    def whole_proto(self) -> onnx.ModelProto: ...
    def whole_model(self) -> ir.Model: ...


@dataclass
class LegacyGraph:
    """A node's domain is its framework. Weights are initializers.

    An input may have a dtype and a shape, which serve where no example is given. Sizes in that shape that
    are numbers are fixed.
    """

    graph: ir.Graph
    # The inputs that only loss heads read. They exist only when losses are kept.
    labels: frozenset[str] = frozenset()
    # The nodes that only prepare labels, which are left out with them.
    label_nodes: frozenset[ir.Node] = field(default=frozenset(), kw_only=True)
    # What the user should know about how the files were read.
    notes: list[str] = field(default_factory=list)
    # The framework and the file layout, in words.
    format: str = ""
    # Every file that was read, the graph's first.
    files: list[Path] = field(default_factory=list)
    # The contents of the text files beside the graph, where `files` does not lead to them: in an archive.
    side_files: dict[str, bytes] | None = field(default=None, kw_only=True)
    # In a graph read only to be described, the weights that were not found: initializers with no contents.
    missing_weights: list[str] = field(default_factory=list)
    # What was wrong with an ONNX file, and was changed.
    repairs: list[str] = field(default_factory=list)
    # The names that the file gives to free sizes, by input or output and axis.
    size_names: dict[tuple[str, int], str] = field(default_factory=dict)
    # The ONNX file itself, if it needs no change.
    original: ValidFile | None = None
    # Edits each lowered form of the graph last.
    finish: Callable[[ir.Model, Target], None] | None = None
    # What the files hold for an input, which serves when `run` is not fed one.
    defaults: dict[str, np.ndarray] = field(default_factory=dict)
    # The inputs that the files list and nothing reads. They may be fed, to no effect.
    unread_inputs: frozenset[str] = frozenset()

    def __del__(self, is_exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        """A graph is full of cycles, which would hold large weights until Python's next full collection."""
        if not is_exiting() and self._weight_count() >= _MANY_WEIGHTS:
            vars(self).clear()
            gc.collect()

    def _weight_count(self) -> int:
        stored = (value.const_value for value in self.graph.initializers.values())
        return sum(each.size for each in stored if each is not None)

    def input_names(self, losses: bool = False) -> list[str]:
        names = [value.name or "" for value in self.graph.inputs]
        return [name for name in names if name not in self.labels] + [
            name for name in names if losses and name in self.labels
        ]

    @property
    def output_names(self) -> list[str]:
        return [value.name or "" for value in self.graph.outputs]

    def cut(self, names: Sequence[str]) -> None:
        """Makes these tensors the outputs, and drops the inputs that they do not need."""
        graph, self.original = self.graph, None
        made = [output for node in graph for output in node.outputs]
        known = {value.name or "": value for value in (*graph.inputs, *graph.initializers.values(), *made)}
        for name in names:
            if name not in known:
                near = difflib.get_close_matches(name, known, n=3)
                hint = f" Did you mean {', '.join(map(repr, near))}?" if near else ""
                raise Error(f"The model has no tensor {name!r}.{hint}")
        graph.outputs[:] = [known[name] for name in names]
        read = {value for node in needed_nodes(graph) for value in values_read(node)} | set(graph.outputs)
        graph.inputs[:] = [value for value in graph.inputs if value in read]


def needed_nodes(graph: ir.Graph) -> list[ir.Node]:
    """Those that the outputs depend on, in order. A graph that lists no outputs needs all."""
    return list(reversed(_needs(graph))) if graph.outputs else list(graph)


def _needs(graph: ir.Graph) -> dict[ir.Node, list[ir.Value]]:
    """What each needed node reads, last node first. One pass gives both, or nesting would cost 2^depth."""
    needed = {value.producer() for value in graph.outputs}
    found = {}
    for node in reversed(graph):
        if node in needed or not graph.outputs:
            found[node] = values_read(node)
            needed.update(value.producer() for value in found[node])
    return found


def values_read(node: ir.Node) -> list[ir.Value]:
    """Its inputs, and whatever its subgraphs read."""
    read = [value for value in node.inputs if value is not None]
    for graph in subgraphs(node):
        read += [*graph.outputs, *(value for values in reversed(_needs(graph).values()) for value in values)]
    return read


def subgraphs(node: ir.Node) -> list[ir.Graph]:
    return [each.as_graph() for each in node.attributes.values() if each.type == ir.AttributeType.GRAPH]


def legacy_node(
    framework: str,
    op: str,
    name: str,
    inputs: Sequence[ir.Value | list[ir.Value] | None],
    attributes: Mapping[str, Any],
    outputs: Sequence[str | list[str]],
) -> ir.Node:
    """An input or output may be a list. An attribute may be an `ir.Graph`, which may read outer values."""
    graphs = [ir.AttrGraph(key, value) for key, value in attributes.items() if isinstance(value, ir.Graph)]
    results = [ir.Value(name=output) for output in lists.flat(outputs)]
    node = ir.Node(framework, op, lists.flat(inputs), graphs, outputs=results, name=name)
    node.meta[_ATTRIBUTES] = dict(attributes)
    node.meta[_INPUT_LISTS], node.meta[_OUTPUT_LISTS] = lists.lengths_of(inputs), lists.lengths_of(outputs)
    return node


def operands_of(node: ir.Node, values: Mapping[ir.Value, Any]) -> list[Any]:
    """What `values` holds for the node's inputs, with its lists restored."""
    given = [None if value is None else values[value] for value in node.inputs]
    return lists.grouped(given, node.meta.get(_INPUT_LISTS, ()))


def results_for(node: ir.Node, results: Sequence[Any]) -> list[Any]:
    """A lowering's result for each of the node's outputs, or None where it has none."""
    lengths = node.meta.get(_OUTPUT_LISTS) or (None,) * len(node.outputs)
    paired: list[Any] = []
    for length, result in zip(lengths, [*results, *[None] * len(lengths)], strict=False):
        items = lists.flat([result])
        if length and result is not None and len(items) != length:
            raise Error(f"it gives a list of {len(items)} tensors, where the graph has {length}")
        paired += (items + [None] * (length or 1))[: 1 if length is None else length]
    return paired


def attributes_of(node: ir.Node) -> dict[str, Any]:
    return dict(node.meta[_ATTRIBUTES])


def set_attribute(node: ir.Node, name: str, value: Any) -> None:
    node.meta[_ATTRIBUTES][name] = value


def weight(name: str, array: np.ndarray, trains: bool = True) -> ir.Value:
    value = ir.Value(name=name, const_value=tensor_of(array, name))
    value.meta[FROZEN] = not trains
    return value


def one_node_graph(
    framework: str, op: str, present: Sequence[bool], attributes: Mapping[str, Any]
) -> LegacyGraph:
    """A direct call. It lists no outputs, which stands for all that the operator gives."""
    inputs = [ir.Value(name=f"input{index}") if given else None for index, given in enumerate(present)]
    attributes = dict(attributes)
    node = legacy_node(
        framework, op, op, lists.grouped(inputs, attributes.pop(lists.LENGTHS, ())), attributes, []
    )
    return LegacyGraph(ir.Graph([value for value in inputs if value is not None], [], nodes=[node], name=op))
