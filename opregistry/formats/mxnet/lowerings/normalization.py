"""Normalisation layers."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Literal

import numpy as np

from opregistry.errors import Error, UnsupportedError
from opregistry.formats.mxnet.conventions import require_rank
from opregistry.formats.mxnet.framework import mxnet
from opregistry.graph import Builder, Value, training
from opregistry.recipes import normalization

_CALIBRATION = ["min_calib_range", "max_calib_range"]


def _declare_batch_norm(*names: str, ignore: Iterable[str] = (), with_relu: bool = False) -> None:
    @mxnet.op(
        *names,
        onnx="BatchNormalization",
        torch="torch.nn.BatchNorm2d",
        outputs=["output", "mean?", "var?"],
        ignore=[*_CALIBRATION, *ignore],
    )
    def batch_norm(
        g: Builder,
        data: Value,
        gamma: Value,
        beta: Value,
        moving_mean: Value,
        moving_var: Value,
        *,
        eps: float = 1e-3,
        momentum: float = 0.9,
        fix_gamma: bool = True,
        use_global_stats: bool = False,
        output_mean_var: bool = False,
        axis: int = 1,
    ) -> list[Value]:
        """fix_gamma is on by default, and then the stored gamma is ignored. eps defaults to 1e-3.

        momentum is the share of the old statistics, and the running variance is the biased one.
        """
        normalised = training.batch_norm(
            g,
            g.move_axis(data, axis, 1),
            _ones_like(g, gamma) if fix_gamma else gamma,
            beta,
            moving_mean,
            moving_var,
            epsilon=eps,
            momentum=momentum,
            unbiased=False,
            frozen_statistics=use_global_stats,
        )
        output = g.move_axis(g.Relu(normalised) if with_relu else normalised, 1, axis)
        if not output_mean_var or g.output_count == 1:
            return [output]
        if g.differentiable and g.output_count and not use_global_stats:
            raise UnsupportedError("output_mean_var is not supported in a module that trains")
        return [output, moving_mean, g.Reciprocal(g.Sqrt(moving_var + eps))]


_declare_batch_norm("BatchNorm", "BatchNorm_v1", "CuDNNBatchNorm")
_declare_batch_norm("_contrib_SyncBatchNorm", ignore=["ndev", "key"])
_declare_batch_norm("_contrib_BatchNormWithReLU", with_relu=True)


def _ones_like(g: Builder, x: Value) -> Value:
    sizes: Any = x.shape
    known = all(isinstance(size, int) for size in sizes)
    return g.const(np.ones(sizes), x.dtype) if known else g.full_like(x, 1)


def _mean_and_deviation(g: Builder, x: Value, axes: list[int], eps: float) -> tuple[Value, Value]:
    mean = g.mean(x, axes, keepdims=True)
    centred = x - mean
    return mean, g.Sqrt(g.mean(centred * centred, axes, keepdims=True) + eps)


@mxnet.op(
    "LayerNorm", onnx="LayerNormalization", torch="torch.nn.LayerNorm", outputs=["output", "mean?", "std?"]
)
def layer_norm(
    g: Builder,
    data: Value,
    gamma: Value,
    beta: Value,
    *,
    axis: int = -1,
    eps: float = 1e-5,
    output_mean_var: bool = False,
) -> list[Value]:
    """It spans the one axis, not all from that axis on. The third output is the standard deviation."""
    normalised = g.LayerNormalization(g.move_axis(data, axis, -1), gamma, beta, axis=-1, epsilon=eps)
    statistics = _mean_and_deviation(g, data, [axis], eps) if output_mean_var else ()
    return [g.move_axis(normalised, -1, axis), *(training.stop_gradient(g, each) for each in statistics)]


@mxnet.op("InstanceNorm", onnx="InstanceNormalization", torch="torch.nn.InstanceNorm2d")
def instance_norm(g: Builder, data: Value, gamma: Value, beta: Value, *, eps: float = 1e-3) -> Value:
    """eps defaults to 1e-3."""
    return normalization.instance_norm(g, data, gamma, beta, eps)


@mxnet.op(
    "GroupNorm", onnx="Reshape, ReduceMean", torch="torch.nn.GroupNorm", outputs=["output", "mean?", "std?"]
)
def group_norm(
    g: Builder,
    data: Value,
    gamma: Value,
    beta: Value,
    *,
    num_groups: int = 1,
    eps: float = 1e-5,
    output_mean_var: bool = False,
) -> list[Value]:
    """There is one gamma and one beta for each group. MXNet 2 has them for each channel, and both load."""
    if num_groups < 1 or data.rank < 3:
        raise Error(f"{data} cannot be normalised in {num_groups} groups")
    grouped = g.Reshape(data, [0, num_groups, -1])
    if g.static_size(gamma, 0) == num_groups:
        output = g.reshape(normalization.instance_norm(g, grouped, gamma, beta, eps), g.Shape(data))
    else:
        ones, zeros = (g.full([num_groups], fill, data.dtype) for fill in (1, 0))
        plain = g.reshape(normalization.instance_norm(g, grouped, ones, zeros, eps), g.Shape(data))
        output = plain * g.along(gamma, 1, data.rank) + g.along(beta, 1, data.rank)
    statistics = _mean_and_deviation(g, grouped, [2], eps) if output_mean_var else ()
    return [output, *(training.stop_gradient(g, g.squeeze(each, [2])) for each in statistics)]


@mxnet.op("L2Normalization", onnx="ReduceSum, Sqrt, Div", torch="torch.nn.functional.normalize")
def l2_normalization(
    g: Builder,
    data: Value,
    *,
    eps: float = 1e-10,
    mode: Literal["instance", "channel", "spatial"] = "instance",
) -> Value:
    """eps goes under the root, and the default mode spans every axis but the first."""
    axes = {"instance": range(1, data.rank), "channel": range(1, 2), "spatial": range(2, data.rank)}[mode]
    x = g.widened(data)
    return g.cast(x / g.Sqrt(g.sum(x * x, axes, keepdims=True) + eps), data.dtype)


@mxnet.op("LRN", onnx="LRN", torch="torch.nn.LocalResponseNorm")
def local_response_norm(
    g: Builder, data: Value, *, nsize: int, alpha: float = 1e-4, beta: float = 0.75, knorm: float = 2.0
) -> Value:
    """knorm defaults to 2, where ONNX's and PyTorch's constant is 1."""
    require_rank(data, 4)
    if nsize < 1 or nsize % 2 == 0:
        raise Error(f"nsize must be odd and positive, got {nsize}")
    return g.LRN(data, size=nsize, alpha=alpha, beta=beta, bias=knorm)
