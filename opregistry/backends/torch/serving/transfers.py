"""Moves arrays to and from a GPU through pinned memory, which is several times as fast as pageable."""

from __future__ import annotations

import weakref
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from opregistry.backends.torch.convert import viewed_as_array, viewed_as_tensor

# A result lives in pinned memory, to save a copy, until the caller holds this much of it.
_MOST_PINNED_BYTES = 1 << 28
_lent: dict[int, int] = {}


def pinned(array: np.ndarray) -> Tensor:
    tensor = viewed_as_tensor(array)
    return torch.empty_like(tensor, pin_memory=True).copy_(tensor)


def to_arrays(tensors: Sequence[Tensor]) -> list[np.ndarray]:
    """Waits for the current stream once."""
    staged = [
        torch.empty(x.shape, dtype=x.dtype, pin_memory=True).copy_(x, non_blocking=True) for x in tensors
    ]
    torch.cuda.current_stream().synchronize()
    return [_handed_over(viewed_as_array(tensor)) for tensor in staged]


def _handed_over(array: np.ndarray) -> np.ndarray:
    if array.nbytes < 1 << 16 or sum(list(_lent.values())) + array.nbytes > _MOST_PINNED_BYTES:
        return array.copy()
    # Every view of the array keeps its base alive.
    _lent[id(array.base)] = array.nbytes
    weakref.finalize(array.base, _lent.pop, id(array.base))
    return array
