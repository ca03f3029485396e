"""Names for classes and attributes: the legacy ones where they say something, and the field's otherwise."""

from __future__ import annotations

import re
import string
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from opregistry.backends.torch.nesting.flow import ADD, MULTIPLY, Step
from opregistry.backends.torch.nesting.matching import Template
from opregistry.backends.torch.nesting.members import Member

Words = tuple[str, ...]

# What frameworks call a layer that its author did not name.
_GENERIC = re.compile(
    r"(conv(\dd)?|convolution|depthwise|fc|linear|dense|batch|layer|norm|w|)\d*", re.IGNORECASE
)
_LAYER = re.compile(r"conv(2d)?|fc|linear|0")
_UNIT_PARTS = {"conv": "Conv", "fc": "Linear", "bn": "BN", "norm": "Norm", "tensor": "Affine"}


def words_of(name: str) -> Words:
    return tuple(re.findall(r"[0-9A-Za-z]+", name))


def joined(words: Words) -> str:
    """With no underscore before a last number, which torchvision's feature extraction would renumber."""
    return re.sub(r"(?<=[A-Za-z])_(?=\d+$)", "", "_".join(words))


def shared(names: Iterable[Words]) -> Words:
    """The words that all these names begin with. Empty names do not count."""
    columns = list(zip(*filter(None, names), strict=False))
    length = next((index for index, each in enumerate(columns) if len(set(each)) > 1), len(columns))
    return tuple(each[0] for each in columns[:length])


def is_telling(words: Words) -> bool:
    """Whether it says more than the kind of a layer. layer1 does: it is torchvision's name for a stage."""
    return any(not _GENERIC.fullmatch(word) or re.fullmatch(r"layer\d+", word) for word in words)


def words_for(members: Sequence[Member], is_unit: bool) -> Words:
    """Those of a block. A convolution with its norm goes by the convolution's name."""
    named = [member.words for member in members if member.words and member.kind != "dropout"]
    common = shared(named)
    if is_unit and named and not (common and named[0][:-1] == common and _LAYER.fullmatch(named[0][-1])):
        return named[0]
    return common


def drop_shared_prefix(members: Iterable[Member]) -> None:
    """Such as `resnetv10_` or `gpu_0_`."""
    named = [member for member in members if member.words and member.kind != "dropout"]
    prefix = shared(member.words[:-1] or ("",) for member in named)
    if is_telling(prefix) and not any(member.words[len(prefix)].isdigit() for member in named):
        for member in named:
            member.words = member.words[len(prefix) :]


def attribute_wishes(
    template: Template, copies: Sequence[Mapping[Member, Member]], is_unit: bool
) -> list[str]:
    """For each member of the template. `copies` map those to their own."""
    pairs = [(step, member) for step in template.steps for member in step.members]
    layers = [member for _, member in pairs if member.is_weighted]
    wishes = [_by_role(template, step, member, layers) for step, member in pairs]
    totals, seen = Counter(wishes), Counter[str]()
    for index, wish in enumerate(wishes):
        seen[wish] += 1
        wishes[index] += str(seen[wish]) if totals[wish] > 1 else ""
    legacy = {} if is_unit else _legacy_attributes(copies)
    return [legacy.get(member, wish) for (_, member), wish in zip(pairs, wishes, strict=True)]


def _legacy_attributes(copies: Sequence[Mapping[Member, Member]]) -> dict[Member, str]:
    """What is left of each name after its block's, if that is the same in every copy."""
    found: dict[Member, set[str]] = {}
    for copy in copies:
        length = len(words_for(list(copy.values()), is_unit=False))
        for member, own in copy.items():
            if own.words and own.kind != "dropout":
                found.setdefault(member, set()).add(joined(own.words[length:]))
    names = {
        member: min(each) for member, each in found.items() if len(each) == 1 and min(each)[:1].isalpha()
    }
    return names if len(set(names.values())) == len(found) else {}


def _by_role(template: Template, step: Step, member: Member, layers: Sequence[Member]) -> str:
    if member.kind == "tensor":
        return "scale" if "*" in step.form else "shift" if "+" in step.form else "tensor"
    if member.kind == "block":
        known = {"SqueezeExcitation": "se", "Attention": "attention", "FeedForward": "feed_forward"}
        return known.get(member.function.rstrip(string.digits), "block")
    kind = member.leaves()[0].kind
    if kind == "activation":
        return "act"
    if kind != "conv" or len(layers) < 2:
        return kind
    for total in template.steps:
        is_shortcut = (
            total.form == ADD and step.targets[0] in total.reads and template.depth(step.targets[0]) == 1
        )
        if is_shortcut and template.depth(total.targets[0]) > 1:
            return "downsample"
    depthwise = [index for index, each in enumerate(layers) if each.is_depthwise]
    if len(depthwise) == 1:
        return (
            "depthwise"
            if member.is_depthwise
            else "expand"
            if layers.index(member) < depthwise[0]
            else "project"
        )
    return "conv"


def class_wish(template: Template, copies: Sequence[Words], is_unit: bool) -> str:
    members = [member for step in template.steps for member in step.members]
    forms = "\n".join(step.form for step in template.steps)
    if not members:
        is_relu6 = "clamp(min=0.0, max=6.0)" in forms
        return "Hardswish" if is_relu6 and "+ 3.0" in forms else "ReLU6" if is_relu6 else "Activation"
    if is_unit:
        kinds = [member.kind for member in members if member.kind != "activation"]
        return "".join(dict.fromkeys(_UNIT_PARTS[kind] for kind in kinds)) + "Act" * (len(kinds) == 1)
    # fire2 and fire3 are each a Fire.
    stem, *others = {words[-1].rstrip(string.digits) if words else "" for words in copies}
    is_numbered = not others and len(set(copies)) == len(copies)
    if is_numbered and re.fullmatch("[A-Za-z]{4,}", stem) and stem != "stage" and is_telling((stem,)):
        return stem[0].upper() + stem[1:]
    return _by_structure(template, [member for member in members if member.is_weighted], forms)


def _by_structure(template: Template, layers: Sequence[Member], forms: str) -> str:
    kinds = {step.form for step in template.steps}
    if "softmax" in forms and "@" in forms:
        return "Attention"
    if MULTIPLY in kinds and ADD not in kinds and (".mean(" in forms or "pool" in forms):
        return "SqueezeExcitation"
    if any(member.function.startswith("Attention") for member in layers):
        return "SelfAttention" if ADD in kinds else "TransformerLayer"
    if "torch.cat" in forms:
        return "DenseLayer" if len(layers) <= 2 else "Branches"
    if any(member.is_depthwise for member in layers):
        return "InvertedResidual" if ADD in kinds else "DepthwiseSeparable"
    if ADD not in kinds:
        return "Block"
    if all(member.kind == "fc" for member in layers):
        return "FeedForward"
    return "BasicBlock" if template.depth(template.steps[-1].targets[0]) <= 2 else "Bottleneck"
