"""Reads and writes files, with errors that name them. A write is all or nothing."""

from __future__ import annotations

import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from opregistry.errors import FileError

StrPath = str | os.PathLike[str]


def read_bytes(path: Path) -> bytes:
    try:
        contents = path.read_bytes()
    except OSError as error:
        raise FileError(f"Cannot read {path}: {error.strerror}.") from None
    if kind := _impostor(contents[:512]):
        raise FileError(f"{path} is {kind}.")
    return contents


def read_text(path: Path) -> str:
    """UTF-8 or UTF-16, with or without a byte order mark."""
    contents = read_bytes(path)
    if contents[:2] in (b"\xff\xfe", b"\xfe\xff"):
        encoding = "utf-16"
    else:
        encoding = (
            "utf-16-be" if contents[:1] == b"\0" else "utf-16-le" if contents[1:2] == b"\0" else "utf-8-sig"
        )
    try:
        return contents.decode(encoding)
    except UnicodeDecodeError:
        raise FileError(f"{path} is not a text file, or is damaged.") from None


def _impostor(head: bytes) -> str:
    if not head:
        return "empty"
    if head.startswith(b"version https://git-lfs"):
        return "a Git LFS pointer, not the file itself; run `git lfs pull`"
    if head.removeprefix(b"\xef\xbb\xbf").lstrip().lower().startswith((b"<!doctype html", b"<html")):
        return "a web page, not the file itself; download the raw file"
    return ""


def refuse_overwrite(output: Path, inputs: Iterable[Path]) -> None:
    """Links and other spellings of an input's path count as that input."""
    if output.exists() and any(each.exists() and output.samefile(each) for each in inputs):
        raise FileError(f"{output} is an input, and will not be overwritten. Name another file.")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write to, which takes the place of `path` if the block succeeds."""
    if path.exists() and not path.is_file() and not path.is_dir():
        raise FileError(f"Cannot write {path}: it is not a regular file.")
    if path.name in ("", ".."):
        raise FileError(f"Cannot write {path}: it is a folder.")
    temporary = path.with_name(f".{secrets.token_hex(4)}.{path.name}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise FileError(f"Cannot write {path}: {error.strerror or error}.") from None
