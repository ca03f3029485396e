"""Activations and the softmax family."""

from __future__ import annotations

import math
from typing import Literal

from opregistry.errors import Error
from opregistry.formats.mxnet.conventions import DTypeName, dtype_of, needed, positions, truth
from opregistry.formats.mxnet.framework import mxnet
from opregistry.graph import Builder, DType, Value
from opregistry.recipes import special

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def log_sigmoid(g: Builder, x: Value) -> Value:
    return -g.Softplus(-x)


def mish(g: Builder, x: Value) -> Value:
    return x * g.Tanh(g.Softplus(x))


@mxnet.op("Activation", onnx="Relu, Sigmoid, Tanh, Softplus, Softsign", torch="torch.relu and others")
def activation(
    g: Builder,
    data: Value,
    *,
    act_type: Literal["relu", "sigmoid", "tanh", "softrelu", "softsign", "log_sigmoid", "mish"],
) -> Value:
    if act_type in ("log_sigmoid", "mish"):
        return (mish if act_type == "mish" else log_sigmoid)(g, data)
    return g.op("Softplus" if act_type == "softrelu" else act_type.capitalize(), data)


@mxnet.op("LeakyReLU", onnx="LeakyRelu, PRelu, Elu, Selu, Erf", torch="torch.nn.functional.leaky_relu, prelu")
def leaky_relu(
    g: Builder,
    data: Value,
    gamma: Value | None,
    *,
    act_type: Literal["leaky", "prelu", "rrelu", "elu", "selu", "gelu", "gelu_erf", "gelu_tanh"] = "leaky",
    slope: float = 0.25,
    lower_bound: float = 0.125,
    upper_bound: float = 0.334,
) -> Value:
    """The slope defaults to 0.25, and is elu's alpha too. prelu's gamma spans axis 1, or axes 0 and 1.

    rrelu takes the mean of its bounds, here in training too. selu's gradient below 0 is a little off.
    """
    match act_type:
        case "leaky" | "rrelu":
            return g.LeakyRelu(data, alpha=slope if act_type == "leaky" else (lower_bound + upper_bound) / 2)
        case "elu":
            return g.Elu(data, alpha=slope)
        case "selu":
            return special.with_derivative(
                g, data, g.Selu, lambda x, y: g.Where(y > 0, 1, y + _SELU_ALPHA) * _SELU_SCALE
            )
        case "gelu" | "gelu_erf":
            return data * (g.Erf(data / math.sqrt(2)) + 1) * 0.5
        case "gelu_tanh":
            return data * (g.Tanh((data + data**3 * 0.044715) * math.sqrt(2 / math.pi)) + 1) * 0.5
    gamma = needed(gamma, "gamma", "prelu needs it")
    return g.PRelu(data, g.unsqueeze(gamma, range(gamma.rank, data.rank - _first_axis(data, gamma))))


def _first_axis(data: Value, gamma: Value) -> int:
    """The axis of the data at which prelu's gamma starts."""
    if gamma.rank > min(data.rank, 2):
        raise Error(f"gamma is {gamma}, but can span only the first two axes of {data}")
    if gamma.rank != 1 or data.rank == 1:
        return 0
    count, channels = gamma.shape[0], data.shape[1]
    return int(count in (1, channels) or count != data.shape[0] or isinstance(channels, str))


def _tempered(g: Builder, data: Value, temperature: float | None, dtype: DTypeName | None) -> Value:
    if dtype is not None and dtype_of(dtype).itemsize > data.dtype.itemsize:
        data = g.cast(data, dtype_of(dtype))
    return data if temperature in (None, 1) else data / temperature


def _masked(g: Builder, op_type: str, x: Value, kept: Value, axis: int, fill: float) -> Value:
    # With -inf, a row that keeps nothing would give NaN gradients.
    lowest = -special.largest_finite(x.dtype)
    return g.Where(kept, g.op(op_type, g.Where(kept, x, lowest), axis=axis), fill)


def _declare_softmax(name: str, op_type: str, torch: str) -> None:
    @mxnet.op(name, onnx=op_type, torch=torch)
    def lowering(
        g: Builder,
        data: Value,
        length: Value | None,
        *,
        axis: int = -1,
        temperature: float | None = None,
        dtype: DTypeName | None = None,
        use_length: bool | None = False,
    ) -> Value:
        """With use_length, positions past a row's length take no part and give 0."""
        axis = g.axis(data, axis)
        x = _tempered(g, -data if name == "softmin" else data, temperature, dtype)
        if use_length:
            lengths = g.cast(needed(length, "length", "use_length is set"), DType.INT64)
            lengths = lengths if data.rank == 1 else g.unsqueeze(lengths, [axis])
            result = _masked(g, op_type, x, positions(g, x, axis) < lengths, axis, 0)
        else:
            result = g.op(op_type, x, axis=axis)
        return g.cast(result, dtype_of(dtype) if dtype else data.dtype)


_declare_softmax("softmax", "Softmax", "torch.softmax")
_declare_softmax("softmin", "Softmax", "torch.nn.functional.softmin")
_declare_softmax("log_softmax", "LogSoftmax", "torch.log_softmax")


def _declare_masked(name: str, op_type: str, fill: float) -> None:
    @mxnet.op(name, onnx=f"Where, {op_type}", torch="torch.masked.softmax", ignore=["normalize"])
    def lowering(
        g: Builder, data: Value, mask: Value, *, axis: int = -1, temperature: float | None = None
    ) -> Value:
        """An operator of MXNet 2. Where the mask is false, the probability is 0."""
        return _masked(g, op_type, _tempered(g, data, temperature, None), truth(g, mask), axis, fill)


_declare_masked("masked_softmax", "Softmax", 0)
_declare_masked("masked_log_softmax", "LogSoftmax", -math.inf)


def softmax_of_rest(g: Builder, data: Value) -> Value:
    """Over all axes but the first together."""
    if data.rank == 2:
        return g.Softmax(data, axis=1)
    return g.reshape(g.Softmax(g.flatten(data), axis=1), g.Shape(data))


@mxnet.op("SoftmaxActivation", onnx="Softmax", torch="torch.softmax")
def softmax_activation(
    g: Builder, data: Value, *, mode: Literal["instance", "channel"] = "instance"
) -> Value:
    """Over the last axis, or in channel mode over axis 1."""
    if mode == "channel" and data.rank < 3:
        raise Error(f"channel mode needs at least 3 axes, got {data}")
    return g.Softmax(data, axis=1 if mode == "channel" else -1)
