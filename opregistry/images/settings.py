"""One mapping of a configuration file, whose values are checked as they are read."""

from __future__ import annotations

import reprlib
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from opregistry.errors import FileError, UnsupportedError
from opregistry.images.options import number

_LARGEST = 1e12
# By OpenCV's codes, and by name.
_METHODS = {"0": "nearest", "1": "linear", "2": "cubic", "bilinear": "linear", "bicubic": "cubic"}


class Settings:
    """A key with no value counts as absent. With no default, an absent key is an error."""

    def __init__(self, name: str, values: object) -> None:
        if not isinstance(values, Mapping | None):
            raise FileError(f"{name} should hold keys and values, not {reprlib.repr(values)}")
        self.name = name
        self._values = {key: value for key, value in (values or {}).items() if value is not None}

    def __contains__(self, key: str) -> bool:
        return key in self._values

    def section(self, key: str) -> Settings:
        return Settings(key, self._values.get(key))

    def steps(self, key: str) -> list[Settings]:
        """Each is written `{type: NAME, ...}` or `{NAME: {...}}`."""
        steps = []
        for item in self._of_type(key, None, list, "a list"):
            step = Settings(f"a step of {key}", item)
            if "type" in step:
                steps.append(Settings(step.text("type"), item))
            else:
                steps += [Settings(str(name), values) for name, values in (item or {}).items()]
        return steps

    def names(self, key: str) -> list[str]:
        listed = self._of_type(key, [], list, "a list")
        return [str(each) if isinstance(each, str | int | float) else "" for each in listed]

    def text(self, key: str, default: str | None = None) -> str:
        return str(self._of_type(key, default, str | int | float, "text"))

    def flag(self, key: str, default: bool = False) -> bool:
        return bool(self._of_type(key, default, int, "true or false"))

    def choice(self, key: str, default: str | None, known: Collection[str]) -> str:
        """In lower case."""
        if (given := self.text(key, default).lower()) not in known:
            raise UnsupportedError(f"the {key} {given!r} in {self.name}")
        return given

    def interpolation(self, key: str = "interp") -> str:
        given = self.choice(key, "linear", [*_METHODS, *_METHODS.values()])
        return _METHODS.get(given, given)

    def numbers(self, key: str, default: Any = None, counts: Collection[int] = range(1, 5)) -> list[float]:
        """One may stand alone. Some tools write fractions, or tuples, as text."""
        given = self._of_type(key, default, object, "")
        items = given.strip("()").split(",") if isinstance(given, str) else given
        items = items if isinstance(items, list) else [items]
        if len(items) in counts and all(isinstance(each, str | int | float) for each in items):
            with suppress(ValueError):
                if max(map(abs, numbers := [number(str(each)) for each in items])) < _LARGEST:
                    return numbers
        raise self._wrong(key, "a number" if max(counts) == 1 else f"at most {max(counts)} numbers")

    def number(self, key: str, default: float | None = None) -> float:
        return self.numbers(key, default, [1])[0]

    def pair(self, key: str, default: int | None = None) -> tuple[int, int]:
        """One number stands for both. Of three, the first counts channels."""
        first, second = (self.numbers(key, default, [1, 2, 3]) * 2)[-2:]
        if min(first, second) < 1:
            raise self._wrong(key, "sizes of 1 or more")
        return int(first), int(second)

    def reciprocals(self, key: str, default: Any) -> list[float]:
        if 0 in (numbers := self.numbers(key, default)):
            raise self._wrong(key, "free of zeros")
        return [1 / each for each in numbers]

    def _of_type(self, key: str, default: Any, kind: Any, in_words: str) -> Any:
        if (value := self._values.get(key, default)) is None:
            raise FileError(f"{self.name} lacks {key!r}")
        if not isinstance(value, kind):
            raise self._wrong(key, in_words)
        return value

    def _wrong(self, key: str, wanted: str) -> FileError:
        return FileError(f"{key} in {self.name} should be {wanted}, not {reprlib.repr(self._values[key])}")
