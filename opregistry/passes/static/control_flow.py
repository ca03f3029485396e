"""If computes both branches, and Loop all the rounds that it can make. The condition picks the result."""

from __future__ import annotations

import itertools
import math

from opregistry.errors import UnsupportedError
from opregistry.graph import Builder, DType, Value
from opregistry.graph.control_flow import truth
from opregistry.passes.editor import constant_of, made_by, operand
from opregistry.passes.static.padded import Padded, RuleTable, Step, choose, fitted, items_of, whole
from opregistry.passes.static.sizes import Size, compute, counted, either, span_of, union, value_of
from opregistry.passes.static.spans import describe_constant
from opregistry.recipes.ranking import MARKS_NOTHING

RULES = RuleTable()

# For one unrolled loop. Compilers take too long over more.
MOST_NODES = 60_000
# For a loop with no trip count, which may never come to an end that can be proved.
_MOST_NODES_UNCOUNTED = 10_000


def _picked(g: Builder, condition: Value, a: Padded, b: Padded) -> Padded:
    if condition.const is not None or a is b:
        return a if a is b or condition.const else b
    if a.value.rank != b.value.rank:
        is_first = a.value.rank < b.value.rank
        return _rows_or_none(g, condition, b, a) if is_first else _rows_or_none(g, ~condition, a, b)
    sizes = [either(g, condition, *pair) for pair in zip(a.sizes, b.sizes, strict=True)]
    value = choose(g, condition, fitted(g, a.value, sizes).value, fitted(g, b.value, sizes).value)
    return Padded(value, sizes, union([a.span, b.span]), max(a.most_nonzero, b.most_nonzero))


def _rows_or_none(g: Builder, placeholder_if: Value, rows: Padded, other: Padded) -> Padded:
    """A branch with nothing to give often leaves a constant of low rank, which becomes a count of 0."""
    if other.value.const is None or other.value.const.size > 1 or 0 not in rows.padded_axes:
        raise UnsupportedError("the rank of its result depends on the data")
    if _says_empty(placeholder_if, value_of(g, rows.sizes[0])):
        return rows
    return rows.with_size(rows.value, 0, either(g, placeholder_if, 0, rows.sizes[0]))


def _says_empty(condition: Value, count: Value) -> bool:
    """Whether it is `count == 0` or `count * c == 0`, so that the count needs no change."""
    test = made_by(condition.inner, "Equal")
    if test is None or constant_of(test.inputs[1]) != 0:
        return False
    scaled = made_by(operand(test, 0), "Mul")
    is_multiple = scaled is not None and bool(constant_of(scaled.inputs[1]))
    return operand(scaled if scaled and is_multiple else test, 0) is count.inner


def _condition(g: Builder, x: Padded) -> Value:
    return g.const(bool(x.span[0])) if x.span[0] == x.span[1] else truth(g, x.value)


@RULES.on("If")
def _branch(step: Step) -> list[Padded]:
    g, then, otherwise = step.g, step.setting("then_branch"), step.setting("else_branch")
    condition = g.const(False) if MARKS_NOTHING in step.node.outputs[0].meta else _condition(g, step[0])
    if condition.const is not None:
        return step.inline(then if condition.const else otherwise, [], step.is_speculative)
    pairs = zip(step.inline(then, [], True), step.inline(otherwise, [], True), strict=True)
    return [_picked(g, condition, a, b) for a, b in pairs]


@RULES.on("Loop")
def _loop(step: Step) -> list[Padded]:
    """Later rounds go on from the state of the one before, whether or not that counted."""
    g, first_node = step.g, len(step.g.nodes)
    trips: Size | None = None if step.optional(0) is None else items_of(g, step[0])[0]
    most = math.inf if trips is None else span_of(trips)[1]
    going = g.const(True) if step.optional(1) is None else _condition(g, step[1])
    state = results = [step[index] for index in range(2, len(step.inputs))]
    collected: list[list[Padded]] = []
    made: Size = 0
    for index in itertools.count():
        if index >= most or (going.const is not None and not going.const):
            break
        _check_length(len(g.nodes) - first_node, index, most)
        if trips is not None and index >= span_of(trips)[0]:
            going = going & (value_of(g, trips) > index)
        arguments = [describe_constant(whole(g.const(each))) for each in (index, True)]
        speculative = step.is_speculative or going.const is None
        again, *outputs = step.inline(step.setting("body"), [*arguments, *state], speculative)
        state = outputs[: len(state)]
        results = [_picked(g, going, new, old) for new, old in zip(state, results, strict=True)]
        collected.append(outputs[len(state) :])
        made = compute(g, "Add", made, counted(g.cast(going, DType.INT64), (going.const is not None, 1)))
        if step.optional(1) is not None:
            holds = _condition(g, again)
            going = going & holds if holds.const is None else going if holds.const else holds
    if not collected and len(results) < len(step.node.outputs):
        raise UnsupportedError("it makes no round, so what it collects has no shape")
    return [*results, *(_stacked(g, parts, made) for parts in zip(*collected, strict=True))]


def _check_length(nodes: int, rounds: int, most: float) -> None:
    if math.isinf(most) and nodes > _MOST_NODES_UNCOUNTED:
        raise UnsupportedError("its number of rounds depends on the data, and has no upper bound")
    if rounds > 1 and not math.isinf(most) and nodes / rounds * most > MOST_NODES:
        raise UnsupportedError(f"its {int(most):,} rounds would take more than {MOST_NODES:,} nodes")


def _stacked(g: Builder, parts: tuple[Padded, ...], count: Size) -> Padded:
    sizes = parts[0].sizes
    return Padded(g.stack([fitted(g, x.value, sizes).value for x in parts], 0), [count, *sizes])
