"""NumPy's files, read and written with errors that name them."""

from __future__ import annotations

import io
import math
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from tokenize import TokenError
from typing import IO

import numpy as np

from opregistry.errors import FileError
from opregistry.files import read_bytes, replacing

_NPY, _ZIP = b"\x93NUMPY", b"PK"
_DAMAGE = (
    ValueError,
    EOFError,
    OSError,
    RuntimeError,
    SyntaxError,
    TokenError,
    zipfile.BadZipFile,
    zlib.error,
)


def read_arrays(file: Path) -> np.ndarray | dict[str, np.ndarray] | None:
    """One array for a .npy, named ones for a .npz, and None for a file of another kind."""
    contents = read_bytes(file)
    try:
        if contents.startswith(_NPY):
            return _read_array(io.BytesIO(contents), len(contents))
        if contents.startswith(_ZIP):
            with zipfile.ZipFile(io.BytesIO(contents)) as archive:
                return {
                    entry.filename.removesuffix(".npy"): _read_array(archive.open(entry), entry.file_size)
                    for entry in archive.infolist()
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
    """Unlike `np.savez`, it takes any name. bfloat16, which the format lacks, becomes float32."""
    with replacing(file) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as stream:
                np.save(stream, _storable(array), allow_pickle=False)


def write_npy(file: Path, array: np.ndarray) -> None:
    with replacing(file) as temporary, temporary.open("wb") as stream:
        np.save(stream, _storable(array), allow_pickle=False)


def _storable(array: np.ndarray) -> np.ndarray:
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array


def type_text(array: np.ndarray) -> str:
    return f"{array.dtype}{list(array.shape)}"
