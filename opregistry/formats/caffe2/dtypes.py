"""Caffe2's type numbers, which are not ONNX's."""

from __future__ import annotations

import numpy as np

from opregistry.errors import UnsupportedError

NUMBERS = {
    "UNDEFINED": 0,
    "FLOAT": 1,
    "INT32": 2,
    "BYTE": 3,
    "STRING": 4,
    "BOOL": 5,
    "UINT8": 6,
    "INT8": 7,
    "UINT16": 8,
    "INT16": 9,
    "INT64": 10,
    "FLOAT16": 12,
    "DOUBLE": 13,
    "ZERO_COLLISION_HASH": 14,
    "REBATCHING_BUFFER": 15,
}
_NUMPY = {"FLOAT": "float32", "BYTE": "uint8", "DOUBLE": "float64"} | {
    name: name.lower() for name in ("INT32", "BOOL", "UINT8", "INT8", "UINT16", "INT16", "INT64", "FLOAT16")
}


def dtype_of(spelling: int | str) -> np.dtype:
    """From a type's number, or its name in any case."""
    for name, numpy_name in _NUMPY.items():
        if NUMBERS[name] == spelling or name == str(spelling).upper():
            return np.dtype(numpy_name)
    raise UnsupportedError(f"the data type {spelling!r} is not supported")
