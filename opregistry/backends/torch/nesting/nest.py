"""The rewrite as a whole, and the attributes that are left at the top."""

from __future__ import annotations

import ast
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from opregistry.backends.torch.generator.helpers import names_in
from opregistry.backends.torch.generator.methods import MODULE_ATTRIBUTES
from opregistry.backends.torch.generator.state import State
from opregistry.backends.torch.generator.text import Names
from opregistry.backends.torch.generator.tidy import drop_dead
from opregistry.backends.torch.nesting import naming
from opregistry.backends.torch.nesting.blocks import Classes
from opregistry.backends.torch.nesting.flow import Flow, steps_of
from opregistry.backends.torch.nesting.members import Member, declared
from opregistry.backends.torch.nesting.repeats import outline_repeats
from opregistry.backends.torch.nesting.stages import gather_stages


@dataclass(frozen=True)
class Nested:
    # The text of each class that `Model` uses.
    classes: list[str]
    # The lines of `__init__` and of `forward`.
    declarations: list[str]
    forward: list[str]
    # From each tensor's path in the flat module to its path here.
    paths: dict[str, str]
    # The code of the members that begin a line of `forward`.
    layers: set[str]


def nest(state: State, methods: Sequence[ast.FunctionDef], layer_names: Mapping[str, str]) -> Nested:
    """`methods` begin with `forward`. `layer_names` gives weights their paths in the old source code."""
    members = declared(state.declarations, state.tensors)
    _give_words(members, state, layer_names)
    # What another method uses keeps its place and its name.
    held = {node.attr for each in methods[1:] for node in ast.walk(each) if isinstance(node, ast.Attribute)}
    loop_variable = Names(names_in(methods[0])).new("block", "")
    drop_dead(methods[0])
    flow = Flow(steps_of(methods[0], {name: each for name, each in members.items() if name not in held}))
    classes = Classes()
    flow = gather_stages(outline_repeats(flow, classes), loop_variable)

    steps = [
        replace(step, form=step.callee.inline, members=[]) if step.callee and step.callee.inline else step
        for step in flow.steps
    ]
    used = list(dict.fromkeys(member for step in steps for member in step.members))
    placed = {leaf for member in used for leaf in member.leaves()}
    names = {member: name for name, member in members.items() if member not in placed}
    names = _attributes(used, members, [*names.values(), *(each.name for each in methods)]) | names
    declarations = []
    for member, name in names.items():
        declarations += [
            f"self.{name} = {member.constructor}",
            *(f"self.{name}{end}" for end in member.frozen),
        ]
    owners = {flat: path for member, name in names.items() for flat, path in member.paths(name).items()}
    return Nested(
        _needed(classes.written, declarations),
        declarations,
        [line for step in steps for line in step.text(names).splitlines()],
        {path: owners[owner := path.partition(".")[0]] + path.removeprefix(owner) for path in state.tensors},
        {f"self.{name}" for member, name in names.items() if member.is_weighted},
    )


def _give_words(members: Mapping[str, Member], state: State, layer_names: Mapping[str, str]) -> None:
    for name, member in members.items():
        stored = state.tensors.get(name) or state.tensors.get(f"{name}.weight")
        if stored and (path := layer_names.get(stored.legacy_name or "")):
            member.words = naming.words_of(path if member.kind == "tensor" else path.rpartition(".")[0])
        elif stored is None or stored.legacy_name or member.kind != "tensor":
            member.words = naming.words_of(name)
    naming.drop_shared_prefix(members.values())


def _attributes(used: Sequence[Member], flat: Collection[str], reserved: Sequence[str]) -> dict[Member, str]:
    names = Names([*MODULE_ATTRIBUTES, *reserved])
    totals = Counter(member.words for member in used)
    found: dict[Member, str] = {}
    stages = 0
    for member in used:
        wish = naming.joined(member.words)
        if member.kind in ("stage", "block") and (
            totals[member.words] > 1 or not naming.is_telling(member.words)
        ):
            has_blocks = any(each.kind == "block" for each in (member, *member.children.values()))
            stages += has_blocks
            is_first = not any(each.is_weighted for each in found)
            wish = f"layer{stages}" if has_blocks else "stem" if is_first else "layers"
        name = names.new(wish or member.flat_name, member.kind)
        # A key of the flat module must not come to mean another tensor.
        while member.flat_name and name in flat and name != member.flat_name:
            name = names.new(member.flat_name, member.kind)
        found[member] = name
    return found


def _needed(classes: Mapping[str, str], declarations: Sequence[str]) -> list[str]:
    """An activation's class is not, where every use of it became a function again."""
    texts = ["\n".join(declarations)]
    for name, text in reversed(list(classes.items())):
        if any(re.search(rf"(?<![\w.]){name}\b", each) for each in texts):
            texts.append(text)
    return texts[:0:-1]
