"""Reads a .params file, in every layout that MXNet wrote."""

from __future__ import annotations

import math
import struct
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from ml_dtypes import bfloat16

from opregistry.errors import FileError
from opregistry.io import limits
from opregistry.io.files import read_bytes
from opregistry.io.numpy_files import read_arrays

MAGIC = struct.pack("<Q", 0x112)

_V1, _V2, _NUMPY_MODE = 0xF993FAC8, 0xF993FAC9, 0xF993FACA
_DTYPES = ("<f4", "<f8", "<f2", "u1", "<i4", "i1", "<i8", "?", "<i2", "<u2", "<u4", "<u8", bfloat16)
_ARCHIVED_BFLOAT16 = np.dtype([("bfloat16", "<u2")])
_UNDEFINED, _DENSE, _ROW_SPARSE, _CSR = range(-1, 3)


class _Cursor:
    def __init__(self, path: Path) -> None:
        self.path, self._data, self._at = path, memoryview(read_bytes(path)), 0

    def damaged(self, cause: str) -> FileError:
        return FileError(f"{self.path} is damaged: {cause}, at byte {self._at}.")

    def take(self, size: int) -> memoryview:
        if not 0 <= size <= len(self._data) - self._at:
            raise self.damaged(f"it ends before the next {size} bytes")
        self._at += size
        return self._data[self._at - size : self._at]

    def number(self, code: str) -> int:
        return int(struct.unpack("<" + code, self.take(struct.calcsize("<" + code)))[0])

    def shape(self, code: str, rank: int | None = None) -> tuple[int, ...]:
        rank = self.number("I") if rank is None else rank
        if not 0 <= rank <= limits.MOST_AXES:
            raise self.damaged(f"an array has {rank} axes")
        sizes = tuple(self.number(code) for _ in range(rank))
        if min(sizes, default=0) < 0:
            raise self.damaged(f"an array has the shape {sizes}")
        return sizes

    def dtype(self) -> np.dtype:
        code = self.number("i")
        if not 0 <= code < len(_DTYPES):
            raise self.damaged(f"{code} is not a dtype")
        return np.dtype(_DTYPES[code])

    def array(self, dtype: np.dtype, shape: tuple[int, ...]) -> np.ndarray:
        try:
            return np.frombuffer(self.take(math.prod(shape) * dtype.itemsize), dtype).reshape(shape).copy()
        except ValueError:
            raise self.damaged(f"an array has the shape {shape}") from None


def read_params(path: Path) -> dict[str, np.ndarray]:
    """Names lose their `arg:` or `aux:`. A bare list is named by position."""
    stored = read_stored(path)
    return bare_names(stored if isinstance(stored, dict) else {str(i): each for i, each in enumerate(stored)})


def read_stored(path: Path) -> dict[str, np.ndarray] | list[np.ndarray]:
    # The header that MXNet 2 gives a sparse array's format is no valid one.
    archived = read_arrays(path, skips=lambda name: name.endswith("/format"))
    if archived is not None:
        return _from_archive(path, archived if isinstance(archived, dict) else {"0": archived})
    cursor = _Cursor(path)
    if cursor.take(8) != MAGIC:
        raise FileError(f"{path} is not an MXNet .params file.")
    cursor.take(8)
    arrays = [_array(cursor) for _ in range(cursor.number("Q"))]
    names = [
        bytes(cursor.take(cursor.number("Q"))).decode(errors="replace") for _ in range(cursor.number("Q"))
    ]
    if names and len(names) != len(arrays):
        raise cursor.damaged(f"it has {len(names)} names for {len(arrays)} arrays")
    return dict(zip(names, arrays, strict=True)) if names else arrays


def bare_names(arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name.removeprefix("arg:").removeprefix("aux:"): array for name, array in arrays.items()}


def _from_archive(path: Path, entries: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """MXNet 2 writes a .npz, in which a sparse array is a folder of its parts."""
    arrays = {
        name: array.view(bfloat16) if array.dtype == _ARCHIVED_BFLOAT16 else array
        for name, array in entries.items()
    }
    if odd := [name for name, array in arrays.items() if array.dtype not in _DTYPES]:
        raise FileError(f"{path} holds {odd[0]!r} in the dtype {arrays[odd[0]].dtype}, which MXNet lacks.")
    for name in [key.removesuffix("/indices") for key in arrays if key.endswith("/indices")]:
        if f"{name}/shape" in arrays and f"{name}/data" in arrays:
            shape, values = tuple(arrays.pop(f"{name}/shape").tolist()), arrays.pop(f"{name}/data")
            indices = [arrays.pop(key) for key in (f"{name}/indptr", f"{name}/indices") if key in arrays]
            arrays[name] = _densified(path, shape, values, indices)
    return arrays


def _array(cursor: _Cursor) -> np.ndarray:
    layout = cursor.number("I")
    storage = cursor.number("i") if layout in (_V2, _NUMPY_MODE) else _DENSE
    if storage not in (_UNDEFINED, _DENSE, _ROW_SPARSE, _CSR):
        raise cursor.damaged(f"{storage} is not a storage type")
    if storage > _DENSE:
        cursor.shape("q")
    rank = cursor.number("i") if layout in (_V1, _V2, _NUMPY_MODE) else layout
    if rank == -1 or (rank == 0 and layout != _NUMPY_MODE):
        return np.empty(0, np.float32)  # an array that was never given a shape
    shape = cursor.shape("q" if layout in (_V1, _V2, _NUMPY_MODE) else "I", rank)
    cursor.take(8)  # the device that it was saved from
    dtype = cursor.dtype()
    if storage <= _DENSE:
        return cursor.array(dtype, shape)
    # Row-sparse storage has one array of indices, and CSR has two.
    index_types = [(cursor.dtype(), cursor.shape("q")) for _ in range(storage)]
    # The stored shape of the values can be stale, so the last indices tell how many there are.
    values = cursor.array(dtype, (*index_types[-1][1], *(shape[1:] if storage == _ROW_SPARSE else ())))
    return _densified(cursor.path, shape, values, [cursor.array(*each) for each in index_types])


def _densified(
    path: Path, shape: tuple[int, ...], values: np.ndarray, indices: list[np.ndarray]
) -> np.ndarray:
    if math.prod(shape) > limits.MOST_FILLED_ELEMENTS:
        raise FileError(f"{path} has a sparse array of the shape {shape}, too large to make dense.")
    try:
        dense = np.zeros(shape, values.dtype)
        if values.size and len(indices) == 1:
            dense[indices[0]] = values
        elif values.size:
            counts = np.diff(indices[0])
            if counts.min() < 0 or counts.max() > values.size or counts.sum() != values.size:
                raise ValueError
            dense[np.repeat(np.arange(len(counts)), counts), indices[1]] = values
    except (IndexError, ValueError, TypeError):
        raise FileError(f"{path} is damaged: the indices of a sparse array do not fit it.") from None
    return dense
