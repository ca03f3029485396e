"""`Executor` and `load_inference_model`, of `paddle.fluid` and `paddle.static`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from opregistry.compat.paddle.lod import LoDTensor, create_lod_tensor
from opregistry.compat.paddle.places import Place, place_of
from opregistry.compat.paddle.program import Program, Variable
from opregistry.compat.refusals import no_attribute, refuse
from opregistry.compat.running import Settings

Loaded = list[Any]


class Inert:
    """A scope, a strategy or a default program. It stays empty: a loaded program has its weights."""

    def __getattr__(self, name: str) -> Any:
        raise no_attribute("A Paddle scope or default program", name, "Name the tensor in fetch_list.")


class Executor:
    def __init__(self, place: Place | str | None = None) -> None:
        self.place = place_of(place)

    def run(
        self,
        program: Program | Inert | None = None,
        feed: Mapping[str, Any] | None = None,
        fetch_list: Any = None,
        feed_var_name: str = "feed",
        fetch_var_name: str = "fetch",
        scope: Any = None,
        return_numpy: bool = True,
        use_program_cache: bool = False,
        **tuning: Any,
    ) -> list[Any]:
        fetches = [fetch_list] if isinstance(fetch_list, str | Variable) else fetch_list or []
        if not fetches:
            return []
        if not isinstance(program, Program):
            refuse("Executor.run of the default program", "Pass the program that load_inference_model gives.")
        feeds = {
            name: each if isinstance(each, LoDTensor) else LoDTensor(each)
            for name, each in (feed or {}).items()
        }
        names = [each if isinstance(each, str) else each.name for each in fetches]
        results = program.run(feeds, names, Settings(self.place.gpu))
        return [each.array for each in results] if return_numpy else results

    def close(self) -> None:
        """It holds nothing."""

    def __getattr__(self, name: str) -> Any:
        raise no_attribute("paddle.static.Executor", name)


def load_from_folder(
    dirname: str, executor: Any, model_filename: str | None = None, params_filename: str | None = None
) -> Loaded:
    graph = Path(dirname, Path(model_filename or "__model__").name)
    return _loaded(Program.load(graph, Path(dirname, Path(params_filename or "").name)))


def load_from_prefix(
    path_prefix: str, executor: Any, model_filename: str | None = None, params_filename: str | None = None
) -> Loaded:
    if model_filename is not None or (Path(path_prefix) / "__model__").is_file():
        graph = Path(path_prefix, model_filename or "__model__")
        return _loaded(Program.load(graph, (params_filename and Path(path_prefix, params_filename)) or None))
    return _loaded(Program.load(graph_of_prefix(path_prefix)))


def graph_of_prefix(prefix: str | Path) -> Path:
    """A folder may have the prefix's name too."""
    return next(
        (file for suffix in (".pdmodel", ".json") if (file := Path(f"{prefix}{suffix}")).is_file()),
        Path(prefix),
    )


def _loaded(program: Program) -> Loaded:
    return [program, list(program.feed_names), list(map(program.var, program.fetch_names))]


class DataFeeder:
    def __init__(self, feed_list: Sequence[Any], place: Any, program: Program | None = None) -> None:
        if program is None and any(isinstance(each, str) for each in feed_list):
            refuse("DataFeeder on the default program", "Pass the program that load_inference_model gives.")
        self._variables = [
            program.var(each) if program and isinstance(each, str) else each for each in feed_list
        ]

    def feed(self, iterable: Iterable[Sequence[Any]]) -> dict[str, LoDTensor]:
        columns = zip(self._variables, zip(*iterable, strict=True), strict=True)
        return {variable.name: _batch(variable, samples) for variable, samples in columns}


def _batch(variable: Variable, samples: Sequence[Any]) -> LoDTensor:
    dtype, row = variable.program.declared[variable.name].dtype, variable.shape[1:]
    if variable.program.has_lod(variable.name):
        rows = np.concatenate(samples).astype(dtype).reshape(-1, *row)
        return create_lod_tensor(rows, [list(map(len, samples))])
    batch = np.array(samples, dtype)
    return LoDTensor(batch if -1 in row else batch.reshape(-1, *row))
