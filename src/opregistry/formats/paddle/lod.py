"""One level of LoD: how many rows of a tensor belong to each image or sequence."""

from __future__ import annotations

from dataclasses import dataclass

from opregistry.errors import Error, UnsupportedError
from opregistry.graph import Builder, DType, Ints, Size, Value
from opregistry.graph.recipes import segments


@dataclass(eq=False, repr=False)
class _Batched(Value):
    lengths: Value | None = None


def with_lengths(x: Value, lengths: Value | None) -> Value:
    """`x`, with rows that come in runs of these lengths. It adds no node, and `x` itself is unchanged."""
    return _Batched(x.g, x.inner, x.dtype, x.dims, x.const, x.items, lengths)


def lengths_of(x: Value, given: Value | None = None) -> Value | None:
    """A 1-D tensor of int32 or int64: `given` (a RoisNum input) if there is one, or else the LoD of `x`."""
    return given if given is not None else x.lengths if isinstance(x, _Batched) else None


def shared(source: Value, result: Value) -> Value:
    """For operators that keep the rows, where the builder cannot always tell that the two sizes are one."""
    sizes = [(each.dims or (None,))[0] for each in (source, result)]
    may_agree = sizes[0] == sizes[1] or all(isinstance(size, str) for size in sizes)
    lengths = lengths_of(source)
    return with_lengths(result, lengths) if lengths is not None and may_agree else result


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
        raise UnsupportedError(
            "its input has no LoD; in a direct call, give the lengths of its sequences as `lod`"
        )
    return g.cast(lengths, DType.INT64)


def run_of_each_row(g: Builder, lengths: Value) -> Value:
    """For lengths [2, 0, 1], the int64 tensor [0, 0, 2]."""
    return segments.ids(g, lengths)


def place_in_run(g: Builder, lengths: Value) -> Value:
    """For lengths [2, 0, 1], the tensor [0, 1, 0]."""
    return segments.places(g, lengths)[1]


def starts(g: Builder, lengths: Value) -> Value:
    return segments.starts(g, lengths)


def padded(g: Builder, x: Value, lengths: Value, fill: Value | float = 0, width: Size | None = None) -> Value:
    """The rows of `x` as (runs, width, ...). The width defaults to the longest run's."""
    return segments.pack(g, x, lengths, fill, width)[0]


def unpadded(g: Builder, x: Value, lengths: Value) -> Value:
    return with_lengths(segments.unpack(g, x, lengths), lengths)


def reversed_runs(g: Builder, x: Value, lengths: Value) -> Value:
    runs, places = segments.places(g, lengths)
    return g.Gather(x, g.Gather(starts(g, lengths) + lengths - 1, runs) - places)
