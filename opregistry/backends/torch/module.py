"""A lowered graph as a live module. Its class is the one that `source.py` writes."""

from __future__ import annotations

import hashlib
import importlib
import linecache
import math
from collections.abc import Mapping
from functools import lru_cache, partialmethod
from types import CodeType
from typing import Any, ClassVar

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from opregistry.backends.torch.convert import to_tensor
from opregistry.backends.torch.generator.helpers import needed_by, tracing_lines
from opregistry.backends.torch.program import Program, generate
from opregistry.backends.torch.runtime.keys import FlatKeys
from opregistry.graph.lower import Lowered


class PortedModule(nn.Module):
    """What a live module has beyond the written one: its source and its legacy names."""

    # The definition of its class, after those of its blocks.
    source: ClassVar[str]
    # From each weight's name in the legacy files to its path here.
    legacy_names: dict[str, str]

    def get_parameter(self, target: str) -> nn.Parameter:
        """Takes a legacy name too."""
        return super().get_parameter(self._path(target))

    def get_buffer(self, target: str) -> torch.Tensor:
        """Takes a legacy name too."""
        return super().get_buffer(self._path(target))

    def _path(self, target: str) -> str:
        return target if target in self.legacy_names.values() else self.legacy_names.get(target, target)


def to_module(
    lowered: Lowered, nested: bool = False, layer_names: Mapping[str, str] | None = None
) -> nn.Module:
    """It comes in eval mode, in which it gives what `Model.run` gives."""
    return instantiate(generate(lowered, nested=nested, layer_names=layer_names))


def instantiate(program: Program, device: torch.device | None = None) -> nn.Module:
    # Tensors made in inference mode could never train.
    with torch.inference_mode(False), torch.device("cpu"):
        with _SkipInitialisation():
            module: PortedModule = _classes_of(program.source, program.mentions)["Model"]()
        for path, stored in program.tensors.items():
            owner, _, name = path.rpartition(".")
            getattr(module.get_submodule(owner), name).data = to_tensor(stored.array)
        module.to(device)
    module.legacy_names = legacy_names(program)
    if program.flat_keys:
        module.register_load_state_dict_pre_hook(FlatKeys(program.flat_keys))  # type: ignore[no-untyped-call]
    return module.eval()


def legacy_names(program: Program) -> dict[str, str]:
    return {stored.legacy_name: path for path, stored in program.tensors.items() if stored.legacy_name}


class _SkipInitialisation(TorchFunctionMode):
    """Random weights would take time, and draw from the user's generator, only to be replaced."""

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        if getattr(func, "__module__", None) == "torch.nn.init":
            return None
        return func(*args, **(kwargs or {}))


def compiled_with_lines(source: str) -> CodeType:
    """Tracebacks show code whose lines are in the cache, and torch.compile tells it from other such code."""
    file = f"<opregistry model {hashlib.sha256(source.encode()).hexdigest()[:12]}>"
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    return compile(source, file, "exec")


def _blank(source: str, mentions: frozenset[str], name: str = "Model") -> nn.Module:
    module: nn.Module = object.__new__(_classes_of(source, mentions)[name])
    return module


@lru_cache(maxsize=256)
def _classes_of(source: str, mentions: frozenset[str]) -> dict[str, type[Any]]:
    needed = needed_by(mentions)
    if any("torch.ops." in text for text in (source, *(helper.source for helper in needed))):
        importlib.import_module("opregistry.torch")
    namespace: dict[str, Any] = {"math": math, "torch": torch, "nn": nn, "F": nn.functional}
    namespace["opregistry"] = importlib.import_module("opregistry")
    for helper in needed:
        namespace[helper.name] = getattr(importlib.import_module(helper.module), helper.name)
    given = set(namespace)
    exec(compiled_with_lines(source), namespace)
    exec(tracing_lines(mentions), namespace)
    classes = {name: each for name, each in namespace.items() if name not in given and isinstance(each, type)}
    classes["Model"] = type(
        "Model", (classes["Model"], PortedModule), {"source": source, "__module__": __name__}
    )
    for name, each in classes.items():
        # No import can find these classes, so a pickle holds their source.
        each.__reduce__ = partialmethod(_reduce, (source, mentions, name))  # type: ignore[method-assign, assignment]
    return classes


def _reduce(module: nn.Module, origin: tuple[str, frozenset[str], str]) -> tuple[Any, ...]:
    return _blank, origin, module.__getstate__()  # type: ignore[no-untyped-call]
