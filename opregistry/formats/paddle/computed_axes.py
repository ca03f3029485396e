"""An axis that a model is fed, or computes from data. ONNX wants a constant, so each axis gets a branch."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from opregistry.catalog.lists import flat
from opregistry.errors import Error, UnsupportedError
from opregistry.graph import Builder, DType, Ints, Value, checks, control_flow

_MOST_BRANCHES = 128


def is_computed(operand: Value | list[Value]) -> bool:
    return any(each.items is None and each.inner.const_value is None for each in flat([operand]))


def for_each_axis(
    g: Builder, operand: Value | list[Value], rank: int, lower: Callable[[Ints], Sequence[Any]]
) -> list[Any]:
    """The results of `lower(axes)` for the axes that the operand holds when the model runs."""
    parts = [g.reshape(each, [math.prod(g.static_shape(each))]) for each in flat([operand])]
    given = g.vector(parts)
    count = g.static_size(given, 0)
    # An operator that adds an axis takes one more at each end.
    axes = range(-rank - 1, rank + 1)
    if len(axes) ** count > _MOST_BRANCHES:
        raise UnsupportedError(f"{count} axes of a tensor of rank {rank} must be constants")
    traces = _traces(g, list(itertools.product(axes, repeat=count)), lower)
    choices = list(traces)

    misses = g.sum(g.Abs(g.const(choices, DType.INT64) - given), [1])
    index = g.ArgMin(misses, keepdims=0)
    index = checks.require(g, index, g.Equal(g.min(misses), 0), "the axis does not fit its input")

    def among(first: int, stop: int) -> list[Value]:
        if stop - first == 1:
            return [each for each in flat(lower(choices[first])) if each is not None]
        middle = (first + stop) // 2
        return control_flow.branch(
            g, index < middle, partial(among, first, middle), partial(among, middle, stop)
        )

    results = iter(among(0, len(choices)))
    return [
        [next(results) for _ in each] if isinstance(each, list) else None if each is None else next(results)
        for each in traces[choices[0]]
    ]


def _traces(g: Builder, choices: list[Ints], lower: Callable[[Ints], Sequence[Any]]) -> dict[Ints, list[Any]]:
    """The results for each choice that fits. All must have one rank, which leaves out repeated axes."""
    traces, refusals = {}, []
    for choice in choices:
        try:
            traces[choice] = control_flow.traced(g, partial(lower, choice))
        except Error as error:
            refusals.append(error)
    if not traces:
        raise refusals[len(refusals) // 2]
    ranks = {
        choice: [each.rank for each in flat(results) if each is not None]
        for choice, results in traces.items()
    }
    return {choice: results for choice, results in traces.items() if ranks[choice] == min(ranks.values())}
