"""A tensor with room for its largest sizes, and what the rules do with such tensors."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from opregistry.errors import UnsupportedError
from opregistry.graph import Builder, DType, Value
from opregistry.passes.editor import setting
from opregistry.passes.static.sizes import ANY, Count, Size, Span, counted, room
from opregistry.recipes.ranking import positions


@dataclass(eq=False)
class Padded:
    value: Value
    # The true sizes. `value` has the room of each.
    sizes: Sequence[Size]
    # Of its integers or booleans, the padding left out.
    span: Span = ANY
    most_nonzero: float = math.inf
    # The elements of a shape, or of a part of one.
    items: list[Size] | None = None

    @property
    def rooms(self) -> list[int]:
        return [room(size) for size in self.sizes]

    @property
    def padded_axes(self) -> list[int]:
        return [axis for axis, size in enumerate(self.sizes) if isinstance(size, Count)]

    def with_size(self, value: Value, axis: int, size: Size) -> Padded:
        return Padded(value, [size if each == axis else own for each, own in enumerate(self.sizes)])


@dataclass
class Step:
    """One node of the old graph, with what its inputs have become."""

    g: Builder
    node: ir.Node
    inputs: list[Padded | None]
    # It lies in a branch or a round of a loop that the old graph might not have run.
    is_speculative: bool
    # Writes a subgraph for these inputs, speculatively or not.
    inline: Callable[[ir.Graph, Sequence[Padded], bool], list[Padded]]

    def __getitem__(self, index: int) -> Padded:
        given = self.inputs[index]
        assert given is not None
        return given

    @property
    def given(self) -> list[Padded]:
        return [x for x in self.inputs if x is not None]

    def optional(self, index: int) -> Padded | None:
        return self.inputs[index] if index < len(self.inputs) else None

    def setting(self, name: str, default: Any = None) -> Any:
        return setting(self.node, name, default)

    def axis(self, default: int) -> int:
        return self.g.axis(self[0].value, self.setting("axis", default))

    def numbers(self, index: int) -> list[int] | None:
        """An optional operand that must be a constant."""
        x = self.optional(index)
        return None if x is None else self.g.static_value(x.value).reshape(-1).tolist()

    def copy(self, *first: Any) -> list[Value]:
        """The same node, with these in place of its first inputs."""
        rest = [None if x is None else x.value for x in self.inputs[len(first) :]]
        attributes = {
            name: each.value.numpy() if each.type == ir.AttributeType.TENSOR else each.value
            for name, each in self.node.attributes.items()
        }
        return self.g.ops(self.node.op_type, len(self.node.outputs), *first, *rest, **attributes)

    def require_fixed(self, x: Padded, axes: Iterable[int]) -> None:
        if found := set(x.padded_axes).intersection(axes):
            raise UnsupportedError(f"it works along axis {min(found)}, whose size depends on the data")


Rule = Callable[[Step], Padded | list[Padded]]


class RuleTable(dict[str, Rule]):
    def on(self, *op_types: str) -> Callable[[Rule], Rule]:
        def declare(rule: Rule) -> Rule:
            self.update(dict.fromkeys(op_types, rule))
            return rule

        return declare


def whole(value: Value) -> Padded:
    sizes = [dim for dim in value.shape if isinstance(dim, int)]
    if len(sizes) < value.rank:
        raise UnsupportedError("the size of its result depends on the data")
    return Padded(value, sizes)


def items_of(g: Builder, x: Padded) -> list[Size]:
    """The elements of a short list of integers."""
    if x.padded_axes:
        raise UnsupportedError("the length of a list of sizes depends on the data")
    if x.items is None and x.value.const is not None:
        x.items = x.value.const.reshape(-1).tolist()
    elif x.items is None:
        wide, count = g.cast(x.value, DType.INT64), math.prod(x.rooms)
        each = [g.reshape(wide, [])] if count == 1 else [g.Gather(wide, index) for index in range(count)]
        x.items = [counted(value, x.span) for value in each]
    return list(x.items)


def resized(g: Builder, x: Value, lengths: Sequence[int]) -> Value:
    """Cuts or pads the end of each axis."""
    for axis, length in enumerate(lengths):
        shape = list(g.static_shape(x))
        if length < shape[axis]:
            x = g.slice(x, axis, 0, length)
        elif length > shape[axis]:
            shape[axis] = length - shape[axis]
            x = g.concat([x, g.full(shape, 0, x.dtype)], axis)
    return x


def fitted(g: Builder, x: Value, sizes: Sequence[Size]) -> Padded:
    return Padded(resized(g, x, [room(size) for size in sizes]), sizes)


def choose(g: Builder, condition: Value, a: Value, b: Any) -> Value:
    """onnxruntime has no Where for booleans."""
    if a.dtype != DType.BOOL:
        return g.Where(condition, a, b)
    if isinstance(b, Value):
        return (condition & a) | (~condition & b)
    return a | ~condition if b else a & condition


def masked(g: Builder, x: Padded, fill: Any, axes: Iterable[int] | None = None) -> Value:
    """With `fill` in the padding of these axes, or of all."""
    value = x.value
    for axis in range(value.rank) if axes is None else axes:
        if isinstance(size := x.sizes[axis], Count):
            if size.mask is None:
                size.mask = positions(g, room(size)) < size.value
            value = choose(g, g.along(size.mask, axis, value.rank), value, fill)
    return value


def tightest(sizes: Iterable[Size]) -> Size:
    """Of sizes that the operator requires to be equal."""
    return min(sizes, key=lambda size: (isinstance(size, Count), room(size)))
