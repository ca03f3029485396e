"""LoD: how many rows of a tensor belong to each image or sequence.

The lengths are those of the last level. A level above it is the LoD of the lengths themselves.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from opregistry.catalog.lists import flat
from opregistry.errors import Error, UnsupportedError
from opregistry.graph import Builder, DType, Ints, Size, Value
from opregistry.recipes import segments


@dataclass(eq=False, repr=False)
class _Batched(Value):
    lengths: Value | None = None


def with_lengths(x: Value, lengths: Value | None) -> Value:
    """`x`, with rows that come in runs of these lengths. It adds no node, and `x` itself is unchanged."""
    return _Batched(x.g, x.inner, x.dtype, x.dims, x.const, x.items, lengths)


def lengths_of(x: Value, given: Value | None = None) -> Value | None:
    """A 1-D tensor of int32 or int64: `given` (a RoisNum input) if there is one, or else the LoD of `x`."""
    return given if given is not None else x.lengths if isinstance(x, _Batched) else None


def levels_of(x: Value) -> list[Value]:
    """The lengths of each level, from the last upwards."""
    return [] if (lengths := lengths_of(x)) is None else [lengths, *levels_of(lengths)]


def with_levels(x: Value, levels: Sequence[Value]) -> Value:
    return with_lengths(x, with_levels(levels[0], levels[1:]) if levels else None)


def with_checked_levels(g: Builder, x: Value, levels: Sequence[Value]) -> Value:
    """For lengths that come from outside the model: each level must add up to the rows below it."""
    if not levels:
        return with_lengths(x, None)
    if not x.rank or levels[0].rank != 1 or levels[0].is_float:
        raise Error(f"the lengths {levels[0]} cannot divide the rows of {x}")
    lengths = with_checked_levels(g, segments.covering(g, levels[0], g.size(x, 0)), levels[1:])
    return with_lengths(x, lengths)


def shared(source: Value, result: Value) -> Value:
    """For operators that keep the rows, where the builder cannot always tell that the two sizes are one."""
    sizes = [(each.dims or (None,))[0] for each in (source, result)]
    may_agree = sizes[0] == sizes[1] or all(isinstance(size, str) for size in sizes)
    lengths = lengths_of(source)
    return with_lengths(result, lengths) if lengths is not None and may_agree else result


def given_lengths(g: Builder, operands: dict[str, Any], lengths: Ints) -> dict[str, Any]:
    """From a direct call's attribute, which has as many lengths for each operand, in turn.

    In a list of tensors, they go to the first and to every other that has as many rows.
    """
    count, excess = divmod(len(lengths), len(operands))
    results = {}
    for index, (name, operand) in enumerate(operands.items()):
        own, tensors = lengths[index * count : (index + 1) * count], flat([operand])
        if excess or min(own) < 0 or sum(own) != g.static_size(tensors[0], 0):
            raise Error(
                f"the lengths {list(lengths)} do not add up to the rows of {' and then '.join(operands)}"
            )
        tensors = [with_lengths(x, g.vector(own)) if g.static_size(x, 0) == sum(own) else x for x in tensors]
        results[name] = tensors if isinstance(operand, list) else tensors[0]
    return results


def required_lengths(g: Builder, x: Value) -> Value:
    """The LoD of `x` as int64."""
    if (lengths := lengths_of(x)) is None:
        raise UnsupportedError(
            "its input has no LoD; in a direct call, give the lengths of its sequences as `lod`"
        )
    return with_lengths(g.cast(lengths, DType.INT64), lengths_of(lengths))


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


def runs(g: Builder, x: Value, firsts: Value, lengths: Value) -> Value:
    """For each of `firsts`, that many rows from there on."""
    run, place = segments.places(g, lengths)
    return with_lengths(g.Gather(x, g.Gather(firsts, run) + place), lengths)


def reversed_runs(g: Builder, x: Value, lengths: Value) -> Value:
    runs, places = segments.places(g, lengths)
    return g.Gather(x, g.Gather(starts(g, lengths) + lengths - 1, runs) - places)
