"""Writes nodes that the builder cannot follow: those on sequences and maps, and those of other domains.

A value that is no tensor, or whose type nobody knows, has the dtype UNDEFINED.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

import onnx
import onnx_ir as ir

from opregistry.formats.onnx.tree import schema_at
from opregistry.graph import Builder, DType, Value, inference
from opregistry.graph.legacy import DECLARED_TYPE
from opregistry.io import onnxruntime_package


def is_opaque(value: Value | None) -> bool:
    return value is not None and value.dtype in (DType.UNDEFINED, DType.STRING)


@cache
def runtime_schemas() -> dict[tuple[str, str], Any]:
    """Every operator that onnxruntime knows, its own among them."""
    if not onnxruntime_package.is_installed():
        return {}
    bindings = onnxruntime_package.onnxruntime().capi._pybind_state
    schemas: list[Any] = getattr(bindings, "get_all_operator_schema", list)()
    return {(schema.domain, schema.name): schema for schema in schemas}


def copy_node(
    g: Builder,
    operator: tuple[str, str, int],
    inputs: Sequence[Value | None],
    attributes: Sequence[ir.Attr],
    count: int,
) -> list[Value]:
    """`operator` is a domain, a type and an opset."""
    domain, op_type, _ = operator
    types = _inferred(operator, inputs, attributes, count)
    declared = [_tensor_type(each) for each in types] or _by_constraints(operator, inputs, count)
    outputs = g.node(domain, op_type, inputs, attributes, declared)
    for output, each in zip(outputs, types, strict=False):
        if each.sequence_type.elem_type.HasField("tensor_type"):
            output.inner.type = ir.serde.deserialize_type_proto_for_type(each)
            sizes = _tensor_type(each.sequence_type.elem_type)[1]
            output.inner.shape = None if sizes is None else ir.Shape(sizes)
        if each.WhichOneof("value") not in (None, "tensor_type"):
            output.inner.meta[DECLARED_TYPE] = each
    return outputs


def _inferred(
    operator: tuple[str, str, int], inputs: Sequence[Value | None], attributes: Sequence[ir.Attr], count: int
) -> list[onnx.TypeProto]:
    domain, op_type, opset = operator
    schema = schema_at(op_type, opset, domain)
    if schema is None or any(value is not None and value.inner.type is None for value in inputs):
        return []
    node = inference.node_proto(op_type, inputs, attributes, count)
    node.domain = domain
    given = zip(node.input, inputs, strict=True)
    types = {name: ir.serde.serialize_value(value.inner).type for name, value in given if value is not None}
    try:
        results = onnx.shape_inference.infer_node_outputs(schema, node, types)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        return []  # onnxruntime will judge it
    return [results.get(name, onnx.TypeProto()) for name in node.output]


def _tensor_type(proto: onnx.TypeProto) -> inference.Inferred:
    tensor = proto.tensor_type
    sizes: list[Any] = [dim.dim_value if dim.HasField("dim_value") else None for dim in tensor.shape.dim]
    return DType(tensor.elem_type), sizes if tensor.HasField("shape") else None


def _by_constraints(
    operator: tuple[str, str, int], inputs: Sequence[Value | None], count: int
) -> list[inference.Inferred]:
    """An output that shares a type constraint with an input has its dtype."""
    schema = runtime_schemas().get(operator[:2])
    if schema is None or not schema.outputs:
        return [(DType.UNDEFINED, None)] * count
    given = zip(schema.inputs, inputs, strict=False)
    bound = {formal.typeStr: value.dtype for formal, value in given if value is not None}
    formals = [schema.outputs[min(index, len(schema.outputs) - 1)] for index in range(count)]
    return [(bound.get(formal.typeStr, DType.UNDEFINED), None) for formal in formals]
