"""One level of LoD: how many rows of a tensor belong to each image or sequence."""

from __future__ import annotations

from dataclasses import dataclass

from opregistry.errors import UnsupportedError
from opregistry.graph import Builder, DType, Value


@dataclass(eq=False, repr=False)
class _Batched(Value):
    lengths: Value | None = None


def with_lengths(x: Value, lengths: Value | None) -> Value:
    """`x`, with rows that come in runs of these lengths. It adds no node, and `x` itself is unchanged."""
    return _Batched(x.g, x.inner, x.dtype, x.dims, x.const, x.items, lengths)


def lengths_of(x: Value, given: Value | None = None) -> Value | None:
    """A 1-D tensor of int32 or int64: `given` (a RoisNum input) if there is one, or else the LoD of `x`."""
    return given if given is not None else x.lengths if isinstance(x, _Batched) else None


def required_lengths(g: Builder, x: Value) -> Value:
    """The LoD of `x` as int64."""
    if (lengths := lengths_of(x)) is None:
        raise UnsupportedError("its input has no LoD; paddle.fluid::lod_reset gives it one in a graph")
    return g.cast(lengths, DType.INT64)


def starts(g: Builder, lengths: Value) -> Value:
    return g.CumSum(lengths, g.const(0), exclusive=1)


def run_of_each_row(g: Builder, lengths: Value) -> Value:
    """For lengths [2, 0, 1], the int64 tensor [0, 0, 2]."""
    lengths = g.cast(lengths, DType.INT64)
    rows = g.Range(g.const(0), g.sum(lengths), 1)
    return g.sum(g.cast(g.unsqueeze(rows, [1]) >= g.CumSum(lengths, g.const(0)), DType.INT64), [1])
