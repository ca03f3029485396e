"""An array with its LoD: for each level, outermost first, the offsets at which sequences start."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

Levels = Sequence[Sequence[int]]


class LoDTensor:
    def __init__(self, array: Any = None, offsets: Levels = ()) -> None:
        self.array: Any = array
        self.set_lod(offsets)

    def set(self, array: Any, place: Any = None) -> None:
        self.array = np.array(array)

    def shape(self) -> list[int]:
        return list(np.shape(self.array))

    def lod(self) -> list[list[int]]:
        return [list(level) for level in self._offsets]

    def set_lod(self, lod: Levels) -> None:
        self._offsets = [list(map(int, level)) for level in lod]

    def recursive_sequence_lengths(self) -> list[list[int]]:
        return [np.diff(level).tolist() for level in self._offsets]

    def set_recursive_sequence_lengths(self, recursive_sequence_lengths: Levels) -> None:
        self.set_lod([[0, *accumulate(level)] for level in recursive_sequence_lengths])

    def has_valid_recursive_sequence_lengths(self) -> bool:
        counts = [*(len(level) - 1 for level in self._offsets[1:]), len(self.array)]
        return all(
            level[0] == 0 and level[-1] == count for level, count in zip(self._offsets, counts, strict=False)
        )

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.array, dtype)


def create_lod_tensor(data: Any, recursive_seq_lens: Levels, place: Any = None) -> LoDTensor:
    """A list holds a list of numbers for each sequence."""
    if isinstance(data, list):
        rows = np.concatenate(data)
        data = rows.reshape(*rows.shape, 1)
    tensor = LoDTensor(np.array(data))
    tensor.set_recursive_sequence_lengths(recursive_seq_lens)
    if not tensor.has_valid_recursive_sequence_lengths():
        raise AssertionError(
            f"The lengths {recursive_seq_lens} do not add up to the {len(tensor.array)} rows."
        )
    return tensor
