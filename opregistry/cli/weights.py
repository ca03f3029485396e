"""`port --to weights`."""

from __future__ import annotations

import importlib.util
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from opregistry.api.model import Model
from opregistry.cli.arrays import write_npz
from opregistry.cli.loading import read_source
from opregistry.cli.options import Source
from opregistry.cli.terminal import counted, say
from opregistry.errors import Error, FileError
from opregistry.formats import reading
from opregistry.io.files import refuse_overwrite, replacing


def port_weights(source: Source, out: Path) -> str:
    writers = {".npz": write_npz, ".safetensors": _write_safetensors}
    if out.suffix.lower() not in writers:
        raise Error(f"Weights are written as {' or '.join(writers)}, not as {out.name}.")
    arrays, files = _read(source)
    refuse_overwrite(out, files)
    writers[out.suffix.lower()](out, arrays)
    summary = f"{counted(len(arrays), 'array')}, {counted(sum(a.size for a in arrays.values()), 'number')}"
    say(f"Wrote {out}: {summary}.")
    return summary


def _read(source: Source) -> tuple[dict[str, np.ndarray], list[Path]]:
    """A weights file needs no graph."""
    if source.weights is None and source.path.is_file() and (arrays := reading.weights_in(source.path)):
        return arrays, [source.path]
    legacy = read_source(source)
    return Model(legacy).weights, legacy.files


def _write_safetensors(file: Path, arrays: Mapping[str, np.ndarray]) -> None:
    if importlib.util.find_spec("safetensors") is None:
        raise Error(f"Writing {file.name} needs the safetensors package. Install it, or name a .npz file.")
    from safetensors import SafetensorError
    from safetensors.numpy import save_file

    with replacing(file) as temporary:
        try:
            save_file({name: np.asarray(array, order="C") for name, array in arrays.items()}, temporary)
        except SafetensorError as error:
            raise FileError(f"Cannot write {file}: {error}") from None
