"""Standard nodes that an exporter wrote with its own framework's meaning."""

from __future__ import annotations

import onnx
from onnx import TensorProto

from opregistry.formats.onnx import caffe2_exporter
from opregistry.formats.onnx.tree import FileGraph, FileNode, Kind, Report

# In this opset a 1-D slope is per channel, and Gemm flattens its operands.
_CHANNELS_FIRST_OPSET = 6
_KEEPS_RANK = frozenset(
    {"Add", "Sub", "Mul", "Div", "Pow", "Sum", "Concat", "Dropout", "Identity", "Cast"}
    | {"BatchNormalization", "LpNormalization"}
    | {"Relu", "PRelu", "LeakyRelu", "Elu", "Sigmoid", "Tanh", "Softplus", "Softmax", "Clip"}
)


class Exporters:
    def __init__(self, model: onnx.ModelProto, graph: FileGraph, report: Report) -> None:
        self._model, self._graph, self._report = model, graph, report
        self._producers = {name: node for node in graph.all_nodes() for name in node.outputs}
        self._stored = {tensor.name: tensor for each in graph.graphs() for tensor in each.proto.initializer}
        self._input_ranks = {each.name: len(each.type.tensor_type.shape.dim) for each in model.graph.input}
        self.notes: list[str] = []

    def repair(self) -> None:
        nodes = [node for node in self._graph.all_nodes() if not node.domain and node.kind is Kind.UNKNOWN]
        normalised_images = [self._repair_spatial(node) for node in nodes if self._has_false_spatial(node)]
        # Tools rename graphs, and then that attribute still gives the exporter away.
        from_mxnet = self._model.graph.name == "mxnet_converted_model" or (
            any(normalised_images) and not self._model.producer_name
        )
        from_caffe2 = caffe2_exporter.is_from_caffe2(self._model)
        for node in nodes:
            if from_caffe2:
                caffe2_exporter.repair(node, self._report)
            if node.op_type == "PRelu" and not node.domain and (from_mxnet or from_caffe2):
                self._repair_slope(node)
            # The exporter that MXNet has had since 1.9 starts at opset 12, and has none of these faults.
            if from_mxnet and node.opset < 12:
                self._repair_mxnet(node)
        if from_mxnet and any(node.op_type == "BatchNormalization" and node.opset < 12 for node in nodes):
            self.notes.append(
                "MXNet's exporter did not record fix_gamma, so BatchNormalization uses the stored gamma."
            )

    def _has_false_spatial(self, node: FileNode) -> bool:
        scale = self._stored_input(node, 1)
        per_channel = scale is not None and len(scale.dims) == 1
        return node.op_type == "BatchNormalization" and node.attributes.get("spatial") == 0 and per_channel

    def _repair_spatial(self, node: FileNode) -> bool:
        """Returns whether it mattered: on a matrix both values mean the same."""
        if node.opset < 9 and self._is_matrix(node.inputs[0]):
            return False
        del node.attributes["spatial"]
        self._report.of_node(node, "spatial=0 with parameters for each channel means spatial=1")
        return True

    def _repair_slope(self, node: FileNode) -> None:
        slope = self._stored_input(node, 1)
        if slope and len(slope.dims) == 1 and slope.dims[0] > 1 and not self._is_matrix(node.inputs[0]):
            node.opset = _CHANNELS_FIRST_OPSET
            self._report.of_node(node, "a 1-D slope runs along the channels")

    def _repair_mxnet(self, node: FileNode) -> None:
        attributes = node.attributes
        if node.op_type == "Gemm" and node.inputs:
            if not self._is_matrix(node.inputs[0]):
                node.opset = _CHANNELS_FIRST_OPSET
                self._report.of_node(node, "the input is flattened first")
            if (bias := self._stored_input(node, 2)) and bias.data_type == TensorProto.INT64:
                del node.inputs[2:]
                self._report.of_node(node, "the int64 zero that stood for no bias was dropped")
        elif node.op_type == "Crop" and attributes.get("scale") == (1, 1):
            if isinstance(border := attributes.get("border"), tuple) and len(border) == 4:
                left, top, right, bottom = border
                attributes.update(border=(left, top, 0, 0), scale=(bottom - top, right - left))
                self._report.of_node(node, "border holds the window's corners, not margins")
        elif node.op_type == "AveragePool" and "count_include_pad" not in attributes:
            pads = attributes.get("pads")
            if isinstance(pads, tuple) and any(pads):
                attributes["count_include_pad"], node.opset = 1, max(node.opset, 7)
                self._report.of_node(node, "padding counts in the average, as it does by default in MXNet")

    def _stored_input(self, node: FileNode, index: int) -> TensorProto | None:
        return self._stored.get(node.inputs[index]) if index < len(node.inputs) else None

    def _is_matrix(self, name: str) -> bool:
        """False where it is not certain."""
        for _ in self._producers:  # a bound, in case a damaged graph has a cycle
            node = self._producers.get(name)
            if node is None or node.op_type not in _KEEPS_RANK or not node.inputs:
                break
            name = next((each for each in node.inputs if each not in self._stored), node.inputs[0])
        if (node := self._producers.get(name)) is None:
            return self._input_ranks.get(name) == 2
        if node.op_type == "Reshape" and (shape := self._stored_input(node, 1)):
            return list(shape.dims) == [2]
        return node.op_type in ("Flatten", "Gemm")
