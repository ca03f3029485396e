"""Activations that have attributes."""

from __future__ import annotations

import math
from typing import Literal

from opregistry.errors import Error, UnsupportedError
from opregistry.formats.paddle.common import with_slope
from opregistry.formats.paddle.framework import op
from opregistry.formats.paddle.layout import Layout, is_channels_last
from opregistry.formats.paddle.releases import Behaviour
from opregistry.graph import Builder, Ints, Value, training
from opregistry.io import limits
from opregistry.recipes.quantization import round_to_integer

F = "torch.nn.functional."
DropoutMode = Literal["downgrade_in_infer", "downscale_in_infer", "upscale_in_train"]


@op("hardtanh", "brelu", onnx="Clip", torch=F + "hardtanh")
def hardtanh(g: Builder, x: Value, *, t_min: float = 0.0, t_max: float = 24.0) -> Value:
    """An element that lies on a bound gets no gradient."""
    if not g.differentiable:
        return g.Clip(x, t_min, t_max)
    return training.minimum(g, t_max, training.maximum(g, t_min, x, "first"), "first")


@op("relu6", "relu6", onnx="Clip", torch=F + "relu6")
def relu6(g: Builder, x: Value, *, threshold: float = 6.0) -> Value:
    """The threshold, which Paddle honoured until 2.4, is honoured."""
    return hardtanh(g, x, t_max=threshold)


@op("leaky_relu", "leaky_relu alpha=negative_slope", onnx="LeakyRelu", torch=F + "leaky_relu")
def leaky_relu(g: Builder, x: Value, *, negative_slope: float = 0.02, behaviour: Behaviour) -> Value:
    """The slope defaults to 0.02. Since Paddle 2, the gradient at 0 is 1. Before, it took the larger line."""
    if negative_slope > 1 and behaviour.leaky_relu_takes_larger_line:
        return with_slope(
            g,
            x,
            lambda x: g.Max(x, x * negative_slope),
            lambda x: g.Where(x > 0, g.const(1.0), negative_slope),
        )
    if g.differentiable and behaviour.leaky_relu_gradient_at_0_is_1:
        return g.Where(x < 0, x * negative_slope, x)
    return g.LeakyRelu(x, alpha=negative_slope)


@op("prelu", "prelu", onnx="PRelu", torch=F + "prelu")
def prelu(
    g: Builder,
    x: Value,
    alpha: Value,
    *,
    mode: Literal["all", "channel", "element"] = "all",
    data_format: Layout = "NCHW",
) -> Value:
    """In element mode there is a slope for each element of one sample."""
    if mode == "element":
        return g.PRelu(x, g.reshape(alpha, g.sizes(x)[1:]))
    slopes = g.reshape(alpha, [g.count(alpha)] if x.rank else [])
    along_axis_1 = mode == "channel" and not is_channels_last(data_format)
    return g.PRelu(x, g.along(slopes, 1, x.rank) if along_axis_1 else slopes)


@op("rrelu", "rrelu", onnx="LeakyRelu", torch=F + "rrelu")
def rrelu(
    g: Builder, x: Value, *, lower: float = 1 / 8, upper: float = 1 / 3, is_test: Literal[True]
) -> Value:
    return g.LeakyRelu(x, alpha=(lower + upper) / 2)


@op("elu", "elu", onnx="Elu", torch=F + "elu")
def elu(g: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    return g.Elu(x, alpha=alpha)


@op("celu", "celu", onnx="Elu", torch=F + "celu")
def celu(g: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    return g.Where(x < 0, alpha * (g.Exp(g.Min(x, 0) / alpha) - 1), x)


@op("selu", "selu", onnx="Selu", torch=F + "selu")
def selu(
    g: Builder, x: Value, *, scale: float = 1.0507009873554805, alpha: float = 1.6732632423543772
) -> Value:
    return g.Elu(x, alpha=alpha) * scale


@op("gelu", "gelu", onnx="Erf", torch=F + "gelu")
def gelu(g: Builder, x: Value, *, approximate: bool = False) -> Value:
    if approximate:
        return x * 0.5 * (1 + g.Tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return x * (g.Erf(x / math.sqrt(2)) + 1) * 0.5


@op("hardsigmoid", "hard_sigmoid", onnx="HardSigmoid", torch=F + "hardsigmoid")
def hardsigmoid(g: Builder, x: Value, *, slope: float = 0.2, offset: float = 0.5) -> Value:
    """The slope comes from the file: 0.2 and 1/6 both occur. Torch's is always 1/6."""
    return g.HardSigmoid(x, alpha=slope, beta=offset)


@op("hardswish", "hard_swish", onnx="HardSwish", torch=F + "hardswish")
def hardswish(
    g: Builder, x: Value, *, threshold: float = 6.0, scale: float = 6.0, offset: float = 3.0
) -> Value:
    if (threshold, scale, offset) == (6, 6, 3):
        return g.HardSwish(x)

    def slope(x: Value) -> Value:
        rising = g.Where(x + offset > 0, (2 * x + offset) / scale, 0)
        return g.Where(x + offset < threshold, rising, 1)

    return with_slope(g, x, lambda x: x * g.Clip(x + offset, 0, threshold) / scale, slope)


@op("swish", "swish", onnx="Sigmoid, Mul", torch=F + "silu")
def swish(g: Builder, x: Value, *, beta: float = 1.0) -> Value:
    return x * g.Sigmoid(x if beta == 1 else x * beta)


@op("swiglu", "swiglu", onnx="Split, Sigmoid, Mul", torch=F + "silu")
def swiglu(g: Builder, x: Value, y: Value | None) -> Value:
    gate, value = g.split(x, 2, -1) if y is None else (x, y)
    return swish(g, gate) * value


@op("softplus", "softplus", onnx="Softplus", torch=F + "softplus")
def softplus(g: Builder, x: Value, *, beta: float = 1.0, threshold: float = 20.0) -> Value:
    """It is x where beta * x exceeds the threshold."""
    scaled = x if beta == 1 else x * beta
    smooth = g.Softplus(scaled) if beta == 1 else g.Softplus(scaled) / beta
    # From 20 on, the two agree to the last bit of a float32.
    return smooth if threshold >= 20 and x.dtype.itemsize <= 4 else g.Where(scaled > threshold, x, smooth)


@op("mish lambda=threshold", "mish", onnx="Softplus, Tanh, Mul", torch=F + "mish")
def mish(g: Builder, x: Value, *, threshold: float = 20.0, behaviour: Behaviour) -> Value:
    """Below minus the threshold, Paddle 1.8 takes exp(x) for the softplus."""

    def softened(x: Value) -> Value:
        soft = softplus(g, x, threshold=threshold)
        is_cut = threshold < 20 and behaviour.mish_has_lower_threshold
        return g.Where(x < -threshold, g.Exp(x), soft) if is_cut else soft

    def formula(x: Value) -> Value:
        return x * g.Tanh(softened(x))

    def slope(x: Value) -> Value:
        soft = softened(x)
        return g.Tanh(soft) + x * (1 - g.Tanh(soft) ** 2) * (1 - g.Exp(-soft))

    return formula(x) if threshold >= 20 else with_slope(g, x, formula, slope)


@op("soft_relu", "soft_relu", onnx="Clip, Softplus", torch=F + "softplus")
def soft_relu(g: Builder, x: Value, *, threshold: float = 40.0) -> Value:
    """The input is clipped to the threshold on both sides."""

    def formula(x: Value) -> Value:
        return g.Softplus(g.Clip(x, -threshold, threshold))

    return with_slope(g, x, formula, lambda x: g.Where(formula(x) < threshold, 1 - g.Exp(-formula(x)), 0))


@op("stanh", "stanh", onnx="Tanh", torch="torch.tanh")
def stanh(g: Builder, x: Value, *, scale_a: float = 0.67, scale_b: float = 1.7159) -> Value:
    return scale_b * g.Tanh(scale_a * x)


@op("hardshrink", "hard_shrink", onnx="Where", torch=F + "hardshrink")
def hardshrink(g: Builder, x: Value, *, threshold: float = 0.5, behaviour: Behaviour) -> Value:
    """Since Paddle 3.1, an element on the threshold is kept."""
    stays = g.Abs(x) >= threshold if behaviour.hardshrink_keeps_threshold else g.Abs(x) > threshold
    return x * g.cast(stays, x.dtype)


@op("softshrink", "softshrink lambda=threshold", onnx="Clip, Sub", torch=F + "softshrink")
def softshrink(g: Builder, x: Value, *, threshold: float = 0.5) -> Value:
    return g.Relu(x - threshold) - g.Relu(-x - threshold)


@op("thresholded_relu", "thresholded_relu", onnx="Where", torch=F + "threshold")
def thresholded_relu(g: Builder, x: Value, *, threshold: float = 1.0, value: float = 0.0) -> Value:
    return g.Where(x <= threshold, value, x)


@op("round", "round", onnx="Round", torch="torch.round")
def round_(g: Builder, x: Value, *, decimals: int = 0, behaviour: Behaviour) -> Value:
    """Halves go away from zero from Paddle 2.0 to 3.0, and to the even neighbour before and after."""
    if not x.is_float:
        return x
    unit, ties = 10.0 ** abs(decimals), behaviour.round_ties
    if decimals < 0:
        return round_to_integer(g, x / unit, ties) * unit
    return round_to_integer(g, x * unit, ties) / unit if decimals else round_to_integer(g, x, ties)


@op("softmax", "softmax", onnx="Softmax", torch="torch.softmax", ignore=["data_format"])
def softmax(g: Builder, x: Value, *, axis: int = -1) -> Value:
    return g.Softmax(x, axis=-1 if axis == -1 else g.axis(x, axis)) if x.rank else x * 0 + 1


@op("log_softmax", "log_softmax", onnx="LogSoftmax", torch="torch.log_softmax")
def log_softmax(g: Builder, x: Value, *, axis: int = -1) -> Value:
    return g.LogSoftmax(x, axis=g.axis(x, axis)) if x.rank else x * 0


@op("maxout", "maxout", onnx="Reshape, ReduceMax", torch="torch.amax")
def maxout(g: Builder, x: Value, *, groups: int, axis: int = 1) -> Value:
    """`groups` is the number of neighbouring channels that one result spans."""
    if groups < 1:
        raise Error(f"groups must be positive, got {groups}")
    best = g.slice(x, axis, 0, step=groups)
    for index in limits.steps(1, groups):
        best = training.maximum(g, best, g.slice(x, axis, index, step=groups), "first")
    return best


@op(
    "dropout",
    "dropout Seed=seed_tensor dropout_prob=p dropout_implementation=mode, "
    "dropout_nd dropout_prob=p dropout_implementation=mode",
    onnx="Mul",
    torch=F + "dropout",
    ignore=["seed", "fix_seed", "rng_name"],
)
def dropout(
    g: Builder,
    x: Value,
    seed_tensor: Value | None,
    *,
    p: float = 0.5,
    mode: DropoutMode = "downgrade_in_infer",
    is_test: bool = False,
    axis: Ints = (),
) -> Value:
    """At inference the default mode multiplies by 1 - p."""
    if not is_test and p:
        raise UnsupportedError("is_test is off, which makes it random; export the model in evaluation mode")
    shared = [each for each in range(x.rank) if each not in axis] if axis else []
    kept = training.dropout(g, x, p, shared) if p < 1 else x
    return kept if mode == "upscale_in_train" or p == 0 else kept * (1 - p)
