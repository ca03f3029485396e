"""Finds a file's format. Each subpackage that has a `reader` module is one, and follows `Reader`."""

from __future__ import annotations

import importlib
import importlib.util
import os
import pkgutil
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Protocol, cast

import numpy as np

from opregistry import formats
from opregistry.errors import FileError
from opregistry.formats.request import Request
from opregistry.graph.legacy import LegacyGraph
from opregistry.io.files import files_in, reading, refuse_impostor


class Reader(Protocol):
    def find(self, path: Path) -> Path | None:
        """The graph file that a file, folder or prefix stands for. None if it is not of this format."""

    def read(self, graph_file: Path, request: Request) -> LegacyGraph: ...

    def read_weights(self, file: Path) -> dict[str, np.ndarray] | None:
        """None if the file is not of this format."""


@cache
def _readers() -> list[Reader]:
    names = [
        f"{formats.__name__}.{each.name}.reader"
        for each in pkgutil.iter_modules(formats.__path__)
        if each.ispkg
    ]
    return [cast(Reader, importlib.import_module(name)) for name in names if importlib.util.find_spec(name)]


def read(path: Path, request: Request) -> LegacyGraph:
    if isinstance(request.weights, Path):
        _refuse_special(request.weights)
    reader, file = _find(path)
    with reading(file):
        legacy = reader.read(file, replace(request, read_any_weights=read_weights))
        if request.outputs:
            legacy.cut(request.outputs)
    if isinstance(request.weights, Path) and request.weights.is_file():
        legacy.files = list(dict.fromkeys([*legacy.files, request.weights]))
    # A graph is named after its file or folder, and ONNX takes only UTF-8.
    legacy.graph.name = os.fsencode(legacy.graph.name or "").decode(errors="backslashreplace")
    return legacy


def graph_file(path: Path) -> Path:
    """The file that a folder or a prefix stands for."""
    return path if path.is_file() else _find(path)[1]


def _refuse_special(path: Path) -> None:
    """Opening a pipe can block, and a device may have no end."""
    if "\0" in str(path):
        raise FileError(f"{str(path)!r} cannot be the name of a file.")
    with reading(path):
        if path.exists() and not (path.is_file() or path.is_dir()):
            raise FileError(f"{path} is not a regular file.")


def _find(path: Path) -> tuple[Reader, Path]:
    _refuse_special(path)
    with reading(path):
        found = [(reader, file) for reader in _readers() if (file := reader.find(path))]
    if len(found) > 1:
        raise FileError(f"{path} may mean {' or '.join(str(file) for _, file in found)}. Name one file.")
    if not found:
        if path.is_dir():
            raise FileError(f"There is no model in the folder {path}.{_first_impostor(path)}")
        refuse_impostor(path)
        raise FileError(f"{path} is not a model in a format that opregistry reads.")
    return found[0]


def _first_impostor(folder: Path) -> str:
    """A model with an unusual name is known only by its contents, which a failed download lacks."""
    try:
        for file in files_in(folder):
            if file.suffix.lower() in ("", ".pb", ".pbtxt", ".json") and file.name[0] != ".":
                refuse_impostor(file)
    except FileError as error:
        return f" {error}"
    return ""


def weights_in(file: Path) -> dict[str, np.ndarray] | None:
    """None if it is not a weights file."""
    _refuse_special(file)
    with reading(file):
        return next(
            (arrays for reader in _readers() if (arrays := reader.read_weights(file)) is not None), None
        )


def read_weights(file: Path) -> dict[str, np.ndarray]:
    if (arrays := weights_in(file)) is not None:
        return arrays
    refuse_impostor(file)
    raise FileError(f"{file} is not a weights file in a format that opregistry reads.")
