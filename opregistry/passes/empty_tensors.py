"""Before 1.32, onnxruntime divides by zero on some empty tensors, which ends the process."""

from __future__ import annotations

import onnx
import onnxruntime
from onnx.helper import make_node

IS_NEEDED = tuple(map(int, onnxruntime.__version__.split(".")[:2])) < (1, 32)

# Its fused product does so for a matrix with no rows.
UNSAFE_OPTIMIZERS = ["MatmulTransposeFusion"]


def guard_top_k(graph: onnx.GraphProto) -> None:
    """An empty axis is padded to one element before, and cut back after. The opset must be 11 or later."""
    for index in reversed(range(len(graph.node))):
        node = graph.node[index]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                guard_top_k(attribute.g)
        if node.op_type != "TopK" or node.domain:
            continue
        data, results = node.input[0], [name for name in node.output if name]
        shape, zeros, empty, extra, pads, padded = (f"{results[0]}/guard{step}" for step in range(6))
        before = [
            make_node("Shape", [data], [shape]),
            make_node("Sub", [shape, shape], [zeros]),
            make_node("Equal", [shape, zeros], [empty]),
            make_node("Cast", [empty], [extra], to=onnx.TensorProto.INT64),
            make_node("Concat", [zeros, extra], [pads], axis=0),
            make_node("Pad", [data, pads], [padded]),
        ]
        after = [make_node("Slice", [f"{name}/uncut", zeros, shape], [name]) for name in results]
        node.input[0], node.output[:] = padded, [name and f"{name}/uncut" for name in node.output]
        for offset, added in [*enumerate(before), *enumerate(after, len(before) + 1)]:
            graph.node.insert(index + offset, added)
