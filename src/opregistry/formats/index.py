"""Describes every lowering for the catalog, which can then answer without importing one."""

from __future__ import annotations

import importlib
import pkgutil
from collections import defaultdict
from typing import Any

from opregistry import formats
from opregistry.catalog import records
from opregistry.graph.lowering import LOWERINGS


def index_files() -> dict[str, str]:
    """The text that each `<framework>.lowerings.json` should hold."""
    for module in pkgutil.walk_packages(formats.__path__, formats.__name__ + "."):
        importlib.import_module(module.name)
    tables: dict[str, dict[str, Any]] = defaultdict(dict)
    for (framework, name), lowering in LOWERINGS.items():
        if lowering.function.__module__.startswith(formats.__name__):
            tables[framework][name] = lowering.record()
    return {f"{framework}.lowerings.json": records.dumps(table) for framework, table in tables.items()}
