"""Keeps a graph's lowered forms, and lowers again when dtypes, ranks or pinned sizes change."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Hashable, Mapping
from typing import Any, Generic, TypeVar

import numpy as np

from opregistry.graph.legacy import LegacyGraph
from opregistry.graph.lower import Examples, Lowered, lower
from opregistry.graph.open_node import NodeStates
from opregistry.graph.target import Target

Compiled = TypeVar("Compiled")

# Each variant of a model holds its own copy of the weights.
_MOST_VARIANTS = 8


class Variants(Generic[Compiled]):
    """Threads share each variant: the first to need one compiles it, and the others wait."""

    def __init__(self, source: LegacyGraph, target: Target, compile: Callable[[Lowered], Compiled]) -> None:
        self._source, self._target, self._compile = source, target, compile
        self.plugin_states = NodeStates()
        self._known: deque[tuple[Hashable, Mapping[tuple[str, int], int], Compiled]] = deque(
            maxlen=_MOST_VARIANTS
        )
        # By process, since a fork may happen while another thread holds the lock.
        self._locks: dict[int, threading.Lock] = {}

    def for_inputs(self, examples: Examples) -> Compiled:
        kinds = tuple((name, dtype, len(sizes)) for name, (dtype, sizes) in examples.items())
        if not (found := self._matches(kinds, examples)):
            with self._locks.setdefault(os.getpid(), threading.Lock()):
                if not (found := self._matches(kinds, examples)):
                    lowered = lower(self._source, self._target, examples)
                    self.plugin_states.attach(lowered.model)
                    found = [self._compile(lowered)]
                    self._known.appendleft((kinds, lowered.pinned, found[0]))
        return found[0]

    def forget(self) -> None:
        self._known.clear()

    def _matches(self, kinds: Hashable, examples: Examples) -> list[Compiled]:
        return [
            compiled
            for known_kinds, pinned, compiled in tuple(self._known)
            if kinds == known_kinds
            and all(examples[name][1][axis] == size for (name, axis), size in pinned.items())
        ]


class FrozenAttributes(dict[str, Any]):
    """A call's attributes as a cache key. They are told apart by type too, as 1, 1.0 and True are equal."""

    def __init__(self, attributes: Mapping[str, Any]) -> None:
        super().__init__(attributes)
        self._key = tuple((name, _key_of(value)) for name, value in sorted(attributes.items()))

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FrozenAttributes) and self._key == other._key


def _key_of(value: Any) -> Hashable:
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    return tuple(map(_key_of, value)) if isinstance(value, list | tuple) else repr(value)
