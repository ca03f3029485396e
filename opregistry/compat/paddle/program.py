"""A loaded inference program, which every way of running a Paddle model shares."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

import opregistry
from opregistry.compat.paddle.lod import LoDTensor
from opregistry.compat.refusals import FrameworkError, no_attribute
from opregistry.compat.running import Runner, Settings, call

# A model has an input or output for each level of a LoD, named after its tensor. The last level comes first.
_LEVELS = (".lengths", ".outer_lengths")


def _tensors_among(names: Sequence[str]) -> list[str]:
    levels = {name + level for name in names for level in _LEVELS}
    return [name for name in names if name not in levels]


class Program:
    def __init__(self, model: opregistry.Model, graph: bytes) -> None:
        self.model, self._graph = model, graph
        self.feed_names, self.fetch_names = (
            _tensors_among(model.input_names),
            _tensors_among(model.output_names),
        )
        self._runners: dict[tuple[tuple[str, ...], Settings], Runner] = {}

    @classmethod
    def load(cls, graph: Path, weights: Path | None = None) -> Self:
        model = call(opregistry.load, graph, weights)
        return cls(model, model.files[0].read_bytes())

    def run(
        self, feeds: Mapping[str, LoDTensor], fetches: Sequence[str], settings: Settings
    ) -> list[LoDTensor]:
        runner = self._runner(fetches, settings)
        arrays = {}
        for name, tensor in feeds.items():
            arrays[name] = tensor.array
            if name + _LEVELS[0] in runner.input_names:
                if not (tensor.lod() and tensor.has_valid_recursive_sequence_lengths()):
                    raise FrameworkError(
                        f"The input {name!r} needs a LoD that fits its rows, got {tensor.lod()}."
                    )
                levels = zip(_LEVELS, reversed(tensor.recursive_sequence_lengths()), strict=False)
                arrays |= {name + level: np.array(lengths, np.int64) for level, lengths in levels}
        results = runner({name: arrays[name] for name in runner.input_names if name in arrays})
        named = dict(zip(runner.model.output_names, results, strict=True))
        tensors = [LoDTensor(named[name]) for name in fetches]
        for name, tensor in zip(fetches, tensors, strict=True):
            lengths = [named[name + level].tolist() for level in reversed(_LEVELS) if name + level in named]
            tensor.set_recursive_sequence_lengths(lengths)
        return tensors

    def _runner(self, fetches: Sequence[str], settings: Settings) -> Runner:
        inner = () if set(fetches) <= set(self.fetch_names) else tuple(dict.fromkeys(fetches))
        if (inner, settings) not in self._runners:
            levels = [name + level for name in inner for level in _LEVELS if self._has_tensor(name + level)]
            self._runners[inner, settings] = Runner(
                self._cut([*inner, *levels]) if inner else self.model, settings
            )
        return self._runners[inner, settings]

    def _cut(self, outputs: Sequence[str]) -> Any:
        return call(opregistry.loads, self._graph, self.model.weights, format="paddle", outputs=outputs)

    def _has_tensor(self, name: str) -> bool:
        try:
            self._cut([name])
        except FrameworkError:
            return False
        return True

    @cached_property
    def declared(self) -> dict[str, Any]:
        """The dtype and shape of each input and output."""
        report = self.model.inspect()
        return {each.name: each for each in (*report.outputs, *report.inputs)}

    def has_lod(self, name: str) -> bool:
        return name + _LEVELS[0] in self.model.input_names

    def clone(self, for_test: bool = False) -> Self:
        return self

    def global_block(self) -> Self:
        return self

    def var(self, name: str) -> Variable:
        return Variable(name, self)

    def with_data_parallel(self, *args: Any, **kwargs: Any) -> Self:
        return self

    def __getattr__(self, name: str) -> Any:
        raise no_attribute("paddle.static.Program", name, "Only a loaded program can be run, as it is.")


@dataclass(frozen=True)
class Variable:
    name: str
    program: Program

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(size if isinstance(size, int) else -1 for size in self.program.declared[self.name].shape)
