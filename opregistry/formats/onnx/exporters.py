"""Standard nodes that an exporter wrote with its own framework's meaning."""

from __future__ import annotations

import onnx
from onnx import TensorProto

from opregistry.formats.onnx import caffe2_exporter
from opregistry.formats.onnx.file import OnnxFile
from opregistry.formats.onnx.tree import FileGraph, FileNode, Kind, Report

# In this opset a 1-D slope is per channel, and Gemm flattens its operands.
_CHANNELS_FIRST_OPSET = 6
_KEEPS_RANK = frozenset(
    {"Add", "Sub", "Mul", "Div", "Pow", "Sum", "Concat", "Dropout", "Identity", "Cast"}
    | {"BatchNormalization", "LpNormalization"}
    | {"Relu", "PRelu", "LeakyRelu", "Elu", "Sigmoid", "Tanh", "Softplus", "Softmax", "Clip"}
)


class Exporters:
    def __init__(self, file: OnnxFile, model: onnx.ModelProto, graph: FileGraph, report: Report) -> None:
        self._file, self._model, self._graph, self._report = file, model, graph, report
        self.from_mxnet = False
        self._producers = {name: node for node in graph.all_nodes() for name in node.outputs}
        self._stored = {tensor.name: tensor for each in graph.graphs() for tensor in each.proto.initializer}
        self._input_ranks = {each.name: len(each.type.tensor_type.shape.dim) for each in model.graph.input}
        self._shapes: dict[str, list[int]] | None = None
        self.notes: list[str] = []

    def repair(self) -> None:
        nodes = [node for node in self._graph.all_nodes() if not node.domain and node.kind is Kind.UNKNOWN]
        normalised_images = [self._repair_spatial(node) for node in nodes if self._has_false_spatial(node)]
        # Tools rename graphs, and then that attribute still gives the exporter away.
        self.from_mxnet = from_mxnet = self._model.graph.name == "mxnet_converted_model" or (
            any(normalised_images) and not self._model.producer_name
        )
        from_caffe2 = caffe2_exporter.is_from_caffe2(self._model)
        if from_caffe2:
            caffe2_exporter.repair_expansions(self._graph, self._report)
            caffe2_exporter.repair_split_info(self._graph, self._report)
        for node in nodes:
            if node.op_type.startswith("FakeQuantize") and "Perchannel" in node.op_type:
                self._restore_channel_axis(node, nodes)
            if node.op_type in ("QuantizeLinear", "DequantizeLinear") and "quant_min" in node.attributes:
                self._keep_range(node)
            if from_caffe2:
                caffe2_exporter.repair(node, self._report)
            if node.op_type == "PRelu" and not node.domain and (from_mxnet or from_caffe2):
                self._repair_slope(node)
            if from_mxnet and node.op_type == "Gemm":
                self._repair_flatten(node)
            # The exporter that MXNet has had since 1.9 starts at opset 12, and has none of these faults.
            if from_mxnet and node.opset < 12:
                self._repair_mxnet(node)
            if from_mxnet and node.op_type == "Softmax" and node.opset < 13:
                self._repair_softmax(node)
        if from_mxnet:
            self._note_gammas([node for node in nodes if node.op_type == "BatchNormalization"])

    def _restore_channel_axis(self, quantizer: FileNode, nodes: list[FileNode]) -> None:
        """MQBench leaves it out. It quantises each output channel of a weight."""
        readers = [node for node in nodes if node.inputs[1:2] == quantizer.outputs]
        if any(node.op_type == "ConvTranspose" for node in readers):
            quantizer.attributes.setdefault("ch_axis", 1)

    def _keep_range(self, node: FileNode) -> None:
        """MQBench 0.0.7 writes a fake quantiser as the standard pair, and adds its range to both."""
        if node.op_type == "QuantizeLinear":
            node.op_type = "QuantizeLinearInRange"
        else:
            node.attributes = {key: x for key, x in node.attributes.items() if not key.startswith("quant_m")}
            self._report.of_node(node, "quant_min and quant_max concern only its QuantizeLinear")

    def _note_gammas(self, nodes: list[FileNode]) -> None:
        stored = [(node, gamma) for node in nodes if (gamma := self._stored_input(node, 1))]
        if names := [node.name for node, gamma in stored if (self._file.array(gamma) != 1).any()]:
            more = f" and {len(names) - 1} more" * (len(names) > 1)
            self._note_dropped(
                "fix_gamma",
                f"BatchNormalization {names[0]!r}{more} will use a stored gamma that is not 1. MXNet ignored "
                "it wherever fix_gamma was true, as it is by default",
            )

    def _note_dropped(self, setting: str, consequence: str) -> None:
        note = (
            f"MXNet's exporter did not record {setting}. {consequence}. If the results differ from MXNet's, "
            "load the checkpoint (NAME-symbol.json and its .params), which has the setting."
        )
        if note not in self.notes:
            self.notes.append(note)

    def _repair_flatten(self, gemm: FileNode) -> None:
        """MXNet 1.9 wrote a FullyConnected that left flatten at its default, True, as if it were False."""
        flatten = self._producers.get(gemm.inputs[0]) if gemm.inputs else None
        name = gemm.outputs[0].removesuffix("_gemm") if gemm.outputs else ""
        reshape = self._producers.get(name)
        if flatten is None or reshape is None or (flatten.op_type, reshape.op_type) != ("Flatten", "Reshape"):
            return
        weight, data = self._stored_input(gemm, 1), flatten.inputs[0] if flatten.inputs else ""
        if weight is None or len(weight.dims) != 2 or flatten.attributes.get("axis") != -1:
            return
        # Where the last axis is as wide as the weight, flatten was False, or it changes no number.
        sizes = self._sizes(data)
        if len(sizes) > 2 and sizes[-1] not in (0, weight.dims[1]):
            flatten.attributes["axis"] = 1
            reshape.op_type, reshape.inputs, reshape.attributes = "Identity", reshape.inputs[:1], {}
            self._shapes = None
            self._report.of_node(gemm, "the input is flattened first, as the weight's width shows")

    def _sizes(self, name: str) -> list[int]:
        """0 is a size that is not known."""
        if self._shapes is None:
            self._shapes = _inferred_sizes(self._model, self._graph)
        return self._shapes.get(name, [])

    def _repair_softmax(self, node: FileNode) -> None:
        axis = node.attributes.get("axis", -1)
        if axis == -1 or not node.inputs or self._is_matrix(node.inputs[0]):
            return
        sizes = self._sizes(node.inputs[0])
        if isinstance(axis, int) and 0 <= axis < len(sizes) and set(sizes[axis + 1 :]) <= {1}:
            return
        node.opset = 13
        self._report.of_node(node, "it spans its own axis alone, as in MXNet")
        if axis == 1 and any(each.name in node.outputs for each in self._model.graph.output):
            node.doubt = (
                "MXNet's exporter wrote this node both for a softmax over the channels, and for a "
                "SoftmaxOutput over all axes but the first. Load the checkpoint, or for the channels map "
                "it: --map Softmax=onnx::Softmax"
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
                node.opset = node.opset if node.opset == _CHANNELS_FIRST_OPSET else 11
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
                self._note_dropped("count_include_pad", "AveragePool will count its padding, as by default")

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


def _inferred_sizes(model: onnx.ModelProto, graph: FileGraph) -> dict[str, list[int]]:
    """Of the graph as it has been repaired so far. Its weights are declared, not copied."""
    bare = onnx.ModelProto(ir_version=8, opset_import=model.opset_import)
    stored = {tensor.name: tensor for tensor in model.graph.initializer}
    bare.graph.input.extend(each for each in model.graph.input if each.name not in stored)
    for name, tensor in stored.items():
        if tensor.data_type == TensorProto.INT64 and not tensor.external_data:
            bare.graph.initializer.append(tensor)
        else:
            bare.graph.input.append(onnx.helper.make_tensor_value_info(name, tensor.data_type, tensor.dims))
    for node in graph.nodes:
        copy = bare.graph.node.add(op_type=node.op_type, input=node.inputs, output=node.outputs)
        copy.attribute.extend(each for name, each in node.stored.items() if name in node.attributes)
        if node.op_type == "Flatten" and copy.attribute and isinstance(node.attributes.get("axis"), int):
            copy.attribute[0].i = node.attributes["axis"]
    try:
        inferred = onnx.shape_inference.infer_shapes(bare, data_prop=True).graph
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
        return {}
    return {
        each.name: [dim.dim_value for dim in each.type.tensor_type.shape.dim]
        for each in (*inferred.input, *inferred.value_info)
    }
