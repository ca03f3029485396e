"""Checks indices without waiting for the device: a bad one is made 0, and reported when the run ends."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from opregistry.errors import Error


class IndexChecks:
    def __init__(self, count: int, device: torch.device) -> None:
        self._passed = torch.ones(count, dtype=torch.bool, device=device)
        self._places: dict[str, int] = {}

    def require_index(self, x: Tensor, holds: Tensor, message: str) -> Tensor:
        if message not in self._places:
            self._places[message] = len(self._places)
        passes = holds.all()
        self._passed[self._places[message]].logical_and_(passes)
        return torch.where(passes, x, torch.zeros_like(x))

    @contextmanager
    def reported(self) -> Iterator[None]:
        """A failed check is the cause of whatever went wrong after it."""
        try:
            yield
        finally:
            if self._places and not all(verdicts := self._passed.tolist()):
                self._passed.fill_(True)
                raise Error(list(self._places)[verdicts.index(False)])
