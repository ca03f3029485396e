"""`run`."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from opregistry.api.model import Model
from opregistry.cli.arrays import type_text, write_npy, write_npz
from opregistry.cli.inputs import read_feeds
from opregistry.cli.loading import read_source
from opregistry.cli.options import ImageOptions, Source
from opregistry.cli.terminal import counted, running, say, say_table
from opregistry.errors import Error
from opregistry.io.files import read_text, refuse_overwrite

_TOP_CLASSES = 5
_ROWS_SHOWN = 4


def run_model(
    source: Source,
    inputs: Sequence[str],
    image: ImageOptions,
    *,
    out: Path | None,
    labels: Path | None,
    native: bool | None,
    device: str,
) -> None:
    legacy = read_source(source)
    model = Model(legacy)
    feeds = read_feeds(legacy, inputs, image)
    if labels is None and (synset := legacy.files[0].with_name("synset.txt")).is_file():
        labels = synset
    class_names = feeds.labels if labels is None else read_text(labels).splitlines()
    one_array = out is not None and out.suffix.lower() == ".npy"
    if one_array and len(model.output_names) != 1:
        raise Error(f"{out} can hold one array, but the outputs are {model.output_names}. Name a .npz file.")
    if out is not None:
        refuse_overwrite(out, [*legacy.files, *feeds.files, *filter(None, [labels])])

    with running(f"Running {source.path}"):
        results = model.run(feeds.arrays, native=native, device=device)
    results = [_as_array(result) for result in results]
    kernels = Counter(model.core_nodes(feeds.arrays, native=native, device=device))
    listed = ", ".join(f"{count} {name}" for name, count in kernels.most_common())
    say(f"{counted(kernels.total(), 'node')} ran on core kernels{listed and ': '}{listed}.")
    named = list(zip(model.output_names, results, strict=True))
    say_table((name, type_text(array), _range_text(array)) for name, array in named)
    for name, array in named:
        _say_top_classes(name, array, class_names, only_output=len(named) == 1)

    if out is None:
        return
    if one_array:
        write_npy(out, results[0])
    else:
        write_npz(out, dict(named))
    say(f"Wrote {out}.")


def _as_array(result: object) -> np.ndarray:
    """A valid ONNX file may give text, sequences or maps. They are shown and saved as text."""
    if isinstance(result, np.ndarray):
        return result.astype(str) if result.dtype.hasobject else result
    return np.array(str(result))


def _say_top_classes(name: str, array: np.ndarray, class_names: Sequence[str], only_output: bool) -> None:
    if (
        array.ndim < 2
        or array.dtype.kind != "f"
        or array.shape[1] < 2
        or array.size != math.prod(array.shape[:2])
    ):
        return
    rows: np.ndarray = array.reshape(array.shape[:2]).astype(np.float64)
    with np.errstate(invalid="ignore"):
        probabilities = bool((rows >= 0).all() and np.allclose(rows.sum(1), 1, atol=1e-2))
    if not (probabilities or only_output):
        return
    named = len(class_names) == rows.shape[1]
    if class_names and not named:
        say(f"Note: {counted(len(class_names), 'label')} do not fit the {rows.shape[1]} columns of {name}.")
    for index, row in enumerate(rows[:_ROWS_SHOWN]):
        where = f"{name}[{index}]" if len(rows) > 1 else name
        say(f"Top classes of {where}{'' if probabilities or named else ', if it holds scores'}:")
        best = np.argsort(-row, kind="stable")[:_TOP_CLASSES]
        say_table((column, f"{row[column]:.4f}", class_names[column] if named else "") for column in best)


def _range_text(array: np.ndarray) -> str:
    if not array.size:
        return "empty"
    if array.dtype.kind == "U":
        return str(array.flat[0])[:60]
    numbers = array[~np.isnan(array)]
    parts = [f"from {float(numbers.min()):.6g} to {float(numbers.max()):.6g}"] if numbers.size else []
    return ", ".join(parts + [f"{array.size - numbers.size} NaN"] * (numbers.size < array.size))
