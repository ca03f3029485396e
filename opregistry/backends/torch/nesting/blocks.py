"""Writes one class for the copies of a template, and puts a call in the place of each."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Sequence
from dataclasses import dataclass, replace

from opregistry.backends.torch.generator.helpers import helpers
from opregistry.backends.torch.generator.methods import MODULE_ATTRIBUTES, class_text, method
from opregistry.backends.torch.generator.text import Names
from opregistry.backends.torch.generator.tidy import tidy
from opregistry.backends.torch.nesting import naming
from opregistry.backends.torch.nesting.flow import ADD, AMBIENT, CALL, Flow, Step, call_form
from opregistry.backends.torch.nesting.matching import Copy, Template
from opregistry.backends.torch.nesting.members import Kind, Member
from opregistry.backends.torch.nesting.parameters import Parameters, meaning_of

# A block's attribute with one of these names could give a key that the flat module has too.
_LAYER_TENSORS = ("weight", "bias", "running_mean", "running_var", "num_batches_tracked")
_SEQUENTIAL_ATTRIBUTES = ("append", "extend", "insert", "pop")
_IMPORTED = ("Any", "Callable", "F", "Model", "Path", "Sequence", "Tensor")


@dataclass
class _Slot:
    """One attribute of the class."""

    name: str
    step: Step
    member: Member
    # The member of each copy, or None.
    copies: list[Member | None]

    @property
    def present(self) -> list[bool]:
        return [each is not None for each in self.copies]

    def column(self, argument: str) -> list[str | None]:
        return [each.arguments[argument] if each else None for each in self.copies]


class Classes:
    def __init__(self) -> None:
        # The text of each class, by name. A class uses only earlier ones.
        self.written: dict[str, str] = {}
        self._names = Names([*_IMPORTED, *dir(builtins), *helpers()], separator="")

    def outline(self, flow: Flow, template: Template, copies: Sequence[Copy], kind: Kind) -> Flow:
        own = [_members_of(copy) for copy in copies]
        words = [naming.words_for(list(each.values()), kind == "unit") for each in own]
        name = self._names.new(naming.class_wish(template, words, kind == "unit"), "Block")
        attributes = Names([*MODULE_ATTRIBUTES, *_LAYER_TENSORS, *_SEQUENTIAL_ATTRIBUTES])
        pairs = [(step, member) for step in template.steps for member in step.members]
        wishes = naming.attribute_wishes(template, own, kind == "unit")
        slots = [
            _Slot(attributes.new(wish, "layer"), step, member, [each.get(member) for each in own])
            for wish, (step, member) in zip(wishes, pairs, strict=True)
        ]
        is_chain = all(step.form == CALL for step in template.steps)
        inlined = {} if is_chain else {slot.step: form for slot in slots if (form := _inline_form(slot))}
        slots = [slot for slot in slots if slot.step not in inlined]

        parameters = Parameters([*self.written, *helpers()])
        lines = _declarations(slots, parameters)
        guards = {}
        for step in template.steps:
            present = [step in copy.steps for copy in copies]
            if not step.members and not all(present):
                guards[step] = attributes.new("residual" if step.form == ADD else "pool", "")
                lines.append(f"self.{guards[step]} = {parameters.condition(guards[step], present)}")
        signature = parameters.signature
        arguments = [*signature.positional, *(f"{key}={value}" for key, value in signature.defaults.items())]
        methods = [method("__init__", arguments, ["super().__init__()", *lines])] if lines else []
        if not is_chain:
            methods.append(_forward(template, slots, inlined, guards))
        self.written[name] = class_text(name, "nn.Sequential" if is_chain else "nn.Module", methods)

        groups = []
        for index, copy in enumerate(copies):
            block = Member(kind, name, signature, parameters.arguments(index), words=words[index])
            block.adopt({slot.name: child for slot in slots if (child := slot.copies[index])})
            if len(template.steps) == 1:
                block.inline = template.steps[0].form
            reads = [copy.variables[each] for each in template.inputs]
            result = copy.variables[template.steps[-1].targets[0]]
            groups.append(
                (list(copy.steps.values()), [Step(call_form(len(reads)), [result], reads, [block])])
            )
        return flow.replaced(groups)


def _members_of(copy: Copy) -> dict[Member, Member]:
    return {a: b for step, own in copy.steps.items() for a, b in zip(step.members, own.members, strict=True)}


def _inline_form(slot: _Slot) -> str:
    """An activation that is the same in every copy can stay a function."""
    forms = {each.inline if each else "" for each in slot.copies}
    return forms.pop() if len(forms) == 1 else ""


def _declarations(slots: Sequence[_Slot], parameters: Parameters) -> list[str]:
    arguments = _arguments(slots, parameters)
    lines = []
    for slot in slots:
        kind, members = slot.member.kind, [each for each in slot.copies if each]
        # nn.Identity takes any arguments, so it can be passed for an activation that a copy lacks.
        absent = "nn.Identity" if kind == "activation" else None
        functions = [each.function if each else absent for each in slot.copies]
        wish = "act" if kind == "activation" else kind
        function = parameters.expression(wish, wish, slot.name, functions, None)
        text = slot.member.frame.format(slot.member.signature.call(function, arguments[slot.name]))
        if None in functions:
            text += f" if {parameters.condition(slot.name, slot.present)} else nn.Identity()"
        lines.append(f"self.{slot.name} = {text}")
        for end in list(slot.member.frozen) if all(slot.present) else []:
            if all(end in each.frozen for each in members):
                lines.append(f"self.{slot.name}{end}")
                for each in members:
                    each.frozen.remove(end)
    return lines


def _arguments(slots: Sequence[_Slot], parameters: Parameters) -> dict[str, dict[str, str]]:
    """The code of each slot's arguments. The block's own input and output sizes are chosen first."""
    wanted = [(slot, argument) for slot in slots for argument in slot.member.arguments]
    first = [each for each in wanted if each[1].startswith("in_")]
    if first:
        # A copy that lacks the first layer begins with the next.
        columns = zip(*(slot.column(argument) for slot, argument in first), strict=True)
        column = [next(filter(None, values), None) for values in columns]
        parameters.expression(first[0][1], first[0][1], "", column, None)
    last = [each for each in wanted if each[1].startswith("out_") and all(each[0].present)][-1:]
    rest = sorted(wanted, key=lambda each: (not all(each[0].present), each[1] == "padding"))
    found = {slot.name: dict.fromkeys(slot.member.arguments, "") for slot in slots}
    for slot, argument in [*last, *rest]:
        if not found[slot.name][argument]:
            default = slot.member.signature.defaults.get(argument)
            is_inner = meaning_of(argument) == "size" and not default and (slot, argument) not in last
            wish = argument if not is_inner else "chs" if all(slot.present) else f"{slot.name}_chs"
            column = slot.column(argument)
            found[slot.name][argument] = parameters.expression(argument, wish, slot.name, column, default)
    return found


def _forward(
    template: Template, slots: Sequence[_Slot], inlined: dict[Step, str], guards: dict[Step, str]
) -> ast.FunctionDef:
    names = Names([])
    renamed = {each: each if each in AMBIENT else names.new("x", "") for each in template.inputs[:1]}
    renamed |= {each: each if each in AMBIENT else names.new("context", "") for each in template.inputs[1:]}
    attributes, lines = {slot.member: slot.name for slot in slots}, []
    for step in template.steps:
        reads = [renamed.get(each, each) for each in step.reads]
        lines.append(replace(step, form=inlined.get(step, step.form), reads=reads).text(attributes))
        if step in guards:
            bypass = template.bypass(step) or ""
            lines[-1] += f" if self.{guards[step]} else {renamed.get(bypass, bypass)}"
    function = method("forward", list(renamed.values()), [*lines, f"return {template.steps[-1].targets[0]}"])
    tidy(function, {f"self.{slot.name}" for slot in slots if slot.member.is_weighted})
    return function
