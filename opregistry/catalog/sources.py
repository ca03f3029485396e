"""Merges the three sources of an entry: the legacy table, the lowering index and the core's schema.

data/<framework>.json               what the legacy framework registered
../lowering_index/<framework>.json  what the build read from the lowerings' signatures
../lowering_index/kernels.txt       the core's operators, for an install without it
data/<framework>.left-out.toml      name patterns that will not be supported, under their reasons
"""

from __future__ import annotations

import dataclasses
import importlib.util
import json
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from opregistry.catalog.entry import Attribute, Entry
from opregistry.core import IS_BUILT, NEEDS_CORE, all_operators, find_operator

if TYPE_CHECKING:
    from opregistry.core import _core

DATA = Path(__file__).with_name("data")

_INDEX = importlib.util.find_spec("opregistry.lowering_index")
# It is absent only while the build imports the lowerings to make it.
INDEX_FILES = {
    path.stem: path
    for folder in reversed(list((_INDEX and _INDEX.submodule_search_locations) or ()))
    for path in Path(folder).glob("*.json")
}

Record = dict[str, Any]

# What plugins brought, by framework and name: the record of a lowering, or None for a kernel alone.
# It hides whatever else had that name.
_ADDED: dict[tuple[str, str], Record | None] = {}
_ADDED_KERNELS: set[tuple[str, str]] = set()


def add(framework: str, name: str, lowering: Record | None) -> None:
    if lowering is None:
        _ADDED_KERNELS.add((framework, name))
    _ADDED[framework, name] = lowering or _ADDED.get((framework, name))
    forget()


def added(framework: str, name: str) -> tuple[bool, bool]:
    """Whether plugins brought a kernel, and a lowering."""
    return (framework, name) in _ADDED_KERNELS, _ADDED.get((framework, name)) is not None


def added_names() -> set[str]:
    return {f"{framework}::{name}" for framework, name in _ADDED}


def forget() -> None:
    for cached in (frameworks, spellings, entry):
        cached.cache_clear()


@cache
def frameworks() -> tuple[str, ...]:
    with_files = {path.stem for path in DATA.glob("*.json")} | set(INDEX_FILES)
    return tuple(
        sorted(with_files | {framework for framework, _ in _ADDED} | {op.framework for op in all_operators()})
    )


@cache
def spellings(framework: str) -> dict[str, str]:
    """Every name and alias of a framework, mapped to the operator's main name."""
    aliases = {name: record.get("aliases", []) for name, record in _legacy(framework).items()}
    for name in (*_lowerings(framework), *(name for each, name in _ADDED if each == framework)):
        aliases.setdefault(name, [])
    for op in all_operators():
        if op.framework == framework:
            aliases[op.name] = aliases.get(op.name, []) + op.schema.aliases
    for name, others in _unbuilt(framework).items():
        aliases[name] = aliases.get(name, []) + others
    by_alias = {alias: name for name, others in aliases.items() for alias in others}
    return by_alias | {name: name for name in aliases}


@cache
def entry(framework: str, name: str) -> Entry:
    """`name` is a main name."""
    legacy, lowering = _legacy(framework).get(name, {}), _lowerings(framework).get(name, {})
    kernel = find_operator(framework, name)
    if (framework, name) in _ADDED:
        lowering = _ADDED[framework, name] or {}
        kernel = kernel if (framework, name) in _ADDED_KERNELS else None
    record = legacy | lowering
    unbuilt = {} if (framework, name) in _ADDED else _unbuilt(framework)
    described = Entry(
        framework,
        name,
        aliases=tuple(
            dict.fromkeys(
                legacy.get("aliases", []) + (kernel.schema.aliases if kernel else unbuilt.get(name, []))
            )
        ),
        inputs=tuple(record.get("inputs", ())),
        outputs=tuple(record.get("outputs", ())),
        attributes={key: _attribute(key, **spec) for key, spec in record.get("attributes", {}).items()},
        quirk=record.get("quirk", ""),
        onnx=record.get("onnx", ""),
        torch=record.get("torch", ""),
        lowering_module=record.get("module", ""),
        lacks_kernel=name in unbuilt or any(name in aliases for aliases in unbuilt.values()),
    )
    if kernel:
        return _with_kernel(described, kernel)
    return described if lowering else dataclasses.replace(described, why_left_out=_reason(framework, name))


def legacy_record(framework: str, name: str) -> Record:
    """What the legacy framework itself registered under a main name. Empty if it has no such operator."""
    return _legacy(framework).get(name, {})


def _with_kernel(described: Entry, kernel: _core.Operator) -> Entry:
    schema = kernel.schema
    if kernel.is_open:
        inputs, outputs, attributes = kernel.legacy_names
        return dataclasses.replace(
            described,
            kernel=kernel,
            is_open=True,
            inputs=tuple(inputs) or described.inputs,
            outputs=tuple(outputs) or described.outputs,
            attributes={name: Attribute(name) for name in attributes}
            | dict(described.attributes)
            | {name: _attribute(name, default=value) for name, value in kernel.legacy_defaults.items()},
            quirk=" ".join(schema.quirk.split()) or described.quirk,
        )
    return dataclasses.replace(
        described,
        kernel=kernel,
        inputs=tuple(map(_port_name, schema.inputs)),
        outputs=tuple(map(_port_name, schema.outputs)),
        attributes={
            spec.name: _attribute(spec.name, spec.type, spec.default, spec.default is None, spec.choices)
            for spec in schema.attributes
        },
        quirk=schema.quirk or described.quirk,
        onnx=schema.onnx or described.onnx,
        torch=schema.torch or described.torch,
    )


def _port_name(port: _core.Port) -> str:
    return port.name + ("*" if port.variadic else "?" if port.optional else "")


def _attribute(
    name: str, type: str = "", default: Any = None, required: bool = False, choices: Any = ()
) -> Attribute:
    default = tuple(default) if isinstance(default, list) else default
    return Attribute(name, type, default, required, tuple(choices))


def _reason(framework: str, name: str) -> str:
    if name in _unbuilt(framework):
        return f"it has only a kernel, and so {NEEDS_CORE}"
    for reason, patterns in _left_out(framework).items():
        if any(fnmatchcase(name, pattern) for pattern in patterns):
            return reason
    return ""


@cache
def _legacy(framework: str) -> dict[str, Record]:
    return dict(json.loads(_read(f"{framework}.json") or "{}"))


@cache
def _lowerings(framework: str) -> dict[str, Record]:
    return dict(json.loads(INDEX_FILES[framework].read_bytes())) if framework in INDEX_FILES else {}


@cache
def _unbuilt(framework: str) -> dict[str, list[str]]:
    """The kernels that this install lacks, with their aliases."""
    if IS_BUILT or framework not in INDEX_FILES:
        return {}
    lines = INDEX_FILES[framework].with_name("kernels.txt").read_text("utf-8").splitlines()
    return {name: aliases for owner, name, *aliases in map(str.split, lines) if owner == framework}


@cache
def _left_out(framework: str) -> dict[str, list[str]]:
    import tomllib  # here, as a lookup seldom needs it

    return tomllib.loads(_read(f"{framework}.left-out.toml"))


def _read(file: str) -> str:
    path = DATA / file
    return path.read_text(encoding="utf-8") if path.exists() else ""
