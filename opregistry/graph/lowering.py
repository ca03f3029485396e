"""The decorator that declares a lowering, and the table that it fills."""

from __future__ import annotations

import importlib
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from opregistry.catalog import Entry, additions
from opregistry.errors import Error
from opregistry.graph.signature import REQUIRED, Signature, choices, type_name
from opregistry.graph.target import Runtime

Function = TypeVar("Function", bound=Callable[..., Any])

LOWERINGS: dict[tuple[str, str], Lowering] = {}
_FROM_PLUGINS: dict[tuple[str, str], Lowering] = {}


@dataclass(frozen=True)
class Framework:
    """How one framework spells attributes. `op` declares its lowerings."""

    name: str
    # Attributes that never change a result.
    ignores: Callable[[str], bool] = lambda name: False
    # Reads a value that a file stores as text.
    parse: Callable[[str], Any] = lambda text: text
    # Attributes that change no result while they have this value.
    idle: Callable[[str, Any], bool] = lambda name, value: False

    def op(
        self,
        *names: str,
        onnx: str = "",
        torch: str = "",
        outputs: Sequence[str] = (),
        ignore: Collection[str] = (),
        kernel_wins_in: Collection[Runtime] = ("onnx", "torch"),
    ) -> Callable[[Function], Function]:
        """Declares the lowering of these operators. The catalog adds their aliases.

        onnx, torch: the nearest equivalents, for `lookup`, which shows the docstring as the quirk.
        outputs: their names, where the legacy table has none or others.
        ignore: attributes of this operator that never change a result.
        kernel_wins_in: where a core kernel, if there is one, is faster than the lowering in a whole model.
        """

        def declare(function: Function) -> Function:
            for name in names:
                lowering = Lowering(self, function, onnx, torch, outputs, ignore, kernel_wins_in)
                if not function.__module__.startswith("opregistry."):
                    additions.add_lowering(self.name, name, lowering.record())
                    _FROM_PLUGINS[self.name, name] = lowering
                elif LOWERINGS.setdefault((self.name, name), lowering) is not lowering:
                    raise ValueError(f"{self.name}::{name} already has a lowering")
            return function

        return declare


@dataclass
class Lowering:
    framework: Framework
    function: Callable[..., Any]
    onnx: str
    torch: str
    outputs: Sequence[str]
    ignore: Collection[str]
    kernel_wins_in: Collection[Runtime]

    @cached_property
    def signature(self) -> Signature:
        return Signature(self.function)

    def relevant(self, attributes: Mapping[str, Any]) -> dict[str, Any]:
        """Drops what changes no result, and parses text where the signature wants something else."""
        parameters = self.signature.attributes
        kept = {}
        for spelling, value in attributes.items():
            name = self.signature.main_names.get(spelling, spelling)
            if name != spelling and name in attributes:
                raise Error(f"{spelling} and {name} are the same attribute")
            if name in parameters:
                if isinstance(value, str) and not (
                    parameters[name].takes_text and self.framework.parse(value) is not None
                ):
                    value = self.framework.parse(value)
                kept[name] = value
            elif not (
                name in self.ignore or self.framework.ignores(name) or self.framework.idle(name, value)
            ):
                kept[name] = value
        return kept

    def record(self) -> dict[str, Any]:
        """This lowering's line in the catalog's index."""
        attributes = {
            name: {"type": type_name(each.annotation)}
            | ({"required": True} if each.default is REQUIRED else {"default": each.default})
            | ({"choices": allowed} if (allowed := choices(each.annotation)) else {})
            for name, each in self.signature.attributes.items()
        }
        return {
            "module": self.function.__module__,
            "inputs": self.signature.inputs,
            "outputs": list(self.outputs),
            "attributes": attributes,
            "quirk": " ".join((inspect.getdoc(self.function) or "").split()),
            "onnx": self.onnx,
            "torch": self.torch,
        }


def lowering_of(entry: Entry) -> Lowering | None:
    key = entry.framework, entry.name
    if not entry.lowering_module:
        return None
    if key not in _FROM_PLUGINS:
        importlib.import_module(entry.lowering_module)
    return _FROM_PLUGINS.get(key) or LOWERINGS.get(key)
