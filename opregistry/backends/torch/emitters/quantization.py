"""Linear quantisation."""

from __future__ import annotations

from typing import Any

import onnx_ir as ir

from opregistry.backends.torch.emitters.convolution import convolution
from opregistry.backends.torch.generator.operand import Operand
from opregistry.backends.torch.generator.scope import Scope, emits
from opregistry.backends.torch.generator.text import (
    call,
    torch_dtype,
)
from opregistry.graph.value import DType


def _along(parameter: Operand, x: Operand, axis: int) -> str:
    """A scale or zero point, shaped to broadcast along one axis of `x`."""
    if parameter.length == 1:
        return f"{parameter}" if parameter.dims == () else f"{parameter}.reshape(())"
    return call(f"{parameter}.reshape", -1, *[1] * (x.rank - 1 - axis % x.rank))


def _centred(s: Scope, x: Operand, zero: Operand | None, axis: int, dtype: str) -> str:
    """`x` less its zero point, in a float type."""
    wide = f"{x}.to({dtype})"
    if zero is None or set(zero.fixed() or [1]) == {0}:
        return s.let(wide)
    return s.let(f"{wide} - {zero if len(zero.shape) > 1 else _along(zero, x, axis)}")


def _quantized(s: Scope, scaled: str, zero: str | None) -> str:
    return call("saturate", s.let(scaled), zero or 0, torch_dtype(s.result.dtype))


@emits("QuantizeLinear")
def quantize(s: Scope, x: Operand, scale: Operand, zero: Operand | None = None, *, axis: int = 1) -> str:
    return _quantized(s, f"{x} / {_along(scale, x, axis)}", None if zero is None else _along(zero, x, axis))


@emits("DequantizeLinear")
def dequantize(s: Scope, x: Operand, scale: Operand, zero: Operand | None = None, *, axis: int = 1) -> str:
    return f"{_centred(s, x, zero, axis, s.dtype(scale.dtype))} * {_along(scale, x, axis)}"


@emits("DynamicQuantizeLinear")
def dynamic_quantize(s: Scope, x: Operand) -> list[str]:
    return s.unpack(call("dynamic_quantize", x), 3)


# float64 holds these integer sums exactly, and every device has kernels for it.
@emits("MatMulInteger")
def integer_matmul(
    s: Scope, a: Operand, b: Operand, a_zero: Operand | None = None, b_zero: Operand | None = None
) -> str:
    left, right = _centred(s, a, a_zero, -2, "torch.float64"), _centred(s, b, b_zero, -1, "torch.float64")
    return f"({left} @ {right}).int()"


@emits("ConvInteger")
def integer_convolution(
    s: Scope,
    x: Operand,
    weight: Operand,
    x_zero: Operand | None = None,
    weight_zero: Operand | None = None,
    **attributes: Any,
) -> str:
    def centred(operand: Operand, zero: Operand | None) -> Operand:
        name = _centred(s, operand, zero, 0, "torch.float64")
        return Operand(ir.Value(type=ir.TensorType(DType.DOUBLE), shape=operand.value.shape), lambda: name)

    return f"{convolution(s, centred(x, x_zero), centred(weight, weight_zero), **attributes)}.round().int()"


@emits("QLinearMatMul")
def quantized_matmul(
    s: Scope,
    a: Operand,
    a_scale: Operand,
    a_zero: Operand,
    b: Operand,
    b_scale: Operand,
    b_zero: Operand,
    scale: Operand,
    zero: Operand,
) -> str:
    sums = s.let(integer_matmul(s, a, b, a_zero, b_zero))
    rows = f"{a_scale}" if a_scale.rank > 1 else _along(a_scale, a, -2)
    return _quantized(s, f"{sums} * ({rows} * {b_scale} / {scale})", f"{zero}")


@emits("QLinearConv")
def quantized_convolution(
    s: Scope,
    x: Operand,
    x_scale: Operand,
    x_zero: Operand,
    weight: Operand,
    weight_scale: Operand,
    weight_zero: Operand,
    scale: Operand,
    zero: Operand,
    bias: Operand | None = None,
    **attributes: Any,
) -> str:
    sums = s.let(integer_convolution(s, x, weight, x_zero, weight_zero, **attributes))
    sums = sums if bias is None else s.let(f"{sums} + {_along(bias, x, 1)}")
    return _quantized(s, f"{sums} * ({x_scale} * {_along(weight_scale, x, 1)} / {scale})", f"{zero}")
