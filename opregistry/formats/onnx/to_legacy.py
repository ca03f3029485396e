"""From a plan to the legacy graph that the lowering pass takes."""

from __future__ import annotations

import math
from collections import ChainMap, defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import onnx
import onnx_ir as ir

from opregistry.catalog import lists
from opregistry.errors import FileError
from opregistry.formats.onnx.aten_nodes import AtenCall
from opregistry.formats.onnx.early_files import FIRST_SUPPORTED_OPSET
from opregistry.formats.onnx.interface import declare, restore, size_names
from opregistry.formats.onnx.plan import Plan
from opregistry.formats.onnx.tree import FileGraph, FileNode, Kind, schema_at
from opregistry.formats.onnx.writers import Blocked, Foreign, Standard
from opregistry.graph.inference import SMALL
from opregistry.graph.legacy import WRITER, LegacyGraph, Writer, legacy_node, weight
from opregistry.graph.lower import blockers
from opregistry.graph.target import OPSET, Target

Scope: TypeAlias = ChainMap[str, ir.Value]

_HOW_TO_SUPPLY = "map it onto a known operator (mappings=, or --map), or supply it in a plugin"


def to_legacy(
    plan: Plan, weights: Mapping[str, np.ndarray] | None = None, keep_unknown: bool = False
) -> LegacyGraph:
    """`weights` replace stored ones. `keep_unknown` leaves unknown nodes for onnxruntime to find."""
    converter = _Converter(plan, weights or {}, keep_unknown)
    graph = converter.graph(plan.graph, ChainMap())
    for value in converter.weights.values():
        graph.register_initializer(value)
    proto, file = plan.file.proto, plan.file
    graph.name = proto.graph.name or "model"
    producer = f"{proto.producer_name} {proto.producer_version}".strip()
    standard = [node for node in graph if isinstance(node.meta.get(WRITER), Standard)]
    is_valid = plan.is_valid and not plan.unknown_nodes and not blockers(standard, Target("onnx"))
    return LegacyGraph(
        graph,
        notes=list(plan.notes),
        format=f"ONNX, opset {plan.opsets.get('', 1)}" + (f", written by {producer}" if producer else ""),
        files=[*([file.path] if file.path else []), *file.data_files],
        repairs=list(plan.repairs),
        size_names=size_names(proto.graph),
        original=file if is_valid and not weights else None,
        finish=partial(restore, plan),
    )


class _Converter:
    def __init__(self, plan: Plan, replacements: Mapping[str, np.ndarray], keep_unknown: bool) -> None:
        self._plan, self._replacements, self._keep_unknown = plan, replacements, keep_unknown
        # Those of subgraphs are here too, so that they train.
        self.weights: dict[str, ir.Value] = {}
        self._uses: dict[str, list[tuple[FileNode, int]]] = defaultdict(list)
        for node in plan.graph.all_nodes():
            for index, name in enumerate(node.inputs):
                self._uses[name].append((node, index))
        stored = {tensor.name for graph in plan.graph.graphs() for tensor in graph.proto.initializer}
        # CNTK and paddle2onnx wrote no initializers.
        self._weights_are_constants = not stored and any(
            index == 1 and user.op_type in ("Conv", "Gemm", "MatMul")
            for node in filter(self._holds_a_weight, plan.graph.nodes)
            for user, index in self._uses[node.outputs[0]]
        )
        if unknown := replacements.keys() - stored:
            raise FileError(f"{plan.file} has no weight {min(unknown)!r} to replace.")

    def graph(self, source: FileGraph, outer: Scope) -> ir.Graph:
        scope, proto, file = outer.new_child(), source.proto, self._plan.file
        if proto.sparse_initializer and not self._plan.is_valid:
            raise FileError(f"{file} has sparse weights, which cannot be carried into a repaired file.")
        stored = {tensor.name: tensor for tensor in proto.initializer}
        constants = [self._initializer(tensor, scope) for tensor in stored.values()]
        constants += [self._sparse(tensor) for tensor in proto.sparse_initializer]
        fed = {info.name: info for info in proto.input if info.name not in stored}
        inputs = [declare(ir.Value(name=name), info) for name, info in fed.items()]
        scope.update({value.name or "": value for value in inputs})

        nodes = []
        for each in (*filter(None, constants), *source.nodes):
            if self._weights_are_constants and self._holds_a_weight(each):
                self._add_weight(each.outputs[0], file.array(each.attributes["value"]), scope)
                continue
            nodes.append(self._node(each, scope))
            scope.update({value.name: value for value in nodes[-1].outputs if value.name})
        # What early files say of inner values is often wrong.
        is_early = self._plan.opsets.get("", 1) < FIRST_SUPPORTED_OPSET
        for info in (*(() if is_early else proto.value_info), *proto.output):
            if (value := scope.maps[0].get(info.name)) is not None and value.producer():
                declare(value, info)

        outputs = [self._find(info.name, scope, "an output") for info in proto.output]
        for index, value in enumerate(outputs):
            if source is not self._plan.graph and value.producer() not in nodes:
                nodes.append(self._node(_standard("Identity", [value.name or ""], value.name or ""), scope))
                outputs[index] = nodes[-1].outputs[0]
        return ir.Graph(inputs, outputs, nodes=nodes, name=proto.name)

    def _initializer(self, tensor: onnx.TensorProto, scope: Scope) -> FileNode | None:
        """A setting, such as a scale factor or a bound, becomes a Constant node, which never trains."""
        if not (name := tensor.name):
            raise FileError(f"{self._plan.file} is damaged: a weight has no name.")
        array = (
            np.asarray(self._replacements[name])
            if name in self._replacements
            else self._plan.file.array(tensor)
        )
        if array.shape != tuple(tensor.dims):
            raise FileError(f"The weight {name!r} is {list(array.shape)}, but must be {list(tensor.dims)}.")
        if array.dtype.kind in "OSU" or self._is_setting(name, array.shape):
            return _standard("Constant", [], name, value=array)
        self._add_weight(name, array, scope)
        return None

    def _sparse(self, tensor: onnx.SparseTensorProto) -> FileNode:
        node = _standard("Constant", [], tensor.values.name)
        node.blocker = "sparse weights are not supported"
        return node

    def _add_weight(self, name: str, array: np.ndarray, scope: Scope) -> None:
        unique = name if name not in self.weights else f"{name}/{len(self.weights)}"
        scope[name] = self.weights[unique] = weight(unique, array)

    def _is_setting(self, name: str, shape: Sequence[int]) -> bool:
        is_scalar = not shape or name.startswith("scalar_op")
        return math.prod(shape) <= SMALL and (is_scalar or all(map(_takes_a_setting, self._uses[name])))

    def _holds_a_weight(self, node: FileNode) -> bool:
        tensor = node.attributes.get("value")
        if node.op_type != "Constant" or len(node.outputs) != 1 or not isinstance(tensor, onnx.TensorProto):
            return False
        is_float = tensor.data_type in (tensor.FLOAT, tensor.DOUBLE, tensor.FLOAT16)
        return is_float and not self._is_setting(node.outputs[0], tensor.dims)

    def _node(self, node: FileNode, scope: Scope) -> ir.Node:
        inputs = [
            self._find(name, scope, f"an input of {node.name!r}") if name else None for name in node.inputs
        ]
        while node.kind is Kind.STANDARD and inputs and inputs[-1] is None:
            inputs.pop()
        result = legacy_node(
            node.domain,
            node.op_type,
            node.name,
            lists.grouped(inputs, node.input_lists),
            {name: self._attribute(value, scope) for name, value in node.attributes.items()},
            lists.grouped(node.outputs, node.output_lists),
        )
        if writer := self._writer(node):
            result.meta[WRITER] = writer
        return result

    def _writer(self, node: FileNode) -> Writer | None:
        if node.kind is Kind.FOREIGN or (node.kind is Kind.UNKNOWN and self._keep_unknown):
            return Foreign(node)
        if node.kind is Kind.UNKNOWN:
            where = "" if node.domain else f" in the default domain at opset {node.opset}"
            return Blocked(f"{node.blocker or 'no such operator is known' + where}; {_HOW_TO_SUPPLY}")
        if node.blocker:
            return Blocked(node.blocker)
        return (
            Standard(node)
            if node.kind is Kind.STANDARD
            else AtenCall(node)
            if node.kind is Kind.ATEN
            else None
        )

    def _attribute(self, value: Any, scope: Scope) -> Any:
        if isinstance(value, FileGraph):
            return self.graph(value, scope)
        return self._plan.file.array(value) if isinstance(value, onnx.TensorProto) else value

    def _find(self, name: str, scope: Scope, role: str) -> ir.Value:
        if name not in scope:
            raise FileError(f"{self._plan.file} is damaged: nothing gives {name!r}, which is {role}.")
        return scope[name]


def _standard(op_type: str, inputs: list[str], output: str, **attributes: Any) -> FileNode:
    return FileNode("", op_type, output, inputs, [output], attributes, OPSET, Kind.STANDARD)


def _takes_a_setting(use: tuple[FileNode, int]) -> bool:
    node, index = use
    if node.kind is not Kind.STANDARD or index == 0:
        return False
    schema: Any = schema_at(node.op_type, max(node.opset, OPSET))
    if schema is None or node.op_type == "Upsample":
        return True
    formal = schema.inputs[min(index, len(schema.inputs) - 1)] if schema.inputs else None
    return formal is not None and formal.differentiation_category.name == "NonDifferentiable"
