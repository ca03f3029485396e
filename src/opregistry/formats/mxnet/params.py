"""Reads a .params file, in every layout that MXNet wrote."""

from __future__ import annotations

import math
import struct
from pathlib import Path

import numpy as np

from opregistry.errors import FileError
from opregistry.files import read_bytes

MAGIC = struct.pack("<Q", 0x112)

_V1, _V2, _NUMPY_MODE = 0xF993FAC8, 0xF993FAC9, 0xF993FACA
_DTYPES = ("<f4", "<f8", "<f2", "u1", "<i4", "i1", "<i8", "?")
_MOST_AXES = 32


class _Cursor:
    def __init__(self, path: Path) -> None:
        self._path, self._data, self._at = path, memoryview(read_bytes(path)), 0

    def damaged(self, cause: str) -> FileError:
        return FileError(f"{self._path} is damaged: {cause}, at byte {self._at}.")

    def take(self, size: int) -> memoryview:
        if not 0 <= size <= len(self._data) - self._at:
            raise self.damaged(f"it ends before the next {size} bytes")
        self._at += size
        return self._data[self._at - size : self._at]

    def number(self, code: str) -> int:
        return int(struct.unpack("<" + code, self.take(struct.calcsize("<" + code)))[0])

    def shape(self, code: str, rank: int | None = None) -> tuple[int, ...]:
        rank = self.number("I") if rank is None else rank
        if rank > _MOST_AXES:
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
        return np.frombuffer(self.take(math.prod(shape) * dtype.itemsize), dtype).reshape(shape).copy()


def read_params(path: Path) -> dict[str, np.ndarray]:
    """Names lose their `arg:` or `aux:`. A bare list is named by position."""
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
    bare = [name.removeprefix("arg:").removeprefix("aux:") for name in names] or map(str, range(len(arrays)))
    return dict(zip(bare, arrays, strict=True))


def _array(cursor: _Cursor) -> np.ndarray:
    layout = cursor.number("I")
    if layout in (_V2, _NUMPY_MODE) and (storage := cursor.number("i")):
        raise cursor.damaged(f"the storage type {storage} is not supported")
    shape = cursor.shape("q") if layout in (_V1, _V2, _NUMPY_MODE) else cursor.shape("I", layout)
    if not shape and layout != _NUMPY_MODE:
        return np.empty(0, np.float32)
    cursor.take(8)  # the device that it was saved from
    return cursor.array(cursor.dtype(), shape)
