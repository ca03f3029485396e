"""From a NetDef and its weights to a legacy graph."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir

from opregistry.errors import FileError
from opregistry.formats.caffe2 import engines, pairing, roles
from opregistry.formats.caffe2.forward import Forward, forward_part
from opregistry.formats.caffe2.init_net import run_init_net
from opregistry.formats.caffe2.netdef import read_net
from opregistry.formats.caffe2.weights import (
    Weights,
    exported_nets,
    is_minidb,
    is_pickle,
    read_detectron,
    read_minidb,
    unscoped,
)
from opregistry.formats.caffe2.workspace import CHECKED, Shared, Workspace
from opregistry.formats.request import Request
from opregistry.graph.legacy import LegacyGraph, needed_nodes, set_attribute, values_read, weight
from opregistry.io.files import read_bytes

# Their outputs after the first only serve the backward pass.
_ONE_RESULT = re.compile(
    r"(Depth)?Concat|(Int8)?Reshape|Dropout|LRN|SpatialBN|\w+Norm|(PS)?RoIPoolF?|MaxPoolWithIndex"
)
_WEIGHT_NAME = re.compile(r".*(_(w|b|s|rm|riv|weight|bias)|anchor\w*|param_\d+)")


def find(path: Path) -> Path | None:
    return pairing.find_net(path)


def read_weights(file: Path) -> dict[str, np.ndarray] | None:
    if not (is_pickle(file) or is_minidb(file) or pairing.is_net(file)):
        return None
    weights = _stored(file)
    numeric = {name: array for name, array in weights.arrays.items() if not array.dtype.hasobject}
    if not (arrays := {name: array for name, array in numeric.items() if name not in weights.placeholders}):
        raise FileError(f"{file} holds no weights.")
    return arrays


def read(graph_file: Path, request: Request) -> LegacyGraph:
    is_exported = is_minidb(graph_file)
    net, before = exported_nets(graph_file) if is_exported else (read_net(graph_file), None)
    if not net.ops:
        raise FileError(f"{graph_file} has no operators. It may be cut short, or not be a NetDef.")
    source = request.weights
    if source is None:
        source = graph_file if is_exported else pairing.weights_beside(graph_file)
    if isinstance(source, Path):
        weights = _stored(source)
    else:
        weights = Weights({name: np.asarray(array) for name, array in (source or {}).items()})
    if before is not None:
        run_init_net(before, graph_file, weights)
    try:
        blobs = _Blobs(forward_part(net), weights, request.outputs)
    except FileError as error:
        raise FileError(f"{graph_file} is damaged: {error}.") from None

    missing = [] if isinstance(source, Mapping) and not source else blobs.missing(request.weights is None)
    if missing and not request.weights_optional:
        raise FileError(_lack(graph_file, source, missing, weights))
    legacy = blobs.graph(graph_file.stem, missing)
    legacy.format = "Caffe2 predictor minidb" if is_exported else "Caffe2 NetDef"
    legacy.files = list(dict.fromkeys([graph_file, *([source] if isinstance(source, Path) else [])]))
    side_file = graph_file.with_name("value_info.json")
    declared = roles.declared_types(side_file) if side_file.is_file() else {}
    for value in legacy.graph.inputs:
        if found := declared.get(value.name or "") or roles.implied_type(value):
            value.type, value.shape = ir.TensorType(found[0]), ir.Shape([None] * found[1])
    return legacy


def _stored(file: Path) -> Weights:
    if is_pickle(file):
        return read_detectron(file)
    if is_minidb(file):
        return read_minidb(file)
    if pairing.is_net(file):
        return run_init_net(read_net(file), file)
    read_bytes(file)
    raise FileError(f"{file} is not an init net, a minidb checkpoint or a Detectron .pkl.")


def _lack(file: Path, source: object, missing: list[str], weights: Weights) -> str:
    if source is None:
        return (
            f"{file} needs {missing[0]!r}, and has no init net, .pkl or minidb beside it. Name the weights."
        )
    where = source if isinstance(source, Path) else "the weights"
    if reason := weights.unavailable.get(missing[0]):
        return f"In {where}, {missing[0]!r} {reason}. Name trained weights for {file}."
    return f"{len(missing)} of the weights that {file} needs are not in {where}, such as {missing[0]!r}."


def _mark_last_reshapes(outputs: Sequence[ir.Value]) -> None:
    """No later operator needs to know the sizes of their results, so these may depend on being empty."""
    for value in outputs:
        if (node := value.producer()) and node.op_type == "Reshape" and not node.outputs[0].uses():
            set_attribute(node, "is_last", True)


class _Blobs:
    """Runs the net symbolically, and sorts the blobs that it found unwritten into inputs and weights."""

    def __init__(self, forward: Forward, weights: Weights, wanted: Sequence[str] | None) -> None:
        self._forward, self._weights = forward, weights
        self._external: dict[str, ir.Value] = {}
        self._replicated: dict[tuple[str, str], ir.Value] = {}
        listed = set(forward.net.inputs)
        self._shared = Shared(
            self._value,
            lambda name: name in listed or name in self._external or weights.key_of(name) is not None,
            forward.trains,
        )
        workspace = Workspace(self._shared)
        workspace.run(forward.net.ops, wanted or forward.net.outputs or None)
        names = forward.net.outputs or _unread_results(workspace)
        if wanted:
            # The caller cuts the graph, and reports the names that it lacks.
            names = [name for name in wanted if workspace.has(name)]
        elif unwritten := [
            name for name in names if name not in workspace.written and not workspace.has(name)
        ]:
            raise FileError(f"nothing writes its output {unwritten[0]!r}")
        outputs = [workspace.read(name) for name in names]
        if wanted:
            # A cut keeps only the checks of what it computes anyway.
            kept = set(outputs)
            for node in reversed(workspace.nodes):
                kept.update(() if kept.isdisjoint(node.outputs) else values_read(node))
            workspace.checks = [check for check in workspace.checks if check[1] in kept]
        outputs = workspace.checked(outputs)
        _mark_last_reshapes(outputs)
        self._graph = ir.Graph([], [], nodes=workspace.nodes)
        self._graph.outputs.extend(outputs)
        self._needed = {value for node in needed_nodes(self._graph) for value in values_read(node)} | set(
            outputs
        )
        self._outputs_are_listed = bool(forward.net.outputs) and not forward.trains

    def _value(self, name: str) -> ir.Value:
        if name not in self._external:
            key = None if name in self._forward.loaded else self._weights.key_of(name)
            self._external[name] = ir.Value(name=name) if key is None else self._weight(name, key)
            if key in self._weights.grids:
                self._shared.grids[self._external[name]] = self._weights.grids[key]
        return self._external[name]

    def _weight(self, name: str, key: str) -> ir.Value:
        """A training net's devices kept their parameters equal, though not their statistics."""
        value = weight(name, self._weights.arrays[key])
        if not self._forward.trains or name.endswith(("_rm", "_riv")):
            return value
        return self._replicated.setdefault((unscoped(name), key), value)

    def missing(self, may_be_fed: bool) -> list[str]:
        """The weights that are needed and not stored. A net may have a filter or two among its inputs."""
        absent = [
            name
            for name, value in self._external.items()
            if value.const_value is None
            and value in self._needed
            and (name in self._weights.unavailable or roles.is_weight(value))
        ]
        doubtful = any(name in self._weights.unavailable or _WEIGHT_NAME.fullmatch(name) for name in absent)
        is_fed = (
            may_be_fed and len(absent) <= 2 and not doubtful and set(absent) <= set(self._forward.net.inputs)
        )
        return [] if is_fed else absent

    def _filled_inputs(self) -> list[ir.Value]:
        """The real inputs that the stored blobs hold a dummy, a default or an example for."""
        blobs = dict.fromkeys(self._external.values())
        stored = [value for value in blobs if value.const_value is not None and not roles.is_weight(value)]
        found = [value for value in stored if roles.is_image_info(value.name or "") or self._is_dummy(value)]
        fed = found + [value for value in blobs if value.const_value is None]
        if all(roles.is_image_info(value.name or "") for value in fed):
            found += [value for value in stored if value not in found and roles.is_data(value)][:1]
        return found

    def _is_dummy(self, value: ir.Value) -> bool:
        """A single zero may also be a bias that is added, or a state that a loop starts from."""
        return value.name in self._weights.placeholders and not any(
            (index > 0 and node.op_type in ("Add", "Sub", "Mul", "While", "ONNXWhile"))
            for node, index in value.uses()
        )

    def graph(self, name: str, missing: list[str]) -> LegacyGraph:
        graph, defaults = self._graph, {}
        for value in self._filled_inputs():
            assert value.const_value is not None
            if not self._is_dummy(value):
                defaults[value.name or ""] = value.const_value.numpy()
            value.const_value = None
        order = dict.fromkeys([*self._forward.net.inputs, *self._external])
        for value in dict.fromkeys(self._external[each] for each in order if each in self._external):
            if value.const_value is not None or value.name in missing:
                graph.initializers[value.name or ""] = value
            elif value in self._needed or self._outputs_are_listed:
                graph.inputs.append(value)
        graph.name = name
        notes = self._forward.notes + [
            f"Caffe2 never read the argument {argument} of {', '.join(sorted(ops))}, so it is ignored."
            for argument, ops in self._shared.unread.items()
        ]
        if any(engines.server_engine(op) == "DNNLOWP_ACC16" for op in self._forward.net.all_ops()):
            notes.append(
                "Sums are exact here. In DNNLOWP_ACC16 they saturated at 16 bits on some processors."
            )
        unused = [each for each in self._forward.net.inputs if each not in self._external]
        return LegacyGraph(
            graph,
            self._labels(),
            notes,
            missing_weights=missing,
            defaults=defaults,
            unread_inputs=frozenset(each for each in unused if self._weights.key_of(each) is None),
        )

    def _labels(self) -> frozenset[str]:
        """The inputs that only serve losses and metrics which nobody asks for."""
        nodes = set(needed_nodes(self._graph))

        def is_idle(node: ir.Node, index: int) -> bool:
            if node.op_type.endswith("SoftmaxWithLoss") and index > 0:
                return not any(loss.uses() or loss.is_graph_output() for loss in node.outputs[1:])
            return node.op_type in ("Accuracy", "LabelCrossEntropy") and index > 0 and node not in nodes

        return frozenset(
            value.name or ""
            for value in self._graph.inputs
            if value.uses() and not value.is_graph_output() and all(is_idle(*use) for use in value.uses())
        )


def _unread_results(workspace: Workspace) -> list[str]:
    """The outputs of a net that lists none: those of each operator whose results nothing reads."""
    return [
        value.name or ""
        for node in workspace.nodes
        if not any(value.uses() for value in node.outputs)
        for value in (node.outputs[:1] if _ONE_RESULT.fullmatch(node.op_type) else node.outputs)
        if workspace.written[value.name or ""] is value and not (value.name or "").endswith(CHECKED)
    ]
