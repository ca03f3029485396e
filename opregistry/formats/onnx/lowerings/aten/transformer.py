"""The fused layers that nn.MultiheadAttention and nn.TransformerEncoderLayer call when they infer."""

from __future__ import annotations

import math
from typing import Literal

from opregistry.errors import Error
from opregistry.formats.onnx.lowerings.aten import activations, norms
from opregistry.formats.onnx.lowerings.aten.declare import aten
from opregistry.formats.onnx.lowerings.aten.linear import linear
from opregistry.graph import Builder, DType, Value
from opregistry.recipes import linalg

MaskType = Literal[0, 1, 2] | None


@aten(
    "_native_multi_head_attention",
    "query key value embed_dim num_head qkv_weight qkv_bias proj_weight proj_bias "
    "mask need_weights average_attn_weights mask_type",
    onnx="MatMul, Softmax",
)
def multi_head_attention(
    g: Builder,
    query: Value,
    key: Value,
    value: Value,
    qkv_weight: Value,
    qkv_bias: Value,
    proj_weight: Value,
    proj_bias: Value,
    mask: Value | None,
    *,
    embed_dim: int,
    num_head: int,
    need_weights: bool = True,
    average_attn_weights: bool = True,
    mask_type: MaskType = None,
) -> list[Value]:
    """The batch comes first. A mask hides what is not 0 in it. Type 1 has a row of keys for each sequence."""
    if num_head < 1 or embed_dim % num_head:
        raise Error(f"{num_head} heads do not divide embed_dim {embed_dim}")
    depth = embed_dim // num_head
    parts = zip((query, key, value), g.split(qkv_weight, 3, 0), g.split(qkv_bias, 3, 0), strict=True)
    q, k, v = (
        g.move_axis(g.reshape(linear(g, x, weight, bias), [*g.sizes(x)[:-1], num_head, depth]), -2, -3)
        for x, weight, bias in parts
    )
    logits = q @ linalg.transposed(g, k) / math.sqrt(depth)
    if mask is not None:
        hidden = g.unsqueeze(mask, [1, 2]) if mask.rank == 2 and mask_type != 0 else mask
        logits = g.Where(g.cast(hidden, DType.BOOL), -math.inf, logits)
    weights = g.Softmax(logits, axis=-1)
    y = linear(g, g.reshape(g.move_axis(weights @ v, -3, -2), g.Shape(query)), proj_weight, proj_bias)
    return [y, g.mean(weights, [-3]) if average_attn_weights else weights] if need_weights else [y]


@aten(
    "_transformer_encoder_layer_fwd",
    "src embed_dim num_heads qkv_weight qkv_bias proj_weight proj_bias use_gelu norm_first eps norm_weight_1 "
    "norm_bias_1 norm_weight_2 norm_bias_2 ffn_weight_1 ffn_bias_1 ffn_weight_2 ffn_bias_2 mask mask_type",
    onnx="MatMul, Softmax, LayerNormalization",
)
def encoder_layer(
    g: Builder,
    src: Value,
    qkv_weight: Value,
    qkv_bias: Value,
    proj_weight: Value,
    proj_bias: Value,
    norm_weight_1: Value,
    norm_bias_1: Value,
    norm_weight_2: Value,
    norm_bias_2: Value,
    ffn_weight_1: Value,
    ffn_bias_1: Value,
    ffn_weight_2: Value,
    ffn_bias_2: Value,
    mask: Value | None,
    *,
    embed_dim: int,
    num_heads: int,
    use_gelu: bool,
    norm_first: bool,
    eps: float,
    mask_type: MaskType = None,
) -> Value:
    def attend(x: Value) -> Value:
        weights = qkv_weight, qkv_bias, proj_weight, proj_bias
        return multi_head_attention(
            g, x, x, x, *weights, mask, embed_dim=embed_dim, num_head=num_heads, mask_type=mask_type
        )[0]

    def feed_forward(x: Value) -> Value:
        wide = linear(g, x, ffn_weight_1, ffn_bias_1)
        return linear(g, activations.gelu(g, wide) if use_gelu else g.Relu(wide), ffn_weight_2, ffn_bias_2)

    x = src
    for block, weight, bias in (
        (attend, norm_weight_1, norm_bias_1),
        (feed_forward, norm_weight_2, norm_bias_2),
    ):
        normed = norms.layer_norm(
            g, x if norm_first else x + block(x), weight, bias, normalized_shape=(embed_dim,), eps=eps
        )
        x = x + block(normed) if norm_first else normed
    return x
