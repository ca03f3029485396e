"""A file's nodes in a form that repairs can edit. It is cheap to make: tensors stay in the message."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cache
from typing import Any

import onnx
from onnx import AttributeProto

from opregistry.catalog.lists import Lengths

_FIELD_TYPES = {
    "f": AttributeProto.FLOAT,
    "i": AttributeProto.INT,
    "s": AttributeProto.STRING,
    "t": AttributeProto.TENSOR,
    "g": AttributeProto.GRAPH,
    "floats": AttributeProto.FLOATS,
    "ints": AttributeProto.INTS,
    "strings": AttributeProto.STRINGS,
    "tensors": AttributeProto.TENSORS,
    "graphs": AttributeProto.GRAPHS,
}


class Kind(Enum):
    STANDARD = auto()
    # An operator of the catalog. The node's domain is its framework.
    OPERATOR = auto()
    ATEN = auto()
    # onnxruntime knows it, so it is copied as it is.
    FOREIGN = auto()
    UNKNOWN = auto()


@dataclass(eq=False)
class FileNode:
    domain: str
    op_type: str
    name: str
    # "" is a slot that is left out.
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any] = field(default_factory=dict)
    # The version of its domain whose meaning it has.
    opset: int = 1
    kind: Kind = Kind.UNKNOWN
    # What keeps it from running, whatever the target.
    blocker: str = ""
    # Why it may have another meaning. It is refused if that would change its result.
    doubt: str = ""
    # Its exporter stored a Python number as int64 or float64, and meant it in the other operand's type.
    scalars_adapt: bool = False
    # The operands of an ATen node that are no tensors, such as strings, by their position.
    literals: dict[int, Any] = field(default_factory=dict)
    # The attributes as the file has them.
    stored: Mapping[str, AttributeProto] = field(default_factory=dict)
    # Which of the inputs and outputs form lists.
    input_lists: Lengths = ()
    output_lists: Lengths = ()

    def __str__(self) -> str:
        return f"{self.domain}::{self.op_type}" if self.domain else self.op_type

    @property
    def graphs(self) -> list[FileGraph]:
        return [value for value in self.attributes.values() if isinstance(value, FileGraph)]


@dataclass(eq=False)
class FileGraph:
    proto: onnx.GraphProto
    nodes: list[FileNode]

    def graphs(self) -> Iterator[FileGraph]:
        """This one and all inside it."""
        yield self
        for node in self.nodes:
            for inner in node.graphs:
                yield from inner.graphs()

    def all_nodes(self) -> list[FileNode]:
        return [node for graph in self.graphs() for node in graph.nodes]


class Report:
    """The repairs that were made, each told once."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._bindings: set[str] = set()
        self._tolerated: set[str] = set()

    @property
    def has_only_bindings(self) -> bool:
        return self._counts.keys() == self._bindings | self._tolerated

    @property
    def is_tolerated(self) -> bool:
        """Whether onnxruntime runs the file rightly without these repairs."""
        return self._counts.keys() == self._tolerated

    def of_binding(self, node: FileNode, operator: str, tolerated: bool = False) -> None:
        (self._tolerated if tolerated else self._bindings).add(f"{node}: runs as {operator}")
        self.of_node(node, f"runs as {operator}")

    def of_file(self, text: str, tolerated: bool = False) -> None:
        self._counts[text] += 0
        if tolerated:
            self._tolerated.add(text)

    def of_node(self, node: FileNode, text: str) -> None:
        self._counts[f"{node}: {text}"] += 1

    def lines(self) -> list[str]:
        return [
            f"{text} ({count} node{'s' * (count > 1)})." if count else f"{text}."
            for text, count in self._counts.items()
        ]


def pytorch_version(model: onnx.ModelProto) -> tuple[int, ...] | None:
    """None if the file does not say that PyTorch wrote it."""
    found = re.match(r"(\d{1,3})\.(\d{1,3})", model.producer_version)
    return tuple(map(int, found.groups())) if found and model.producer_name == "pytorch" else None


def domain_of(entry: onnx.NodeProto | onnx.OperatorSetIdProto) -> str:
    return "" if entry.domain == "ai.onnx" else entry.domain


@cache
def schema_at(op_type: str, opset: int, domain: str = "") -> onnx.defs.OpSchema | None:
    try:
        return onnx.defs.get_schema(op_type, opset, domain)
    except (onnx.defs.SchemaError, TypeError):
        return None


def read_graph(proto: onnx.GraphProto, opsets: Mapping[str, int], report: Report) -> FileGraph:
    nodes = []
    for each in proto.node:
        domain = domain_of(each)
        name = each.name or next(filter(None, each.output), each.op_type)
        node = FileNode(domain, each.op_type, name, list(each.input), list(each.output))
        node.opset = opsets.get(domain, 1)
        node.stored = {attribute.name: _typed(attribute, report) for attribute in each.attribute}
        node.attributes = {key: _value(stored, opsets, report) for key, stored in node.stored.items()}
        nodes.append(node)
    return FileGraph(proto, nodes)


def _typed(attribute: AttributeProto, report: Report) -> AttributeProto:
    if attribute.type == AttributeProto.UNDEFINED:
        report.of_file("Attributes had no type, and took that of their values")
        kinds = [_FIELD_TYPES.get(each.name) for each, _ in attribute.ListFields()]
        attribute.type = next(filter(None, kinds), AttributeProto.INTS)
    return attribute


def _value(attribute: AttributeProto, opsets: Mapping[str, int], report: Report) -> Any:
    if attribute.type == AttributeProto.GRAPH:
        return read_graph(attribute.g, opsets, report)
    value = None if attribute.ref_attr_name else onnx.helper.get_attribute_value(attribute)
    return tuple(map(_text, value)) if isinstance(value, list) else _text(value)


def _text(value: Any) -> Any:
    return value.decode(errors="replace") if isinstance(value, bytes) else value
