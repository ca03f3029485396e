"""Times the box operators of a Faster R-CNN R50-FPN at 800x1216 on CUDA, beside the CPU kernels with the
copies to the host and back, after checking that both give the same bits.

    python benchmarks/detection.py

Equal scores among a level's best make the kernel follow Caffe2's heap step by step, so each operator is timed
with none and with some in every list. A time is the median of whole calls from Python.
"""

import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch

import opregistry

HEIGHT, WIDTH, PROPOSALS, CLASSES = 800, 1216, 1000, 81
REPEATS = 30

Call = tuple[str, list[torch.Tensor], dict[str, Any]]


def scores_of(*shape: int, tied: bool) -> torch.Tensor:
    count = torch.Size(shape).numel()
    return (torch.randperm(count) // (1 + tied) * (1 + tied) / count).view(shape)


def calls(tied: bool) -> Iterator[Call]:
    """Each takes the CPU's results of those before it."""
    torch.manual_seed(0)
    info, levels = torch.tensor([[HEIGHT, WIDTH, 1.0]]), []
    for stride in (4, 8, 16, 32, 64):
        size = -(-HEIGHT // stride), -(-WIDTH // stride)
        anchors = torch.tensor([[-1.4, -0.7, 1.4, 0.7], [-1, -1, 1, 1], [-0.7, -1.4, 0.7, 1.4]]) * 4 * stride
        inputs = [scores_of(1, 3, *size, tied=tied), 0.2 * torch.randn(1, 12, *size), info, anchors]
        limits = {"pre_nms_topN": PROPOSALS, "post_nms_topN": PROPOSALS, "min_size": 0.0}
        yield (call := ("GenerateProposals", inputs, {"spatial_scale": 1 / stride, **limits}))
        levels.append(run(call))
    inputs = [level[output] for output in (0, 1) for level in levels]
    yield (call := ("CollectAndDistributeFpnRpnProposals", inputs, {"rpn_post_nms_topN": PROPOSALS}))
    inputs = [run(call)[0], torch.randn(PROPOSALS, 4 * CLASSES), info]
    yield (call := ("BBoxTransform", inputs, {"weights": (10, 10, 5, 5)}))
    boxes, splits = run(call)
    yield "BoxWithNMSLimit", [scores_of(PROPOSALS, CLASSES, tied=tied), boxes, splits], {"score_thresh": 0.98}


def run(call: Call) -> tuple[torch.Tensor, ...]:
    name, inputs, attributes = call
    return tuple(opregistry.lookup(f"caffe2::{name}")(*inputs, **attributes))


def through_the_host(call: Call) -> tuple[torch.Tensor, ...]:
    name, inputs, attributes = call
    return tuple(each.cuda() for each in run((name, [each.cpu() for each in inputs], attributes)))


def milliseconds(function: Callable[[], object]) -> float:
    times = []
    for _ in range(REPEATS):
        start = time.perf_counter()
        function()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def times_of(call: Call) -> tuple[float, float]:
    name, inputs, attributes = call
    on_gpu = name, [each.cuda() for each in inputs], attributes
    if not all(map(torch.equal, run(on_gpu), through_the_host(on_gpu))):
        raise SystemExit(f"{name} gives other results on CUDA than on the CPU.")
    return milliseconds(partial(run, on_gpu)), milliseconds(partial(through_the_host, on_gpu))


def main() -> None:
    print(f"torch {torch.__version__}, {torch.cuda.get_device_name()}\n")
    print("| operator | first input | no ties, ms | ties, ms | through the host, ms |")
    print("|---|---|--:|--:|--:|")
    rows = []
    for plain, tied in zip(list(calls(False)), list(calls(True)), strict=True):
        (ours, host), (with_ties, _) = times_of(plain), times_of(tied)
        rows.append((ours, with_ties, host))
        shape = "x".join(map(str, plain[1][0].shape))
        print(f"| {plain[0]} | {shape} | {ours:.3f} | {with_ties:.3f} | {host:.3f} |", flush=True)
    print("| all | |", *(f"{sum(column):.3f} |" for column in zip(*rows, strict=True)))


if __name__ == "__main__":
    main()
