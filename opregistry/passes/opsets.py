"""Rewrites a lowered graph for another opset, and refuses by name what that opset cannot say."""

from __future__ import annotations

import itertools
from collections import defaultdict

import onnx
import onnx_ir as ir

from opregistry.errors import Error, UnsupportedError
from opregistry.passes import opset_steps
from opregistry.passes.editor import Editor, legacy_name

OLDEST = 11
# The changes up to here have been looked through.
NEWEST = min(26, onnx.defs.onnx_opset_version())


def check_opset(opset: int) -> None:
    if not OLDEST <= opset <= NEWEST:
        raise Error(f"The opset must be from {OLDEST} to {NEWEST}, not {opset}.")


def _needed(model: ir.Model) -> int | None:
    """A later opset than the model's, if a lowering wrote an operator that only came then."""
    own = model.opset_imports[""]
    kinds = {node.op_type for node in model.graph.all_nodes() if not node.domain}
    later = [kind for kind in kinds if not onnx.defs.has(kind, own) and onnx.defs.has(kind, NEWEST)]
    return max((_first_opset(kind, own) for kind in later), default=None)


def _first_opset(op_type: str, start: int) -> int:
    return next(version for version in itertools.count(start) if onnx.defs.has(op_type, version))


def convert(editor: Editor, opset: int | None = None) -> None:
    """By default, to the first opset that has all of the graph's operators."""
    model = editor.model
    if (opset := opset or _needed(model)) is None:
        return
    own = model.opset_imports[""]
    refused: dict[ir.Node, str] = {}
    steps = [opset_steps.BELOW[version] for version in range(own, opset, -1)]
    steps += [opset_steps.FROM[version] for version in range(own + 1, opset + 1)]
    for step in steps:
        for node in list(model.graph.all_nodes()):
            if node not in refused:
                try:
                    step.apply(editor, node)
                except UnsupportedError as error:
                    refused[node] = str(error)

    names: dict[str, list[str]] = defaultdict(list)
    for node in model.graph.all_nodes():
        if not node.domain and (reason := refused.get(node) or _fit_to_schema(node, own, opset)):
            names[f"{node.op_type} {reason}"].append(legacy_name(node))
    if names:
        lines = [
            f"{reason} (node {nodes[0]!r}{f' and {len(nodes) - 1} more' if nodes[1:] else ''})"
            for reason, nodes in names.items()
        ]
        raise UnsupportedError("\n  ".join([f"Opset {opset} cannot say what opset {own} can:", *lines]))
    model.opset_imports[""] = opset
    model.ir_version = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", opset)])


def _fit_to_schema(node: ir.Node, own: int, opset: int) -> str:
    """Drops attributes that the opset lacks, if they hold their defaults. Says what still does not fit."""
    if not onnx.defs.has(node.op_type, opset):
        return f"needs opset {_first_opset(node.op_type, opset)}"
    schema = onnx.defs.get_schema(node.op_type, opset)
    for name in set(node.attributes) - set(schema.attributes):
        given = ir.serde.serialize_attribute(node.attributes[name])
        default = onnx.defs.get_schema(node.op_type, own).attributes[name].default_value
        value = onnx.helper.get_attribute_value
        if not default.type or value(given) != value(default):
            return f"with {name}={node.attributes[name].value}"
        del node.attributes[name]
    if len(node.inputs) > schema.max_input:
        return f"with {len(node.inputs)} inputs"
    for index, operand in enumerate(node.inputs):
        allowed = schema.inputs[min(index, len(schema.inputs) - 1)].types
        if operand is not None and operand.dtype and f"tensor({operand.dtype.name.lower()})" not in allowed:
            return f"on {operand.dtype.numpy().name}"
    return ""
