"""Finds an operator's own files, and sets them apart from the legacy tree that they may lie in."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from opregistry.core import installed_folder
from opregistry.errors import FileError
from opregistry.io.files import read_bytes

HEADERS = installed_folder() / "include"
# MXNet's operators include its headers by paths relative to one of these.
MXNET_FOLDERS = [HEADERS / "mxnet/src/operator" / each for each in ("", "tensor", "tensor/util")]

SUFFIXES = (".cc", ".cpp", ".cxx", ".cu")

_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)[">]', re.MULTILINE)
_COMMENT_OR_STRING = re.compile(r'("(?:\\.|[^"\\\n])*")|//[^\n]*|/\*.*?\*/', re.DOTALL)


def code_of(file: Path) -> str:
    """Its text without comments."""
    return _COMMENT_OR_STRING.sub(lambda match: match[1] or " ", read_bytes(file).decode(errors="replace"))


def is_for_cuda(file: Path) -> bool:
    registers = re.search(r"\bREGISTER_(CUDA_OPERATOR|OP_CUDA_KERNEL)\b", code_of(file))
    return file.suffix == ".cu" or registers is not None


def sources_in(folder: Path) -> list[Path]:
    """Those in it and below it, but for hidden files, what a build left, and files that another includes."""
    found = [
        file
        for file in sorted(folder.rglob("*"))
        if file.suffix in SUFFIXES
        and not any(part.startswith(".") or part == "build" for part in file.relative_to(folder).parts)
    ]
    if not found:
        raise FileError(f"There is no .cc, .cpp or .cu file in {folder}.")
    included = {(file.parent / name).resolve() for file in found for name in _INCLUDE.findall(code_of(file))}
    return [file for file in found if file not in included]


@dataclass
class SourceTree:
    # The sources and the headers that they include, but none that ours stand in for.
    code: dict[Path, str] = field(default_factory=dict)
    # Headers that lie beside the sources, and are included by their paths in the legacy tree.
    renamed: dict[str, Path] = field(default_factory=dict)

    @classmethod
    def of(cls, sources: Sequence[Path]) -> SourceTree:
        tree, pending = cls(), list(sources)
        while pending:
            if (file := pending.pop()) in tree.code:
                continue
            tree.code[file] = code_of(file)
            for name in _INCLUDE.findall(tree.code[file]):
                if (relative := Path(os.path.normpath(file.parent / name))).is_file():
                    pending += [] if _is_mxnets_own(relative) else [relative]
                elif found := _beside(name, [file, *sources]):
                    tree.renamed[name] = found
                    pending.append(found)
        return tree

    @cached_property
    def lies_in_mxnet(self) -> bool:
        return any(
            _is_mxnets_own(Path(os.path.normpath(file.parent / name)))
            for file, code in self.code.items()
            for name in _INCLUDE.findall(code)
        )

    def mentions(self, pattern: str) -> bool:
        return any(re.search(pattern, code) for code in self.code.values())


def _is_mxnets_own(file: Path) -> bool:
    """Whether this header of a checkout of MXNet is one that we provide."""
    tail = file.as_posix().rpartition("/src/")[2]
    return "/" in tail and tail[0] != "/" and (HEADERS / "mxnet/src" / tail).is_file() and file.is_file()


def _beside(name: str, files: Sequence[Path]) -> Path | None:
    is_ours = any((folder / name).exists() for folder in (HEADERS, *MXNET_FOLDERS))
    if is_ours or ".." in name or name[0] == "/":
        return None
    # An operator's folder often has `include` beside `src`.
    places = [
        place
        for file in files
        for place in (
            file.parent / Path(name).name,
            *(parent / "include" / name for parent in file.parents[:4] if len(parent.parts) > 2),
        )
    ]
    return next(filter(Path.is_file, places), None)
