"""Finds the places where a graph forks and joins again, and the copies of such a place."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import count

from opregistry.backends.torch.nesting.flow import ADD, AMBIENT, CALL, MULTIPLY, Flow, Step

_LARGEST_REGION = 120
_MOST_TRIES = 3000


@dataclass(eq=False)
class Template:
    # In the order that they run. The last gives the one result.
    steps: list[Step]
    # The variable that it mainly works on.
    entry: str

    @property
    def inputs(self) -> list[str]:
        made = {name for step in self.steps for name in step.targets}
        read = [name for step in self.steps for name in step.reads if name not in made]
        return list(dict.fromkeys([self.entry, *read]))

    def bypass(self, step: Step) -> str | None:
        """The variable that stands for a step's result in a copy that lacks the step, if a copy may."""
        if step.form == CALL or (step.form.startswith(("_w0 = F.avg_pool", "_w0 = F.max_pool"))):
            return step.reads[0] if len(step.reads) == 1 else None
        if step is self.steps[-1] and step.form == ADD:
            # Of a residual sum, the longer branch stays.
            return max(step.reads, key=self.depth)
        return None

    def depth(self, name: str) -> int:
        """The number of layers on the longest way to this variable."""
        depths: dict[str, int] = {}
        for step in self.steps:
            deepest = max((depths.get(each, 0) for each in step.reads), default=0)
            depths |= dict.fromkeys(step.targets, deepest + step.is_weighted)
        return depths.get(name, 0)


@dataclass
class Copy:
    # For each step of the template that it has, its own.
    steps: dict[Step, Step]
    # For each variable of the template, its own.
    variables: dict[str, str]


def regions(flow: Flow) -> list[Template]:
    joins = [step for step in flow.steps if step.movable and len(step.reads) > 1 and len(step.targets) == 1]
    return [found for join in joins if (found := _region(flow, join))]


def _region(flow: Flow, join: Step) -> Template | None:
    """Grows backwards over steps that nothing else reads, until all ways have met."""
    inside, reads = {join}, Counter(join.reads)
    while len(inside) < _LARGEST_REGION:
        outer = [name for name in reads if name not in AMBIENT and flow.makers.get(name) not in inside]
        makers = {flow.makers[name] for name in outer if name in flow.makers}
        free = {step for step in makers if flow.is_read_only_by(step, inside)}
        splits = {name for step in inside if len(step.targets) > 1 for name in step.reads}
        for name in outer:
            is_fork = (reads[name] > 1 or name in splits) and flow.makers.get(name) not in flow.static
            others = (each for each in outer if each != name)
            if (
                is_fork
                and free <= {flow.makers.get(name)}
                and all(_is_context(flow, each) for each in others)
            ):
                return Template(sorted(inside, key=flow.position.__getitem__), name)
        if not free:
            break
        step = max(free, key=lambda each: (each in flow.static, flow.position[each]))
        inside.add(step)
        reads.update(step.reads)
    return None


def _is_context(flow: Flow, name: str) -> bool:
    """Whether each block reads it in the same way, as with an attention mask."""
    readers = [step for step in flow.readers[name] if step.movable]
    ways = {(step.shape, *(member.role for member in step.members)) for step in readers}
    return len(ways) == 1 or name.startswith("_n")


def copy_at(
    flow: Flow, template: Template, last: Step, taken: Collection[Step], most_omitted: int, same_roles: bool
) -> Copy | None:
    """The closest copy that ends in `last`. It may lack some steps, and has none that is taken."""
    makers = {name: step for step in template.steps for name in step.targets}
    order = count(0, -1)
    # An entry has the cost, a tie-breaker, the steps omitted, the variables still to pair, and the copy.
    heap = [(0.0, 0, 0, [(template.steps[-1].targets[0], last.targets[0])], Copy({}, {}))]
    for _ in range(_MOST_TRIES):
        if not heap:
            break
        cost, _, omitted, pending, copy = heapq.heappop(heap)
        while pending and copy.variables.get(pending[0][0]) == pending[0][1]:
            pending = pending[1:]
        if not pending:
            if _is_closed(flow, template, copy, last):
                return copy
            continue
        (wanted, name), *rest = pending
        if wanted in copy.variables:
            continue
        variables, step, own = copy.variables | {wanted: name}, makers.get(wanted), flow.makers.get(name)
        if step is None:
            heapq.heappush(heap, (cost, next(order), omitted, rest, Copy(copy.steps, variables)))
            continue
        if omitted < most_omitted and (bypass := template.bypass(step)):
            skipped = Copy(copy.steps, variables)
            heapq.heappush(heap, (cost + 1, next(order), omitted + 1, [(bypass, name), *rest], skipped))
        if own is None or own in taken or not _can_pair(copy, step, wanted, own, name):
            continue
        strange = any(a.role != b.role for a, b in zip(step.members, own.members, strict=True))
        for reads in () if strange and same_roles else _orders(own):
            pairs = [*zip(step.reads, reads, strict=True), *rest]
            grown = Copy(copy.steps | {step: own}, variables)
            heapq.heappush(heap, (cost + strange / 4, next(order), omitted, pairs, grown))
    return None


def _can_pair(copy: Copy, step: Step, wanted: str, own: Step, name: str) -> bool:
    is_free = copy.steps[step] is own if step in copy.steps else own not in copy.steps.values()
    return is_free and step.shape == own.shape and step.targets.index(wanted) == own.targets.index(name)


def _orders(step: Step) -> Iterator[list[str]]:
    if step.form in (ADD, MULTIPLY):
        yield step.reads[::-1]
    yield step.reads


def _is_closed(flow: Flow, template: Template, copy: Copy, last: Step) -> bool:
    """Whether one call can replace it: it has most layers, and only its result is read from outside."""
    own = set(copy.steps.values())
    layers = [sum(step.is_weighted for step in steps) for steps in (own, template.steps)]
    return (
        last in own
        and 2 * layers[0] >= layers[1]
        and layers[0] >= min(layers[1], 2)
        and all(step is last or flow.is_read_only_by(step, own) for step in own)
        and all(name in copy.variables for name in template.inputs)
        and not any(flow.makers.get(copy.variables[name]) in own for name in template.inputs)
        and all(_is_settled(template, copy, step) for step in template.steps)
    )


def _is_settled(template: Template, copy: Copy, step: Step) -> bool:
    """A step that the copy lacks must be one that the class can skip."""
    return step in copy.steps or template.bypass(step) is not None
