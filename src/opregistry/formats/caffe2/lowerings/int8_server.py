"""The quantised operators that only the server engines had: DNNLOWP with fixed scales, and FBGEMM."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal, Unpack

import numpy as np

from opregistry.errors import Error, UnsupportedError
from opregistry.formats.caffe2.framework import caffe2
from opregistry.formats.caffe2.lowerings import dense, normalization
from opregistry.formats.caffe2.lowerings.common import Order, channels_first, in_order, int64
from opregistry.formats.caffe2.lowerings.grids import (
    Grid,
    Quantization,
    input_grid,
    int8_op,
    kept_grid,
    linear,
    output_grid,
)
from opregistry.graph import Builder, DType, Value
from opregistry.graph.recipes.quantization import round_to_integer


def _from_zero(arguments: Mapping[str, Any]) -> Grid:
    """That engine's fused Relu is the saturation at code 0."""
    if arguments.get("Y_zero_point"):
        raise UnsupportedError("Y_zero_point must be 0")
    return output_grid(arguments)


@int8_op("Int8FCRelu", "QLinearMatMul")
def fc_relu(g: Builder, X: Value, W: Value, b: Value, **q: Unpack[Quantization]) -> Value:
    return _from_zero(q).codes(g, linear(g, lambda *each: dense.fc(g, *each), X, W, b, q))


@int8_op("Int8Mul", "Mul")
def mul(g: Builder, A: Value, B: Value, **q: Unpack[Quantization]) -> Value:
    return output_grid(q).codes(g, input_grid(q).real(g, A) * input_grid(q, 1).real(g, B))


@int8_op("Int8BatchMatMul", "QLinearMatMul", ignore=["broadcast", "constant_B"])
def batch_mat_mul(
    g: Builder, A: Value, B: Value, *, trans_a: bool = False, trans_b: bool = False, **q: Unpack[Quantization]
) -> Value:
    def product(a: Value, b: Value, offsets: None) -> Value:
        return dense.batch_mat_mul(g, a, b, trans_a=trans_a, trans_b=trans_b)

    return output_grid(q).codes(g, linear(g, product, A, B, None, q))


@int8_op("Int8Gather", "Gather")
def gather(g: Builder, DATA: Value, INDICES: Value, **q: Unpack[Quantization]) -> Value:
    kept_grid(q)
    return g.Gather(DATA, INDICES)


def _declare_batch_norm(suffix: str) -> None:
    @int8_op(f"Int8SpatialBN{suffix}", "BatchNormalization")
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
        **q: Unpack[Quantization],
    ) -> Value:
        """Only X is quantised."""
        operands = input_grid(q).real(g, X), scale, bias, mean, var, None, None
        [y] = normalization.spatial_bn(
            g, *operands, is_test=True, epsilon=epsilon, order=order, training_net=True
        )
        return (_from_zero if suffix else output_grid)(q).codes(g, y)


_declare_batch_norm("")
_declare_batch_norm("Relu")


@int8_op("Int8Tanh", "Gather")
def tanh(g: Builder, X: Value, **q: Unpack[Quantization]) -> Value:
    """A table of codes. It reads X as if on the grid (3 / 127, 128), and writes on (1 / 127, 128)."""
    result = output_grid(q)
    if result.zero != 128 or abs(result.scale * 127 - 1) > 1e-5:
        raise UnsupportedError("Y_scale must be 1 / 127, and Y_zero_point 128")
    steps = np.arange(-128, 128)
    means = (np.tanh((steps - 0.5) * 3 / 127) + np.tanh((steps + 0.5) * 3 / 127)) / 2
    table = np.where(abs(steps) < 127, np.round(means * 127), np.sign(steps) * 127) + 128
    return g.Gather(g.const(table, DType.UINT8), int64(g, X))


def _chosen_scale(g: Builder, x: Value) -> Value:
    """The step of 256 codes that span the values of `x`, and 0."""
    if not x.is_float:
        raise UnsupportedError(f"it takes its weights as floats, got {x}")
    scale = (g.Max(g.max(x), 0) - g.Min(g.min(x), 0)) / 255
    return g.Where(scale > 0, scale, 0.1)


@int8_op("Int8ElementwiseLinear", "Mul, Add")
def elementwise_linear(
    g: Builder, X: Value, w: Value, b: Value, *, axis: int = 1, **q: Unpack[Quantization]
) -> Value:
    """w and b are floats, which it quantises by their range."""
    own, step = input_grid(q), _chosen_scale(g, w)
    zero = g.Round(-g.Min(g.min(w), 0) / step)
    weights = g.Clip(g.Round(w / step) + zero, 0, 255) - zero
    unit = step * own.scale
    sums = dense.elementwise_linear(g, own.centred(g, X), weights, g.Round(b / unit), axis=axis)
    return output_grid(q).codes(g, sums * unit)


@int8_op("Int8GroupNorm", "ReduceMean, Mul, Add", ignore=["is_param_constant"])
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
    **q: Unpack[Quantization],
) -> Value:
    """The means are rounded to codes, and the inverse deviations to 8 bits over the whole batch."""
    own, x = input_grid(q), channels_first(g, g.cast(X, DType.FLOAT), order)
    if group < 1 or (isinstance(x.shape[1], int) and x.shape[1] % group):
        raise Error(f"{group} groups do not divide the channels of {X}")
    if gamma.is_float:
        step = _chosen_scale(g, gamma)
        gamma = g.Round(gamma / step)
    else:
        step, gamma = g.const(input_grid(q, 1).scale), input_grid(q, 1).centred(g, gamma)
    unit = step * own.scale
    beta = g.Round(beta / unit) if beta.is_float else g.cast(beta, DType.FLOAT)

    grouped = g.reshape(x, [g.size(x, 0), group, g.count(x, range(1, x.rank)) // group])
    mean = g.sum(grouped, [2], keepdims=True) / g.cast(g.size(grouped, 2), DType.FLOAT)
    variance = g.mean((grouped - mean) ** 2, [2], keepdims=True) * own.scale**2
    inverse = 1 / g.Sqrt(variance + epsilon)
    inverse_step = _chosen_scale(g, inverse)
    normal = (grouped - round_to_integer(g, mean, "away")) * g.Round(inverse / inverse_step)
    scales, offsets = (g.along(each, 1, x.rank) for each in (gamma, g.Round(beta / inverse_step)))
    sums = g.reshape(normal, g.Shape(x)) * scales + offsets
    return output_grid(q).codes(g, in_order(g, sums * (unit * inverse_step), order))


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
