"""Functions of one tensor, element by element, and the softmax."""

from __future__ import annotations

import math

from opregistry.errors import Error
from opregistry.formats.caffe2.framework import caffe2
from opregistry.formats.caffe2.lowerings.common import Order, keeps_kinks, per_channel, with_slope
from opregistry.graph import Builder, DType, Value, training


def _declare_standard(name: str, op_type: str, torch: str) -> None:
    @caffe2.op(name, onnx=op_type, torch=torch)
    def standard(g: Builder, X: Value) -> Value:
        return g.op(op_type, X)


for _name in (
    *("Abs", "Acos", "Asin", "Atan", "Ceil", "Cos", "Cosh", "Erf", "Exp", "Floor", "Log", "Reciprocal"),
    *("Relu", "Sigmoid", "Sign", "Sin", "Sinh", "Sqrt", "Tan", "Tanh"),
):
    _declare_standard(_name, _name, f"torch.{_name.lower()}")
_declare_standard("Negative", "Neg", "torch.neg")
_declare_standard("Not", "Not", "torch.logical_not")
_declare_standard("Softplus", "Softplus", "torch.nn.functional.softplus")
_declare_standard("Softsign", "Softsign", "torch.nn.functional.softsign")


@caffe2.op("Sqr", onnx="Mul", torch="torch.square")
def sqr(g: Builder, X: Value) -> Value:
    return X * X


@caffe2.op("Cube", onnx="Mul", torch="torch.pow")
def cube(g: Builder, X: Value) -> Value:
    return X * X * X


@caffe2.op("Rsqrt", onnx="Sqrt, Reciprocal", torch="torch.rsqrt")
def rsqrt(g: Builder, X: Value) -> Value:
    return g.Reciprocal(g.Sqrt(X))


@caffe2.op("Cbrt", onnx="Sign, Pow", torch="torch.pow")
def cbrt(g: Builder, X: Value) -> Value:
    return with_slope(g, X, lambda x: g.Sign(x) * g.Abs(x) ** (1 / 3), lambda x, y: 1 / (y * y * 3))


@caffe2.op("Scale", onnx="Mul", torch="torch.mul")
def scale_(g: Builder, X: Value, *, scale: float = 1.0) -> Value:
    return X * scale


@caffe2.op("ScaleBlobs", onnx="Mul", torch="torch.mul")
def scale_blobs(g: Builder, *blobs: Value, scale: float = 1.0) -> list[Value]:
    return [blob * scale for blob in blobs]


@caffe2.op("LeakyRelu", onnx="LeakyRelu", torch="torch.nn.LeakyReLU")
def leaky_relu(g: Builder, X: Value, *, alpha: float = 0.01) -> Value:
    """The slope is 1 wherever the output is not negative, so everywhere if alpha is 0 or less."""
    if not g.differentiable or (alpha > 0 and not keeps_kinks(g)):
        return g.LeakyRelu(X, alpha=alpha)
    if alpha > 0:
        return g.Where(X >= 0, X, X * alpha)
    return with_slope(g, X, lambda x: g.LeakyRelu(x, alpha=alpha), lambda x, y: 1)


@caffe2.op("PRelu", onnx="PRelu", torch="torch.nn.PReLU")
def prelu(g: Builder, X: Value, slope: Value, *, order: Order = "NCHW") -> Value:
    """One slope, or one for each channel."""
    return g.PRelu(X, per_channel(g, slope, X, order))


@caffe2.op("Elu", onnx="Elu", torch="torch.nn.ELU")
def elu(g: Builder, X: Value, *, alpha: float = 1.0) -> Value:
    """The slope at 0 is 1."""
    if alpha == 1 or (alpha > 0 and not keeps_kinks(g)):
        return g.Elu(X, alpha=alpha)
    return with_slope(g, X, lambda x: g.Elu(x, alpha=alpha), lambda x, y: g.Where(y < 0, y + alpha, 1))


@caffe2.op("Selu", onnx="Selu", torch="torch.nn.SELU")
def selu(
    g: Builder, X: Value, *, alpha: float = 1.6732632423543772, scale: float = 1.0507009873554805
) -> Value:
    return g.Selu(X, alpha=alpha, gamma=scale)


@caffe2.op("HardSigmoid", onnx="HardSigmoid", torch="torch.nn.Hardsigmoid")
def hard_sigmoid(g: Builder, X: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    """The slope defaults to 0.2, where torch has 1/6."""
    return g.HardSigmoid(X, alpha=alpha, beta=beta)


@caffe2.op("ThresholdedRelu", onnx="ThresholdedRelu", torch="torch.nn.Threshold")
def thresholded_relu(g: Builder, X: Value, *, alpha: float = 1.0) -> Value:
    """As in Caffe2, a negative element that passes the threshold gets a reversed gradient."""
    if alpha >= 0:
        return g.ThresholdedRelu(X, alpha=alpha)
    return with_slope(g, X, lambda x: g.Where(x > alpha, x, 0), lambda x, y: g.Sign(y))


@caffe2.op("Swish", onnx="Sigmoid, Mul", torch="torch.nn.SiLU")
def swish(g: Builder, X: Value) -> Value:
    return X * g.Sigmoid(X)


@caffe2.op("Mish", onnx="Softplus, Tanh, Mul", torch="torch.nn.Mish")
def mish(g: Builder, X: Value) -> Value:
    return X * g.Tanh(g.Softplus(X))


@caffe2.op("Gelu", onnx="Gelu", torch="torch.nn.GELU", kernel_wins_in=[])
def gelu(g: Builder, X: Value, *, fast_gelu: bool = False) -> Value:
    """fast_gelu is the approximation with tanh."""
    if fast_gelu:
        return X * (g.Tanh((X + X * X * X * 0.044715) * math.sqrt(2 / math.pi)) + 1) * 0.5
    return X * (g.Erf(X / math.sqrt(2)) + 1) * 0.5


@caffe2.op("Glu", onnx="Split, Sigmoid, Mul", torch="torch.nn.GLU")
def glu(g: Builder, X: Value, *, dim: int = -1) -> Value:
    value, gate = g.split(X, 2, g.axis(X, dim))
    return value * g.Sigmoid(gate)


@caffe2.op("Clip", onnx="Clip", torch="torch.clamp")
def clip(g: Builder, X: Value, *, min: float | None = None, max: float | None = None) -> Value:
    """An element that lies on a bound gets no gradient."""
    if not keeps_kinks(g):
        return g.Clip(X, min, max)
    raised = X if min is None else training.maximum(g, X, min, ties="second")
    return raised if max is None else training.minimum(g, raised, max, ties="second")


@caffe2.op("ReluN", onnx="Clip", torch="torch.nn.ReLU6")
def relu_n(g: Builder, X: Value, *, n: float = 6.0) -> Value:
    return clip(g, X, min=0.0, max=n)


@caffe2.op("EnsureClipped", onnx="Clip", torch="torch.clamp")
def ensure_clipped(g: Builder, param: Value, *, min: float | None = None, max: float | None = None) -> Value:
    """The form with indices, which belongs to a sparse update, is not supported."""
    return g.Clip(param, min, max)


@caffe2.op("Logit", onnx="Clip, Div, Log", torch="torch.logit", kernel_wins_in=[])
def logit(g: Builder, X: Value, *, eps: float = 1e-6) -> Value:
    """X is clipped to [eps, 1 - eps]."""
    raised = training.maximum(g, X, eps, ties="first")
    p = training.minimum(g, raised, 1 - g.const(eps, X.dtype), ties="first")
    return g.Log(p / (1 - p))


@caffe2.op("IsNaN", onnx="IsNaN", torch="torch.isnan")
def is_nan(g: Builder, X: Value) -> Value:
    """The result is uint8."""
    return g.cast(g.IsNaN(X), DType.UINT8)


@caffe2.op("ReplaceNaN", onnx="IsNaN, Where", torch="torch.nan_to_num")
def replace_nan(g: Builder, X: Value, *, value: float = 0.0) -> Value:
    return g.Where(g.IsNaN(X), value, X)


@caffe2.op("StumpFunc", onnx="Where", torch="torch.where")
def stump_func(
    g: Builder, X: Value, *, threshold: float = 0.0, low_value: float = 0.0, high_value: float = 0.0
) -> Value:
    return g.Where(g.LessOrEqual(X, threshold), g.const(low_value, X.dtype), high_value)


@caffe2.op("Softmax", onnx="Softmax", torch="torch.softmax")
def softmax(g: Builder, X: Value, *, axis: int = 1) -> Value:
    """It normalises over all the axes from `axis` on, together."""
    axis = g.axis(X, axis)
    if all(size == 1 for size in X.shape[axis + 1 :]):
        return g.Softmax(X, axis=axis)
    return g.reshape(g.Softmax(g.flatten(X, axis), axis=1), g.Shape(X))


@caffe2.op("Dropout", onnx="Dropout", torch="torch.nn.Dropout", outputs=["Y", "mask"])
def dropout(
    g: Builder, X: Value, *, is_test: bool = False, ratio: float = 0.5, training_net: bool = False
) -> list[Value]:
    """Kept elements grow by 1 / (1 - ratio).

    The reader sets training_net in a net that trains. There is_test=1 switches it off, and is_test=0 drops
    only in a PyTorch module's train().
    """
    if not 0 <= ratio < 1:
        raise Error(f"ratio must lie in [0, 1), got {ratio}")
    if is_test and (training_net or g.output_count is None):
        return [X]
    if is_test or training_net:
        return [training.dropout(g, X, ratio)]
    mask = g.RandomUniformLike(X) >= ratio
    return [X * g.cast(mask, X.dtype) / (1 - ratio), mask]


@caffe2.op("StopGradient", onnx="Identity", torch="torch.Tensor.detach")
def stop_gradient(g: Builder, X: Value) -> Value:
    return training.stop_gradient(g, X)


@caffe2.op("NegateGradient", onnx="Identity", torch="torch.autograd.Function")
def negate_gradient(g: Builder, X: Value) -> Value:
    """The identity, which reverses the gradient."""
    return with_slope(g, X, lambda x: x, lambda x, y: -1)
