"""Fourier transforms and their windows. A last axis of two holds a complex number's parts."""

from __future__ import annotations

from opregistry.backends.torch.generator.operand import Operand
from opregistry.backends.torch.generator.scope import Scope, emits, one_of
from opregistry.backends.torch.generator.text import call


def _signal(s: Scope, x: Operand) -> str:
    one_of("the size of the last axis", x.size(-1), 1, 2)
    return s.let(f"{x}[..., 0]" if x.size(-1) == 1 else f"torch.view_as_complex({x}.contiguous())")


@emits("DFT")
def fourier_transform(
    s: Scope,
    x: Operand,
    length: Operand | None = None,
    along: Operand | None = None,
    *,
    axis: int | None = None,
    inverse: int = 0,
    onesided: int = 0,
) -> str:
    if axis is None:
        axis = along.scalar() if along is not None else 1 if s.opset < 20 else -2
    dim = f"{axis} % {x.rank}" if isinstance(axis, str) else axis % x.rank
    function = f"torch.fft.{'i' * inverse}{'r' * onesided}fft"
    result = call(function, _signal(s, x), n=None if length is None else length.scalar(), dim=dim)
    return f"{result}[..., None]" if inverse and onesided else f"torch.view_as_real({result}.resolve_conj())"


@emits("STFT")
def short_time_transform(
    s: Scope,
    x: Operand,
    step: Operand,
    window: Operand | None = None,
    length: Operand | None = None,
    *,
    onesided: int = 1,
) -> str:
    size = window.size(0) if window is not None else length.scalar() if length is not None else x.size(1)
    frames = s.let(call(f"{_signal(s, x)}.unfold", 1, size, step.scalar()))
    weighted = frames if window is None else f"{frames} * {window}"
    return f"torch.view_as_real(torch.fft.{'r' * onesided}fft({weighted}))"


@emits("HannWindow", "HammingWindow", "BlackmanWindow")
def window(s: Scope, size: Operand, *, output_datatype: int = 1, periodic: int = 1) -> str:
    kind = s.node.op_type.removesuffix("Window").lower()
    coefficients = [25 / 46, 21 / 46] if kind == "hamming" else []
    return s.create(
        f"torch.{kind}_window", size.scalar(), bool(periodic), *coefficients, dtype=s.result.dtype
    )
