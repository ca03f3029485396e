"""Checks, and small gaps between ONNX and torch."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from opregistry.errors import Error


def check_shape(x: Tensor, name: str, sizes: Sequence[int | None]) -> Tensor:
    """The port is only right for this rank, and for each size that is not None."""
    fits = x.dim() == len(sizes)
    for axis, size in enumerate(sizes):
        fits = fits and (size is None or x.shape[axis] == size)
    if not fits:
        wanted = ", ".join("any" if size is None else str(size) for size in sizes)
        raise Error(
            f"{name} is {list(x.shape)}, but the model was ported for [{wanted}]. "
            "Port it again with an example of this shape."
        )
    return x


def float32(number: float) -> float:
    """Rounds as the original did, which computed its sizes in float32."""
    # In arithmetic, because torch.compile cannot trace struct on a symbolic size.
    if number == 0 or not abs(number) < 3.4e38:
        return number
    unit: float = 2.0 ** (math.floor(math.log2(abs(number))) - 23)
    return round(number / unit) * unit


def representable(number: float, x: Tensor) -> float:
    """Limits a large number to the range of `x`, which may be of a half type."""
    limits = torch.finfo(x.dtype)
    return min(max(number, limits.min), limits.max)


def smallest_normal(x: Tensor) -> float:
    return torch.finfo(x.dtype).tiny


def ratio(a: float, b: float) -> float:
    """As for tensors, dividing by zero is no error."""
    return a / b if b != 0 else a * torch.inf


def choose(condition: bool, a: Any, b: Any) -> Any:
    """As a function, so that a trace can hold it."""
    return a if condition else b


def arange(
    start: float, stop: float, step: float, dtype: torch.dtype, device: torch.device
) -> Tensor:
    """Empty where torch.arange would refuse."""
    if dtype == torch.float32:
        start, stop, step = float32(start), float32(stop), float32(step)
    count = max(math.ceil((stop - start) / step), 0)
    return (torch.arange(count, device=device).to(dtype) * step + start).to(dtype)


def reshape_keeping_zeros(x: Tensor, sizes: Sequence[int]) -> Tensor:
    """A size of 0 keeps that of the same axis."""
    return x.reshape([size or x.shape[axis] for axis, size in enumerate(sizes)])


def broadcast_with(x: Tensor, sizes: Sequence[int]) -> Tensor:
    """Unlike expand, a size of 1 keeps the tensor's own."""
    shape = torch.broadcast_shapes(x.shape, sizes)  # type: ignore[no-untyped-call]
    return x.expand(shape)


def unsqueeze_all(x: Tensor, dims: Sequence[int]) -> Tensor:
    rank = x.dim() + len(dims)
    for dim in sorted(dim % rank for dim in dims):
        x = x.unsqueeze(dim)
    return x


def split_evenly(x: Tensor, count: int, dim: int) -> tuple[Tensor, ...]:
    """Unlike chunk, it refuses a size that does not divide."""
    return torch.split(x, [x.shape[dim] // count] * count, dim)


def stack_steps(
    steps: list[Tensor], sizes: Sequence[int], dtype: torch.dtype, device: torch.device
) -> Tensor:
    if steps:
        return torch.stack(steps)
    return torch.zeros((0, *sizes), dtype=dtype, device=device)


def integer_matmul(a: Tensor, b: Tensor) -> Tensor:
    """CUDA has no kernel for it."""
    return (a.cpu() @ b.cpu()).to(a.device)


def product(x: Tensor, dims: int | Sequence[int], keepdim: bool = False) -> Tensor:
    listed = [dims] if isinstance(dims, int) else list(dims)
    for dim in listed:
        x = x.prod(dim, keepdim=True)
    return x if keepdim else x.squeeze(listed)


def extreme(
    x: Tensor, dims: int | tuple[int, ...], keepdim: bool = False, largest: bool = True
) -> Tensor:
    """amax or amin. That of no elements is the far end of the type."""
    if x.numel():
        return x.amax(dims, keepdim) if largest else x.amin(dims, keepdim)
    if x.is_floating_point():
        return x.sum(dims, keepdim) + (-torch.inf if largest else torch.inf)
    if x.dtype == torch.bool:
        return x.any(dims, keepdim) if largest else x.all(dims, keepdim)
    limits = torch.iinfo(x.dtype)
    return x.sum(dims, keepdim, dtype=x.dtype) + (limits.min if largest else limits.max)


def shifted(x: Tensor, dim: int) -> Tensor:
    """One step along `dim`, with a zero in front."""
    return F.pad(x.movedim(dim, -1), (1, 0))[..., :-1].movedim(-1, dim)


def saturate(x: Tensor, zero_point: Tensor | int, dtype: torch.dtype) -> Tensor:
    limits = torch.iinfo(dtype)
    return (x.round() + zero_point).clamp(limits.min, limits.max).to(dtype)


def dynamic_quantize(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    low, high = x.min().clamp(max=0), x.max().clamp(min=0)
    scale = torch.where(high == low, 1.0, (high - low) / torch.full_like(low, 255))
    zero_point = saturate(-low / scale, 0, torch.uint8)
    return saturate(x / scale, zero_point, torch.uint8), scale, zero_point
