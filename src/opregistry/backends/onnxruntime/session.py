"""Runs a lowered graph on NumPy arrays."""

from __future__ import annotations

import re
from collections.abc import Mapping

import numpy as np
import onnxruntime

from opregistry.backends.onnxruntime.export import to_proto
from opregistry.backends.onnxruntime.widen import HALF_TYPES, widen
from opregistry.core import ort_library_path
from opregistry.errors import Error, UnsupportedError
from opregistry.graph.lower import Lowered


class MissingKernel(UnsupportedError):
    """onnxruntime does not have an operator for one of the graph's types."""


class Session:
    def __init__(self, lowered: Lowered) -> None:
        graph = lowered.model.graph
        self._widened = {value.name for value in graph.inputs if int(value.dtype or 0) in HALF_TYPES}
        self._output_dtypes = [value.dtype.numpy() for value in graph.outputs if value.dtype is not None]
        proto = to_proto(lowered.model)
        widen(proto.graph)
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        if lowered.core_nodes:
            options.register_custom_ops_library(ort_library_path())
        try:
            self._session = onnxruntime.InferenceSession(
                proto.SerializeToString(), options, ["CPUExecutionProvider"]
            )
        except Exception as error:  # its exceptions share no narrower base
            raise _translated(error) from None

    def __call__(self, feeds: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        wide = {
            name: array.astype(np.float32) if name in self._widened else array
            for name, array in feeds.items()
        }
        try:
            outputs = self._session.run(None, wide)
        except Exception as error:
            raise _translated(error) from None
        with np.errstate(over="ignore"):
            return [
                array.astype(dtype, copy=False)
                for array, dtype in zip(outputs, self._output_dtypes, strict=True)
            ]


def _translated(error: Exception) -> Error:
    """Cuts onnxruntime's message down to the legacy node and the cause."""
    message = " ".join(str(error).split())
    if "NOT_IMPLEMENTED" in message:
        return MissingKernel("onnxruntime cannot run this graph: " + message.rpartition(" : ")[2])
    node = re.search(r"Name:'(.*?)(?:/\w+|_nchwc)?' Status Message: (.*)", message)
    cause = re.sub(
        r"/\S+:\d+ .*?\) (?:const )?(?:\[with .*?\] )?",
        "",
        node[2] if node else message.rpartition(" : ")[2],
        count=1,
    )
    return Error(f"Node {node[1]!r} failed: {cause}" if node else f"onnxruntime failed: {cause}")
