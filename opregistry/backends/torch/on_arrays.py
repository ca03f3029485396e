"""Runs a lowered graph on NumPy arrays, in PyTorch."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from opregistry.backends.torch.convert import to_array, to_tensor
from opregistry.backends.torch.module import to_module
from opregistry.errors import Error
from opregistry.graph.lower import Lowered


def array_function(lowered: Lowered, device: str) -> Callable[[Mapping[str, np.ndarray]], list[np.ndarray]]:
    place = _available(device)
    module = to_module(lowered).to(place)
    names = [value.name or "" for value in lowered.model.graph.inputs]

    def run(feeds: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        try:
            with torch.no_grad(), torch.autocast(place.type, enabled=False), _without_tf32(place):
                outputs = module(*(to_tensor(feeds[name]).to(place) for name in names))
            return [to_array(output) for output in (outputs if isinstance(outputs, tuple) else [outputs])]
        except FAILURES as error:
            raise Error(f"PyTorch failed: {cause_of(error)}") from None

    return run


# What torch raises for inputs that an operator cannot take.
FAILURES = (RuntimeError, IndexError, ValueError, ZeroDivisionError)


def cause_of(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


def _available(device: str) -> torch.device:
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise Error(f"PyTorch cannot use the device {device!r}: {cause_of(error)}") from None


@contextmanager
def _without_tf32(device: torch.device) -> Iterator[None]:
    """TF32 keeps 10 bits of each factor, which is not the legacy result."""
    backends: Any = torch.backends
    switches = (
        [backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn] if device.type == "cuda" else []
    )
    before = [switch.fp32_precision for switch in switches]
    for switch in switches:
        switch.fp32_precision = "ieee"
    try:
        yield
    finally:
        for switch, precision in zip(switches, before, strict=True):
            switch.fp32_precision = precision
