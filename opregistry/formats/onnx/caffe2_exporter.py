"""Caffe2's exporter renamed some operators and arguments, and copied the rest with Caffe2's meaning."""

from __future__ import annotations

from itertools import pairwise

import onnx

from opregistry import catalog
from opregistry.formats.onnx.tree import FileGraph, FileNode, Report, schema_at

# What it wrote, and the operator and arguments that this stood for.
_RENAMED = {
    "BatchNormalization": ("SpatialBN", {"is_test": 1}),
    "InstanceNormalization": ("InstanceNorm", {}),
    "GlobalAveragePool": ("AveragePool", {"global_pooling": 1}),
    "GlobalMaxPool": ("MaxPool", {"global_pooling": 1}),
}
_DEFAULT_AXES = {"ArgMax": -1, "ArgMin": -1, "Split": 1}
_KEEPS_LAYOUT = ("Add", "Mul", "Sum", "Concat", "Relu", "LeakyRelu", "Sigmoid", "Tanh", "Dropout")
DOMAIN = "org.pytorch._caffe2"


def is_from_caffe2(model: onnx.ModelProto) -> bool:
    return "caffe2" in model.producer_name


def repair_expansions(graph: FileGraph, report: Report) -> None:
    """The operators that it wrote as several nodes, or without their layout."""
    nodes, read = graph.nodes, _read(graph)
    channels_last: set[str] = set()
    for node, following in zip(nodes, [*nodes[1:], None], strict=False):
        reads_channels_last = bool(node.inputs) and node.inputs[0] in channels_last
        if node.attributes.get("order") == "NHWC" or (reads_channels_last and node.op_type in _KEEPS_LAYOUT):
            channels_last.update(node.outputs[:1])
        is_reshape = node.op_type == "Reshape" and following is not None and following.inputs == node.outputs
        is_shuffle = is_reshape and following and following.attributes.get("perm") == (0, 2, 1, 3, 4)
        is_shuffle = is_shuffle and any(name.startswith("OC2_DUMMY") for name in node.outputs)
        if reads_channels_last and (is_shuffle or node.op_type == "Upsample"):
            original = "ChannelShuffle" if is_shuffle else "ResizeNearest"
            node.blocker = (
                f"Caffe2's exporter wrote an NHWC {original} as if it were NCHW. Load the Caffe2 net"
            )
            report.of_node(node, "its input is channels-last, which it does not expect")
        elif is_reshape and following and following.op_type == "Shape" and node.inputs:
            following.inputs = node.inputs[:1]
            if read.intersection(following.outputs):
                report.of_node(node, "its second output is the shape of its input, as in Caffe2")


def repair_split_info(graph: FileGraph, report: Report) -> None:
    """Concat's second output follows it as a Constant, which is wrong if the axis was left at its default."""
    read = _read(graph)
    for concat, sizes in pairwise(list(graph.nodes)):
        value = sizes.attributes.get("value")
        is_int32 = isinstance(value, onnx.TensorProto) and value.data_type == value.INT32
        if (concat.op_type, sizes.op_type) == ("Concat", "Constant") and is_int32 and read & {*sizes.outputs}:
            concat.outputs += sizes.outputs
            graph.nodes.remove(sizes)
            report.of_node(concat, "its second output is the sizes of its inputs, as in Caffe2")


def _read(graph: FileGraph) -> set[str]:
    return {name for node in graph.all_nodes() for name in node.inputs} | {x.name for x in graph.proto.output}


def pass_on_scales(nodes: list[FileNode]) -> None:
    """A quantised blob carried its scale and zero point. Here each reader gets those of the writer."""
    grids: dict[str, tuple[object, object]] = {}
    for node in nodes:
        entry = catalog.find("caffe2", node.op_type) if node.domain in (DOMAIN, "_caffe2") else None
        if entry and "input_scales" in entry.attributes and "input_scales" not in node.attributes:
            given = [grids.get(name, (0.0, 0)) for name in node.inputs]
            node.attributes["input_scales"] = tuple(scale for scale, _ in given)
            node.attributes["input_zero_points"] = tuple(zero for _, zero in given)
        if entry and node.outputs and "Y_scale" in node.attributes:
            grids[node.outputs[0]] = node.attributes["Y_scale"], node.attributes.get("Y_zero_point", 0)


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
