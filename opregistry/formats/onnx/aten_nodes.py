"""PyTorch's fallback nodes. An argument may be an attribute or an input, whatever its kind."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

import onnx
import onnx_ir as ir

from opregistry import catalog
from opregistry.catalog import lists
from opregistry.errors import Error, UnsupportedError
from opregistry.formats.onnx.file import OnnxFile
from opregistry.formats.onnx.lowerings.aten.declare import HINTS, OVERLOADS
from opregistry.formats.onnx.tree import FileGraph, FileNode, Kind, Report
from opregistry.graph import Builder, Value, apply
from opregistry.graph.legacy import attributes_of, operands_of
from opregistry.graph.lowering import Lowering, lowering_of
from opregistry.graph.signature import Signature
from opregistry.graph.target import Target
from opregistry.io import limits

_DOMAINS = ("org.pytorch.aten", "aten")
_HELPER_DOMAINS = ("", "org.pytorch.prim", "prim")
# How many tensors a list of results has. None where the graph reads only some of them.
_COUNT = "_outputs"
# The release of PyTorch that changed a function, and the attribute that gives its earlier meaning.
_CHANGES = {
    "div": ((1, 6), "truncates"),
    "floor_divide": ((1, 13), "truncates"),
    "cosine_similarity": ((1, 12), "bounds_product"),
}


def is_aten(node: FileNode) -> bool:
    return node.domain in _DOMAINS or (node.op_type == "ATen" and node.domain in ("", "org.pytorch._caffe2"))


def function_of(node: FileNode) -> str:
    return str(node.attributes.get("operator", "")) if node.op_type == "ATen" else node.op_type


def bind(node: FileNode, version: tuple[int, ...] | None, report: Report) -> None:
    name = function_of(node)
    # In a graph without side effects, a function that works in place means its plain form.
    # The exporter takes __and__ for such a function too, and writes __and_.
    spellings = (name, name.removesuffix("_"), name + "_")
    entry = next(filter(None, (catalog.find("aten", each) for each in spellings)), None)
    if entry is None:
        node.domain, node.op_type = node.domain or "aten", name or node.op_type
        return
    report.of_binding(node, entry.qualified_name)
    node.kind, node.domain, node.op_type = Kind.ATEN, "aten", entry.name
    # The exporter's overload_name is often wrong. The arguments tell the overload.
    node.attributes = {
        key: each for key, each in node.attributes.items() if key not in ("operator", "overload_name")
    }
    if version and entry.name in _CHANGES and version < _CHANGES[entry.name][0]:
        node.attributes[_CHANGES[entry.name][1]] = True


def absorb_helpers(root: FileGraph, file: OnnxFile) -> None:
    """Folds the nodes that only pack or unpack arguments, or hold what is no tensor, into the ATen nodes."""
    nodes = root.all_nodes()
    if not any(map(is_aten, nodes)):
        return
    helpers = [node for node in nodes if node.domain in _HELPER_DOMAINS and node.outputs]
    literals = {node.outputs[0]: _literal(node, file) for node in helpers if _is_literal(node)}
    packed = {
        node.outputs[0]: ["" if literals.get(each, each) is None else each for each in node.inputs]
        for node in helpers
        if node.op_type in ("ListConstruct", "SequenceConstruct")
    }
    for node in filter(is_aten, nodes):
        node.literals = {index: literals[name] for index, name in enumerate(node.inputs) if name in literals}
        operands = ["" if name in literals else packed.get(name, name) for name in node.inputs]
        node.inputs, node.input_lists = lists.flat(operands), lists.lengths_of(operands)

    absorbed = _absorb_unpacking(nodes, helpers, file)
    reads = Counter(
        name for node in nodes if node.outputs[:1] and node.outputs[0] not in packed for name in node.inputs
    )
    reads.update(output.name for graph in root.graphs() for output in graph.proto.output)
    reads.update(
        name for node in helpers if reads[node.outputs[0]] for name in packed.get(node.outputs[0], ())
    )
    unread = {name for name in (*literals, *packed) if not reads[name]}
    absorbed.update(node for node in helpers if node.outputs[0] in unread)
    for graph in list(root.graphs()):
        graph.nodes[:] = [node for node in graph.nodes if node not in absorbed]


def _is_literal(node: FileNode) -> bool:
    if node.op_type not in ("Constant", "None", "Undefined", "Optional") or node.inputs:
        return False
    value = node.attributes.get("value")
    is_numbers = isinstance(value, onnx.TensorProto) and (value.data_type != value.STRING or bool(value.dims))
    return node.attributes.keys() <= {"value", "value_string", "type"} and not is_numbers


def _literal(node: FileNode, file: OnnxFile) -> Any:
    value = node.attributes.get("value", node.attributes.get("value_string"))
    return file.array(value).item() if isinstance(value, onnx.TensorProto) else value


def _absorb_unpacking(nodes: list[FileNode], helpers: list[FileNode], file: OnnxFile) -> set[FileNode]:
    """A list of results becomes outputs of the node that makes it."""
    readers: dict[str, list[FileNode]] = defaultdict(list)
    for node in nodes:
        for name in node.inputs:
            readers[name].append(node)
    constants = {
        node.outputs[0]: node.attributes.get("value") for node in helpers if node.op_type == "Constant"
    }
    constants |= {tensor.name: tensor for tensor in file.proto.graph.initializer}

    def position(reader: FileNode) -> int:
        tensor = (
            constants.get(reader.inputs[-1]) if reader.op_type == "SequenceAt" and reader.outputs else None
        )
        if not isinstance(tensor, onnx.TensorProto) or tensor.dims or tensor.data_type != tensor.INT64:
            return -1
        return int(file.array(tensor))

    absorbed: set[FileNode] = set()
    for node in filter(is_aten, nodes):
        own = readers[node.outputs[0]] if len(node.outputs) == 1 else []
        if [each.op_type for each in own] == ["ListUnpack"]:
            node.outputs = list(own[0].outputs)
        elif own and min(places := list(map(position, own))) >= 0 and len(set(places)) == len(own):
            limits.check_parts(max(places), "outputs")
            taken = {place: each.outputs[0] for place, each in zip(places, own, strict=True)}
            node.outputs = [taken.get(place, "") for place in range(max(places) + 1)]
            node.attributes.setdefault(_COUNT, None)
        else:
            continue
        absorbed.update(own)
    return absorbed


@dataclass
class AtenCall:
    source: FileNode

    def check(self, node: ir.Node, target: Target) -> None:
        known = {*_lowering(node).signature.attributes, *HINTS, _COUNT}
        known.update(*OVERLOADS[node.op_type])
        if unknown := attributes_of(node).keys() - known:
            raise UnsupportedError(f"argument {', '.join(sorted(unknown))} is not supported")

    def write(self, g: Builder, node: ir.Node, values: dict[ir.Value, Any]) -> list[Any]:
        signature, given = _lowering(node).signature, attributes_of(node)
        count = given.pop(_COUNT, g.output_count)
        g.output_count = count if isinstance(count, int) and count > 0 else None
        operands = [self.source.literals.get(*each) for each in enumerate(operands_of(node, values))]
        given |= _named(node.op_type, signature, given, operands)
        inputs = [_as_input(g, port, given.pop(port.rstrip("*?"), None)) for port in signature.inputs]
        attributes = {name: _as_attribute(g, each) for name, each in given.items() if name not in HINTS}
        return apply.apply(g, _entry(node), inputs, attributes)


def _entry(node: ir.Node) -> catalog.Entry:
    return catalog.resolve(f"aten::{node.op_type}")


def _lowering(node: ir.Node) -> Lowering:
    lowering = lowering_of(_entry(node))
    assert lowering is not None
    return lowering


def _named(function: str, signature: Signature, given: dict[str, Any], operands: list[Any]) -> dict[str, Any]:
    """The inputs are the arguments that no attribute names, in the order of the overload that they fit."""
    overloads = OVERLOADS[function]
    named = given.keys() & {name for each in overloads for name in each}
    orders = [[name for name in each if name not in given] for each in overloads if named <= set(each)]
    if not orders:
        raise Error(f"no overload has all of the arguments {', '.join(sorted(named))}")
    operands = _grouped(function, signature, orders[0], operands)
    fitting = [
        names
        for names in orders
        if all(each is None for each in operands[len(names) :])
        and all(_fits(signature, *each) for each in zip(names, operands, strict=False))
    ]
    names = min(fitting, key=lambda names: len(names) != len(operands), default=orders[0])
    if any(each is not None for each in operands[len(names) :]):
        raise Error(f"it has {len(operands)} inputs, for the arguments {', '.join(names)}")
    return dict(zip(names, operands, strict=False))


def _grouped(function: str, signature: Signature, names: list[str], operands: list[Any]) -> list[Any]:
    """PyTorch 1.0 and hand-written symbolics list a list's tensors among the other inputs."""
    spread = [name for port in signature.inputs if "*" in port and (name := port.rstrip("*?")) in names]
    if not spread or not operands or any(isinstance(each, list) for each in operands):
        return operands
    if spread == ["hx", "params"]:
        # A packed sequence has batch_sizes before the states, and no batch_first after the settings.
        end = max(
            (index + 1 for index, x in enumerate(operands) if isinstance(x, Value) and x.dims), default=0
        )
        first = 2 if len(operands) - end == 5 else 1
        stop = first + 1 + (function == "lstm")
        return [*operands[:first], operands[first:stop], operands[stop:end], *operands[end:]]
    start = names.index(spread[0])
    end = len(operands) - (len(names) - start - 1)
    last = operands[-1]
    if function == "index_put" and "accumulate" in names and isinstance(last, Value) and last.dims:
        end += 1  # early exporters left the flag out
    if function in ("cat", "stack", "meshgrid") and isinstance(last, Value) and last.dims != ():
        end = len(operands)
    return [*operands[:start], operands[start:end], *operands[end:]] if end > start else operands


def _fits(signature: Signature, name: str, operand: Any) -> bool:
    if operand is None:
        return True
    if name == "device":
        return not isinstance(operand, Value) or operand.dims != ()
    if name in ("dtype", "layout") and isinstance(operand, Value):
        return operand.dims == () and operand.const is not None and not operand.is_float
    if isinstance(operand, list) and name not in HINTS:
        return f"{name}*" in signature.inputs or all(x is None or x.dims == () for x in operand)
    if f"{name}*" in signature.inputs:
        return name == "hx"  # all but an LSTM have one state
    return not isinstance(operand, str) or (name in signature.attributes and name != "dtype")


def _as_input(g: Builder, port: str, argument: Any) -> Any:
    if argument is None or isinstance(argument, Value):
        return argument
    items = argument if isinstance(argument, list | tuple) else [argument]
    # Only an index may be None.
    if "*" in port and all(isinstance(x, Value) or (x is None and port == "indices*") for x in items):
        return list(items)
    if "*" in port or not all(isinstance(each, Value | int | float) for each in items):
        raise Error(f"argument {port.rstrip('*?')} cannot be {argument!r:.60}")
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
