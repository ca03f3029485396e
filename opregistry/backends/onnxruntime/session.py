"""Runs a lowered graph on NumPy arrays, in onnxruntime."""

from __future__ import annotations

import ctypes
import json
import sys
import tempfile
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from opregistry.backends.onnxruntime import empty_sequences
from opregistry.backends.onnxruntime.failures import MissingKernel, translated
from opregistry.core import ort_library_path
from opregistry.errors import Error
from opregistry.graph.lower import Lowered
from opregistry.graph.serialization import external, split_off_weights, stub
from opregistry.graph.target import Precision
from opregistry.io import forks, onnxruntime_package
from opregistry.passes import pipelines

# A name, or a name and its options, as onnxruntime takes them.
Provider = str | tuple[str, Mapping[str, Any]]

_CPU = "CPUExecutionProvider"
# Its fused product divides by zero for a matrix with no rows.
_UNSAFE_ON_EMPTY_TENSORS = ["MatmulTransposeFusion"]
# A direct call on fewer elements gains nothing from threads.
_FEWEST_FOR_THREADS = 1 << 15


class Session:
    def __init__(
        self,
        lowered: Lowered,
        providers: Sequence[Provider] = (),
        threads: int | None = None,
        precision: Precision = "float32",
    ) -> None:
        graph = lowered.model.graph
        _require_recurrent_kernels(graph)
        self._providers, self._threads = _with_options(providers or [_CPU], precision), threads
        self._guarded = onnxruntime_package.fails_on_empty_tensors() and not lowered.untouched
        self._output_dtypes = [value.dtype for value in graph.outputs]
        declared = [value.dtype for value in graph.inputs]
        if not lowered.untouched:
            names = [name for name, _ in self._providers]
            pipelines.for_onnxruntime(lowered, precision, names, self._guarded)
        self._widened = [
            value.name for value, dtype in zip(graph.inputs, declared, strict=True) if value.dtype != dtype
        ]
        self._needs_library = bool(lowered.core_nodes)
        self._message, self._weights = _serialized(lowered.model)
        self._opened: Any = None
        forks.abandon_in_children(self, type(self)._give_up)
        self._start()

    def __call__(self, feeds: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        feeds = self._wide(feeds)
        session = self._session_for(feeds)
        try:
            outputs = session.run(None, feeds)
        except Exception as error:  # its exceptions share no narrower base
            raise translated(error) from None
        with np.errstate(over="ignore"):
            return [
                array.astype(dtype.numpy(), copy=False) if dtype and isinstance(array, np.ndarray) else array
                for array, dtype in zip(outputs, self._output_dtypes, strict=True)
            ]

    def milliseconds_by_node(self, feeds: Mapping[str, np.ndarray]) -> dict[str, float]:
        with tempfile.TemporaryDirectory() as folder:
            options = self._options(self._threads)
            options.enable_profiling, options.profile_file_prefix = True, f"{folder}/trace"
            session = self._open(options)
            for _ in range(3):
                session.run(None, self._wide(feeds))
            events = json.loads(Path(session.end_profiling()).read_bytes())
        last_run = max(event["ts"] for event in events if event["name"] == "model_run")
        times: dict[str, float] = defaultdict(float)
        for event in events:
            if event["ts"] >= last_run and event["name"].endswith("_kernel_time"):
                times[event["name"].removesuffix("_kernel_time")] += event["dur"] / 1e3
        return times

    def _wide(self, feeds: Mapping[str, np.ndarray]) -> Mapping[str, np.ndarray]:
        return {name: x.astype(np.float32) if name in self._widened else x for name, x in feeds.items()}

    def _start(self) -> None:
        self._opened = self._open(self._options(self._threads))

    def _give_up(self) -> object:
        opened, self._opened = self._opened, None
        return opened

    def _session_for(self, feeds: Mapping[str, np.ndarray]) -> Any:
        if self._opened is None:
            self._start()
        return self._opened

    def _options(self, threads: int | None) -> Any:
        options = onnxruntime_package.onnxruntime().SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 4, threads or 0
        if self._weights:
            options.add_external_initializers(list(self._weights), list(self._weights.values()))
        if self._needs_library:
            options.register_custom_ops_library(ort_library_path())
        return options

    def _open(self, options: Any) -> Any:
        disabled = _UNSAFE_ON_EMPTY_TENSORS if self._guarded else None
        try:
            session = onnxruntime_package.onnxruntime().InferenceSession(
                self._message, options, self._providers, disabled_optimizers=disabled, enable_fallback=0
            )
        except Exception as error:
            raise translated(error) from None
        if failed := [name for name, _ in self._providers if name not in session.get_providers()]:
            raise Error(f"onnxruntime could not start its {failed[0]}. Are its libraries installed?")
        return session


class CallSession(Session):
    """For direct calls, of which hundreds are kept. It holds no memory between runs, and no threads."""

    # The latest sessions that do have threads, with their owners.
    _threaded: deque[tuple[Session, Any]] = deque(maxlen=2)  # noqa: RUF012

    def _start(self) -> None:
        self._opened = self._open(self._options(threads=1))

    def _give_up(self) -> object:
        threaded = list(self._threaded)
        self._threaded.clear()
        return threaded, super()._give_up()

    def _session_for(self, feeds: Mapping[str, np.ndarray]) -> Any:
        if sum(array.size for array in feeds.values()) < _FEWEST_FOR_THREADS:
            return super()._session_for(feeds)
        session = next((session for owner, session in tuple(self._threaded) if owner is self), None)
        if session is None:
            self._threaded.append((self, session := self._open(self._options(threads=None))))
            _return_free_memory()
        return session

    def _options(self, threads: int | None) -> Any:
        options = super()._options(threads)
        options.enable_cpu_mem_arena = False
        return options


def _return_free_memory() -> None:
    """A new session lands in the hole that the last result left, and glibc then keeps the rest of it."""
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        libc.malloc_trim(0)


def _with_options(providers: Sequence[Provider], precision: Precision) -> list[tuple[str, dict[str, Any]]]:
    available = onnxruntime_package.onnxruntime().get_available_providers()
    listed = [(each, {}) if isinstance(each, str) else (each[0], dict(each[1])) for each in providers]
    for name, options in listed:
        if name not in available:
            raise Error(f"This onnxruntime has no {name}. It has {', '.join(available)}.")
        # By default these compute in less than float32.
        if name == "CUDAExecutionProvider":
            options.setdefault("use_tf32", int(precision != "float32"))
        elif name == "OpenVINOExecutionProvider" and precision == "float32":
            options.setdefault("precision", "ACCURACY")
    return listed


def _serialized(model: ir.Model) -> tuple[bytes, dict[str, Any]]:
    """Handed over beside the message, the weights are copied less, and may pass its limit of 2 GB."""
    proto, large = split_off_weights(model)
    empty_sequences.add_checks(proto)
    weights = {}
    for name, tensor in large.items():
        array = tensor.numpy()
        # onnxruntime drops a weight that nothing reads, and then fails to find it.
        if array.dtype.kind in "fiub" and model.graph.initializers[name].uses():
            array = np.require(array, requirements=["C", "A"])
            weights[name] = onnxruntime_package.onnxruntime().OrtValue.ortvalue_from_numpy(array)
            initializer = external(stub(name, ir.Tensor(array)), "memory", 0, array.nbytes)
        else:
            initializer = onnx.numpy_helper.from_array(array, name)
        proto.graph.initializer.append(initializer)
    return proto.SerializeToString(), weights


def _require_recurrent_kernels(graph: ir.Graph) -> None:
    """onnxruntime registers these for float64, and then fails at the first run."""
    for node in graph.all_nodes():
        if node.op_type in ("LSTM", "GRU") and any(x and x.dtype == ir.DataType.DOUBLE for x in node.inputs):
            raise MissingKernel(f"onnxruntime cannot run this graph: it has no {node.op_type} for float64.")
