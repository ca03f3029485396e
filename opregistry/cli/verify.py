"""`verify`. A recording has the keys `in:<name>`, `out:<index>` and, for inner tensors, `layer:<name>`."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from opregistry.api.model import Model
from opregistry.cli.arrays import type_text, with_prefix
from opregistry.cli.comparison import Tolerance, compare
from opregistry.cli.loading import read_quietly, read_source
from opregistry.cli.options import Source
from opregistry.cli.terminal import FAILED, counted, running, say, say_table
from opregistry.errors import FileError
from opregistry.execution.runner import examples_of
from opregistry.graph.legacy import LegacyGraph, needed_nodes
from opregistry.graph.lower import lower
from opregistry.graph.target import Target
from opregistry.io.numpy_files import read_arrays

Arrays = Mapping[str, np.ndarray]


def verify_model(source: Source, file: Path, tolerance: Tolerance, native: bool | None, device: str) -> int:
    recording = read_arrays(file)
    if not isinstance(recording, dict) or not with_prefix(recording, "out:"):
        raise FileError(f"{file} is not a recording: a .npz with the keys in:<name> and out:<index>.")
    if wrong := [key for key, array in recording.items() if array.dtype.kind not in "fiub"]:
        raise FileError(f"{file} holds something other than numbers under {wrong[0]!r}.")
    legacy = read_source(source)
    feeds = with_prefix(recording, "in:")
    if missing := [name for name in legacy.input_names() if name not in feeds]:
        raise FileError(f"{file} lacks the key 'in:{missing[0]}'. Its inputs are {list(feeds)}.")
    expected = _by_index(with_prefix(recording, "out:"), legacy.output_names, file)

    def run(graph: LegacyGraph) -> list[np.ndarray]:
        with running(f"Running {source.path}"):
            return Model(graph).run(
                {name: feeds[name] for name in graph.input_names()}, native=native, device=device
            )

    failures = _compare_outputs(legacy.output_names, run(legacy), expected, tolerance)
    layers = with_prefix(recording, "layer:")
    layers_match = True
    if names := _shared_layers(legacy, layers, feeds):
        results = run(read_quietly(dataclasses.replace(source, outputs=list(names))))
        layers_match = _compare_layers(names, results, layers, tolerance)
    elif layers:
        say(f"None of the {len(layers)} recorded inner tensors has a name that the model uses.")
    elif failures:
        say("A recording made with --layers would show the first layer that differs.")

    limits = f"rtol {tolerance.rtol:g}, atol {tolerance.atol:g}"
    say(
        f"Outputs that match the recording: {len(expected) - failures} of {len(expected)} ({limits}).",
        bold=True,
    )
    return 0 if layers_match and not failures else FAILED


def _by_index(outputs: Arrays, names: Sequence[str], file: Path) -> dict[int, np.ndarray]:
    positions = {name: index for index, name in enumerate(names)} | {str(i): i for i in range(len(names))}
    if unknown := [key for key in outputs if key not in positions]:
        raise FileError(f"{file} has 'out:{unknown[0]}', but the model's outputs are {list(names)}.")
    return {positions[key]: array for key, array in outputs.items()}


def _compare_outputs(
    names: Sequence[str],
    results: Sequence[np.ndarray],
    expected: Mapping[int, np.ndarray],
    tolerance: Tolerance,
) -> int:
    differences = {index: compare(results[index], array, tolerance) for index, array in expected.items()}
    rows = []
    for index, (name, result) in enumerate(zip(names, results, strict=True)):
        found = differences.get(index)
        verdict = (
            ("not recorded", "") if found is None else ("matches" if found.matches else "DIFFERS", found.text)
        )
        rows.append((name, type_text(result), *verdict))
    say_table(rows)
    return sum(not found.matches for found in differences.values())


def _shared_layers(legacy: LegacyGraph, layers: Arrays, feeds: Arrays) -> dict[str, str]:
    """The recorded tensors that we compute too, in order, each with its node."""
    if not layers:
        return {}
    examples = examples_of({name: feeds[name] for name in legacy.input_names()})
    computed = lower(dataclasses.replace(legacy, original=None), Target("onnx"), examples).tensors
    return {
        output.name: f"{node.op_type} {node.name!r}"
        for node in needed_nodes(legacy.graph)
        for output in node.outputs
        if output.name and output.name in layers and output in computed
    }


def _compare_layers(
    nodes: Mapping[str, str], results: Sequence[np.ndarray], layers: Arrays, tolerance: Tolerance
) -> bool:
    for index, ((name, node), result) in enumerate(zip(nodes.items(), results, strict=True)):
        # Releases of one framework disagree on whether a single number has an axis.
        expected = (
            layers[name].reshape(result.shape) if layers[name].size == result.size == 1 else layers[name]
        )
        found = compare(result, expected, tolerance.scaled_to(expected))
        if not found.matches:
            say(f"The first layer that differs is {node}, after {counted(index, 'matching tensor')}.")
            say(f"  {name}: {found.text}")
            return False
    say(f"Inner tensors: all {len(nodes)} that were compared match, of {len(layers)} recorded.")
    return True
