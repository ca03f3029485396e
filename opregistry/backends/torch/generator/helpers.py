"""Finds the definitions in `runtime/` that generated code names, to import them or to copy them."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

_PACKAGE = "opregistry.backends.torch.runtime"

# Those that generated code applies to sizes.
_BUILTINS = ("int", "len", "list", "max", "min", "round")


@dataclass(frozen=True)
class Helper:
    name: str
    module: str
    source: str
    mentions: frozenset[str]
    # A function that torch.fx must not look into, as it may branch on its arguments.
    opaque: bool


def names_in(node: ast.AST) -> frozenset[str]:
    return frozenset(each.id for each in ast.walk(node) if isinstance(each, ast.Name))


@cache
def helpers() -> dict[str, Helper]:
    found = {}
    # A plugin's layer needs opregistry anyway, so it is imported and never copied.
    files = [file for file in (Path(__file__).parents[1] / "runtime").glob("*.py") if file.stem != "plugins"]
    # The decorators in tooling.py must be defined before the classes that use them.
    for file in sorted(files, key=lambda file: (file.stem != "tooling", file)):
        text = file.read_text(encoding="utf-8")
        lines = text.splitlines()
        for node in ast.parse(text).body:
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                first = min(each.lineno for each in (node, *node.decorator_list))
                source = "\n".join(lines[first - 1 : node.end_lineno])
                # A copy does not depend on opregistry, or on its type checker's settings.
                source = re.sub(
                    r"  # type: ignore.*", "", source.replace("raise Error(", "raise ValueError(")
                )
                opaque = isinstance(node, ast.FunctionDef) and "torch.fx" not in source
                found[node.name] = Helper(
                    node.name, f"{_PACKAGE}.{file.stem}", source, names_in(node), opaque
                )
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


def tracing_lines(names: Collection[str]) -> str:
    """Statements that make torch.fx record each function among `names` as one call."""
    opaque = [*_BUILTINS, *(name for name, helper in helpers().items() if helper.opaque)]
    return "\n".join(f'torch.fx.wrap("{name}")' for name in opaque if name in names)
