"""Operands that are lists of tensors travel flat, with the length of each list beside them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

# For each operand, the length of its list, or None for a lone tensor.
Lengths = tuple[int | None, ...]

# The attribute under which a direct call hands its `Lengths` to the one-node graph.
LENGTHS = "opregistry.list_lengths"


def flat(operands: Iterable[Any]) -> list[Any]:
    return [item for each in operands for item in (each if isinstance(each, list) else [each])]


def lengths_of(operands: Iterable[Any]) -> Lengths:
    return tuple(len(each) if isinstance(each, list) else None for each in operands)


def grouped(items: Sequence[Any], lengths: Lengths) -> list[Any]:
    """The reverse of `flat`. Items past the last length stay alone."""
    rest = iter(items)
    return [
        *(next(rest, None) if length is None else list(islice(rest, length)) for length in lengths),
        *rest,
    ]
