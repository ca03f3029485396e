"""The scopes that give new symbols their names and attributes. Stored weights are found by those names."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Self


class NameManager:
    def __init__(self) -> None:
        self._counts = Counter[str]()

    def get(self, name: str | None, hint: str) -> str:
        if name:
            return name
        self._counts[hint] += 1
        return f"{hint}{self._counts[hint] - 1}"

    def __enter__(self) -> Self:
        _MANAGERS.append(self)
        return self

    def __exit__(self, *details: object) -> None:
        _MANAGERS.pop()


class Prefix(NameManager):
    def __init__(self, prefix: str) -> None:
        super().__init__()
        self._prefix = prefix

    def get(self, name: str | None, hint: str) -> str:
        return self._prefix + super().get(name, hint)


class AttrScope:
    def __init__(self, **attrs: str) -> None:
        self._attrs = attrs

    def __enter__(self) -> Self:
        _ATTRIBUTES.append(_ATTRIBUTES[-1] | self._attrs)
        return self

    def __exit__(self, *details: object) -> None:
        _ATTRIBUTES.pop()


_MANAGERS = [NameManager()]
_ATTRIBUTES: list[dict[str, str]] = [{}]


def name_for(name: str | None, hint: str) -> str:
    return _MANAGERS[-1].get(name, hint)


def scoped(attr: Mapping[str, str] | None) -> dict[str, str]:
    """A user's own attributes, marked so that no operator takes one for its own."""
    return {f"__{key.strip('_')}__": text for key, text in {**_ATTRIBUTES[-1], **(attr or {})}.items()}
