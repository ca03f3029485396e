"""TensorRT's plugins for BERT and DeBERTa. BERT's tensors are [tokens, batch, width, 1, 1]."""

from __future__ import annotations

import math
from typing import Literal

import numpy as np

from opregistry.formats.onnx.lowerings.aten import activations
from opregistry.formats.onnx.lowerings.tensorrt import PLUGINS
from opregistry.graph import Builder, DType, Value, checks
from opregistry.recipes import linalg, ranking
from opregistry.recipes.expectations import expect, expect_shape

# float32 and float16. The int8 forms read scales that only a TensorRT network holds.
FloatType = Literal[0, 1]


def _rows(g: Builder, x: Value) -> Value:
    """[tokens, batch, width], or [tokens, width] where sequences are laid end to end."""
    return g.squeeze(x, [-2, -1]) if x.rank > 3 else x


def _shaped_like(g: Builder, rows: Value, x: Value) -> Value:
    return g.unsqueeze(rows, range(rows.rank, x.rank))


def _table(g: Builder, weights: np.ndarray, width: int, dtype: DType) -> Value:
    expect(width > 0 and weights.size % width == 0, f"{weights.size} weights do not fill rows of {width}")
    return g.const(weights.reshape(-1, width), dtype)


def _biased(g: Builder, x: Value, bias: np.ndarray | None) -> Value:
    """The bias repeats along the elements, whatever their shape."""
    if bias is None or not bias.size:
        return x
    return g.reshape(g.reshape(x, [-1, bias.size]) + g.const(bias.ravel(), x.dtype), g.sizes(x))


def _normalised(g: Builder, x: Value, gamma: np.ndarray, beta: np.ndarray) -> Value:
    expect(gamma.size == beta.size, "gamma and beta must have one length")
    scale, shift = (g.const(each.ravel(), x.dtype) for each in (gamma, beta))
    return g.LayerNormalization(x, scale, shift, axis=-1, epsilon=0.0)


@PLUGINS.op(
    "CustomEmbLayerNormPluginDynamic",
    "embLayerNormPlugin",
    onnx="Gather, LayerNormalization",
    torch="torch.nn.Embedding, torch.nn.LayerNorm",
    outputs=["embedded", "lengths"],
)
def embedding_layer_norm(
    g: Builder,
    input_ids: Value,
    segment_ids: Value,
    input_mask: Value,
    *,
    bert_embeddings_layernorm_beta: np.ndarray,
    bert_embeddings_layernorm_gamma: np.ndarray,
    bert_embeddings_word_embeddings: np.ndarray,
    bert_embeddings_token_type_embeddings: np.ndarray,
    bert_embeddings_position_embeddings: np.ndarray,
    output_fp16: bool = False,
    full_mask: bool = False,
    mha_type_id: Literal[0, 1, 2] = 0,
    plugin_version: Literal["1", "6"] = "1",
) -> list[Value]:
    """The inputs are [tokens, batch], and the norm has no epsilon. The second output is the number of tokens
    before each mask's first 0. Where the plugin may pack the whole mask instead, no 1 may follow a 0."""
    for name, x in (("input_ids", input_ids), ("segment_ids", segment_ids), ("input_mask", input_mask)):
        expect_shape(name, x, *input_ids.shape[:1], None)
    gamma, beta = bert_embeddings_layernorm_gamma, bert_embeddings_layernorm_beta

    def embedded(weights: np.ndarray, ids: Value) -> Value:
        table = _table(g, weights, beta.size, DType.FLOAT)
        return g.Gather(table, checks.in_range(g, ids, g.size(table, 0), "an id"))

    total = (
        embedded(bert_embeddings_word_embeddings, input_ids)
        + embedded(bert_embeddings_token_type_embeddings, segment_ids)
        + embedded(
            bert_embeddings_position_embeddings, g.along(ranking.positions(g, g.size(input_ids, 0)), 0, 2)
        )
    )
    is_masked = g.Equal(input_mask, 0)
    is_past_the_end = g.CumSum(g.cast(is_masked, DType.INT32), g.const(0)) > 0
    lengths = g.unsqueeze(g.cast(ranking.count_true(g, ~is_past_the_end, 0), DType.INT32), [1])
    if full_mask or mha_type_id:
        lengths = checks.require(g, lengths, is_masked | ~is_past_the_end, "a mask has a 1 after a 0")
    y = g.unsqueeze(_normalised(g, total, gamma, beta), [3, 4])
    return [g.cast(y, DType.FLOAT16 if output_fp16 else DType.FLOAT), lengths]


@PLUGINS.op(
    "CustomSkipLayerNormPluginDynamic",
    "skipLayerNormPlugin",
    onnx="Add, LayerNormalization",
    torch="torch.nn.LayerNorm",
)
def skip_layer_norm(
    g: Builder,
    input_: Value,
    skip: Value,
    *,
    beta: np.ndarray,
    gamma: np.ndarray,
    ld: int | None = None,
    bias: np.ndarray | None = None,
    type_id: FloatType = 0,
    plugin_version: Literal["1", "2", "5", "6"] = "1",
) -> Value:
    """Normalises input + skip + bias, with no epsilon."""
    expect(ld in (None, gamma.size), "ld must be the length of gamma")
    expect(bias is None or bias.size in (0, gamma.size), "bias and gamma must have one length")
    rows = _rows(g, input_)
    expect_shape("the input", rows, *rows.shape[:-1], gamma.size)
    expect_shape("skip", skip, *input_.shape)
    total = _biased(g, g.widened(input_) + g.widened(skip), bias)
    y = _normalised(g, g.reshape(total, [-1, gamma.size]), gamma, beta)
    return g.cast(g.reshape(y, g.sizes(input_)), input_.dtype)


@PLUGINS.op("CustomGeluPluginDynamic", "geluPlugin", onnx="Tanh, Mul", torch="torch.nn.GELU")
def gelu(g: Builder, input_: Value, *, bias: np.ndarray | None = None, type_id: FloatType = 0) -> Value:
    """It is the tanh approximation, after the bias."""
    return activations.gelu(g, _biased(g, input_, bias), approximate="tanh")


@PLUGINS.op("CustomFCPluginDynamic", "fcPlugin", onnx="MatMul", torch="torch.nn.Linear")
def fully_connected(
    g: Builder, input_: Value, *, out_dims: int, W: np.ndarray, type_id: FloatType = 0
) -> Value:
    """W is [inputs, out_dims], the transpose of a Linear layer's weight. There is no bias."""
    return _shaped_like(g, _rows(g, input_) @ _table(g, W, out_dims, input_.dtype), input_)


@PLUGINS.op(
    "CustomQKVToContextPluginDynamic",
    "bertQKVToContextPlugin",
    onnx="MatMul, Softmax",
    torch="torch.nn.functional.scaled_dot_product_attention",
    ignore=["dq_probs"],
)
def attention(
    g: Builder,
    qkv: Value,
    lengths: Value | None,
    *,
    hidden_size: int,
    num_heads: int,
    has_mask: bool,
    type_id: FloatType = 0,
    plugin_version: Literal["1", "4"] = "1",
) -> Value:
    """Each head's query, key and value lie side by side. The mask is the length of each sequence."""
    expect(num_heads > 0 and hidden_size % num_heads == 0, "num_heads must divide hidden_size")
    expect(has_mask == (lengths is not None), "has_mask must say whether there is a second input")
    rows, depth = g.widened(_rows(g, qkv)), hidden_size // num_heads
    expect_shape("the input", rows, None, None, 3 * hidden_size)
    tokens, batch, _ = g.sizes(rows)
    parts = g.transpose(g.reshape(rows, [tokens, batch, num_heads, 3, depth]), [3, 1, 2, 0, 4])
    query, key, value = (g.Gather(parts, index) for index in range(3))
    logits = query @ linalg.transposed(g, key) / math.sqrt(depth)
    if lengths is None:
        weights = g.Softmax(logits, axis=-1)
    else:
        seen = ranking.positions(g, tokens) < g.reshape(g.cast(lengths, DType.INT64), [batch, 1, 1, 1])
        weights = g.Where(seen, g.Softmax(g.Where(seen, logits, -math.inf), axis=-1), 0)
    context = g.reshape(g.transpose(weights @ value, [2, 0, 1, 3]), [tokens, batch, hidden_size])
    return _shaped_like(g, g.cast(context, qkv.dtype), qkv)


@PLUGINS.op(
    "DisentangledAttention_TRT", "disentangledAttentionPlugin", onnx="GatherElements", torch="torch.gather"
)
def disentangled_attention(
    g: Builder, content: Value, to_position: Value, from_position: Value, *, span: int, factor: float
) -> Value:
    """DeBERTa v2's sum of three kinds of logits. Distances past span / 2 fall in logarithmic buckets, which
    reach to the input's length, where the model's reach to its longest input."""
    expect(span >= 4, "span must be at least 4")
    expect_shape("content", content, None, None, None)
    for x in (to_position, from_position):
        expect_shape("the logits of positions", x, *content.shape[:2], 2 * span)
    tokens, middle = g.size(content, 1), span // 2
    places = g.cast(ranking.positions(g, tokens), DType.DOUBLE)
    distance = g.unsqueeze(places, [1]) - places
    growth = g.Log(g.Abs(distance) / middle) / g.Log(g.cast(tokens - 1, DType.DOUBLE) / middle)
    far = g.Sign(distance) * (g.Ceil(growth * ((middle - 1) * (1 - 1e-7))) + middle)
    buckets = g.cast(g.Where(g.Abs(distance) > middle, far, distance), DType.INT64)
    index = g.Expand(g.Min(g.Max(buckets + span, 0), 2 * span - 1), g.Shape(content))
    backwards = g.GatherElements(from_position, linalg.transposed(g, index), axis=2)
    return (content + g.GatherElements(to_position, index, axis=2) + linalg.transposed(g, backwards)) * factor
