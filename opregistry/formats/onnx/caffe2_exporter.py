"""Caffe2's exporter renamed some operators and arguments, and copied the rest with Caffe2's meaning."""

from __future__ import annotations

import onnx

from opregistry import catalog
from opregistry.formats.onnx.tree import FileNode, Report, schema_at

# What it wrote, and the operator and arguments that this stood for.
_RENAMED = {
    "BatchNormalization": ("SpatialBN", {"is_test": 1}),
    "InstanceNormalization": ("InstanceNorm", {}),
    "GlobalAveragePool": ("AveragePool", {"global_pooling": 1}),
    "GlobalMaxPool": ("MaxPool", {"global_pooling": 1}),
}
_DEFAULT_AXES = {"ArgMax": -1, "ArgMin": -1, "Split": 1}
DOMAIN = "org.pytorch._caffe2"


def is_from_caffe2(model: onnx.ModelProto) -> bool:
    return "caffe2" in model.producer_name


def repair(node: FileNode, report: Report) -> None:
    """A node that ONNX cannot read moves to Caffe2's domain."""
    schema = schema_at(node.op_type, node.opset)
    name, implied = _RENAMED.get(node.op_type, (node.op_type, {}))
    entry, attributes = catalog.find("caffe2", name), node.attributes
    if schema is None or entry is None or not entry.supported:
        return
    for extra in sorted(attributes.keys() - schema.attributes.keys()):
        if extra not in entry.attributes or attributes[extra] == "NCHW":
            report.of_node(node, f"Caffe2's {extra} had no effect, and was dropped")
            del attributes[extra]
    fits = schema.min_input <= len(node.inputs) <= schema.max_input and len(node.outputs) <= schema.max_output
    if fits and attributes.keys() <= schema.attributes.keys():
        if node.op_type in _DEFAULT_AXES and "axis" not in attributes:
            attributes["axis"] = _DEFAULT_AXES[node.op_type]
            report.of_node(node, f"its axis is Caffe2's default, {attributes['axis']}")
        return
    if "auto_pad" in attributes:
        return  # it stays standard, to be refused by the argument's name
    if "kernel_shape" in attributes:
        attributes["kernels"] = attributes.pop("kernel_shape")
    if "axis_str" in attributes:
        attributes["broadcast"] = 1
    if name == "Concat" and "order" in attributes:
        attributes.pop("axis", None)  # Caffe2 took only one of the two, so the exporter made this one up
    attributes.update(implied)
    node.domain, node.op_type = DOMAIN, name
