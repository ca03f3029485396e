"""Finds what repeats, from the smallest parts up: activations, layers with their norms, and blocks."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

from opregistry.backends.torch.nesting.blocks import Classes
from opregistry.backends.torch.nesting.flow import ADD, CALL, Flow, Step
from opregistry.backends.torch.nesting.matching import Copy, Template, copy_at, regions
from opregistry.backends.torch.nesting.members import Member, Signature

_MOST_OMITTED = 4

_ACTIVATIONS = {
    r"F.relu\(_r0(?:, inplace=True)?\)": "nn.ReLU",
    r"F.hardtanh\(_r0, 0.0, 6.0\)": "nn.ReLU6",
    r"F.leaky_relu\(_r0, ([\d.]+)\)": "nn.LeakyReLU",
    r"F.hardswish\(_r0\)": "nn.Hardswish",
    r"F.hardsigmoid\(_r0\)": "nn.Hardsigmoid",
    r"F.silu\(_r0\)": "nn.SiLU",
    r"F.gelu\(_r0\)": "nn.GELU",
    r"F.mish\(_r0\)": "nn.Mish",
    r"torch.sigmoid\(_r0\)": "nn.Sigmoid",
    r"torch.tanh\(_r0\)": "nn.Tanh",
}
# Not nn.ReLU6, whose gradient at 0 and at 6 is another.
_CLAMP = "_w0 = _r0.clamp(min=0.0, max=6.0)"
_ARITHMETIC = re.compile(r"_w0 = (_r\d|[-\d.e]+) [-+*/] (_r\d|[-\d.e]+)")
_ELEMENTWISE = re.compile(r"_w0 = (_r0.clamp|F.(hard\w+|softplus|relu)|torch.(sigmoid|tanh|erf|exp|pow))\(.*")
_AFFINE = re.compile(r"_w0 = (_r0 [+*] _m0[^+*]*|_m0[^+*]* [+*] _r0)")
_REARRANGEMENT = re.compile(r"_w0 = _r0.(reshape|transpose|permute)\(.*")


def outline_repeats(flow: Flow, classes: Classes) -> Flow:
    flow = _regions(flow, classes, _is_activation)
    flow = _activations(flow, classes)
    flow = _units(flow, classes)
    flow = _regions(flow, classes, lambda region: any(step.is_weighted for step in region.steps))
    return _alternations(flow, classes)


def _is_activation(region: Template) -> bool:
    """One that is spelt out, such as x * clamp(x + 3, 0, 6) / 6."""
    return len(region.inputs) == 1 and all(
        not step.members
        and step.targets[0].startswith("_t")
        and (_ARITHMETIC.fullmatch(step.form) or _ELEMENTWISE.fullmatch(step.form))
        for step in region.steps
    )


def _chain_copy(template: Template, steps: Sequence[Step]) -> Copy:
    variables = {template.entry: steps[0].reads[0], template.steps[-1].targets[0]: steps[-1].targets[0]}
    return Copy(dict(zip(template.steps, steps, strict=False)), variables)


def _activations(flow: Flow, classes: Classes) -> Flow:
    """As members, they can be an argument of a class, or stand in an nn.Sequential."""
    groups = []
    for step in flow.steps:
        for pattern, function in _ACTIVATIONS.items():
            if step.movable and (found := re.fullmatch(f"_w0 = {pattern}", step.form)):
                arguments = dict(zip(["slope"], found.groups(), strict=False))
                member = Member(
                    "activation", function, Signature(tuple(arguments)), arguments, inline=step.form
                )
                groups.append(([step], [Step(CALL, step.targets, step.reads, [member])]))
    flow = flow.replaced(groups)
    if clamps := [step for step in flow.steps if step.movable and step.form == _CLAMP]:
        template = Template(clamps[:1], clamps[0].reads[0])
        flow = classes.outline(
            flow, template, [_chain_copy(template, [each]) for each in clamps], "activation"
        )
    return flow


def _normalises(step: Step) -> bool:
    return step.kind in ("bn", "norm") or bool(
        _AFFINE.fullmatch(step.form) and step.members[0].kind == "tensor"
    )


def _units(flow: Flow, classes: Classes) -> Flow:
    """A convolution or a linear layer, with the norm and any activation that follow it."""
    families: dict[tuple[object, ...], list[list[Step]]] = defaultdict(list)
    # In a network whose norms were folded away, a convolution and its activation are enough.
    is_folded = not any(map(_normalises, flow.steps)) and sum(each.kind == "conv" for each in flow.steps) > 8
    for step in (each for each in flow.steps if each.kind in ("conv", "fc")):
        chain = [step]
        while (after := flow.successor(chain[-1])) and _normalises(after):
            chain.append(after)
        if len(chain) > 1 or (is_folded and step.kind == "conv"):
            shapes: tuple[object, ...] = tuple(each.shape for each in chain)
            families[shapes].append([*chain, after] if after and after.kind == "activation" else chain)
    for shapes, chains in families.items():
        # Activations that take other arguments than the commonest stay outside.
        endings = Counter(chain[-1].shape for chain in chains if len(chain) > len(shapes))
        ending = max(endings, key=endings.__getitem__, default=None)
        chains = [chain if chain[-1].shape == ending else chain[: len(shapes)] for chain in chains]
        if len(chains) > 1 and len(longest := max(chains, key=len)) > 1:
            template = Template(longest, longest[0].reads[0])
            flow = classes.outline(flow, template, [_chain_copy(template, each) for each in chains], "unit")
    return flow


def _regions(flow: Flow, classes: Classes, is_wanted: Callable[[Template], bool]) -> Flow:
    """The innermost come first, and of those the largest, since a copy may lack steps but not add any."""
    unique: set[Step] = set()
    while True:
        found = [each for each in regions(flow) if is_wanted(each)]
        ends = [each.steps[-1] for each in found]
        found = [each for each in found if each.steps[-1] not in unique]
        insides = [(each.entry, set(each.steps)) for each in found]
        depths = {
            each: sum(entry != each.entry and each.steps[-1] in inside for entry, inside in insides)
            for each in found
        }
        for template in sorted(found, key=lambda each: (-depths[each], -len(each.steps))):
            if len(copies := _copies(flow, template, ends)) > 1:
                is_block = any(step.members for step in template.steps)
                flow = classes.outline(flow, template, copies, "block" if is_block else "activation")
                break
            unique.add(template.steps[-1])
        else:
            return flow


def _copies(flow: Flow, template: Template, ends: Sequence[Step]) -> list[Copy]:
    join, copies = template.steps[-1], []
    taken: set[Step] = set()

    def collect(candidates: Sequence[Step], same_roles: bool) -> None:
        for last in candidates:
            if last not in taken and (
                copy := copy_at(flow, template, last, taken, _MOST_OMITTED, same_roles)
            ):
                copies.append(copy)
                taken.update(copy.steps.values())

    collect([step for step in (join, *ends) if step.shape == join.shape], same_roles=False)
    while len(copies) > 1 and _extend(flow, template, copies, taken):
        pass
    if copies and template.steps[-1].form == ADD:
        # Where a MobileNet's block changes the size, it has no sum.
        summed = {name for step in ends if step.form == ADD and step not in taken for name in step.reads}
        layers = [step for step in reversed(flow.steps) if step.kind in ("conv", "unit")]
        collect([step for step in layers if step.targets[0] not in summed], same_roles=True)
    return copies


def _extend(flow: Flow, template: Template, copies: Sequence[Copy], taken: set[Step]) -> bool:
    """Adds the step that follows every copy, such as the activation after a residual sum."""
    following = [flow.successor(copy.steps[template.steps[-1]]) for copy in copies]
    steps = [step for step in following if step and step not in taken and len(step.reads) == 1]
    if len(steps) < len(copies) or len({step.shape for step in steps}) > 1:
        return False
    if any(step.members for step in template.steps):
        belongs = steps[0].kind in ("activation", "norm") or _REARRANGEMENT.fullmatch(steps[0].form)
    else:
        belongs = _ARITHMETIC.fullmatch(steps[0].form)
    own = flow.successor(template.steps[-1])
    if not belongs or own not in steps:
        return False
    assert own is not None
    template.steps.append(own)
    for copy, step in zip(copies, steps, strict=True):
        copy.steps[own], copy.variables[own.targets[0]] = step, step.targets[0]
    taken.update(steps)
    return True


def _alternations(flow: Flow, classes: Classes) -> Flow:
    """Two kinds of block that take turns, such as attention and a feed-forward layer."""
    while template := next(_alternating_pairs(flow), None):
        copies: list[Copy] = []
        taken: set[Step] = set()
        for last in flow.steps:
            if last.callee and (copy := copy_at(flow, template, last, taken, 0, same_roles=True)):
                copies.append(copy)
                taken.update(copy.steps.values())
        if len(copies) < 2:
            break
        flow = classes.outline(flow, template, copies, "block")
    return flow


def _alternating_pairs(flow: Flow) -> Iterator[Template]:
    for step in flow.steps:
        chain = [step]
        while len(chain) < 4 and (after := flow.successor(chain[-1])):
            chain.append(after)
        kinds = [(each.shape, each.members[0].role) for each in chain if each.kind in ("unit", "block")]
        if len(kinds) == 4 and kinds[:2] == kinds[2:] and all(a != b for a, b in pairwise(kinds)):
            yield Template(chain[:2], step.reads[0])
