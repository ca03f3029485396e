"""Runs a lowered graph in PyTorch, on arrays or on tensors, from any thread."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor

from opregistry.backends.torch.convert import to_array, to_tensor
from opregistry.backends.torch.failures import FAILURES, cause_of
from opregistry.backends.torch.module import to_module
from opregistry.backends.torch.serving import transfers
from opregistry.backends.torch.serving.index_checks import IndexChecks
from opregistry.backends.torch.serving.segment import Context
from opregistry.backends.torch.serving.splitting import SplitForward
from opregistry.errors import Error
from opregistry.graph.lower import Lowered
from opregistry.graph.target import Precision
from opregistry.passes import pipelines

# Models take turns on the GPU: their graphs have fixed buffers, and torch's precision is one switch for all.
_GPU = threading.RLock()


class Server:
    """Arrays give arrays. If any input is a tensor, the results are tensors on the device."""

    def __init__(self, lowered: Lowered, device: str, precision: Precision = "float32") -> None:
        self._device, self._precision = available(device), precision
        self._names = [value.name or "" for value in lowered.model.graph.inputs]
        if self._device.type == "cuda":
            pipelines.for_gpu(lowered, precision)
        module: Any = to_module(lowered)
        # Tensor cores want the channels last.
        layout = torch.preserve_format if precision == "float32" else torch.channels_last
        with _GPU, torch.inference_mode(False):
            module.to(self._device)._apply(lambda x: x.to(memory_format=layout) if x.dim() == 4 else x)
            self._checks = IndexChecks(module.source.count("require_index("), self._device)
            if self._device.type == "cuda":
                torch.cuda.current_stream(self._device).synchronize()
        namespace = module.forward.__globals__ | {"require_index": self._checks.require_index}
        self._context = Context(module, namespace, self._device)
        self._forward = SplitForward(module.source, self._context) if self._device.type == "cuda" else module

    def __call__(self, feeds: Mapping[str, Any]) -> list[Any]:
        inputs = [feeds[name] for name in self._names]
        gives_tensors = any(isinstance(each, Tensor) for each in inputs)
        try:
            with (
                torch.inference_mode(False),
                torch.no_grad(),
                torch.autocast(self._device.type, enabled=False),
            ):
                run = self._on_gpu if self._device.type == "cuda" else self._elsewhere
                return run(inputs, gives_tensors)
        except FAILURES as error:
            raise Error(f"PyTorch failed: {cause_of(error)}") from None

    def tune(self, feeds: Mapping[str, Any]) -> None:
        """Picks cuDNN's fastest algorithms for these shapes, fuses what gains by it, and captures graphs."""
        with _GPU:
            self._context.tunes = True
            try:
                for _ in range(2):
                    self(feeds)
            finally:
                self._context.tunes = False

    def milliseconds_by_node(self, feeds: Mapping[str, Any]) -> dict[str, float]:
        """A CUDA graph knows no nodes, so on a GPU these are kernels."""
        with torch.profiler.profile(acc_events=True) as profile:
            self(feeds)
        if self._device.type != "cuda":
            return {each.key: each.self_cpu_time_total / 1e3 for each in profile.key_averages()}
        kernels = [each for each in profile.key_averages() if each.device_type.name == "CUDA"]
        return {each.key: each.device_time_total / 1e3 for each in kernels}

    def _elsewhere(self, inputs: Sequence[Any], gives_tensors: bool) -> list[Any]:
        outputs = self._forward(
            *((x if isinstance(x, Tensor) else to_tensor(x)).to(self._device) for x in inputs)
        )
        listed = outputs if isinstance(outputs, tuple) else [outputs]
        return [output.clone() if gives_tensors else to_array(output) for output in listed]

    def _on_gpu(self, inputs: Sequence[Any], gives_tensors: bool) -> list[Any]:
        callers, own = torch.cuda.current_stream(self._device), _stream(self._device)
        staged = [x if isinstance(x, Tensor) else transfers.pinned(x) for x in inputs]
        with _GPU, torch.cuda.stream(own), _switches(self._precision, self._context.tunes):
            if gives_tensors:
                own.wait_stream(callers)
            try:
                with self._checks.reported():
                    outputs = self._forward(*(x.to(self._device, non_blocking=True) for x in staged))
                if not gives_tensors:
                    return transfers.to_arrays(outputs)
                results = [output.clone(memory_format=torch.contiguous_format) for output in outputs]
            finally:
                if gives_tensors:
                    callers.wait_stream(own)
        for result in results:
            result.record_stream(callers)
        return results


def available(device: str) -> torch.device:
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise Error(f"PyTorch cannot use the device {device!r}: {cause_of(error)}") from None


@cache
def _stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device, priority=-1)  # type: ignore[no-untyped-call]


@contextmanager
def _switches(precision: Precision, tunes: bool) -> Iterator[None]:
    """TF32 keeps 10 bits of each factor, which is not the legacy result, so it is off unless asked for."""
    backends: Any = torch.backends
    kind = "ieee" if precision == "float32" else "tf32"
    cudnn = backends.cudnn
    settings: list[tuple[Any, str, Any]] = [
        *((owner, "fp32_precision", kind) for owner in (backends.cuda.matmul, cudnn.conv, cudnn.rnn)),
        # cuDNN's first guess for a float32 layer can be an FFT that takes ten times as long as the model.
        (cudnn, "benchmark", True),
        (cudnn, "benchmark_limit", 10 if tunes else 3),
    ]
    before = [getattr(owner, name) for owner, name, _ in settings]
    for owner, name, value in settings:
        setattr(owner, name, value)
    try:
        yield
    finally:
        for (owner, name, _), value in zip(settings, before, strict=True):
            setattr(owner, name, value)
