"""Repairs of element types, which exporters did not check.

`ElementTypes` finds and reports the faults that the file shows. `conform` repairs a node as it is written,
when every type is known.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

from onnx import TensorProto

from opregistry.formats.onnx.promotion import common_type, result_type
from opregistry.formats.onnx.tree import FileGraph, FileNode, Kind, Report, schema_at
from opregistry.formats.onnx.upgrades import Draft
from opregistry.graph import Builder, DType, Value
from opregistry.graph.target import OPSET
from opregistry.graph.value import dtype_name
from opregistry.passes import kernel_types

_ELEMENTWISE = frozenset(
    {"Add", "Sub", "Mul", "Div", "Pow", "Mod", "Max", "Min", "Sum", "Mean", "Clip", "Where", "Range"}
    | {"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"}
)
# They write values into their first input.
_FIRST_DECIDES = frozenset({"Pad", "ScatterElements", "ScatterND", "Scatter"})
_LAYERS = frozenset({"BatchNormalization", "Conv", "ConvTranspose", "Gemm", "MatMul", "PRelu"})
_MIXABLE = _ELEMENTWISE | _FIRST_DECIDES | _LAYERS | {"Concat", "Einsum", "GridSample", "Slice"}
# What an operand is, and the only type that its place takes. Before PyTorch 1.2 a mask was uint8.
_SETTINGS = {
    (DType.INT32, DType.INT64),
    (DType.UINT8, DType.BOOL),
    (DType.FLOAT16, DType.FLOAT),
    (DType.DOUBLE, DType.FLOAT),
    (DType.INT64, DType.FLOAT),
}
_WIDENINGS = {(DType.FLOAT, DType.DOUBLE), (DType.FLOAT16, DType.FLOAT), (DType.INT32, DType.INT64)}
_TYPES = {int(each): each for each in DType}
_NUMBERS = frozenset(_TYPES[number] for number in (*range(1, 8), *range(9, 14), 16))


class _Formal(NamedTuple):
    # Empty for a list whose members may differ in type.
    variable: str
    allowed: frozenset[DType]


@cache
def _formals(op_type: str, opset: int) -> tuple[list[_Formal], list[_Formal]]:
    def read(formals: Sequence[Any]) -> list[_Formal]:
        return [
            _Formal(each.type_str * each.is_homogeneous, frozenset(map(kernel_types.type_named, each.types)))
            for each in formals
        ]

    schema = schema_at(op_type, opset)
    return (read(schema.inputs), read(schema.outputs)) if schema else ([], [])


def _at(formals: list[_Formal], index: int) -> _Formal:
    return formals[min(index, len(formals) - 1)] if formals else _Formal("", frozenset())


def _type_of(number: object) -> DType:
    return _TYPES.get(number, DType.UNDEFINED) if isinstance(number, int) else DType.UNDEFINED


def _groups(op_type: str, opset: int, types: list[DType]) -> dict[str, list[int]]:
    """The positions of the operands that must share a type. A setting's type is corrected in `types`."""
    formals, groups = _formals(op_type, opset)[0], defaultdict(list)
    for index, dtype in enumerate(types):
        formal = _at(formals, index)
        if dtype and formal.variable:
            if len(formal.allowed) == 1 and (dtype, *formal.allowed) in _SETTINGS:
                [types[index]] = formal.allowed
            groups[formal.variable].append(index)
    return groups


def _is_mixed(op_type: str, types: Sequence[DType]) -> bool:
    return len(set(types)) > 1 and op_type in _MIXABLE and _NUMBERS.issuperset(types)


def conform(g: Builder, node: Draft, scalars_adapt: bool) -> None:
    """Casts the operands to the types that the operator takes."""
    types = [DType.UNDEFINED if x is None else x.dtype for x in node.inputs]
    for group in _groups(node.op_type, node.opset, types).values():
        if not _is_mixed(node.op_type, [types[index] for index in group]):
            continue
        operands: list[Value] = [node.inputs[index] for index in group]
        tensors = [x for x in operands if x.inner.const_value is None or x.dims not in ((), (1,))]
        if node.op_type in _FIRST_DECIDES:
            common = operands[0].dtype
        elif node.op_type not in _ELEMENTWISE:
            common = common_type([x.dtype for x in operands])
        elif tensors and (scalars_adapt or tensors[0].is_float):
            common = result_type(*tensors)
        else:
            common = result_type(*operands)
        for index in group:
            types[index] = common
    node.inputs = [None if x is None else g.cast(x, t) for x, t in zip(node.inputs, types, strict=True)]


class ElementTypes:
    """Follows types through the standard nodes. Any that it cannot tell is UNDEFINED."""

    def __init__(self, root: FileGraph, report: Report) -> None:
        self._root, self._report = root, report
        self._types: dict[str, DType] = {}
        self._has_narrowed_inputs = False

    def narrow_inputs(self) -> None:
        """MXNet's exporters gave the inputs the type that the caller named, and left the weights alone."""
        graph, nodes = self._root, self._root.all_nodes()
        stored = {tensor.name: tensor.data_type for tensor in graph.proto.initializer}
        weights = {stored.get(name) for node in nodes if node.op_type in _LAYERS for name in node.inputs[1:2]}
        for info in graph.proto.input if weights - {None} == {DType.FLOAT} else ():
            if info.name in stored or info.type.tensor_type.elem_type not in (DType.DOUBLE, DType.FLOAT16):
                continue
            inner = f"{info.name}/float32"
            for node in nodes:
                node.inputs = [inner if name == info.name else name for name in node.inputs]
            graph.nodes.insert(0, _cast(info.name, inner, DType.FLOAT))
            self._has_narrowed_inputs = True
            self._report.of_file(f"The input {info.name!r} is cast to float32, the type of the weights")

    def check(self) -> None:
        self._follow(self._root)
        for info in self._root.proto.output:
            found, declared = self._types.get(info.name), _type_of(info.type.tensor_type.elem_type)
            if not found or not declared or found == declared:
                continue
            was_input_type = self._has_narrowed_inputs and declared in (DType.DOUBLE, DType.FLOAT16)
            if (found, declared) in _WIDENINGS or was_input_type:
                self._cast_output(info.name, declared)
            else:
                self._report.of_file(
                    f"The output {info.name!r} is {dtype_name(found)}, not {dtype_name(declared)} as declared"
                )

    def _cast_output(self, name: str, declared: DType) -> None:
        graph, inner = self._root, f"{name}/computed"
        for writer in [node for node in graph.nodes if name in node.outputs]:
            writer.outputs[writer.outputs.index(name)] = inner
            for node in graph.all_nodes():
                node.inputs = [inner if each == name else each for each in node.inputs]
            graph.nodes.insert(graph.nodes.index(writer) + 1, _cast(inner, name, declared))
            self._report.of_node(writer, "its result is cast to the type that the file declares")

    def _follow(self, graph: FileGraph) -> None:
        proto, types = graph.proto, self._types
        types |= {info.name: _type_of(info.type.tensor_type.elem_type) for info in proto.input}
        listed = {info.name for info in proto.input}
        for tensor in proto.initializer:
            if tensor.name in listed and types[tensor.name] not in (DType.UNDEFINED, tensor.data_type):
                self._report.of_file("Weights keep their own types, where the file declares others")
            types[tensor.name] = _type_of(tensor.data_type)
        for node in graph.nodes:
            for inner in node.graphs:
                self._types = dict(types)
                self._follow(inner)
                self._types = types
            results = self._results(node) if node.kind is Kind.STANDARD else {}
            types |= {name: results.get(name, DType.UNDEFINED) for name in node.outputs if name}
        for info in proto.value_info:
            found, declared = types.get(info.name), info.type.tensor_type.elem_type
            if found and declared and found != declared:
                self._report.of_file("Stale types of inner values were dropped")

    def _results(self, node: FileNode) -> dict[str, DType]:
        given = [self._types.get(name, DType.UNDEFINED) for name in node.inputs]
        types, bound = list(given), {}
        for variable, group in _groups(node.op_type, node.opset, types).items():
            found = [types[index] for index in group]
            if len(set(found)) == 1:
                bound[variable] = found[0]
            elif _is_mixed(node.op_type, found):
                self._report.of_node(node, "a scalar or tensor of another type is cast to the common one")
        if types != given:
            self._report.of_node(node, "an operand is cast to the type that its place takes")
        inputs, outputs = _formals(node.op_type, node.opset)
        if outputs and (named := _named_result(node, given)):
            bound[outputs[0].variable] = named
        self._check_kernel(node, bound, {each.variable: each.allowed for each in inputs})
        results = {}
        for index, name in enumerate(node.outputs):
            variable, allowed = _at(outputs, index)
            results[name] = min(allowed) if len(allowed) == 1 else bound.get(variable, DType.UNDEFINED)
        return results

    def _check_kernel(self, node: FileNode, bound: dict[str, DType], allowed: dict[str, Any]) -> None:
        op_type, written = node.op_type, max(node.opset, OPSET)
        later = {each.variable: each.allowed for each in _formals(op_type, written)[0]}
        if any(dtype not in allowed.get(name, [dtype]) for name, dtype in bound.items()):
            if all(dtype in later.get(name, [dtype]) for name, dtype in bound.items()):
                self._report.of_node(node, f"its element type needs a later opset than {node.opset}")
        elif kernel_types.lacks_kernel(op_type, node.opset, bound):
            mode, coordinates = map(node.attributes.get, ("mode", "coordinate_transformation_mode"))
            has_substitute = kernel_types.substitutes(op_type, written, bound, mode) is not None
            if has_substitute or kernel_types.rearranges(op_type, mode, coordinates):
                self._report.of_node(node, "onnxruntime has no kernel for its type, so it gets an exact one")


def _named_result(node: FileNode, given: list[DType]) -> DType:
    """The type of a result that an attribute sets."""
    value = node.attributes.get("value")
    if node.op_type in ("Constant", "ConstantOfShape") and isinstance(value, TensorProto):
        return _type_of(value.data_type)
    if node.op_type == "EyeLike" and given:
        return _type_of(node.attributes.get("dtype", given[0]))
    return _type_of(node.attributes.get("to")) if node.op_type == "Cast" else DType.UNDEFINED


def _cast(source: str, result: str, dtype: DType) -> FileNode:
    return FileNode("", "Cast", result, [source], [result], {"to": int(dtype)}, OPSET, Kind.STANDARD)
