"""Names for free sizes, and the sizes of the graph's inputs that each depends on."""

from __future__ import annotations

from collections.abc import Iterable

from opregistry.graph.value import Dim

# An input's name and one of its axes.
Axis = tuple[str, int]


class SizeNeeded(Exception):
    """A lowering needs a number. The pass pins these axes to the example's sizes and starts again."""

    def __init__(self, axes: frozenset[Axis]) -> None:
        self.axes = axes


class Symbols:
    def __init__(self) -> None:
        self._origins: dict[str, frozenset[Axis]] = {}

    def of_input(self, name: str, axis: int) -> str:
        symbol = f"{name}_dim{axis}"
        self._origins[symbol] = frozenset({(name, axis)})
        return symbol

    def derived(self, sources: Iterable[Dim] = ()) -> str:
        """A new size that depends on `sources`, or on the data if there are none."""
        symbol = f"?{len(self._origins)}"
        self._origins[symbol] = self.origins(sources)
        return symbol

    def origins(self, dims: Iterable[Dim]) -> frozenset[Axis]:
        return frozenset().union(*(self._origins[dim] for dim in dims if isinstance(dim, str)))

    def __contains__(self, symbol: str) -> bool:
        return symbol in self._origins


def is_derived(symbol: str | None) -> bool:
    return symbol is None or symbol.startswith("?")
