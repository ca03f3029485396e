"""A user's statement that a home-made node is an operator that opregistry knows."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from opregistry.errors import Error


@dataclass(frozen=True)
class NodeMapping:
    """operator: a name that `lookup` knows, or "onnx::" and a standard operator of opset 17.

    rename: the operator's name for each attribute that the node spells otherwise. None drops one.
    fixed: values of attributes that the node does not hold.
    inputs: for each input of the operator, its position in the node, or None to leave it out.
    outputs: for each output of the node, its position among the operator's.
    """

    operator: str
    rename: Mapping[str, str | None] = field(default_factory=dict, kw_only=True)
    fixed: Mapping[str, Any] = field(default_factory=dict, kw_only=True)
    inputs: Sequence[int | None] | None = field(default=None, kw_only=True)
    outputs: Sequence[int] | None = field(default=None, kw_only=True)


# A key is "domain::Type", or "Type" for any domain.
Mappings: TypeAlias = Mapping[str, str | NodeMapping]


def parse_mapping(text: str) -> tuple[str, NodeMapping]:
    """NODE=OPERATOR, then after commas: old=new, dropped=, name:=VALUE, @inputs=[0,2,1], @outputs=[1,0]."""
    head, *options = (part.strip() for part in re.split(r",(?![^\[]*\])", text))
    node, _, operator = head.partition("=")
    if not node or not operator:
        raise Error(f"The mapping {text!r} must start with NODE=OPERATOR.")
    rename: dict[str, str | None] = {}
    fixed: dict[str, Any] = {}
    slots: dict[str, Any] = {}
    for option in options:
        name, equals, value = option.partition("=")
        if not name or not equals:
            raise Error(f"In the mapping {text!r}, {option!r} must be old=new, dropped= or name:=VALUE.")
        if name in ("@inputs", "@outputs"):
            slots[name[1:]] = _literal(value)
        elif name.endswith(":"):
            fixed[name[:-1]] = _literal(value)
        else:
            rename[name] = value or None
    return node, NodeMapping(operator, rename=rename, fixed=fixed, **slots)


def _literal(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text
