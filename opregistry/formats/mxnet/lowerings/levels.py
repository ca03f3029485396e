"""Int8 tensors as MXNet's oneDNN build has them: integer levels about zero, with the range that they span."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypedDict

from opregistry.errors import Error
from opregistry.graph import Builder, DType, Value
from opregistry.recipes import quantization

OutType = Literal["auto", "int8", "uint8"]
Bounds = tuple[Value, Value]

LARGEST_INT32 = 2.0**31
# The last is the largest float32 that an int32 holds.
_LIMITS = {DType.INT8: (-128, 127), DType.UINT8: (0, 255), DType.INT32: (-(2.0**31), 2.0**31 - 128)}


class Calibration(TypedDict, total=False):
    min_calib_range: float | None
    max_calib_range: float | None


def calibrated(g: Builder, calibration: Calibration) -> Bounds | None:
    low, high = calibration.get("min_calib_range"), calibration.get("max_calib_range")
    if low is None or high is None:
        return None
    return g.const([low], DType.FLOAT), g.const([high], DType.FLOAT)


def chosen_type(out_type: OutType, calibration: Calibration) -> DType:
    low, high = calibration.get("min_calib_range"), calibration.get("max_calib_range")
    unsigned = out_type == "auto" and low is not None and high is not None and low >= 0
    return DType.UINT8 if unsigned or out_type == "uint8" else DType.INT8


def reach(g: Builder, bounds: Sequence[Value]) -> Value:
    """The larger magnitude of a range's ends, as a scalar."""
    return g.reshape(g.Max(*map(g.Abs, bounds)), [])


def symmetric(g: Builder, magnitude: Value) -> Bounds:
    high = g.reshape(magnitude, [1])
    return -high, high


def top_level(dtype: DType) -> float:
    """The level that the end of a range stands for. It is half a level more than the type holds."""
    if dtype not in (DType.INT8, DType.UINT8):
        raise Error(f"it takes int8 or uint8, got {dtype.numpy().name}")
    return _LIMITS[dtype][1] + 0.5


def quotient(g: Builder, number: float, x: Value) -> Value:
    """Rounded once, where PyTorch multiplies by a reciprocal. The largest weight always lands on a tie."""
    return g.cast(number / g.cast(x, DType.DOUBLE), DType.FLOAT)


def scale_for(g: Builder, dtype: DType, magnitude: Value) -> Value:
    """Levels per unit."""
    return g.Where(g.Equal(magnitude, 0), LARGEST_INT32, quotient(g, top_level(dtype), magnitude))


def rounded(g: Builder, x: Value, dtype: DType) -> Value:
    """To the nearest level, ties to even, and saturated. It stays a float."""
    return quantization.quantize(g, x, *_LIMITS[dtype])


def stored(g: Builder, x: Value, dtype: DType) -> Value:
    return g.cast(rounded(g, x, dtype), dtype)


def wrapped(g: Builder, x: Value, dtype: DType) -> Value:
    """Truncated, and then its low byte as int8 or uint8."""
    lowest = int(_LIMITS[dtype][0])
    return g.cast((g.cast(x, DType.INT32) - lowest) % 256 + lowest, dtype)


def multiply_add(g: Builder, x: Value, factor: Value, addend: Value) -> Value:
    """With one rounding, as oneDNN's fused instruction has."""
    x, factor, addend = (g.cast(each, DType.DOUBLE) for each in (x, factor, addend))
    return g.cast(x * factor + addend, DType.FLOAT)


def product_bounds(g: Builder, first: Value, second: Value, unsigned: bool = False) -> Bounds:
    """The range of int32 sums of products, from the reaches of the two factors."""
    return symmetric(g, (first / 127) * (second / (255 if unsigned else 127)) * LARGEST_INT32)


def sums_of_products(g: Builder, op: str, data: Value, weight: Value, attributes: dict[str, Any]) -> Value:
    """A layer without its bias, on levels held as floats."""
    sums = g.apply(f"mxnet::{op}", data, weight, None, **(attributes | {"no_bias": True}))
    # This undoes the error of a fast convolution, and keeps scales from being folded into the weight.
    return g.Round(sums)


@dataclass(frozen=True)
class Quantized:
    g: Builder
    data: Value
    bounds: Sequence[Value]

    @property
    def levels(self) -> Value:
        return self.g.cast(self.data, DType.FLOAT)

    @property
    def reach(self) -> Value:
        return reach(self.g, self.bounds)

    @property
    def scale(self) -> Value:
        return scale_for(self.g, self.data.dtype, self.reach)


def with_ranges(g: Builder, operands: Sequence[Value], count: int) -> list[Quantized]:
    """Of `count` tensors that are followed by the minimum and maximum of each."""
    if count < 1 or len(operands) != 3 * count:
        raise Error(f"it takes {count} tensors and then their ranges, got {len(operands)} inputs")
    return [Quantized(g, operands[i], operands[count + 2 * i :][:2]) for i in range(count)]
