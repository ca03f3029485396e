"""Random tensors. A node with no seed of its own draws from torch's generator."""

from __future__ import annotations

from typing import Any

import numpy as np

from opregistry.backends.torch.generator.operand import Operand
from opregistry.backends.torch.generator.scope import Scope, emits
from opregistry.backends.torch.generator.text import (
    call,
    code,
)
from opregistry.graph import Ints


def _shape(like: Operand | None, shape: Ints) -> Any:
    return shape if like is None else f"{like}.shape"


def _generator(s: Scope, seed: float | None) -> str | None:
    if seed is None:
        return None
    # A seed may be a fraction, so its bits are taken.
    bits = seed if isinstance(seed, int) else np.float32(seed).view(np.uint32).item()
    return call(s.state.stateless_layer(s.legacy_name, call("SeededGenerator", bits)), "device")


def _draws(s: Scope, function: str, shape: Any, seed: float | None) -> str:
    dtype = s.dtype(s.result.dtype)
    return call(function, shape, generator=_generator(s, seed), dtype=dtype, device="device")


@emits("RandomUniform", "RandomUniformLike")
def uniform(
    s: Scope,
    like: Operand | None = None,
    *,
    dtype: int = 1,
    high: float = 1.0,
    low: float = 0.0,
    seed: float | None = None,
    shape: Ints = (),
) -> str:
    draws = _draws(s, "torch.rand", _shape(like, shape), seed)
    return draws if (low, high) == (0, 1) else f"{draws} * {code(high - low)} + {code(low)}"


@emits("RandomNormal", "RandomNormalLike")
def normal(
    s: Scope,
    like: Operand | None = None,
    *,
    dtype: int = 1,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
    shape: Ints = (),
) -> str:
    draws = _draws(s, "torch.randn", _shape(like, shape), seed)
    return draws if (mean, scale) == (0, 1) else f"{draws} * {code(scale)} + {code(mean)}"


@emits("Bernoulli")
def bernoulli(s: Scope, x: Operand, *, dtype: int | None = None, seed: float | None = None) -> str:
    draws = call("torch.bernoulli", x, generator=_generator(s, seed))
    return f"{draws}.to({s.dtype(s.result.dtype)})"


@emits("Multinomial")
def multinomial(
    s: Scope, x: Operand, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None
) -> str:
    options = {"replacement": True, "generator": _generator(s, seed)}
    draws = call("torch.multinomial", f"{x}.softmax(1)", sample_size, **options)
    return f"{draws}.to({s.dtype(s.result.dtype)})"


@emits("Dropout")
def dropout(
    s: Scope,
    x: Operand,
    ratio: Operand | None = None,
    training: Operand | None = None,
    *,
    seed: int | None = None,
) -> list[Operand | str]:
    if training is None or training.fixed() == [False]:
        return [x, f"torch.ones_like({x}, dtype=torch.bool)"]
    rate = s.number(f"{0.5 if ratio is None else ratio.scalar()} * {training.scalar()}")
    kept = s.let(f"{_draws(s, 'torch.rand', f'{x}.shape', seed)} >= {rate}")
    return [f"{x} * {kept} / (1 - {rate})", kept]
