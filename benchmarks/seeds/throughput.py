"""Times forward plus backward of the five seed operators on large tensors, beside PyTorch and the floor."""

from __future__ import annotations

import argparse
from collections import defaultdict
from collections.abc import Callable
from statistics import geometric_mean
from typing import Any

import torch
from cases import FAMILIES, Case
from timing import bandwidth, seconds


def training_step(function: Callable[..., Any], case: Case) -> Callable[[], object]:
    def forward(inputs: list[torch.Tensor]) -> torch.Tensor:
        outputs = function(*inputs)
        return outputs[0] if isinstance(outputs, tuple) else outputs

    def fresh_leaves() -> list[torch.Tensor]:
        return [each.detach().requires_grad_(each.requires_grad) for each in case.inputs]

    upstream = torch.rand_like(forward(fresh_leaves()))

    def step() -> object:
        inputs = fresh_leaves()
        return torch.autograd.grad(forward(inputs), [each for each in inputs if each.requires_grad], upstream)

    return step


def row(label: str, shares: dict[str, float]) -> str:
    cells = [f"{shares[who]:.0%}" if who in shares else "" for who in ("ours", "eager", "compiled")]
    return f"| {label} | {' | '.join(cells)} | {shares['ours'] / shares['eager']:.1f}x |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--only", nargs="+", choices=list(FAMILIES), default=list(FAMILIES))
    parser.add_argument("--dtypes", nargs="+", default=["float32"])
    parser.add_argument("--compile", action="store_true", help="time torch.compile too")
    parser.add_argument("--each", action="store_true", help="print every case, not only the means")
    args = parser.parse_args()

    rate = bandwidth(args.device)
    machine = torch.cuda.get_device_name() if args.device == "cuda" else f"{torch.get_num_threads()} threads"
    print(f"{machine}, torch {torch.__version__}, {rate / 1e9:.0f} GB/s. Floor over time:\n")
    print("| operator | opregistry | eager | compiled | over eager |\n|---|---|---|---|---|")
    groups: dict[str, list[dict[str, float]]] = defaultdict(list)
    for family, dtype in [(family, dtype) for family in args.only for dtype in args.dtypes]:
        for case in FAMILIES[family](args.device, getattr(torch, dtype)):
            rivals = {"ours": case.ours, "eager": case.theirs}
            if args.compile and case.worth_compiling:
                torch.compiler.reset()
                rivals["compiled"] = torch.compile(case.theirs, dynamic=False)
            floor = case.bytes_moved / rate
            shares = {who: floor / seconds(training_step(f, case), args.device) for who, f in rivals.items()}
            groups[case.group].append(shares)
            if args.each:
                print(row(f"{case.group}, {case.name}", shares), flush=True)
    for group, results in groups.items():
        print(row(group, {who: geometric_mean(each[who] for each in results) for who in results[0]}))
    slowest = min(each["ours"] / each["eager"] for results in groups.values() for each in results)
    print(f"\nThe least gain over eager in any case: {slowest:.2f}x")


if __name__ == "__main__":
    main()
