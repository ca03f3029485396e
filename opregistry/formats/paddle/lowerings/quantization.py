"""Simulated quantisation. Levels stay in the float type, and a scale is the largest magnitude, not a step."""

from __future__ import annotations

from typing import Literal

from opregistry.errors import UnsupportedError
from opregistry.formats.paddle.framework import op
from opregistry.formats.paddle.releases import Behaviour
from opregistry.graph import Builder, DType, Ints, Value, training
from opregistry.recipes.quantization import per_axis, quantize, round_to_integer, straight_through

# 0 rounds halves to even and then clips. 1 clips first, and rounds halves away from zero.
RoundType = Literal[0, 1]

_ONNX, _TORCH = "Mul, Round, Clip", "torch.fake_quantize_per_tensor_affine"
_FP8_MAXIMA = (448, 57344)


def _top(bit_length: int) -> int:
    if not 1 <= bit_length <= 16:
        raise UnsupportedError(f"bit_length must be from 1 to 16, got {bit_length}")
    return (1 << (bit_length - 1)) - 1


def _levels(g: Builder, x: Value, scale: Value, axis: int | None, top: int, round_type: RoundType) -> Value:
    scale = per_axis(g, scale, x, axis)
    factor = top * (1 / g.Where(scale <= 1e-30, scale + 1e-6, scale))
    if round_type == 0:
        return quantize(g, factor * x, -top - 1, top)
    return round_to_integer(g, factor * g.Max(g.Min(x, scale), -scale), "away")


def _restored(g: Builder, levels: Value, scale: Value, axis: int | None, top: float) -> Value:
    levels = levels if levels.is_float else g.cast(levels, scale.dtype)
    return levels * per_axis(g, scale, levels, axis) / top


def _simulated(
    g: Builder,
    x: Value,
    scale: Value,
    axis: int | None,
    bit_length: int,
    round_type: RoundType,
    restore: bool,
) -> Value:
    top = _top(bit_length)

    def forward(x: Value, scale: Value) -> Value:
        levels = _levels(g, x, scale, axis, top, round_type)
        return _restored(g, levels, scale, axis, top) if restore else levels

    training.freeze(scale)
    return straight_through(g, forward, x, scale)


def _largest(g: Builder, x: Value, axis: int | None = None) -> Value:
    others = [each for each in range(x.rank) if axis is None or each != g.axis(x, axis)]
    return g.reshape(g.max(g.Abs(training.stop_gradient(g, x)), others), [-1])


def _moving_average(
    g: Builder, x: Value, accum: Value | None, state: Value | None, rate: float
) -> tuple[Value, Value, Value]:
    if accum is None or state is None:
        raise UnsupportedError("is_test is off, and the inputs InAccum and InState are missing")
    training.freeze(accum, state)
    state, accum = state * rate + 1, accum * rate + _largest(g, x)
    return accum / state, state, accum


def _by_largest(name: str, per_channel: bool, restore: bool) -> None:
    def lowering(
        g: Builder, x: Value, *, bit_length: int = 8, round_type: RoundType = 1, quant_axis: int = 0
    ) -> tuple[Value, Value]:
        """The scale is the largest magnitude of the input itself. The gradient passes straight through."""
        axis = quant_axis if per_channel else None
        scale = _largest(g, x, axis)
        return _simulated(g, x, scale, axis, bit_length, round_type, restore), scale

    op(name, name, onnx=_ONNX, torch=_TORCH)(lowering)


def _by_moving_average(name: str, restore: bool) -> None:
    def lowering(
        g: Builder,
        x: Value,
        in_scale: Value,
        in_accum: Value | None,
        in_state: Value | None,
        *,
        moving_rate: float = 0.9,
        bit_length: int = 8,
        round_type: RoundType = 1,
        is_test: bool = False,
    ) -> tuple[Value | None, ...]:
        """With is_test the stored scale is used. The gradient passes straight through."""
        scale, *rest = (
            (in_scale, in_state, in_accum)
            if is_test
            else _moving_average(g, x, in_accum, in_state, moving_rate)
        )
        assert scale is not None
        return _simulated(g, x, scale, None, bit_length, round_type, restore), scale, *rest

    op(name, name, onnx=_ONNX, torch=_TORCH)(lowering)


for _restore, _steps in ((False, "quantize"), (True, "quantize_dequantize")):
    _by_largest(f"fake_{_steps}_abs_max", per_channel=False, restore=_restore)
    _by_largest(f"fake_channel_wise_{_steps}_abs_max", per_channel=True, restore=_restore)
    _by_moving_average(f"fake_{_steps}_moving_average_abs_max", _restore)


@op(
    "fake_quantize_range_abs_max",
    "fake_quantize_range_abs_max",
    onnx=_ONNX,
    torch=_TORCH,
    ignore=["window_size"],
)
def fake_quantize_range_abs_max(
    g: Builder,
    x: Value,
    in_scale: Value,
    iter: Value | None,
    *,
    is_test: Literal[True],
    bit_length: int = 8,
    round_type: RoundType = 1,
) -> tuple[Value, Value]:
    return _simulated(g, x, in_scale, None, bit_length, round_type, restore=False), in_scale


@op(
    "moving_average_abs_max_scale",
    "moving_average_abs_max_scale",
    onnx="Identity",
    torch="torch.ao.quantization.MovingAverageMinMaxObserver",
)
def moving_average_abs_max_scale(
    g: Builder,
    x: Value,
    in_accum: Value | None,
    in_state: Value | None,
    *,
    moving_rate: float = 0.9,
    is_test: bool = False,
) -> tuple[Value, ...]:
    """It only observes: the result is the input."""
    return (x,) if is_test else (x, *_moving_average(g, x, in_accum, in_state, moving_rate))


@op(
    "fake_dequantize_max_abs, dequantize_abs_max",
    "fake_dequantize_max_abs, dequantize_abs_max",
    onnx="Mul, Div",
    torch="x * scale / max_range",
)
def dequantize_max_abs(g: Builder, x: Value, scale: Value, *, max_range: float) -> Value:
    training.freeze(scale)
    return _restored(g, x, scale, None, max_range)


@op(
    "fake_channel_wise_dequantize_max_abs",
    "fake_channel_wise_dequantize_max_abs",
    onnx="Mul, Div",
    torch="x * scale / max_range",
)
def channel_wise_dequantize(
    g: Builder,
    x: Value,
    scales: list[Value],
    *,
    quant_bits: Ints = (8,),
    quant_axis: int = 0,
    x_num_col_dims: int = 1,
) -> Value:
    """With two scales, x is a layer's output: the first is its weight's, and the second its input's."""
    training.freeze(*scales)
    if len(scales) == 1:
        return _restored(g, x, scales[0], quant_axis, _top(quant_bits[0]))
    if len(scales) != 2 or len(quant_bits) != 2:
        raise UnsupportedError("it takes one or two scales, and as many quant_bits")
    both = scales[0] * g.reshape(scales[1], [])
    return _restored(g, x, both, x_num_col_dims, _top(quant_bits[0]) * _top(quant_bits[1]))


@op("dequantize_log", "dequantize_log", onnx="Gather", torch="table[x]")
def dequantize_log(g: Builder, x: Value, dict: Value) -> Value:
    codes = g.cast(x, DType.INT64)
    magnitude = g.Gather(dict, codes % 128)
    return g.Where(codes < 0, -magnitude, magnitude)


def _linear_top(bit_length: int, qmax: int, behaviour: Behaviour) -> int:
    if qmax in _FP8_MAXIMA:
        raise UnsupportedError(f"qmax {qmax} stands for an 8-bit float type, which is not supported")
    return qmax if behaviour.quantisation_always_reads_qmax or qmax != 127 else _top(bit_length)


@op("quantize_linear", "quantize_linear", onnx=_ONNX, torch=_TORCH, ignore=["qmin"])
def quantize_linear(
    g: Builder,
    x: Value,
    scale: Value,
    zero_point: Value | None,
    in_accum: Value | None,
    in_state: Value | None,
    *,
    quant_axis: int = 0,
    bit_length: int = 8,
    qmax: int = 127,
    round_type: RoundType = 0,
    is_test: bool = True,
    only_observer: bool = False,
    moving_rate: float = 0.9,
    behaviour: Behaviour,
) -> tuple[Value | None, ...]:
    """Unlike ONNX's, the scale is the largest magnitude, the zero point is unused and the result is float."""
    axis = None if quant_axis < 0 else quant_axis
    training.freeze(scale)
    if not is_test and axis is None:
        scale, in_state, in_accum = _moving_average(g, x, in_accum, in_state, moving_rate)
    elif not is_test:
        scale = _largest(g, x, axis)
    if only_observer:
        return x, in_state, in_accum, scale
    top = _linear_top(bit_length, qmax, behaviour)

    def backward(x: Value, scale: Value, y: Value, dy: Value) -> list[Value | None]:
        return [dy * top / g.Max(per_axis(g, scale, x, axis), 1e-30), None]

    [levels] = training.custom_gradient(
        g, [x, scale], lambda x, scale: [_levels(g, x, scale, axis, top, round_type)], backward
    )
    return levels, in_state, in_accum, scale


@op(
    "dequantize_linear",
    "dequantize_linear",
    onnx="Mul, Div",
    torch="x * scale / qmax",
    ignore=["qmin", "round_type", "moving_rate"],
)
def dequantize_linear(
    g: Builder,
    x: Value,
    scale: Value,
    zero_point: Value | None,
    in_accum: Value | None,
    in_state: Value | None,
    *,
    quant_axis: int = 0,
    bit_length: int = 8,
    qmax: int = 127,
    only_observer: bool = False,
    behaviour: Behaviour,
) -> tuple[Value | None, ...]:
    """Unlike ONNX's, the scale is the largest magnitude, and the zero point is unused."""
    training.freeze(scale)
    if only_observer:
        return x if x.is_float else g.cast(x, scale.dtype), in_state, in_accum, scale
    axis = None if quant_axis < 0 else quant_axis
    return _restored(g, x, scale, axis, _linear_top(bit_length, qmax, behaviour)), in_state, in_accum, scale
