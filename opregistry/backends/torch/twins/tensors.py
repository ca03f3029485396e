"""Finds and compares tensors."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from itertools import permutations
from typing import Any

from torch import Tensor, nn

# Of the norm. Rounding gives about 1e-6, and a wrong setting seldom less than 1e-3.
TOLERANCE = 1e-4

_MOST_PERMUTED_AXES = 5


def tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple | Mapping):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from tensors_in(item)


def own_tensors(module: nn.Module) -> dict[str, Tensor]:
    named = [*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)]
    return {name: tensor for name, tensor in named if tensor.is_floating_point()}


def is_uniform(tensor: Tensor) -> bool:
    return bool((tensor == tensor.flatten()[:1]).all())


def difference(got: Tensor, want: Tensor) -> float:
    """Relative to the norm. The axes may be in another order, as with `batch_first`."""
    if got.numel() != want.numel():
        return math.inf
    got, want = (each.squeeze().float().nan_to_num(0.0, 1e9, -1e9) for each in (got, want))
    least, scale = math.inf, want.norm().item() or 1.0
    for arranged in _arrangements(got, want):
        least = min(least, (arranged - want).norm().item() / scale)
        if least <= TOLERANCE:
            break
    return least


def _arrangements(got: Tensor, want: Tensor) -> Iterator[Tensor]:
    yield got.reshape(want.shape)
    if 2 <= got.dim() <= _MOST_PERMUTED_AXES:
        _, *orders = permutations(range(got.dim()))
        yield from (each for order in orders if (each := got.permute(order)).shape == want.shape)


def agree(got: Tensor, want: Tensor) -> bool:
    return difference(got, want) <= TOLERANCE
