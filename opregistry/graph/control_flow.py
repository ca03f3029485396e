"""If and Loop, written as Python functions. A body may read any value made before it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import onnx_ir as ir

from opregistry.errors import UnsupportedError
from opregistry.graph.builder import Builder
from opregistry.graph.value import Dim, DType, Size, Value
from opregistry.io import limits

Dims = tuple[Dim, ...] | None


def truth(g: Builder, condition: Any) -> Value:
    """A tensor of one element as a 0-d bool."""
    return g.reshape(g.cast(condition, DType.BOOL), [])


def branch(
    g: Builder,
    condition: Value,
    then: Callable[[], Sequence[Value]],
    otherwise: Callable[[], Sequence[Value]],
) -> list[Value]:
    """The results of `then()` or of `otherwise()`. Only one runs, and a constant condition leaves no If."""
    condition = truth(g, condition)
    if condition.const is not None:
        return list(then() if condition.const else otherwise())
    (then_graph, firsts), (else_graph, seconds) = g.subgraph(then), g.subgraph(otherwise)
    if [value.dtype for value in firsts] != [value.dtype for value in seconds]:
        raise UnsupportedError(f"one branch gives {firsts}, and the other {seconds}")
    types = [(a.dtype, _common(g, a.dims, b.dims)) for a, b in zip(firsts, seconds, strict=True)]
    bodies = [ir.AttrGraph("then_branch", then_graph), ir.AttrGraph("else_branch", else_graph)]
    return g.node("", "If", [condition], bodies, types) if types else []


def loop(
    g: Builder,
    body: Callable[..., Sequence[Any]],
    initial: Sequence[Value],
    *,
    count: Size | None = None,
    condition: Value | None = None,
) -> list[Value]:
    """Runs `body(step, *carried)` at most `count` times, and while the condition holds.

    The body returns the next condition (only if `condition` is given), the next carried values, and then
    any values to collect. The results are the last carried values, then the collected ones, stacked.
    A carried value may change its sizes, but not its rank. The body is traced until those sizes settle.
    """
    carried = [value.dims for value in initial]

    def step(index: Value, going: Value, *values: Value) -> list[Value]:
        g.loop_depth += 1
        try:
            limits.check_nesting(g.loop_depth, limits.MOST_NESTED_LOOPS, "loops")
            results = list(body(index, *values))
        finally:
            g.loop_depth -= 1
        return [going if condition is None else truth(g, results.pop(0)), *results]

    varying: set[Dim] = set()
    while True:
        types = [(value.dtype, dims) for value, dims in zip(initial, carried, strict=True)]
        graph, (_, *results) = g.subgraph(step, [(DType.INT64, ()), (DType.BOOL, ()), *types])
        for before, after in zip(initial, results, strict=False):
            if before.dtype != after.dtype or before.rank != after.rank:
                raise UnsupportedError(f"a loop variable changes from {before} to {after}")
        settled = [_common(g, dims, new.dims, varying) for dims, new in zip(carried, results, strict=False)]
        if settled == carried:
            break
        carried = settled
        _discard(graph)

    trips = None if count is None else g.cast(count, DType.INT64)
    steps = trips.items[0] if trips is not None and trips.items and condition is None else g.symbols.derived()
    final = [(value.dtype, _renamed(g, dims, varying)) for value, dims in zip(initial, carried, strict=True)]
    collected = [(value.dtype, (steps, *value.shape)) for value in results[len(initial) :]]
    inputs = [trips, truth(g, True if condition is None else condition), *initial]
    return g.node("", "Loop", inputs, [ir.AttrGraph("body", graph)], [*final, *collected])


def traced(g: Builder, path: Callable[[], Sequence[Any]]) -> list[Any]:
    """What a path would give, for its types alone. Its nodes are dropped."""
    results: list[Any] = []

    def record() -> list[Value]:
        results.extend(path())
        return []

    _discard(g.subgraph(record)[0])
    return results


def _discard(graph: ir.Graph) -> None:
    """Its nodes would otherwise count as users of outer values, and keep those alive."""
    for node in graph.all_nodes():
        for index in range(len(node.inputs)):
            node.replace_input_with(index, None)


def _common(g: Builder, first: Dims, second: Dims, varying: set[Dim] | None = None) -> Dims:
    """The sizes that two values share. The others get new names, which are added to `varying`."""
    if first is None or second is None or len(first) != len(second):
        return None
    varying = set() if varying is None else varying
    dims = tuple(
        a if a == b or a in varying else g.symbols.derived() for a, b in zip(first, second, strict=True)
    )
    varying.update(set(dims) - set(first))
    return dims


def _renamed(g: Builder, dims: Dims, varying: set[Dim]) -> Dims:
    return None if dims is None else tuple(g.symbols.derived() if dim in varying else dim for dim in dims)
