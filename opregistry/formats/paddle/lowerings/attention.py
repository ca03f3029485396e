"""Fused transformer layers. Paddle computes them only on a GPU, so these follow its documented formulas."""

from __future__ import annotations

import math
from typing import Literal

from opregistry.errors import Error
from opregistry.formats.paddle.common import indices
from opregistry.formats.paddle.framework import op
from opregistry.formats.paddle.lowerings import activations, normalization, products
from opregistry.formats.paddle.lowerings.activations import DropoutMode
from opregistry.graph import Builder, Value

_ATTENTION = "torch.nn.functional.scaled_dot_product_attention"


def _linear(g: Builder, x: Value, weight: Value, bias: Value | None) -> Value:
    return x @ weight if bias is None else x @ weight + g.reshape(bias, [-1])


def _normed(g: Builder, x: Value, scale: Value | None, bias: Value | None, epsilon: float) -> Value:
    return normalization.layer_norm(g, x, scale, bias, epsilon=epsilon, begin_norm_axis=-1)[0]


def _dropped(g: Builder, x: Value, p: float, mode: DropoutMode, is_test: bool) -> Value:
    return activations.dropout(g, x, None, p=p, mode=mode, is_test=is_test)


def _weights(g: Builder, q: Value, k: Value, mask: Value | None) -> Value:
    """Of queries and keys that are (batch, heads, steps, width)."""
    scores = products.matmul(g, q / g.Sqrt(g.cast(g.size(q, -1), q.dtype)), k, transpose_y=True)
    return g.Softmax(scores if mask is None else scores + g.cast(mask, q.dtype), axis=-1)


@op(
    "flash_attn",
    "flash_attn",
    onnx="MatMul, Softmax",
    torch=_ATTENTION,
    ignore=["rng_name", "return_softmax"],
)
def flash_attn(
    g: Builder,
    q: Value,
    k: Value,
    v: Value,
    fixed_seed_offset: Value | None,
    attn_mask: Value | None,
    *,
    dropout: float = 0.0,
    causal: bool = False,
    is_test: bool = False,
) -> Value:
    """The operands are (batch, steps, heads, width). A causal mask lines up the last query and key."""
    if attn_mask is not None and (causal or not attn_mask.is_float):
        raise Error("attn_mask must hold floats to add, and excludes causal")
    q, k, v = (g.transpose(each, [0, 2, 1, 3]) for each in (q, k, v))
    heads, shared = g.static_size(q, 1), g.static_size(k, 1)
    if heads != shared:
        k, v = (g.Gather(each, indices(g, heads) // (heads // shared), axis=1) for each in (k, v))
    if causal:
        queries, keys = g.size(q, 2), g.size(k, 2)
        ahead = indices(g, keys) > g.unsqueeze(indices(g, queries), [1]) + (keys - queries)
        attn_mask = g.Where(ahead, g.const(-math.inf), 0)
    weights = _dropped(g, _weights(g, q, k, attn_mask), dropout, "upscale_in_train", is_test)
    return g.transpose(weights @ v, [0, 2, 1, 3])


@op(
    "fused_attention",
    "fused_attention X=x LnScale=ln_scale LnBias=ln_bias QKVW=qkv_weight QKVBias=qkv_bias SrcMask=src_mask "
    "OutLinearW=out_linear_weight OutLinearBias=out_linear_bias Ln2Scale=ln_scale_2 Ln2Bias=ln_bias_2 -> "
    "LnMean LnVariance LnOut QKVOut QKVBiasOut TransposeOut2 QKOut QKTVOut SoftmaxOut AttnDropoutMaskOut "
    "AttnDropoutOut SrcMaskOut FMHAOut OutLinearOut DropoutMaskOut Ln2Mean Ln2Variance "
    "BiasDropoutResidualOut CacheKVOut Y",
    onnx="MatMul, Softmax, LayerNormalization",
    torch="torch.nn.MultiheadAttention",
    ignore=["attn_dropout_fix_seed", "attn_dropout_seed", "dropout_fix_seed", "dropout_seed"],
)
def fused_attention(
    g: Builder,
    x: Value,
    ln_scale: Value | None,
    ln_bias: Value | None,
    qkv_weight: Value,
    qkv_bias: Value | None,
    src_mask: Value | None,
    out_linear_weight: Value,
    out_linear_bias: Value | None,
    ln_scale_2: Value | None,
    ln_bias_2: Value | None,
    *,
    num_heads: int = -1,
    transpose_qkv_wb: bool = False,
    pre_layer_norm: bool = False,
    epsilon: float = 1e-5,
    attn_dropout_rate: float = 0.5,
    is_test: bool = False,
    attn_dropout_implementation: DropoutMode = "upscale_in_train",
    dropout_rate: float = 0.5,
    dropout_implementation: DropoutMode = "downgrade_in_infer",
    ln_epsilon: float = 1e-5,
    add_residual: bool = True,
    ring_id: Literal[-1] = -1,
) -> tuple[Value | None, ...]:
    """Only the last result is given, and a cache is not supported."""
    heads = num_heads if transpose_qkv_wb else g.static_size(qkv_weight, 1)
    matrix = qkv_weight if transpose_qkv_wb else g.transpose(g.flatten(qkv_weight, 3), [1, 0])
    packed = _linear(g, _normed(g, x, ln_scale, ln_bias, epsilon) if pre_layer_norm else x, matrix, qkv_bias)
    packed = g.transpose(g.Reshape(packed, [0, 0, 3, heads, -1]), [2, 0, 3, 1, 4])
    q, k, v = (g.Gather(packed, index) for index in range(3))
    weights = _dropped(
        g, _weights(g, q, k, src_mask), attn_dropout_rate, attn_dropout_implementation, is_test
    )
    y = g.Reshape(g.transpose(weights @ v, [0, 2, 1, 3]), [0, 0, -1])
    y = _linear(g, y, out_linear_weight, out_linear_bias)
    y = _dropped(g, y, dropout_rate, dropout_implementation, is_test)
    y = x + y if add_residual else y
    return *[None] * 19, y if pre_layer_norm else _normed(g, y, ln_scale_2, ln_bias_2, ln_epsilon)


@op(
    "fused_feedforward",
    "fused_feedforward X=x Linear1Weight=linear1_weight Linear1Bias=linear1_bias "
    "Linear2Weight=linear2_weight Linear2Bias=linear2_bias Ln1Scale=ln1_scale Ln1Bias=ln1_bias "
    "Ln2Scale=ln2_scale Ln2Bias=ln2_bias dropout1_rate=dropout1_prob dropout2_rate=dropout2_prob -> Out",
    onnx="MatMul, LayerNormalization",
    torch="torch.nn.TransformerEncoderLayer",
    ignore=[f"dropout{n}_{what}" for n in (1, 2) for what in ("fix_seed", "seed", "seed_val")],
)
def fused_feedforward(
    g: Builder,
    x: Value,
    linear1_weight: Value,
    linear1_bias: Value | None,
    linear2_weight: Value,
    linear2_bias: Value | None,
    ln1_scale: Value | None,
    ln1_bias: Value | None,
    ln2_scale: Value | None,
    ln2_bias: Value | None,
    *,
    pre_layer_norm: bool = False,
    ln1_epsilon: float = 1e-5,
    ln2_epsilon: float = 1e-5,
    act_method: Literal["relu", "gelu"] = "gelu",
    dropout1_prob: float = 0.5,
    dropout2_prob: float = 0.5,
    dropout1_implementation: DropoutMode = "downgrade_in_infer",
    dropout2_implementation: DropoutMode = "downgrade_in_infer",
    is_test: bool = False,
    add_residual: bool = True,
    ring_id: Literal[-1] = -1,
) -> Value:
    y = _normed(g, x, ln1_scale, ln1_bias, ln1_epsilon) if pre_layer_norm else x
    y = _linear(g, y, linear1_weight, linear1_bias)
    y = g.Relu(y) if act_method == "relu" else activations.gelu(g, y)
    y = _dropped(g, y, dropout1_prob, dropout1_implementation, is_test)
    y = _dropped(
        g, _linear(g, y, linear2_weight, linear2_bias), dropout2_prob, dropout2_implementation, is_test
    )
    y = x + y if add_residual else y
    return y if pre_layer_norm else _normed(g, y, ln2_scale, ln2_bias, ln2_epsilon)


@op(
    "fused_gemm_epilogue",
    "fused_gemm_epilogue X=x Y=y Bias=bias -> Out",
    onnx="MatMul, Add",
    torch="torch.nn.functional.linear",
)
def fused_linear(
    g: Builder,
    x: Value,
    y: Value,
    bias: Value,
    *,
    trans_x: bool = False,
    trans_y: bool = False,
    activation: Literal["none", "relu", "gelu"] = "none",
) -> Value:
    """The gelu is cuBLAS's, which uses tanh."""
    total = products.matmul(g, x, y, transpose_x=trans_x, transpose_y=trans_y) + bias
    if activation == "gelu":
        return activations.gelu(g, total, approximate=True)
    return g.Relu(total) if activation == "relu" else total
