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


_SAFETENSORS_DTYPES = {
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    # Paddle has no uint16, and stores bfloat16 under that type.
    "BF16": "bfloat16",
    "U16": "bfloat16",
    "U8": "uint8",
    "BOOL": "bool",
    "C64": "complex64",
}


class _BadRecord(Exception):
    pass


def read_records(file: Path) -> list[np.ndarray]:
    """The tensors of a file, which names none of them."""
    contents = memoryview(read_bytes(file))
    arrays: list[np.ndarray] = []
    position = 0
    try:
        while position < len(contents):
            array, position = _record(contents, position, file)
            arrays.append(array)
    except (_BadRecord, UnsupportedError):
        raise FileError(
            f"{file} is damaged, cut short or not from Paddle: tensor {len(arrays)} cannot be read."
        ) from None
    return arrays


def _unpack(layout: str, contents: memoryview, position: int) -> tuple[int, ...]:
    if position + struct.calcsize(layout) > len(contents):
        raise _BadRecord
    return struct.unpack_from(layout, contents, position)


def _record(contents: memoryview, position: int, file: Path) -> tuple[np.ndarray, int]:
    version, levels = _unpack("<IQ", contents, position)
    position += 12
    for _ in range(levels if version == 0 else 0):
        position += 8 + _unpack("<Q", contents, position)[0]
    tensor_version, length = _unpack("<II", contents, position)
    position += 8 + length
    if version or tensor_version or not length or position > len(contents):
        raise _BadRecord
    desc = SCHEMA.parse("TensorDesc", contents[position - length : position], file)
    dtype, shape = dtype_of(desc.data_type), tuple(desc.dims)
    if dtype is None or not _is_shape(shape):
        raise _BadRecord
    stop = position + math.prod(shape) * dtype.numpy().itemsize
    if stop > len(contents):
        raise _BadRecord
    return np.frombuffer(contents[position:stop], dtype.numpy()).reshape(shape).copy(), stop


def _is_shape(sizes: Any) -> bool:
    """Whether NumPy can make an array of it. It bounds the other sizes of an empty array too."""
    return (
        isinstance(sizes, list | tuple)
        and len(sizes) <= 32
        and all(type(size) is int and size >= 0 for size in sizes)
        and math.prod(filter(None, sizes)) < 2**56
    )


def read_state_dict(file: Path, graph_names: bool = False) -> dict[str, np.ndarray]:
    """By the names of the layers' attributes or, with `graph_names`, by those that an exported graph uses."""
    with file.open("rb") as stream:
        head = stream.read(9)
    # A safetensors file opens with the length of its JSON header, in 8 bytes.
    if head[4:] == b"\0\0\0\0{":
        return _read_safetensors(file)
    state = read_pickle(file)
    if not isinstance(state, dict):
        raise FileError(f"{file} holds a {type(state).__name__}, and not a state dict.")
    split, renamed = state.pop(_PIECES, {}), state.pop(_GRAPH_NAMES, {})
    if not (isinstance(split, dict) and isinstance(renamed, dict)):
        raise FileError(f"{file} is a damaged state dict.")
    for name, described in split.items():
        state[name] = _rejoined(state, described, file)
    arrays = dict(_arrays(state, ""))
    return {str(renamed.get(name, name)): array for name, array in arrays.items()} if graph_names else arrays


def _rejoined(state: dict[Any, Any], described: Any, file: Path) -> np.ndarray:
    """Old pickle protocols stop at 4 GB, so Paddle saves a larger weight as flat pieces."""
    if isinstance(described, dict) and isinstance(names := described.get("slices"), list):
        pieces = [state.pop(name, None) if isinstance(name, str) else None for name in names]
        shape = described.get("OriginShape")
        arrays = [each for each in pieces if isinstance(each, np.ndarray) and each.ndim == 1]
        is_whole = len(arrays) == len(pieces) and len({each.dtype for each in arrays}) == 1
        if is_whole and shape and _is_shape(shape) and sum(map(len, arrays)) == math.prod(shape):
            return np.concatenate(arrays).reshape(tuple(shape))
    raise FileError(f"{file} is a damaged state dict: the pieces of a large weight do not fit together.")


def _read_safetensors(file: Path) -> dict[str, np.ndarray]:
    """What `paddle.save(..., safetensors=True)` writes."""
    import safetensors

    try:
        stored = safetensors.deserialize(read_bytes(file))  # type: ignore[no-untyped-call, unused-ignore]
    except safetensors.SafetensorError as error:
        raise FileError(f"{file} is a damaged safetensors file: {error}.") from None
    arrays = {}
    for name, tensor in sorted(stored, key=lambda each: each[0]):
        dtype = dtype_of(_SAFETENSORS_DTYPES.get(tensor["dtype"], tensor["dtype"]))
        if dtype is None or not _is_shape(tensor["shape"]):
            raise FileError(f"{file} is a damaged safetensors file: {name!r} has no valid type.")
        arrays[name] = np.frombuffer(tensor["data"], dtype.numpy()).reshape(tensor["shape"])
    return arrays


def _arrays(state: Mapping[Any, Any], prefix: str) -> Iterator[tuple[str, np.ndarray]]:
    for key, value in state.items():
        if isinstance(value, tuple) and len(value) == 2 and isinstance(value[0], str):
            value = value[1]  # a pickled tensor is its name and its contents
        if isinstance(value, np.ndarray):
            yield f"{prefix}{key}", value.view(ml_dtypes.bfloat16) if value.dtype == np.uint16 else value
        elif isinstance(value, dict) and key != _GRAPH_NAMES:
            yield from _arrays(value, f"{prefix}{key}.")
        elif isinstance(value, list | tuple):
            yield from _arrays(dict(enumerate(value)), f"{prefix}{key}.")
