"""The arithmetic of DNNLOWP, the Int8 family's engine for servers, which rounds in float32."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add as plus
from typing import Any

import numpy as np

from opregistry.errors import Error, UnsupportedError
from opregistry.formats.caffe2.lowerings.common import int64
from opregistry.formats.caffe2.lowerings.grids import Grid, input_grid, require_codes
from opregistry.graph import Builder, DType, Value

_FLOAT, _DOUBLE = DType.FLOAT, DType.DOUBLE
_POWERS_OF_TWO = np.ldexp(np.float32(1), np.arange(-30, 31))


@dataclass(frozen=True)
class Quantized:
    """Codes whose scale and zero point may depend on data. Both are float32, and 0-d or one for each row."""

    codes: Value
    scale: Value
    zero: Value

    def centred(self, g: Builder) -> Value:
        return g.cast(self.codes, _FLOAT) - self.zero

    def uint8_zero(self, g: Builder) -> Value:
        return g.cast(self.zero, DType.UINT8)


def fused(g: Builder, x: Value, factor: Any, term: Any) -> Value:
    """x * factor + term in float32, rounded once, as the processor's fused instruction does."""
    wide = [g.cast(g.cast(each, _FLOAT), _DOUBLE) for each in (x, factor, term)]
    return g.cast(wide[0] * wide[1] + wide[2], _FLOAT)


def saturated(g: Builder, codes: Value) -> Value:
    return g.cast(g.Clip(codes, 0, 255), DType.UINT8)


def quantize(g: Builder, x: Value, scale: Any, zero: Any, weight_bits: int = 0) -> Value:
    """A weight is rounded as a signed integer of that many bits."""
    if x.dtype != _FLOAT:
        raise Error(f"it quantises float32, got {x}")
    half = 2**weight_bits // 2
    rounded = g.Round(fused(g, x, 1 / g.cast(scale, _FLOAT), zero - half if half else zero))
    return saturated(g, g.Min(rounded, half - 1) + half if half else rounded)


def requantize(g: Builder, sums: Value, unit: Any, result: Grid) -> Value:
    """`sums` counts in steps of `unit`."""
    return saturated(g, g.Round(g.cast(sums, _FLOAT) * (unit / result.step)) + result.zero)


def whole(g: Builder, bias: Value, unit: Value) -> Value:
    """A bias in steps of `unit`, unless it already is."""
    return g.cast(g.Round(bias * (1 / unit)) if bias.is_float else bias, DType.INT32)


def spanning(
    g: Builder, low: Value, high: Value, q: Mapping[str, Any], top: int = 255, symmetric: bool = False
) -> list[Value]:
    """The scale and the zero point with which the codes up to `top` reach both bounds, and 0."""
    low, high = g.Min(low, 0), g.Max(high, 0)
    straddles, half = (low < 0) & (high > 0), top // 2
    if symmetric:
        step = g.Max(low / -(half + 1), high / half)
        low, high = g.Where(straddles, step * -(half + 1), low), g.Where(straddles, step * half, high)
    scale = g.cast((g.cast(high, _DOUBLE) - g.cast(low, _DOUBLE)) / top, _FLOAT)
    scale = g.Where(scale > 0, scale, 0.1)
    if q.get("force_scale_power_of_two"):
        smaller = g.sum(int64(g, g.unsqueeze(scale, [-1]) > _POWERS_OF_TWO[:-1]), [-1])
        scale = g.Gather(g.const(_POWERS_OF_TWO), smaller)
    zero = g.Clip(g.cast(g.Round(-g.cast(low, _DOUBLE) / g.cast(scale, _DOUBLE)), _FLOAT), 0, top)
    return [scale, g.Where(straddles, half + 1, zero) if symmetric else zero]


def extremes(g: Builder, x: Value) -> tuple[Value, Value]:
    """For `spanning`, which reaches 0 anyway. PyTorch finds none in an empty batch."""
    x = g.vector([g.reshape(x, [-1]), 0], x.dtype) if g.target.runtime == "torch" else x
    return g.min(x), g.max(x)


def batch_grid(g: Builder, x: Value, q: Mapping[str, Any]) -> list[Value]:
    """The scale and the zero point for an activation."""
    return spanning(g, *extremes(g, x), q, symmetric=bool(q.get("preserve_activation_sparsity")))


def operand(g: Builder, x: Value, q: Mapping[str, Any], index: int = 0) -> Quantized:
    """An input that is not yet quantised gets the grid that spans it."""
    if x.is_float:
        scale, zero = batch_grid(g, x, q)
        return Quantized(quantize(g, x, scale, zero), scale, zero)
    grid = input_grid(q, index)
    return Quantized(require_codes(x), g.cast(grid.step, _FLOAT), g.cast(grid.zero, _FLOAT))


def weights(g: Builder, rows: Value, q: Mapping[str, Any], index: int, parts: int | None) -> Quantized:
    """A matrix of floats gets one grid, or one for each of some equal parts."""
    if not rows.is_float:
        return operand(g, rows, q, index)
    if q.get("weight_quantization_kind", "min_max").lower() != "min_max":
        raise UnsupportedError("for a weight of floats, weight_quantization_kind must be min_max")
    count = g.static_size(rows, 0)
    if parts is not None and (parts < 1 or count % parts):
        raise Error(f"{parts} groups do not divide the {count} filters")
    grouped = g.reshape(rows, [parts or 1, -1])
    bounds = g.min(grouped, [1], keepdims=True), g.max(grouped, [1], keepdims=True)
    bits = q.get("weight_precision", 8)
    grid = spanning(g, *bounds, q, 2**bits - 1, bool(q.get("preserve_weight_sparsity")))
    codes = g.reshape(quantize(g, grouped, grid[0], grid[1], bits), g.Shape(rows))
    if parts is None:
        return Quantized(codes, *(g.reshape(each, []) for each in grid))
    return Quantized(codes, *(g.reshape(g.Tile(each, [1, count // parts]), [count]) for each in grid))


def add(g: Builder, terms: Sequence[tuple[Value, Grid]], result: Grid) -> Value:
    """Of two tensors of one shape."""
    (a, first), (b, second) = terms
    offset = -first.zero * first.step - second.zero * second.step
    total = fused(g, require_codes(b), second.step, fused(g, require_codes(a), first.step, offset))
    return saturated(g, g.Round(fused(g, total, 1 / g.cast(result.step, _DOUBLE), result.zero)))


def add_widely(g: Builder, terms: Sequence[Value], q: Mapping[str, Any], result: Grid) -> Value:
    """Each term, of codes or of floats, first moves to one grid of 16 bits."""
    owns = [operand(g, x, q, index) for index, x in enumerate(terms)]
    low = g.Min(*(own.scale * -own.zero for own in owns))
    high = g.Max(*(own.scale * (255 - own.zero) for own in owns))
    scale, zero = spanning(g, low, high, q, 65535, bool(q.get("preserve_activation_sparsity")))
    wide = [
        g.Clip(
            g.Round(x / scale if x.is_float else own.centred(g) * (own.scale / scale)), -zero, 65535 - zero
        )
        for x, own in zip(terms, owns, strict=True)
    ]
    return requantize(g, reduce(plus, wide), scale, result)


def tanh(g: Builder, x: Value, less: int = 0) -> Value:
    """From codes on TANH_INPUT to those on TANH_OUTPUT. With `less=1` it serves as the sigmoid."""
    steps = np.arange(-128, 128)
    means = (np.tanh((steps - 0.5) * 3 / 127) + np.tanh((steps + 0.5) * 3 / 127)) / 2
    table = np.where(abs(steps) < 127, np.round(means * 127), np.sign(steps) * 127) + 128 - less
    return g.Gather(g.const(table, DType.UINT8), int64(g, require_codes(x)))
