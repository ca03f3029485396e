"""`paddle.jit.load`."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Self

from opregistry.compat.paddle.executor import graph_of_prefix
from opregistry.compat.paddle.lod import LoDTensor
from opregistry.compat.paddle.places import place_of
from opregistry.compat.paddle.program import Program
from opregistry.compat.paddle.tensor import Tensor
from opregistry.compat.refusals import no_attribute, refusing
from opregistry.compat.running import Settings


class TranslatedLayer:
    training = False

    def __init__(self, program: Program) -> None:
        self._program, self._settings = program, Settings(place_of(None).gpu)

    def forward(self, *inputs: Any) -> Any:
        names = self._program.feed_names
        if len(inputs) != len(names):
            raise ValueError(f"The model takes {names}, got {len(inputs)} inputs.")
        feeds = {
            name: LoDTensor(getattr(each, "array", each)) for name, each in zip(names, inputs, strict=True)
        }
        outputs = [
            Tensor(each.array) for each in self._program.run(feeds, self._program.fetch_names, self._settings)
        ]
        return outputs[0] if len(outputs) == 1 else outputs

    __call__ = forward

    def eval(self) -> Self:
        return self

    def to(self, device: Any) -> Self:
        self._settings = Settings(place_of(device).gpu)
        return self

    def __getattr__(self, name: str) -> Any:
        raise no_attribute(
            "paddle.jit.TranslatedLayer", name, "opregistry.load gives the model and its weights."
        )

    train = refusing("paddle.jit.TranslatedLayer.train")


def load(
    path: str, *, model_filename: str | None = None, params_filename: str | None = None
) -> TranslatedLayer:
    graph = Path(path, model_filename) if model_filename else graph_of_prefix(path)
    return TranslatedLayer(Program.load(graph, Path(path, params_filename) if params_filename else None))
