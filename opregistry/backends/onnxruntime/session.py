"""Runs a lowered graph on NumPy arrays."""

from __future__ import annotations

import re
from collections.abc import Mapping

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime

from opregistry.core import ort_library_path
from opregistry.errors import Error, UnsupportedError
from opregistry.graph import checks
from opregistry.graph.lower import Lowered
from opregistry.graph.serialization import external, split_off_weights, stub
from opregistry.passes import empty_tensors, opsets
from opregistry.passes.editor import Editor
from opregistry.passes.widen import HALF_TYPES, widen

# A C++ file and function, with which most of onnxruntime's messages begin.
_SOURCE_LOCATION = r"/\S+:\d+ .*?\) (?:const )?(?:\[with .*?\] )?"


class MissingKernel(UnsupportedError):
    """onnxruntime does not have an operator for one of the graph's types."""


class NodeFailure(Error):
    """`node` is onnxruntime's name for it, which holds the name of its legacy node."""

    def __init__(self, message: str, node: str = "", cause: str = "") -> None:
        super().__init__(message)
        self.node, self.cause = node, cause


class Session:
    def __init__(self, lowered: Lowered) -> None:
        graph = lowered.model.graph
        _require_recurrent_kernels(graph)
        if not lowered.untouched and (opset := opsets.needed(lowered.model)):
            opsets.convert(lowered.model, Editor(graph), opset, ())
        half_types = () if lowered.untouched else HALF_TYPES
        self._widened = {value.name for value in graph.inputs if int(value.dtype or 0) in half_types}
        self._output_dtypes = [value.dtype for value in graph.outputs]
        proto, weights = split_off_weights(lowered.model)
        if half_types:
            widen(proto.graph)
        guarded = empty_tensors.IS_NEEDED and not lowered.untouched
        if guarded:
            empty_tensors.guard_top_k(proto.graph)
        options = onnxruntime.SessionOptions()
        # Handed over beside the message, the weights are copied less, and may pass its limit of 2 GB.
        self._weights = {}
        for name, tensor in weights.items():
            array = tensor.numpy().astype(np.float32) if int(tensor.dtype) in half_types else tensor.numpy()
            # onnxruntime drops a weight that nothing reads, and then fails to find it.
            if array.dtype.kind in "fiub" and graph.initializers[name].uses():
                array = np.require(array, requirements=["C", "A"])
                self._weights[name] = onnxruntime.OrtValue.ortvalue_from_numpy(array)
                initializer = external(stub(name, ir.Tensor(array)), "memory", 0, array.nbytes)
            else:
                initializer = onnx.numpy_helper.from_array(array, name)
            proto.graph.initializer.append(initializer)
        if self._weights:
            options.add_external_initializers(list(self._weights), list(self._weights.values()))
        options.log_severity_level = 4
        if lowered.core_nodes:
            options.register_custom_ops_library(ort_library_path())
        try:
            self._session = onnxruntime.InferenceSession(
                proto.SerializeToString(),
                options,
                ["CPUExecutionProvider"],
                disabled_optimizers=empty_tensors.UNSAFE_OPTIMIZERS if guarded else None,
            )
        except Exception as error:  # its exceptions share no narrower base
            raise translated(error) from None

    def __call__(self, feeds: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        wide = {
            name: array.astype(np.float32) if name in self._widened else array
            for name, array in feeds.items()
        }
        try:
            outputs = self._session.run(None, wide)
        except Exception as error:
            raise translated(error) from None
        with np.errstate(over="ignore"):
            return [
                array.astype(dtype.numpy(), copy=False) if dtype and isinstance(array, np.ndarray) else array
                for array, dtype in zip(outputs, self._output_dtypes, strict=True)
            ]


def _require_recurrent_kernels(graph: ir.Graph) -> None:
    """onnxruntime registers these for float64, and then fails at the first run."""
    for node in graph.all_nodes():
        if node.op_type in ("LSTM", "GRU") and any(x and x.dtype == ir.DataType.DOUBLE for x in node.inputs):
            raise MissingKernel(f"onnxruntime cannot run this graph: it has no {node.op_type} for float64.")


def translated(error: Exception) -> Error:
    """Cuts onnxruntime's message down to the node and the cause."""
    message = " ".join(str(error).split())
    if "NOT_IMPLEMENTED" in message:
        return MissingKernel("onnxruntime cannot run this graph: " + message.rpartition(" : ")[2])
    # A failure in a subgraph is wrapped in that of the node that ran it.
    *_, inner = message.split("Non-zero status code")
    node = re.search(r"Name:'(.*?)' Status Message: (.*)", inner)
    cause = re.sub(_SOURCE_LOCATION, "", node[2] if node else message.rpartition(" : ")[2], count=1)
    cause = cause.rpartition(" was false. ")[2] or cause
    if node is None:
        return Error(f"onnxruntime failed: {cause}")
    cause = checks.message_in(node[1]) or cause
    return NodeFailure(f"Node {node[1].rpartition('/')[0] or node[1]!r} failed: {cause}", node[1], cause)
