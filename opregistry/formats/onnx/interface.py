"""What a file declares of its inputs, outputs and origin, which the repaired file keeps."""

from __future__ import annotations

import onnx
import onnx_ir as ir

from opregistry.formats.onnx import newer_opsets
from opregistry.formats.onnx.plan import Plan
from opregistry.graph.legacy import DECLARED_TYPE
from opregistry.graph.target import OPSET, Target
from opregistry.passes.kernel_types import supply_kernels

_DTYPES = frozenset(map(int, ir.DataType)) - {0}


def declare(value: ir.Value, info: onnx.ValueInfoProto) -> ir.Value:
    tensor = info.type.tensor_type
    if tensor.elem_type in _DTYPES:
        value.type = ir.TensorType(ir.DataType(tensor.elem_type))
    if tensor.HasField("shape"):
        # Early exporters wrote 0 or -1 for a free size.
        value.shape = ir.Shape([dim.dim_value if dim.dim_value > 0 else None for dim in tensor.shape.dim])
    return value


def restore(plan: Plan, model: ir.Model, target: Target) -> None:
    if target.runtime != "onnx":
        return
    proto, graph = plan.file.proto, model.graph
    if plan.written_opset > OPSET:
        newer_opsets.raise_to(graph, plan.written_opset)
        known = min(plan.written_opset, onnx.defs.onnx_opset_version())
        model.ir_version = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", known)])
    supply_kernels(graph)
    graph.opset_imports.update(
        {each: plan.opsets[each] for each in graph.opset_imports if each and each in plan.opsets}
    )
    model.doc_string, model.domain, model.model_version = proto.doc_string, proto.domain, proto.model_version
    model.metadata_props.update({entry.key: entry.value for entry in proto.metadata_props})

    declared = {info.name: info for info in (*proto.graph.output, *proto.graph.input)}
    for value in (*graph.inputs, *graph.outputs):
        if info := declared.get(value.name or ""):
            value.doc_string = info.doc_string or None
            if value.shape is None:
                value.meta.setdefault(DECLARED_TYPE, info.type)


def size_names(graph: onnx.GraphProto) -> dict[tuple[str, int], str]:
    return {
        (info.name, axis): dim.dim_param
        for info in (*graph.output, *graph.input)
        for axis, dim in enumerate(info.type.tensor_type.shape.dim)
        if dim.dim_param
    }
