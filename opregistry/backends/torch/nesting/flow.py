"""The statements of `forward` as a graph of steps."""

from __future__ import annotations

import ast
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from opregistry.backends.torch.generator.tidy import is_temporary
from opregistry.backends.torch.nesting.members import Member

# Variables that each method may read without assigning them.
AMBIENT = ("device", "dtype")

CALL = "_w0 = _m0(_r0)"
ADD = "_w0 = _r0 + _r1"
MULTIPLY = "_w0 = _r0 * _r1"


@dataclass(eq=False)
class Step:
    # The statement, with `_w0`, `_r0` and `_m0` for the first of its targets, reads and members, and so on.
    form: str
    targets: list[str]
    reads: list[str]
    members: list[Member] = field(default_factory=list)
    # Whether it may move into a block.
    movable: bool = True

    @property
    def shape(self) -> tuple[object, ...]:
        return self.form, *(member.interface for member in self.members)

    @property
    def callee(self) -> Member | None:
        """The member that it calls, if that is all that it does."""
        is_call = self.form == call_form(len(self.reads))
        return self.members[0] if is_call and self.movable else None

    @property
    def kind(self) -> str:
        return self.callee.kind if self.callee else ""

    @property
    def is_weighted(self) -> bool:
        return any(member.is_weighted for member in self.members)

    def text(self, attributes: Mapping[Member, str]) -> str:
        members = [f"self.{attributes[member]}" for member in self.members if "_m0" in self.form]
        names = {
            f"_{letter}{index}": name
            for letter, listed in (("w", self.targets), ("r", self.reads), ("m", members))
            for index, name in enumerate(listed)
        }
        tree = ast.parse(self.form)
        for node in ast.walk(tree):
            if isinstance(node, ast.Name):
                node.id = names.get(node.id, node.id)
        return ast.unparse(tree)


def call_form(count: int) -> str:
    return f"_w0 = _m0({', '.join(f'_r{index}' for index in range(count))})"


class _Abstraction(ast.NodeTransformer):
    """Fills a step's lists, and leaves their placeholders in the statement."""

    def __init__(self, step: Step, inputs: Collection[str], members: Mapping[str, Member]) -> None:
        self._step, self._inputs, self._members = step, inputs, members

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if not is_temporary(node.id) and node.id not in self._inputs:
            return node
        letter, listed = (
            ("w", self._step.targets) if isinstance(node.ctx, ast.Store) else ("r", self._step.reads)
        )
        if node.id not in listed:
            listed.append(node.id)
        return ast.Name(f"_{letter}{listed.index(node.id)}")

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if not (isinstance(node.value, ast.Name) and node.value.id == "self"):
            return self.generic_visit(node)
        if (member := self._members.get(node.attr)) is None:
            self._step.movable &= node.attr == "training"
            return node
        if member not in self._step.members:
            self._step.members.append(member)
        return ast.Name(f"_m{self._step.members.index(member)}")

    def visit_Lambda(self, node: ast.Lambda) -> ast.AST:
        """It reads only its own argument, which an input may be named like."""
        return node


def steps_of(forward: ast.FunctionDef, members: Mapping[str, Member]) -> list[Step]:
    """A step stays where it is if it uses an attribute that `members` lacks, or shares one."""
    inputs = {*AMBIENT, *(argument.arg for argument in forward.args.args[1:])}
    steps = []
    for statement in forward.body:
        step = Step("", [], [], movable=isinstance(statement, ast.Assign))
        step.form = ast.unparse(_Abstraction(step, inputs, members).visit(statement))
        steps.append(step)
    uses = Counter(each for step in steps for each in (*step.targets, *step.members))
    for step in steps:
        is_alone = all(uses[each] == 1 for each in (*step.targets, *step.members))
        step.movable &= is_alone and all(map(is_temporary, step.targets))
    return steps


class Flow:
    """Who makes and who reads each variable. An edit makes a new one."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self.steps = list(steps)
        self.position = {step: index for index, step in enumerate(steps)}
        # Only the steps that may move.
        self.makers = {name: step for step in steps if step.movable for name in step.targets}
        self.readers: dict[str, list[Step]] = defaultdict(list)
        # Those that compute from weights alone.
        self.static: set[Step] = set()
        for step in steps:
            for name in step.reads:
                self.readers[name].append(step)
            if all(name in AMBIENT or self.makers.get(name) in self.static for name in step.reads):
                self.static.add(step)

    def is_read_only_by(self, step: Step, steps: Collection[Step]) -> bool:
        return all(reader in steps for name in step.targets for reader in self.readers[name])

    def successor(self, step: Step) -> Step | None:
        """The one step that reads its result, if that reads it first and gives one result too."""
        if len(step.targets) != 1 or len(readers := self.readers[step.targets[0]]) != 1:
            return None
        [reader] = readers
        follows = reader.movable and len(reader.targets) == 1 and reader.reads[0] == step.targets[0]
        return reader if follows else None

    def replaced(self, groups: Sequence[tuple[Collection[Step], Sequence[Step]]]) -> Flow:
        """With the new steps of each group where the last of its old ones stood."""
        changes: dict[Step, Sequence[Step]] = {}
        for old, new in groups:
            changes |= dict.fromkeys(old, ()) | {max(old, key=self.position.__getitem__): new}
        return Flow([each for step in self.steps for each in changes.get(step, [step])])
