"""Gathers members that are called one after another into an nn.Sequential or an nn.ModuleList."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby

from opregistry.backends.torch.nesting import naming
from opregistry.backends.torch.nesting.flow import Flow, Step, call_form
from opregistry.backends.torch.nesting.members import Member, Signature

_MOST_STAGES = 8
_LONGEST_REPEAT = 50


def gather_stages(flow: Flow, loop_variable: str) -> Flow:
    groups = [group for run in _runs(flow) for group in _stages_of(run)]
    return flow.replaced([(group, _stage(group, loop_variable)) for group in groups])


def _runs(flow: Flow) -> Iterator[list[Step]]:
    # The last layers stay attributes, so that one assignment replaces them.
    inner: set[Step] = set()
    for step in reversed(flow.steps):
        readers = [reader for name in step.targets for reader in flow.readers[name]]
        if any(reader.is_weighted or reader in inner for reader in readers):
            inner.add(step)
    seen: set[Step] = set()
    for step in flow.steps:
        if step not in seen and step.callee and step.kind not in ("activation", "dropout", "other"):
            run = [step]
            while (after := flow.successor(run[-1])) and after.callee and after.reads[1:] == step.reads[1:]:
                if after.kind in ("conv", "fc") and after not in inner:
                    break
                run.append(after)
            seen.update(run)
            yield run


def _stages_of(run: list[Step]) -> list[list[Step]]:
    blocks = [index for index, step in enumerate(run) if step.kind == "block"]
    if not blocks or (len(_by_name(run)) == 1 and naming.is_telling(_words(run))):
        groups = [run]
    else:
        end = blocks[-1] + 1
        while end < len(run) and run[end].kind == "activation":
            end += 1
        middle = run[blocks[0] : end]
        splits = [each for each in (_by_name(middle), _by_stride(middle)) if 1 < len(each) <= _MOST_STAGES]
        # A stage of one block is fine beside longer ones.
        stages = next((each for each in splits if len(each) < len(blocks)), [middle])
        return [
            *_worthwhile([run[: blocks[0]]]),
            *(stages if len(middle) > 1 else []),
            *_worthwhile([run[end:]]),
        ]
    return _worthwhile(groups)


def _worthwhile(groups: list[list[Step]]) -> list[list[Step]]:
    return [group for group in groups if sum(step.is_weighted for step in group) > 1]


def _words(steps: Sequence[Step]) -> naming.Words:
    return naming.words_for([step.members[0] for step in steps], is_unit=False)


def _by_name(run: list[Step]) -> list[list[Step]]:
    """By the first word in which the names differ. One group, if that word only counts the blocks."""
    place = len(_words(run))
    groups: list[list[Step]] = []
    current: naming.Words = ()
    for step in run:
        word = step.members[0].words[place : place + 1] if step.kind != "dropout" else ()
        if not groups or (word and word != current):
            groups.append([])
        groups[-1].append(step)
        current = word or current
    return groups if len(groups) < 0.75 * sum(step.is_weighted for step in run) else [run]


def _by_stride(run: list[Step]) -> list[list[Step]]:
    groups: list[list[Step]] = []
    for step in run:
        if not groups or step.members[0].downsamples:
            groups.append([])
        groups[-1].append(step)
    return groups


def _stage(group: list[Step], loop_variable: str) -> list[Step]:
    members, reads, targets = [step.members[0] for step in group], group[0].reads, group[-1].targets
    items = []
    for constructor, same in groupby(member.constructor for member in members):
        times = len(list(same))
        is_repeat = times > 2 and len(constructor) < _LONGEST_REPEAT
        items += [f"*[{constructor} for _ in range({times})]"] if is_repeat else [constructor] * times
    listed = ", ".join(items)
    function, listed = ("nn.Sequential", listed) if len(reads) == 1 else ("nn.ModuleList", f"[{listed}]")
    if len(reads) > 1 and len(items) == 1:
        listed = items[0].removeprefix("*")
    stage = Member("stage", function, Signature(("members",)), {"members": listed}, words=_words(group))
    stage.adopt({str(index): member for index, member in enumerate(members)})
    if len(reads) == 1:
        return [Step(call_form(1), targets, reads, [stage])]
    others = ", ".join(f"_r{index}" for index in range(1, len(reads)))
    loop = f"_w0 = _r0\nfor {loop_variable} in _m0:\n    _w0 = {loop_variable}(_w0, {others})"
    return [Step(loop, targets, reads, [stage], movable=False)]
