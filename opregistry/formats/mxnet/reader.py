"""Finds a symbol and its params, and reads them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from opregistry.errors import FileError
from opregistry.formats.mxnet.params import MAGIC, bare_names, read_params
from opregistry.formats.mxnet.symbol import read_symbol
from opregistry.formats.mxnet.to_graph import to_graph
from opregistry.formats.request import Request
from opregistry.graph.legacy import LegacyGraph
from opregistry.io.files import files_in, in_any_case
from opregistry.io.numpy_files import ZIP

_SUFFIX = "-symbol.json"
_HOW_TO_EXPORT = (
    "Gluon's save_parameters writes no graph. Where MXNet and the network's class are at hand, load the "
    "parameters, call net.hybridize(), run one batch, and call net.export(PREFIX)."
)


def find(path: Path) -> Path | None:
    """A params file stands for itself, since it also chooses the epoch."""
    if path.is_dir():
        weights = [file for file in files_in(path) if _is_params(file) and _holds_arrays(file)]
        return _only_symbol(path) or (weights[0] if weights else None)
    if not path.exists():
        completed = [
            in_any_case(path.with_name(path.name + ending)) for ending in (_SUFFIX, ".params") if path.name
        ]
        return next((file for file in completed if file.is_file()), None)
    return path if _is_symbol(path) or _is_params(path) else None


def read(graph_file: Path, request: Request) -> LegacyGraph:
    stored, notes = request.weights, list[str]()
    if _is_params(graph_file):
        graph_file, stored = _symbol_beside(graph_file), graph_file if stored is None else stored
    symbol = read_symbol(graph_file)
    stored = _params_beside(graph_file, notes) if stored is None else stored
    arrays = read_params(stored) if isinstance(stored, Path) else bare_names(stored or {})
    legacy = to_graph(symbol, arrays, _prefix(graph_file), request.outputs or ())
    if legacy.missing_weights and not request.weights_optional:
        raise FileError(_why_missing(legacy.missing_weights, graph_file, stored, arrays))
    legacy.notes, legacy.files = notes, [graph_file, *([stored] if isinstance(stored, Path) else [])]
    version = symbol.version
    release = f"{version // 10000}.{version // 100 % 100}.{version % 100}" if version else "0.8 or earlier"
    legacy.format = f"MXNet symbol, written by {release}" + " in NumPy mode" * symbol.numpy_mode
    return legacy


def read_weights(file: Path) -> dict[str, np.ndarray] | None:
    return read_params(file) if _holds_arrays(file) else None


def _holds_arrays(file: Path) -> bool:
    head = _head(file, len(MAGIC))
    return head == MAGIC or (head.startswith(ZIP) and _is_params(file))


def _head(file: Path, size: int) -> bytes:
    try:
        with file.open("rb") as stream:
            return stream.read(size)
    except OSError:
        return b""


def _is_params(file: Path) -> bool:
    # Paddle's combined weights may have this suffix too. They begin with a version of 0.
    return file.suffix.lower() == ".params" and _head(file, 4) != bytes(4)


def _is_symbol(file: Path) -> bool:
    if file.name.lower().endswith(_SUFFIX):
        return True
    keys = rb'"(nodes|arg_nodes|heads|node_row_ptr)"\s*:'
    return file.suffix.lower() == ".json" and bool(re.search(keys, _head(file, 1 << 16).replace(b"\0", b"")))


def _prefix(graph_file: Path) -> str:
    return re.sub(r"(?i)([-_]symbol)?\.json$", "", graph_file.name)


def _only_symbol(folder: Path) -> Path | None:
    symbols = [file for file in files_in(folder) if _is_symbol(file)]
    if len(symbols) > 1:
        raise FileError(f"{folder} holds several models: {_listed(symbols)}. Name one.")
    return symbols[0] if symbols else None


def _symbol_beside(params: Path) -> Path:
    for prefix in (re.sub(r"-\d+$", "", params.stem), params.stem):
        if (named := in_any_case(params.with_name(prefix + _SUFFIX))).is_file():
            return named
    if only := _only_symbol(params.parent):
        return only
    advice = _HOW_TO_EXPORT if _is_structural(read_params(params)) else "Name the symbol file."
    raise FileError(
        f"{params} holds only weights, and there is no PREFIX{_SUFFIX} beside it. {advice} "
        "load_weights, or `port --to weights`, reads the weights alone."
    )


def _params_beside(graph_file: Path, notes: list[str]) -> Path | None:
    files = [file for file in files_in(graph_file.parent) if file.suffix.lower() == ".params"]
    pattern = re.escape(_prefix(graph_file)) + r"-(\d{1,9})"
    epochs = {int(match[1]): file for file in files if (match := re.fullmatch(pattern, file.stem))}
    if len(epochs) > 1:
        notes.append(f"Of {len(epochs)} epochs, the latest was taken: {epochs[max(epochs)].name}.")
    if epochs:
        return epochs[max(epochs)]
    # Published pairs do not always share a prefix. Another symbol's weights are no candidates.
    others = {
        _prefix(file) for file in files_in(graph_file.parent) if file != graph_file and _is_symbol(file)
    }
    unclaimed = [file for file in files if re.sub(r"-\d+$", "", file.stem) not in others]
    if len(unclaimed) > 1:
        raise FileError(f"The weights of {graph_file} may be {_listed(unclaimed)}. Name one.")
    if unclaimed:
        notes.append(f"The weights were taken from {unclaimed[0].name}, the only file that can hold them.")
    return unclaimed[0] if unclaimed else None


def _is_structural(names: Iterable[str]) -> bool:
    """Whether these are names like `features.0.weight`, which follow a Gluon class and not a graph."""
    return any(re.search(r"(^|\.)(weight|bias|gamma|beta|\w+2h_weight)$", name) for name in names)


def _why_missing(
    missing: Sequence[str], graph_file: Path, stored: object, arrays: Mapping[str, object]
) -> str:
    if stored is None:
        return f"There is no {_prefix(graph_file)}-NNNN.params beside {graph_file}. Name the weights."
    source = f"The weights in {stored}" if isinstance(stored, Path) else "The given weights"
    message = f"{source} lack {len(missing)} of those that {graph_file} needs, such as {missing[0]!r}."
    if _is_structural(arrays) and not _is_structural(missing):
        return f"{message} Their names match no symbol's. {_HOW_TO_EXPORT}"
    return message


def _listed(files: Sequence[Path]) -> str:
    return ", ".join(file.name for file in files[:8]) + ", ..." * (len(files) > 8)
