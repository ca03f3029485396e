"""Finds the layers of a model whose activations float16 cannot hold."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from opregistry.backends.onnxruntime.failures import MissingKernel
from opregistry.backends.onnxruntime.session import Session
from opregistry.execution.feeds import explaining
from opregistry.execution.runner import examples_of
from opregistry.graph.legacy import LegacyGraph
from opregistry.graph.lower import lower
from opregistry.graph.target import Target
from opregistry.passes import pipelines
from opregistry.passes.half_precision import has_room


def overflowing_nodes(source: LegacyGraph, feeds: Mapping[str, np.ndarray]) -> frozenset[str]:
    """The names of legacy nodes, from one run in float32 on the CPU."""
    examples = examples_of(feeds)
    with explaining(source, examples):
        # With every size pinned, even a valid ONNX file is lowered, and so has the names of a port.
        fixed = {(name, axis): size for name, x in feeds.items() for axis, size in enumerate(x.shape)}
        lowered = lower(source, Target("onnx"), examples, fixed)
        if not (owners := pipelines.for_measuring_peaks(lowered)):
            return frozenset()
        read = [value.name or "" for value in lowered.model.graph.inputs if value.const_value is None]
        try:
            session = Session(lowered)
        except MissingKernel:
            return frozenset()  # only PyTorch runs this graph, so nothing is measured
        peaks = session({name: feeds[name] for name in read})
    return frozenset(
        name for names, peak in zip(owners, peaks, strict=True) if not has_room(float(peak)) for name in names
    )
