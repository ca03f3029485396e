"""Checks the five seed operators against PyTorch on large tensors, then times forward plus backward."""

from __future__ import annotations

import argparse
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import chart
import torch
from cases import FAMILIES, Case
from timing import bandwidth, seconds
from torch import Tensor


def _result(function: Callable[..., Any], inputs: list[Tensor]) -> Tensor:
    outputs = function(*inputs)
    return outputs[0] if isinstance(outputs, tuple) else outputs


def _both_passes(function: Callable[..., Any], inputs: list[Tensor], upstream: Tensor) -> list[Tensor]:
    leaves = [each.detach().requires_grad_(each.requires_grad) for each in inputs]
    y = _result(function, leaves)
    return [y.detach(), *torch.autograd.grad(y, [each for each in leaves if each.requires_grad], upstream)]


def training_step(function: Callable[..., Any], case: Case) -> Callable[[], object]:
    with torch.no_grad():
        upstream = torch.rand_like(_result(case.ours, case.inputs))
    return partial(_both_passes, function, case.inputs, upstream)


def check(case: Case) -> None:
    """Stops the run unless the result and every gradient agree with PyTorch's in float32."""
    with torch.no_grad():
        upstream = torch.randn_like(_result(case.ours, case.inputs))
    got = _both_passes(case.ours, case.inputs, upstream)
    widened = [each.float() if each.is_floating_point() else each for each in case.inputs]
    with torch.backends.cudnn.flags(enabled=False):  # cuDNN may round to TF32
        wanted = _both_passes(case.theirs, widened, upstream.float())
    for index, (one, other) in enumerate(zip(got, wanted, strict=True)):
        # A sum may be past float16's range, and is then infinite on both sides.
        difference = torch.where(one == other.to(one.dtype), 0, one - other)
        error = float(difference.norm() / other.norm())
        if not error < max(1e-4, 2 * torch.finfo(one.dtype).eps):
            what = f"gradient {index}" if index else "the result"
            raise SystemExit(f"{case.group}, {case.name}: {what} differs from PyTorch's by {error:.1e}")


def measure(case: Case, device: str, rate: float, compiles: bool) -> dict[str, float]:
    rivals = {"ours": case.ours, "eager": case.theirs}
    if compiles and case.worth_compiling:
        torch.compiler.reset()
        rivals["compiled"] = torch.compile(case.theirs, dynamic=False)
    floor = case.bytes_moved / rate
    return {who: floor / seconds(training_step(function, case), device) for who, function in rivals.items()}


def usual_dtypes(family: str, device: str) -> list[str]:
    has_halves = device == "cuda" and family in ("depthwise", "channels-last")
    return ["float32", "float16"] if has_halves else ["float32"]


def row(label: str, shares: dict[str, float]) -> str:
    cells = [f"{shares[who]:.0%}" if who in shares else "" for who in ("ours", "eager", "compiled")]
    return f"| {label} | {' | '.join(cells)} | {shares['ours'] / shares['eager']:.1f}x |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--only", nargs="+", choices=list(FAMILIES), default=list(FAMILIES))
    parser.add_argument("--dtypes", nargs="+", help="default: float32, and float16 for CUDA convolutions")
    parser.add_argument("--no-compile", action="store_true", help="leave torch.compile out")
    parser.add_argument("--each", action="store_true", help="print every case, not only the means")
    parser.add_argument("--chart", type=Path, metavar="FILE.svg", help="draw the table, with matplotlib")
    args = parser.parse_args()
    if args.chart and not find_spec("matplotlib"):
        parser.error("--chart needs matplotlib")

    rate = bandwidth(args.device)
    machine = torch.cuda.get_device_name() if args.device == "cuda" else f"{torch.get_num_threads()} threads"
    title = f"{machine}, torch {torch.__version__}, {rate / 1e9:.0f} GB/s"
    print(f"{title}. Floor over time:\n")
    print("| operator | opregistry | eager | compiled | over eager |\n|---|---|---|---|---|")
    groups: dict[str, list[dict[str, float]]] = defaultdict(list)
    for family in args.only:
        for dtype in args.dtypes or usual_dtypes(family, args.device):
            for case in FAMILIES[family](args.device, getattr(torch, dtype)):
                check(case)
                groups[case.group].append(measure(case, args.device, rate, not args.no_compile))
                if args.each:
                    print(row(f"{case.group}, {case.name}", groups[case.group][-1]), flush=True)
    means = {
        group: {who: geometric_mean(each[who] for each in results) for who in results[0]}
        for group, results in groups.items()
    }
    for group, shares in means.items():
        print(row(group, shares))
    slowest = min(each["ours"] / each["eager"] for results in groups.values() for each in results)
    print(f"\nEvery result agreed with PyTorch's. The least gain over eager in any case: {slowest:.2f}x")
    if args.chart:
        chart.draw(means, title, args.chart)


if __name__ == "__main__":
    main()
