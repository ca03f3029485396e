"""ONNX's Resize, one axis at a time."""

from collections.abc import Sequence

import torch
from torch import Tensor

from opregistry.backends.torch.runtime.basics import float32


def source_positions(
    at: Tensor, size: int, scale: float, coordinates: str, region: Sequence[float]
) -> Tensor:
    """Where each output element lies in the input."""
    length = at.shape[0]
    # Dividing by a Python number may multiply by its reciprocal, and round otherwise.
    divisor, last = at.new_full((), scale), at.new_full((), max(length - 1, 1))
    if coordinates == "asymmetric":
        return at / divisor
    if coordinates == "align_corners":
        return at * (size - 1) / last
    if coordinates == "tf_half_pixel_for_nn":
        return (at + 0.5) / divisor
    if coordinates == "tf_crop_and_resize":
        start, stop = (at.new_full((), edge) for edge in region)
        if length == 1:
            return at + 0.5 * (start + stop) * (size - 1)
        return start * (size - 1) + at * (stop - start) * (size - 1) / last
    if coordinates == "pytorch_half_pixel" and length == 1:
        return at
    if coordinates == "half_pixel_symmetric":
        return size / 2 * (1 - length / (size * scale)) + (at + 0.5) / divisor - 0.5
    return (at + 0.5) / divisor - 0.5


def nearest_index(at: Tensor, rounding: str) -> Tensor:
    if rounding == "round_prefer_floor":
        return (at - 0.5).ceil()
    if rounding == "round_prefer_ceil":
        return (at + 0.5).floor()
    return at.floor() if rounding == "floor" else at.ceil()


def cubic_weights(distance: Tensor, a: float) -> Tensor:
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a
    return torch.where(distance <= 1, near, far)


def resize(
    x: Tensor,
    mode: str,
    coordinates: str,
    sizes: Sequence[int] = (),
    scales: Sequence[float] = (),
    rounding: str = "floor",
    cubic_a: float = -0.75,
    exclude_outside: bool = False,
    region: Sequence[float] = (),
    outside: float = 0.0,
) -> Tensor:
    """ONNX's Resize. `sizes` or `scales` has an entry for every axis."""
    dtype, rank = x.dtype, x.dim()
    exact = torch.float64 if dtype == torch.float64 and mode != "nearest" else None
    if mode != "nearest":
        x = x.to(torch.promote_types(dtype, torch.float32))
    for dim in reversed(range(rank)):
        size, edges = x.shape[dim], region[dim::rank]
        length = sizes[dim] if sizes else int(float32(size * float32(scales[dim])))
        if length == size and (sizes or scales[dim] == 1) and not region:
            continue
        scale = length / size if sizes else scales[dim]
        at = torch.arange(length, dtype=exact or torch.float32, device=x.device)
        at = source_positions(at, size, scale, coordinates, edges)
        column = [length] + [1] * (rank - 1 - dim)
        if mode == "nearest":
            x = x.index_select(
                dim, nearest_index(at, rounding).clamp(0, size - 1).long()
            )
        else:
            reach = 2 if mode == "cubic" else 1
            offsets = torch.arange(1 - reach, 1 + reach, device=x.device)
            taps = at.floor() + offsets[:, None]
            distance = (at - taps).abs()
            weights = cubic_weights(distance, cubic_a) if reach == 2 else 1 - distance
            if exclude_outside:
                weights = weights * ((taps >= 0) & (taps < size))
                weights = weights / weights.sum(0)
            taps = taps.clamp(0, size - 1).long()
            total = x.index_select(dim, taps[0]) * weights[0].view(column)
            for tap in range(1, 2 * reach):
                total += x.index_select(dim, taps[tap]) * weights[tap].view(column)
            x = total
        if region:
            x = x.masked_fill(((at < 0) | (at > size - 1)).view(column), outside)
    return x.to(dtype)
