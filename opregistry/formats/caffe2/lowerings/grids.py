"""The scale and zero point of an Int8 blob.

A Caffe2 blob carried those two numbers. Here they are attributes, which the reader works out from the
operators that wrote each input.
"""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypedDict

import numpy as np

from opregistry.errors import Error, UnsupportedError
from opregistry.formats.caffe2.lowerings.common import Order
from opregistry.graph import Builder, DType, Floats, Ints, Value

# The operators that only move or compare codes.
KEEPS_GRID = re.compile(
    r"Int8(Gather|Relu|MaxPool(Relu)?|ChannelShuffle|Flatten|Reshape|Transpose|Slice|ResizeNearest)"
    r"|Alias(WithName)?"
)
# Those that read dequantize_output, under DNNLOWP.
DEQUANTIZES = re.compile(
    r"Int8(Add|BatchMatMul|Concat|ElementwiseLinear|GroupNorm|Mul|(FC|SpatialBN|Sum)(Relu)?)"
)


class Quantization(TypedDict, total=False):
    # One for each input. An input that is not quantised has the scale 0.
    input_scales: Floats
    input_zero_points: Ints
    Y_scale: float
    Y_zero_point: int


class EitherEngine(Quantization, total=False):
    """For the operators that the servers' engine had too. It rounds otherwise than the default, QNNPACK."""

    engine: Literal["", "DNNLOWP", "DNNLOWP_ACC16", "DNNLOWP_ROWWISE"]
    followed_by: Literal["", "Relu", "Sigmoid", "Tanh"]
    dequantize_output: bool
    preserve_activation_sparsity: bool
    preserve_weight_sparsity: bool
    activation_quantization_kind: str
    weight_quantization_kind: str
    activation_precision: Literal[8]
    weight_precision: Literal[2, 3, 4, 5, 6, 7, 8]
    eltwise_quantization_precision: Literal[16]
    requantization_multiplier_precision: Literal[32]
    force_scale_power_of_two: bool


@dataclass(frozen=True)
class Grid:
    """Code c stands for (c - zero) * scale. Both are numbers, or 0-d float values that follow the batch."""

    scale: Any
    zero: Any

    def __post_init__(self) -> None:
        if not (self.varies or (self.scale > 0 and 0 <= self.zero <= 255)):
            raise Error(f"the scale {self.scale} must be positive, and the zero point {self.zero} a uint8")

    @property
    def varies(self) -> bool:
        return isinstance(self.scale, Value)

    @property
    def step(self) -> Any:
        """The scale, for arithmetic that must round as Caffe2's did."""
        return self.scale if self.varies else np.float32(self.scale)

    def operands(self, g: Builder) -> tuple[Value, Value]:
        return g.cast(self.step, DType.FLOAT), g.cast(self.zero, DType.UINT8)

    def centred(self, g: Builder, codes: Value, dtype: DType = DType.FLOAT) -> Value:
        wide = g.cast(require_codes(codes), dtype)
        return wide - g.cast(self.zero, dtype) if self.varies or self.zero else wide


# Those that DNNLOWP's tables of tanh and of the sigmoid read and write.
TANH_INPUT, TANH_OUTPUT = Grid(3 / 127, 128), Grid(1 / 127, 128)
SIGMOID_INPUT, SIGMOID_OUTPUT = Grid(6 / 127, 128), Grid(0.5 / 127, 0)


def require_codes(x: Value) -> Value:
    if x.dtype != DType.UINT8:
        raise Error(f"it needs a quantised tensor, of uint8, got {x}")
    return x


def input_grid(arguments: Mapping[str, Any], index: int = 0) -> Grid:
    scales, zeros = arguments.get("input_scales", ()), arguments.get("input_zero_points", ())
    if index >= min(len(scales), len(zeros)) or scales[index] == 0:
        raise UnsupportedError(
            f"the scale of input {index} is not known: an Int8 operator or fill must write it, "
            "or a direct call give input_scales and input_zero_points"
        )
    return Grid(scales[index], zeros[index])


def output_grid(arguments: Mapping[str, Any]) -> Grid:
    return Grid(arguments.get("Y_scale", 1.0), arguments.get("Y_zero_point", 0))


def server_grid(arguments: Mapping[str, Any], relu: bool = False) -> Grid:
    """DNNLOWP moves the output's grid to suit the activation that follows."""
    activation = "Relu" if relu else arguments.get("followed_by")
    if activation in ("Sigmoid", "Tanh"):
        return SIGMOID_INPUT if activation == "Sigmoid" else TANH_INPUT
    if "Y_scale" not in arguments:
        raise UnsupportedError("it needs Y_scale")
    grid = output_grid(arguments)
    if activation != "Relu" or grid.varies:
        return grid
    scale = float(grid.step * np.float32(255 - grid.zero)) / 255 or 0.1
    if arguments.get("force_scale_power_of_two"):
        scale = 2.0 ** math.ceil(math.log2(np.float32(scale)))
    return Grid(scale, 0)


def kept_grid(arguments: Mapping[str, Any], inputs: int = 1) -> Grid:
    """For the operators that cannot requantise."""
    grids = [input_grid(arguments, index) for index in range(inputs)]
    grids += [output_grid(arguments)] if "Y_scale" in arguments and not arguments.get("engine") else []
    if len({(grid.step, grid.zero) for grid in grids}) > 1:
        raise Error("its inputs and its output must have one scale and one zero point")
    return grids[0]


def layout(order: Order | None, arguments: Mapping[str, Any]) -> Order:
    """QNNPACK has only NHWC, and DNNLOWP the usual default."""
    if arguments.get("engine"):
        return order or "NCHW"
    if order is not None and order.upper() != "NHWC":
        raise UnsupportedError("order must be NHWC, except with the engine DNNLOWP")
    return "NHWC"
