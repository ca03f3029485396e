"""Activations, normalisations and dense layers."""

from __future__ import annotations

from typing import Literal

from opregistry.errors import Error
from opregistry.formats.mxnet.framework import mxnet
from opregistry.graph import Builder, Value, training


@mxnet.op("Activation", onnx="Relu, Sigmoid, Tanh, Softplus, Softsign", torch="torch.relu and others")
def activation(
    g: Builder, data: Value, *, act_type: Literal["relu", "sigmoid", "tanh", "softrelu", "softsign"]
) -> Value:
    return g.op("Softplus" if act_type == "softrelu" else act_type.capitalize(), data)


@mxnet.op("LeakyReLU", onnx="LeakyRelu, PRelu", torch="torch.nn.functional.leaky_relu, prelu")
def leaky_relu(
    g: Builder,
    data: Value,
    gamma: Value | None,
    *,
    act_type: Literal["leaky", "prelu"] = "leaky",
    slope: float = 0.25,
    lower_bound: float = 0.125,
    upper_bound: float = 0.334,
) -> Value:
    """The slope defaults to 0.25, and prelu's gamma runs along axis 1."""
    if act_type == "leaky":
        return g.LeakyRelu(data, alpha=slope)
    if gamma is None:
        raise Error("prelu needs the input gamma")
    return g.PRelu(data, g.along(gamma, 1, data.rank) if gamma.rank == 1 and data.rank > 1 else gamma)


@mxnet.op("BatchNorm", onnx="BatchNormalization", torch="torch.nn.BatchNorm2d", outputs=["output"])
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
    output_mean_var: Literal[False] = False,
    axis: int = 1,
) -> Value:
    """fix_gamma is on by default, and then the stored gamma is ignored. eps defaults to 1e-3."""
    scale = g.full_like(gamma, 1) if fix_gamma else gamma
    normalised = training.batch_norm(
        g,
        g.move_axis(data, axis, 1),
        scale,
        beta,
        moving_mean,
        moving_var,
        epsilon=eps,
        momentum=momentum,
        unbiased=False,
        frozen_statistics=use_global_stats,
    )
    return g.move_axis(normalised, 1, axis)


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
    return data / g.Sqrt(g.sum(data * data, axes, keepdims=True) + eps)


@mxnet.op("FullyConnected", onnx="Gemm", torch="torch.nn.Linear")
def fully_connected(
    g: Builder,
    data: Value,
    weight: Value,
    bias: Value | None,
    *,
    num_hidden: int,
    no_bias: bool = False,
    flatten: bool = True,
) -> Value:
    """The data is flattened to a matrix unless flatten is off."""
    if bias is None and not no_bias:
        raise Error("input bias is missing, and no_bias is not set")
    bias = None if no_bias else bias
    if flatten or data.rank == 2:
        return g.Gemm(g.flatten(data), weight, bias, transB=1)
    product = data @ g.transpose(weight, [1, 0])
    return product if bias is None else product + bias


@mxnet.op("Flatten", onnx="Flatten", torch="torch.flatten")
def flatten(g: Builder, data: Value) -> Value:
    return g.flatten(data)
