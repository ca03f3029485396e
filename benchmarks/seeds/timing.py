"""Times a function on either device, and measures the bandwidth that sets the floor."""

from __future__ import annotations

import ctypes
import statistics
import time
from collections.abc import Callable
from functools import cache
from itertools import pairwise

import torch


def seconds(function: Callable[[], object], device: str) -> float:
    """On a CPU, the best of many calls.

    On a GPU, the median of calls replayed from a CUDA graph, which leaves Python's time out.
    """
    if device == "cpu":
        return _best_on_cpu(function)
    stream = _side_stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        function()
        function()
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin()
        function()
        graph.capture_end()
        graph.replay()
        events = [torch.cuda.Event(enable_timing=True) for _ in range(8)]
        for event in events:
            graph.replay()
            event.record()
    stream.synchronize()
    # Each graph has a pool of its own, which would otherwise stay.
    del graph
    if torch.cuda.memory_reserved() > 20 << 30:
        torch.cuda.empty_cache()
    return statistics.median(a.elapsed_time(b) for a, b in pairwise(events)) / 1e3


def _best_on_cpu(function: Callable[[], object]) -> float:
    _keep_freed_memory_mapped()
    times = [wall_clock(function) for _ in range(4)]
    while len(times) < 30 and sum(times) < 0.25:
        times.append(wall_clock(function))
    return min(times)


@cache
def _keep_freed_memory_mapped() -> None:
    """Page faults on fresh outputs would otherwise take up to ten times as long as a kernel."""
    trim_threshold, most_mappings = -1, -4  # glibc's M_TRIM_THRESHOLD and M_MMAP_MAX
    libc = ctypes.CDLL(None)
    libc.mallopt(trim_threshold, 2**31 - 1)
    libc.mallopt(most_mappings, 0)


@cache
def _side_stream() -> torch.cuda.Stream:
    return torch.cuda.Stream()


def wall_clock(function: Callable[[], object], repeats: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        function()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return (time.perf_counter() - start) / repeats


def bandwidth(device: str) -> float:
    """Bytes read and written each second by a large copy."""
    source = torch.rand(1 << (28 if device == "cuda" else 26), device=device)
    target = torch.empty_like(source)
    # A slow moment of a shared CPU would flatter every figure of the run.
    rounds = 8 if device == "cpu" else 1
    best = min(seconds(lambda: torch.neg(source, out=target), device) for _ in range(rounds))
    return 2 * source.nbytes / best
