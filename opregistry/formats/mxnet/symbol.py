"""Reads a symbol file, in every layout that MXNet wrote."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from opregistry import catalog
from opregistry.errors import FileError
from opregistry.formats.mxnet.framework import parse
from opregistry.io import limits
from opregistry.io.files import read_json

Kind = TypeVar("Kind")

# A node's index, and one of its outputs.
Reference = tuple[int, int]

# Before 0.9 these statistics were not inputs in the graph.
_UNLISTED_INPUTS = dict.fromkeys(
    ("BatchNorm", "BatchNorm_v1", "CuDNNBatchNorm"), ("moving_mean", "moving_var")
)
# MXNet 2 writes these attributes under names that it cannot read back.
_MISSPELLED = {"is_ascend_s": "is_ascend", "decimal": "decimals"}
# In MXNet 2 these give floats for integers, where 1.x truncated the result.
_GIVE_FLOATS = re.compile(
    "_npi_((arc)?(sin|cos|tan)h?|exp|expm1|log|log2|log10|log1p|sqrt|cbrt|degrees|radians"
    "|floor|ceil|fix|rint|trunc)"
)


@dataclass
class Node:
    # The operator's main name, whichever alias the file has.
    op: str
    name: str
    attributes: dict[str, str]
    inputs: list[Reference]
    subgraphs: list[Symbol] = field(default_factory=list)

    @property
    def is_variable(self) -> bool:
        return self.op == "null"

    def value(self, attribute: str, default: Any = None) -> Any:
        return parse(self.attributes[attribute]) if attribute in self.attributes else default

    def ints(self, attribute: str) -> tuple[int, ...]:
        """Empty, unless the attribute is a tuple of integers."""
        value = self.value(attribute)
        return value if isinstance(value, tuple) and all(isinstance(each, int) for each in value) else ()


@dataclass
class Symbol:
    nodes: list[Node]
    heads: list[Reference]
    # As in 10901 for 1.9.1. Files from before 0.9 have none, which is 0 here.
    version: int
    # In NumPy mode 0 is a size, and -1 stands for an unknown one.
    numpy_mode: bool

    def add(self, node: Node) -> Reference:
        self.nodes.append(node)
        return len(self.nodes) - 1, 0

    def ancestry(self, roots: list[int]) -> list[int]:
        """These nodes and all that they read, each after its inputs."""
        order: dict[int, None] = {}
        stack = [(index, False) for index in reversed(roots)]
        while stack:
            index, inputs_done = stack.pop()
            if inputs_done:
                order[index] = None
            elif index not in order:
                stack += [
                    (index, True),
                    *((source, False) for source, _ in reversed(self.nodes[index].inputs)),
                ]
        return list(order)

    def readers(self) -> dict[Reference, list[tuple[int, int]]]:
        """For each tensor that is read, the nodes that read it, and in which slot."""
        found: dict[Reference, list[tuple[int, int]]] = {}
        for index, node in enumerate(self.nodes):
            for slot, reference in enumerate(node.inputs):
                found.setdefault(reference, []).append((index, slot))
        return found


class _MalformedError(Exception):
    """What is wrong with the document. `read_symbol` adds the file's name."""


def read_symbol(path: Path) -> Symbol:
    document = read_json(path)
    try:
        settings = _member(document, "attrs", dict, {})
        version, numpy_mode = (_setting(settings, key) for key in ("mxnet_version", "is_np_shape"))
        return _symbol(document, version, bool(numpy_mode), depth=0)
    except _MalformedError as error:
        raise FileError(f"{path} is not a valid MXNet symbol: {error}.") from None


def _member(fields: object, key: str, kind: type[Kind], default: Kind | None = None) -> Kind:
    if not isinstance(fields, dict):
        raise _MalformedError(f"{fields!r:.40} stands where an object with {key!r} should")
    if not isinstance(value := fields.get(key, default), kind):
        raise _MalformedError(f"{key!r} is {f'not a {kind.__name__}' if key in fields else 'missing'}")
    # JSON admits lone surrogates, which no name can hold.
    if isinstance(value, str) and re.search("[\ud800-\udfff]", value):
        raise _MalformedError(f"the {key} {value!a} is not text")
    return value


def _setting(settings: object, key: str) -> int:
    match _member(settings, key, list, ["int", 0]):
        case [_, int() as number]:
            return number
    raise _MalformedError(f"{key!r} is not a type and a number")


def _symbol(document: object, version: int, numpy_mode: bool, depth: int) -> Symbol:
    limits.check_nesting(depth)
    limits.check_nodes(len(nodes := _member(document, "nodes", list)))
    symbol = Symbol([], [], version, numpy_mode)
    for fields in nodes:
        node = _node(fields, symbol)
        bodies = _member(fields, "subgraphs", list, []) or _subgraph_in_text(node)
        node.subgraphs = [_symbol(each, version, numpy_mode, depth + 1) for each in bodies]
        symbol.add(node)
    symbol.heads = [_reference(head, symbol) for head in _member(document, "heads", list)]
    if not symbol.heads:
        raise _MalformedError("it has no outputs")
    for node in list(symbol.nodes):
        _upgrade(node, symbol)
    return symbol


def _subgraph_in_text(node: Node) -> list[object]:
    """A _CachedOp that was made by hand has its symbol in an attribute."""
    if not node.op.startswith("_CachedOp") or "subgraph" not in node.attributes:
        return []
    try:
        return [json.loads(node.attributes.pop("subgraph"))]
    except (RecursionError, ValueError):
        raise _MalformedError(f"the subgraph of {node.name!r} is not JSON") from None


def _node(fields: object, symbol: Symbol) -> Node:
    attributes = {
        key: str(value)
        for spelling in ("param", "attr", "attrs")
        for key, value in _member(fields, spelling, dict, {}).items()
    }
    op, name = _member(fields, "op", str), _member(fields, "name", str)
    if not op or (op == "null" and not name):
        raise _MalformedError(f"node {len(symbol.nodes)} lacks a name or an operator")
    entry = catalog.find("mxnet", op)
    # An operator that declares no attributes ignored any, such as the dtype that GluonCV gives zeros_like.
    declared = set(entry.attributes if entry else ()) - {"numpy_mode"}
    if entry and entry.supported and not (declared or entry.is_open or op.startswith("_np")):
        attributes = {}
    if entry and symbol.numpy_mode and "numpy_mode" in entry.attributes:
        attributes["numpy_mode"] = "True"
    if op == "Custom" and (stand_in := catalog.find("mxnet", f"Custom.{attributes.get('op_type')}")):
        entry = stand_in
        attributes = {key: value for key, value in attributes.items() if key not in ("op_type", "num_args")}
    elif op == "Custom" and attributes.get("op_type", "proposal") != "proposal":
        # It is then refused for what it is, and not for its first argument.
        attributes = {"op_type": attributes["op_type"]}
    inputs = [] if op == "null" else [_reference(each, symbol) for each in _member(fields, "inputs", list)]
    return Node(entry.name if entry else op, name or op, attributes, inputs)


def _reference(numbers: object, symbol: Symbol) -> Reference:
    match numbers:
        case [int() as node, int() as output, *_] if 0 <= node < len(symbol.nodes):
            if 0 <= output < (1 if symbol.nodes[node].is_variable else limits.MOST_PARTS):
                return node, output
            raise _MalformedError(f"the node {symbol.nodes[node].name!r} has no output {output}")
    raise _MalformedError(f"{numbers!r:.40} does not refer to an earlier node")


def _upgrade(node: Node, symbol: Symbol) -> None:
    if node.op in _UNLISTED_INPUTS and len(node.inputs) == 3:
        node.inputs += [
            symbol.add(Node("null", f"{node.name}_{each}", {}, [])) for each in _UNLISTED_INPUTS[node.op]
        ]
    # Before 0.9.5 this meant the flattened array.
    if node.op in ("argmax", "argmin") and symbol.version < 905 and node.attributes.get("axis") == "-1":
        del node.attributes["axis"]
    if symbol.version >= 20000:
        node.attributes = {_MISSPELLED.get(key, key): text for key, text in node.attributes.items()}
        if _GIVE_FLOATS.fullmatch(node.op):
            node.inputs = [symbol.add(Node("_npi_true_divide_scalar", node.name, {}, node.inputs))]
