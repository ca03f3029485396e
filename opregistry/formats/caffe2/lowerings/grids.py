"""The scale and zero point of an Int8 blob.

A Caffe2 blob carried those two numbers. Here they are attributes, which the reader works out from the
operators that wrote each input.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypedDict

import numpy as np

from opregistry.errors import Error, UnsupportedError
from opregistry.formats.caffe2.framework import caffe2
from opregistry.formats.caffe2.lowerings.common import Order
from opregistry.graph import Builder, DType, Floats, Ints, Value


class Quantization(TypedDict, total=False):
    # One for each input. An input that is not quantised has the scale 0.
    input_scales: Floats
    input_zero_points: Ints
    Y_scale: float
    Y_zero_point: int


class EitherEngine(Quantization, total=False):
    """For the operators that the servers' engine had too. It rounds otherwise than the default, QNNPACK."""

    engine: Literal["", "DNNLOWP", "DNNLOWP_ACC16", "DNNLOWP_ROWWISE"]
    followed_by: Literal["Relu", "Sigmoid", "Tanh"]


@dataclass(frozen=True)
class Grid:
    """Code c stands for (c - zero) * scale."""

    scale: float
    zero: int

    def __post_init__(self) -> None:
        if not (self.scale > 0 and 0 <= self.zero <= 255):
            raise Error(f"the scale {self.scale} must be positive, and the zero point {self.zero} a uint8")

    @property
    def step(self) -> np.float32:
        """The scale, for arithmetic that must round as Caffe2's did."""
        return np.float32(self.scale)

    @property
    def operands(self) -> tuple[np.float32, np.uint8]:
        return self.step, np.uint8(self.zero)

    def centred(self, g: Builder, codes: Value, dtype: DType = DType.FLOAT) -> Value:
        wide = g.cast(require_codes(codes), dtype)
        return wide - self.zero if self.zero else wide


# Those that DNNLOWP's tables of tanh and of the sigmoid read and write.
TANH_INPUT, TANH_OUTPUT = Grid(3 / 127, 128), Grid(1 / 127, 128)
SIGMOID_INPUT, SIGMOID_OUTPUT = Grid(6 / 127, 128), Grid(0.5 / 127, 0)


def require_codes(x: Value) -> Value:
    if x.dtype != DType.UINT8:
        raise Error(f"it needs a quantised tensor, of uint8, got {x}")
    return x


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


def server_grid(arguments: Mapping[str, Any], relu: bool = False) -> Grid:
    """DNNLOWP moves the output's grid to suit the activation that follows."""
    activation = "Relu" if relu else arguments.get("followed_by")
    if activation in ("Sigmoid", "Tanh"):
        return SIGMOID_INPUT if activation == "Sigmoid" else TANH_INPUT
    if "Y_scale" not in arguments:
        raise UnsupportedError("it needs Y_scale; without it, DNNLOWP chose a scale for each batch")
    grid = output_grid(arguments)
    if activation != "Relu":
        return grid
    return Grid(float(grid.step * np.float32(255 - grid.zero)) / 255 or 0.1, 0)


def kept_grid(arguments: Mapping[str, Any], inputs: int = 1) -> Grid:
    """For the operators that cannot requantise."""
    grids = [input_grid(arguments, index) for index in range(inputs)]
    grids += [output_grid(arguments)] if "Y_scale" in arguments and not arguments.get("engine") else []
    if len({grid.operands for grid in grids}) > 1:
        raise Error("its inputs and its output must have one scale and one zero point")
    return grids[0]


def layout(order: Order | None, arguments: Mapping[str, Any]) -> Order:
    """QNNPACK has only NHWC, and DNNLOWP the usual default."""
    if arguments.get("engine"):
        return order or "NCHW"
    if order is not None and order.upper() != "NHWC":
        raise UnsupportedError("order must be NHWC, except with the engine DNNLOWP")
    return "NHWC"


def int8_op(name: str, onnx: str, ignore: Sequence[str] = (), **more: Any) -> Callable[..., Any]:
    ignored = [*ignore, "measure_quantization_error"]
    return caffe2.op(name, onnx=onnx, torch="torch.ao.nn.quantized", ignore=ignored, **more)
