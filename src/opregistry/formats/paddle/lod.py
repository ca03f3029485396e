"""One level of LoD: how many rows of a tensor belong to each image or sequence."""

from __future__ import annotations

from dataclasses import dataclass

from opregistry.errors import Error, UnsupportedError
from opregistry.graph import Builder, DType, Ints, Size, Value


@dataclass(eq=False, repr=False)
class _Batched(Value):
    lengths: Value | None = None


def with_lengths(x: Value, lengths: Value | None) -> Value:
    """`x`, with rows that come in runs of these lengths. It adds no node, and `x` itself is unchanged."""
    return _Batched(x.g, x.inner, x.dtype, x.dims, x.const, x.items, lengths)


def lengths_of(x: Value, given: Value | None = None) -> Value | None:
    """A 1-D tensor of int32 or int64: `given` (a RoisNum input) if there is one, or else the LoD of `x`."""
    return given if given is not None else x.lengths if isinstance(x, _Batched) else None


def given_lengths(g: Builder, x: Value | list[Value], lengths: Ints) -> Value | list[Value]:
    """From a direct call's attribute. Each tensor of a list gets the same lengths."""
    if isinstance(x, list):
        return [with_lengths(each, g.vector(_checked(g, each, lengths))) for each in x]
    return with_lengths(x, g.vector(_checked(g, x, lengths)))


def _checked(g: Builder, x: Value, lengths: Ints) -> Ints:
    if min(lengths) < 0 or sum(lengths) != g.static_size(x, 0):
        raise Error(f"the lengths {list(lengths)} do not add up to the rows of {x}")
    return lengths


def required_lengths(g: Builder, x: Value) -> Value:
    """The LoD of `x` as int64."""
    if (lengths := lengths_of(x)) is None:
        raise UnsupportedError("its input has no LoD; in a direct call, give the lengths of its sequences as `lod`")
    return g.cast(lengths, DType.INT64)


def starts(g: Builder, lengths: Value) -> Value:
    return g.CumSum(lengths, g.const(0), exclusive=1)


def run_of_each_row(g: Builder, lengths: Value) -> Value:
    """For lengths [2, 0, 1], the int64 tensor [0, 0, 2]."""
    lengths = g.cast(lengths, DType.INT64)
    rows = g.Range(g.const(0), g.sum(lengths), 1)
    return g.sum(g.cast(g.unsqueeze(rows, [1]) >= g.CumSum(lengths, g.const(0)), DType.INT64), [1])


def place_in_run(g: Builder, lengths: Value) -> Value:
    """For lengths [2, 0, 1], the tensor [0, 1, 0]."""
    return g.Range(g.const(0), g.sum(lengths), 1) - g.Gather(starts(g, lengths), run_of_each_row(g, lengths))


def padded(g: Builder, x: Value, lengths: Value, fill: Value | float = 0, width: Size | None = None) -> Value:
    """The rows of `x` as (runs, width, ...). The width defaults to the longest run's."""
    steps = g.Range(g.const(0), g.max(lengths) if width is None else width, 1)
    rows = g.unsqueeze(starts(g, lengths), [1]) + steps
    filler = g.Expand(g.cast(fill, x.dtype), g.vector([1, *g.sizes(x)[1:]]))
    return g.Gather(g.concat([x, filler], 0), g.Where(steps < g.unsqueeze(lengths, [1]), rows, -1))


def unpadded(g: Builder, x: Value, lengths: Value) -> Value:
    """The reverse of `padded`."""
    rows = g.GatherND(x, g.stack([run_of_each_row(g, lengths), place_in_run(g, lengths)], 1))
    return with_lengths(rows, lengths)


def reversed_runs(g: Builder, x: Value, lengths: Value) -> Value:
    last_rows = g.Gather(g.CumSum(lengths, g.const(0)) - 1, run_of_each_row(g, lengths))
    return g.Gather(x, last_rows - place_in_run(g, lengths))
