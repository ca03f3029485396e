"""The operators of onnxruntime and its extensions that export scripts use in place of a standard one."""

from __future__ import annotations

from typing import Literal

from opregistry.formats.onnx.lowerings.aten import activations, fourier, linear
from opregistry.formats.onnx.lowerings.origin import Origin
from opregistry.graph import Builder, Framework, Value

_CONTRIB = Origin(Framework("microsoft"), "onnxruntime's docs/ContribOperators.md")


@_CONTRIB.op("Inverse", "", onnx="Loop", torch="torch.linalg.inv")
def inverse(g: Builder, x: Value) -> Value:
    """A singular matrix is an error."""
    return linear.inverse(g, x)


@_CONTRIB.op("GridSample", "", onnx="GridSample", torch="torch.nn.functional.grid_sample")
def grid_sample(
    g: Builder,
    x: Value,
    grid: Value,
    *,
    mode: Literal["bilinear", "nearest", "bicubic"] = "bilinear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
    align_corners: bool = False,
) -> Value:
    return g.GridSample(x, grid, mode=mode, padding_mode=padding_mode, align_corners=align_corners)


@_CONTRIB.op("Trilu", "", onnx="Trilu", torch="torch.triu")
def trilu(g: Builder, x: Value, k: Value | None, *, upper: bool = True) -> Value:
    return g.Trilu(x, None if k is None else g.reshape(k, []), upper=upper)


@_CONTRIB.op("Gelu BiasGelu", "", onnx="Erf, Mul", torch="torch.nn.functional.gelu")
def gelu(g: Builder, x: Value, bias: Value | None) -> Value:
    return activations.gelu(g, x if bias is None else x + bias)


@_CONTRIB.op("FastGelu", "", onnx="Tanh, Mul", torch="torch.nn.functional.gelu")
def fast_gelu(g: Builder, x: Value, bias: Value | None) -> Value:
    return activations.gelu(g, x if bias is None else x + bias, approximate="tanh")


@_CONTRIB.op("QuickGelu", "", onnx="Sigmoid, Mul", torch="torch.sigmoid")
def quick_gelu(g: Builder, x: Value, *, alpha: float = 1.702) -> Value:
    return x * g.Sigmoid(x * alpha)


@_CONTRIB.op("Rfft", "", onnx="DFT", torch="torch.fft.rfftn")
def real_fft(
    g: Builder,
    x: Value,
    *,
    signal_ndim: int = 1,
    normalized: Literal[False] = False,
    onesided: Literal[True] = True,
) -> Value:
    """Over the last signal_ndim axes. One more axis holds the real and the imaginary part."""
    return fourier.early_rfft(g, x, signal_ndim=signal_ndim)


@_CONTRIB.op("Irfft", "", onnx="DFT", torch="torch.fft.irfftn")
def inverse_real_fft(
    g: Builder,
    x: Value,
    *,
    signal_ndim: int = 1,
    normalized: Literal[False] = False,
    onesided: Literal[True] = True,
) -> Value:
    """The inverse of Rfft, for signals whose last axis is even."""
    return fourier.early_irfft(g, x, signal_ndim=signal_ndim)
