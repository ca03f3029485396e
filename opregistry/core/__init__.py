"""The compiled registry, if it was built."""

from __future__ import annotations

import importlib.util
import pkgutil
from pathlib import Path
from typing import TYPE_CHECKING

from opregistry.errors import UnsupportedError

# As in the root package, for a checkout in the working directory.
__path__ = pkgutil.extend_path(__path__, __name__)

IS_BUILT = importlib.util.find_spec("opregistry.core._core") is not None

if TYPE_CHECKING or IS_BUILT:
    from opregistry.core import _core
else:
    _core = None

NEEDS_CORE = (
    "needs the compiled core, which this install lacks. To get it, install opregistry again on Linux with "
    "a C++17 compiler, giving pip --force-reinstall --no-cache-dir"
)

# ONNX's numbers, which the core uses too.
DTYPE_CODES = {
    "float32": 1,
    "uint8": 2,
    "int8": 3,
    "uint16": 4,
    "int16": 5,
    "int32": 6,
    "int64": 7,
    "bool": 9,
    "float16": 10,
    "float64": 11,
    "bfloat16": 16,
}
FLOAT_DTYPES = ("float32", "float64", "float16", "bfloat16")

# Core operators appear in ONNX files under this prefix and their framework's name.
DOMAIN_PREFIX = "opregistry."

# Attributes that tell an operator with no schema about its call. opregistry/registry.h describes them.
OUTPUT_COUNT, OUTPUT_TYPES, EXPECTED_TYPES = "_outputs", "_output_types", "_expected"
ATTRIBUTE_NAMES, LIST_LENGTHS, IN_PLACE = "_attributes", "_lengths", "_in_place"
STATE, TRAINING, MADE_UP_SIZES = "_state", "_training", "_made_up_sizes"


def node_state(name: str) -> _core.NodeState:
    """While this is held, a plugin's operator keeps its members between the calls that give the name."""
    require_built("A compiled plugin's operator")
    return _core.NodeState(name)


def find_operator(framework: str, name: str) -> _core.Operator | None:
    return _core.find_operator(framework, name) if IS_BUILT else None


def all_operators() -> list[_core.Operator]:
    return _core.all_operators() if IS_BUILT else []


def require_built(what: str) -> None:
    if not IS_BUILT:
        raise UnsupportedError(f"{what} {NEEDS_CORE}.")


def build_kind() -> str:
    if not IS_BUILT:
        return "no compiled core"
    return "compiled core for the CPU" + " and CUDA" * _core.WITH_CUDA


def installed_folder() -> Path:
    """Where the build put the libraries and the headers."""
    return Path(_core.__file__ if IS_BUILT else __file__).parents[1]


def ort_library_path() -> str:
    """The library to give to onnxruntime's `SessionOptions.register_custom_ops_library`."""
    require_built("The custom-op library")
    return str(installed_folder() / "libopregistry_ort.so")
