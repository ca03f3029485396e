"""How the lowering pass writes the nodes that are no plain call of a catalog operator."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from opregistry import catalog
from opregistry.errors import Error, UnsupportedError
from opregistry.formats.onnx import element_types, newer_opsets, stamps, subgraphs
from opregistry.formats.onnx.copied import copy_node, is_opaque
from opregistry.formats.onnx.tree import FileNode
from opregistry.formats.onnx.upgrades import Draft, upgrade
from opregistry.graph import Builder, DType, Value, apply
from opregistry.graph.legacy import attributes_of
from opregistry.graph.node_writer import standard_attribute
from opregistry.graph.target import OPSET, Target


@dataclass
class Blocked:
    reason: str

    def check(self, node: ir.Node, target: Target) -> None:
        raise UnsupportedError(self.reason)

    def write(self, g: Builder, node: ir.Node, values: dict[ir.Value, Any]) -> list[Any]:
        raise UnsupportedError(self.reason)


@dataclass
class Foreign:
    """A node that only onnxruntime, or a library that was registered with it, can run."""

    source: FileNode

    def check(self, node: ir.Node, target: Target) -> None:
        if target.runtime != "onnx":
            if node.domain != "com.microsoft" or not (entry := catalog.find("microsoft", node.op_type)):
                raise UnsupportedError("only onnxruntime has it")
            apply.check(entry, attributes_of(node), target)
        if self.source.graphs:
            raise UnsupportedError("its subgraphs cannot be carried into a repaired file")

    def write(self, g: Builder, node: ir.Node, values: dict[ir.Value, Any]) -> list[Any]:
        if g.target.runtime != "onnx":
            return [g.apply(f"microsoft::{node.op_type}", *inputs_of(node, values), **attributes_of(node))]
        attributes = [ir.serde.deserialize_attribute(each) for each in self.source.stored.values()]
        operator = (node.domain, node.op_type, self.source.opset)
        outputs = copy_node(g, operator, inputs_of(node, values), attributes, len(node.outputs))
        return _completed(g, node, outputs)


@dataclass
class Standard:
    source: FileNode

    @property
    def schema(self) -> Any:
        return onnx.defs.get_schema(self.source.op_type, self.source.opset)

    def check(self, node: ir.Node, target: Target) -> None:
        schema, attributes = self.schema, attributes_of(node)
        for name, value in attributes.items():
            if name not in schema.attributes:
                raise UnsupportedError(f"it has no attribute {name} at opset {self.source.opset}")
            if not stamps.has_type(value, kind := schema.attributes[name].type.name):
                raise Error(f"attribute {name} must be of type {kind.lower()}")
        required = {name for name, each in schema.attributes.items() if each.required} - {"consumed_inputs"}
        if missing := required - attributes.keys():
            raise Error(f"attribute {min(missing)} is required")
        # MXNet's repaired Gemm has no bias, which later opsets allow.
        least = 2 if node.op_type == "Gemm" else schema.min_input
        if not least <= len(node.inputs) <= schema.max_input:
            raise Error(f"it cannot take {len(node.inputs)} inputs at opset {self.source.opset}")
        for formal, value in zip(schema.inputs, node.inputs, strict=False):
            if value is None and formal.option.name != "Optional" and node.op_type != "Resize":
                raise Error(f"input {formal.name} is missing")
        if target.runtime == "torch" and schema.since_version > OPSET:
            newer_opsets.check_downgrade(node.op_type)

    def write(self, g: Builder, node: ir.Node, values: dict[ir.Value, Any]) -> list[Any]:
        used = [bool(output.uses()) or output.is_graph_output() for output in node.outputs]
        draft = Draft(node.op_type, self.source.opset, inputs_of(node, values), attributes_of(node), used)
        if self.source.graphs:
            return _completed(g, node, subgraphs.write(g, draft, values))
        if node.op_type == "Constant" and (array := _constant(draft.attributes)) is not None:
            return [g.const(array)]
        if self.source.doubt:
            stamps.refuse_if_readings_differ(g, draft, self.source.doubt)
        element_types.conform(g, draft, self.source.scalars_adapt)
        outputs = upgrade(g, draft)
        if outputs is None and g.target.runtime == "torch" and self.schema.since_version > OPSET:
            outputs = newer_opsets.downgrade(g, draft, self.schema)
        return _completed(g, node, outputs or _emit(g, draft))


def inputs_of(node: ir.Node, values: dict[ir.Value, Any]) -> list[Any]:
    return [None if value is None else values[value] for value in node.inputs]


def _emit(g: Builder, node: Draft) -> list[Value]:
    opset = OPSET if g.target.runtime == "torch" else max(OPSET, node.opset)
    schema = onnx.defs.get_schema(node.op_type, opset)
    if left := node.attributes.keys() - schema.attributes.keys():
        raise Error(f"attribute {min(left)} does not go with its other attributes and inputs")
    count = len(node.used)
    while count > 1 and not node.used[count - 1] and _is_optional(schema, count - 1):
        count -= 1
    gives_tensors = any(kind.startswith("tensor") for kind in schema.outputs[0].types)
    if gives_tensors and node.op_type != "Constant" and not any(map(is_opaque, node.inputs)):
        return g.at_opset(opset, node.op_type, count, node.inputs, node.attributes)
    typed = [standard_attribute(schema, *each) for each in node.attributes.items()]
    return copy_node(g, ("", node.op_type, opset), node.inputs, typed, count)


def _is_optional(schema: Any, index: int) -> bool:
    # In training, BatchNormalization must list its statistics.
    listed = index < len(schema.outputs) and schema.name != "BatchNormalization"
    return listed and schema.outputs[index].option.name == "Optional"


def _completed(g: Builder, node: ir.Node, outputs: list[Any]) -> list[Any]:
    """Takes from the file the dtypes and ranks that inference could not tell. Its sizes may be stale."""
    for output, declared in zip(outputs, node.outputs, strict=False):
        if output is None or output.dims is not None or not isinstance(declared.type, ir.TensorType):
            continue
        if output.inner.type is None:
            output.dtype, output.inner.type = declared.type.dtype, declared.type
        if declared.shape and output.dtype != DType.UNDEFINED:
            output.dims = tuple(g.symbols.derived() for _ in declared.shape)
            output.inner.shape = ir.Shape(output.dims)
    return outputs


def _constant(attributes: dict[str, Any]) -> np.ndarray | None:
    if len(attributes) != 1:
        raise Error("it must have exactly one value")
    [(name, value)] = attributes.items()
    if name == "sparse_value":
        raise UnsupportedError("attribute sparse_value is not supported in a file that needs repairs")
    if name.startswith(("value_float", "value_int")):
        return np.array(value, np.float32 if "float" in name else np.int64)
    return value if isinstance(value, np.ndarray) and value.dtype.kind not in "OSU" else None
