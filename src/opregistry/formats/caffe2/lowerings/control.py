"""Operators that run other nets. The reader turns each such net into a body with inputs and outputs."""

from __future__ import annotations

from opregistry.errors import UnsupportedError
from opregistry.formats.caffe2.framework import caffe2
from opregistry.formats.caffe2.lowerings.common import int32, scalar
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
    if not (has_trip_count or has_cond):
        raise UnsupportedError("with neither has_trip_count nor has_cond it never ends")

    def step(index: Value, *carried: Value) -> list[Value]:
        going, *results = body(index, g.cast([True], first_iter_condition.dtype), *carried)
        return [going, *results] if has_cond else results

    count = scalar(g, max_trip_count) if has_trip_count else None
    return control_flow.loop(
        g, step, initial, count=count, condition=first_iter_condition if has_cond else None
    )


def _first_state(g: Builder, given: Value, batch: Size) -> Value:
    if given.rank == 3 and g.static_size(given, 0) != 1:
        raise UnsupportedError(f"an initial state of several steps, {given}, is not supported")
    return g.Expand(given, [1, batch, g.size(given, -1)])


@caffe2.op("RecurrentNetwork", onnx="Scan", torch="for")
def recurrent_network(
    g: Builder,
    first_input: Value,
    *sequences_and_states: Value,
    step_net: Body,
    state_count: int,
    alias_state: Ints,
    alias_offset: Ints,
) -> list[Value]:
    """Runs step_net on each step of its inputs. Links that span several steps are not supported."""
    sequence_count = len(sequences_and_states) - state_count
    sequences = sequences_and_states[:sequence_count]
    firsts = [_first_state(g, each, g.size(first_input, 1)) for each in sequences_and_states[sequence_count:]]

    def step(index: Value, *states: Value) -> list[Value]:
        at = g.unsqueeze(index, [0])
        results = step_net(int32(g, at), *(g.Gather(each, at) for each in sequences), *states)
        following = [g.reshape(new, g.Shape(old)) for new, old in zip(results, states, strict=True)]
        return [*following, *(g.squeeze(each, [0]) for each in following)]

    results = control_flow.loop(g, step, firsts, count=g.size(first_input, 0))
    lasts, histories = results[:state_count], results[state_count:]

    def aliased(state: int, offset: int) -> Value:
        if offset in (-1, 1):
            return (lasts if offset == -1 else histories)[state]
        return g.slice(g.concat([firsts[state], histories[state]], 0), 0, offset)

    return [aliased(*each) for each in zip(alias_state, alias_offset, strict=True)]
