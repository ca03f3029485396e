"""Writes the attributes of the lowerings that have a kernel as C++, for csrc/ops/lowerings.h."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from opregistry.graph.lowering import LOWERINGS
from opregistry.graph.signature import REQUIRED, Parameter, Signature, choices, type_name

ADAPTERS = Path(__file__).parents[1] / "csrc" / "ops"

# The framework and the last argument, which names the lowering.
_DECLARATION = re.compile(r"OPREGISTRY_(?:LOWERED|GRADIENT)_SCHEMA\(([\w.]+),(?:\s*\w+,)?\s*(\w+)\)")

# For each of the catalog's types, its AttributeType and the C++ type of its values.
_TYPES = {
    "bool": ("Bool", "bool"),
    "int": ("Int", "int64_t"),
    "float": ("Float", "double"),
    "str": ("String", "std::string"),
    "int[]": ("Ints", "Ints"),
    "float[]": ("Floats", "Floats"),
}

_SOURCE = """// Generated from the lowerings' signatures by tools/kernel_attributes.py.
#include "ops/lowerings.h"

namespace opregistry {{

std::vector<AttributeSpec> attributes_of_lowering(std::string_view name) {{
{cases}  throw Error(text(name, " has no lowering"));
}}

}}  // namespace opregistry
"""


def _adapters() -> str:
    return "".join(path.read_text("utf-8") for path in ADAPTERS.rglob("*.cc"))


def kernel_names() -> list[list[str]]:
    """The framework, the name and the aliases of each kernel."""
    declared = re.findall(
        r"OPREGISTRY_\w+_SCHEMA\(([\w.]+),\s*(\w+)(.*?)(?=OPREGISTRY_\w+_SCHEMA|\Z)", _adapters(), re.S
    )
    return sorted([owner, name, *re.findall(r'\.alias\("(\w+)"', rest)] for owner, name, rest in declared)


def source() -> str:
    """The lowerings must have been imported."""
    adapters = _adapters()
    return _SOURCE.format(cases="".join(_case(*key) for key in sorted(set(_DECLARATION.findall(adapters)))))


def _case(framework: str, name: str) -> str:
    if (framework, name) not in LOWERINGS:
        raise SystemExit(f"csrc/ops takes attributes from {framework}::{name}, which has no lowering")
    signature = LOWERINGS[framework, name].signature
    specs = "".join(f"    {_spec(signature, *each)},\n" for each in signature.attributes.items())
    return f'  if (name == "{framework}::{name}") return {{\n{specs}  }};\n'


def _spec(signature: Signature, name: str, parameter: Parameter) -> str:
    kind, default = type_name(parameter.annotation), parameter.default
    allowed = choices(parameter.annotation) if kind == "str" else []
    if kind == "str" and default is None:
        default, allowed = "", allowed and ["", *allowed]
    if kind not in _TYPES or default is None:
        raise SystemExit(f"a kernel cannot take the attribute {name}: {parameter.annotation} = {default}")
    enumerator, holder = _TYPES[kind]
    values = default if isinstance(default, tuple) else [default]
    fallback = "std::nullopt" if default is REQUIRED else holder + _braced(values)
    spellings = [other for other, main in signature.main_names.items() if main == name]
    return f'{{"{name}", AttributeType::{enumerator}, {fallback}, {_braced(allowed)}, {_braced(spellings)}}}'


def _braced(values: Iterable[Any]) -> str:
    return "{" + ", ".join(map(_literal, values)) + "}"


def _literal(value: Any) -> str:
    if isinstance(value, float) and math.isinf(value):
        return "INFINITY" if value > 0 else "-INFINITY"
    # Two bare literals in braces would be read as the two ends of one string.
    return f"std::string({json.dumps(value)})" if isinstance(value, str) else json.dumps(value)
