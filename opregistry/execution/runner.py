"""Runs a legacy graph on NumPy arrays in onnxruntime, or in PyTorch where it lacks a kernel or device."""

from __future__ import annotations

import importlib.util
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from opregistry.backends.onnxruntime.session import MissingKernel, Session
from opregistry.errors import Error
from opregistry.graph.legacy import LegacyGraph
from opregistry.graph.lower import Examples, Lowered
from opregistry.graph.target import Target
from opregistry.graph.value import DType
from opregistry.graph.variants import Variants

Feeds = Mapping[str, np.ndarray]


@dataclass
class Compiled:
    lowered: Lowered
    # None if onnxruntime lacks a kernel, and PyTorch can step in.
    run: Callable[[Feeds], list[np.ndarray]] | None


class ArrayRunner:
    def __init__(self, source: LegacyGraph, native: bool | None, device: str = "cpu") -> None:
        self._device = device
        self._in_onnxruntime = Variants(source, Target("onnx", native), _for_onnxruntime)
        self._in_torch = Variants(source, Target("torch", native), self._for_torch)

    def __call__(self, feeds: Feeds) -> list[Any]:
        compiled = self.compiled(feeds)
        assert compiled.run is not None
        results = iter(compiled.run(feeds))
        return [next(results) if produced else None for produced in compiled.lowered.produced]

    def compiled(self, feeds: Feeds) -> Compiled:
        examples = examples_of(feeds)
        if self._device == "cpu" and (compiled := self._in_onnxruntime.for_inputs(examples)).run:
            return compiled
        return self._in_torch.for_inputs(examples)

    def _for_torch(self, lowered: Lowered) -> Compiled:
        require_torch(f"Running on {self._device}")
        from opregistry.backends.torch.on_arrays import array_function

        return Compiled(lowered, array_function(lowered, self._device))


def examples_of(feeds: Feeds) -> Examples:
    return {name: (DType.from_numpy(array.dtype), array.shape) for name, array in feeds.items()}


def require_torch(what: str) -> None:
    if importlib.util.find_spec("torch") is None:
        raise Error(f"{what} needs PyTorch. Install opregistry with its [torch] extra.")


def _for_onnxruntime(lowered: Lowered) -> Compiled:
    try:
        return Compiled(lowered, Session(lowered))
    except MissingKernel as error:
        if importlib.util.find_spec("torch") is None:
            raise MissingKernel(f"{error} With PyTorch installed, it would run there.") from None
        return Compiled(lowered, None)
