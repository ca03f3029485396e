"""Reads `.pdiparams.info`, where `paddle.jit.save` leaves the path of each weight in the source code."""

from __future__ import annotations

import tempfile
from pathlib import Path

from opregistry.errors import FileError
from opregistry.graph.legacy import LegacyGraph
from opregistry.io.pickles import read_pickle

_SUFFIX = ".pdiparams.info"


def layer_names(source: LegacyGraph) -> dict[str, str]:
    """Such as layer1.0.conv1.weight for conv2d_1.w_0. Empty for a model that has no such file."""
    if source.side_files is None:
        return _read(source.files[0].with_suffix(_SUFFIX)) if source.files else {}
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "unpacked")
        for name, contents in source.side_files.items():
            if name.endswith(_SUFFIX):
                file.write_bytes(contents)
        return _read(file)


def _read(file: Path) -> dict[str, str]:
    try:
        entries = read_pickle(file) if file.is_file() else {}
    except FileError:
        return {}  # it holds only names, and the port is as right without them
    return {
        name: entry["structured_name"]
        for name, entry in (entries.items() if isinstance(entries, dict) else ())
        if isinstance(entry, dict) and isinstance(entry.get("structured_name"), str)
    }
