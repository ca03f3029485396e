"""Writes weights and outputs to files of named arrays."""

from __future__ import annotations

import importlib.util
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from opregistry.errors import Error, FileError
from opregistry.io.files import StrPath, replacing
from opregistry.io.numpy_files import write_npy, write_npz


def save_arrays(path: StrPath, arrays: Mapping[str, Any] | Iterable[tuple[str, Any]]) -> None:
    """Writes weights or outputs: as .safetensors, as the one array of a .npy, or else as a .npz.

    arrays: a dict, or pairs such as `zip(model.output_names, outputs)`. A name that repeats gains `_1`,
        `_2` and so on. The items of a sequence or a map are saved as `NAME.0` or `NAME.KEY`.
    """
    file, named = Path(path), named_arrays(arrays.items() if isinstance(arrays, Mapping) else arrays)
    if file.suffix.lower() == ".safetensors":
        _write_safetensors(file, named)
    elif file.suffix.lower() != ".npy":
        write_npz(file, named)
    elif len(named) == 1:
        write_npy(file, *named.values())
    else:
        raise Error(f"{file} can hold one array, but there are {list(named)[:10]}. Name a .npz file.")


def named_arrays(pairs: Iterable[tuple[str, Any]]) -> dict[str, np.ndarray]:
    """Every array under a name of its own."""
    arrays = [each for name, value in pairs for each in _flattened(name, value)]
    reserved = {name for name, _ in arrays}
    named: dict[str, np.ndarray] = {}
    for stem, array in arrays:
        name, count = stem, 0
        while name in named or (count and name in reserved):
            count += 1
            name = f"{stem}_{count}"
        named[name] = array
    return named


def _flattened(name: str, value: Any) -> Iterator[tuple[str, np.ndarray]]:
    if isinstance(value, list | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flattened(f"{name}.{key}", item)
    elif value is not None:
        yield name, np.asarray(value)


def _write_safetensors(file: Path, arrays: Mapping[str, np.ndarray]) -> None:
    if importlib.util.find_spec("safetensors") is None:
        raise Error(f"Writing {file.name} needs the safetensors package. Install it, or name a .npz file.")
    from safetensors import SafetensorError
    from safetensors.numpy import save_file

    with replacing(file) as temporary:
        try:
            save_file({name: np.asarray(array, order="C") for name, array in arrays.items()}, temporary)
        except SafetensorError as error:
            raise FileError(f"Cannot write {file}: {error}") from None
