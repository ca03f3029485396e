"""Longformer's attention in MXNet 2. Tensors are (batch, steps, heads, features or window)."""

from __future__ import annotations

from opregistry.errors import Error
from opregistry.formats.mxnet.conventions import positions, require_rank
from opregistry.formats.mxnet.framework import mxnet
from opregistry.graph import Builder, DType, Value
from opregistry.io import limits

_ATTENTION = "torch.nn.attention.flex_attention"


def _neighbours(g: Builder, x: Value, dilation: Value, w: int, symmetric: bool) -> Value:
    """The step that each place of a window stands for, as (1, steps, heads, window)."""
    require_rank(x, 4)
    if w < 0:
        raise Error(f"w must not be negative, got {w}")
    offsets = list(limits.steps(-w, w * symmetric + 1))
    return g.unsqueeze(positions(g, x, 1), [0]) + g.unsqueeze(g.cast(dilation, DType.INT64), [1]) * offsets


def _windows(g: Builder, x: Value, dilation: Value, w: int, symmetric: bool) -> Value:
    """As (batch, steps, heads, window, features), with zeros outside the sequence."""
    steps = g.squeeze(_neighbours(g, x, dilation, w, symmetric), [0])
    batch, count, heads, features = g.sizes(x)
    rows = g.Where((steps >= 0) & (steps < count), steps * heads + positions(g, x, 2), -1)
    flat = g.Pad(g.reshape(x, [batch, count * heads, features]), [0, 0, 0, 0, 1, 0])
    return g.Gather(flat, rows, axis=1)


@mxnet.op("_contrib_sldwin_atten_score", onnx="Gather, MatMul", torch=_ATTENTION)
def scores(g: Builder, query: Value, key: Value, dilation: Value, *, w: int, symmetric: bool) -> Value:
    """The window reaches w places back, and if symmetric as many ahead. Scores are not scaled."""
    return g.squeeze(_windows(g, key, dilation, w, symmetric) @ g.unsqueeze(query, [4]), [4])


@mxnet.op("_contrib_sldwin_atten_context", onnx="Gather, MatMul", torch=_ATTENTION)
def context(g: Builder, score: Value, value: Value, dilation: Value, *, w: int, symmetric: bool) -> Value:
    return g.squeeze(g.unsqueeze(score, [3]) @ _windows(g, value, dilation, w, symmetric), [3])


@mxnet.op("_contrib_sldwin_atten_mask_like", onnx="Range, Less", torch=_ATTENTION)
def mask(g: Builder, score: Value, dilation: Value, valid_length: Value, *, w: int, symmetric: bool) -> Value:
    """1 where a step and its neighbour both lie within the sequence's length."""
    steps = _neighbours(g, score, dilation, w, symmetric)
    lengths = g.along(g.cast(valid_length, DType.INT64), 0, 4)
    return g.cast((steps >= 0) & (steps < lengths) & (positions(g, score, 1) < lengths), DType.FLOAT)
