"""The quantised operators that only the server engines had: DNNLOWP with fixed scales, and FBGEMM."""

from __future__ import annotations

from typing import Literal, Unpack

import numpy as np

from opregistry.errors import Error
from opregistry.formats.caffe2.framework import caffe2
from opregistry.formats.caffe2.lowerings import dense, dnnlowp, elementwise
from opregistry.formats.caffe2.lowerings.batch_grids import int8_op
from opregistry.formats.caffe2.lowerings.common import (
    Order,
    channels_first,
    in_order,
    per_channel,
    picked,
    require_rank,
    require_same_shape,
)
from opregistry.formats.caffe2.lowerings.grids import (
    SIGMOID_INPUT,
    SIGMOID_OUTPUT,
    TANH_INPUT,
    TANH_OUTPUT,
    EitherEngine,
    Grid,
    input_grid,
    kept_grid,
    server_grid,
)
from opregistry.formats.caffe2.lowerings.int8 import Placed
from opregistry.formats.caffe2.lowerings.recurrent import while_running
from opregistry.graph import Builder, DType, Value
from opregistry.recipes.quantization import round_to_integer


@int8_op("Int8Mul", "Mul")
def mul(g: Builder, A: Value, B: Value, **q: Unpack[Placed]) -> Value:
    if not q.get("broadcast"):
        require_same_shape(A, B)
    a, b = (
        dnnlowp.operand(g, A, q),
        dnnlowp.operand(g, elementwise.laid_along(g, A, B, q) if q.get("broadcast") else B, q, 1),
    )
    return dnnlowp.requantize(g, a.centred(g) * b.centred(g), a.scale * b.scale, server_grid(q))


@int8_op("Int8BatchMatMul", "MatMul", ["broadcast"])
def batch_mat_mul(
    g: Builder,
    A: Value,
    B: Value,
    *,
    trans_a: bool = False,
    trans_b: bool = False,
    constant_B: bool = False,
    **q: Unpack[EitherEngine],
) -> Value:
    """With constant_B, each matrix of a float B has its own grid, and dequantize_output skips the codes."""
    first = dnnlowp.operand(g, A, q)
    if constant_B and B.is_float and all(g.static_shape(B)):
        rows = g.flatten(B, max(B.rank - 2, 0))
        second = dnnlowp.weights(g, rows, q, 1, g.static_size(rows, 0))
        b = g.reshape(g.cast(second.codes, DType.FLOAT) - g.unsqueeze(second.zero, [1]), g.Shape(B))
        scale = g.reshape(second.scale, [*g.sizes(B)[:-2], *[1] * min(A.rank, 2)] if B.rank > 2 else [])
    else:
        second = dnnlowp.operand(g, B, q, 1)
        b, scale = second.centred(g), second.scale
    a, b = (g.cast(each, DType.DOUBLE) for each in (first.centred(g), b))
    sums, unit = dense.batch_mat_mul(g, a, b, trans_a=trans_a, trans_b=trans_b), first.scale * scale
    if constant_B and q.get("dequantize_output"):
        return g.cast(sums, DType.FLOAT) * unit
    return dnnlowp.requantize(g, sums, unit, server_grid(q))


@int8_op("Int8Gather", "Gather")
def gather(g: Builder, DATA: Value, INDICES: Value, **q: Unpack[EitherEngine]) -> Value:
    """Floats stay as they are, with dequantize_output."""
    if not DATA.is_float:
        kept_grid(q)
    return picked(g, DATA, INDICES)


def _declare_batch_norm(suffix: str) -> None:
    @int8_op(f"Int8SpatialBN{suffix}", "Mul, Add", ["momentum"])
    def spatial_bn(
        g: Builder,
        X: Value,
        scale: Value,
        bias: Value,
        mean: Value,
        var: Value,
        *,
        is_test: Literal[1] = 1,
        epsilon: float = 1e-5,
        order: Order = "NCHW",
        **q: Unpack[EitherEngine],
    ) -> Value:
        """Only X is quantised."""
        own, result = dnnlowp.operand(g, X, q), server_grid(q, bool(suffix))
        slope = scale * (1 / g.Sqrt(var + epsilon))
        line = slope * (own.scale / result.step), (bias - slope * mean) / result.step
        steps = dnnlowp.fused(g, own.centred(g), *(per_channel(g, each, X, order) for each in line))
        return dnnlowp.saturated(g, g.Round(steps) + result.zero)


_declare_batch_norm("")
_declare_batch_norm("Relu")


@int8_op("Int8Tanh", "Gather")
def tanh(g: Builder, X: Value, **q: Unpack[EitherEngine]) -> Value:
    """A table of codes. It reads X as if on the grid (3 / 127, 128), and writes on (1 / 127, 128)."""
    return dnnlowp.tanh(g, X)


# The grid that spans the inputs of both tables.
_GATES = Grid(float(SIGMOID_INPUT.step * np.float32(128) + SIGMOID_INPUT.step * np.float32(127)) / 255, 128)


@int8_op("Int8LSTMUnit", "Gather, Mul", ["axis"], outputs=["hidden", "cell"])
def lstm_unit(
    g: Builder,
    hidden: Value,
    cell: Value,
    gates: Value,
    seq_lengths: Value,
    timestep: Value,
    *,
    Y2_scale: float,
    Y2_zero_point: int = 0,
    forget_bias: float = 0.0,
    drop_states: bool = False,
    sequence_lengths: Literal[1] = 1,
    **q: Unpack[EitherEngine],
) -> list[Value]:
    """It reads the gates as if on the grid (6 / 127, 128). Y2_scale and Y2_zero_point are the cell's.

    forget_bias saturates as an int8 code, so it is at most one step below 0.
    """
    require_rank(gates, 3)
    old = dnnlowp.operand(g, hidden, q), dnnlowp.operand(g, cell, q, 1)
    results = server_grid(q), Grid(Y2_scale, Y2_zero_point)
    codes = dnnlowp.quantize(g, gates, _GATES.step, _GATES.zero) if gates.is_float else gates
    admit, forget, emit, candidate = g.split(_GATES.centred(g, codes), 4, 2)

    def opened(gate: Value) -> Value:
        return SIGMOID_OUTPUT.centred(
            g, dnnlowp.tanh(g, dnnlowp.requantize(g, gate, _GATES.step, SIGMOID_INPUT), less=1)
        )

    def squashed(x: Value, unit: np.float32) -> Value:
        return TANH_OUTPUT.centred(g, dnnlowp.tanh(g, dnnlowp.requantize(g, x, unit, TANH_INPUT)))

    unit = SIGMOID_OUTPUT.step * TANH_OUTPUT.step
    shift = float(np.clip(np.round(forget_bias / _GATES.step), -256, -1))
    kept = g.Round(opened(forget + shift) * old[1].centred(g) * (old[1].scale / TANH_OUTPUT.step))
    new_cell = kept + opened(admit) * squashed(candidate, _GATES.step)
    new = opened(emit) * squashed(new_cell, unit), new_cell
    # Centred, so that a dropped state is 0.
    pairs = [
        (
            result.centred(g, dnnlowp.requantize(g, sums, unit, result)),
            result.centred(g, dnnlowp.requantize(g, before.centred(g), before.scale, result)),
        )
        for sums, before, result in zip(new, old, results, strict=True)
    ]
    chosen = while_running(g, (seq_lengths, timestep), True, drop_states, *pairs)
    return [g.cast(x + result.zero, DType.UINT8) for x, result in zip(chosen, results, strict=True)]


@int8_op("Int8ElementwiseLinear", "Mul, Add")
def elementwise_linear(
    g: Builder, X: Value, w: Value, b: Value, *, axis: int = 1, **q: Unpack[EitherEngine]
) -> Value:
    """w and b are floats, which it quantises by their range."""
    own, weights = dnnlowp.operand(g, X, q), dnnlowp.operand(g, w, q, 1)
    unit = own.scale * weights.scale
    offsets = g.cast(dnnlowp.whole(g, b, unit), DType.FLOAT)
    sums = dense.elementwise_linear(g, own.centred(g), weights.centred(g), offsets, axis=axis)
    return dnnlowp.requantize(g, sums, unit, server_grid(q))


@int8_op("Int8GroupNorm", "ReduceMean, Mul, Add", ["is_param_constant"])
def group_norm(
    g: Builder,
    X: Value,
    gamma: Value,
    beta: Value,
    *,
    group: int = 32,
    epsilon: float = 1e-5,
    order: Order = "NCHW",
    is_test: Literal[1] = 1,
    **q: Unpack[EitherEngine],
) -> Value:
    """The means are rounded to codes, and the inverse deviations to 8 bits over the whole batch."""
    own, x = input_grid(q), channels_first(g, g.cast(X, DType.FLOAT), order)
    if group < 1 or (isinstance(x.shape[1], int) and x.shape[1] % group):
        raise Error(f"{group} groups do not divide the channels of {X}")
    if gamma.is_float:
        step, _ = dnnlowp.spanning(g, g.min(gamma), g.max(gamma), q)
        gamma = g.Round(gamma / step)
    else:
        step, gamma = g.cast(input_grid(q, 1).scale, DType.FLOAT), input_grid(q, 1).centred(g, gamma)
    unit = step * own.scale
    beta = g.Round(beta / unit) if beta.is_float else g.cast(beta, DType.FLOAT)

    grouped = g.reshape(x, [g.size(x, 0), group, g.count(x, range(1, x.rank)) // group])
    mean = g.sum(grouped, [2], keepdims=True) / g.cast(g.size(grouped, 2), DType.FLOAT)
    variance = g.mean((grouped - mean) ** 2, [2], keepdims=True) * own.scale**2
    inverse = 1 / g.Sqrt(variance + epsilon)
    inverse_step, _ = dnnlowp.spanning(g, *dnnlowp.extremes(g, inverse), q)
    normal = (grouped - round_to_integer(g, mean, "away")) * g.Round(inverse / inverse_step)
    scales, offsets = (g.along(each, 1, x.rank) for each in (gamma, g.Round(beta / inverse_step)))
    sums = g.reshape(normal, g.Shape(x)) * scales + offsets
    return in_order(g, dnnlowp.requantize(g, sums, unit * inverse_step, server_grid(q)), order)


@caffe2.op("FbGemmPack", onnx="Cast", torch="torch.Tensor.half", ignore=["no_packing"])
def pack(g: Builder, W: Value, *, axis_w: int = 1) -> Value:
    """The weight in float16, as a plain matrix."""
    return g.cast(g.Clip(g.flatten(W, g.axis(W, axis_w)), -65504.0, 65504.0), DType.FLOAT16)


@caffe2.op("FbGemmPackTranspose", onnx="Transpose, Cast", torch="torch.Tensor.half", ignore=["no_packing"])
def pack_transposed(g: Builder, W: Value, *, axis_w: int = 1) -> Value:
    return g.transpose(pack(g, W, axis_w=axis_w), [1, 0])


@caffe2.op("FbFCPacked", onnx="Gemm", torch="torch.nn.Linear", ignore=["axis_w"])
def fc_packed(g: Builder, X: Value, W: Value, b: Value, *, axis: int = 1) -> Value:
    """FC with the weight that FbGemmPack gives."""
    return dense.fc(g, X, g.cast(W, X.dtype), b, axis=axis)
