"""Times the region operators beside torchvision's, once their results are seen to agree.

    python benchmarks/regions.py [--device cpu|cuda] [--threads N]

Times are medians of whole Python calls, and on a GPU also of the device's work alone. Without torchvision
only ours are shown.
"""

from __future__ import annotations

import argparse
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from opregistry import lookup

try:
    from torchvision import ops as vision
except ImportError:
    vision = None


Clock = Callable[[Callable[[], Any], str], float]


@dataclass
class Case:
    name: str
    inputs: list[Tensor]
    ours: Callable[..., Tensor]
    theirs: Callable[..., Tensor]


def boxes(count: int, x: Tensor, least: float, most: float) -> Tensor:
    """Boxes inside the map, whose sides are between these numbers of pixels."""
    room = torch.tensor([x.shape[3] - 1.0, x.shape[2] - 1.0])
    sizes = torch.minimum(least + torch.rand(count, 2) * (most - least), room)
    near = torch.rand(count, 2) * (room - sizes)
    images = torch.arange(count)[:, None] * len(x) // count
    return torch.cat([images, near, near + sizes], 1).to(x.device)


def align(name: str, x: Tensor, rois: Tensor, bins: int, ratio: int) -> Case:
    attributes = {"pooled_h": bins, "pooled_w": bins, "sampling_ratio": ratio, "aligned": True}
    op, rois = lookup("caffe2::RoIAlign"), rois.to(x.dtype)
    return Case(
        f"RoIAlign, {len(rois)} boxes, {name}",
        [x],
        lambda x: op(x, rois, **attributes),
        lambda x: vision.roi_align(x, rois, bins, 1.0, ratio, True),
    )


def pools(x: Tensor, scores: Tensor, rois: Tensor) -> Iterator[Case]:
    largest, mean = lookup("caffe2::RoIPool"), lookup("mxnet::_contrib_PSROIPooling")
    yield Case(
        f"RoIPool, {len(rois)} boxes",
        [x],
        lambda x: largest(x, rois, pooled_h=7, pooled_w=7)[0],
        lambda x: vision.roi_pool(x, rois, 7),
    )
    # torchvision does not count the far corner. Sides of 7k pixels leave no edge to rounding.
    near = rois[:, 1:3].floor().clamp(max=min(scores.shape[2:]) - 23)
    sides = 7 * torch.randint_like(near, 1, 4)
    inclusive, exclusive = (torch.cat([rois[:, :1], near, near + sides - less], 1) for less in (1, 0))
    yield Case(
        f"PSRoIPool, {len(rois)} boxes",
        [scores],
        lambda x: mean(x, inclusive, pooled_size=7, output_dim=x.shape[1] // 49, spatial_scale=1.0),
        lambda x: vision.ps_roi_pool(x, exclusive, 7),
    )


def convolution(x: Tensor, groups: int = 1) -> Case:
    batch, channels, *sizes = x.shape
    op = lookup("mmcv::MMCVModulatedDeformConv2d")
    # Off the pixels, and exact in half precision, in which torchvision adds them to the positions.
    offset = torch.randint(-8, 8, (batch, 18, *sizes)) / 4 + 1 / 8
    others = [offset, torch.rand(batch, 9, *sizes), torch.randn(channels, channels // groups, 3, 3) / 16]
    return Case(
        f"DCNv2, {'x'.join(map(str, x.shape))}" + f", {groups} groups" * (groups > 1),
        [x, *(each.to(x) for each in others)],
        partial(op, padding=1, groups=groups),
        lambda x, offset, mask, weight: vision.deform_conv2d(x, offset, weight, padding=1, mask=mask),
    )


def cases(device: str) -> Iterator[Case]:
    """The CPU gets smaller problems, as torchvision takes seconds over the full ones."""
    batch, count, channels = (2, 1000, 256) if device == "cuda" else (1, 100, 128)
    image = partial(torch.randn, batch, device=device)
    fine, coarse = image(channels, 200, 304), image(4 * channels, 38, 50)
    yield align("7x7 on 200x304", fine, boxes(count, fine, 7, 28), 7, 2)
    yield align("7x7 on 200x304", fine, boxes(count // 20, fine, 7, 28), 7, 2)
    yield align("adaptive 14x14 on 38x50", coarse, boxes(count // 4, coarse, 3, 40), 14, 0)
    yield from pools(coarse, image(21 * 49, 38, 50), boxes(count // 2, coarse, 3, 40))
    yield convolution(image(channels // 4, 50 * batch, 76 * batch))
    yield convolution(image(2 * channels, 25, 38))
    yield convolution(image(channels, 25 * batch, 38 * batch), groups=32)
    if device == "cuda":
        yield convolution(image(channels, 50, 76))
        yield convolution(image(channels, 50, 76).half())
        yield align("7x7 on 50x76", image(channels, 50, 76).half(), boxes(count, coarse, 7, 28), 7, 2)


def whole_call(function: Callable[[], Any], device: str) -> float:
    repeats = 30 if device == "cuda" else 1
    start = time.perf_counter()
    for _ in range(repeats):
        function()
    if device == "cuda":
        torch.cuda.synchronize()
    return (time.perf_counter() - start) / repeats * 1e3


def device_alone(function: Callable[[], Any], device: str) -> float:
    """The GPU spins while Python queues the call, which then runs without gaps."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda._sleep(10_000_000)
    start.record()
    function()
    end.record()
    end.synchronize()
    return start.elapsed_time(end)


def measure(
    function: Callable[..., Tensor], inputs: list[Tensor], device: str, clock: Clock
) -> tuple[list[Tensor], list[float]]:
    """The output and gradients, and the milliseconds of the forward and of the backward pass."""
    leaves = [each.detach().requires_grad_() for each in inputs]
    y = function(*leaves)
    upstream = torch.linspace(-1, 1, y.numel(), device=device).view(y.shape).to(y.dtype)
    backward = partial(torch.autograd.grad, y, leaves, upstream, retain_graph=True)
    results, rounds = [y.detach(), *backward()], range(7 if device == "cuda" else 3)
    passes = partial(function, *inputs), backward
    return results, [statistics.median(clock(each, device) for _ in rounds) for each in passes]


def row(case: Case, device: str, clock: Clock) -> str:
    got, ours = measure(case.ours, case.inputs, device, clock)
    is_half = case.inputs[0].dtype == torch.float16
    name = case.name + ", float16" * is_half
    if vision is None:
        return f"| {name} | {ours[0]:.3f} | | | {ours[1]:.3f} | | |"
    wanted, theirs = measure(case.theirs, case.inputs, device, clock)
    for one, other in zip(got, wanted, strict=True):
        error = float((one.float() - other.float()).norm() / other.float().norm())
        if not error < (5e-2 if is_half else 1e-4):
            raise SystemExit(f"{name}: differs from torchvision by {error:.1e}")
    cells = [f"{a:.3f} | {b:.3f} | {b / a:.2f}x" for a, b in zip(ours, theirs, strict=True)]
    return f"| {name} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], help="default: every device present")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    tables: list[tuple[str, str, Clock]] = []
    if arguments.device == "cuda" or (arguments.device is None and torch.cuda.is_available()):
        gpu = torch.cuda.get_device_name()
        tables += [(f"{gpu}, whole call", "cuda", whole_call), (f"{gpu}, device alone", "cuda", device_alone)]
    if arguments.device != "cuda":
        tables.append((f"CPU, {arguments.threads} threads", "cpu", whole_call))
    for title, device, clock in tables:
        torch.manual_seed(0)
        print(f"\n| {title} (ms) | forward | torchvision | gain | backward | torchvision | gain |")
        print("|---|" + "--:|" * 6)
        for case in cases(device):
            print(row(case, device, clock), flush=True)


if __name__ == "__main__":
    main()
