"""ATen's Fourier transforms. A complex tensor is one of floats, with a last axis for its two parts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

from opregistry.errors import UnsupportedError
from opregistry.formats.onnx.lowerings.aten.declare import aten, floating, promoted
from opregistry.graph import Builder, DType, Ints, Size, Value, checks
from opregistry.recipes import ranking, segments
from opregistry.recipes.expectations import expect, may_equal

Norm = Literal["backward", "forward", "ortho"]


def _transform(g: Builder, kind: str, x: Value, axes: Sequence[int], norm: Norm | None, **more: Any) -> Value:
    """Paddle has these very transforms. Identity drops its mark for complex values."""
    return g.Identity(
        g.apply(f"paddle::fft_{kind}", x, axes=tuple(axes), normalization=norm or "backward", **more)
    )


def _pairs(g: Builder, x: Value, is_complex: bool) -> Value:
    if not is_complex:
        return g.stack([x := floating(g, x), g.full_like(x, 0)], -1)
    expect(x.rank > 1 and may_equal(x.shape[-1], 2), f"{x} must have a last axis for the two parts")
    return x


def _fitted(g: Builder, x: Value, axis: int, size: Size) -> Value:
    """Cut, or padded with zeros at the end."""
    if isinstance(size, int) and x.shape[axis] == size:
        return x
    ends: list[Size] = [0] * x.rank
    ends[axis] = g.Max(g.cast(size - g.size(x, axis), DType.INT64), 0)
    return g.slice(g.Pad(x, g.vector([*[0] * x.rank, *ends])), axis, 0, size)


def _to_real(g: Builder, pairs: Value, axes: Sequence[int], size: Size | None, norm: Norm | None) -> Value:
    *others, last = axes
    size = (g.size(pairs, last) - 1) * 2 if size is None else size
    expect(not isinstance(size, int) or size > 0, f"the result cannot have the length {size}")
    half = _fitted(g, pairs, last, size // 2 + 1)
    half = _transform(g, "c2c", half, others, norm, forward=False) if others else half
    steps = ranking.positions(g, size)
    mirrored = g.Gather(half, g.Min(steps, size - steps), axis=last)
    is_conjugate = g.along(steps * 2 > size, last, pairs.rank) & g.const([False, True])
    whole = g.Where(is_conjugate, -mirrored, mirrored)
    return ranking.column(g, _transform(g, "c2c", whole, [last], norm, forward=False), 0)


def _fft(
    g: Builder, kind: str, x: Value, s: Value | None, dim: Ints | None, norm: Norm | None, is_complex: bool
) -> Value:
    rank, count = x.rank - is_complex, None if s is None else g.static_size(g.reshape(s, [-1]), 0)
    expect(dim != (), "dim must name an axis")
    axes = [g.axis(x, axis, -is_complex) for axis in dim or range(-(count or rank), 0)]
    expect(
        count in (None, len(axes)) and len(set(axes)) == len(axes), "it needs one size for each of its axes"
    )
    sizes: list[Size | None] = [None] * len(axes)
    if s is not None:
        given = g.reshape(s, [-1])
        if given.const is not None:
            sizes = [None if size == -1 else size for size in given.const.tolist()]
        else:
            usual = [g.size(x, axis) for axis in axes]
            usual[-1] = (usual[-1] - 1) * 2 if kind == "irfft" else usual[-1]
            given = g.Where(g.Equal(given, -1), g.vector(usual), g.cast(given, DType.INT64))
            sizes = [g.Gather(given, place) for place in range(len(axes))]
    expect(not (kind == "rfft" and is_complex), "it takes real numbers")
    x = floating(g, x) if kind == "rfft" else _pairs(g, x, is_complex)
    for axis, size in list(zip(axes, sizes, strict=True))[: -1 if kind == "irfft" else None]:
        x = x if size is None else _fitted(g, x, axis, size)
    if kind == "irfft":
        return _to_real(g, x, axes, sizes[-1], norm)
    if kind == "rfft":
        return _transform(g, "r2c", x, axes, norm, forward=True, onesided=True)
    return _transform(g, "c2c", x, axes, norm, forward=kind == "fft")


def _declare(kind: str, suffix: str, default_axes: Ints | None) -> None:
    @aten(f"fft_{kind}{suffix}", "self s dim norm", onnx="DFT")
    def transform(
        g: Builder,
        self: Value,
        s: Value | None,
        *,
        dim: Ints | None = default_axes,
        norm: Norm | None = None,
        is_complex: bool = False,
    ) -> Value:
        """A complex tensor has a last axis for its two parts. `is_complex` says that the input is one."""
        return _fft(g, kind, self, s, dim, norm, is_complex)


for _kind in ("fft", "ifft", "rfft", "irfft"):
    for _suffix, _axes in (("", (-1,)), ("2", (-2, -1)), ("n", None)):
        _declare(_kind, _suffix, _axes)


def _declare_shift(name: str, rounds_up: int) -> None:
    @aten(name, onnx="Slice, Concat")
    def shift(g: Builder, self: Value, *, dim: Ints | None = None) -> Value:
        for axis in dim or range(self.rank):
            cut = (g.size(self, axis) + rounds_up) // 2
            self = g.concat([g.slice(self, axis, cut), g.slice(self, axis, 0, cut)], axis)
        return self


_declare_shift("fft_fftshift", rounds_up=1)
_declare_shift("fft_ifftshift", rounds_up=0)


def _signal_axes(x: Value, count: int, is_complex: bool) -> list[int]:
    rank = x.rank - is_complex
    expect(1 <= count <= min(rank, 3), f"signal_ndim must be from 1 to 3, and fit {x}")
    return list(range(rank - count, rank))


def _declare_early(name: str) -> None:
    @aten(name, onnx="DFT")
    def early_fft(g: Builder, self: Value, *, signal_ndim: int, normalized: bool = False) -> Value:
        """The function of PyTorch before 1.8, over the axes before that of the two parts."""
        axes, norm = _signal_axes(self, signal_ndim, True), _early_norm(normalized)
        return _transform(g, "c2c", _pairs(g, self, True), axes, norm, forward=name == "fft")


_declare_early("fft")
_declare_early("ifft")


def _early_norm(normalized: bool) -> Norm:
    return "ortho" if normalized else "backward"


@aten("rfft", onnx="DFT")
def early_rfft(
    g: Builder, self: Value, *, signal_ndim: int, normalized: bool = False, onesided: bool = True
) -> Value:
    """The function of PyTorch before 1.8."""
    axes = _signal_axes(self, signal_ndim, False)
    return _transform(g, "r2c", self, axes, _early_norm(normalized), forward=True, onesided=onesided)


@aten("irfft", "self signal_ndim normalized onesided signal_sizes", onnx="DFT")
def early_irfft(
    g: Builder,
    self: Value,
    signal_sizes: Value | None = None,
    *,
    signal_ndim: int,
    normalized: bool = False,
    onesided: bool = True,
) -> Value:
    """The function of PyTorch before 1.8. It reads half of the last axis, even of a whole spectrum."""
    axes = _signal_axes(self, signal_ndim, True)
    size = None if onesided else g.size(self, axes[-1])
    if signal_sizes is not None and signal_sizes.shape != (0,):
        size = g.Gather(g.reshape(signal_sizes, [-1]), -1)
    return _to_real(g, _pairs(g, self, True), axes, size, _early_norm(normalized))


def _window(g: Builder, window: Value | None, length: int, n_fft: int, dtype: DType) -> Value:
    expect(0 < length <= n_fft, "win_length must be from 1 to n_fft")
    given = g.full([length], 1, dtype) if window is None else g.reshape(g.cast(window, dtype), [length])
    return g.Pad(given, [(n_fft - length) // 2, (n_fft - length + 1) // 2])


def _frames(g: Builder, count: Size, n_fft: int, hop: int) -> Value:
    """[n_fft, count]: the places that each frame covers."""
    return g.unsqueeze(ranking.positions(g, n_fft), [1]) + ranking.positions(g, count) * hop


@aten(
    "stft",
    "self n_fft hop_length win_length window normalized onesided return_complex align_to_window",
    onnx="DFT",
)
def stft(
    g: Builder,
    self: Value,
    window: Value | None,
    *,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: Literal[False] | None = None,
) -> Value:
    """It does not pad, since torch.stft has done so. The result has a last axis for the two parts."""
    hop, length = n_fft // 4 if hop_length is None else hop_length, g.size(self, -1)
    expect(hop > 0, "hop_length must be positive")
    self = self if window is None else promoted(g, self, window)[0]
    self = checks.require(g, self, length >= n_fft, "the signal is shorter than n_fft")
    frames = g.Gather(self, _frames(g, (length - n_fft) // hop + 1, n_fft, hop), axis=-1)
    frames = frames * g.unsqueeze(_window(g, window, win_length or n_fft, n_fft, self.dtype), [1])
    norm = _early_norm(normalized)
    return _transform(g, "r2c", frames, [self.rank - 1], norm, forward=True, onesided=onesided is not False)


@aten(
    "istft",
    "self n_fft hop_length win_length window center normalized onesided length return_complex",
    onnx="DFT, ScatterElements",
)
def istft(
    g: Builder,
    self: Value,
    window: Value | None,
    length: Value | None,
    *,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: Literal[False] = False,
) -> Value:
    """The input has a last axis for the two parts. Windows that leave a gap are an error."""
    hop = n_fft // 4 if hop_length is None else hop_length
    if self.rank not in (3, 4) or hop < 1:
        raise UnsupportedError(f"it takes spectrograms and a positive hop_length, got {self} and {hop}")
    bins = {None: (n_fft, n_fft // 2 + 1), True: (n_fft // 2 + 1,), False: (n_fft,)}[onesided]
    expect(any(may_equal(self.shape[-3], each) for each in bins), f"{self} does not fit n_fft={n_fft}")
    weights = g.unsqueeze(_window(g, window, win_length or n_fft, n_fft, self.dtype), [1])
    frames = _to_real(g, _pairs(g, self, True), [self.rank - 3], n_fft, _early_norm(normalized)) * weights
    count, start = g.size(frames, -1), n_fft // 2 * center
    total, places = (count - 1) * hop + n_fft, g.reshape(_frames(g, count, n_fft, hop), [-1])
    stop = total - start if length is None else g.reshape(length, []) + start

    def overlapped(x: Value) -> Value:
        flat = g.move_axis(g.reshape(x, [*g.sizes(x)[:-2], count * n_fft]), -1, 0)
        return g.move_axis(g.slice(segments.sums(g, flat, places, total), 0, start, stop), 0, -1)

    envelope = overlapped(g.Expand(weights * weights, g.vector([n_fft, count])))
    envelope = checks.require(g, envelope, envelope >= 1e-11, "the windows leave a gap")
    return _fitted(g, overlapped(frames) / envelope, frames.rank - 2, stop - start)
