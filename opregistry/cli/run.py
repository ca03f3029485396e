"""`run`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from opregistry.api.arrays import named_arrays, save_arrays
from opregistry.api.model import Model
from opregistry.cli.loading import load_model, read_inputs
from opregistry.cli.options import Image, Source
from opregistry.cli.terminal import counted, running, say, say_table
from opregistry.errors import Error
from opregistry.graph.tensor_info import type_text
from opregistry.images.classes import are_probabilities, class_scores
from opregistry.io.files import refuse_overwrite

_TOP_CLASSES = 5
_ROWS_SHOWN = 4


def run_model(
    source: Source,
    inputs: Sequence[str],
    image: Image,
    *,
    out: Path | None,
    labels: Path | None,
    native: bool | None,
    device: str,
) -> None:
    model = load_model(source)
    feeds = read_inputs(model, inputs, image)
    class_names = _class_names(model, labels)
    if out is not None:
        refuse_overwrite(out, [*model.files, *feeds.files, *filter(None, [labels])])
    with running(f"Running {source.path}"):
        results = model.run(feeds, native=native, device=device)
    kernels = Counter(model.core_nodes(feeds, native=native, device=device))
    listed = ", ".join(f"{count} {name}" for name, count in kernels.most_common())
    say(f"{counted(kernels.total(), 'node')} ran on core kernels{listed and ': '}{listed}.")
    named = named_arrays(zip(model.output_names, results, strict=True))
    say_table((name, type_text(array), _range_text(array)) for name, array in named.items())
    for name, array in named.items():
        if (rows := class_scores(array, only_output=len(named) == 1)) is not None:
            _say_top_classes(name, rows, class_names)
    if out is not None:
        save_arrays(out, named)
        say(f"Wrote {out}.")


def _class_names(model: Model, labels: Path | None) -> list[str]:
    """A file that nobody asked for does not stop the run."""
    try:
        return model.class_names(labels)
    except Error as error:
        if labels is not None:
            raise
        say(f"Note: the classes are shown with no names. {error}")
        return []


def _say_top_classes(name: str, rows: np.ndarray, class_names: Sequence[str]) -> None:
    named = len(class_names) == rows.shape[1]
    if class_names and not named:
        say(f"Note: {counted(len(class_names), 'label')} do not fit the {rows.shape[1]} columns of {name}.")
    for index, row in enumerate(rows[:_ROWS_SHOWN]):
        where = f"{name}[{index}]" if len(rows) > 1 else name
        say(f"Top classes of {where}{'' if named or are_probabilities(rows) else ', if it holds scores'}:")
        best = np.argsort(-row, kind="stable")[:_TOP_CLASSES]
        say_table((column, f"{row[column]:.4f}", class_names[column] if named else "") for column in best)


def _range_text(array: np.ndarray) -> str:
    if not array.size:
        return "empty"
    if array.dtype.kind in "UOc":
        return str(array.flat[0])[:60]
    numbers = array[~np.isnan(array)]
    parts = [f"from {float(numbers.min()):.6g} to {float(numbers.max()):.6g}"] if numbers.size else []
    return ", ".join(parts + [f"{array.size - numbers.size} NaN"] * (numbers.size < array.size))
