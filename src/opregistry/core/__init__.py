"""The Python side of the native core."""

from __future__ import annotations

from pathlib import Path

from opregistry import _core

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

# Attributes that tell an operator with no schema how many outputs to give, or their dtypes, ranks and sizes.
OUTPUT_COUNT, OUTPUT_TYPES = "_outputs", "_output_types"


def ort_library_path() -> str:
    """The library to give to onnxruntime's `SessionOptions.register_custom_ops_library`."""
    return str(Path(_core.__file__).with_name("libopregistry_ort.so"))
