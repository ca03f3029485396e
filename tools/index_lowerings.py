"""Describes every lowering for the catalog, which can then answer without importing one.

The build runs it: python -m tools.index_lowerings FOLDER [SOURCE]. SOURCE gets the kernels' attributes.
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
from tools import kernel_attributes


def import_lowerings() -> None:
    for module in pkgutil.walk_packages(formats.__path__, formats.__name__ + "."):
        importlib.import_module(module.name)


def write_index(folder: Path) -> None:
    tables: dict[str, dict[str, Any]] = defaultdict(dict)
    for (framework, name), lowering in sorted(LOWERINGS.items()):
        tables[framework][name] = {key: value for key, value in lowering.record().items() if value}
    folder.mkdir(parents=True, exist_ok=True)
    for framework, table in tables.items():
        (folder / f"{framework}.json").write_text(json.dumps(table, separators=(",", ":")), "utf-8")
    (folder / "kernels.txt").write_text("\n".join(map(" ".join, kernel_attributes.kernel_names())), "utf-8")


def write_kernel_attributes(path: Path) -> None:
    """A file that would not change is left alone, so that it is not compiled again."""
    source = kernel_attributes.source()
    if not path.exists() or path.read_text("utf-8") != source:
        path.write_text(source, "utf-8")


if __name__ == "__main__":
    import_lowerings()
    write_index(Path(sys.argv[1]))
    if len(sys.argv) > 2:
        write_kernel_attributes(Path(sys.argv[2]))
