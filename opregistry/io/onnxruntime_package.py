"""Imports onnxruntime, which is no requirement of ours: its builds share a folder, and replace each other."""

from __future__ import annotations

import importlib
import importlib.util
import os
from typing import Any

from opregistry.errors import Error

# Its Sigmoid is off by a few times 1e-7, however small the result.
SIGMOID_ERROR = 1e-6


def is_installed() -> bool:
    return importlib.util.find_spec("onnxruntime") is not None


def onnxruntime() -> Any:
    if not is_installed():
        raise Error(
            "This needs onnxruntime. Install opregistry with its [cpu] or [gpu] extra, or any one package of "
            "onnxruntime's own, as with `pip install onnxruntime`."
        )
    # Its telemetry starts a thread, for which a forked child waits for ever when it exits.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    return importlib.import_module("onnxruntime")


def fails_on_empty_tensors() -> bool:
    """Before 1.32, it divides by zero on some of them, which ends the process."""
    return tuple(map(int, onnxruntime().__version__.split(".")[:2])) < (1, 32)
