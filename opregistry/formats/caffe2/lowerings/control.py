"""Operators that run other nets. The reader turns each such net into a body with inputs and outputs."""

from __future__ import annotations

from opregistry.errors import UnsupportedError
from opregistry.formats.caffe2.framework import caffe2
from opregistry.formats.caffe2.lowerings.common import counting, int32, scalar
from opregistry.formats.caffe2.lowerings.shapes import merge_dim
from opregistry.graph import Builder, Ints, Size, Value, control_flow
from opregistry.graph.legacy import Body


@caffe2.op("If", onnx="If", torch="if")
def if_(g: Builder, condition: Value, *, then_net: Body, else_net: Body) -> list[Value]:
    """The branches read and write the outer blobs freely."""
    return control_flow.branch(g, condition, then_net, else_net)


@caffe2.op("While", onnx="Loop", torch="while")
def while_(g: Builder, condition: Value, *blobs: Value, loop_net: Body) -> list[Value]:
    """cond_net runs before each test of the condition."""
    return control_flow.loop(g, lambda step, *carried: loop_net(*carried), blobs, condition=condition)


@caffe2.op("ONNXWhile", onnx="Loop", torch="while", ignore=["save_scopes", "disable_scopes"])
def onnx_while(
    g: Builder,
    max_trip_count: Value,
    first_iter_condition: Value,
    *initial: Value,
    body: Body,
    has_trip_count: bool = False,
    has_cond: bool = False,
) -> list[Value]:
    """What the steps collect is joined along its first axis, where ONNX's Loop adds an axis."""
    if not (has_trip_count or has_cond):
        raise UnsupportedError("with neither has_trip_count nor has_cond it never ends")

    def step(index: Value, *carried: Value) -> list[Value]:
        going, *results = body(index, g.cast([True], first_iter_condition.dtype), *carried)
        return [going, *results] if has_cond else results

    count = scalar(g, max_trip_count) if has_trip_count else None
    condition = first_iter_condition if has_cond else None
    results = control_flow.loop(g, step, initial, count=count, condition=condition)
    joined = [merge_dim(g, each) if each.rank > 1 else each for each in results[len(initial) :]]
    return [*results[: len(initial)], *joined]


def _first_state(g: Builder, given: Value, length: int, batch: Size) -> Value:
    if (g.static_size(given, 0) if given.rank == 3 else 1) != length:
        raise UnsupportedError(
            f"the initial state {given} must have the {length} steps before the one written"
        )
    return g.Expand(given, [length, batch, g.size(given, -1)])


@caffe2.op("RecurrentNetwork", onnx="Scan", torch="for")
def recurrent_network(
    g: Builder,
    first_input: Value,
    *sequences_and_states: Value,
    step_net: Body,
    state_lengths: Ints,
    sequence_offsets: Ints,
    sequence_windows: Ints,
    alias_state: Ints,
    alias_offset: Ints,
) -> list[Value]:
    """Runs step_net on each step of its inputs. It reads a state's last steps, and writes the next."""
    count = len(sequence_offsets)
    sequences = list(zip(sequences_and_states[:count], sequence_offsets, sequence_windows, strict=True))
    initial = zip(sequences_and_states[count:], state_lengths, strict=True)
    firsts = [_first_state(g, given, length, g.size(first_input, 1)) for given, length in initial]

    def moved_on(state: Value, new: Value) -> Value:
        if state.shape[0] in (0, 1):
            return new if state.shape[0] else state
        return g.concat([g.slice(state, 0, 1), new], 0)

    def step(index: Value, *states: Value) -> list[Value]:
        at = g.unsqueeze(index, [0])
        views = [
            g.Gather(each, at if (offset, window) == (0, 1) else at + offset + counting(g, window))
            for each, offset, window in sequences
        ]
        results = zip(step_net(int32(g, at), *views, *states), states, strict=True)
        written = [g.reshape(new, [1, *g.sizes(old)[1:]]) for new, old in results]
        return [*map(moved_on, states, written), *(g.squeeze(each, [0]) for each in written)]

    results = control_flow.loop(g, step, firsts, count=g.size(first_input, 0))
    lasts, histories = results[: len(firsts)], results[len(firsts) :]

    def aliased(state: int, offset: int) -> Value:
        if abs(offset) == state_lengths[state]:
            return (lasts if offset < 0 else histories)[state]
        return g.slice(g.concat([firsts[state], histories[state]], 0), 0, offset)

    return [aliased(*each) for each in zip(alias_state, alias_offset, strict=True)]
