"""Models and MXNet parameters that a program holds in memory."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import numpy as np

from opregistry.api.model import Model
from opregistry.errors import Error, FileError
from opregistry.formats import reading
from opregistry.formats.mxnet import params, params_writer
from opregistry.formats.request import Request
from opregistry.io import files

_GRAPH_FILES = {"caffe2": "predict_net.pb", "mxnet": "model-symbol.json", "paddle": "model.pdmodel"}
_WEIGHT_FILES = {"caffe2": "init_net.pb", "mxnet": "model-0000.params", "paddle": "model.pdiparams"}


def loads(
    graph: str | bytes,
    weights: bytes | Mapping[str, np.ndarray] | None = None,
    *,
    format: Literal["caffe2", "mxnet", "paddle"],
    outputs: Sequence[str] | None = None,
) -> Model:
    """As `load`, from the contents of a graph file, and of a weights file or named arrays.

    Whatever the graph reads and `weights` lacks is an input of the model.
    """
    if format not in _GRAPH_FILES:
        raise Error(f"The format must be one of {', '.join(_GRAPH_FILES)}, got {format!r}.")
    contents = graph.encode() if isinstance(graph, str) else graph
    name = "model.json" if format == "paddle" and contents.lstrip()[:1] == b"{" else _GRAPH_FILES[format]
    with _scratch_folder() as folder:
        (folder / name).write_bytes(contents)
        stored: Path | Mapping[str, np.ndarray] = folder / _WEIGHT_FILES[format]
        if isinstance(weights, bytes):
            (folder / _WEIGHT_FILES[format]).write_bytes(weights)
        else:
            stored = weights or {}
        wanted = [outputs] if isinstance(outputs, str) else outputs
        source = reading.read(folder / name, Request(stored, wanted, weights_optional=True))
    for missing in source.missing_weights:
        source.graph.inputs.append(source.graph.initializers.pop(missing))
    source.missing_weights, source.files, source.graph.name = [], [], "model"
    return Model(source)


def load_params(source: files.StrPath | bytes) -> dict[str, np.ndarray] | list[np.ndarray]:
    """An MXNet .params file, or its contents, just as it was saved: names keep `arg:` and `aux:`."""
    if not isinstance(source, bytes):
        with files.reading(Path(source)):
            return params.read_stored(Path(source))
    with _scratch_folder() as folder:
        (file := folder / _WEIGHT_FILES["mxnet"]).write_bytes(source)
        return load_params(file)


def save_params(path: files.StrPath, arrays: Mapping[str, np.ndarray] | Sequence[np.ndarray]) -> None:
    """Writes a .params file that MXNet 1.0 and later read."""
    with files.replacing(Path(path)) as temporary, temporary.open("wb") as stream:
        params_writer.write_params(stream, arrays)


@contextmanager
def _scratch_folder() -> Iterator[Path]:
    """The readers take files. An error does not name the folder, which is gone by then."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            yield Path(folder)
        except FileError as error:
            raise FileError(str(error).replace(folder + os.sep, "the given ")) from None
