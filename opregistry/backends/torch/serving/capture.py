"""One CUDA graph of a function, with the buffers that it reads and writes."""

from __future__ import annotations

import statistics
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

Function = Callable[..., Sequence[Any]]


class CaptureFailed(Exception):
    """The function did something that a graph cannot hold."""


def copies_of(values: Sequence[Any]) -> list[Any]:
    return [value.clone() if isinstance(value, Tensor) else value for value in values]


class Replay:
    """The function must have run on inputs like these, on the current stream, which is not the default one.

    A replay overwrites the results of every earlier one that shares its memory pool.
    """

    def __init__(self, function: Function, inputs: Sequence[Any], sibling: Replay | None) -> None:
        buffers = copies_of(inputs)
        self._places = [place for place, value in enumerate(buffers) if isinstance(value, Tensor)]
        self._buffers = [buffers[place] for place in self._places]
        self._outputs = self._record(lambda: self._apart_from_inputs(function(*buffers)), sibling)

    def __call__(self, inputs: Sequence[Any]) -> Sequence[Any]:
        if self._buffers:
            torch._foreach_copy_(self._buffers, [inputs[place] for place in self._places])
        self._launch()
        return self._outputs

    def milliseconds(self) -> float:
        events = [torch.cuda.Event(enable_timing=True) for _ in range(8)]  # type: ignore[no-untyped-call]
        for event in events:
            self._launch()
            event.record()
        events[-1].synchronize()
        return float(statistics.median(map(torch.cuda.Event.elapsed_time, events, events[1:])))

    def _apart_from_inputs(self, outputs: Sequence[Any]) -> list[Any]:
        """In a loop an output is the next input, and filling one buffer must not change another's source."""
        taken = {buffer.untyped_storage().data_ptr() for buffer in self._buffers}
        return [
            value.clone()
            if isinstance(value, Tensor) and value.untyped_storage().data_ptr() in taken
            else value
            for value in outputs
        ]

    def _record(self, run: Callable[[], list[Any]], sibling: Replay | None) -> list[Any]:
        self._graph = torch.cuda.CUDAGraph()
        pool = sibling._graph.pool() if sibling else torch.cuda.graph_pool_handle()
        self._graph.capture_begin(pool, capture_error_mode="thread_local")
        try:
            outputs = run()
            self._graph.capture_end()
        except BaseException as error:
            _abandon(self._graph, pool)
            if isinstance(error, Exception):
                raise CaptureFailed(str(error)) from error
            raise
        return outputs

    def _launch(self) -> None:
        self._graph.replay()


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
