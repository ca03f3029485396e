"""What a workspace holds, and the fills that make it without a model."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from opregistry.compat.caffe2.messages import MakeArgument, OperatorDef, arguments_of
from opregistry.compat.refusals import FrameworkError

# By TensorProto's numbers.
_DTYPES = {1: "float32", 2: "int32", 5: "bool", 6: "uint8", 7: "int8", 8: "uint16", 9: "int16", 10: "int64"}
_DTYPES |= {12: "float16", 13: "float64"}
_GIVEN = {
    f"GivenTensor{kind}Fill": number
    for kind, number in {"": 1, "Int": 2, "Bool": 5, "Int16": 9, "Int64": 10, "Double": 13}.items()
}
_GIVEN |= {"GivenTensorByteStringToUInt8Fill": 6, "Int8GivenTensorFill": 6, "Int8GivenIntTensorFill": 2}
RANDOM_FILLS = ("XavierFill", "MSRAFill", "GaussianFill", "UniformFill")


@dataclass(frozen=True, eq=False)
class Blob:
    """It never changes: a write puts a new one in the workspace."""

    array: np.ndarray
    # The scale and zero point of an Int8 tensor.
    grid: tuple[float, int] | None = None
    is_filled: bool = False
    writes = (0,)


def grid_of(op: Any) -> tuple[float, int] | None:
    arguments = arguments_of(op) if op.type.startswith("Int8") else {}
    return (arguments["Y_scale"], arguments.get("Y_zero_point", 0)) if "Y_scale" in arguments else None


def is_fill(op: Any) -> bool:
    """Whether `filled` takes it. An init net has hundreds, which are not worth compiling."""
    is_known = op.type in (*_GIVEN, *RANDOM_FILLS, "ConstantFill") and not op.input and len(op.output) == 1
    return is_known and all(each.name != "dtype" or each.i in _DTYPES for each in op.arg)


def filled(op: Any) -> Blob:
    arguments = arguments_of(op)
    shape = tuple(np.ravel(arguments.get("shape", ())).astype(int))
    if op.type in RANDOM_FILLS:
        return Blob(_drawn(op.type, shape, arguments).astype(np.float32), is_filled=True)
    if op.type == "ConstantFill":
        value = arguments.get("value", 0.0)
        dtype = _DTYPES[arguments.get("dtype", 10 if isinstance(value, int) else 1)]
        return Blob(np.full(shape, value).astype(dtype), is_filled=True)
    values, dtype = arguments.get("values", ()), _DTYPES[arguments.get("dtype", _GIVEN[op.type])]
    if len(values) == 1 and isinstance(values[0], bytes):
        [values] = values
    array = (
        np.frombuffer(values, np.uint8)
        if isinstance(values, bytes)
        else np.fromiter(values, dtype, len(values))
    )
    if array.size != math.prod(shape):
        raise FrameworkError(
            f"The {op.type} of {op.output[0]!r} has {array.size} values for the shape {shape}."
        )
    return Blob(array.reshape(shape), grid_of(op), is_filled=True)


def _drawn(op_type: str, shape: tuple[int, ...], arguments: dict[str, Any]) -> np.ndarray:
    if op_type == "XavierFill":
        return np.random.uniform(-1, 1, shape) * math.sqrt(3 * shape[0] / math.prod(shape))
    if op_type == "MSRAFill":
        return np.random.normal(0, math.sqrt(2 * shape[1] / math.prod(shape)), shape)
    if op_type == "GaussianFill":
        return np.random.normal(arguments.get("mean", 0), arguments.get("std", 1), shape)
    return np.random.uniform(arguments.get("min", 0), arguments.get("max", 1), shape)


def int8_fill(name: str, blob: Blob) -> Any:
    """The operator that makes this blob. A model has no other way to take its scale."""
    assert blob.grid is not None
    is_bytes = blob.array.dtype == np.uint8
    arguments: dict[str, Any] = {
        "shape": blob.array.shape,
        "values": blob.array.tobytes() if is_bytes else blob.array,
    }
    arguments |= {"Y_scale": float(blob.grid[0]), "Y_zero_point": blob.grid[1]}
    op_type = "Int8GivenTensorFill" if is_bytes else "Int8GivenIntTensorFill"
    return OperatorDef(type=op_type, output=[name], arg=[MakeArgument(*each) for each in arguments.items()])
