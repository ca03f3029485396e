"""Checks the sizes of a direct call where its kernel, which would do so, was not built."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from opregistry.catalog import Entry
from opregistry.execution.runner import examples_of
from opregistry.graph import DType
from opregistry.graph.legacy import one_node_graph
from opregistry.graph.lower import lower
from opregistry.graph.target import Target
from opregistry.graph.variants import FrozenAttributes


def check_sizes(entry: Entry, inputs: Sequence[Any], attributes: dict[str, Any]) -> None:
    """The graph that runs leaves sizes free, so the lowering sees them only here."""
    examples = examples_of({f"input{index}": x for index, x in enumerate(inputs) if x is not None})
    types = tuple((name, dtype, tuple(shape)) for name, (dtype, shape) in examples.items())
    present = tuple(x is not None for x in inputs)
    _lower_fixed(entry.framework, entry.name, present, FrozenAttributes(attributes), types)


@lru_cache(maxsize=4096)
def _lower_fixed(
    framework: str,
    name: str,
    present: tuple[bool, ...],
    attributes: FrozenAttributes,
    types: tuple[tuple[str, DType, tuple[int, ...]], ...],
) -> None:
    examples = {each: (dtype, shape) for each, dtype, shape in types}
    fixed = {(each, axis): size for each, _, shape in types for axis, size in enumerate(shape)}
    lower(one_node_graph(framework, name, present, attributes), Target("onnx", False), examples, fixed)
