"""onnxruntime ends the process on an LSTM or a GRU with no sequences, and on a GRU with no steps.

The lowerings never give it those. The nodes of an ONNX file may, so each gets a check that fails first.
"""

from __future__ import annotations

import secrets
from collections.abc import Iterator

import numpy as np
import onnx
from onnx.helper import make_node

from opregistry.graph import checks

_ABORTING = {("", "LSTM"), ("", "GRU"), ("com.microsoft", "DynamicQuantizeLSTM")}

Body = onnx.GraphProto | onnx.FunctionProto


def needs_checks(model: onnx.ModelProto) -> bool:
    return any(_aborts(node) for body in _bodies(model) for node in body.node)


def add_checks(model: onnx.ModelProto) -> None:
    for body in list(_bodies(model)):
        for place in reversed([place for place, node in enumerate(body.node) if _aborts(node)]):
            check = _check_of(body.node[place])
            body.node[place].input[0] = check[-1].output[0]
            for node in reversed(check):
                body.node.insert(place, node)


def _aborts(node: onnx.NodeProto) -> bool:
    return (node.domain.removeprefix("ai.onnx"), node.op_type) in _ABORTING and bool(node.input)


def _bodies(model: onnx.ModelProto) -> Iterator[Body]:
    waiting: list[Body] = [model.graph, *model.functions]
    while waiting:
        yield (body := waiting.pop())
        waiting += (each.g for node in body.node for each in node.attribute if each.HasField("g"))


def _check_of(node: onnx.NodeProto) -> list[onnx.NodeProto]:
    """A Reshape of the input to its own sizes, which are all one more if it is empty. Opset 7 has these."""
    x, stem = node.input[0], secrets.token_hex(8)
    shape, axis, count, some, none, extra, sizes, checked = (f"{stem}:{index}" for index in range(8))
    if node.op_type == "GRU":
        counting = [make_node("Size", [x], [count])]
    else:
        batch_first = any(each.name == "layout" and each.i for each in node.attribute)
        counting = [
            make_node("Constant", [], [axis], value=onnx.numpy_helper.from_array(np.array(1 - batch_first))),
            make_node("Gather", [shape, axis], [count]),
        ]
    name = checks.trap_name(node.name or node.op_type, f"onnxruntime's {node.op_type} takes no empty input")
    return [
        make_node("Shape", [x], [shape]),
        *counting,
        make_node("Cast", [count], [some], to=onnx.TensorProto.BOOL),
        make_node("Not", [some], [none]),
        make_node("Cast", [none], [extra], to=onnx.TensorProto.INT64),
        make_node("Add", [shape, extra], [sizes]),
        make_node("Reshape", [x, sizes], [checked], f"{name}{stem}"),
    ]
