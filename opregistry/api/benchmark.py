"""Times each way to run a model."""

from __future__ import annotations

import statistics
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from opregistry.api.port_check import native_reference
from opregistry.api.porting import Shapes, lower_for_shapes
from opregistry.errors import Error, UnsupportedError
from opregistry.execution.engine import Engine
from opregistry.execution.runner import Settings, examples_of
from opregistry.execution.timing import milliseconds
from opregistry.graph.legacy import LegacyGraph
from opregistry.graph.target import Precision, Target
from opregistry.graph.tensor_info import info_of
from opregistry.passes.naming import name_sizes

_WARM_UP_RUNS = 4


@dataclass(frozen=True)
class Timing:
    """route: the call that it times, such as `compile(precision="tf32")`.

    inputs: what it ran on, in words.
    per_second: rows of the first input.
    error: the largest relative error of an output, in norm, against the CPU. Infinite for other shapes.
    nodes: what `Engine.profile` gives.
    """

    route: str
    inputs: str
    backend: str
    median_ms: float
    p99_ms: float
    per_second: float
    error: float
    nodes: dict[str, float]


def benchmark(
    source: LegacyGraph, given: Mapping[str, np.ndarray], shapes: Shapes, settings: Settings, seconds: float
) -> Iterator[Timing]:
    graph = lower_for_shapes(source, Target("onnx"), examples_of(given), shapes).model.graph
    name_sizes(graph, {})
    reference = native_reference(source, [info_of(x) for x in graph.inputs if x.const_value is None], given)
    if isinstance(reference, str):
        raise Error(f"Nothing can be timed: {reference}.")
    feeds, expected = reference.feeds, reference.outputs
    batch = next((len(array) for array in feeds.values() if array.ndim), 1)
    precisions: list[Precision] = ["float32"] if settings.device == "cpu" else ["float32", "tf32", "float16"]
    routes: list[tuple[str, bool | None, Precision]] = [
        ("run()", None, "float32"),
        ("run(native=False)", False, "float32"),
    ]
    routes += [(f'compile(precision="{each}")', None, each) for each in precisions]
    for route, native, precision in routes:
        engine = Engine(source, native, replace(settings, precision=precision))
        try:
            if route.startswith("compile"):
                engine._tune(feeds)
            outputs = [engine.run(feeds) for _ in range(_WARM_UP_RUNS)][-1]
        except UnsupportedError:
            if native is not False:  # a plugin's operator may have no plain form
                raise
            continue
        times = milliseconds(engine.run, [feeds], seconds)
        yield Timing(
            route,
            reference.described,
            engine.backend,
            statistics.median(times),
            float(np.percentile(times, 99)),
            batch * 1e3 / statistics.mean(times),
            max(map(relative_error, outputs, expected)),
            engine.profile(feeds),
        )


def relative_error(got: np.ndarray, expected: np.ndarray) -> float:
    if np.array_equal(got, expected):
        return 0
    if np.shape(got) != np.shape(expected) or expected.dtype.hasobject:
        return np.inf
    a, b = (np.nan_to_num(each.astype(np.float64), posinf=0, neginf=0) for each in (got, expected))
    return float(np.linalg.norm(a - b) / max(float(np.linalg.norm(b)), 1e-300))
