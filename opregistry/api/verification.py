"""Compares a model with a recording, whose keys are `in:<name>`, `out:<index>` and `layer:<name>`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import cast

import numpy as np
import onnx_ir as ir

from opregistry.api.arrays import named_arrays
from opregistry.api.comparison import (
    Difference,
    Tolerance,
    compare,
    floor_of,
    largest_magnitude,
)
from opregistry.errors import Error, FileError
from opregistry.execution.runner import examples_of
from opregistry.graph.legacy import LegacyGraph, needed_nodes
from opregistry.graph.lower import Lowered, lower
from opregistry.graph.target import Target
from opregistry.graph.tensor_info import TensorInfo
from opregistry.io.files import StrPath
from opregistry.io.numpy_files import read_arrays, with_prefix
from opregistry.io.onnxruntime_package import SIGMOID_ERROR

Arrays = Mapping[str, np.ndarray]
Run = Callable[[LegacyGraph, Arrays], list[np.ndarray]]


@dataclass(frozen=True)
class Compared:
    """One tensor that the model gave.

    difference: None for an output that the recording lacks.
    node: for an inner tensor, the operator and name of the node that gives it.
    """

    tensor: TensorInfo
    difference: Difference | None
    node: str = ""


@dataclass(frozen=True)
class Verification:
    """What `Model.verify` finds.

    matches: whether every recorded output and inner tensor matches.
    layers: the inner tensors in the order that they are computed, up to the first that differs.
    recorded_layers: how many inner tensors the recording holds.
    """

    matches: bool
    outputs: list[Compared]
    layers: list[Compared]
    recorded_layers: int


def verify(source: LegacyGraph, recording: StrPath | Arrays, tolerance: Tolerance, run: Run) -> Verification:
    if not (tolerance.rtol >= 0 and (tolerance.atol or 0) >= 0):
        raise Error("A tolerance must be 0 or more.")
    title = "The recording" if isinstance(recording, Mapping) else str(recording)
    arrays = _read(recording, title)
    recorded = with_prefix(arrays, "in:")
    if missing := [name for name in source.input_names() if name not in recorded]:
        raise FileError(f"{title} lacks the key 'in:{missing[0]}'. Its inputs are {list(recorded)}.")
    feeds = {name: recorded[name] for name in source.input_names()}
    expected = _by_index(with_prefix(arrays, "out:"), source.output_names, title)
    lowered = cache(lambda: lower(replace(source, original=None), Target("onnx"), examples_of(feeds)))
    outputs = []
    for index, (name, result) in enumerate(zip(source.output_names, run(source, feeds), strict=True)):
        found = _compare_output(result, expected[index], tolerance) if index in expected else None
        # Lowering takes time, so the floor is looked for only where it could matter.
        if found and not found.matches and found.largest <= SIGMOID_ERROR:
            floor = floor_of(lowered().model.graph.outputs[index])
            found = _compare_output(result, expected[index], replace(tolerance, floor=floor))
        outputs.append(Compared(_info(name, result), found))
    inner = with_prefix(arrays, "layer:")
    layers = _compare_layers(source, lowered(), feeds, inner, tolerance, run) if inner else []
    matches = all(each.difference.matches for each in outputs + layers if each.difference)
    return Verification(matches, outputs, layers, len(inner))


def _read(recording: StrPath | Arrays, title: str) -> Arrays:
    if isinstance(recording, Mapping):
        arrays: object = {key: np.asarray(array) for key, array in recording.items()}
    else:
        arrays = read_arrays(Path(recording))
    if not isinstance(arrays, dict) or not with_prefix(arrays, "out:"):
        raise FileError(f"{title} is not a recording: a .npz with the keys in:<name> and out:<index>.")
    if wrong := [key for key, array in arrays.items() if array.dtype.kind not in "fiub"]:
        raise FileError(f"{title} holds something other than numbers under {wrong[0]!r}.")
    return arrays


def _by_index(outputs: Arrays, names: Sequence[str], title: str) -> dict[int, np.ndarray]:
    """Outputs that share a name go by the names that `save_arrays` gives them."""
    positions = {
        name: int(index) for name, index in named_arrays(zip(names, range(len(names)), strict=True)).items()
    }
    positions |= {str(index): index for index in range(len(names))}
    if unknown := [key for key in outputs if key not in positions]:
        raise FileError(f"{title} has 'out:{unknown[0]}', but the model's outputs are {list(names)}.")
    return {positions[key]: array for key, array in outputs.items()}


def _info(name: str, result: object) -> TensorInfo:
    if isinstance(result, np.ndarray):
        return TensorInfo(name, result.dtype.name, list(result.shape))
    return TensorInfo(name, None, None)


def _compare_output(result: object, expected: np.ndarray, tolerance: Tolerance) -> Difference:
    if not isinstance(result, np.ndarray):
        return Difference(False, np.inf, "it is not a tensor")
    if tolerance.atol is None:
        # A detector's output holds scores beside pixels, so past 1 the tolerance grows more slowly.
        largest = largest_magnitude(expected)
        tolerance = replace(tolerance, noise=tolerance.noise / min(max(largest, 1), 10))
    return compare(result, expected, tolerance)


def _compare_layers(
    source: LegacyGraph, lowered: Lowered, feeds: Arrays, layers: Arrays, tolerance: Tolerance, run: Run
) -> list[Compared]:
    computed = lowered.tensors
    # A name that is written several times, as by an operator in place, was recorded with its last value.
    last = {output.name: output for node in source.graph for output in node.outputs}
    nodes = {
        output: f"{node.op_type} {node.name!r}"
        for node in needed_nodes(source.graph)
        for output in node.outputs
        if output.name in layers and output in computed and last[output.name] is output
    }
    if not nodes:
        return []
    compared = []
    for (value, node), result in zip(nodes.items(), run(_giving(source, list(nodes)), feeds), strict=False):
        name = value.name or ""
        # Releases of one framework disagree on whether a single number has an axis.
        expected = (
            layers[name].reshape(result.shape) if layers[name].size == result.size == 1 else layers[name]
        )
        atol = tolerance.atol and tolerance.atol * max(1, largest_magnitude(expected))
        found = compare(result, expected, replace(tolerance, atol=atol, floor=floor_of(computed[value])))
        compared.append(Compared(_info(name, result), found, node))
        if not found.matches:
            break
    return compared


def _giving(source: LegacyGraph, outputs: Sequence[ir.Value]) -> LegacyGraph:
    """The same nodes with other outputs. The model's own graph, which a thread may be running, is left."""
    graph = source.graph
    stored = list(graph.initializers.values())
    view = ir.GraphView(graph.inputs, outputs, nodes=graph, initializers=stored, name=graph.name)
    return replace(source, graph=cast(ir.Graph, view), original=None)
