"""Makes a graph compute its half types in float32, since onnxruntime lacks many of their kernels."""

from __future__ import annotations

import numpy as np
import onnx
from onnx import TensorProto

HALF_TYPES = (TensorProto.FLOAT16, TensorProto.BFLOAT16)


def widen(graph: onnx.GraphProto) -> None:
    """The graph's half inputs and outputs become float32 too. An explicit cast still rounds."""
    for info in (*graph.input, *graph.output, *graph.value_info):
        if info.type.tensor_type.elem_type in HALF_TYPES:
            info.type.tensor_type.elem_type = TensorProto.FLOAT
    for tensor in graph.initializer:
        _widen_tensor(tensor)
    for index in reversed(range(len(graph.node))):
        node = graph.node[index]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                widen(attribute.g)
            if attribute.HasField("t"):
                _widen_tensor(attribute.t)
        if node.op_type == "Cast" and onnx.helper.get_node_attr_value(node, "to") in HALF_TYPES:
            rounded = node.output[0] + "/rounded"
            graph.node.insert(
                index + 1, onnx.helper.make_node("Cast", [rounded], node.output, to=TensorProto.FLOAT)
            )
            node.output[0] = rounded


def _widen_tensor(tensor: TensorProto) -> None:
    if tensor.data_type in HALF_TYPES:
        wide = onnx.numpy_helper.to_array(tensor).astype(np.float32)
        tensor.CopyFrom(onnx.numpy_helper.from_array(wide, tensor.name))
