"""How the old APIs run a model: on which device, and with which tensors as its weights."""

from __future__ import annotations

import ctypes
import operator
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Protocol

import numpy as np

import opregistry
from opregistry.compat.refusals import FrameworkError

_COUNT = operator.itemgetter(0)


@dataclass(frozen=True)
class Settings:
    # None for the CPU.
    gpu: int | None = None
    precision: str = "float32"
    threads: int | None = None


@cache
def gpu_count() -> int:
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return 0
    count = ctypes.c_int()
    return 0 if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)) else count.value


def require_gpu(index: int) -> None:
    if not 0 <= index < gpu_count():
        raise FrameworkError(f"The program asks for GPU {index}, and this machine has {gpu_count()} GPUs.")


def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """A call of the public API, whose errors become the kind that old programs catch."""
    try:
        return function(*args, **kwargs)
    except opregistry.UnsupportedError:
        raise
    except opregistry.Error as error:
        raise FrameworkError(str(error)) from None


class Runner:
    """A model with the program's settings. It is compiled at the first run."""

    def __init__(self, model: opregistry.Model, settings: Settings) -> None:
        self.model, self.input_names, self._settings = model, model.input_names, settings
        self._engine: Any = model if settings == Settings() else None
        if settings.gpu is not None:
            require_gpu(settings.gpu)

    def __call__(self, feeds: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        if self._engine is None:
            gpu, precision, threads = self._settings.gpu, self._settings.precision, self._settings.threads
            device = "cpu" if gpu is None else f"cuda:{gpu}" if gpu else "cuda"
            self._engine = call(
                self.model.compile, feeds, device=device, precision=precision, threads=threads
            )
        return list(call(self._engine.run, feeds))


class Stored(Protocol):
    """A tensor that a program holds. `writes` holds one number, which grows when its contents change."""

    @property
    def array(self) -> np.ndarray: ...
    @property
    def writes(self) -> Sequence[int]: ...


class Network:
    """A graph whose tensors a program may overwrite between runs, as MXNet and Caffe2 allow.

    Tensors are compiled in as weights, which is faster, unless they are known to be fed. When one changes,
    the graph is compiled again, and one that changes twice counts as fed from then on.
    """

    def __init__(
        self,
        load: Callable[[dict[str, np.ndarray]], opregistry.Model],
        names: Iterable[str],
        fed: Iterable[str],
        settings: Settings,
    ) -> None:
        self._load, self._names, self._fed, self._settings = load, list(names), set(fed), settings
        self._changes = Counter[str]()
        self._runner: Runner | None = None
        self._remember({})

    def _remember(self, weights: dict[str, Stored]) -> None:
        self._weights, self._counters = weights, [tensor.writes for tensor in weights.values()]
        self._writes = list(map(_COUNT, self._counters))

    def _is_current(self, tensors: Mapping[str, Stored]) -> bool:
        """This precedes every run and there are hundreds of weights, so its loops stay in C."""
        are_same = all(map(operator.is_, map(tensors.get, self._weights), self._weights.values()))
        return are_same and list(map(_COUNT, self._counters)) == self._writes

    def __call__(self, tensors: Mapping[str, Stored]) -> list[np.ndarray]:
        if self._runner is None or not self._is_current(tensors):
            for (name, tensor), writes in zip(self._weights.items(), self._writes, strict=True):
                self._changes[name] += tensors.get(name) is not tensor or _COUNT(tensor.writes) != writes
            self._fed.update(name for name, count in self._changes.items() if count > 1)
            weights = {
                name: tensors[name] for name in self._names if name in tensors and name not in self._fed
            }
            model = call(self._load, {name: tensor.array for name, tensor in weights.items()})
            self._runner = Runner(model, self._settings)
            self._remember(weights)
        return self._runner({name: tensors[name].array for name in self._runner.input_names})
