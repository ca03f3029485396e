"""Normalisation layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from opregistry.errors import Error
from opregistry.formats.paddle.common import indices
from opregistry.formats.paddle.framework import op
from opregistry.formats.paddle.layout import Layout, channels_first, in_layout
from opregistry.formats.paddle.operands import Scalar
from opregistry.graph import Builder, Ints, Value, training
from opregistry.io import limits
from opregistry.recipes import normalization

F = "torch.nn.functional."


def _moments(g: Builder, x: Value, axes: Sequence[int]) -> tuple[Value, Value]:
    mean = g.mean(x, axes, keepdims=True)
    return mean, g.mean((x - mean) ** 2, axes, keepdims=True)


def _per_channel(g: Builder, x: Value, scale: Value | None, bias: Value | None, axis: int = 1) -> Value:
    if scale is not None:
        x = x * g.along(g.cast(scale, x.dtype), axis, x.rank)
    return x if bias is None else x + g.along(g.cast(bias, x.dtype), axis, x.rank)


def _or_filled(g: Builder, vector: Value | None, x: Value, fill: float) -> Value:
    return g.full([g.size(x, 1)], fill, x.dtype) if vector is None else vector


@op(
    "batch_norm, sync_batch_norm_",
    "batch_norm data_layout=data_format, "
    "sync_batch_norm X=x Scale=scale Bias=bias Mean=mean Variance=variance data_layout=data_format"
    " -> Y MeanOut VarianceOut",
    onnx="BatchNormalization",
    torch="torch.nn.BatchNorm2d",
)
def batch_norm(
    g: Builder,
    x: Value,
    mean: Value,
    variance: Value,
    scale: Value | None,
    bias: Value | None,
    *,
    is_test: bool = False,
    momentum: Scalar = 0.9,
    epsilon: float = 1e-5,
    data_format: Layout = "NCHW",
    use_global_stats: bool = False,
    trainable_statistics: bool = False,
) -> tuple[Value, ...]:
    """momentum is the share of the old statistics that is kept, and the running variance is biased.
    PIR's operands are x, mean, variance, scale, bias."""
    if x.rank < 2:
        raise Error(f"it needs a batch and a channel axis, got {x}")
    wide = g.cast(channels_first(g, x, data_format), mean.dtype)
    if use_global_stats or (is_test and not trainable_statistics):
        y = training.batch_norm(
            g,
            wide,
            _or_filled(g, scale, wide, 1),
            _or_filled(g, bias, wide, 0),
            mean,
            variance,
            epsilon=epsilon,
            momentum=0.9 if isinstance(momentum, Value) else momentum,
            unbiased=False,
            frozen_statistics=use_global_stats,
        )
        return in_layout(g, g.cast(y, x.dtype), data_format), mean, variance
    training.freeze(mean, variance)
    centre, spread = _moments(g, wide, [0, *range(2, x.rank)])
    y = _per_channel(g, (wide - centre) / g.Sqrt(spread + epsilon), scale, bias)
    centre, spread = (training.stop_gradient(g, g.reshape(each, [-1])) for each in (centre, spread))
    kept = g.cast(momentum, mean.dtype)
    running = [old * kept + new * (1 - kept) for old, new in ((mean, centre), (variance, spread))]
    return in_layout(g, g.cast(y, x.dtype), data_format), *running, centre, 1 / g.Sqrt(spread + epsilon)


@op(
    "",
    "inplace_abn data_layout=data_format",
    onnx="BatchNormalization",
    torch="torch.nn.BatchNorm2d",
    ignore=["use_sync_bn"],
)
def inplace_abn(
    g: Builder,
    x: Value,
    mean: Value,
    variance: Value,
    scale: Value,
    bias: Value,
    *,
    activation: Literal["", "identity", "leaky_relu", "elu"] = "",
    alpha: float = 0.1,
    is_test: Literal[True],
    momentum: float = 0.9,
    epsilon: float = 1e-5,
    data_format: Layout = "NCHW",
    use_global_stats: bool = False,
    trainable_statistics: Literal[False] = False,
) -> tuple[Value, ...]:
    y, *statistics = batch_norm(
        g,
        x,
        mean,
        variance,
        scale,
        bias,
        is_test=is_test,
        momentum=momentum,
        epsilon=epsilon,
        data_format=data_format,
        use_global_stats=use_global_stats,
    )
    if activation in ("leaky_relu", "elu"):
        y = g.op("Elu" if activation == "elu" else "LeakyRelu", y, alpha=alpha)
    return y, *statistics


@op("affine_channel", "affine_channel", onnx="Mul, Add", torch="x * scale + bias")
def affine_channel(
    g: Builder, x: Value, scale: Value, bias: Value, *, data_layout: Layout = "AnyLayout"
) -> Value:
    """Any layout but NCHW, the default too, takes the last axis for the channels."""
    return _per_channel(g, x, scale, bias, 1 if data_layout == "NCHW" else -1)


@op("layer_norm", "layer_norm", onnx="LayerNormalization", torch=F + "layer_norm")
def layer_norm(
    g: Builder,
    x: Value,
    scale: Value | None,
    bias: Value | None,
    *,
    epsilon: float = 1e-5,
    begin_norm_axis: int = 1,
) -> tuple[Value, Value, Value]:
    """It spans every axis from begin_norm_axis on, and the weights are flat."""
    first = g.axis(x, begin_norm_axis)
    shape, axes = g.sizes(x)[first:], range(first, x.rank)
    gain = g.full(shape, 1, x.dtype) if scale is None else g.reshape(g.cast(scale, x.dtype), shape)
    shift = None if bias is None else g.reshape(g.cast(bias, x.dtype), shape)
    mean, variance = (
        training.stop_gradient(g, g.squeeze(each, axes)) for each in _moments(g, g.widened(x), axes)
    )
    return g.LayerNormalization(x, gain, shift, axis=first, epsilon=epsilon), mean, variance


@op("rms_norm, fast_rms_norm", onnx="ReduceMean, Sqrt, Div", torch=F + "rms_norm")
def rms_norm(
    g: Builder, x: Value, scale: Value | None, *, epsilon: float = 1e-5, normalized_shape: Ints = ()
) -> Value:
    wide = g.widened(x)
    axes = range(x.rank - max(len(normalized_shape), 1), x.rank)
    y = g.cast(wide / g.Sqrt(g.mean(wide * wide, axes, keepdims=True) + epsilon), x.dtype)
    return y if scale is None else y * g.cast(scale, x.dtype)


@op("instance_norm", "instance_norm", onnx="InstanceNormalization", torch=F + "instance_norm")
def instance_norm(
    g: Builder, x: Value, scale: Value | None, bias: Value | None, *, epsilon: float = 1e-5
) -> Value:
    if x.rank == 2:
        return _per_channel(g, x * 0, scale, bias)
    gain, shift = (g.cast(_or_filled(g, each, x, fill), x.dtype) for each, fill in ((scale, 1), (bias, 0)))
    return normalization.instance_norm(g, x, gain, shift, epsilon)


@op("group_norm", "group_norm data_layout=data_format", onnx="InstanceNormalization", torch=F + "group_norm")
def group_norm(
    g: Builder,
    x: Value,
    scale: Value | None,
    bias: Value | None,
    *,
    groups: int,
    epsilon: float = 1e-5,
    data_format: Layout = "NCHW",
) -> tuple[Value, Value, Value]:
    x = channels_first(g, x, data_format)
    if groups < 1 or (isinstance(x.shape[1], int) and x.shape[1] % groups):
        raise Error(f"{groups} groups do not divide the channels of {x}")
    grouped = g.reshape(x, [g.size(x, 0), groups, g.count(x, range(1, x.rank)) // groups])
    y = _per_channel(
        g, g.reshape(instance_norm(g, grouped, None, None, epsilon=epsilon), g.Shape(x)), scale, bias
    )
    mean, variance = (training.stop_gradient(g, g.squeeze(each, [2])) for each in _moments(g, grouped, [2]))
    return in_layout(g, y, data_format), mean, variance


@op("lrn", "lrn", onnx="LRN", torch=F + "local_response_norm")
def lrn(
    g: Builder,
    x: Value,
    *,
    n: int = 5,
    k: float = 2.0,
    alpha: float = 1e-4,
    beta: float = 0.75,
    data_format: Layout = "AnyLayout",
) -> Value:
    """alpha is not divided by n."""
    if n < 1 or n % 2 == 0:
        raise Error(f"n must be odd and positive, got {n}")
    y = g.LRN(channels_first(g, x, data_format), size=n, bias=k, alpha=alpha * n, beta=beta)
    return in_layout(g, y, data_format)


@op("norm", "norm", onnx="ReduceSum, Sqrt, Div", torch=F + "normalize")
def norm(g: Builder, x: Value, *, axis: int, epsilon: float = 1e-10) -> tuple[Value, Value]:
    """epsilon goes under the root."""
    length = g.Sqrt(g.sum(x * x, [axis], keepdims=True) + epsilon)
    return x / length, length


@op("spectral_norm", "spectral_norm", onnx="MatMul, Div", torch="torch.nn.utils.spectral_norm")
def spectral_norm(
    g: Builder, weight: Value, u: Value, v: Value, *, dim: int = 0, power_iters: int = 1, eps: float = 1e-12
) -> Value:
    training.freeze(u, v)
    matrix = g.flatten(g.move_axis(weight, dim, 0))
    left, right = g.reshape(u, [1, -1]), g.reshape(v, [-1, 1])

    def unit(vector: Value) -> Value:
        return training.stop_gradient(g, vector / (g.Sqrt(g.sum(vector * vector)) + eps))

    for _ in limits.steps(power_iters):
        right = unit(g.reshape(left @ matrix, [-1, 1]))
        left = unit(g.reshape(matrix @ right, [1, -1]))
    return weight / g.reshape(left @ matrix @ right, [])


@op(
    "",
    "data_norm",
    onnx="Sub, Mul",
    torch="(x - mean) * scale",
    ignore=["epsilon", "summary_decay_rate", "sync_stats"],
)
def data_norm(
    g: Builder,
    x: Value,
    batch_size: Value,
    batch_sum: Value,
    batch_square_sum: Value,
    scale_w: Value | None,
    bias: Value | None,
    *,
    slot_dim: int = -1,
    enable_scale_and_shift: bool = False,
    data_layout: Layout = "NCHW",
) -> tuple[Value, Value, Value]:
    """With slot_dim, each run of that many columns gives zeros where its first is 0."""
    training.freeze(batch_size, batch_sum, batch_square_sum)
    means, scales = batch_sum / batch_size, g.Sqrt(batch_size / batch_square_sum)
    y = (x - means) * scales
    y = _per_channel(g, y, scale_w, bias, -1) if enable_scale_and_shift else y
    if slot_dim > 0:
        shows = g.Gather(x, indices(g, g.size(x, -1)) // slot_dim * slot_dim, axis=-1)
        y = g.Where(g.Abs(shows) < 1e-7, 0 if enable_scale_and_shift else y - training.stop_gradient(g, y), y)
    return y, means, scales


@op("clip_by_norm", "clip_by_norm", onnx="ReduceL2, Div", torch="torch.nn.utils.clip_grad_norm_")
def clip_by_norm(g: Builder, x: Value, *, max_norm: float) -> Value:
    return x * (max_norm / g.Max(g.Sqrt(g.sum(x * x)), max_norm))


@op("renorm", "renorm", onnx="Pow, ReduceSum, Div", torch="torch.renorm")
def renorm(g: Builder, x: Value, *, p: float, axis: int, max_norm: float) -> Value:
    others = [each for each in range(x.rank) if each != g.axis(x, axis)]
    return x * (max_norm / g.Max(g.sum(g.Abs(x) ** p, others, keepdims=True) ** (1 / p), max_norm))


@op("skip_layernorm", "skip_layernorm", onnx="Add, LayerNormalization", torch=F + "layer_norm")
def skip_layernorm(
    g: Builder, x: Value, y: Value, scale: Value, bias: Value, *, epsilon: float, begin_norm_axis: int
) -> Value:
    return layer_norm(g, x + y, scale, bias, epsilon=epsilon, begin_norm_axis=begin_norm_axis)[0]
