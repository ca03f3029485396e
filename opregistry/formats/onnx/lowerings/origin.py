"""Says in `lookup` where a node type is defined."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from opregistry.graph import Framework
from opregistry.graph.lowering import Function


def cite(function: Callable[..., Any], source: str) -> None:
    function.__doc__ = f"{inspect.getdoc(function) or ''} Defined in {source}.".strip()


@dataclass(frozen=True)
class Origin:
    """A folder of a project's source that defines node types."""

    framework: Framework
    folder: str

    def op(self, names: str, file: str, **options: Any) -> Callable[[Function], Function]:
        """Takes the options of `Framework.op`."""

        def declare(function: Function) -> Function:
            cite(function, self.folder + file)
            return self.framework.op(*names.split(), **options)(function)

        return declare
