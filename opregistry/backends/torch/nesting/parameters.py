"""Chooses a class's constructor arguments from the values that differ between its copies."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from opregistry.backends.torch.generator.text import Names
from opregistry.backends.torch.nesting.members import Signature

# The code of one value in each copy. None where a copy lacks the member that takes it.
Column = Sequence[str | None]


@dataclass
class _Parameter:
    name: str
    # Only values of one meaning share a parameter, or a stride of 2 could stand for a padding of 2.
    meaning: str
    column: Column
    default: str | None


def meaning_of(argument: str) -> str:
    is_size = argument.endswith(("chs", "features", "groups")) or argument.startswith("size")
    return "size" if is_size else argument


def most_common(column: Column) -> str:
    return Counter(value for value in column if value is not None).most_common(1)[0][0]


class Parameters:
    def __init__(self, reserved: Iterable[str]) -> None:
        self._names = Names(["self", "super", "nn", "torch", *reserved])
        self._listed: list[_Parameter] = []

    def expression(self, argument: str, wish: str, owner: str, column: Column, default: str | None) -> str:
        """The code of an argument within the class. `default` is that of the member which takes it."""
        values, meaning = set(column) - {None}, meaning_of(argument)
        if values == {default}:
            return most_common(column)
        for text, parameter, function in self._derivations(meaning, column, len(values) > 1):
            pairs = zip(column, parameter.column, strict=True)
            if all(
                value is None or (given is not None and function(given) == value) for value, given in pairs
            ):
                return text
        if len(values) == 1:
            return most_common(column)
        if None in column:
            default = "None" if meaning == "size" else most_common(column)
        elif argument == "kernel" or (meaning == "size" and default is None):
            default = None
        elif default not in column or argument == "act":
            default = most_common(column)
        is_taken = any(each.name == wish for each in self._listed)
        return self._add(f"{owner}_{argument.split('_')[-1]}" if is_taken else wish, meaning, column, default)

    def _derivations(
        self, meaning: str, column: Column, varies: bool
    ) -> Iterator[tuple[str, _Parameter, Callable[[str], str]]]:
        for each in self._listed:
            if each.meaning == meaning:
                yield each.name, each, str
        for each in self._listed if varies else ():
            if (meaning, each.meaning) == ("padding", "dilation"):
                yield each.name, each, str
            if (meaning, each.meaning) == ("padding", "kernel"):
                yield f"{each.name} // 2", each, lambda size: str(int(size) // 2) if size.isdigit() else ""
            for factor in range(2, 17) if meaning == each.meaning == "size" else ():
                yield f"{factor} * {each.name}", each, _scaled(factor, 1)
                yield f"{each.name} // {factor}", each, _scaled(1, factor)

    def condition(self, wish: str, present: Sequence[bool]) -> str:
        """The code of a test that holds in just these copies."""
        for text, column in self._conditions():
            if column == list(present):
                return text
        flags = list(map(str, present))
        return self._add(wish, "flag", flags, most_common(flags))

    def _conditions(self) -> Iterator[tuple[str, list[bool]]]:
        for each in self._listed:
            if each.meaning == "flag" or each.default == "None":
                yield each.name, [value not in (None, "False") for value in each.column]
        columns = {each.name: [value or each.default for value in each.column] for each in self._listed}
        if "in_chs" in columns and "out_chs" in columns:
            widens = [a != b for a, b in zip(columns["in_chs"], columns["out_chs"], strict=True)]
            yield "in_chs != out_chs", widens
            if "stride" in columns:
                changes = [each or step != "1" for each, step in zip(widens, columns["stride"], strict=True)]
                yield "stride != 1 or in_chs != out_chs", changes
                yield "stride == 1 and in_chs == out_chs", [not each for each in changes]

    def _add(self, wish: str, meaning: str, column: Column, default: str | None) -> str:
        self._listed.append(_Parameter(self._names.new(wish, "value"), meaning, column, default))
        return self._listed[-1].name

    @property
    def signature(self) -> Signature:
        required = sorted((each for each in self._listed if each.default is None), key=_place)
        defaults = {each.name: each.default for each in self._listed if each.default is not None}
        return Signature(tuple(each.name for each in required), defaults)

    def arguments(self, copy: int) -> dict[str, str]:
        return {each.name: each.column[copy] or each.default or "" for each in self._listed}


def _scaled(times: int, divisor: int) -> Callable[[str], str]:
    def scale(size: str) -> str:
        return str(int(size) * times // divisor) if size.isdigit() and int(size) % divisor == 0 else ""

    return scale


def _place(parameter: _Parameter) -> tuple[bool, bool]:
    """As in torch's layers: the sizes from input to output, and then the rest."""
    return parameter.meaning != "size", parameter.name.startswith("out_")
