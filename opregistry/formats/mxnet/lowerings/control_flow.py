"""Loops, branches, and subgraphs that are run in place."""

from __future__ import annotations

from collections.abc import Sequence

from opregistry.errors import Error
from opregistry.formats.mxnet.framework import mxnet
from opregistry.graph import Builder, DType, Ints, Value, checks, control_flow
from opregistry.graph.legacy import Body

_COUNTS = ["num_args", "num_outputs"]


def _run(body: Body, inputs: Sequence[Value]) -> list[Value]:
    if len(inputs) != len(body.graph.inputs):
        raise Error(f"a subgraph takes {len(body.graph.inputs)} inputs, and is given {len(inputs)}")
    return body(*inputs)


def _chosen(values: Sequence[Value], places: Ints) -> list[Value]:
    if not all(0 <= place < len(values) for place in places):
        raise Error(f"the locations {places} do not fit {len(values)} inputs")
    return [values[place] for place in places]


@mxnet.op("_foreach", onnx="Loop", torch="a for loop", ignore=_COUNTS)
def foreach(
    g: Builder,
    *data: Value,
    fn: Body,
    num_out_data: int,
    in_data_locs: Ints,
    in_state_locs: Ints = (),
    remain_locs: Ints = (),
) -> list[Value]:
    """The inputs are sequences, states and the rest. The outputs are stacked results, then the states."""
    places = (*in_data_locs, *in_state_locs, *remain_locs)
    if not in_data_locs or sorted(places) != list(range(len(data))):
        raise Error(f"the locations {places} do not fit {len(data)} inputs")
    first, count = len(in_data_locs), len(in_state_locs)

    def step(index: Value, *states: Value) -> list[Value]:
        slices = [g.Gather(each, index if each.rank > 1 else [index]) for each in data[:first]]
        placed = dict(zip(places, [*slices, *states, *data[first + count :]], strict=True))
        results = _run(fn, [placed[place] for place in sorted(placed)])
        return _states_first(results, num_out_data, count)

    results = control_flow.loop(g, step, data[first : first + count], count=g.size(data[0], 0))
    return [*results[count:], *results[:count]]


def _states_first(results: list[Value], collected: int, states: int) -> list[Value]:
    if collected < 0 or len(results) != collected + states:
        raise Error(f"the body gives {len(results)} outputs, for {collected} results and {states} states")
    return [*results[collected:], *results[:collected]]


@mxnet.op("_while_loop", onnx="Loop", torch="a while loop", ignore=_COUNTS)
def while_loop(
    g: Builder,
    *data: Value,
    cond: Body,
    func: Body,
    num_out_data: int,
    max_iterations: int,
    cond_input_locs: Ints,
    func_input_locs: Ints,
    func_var_locs: Ints,
) -> list[Value]:
    """Stacked results have max_iterations rows. Those of steps not taken, undefined in MXNet, are 0."""
    initial = _chosen(_chosen(data, func_input_locs), func_var_locs)

    def inputs_with(states: Sequence[Value]) -> list[Value]:
        current = {func_input_locs[place]: state for place, state in zip(func_var_locs, states, strict=True)}
        return [current.get(index, each) for index, each in enumerate(data)]

    def holds(states: Sequence[Value]) -> Value:
        return _run(cond, _chosen(inputs_with(states), cond_input_locs))[0]

    def body(states: Sequence[Value]) -> list[Value]:
        return _states_first(
            _run(func, _chosen(inputs_with(states), func_input_locs)), num_out_data, len(states)
        )

    def step(index: Value, *states: Value) -> list[Value]:
        results = body(states)
        return [holds(results[: len(states)]), *results]

    def padded(rows: Value, model: Value) -> Value:
        # A loop that never ran cannot tell the sizes of its rows.
        taken = g.Reshape(rows, g.vector([g.size(rows, 0), *g.sizes(model)]), allowzero=1)
        return g.concat(
            [taken, g.full([max_iterations - g.size(rows, 0), *g.sizes(model)], 0, rows.dtype)], 0
        )

    count = len(initial)
    results = control_flow.loop(g, step, initial, count=max_iterations, condition=holds(initial))
    models = body(initial)[count:] if num_out_data else []
    return [*map(padded, results[count:], models), *results[:count]]


@mxnet.op("_cond", onnx="If", torch="an if statement", ignore=_COUNTS)
def conditional(
    g: Builder,
    *data: Value,
    cond: Body,
    then_branch: Body,
    else_branch: Body,
    cond_input_locs: Ints,
    then_input_locs: Ints,
    else_input_locs: Ints,
) -> list[Value]:
    return control_flow.branch(
        g,
        g.cast(_run(cond, _chosen(data, cond_input_locs))[0], DType.BOOL),
        lambda: _run(then_branch, _chosen(data, then_input_locs)),
        lambda: _run(else_branch, _chosen(data, else_input_locs)),
    )


@mxnet.op(
    "_CachedOp",
    "_CachedOpThreadSafe",
    onnx="the subgraph's own nodes",
    torch="torch.nn.Module",
    ignore=["static_alloc", "static_shape", "inline_limit", "data_indices", "param_indices", "is_dynamic"],
)
def cached(g: Builder, *data: Value, fn: Body) -> list[Value]:
    return _run(fn, data)


@mxnet.op("_npx_constraint_check", onnx="Reshape", torch="torch._assert")
def constraint_check(g: Builder, input_: Value, *, msg: str = "Constraint violated.") -> Value:
    """True if every element is. Otherwise the run fails with msg."""
    return checks.require(g, g.const(1, input_.dtype), input_, msg)
