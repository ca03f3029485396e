"""The links of a RecurrentNetwork. Each shows its step net a few steps of an outer blob."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from opregistry.formats.caffe2.netdef import Net, Op
from opregistry.io import limits


class Link(NamedTuple):
    """At step t, `name` shares the storage of `blob[t + offset : t + offset + window]`."""

    name: str
    blob: str
    offset: int
    window: int


@dataclass
class Step:
    """A step net that takes the past of each state as an argument, and gives the state's next step."""

    ops: list[Op]
    sequences: list[Link]
    states: list[str] = field(default_factory=list)
    # The number of past steps in each state.
    lengths: list[int] = field(default_factory=list)
    results: list[str] = field(default_factory=list)


def linked_step(op: Op, states: Sequence[str]) -> Step:
    names, blobs = op.several("link_internal", str), op.several("link_external", str)
    offsets, windows = op.several("link_offset", int), op.several("link_window", int) or [1] * len(names)
    if not len(names) == len(blobs) == len(offsets) == len(windows):
        raise op.misfit("has lists of links that differ in length")
    links = list(map(Link, names, blobs, offsets, windows))
    if not all(link.offset >= 0 and 0 < link.window <= limits.MOST_PARTS for link in links):
        raise op.misfit("has a link that shows no step")
    step = Step(list(op.one("step_net", Net).ops), [link for link in links if link.blob not in states])
    for state in states:
        own = [link for link in links if link.blob == state]
        length = max((link.offset + link.window for link in own), default=0) - 1
        # The link to the furthest step alone is the one that the net writes.
        written = [link for link in own if link.offset == length]
        if len(written) > 1:
            outputs = {name for each in Net(step.ops).all_ops() for name in each.outputs}
            written = [link for link in written if link.name in outputs]
        if len(written) != 1:
            raise op.misfit(f"must have one link that writes the state {state!r}")
        _add_state(step, state, written[0], [link for link in own if link is not written[0]])
    return step


def _add_state(step: Step, state: str, written: Link, reads: list[Link]) -> None:
    length = written.offset
    past = next((link.name for link in reads if (link.offset, link.window) == (0, length)), f"{state}/past")
    step.states.append(past)
    step.lengths.append(length)
    step.results.append(written.name)

    def view(link: Link, source: str) -> Op:
        return Op(
            "Slice", [source], [link.name], {"starts": (link.offset,), "ends": (link.offset + link.window,)}
        )

    # A window that reaches the written step shows each write to it.
    reaching = [view(link, state) for link in reads if link.offset + link.window > length]
    refresh = [Op("Concat", [past, written.name], [state], {"axis": 0}), *reaching] if reaching else []
    ops = [view(link, past) for link in reads if link.name != past and link.offset + link.window <= length]
    for op in step.ops:
        is_write = any(written.name in each.outputs for each in Net([op]).all_ops())
        ops += [op, *refresh] if is_write else [op]
    step.ops = ops
