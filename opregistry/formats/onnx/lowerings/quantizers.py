"""Fake quantisers, which round a float tensor to a grid. Gradients pass straight through the rounding."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from opregistry.errors import Error, UnsupportedError
from opregistry.formats.onnx.lowerings.aten.declare import aten
from opregistry.formats.onnx.lowerings.openvino import OPENVINO
from opregistry.formats.onnx.lowerings.origin import Origin
from opregistry.formats.onnx.lowerings.tensorflow import TENSORFLOW
from opregistry.formats.onnx.lowerings.tensorrt import tensorrt
from opregistry.graph import Builder, DType, Framework, Value
from opregistry.recipes import special
from opregistry.recipes.quantization import per_axis, straight_through

_QONNX = Origin(Framework("qonnx"), "QONNX's src/qonnx/custom_op/general/")
_MQBENCH = Origin(Framework("mqbench"), "MQBench 0.0.6's mqbench/")
_TENSORRT = Origin(tensorrt, "onnx-tensorrt's ")
_ROUNDS: dict[str, Any] = {"onnx": "Round, Max, Min", "torch": "torch.fake_quantize_per_tensor_affine"}

_ROUNDINGS: dict[str, Callable[[Builder, Value], Value]] = {
    "ROUND": lambda g, x: g.Round(x),
    "HALF_EVEN": lambda g, x: g.Round(x),
    "CEIL": lambda g, x: g.Ceil(x),
    "FLOOR": lambda g, x: g.Floor(x),
    "UP": lambda g, x: g.Sign(x) * g.Ceil(g.Abs(x)),
    "DOWN": special.trunc,
    "HALF_UP": lambda g, x: g.Sign(x) * g.Floor(g.Abs(x) + 0.5),
    "HALF_DOWN": lambda g, x: g.Sign(x) * g.Ceil(g.Abs(x) - 0.5),
}


def _rounded(g: Builder, x: Value, mode: str = "ROUND") -> Value:
    if (rounding := _ROUNDINGS.get(mode.upper())) is None:
        raise UnsupportedError(
            f"attribute rounding_mode must be one of {', '.join(_ROUNDINGS)}, got {mode!r}"
        )
    return straight_through(g, lambda each: rounding(g, each), x)


def _between(g: Builder, x: Value, low: Any, high: Any) -> Value:
    low, high = g.cast(low, x.dtype), g.cast(high, x.dtype)
    return g.Where(x < low, low, g.Where(x > high, high, x))


@OPENVINO.op("FakeQuantize", "fake_quantize.cpp", **_ROUNDS)
def fake_quantize(
    g: Builder,
    x: Value,
    input_low: Value,
    input_high: Value,
    output_low: Value,
    output_high: Value,
    *,
    levels: int,
) -> Value:
    """What NNCF exports. Ties round to even, and the input's range may be inverted or a single point."""
    if levels < 2:
        raise Error(f"levels must be at least 2, got {levels}")
    low, high, first, last = (
        g.cast(each, x.dtype) for each in (input_low, input_high, output_low, output_high)
    )
    span = g.Where(g.Equal(high, low), 1, high - low)
    inside = _rounded(g, (x - low) / span * (levels - 1)) / (levels - 1) * (last - first) + first
    return g.Where(x <= g.Min(low, high), first, g.Where(x > g.Max(low, high), last, inside))


def _integer_range(g: Builder, bits: Value, signed: bool, narrow: bool) -> tuple[Value, Value]:
    count = g.Pow(g.const(2, bits.dtype), bits)
    return (count / -2 + int(narrow), count / 2 - 1) if signed else (count * 0, count - 1 - int(narrow))


@_QONNX.op("Quant IntQuant", "intquant.py", **_ROUNDS)
def quant(
    g: Builder,
    x: Value,
    scale: Value,
    zeropt: Value,
    bitwidth: Value,
    *,
    signed: bool,
    narrow: bool,
    rounding_mode: str = "ROUND",
) -> Value:
    """What Brevitas exports. The zero point is added before rounding. One signed bit gives -1 or 1."""
    scale, zeropt, bits = (g.cast(each, x.dtype) for each in (scale, zeropt, bitwidth))
    steps = x / scale + zeropt
    levels = _rounded(g, _between(g, steps, *_integer_range(g, bits, signed, narrow)), rounding_mode)
    if signed and (bits.const is None or (bits.const == 1).any()):
        levels = g.Where(g.Equal(bits, 1), _signs(g, steps), levels)
    return (levels - zeropt) * scale


def _signs(g: Builder, x: Value) -> Value:
    return straight_through(g, lambda each: g.cast(each >= 0, each.dtype) * 2 - 1, x)


@_QONNX.op("BipolarQuant", "bipolar_quant.py", onnx="GreaterOrEqual, Mul", torch="torch.where")
def bipolar_quant(g: Builder, x: Value, scale: Value) -> Value:
    """0 counts as positive."""
    return _signs(g, x) * g.cast(scale, x.dtype)


@_QONNX.op("Trunc", "trunc.py", **_ROUNDS)
def trunc(
    g: Builder,
    x: Value,
    scale: Value,
    zeropt: Value,
    in_bitwidth: Value,
    *output: Value,
    rounding_mode: str = "FLOOR",
    signed: bool = True,
    narrow: bool = False,
) -> Value:
    """Drops low bits. The last input is the output's bit width. From version 2 its scale comes before."""
    scale, zeropt, bits, *rest = (g.cast(each, x.dtype) for each in (scale, zeropt, in_bitwidth, *output))
    levels, two = _rounded(g, x / scale + zeropt), g.const(2, x.dtype)
    if len(rest) == 1:
        return (_rounded(g, levels / g.Pow(two, bits - rest[0]), rounding_mode) - zeropt) * scale
    out_scale, out_bits = rest
    step = g.Pow(two, g.Round(g.Log(out_scale / scale) / math.log(2)))
    kept = _between(g, levels / step, *_integer_range(g, out_bits, signed, narrow))
    return (_rounded(g, kept, rounding_mode) - zeropt / step) * out_scale


@_QONNX.op("FloatQuant", "floatquant.py", ignore=["has_subnormal"], **_ROUNDS)
def float_quant(
    g: Builder,
    x: Value,
    scale: Value,
    exponent_bitwidth: Value,
    mantissa_bitwidth: Value,
    exponent_bias: Value,
    max_val: Value,
    *,
    rounding_mode: str = "ROUND",
    has_inf: bool = False,
    has_nan: bool = False,
    saturation: bool = True,
) -> Value:
    """Rounds to a small float format. Without saturation, what is too large becomes infinite or NaN."""
    operands = (scale, exponent_bitwidth, mantissa_bitwidth, exponent_bias, max_val)
    scale, exponent, mantissa, bias, most = (g.cast(each, x.dtype) for each in operands)
    two, scaled = g.const(2, x.dtype), x / scale
    magnitude = g.Floor(g.Log(g.Abs(scaled) + 1e-37) / math.log(2))
    step = g.Pow(two, g.Max(magnitude, 1 - bias) - mantissa)
    y = _rounded(g, scaled / step, rounding_mode) * step
    most = g.Min(most, (2 - g.Pow(two, -mantissa)) * g.Pow(two, g.Pow(two, exponent) - 1 - bias))
    if saturation:
        return _between(g, y, -most, most) * scale
    if not (has_inf or has_nan):
        raise Error("without saturation it needs has_inf or has_nan")
    return g.Where(g.Abs(y) > most, y * (math.inf if has_inf else math.nan), y) * scale


@_QONNX.op(
    "MultiThreshold",
    "multithreshold.py",
    onnx="GreaterOrEqual, ReduceSum",
    torch="torch.bucketize",
    ignore=["out_dtype"],
)
def multi_threshold(
    g: Builder,
    x: Value,
    thresholds: Value,
    *,
    out_scale: float = 1.0,
    out_bias: float = 0.0,
    data_layout: str = "",
) -> Value:
    """Counts the thresholds of its channel that each element reaches. With no layout, the channels of three
    axes are the last, and otherwise the second."""
    layout = data_layout or ("NWC" if x.rank == 3 else "NC")
    axis = layout.index("C") if "C" in layout else 1
    reached = g.unsqueeze(g.move_axis(x, axis, -1), [-1]) >= g.cast(thresholds, x.dtype)
    return g.move_axis(g.sum(g.cast(reached, x.dtype), [-1]), -1, axis) * out_scale + out_bias


@_QONNX.op("QuantAvgPool2d", "quantavgpool2d.py", ignore=["signed"], onnx="AveragePool, Floor")
def truncating_pool(
    g: Builder,
    x: Value,
    *,
    kernel: int,
    stride: int,
    ibits: int,
    obits: int,
    data_layout: Literal["NCHW", "NHWC"] = "NCHW",
) -> Value:
    """Sums each window, and drops as many low bits as the largest possible sum has beyond obits."""
    if not 0 < ibits <= 64 or min(kernel, stride, obits) < 1:
        raise Error("its sizes must be positive, and ibits at most 64")
    axis, shift = data_layout.index("C"), max(((2**ibits - 1) * kernel**2).bit_length() - obits, 0)
    means = g.AveragePool(g.move_axis(x, axis, 1), kernel_shape=[kernel] * 2, strides=[stride] * 2)
    return g.move_axis(_rounded(g, _rounded(g, means * kernel**2) / 2.0**shift, "FLOOR"), 1, axis)


@_QONNX.op("XnorPopcountMatMul", "xnorpopcount.py", onnx="MatMul", torch="torch.matmul")
def xnor_matmul(g: Builder, a: Value, b: Value) -> Value:
    """Counts the places where a row and a column of zeros and ones agree."""
    return ((a * 2 - 1) @ (b * 2 - 1) + g.cast(g.size(a, -1), a.dtype)) / 2


def _scale_along(g: Builder, scale: Value, x: Value, axis: int) -> Value:
    return per_axis(g, scale, x, axis if g.count(scale) != 1 else None)


@_TENSORRT.op("TRT_FP8QuantizeLinear", "onnxOpImporters.cpp", **_ROUNDS)
def to_float8(g: Builder, x: Value, scale: Value, *, axis: int = 0) -> Value:
    """Rounds x / scale to E4M3, saturating at 448. The result holds those values in the scale's type."""
    wide = g.widened(x)
    steps = wide / _scale_along(g, scale, wide, axis)
    return g.cast(float_quant(g, steps, *(g.const(each) for each in (1, 4, 3, 7, 448))), scale.dtype)


@_TENSORRT.op("TRT_FP8DequantizeLinear", "onnxOpImporters.cpp", onnx="Mul", torch="torch.mul")
def from_float8(g: Builder, x: Value, scale: Value, *, axis: int = 0) -> Value:
    if not x.is_float:
        raise UnsupportedError(f"it takes what TRT_FP8QuantizeLinear gives, not {x}")
    x = g.cast(x, scale.dtype)
    return x * _scale_along(g, scale, x, axis)


@aten(
    "fake_quantize_per_tensor_affine fake_quantize_per_channel_affine",
    "self scale zero_point quant_min quant_max | self scale zero_point axis quant_min quant_max",
    onnx="Round, Where",
)
def affine(
    g: Builder,
    self: Value,
    scale: Value,
    zero_point: Value,
    quant_min: Value,
    quant_max: Value,
    *,
    axis: int | None = None,
) -> Value:
    """It multiplies by the scale's reciprocal, and adds the zero point after rounding."""
    step, zero = per_axis(g, scale, self, axis), per_axis(g, zero_point, self, axis)
    return (_between(g, _rounded(g, self * (1 / step)) + zero, quant_min, quant_max) - zero) * step


@_MQBENCH.op("FixedPerTensorAffine", "custom_symbolic_opset.py", **_ROUNDS)
def fixed_per_tensor(
    g: Builder, x: Value, scale: Value, zero_point: Value, quant_min: Value, quant_max: Value
) -> Value:
    return affine(g, x, scale, zero_point, quant_min, quant_max)


@_MQBENCH.op("FixedPerChannelAffine", "custom_symbolic_opset.py", **_ROUNDS)
def fixed_per_channel(
    g: Builder, x: Value, scale: Value, zero_point: Value, axis: Value, quant_min: Value, quant_max: Value
) -> Value:
    return affine(g, x, scale, zero_point, quant_min, quant_max, axis=g.static_ints(axis)[0])


@aten(
    "_fake_quantize_learnable_per_tensor_affine _fake_quantize_learnable_per_channel_affine",
    "self scale zero_point quant_min quant_max grad_factor"
    " | self scale zero_point axis quant_min quant_max grad_factor",
    onnx="Round, Where",
)
def learnable_affine(
    g: Builder,
    self: Value,
    scale: Value,
    zero_point: Value,
    quant_min: Value,
    quant_max: Value,
    *,
    axis: int | None = None,
) -> Value:
    """The zero point is a float, which is rounded and kept within the range."""
    zero = _between(g, _rounded(g, g.cast(zero_point, self.dtype)), quant_min, quant_max)
    return affine(g, self, scale, zero, quant_min, quant_max, axis=axis)


@_MQBENCH.op("LearnablePerTensorAffine", "custom_symbolic_opset.py", **_ROUNDS)
def learnable_per_tensor(
    g: Builder, x: Value, scale: Value, zero_point: Value, quant_min: Value, quant_max: Value
) -> Value:
    """The zero point is a float, which is rounded and kept within the range."""
    return learnable_affine(g, x, scale, zero_point, quant_min, quant_max)


@_MQBENCH.op("FakeQuantizeTqtAffine", "fake_quantize/tqt.py", **_ROUNDS)
def trained_thresholds(
    g: Builder, x: Value, scale: Value, zero_point: Value, *, quant_min: int, quant_max: int
) -> Value:
    """The scale is rounded up to a power of two, or is 1 if it is under 2**-15. Ties round to even, but the
    negative ones of an activation round up. The file does not say which x is: a stored one is a weight."""
    stored = g.static_value(scale)
    if stored.size != 1 or not 0 <= stored.item() < math.inf:
        raise Error(f"the scale must be one number of at least 0, got {scale}")
    step = 1.0 if stored.item() < 2**-15 else 2.0 ** -math.floor(np.log2(1 / stored.reshape(())))
    steps = _between(g, x / step, quant_min, quant_max)
    if x.inner.const_value is None:
        steps = g.Where((steps < 0) & g.Equal(steps - g.Floor(steps), 0.5), steps + 0.5, steps)
    return _rounded(g, steps) * step


@Origin(_MQBENCH.framework, "MQBench 0.0.7's mqbench/").op(
    "QuantizeLinearInRange", "custom_symbolic_opset.py", onnx="QuantizeLinear, Clip", torch="torch.clamp"
)
def quantize_in_range(
    g: Builder, x: Value, scale: Value, zero_point: Value, *, quant_min: int, quant_max: int, axis: int = 1
) -> Value:
    """A QuantizeLinear with the attributes quant_min and quant_max, which may narrow its range."""
    levels = g.cast(g.QuantizeLinear(x, scale, zero_point, axis=axis), DType.INT32)
    return g.cast(_between(g, levels, quant_min, quant_max), zero_point.dtype)


@_MQBENCH.op("FakeQuantizeLearnablePerchannelAffine", "fake_quantize/lsq.py", **_ROUNDS)
def learnable_per_channel(
    g: Builder, x: Value, scale: Value, zero_point: Value, *, quant_min: int, quant_max: int, ch_axis: int = 0
) -> Value:
    """The file leaves out ch_axis. It is 1 for the weight of a ConvTranspose, and otherwise 0."""
    step, zero = per_axis(g, scale, x, ch_axis), _rounded(g, per_axis(g, zero_point, x, ch_axis))
    return (_between(g, _rounded(g, x / step + zero), quant_min, quant_max) - zero) * step


@_MQBENCH.op("FakeQuantizeDSQPertensor FakeQuantizeDSQPerchannel", "fake_quantize/dsq.py", **_ROUNDS)
def soft_quantize(
    g: Builder,
    x: Value,
    scale: Value,
    zero_point: Value,
    *,
    quant_min: int,
    quant_max: int,
    alpha: float,
    ch_axis: int = 0,
) -> Value:
    """A tanh bends each step before the rounding. ch_axis is 1 for the weight of a ConvTranspose."""
    step, zero, height = per_axis(g, scale, x, ch_axis), per_axis(g, zero_point, x, ch_axis), 1 / (1 - alpha)
    steps = _between(g, x / step + zero, quant_min, quant_max)
    bent = g.Tanh((steps - g.Floor(steps) - 0.5) * math.log((height + 1) / (height - 1))) * height
    return (_rounded(g, g.Floor(steps) + bent * 0.5 + 0.5) - zero) * step


@_MQBENCH.op("NNIEQuantize", "fake_quantize/nnie.py", **_ROUNDS)
def logarithmic(g: Builder, x: Value, data_max: Value) -> Value:
    """Magnitudes lie on 128 levels, 16 to an octave, down from data_max. Smaller ones become 0."""

    def nearest(each: Value, most: Value) -> Value:
        wide, per_unit = g.cast(each, DType.DOUBLE), 16 / math.log(2)
        lowest = g.Round(g.Log(g.cast(most, DType.DOUBLE)) * per_unit) - 127
        levels, negative = g.Log(g.Abs(wide)) * per_unit - lowest, g.cast(each < 0, DType.DOUBLE)
        size = g.Exp((_between(g, g.Round(levels), negative, 127) + lowest) / per_unit)
        return g.cast(g.Where(levels <= negative - 16, 0, g.Sign(wide) * size), each.dtype)

    return straight_through(g, nearest, x, data_max)


@TENSORFLOW.op("FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel", "array_ops.cc", **_ROUNDS)
def min_max_vars(
    g: Builder, inputs: Value, min_: Value, max_: Value, *, num_bits: int = 8, narrow_range: bool = False
) -> Value:
    """The range is shifted until 0 lies on the grid. Ties round up. The channels are the last axis."""
    if not 2 <= num_bits <= 16:
        raise Error(f"num_bits must be from 2 to 16, got {num_bits}")
    first, last = int(narrow_range), 2**num_bits - 1
    dtype, (inputs, min_, max_) = inputs.dtype, (g.cast(x, DType.FLOAT) for x in (inputs, min_, max_))
    step = (max_ - min_) / (last - first)
    zero = special.round_half_away(g, _between(g, first - min_ / step, first, last))
    low, high = (first - zero) * step, (last - zero) * step
    inverse = (last - first) / (max_ - min_)
    levels = (_between(g, inputs, low, high) - low) * inverse - g.Floor(-low * inverse + 0.5)
    y = g.Where(g.Equal(min_, 0) & g.Equal(max_, 0), 0, _rounded(g, levels + 0.5, "FLOOR") * step)
    return g.cast(y, dtype)


@TENSORFLOW.op("FakeQuantWithMinMaxArgs", "array_ops.cc", **_ROUNDS)
def min_max_args(
    g: Builder,
    inputs: Value,
    *,
    min_: float = -6.0,
    max_: float = 6.0,
    num_bits: int = 8,
    narrow_range: bool = False,
) -> Value:
    """The range is shifted until 0 lies on the grid. Ties round up."""
    low, high = g.const(min_, DType.FLOAT), g.const(max_, DType.FLOAT)
    return min_max_vars(g, inputs, low, high, num_bits=num_bits, narrow_range=narrow_range)
