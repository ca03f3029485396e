"""A model that is ready to run on one device, at one precision."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, get_args

import numpy as np

from opregistry.backends.openvino import session as openvino
from opregistry.errors import Error
from opregistry.execution.feeds import checked_arrays, explaining
from opregistry.execution.overflow import overflowing_nodes
from opregistry.execution.runner import ArrayRunner, Feeds, Settings, examples_of
from opregistry.execution.timing import milliseconds
from opregistry.graph.legacy import LegacyGraph
from opregistry.graph.lower import lower
from opregistry.graph.target import Precision, Target
from opregistry.io.onnxruntime_package import SIGMOID_ERROR


class Engine:
    """What `Model.compile` gives. Any number of threads may share one."""

    def __init__(self, source: LegacyGraph, native: bool | None, settings: Settings) -> None:
        _check(settings)
        self._source, self._native, self._settings = source, native, settings
        self._runner = ArrayRunner(source, native, settings)
        self._in_openvino: openvino.Session | None = None

    @property
    def backend(self) -> str:
        """ "onnxruntime", "openvino" or "torch": what runs inputs like the example."""
        return "openvino" if self._in_openvino else "torch" if self._runner.prefers_torch else "onnxruntime"

    def run(self, feeds: Mapping[str, Any]) -> list[Any]:
        """The outputs, in the order of `Model.output_names`, for inputs of any size that the model takes.

        Arrays give arrays. Torch tensors on the engine's device give tensors there. A result stays as it is
        when the next call runs.
        """
        return self._run(feeds, gives_tensors=any(map(self._is_own_tensor, _values_of(feeds))))

    def profile(self, feeds: Mapping[str, Any]) -> dict[str, float]:
        """The milliseconds that each node takes in one run, slowest first. On a GPU, each kernel."""
        arrays = checked_arrays(self._source, feeds, complete=True)
        self._run(arrays)
        in_openvino = self._in_openvino and self._in_openvino.serves(arrays)
        session: Any = (
            self._in_openvino if in_openvino else self._runner.compiled(examples_of(arrays)).session
        )
        return dict(sorted(session.milliseconds_by_node(arrays).items(), key=lambda item: -item[1]))

    def _run(self, feeds: Mapping[str, Any], gives_tensors: bool = False) -> list[Any]:
        stays = self._is_own_tensor if gives_tensors and self._runner.prefers_torch else None
        checked = checked_arrays(self._source, feeds, complete=True, stays=stays)
        if self._in_openvino and self._in_openvino.serves(checked):
            outputs = self._in_openvino(checked)
        else:
            examples = examples_of(checked)
            with explaining(self._source, examples):
                outputs = self._runner.compiled(examples)(checked)
        return self._as_tensors(outputs) if gives_tensors else outputs

    def _core_nodes(self, feeds: Mapping[str, Any]) -> list[str]:
        examples = examples_of(checked_arrays(self._source, feeds, complete=True))
        with explaining(self._source, examples):
            return list(self._runner.compiled(examples).core_nodes)

    def _tune(self, feeds: Mapping[str, Any]) -> None:
        arrays = checked_arrays(self._source, feeds, complete=True)
        examples = examples_of(arrays)
        if self._settings.precision == "float16":
            self._settings = replace(self._settings, overflowing=overflowing_nodes(self._source, arrays))
            self._runner = ArrayRunner(self._source, self._native, self._settings)
        with explaining(self._source, examples):
            compiled = self._runner.compiled(examples)
            if self._runner.prefers_torch:
                compiled.session.tune(arrays)
            expected = compiled(arrays)
        if self._settings.device == "cpu" and not (self._settings.providers or self._native):
            rival = self._for_openvino(arrays)
            if rival and all(map(_agrees, rival(arrays), expected)) and _is_faster(rival, compiled, arrays):
                self._in_openvino = rival
        self._runner.clear_plugin_states()

    def _for_openvino(self, arrays: Feeds) -> openvino.Session | None:
        if not openvino.is_installed():
            return None
        lowered = lower(self._source, Target("onnx", self._native), examples_of(arrays))
        shapes = {name: array.shape for name, array in arrays.items()}
        try:
            return (
                openvino.Session(lowered, shapes, self._settings.threads) if openvino.takes(lowered) else None
            )
        except RuntimeError:
            return None

    def _is_own_tensor(self, value: Any) -> bool:
        torch = sys.modules.get("torch")
        if torch is None or not isinstance(value, torch.Tensor):
            return False
        own = torch.device(self._settings.device)
        return bool(value.device.type == own.type and own.index in (None, value.device.index))

    def _as_tensors(self, outputs: list[Any]) -> list[Any]:
        from opregistry.backends.torch.convert import viewed_as_tensor

        device = self._settings.device
        return [viewed_as_tensor(x).to(device) if isinstance(x, np.ndarray) else x for x in outputs]

    def __reduce__(self) -> tuple[Any, ...]:
        raise Error("An engine belongs to its process. Pickle the Model, and compile it where it is to run.")


def _values_of(feeds: Any) -> Any:
    return feeds.values() if isinstance(feeds, Mapping) else ()


def _check(settings: Settings) -> None:
    if settings.precision not in get_args(Precision):
        raise Error(
            f"The precision must be one of {', '.join(get_args(Precision))}, not {settings.precision!r}."
        )
    if settings.threads is not None and not (isinstance(settings.threads, int) and settings.threads > 0):
        raise Error(f"The number of threads must be 1 or more, not {settings.threads!r}.")
    if settings.precision != "float32" and settings.device == "cpu" and not settings.providers:
        raise Error(f'The precision {settings.precision} needs a GPU. On the CPU, use "float32".')


def _agrees(got: np.ndarray, expected: np.ndarray) -> bool:
    tolerance = max(1e-4 * np.abs(expected).max(initial=0), SIGMOID_ERROR)
    return got.shape == expected.shape and bool(np.allclose(got, expected, 1e-4, tolerance))


def _is_faster(first: Callable[[Feeds], Any], second: Callable[[Feeds], Any], feeds: Feeds) -> bool:
    return min(milliseconds(first, [feeds], 0.3)) < min(milliseconds(second, [feeds], 0.3))
