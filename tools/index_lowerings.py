"""Describes every lowering for the catalog, which can then answer without importing one.

The build runs it: python -m tools.index_lowerings FOLDER
"""

from __future__ import annotations

import importlib
import json
import pkgutil
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

from opregistry import formats
from opregistry.graph.lowering import LOWERINGS


def write_index(folder: Path) -> None:
    for module in pkgutil.walk_packages(formats.__path__, formats.__name__ + "."):
        importlib.import_module(module.name)
    tables: dict[str, dict[str, Any]] = defaultdict(dict)
    for (framework, name), lowering in sorted(LOWERINGS.items()):
        tables[framework][name] = {key: value for key, value in lowering.record().items() if value}
    folder.mkdir(parents=True, exist_ok=True)
    for framework, table in tables.items():
        (folder / f"{framework}.json").write_text(json.dumps(table, separators=(",", ":")), "utf-8")


if __name__ == "__main__":
    write_index(Path(sys.argv[1]))
