"""ATen's normalisations."""

from __future__ import annotations

import numpy as np

from opregistry.errors import Error
from opregistry.formats.onnx.lowerings.aten.declare import aten
from opregistry.graph import Builder, Ints, Value, training
from opregistry.recipes import normalization


def normalised_groups(g: Builder, x: Value, groups: int, epsilon: float) -> Value:
    batch, channels = g.size(x, 0), g.size(x, 1)
    if groups < 1 or (isinstance(channels, int) and channels % groups):
        raise Error(f"{groups} groups do not divide the channels of {x}")
    grouped = g.reshape(x, [batch, groups, g.count(x, range(1, x.rank)) // groups])
    ones, zeros = (g.const([fill] * groups, x.dtype) for fill in (1, 0))
    return g.reshape(normalization.instance_norm(g, grouped, ones, zeros, epsilon), g.Shape(x))


def _per_channel(g: Builder, x: Value, weight: Value | None, bias: Value | None) -> tuple[Value, Value]:
    channels = [g.size(x, 1)]
    return (
        g.full(channels, 1, x.dtype) if weight is None else weight,
        g.full(channels, 0, x.dtype) if bias is None else bias,
    )


@aten("layer_norm", "input normalized_shape weight bias eps cudnn_enable", onnx="LayerNormalization")
def layer_norm(
    g: Builder,
    input_: Value,
    weight: Value | None,
    bias: Value | None,
    *,
    normalized_shape: Ints,
    eps: float = 1e-5,
) -> Value:
    scale = g.full(normalized_shape, 1, input_.dtype) if weight is None else weight
    return g.LayerNormalization(input_, scale, bias, axis=-len(normalized_shape), epsilon=eps)


@aten("group_norm", "input num_groups weight bias eps cudnn_enabled", onnx="Reshape, InstanceNormalization")
def group_norm(
    g: Builder, input_: Value, weight: Value | None, bias: Value | None, *, num_groups: int, eps: float = 1e-5
) -> Value:
    y = normalised_groups(g, input_, num_groups, eps)
    y = y if weight is None else y * g.along(weight, 1, y.rank)
    return y if bias is None else y + g.along(bias, 1, y.rank)


@aten(
    "instance_norm",
    "input weight bias running_mean running_var use_input_stats momentum eps cudnn_enabled",
    onnx="InstanceNormalization",
)
def instance_norm(
    g: Builder,
    input_: Value,
    weight: Value | None,
    bias: Value | None,
    running_mean: Value | None,
    running_var: Value | None,
    *,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Value:
    """Without use_input_stats it is a batch normalisation by the stored statistics."""
    scale, shift = _per_channel(g, input_, weight, bias)
    if use_input_stats:
        return normalization.instance_norm(g, input_, scale, shift, eps)
    if running_mean is None or running_var is None:
        raise Error("without use_input_stats it needs running_mean and running_var")
    training.freeze(running_mean, running_var)
    return g.BatchNormalization(input_, scale, shift, running_mean, running_var, epsilon=eps)


@aten("_weight_norm", onnx="ReduceL2, Div, Mul")
def weight_norm(g: Builder, v: Value, g_: Value, *, dim: int = 0) -> Value:
    """A dim of -1 takes the norm of the whole tensor."""
    axes = [axis for axis in range(v.rank) if dim == -1 or axis != g.axis(v, dim)]
    return v * (g_ / g.Sqrt(g.sum(v * v, axes, keepdims=True)))


@aten(
    "batch_norm",
    "input weight bias running_mean running_var training momentum eps cudnn_enabled",
    onnx="BatchNormalization",
)
def batch_norm(
    g: Builder,
    input_: Value,
    weight: Value | None,
    bias: Value | None,
    running_mean: Value | None,
    running_var: Value | None,
    *,
    training_: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Value:
    """With `training` it takes the batch's own statistics, and leaves the running ones alone."""
    scale, shift = _per_channel(g, input_, weight, bias)
    if training_:
        return by_own_statistics(g, input_, scale, shift, eps)
    if running_mean is None or running_var is None:
        raise Error("without training it needs running_mean and running_var")
    operands = input_, scale, shift, running_mean, running_var
    return training.batch_norm(g, *operands, epsilon=eps, momentum=1 - momentum, unbiased=True)


def by_own_statistics(g: Builder, x: Value, scale: Value, shift: Value, epsilon: float) -> Value:
    axes = [axis for axis in range(x.rank) if axis != 1]
    centred = x - g.mean(x, axes, keepdims=True)
    y = centred / g.Sqrt(g.mean(centred * centred, axes, keepdims=True) + epsilon)
    return y * g.along(scale, 1, x.rank) + g.along(shift, 1, x.rank)


@aten("rms_norm", "input normalized_shape weight eps", onnx="ReduceMean, Sqrt, Div")
def rms_norm(
    g: Builder, input_: Value, weight: Value | None, *, normalized_shape: Ints, eps: float | None = None
) -> Value:
    x = g.widened(input_)
    squares = g.mean(x * x, range(-len(normalized_shape), 0), keepdims=True)
    y = g.cast(
        x / g.Sqrt(squares + (float(np.finfo(x.dtype.numpy()).eps) if eps is None else eps)), input_.dtype
    )
    return y if weight is None else y * weight
