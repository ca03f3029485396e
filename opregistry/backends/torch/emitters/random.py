"""Random tensors. They draw from torch's generator, so a node's own seed has no effect."""

from __future__ import annotations

from typing import Any

from opregistry.backends.torch.generator.operand import Operand
from opregistry.backends.torch.generator.scope import Scope, emits
from opregistry.backends.torch.generator.text import (
    call,
    code,
)
from opregistry.graph import Ints


def _shape(like: Operand | None, shape: Ints) -> Any:
    return shape if like is None else f"{like}.shape"


@emits("RandomUniform", "RandomUniformLike")
def uniform(
    s: Scope,
    like: Operand | None = None,
    *,
    dtype: int = 1,
    high: float = 1.0,
    low: float = 0.0,
    seed: float = 0.0,
    shape: Ints = (),
) -> str:
    draws = s.create("torch.rand", _shape(like, shape), dtype=s.result.dtype)
    return draws if (low, high) == (0, 1) else f"{draws} * {code(high - low)} + {code(low)}"


@emits("RandomNormal", "RandomNormalLike")
def normal(
    s: Scope,
    like: Operand | None = None,
    *,
    dtype: int = 1,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float = 0.0,
    shape: Ints = (),
) -> str:
    draws = s.create("torch.randn", _shape(like, shape), dtype=s.result.dtype)
    return draws if (mean, scale) == (0, 1) else f"{draws} * {code(scale)} + {code(mean)}"


@emits("Bernoulli")
def bernoulli(s: Scope, x: Operand, *, dtype: int | None = None, seed: float = 0.0) -> str:
    return f"torch.bernoulli({x}).to({s.dtype(s.result.dtype)})"


@emits("Multinomial")
def multinomial(s: Scope, x: Operand, *, dtype: int = 6, sample_size: int = 1, seed: float = 0.0) -> str:
    return f"torch.multinomial({x}.softmax(1), {sample_size}, replacement=True).to({s.dtype(s.result.dtype)})"


@emits("Dropout")
def dropout(
    s: Scope, x: Operand, ratio: Operand | None = None, training: Operand | None = None, *, seed: int = 0
) -> list[Operand | str]:
    if training is None or training.fixed() == [False]:
        return [x, f"torch.ones_like({x}, dtype=torch.bool)"]
    mask = s.let(
        call(
            "F.dropout", f"torch.ones_like({x})", 0.5 if ratio is None else ratio.scalar(), training.scalar()
        )
    )
    return [f"{x} * {mask}", f"{mask} != 0"]
