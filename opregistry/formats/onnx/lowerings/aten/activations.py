"""ATen's activations and dropout."""

from __future__ import annotations

import math

from opregistry.errors import UnsupportedError
from opregistry.formats.onnx.lowerings.aten.declare import aten, dtype_of
from opregistry.graph import Builder, Value, training
from opregistry.recipes import special


@aten("relu", onnx="Relu")
def relu(g: Builder, self: Value) -> Value:
    return g.Relu(self)


@aten("relu6", onnx="Clip")
def relu6(g: Builder, self: Value) -> Value:
    return g.Clip(self, 0, 6)


@aten("hardtanh", onnx="Clip")
def hardtanh(g: Builder, self: Value, *, min_val: float = -1, max_val: float = 1) -> Value:
    return g.Clip(self, min_val, max_val)


@aten("threshold", onnx="Where")
def threshold_(g: Builder, self: Value, *, threshold: float, value: float) -> Value:
    return g.Where(self <= threshold, value, self)


@aten("leaky_relu", onnx="LeakyRelu")
def leaky_relu(g: Builder, self: Value, *, negative_slope: float = 0.01) -> Value:
    return g.LeakyRelu(self, alpha=negative_slope)


@aten("rrelu", onnx="LeakyRelu")
def rrelu(
    g: Builder,
    self: Value,
    *,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    generator: None = None,
) -> Value:
    if training:
        raise UnsupportedError("argument training is not supported")
    return g.LeakyRelu(self, alpha=(lower + upper) / 2)


@aten("prelu", onnx="PRelu")
def prelu(g: Builder, self: Value, weight: Value) -> Value:
    return g.PRelu(self, g.along(weight, 1, self.rank) if weight.rank == 1 and self.rank > 1 else weight)


@aten("elu", onnx="Elu")
def elu(g: Builder, self: Value, *, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Value:
    y = g.Elu(self if input_scale == 1 else g.Where(self > 0, self, self * input_scale), alpha=alpha)
    return y if scale == 1 else y * scale


@aten("selu", onnx="Selu")
def selu(g: Builder, self: Value) -> Value:
    return g.Selu(self)


@aten("celu", onnx="Elu")
def celu(g: Builder, self: Value, *, alpha: float = 1) -> Value:
    return g.Where(self > 0, self, special.expm1(g, g.Min(self, 0) / alpha) * alpha)


@aten("softplus", onnx="Softplus")
def softplus(g: Builder, self: Value, *, beta: float = 1, threshold: float = 20) -> Value:
    return g.Where(self * beta > threshold, self, g.Softplus(self * beta) / beta)


@aten("log_sigmoid", onnx="Softplus")
def log_sigmoid(g: Builder, self: Value) -> Value:
    return -g.Softplus(-self)


@aten("hardshrink", onnx="Where")
def hardshrink(g: Builder, self: Value, *, lambd: float = 0.5) -> Value:
    return g.Where(g.Abs(self) <= lambd, 0, self)


@aten("softshrink", onnx="Clip, Sub")
def softshrink(g: Builder, self: Value, *, lambd: float = 0.5) -> Value:
    return self - g.Clip(self, -lambd, lambd)


@aten("glu", onnx="Split, Sigmoid, Mul")
def glu(g: Builder, self: Value, *, dim: int = -1) -> Value:
    values, gates = g.split(self, 2, dim)
    return values * g.Sigmoid(gates)


@aten("softmax special_softmax", onnx="Softmax")
def softmax(g: Builder, self: Value, *, dim: int, dtype: int | None = None) -> Value:
    return g.Softmax(g.cast(self, dtype_of(dtype, self.dtype)), axis=dim)


@aten("log_softmax special_log_softmax", onnx="LogSoftmax")
def log_softmax(g: Builder, self: Value, *, dim: int, dtype: int | None = None) -> Value:
    return g.LogSoftmax(g.cast(self, dtype_of(dtype, self.dtype)), axis=dim)


def refuse_training(train: bool, p: float) -> None:
    if train and p:
        raise UnsupportedError("argument train is true, so its result is random. Export after model.eval()")


@aten("dropout", onnx="Identity")
def dropout(g: Builder, input_: Value, *, p: float, train: bool = False) -> Value:
    """It acts only in a PyTorch module that is training."""
    refuse_training(train, p)
    return training.dropout(g, input_, p)


@aten("feature_dropout", onnx="Identity")
def feature_dropout(g: Builder, input_: Value, *, p: float, train: bool = False) -> Value:
    """It acts only in a PyTorch module that is training."""
    refuse_training(train, p)
    return training.dropout(g, input_, p, range(2, input_.rank))


@aten("alpha_dropout feature_alpha_dropout", onnx="Identity")
def alpha_dropout(g: Builder, input_: Value, *, p: float, train: bool = False) -> Value:
    """It never acts."""
    refuse_training(train, p)
    return input_


@aten("gelu", onnx="Erf, Mul")
def gelu(g: Builder, self: Value, *, approximate: str = "none") -> Value:
    if approximate not in ("none", "tanh"):
        raise UnsupportedError(f"attribute approximate must be none or tanh, got {approximate!r}")
    if approximate == "none":
        return self * (g.Erf(self / math.sqrt(2)) + 1) * 0.5
    return self * (g.Tanh((self + self * self * self * 0.044715) * math.sqrt(2 / math.pi)) + 1) * 0.5


@aten("silu", onnx="Sigmoid, Mul")
def silu(g: Builder, self: Value) -> Value:
    return self * g.Sigmoid(self)


@aten("mish", onnx="Softplus, Tanh, Mul")
def mish(g: Builder, self: Value) -> Value:
    return self * g.Tanh(g.Softplus(self))


@aten("hardswish", onnx="HardSwish")
def hardswish(g: Builder, self: Value) -> Value:
    return g.HardSwish(self)


@aten("hardsigmoid", onnx="HardSigmoid")
def hardsigmoid(g: Builder, self: Value) -> Value:
    return g.HardSigmoid(self, alpha=1 / 6, beta=0.5)
