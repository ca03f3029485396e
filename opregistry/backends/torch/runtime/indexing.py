"""Slices, gathers, scatters and sorting, by ONNX's rules."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor


def slice_along(x: Tensor, dim: int, start: int, stop: int, step: int) -> Tensor:
    """The step may be negative."""
    x = x.movedim(dim, 0)
    if step > 0:
        return x[start:stop:step].movedim(0, dim)
    size = x.shape[0]
    start = min(max(start + size if start < 0 else start, 0), size - 1)
    stop = min(max(stop + size if stop < 0 else stop, -1), size - 1)
    return x[stop + 1 : start + 1].flip(0)[::-step].movedim(0, dim)


def from_front(indices: Tensor, size: int) -> Tensor:
    return torch.where(indices < 0, indices + size, indices).long()


def gather_nd(x: Tensor, indices: Tensor, batch_dims: int = 0) -> Tensor:
    """The last axis of `indices` holds coordinates."""
    batches = []
    for dim in range(batch_dims):
        positions = torch.arange(x.shape[dim], device=x.device)
        batches.append(positions.view(-1, *[1] * (indices.dim() - 2 - dim)))
    return x[(*batches, *indices.unbind(-1))]


def scatter(
    x: Tensor, dim: int, indices: Tensor, updates: Tensor, reduce: str | None = None
) -> Tensor:
    """Of several updates of one element the last wins, on every device."""
    updates = updates.to(x.dtype)
    if reduce is not None:
        return x.scatter_reduce(dim, indices, updates, reduce)
    if not indices.numel():
        return x
    if indices.shape[dim] == 1:
        return x.scatter(dim, indices, updates)
    order = torch.ones_like(indices).cumsum(dim)
    latest = torch.zeros_like(x, dtype=torch.int64)
    latest = latest.scatter_reduce(dim, indices, order, "amax")
    # The updates that lose go to a spare slot.
    wins = latest.gather(dim, indices) == order
    spare = torch.cat([x, x.narrow(dim, 0, 1)], dim)
    written = spare.scatter(dim, torch.where(wins, indices, x.shape[dim]), updates)
    return written.narrow(dim, 0, x.shape[dim])


def scatter_nd(
    x: Tensor, indices: Tensor, updates: Tensor, reduce: str | None = None
) -> Tensor:
    """The last axis of `indices` holds coordinates."""
    depth = indices.shape[-1]
    count, width = math.prod(x.shape[:depth]), math.prod(x.shape[depth:])
    numbered = torch.arange(count, device=x.device).view(x.shape[:depth])
    rows = numbered[indices.unbind(-1)].reshape(-1, 1).expand(-1, width)
    flat = x.reshape(count, width)
    return scatter(flat, 0, rows, updates.reshape(rows.shape), reduce).reshape(x.shape)


def is_class(indices: Tensor, depth: int, dim: int) -> Tensor:
    """A one-hot mask. A negative index counts from the end, and a stray one is cold."""
    classes = torch.arange(depth, device=indices.device)
    return (from_front(indices.long(), depth)[..., None] == classes).movedim(-1, dim)


def reverse_sequences(x: Tensor, lengths: Tensor) -> Tensor:
    """`x` is [time, batch, ...]. What lies past a sequence's length stays in place."""
    steps = torch.arange(x.shape[0], device=x.device)[:, None]
    sources = torch.where(steps < lengths, lengths - 1 - steps, steps)
    return x[sources, torch.arange(x.shape[1], device=x.device)]


def pad_from_inside(x: Tensor, pads: Sequence[int], mode: str) -> Tensor:
    """F.pad's "reflect", "edge" or "wrap", for any axes and types."""
    for pair in range(len(pads) // 2):
        dim, before, after = -1 - pair, pads[2 * pair], pads[2 * pair + 1]
        if before == 0 and after == 0:
            continue
        size = x.shape[dim] + min(before, 0) + min(after, 0)
        x = x.narrow(dim, max(-before, 0), size)
        at = torch.arange(-max(before, 0), size + max(after, 0), device=x.device)
        if mode == "reflect" and size > 1:
            at = size - 1 - (at % (2 * size - 2) - (size - 1)).abs()
        x = x.index_select(dim, at % size if mode == "wrap" else at.clamp(0, size - 1))
    return x


def stable_topk(
    x: Tensor, k: int, dim: int, largest: bool = True
) -> tuple[Tensor, Tensor]:
    """Equal values keep their order, which torch.topk does not promise."""
    values, indices = x.sort(dim=dim, descending=largest, stable=True)
    return values.narrow(dim, 0, k), indices.narrow(dim, 0, k)


def unique(
    x: Tensor, dim: int | None = None, by_value: bool = True
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The values, where each first occurs, the inverse, and the counts."""
    x, dim = (x.flatten(), 0) if dim is None else (x, dim)
    along = dim if x.dim() > 1 else None
    _, inverse, counts = torch.unique(x.detach(), True, True, True, along)
    positions = torch.arange(len(inverse), device=x.device)
    first = torch.full_like(counts, len(inverse))
    first = first.scatter_reduce(0, inverse, positions, "amin")
    if not by_value:
        first, order = first.sort()
        inverse, counts = order.argsort()[inverse], counts[order]
    return x.index_select(dim, first), first, inverse, counts
