"""A Paddle program as both file formats are parsed into it: operators that read and write named variables."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from opregistry.catalog.lists import flat
from opregistry.formats.paddle.releases import Era
from opregistry.graph import DType

# The catalog's table of ProgramDesc operators.
FLUID = "paddle.fluid"

# A variable, a list of them, or None for an absent one.
Operand: TypeAlias = str | list[str] | None


@dataclass
class Op:
    framework: str
    type: str
    inputs: list[Operand]
    outputs: list[Operand]
    attributes: dict[str, Any] = field(default_factory=dict)
    # The bodies of a conditional or a loop, by the name of their attribute.
    blocks: dict[str, Block] = field(default_factory=dict)
    # An in-place PIR operator also changes this variable, to its first output.
    overwrites: str | None = None

    @property
    def is_loop(self) -> bool:
        return self.type == "while"

    def reads(self) -> set[str]:
        """With what its blocks read before they write it."""
        names = {name for name in flat(self.inputs) if name}
        return names.union(*(block.reads() for block in self.blocks.values()))

    def certain_writes(self) -> list[str]:
        return [name for name in (*flat(self.outputs), self.overwrites) if name]

    def inner_writes(self) -> list[str]:
        return list(dict.fromkeys(name for block in self.blocks.values() for name in block.writes()))


@dataclass
class Block:
    ops: list[Op] = field(default_factory=list)
    arguments: list[str] = field(default_factory=list)
    results: list[str] = field(default_factory=list)
    # The variables that end with the block.
    own: set[str] = field(default_factory=set)

    def reads(self) -> set[str]:
        live = set(self.results)
        for op in reversed(self.ops):
            live = live.difference(op.certain_writes()) | op.reads()
        return live.difference(self.arguments, self.own)

    def writes(self) -> Iterator[str]:
        for op in self.ops:
            yield from (name for name in (*op.certain_writes(), *op.inner_writes()) if name not in self.own)

    def walk(self) -> Iterator[Op]:
        for op in self.ops:
            yield op
            for block in op.blocks.values():
                yield from block.walk()


@dataclass(frozen=True)
class Declared:
    dtype: DType | None
    # None is a free size.
    shape: tuple[int | None, ...]
    lod_levels: int = 0


@dataclass
class Program:
    """The results of `block` are the model's outputs."""

    block: Block
    inputs: dict[str, Declared]
    weights: dict[str, Declared]
    # The file layout and its version, in words.
    format: str
    # The releases that may have written the file, oldest first.
    eras: tuple[Era, ...]
    # The shapes that a ProgramDesc declares for its variables, with -1 for a free size.
    shapes: dict[str, Sequence[int]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
