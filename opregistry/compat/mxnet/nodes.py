"""The graph under a symbol, and its JSON form."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from opregistry import Operator
from opregistry.compat.mxnet import custom, operators
from opregistry.compat.refusals import FrameworkError
from opregistry.compat.serving import table

VERSION = 10901


class Ports(NamedTuple):
    inputs: Sequence[str]
    # Those of the inputs that are auxiliary states.
    states: Sequence[str]
    outputs: Sequence[str]


@dataclass(eq=False, repr=False)
class Node:
    op: str
    name: str
    attrs: dict[str, str]
    inputs: list[Entry] = field(default_factory=list)
    # As the file has them.
    subgraphs: list[Any] = field(default_factory=list)
    # What a file of MXNet 2, or in NumPy mode, says of itself. It changes what some operators do.
    header: dict[str, Any] = field(default_factory=dict)

    @property
    def is_variable(self) -> bool:
        return self.op == "null"

    @property
    def runs_in_python(self) -> bool:
        return self.op == "Custom" and self.attrs.get("op_type") in custom.REGISTERED

    def value(self, attribute: str, default: Any = None) -> Any:
        return operators.parsed(self.attrs[attribute]) if attribute in self.attrs else default

    def user_operator(self) -> custom.UserOperator:
        return custom.UserOperator(self.attrs["op_type"], self.attrs)

    @property
    def operator(self) -> Operator | None:
        stand_in = operators.find(f"Custom.{self.attrs.get('op_type')}") if self.op == "Custom" else None
        return stand_in or operators.find(self.op)

    @cached_property
    def ports(self) -> Ports:
        if self.runs_in_python:
            user = self.user_operator()
            return Ports(user.inputs, user.states, user.outputs)
        if (op := self.operator) is None:
            return Ports([], [], ["output"])
        if record := table("mxnet_ports").get(op.name) or table("mxnet_ports").get(f"_contrib_{op.name}"):
            case = " ".join(self._setting(key, default) for key, default in record["keys"].items())
            operators.require(
                case in record["cases"], f"{self.name} has no valid {', '.join(record['keys'])}."
            )
            return Ports(*(names.split() for names in record["cases"][case].split("|")))
        if op.name == "UpSampling" and self.attrs.get("sample_type") == "bilinear":
            return Ports(["data", "weight"], [], ["output"])
        if op.name == "Custom":
            return Ports(op.inputs, [], ["output", "score"][: 1 + bool(self.value("output_score"))])
        inputs = [] if operators.is_variadic(op) else [name for name in op.declared_inputs if name[-1] != "?"]
        count = self.value("num_outputs") or self.value("sections") or len(self.value("indices", ()))
        count = count or sum(not name.endswith("?") for name in op.outputs)
        is_numbered = count > 1 or op.name == "SliceChannel"
        return Ports(inputs, [], [f"output{index}" for index in range(count)] if is_numbered else ["output"])

    def _setting(self, key: str, default: str) -> str:
        value = self.value(key, default)
        return str(bool(value) if isinstance(value, int) else value)


class Entry(NamedTuple):
    node: Node
    output: int

    @property
    def name(self) -> str:
        if self.node.is_variable:
            return self.node.name
        suffixes = self.node.ports.outputs
        suffix = suffixes[self.output] if self.output < len(suffixes) else f"output{self.output}"
        return f"{self.node.name}_{suffix}"


def variable(name: str, attrs: Mapping[str, str] | None = None) -> Entry:
    return Entry(Node("null", name, dict(attrs or {})), 0)


def ordered(heads: Iterable[Entry], ends: Mapping[Entry, Entry] | None = None) -> list[Node]:
    """Each node after its inputs, in MXNet's order. The walk does not pass the entries in `ends`."""
    order: dict[Node, None] = {}
    stack = [(entry, False) for entry in reversed(list(heads))]
    while stack:
        entry, inputs_done = stack.pop()
        if inputs_done:
            order[entry.node] = None
        elif entry.node not in order and entry not in (ends or ()):
            stack += [(entry, True), *((source, False) for source in reversed(entry.node.inputs))]
    return list(order)


def substituted(heads: Sequence[Entry], replacements: Mapping[Entry, Entry]) -> list[Entry]:
    """The heads of a copy of the graph, in which these entries take the place of others."""
    copies: dict[Node, Node] = {}

    def moved(entry: Entry) -> Entry:
        return replacements.get(entry) or Entry(copies[entry.node], entry.output)

    for node in ordered(heads, replacements):
        copies[node] = replace(node, attrs=dict(node.attrs), inputs=list(map(moved, node.inputs)))
    return list(map(moved, heads))


def to_json(heads: Sequence[Entry]) -> str:
    nodes = ordered(heads)
    place = {node: index for index, node in enumerate(nodes)}

    def references(entries: Sequence[Entry]) -> list[list[int]]:
        return [[place[node], output, 0] for node, output in entries]

    written = [
        {"op": node.op, "name": node.name}
        | ({"attrs": node.attrs} if node.attrs else {})
        | {"inputs": references(node.inputs)}
        | ({"subgraphs": node.subgraphs} if node.subgraphs else {})
        for node in nodes
    ]
    header = next((node.header for node in nodes if node.header), {"mxnet_version": ["int", VERSION]})
    variables = [place[node] for node in nodes if node.is_variable]
    return json.dumps(
        {"nodes": written, "arg_nodes": variables, "heads": references(heads), "attrs": header}, indent=2
    )


def from_json(text: str | bytes, source: str) -> list[Entry]:
    """`source` names the text in an error."""
    nodes: list[Node] = []
    try:
        document = json.loads(text)
        header = document.get("attrs", {})
        version = header.get("mxnet_version", [0, 0])[1]
        kept = header if version >= 20000 or header.get("is_np_shape", [0, 0])[1] else {}
        for fields in document["nodes"]:
            attrs = {k: str(v) for key in ("param", "attr", "attrs") for k, v in fields.get(key, {}).items()}
            inputs = [Entry(nodes[index], output) for index, output, *_ in fields["inputs"]]
            nodes.append(Node(fields["op"], fields["name"], attrs, inputs, fields.get("subgraphs", []), kept))
        heads = [Entry(nodes[index], output) for index, output, *_ in document["heads"]]
    except (ValueError, KeyError, IndexError, TypeError, AttributeError) as error:
        raise FrameworkError(f"{source} is not a valid MXNet symbol: {error!r}.") from None
    for node in nodes:
        _upgrade(node, version)
    return heads


def _upgrade(node: Node, version: int) -> None:
    """Before 0.9 states were not inputs, and before 0.9.5 this axis meant the flattened array."""
    if version < 900 and not node.is_variable and node.ports.states:
        node.inputs += [variable(f"{node.name}_{slot}") for slot in node.ports.inputs[len(node.inputs) :]]
    if version < 905 and node.op in ("argmax", "argmin") and node.attrs.get("axis") == "-1":
        del node.attrs["axis"]


def variables(heads: Sequence[Entry]) -> tuple[list[Node], list[Node]]:
    """The arguments, and the auxiliary states."""
    nodes = ordered(heads)
    states = {
        entry.node
        for node in nodes
        if not node.is_variable and node.ports.states
        for slot, entry in zip(node.ports.inputs, node.inputs, strict=False)
        if slot in node.ports.states
    }
    found = [node for node in nodes if node.is_variable]
    return [node for node in found if node not in states], [node for node in found if node in states]
