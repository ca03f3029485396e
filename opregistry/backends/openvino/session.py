"""Runs a lowered graph on NumPy arrays, in OpenVINO and in float32."""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
import threading
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from opregistry.graph.lower import Lowered
from opregistry.graph.serialization import to_proto
from opregistry.io import forks
from opregistry.passes import pipelines
from opregistry.passes.data_dependence import data_dependence

# It narrows integers, checks no index and breaks ties its own way, so it gets only these on data.
_PLAIN_LAYERS = frozenset(
    {
        "Conv",
        "ConvTranspose",
        "Gemm",
        "MatMul",
        "BatchNormalization",
        "InstanceNormalization",
        "LayerNormalization",
    }
    | {"AveragePool", "GlobalAveragePool", "MaxPool", "ReduceMean", "ReduceSum", "Resize", "Softmax", "LRN"}
    | {
        "Add",
        "Sub",
        "Mul",
        "Div",
        "Sqrt",
        "Erf",
        "Clip",
        "Relu",
        "LeakyRelu",
        "PRelu",
        "Elu",
        "Sigmoid",
        "Tanh",
    }
    | {"HardSigmoid", "HardSwish", "Concat", "DepthToSpace", "Expand", "Flatten", "Gather", "Identity", "Pad"}
    | {"Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze"}
)
_LARGEST_MESSAGE = 1 << 30


def is_installed() -> bool:
    return importlib.util.find_spec("openvino") is not None


def takes(lowered: Lowered) -> bool:
    graph = lowered.model.graph
    data = data_dependence(graph).data
    stored = sum(
        value.const_value.nbytes for value in graph.initializers.values() if value.const_value is not None
    )
    on_data = [node for node in graph if not data.isdisjoint(node.outputs)]
    return (
        stored < _LARGEST_MESSAGE
        and all(value.dtype == ir.DataType.FLOAT for value in data)
        and all(not node.domain and node.op_type in _PLAIN_LAYERS for node in on_data)
    )


class Session:
    """For inputs of exactly these shapes. It raises RuntimeError for a graph that OpenVINO refuses."""

    def __init__(self, lowered: Lowered, shapes: Mapping[str, tuple[int, ...]], threads: int | None) -> None:
        self._shapes, self._process = dict(shapes), os.getpid()
        if not lowered.untouched:
            pipelines.for_file(lowered, None, ())
        core = import_openvino().Core()
        forks.skip_native_cleanup_in_children()
        model = core.read_model(to_proto(lowered.model).SerializeToString())
        self._names = [value.name or "" for value in lowered.model.graph.inputs if value.const_value is None]
        model.reshape({index: list(shapes[name]) for index, name in enumerate(self._names)})
        # By default it takes bfloat16 where the processor has it.
        options = {"INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY"}
        options["INFERENCE_NUM_THREADS"] = f"{threads or 0}"
        self._compiled = core.compile_model(model, "CPU", options)
        self._profiled = partial(core.compile_model, model, "CPU", options | {"PERF_COUNT": "YES"})
        self._own = threading.local()
        forks.abandon_in_children(self, lambda session: (vars(session).copy(), vars(session._own).copy()))

    def serves(self, feeds: Mapping[str, np.ndarray]) -> bool:
        """Its threads do not survive a fork, and it turns some NaNs into other numbers than ours."""
        return self._process == os.getpid() and all(
            x.shape == self._shapes[name] and x.dtype == np.float32 and np.isfinite(x).all()
            for name, x in feeds.items()
        )

    def __call__(self, feeds: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        if not hasattr(self._own, "request"):
            self._own.request = self._compiled.create_infer_request()
        results = self._own.request.infer([feeds[name] for name in self._names], share_inputs=True)
        return [results[port] for port in self._compiled.outputs]

    def milliseconds_by_node(self, feeds: Mapping[str, np.ndarray]) -> dict[str, float]:
        request = self._profiled().create_infer_request()
        for _ in range(5):
            request.infer([feeds[name] for name in self._names])
        return {each.node_name: each.real_time.total_seconds() * 1e3 for each in request.profiling_info}


def import_openvino() -> Any:
    """Importing it reports to Intel, unless its telemetry package cannot be imported."""
    hidden = "openvino_telemetry" not in sys.modules
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    try:
        return importlib.import_module("openvino")
    finally:
        if hidden:
            del sys.modules["openvino_telemetry"]
