"""What `__init__` assigns to an attribute: a layer, a bare tensor, a block or a stage."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

Kind = Literal[
    "conv", "fc", "bn", "norm", "activation", "dropout", "tensor", "other", "unit", "block", "stage"
]

_CONV = ("in_chs", "out_chs", "kernel")
_CONV_OPTIONS = {"stride": "1", "padding": "0", "dilation": "1", "groups": "1", "bias": "True"}

# For each class: its kind, the names of its positional arguments, and its defaults.
_LAYERS: dict[str, tuple[Kind, tuple[str, ...], dict[str, str]]] = {
    r"ConvTranspose": ("conv", _CONV, _CONV_OPTIONS | {"output_padding": "0"}),
    r"Conv\dd": ("conv", _CONV, _CONV_OPTIONS),
    r"Linear": ("fc", ("in_features", "out_features"), {"bias": "True"}),
    r"Batch": ("bn", ("chs",), {"eps": "1e-05", "momentum": "0.1"}),
    r"GroupNorm": ("norm", ("groups", "chs"), {"eps": "1e-05"}),
    r"LayerNorm": ("norm", ("features",), {"eps": "1e-05"}),
    r"PReLU": ("activation", ("chs",), {}),
    r"Dropout": ("dropout", ("dropout",), {}),
    r"torch.zeros": ("tensor", ("chs",), {}),
    r"torch.tensor": ("tensor", ("values",), {}),
    r"": ("other", (), {}),
}


@dataclass(frozen=True)
class Signature:
    positional: tuple[str, ...] = ()
    # The code of each keyword's default, in their order.
    defaults: Mapping[str, str] = field(default_factory=dict)

    def call(self, function: str, arguments: Mapping[str, str]) -> str:
        listed, by_place = [arguments[name] for name in self.positional], True
        for name in dict.fromkeys([*self.defaults, *arguments]):
            if name not in self.positional:
                value = arguments[name]
                # A variable says what it is, so it needs no keyword where its place is next.
                by_place = (
                    by_place
                    and name in self.defaults.keys() & {"stride", "padding"}
                    and value.startswith((name, "kernel"))
                )
                if value != self.defaults.get(name):
                    listed.append(value if by_place else f"{name}={value}")
        return f"{function}({', '.join(listed)})"


@dataclass(eq=False)
class Member:
    kind: Kind
    function: str
    signature: Signature = field(default_factory=Signature)
    # The code of every argument, whether or not it is the default.
    arguments: dict[str, str] = field(default_factory=dict)
    # What surrounds the call, such as `nn.Parameter({})`.
    frame: str = "{}"
    # The parts of its legacy name.
    words: tuple[str, ...] = ()
    # Its attribute in the flat module, if it had one.
    flat_name: str = ""
    # By attribute, or in a stage by position.
    children: dict[str, Member] = field(default_factory=dict)
    # The ends of the statements that freeze its weights, such as `.bias.requires_grad = False`.
    frozen: list[str] = field(default_factory=list)
    has_training_weight: bool = False
    # For an activation, the form of the step that it replaced.
    inline: str = ""

    @property
    def constructor(self) -> str:
        return self.frame.format(self.signature.call(self.function, self.arguments))

    @property
    def interface(self) -> tuple[object, ...]:
        """Members that agree in this can be made by one line of a class."""
        own_class = self.function if self.children else ""
        return self.kind, own_class, self.frame, *self.arguments

    def leaves(self) -> list[Member]:
        return [leaf for child in self.children.values() for leaf in child.leaves()] or [self]

    @property
    def is_weighted(self) -> bool:
        return any(leaf.kind in ("conv", "fc") for leaf in self.leaves())

    @property
    def is_depthwise(self) -> bool:
        options = self.leaves()[0].arguments
        return self.kind != "block" and options.get("groups", "1") == options.get("in_chs") != "1"

    @property
    def downsamples(self) -> bool:
        return any(leaf.arguments.get("stride", "1") != "1" for leaf in self.leaves())

    @property
    def role(self) -> tuple[bool, ...]:
        """Tells apart the convolutions of one block."""
        if self.kind not in ("conv", "unit"):
            return ()
        leaves = self.leaves()
        return (
            leaves[0].arguments.get("kernel") == "1",
            self.is_depthwise,
            leaves[-1].kind == "activation",
        )

    def adopt(self, children: Mapping[str, Member]) -> None:
        self.children = dict(children)
        self.frozen = [
            subscripted(f".{name}") + end for name, each in children.items() for end in each.frozen
        ]
        if self.frozen and not any(leaf.has_training_weight for leaf in self.leaves()):
            self.frozen = [".requires_grad_(False)"]

    def paths(self, own: str) -> dict[str, str]:
        """From each flat attribute within it to its path, given its own path."""
        found = {self.flat_name: own} if self.flat_name else {}
        for name, child in self.children.items():
            found |= child.paths(f"{own}.{name}")
        return found


def subscripted(path: str) -> str:
    """layer1[0].conv for layer1.0.conv"""
    return re.sub(r"\.(\d+)", r"[\1]", path)


def declared(declarations: Sequence[str], tensors: Iterable[str]) -> dict[str, Member]:
    """The members of the flat module, by attribute. `tensors` are the paths of all that it stores."""
    members: dict[str, Member] = {}
    for line in declarations:
        target, _, constructor = line.partition(" = ")
        name, _, rest = target.removeprefix("self.").partition(".")
        if rest:
            members[name].frozen.append(f".{rest} = {constructor}")
        else:
            members[name] = _parsed(name, constructor)
    for name, _, role in (path.partition(".") for path in tensors):
        member = members[name]
        is_parameter = role in ("weight", "bias") or member.frame == "nn.Parameter({})"
        if is_parameter and f".{role}.requires_grad = False" not in member.frozen:
            member.has_training_weight = True
    return members


def _parsed(name: str, constructor: str) -> Member:
    whole = ast.parse(constructor, mode="eval").body
    call = next(
        each
        for each in ast.walk(whole)
        if isinstance(each, ast.Call)
        and not ast.unparse(each.func).endswith((".Parameter", ".Buffer", ".to"))
    )
    function = ast.unparse(call.func)
    kind, names, defaults = next(each for pattern, each in _LAYERS.items() if re.search(pattern, function))
    if len(names) != len(call.args):
        names = tuple(f"size{index}" for index in range(len(call.args)))
    arguments = dict(zip(names, map(ast.unparse, call.args), strict=True)) | defaults
    arguments |= {keyword.arg or "": ast.unparse(keyword.value) for keyword in call.keywords}
    frame = ast.unparse(whole).replace(ast.unparse(call), "{}")
    return Member(kind, function, Signature(names, defaults), arguments, frame, flat_name=name)
