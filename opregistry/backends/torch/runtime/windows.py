"""Padding and pooling in the forms that torch's own functions lack."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from opregistry.backends.torch.runtime.indexing import scatter


def window_pads(
    x: Tensor,
    kernel: Sequence[int],
    stride: Sequence[int],
    pads: Sequence[int] | str,
    ceil_mode: bool = False,
    dilation: Sequence[int] | None = None,
) -> tuple[list[int], list[int]]:
    """For F.pad: the padding asked for, and the overhang of the last window past it.

    `pads` is all beginnings and then all ends, or "same_upper" or "same_lower".
    """
    padding: list[int] = []
    overhang: list[int] = []
    for axis, step in enumerate(stride):
        size = x.shape[2 + axis]
        span = (kernel[axis] - 1) * (dilation[axis] if dilation else 1) + 1
        if isinstance(pads, str):
            total = max((size - 1) // step * step + span - size, 0)
            before = (total + (pads == "same_lower")) // 2
            after = total - before
        else:
            before, after = pads[axis], pads[len(stride) + axis]
        slack = size + before + after - span
        last = (slack + step - 1 if ceil_mode else slack) // step * step
        if ceil_mode and last >= size + before:
            last -= step
        padding = [before, after, *padding]
        overhang = [0, last - slack, *overhang]
    return padding, overhang


def pad_same(
    x: Tensor,
    kernel: Sequence[int],
    stride: Sequence[int],
    dilation: Sequence[int],
    lower: bool = False,
) -> Tensor:
    """So that a convolution gives ceil(size / stride) outputs."""
    mode = "same_lower" if lower else "same_upper"
    return F.pad(x, window_pads(x, kernel, stride, mode, False, dilation)[0])


def crop_to(
    x: Tensor, sizes: Sequence[int], extra: Sequence[int], upper: bool
) -> Tensor:
    """Cuts a transposed convolution's output evenly. `extra` counts as more of it."""
    pads: list[int] = []
    for axis, size in enumerate(sizes):
        own = x.shape[2 + axis]
        before = (max(own + extra[axis] - size, 0) + (not upper)) // 2
        pads = [-before, size - own + before, *pads]
    return F.pad(x, pads)


def max_pool_input(
    x: Tensor,
    kernel: Sequence[int],
    stride: Sequence[int],
    pads: Sequence[int] | str,
    ceil_mode: bool,
    dilation: Sequence[int] | None,
) -> tuple[Tensor, list[int]]:
    padding, overhang = window_pads(x, kernel, stride, pads, ceil_mode, dilation)
    total = [pad + overhang[index] for index, pad in enumerate(padding)]
    floats = x if x.is_floating_point() else x.float()
    return F.pad(floats, total, value=-torch.inf), total


def max_pool(
    x: Tensor,
    kernel: Sequence[int],
    stride: Sequence[int],
    pads: Sequence[int] | str,
    ceil_mode: bool = False,
    dilation: Sequence[int] | None = None,
) -> Tensor:
    padded, _ = max_pool_input(x, kernel, stride, pads, ceil_mode, dilation)
    pool = getattr(F, f"max_pool{len(kernel)}d")
    pooled: Tensor = pool(padded, kernel, stride, 0, dilation or 1)
    return pooled.to(x.dtype)


def max_pool_indices(
    x: Tensor,
    kernel: Sequence[int],
    stride: Sequence[int],
    pads: Sequence[int] | str,
    ceil_mode: bool = False,
    dilation: Sequence[int] | None = None,
    column_major: bool = False,
) -> tuple[Tensor, Tensor]:
    """The indices count through the whole of `x`, not through one plane."""
    padded, total = max_pool_input(x, kernel, stride, pads, ceil_mode, dilation)
    pool = getattr(F, f"max_pool{len(kernel)}d")
    pooled, at = pool(padded, kernel, stride, 0, dilation or 1, return_indices=True)
    order = [0, 1, *range(x.dim() - 1, 1, -1)] if column_major else range(x.dim())
    numbered = torch.arange(x.numel(), device=x.device)
    numbered = numbered.view([x.shape[dim] for dim in order]).permute(*order)
    indices = F.pad(numbered, total).flatten(2).gather(2, at.flatten(2))
    return pooled.to(x.dtype), indices.view_as(at)


def local_response_norm(
    x: Tensor, size: int, alpha: float, beta: float, bias: float
) -> Tensor:
    """Unlike torch's, it takes half types, and an even window leans forwards."""
    squares = x.to(torch.promote_types(x.dtype, torch.float32)).square().flatten(2)
    padded = F.pad(squares, (0, 0, (size - 1) // 2, size // 2))
    means = F.avg_pool2d(padded[:, None], (size, 1), 1).view(x.shape)
    return (x * (bias + alpha * means).pow(-beta)).to(x.dtype)


def max_unpool(x: Tensor, indices: Tensor, sizes: Sequence[int]) -> Tensor:
    flat = x.new_zeros(math.prod(sizes))
    return scatter(flat, 0, indices.flatten(), x.flatten()).reshape(sizes)


def average_pool(
    x: Tensor,
    kernel: Sequence[int],
    stride: Sequence[int],
    pads: Sequence[int] | str,
    ceil_mode: bool = False,
    count_include_pad: bool = False,
) -> Tensor:
    padding, overhang = window_pads(x, kernel, stride, pads, ceil_mode)
    pool = getattr(F, f"avg_pool{len(kernel)}d")
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    ones = wide.new_ones((1, 1, *x.shape[2:]))
    counted = F.pad(F.pad(ones, padding, value=float(count_include_pad)), overhang)
    means: Tensor = pool(F.pad(F.pad(wide, padding), overhang), kernel, stride)
    shares: Tensor = pool(counted, kernel, stride)
    return (means / torch.where(shares > 0, shares, 1)).to(x.dtype)
