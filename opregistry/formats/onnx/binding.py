"""Finds the operator that a node means, by its domain and type."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from onnx import TensorProto

from opregistry import catalog
from opregistry.catalog import Entry, lists
from opregistry.catalog.sources import legacy_record
from opregistry.core import DOMAIN_PREFIX
from opregistry.errors import Error
from opregistry.formats.mappings import Mappings, NodeMapping
from opregistry.formats.onnx import aten_nodes, caffe2_exporter, stamps
from opregistry.formats.onnx.copied import runtime_schemas
from opregistry.formats.onnx.file import OnnxFile
from opregistry.formats.onnx.tree import FileNode, Kind, Report, pytorch_version, schema_at
from opregistry.graph.target import OPSET

# The frameworks whose operators an exporter's domain holds, in the order that they are searched.
_DOMAINS = {
    caffe2_exporter.DOMAIN: ("caffe2",),
    "_caffe2": ("caffe2",),
    "Paddle": ("paddle.fluid",),
    "mmcv": ("mmdeploy", "mmcv"),
    "mmdeploy": ("mmdeploy", "mmcv"),
    "com.microsoft": ("onnx", "microsoft"),
    "ai.onnx.contrib": ("microsoft", "tensorflow"),
    "org.openvinotoolkit": ("openvino",),
    **dict.fromkeys(
        ("qonnx.custom_op.general", "finn.custom_op.general", "finn", "onnx.brevitas"), ("qonnx",)
    ),
    **dict.fromkeys(("ai.onnx.converters.tensorflow", "com.google.tensorflow"), ("tensorflow",)),
}
# Export scripts put these in a domain of their own choosing. The names can mean nothing else.
_IN_ANY_DOMAIN = {
    "mmdeploy": ("MMCV", "BatchMultiClassNMS", "RoiExtractor", "Yolov3", "PriorBox", "DetectionOutput"),
    "mmcv": (
        *("MMCV", "TRT", "_DCN", "DCN", "ModulatedDeformConv", "deform_conv", "bev_pool", "BEVPool"),
        *("dcn_v2", "DeformConv2d", "DeformConvFunction", "ModulatedDeformableConv"),
        *("GatherTopk", "GridPriorsTRT", "ScaledDotProductAttentionTRT"),
    ),
    "mqbench": ("",),
    "openvino": ("FakeQuantize", "PriorBox", "DetectionOutput", "ExperimentalDetectron", "DeformableConv2D"),
    "tensorrt": ("",),
}
# onnxruntime has them, but they only stand in for standard operators that the exporter lacked.
_STAND_INS = ("GridSample", "Inverse")
# It has these only for CUDA.
_NOT_ON_A_CPU = ("Rfft", "Irfft")
# They choose a TensorRT plugin.
_PLUGIN_ATTRIBUTES = ("plugin_version", "plugin_namespace")
# Why a file does not say enough to run these.
_UNDEFINED = {
    "EfficientRotatedNMS_TRT": "its measure of overlap differs between releases of the plugin",
    "QcQuantizeOp": "its settings lie in the memory of the AIMET process that wrote it",
    "ScatterBEV": "the size of its map is compiled into the plugin",
    **dict.fromkeys(
        ("Convolution2DTransposeBias", "MaxPoolingWithArgmax2D", "MaxUnpooling2D"),
        "tf2onnx dropped its strides and padding",
    ),
    "TRTEngineOp": "it holds a compiled TensorRT engine",
}


class Binder:
    def __init__(self, file: OnnxFile, mappings: Mappings, report: Report) -> None:
        if not isinstance(mappings, Mapping) or not all(
            isinstance(each, str | NodeMapping) for each in mappings.values()
        ):
            raise Error("The mappings are a dict by node type, and each must be a name or a NodeMapping.")
        self._mappings = {
            key.removeprefix("ai.onnx::"): NodeMapping(each) if isinstance(each, str) else each
            for key, each in mappings.items()
        }
        self._file, self._report = file, report
        self._from_caffe2 = caffe2_exporter.is_from_caffe2(file.proto)
        self._from_tensorflow = file.proto.producer_name in ("tf2onnx", "keras2onnx")

    def apply_mappings(self, nodes: list[FileNode]) -> None:
        unused = set(self._mappings)
        for node in nodes:
            if keys := [
                key for key in (f"{node.domain}::{node.op_type}", node.op_type) if key in self._mappings
            ]:
                unused.difference_update(keys)
                self._report.of_node(node, f"mapped onto {self._mappings[keys[0]].operator}")
                _apply(self._mappings[keys[0]], node)
        if unused:
            raise Error(f"{self._file} has no node {min(unused)}, for which a mapping was given.")

    def bind(self, node: FileNode) -> None:
        if aten_nodes.is_aten(node):
            aten_nodes.bind(node, pytorch_version(self._file.proto), self._report)
        elif (node.domain, node.op_type) == ("ncnn", "LSTM"):
            self._report.of_node(node, "it is the standard LSTM")
            node.kind, node.domain, node.opset = Kind.STANDARD, "", OPSET
        elif node.op_type in _UNDEFINED:
            node.blocker = f"the file does not define it, since {_UNDEFINED[node.op_type]}"
        elif not node.domain and self._is_standard(node):
            node.kind = Kind.STANDARD
        elif entry := self._operator(node):
            self._report.of_binding(node, entry.qualified_name, _is_onnxruntimes(node))
            self._bind_operator(node, entry)
        elif not node.domain and (first := _first_opset(node.op_type)):
            # onnxruntime has long taken a few of these early.
            if not _runtime_has(node):
                self._report.of_node(node, f"read as in opset {first}, the first to have it")
            node.kind, node.opset = Kind.STANDARD, first
        elif (node.domain, node.op_type) in runtime_schemas():
            node.kind = Kind.FOREIGN

    def _is_standard(self, node: FileNode) -> bool:
        schema = schema_at(node.op_type, node.opset)
        if schema and schema.deprecated and node.op_type in ("Upsample", "Scatter"):
            self._report.of_node(node, "it was removed from the standard, and its successor takes its place")
        return schema is not None

    def _operator(self, node: FileNode) -> Entry | None:
        # Some scripts for TensorRT give every custom node the type Plugin.
        name = (
            "_DCNv2" if (node.op_type, node.attributes.get("name")) == ("Plugin", "DCNv2") else node.op_type
        )
        if node.domain.startswith(DOMAIN_PREFIX):
            searched: Sequence[str] = [node.domain.removeprefix(DOMAIN_PREFIX)]
        elif node.domain:
            searched = _DOMAINS.get(node.domain, ())
        elif self._from_caffe2:
            searched = ["caffe2", "onnx"]
        elif self._from_tensorflow:
            searched = ["onnx", "tensorflow"]
        elif (first := _first_opset(name)) and stamps.runtime_has_opset(first):
            searched = ["onnx"]
        else:
            searched = ["onnx", "caffe2", "tensorflow"]
        if _is_onnxruntimes(node) and name not in _STAND_INS:
            return None
        searched = [*searched, *(each for each, starts in _IN_ANY_DOMAIN.items() if name.startswith(starts))]
        found = [entry for framework in searched if (entry := catalog.find(framework, name))]
        # Of two operators with this name, it is the one that has more of its attributes.
        supported = (each for each in found if each.supported)
        entry = min(supported, key=lambda each: len(node.attributes.keys() - each.attributes), default=None)
        if entry is None and found:
            reason = found[0].why_left_out
            node.blocker = f"{found[0].qualified_name} is not supported" + (f" ({reason})" if reason else "")
        return entry

    def _bind_operator(self, node: FileNode, entry: Entry) -> None:
        if entry.framework == "caffe2" and (node.domain or self._from_caffe2):
            for name in _unread_arguments(node, entry):
                self._report.of_node(node, f"Caffe2's {name} had no effect, and was dropped")
                del node.attributes[name]
        if node.domain == "Paddle" and entry.framework == "paddle.fluid":
            _restore_paddle_slots(node, entry)
        elif entry.inputs and entry.inputs[-1].endswith("*") and not entry.is_open:
            rest = node.inputs[len(entry.inputs) - 1 :]
            if any(not name and later for name, later in pairwise(rest)):
                node.blocker = f"one of its {entry.inputs[-1][:-1]} is missing"
        if entry.name == "Int8GivenTensorFill" and isinstance(node.attributes.get("values"), str):
            node.attributes["values"] = node.stored["values"].s  # these are bytes, not text
        if entry.framework in ("mmcv", "mmdeploy", "tensorrt", "openvino"):
            self._unwrap_numbers(node, entry)
        for name in _PLUGIN_ATTRIBUTES:
            if name not in entry.attributes:
                node.attributes.pop(name, None)
        node.kind, node.domain, node.op_type = Kind.OPERATOR, entry.framework, entry.name

    def _unwrap_numbers(self, node: FileNode, entry: Entry) -> None:
        """A plugin gets every attribute as a flat array, so scripts write lists and numbers alike."""
        for name, given in node.attributes.items():
            is_tensor = isinstance(given, TensorProto)
            if name in entry.attributes and entry.attributes[name].type == "ndarray":
                is_numbers = isinstance(given, tuple) and all(isinstance(x, int | float) for x in given[:1])
                node.attributes[name] = np.array(given, np.float32) if is_numbers else given
                continue
            value = tuple(self._file.array(given).reshape(-1).tolist()) if is_tensor else given
            is_single = name in entry.attributes and not entry.attributes[name].type.endswith("[]")
            if is_single and isinstance(value, tuple) and len(value) == 1:
                self._report.of_node(node, f"the list of one in {name} is read as a number")
                [value] = value
            wants_integer = name in entry.attributes and entry.attributes[name].type in ("int", "int[]")
            if wants_integer and isinstance(value, str) and value.isdecimal():
                self._report.of_node(node, f"the text in {name} is read as a number")
                value = int(value)
            node.attributes[name] = value


def _is_onnxruntimes(node: FileNode) -> bool:
    is_known = node.domain == "com.microsoft" and (node.domain, node.op_type) in runtime_schemas()
    return is_known and node.op_type not in _NOT_ON_A_CPU


def _first_opset(op_type: str) -> int | None:
    schema = schema_at(op_type, 2**16)
    while schema and (older := schema_at(op_type, schema.since_version - 1)):
        schema = older
    return schema.since_version if schema else None


def _runtime_has(node: FileNode) -> bool:
    return node.op_type == "LayerNormalization" or (node.op_type == "ThresholdedRelu" and node.opset < 10)


def _unread_arguments(node: FileNode, entry: Entry) -> list[str]:
    """Caffe2 ignored an argument that the operator did not read, such as a misspelt one."""
    if entry.is_open:
        return []
    specs = entry.kernel.schema.attributes if entry.kernel else ()
    read = {*entry.attributes, *(alias for spec in specs for alias in spec.aliases)}
    return sorted(node.attributes.keys() - read)


def _restore_paddle_slots(node: FileNode, entry: Entry) -> None:
    """paddle2onnx lists the slots that are present in alphabetical order, without their names."""
    record = legacy_record(entry.framework, entry.name)
    try:
        inputs = _by_slot(node.inputs, record.get("inputs", ()), entry.inputs, "inputs")
        outputs = _by_slot(node.outputs, record.get("outputs", ()), entry.outputs, "outputs")
    except Error as error:
        node.blocker = str(error)
        return
    node.inputs, node.input_lists = lists.flat(inputs), lists.lengths_of(inputs)
    node.outputs, node.output_lists = lists.flat(outputs), lists.lengths_of(outputs)


def _by_slot(names: list[str], slots: Sequence[str], order: Sequence[str], what: str) -> list[Any]:
    ordered = sorted(slots, key=lambda slot: slot.rstrip("*?"))
    required = [slot for slot in ordered if not slot.endswith("?")]
    spreads = [slot for slot in required if "*" in slot]
    present = ordered if len(names) == len(ordered) and not spreads else required
    extra = len(names) - len(present)
    if extra < 0 or (extra and len(spreads) != 1):
        raise Error(
            f"its {len(names)} {what} do not tell which of {', '.join(ordered)} they are; map it by hand"
        )
    lengths = tuple((1 + extra * (slot in spreads)) if "*" in slot else None for slot in present)
    given = {
        slot.rstrip("*?"): each for slot, each in zip(present, lists.grouped(names, lengths), strict=True)
    }
    bare = [slot.rstrip("*?") for slot in order]
    return [
        given.get(slot, "")
        for slot in (bare if given.keys() <= set(bare) else [s.rstrip("*?") for s in slots])
    ]


def _apply(mapping: NodeMapping, node: FileNode) -> None:
    renamed = {mapping.rename.get(name, name): value for name, value in node.attributes.items()}
    node.attributes = {name: value for name, value in renamed.items() if name} | dict(mapping.fixed)
    if mapping.inputs is not None:
        _check_positions(node, "inputs", mapping.inputs, [None, *range(len(node.inputs))])
        node.inputs = ["" if index is None else node.inputs[index] for index in mapping.inputs]
    if mapping.outputs is not None:
        _check_positions(node, "outputs", mapping.outputs, range(256))
        wanted = dict(zip(mapping.outputs, node.outputs, strict=False))
        if len(wanted) != len(node.outputs):
            raise Error(
                f"The mapping of {node} must give each of its {len(node.outputs)} outputs a position."
            )
        node.outputs = [wanted.get(index, "") for index in range(max(wanted) + 1)]

    framework, _, name = mapping.operator.rpartition("::")
    if framework == "onnx" and schema_at(name, OPSET):
        node.kind, node.domain, node.op_type, node.opset = Kind.STANDARD, "", name, OPSET
        return
    entry = catalog.resolve(mapping.operator)
    node.kind = Kind.ATEN if entry.framework == "aten" else Kind.OPERATOR
    node.domain, node.op_type = entry.framework, entry.name


def _check_positions(node: FileNode, what: str, positions: Any, allowed: Sequence[int | None]) -> None:
    if not isinstance(positions, list | tuple) or any(each not in allowed for each in positions):
        raise Error(f"The {what} in the mapping of {node} must be a list of positions, not {positions!r}.")
