"""From an ONNX file to a legacy graph."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from opregistry.errors import Error, FileError
from opregistry.formats.mappings import Mappings
from opregistry.formats.onnx.file import open_file
from opregistry.formats.onnx.plan import Plan, make_plan
from opregistry.formats.onnx.to_legacy import to_legacy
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
    return to_legacy(_plan(graph_file, request.mappings, request.files_vanish), weights)


def read_weights(file: Path) -> dict[str, np.ndarray] | None:
    if not file.is_file() or not _is_onnx(file):
        return None
    stored = to_legacy(_plan(file)).graph.initializers
    return {
        name: value.const_value.numpy() for name, value in stored.items() if value.const_value is not None
    }


def _plan(path: Path | bytes, mappings: Mappings | None = None, files_vanish: bool = False) -> Plan:
    file = open_file(path)
    if files_vanish:
        file.take_in_external_data()
    file.hold_weights()
    return make_plan(file, mappings)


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
