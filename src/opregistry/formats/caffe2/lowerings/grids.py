"""The scale and zero point of an Int8 blob.

A Caffe2 blob carried those two numbers. Here they are attributes, which the reader works out from the
operators that wrote each input.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypedDict

import numpy as np

from opregistry.errors import Error, UnsupportedError
from opregistry.formats.caffe2.framework import caffe2
from opregistry.graph import Builder, DType, Floats, Ints, Value


class Quantization(TypedDict, total=False):
    # One for each input. An input that is not quantised has the scale 0.
    input_scales: Floats
    input_zero_points: Ints
    Y_scale: float
    Y_zero_point: int


@dataclass(frozen=True)
class Grid:
    """Code c stands for (c - zero) * scale."""

    scale: float
    zero: int

    def __post_init__(self) -> None:
        if not (self.scale > 0 and 0 <= self.zero <= 255):
            raise Error(f"the scale {self.scale} must be positive, and the zero point {self.zero} a uint8")

    @property
    def operands(self) -> tuple[np.float32, np.uint8]:
        return np.float32(self.scale), np.uint8(self.zero)

    def centred(self, g: Builder, codes: Value) -> Value:
        return g.cast(codes, DType.FLOAT) - self.zero

    def real(self, g: Builder, codes: Value) -> Value:
        if g.differentiable or codes.dtype != DType.UINT8:
            return self.centred(g, codes) * self.scale
        return g.DequantizeLinear(codes, *self.operands)

    def codes(self, g: Builder, real: Value, relu: bool = False) -> Value:
        real = g.Relu(real) if relu else real
        if not g.differentiable:
            return g.QuantizeLinear(real, *self.operands)
        return g.cast(g.Clip(g.Round(real / self.scale) + self.zero, 0, 255), DType.UINT8)


def input_grid(arguments: Mapping[str, Any], index: int = 0) -> Grid:
    scales, zeros = arguments.get("input_scales", ()), arguments.get("input_zero_points", ())
    if index >= min(len(scales), len(zeros)) or not scales[index]:
        raise UnsupportedError(
            f"the scale of input {index} is not known: an Int8 operator or fill must write it, "
            "or a direct call give input_scales and input_zero_points"
        )
    return Grid(scales[index], zeros[index])


def output_grid(arguments: Mapping[str, Any]) -> Grid:
    return Grid(arguments.get("Y_scale", 1.0), arguments.get("Y_zero_point", 0))


def kept_grid(arguments: Mapping[str, Any], inputs: int = 1) -> Grid:
    """For the operators that cannot requantise."""
    grids = [input_grid(arguments, index) for index in range(inputs)]
    grids += [output_grid(arguments)] if "Y_scale" in arguments else []
    if len({grid.operands for grid in grids}) > 1:
        raise Error("its inputs and its output must have one scale and one zero point")
    return grids[0]


def int8_op(name: str, onnx: str, **more: Any) -> Callable[..., Any]:
    return caffe2.op(name, onnx=onnx, torch="torch.ao.nn.quantized", **more)


def linear(
    g: Builder, layer: Callable[..., Value], x: Value, weight: Value, bias: Value | None, q: Mapping[str, Any]
) -> Value:
    """The layer's real result. It sums integers, which float32 holds exactly up to 2 ** 24."""
    own, filters = input_grid(q), input_grid(q, 1)
    offsets = None if bias is None else g.cast(bias, DType.FLOAT)
    return layer(own.centred(g, x), filters.centred(g, weight), offsets) * (own.scale * filters.scale)
