"""Writes docs/api.md from the docstrings of the public names, and of the classes that they return."""

import dataclasses
import importlib
import inspect
import pkgutil
import re
import sys
from pathlib import Path

import opregistry.api

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
MODULES = ["opregistry", "opregistry.plugins", "opregistry.compat"]
# Their pages describe these better than a list of methods would.
DESCRIBED_ELSEWHERE = {"Builder", "DType", "Value"}
HEAD = """# Python API

`python tools/write_api_page.py` writes this page from the docstrings. A path is a `str` or a `Path`,
and inputs are a dict of arrays by name."""


def signature(name, function):
    """With no annotations, which the arguments' descriptions make needless, but for the result's."""
    found = inspect.signature(function)
    kept = [each.replace(annotation=each.empty) for each in found.parameters.values() if each.name != "self"]
    result = (
        "" if found.return_annotation in (found.empty, "None", None) else f" -> {found.return_annotation}"
    )
    return f"{name}{inspect.Signature(kept)}{result}"


def prose(documented):
    """A paragraph of `argument: meaning` lines becomes a list."""
    text = inspect.cleandoc(documented.__doc__ or "")
    # A dataclass with no docstring is given its signature as one.
    if text.startswith(f"{getattr(documented, '__name__', '')}("):
        return ""
    return re.sub(r"(?m)^((?:\w+, )*\w+): ", r"- `\1`: ", text).replace("\n    ", "\n  ")


def members(cls):
    for name, member in vars(cls).items():
        member = getattr(member, "fget", None) or getattr(member, "func", None) or member
        if not name.startswith("_") and inspect.isfunction(member):
            yield name, member, member is vars(cls)[name]


def fields(cls):
    listed = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    return [each for each in listed if not each.name.startswith("_")]


def api_modules():
    """They define the types that `Model` names without importing them."""
    names = (each.name for each in pkgutil.iter_modules(opregistry.api.__path__, "opregistry.api."))
    return map(importlib.import_module, names)


def classes_returned(value):
    """The package's own classes among the results of a function, or the results and fields of a class."""
    functions = [each for _, each, _ in members(value)] if inspect.isclass(value) else [value]
    types = [each.__annotations__.get("return") for each in functions] + [each.type for each in fields(value)]
    for word in re.findall(r"\w+", " ".join(map(str, types))):
        homes = [sys.modules[value.__module__], *api_modules()]
        found = next((getattr(home, word) for home in homes if hasattr(home, word)), None)
        if inspect.isclass(found) and found.__module__.startswith("opregistry."):
            yield found


def section(name, value):
    yield f"### {name}"
    if inspect.isfunction(value):
        yield from (f"`{signature(name, value)}`", prose(value))
        return
    yield prose(value)
    if listed := fields(value):
        yield "Attributes: " + ", ".join(f"`{each.name}`" for each in listed) + "."
    for member_name, member, is_method in members(value):
        title = f"{name}.{member_name}"
        yield from (f"**`{signature(title, member) if is_method else title}`**", prose(member))


def page():
    parts, shown = [HEAD], []

    def add(name, value):
        is_documented = inspect.isfunction(value) or inspect.isclass(value)
        if is_documented and value not in shown and name not in DESCRIBED_ELSEWHERE:
            shown.append(value)
            parts.extend(section(name, value))

    for module in map(importlib.import_module, MODULES):
        parts.append(f"## {module.__name__}")
        for name in sorted(module.__all__, key=lambda name: (name not in ("load", "Model"), name.lower())):
            add(name, getattr(module, name))
    parts.append("## Results")
    for value in shown:  # it grows meanwhile
        for found in classes_returned(value):
            add(found.__name__, found)
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
