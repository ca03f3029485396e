"""Finds the definitions in `runtime/` that generated code names, to import them or to copy them."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

_PACKAGE = "opregistry.backends.torch.runtime"


@dataclass(frozen=True)
class Helper:
    name: str
    module: str
    source: str
    mentions: frozenset[str]


def names_in(node: ast.AST) -> frozenset[str]:
    return frozenset(each.id for each in ast.walk(node) if isinstance(each, ast.Name))


@cache
def helpers() -> dict[str, Helper]:
    found = {}
    for file in sorted((Path(__file__).parents[1] / "runtime").glob("*.py")):
        text = file.read_text(encoding="utf-8")
        lines = text.splitlines()
        for node in ast.parse(text).body:
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                source = "\n".join(lines[node.lineno - 1 : node.end_lineno])
                # A copy does not depend on opregistry, or on its type checker's settings.
                source = re.sub(
                    r"  # type: ignore.*", "", source.replace("raise Error(", "raise ValueError(")
                )
                found[node.name] = Helper(node.name, f"{_PACKAGE}.{file.stem}", source, names_in(node))
    return found


def needed_by(names: Iterable[str]) -> list[Helper]:
    """The helpers among `names` and all that they use, in the order of their files."""
    known, needed = helpers(), set()
    pending = [name for name in names if name in known]
    while pending:
        if (name := pending.pop()) not in needed:
            needed.add(name)
            pending.extend(known[name].mentions & known.keys())
    return [helper for name, helper in known.items() if name in needed]
