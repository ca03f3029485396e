"""Chooses the back end for a legacy graph, and keeps what it has compiled."""

from __future__ import annotations

import importlib.util
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from opregistry.backends.onnxruntime.failures import MissingKernel
from opregistry.backends.onnxruntime.session import CallSession, Provider, Session
from opregistry.errors import Error
from opregistry.graph.legacy import LegacyGraph
from opregistry.graph.lower import Examples, Lowered
from opregistry.graph.target import Precision, Target
from opregistry.graph.value import DType
from opregistry.graph.variants import Variants
from opregistry.io import onnxruntime_package

# Arrays, or tensors on the device that PyTorch runs the graph on.
Feeds = Mapping[str, Any]


@dataclass(frozen=True)
class Settings:
    device: str = "cpu"
    precision: Precision = "float32"
    threads: int | None = None
    providers: Sequence[Provider] = ()
    # As in `Lowered`.
    overflowing: frozenset[str] = frozenset()


@dataclass
class Compiled:
    """It keeps no part of the lowered graph, whose cycles would hold the weights until a collection."""

    # A back end's session, which takes feeds and gives outputs.
    session: Any
    # For each legacy output, whether the graph has it.
    produced: list[bool]
    core_nodes: list[str]

    @staticmethod
    def of(lowered: Lowered, session: Any) -> Compiled:
        return Compiled(session, lowered.produced, [node.op_type for node in lowered.core_nodes])

    def __call__(self, feeds: Feeds) -> list[Any]:
        results = iter(self.session(feeds))
        return [next(results) if produced else None for produced in self.produced]


class ArrayRunner:
    """onnxruntime runs a graph on the CPU or on given providers. PyTorch runs it elsewhere, or where
    onnxruntime lacks a kernel."""

    def __init__(self, source: LegacyGraph, native: bool | None, settings: Settings | None = None) -> None:
        settings = settings or Settings()
        if settings.device.startswith("cuda") and not settings.providers and not _has_torch():
            settings = _on_cuda_provider(settings)
        self.prefers_torch = settings.device != "cpu" and not settings.providers
        # A graph that lists no outputs is a direct call.
        kind = Session if source.graph.outputs else CallSession
        self._in_onnxruntime = Variants(
            source, Target("onnx", native), partial(_for_onnxruntime, kind, settings)
        )
        self._in_torch = Variants(source, Target("torch", native, serves=True), partial(_for_torch, settings))

    def __call__(self, feeds: Feeds) -> list[Any]:
        return self.compiled(examples_of(feeds))(feeds)

    def clear_plugin_states(self) -> None:
        for variants in (self._in_onnxruntime, self._in_torch):
            variants.plugin_states.clear()

    def compiled(self, examples: Examples) -> Compiled:
        compiled = None if self.prefers_torch else self._in_onnxruntime.for_inputs(examples)
        return compiled or self._in_torch.for_inputs(examples)


def examples_of(feeds: Feeds) -> Examples:
    return {name: (DType.from_numpy(numpy_dtype(value)), tuple(value.shape)) for name, value in feeds.items()}


def numpy_dtype(array_or_tensor: Any) -> np.dtype:
    dtype = array_or_tensor.dtype
    return dtype if isinstance(dtype, np.dtype) else np.dtype(str(dtype).removeprefix("torch."))


def require_torch(what: str) -> None:
    if not _has_torch():
        raise Error(f"{what} needs PyTorch. Install opregistry with its [torch] extra.")


def _has_torch() -> bool:
    return importlib.util.find_spec("torch") is not None


def _on_cuda_provider(settings: Settings) -> Settings:
    provider, index = "CUDAExecutionProvider", settings.device.partition(":")[2]
    if (
        not onnxruntime_package.is_installed()
        or provider not in onnxruntime_package.onnxruntime().get_available_providers()
    ):
        return settings
    return replace(settings, providers=[(provider, {"device_id": index or 0})])


def _for_onnxruntime(kind: type[Session], settings: Settings, lowered: Lowered) -> Compiled | None:
    """None if PyTorch must step in."""
    lowered.overflowing = settings.overflowing
    try:
        return Compiled.of(lowered, kind(lowered, settings.providers, settings.threads, settings.precision))
    except MissingKernel as error:
        if not _has_torch():
            raise MissingKernel(f"{error} With PyTorch installed, it would run there.") from None
        return None


def _for_torch(settings: Settings, lowered: Lowered) -> Compiled:
    require_torch(f"Running on {settings.device}")
    from opregistry.backends.torch.serving.server import Server

    lowered.overflowing = settings.overflowing
    return Compiled.of(lowered, Server(lowered, settings.device, settings.precision))
