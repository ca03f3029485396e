"""Runs an init net, which is a program, to get the weights."""

from __future__ import annotations

import math
from pathlib import Path

import numpy as np
import onnx_ir as ir

from opregistry.errors import Error, FileError
from opregistry.formats.caffe2.arguments import attributes_of
from opregistry.formats.caffe2.dtypes import dtype_of
from opregistry.formats.caffe2.engines import grids_of
from opregistry.formats.caffe2.lowerings.fills import GIVEN, fill_dtype, given_array, given_strings
from opregistry.formats.caffe2.netdef import Net, Op
from opregistry.formats.caffe2.weights import Weights
from opregistry.graph.legacy import LegacyGraph, legacy_node, weight
from opregistry.graph.lower import lower
from opregistry.graph.target import Target
from opregistry.io import limits

# How many elements may be computed from each one that is stored.
_GROWTH = 64
_RANDOM = ("XavierFill", "MSRAFill", "GaussianFill", "UniformFill", "UniformIntFill", "UniqueUniformFill")


def run_init_net(net: Net, file: Path, weights: Weights | None = None) -> Weights:
    """What it cannot compute is an error only if the model turns out to need it."""
    weights = weights or Weights()
    # A few bytes can ask for a constant of any size, so all that is computed shares one allowance.
    room = limits.MOST_FILLED_ELEMENTS + _GROWTH * sum(array.size for array in weights.arrays.values())
    for op in net.ops:
        try:
            results, reason = _results(op, weights, room), f"is an output of {op.type} that is not supported"
        except Error as error:
            if op.type in GIVEN:
                raise FileError(f"{file} is damaged: the {op.type} of {op.outputs}: {error}.") from None
            results, reason = [], str(error)
        room += sum(array.size for array in results) * (_GROWTH if "Given" in op.type else -1)
        grids = grids_of(op, [weights.grids.get(name) for name in op.inputs])
        for index, name in enumerate(op.outputs):
            for table in (weights.arrays, weights.grids, weights.unavailable):
                table.pop(name, None)
            weights.placeholders.discard(name)
            if index >= len(results):
                weights.unavailable[name] = reason
                continue
            weights.arrays[name] = results[index]
            if index < len(grids):
                weights.grids[name] = grids[index]
            if _is_placeholder(op, results[index]):
                weights.placeholders.add(name)
    return weights


def _is_placeholder(op: Op, array: np.ndarray) -> bool:
    """What the Caffe translator and the mobile exporter write for an input."""
    if op.type == "ConstantFill":
        return "value" not in op.arguments and array.size <= 1
    return op.type == "GivenTensorFill" and array.shape == (1, 1) and not array.any()


def _shape(op: Op) -> tuple[int, ...]:
    shape = op.arguments.get("shape", ())
    if not isinstance(shape, tuple) or not all(isinstance(size, int) and size >= 0 for size in shape):
        raise Error(f"has the shape {shape!r}")
    return shape


def _results(op: Op, weights: Weights, room: int) -> list[np.ndarray]:
    arguments = op.arguments
    if op.type in _RANDOM:
        raise Error(f"is drawn at random by {op.type}")
    if op.type in GIVEN and not op.inputs:
        kind = arguments.get("dtype", "float") if op.type == "GivenTensorFill" else GIVEN[op.type]
        return [given_array(arguments.get("values", ()), dtype_of(kind), _shape(op))]
    if op.type == "GivenTensorStringFill" and not op.inputs:
        values = arguments.get("values", ())
        # The mobile exporter's form of a uint8 tensor.
        if isinstance(values, tuple) and len(values) == 1 and not _is_text(values[0]):
            return [np.frombuffer(values[0], np.uint8)]
        return [given_strings(values, _shape(op))]
    if math.prod(_shape(op) if op.type.endswith("Fill") else ()) > room:
        raise Error(f"is too large a constant, of shape {list(_shape(op))}")
    if op.type == "ConstantFill" and not op.inputs:
        value = arguments.get("value")
        return [np.full(_shape(op), np.array(value or 0).astype(fill_dtype(value, arguments.get("dtype"))))]

    for name in op.inputs:
        if name not in weights.arrays:
            raise Error(f"depends on {name!r}, which {weights.unavailable.get(name, 'nothing writes')}")
    if op.type == "Int8Dequantize" and op.inputs and op.inputs[0] in weights.grids:
        scale, zero = weights.grids[op.inputs[0]]
        return [(weights.arrays[op.inputs[0]].astype(np.float32) - zero) * np.float32(scale)]
    if op.type == "IndexGet" and len(op.inputs) == 2:
        return [_numbered(weights, *op.inputs)]
    try:
        return _evaluated(op, weights, room)
    except Error as error:
        raise Error(f"cannot be computed: {error}") from None


def _is_text(contents: bytes) -> bool:
    decoded = contents.decode("utf-8", "replace")
    return decoded.isprintable() and "\ufffd" not in decoded


def _numbered(weights: Weights, handle: str, blob: str) -> np.ndarray:
    """IndexGet, which adds unknown keys to an index that is not frozen."""
    index, keys = weights.arrays[handle], weights.arrays[blob]
    if index.dtype != keys.dtype:
        raise Error(f"looks up {keys.dtype} keys in an index of {index.dtype}")
    if index.ndim == 1:
        weights.arrays[handle] = index = np.array([*dict.fromkeys([*index, *keys.flat])], index.dtype)
    numbers = {key: number for number, key in enumerate(index.flat, 1)}
    return np.array([numbers.get(key, 0) for key in keys.flat], np.int64).reshape(keys.shape)


def _evaluated(op: Op, weights: Weights, room: int) -> list[np.ndarray]:
    """Through the operator's lowering, in ONNX's NumPy evaluator."""
    from onnx.reference import ReferenceEvaluator

    operands = [weight(f"input{index}", weights.arrays[name]) for index, name in enumerate(op.inputs)]
    attributes, _ = attributes_of(op, [weights.grids.get(name) for name in op.inputs])
    node = legacy_node("caffe2", op.type, op.name or op.type, operands, attributes, op.outputs)
    graph = ir.Graph([], node.outputs, nodes=[node], initializers=operands)
    model = lower(LegacyGraph(graph), Target("onnx", native=False), {}).model
    shapes = [output.shape or () for each in model.graph for output in each.outputs]
    if any(limits.elements(shape) > room for shape in shapes):
        raise Error("its result is too large")
    try:
        with np.errstate(all="ignore"):
            results = ReferenceEvaluator(ir.to_proto(model)).run(None, {})
    except (ValueError, IndexError, TypeError, RuntimeError, MemoryError) as error:
        raise Error(f"{op.type} failed: {error}") from None
    return [each.astype(object) if each.dtype.kind == "U" else each for each in map(np.asarray, results)]
