"""Times hard NMS beside torchvision's, on the CPU and on CUDA, after checking that both keep the same boxes.

    python benchmarks/nms.py [--device cpu cuda]

Without torchvision it prints only our times. A time is the median of whole calls, from Python to the indices.
"""

import argparse
import importlib.util
import statistics
import time
from collections.abc import Callable
from functools import partial

import torch

import opregistry

# The number of boxes, how many crowd around each object, and the threshold.
SETTINGS = [
    (100, 10, 0.5),
    (1000, 10, 0.5),
    (1000, 1, 0.7),
    (6000, 30, 0.7),
    (12000, 1, 0.7),
    (30000, 100, 0.5),
]
ONLY_ON_CUDA = [(100_000, 100, 0.5)]
SECONDS_FOR_EACH = 0.1


def detections(count: int, crowd: int, device: str) -> tuple[torch.Tensor, torch.Tensor]:
    """Jittered copies of objects in an 800 by 1333 image, with distinct scores."""
    torch.manual_seed(count)
    objects = count // crowd
    centres = (torch.rand(objects, 2) * torch.tensor([1333, 800])).repeat(crowd, 1)
    sizes = (16 * 2 ** (4 * torch.rand(objects, 2))).repeat(crowd, 1)
    boxes = torch.cat([centres - sizes / 2, centres + sizes / 2], 1) + 0.1 * sizes.repeat(1, 2) * torch.randn(
        count, 4
    )
    # On a grid of quarter pixels areas are exact, so rounding cannot make the two libraries differ.
    return (boxes * 4).round().div(4).to(device), (torch.randperm(count) / count).to(device)


def timed(run: Callable[[], torch.Tensor], device: str) -> tuple[torch.Tensor, float]:
    """The result, and the milliseconds that a call takes."""
    times: list[float] = []
    while sum(times[1:]) < SECONDS_FOR_EACH and (device == "cuda" or sum(times) < 2 * SECONDS_FOR_EACH):
        start = time.perf_counter()
        kept = run()
        if device == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return kept, 1000 * statistics.median(times[1:] or times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    available = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
    parser.add_argument("--device", nargs="+", choices=available, default=available)
    devices = parser.parse_args().device
    rival = importlib.import_module("torchvision") if importlib.util.find_spec("torchvision") else None
    nms = opregistry.lookup("mmcv::NonMaxSuppression")
    nms(*detections(10, 1, "cpu"), iou_threshold=0.5)

    gpu = f", {torch.cuda.get_device_name()}" if "cuda" in devices else ""
    print(f"torch {torch.__version__}, torchvision {rival.__version__ if rival else 'absent'}{gpu}\n")
    print("| device | boxes | threshold | kept | ours, ms | torchvision, ms | speed-up |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for device in devices:
        for count, crowd, threshold in SETTINGS + ONLY_ON_CUDA * (device == "cuda"):
            inputs = detections(count, crowd, device)
            kept, ours = timed(partial(nms, *inputs, iou_threshold=threshold), device)
            comparison = " | "
            if rival:
                # torchvision's CPU kernel compares with a double, and the legacy kernels with a float.
                wanted, theirs = timed(
                    partial(rival.ops.nms, *inputs, torch.tensor(threshold).item()), device
                )
                if not torch.equal(kept, wanted):
                    raise SystemExit(f"Of {count} boxes on {device}, torchvision keeps others.")
                comparison = f"{theirs:.3f} | {theirs / ours:.1f}x"
            print(
                f"| {device} | {count:,} | {threshold} | {len(kept):,} | {ours:.3f} | {comparison} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
