"""Random arrays and initializers. The distributions are MXNet's, and the numbers are not."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from opregistry.compat.mxnet.nd_functions import array
from opregistry.compat.mxnet.ndarray import NDArray

_GENERATOR = np.random.RandomState()


def seed(seed_state: int, ctx: Any = "all") -> None:
    _GENERATOR.seed(seed_state % 2**32)


def _drawn(draw: Any, first: float, second: float, shape: Any, dtype: Any, ctx: Any, out: Any) -> NDArray:
    made = array(draw(first, second, shape or (1 if out is None else out.shape)), ctx, dtype)
    return made if out is None else made.copyto(out)


def uniform(
    low: float = 0, high: float = 1, shape: Any = None, dtype: Any = None, ctx: Any = None, out: Any = None
) -> NDArray:
    return _drawn(_GENERATOR.uniform, low, high, shape, dtype, ctx, out)


def normal(
    loc: float = 0, scale: float = 1, shape: Any = None, dtype: Any = None, ctx: Any = None, out: Any = None
) -> NDArray:
    return _drawn(_GENERATOR.normal, loc, scale, shape, dtype, ctx, out)


def randint(
    low: int, high: int, shape: Any = None, dtype: Any = None, ctx: Any = None, out: Any = None
) -> NDArray:
    return _drawn(_GENERATOR.randint, low, high, shape, dtype or np.int32, ctx, out)


def randn(*shape: int, **options: Any) -> NDArray:
    return normal(shape=shape, **options)


class Initializer:
    """It fills weights. Other parameters have a fixed value, by how their names end."""

    def __call__(self, name: str, arr: NDArray) -> None:
        if name.endswith("weight"):
            self._init_weight(name, arr)
        elif name.endswith(("gamma", "moving_var", "running_var", "max")):
            arr[:] = 1
        elif name.endswith(("bias", "beta", "moving_mean", "running_mean", "moving_avg", "min")):
            arr[:] = 0
        else:
            raise ValueError(f"Unknown initialization pattern for {name}.")

    def _init_weight(self, name: str, arr: NDArray) -> None:
        raise NotImplementedError("Must override it")


class Constant(Initializer):
    def __init__(self, value: Any) -> None:
        self.value = value

    def _init_weight(self, name: str, arr: NDArray) -> None:
        arr[:] = self.value


class Uniform(Initializer):
    def __init__(self, scale: float = 0.07) -> None:
        self.scale = scale

    def _init_weight(self, name: str, arr: NDArray) -> None:
        uniform(-self.scale, self.scale, out=arr)


class Normal(Initializer):
    def __init__(self, sigma: float = 0.01) -> None:
        self.sigma = sigma

    def _init_weight(self, name: str, arr: NDArray) -> None:
        normal(0, self.sigma, out=arr)


class Xavier(Initializer):
    def __init__(self, rnd_type: str = "uniform", factor_type: str = "avg", magnitude: float = 3) -> None:
        self.rnd_type, self.factor_type, self.magnitude = rnd_type, factor_type, magnitude

    def _init_weight(self, name: str, arr: NDArray) -> None:
        fan_out, fan_in = (size * math.prod(arr.shape[2:]) for size in arr.shape[:2])
        factor = {"avg": (fan_in + fan_out) / 2, "in": fan_in, "out": fan_out}[self.factor_type]
        kind = {"uniform": Uniform, "gaussian": Normal}[self.rnd_type]
        kind(math.sqrt(self.magnitude / factor))._init_weight(name, arr)


RANDOM = {each.__name__: each for each in (seed, uniform, normal, randint, randn)}
INITIALIZERS: dict[str, Any] = {
    each.__name__: each for each in (Initializer, Constant, Uniform, Normal, Xavier)
}
INITIALIZERS |= {"Zero": lambda: Constant(0), "One": lambda: Constant(1)}
