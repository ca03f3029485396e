"""Reads a symbol file, in every layout that MXNet wrote."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opregistry.errors import FileError
from opregistry.files import read_text

# A node's index, and one of its outputs.
Reference = tuple[int, int]

_MOST_OUTPUTS = 1 << 16


@dataclass
class Node:
    op: str
    name: str
    attributes: dict[str, str]
    inputs: list[Reference]

    @property
    def is_variable(self) -> bool:
        return self.op == "null"


@dataclass
class Symbol:
    nodes: list[Node]
    heads: list[Reference]
    # As in 10901 for 1.9.1. Files from before 0.9 have none, which is 0 here.
    version: int


def read_symbol(path: Path) -> Symbol:
    try:
        document = json.loads(read_text(path))
        nodes = [_node(fields, index) for index, fields in enumerate(document["nodes"])]
        heads = [_reference(head, len(nodes)) for head in document["heads"]]
        version = int(document.get("attrs", {}).get("mxnet_version", [0, 0])[1])
    except KeyError as error:
        raise FileError(f"{path} is not a whole MXNet symbol: {error} is missing.") from None
    except (ValueError, TypeError, IndexError, AttributeError, OverflowError, RecursionError) as error:
        raise FileError(f"{path} is not a valid MXNet symbol: {error}.") from None
    if not heads:
        raise FileError(f"{path} has no outputs.")
    return Symbol(nodes, heads, version)


def _node(fields: dict[str, Any], index: int) -> Node:
    attributes = {
        key: str(value)
        for spelling in ("param", "attr", "attrs")
        for key, value in fields.get(spelling, {}).items()
    }
    inputs = [_reference(each, index) for each in fields["inputs"]]
    return Node(str(fields["op"]), str(fields["name"]), attributes, inputs)


def _reference(numbers: list[int], before: int) -> Reference:
    node, output = numbers[:2]
    if not (
        isinstance(node, int)
        and isinstance(output, int)
        and 0 <= node < before
        and 0 <= output < _MOST_OUTPUTS
    ):
        raise ValueError(f"{numbers} does not refer to an earlier node")
    return node, output
