"""Pickles a graph of any depth, for another process. pickle itself would recurse along every edge."""

from __future__ import annotations

import io
import pickle
from typing import Any

import cloudpickle
import onnx_ir as ir

from opregistry.graph.legacy import LegacyGraph

_LINKED = (ir.Node, ir.Value)
# The list of a graph's nodes, which is linked too.
_NODE_LIST = type(ir.Graph([], [], nodes=[])._nodes)


def dumps(source: LegacyGraph) -> bytes:
    stream = io.BytesIO()
    pickler = _Pickler(stream, pickle.HIGHEST_PROTOCOL)
    pickler.dump(source)
    # The list grows as each state names further nodes and values.
    for each in pickler.linked:
        pickler.dump(each.__getstate__())
    return stream.getvalue()


def loads(contents: bytes) -> LegacyGraph:
    unpickler = _Unpickler(io.BytesIO(contents))
    source: LegacyGraph = unpickler.load()
    for each in unpickler.linked:
        for members in unpickler.load():
            for name, member in (members or {}).items():
                object.__setattr__(each, name, member)
    return source


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Writes a node or a value as a number. cloudpickle takes the closures that readers leave in a graph."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.linked: list[Any] = []
        self._numbers: dict[int, int] = {}

    def persistent_id(self, obj: Any) -> tuple[int, bool] | None:
        if type(obj) not in _LINKED:
            return None
        if self._numbers.setdefault(id(obj), len(self.linked)) == len(self.linked):
            self.linked.append(obj)
        return self._numbers[id(obj)], type(obj) is ir.Value

    def reducer_override(self, obj: Any) -> Any:
        return (_NODE_LIST, (list(obj),)) if type(obj) is _NODE_LIST else super().reducer_override(obj)


class _Unpickler(pickle.Unpickler):
    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream)
        self.linked: list[Any] = []

    def persistent_load(self, pid: Any) -> Any:
        number, is_value = pid
        if number == len(self.linked):
            self.linked.append(object.__new__(_LINKED[is_value]))
        return self.linked[number]
