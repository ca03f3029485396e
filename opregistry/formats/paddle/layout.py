"""Paddle's spellings of layouts and padding."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from opregistry.errors import Error
from opregistry.graph import Builder, Ints, Size, Value
from opregistry.recipes.pooling import same_padding

Layout = Literal["NCHW", "NHWC", "NCDHW", "NDHWC", "NCL", "NLC", "NCW", "NWC", "NC", "AnyLayout", "ANYLAYOUT"]
PaddingAlgorithm = Literal["EXPLICIT", "SAME", "VALID"]


def is_channels_last(layout: Layout) -> bool:
    return layout in ("NHWC", "NDHWC", "NLC", "NWC")


def channels_first(g: Builder, x: Value, layout: Layout) -> Value:
    return g.move_axis(x, -1, 1) if is_channels_last(layout) and x.rank > 2 else x


def in_layout(g: Builder, x: Value, layout: Layout) -> Value:
    return g.move_axis(x, 1, -1) if is_channels_last(layout) and x.rank > 2 else x


def per_axis(name: str, values: Ints, rank: int) -> Ints:
    """An attribute that has an entry for each spatial axis. A default of equal entries fits any rank."""
    if len(values) != rank and len(set(values)) != 1:
        raise Error(f"{name} must have {rank} entries, got {list(values)}")
    return values if len(values) == rank else values[:1] * rank


def padding(
    g: Builder, x: Value, paddings: Ints, algorithm: PaddingAlgorithm, kernel: Ints, strides: Ints
) -> tuple[Sequence[Size], Sequence[Size]]:
    """Before and after each spatial axis. Two entries for each axis are its before and after."""
    rank = len(kernel)
    if algorithm == "SAME":
        return same_padding(g, x, kernel, strides)
    if algorithm == "VALID":
        return (0,) * rank, (0,) * rank
    if len(paddings) == 2 * rank:
        return paddings[::2], paddings[1::2]
    return (per_axis("paddings", paddings, rank),) * 2
