"""`run`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from opregistry.cli.arrays import type_text, write_npy, write_npz
from opregistry.cli.inputs import read_feeds
from opregistry.cli.loading import load_model
from opregistry.cli.options import Source
from opregistry.cli.terminal import counted, say, say_table, working
from opregistry.errors import Error
from opregistry.files import refuse_overwrite


def run_model(
    source: Source, inputs: Sequence[str], out: Path | None, native: bool | None, device: str
) -> None:
    model = load_model(source)
    feeds = read_feeds(model, inputs)
    one_array = out is not None and out.suffix.lower() == ".npy"
    if one_array and len(model.output_names) != 1:
        raise Error(f"{out} can hold one array, but the outputs are {model.output_names}. Name a .npz file.")
    if out is not None:
        refuse_overwrite(out, [*model.files, *feeds.files])

    with working(f"Running {source.path}"):
        results = model.run(feeds.arrays, native=native, device=device)
    kernels = Counter(model.core_nodes(feeds.arrays, native=native, device=device))
    listed = ", ".join(f"{count} {name}" for name, count in kernels.most_common())
    say(f"{counted(kernels.total(), 'node')} ran on core kernels{listed and ': '}{listed}.")
    named = list(zip(model.output_names, results, strict=True))
    say_table((name, type_text(array), _range_text(array)) for name, array in named)

    if out is not None:
        write_npy(out, results[0]) if one_array else write_npz(out, dict(named))
        say(f"Wrote {out}.")


def _range_text(array: np.ndarray) -> str:
    if not array.size:
        return "empty"
    numbers = array[~np.isnan(array)]
    parts = [f"from {float(numbers.min()):.6g} to {float(numbers.max()):.6g}"] if numbers.size else []
    return ", ".join(parts + [f"{array.size - numbers.size} NaN"] * (numbers.size < array.size))
