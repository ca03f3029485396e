"""NumPy's files, written with errors that name them."""

from __future__ import annotations

import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from opregistry.io.files import replacing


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
