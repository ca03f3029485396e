"""Normalisation layers and their statistics."""

from __future__ import annotations

from collections.abc import Sequence

from opregistry.errors import Error, UnsupportedError
from opregistry.formats.caffe2.framework import caffe2
from opregistry.formats.caffe2.lowerings.common import (
    Order,
    channel_axis,
    channels_first,
    in_order,
    per_channel,
    require_rank,
    vector,
)
from opregistry.graph import Builder, Value, training
from opregistry.recipes import normalization


def moments(g: Builder, x: Value, axes: Sequence[int], keepdims: bool = False) -> tuple[Value, Value]:
    """The mean and the biased variance."""
    mean = g.mean(x, axes, keepdims=True)
    centred = x - mean
    return mean if keepdims else g.squeeze(mean, axes), g.mean(centred * centred, axes, keepdims)


def _other_axes(g: Builder, x: Value, order: Order) -> list[int]:
    return [axis for axis in range(x.rank) if axis != g.axis(x, channel_axis(order))]


@caffe2.op(
    "SpatialBN",
    onnx="BatchNormalization",
    torch="torch.nn.BatchNorm2d",
    outputs=["Y", "mean", "var", "saved_mean", "saved_inv_std"],
)
def spatial_bn(
    g: Builder,
    X: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    var: Value,
    sums: Value | None,
    sumsq: Value | None,
    *,
    is_test: bool = False,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    order: Order = "NCHW",
    num_batches: int = 1,
    training_net: bool = False,
) -> list[Value]:
    """The blob named riv is a variance. momentum is 1 minus torch's.

    The reader sets training_net in a net that trains. There is_test=1 freezes the statistics of a PyTorch
    module, and is_test=0 follows train() and eval().
    """
    scale, bias, mean, var = (vector(g, each) for each in (scale, bias, mean, var))

    def layer(**mode: bool) -> Value:
        y = training.batch_norm(
            g,
            channels_first(g, X, order),
            scale,
            bias,
            mean,
            var,
            epsilon=epsilon,
            momentum=momentum,
            unbiased=True,
            **mode,
        )
        return in_order(g, y, order)

    if is_test:
        return [layer(frozen_statistics=training_net or g.output_count is None)]
    is_module = g.differentiable and g.output_count is not None and num_batches == 1

    training.freeze(mean, var)
    axes = _other_axes(g, X, order)
    count = g.cast(g.count(X, axes) * num_batches, X.dtype)
    if num_batches == 1:
        batch_mean, batch_var = moments(g, X, axes)
    elif sums is None or sumsq is None:
        raise Error("num_batches above 1 needs the inputs sums and sumsq")
    else:
        batch_mean = sums / count
        batch_var = sumsq / count - batch_mean * batch_mean
    inverse_std = 1 / g.Sqrt(batch_var + epsilon)
    centred = X - per_channel(g, batch_mean, X, order)
    if is_module:
        y = layer(batch_statistics=not training_net)
    else:
        y = centred * per_channel(g, scale * inverse_std, X, order) + per_channel(g, bias, X, order)
    statistics = [
        mean * momentum + batch_mean * (1 - momentum),
        var * momentum + batch_var * (count / (count - 1) * (1 - momentum)),
        batch_mean,
        inverse_std,
    ]
    # An empty batch leaves the running statistics alone.
    pairs = zip(statistics, [mean, var, 0, 0], strict=True)
    return [y, *(training.stop_gradient(g, g.Where(count > 0, *pair)) for pair in pairs)]


@caffe2.op("AffineChannel", onnx="Mul, Add", torch="torchvision.ops.FrozenBatchNorm2d")
def affine_channel(
    g: Builder, X: Value, scale: Value, bias: Value, *, order: Order = "NCHW", is_learnable: bool = False
) -> Value:
    """scale and bias get no gradient unless is_learnable is set."""
    if not is_learnable:
        training.freeze(scale, bias)
        scale, bias = (
            each if each.inner.meta.get(training.WEIGHT) else training.stop_gradient(g, each)
            for each in (scale, bias)
        )
    return X * per_channel(g, scale, X, order) + per_channel(g, bias, X, order)


def _mean_and_inverse_std(g: Builder, x: Value, epsilon: float) -> list[Value]:
    mean, variance = moments(g, training.stop_gradient(g, x), range(2, x.rank))
    return [mean, 1 / g.Sqrt(variance + epsilon)]


@caffe2.op(
    "InstanceNorm",
    onnx="InstanceNormalization",
    torch="torch.nn.InstanceNorm2d",
    outputs=["output", "saved_mean", "saved_inv_stdev"],
)
def instance_norm(
    g: Builder, input: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5, order: Order = "NCHW"
) -> list[Value]:
    x = channels_first(g, input, order)
    y = normalization.instance_norm(g, x, scale, bias, epsilon)
    return [in_order(g, y, order), *_mean_and_inverse_std(g, x, epsilon)]


@caffe2.op(
    "GroupNorm", onnx="InstanceNormalization", torch="torch.nn.GroupNorm", outputs=["Y", "mean", "inv_std"]
)
def group_norm(
    g: Builder,
    X: Value,
    gamma: Value,
    beta: Value,
    *,
    group: int = 32,
    epsilon: float = 1e-5,
    order: Order = "NCHW",
    is_test: bool = False,
) -> list[Value]:
    """The argument is group, though Caffe2's documentation calls it num_groups."""
    x = channels_first(g, X, order)
    if group < 1 or (isinstance(x.shape[1], int) and x.shape[1] % group):
        raise Error(f"{group} groups do not divide the channels of {X}")
    grouped = g.reshape(x, [g.size(x, 0), group, g.count(x, range(1, x.rank)) // group])
    ones, zeros = g.full([group], 1, x.dtype), g.full([group], 0, x.dtype)
    y = in_order(
        g, g.reshape(normalization.instance_norm(g, grouped, ones, zeros, epsilon), g.Shape(x)), order
    )
    y = y * per_channel(g, gamma, y, order) + per_channel(g, beta, y, order)
    return [y] if is_test else [y, *_mean_and_inverse_std(g, grouped, epsilon)]


def _shaped_as_tail(g: Builder, parameter: Value, x: Value, axis: int) -> Value:
    return parameter if parameter.rank == x.rank - axis else g.reshape(parameter, g.sizes(x)[axis:])


@caffe2.op(
    "LayerNorm",
    "C10LayerNorm_DontUseThisOpYet",
    onnx="LayerNormalization",
    torch="torch.nn.LayerNorm",
    outputs=["output", "mean", "stddev"],
    kernel_wins_in=[],
)
def layer_norm(
    g: Builder,
    X: Value,
    gamma: Value | None,
    beta: Value | None,
    *,
    axis: int = 1,
    epsilon: float = 1e-5,
    elementwise_affine: bool = False,
) -> list[Value]:
    """Over every axis from `axis` on. gamma and beta are read only with elementwise_affine."""
    axis = g.axis(X, axis)
    mean, variance = moments(g, X, range(axis, X.rank), keepdims=True)
    std = g.Sqrt(variance + epsilon)
    if not elementwise_affine:
        y = (X - mean) / std
    elif gamma is None or beta is None:
        raise Error("elementwise_affine needs the inputs gamma and beta")
    else:
        gamma, beta = (_shaped_as_tail(g, each, X, axis) for each in (gamma, beta))
        y = g.LayerNormalization(X, gamma, beta, axis=axis, epsilon=epsilon)
    return [y, *(training.stop_gradient(g, g.squeeze(each, range(axis + 1, X.rank))) for each in (mean, std))]


@caffe2.op("RMSNorm", onnx="ReduceMean, Sqrt, Div", torch="torch.nn.RMSNorm", outputs=["output", "rrms"])
def rms_norm(
    g: Builder, X: Value, gamma: Value, beta: Value, *, axis: int = 1, eps: float = 0.0
) -> list[Value]:
    """The argument is eps, though Caffe2's documentation calls it epsilon."""
    axis = g.axis(X, axis)
    axes = range(axis, X.rank)
    inverse = 1 / g.Sqrt(g.mean(X * X, axes, keepdims=True) + eps)
    y = X * inverse * _shaped_as_tail(g, gamma, X, axis) + _shaped_as_tail(g, beta, X, axis)
    return [y, training.stop_gradient(g, g.squeeze(inverse, axes))]


@caffe2.op("LRN", onnx="LRN", torch="torch.nn.LocalResponseNorm", outputs=["Y", "Y_scale"])
def lrn(
    g: Builder, X: Value, *, size: int, alpha: float, beta: float, bias: float = 1.0, order: Order = "NCHW"
) -> list[Value]:
    """alpha is divided by size."""
    require_rank(X, 4)
    if size < 1 or size % 2 == 0:
        raise UnsupportedError(f"size must be odd, got {size}")
    x = channels_first(g, X, order)
    padded = g.Pad(x * x, [0, size // 2, 0, 0] * 2)
    means = g.squeeze(g.AveragePool(g.unsqueeze(padded, [1]), kernel_shape=[size, 1, 1]), [1])
    scale = means * alpha + bias
    # onnxruntime's LRN refuses other values.
    y = g.LRN(x, size=size, alpha=alpha, beta=beta, bias=bias) if min(alpha, beta) > 0 else x / scale**beta
    return [in_order(g, y, order), in_order(g, training.stop_gradient(g, scale), order)]


@caffe2.op("Normalize", onnx="LpNormalization", torch="torch.nn.functional.normalize")
def normalize(g: Builder, X: Value, *, axis: int = -1) -> Value:
    """The norm is held to at least 1e-12."""
    x = g.widened(X)
    return g.cast(x / g.Sqrt(g.Max(g.sum(x * x, [axis], keepdims=True), 1e-24)), X.dtype)


@caffe2.op("NormalizeL1", onnx="LpNormalization", torch="torch.nn.functional.normalize")
def normalize_l1(g: Builder, X: Value, *, axis: int = -1) -> Value:
    """A vector of zeros stays as it is."""
    norm = g.sum(g.Abs(X), [axis], keepdims=True)
    return X / g.Where(g.Equal(norm, 0), 1, norm)


@caffe2.op("NormalizePlanarYUV", onnx="Sub, Div", torch="torchvision.transforms.Normalize")
def normalize_planar_yuv(g: Builder, X: Value, mean: Value, std: Value) -> Value:
    training.freeze(mean, std)
    return (X - per_channel(g, mean, X, "NCHW")) / per_channel(g, std, X, "NCHW")


@caffe2.op("ChannelStats", onnx="ReduceSum", torch="torch.sum", outputs=["sum", "sumsq"])
def channel_stats(g: Builder, X: Value, *, order: Order = "NCHW") -> list[Value]:
    axes = _other_axes(g, X, order)
    return [g.sum(X, axes), g.sum(X * X, axes)]


@caffe2.op("BatchMoments", onnx="ReduceMean", torch="torch.mean", outputs=["mu", "var"])
def batch_moments(g: Builder, X: Value, *, order: Order = "NCHW") -> list[Value]:
    """The second output is the mean of the squares, not the variance."""
    axes = _other_axes(g, X, order)
    return [g.mean(X, axes), g.mean(X * X, axes)]
