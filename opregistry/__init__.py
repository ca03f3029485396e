"""Run, look up and port Caffe2, MXNet and Paddle operators and models."""

from __future__ import annotations

import importlib
import pkgutil
from typing import TYPE_CHECKING, Any

# Python prefers a checkout in the working directory, which lacks what the build makes. This finds that in
# the installed package.
__path__ = pkgutil.extend_path(__path__, __name__)

from opregistry._version import VERSION
from opregistry.api.operators import Operator, list_operators, lookup
from opregistry.core import ort_library_path
from opregistry.errors import Error, FileError, UnknownOperatorError, UnsupportedError

if TYPE_CHECKING:
    from opregistry.api.arrays import save_arrays
    from opregistry.api.copying import copy_weights
    from opregistry.api.in_memory import load_params, loads, save_params
    from opregistry.api.model import Model, load, load_weights
    from opregistry.api.session import InferenceSession
    from opregistry.execution.engine import Engine
    from opregistry.formats.mappings import NodeMapping
    from opregistry.plugins import load_plugin

__version__ = VERSION

__all__ = [
    "Engine",
    "Error",
    "FileError",
    "InferenceSession",
    "Model",
    "NodeMapping",
    "Operator",
    "UnknownOperatorError",
    "UnsupportedError",
    "copy_weights",
    "list_operators",
    "load",
    "load_params",
    "load_plugin",
    "load_weights",
    "loads",
    "lookup",
    "ort_library_path",
    "save_arrays",
    "save_params",
]

# These need onnx, which is slow to import.
_DEFERRED = {
    "Engine": "opregistry.execution.engine",
    "InferenceSession": "opregistry.api.session",
    "Model": "opregistry.api.model",
    "NodeMapping": "opregistry.formats.mappings",
    "copy_weights": "opregistry.api.copying",
    "load": "opregistry.api.model",
    "load_params": "opregistry.api.in_memory",
    "load_plugin": "opregistry.plugins",
    "load_weights": "opregistry.api.model",
    "loads": "opregistry.api.in_memory",
    "save_arrays": "opregistry.api.arrays",
    "save_params": "opregistry.api.in_memory",
}


def __getattr__(name: str) -> Any:
    if name == "compat":
        return importlib.import_module("opregistry.compat")
    if name not in _DEFERRED:
        raise AttributeError(f"module 'opregistry' has no attribute {name!r}")
    return getattr(importlib.import_module(_DEFERRED[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
