"""One CUDA graph of a function, with the buffers that it reads and writes."""

from __future__ import annotations

import statistics
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import groupby
from typing import Any

import torch
from torch import Tensor

Function = Callable[..., Sequence[Any]]


class CaptureFailed(Exception):
    """The function did something that a graph cannot hold."""


def copies_of(values: Sequence[Any]) -> list[Any]:
    return [value.clone() if isinstance(value, Tensor) else value for value in values]


class Graph:
    """The kernels that `run` launches. It must have run before, in this thread.

    A launch overwrites the outputs of every graph that shares its sibling's memory.
    """

    def __init__(self, run: Callable[[], list[Any]], sibling: Graph | None = None) -> None:
        self._graph = torch.cuda.CUDAGraph()
        pool = sibling._graph.pool() if sibling else torch.cuda.graph_pool_handle()
        with torch.cuda.stream(_capturing_stream(torch.cuda.current_device())):
            self._graph.capture_begin(pool, capture_error_mode="thread_local")
            try:
                self.outputs = run()
                self._graph.capture_end()
            except BaseException as error:
                _abandon(self._graph, pool)
                if isinstance(error, Exception):
                    raise CaptureFailed(str(error)) from error
                raise

    def launch(self) -> None:
        self._graph.replay()

    def milliseconds(self) -> float:
        events = [torch.cuda.Event(enable_timing=True) for _ in range(8)]  # type: ignore[no-untyped-call]
        for event in events:
            self.launch()
            event.record()
        events[-1].synchronize()
        return float(statistics.median(map(torch.cuda.Event.elapsed_time, events, events[1:])))


class Replay:
    """Calls a function through its graph, on inputs of the shapes and the numbers that it was made with."""

    def __init__(self, function: Function, inputs: Sequence[Any], sibling: Replay | None) -> None:
        buffers = copies_of(inputs)
        places = [place for place, value in enumerate(buffers) if isinstance(value, Tensor)]
        # One kernel copies all the tensors of a dtype.
        self._places = sorted(places, key=lambda place: str(buffers[place].dtype))
        self._buffers = [buffers[place] for place in self._places]
        self.graph: Graph = Graph(
            partial(_apart_from_inputs, function, buffers), sibling.graph if sibling else None
        )
        self._last_addresses: object = None
        # The copies into the buffers, for inputs that keep their addresses, as in the rounds of a loop.
        self._fill: tuple[object, Graph] | None = None

    def __call__(self, inputs: Sequence[Any]) -> Sequence[Any]:
        sources = [inputs[place] for place in self._places]
        addresses = [(x.data_ptr(), x.stride()) for x in sources]
        if self._fill and self._fill[0] == addresses:
            self._fill[1].launch()
        else:
            _copy_all(self._buffers, sources)
            if (
                not self._fill
                and addresses == self._last_addresses
                and sum(x.numel() > 0 for x in sources) > 2
            ):
                self._fill = addresses, Graph(partial(_copy_all, self._buffers, sources))
            self._last_addresses = addresses
        self.graph.launch()
        return self.graph.outputs


def _copy_all(buffers: list[Tensor], sources: list[Tensor]) -> list[Any]:
    for _, pairs in groupby(zip(buffers, sources, strict=True), lambda pair: pair[0].dtype):
        targets, origins = zip(*pairs, strict=True)
        torch._foreach_copy_(targets, origins)
    return []


def _apart_from_inputs(function: Function, inputs: list[Any]) -> list[Any]:
    """In a loop an output is the next input, and filling one buffer must not change another's source."""
    taken = {x.untyped_storage().data_ptr() for x in inputs if isinstance(x, Tensor)}
    return [
        x.clone() if isinstance(x, Tensor) and x.untyped_storage().data_ptr() in taken else x
        for x in function(*inputs)
    ]


@cache
def _capturing_stream(device: int) -> torch.cuda.Stream:
    """Nothing runs on it. Any thread that frees a pinned result marks the stream that filled it."""
    return torch.cuda.Stream(device, priority=-1)  # type: ignore[no-untyped-call]


def _abandon(graph: torch.cuda.CUDAGraph, pool: Any) -> None:
    """After a failed capture, torch's allocator and its random generator believe that it goes on."""
    with warnings.catch_warnings(action="ignore"):  # that a graph is empty
        with suppress(RuntimeError):
            graph.capture_end()
        with suppress(RuntimeError):
            torch._C._cuda_endAllocateToPool(torch.cuda.current_device(), pool)
        empty = torch.cuda.CUDAGraph()
        empty.capture_begin(capture_error_mode="thread_local")
        empty.capture_end()
