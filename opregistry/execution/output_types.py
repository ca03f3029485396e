"""The types of a direct call's results, from its lowering alone."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from opregistry.catalog import Entry
from opregistry.graph.legacy import one_node_graph
from opregistry.graph.lower import lower
from opregistry.graph.target import Target
from opregistry.graph.value import DType


def output_types(
    entry: Entry, inputs: Sequence[np.ndarray | None], attributes: Mapping[str, Any]
) -> list[tuple[np.dtype, tuple[int | None, ...]]]:
    source = one_node_graph(entry.framework, entry.name, [each is not None for each in inputs], attributes)
    examples = {
        f"input{index}": (DType.from_numpy(array.dtype), array.shape)
        for index, array in enumerate(inputs)
        if array is not None
    }
    sizes = {(name, axis): size for name, (_, shape) in examples.items() for axis, size in enumerate(shape)}
    return [
        (
            (each.dtype or DType.FLOAT).numpy(),
            tuple(size if isinstance(size, int) else None for size in each.shape or ()),
        )
        for each in lower(source, Target("onnx", None), examples, sizes).model.graph.outputs
    ]
