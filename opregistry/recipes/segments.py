"""Rows that come in groups: as consecutive runs of given lengths, or with a group's index for each row."""

from __future__ import annotations

from typing import Any

from opregistry.graph import Builder, DType, Size, Value, checks

# The key of checked lengths' `meta` that holds their sum, as a size that does not depend on their contents.
_ROWS = "opregistry.rows"


def natural(g: Builder, lengths: Value) -> Value:
    """The lengths, of which none may be negative."""
    return checks.require(g, lengths, lengths >= 0, "a length is negative")


def covering(g: Builder, lengths: Value, rows: Size) -> Value:
    """A vector of lengths, which must divide exactly so many rows among them."""
    wide = g.cast(lengths, DType.INT64)
    # The leading 0 is for onnxruntime's CUDA provider, which cannot sum nothing.
    holds = g.vector([wide > -1, g.Equal(g.sum(g.vector([0, wide]), keepdims=True), rows)], DType.BOOL)
    checked = checks.require(
        g, lengths, holds, "the lengths must not be negative, and must add up to the rows"
    )
    if checked is not lengths:
        checked.inner.meta[_ROWS] = rows
    return checked


def starts(g: Builder, lengths: Value) -> Value:
    """The first row of each run."""
    lengths = g.cast(lengths, DType.INT64)
    return g.CumSum(lengths, 0) - lengths


def ids(g: Builder, lengths: Value) -> Value:
    """The run that each row belongs to."""
    rows, lengths = lengths.inner.meta.get(_ROWS), g.cast(lengths, DType.INT64)
    ended = sizes(g, g.CumSum(lengths, 0), (g.sum(lengths) if rows is None else rows) + 1)
    return g.slice(g.CumSum(ended, 0), 0, 0, -1)


def places(g: Builder, lengths: Value) -> tuple[Value, Value]:
    """Each row's run, and its position in that run."""
    runs = ids(g, lengths)
    return runs, g.Range(g.const(0), g.size(runs, 0), 1) - g.Gather(starts(g, lengths), runs)


def sums(g: Builder, x: Value, groups: Value, count: Size) -> Value:
    """Row i is the sum of the rows of x whose group is i."""
    rows, *rest = g.sizes(x)
    # ScatterND would need no expanded index, but onnxruntime's threads race where an index repeats.
    index = g.Expand(g.reshape(g.cast(groups, DType.INT64), [rows] + [1] * len(rest)), g.Shape(x))
    return g.ScatterElements(g.full([count, *rest], 0, x.dtype), index, x, axis=0, reduction="add")


def sizes(g: Builder, groups: Value, count: Size) -> Value:
    """How many rows each group has."""
    return sums(g, g.full_like(groups, 1, DType.INT64), groups, count)


def pack(
    g: Builder, x: Value, lengths: Value, fill: Any = 0, width: Size | None = None
) -> tuple[Value, Value]:
    """The runs side by side, as (runs, width, ...), and which places hold a row.

    The width defaults to the longest run. Longer runs are cut.
    """
    lengths = g.cast(lengths, DType.INT64)
    steps = g.Range(g.const(0), largest(g, lengths, 0) if width is None else width, 1)
    present = steps < g.unsqueeze(lengths, [1])
    return rows_or_fill(g, x, g.unsqueeze(starts(g, lengths), [1]) + steps, present, fill), present


def rows_or_fill(g: Builder, x: Value, rows: Value, present: Value, fill: Any = 0) -> Value:
    """x[rows] where `present`, and `fill` elsewhere."""
    count, *rest = g.sizes(x)
    extended = g.concat([x, g.full([1, *rest], fill, x.dtype)], 0)
    return g.Gather(extended, g.Where(present, rows, count))


def unpack(g: Builder, packed: Value, lengths: Value) -> Value:
    """The inverse of `pack`."""
    runs, positions = places(g, lengths)
    count, width, *rest = g.sizes(packed)
    return g.Gather(g.reshape(packed, [count * width, *rest]), runs * width + positions)


def largest(g: Builder, integers: Value, least: int) -> Value:
    """The maximum of a vector that may be empty."""
    return g.max(g.concat([g.cast(integers, DType.INT64), g.const([least])], 0))


def true_positions(g: Builder, mask: Value) -> Value:
    """Of a vector."""
    return g.squeeze(g.NonZero(mask), [0])
