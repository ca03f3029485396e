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
from opregistry.errors import Error, FileError
from opregistry.formats.foreign import refuse_foreign
from opregistry.formats.request import Request
from opregistry.formats.side_files import side_files_of
from opregistry.graph.legacy import LegacyGraph
from opregistry.io import archives
from opregistry.io.files import files_in, inside, read_bytes, reading, refuse_impostor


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


def read(source: Path | bytes, request: Request) -> LegacyGraph:
    """From a graph file, a folder, an archive, a path that leads into an archive, or an ONNX file's bytes."""
    if isinstance(request.weights, Path):
        _refuse_special(request.weights)
    request = replace(request, read_any_weights=read_weights)
    if isinstance(source, bytes):
        from opregistry.formats.onnx import reader

        with reading("The model"):
            legacy = reader.read(source, request)
        legacy.side_files = {}
    elif place := _in_archive(source):
        legacy = _read_archive(*place, request)
    else:
        legacy = _read_found(_find(source), request)
    if request.outputs:
        legacy.cut(request.outputs)
    if isinstance(request.weights, Path) and request.weights.is_file():
        legacy.files = list(dict.fromkeys([*legacy.files, request.weights]))
    # A graph is named after its file or folder, and ONNX takes only UTF-8.
    legacy.graph.name = os.fsencode(legacy.graph.name or "").decode(errors="backslashreplace")
    return legacy


def graph_file(path: Path) -> Path:
    """The file that a folder stands for."""
    return _find(path)[1] if path.is_dir() else path


def _read_found(found: tuple[Reader, Path], request: Request) -> LegacyGraph:
    reader, file = found
    with reading(file):
        return reader.read(file, request)


def _in_archive(path: Path) -> tuple[Path, Path] | None:
    _refuse_special(path)
    with reading(path):
        if place := archives.split_at_archive(path):
            return place
        if not path.is_file() or not archives.is_packed(read_bytes(path, 512)) or _claims(path):
            return None
    # PyTorch's and Keras's files are zips too.
    refuse_foreign(path)
    return path, Path()


def _read_archive(archive: Path, member: Path, request: Request) -> LegacyGraph:
    """All that is needed later is read now, so that no temporary file outlives the call."""
    with archives.unpacked(archive) as root:
        try:
            if (start := inside(root, str(member), None)) is None:
                raise FileError(f"{archive / member} leads outside the archive.")
            legacy = _read_found(_find_below(start), replace(request, files_vanish=True))
        except Error as error:
            error.args = (str(error).replace(str(root), str(archive)),)
            raise
        legacy.side_files = {file.name.lower(): file.read_bytes() for file in side_files_of(legacy.files[0])}
    if legacy.graph.name == root.name:
        legacy.graph.name = archive.name.partition(".")[0]
    legacy.notes = [note.replace(str(root), str(archive)) for note in legacy.notes]
    legacy.files = [archive, *(file for file in legacy.files if not file.is_relative_to(root))]
    return legacy


def _find_below(start: Path) -> tuple[Reader, Path]:
    """An archive often wraps its model in folders. Those inside a model's own folder are not searched."""
    models: list[Path] = []
    files: list[Path] = []
    for parent, folders, _ in os.walk(start):
        try:
            holds_one = bool(_claims(Path(parent)))
        except FileError:
            holds_one = True
        models += [Path(parent)] * holds_one
        files += files_in(Path(parent))
        folders[:] = [] if holds_one else sorted(each for each in folders if each != "__MACOSX")
    if len(models) > 1:
        listed = ", ".join(str(each.relative_to(start)) for each in models[:20]) + ", ..." * (
            len(models) > 20
        )
        raise FileError(f"{start} holds several models: {listed}. Name one, as in {models[0]}.")
    if not models and start.is_dir():
        raise FileError(f"There is no model in the archive {start}.{_first_clue(files)}")
    return _find(models[0] if models else start)


def _refuse_special(path: Path) -> None:
    """Opening a pipe can block, and a device may have no end."""
    if "\0" in str(path):
        raise FileError(f"{str(path)!r} cannot be the name of a file.")
    with reading(path):
        if path.exists() and not (path.is_file() or path.is_dir()):
            raise FileError(f"{path} is not a regular file.")


def _claims(path: Path) -> list[tuple[Reader, Path]]:
    with reading(path):
        return [(reader, file) for reader in _readers() if (file := reader.find(path))]


def _find(path: Path) -> tuple[Reader, Path]:
    if len(found := _claims(path)) > 1:
        raise FileError(f"{path} may mean {' or '.join(str(file) for _, file in found)}. Name one file.")
    if found:
        return found[0]
    if path.is_dir():
        raise FileError(f"There is no model in the folder {path}.{_first_clue(files_in(path))}")
    refuse_impostor(path)
    refuse_foreign(path)
    raise FileError(f"{path} is not a model in a format that opregistry reads.")


def _first_clue(files: list[Path]) -> str:
    """A model with an unusual name is known only by its contents, which a failed download lacks."""
    try:
        for file in files:
            if file.suffix.lower() in ("", ".pb", ".pbtxt", ".json") and file.name[0] != ".":
                refuse_impostor(file)
            refuse_foreign(file)
    except FileError as error:
        return f" {error}"
    packed = [file for file in files if file.name.lower().endswith(archives.SUFFIXES)]
    return f" It holds the archive {packed[0].name}. Take that out, and name it." if packed else ""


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
    refuse_foreign(file)
    raise FileError(f"{file} is not a weights file in a format that opregistry reads.")
