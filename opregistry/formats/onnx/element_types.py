"""Repairs of element types, which early exporters did not check."""

from __future__ import annotations

from typing import Any

from onnx import TensorProto

from opregistry.formats.onnx.aten_nodes import is_aten
from opregistry.formats.onnx.tree import FileGraph, FileNode, Kind, Report, schema_at

_SAME_TYPED = ("Add", "Sub", "Mul", "Div", "Greater", "Less", "Equal", "Max", "Min")
_WIDENINGS = ((TensorProto.FLOAT, TensorProto.DOUBLE), (TensorProto.INT32, TensorProto.INT64))


class ElementTypes:
    """Follows types through the nodes where that is plain. Any other is 0."""

    def __init__(self, root: FileGraph, report: Report) -> None:
        self._root, self._report = root, report
        self._types: dict[str, int] = {}
        self._scalars: set[str] = set()

    def repair_scalars(self) -> None:
        """MXNet 1.3 and PyTorch 1.0 stored a Python number as float64 or int64, whatever the data's type."""
        for graph in list(self._root.graphs()):
            self._types |= {info.name: info.type.tensor_type.elem_type for info in graph.proto.input}
            for tensor in graph.proto.initializer:
                self._note(tensor.name, tensor)
            nodes, graph.nodes = graph.nodes, []
            for node in nodes:
                graph.nodes += [*self._cast_scalar(node), node]
                if node.op_type == "Constant" and node.outputs:
                    self._note(node.outputs[0], node.attributes.get("value"))
                elif node.outputs:
                    self._types[node.outputs[0]] = self._result_type(node)

    def widen_outputs(self) -> None:
        """Gives an output the type that the file declares, where that loses nothing."""
        graph = self._root
        for info in graph.proto.output:
            declared, inner = info.type.tensor_type.elem_type, f"{info.name}/narrow"
            is_read = any(info.name in node.inputs for node in graph.all_nodes())
            if is_read or (self._types.get(info.name), declared) not in _WIDENINGS:
                continue
            for node in [node for node in graph.nodes if node.outputs[:1] == [info.name]]:
                node.outputs[0] = inner
                graph.nodes.append(
                    FileNode("", "Cast", inner, [inner], [info.name], {"to": declared}, 6, Kind.STANDARD)
                )
                self._report.of_node(node, "its result is widened to the type that the file declares")

    def _note(self, name: str, tensor: Any) -> None:
        is_tensor = isinstance(tensor, TensorProto)
        self._types[name] = tensor.data_type if is_tensor else 0
        if is_tensor and set(tensor.dims) <= {1}:
            self._scalars.add(name)
        else:
            self._scalars.discard(name)

    def _cast_scalar(self, node: FileNode) -> list[FileNode]:
        takes_one_type = node.op_type in _SAME_TYPED or (node.op_type == "Pow" and node.opset < 12)
        types = [self._types.get(name, 0) for name in node.inputs]
        if node.domain or not takes_one_type or len(types) != 2 or types[0] == types[1]:
            return []
        index = int(node.inputs[1] in self._scalars)
        if node.inputs[index] not in self._scalars or not (all(types) or node.opset <= 9):
            return []
        # Where the other type is not known the cast is a precaution, which vanishes if they agree.
        if all(types):
            self._report.of_node(node, "a scalar takes the type of the other operand")
        name, operands = f"{node.name}/scalar", [node.inputs[index], node.inputs[1 - index]]
        node.inputs[index], self._types[name] = name, types[1 - index]
        return [FileNode("", "CastLike", name, operands, [name], {}, 15, Kind.STANDARD)]

    def _result_type(self, node: FileNode) -> int:
        types = [self._types.get(name, 0) for name in node.inputs]
        if node.op_type == "Cast":
            return to if isinstance(to := node.attributes.get("to"), int) else 0
        schema = None if node.domain else schema_at(node.op_type, node.opset)
        if schema is None or not schema.outputs:
            keeps_type = is_aten(node) and node.attributes.get("operator") not in ("type_as", "where")
            return TensorProto.FLOAT if keeps_type and types[:1] == [TensorProto.FLOAT] else 0
        result = schema.outputs[0]
        if result.types == {"tensor(int64)"}:
            return TensorProto.INT64
        shared = [
            kind
            for formal, kind in zip(schema.inputs, types, strict=False)
            if formal.type_str == result.type_str
        ]
        return next(filter(None, shared), 0)
