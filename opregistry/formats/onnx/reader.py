"""From an ONNX file to a legacy graph."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from opregistry.errors import Error, FileError
from opregistry.formats.mappings import Mappings
from opregistry.formats.onnx.file import open_file
from opregistry.formats.request import Request
from opregistry.graph.legacy import LegacyGraph
from opregistry.io.files import files_in


def find(path: Path) -> Path | None:
    if not path.is_dir():
        return path if path.is_file() and _is_onnx(path) else None
    files = [file for file in files_in(path) if file.suffix.lower() == ".onnx"]
    if len(files) > 1:
        raise FileError(f"{path} holds several models: {', '.join(file.name for file in files)}. Name one.")
    return files[0] if files else None


def read(graph_file: Path | bytes, request: Request) -> LegacyGraph:
    assert request.read_any_weights is not None
    weights = (
        request.read_any_weights(request.weights) if isinstance(request.weights, Path) else request.weights
    )
    return _graph(graph_file, weights, request.mappings, request.files_vanish)


def read_weights(file: Path) -> dict[str, np.ndarray] | None:
    if not file.is_file() or not _is_onnx(file):
        return None
    stored = _graph(file, None, None, False).graph.initializers
    return {
        name: value.const_value.numpy() for name, value in stored.items() if value.const_value is not None
    }


def _graph(
    path: Path | bytes,
    weights: Mapping[str, np.ndarray] | None,
    mappings: Mappings | None,
    files_vanish: bool,
) -> LegacyGraph:
    # Every reader is asked about every file, so these wait for one that is ONNX.
    from opregistry.formats.onnx.plan import make_plan
    from opregistry.formats.onnx.to_legacy import to_legacy

    file = open_file(path)
    if files_vanish:
        file.take_in_external_data()
    file.hold_weights()
    return to_legacy(make_plan(file, mappings), weights)


def _is_onnx(file: Path) -> bool:
    """The first files were named .pb or .proto. Only ONNX starts with a small IR version."""
    if file.suffix.lower() == ".onnx":
        return True
    try:
        with file.open("rb") as stream:
            head = stream.read(2)
        return len(head) == 2 and head[0] == 0x08 and 0 < head[1] < 64 and bool(open_file(file))
    except (OSError, Error):
        return False
