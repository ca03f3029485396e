"""Slices, gathers and scatters."""

from __future__ import annotations

from typing import Any

import onnx_ir as ir

from opregistry.backends.torch.generator.operand import Operand
from opregistry.backends.torch.generator.scope import Scope, emits
from opregistry.backends.torch.generator.text import (
    Quoted,
    call,
    unless,
)
from opregistry.errors import UnsupportedError

# Exporters write any of several large numbers for "to the end".
_FAR = 2**31 - 1


def _subscript(x: Any, entries: dict[int, str]) -> str:
    """`entries` by axis. Axes count either all from the front or all from the back."""
    if not entries:
        return f"{x}"
    axes = range(max(entries) + 1) if min(entries) >= 0 else range(min(entries), 0)
    return f"{x}[{'..., ' * (min(entries) < 0)}{', '.join(entries.get(axis, ':') for axis in axes)}]"


def _short_axis(x: Operand, axis: int) -> int:
    return -1 if x.dims is not None and x.rank > 2 and axis == x.rank - 1 else axis


def _reads_an_input(value: ir.Value) -> bool:
    pending, seen = [value], {value}
    while pending:
        if (value := pending.pop()).is_graph_input():
            return True
        node = value.producer()
        fresh = {each for each in node.inputs if each is not None} - seen if node else set()
        seen |= fresh
        pending += fresh
    return False


@emits("Slice")
def slice_(
    s: Scope,
    x: Operand,
    starts: Operand,
    ends: Operand,
    axes: Operand | None = None,
    steps: Operand | None = None,
) -> str:
    count = len(starts.items())
    dims = list(range(count)) if axes is None else axes.items()
    strides = [1] * count if steps is None else steps.items()
    result, entries = f"{x}", {}
    for start, end, axis, step in zip(starts.items(), ends.items(), dims, strides, strict=True):
        to_the_end = isinstance(end, int) and end >= _FAR
        if step == -1 and start == -1 and isinstance(end, int) and end <= -_FAR:
            result = call(f"{result}.flip", axis)
        elif (
            isinstance(axis, str)
            or isinstance(step, str)
            or step < 0
            or (axis < 0 and x.dims is None)
            # torch.fx cannot follow a computed bound into the subscript of a buffer.
            or (str in (type(start), type(end)) and not _reads_an_input(x.value))
        ):
            result = s.let(call("slice_along", result, axis, start, end, step))
        elif (start, to_the_end, step) != (0, True, 1):
            start, end = (max(each, -_FAR) if isinstance(each, int) else each for each in (start, end))
            entry = f"{start or ''}:{'' if to_the_end else end}" + (f":{step}" if step != 1 else "")
            entries[axis + x.rank if axis < 0 else axis] = entry
    if len(entries) == 1:
        entries = {_short_axis(x, axis): entry for axis, entry in entries.items()}
    return _subscript(result, entries)


@emits("Gather")
def gather(s: Scope, x: Operand, indices: Operand, *, axis: int = 0) -> str:
    if indices.dims == () and indices.numbers is None:
        # As a subscript it would be read back from the device.
        return f"{_subscript(x, {axis: f'{indices}[None]'})}.squeeze({axis})"
    return _subscript(x, {_short_axis(x, axis): f"{indices.scalar() if indices.dims == () else indices}"})


@emits("GatherElements")
def gather_elements(s: Scope, x: Operand, indices: Operand, *, axis: int = 0) -> str:
    return call(f"{x}.gather", axis, _positions(s, x, indices, axis))


def _positions(s: Scope, x: Operand, indices: Operand, axis: int) -> str:
    """torch's gather and scatter take no negative index."""
    maker = indices.value.producer()
    if maker is not None and maker.op_type in ("TopK", "ArgMax", "ArgMin"):
        return f"{indices}"
    return s.let(call("from_front", indices, x.size(axis)))


@emits("GatherND")
def gather_nd(s: Scope, x: Operand, indices: Operand, *, batch_dims: int = 0) -> str:
    return call("gather_nd", x, indices, batch_dims=unless(0, batch_dims))


@emits("ScatterElements")
def scatter_elements(
    s: Scope, x: Operand, indices: Operand, updates: Operand, *, axis: int = 0, reduction: str = "none"
) -> str:
    positions = _positions(s, x, indices, axis)
    return call("scatter", x, axis, positions, updates, reduce=_reduce(reduction))


@emits("ScatterND")
def scatter_nd(s: Scope, x: Operand, indices: Operand, updates: Operand, *, reduction: str = "none") -> str:
    return call("scatter_nd", x, indices, updates, reduce=_reduce(reduction))


def _reduce(reduction: str) -> Quoted | None:
    names = {"add": "sum", "mul": "prod", "max": "amax", "min": "amin"}
    if reduction != "none" and reduction not in names:
        raise UnsupportedError(f"the reduction {reduction!r} is not known")
    return None if reduction == "none" else Quoted(names[reduction])


@emits("NonZero")
def non_zero(s: Scope, x: Operand) -> str:
    return f"{x}.nonzero().T"


@emits("Compress")
def compress(s: Scope, x: Operand, condition: Operand, *, axis: int | None = None) -> str:
    return f"{x}{'.flatten()' * (axis is None)}.index_select({axis or 0}, {condition}.nonzero()[:, 0])"


@emits("OneHot")
def one_hot(s: Scope, indices: Operand, depth: Operand, values: Operand, *, axis: int = -1) -> str:
    count = depth.scalar()
    hot = s.let(call("is_class", indices, f"int({count})" if depth.is_float else count, axis))
    if values.fixed() == [0, 1]:
        return f"{hot}.to({s.dtype(values.dtype)})"
    return f"torch.where({hot}, {values}[1], {values}[0])"


@emits("ReverseSequence")
def reverse_sequence(
    s: Scope, x: Operand, lengths: Operand, *, batch_axis: int = 1, time_axis: int = 0
) -> str:
    if time_axis == 0:
        return call("reverse_sequences", x, lengths)
    return f"reverse_sequences({x}.transpose(0, 1), {lengths}).transpose(0, 1)"
