"""Stored tensors: the records of an inference model, and pickled state dicts."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from opregistry.errors import FileError, UnsupportedError
from opregistry.formats.paddle.operands import dtype_of
from opregistry.formats.paddle.schema import SCHEMA
from opregistry.io.files import read_bytes
from opregistry.io.pickles import read_pickle

# Entries of a state dict that are not weights.
_GRAPH_NAMES = "StructuredToParameterName@@"
_PIECES = "UnpackBigParamInfor@@"


def read_records(file: Path) -> list[np.ndarray]:
    """The tensors of a file, which names none of them."""
    contents = memoryview(read_bytes(file))
    arrays: list[np.ndarray] = []
    position = 0
    try:
        while position < len(contents):
            array, position = _record(contents, position, file)
            arrays.append(array)
    except (struct.error, ValueError, OverflowError, UnsupportedError):
        raise FileError(
            f"{file} is damaged, cut short or not from Paddle: tensor {len(arrays)} cannot be read."
        ) from None
    return arrays


def _record(contents: memoryview, position: int, file: Path) -> tuple[np.ndarray, int]:
    version, levels = struct.unpack_from("<IQ", contents, position)
    position += 12
    for _ in range(levels if version == 0 else 0):
        position += 8 + struct.unpack_from("<Q", contents, position)[0]
    tensor_version, length = struct.unpack_from("<II", contents, position)
    position += 8 + length
    if version or tensor_version or not length or position > len(contents):
        raise ValueError
    desc = SCHEMA.parse("TensorDesc", contents[position - length : position], file)
    dtype = dtype_of(desc.data_type)
    if dtype is None or min(desc.dims, default=0) < 0:
        raise ValueError
    stop = position + math.prod(desc.dims) * dtype.numpy().itemsize
    return np.frombuffer(contents[position:stop], dtype.numpy()).reshape(tuple(desc.dims)).copy(), stop


def read_state_dict(file: Path, graph_names: bool = False) -> dict[str, np.ndarray]:
    """By the names of the layers' attributes or, with `graph_names`, by those that an exported graph uses."""
    state = read_pickle(file)
    if not isinstance(state, dict):
        raise FileError(f"{file} holds a {type(state).__name__}, and not a state dict.")
    try:
        for name, pieces in state.pop(_PIECES, {}).items():
            whole = np.concatenate([state.pop(piece) for piece in pieces["slices"]])
            state[name] = whole.reshape(pieces["OriginShape"])
        renamed = dict(state.pop(_GRAPH_NAMES, {}))
        arrays = dict(_arrays(state, ""))
    except (KeyError, TypeError, ValueError, AttributeError, RecursionError):
        raise FileError(f"{file} is a damaged state dict.") from None
    return {str(renamed.get(name, name)): array for name, array in arrays.items()} if graph_names else arrays


def _arrays(state: Mapping[Any, Any], prefix: str) -> Iterator[tuple[str, np.ndarray]]:
    for key, value in state.items():
        if isinstance(value, tuple) and len(value) == 2 and isinstance(value[0], str):
            value = value[1]  # a pickled tensor is its name and its contents
        if isinstance(value, np.ndarray):
            # Paddle has no uint16, and stores bfloat16 under that type.
            yield f"{prefix}{key}", value.view(ml_dtypes.bfloat16) if value.dtype == np.uint16 else value
        elif isinstance(value, dict) and key != _GRAPH_NAMES:
            yield from _arrays(value, f"{prefix}{key}.")
