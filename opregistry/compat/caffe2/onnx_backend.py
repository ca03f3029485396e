"""`caffe2.python.onnx.backend`, which ran ONNX files."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx.backend.base import Device, DeviceType, namedtupledict

import opregistry
from opregistry.compat.running import Runner, Settings, call

__all__ = ["prepare", "run_model"]


class Prepared:
    def __init__(self, runner: Runner) -> None:
        self._runner, self._outputs = runner, namedtupledict("Outputs", runner.model.output_names)

    def run(self, inputs: Any) -> Any:
        """Arrays by name, in order, or one alone."""
        arrays = [inputs] if isinstance(inputs, np.ndarray) else inputs
        feeds = (
            arrays
            if isinstance(arrays, Mapping)
            else dict(zip(self._runner.input_names, arrays, strict=True))
        )
        return self._outputs(*self._runner(feeds))


def prepare(model: Any, device: str = "CPU") -> Prepared:
    chosen = Device(device)
    settings = Settings(chosen.device_id if chosen.type == DeviceType.CUDA else None)
    return Prepared(Runner(call(opregistry.load, model.SerializeToString()), settings))


def run_model(model: Any, inputs: Any, device: str = "CPU") -> Any:
    return prepare(model, device).run(inputs)
