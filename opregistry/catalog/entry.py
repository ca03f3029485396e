"""The description of one operator."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from opregistry.core import _core


@dataclass(frozen=True)
class Attribute:
    """`type` is empty, and `default` is None, where the legacy framework did not record them."""

    name: str
    type: str = ""
    default: Any = None
    required: bool = False
    choices: tuple[Any, ...] = ()


@dataclass(frozen=True)
class SourceName:
    """A Python function or class of a legacy framework that stands for operators."""

    name: str
    # Its parameters, as its source has them. Empty where the framework does not tell.
    signature: str
    # All that it may call, by their qualified names.
    operators: tuple[str, ...]
    # The attributes to which it gives another default than this operator has.
    defaults: Mapping[str, Any]


@dataclass(frozen=True)
class Entry:
    framework: str
    name: str
    aliases: tuple[str, ...] = ()
    # A name that ends in ? is optional, and one that ends in * stands for a list.
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    attributes: Mapping[str, Attribute] = field(default_factory=dict)
    quirk: str = ""
    onnx: str = ""
    torch: str = ""
    kernel: _core.Operator | None = None
    lowering_module: str = ""
    why_left_out: str = ""
    # The core has a kernel for it, and was not built.
    lacks_kernel: bool = False
    # Its kernel is a plugin's, with no schema.
    is_open: bool = False
    # The function that it was looked up by, whose defaults `attributes` then has.
    source: SourceName | None = None

    @property
    def qualified_name(self) -> str:
        return f"{self.framework}::{self.name}"

    @property
    def supported(self) -> bool:
        return bool(self.kernel or self.lowering_module)
