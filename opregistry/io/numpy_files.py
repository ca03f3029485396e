"""Reads and writes NumPy's .npy and .npz files, with errors that name them."""

from __future__ import annotations

import lzma
import math
import zipfile
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from tokenize import TokenError
from types import SimpleNamespace
from typing import IO, cast

import numpy as np

from opregistry.errors import FileError
from opregistry.io.files import read_bytes, replacing

_NPY, ZIP = b"\x93NUMPY", b"PK"
_DAMAGE = (
    ValueError,
    EOFError,
    OSError,
    RuntimeError,
    SyntaxError,
    TokenError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
)
# Deflate shrinks nothing by more than this, whatever size an entry claims.
_BEST_COMPRESSION = 1032


def read_arrays(
    file: Path, skips: Callable[[str], bool] = lambda name: False
) -> np.ndarray | dict[str, np.ndarray] | None:
    """One array for a .npy, named ones for a .npz, and None for a file of another kind."""
    head = read_bytes(file, 512)
    try:
        size = file.stat().st_size
        if head.startswith(_NPY):
            with file.open("rb") as stream:
                return _read_array(stream, size)
        if head.startswith(ZIP):
            with zipfile.ZipFile(file) as archive:
                return {
                    name: _read_array(archive.open(entry), min(entry.file_size, size * _BEST_COMPRESSION))
                    for entry in archive.infolist()
                    if not skips(name := entry.filename.removesuffix(".npy"))
                }
    except _DAMAGE as error:
        raise FileError(f"{file} is damaged, or does not hold plain arrays: {error}") from None
    return None


def _read_array(stream: IO[bytes], length: int) -> np.ndarray:
    npy = np.lib.format
    read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(stream)
    if not dtype.hasobject and math.prod(shape) * dtype.itemsize > length:
        raise ValueError(f"it is too short for an array of shape {list(shape)}")
    stream.seek(0)
    return npy.read_array(stream, allow_pickle=False)


def with_prefix(arrays: Mapping[str, np.ndarray], prefix: str) -> dict[str, np.ndarray]:
    return {key.removeprefix(prefix): array for key, array in arrays.items() if key.startswith(prefix)}


def write_npz(file: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """Unlike `np.savez`, it takes any name."""
    with replacing(file) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as stream:
                _write_array(stream, array)


def write_npy(file: Path, array: np.ndarray) -> None:
    with replacing(file) as temporary, temporary.open("wb") as stream:
        # Given a real file, NumPy writes through C's buffer, and misses a disk that fills at the end.
        _write_array(cast(IO[bytes], SimpleNamespace(write=stream.write)), array)


def _write_array(stream: IO[bytes], array: np.ndarray) -> None:
    """The format lacks bfloat16 and the narrower types. float32 holds each of their values."""
    if array.dtype.hasobject:
        array = array.astype(str)
    elif array.dtype.type.__module__ == "ml_dtypes":
        array = array.astype(np.float32)
    np.save(stream, array, allow_pickle=False)
