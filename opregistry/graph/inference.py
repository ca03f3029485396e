"""What a standard ONNX node gives: dtypes, ranks, sizes and small constants."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from opregistry.errors import Error
from opregistry.graph.symbols import Symbols
from opregistry.graph.value import Dim, DType, Value
from opregistry.io import limits

Inputs = Sequence[Value | None]
# A size of None is one that the caller has yet to name.
Inferred = tuple[DType, list[Dim | None] | None]

# Larger constants cannot be shapes or axes, so shape inference has no use for their contents.
SMALL = 64

# Simple enough that ONNX's reference evaluator and every runtime agree on them.
_FOLDABLE = frozenset(
    {"Abs", "Add", "And", "Cast", "Ceil", "Concat", "ConstantOfShape", "Div", "Equal", "Expand", "Floor"}
    | {"Gather", "Greater", "GreaterOrEqual", "Identity", "Less", "LessOrEqual", "Max", "Min", "Mod", "Mul"}
    | {"Neg", "Not", "Or", "Range", "Reciprocal", "ReduceProd", "Reshape", "Slice", "Split", "Sqrt"}
    | {"Squeeze", "Sub", "Tile", "Transpose", "Unsqueeze", "Where"}
)
_ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": lambda a, b: int(a / b),
    "Mod": operator.mod,
    "Max": max,
    "Min": min,
}


def node_proto(op_type: str, inputs: Inputs, attributes: Sequence[ir.Attr], outputs: int) -> onnx.NodeProto:
    names = ["" if value is None else f"i{index}" for index, value in enumerate(inputs)]
    node = onnx.helper.make_node(op_type, names, [f"o{index}" for index in range(outputs)])
    node.attribute.extend(ir.serde.serialize_attribute(attribute) for attribute in attributes)
    return node


def output_types(
    schema: onnx.defs.OpSchema, node: onnx.NodeProto, inputs: Inputs, symbols: Symbols
) -> list[Inferred]:
    given = {name: value for name, value in zip(node.input, inputs, strict=True) if value is not None}
    # ONNX admits bfloat16 in few operators, but the torch back end has it in all.
    brain_float = any(value.dtype == DType.BFLOAT16 for value in given.values())
    types = {
        name: onnx.helper.make_tensor_type_proto(
            DType.FLOAT16 if value.dtype == DType.BFLOAT16 else value.dtype, value.dims
        )
        for name, value in given.items()
    }
    contents = {
        name: onnx.numpy_helper.from_array(value.const)
        for name, value in given.items()
        if value.const is not None and value.const.size <= SMALL and value.dtype != DType.BFLOAT16
    }
    try:
        results = onnx.shape_inference.infer_node_outputs(schema, node, types, contents)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError) as error:
        reason = str(error).rpartition("InferenceError] ")[2].strip()
        raise Error(f"{node.op_type} cannot take {', '.join(map(repr, given.values()))}: {reason}") from None

    def read(tensor: onnx.TypeProto.Tensor) -> Inferred:
        dtype = DType(tensor.elem_type)
        if brain_float and dtype == DType.FLOAT16 and node.op_type != "Cast":
            dtype = DType.BFLOAT16
        sizes = [
            dim.dim_value
            if dim.HasField("dim_value")
            else dim.dim_param
            if dim.dim_param in symbols
            else None
            for dim in tensor.shape.dim
        ]
        return dtype, sizes if tensor.HasField("shape") else None

    inferred = [read(results[name].tensor_type) for name in node.output]
    if node.op_type == "GroupNormalization" and inputs[0] is not None:  # older onnx infers nothing for it
        return [(inputs[0].dtype, None if inputs[0].dims is None else list(inputs[0].dims))]
    return [(dtype, _refine(node, inputs, sizes)) for dtype, sizes in inferred]


def _refine(node: onnx.NodeProto, inputs: Inputs, sizes: list[Dim | None] | None) -> list[Dim | None] | None:
    """ONNX gives up, often on the rank too, where a shape operand is only partly known."""
    data = inputs[0] if inputs else None
    if data is None:
        return sizes
    if node.op_type in ("Reshape", "Expand", "ConstantOfShape"):
        target = _vector(inputs[-1])
        if target is None or (sizes is not None and None not in sizes):
            return sizes
        if node.op_type == "Expand":
            return _broadcast(data.dims, target)
        copies_zero = node.op_type == "Reshape" and not any(attribute.i for attribute in node.attribute)
        known = sizes or [None] * len(target)
        return [
            known[i] if size == -1 or (size == 0 and copies_zero) else size for i, size in enumerate(target)
        ]
    if node.op_type == "Resize" and len(inputs) > 3 and (target := _vector(inputs[3])):
        return target
    if node.op_type == "Range":
        return sizes or [None]
    if node.op_type == "Slice" and data.dims and len(inputs) > 3 and (axes := _vector(inputs[3])):
        known = sizes or [None] * data.rank
        if all(isinstance(axis, int) for axis in axes):
            return [
                known[i] if i in axes or i - data.rank in axes else dim for i, dim in enumerate(data.dims)
            ]
    if (
        sizes is None
        and data.dims is not None
        and node.op_type in ("Slice", "Tile", "Pad", "Resize", "TopK", "Split", "Conv", "ConvTranspose")
    ):
        return [None] * data.rank
    return sizes


def _vector(value: Value | None) -> list[Dim | None] | None:
    if value is None or value.items is not None:
        return None if value is None else list(value.items or ())
    length = value.dims[0] if value.dims else None
    limits.check_count(limits.elements([length]), limits.MOST_AXES, "axes")
    return [None] * length if isinstance(length, int) else None


def _broadcast(own: tuple[Dim, ...] | None, target: list[Dim | None]) -> list[Dim | None] | None:
    if own is None:
        return None
    rank = max(len(own), len(target))
    pairs = zip([1] * (rank - len(own)) + list(own), [1] * (rank - len(target)) + target, strict=True)
    return [
        b if a in (1, b) else a if b == 1 or isinstance(a, int) else b if isinstance(b, int) else None
        for a, b in pairs
    ]


def fold(
    node: onnx.NodeProto, inputs: Inputs, types: Sequence[Inferred], opset: int
) -> list[np.ndarray] | None:
    """The node's results, if its inputs are constants and storing them would not bloat the graph."""
    given = {name: value.const for name, value in zip(node.input, inputs, strict=True) if value is not None}
    arrays = {name: array for name, array in given.items() if array is not None}
    if node.op_type not in _FOLDABLE or len(arrays) < len(given):
        return None
    limit = max(1024, sum(array.size for array in arrays.values()))
    for _, sizes in types:
        if (
            sizes is None
            or not all(isinstance(size, int) for size in sizes)
            or np.prod(np.array(sizes, float)) > limit
        ):
            return None
    from onnx.reference import ReferenceEvaluator

    with np.errstate(all="ignore"):
        try:
            results: Any = ReferenceEvaluator(node, opsets={"": opset}).run(None, arrays)
        except (ValueError, IndexError, TypeError):
            return None  # the runtime will say what is wrong, if this node is ever reached
    return [
        np.asarray(result).astype(dtype.numpy()) for result, (dtype, _) in zip(results, types, strict=True)
    ]


def size_items(
    op_type: str, inputs: Inputs, attributes: dict[str, Any], symbols: Symbols
) -> tuple[Dim, ...] | None:
    """Follows sizes through the nodes that build shapes. The output is an integer tensor of rank 0 or 1."""
    if op_type == "Shape":
        dims = inputs[0].dims if inputs[0] is not None else None
        return None if dims is None else dims[attributes.get("start", 0) : attributes.get("end")]
    lists = [value.items for value in inputs if value is not None and value.items is not None]
    if not lists or len(lists) < len(inputs):
        return None
    first, numbers = lists[0], [item for items in lists[1:] for item in items if isinstance(item, int)]
    if op_type in ("Identity", "Cast", "Squeeze", "Unsqueeze", "Reshape"):
        return first
    if op_type == "Concat":
        return tuple(item for items in lists for item in items)
    if op_type == "Gather" and len(numbers) == len(lists[1]):
        return (
            tuple(first[i] for i in numbers) if all(-len(first) <= i < len(first) for i in numbers) else None
        )
    if op_type == "Slice" and len(numbers) == len(lists) - 1:
        return first[numbers[0] : numbers[1] : numbers[3] if len(numbers) > 3 else 1]
    if op_type == "ReduceProd":
        return (symbols.derived(first),)
    if op_type in _ARITHMETIC and len(lists) == 2 and all(lists):
        length = max(map(len, lists))
        return tuple(
            _ARITHMETIC[op_type](a, b)
            if isinstance(a, int) and isinstance(b, int) and b
            else symbols.derived((a, b))
            for a, b in zip(*(items * (length // len(items)) for items in lists), strict=True)
        )
    return None
