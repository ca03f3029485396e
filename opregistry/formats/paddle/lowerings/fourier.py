"""Fourier transforms, and the operators that make complex tensors or take them apart."""

from __future__ import annotations

from typing import Literal

from opregistry.errors import Error
from opregistry.formats.paddle import complexes
from opregistry.formats.paddle.common import indices
from opregistry.formats.paddle.framework import op
from opregistry.formats.paddle.lowerings.windows import tensor_unfold
from opregistry.graph import Builder, DType, Ints, Size, Value
from opregistry.recipes import special

Normalization = Literal["forward", "backward", "ortho"]


@op("complex", "complex X=real Y=imag", onnx="Concat", torch="torch.complex")
def complex_(g: Builder, real: Value, imag: Value) -> Value:
    """A complex result is given as floats, with a last axis for the two parts."""
    return complexes.joined(g, g.Expand(real, g.Shape(imag)), g.Expand(imag, g.Shape(real)))


@op("as_complex", "as_complex", onnx="Identity", torch="torch.view_as_complex")
def as_complex(g: Builder, x: Value) -> Value:
    return complexes.from_pairs(x)


@op("as_real", "as_real", onnx="Identity", torch="torch.view_as_real")
def as_real(g: Builder, x: Value) -> Value:
    return complexes.as_pairs(x)


@op("real", "real", onnx="Gather", torch="torch.real")
def real(g: Builder, x: Value) -> Value:
    """A complex operand is given as floats, with a last axis for the two parts."""
    return complexes.parts(g, complexes.from_pairs(x))[0]


@op("imag", "imag", onnx="Gather", torch="torch.imag")
def imag(g: Builder, x: Value) -> Value:
    """A complex operand is given as floats, with a last axis for the two parts."""
    return complexes.parts(g, complexes.from_pairs(x))[1]


@op("conj", "conj", onnx="Mul", torch="torch.conj")
def conj(g: Builder, x: Value) -> Value:
    if isinstance(x, complexes.Complex):
        return complexes.from_pairs(x * g.const([1, -1], x.dtype))
    return complexes.parts(g, x)[0]


@op("angle", "angle", onnx="Atan, Where", torch="torch.angle")
def angle(g: Builder, x: Value) -> Value:
    return special.atan2(g, *complexes.parts(g, x)[::-1])


def _axes(g: Builder, pairs: Value, axes: Ints) -> list[int]:
    if not axes:
        raise Error("it needs an axis")
    return [g.axis(pairs, axis, extra=-1) for axis in axes]


def _transformed(
    g: Builder, pairs: Value, axes: list[int], normalization: Normalization, forward: bool
) -> Value:
    if not axes:
        return pairs
    # onnxruntime loses digits where a length is not a power of two.
    wide = g.unsqueeze(g.cast(pairs, DType.DOUBLE), [0])
    # Its inverse DFT divides in float32. That of the conjugate, conjugated, is the same but for the factor.
    wide = wide if forward else wide * [1, -1]
    for axis in axes:
        wide = g.DFT(wide, axis=axis + 1)
    wide = wide if forward else wide * [1, -1]
    if power := {"backward": not forward, "ortho": 0.5, "forward": forward}[normalization]:
        wide = wide * g.cast(g.count(pairs, axes), DType.DOUBLE) ** -float(power)
    return g.cast(g.squeeze(wide, [0]), pairs.dtype)


@op("fft_c2c", "fft_c2c", onnx="DFT", torch="torch.fft.fftn")
def fft_c2c(g: Builder, x: Value, *, axes: Ints, normalization: Normalization, forward: bool) -> Value:
    """Complex operands and results are floats, with a last axis for the two parts."""
    pairs = complexes.as_pairs(x)
    return complexes.from_pairs(_transformed(g, pairs, _axes(g, pairs, axes), normalization, forward))


@op("fft_r2c", "fft_r2c", onnx="DFT", torch="torch.fft.rfftn")
def fft_r2c(
    g: Builder, x: Value, *, axes: Ints, normalization: Normalization, forward: bool, onesided: bool
) -> Value:
    """A complex result is given as floats, with a last axis for the two parts."""
    pairs = complexes.joined(g, *complexes.parts(g, x))
    whole = fft_c2c(g, pairs, axes=axes, normalization=normalization, forward=forward)
    # The first and the middle frequency are real. A rounding error there would turn an angle of pi into -pi.
    is_zero = g.const([False, True])
    for axis in _axes(g, pairs, axes):
        twice = indices(g, size := g.size(x, axis)) * 2
        is_zero = is_zero & g.along(g.Equal(twice, 0) | g.Equal(twice, size), axis, pairs.rank)
    # Adding zeros turns -0 into 0, so that silence has the angle 0.
    whole, last = g.Where(is_zero, 0, whole) + [0, 0], g.axis(x, axes[-1])  # noqa: RUF005
    return complexes.from_pairs(g.slice(whole, last, 0, g.size(x, last) // 2 + 1) if onesided else whole)


@op("fft_c2r", "fft_c2r", onnx="DFT", torch="torch.fft.irfftn")
def fft_c2r(
    g: Builder, x: Value, *, axes: Ints, normalization: Normalization, forward: bool, last_dim_size: int = 0
) -> Value:
    """A complex operand is given as floats, with a last axis for the two parts."""
    pairs = complexes.as_pairs(x)
    *others, last = _axes(g, pairs, axes)
    size: Size = last_dim_size or (g.size(pairs, last) - 1) * 2
    steps = indices(g, size)
    half = _transformed(g, pairs, others, normalization, forward)
    mirrored = g.Gather(half, g.Min(steps, size - steps), axis=last)
    conjugated = g.along(steps * 2 > size, last, pairs.rank) & g.const([False, True])
    whole = g.Where(conjugated, -mirrored, mirrored)
    return g.Gather(_transformed(g, whole, [last], normalization, forward), 0, axis=-1)


@op("stft", "stft", onnx="Gather, DFT", torch="torch.stft")
def stft(
    g: Builder, x: Value, window: Value, *, n_fft: int, hop_length: int, normalized: bool, onesided: bool
) -> Value:
    """It does not pad. A complex result is given as floats, with a last axis for the two parts."""
    frames = g.move_axis(tensor_unfold(g, x, axis=-1, size=n_fft, step=hop_length) * window, -1, -2)
    normalization: Normalization = "ortho" if normalized else "backward"
    return fft_r2c(g, frames, axes=(-2,), normalization=normalization, forward=True, onesided=onesided)
