"""PyTorch's fallback nodes. An argument may be an attribute or an input, whatever its kind."""

from __future__ import annotations

from collections import Counter
from typing import Any

import onnx_ir as ir

from opregistry import catalog
from opregistry.catalog import lists
from opregistry.errors import Error, UnsupportedError
from opregistry.formats.onnx.lowerings.aten import ARGUMENTS
from opregistry.formats.onnx.tree import FileGraph, FileNode, Kind, Report
from opregistry.graph import Builder, Value, apply
from opregistry.graph.legacy import attributes_of, operands_of
from opregistry.graph.lowering import Lowering, lowering_of
from opregistry.graph.target import Target

_DOMAINS = ("org.pytorch.aten", "aten")
_HELPER_DOMAINS = ("", "org.pytorch.prim", "prim")


def is_aten(node: FileNode) -> bool:
    return node.domain in _DOMAINS or (node.op_type == "ATen" and node.domain in ("", "org.pytorch._caffe2"))


def bind(node: FileNode, report: Report) -> None:
    name = str(node.attributes.get("operator", "")) if node.op_type == "ATen" else node.op_type
    # In a graph without side effects, a function that works in place means its plain form.
    entry = catalog.find("aten", name) or catalog.find("aten", name.removesuffix("_"))
    if entry is None:
        node.domain, node.op_type = node.domain or "aten", name or node.op_type
        return
    report.of_binding(node, entry.qualified_name)
    node.kind, node.domain, node.op_type = Kind.ATEN, "aten", entry.name
    node.attributes = {
        key: each for key, each in node.attributes.items() if key not in ("operator", "overload_name")
    }


def absorb_helpers(root: FileGraph) -> None:
    """Folds the nodes that only pack or unpack arguments, or stand for None, into the ATen nodes."""
    nodes = root.all_nodes()
    if not any(map(is_aten, nodes)):
        return
    helpers = [node for node in nodes if node.domain in _HELPER_DOMAINS]
    arguments: dict[str, str | list[str]] = {}
    for node in helpers:
        # A string constant names a device.
        is_none = node.op_type in ("Constant", "None", "Undefined", "Optional") and not node.inputs
        if is_none and all(
            name in ("value", "type") and not _is_tensor(each) for name, each in node.attributes.items()
        ):
            arguments |= dict.fromkeys(node.outputs, "")
    for node in helpers:
        if node.op_type in ("ListConstruct", "SequenceConstruct"):
            arguments |= {
                name: ["" if each in arguments else each for each in node.inputs] for name in node.outputs
            }
    unpackers = {node.inputs[0]: node for node in helpers if node.op_type == "ListUnpack" and node.inputs}

    absorbed = set()
    for node in filter(is_aten, nodes):
        operands = [arguments.get(name, name) for name in node.inputs]
        node.inputs, node.input_lists = lists.flat(operands), lists.lengths_of(operands)
        if len(node.outputs) == 1 and (unpacker := unpackers.get(node.outputs[0])):
            node.outputs = unpacker.outputs
            absorbed.add(unpacker)
    reads = Counter(name for node in nodes for name in node.inputs)
    reads.update(output.name for graph in root.graphs() for output in graph.proto.output)
    absorbed.update(
        node for node in helpers if any(name in arguments and not reads[name] for name in node.outputs)
    )
    for graph in list(root.graphs()):
        graph.nodes[:] = [node for node in graph.nodes if node not in absorbed]


def _is_tensor(value: Any) -> bool:
    return hasattr(value, "data_type")


class AtenCall:
    def check(self, node: ir.Node, target: Target) -> None:
        if unknown := attributes_of(node).keys() - {*_lowering(node).ignore, *ARGUMENTS[node.op_type]}:
            raise UnsupportedError(f"argument {', '.join(sorted(unknown))} is not supported")

    def write(self, g: Builder, node: ir.Node, values: dict[ir.Value, Any]) -> list[Any]:
        signature = _lowering(node).signature
        given = _named(node, operands_of(node, values), signature.inputs)
        inputs = [_as_input(g, given.pop(port.rstrip("*?"), None), "*" in port) for port in signature.inputs]
        attributes = {
            name: _as_attribute(g, each) for name, each in given.items() if name in signature.attributes
        }
        return apply.apply(g, _entry(node), inputs, attributes)


def _entry(node: ir.Node) -> catalog.Entry:
    return catalog.resolve(f"aten::{node.op_type}")


def _lowering(node: ir.Node) -> Lowering:
    lowering = lowering_of(_entry(node))
    assert lowering is not None
    return lowering


def _named(node: ir.Node, operands: list[Any], ports: list[str]) -> dict[str, Any]:
    """The inputs are the arguments that no attribute names, in PyTorch's order."""
    given = attributes_of(node)
    names = [name for name in ARGUMENTS[node.op_type] if name not in given]
    spread = next((names.index(port.rstrip("*?")) for port in ports if "*" in port), None)
    if spread is not None and not any(isinstance(each, list) for each in operands):
        end = len(operands) - (len(names) - spread - 1)
        if node.op_type == "index_put" and "accumulate" in names and operands[-1].dims not in ((), None):
            end += 1  # early exporters left the flag out
        operands = [*operands[:spread], operands[spread:end], *operands[end:]]
    if any(each is not None for each in operands[len(names) :]):
        raise Error(f"it has {len(operands)} inputs, for the arguments {', '.join(names)}")
    return given | dict(zip(names, operands, strict=False))


def _as_input(g: Builder, argument: Any, is_list: bool) -> Any:
    if argument is None or isinstance(argument, Value) or is_list:
        return argument
    return g.vector(argument) if isinstance(argument, list) else g.const(argument)


def _as_attribute(g: Builder, argument: Any) -> Any:
    if isinstance(argument, list):
        return tuple(_as_attribute(g, item) for item in argument)
    if not isinstance(argument, Value):
        return argument
    if argument.items is not None:
        numbers = g.static_ints(argument)
        return numbers if argument.rank else numbers[0]
    return g.static_value(argument).tolist()
