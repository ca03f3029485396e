"""A direct call on NumPy arrays, run as a cached one-node graph."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from opregistry.catalog import Entry, additions
from opregistry.execution.runner import ArrayRunner
from opregistry.execution.size_checks import check_sizes
from opregistry.graph.legacy import one_node_graph
from opregistry.graph.variants import FrozenAttributes


def call_lowering(entry: Entry, inputs: Sequence[np.ndarray | None], attributes: dict[str, Any]) -> list[Any]:
    if entry.lacks_kernel:
        check_sizes(entry, inputs, attributes)
    present = tuple(array is not None for array in inputs)
    runner = _runner(entry.framework, entry.name, present, FrozenAttributes(attributes))
    return runner({f"input{index}": array for index, array in enumerate(inputs) if array is not None})


@lru_cache(maxsize=512)
def _runner(
    framework: str, name: str, present: tuple[bool, ...], attributes: FrozenAttributes
) -> ArrayRunner:
    return ArrayRunner(one_node_graph(framework, name, present, attributes), native=None)


additions.ON_CHANGE.append(_runner.cache_clear)
