"""Statements that never wait for the device, replayed from a graph for each set of shapes that recurs."""

from __future__ import annotations

import ast
import logging
import warnings
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from opregistry.backends.torch.module import compiled_with_lines
from opregistry.backends.torch.serving.capture import CaptureFailed, Function, Replay, copies_of
from opregistry.backends.torch.serving.waits import Watcher

_LOG = logging.getLogger("opregistry")

MOST_GRAPHS = 8
# After this many calls each count is halved, so that shapes which no longer come give up their graphs.
_HALF_LIFE = 512


@dataclass
class Context:
    """What the parts of one forward pass share."""

    module: torch.nn.Module
    # The globals of the module's code.
    namespace: dict[str, Any]
    device: torch.device
    # While it is set, each new shape is captured at once, and with torch.compile where that is faster.
    tunes: bool = False


class Segment:
    """`copies_results` is for one in a loop whose results must outlive its next round."""

    def __init__(
        self,
        context: Context,
        body: list[ast.stmt],
        inputs: list[str],
        outputs: list[str],
        copies_results: bool,
    ) -> None:
        self._context, self._inputs, self._outputs = context, inputs, outputs
        self._copies_results = copies_results
        lines = [*map(ast.unparse, body), f"return [{', '.join(outputs)}]"]
        defined: dict[str, Any] = {}
        source = "\n    ".join([f"def segment(self, {', '.join(inputs)}):", *lines])
        exec(compiled_with_lines(source), context.namespace, defined)
        self._function = defined["segment"]
        # None for shapes that could not be captured.
        self._replays: dict[Hashable, Replay | None] = {}
        self._counts: Counter[Hashable] = Counter()
        self._calls = 0

    def __call__(self, variables: dict[str, Any]) -> None:
        inputs = [variables[name] for name in self._inputs]
        key = tuple([(each.shape, each.dtype) if isinstance(each, Tensor) else each for each in inputs])
        self._count(key)
        if replay := self._replays.get(key):
            outputs = copies_of(replay(inputs)) if self._copies_results else replay(inputs)
        elif key not in self._replays and self._deserves_a_graph(key):
            outputs = self._run_and_capture(key, inputs)
        else:
            outputs = self._function(self._context.module, *inputs)
        variables.update(zip(self._outputs, outputs, strict=True))

    def _count(self, key: Hashable) -> None:
        self._calls += 1
        if self._calls % _HALF_LIFE == 0:
            self._counts = +Counter({each: count // 2 for each, count in self._counts.items()})
        self._counts[key] += 1

    def _deserves_a_graph(self, key: Hashable) -> bool:
        """A capture costs several runs, so a full cache admits only what is far more common."""
        if len(self._replays) >= MOST_GRAPHS:
            return self._counts[key] > 4 + 2 * min(self._counts[each] for each in self._replays)
        return self._counts[key] > 1 or not self._replays or self._context.tunes

    def _run_and_capture(self, key: Hashable, inputs: list[Any]) -> Sequence[Any]:
        plain = partial(self._function, self._context.module)
        with Watcher(self._context.device) as watcher:
            outputs: Sequence[Any] = plain(*copies_of(inputs))
        replay = (
            None
            if watcher.waits
            else self._captured(plain, inputs, next(filter(None, self._replays.values()), None))
        )
        if replay and self._context.tunes and (fused := self._fused(inputs, outputs)):
            other = self._captured(fused, inputs, replay)
            replay = other if other and other.graph.milliseconds() < replay.graph.milliseconds() else replay
        if len(self._replays) >= MOST_GRAPHS:
            del self._replays[min(self._replays, key=self._counts.__getitem__)]
        self._replays[key] = replay
        return outputs

    def _captured(self, function: Function, inputs: list[Any], sibling: Replay | None) -> Replay | None:
        try:
            return Replay(function, inputs, sibling)
        except CaptureFailed as failure:
            _LOG.debug("A part of the model runs with no CUDA graph: %s", failure)
            return None

    def _fused(self, inputs: list[Any], expected: Sequence[Any]) -> Function | None:
        compiled = partial(torch.compile(self._function, dynamic=False), self._context.module)
        try:
            with warnings.catch_warnings(action="ignore"):  # its advice, as to turn TF32 on
                outputs = compiled(*copies_of(inputs))
        except torch._dynamo.exc.TorchDynamoException as failure:
            _LOG.debug("A part of the model runs without torch.compile: %s", failure)
            return None
        return compiled if all(map(_agrees, outputs, expected)) else None


def _agrees(got: Any, expected: Any) -> bool:
    """Within the rounding of half precision. A fault of the compiler's is far larger."""
    if not isinstance(expected, Tensor):
        return bool(got == expected)
    if got.shape != expected.shape or got.dtype != expected.dtype or not expected.is_floating_point():
        return torch.equal(got, expected)
    finite = expected.isfinite()
    gap, size = (each[finite].double().norm() for each in (got - expected, expected))
    return torch.equal(got.isfinite(), finite) and bool(gap <= 1e-2 * size)
