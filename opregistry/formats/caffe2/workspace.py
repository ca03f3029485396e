"""Turns mutable blobs into SSA values: a name means its latest write."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import onnx_ir as ir

from opregistry.errors import FileError, UnsupportedError
from opregistry.formats.caffe2.arguments import attributes_of
from opregistry.formats.caffe2.engines import grids_of
from opregistry.formats.caffe2.links import linked_step
from opregistry.formats.caffe2.netdef import Net, Op
from opregistry.formats.caffe2.weights import Grid
from opregistry.graph.legacy import legacy_node
from opregistry.io import limits

_ALIASES = ("Alias", "AliasWithName")


@dataclass
class Shared:
    """What a net and its inner nets have in common."""

    # The value of a blob that nothing has written.
    external: Callable[[str], ir.Value]
    # The blobs that exist before the net runs.
    is_provided: Callable[[str], bool]
    trains: bool
    grids: dict[ir.Value, Grid] = field(default_factory=dict)
    # The operators that have each argument which Caffe2 never read.
    unread: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))


class Workspace:
    def __init__(self, shared: Shared, outer: Workspace | None = None) -> None:
        self.shared, self._outer = shared, outer
        self._depth: int = outer._depth + 1 if outer else 0
        limits.check_nesting(self._depth, limits.MOST_NESTED_LOOPS, "nets")
        self.nodes: list[ir.Node] = []
        # None for a blob that only some paths through an inner net write.
        self.written: dict[str, ir.Value | None] = {}
        # For each blob that shares storage, all that do.
        self._aliases: dict[str, frozenset[str]] = dict(outer._aliases) if outer else {}

    def read(self, name: str) -> ir.Value:
        if name not in self.written:
            return self._outer.read(name) if self._outer else self.shared.external(name)
        if (value := self.written[name]) is None:
            raise UnsupportedError(f"The blob {name!r} is read, but is set only if a branch or a loop runs.")
        return value

    def has(self, name: str) -> bool:
        if name in self.written:
            return self.written[name] is not None
        return self._outer.has(name) if self._outer else self.shared.is_provided(name)

    def run(self, ops: Sequence[Op], wanted: Iterable[str] | None) -> None:
        """`wanted` names the blobs that will be read afterwards. None is all."""
        for index, op in enumerate(ops):
            if (convert := _CONTROL.get(op.type)) is None:
                self._run_plain(op)
                continue
            later = None if wanted is None else {*wanted, *_blobs_read(Net(list(ops[index + 1 :])))}
            try:
                convert(self, op, later)
            except (KeyError, IndexError, TypeError, ValueError):
                raise FileError(
                    f"the {op.type} that reads {op.inputs} has arguments that do not fit"
                ) from None

    def emit(
        self, op: Op, inputs: Sequence[ir.Value], attributes: Mapping[str, Any], outputs: Sequence[str]
    ) -> ir.Node:
        # Detectron names a Python operator after the class that it calls.
        callee = op.name.partition(":")[0] if op.type == "Python" else ""
        name = callee or (outputs[0] if outputs else op.type)
        self.nodes.append(node := legacy_node("caffe2", op.type, name, inputs, attributes, outputs))
        self.written.update(zip(outputs, node.outputs, strict=True))
        return node

    def _run_plain(self, op: Op) -> None:
        inputs = [self.read(name) for name in op.inputs]
        grids = [self.shared.grids.get(value) for value in inputs]
        attributes, unread = attributes_of(op, grids)
        for name in unread:
            self.shared.unread[name].add(op.type)
        if self.shared.trains and op.type in ("SpatialBN", "Dropout"):
            attributes["training_net"] = True
        is_alias = op.type in _ALIASES and len(op.inputs) == len(op.outputs) == 1
        if is_alias and op.inputs != op.outputs:
            self._share(op.inputs[0], op.outputs[0])
        written = [] if is_alias else op.outputs
        views = [
            (name, other)
            for name in written
            for other in sorted(self._aliases.get(name, ()))
            if other != name
        ]
        shapes = [self.read(other) for _, other in views]
        node = self.emit(op, inputs, attributes, op.outputs)
        self.shared.grids.update(zip(node.outputs, grids_of(op, grids), strict=False))
        # An alias keeps its own shape, and shows the new contents.
        for (name, other), shape in zip(views, shapes, strict=True):
            self.emit(Op("ResizeLike", [], []), [self.read(name), shape], {}, [other])

    def _share(self, source: str, alias: str) -> None:
        left = self._aliases.pop(alias, frozenset()) - {alias}
        self._aliases |= dict.fromkeys(left, left)
        joined = self._aliases.get(source, frozenset({source})) | {alias}
        self._aliases |= dict.fromkeys(joined, joined)

    def inner(self, ops: Sequence[Op], arguments: Sequence[str], wanted: Iterable[str] | None) -> _Inner:
        """Runs an inner net, whose arguments hide the blobs of those names."""
        workspace = Workspace(self.shared, self)
        values = [ir.Value(name=name) for name in arguments]
        workspace.written.update(zip(arguments, values, strict=True))
        workspace.run(ops, wanted)
        return _Inner(workspace, values)


@dataclass
class _Inner:
    workspace: Workspace
    arguments: list[ir.Value]

    def graph(self, results: Sequence[str]) -> ir.Graph:
        """A graph's outputs must be its own, so each is a copy."""
        copies = [
            legacy_node("caffe2", "Copy", name, [self.workspace.read(name)], {}, [name]) for name in results
        ]
        outputs = [node.outputs[0] for node in copies]
        return ir.Graph(self.arguments, outputs, nodes=[*self.workspace.nodes, *copies], name="body")


def _blobs_read(net: Net) -> set[str]:
    return {name for op in net.all_ops() for name in op.inputs}


def _net(op: Op, name: str, required: bool = True) -> Net:
    net = op.arguments[name] if required else op.arguments.get(name, Net([]))
    if not isinstance(net, Net):
        raise TypeError(name)
    return net


def _if(outer: Workspace, op: Op, later: set[str] | None) -> None:
    branches = {
        name: outer.inner(_net(op, name, required=name == "then_net").ops, [], later)
        for name in ("then_net", "else_net")
    }
    written = dict.fromkeys(name for each in branches.values() for name in each.workspace.written)
    results = [
        name
        for name in written
        if (later is None or name in later) and all(each.workspace.has(name) for each in branches.values())
    ]
    graphs = {name: each.graph(results) for name, each in branches.items()}
    condition = outer.read(op.inputs[0])
    outer.written |= written
    outer.emit(op, [condition], graphs, results)


def _while(outer: Workspace, op: Op, later: set[str] | None) -> None:
    test = _net(op, "cond_net", required=False).ops
    outer.run(test, None)
    body = Net(_net(op, "loop_net").ops + test)
    written = dict.fromkeys(outer.inner(body.ops, [], None).workspace.written)
    read = _blobs_read(body) | {op.inputs[0]}
    carried = [name for name in written if outer.has(name) and (later is None or name in later | read)]
    graph = outer.inner(body.ops, carried, read | set(carried)).graph([op.inputs[0], *carried])
    inputs = [outer.read(name) for name in (op.inputs[0], *carried)]
    outer.written |= written
    outer.emit(op, inputs, {"loop_net": graph}, carried)


def _onnx_while(outer: Workspace, op: Op, later: set[str] | None) -> None:
    body, count = _net(op, "body"), op.arguments.get("num_loop_carried_deps", -1)
    operands = op.inputs if count == -1 else op.inputs[: 2 + count]
    graph = outer.inner(body.ops, body.inputs[: len(operands)], body.outputs).graph(body.outputs)
    flags = {name: op.arguments.get(name, 0) for name in ("has_trip_count", "has_cond")}
    outer.emit(op, [outer.read(name) for name in operands], flags | {"body": graph}, op.outputs)


def _recurrent_network(outer: Workspace, op: Op, later: set[str] | None) -> None:
    given = op.arguments
    states = list(given.get("recurrent_states", ()))
    step = linked_step(_net(op, "step_net").ops, given, states)
    arguments = [given.get("timestep", "timestep"), *(link.name for link in step.sequences), *step.states]
    firsts = [op.inputs[index] for index in given.get("initial_recurrent_state_ids", ())]
    attributes = {
        "step_net": outer.inner(step.ops, arguments, step.results).graph(step.results),
        "state_lengths": step.lengths,
        "sequence_offsets": [link.offset for link in step.sequences],
        "sequence_windows": [link.window for link in step.sequences],
        "alias_state": [states.index(name) for name in given.get("alias_src", ())],
        "alias_offset": given.get("alias_offset", ()),
    }
    if (
        len(firsts) != len(states)
        or len({len(given.get(f"alias_{part}", ())) for part in ("src", "dst", "offset")}) > 1
    ):
        raise ValueError("lists of unequal length")
    inputs = [outer.read(name) for name in (op.inputs[0], *(link.blob for link in step.sequences), *firsts)]
    outer.emit(op, inputs, attributes, list(given.get("alias_dst", ())))


_CONTROL = {"If": _if, "While": _while, "ONNXWhile": _onnx_while, "RecurrentNetwork": _recurrent_network}
