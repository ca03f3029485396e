"""The problems that are timed: each operator, with what a PyTorch user would write in its place."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import opregistry


@dataclass
class Case:
    group: str
    name: str
    ours: Callable[..., Any]
    theirs: Callable[..., Any]
    inputs: list[Tensor]
    # What forward and backward together must read and write.
    bytes_moved: int
    worth_compiling: bool = True


def _name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def depthwise(device: str, dtype: torch.dtype, channels_last: bool) -> Iterator[Case]:
    layout = torch.channels_last if channels_last else torch.contiguous_format
    group = f"depthwise {_name(dtype)}" + " channels-last" * channels_last
    for batch, *shape in [(192, 576, 19, 19), (96, 288, 38, 38), (96, 144, 56, 56), (48, 72, 96, 128)]:
        x = torch.randn(batch if device == "cuda" else batch // 12, *shape, device=device, dtype=dtype)
        x = x.contiguous(memory_format=layout).requires_grad_()
        channels = shape[0]
        for side, stride in [(side, stride) for side in (3, 5, 7) for stride in (1, 2)]:
            weight = torch.randn(channels, 1, side, side, device=device, dtype=dtype, requires_grad=True)
            geometry = {"kernel": (side, side), "stride": (stride, stride), "pad": (side // 2, side // 2)}
            ours = partial(
                opregistry.lookup("mxnet::Convolution"),
                num_filter=channels,
                num_group=channels,
                no_bias=True,
                **geometry,
            )
            theirs = partial(F.conv2d, stride=stride, padding=side // 2, groups=channels)
            moved = 3 * x.nbytes + 2 * ours(x, weight).nbytes
            name = f"{shape[1]}x{shape[2]} k{side} s{stride}"
            yield Case(group, name, ours, theirs, [x, weight], moved, worth_compiling=False)


def _focal_loss(scores: Tensor, labels: Tensor, normalizer: Tensor) -> tuple[Tensor, Tensor]:
    p = scores.unflatten(1, (-1, 81)).softmax(2)
    labelled = p.gather(2, labels.long().clamp(min=0).unsqueeze(2)).squeeze(2)
    weight = (labels >= 0) * torch.where(labels == 0, 0.75, 0.25) / normalizer.clamp(min=1)
    return -((1 - labelled) ** 2 * labelled.clamp(min=1e-38).log() * weight).sum(), p


def focal(device: str, dtype: torch.dtype) -> Iterator[Case]:
    for batch, *size in [(12, 80, 112), (36, 50, 67)]:
        batch = batch if device == "cuda" else batch // 6
        scores = torch.randn(batch, 9 * 81, *size, device=device, dtype=dtype, requires_grad=True)
        labels = torch.randint(-1, 81, (batch, 9, *size), device=device, dtype=torch.int32)
        ours = partial(opregistry.lookup("caffe2::SoftmaxFocalLoss"), gamma=2.0)
        inputs = [scores, labels, torch.tensor([100.0], device=device)]
        moved = 4 * scores.nbytes + 2 * labels.nbytes
        yield Case(
            f"SoftmaxFocalLoss {_name(dtype)}", f"{size[0]}x{size[1]}", ours, _focal_loss, inputs, moved
        )


def p_norm(device: str, dtype: torch.dtype) -> Iterator[Case]:
    for shape, axis in [((90000, 1001), 1), ((9000, 10007), 0), ((120, 250, 3000), 1), ((900000, 100), 1)]:
        x = torch.randn(
            shape[0] if device == "cuda" else shape[0] // 6, *shape[1:], device=device, dtype=dtype
        )
        for order in (2.0, 3.0, math.inf) + (1.0,) * (axis == 0):
            ours = partial(opregistry.lookup("paddle::p_norm"), porder=order, axis=axis)
            theirs = partial(torch.linalg.vector_norm, ord=order, dim=axis)
            name = f"{'x'.join(map(str, x.shape))} axis {axis} p={order:g}"
            yield Case(f"p_norm {_name(dtype)}", name, ours, theirs, [x.requires_grad_()], 3 * x.nbytes)


def pointwise_losses(device: str, dtype: torch.dtype) -> Iterator[Case]:
    shape = (60000 if device == "cuda" else 10000, 1001)
    x, target = (torch.rand(shape, device=device).clamp(0.01, 0.99).to(dtype) for _ in range(2))
    inputs = [x.requires_grad_(), target]
    for reduce, arrays in [(True, 4), (False, 6)]:
        reduction = "sum" if reduce else "none"
        ours = partial(opregistry.lookup("paddle::kldiv_loss"), reduction=reduction)
        theirs = partial(F.kl_div, reduction=reduction)
        yield Case(f"kldiv_loss {_name(dtype)}", reduction, ours, theirs, inputs, arrays * x.nbytes)
        ours = partial(opregistry.lookup("thnn::binary_cross_entropy"), reduce=reduce, size_average=False)
        theirs = partial(F.binary_cross_entropy, reduction=reduction)
        yield Case(
            f"binary_cross_entropy {_name(dtype)}", reduction, ours, theirs, inputs, (arrays + 1) * x.nbytes
        )


FAMILIES: dict[str, Callable[[str, torch.dtype], Iterator[Case]]] = {
    "depthwise": partial(depthwise, channels_last=False),
    "channels-last": partial(depthwise, channels_last=True),
    "focal": focal,
    "p_norm": p_norm,
    "pointwise": pointwise_losses,
}
