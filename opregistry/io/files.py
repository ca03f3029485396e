"""Reads and writes files, with errors that name them. A write is all or nothing."""

from __future__ import annotations

import json
import os
import secrets
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath

from opregistry.errors import FileError
from opregistry.io.limits import LimitError

StrPath = str | os.PathLike[str]


def read_bytes(path: Path, most: int = -1) -> bytes:
    try:
        with path.open("rb") as stream:
            contents = stream.read(most)
    except OSError as error:
        raise FileError(f"Cannot read {path}: {error.strerror}.") from None
    if kind := _impostor(contents[:512]):
        raise FileError(f"{path} is {kind}.")
    return contents


def read_text(path: Path) -> str:
    return decoded(read_bytes(path), path)


def decoded(contents: bytes, path: Path | str) -> str:
    """UTF-8 or UTF-16, with or without a byte order mark."""
    try:
        return contents.decode(json.detect_encoding(contents))
    except UnicodeDecodeError:
        raise FileError(f"{path} is damaged, or is text in another encoding than UTF-8 or UTF-16.") from None


def read_json(path: Path) -> object:
    try:
        return json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise FileError(f"{path} is not valid JSON: {error}.") from None


def _impostor(head: bytes) -> str:
    if not head:
        return "empty"
    text = head.decode(json.detect_encoding(head), "replace").lstrip().lower()
    if text.startswith("version https://git-lfs"):
        return "a Git LFS pointer, not the file itself; run `git lfs pull`"
    if text.startswith(("<!doctype html", "<html", "<?xml ")):
        return "a web page, not the file itself; download the raw file"
    return ""


def refuse_impostor(path: Path) -> None:
    """For a file that is not read whole."""
    read_bytes(path, 512)


def files_in(folder: Path) -> list[Path]:
    """In order of name. A Mac writes a `._NAME` of metadata beside each file, and those are left out."""
    with reading(folder):
        return sorted(each for each in folder.iterdir() if each.is_file() and not each.name.startswith("._"))


def in_any_case(path: Path) -> Path:
    """The file itself, or else the only one whose name differs from it in case alone."""
    if path.exists() or not path.parent.is_dir():
        return path
    found = [each for each in path.parent.iterdir() if each.name.lower() == path.name.lower()]
    return found[0] if len(found) == 1 else path


def inside(folder: Path, name: str, graph_file: Path | None) -> Path | None:
    """The file that a model names. None if the name, or a link on the way, leads out of the folder."""
    # Windows' rules take both kinds of slash, and know drives.
    spelled = PureWindowsPath(name)
    if spelled.anchor or ".." in spelled.parts or "\0" in name:
        return None
    file = folder.joinpath(*spelled.parts)
    # A download cache links the model and its data alike into a folder of blobs.
    homes = [folder.resolve(), *([graph_file.resolve().parent] if graph_file else [])]
    return file if any(Path(os.path.realpath(file)).is_relative_to(home) for home in homes) else None


@contextmanager
def reading(path: Path | str) -> Iterator[None]:
    """Names this file when reading it fails, or passes a limit. A reader checks the contents itself."""
    try:
        yield
    except LimitError as error:
        raise FileError(f"{path} is refused: {error}.") from None
    except OSError as error:
        raise FileError(f"Cannot read {error.filename or path}: {error.strerror or error}.") from None
    except MemoryError as error:
        raise FileError(f"There is not enough memory to read {path}.") from error


def refuse_overwrite(output: Path, inputs: Iterable[Path]) -> None:
    """Links and other spellings of an input's path count as that input."""
    if output.exists() and any(each.exists() and output.samefile(each) for each in inputs):
        raise FileError(f"{output} is an input, and will not be overwritten. Name another file.")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write to, which takes the place of `path` if the block succeeds."""
    if path.name in ("", "..") or path.is_dir():
        raise FileError(f"Cannot write {path}: it is a folder.")
    if path.exists() and not path.is_file():
        raise FileError(f"Cannot write {path}: it is not a regular file.")
    temporary = path.with_name(f".{secrets.token_hex(4)}.{path.name}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            temporary.touch()
            # safetensors puts a file there that only its owner can read.
            mode = (path if path.exists() else temporary).stat().st_mode
            yield temporary
            temporary.chmod(stat.S_IMODE(mode))
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise FileError(f"Cannot write {path}: {error.strerror or error}.") from None
