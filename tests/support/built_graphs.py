"""Lowered graphs written straight with the builder, for testing a back end."""

import re

import numpy as np
import onnx_ir as ir
import onnxruntime
import torch
from onnx_ir.passes.common import RemoveUnusedNodesPass

from opregistry.backends.torch.module import to_module
from opregistry.backends.torch.serving.server import Server
from opregistry.graph import Builder, DType
from opregistry.graph.lower import IR_VERSION, Lowered
from opregistry.graph.target import OPSET, Target
from opregistry.graph.training import FROZEN, WEIGHT


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def weight(g, name, array, trains=True):
    value = g.stored(name, array, foldable=False)
    value.inner.meta.update({WEIGHT: True, FROZEN: not trains})
    return value


def built(build, arrays, native=None, free=True, names=None, runtime="torch"):
    """`build(g, *inputs)` gives the outputs. With `free`, the graph does not know the inputs' sizes."""
    g = Builder(Target(runtime, native))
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


def agree(device, build, *arrays, free=True, tolerance=2e-5):
    """Checks that PyTorch gives what onnxruntime gives, and the same after tracing."""
    feeds = {f"input{index}": array for index, array in enumerate(arrays)}
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    lowered = built(build, arrays, free=free)
    proto = ir.to_proto(lowered.model)
    wanted = onnxruntime.InferenceSession(proto.SerializeToString(), options).run(None, feeds)
    for got, want, output in zip(
        Server(lowered, device)(feeds), wanted, lowered.model.graph.outputs, strict=True
    ):
        np.testing.assert_allclose(
            got, want, tolerance, tolerance, strict=True, err_msg=str(output.producer())
        )
    module, inputs = to_module(lowered), [torch.tensor(array) for array in arrays]
    if not re.search(r"^ +(if|for|while) ", module.source, re.MULTILINE):
        traced = torch.fx.symbolic_trace(module)
        torch.testing.assert_close(traced(*inputs), module(*inputs), rtol=0, atol=0, equal_nan=True)
