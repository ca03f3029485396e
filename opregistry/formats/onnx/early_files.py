"""What files of opsets 1 to 6 say in ways that later ones do not. `upgrades` handles what needs shapes."""

from __future__ import annotations

from onnx import TensorProto

from opregistry.formats.onnx.tree import FileNode, Report

# The oldest opset for which onnxruntime has its kernels.
FIRST_SUPPORTED_OPSET = 7

# Hints for a runtime, or for training. An operator's own `spatial` is dealt with in `upgrades`.
_OBSOLETE = {
    "BatchNormalization": ("is_test",),
    "Dropout": ("is_test",),
    "Gemm": ("broadcast",),
    "GRU": ("output_sequence",),
    "InstanceNormalization": ("is_test", "spatial"),
    "LSTM": ("output_sequence",),
    "RNN": ("output_sequence",),
}
_WINDOWED = ("Conv", "ConvTranspose", "MaxPool", "AveragePool", "LpPool")


def repair(node: FileNode, report: Report) -> None:
    attributes = node.attributes
    for name in ("consumed_inputs", *_OBSOLETE.get(node.op_type, ())):
        if attributes.pop(name, None) is not None:
            report.of_node(node, f"the obsolete attribute {name} was dropped")
    if attributes.get("broadcast") and "axis" in attributes:
        report.of_node(node, "the second input is reshaped to broadcast from its axis")
    if node.op_type == "PRelu":
        report.of_node(node, "a 1-D slope runs along the channels")
    if node.op_type == "Cast" and isinstance(to := attributes.get("to"), str):
        if to.upper() in TensorProto.DataType.keys():  # noqa: SIM118 - an enum wrapper, not a dict
            attributes["to"], node.opset = TensorProto.DataType.Value(to.upper()), 6
            report.of_node(node, "the type's name became its number")
        else:
            node.blocker = f"attribute to is {to!r}, which is no type"
    if node.op_type == "Pad" and attributes.keys() & {"paddings", "pads"}:
        attributes["pads"], node.opset = attributes.pop("paddings", attributes.get("pads")), 2
    if isinstance(names := attributes.get("activations"), tuple) and any(
        str(name).islower() for name in names
    ):
        attributes["activations"] = tuple(name.capitalize() if name.islower() else name for name in names)
        report.of_node(node, "the names of its activations were capitalised")
    if node.op_type in _WINDOWED:
        _repair_window(node, report)


def _repair_window(node: FileNode, report: Report) -> None:
    attributes = node.attributes
    kernel, pads, dilations = (attributes.get(name) for name in ("kernel_shape", "pads", "dilations"))
    if node.op_type.endswith("Pool") and isinstance(dilations, tuple) and set(dilations) <= {1}:
        del attributes["dilations"]
        report.of_node(node, "dilations of 1 were dropped")
    if not isinstance(pads, tuple):
        return
    if attributes.get("auto_pad", "NOTSET") not in ("NOTSET", "") and not any(pads):
        del attributes["pads"]
    elif isinstance(kernel, tuple) and len(pads) == len(kernel):
        attributes["pads"] = pads * 2
        report.of_node(node, "one pad for each axis serves both its ends")
