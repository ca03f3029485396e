"""Lowered graphs written straight with the builder, for testing a back end."""

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from opregistry.graph import Builder, DType
from opregistry.graph.lower import IR_VERSION, Lowered
from opregistry.graph.tape import OPSET, Target
from opregistry.graph.training import FROZEN, WEIGHT


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def weight(g, name, array, trains=True):
    value = g.stored(name, array, foldable=False)
    value.inner.meta.update({WEIGHT: True, FROZEN: not trains})
    return value


def built(build, arrays, native=None, free=True, names=None):
    """`build(g, *inputs)` gives the outputs. With `free`, the graph does not know the inputs' sizes."""
    g = Builder(Target("torch", native))
    inputs = []
    for index, array in enumerate(arrays):
        name = names[index] if names else f"input{index}"
        dims = [g.symbols.of_input(name, axis) for axis in range(array.ndim)] if free else array.shape
        inputs.append(g.placeholder(name, DType.from_numpy(array.dtype), dims))
    results = build(g, *inputs)
    outputs = g.distinct(results if isinstance(results, list | tuple) else [results])
    graph = ir.Graph(
        [value.inner for value in inputs],
        [value.inner for value in outputs],
        nodes=g.nodes,
        initializers=g.constants,
        opset_imports={"": OPSET},
        name="built",
    )
    model = ir.Model(graph, ir_version=IR_VERSION)
    RemoveUnusedNodesPass()(model)
    return Lowered(model, {}, [True] * len(outputs))
