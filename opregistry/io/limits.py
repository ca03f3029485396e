"""The most that a model may ask for. Each limit lies above what real models bring: see docs/limits.md."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence

from opregistry.errors import Error

# Subgraphs inside subgraphs, and functions that call functions.
MOST_NESTING = 32
# A loop's body is converted more than once, so the work grows exponentially with these.
MOST_NESTED_LOOPS = 8
# In a file, and in what it is lowered to.
MOST_NODES = 1 << 20
# The outputs of one node, and the steps or layers that it is unrolled into.
MOST_PARTS = 1 << 16
MOST_AXES = 32
# Of a tensor that a graph computes. Weights and inputs, which exist already, may be larger.
MOST_ELEMENTS = 1 << 32
# Of an array that is filled in while a model is read or lowered.
MOST_FILLED_ELEMENTS = 1 << 29
# In a pickle, where what is shared counts each time that it is used.
MOST_PICKLED_OBJECTS = 1 << 24
MOST_PICKLE_NESTING = 100
MOST_ARCHIVE_MEMBERS = 1 << 16
# An archive may unpack to this many bytes, and to this many times its own size on top.
FREELY_UNPACKED_BYTES = 1 << 27
MOST_COMPRESSION = 100


class LimitError(Error):
    """Whoever catches it adds the file or the node that asks for too much."""


def check_count(count: float, most: int, things: str) -> None:
    if count > most:
        raise LimitError(f"it is too large: it asks for {count:,.0f} {things}, and the limit is {most:,}")


def check_nodes(count: int) -> None:
    check_count(count, MOST_NODES, "nodes")


def check_parts(count: int, things: str) -> None:
    check_count(count, MOST_PARTS, things)


def steps(*bounds: int) -> range:
    """`range`, for a count that comes from a model and that a lowering spells out."""
    counted = range(*bounds)
    check_parts((counted.stop - counted.start) // counted.step, "steps")
    return counted


def taps(kernel: Sequence[int]) -> list[tuple[int, ...]]:
    """Each place in a window, last axis fastest."""
    check_parts(math.prod(max(side, 1) for side in kernel), "steps")
    return list(itertools.product(*map(range, kernel)))


def check_elements(count: float) -> None:
    check_count(count, MOST_ELEMENTS, "elements in one tensor")


def check_nesting(depth: int, most: int = MOST_NESTING, things: str = "subgraphs") -> None:
    if depth > most:
        raise LimitError(f"its {things} nest too deeply: the limit is {most} levels")


def check_filled(*sizes: float) -> None:
    """Call it before making an array whose sizes come from attributes."""
    check_count(elements(sizes), MOST_FILLED_ELEMENTS, "elements in a constant")


def elements(sizes: Iterable[object]) -> float:
    """A size that is not known counts as 1."""
    return math.prod(float(size) for size in sizes if isinstance(size, int | float))
