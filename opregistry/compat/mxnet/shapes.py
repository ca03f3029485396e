"""Infers a symbol's shapes and dtypes: forwards by the operators, and a layer's weights from its data."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from opregistry.compat.mxnet import operators
from opregistry.compat.mxnet.nodes import Entry, Node, ordered
from opregistry.compat.refusals import FrameworkError
from opregistry.compat.running import call

# In the order of the numbers that files use for them.
DTYPES = ("float32", "float64", "float16", "uint8", "int32", "int8", "int64", "bool")

_GATES = {"rnn_relu": 1, "rnn_tanh": 1, "gru": 3, "lstm": 4}


class Type(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype


def infer(heads: Sequence[Entry], shapes: Mapping[str, Any], dtypes: Mapping[str, Any]) -> dict[Entry, Type]:
    """What cannot be told is absent.

    A recurrent cell's first state has a batch size of 0, for MXNet to infer backwards. It is the first of the
    inputs' leading sizes that fits.
    """
    order = ordered(heads)
    sizes = dict.fromkeys(size for shape in shapes.values() for size in (shape or ())[:2])
    *earlier, last = sizes if sizes and any(0 in _declared_shape(node) for node in order) else [0]
    for batch in earlier:
        with suppress(FrameworkError):
            return _infer(order, shapes, dtypes, batch)
    return _infer(order, shapes, dtypes, last)


def _declared_shape(node: Node) -> tuple[int, ...]:
    shape = () if node.inputs else node.value("__shape__" if node.is_variable else "shape", ())
    return tuple(shape) if isinstance(shape, tuple | list) else (shape,)


def _infer(
    order: list[Node], shapes: Mapping[str, Any], dtypes: Mapping[str, Any], batch: int
) -> dict[Entry, Type]:
    types: dict[Entry, Type] = {}

    def settle(entry: Entry, shape: Any, dtype: Any = None) -> None:
        node = entry.node
        if node.is_variable and entry not in types and shape and min(shape) > 0:
            declared = DTYPES[number] if (number := node.value("__dtype__", -1)) >= 0 else None
            dtype = next(
                each for each in (dtypes.get(node.name), declared, dtype, "float32") if each is not None
            )
            types[entry] = Type(tuple(map(int, shape)), np.dtype(dtype))

    for node in order:
        declared = _declared_shape(node)
        filled = tuple(size or batch for size in declared)
        if node.is_variable:
            settle(Entry(node, 0), shapes.get(node.name) or (filled if "state" in node.name else declared))
            continue
        if 0 in declared:
            types |= (
                {Entry(node, 0): Type(filled, np.dtype(node.attrs.get("dtype", "float32")))} if batch else {}
            )
            continue
        known = [types.get(entry) for entry in node.inputs]
        if None in known and (first := next(filter(None, known), None)):
            for entry, shape in zip(node.inputs, _implied_shapes(node, known, first), strict=False):
                settle(entry, shape, _weight_dtype(node, first.dtype))
        if all(entry in types for entry in node.inputs):
            results = _results(node, [types[entry] for entry in node.inputs])
            types |= {Entry(node, index): each for index, each in enumerate(results) if each}
    return types


def _results(node: Node, inputs: list[Type]) -> Sequence[Type | None]:
    if node.runs_in_python:
        user = node.user_operator()
        shapes, dtypes = (
            user.shapes([x.shape for x in inputs])[1],
            user.output_dtypes([x.dtype for x in inputs]),
        )
        return [
            Type(tuple(map(int, shape)), np.dtype(dtype)) for shape, dtype in zip(shapes, dtypes, strict=True)
        ]
    if node.subgraphs:
        return []
    op = node.operator or operators.operator(node.op)
    known = tuple(item for item in node.attrs.items() if item[0] in (*op.attributes, *op.declared_attributes))
    return _operator_results(op.name, tuple(inputs), known)


@lru_cache(maxsize=4096)
def _operator_results(name: str, inputs: tuple[Type, ...], attrs: tuple[Any, ...]) -> list[Type | None]:
    op = operators.operator(name)
    zeros = [np.broadcast_to(np.zeros((), each.dtype), each.shape) for each in inputs]
    results = call(op.output_types, *zeros, **dict(attrs))
    if any(None in shape for _, shape in results):
        # MXNet's sizes never depend on the data, so a run on zeros tells those that are left.
        arrays = call(
            op, *zeros, **{key: operators.parsed(text) for key, text in attrs if key in op.attributes}
        )
        results = [(each.dtype, each.shape) for each in (arrays if isinstance(arrays, tuple) else [arrays])]
    return [Type(shape, dtype) for dtype, shape in results]


def _weight_dtype(node: Node, data: np.dtype) -> Any:
    if node.op == "Embedding":
        return node.attrs.get("dtype", "float32")
    return "float32" if "BatchNorm" in node.op and data == np.float16 else data


def _implied_shapes(node: Node, known: Sequence[Type | None], first: Type) -> Sequence[Any]:
    if node.runs_in_python:
        return (
            node.user_operator().shapes([each.shape if each else () for each in known])[0] if known[0] else []
        )
    op = node.operator.name if node.operator else node.op
    if op.startswith("elemwise_") or op in ("add_n", "_maximum", "_minimum", "_power"):
        return [first.shape] * len(known)
    by_slot = _layer_shapes(op, node, first.shape) if known[0] else {}
    return [by_slot.get(slot) for slot in node.ports.inputs]


def _layer_shapes(op: str, node: Node, data: tuple[int, ...]) -> dict[str, tuple[int, ...]]:
    value = node.value
    if op == "FullyConnected":
        width = math.prod(data[1:]) if value("flatten", True) else data[-1]
        return {"weight": (value("num_hidden"), width), "bias": (value("num_hidden"),)}
    if "onvolution" in op:
        filters, groups, kernel = value("num_filter"), value("num_group", 1), tuple(np.ravel(value("kernel")))
        is_last = str(value("layout")).endswith("C")
        channels = data[-1 if is_last else 1]
        first, second = (
            (channels, filters // groups) if op == "Deconvolution" else (filters, channels // groups)
        )
        return {
            "weight": (first, *kernel, second) if is_last else (first, second, *kernel),
            "bias": (filters,),
        }
    if op == "Embedding":
        return {"weight": (value("input_dim"), value("output_dim"))}
    if op == "UpSampling":
        side = 2 * value("scale") - value("scale") % 2
        return {"weight": (data[1], 1, side, side)}
    if op == "RNN":
        return _rnn_shapes(node, data)
    if op == "SoftmaxOutput":
        return {"label": (data[0], math.prod(data[2:])) if value("multi_output") else data[:-1]}
    if op.endswith("RegressionOutput"):
        return {"label": data[:1] if data[1:] == (1,) else data}
    if op == "SVMOutput":
        return {"label": data[:-1]}
    if "Norm" in op or op == "LeakyReLU":
        size = (
            value("num_groups", 1)
            if op == "GroupNorm"
            else data[value("axis", -1 if op == "LayerNorm" else 1)]
        )
        return dict.fromkeys(("gamma", "beta", "moving_mean", "moving_var"), (size,))
    return {}


def _rnn_shapes(node: Node, data: tuple[int, ...]) -> dict[str, tuple[int, ...]]:
    if node.value("projection_size"):
        return {}
    size, layers, directions = (
        node.value("state_size"),
        node.value("num_layers"),
        1 + bool(node.value("bidirectional")),
    )
    widths = [data[2], *[size * directions] * (layers - 1)]
    count = sum(directions * _GATES[node.attrs["mode"]] * size * (width + size + 2) for width in widths)
    state = (layers * directions, data[1], size)
    return {"parameters": (count,), "state": state, "state_cell": state, "sequence_length": (data[1],)}
