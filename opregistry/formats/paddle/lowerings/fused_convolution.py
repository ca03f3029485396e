"""The convolution with a residual and an activation that Paddle's oneDNN passes write."""

from __future__ import annotations

from typing import Literal

import numpy as np

from opregistry.errors import Error
from opregistry.formats.paddle.framework import fluid
from opregistry.formats.paddle.layout import PaddingAlgorithm
from opregistry.formats.paddle.lowerings.activations import gelu
from opregistry.formats.paddle.lowerings.convolution import convolution
from opregistry.graph import Builder, Ints, Value

Activation = Literal[
    "", "relu", "leaky_relu", "relu6", "clip", "hard_sigmoid", "hard_swish", "swish", "mish",
    "gelu", "gelu_erf", "gelu_tanh", "sigmoid", "tanh", "abs", "sqrt",
]  # fmt: skip


# Declared without `op`, whose attribute `era` the kernel would have to take too.
@fluid.op("fused_conv2d", onnx="Conv, Add, Relu", torch="torch.nn.functional.conv2d", kernel_wins_in=())
def fused_conv2d(
    g: Builder,
    Input: Value,
    Filter: Value,
    Bias: Value | None,
    ResidualData: Value | None,
    *,
    strides: Ints = (1, 1),
    paddings: Ints = (0, 0),
    padding_algorithm: PaddingAlgorithm = "EXPLICIT",
    dilations: Ints = (1, 1),
    groups: int = 1,
    data_format: Literal["NCHW", "NHWC", "AnyLayout"] = "NCHW",
    mkldnn_data_type: Literal["float32"] = "float32",
    fuse_activation: Activation = "",
    fuse_residual_connection: bool = False,
    fuse_alpha: float = 0.0,
    fuse_beta: float = 0.0,
) -> Value:
    """fuse_alpha and fuse_beta mean what they do in oneDNN: relu6 needs 0 and 6, and hard_swish 1/6 and 0.5.

    A NaN stays NaN, where oneDNN's relu and clip gave a bound.
    """
    if Input.rank != 4:
        raise Error(f"the input must have 4 axes, got {Input}")
    y = convolution(
        g,
        Input,
        Filter,
        Bias,
        strides=strides,
        paddings=paddings,
        padding_algorithm=padding_algorithm,
        dilations=dilations,
        groups=groups,
        data_format=data_format,
    )
    if fuse_residual_connection:
        if ResidualData is None:
            raise Error("fuse_residual_connection is set, and input ResidualData is missing")
        y = y + ResidualData
    return _activated(g, y, fuse_activation, fuse_alpha, fuse_beta) if fuse_activation else y


def _activated(g: Builder, x: Value, name: Activation, alpha: float, beta: float) -> Value:
    if name in ("relu", "leaky_relu"):
        return g.LeakyRelu(x, alpha=alpha) if alpha else g.Relu(x)
    if name in ("relu6", "clip"):
        if alpha > beta:
            raise Error(f"{name} needs fuse_alpha <= fuse_beta, got {alpha} and {beta}")
        return g.Clip(x, alpha, beta)
    if name == "hard_swish" and (np.float32(alpha), beta) == (np.float32(1 / 6), 0.5):
        return g.HardSwish(x)
    if name in ("hard_sigmoid", "hard_swish"):
        gate = g.HardSigmoid(x, alpha=alpha, beta=beta)
        return x * gate if name == "hard_swish" else gate
    if name == "swish":
        return x * g.Sigmoid(x * alpha)
    if name == "mish":
        return x * g.Tanh(g.Softplus(x))
    if name.startswith("gelu"):
        return gelu(g, x, approximate=name == "gelu_tanh")
    return g.op(name.capitalize(), x)
