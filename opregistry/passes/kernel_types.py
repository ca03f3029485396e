"""Computes a node in another element type where onnxruntime has no CPU kernel for its own.

Only substitutes that give exactly the same results are used, so float64 is never narrowed.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir import DataType as DType

# The element type that each of a schema's type variables, such as T, has in one node.
Bound: TypeAlias = Mapping[str, DType]

TABLE = Path(__file__).with_name("cpu_kernels.json")

_SMALL_INTEGERS = (DType.BOOL, DType.UINT8, DType.INT8, DType.INT16, DType.UINT16)
_WIDER = {
    **dict.fromkeys(_SMALL_INTEGERS, (DType.INT32, DType.INT64, DType.FLOAT, DType.DOUBLE)),
    DType.INT32: (DType.INT64, DType.DOUBLE),
    DType.UINT32: (DType.INT64, DType.DOUBLE),
    DType.BFLOAT16: (DType.FLOAT,),
    DType.FLOAT16: (DType.FLOAT,),
    DType.FLOAT: (DType.DOUBLE,),
}
# Their results are elements of their inputs, or positions, so a float can stand in for an integer.
_SELECTING = frozenset(
    {"Abs", "ArgMax", "ArgMin", "Clip", "DepthToSpace", "EyeLike", "Max", "MaxPool", "Min", "NonZero"}
    | {"OneHot", "Pad", "ReduceMax", "ReduceMin", "Relu", "Resize", "SpaceToDepth", "TopK", "Trilu"}
    | {"Unique", "Where"}
)
# They treat the bits of int64 and uint64 alike.
_SIGN_BLIND = frozenset({"CumSum", "NonZero", "Pad", "Trilu", "Where"})
# Each result is one element of the first input, whatever the values are.
_REARRANGING = frozenset({"DepthToSpace", "Resize", "SpaceToDepth"})
# The type is part of their meaning.
_TYPED = frozenset(
    {"BitCast", "BitShift", "Cast", "CastLike", "ConstantOfShape", "ConvInteger", "DequantizeLinear"}
    | {"MatMulInteger", "QLinearConv", "QLinearMatMul", "QuantizeLinear"}
)


def type_named(name: str) -> DType:
    """The element type of ONNX's "tensor(float)". Any other kind of value gives UNDEFINED."""
    return DType.__members__.get(name.removeprefix("tensor(").removesuffix(")").upper(), DType.UNDEFINED)


@cache
def _definitions() -> dict[str, list[tuple[int, int, dict[str, str]]]]:
    """For each operator, its kernels: the first and the last opset, and the types of each variable."""
    return dict(json.loads(TABLE.read_bytes()))


@cache
def _kernels(op_type: str, opset: int) -> list[dict[str, set[DType]]]:
    return [
        {variable: set(map(type_named, names.split())) for variable, names in types.items()}
        for first, last, types in _definitions().get(op_type, ())
        if first <= opset <= last
    ]


def lacks_kernel(op_type: str, opset: int, bound: Bound) -> bool:
    """onnxruntime itself computes float16 as float32, and expands an operator that has no kernels at all."""
    kernels = _kernels(op_type, opset)
    widened = {name: DType.FLOAT if each == DType.FLOAT16 else each for name, each in bound.items()}
    return bool(kernels) and not any(
        all(dtype in kernel.get(name, [dtype]) for name, dtype in types.items())
        for kernel in kernels
        for types in (bound, widened)
    )


def substitutes(op_type: str, opset: int, bound: Bound, mode: object) -> dict[str, DType] | None:
    """Types that a kernel takes, and that lose nothing. `mode` is the node's attribute of that name."""
    if op_type in _TYPED:
        return None
    selects = op_type in _SELECTING and (op_type != "Resize" or mode in (None, "nearest"))

    def candidates(dtype: DType) -> list[DType]:
        # EyeLike reads only a shape, and gives zeros and ones.
        anything = op_type == "EyeLike" or (dtype == DType.UINT64 and op_type in _SIGN_BLIND)
        wider = (DType.INT64,) if anything else _WIDER.get(dtype, ())
        return [dtype, *(x for x in wider if selects or x.is_floating_point() == dtype.is_floating_point())]

    options = [
        {
            name: next((x for x in candidates(dtype) if x in kernel.get(name, [x])), DType.UNDEFINED)
            for name, dtype in bound.items()
        }
        for kernel in _kernels(op_type, opset)
    ]
    complete = [each for each in options if all(each.values())]
    return min(complete, key=lambda each: sum(dtype.bitwidth for dtype in each.values()), default=None)


def rearranges(op_type: str, mode: object, coordinates: object) -> bool:
    is_pure = op_type != "Resize" or (mode in (None, "nearest") and coordinates != "tf_crop_and_resize")
    return op_type in _REARRANGING and is_pure


def supply_kernels(graph: ir.Graph) -> None:
    opset = graph.opset_imports[""]
    for index, node in enumerate(list(graph.all_nodes())):
        if node.domain or not _kernels(node.op_type, opset):
            continue
        schema = onnx.defs.get_schema(node.op_type, opset)
        inputs, outputs = _variables(schema.inputs, node.inputs), _variables(schema.outputs, node.outputs)
        bound = {name: dtype for _, name, dtype in (*outputs, *inputs)}
        reduces_halves = _reduces_halves(node, bound)
        if not (reduces_halves or lacks_kernel(node.op_type, opset, bound)):
            continue
        mode, coordinates = map(node.attributes.get_string, ("mode", "coordinate_transformation_mode"))
        edit = _Edit(node, f"{node.name}/typed{index}")
        types = (
            bound | {"T": DType.FLOAT} if reduces_halves else substitutes(node.op_type, opset, bound, mode)
        )
        if types is not None:
            for position, name, dtype in inputs:
                if types[name] != dtype:
                    cast = edit.before("Cast", [node.inputs[position]], types[name], to=int(types[name]))
                    node.replace_input_with(position, cast)
            for position, name, dtype in outputs:
                if types[name] != dtype:
                    edit.after(position, types[name], "Cast", [], to=int(dtype))
                if node.op_type == "EyeLike":
                    node.attributes["dtype"] = ir.AttrInt64("dtype", int(types[name]))
        elif rearranges(node.op_type, mode, coordinates):
            _rearrange_positions(edit, outputs[0][2])


def _reduces_halves(node: ir.Node, bound: Bound) -> bool:
    """The scatters' kernels list the half types, and then fail on them if there is a reduction."""
    reduces = node.op_type.startswith("Scatter") and node.attributes.get_string("reduction", "none") != "none"
    return reduces and bound.get("T") in (DType.FLOAT16, DType.BFLOAT16)


def _variables(formals: Sequence[Any], values: Sequence[ir.Value | None]) -> list[tuple[int, str, DType]]:
    """The position, type variable and element type of each tensor whose type is known."""
    return [
        (index, formal.type_str, value.type.dtype)
        for index, value in enumerate(values)
        if value is not None and isinstance(value.type, ir.TensorType)
        if (formal := formals[min(index, len(formals) - 1)]).is_homogeneous
    ]


def _rearrange_positions(edit: _Edit, dtype: DType) -> None:
    """The node moves the positions of its input's elements, which are then gathered."""
    data = edit.node.inputs[0]
    count = edit.before("Cast", [edit.before("Size", [data], DType.INT64)], DType.INT32, to=int(DType.INT32))
    flat = edit.before("Range", [edit.constant(np.int32(0)), count, edit.constant(np.int32(1))], DType.INT32)
    positions = edit.before("Reshape", [flat, edit.before("Shape", [data], DType.INT64)], DType.INT32)
    elements = edit.before("Reshape", [data, edit.constant(np.int64([-1]))], dtype)  # type: ignore[arg-type]
    if edit.node.op_type == "Resize":
        edit.node.replace_input_with(0, positions)
        edit.after(0, DType.INT32, "Gather", [elements])
    else:
        edit.node.replace_input_with(0, edit.before("Cast", [positions], DType.DOUBLE, to=int(DType.DOUBLE)))
        gather = edit.after(0, DType.DOUBLE, "Gather", [elements])
        whole = _Edit(gather, f"{gather.name}/whole")
        gather.replace_input_with(
            1, whole.before("Cast", [gather.inputs[1]], DType.INT64, to=int(DType.INT64))
        )


class _Edit:
    def __init__(self, node: ir.Node, stem: str) -> None:
        assert node.graph is not None
        self.node, self._graph, self._stem, self._count = node, node.graph, stem, 0

    def constant(self, contents: Any) -> ir.Value:
        tensor = ir.Tensor(np.asarray(contents))
        return self.before("Constant", [], tensor.dtype, value=tensor)

    def before(self, op_type: str, inputs: list[Any], dtype: DType, **attributes: Any) -> ir.Value:
        new = self._new(op_type, inputs, dtype, attributes)
        self._graph.insert_before(self.node, new)
        return new.outputs[0]

    def after(self, index: int, dtype: DType, op_type: str, inputs: list[Any], **attributes: Any) -> ir.Node:
        """The output becomes of this type, and the last input of a new node that takes its place."""
        old = self.node.outputs[index]
        new = self._new(op_type, [*inputs, None], dtype, attributes)
        [result] = new.outputs
        result.type, old.type, result.shape = old.type, result.type, old.shape
        result.name, old.name = old.name, result.name
        self._graph.insert_after(self.node, new)
        old.replace_all_uses_with(result, replace_graph_outputs=True)
        new.replace_input_with(len(inputs), old)
        return new

    def _new(self, op_type: str, inputs: list[Any], dtype: DType, attributes: dict[str, Any]) -> ir.Node:
        self._count += 1
        name = f"{self._stem}.{self._count}"
        output = ir.Value(name=f"{name}:0", type=ir.TensorType(dtype))
        typed = ir.convenience.convert_attributes(attributes)
        return ir.Node("", op_type, inputs, typed, outputs=[output], name=name)
