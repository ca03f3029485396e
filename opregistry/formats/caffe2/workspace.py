"""Turns mutable blobs into SSA values: a name means its latest write."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import onnx_ir as ir

from opregistry.errors import UnsupportedError
from opregistry.formats.caffe2.arguments import attributes_of
from opregistry.formats.caffe2.engines import grids_of
from opregistry.formats.caffe2.links import linked_step
from opregistry.formats.caffe2.netdef import Net, Op
from opregistry.formats.caffe2.weights import Grid
from opregistry.graph.legacy import legacy_node
from opregistry.io import limits

_ALIASES = ("Alias", "AliasWithName")
_CHECKS = ("Assert", "EnforceFinite")
# Ends the name of a blob of our own, which says that the checks in a branch have passed.
CHECKED = "/checked"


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
        # The operators that write nothing and can stop the net, each with what it tests.
        self.checks: list[tuple[Op, ir.Value]] = []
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
            if not op.inputs:
                raise op.misfit("needs an input")
            convert(self, op, later)

    def checked(self, results: Sequence[ir.Value]) -> list[ir.Value]:
        """The results, passed through each check, so that computing them runs it."""
        results = list(results)
        for op, subject in self.checks:
            attributes, names = attributes_of(op, [])[0], [each.name or "" for each in results]
            name = f"{op.type}({subject.name})"
            self.nodes.append(legacy_node("caffe2", op.type, name, [subject, *results], attributes, names))
            results = list(self.nodes[-1].outputs)
        return results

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
        if op.type in _CHECKS:
            self.checks += [(op, value) for value in inputs]
            return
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
        self.workspace.nodes += copies
        outputs = self.workspace.checked([node.outputs[0] for node in copies])
        return ir.Graph(self.arguments, outputs, nodes=self.workspace.nodes, name="body")


def _blobs_read(net: Net) -> set[str]:
    return {name for op in net.all_ops() for name in op.inputs}


def _if(outer: Workspace, op: Op, later: set[str] | None) -> None:
    branches = {
        name: outer.inner(op.one(name, Net, None if name == "then_net" else Net([])).ops, [], later)
        for name in ("then_net", "else_net")
    }
    written = dict.fromkeys(name for each in branches.values() for name in each.workspace.written)
    results = [
        name
        for name in written
        if (later is None or name in later) and all(each.workspace.has(name) for each in branches.values())
    ]
    # A branch may do nothing but check, so a flag leads out of it to the net's results.
    flags = [op.inputs[0] + CHECKED] * any(each.workspace.checks for each in branches.values())
    for each in branches.values() if flags else ():
        each.workspace.emit(Op("ConstantFill", [], []), [], {"value": 1}, flags)
    graphs = {name: each.graph(flags + results) for name, each in branches.items()}
    condition = outer.read(op.inputs[0])
    outer.written |= written
    outer.emit(op, [condition], graphs, flags + results)
    outer.checks += [(Op("Assert", [], []), outer.read(flag)) for flag in flags]


def _while(outer: Workspace, op: Op, later: set[str] | None) -> None:
    test = op.one("cond_net", Net, Net([])).ops
    outer.run(test, None)
    body = Net(op.one("loop_net", Net).ops + test)
    written = dict.fromkeys(outer.inner(body.ops, [], None).workspace.written)
    read = _blobs_read(body) | {op.inputs[0]}
    carried = [name for name in written if outer.has(name) and (later is None or name in later | read)]
    graph = outer.inner(body.ops, carried, read | set(carried)).graph([op.inputs[0], *carried])
    inputs = [outer.read(name) for name in (op.inputs[0], *carried)]
    outer.written |= written
    outer.emit(op, inputs, {"loop_net": graph}, carried)


def _onnx_while(outer: Workspace, op: Op, later: set[str] | None) -> None:
    body, count = op.one("body", Net), op.one("num_loop_carried_deps", int, -1)
    operands = op.inputs if count == -1 else op.inputs[: 2 + count]
    graph = outer.inner(body.ops, body.inputs[: len(operands)], body.outputs).graph(body.outputs)
    flags = {name: op.arguments.get(name, 0) for name in ("has_trip_count", "has_cond")}
    outer.emit(op, [outer.read(name) for name in operands], flags | {"body": graph}, op.outputs)


def _recurrent_network(outer: Workspace, op: Op, later: set[str] | None) -> None:
    states, places = op.several("recurrent_states", str), op.several("initial_recurrent_state_ids", int)
    if len(places) != len(states) or not all(0 <= place < len(op.inputs) for place in places):
        raise op.misfit("must have an input to start each state from")
    sources, aliases = op.several("alias_src", str), op.several("alias_dst", str)
    offsets = op.several("alias_offset", int)
    if not len(sources) == len(aliases) == len(offsets) or not set(sources) <= set(states):
        raise op.misfit("must have a state and an offset for each alias")
    # An output may also be a state itself, with all its steps.
    whole = [name for name in op.outputs if name in states and name not in aliases]
    sources, aliases, offsets = (*sources, *whole), (*aliases, *whole), (*offsets, *[0] * len(whole))
    step = linked_step(op, states)
    arguments = [op.one("timestep", str, "timestep"), *(link.name for link in step.sequences), *step.states]
    attributes = {
        "step_net": outer.inner(step.ops, arguments, step.results).graph(step.results),
        "state_lengths": step.lengths,
        "sequence_offsets": [link.offset for link in step.sequences],
        "sequence_windows": [link.window for link in step.sequences],
        "alias_state": [states.index(name) for name in sources],
        "alias_offset": offsets,
    }
    names = [op.inputs[0], *(link.blob for link in step.sequences), *(op.inputs[place] for place in places)]
    outer.emit(op, [outer.read(name) for name in names], attributes, aliases)


_CONTROL = {"If": _if, "While": _while, "ONNXWhile": _onnx_while, "RecurrentNetwork": _recurrent_network}
