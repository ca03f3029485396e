"""Makes a graph compute its half types in float32, since onnxruntime's CPU lacks many of their kernels."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from opregistry.passes.editor import Editor, setting

HALF_TYPES = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)


def widen(editor: Editor) -> None:
    """The graph's half inputs and outputs become float32 too. An explicit cast still rounds."""
    graphs = [editor.graph, *editor.graph.subgraphs()]
    values = [value for graph in graphs for value in (*graph.inputs, *graph.initializers.values())]
    for node in list(editor.graph.all_nodes()):
        values += node.outputs
        for name, attribute in list(node.attributes.items()):
            if attribute.type == ir.AttributeType.TENSOR and attribute.value.dtype in HALF_TYPES:
                node.attributes[name] = ir.AttrTensor(name, _widened(attribute.value))
        if node.op_type == "Cast" and (half := setting(node, "to")) in HALF_TYPES:
            rounded = editor.before(node, "Cast", node.inputs[0], to=half)
            editor.rewrite(node, "Cast", rounded, to=ir.DataType.FLOAT)
    for value in values:
        if isinstance(value.type, ir.TensorType) and value.dtype in HALF_TYPES:
            value.type = ir.TensorType(ir.DataType.FLOAT)
            if value.const_value is not None:
                value.const_value = _widened(value.const_value)


def _widened(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
    return ir.Tensor(tensor.numpy().astype(np.float32), name=tensor.name)
