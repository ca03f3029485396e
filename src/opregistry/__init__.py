"""Run, look up and port Caffe2, MXNet and Paddle operators and models."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from opregistry.core import ort_library_path
from opregistry.errors import Error, FileError, UnknownOperatorError, UnsupportedError
from opregistry.operators import Operator, list_operators, lookup

if TYPE_CHECKING:
    from opregistry.formats.onnx.mappings import NodeMapping
    from opregistry.model import Model, load, load_weights
    from opregistry.plugins import load_plugin
    from opregistry.session import InferenceSession

__version__ = "0.1.0"

__all__ = [
    "Error",
    "FileError",
    "InferenceSession",
    "Model",
    "NodeMapping",
    "Operator",
    "UnknownOperatorError",
    "UnsupportedError",
    "list_operators",
    "load",
    "load_plugin",
    "load_weights",
    "lookup",
    "ort_library_path",
]

# These need onnx, which is slow to import.
_DEFERRED = {
    "InferenceSession": "opregistry.session",
    "Model": "opregistry.model",
    "NodeMapping": "opregistry.formats.onnx.mappings",
    "load": "opregistry.model",
    "load_plugin": "opregistry.plugins",
    "load_weights": "opregistry.model",
}


def __getattr__(name: str) -> Any:
    if name not in _DEFERRED:
        raise AttributeError(f"module 'opregistry' has no attribute {name!r}")
    return getattr(importlib.import_module(_DEFERRED[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
