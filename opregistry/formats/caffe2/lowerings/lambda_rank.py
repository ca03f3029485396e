"""The listwise ranking loss."""

from __future__ import annotations

import math

from opregistry.formats.caffe2.framework import caffe2
from opregistry.formats.caffe2.lowerings.common import counting, require_rank, vector
from opregistry.graph import Builder, Value, training
from opregistry.recipes import ranking, segments


def _differences(g: Builder, x: Value) -> Value:
    """Entry [session, i, j] is x[session, i] - x[session, j]."""
    return g.unsqueeze(x, [2]) - g.unsqueeze(x, [1])


def _discounts(g: Builder, scores: Value, present: Value) -> Value:
    """1 / log2(2 + rank). Of two equal scores the earlier ranks first."""
    own, other = g.unsqueeze(scores, [2]), g.unsqueeze(scores, [1])
    places = counting(g, g.size(scores, 1))
    ahead = (other > own) | (g.Equal(other, own) & (places < g.unsqueeze(places, [1])))
    ranks = g.cast(ranking.count_true(g, ahead & g.unsqueeze(present, [1])), scores.dtype)
    return g.Where(present, math.log(2) / g.Log(ranks + 2), 0)


@caffe2.op(
    "LambdaRankNdcg", onnx="Softplus, ReduceSum", torch="torch.nn.functional.softplus", outputs=["loss", "dy"]
)
def lambda_rank_ndcg(
    g: Builder,
    y: Value,
    r: Value,
    session_lengths: Value,
    *,
    use_ndcg_as_loss: bool = False,
    use_idcg_normalization: bool = True,
    use_exp_gain: bool = True,
) -> list[Value]:
    """A loss for each session, and the gradient of y. use_exp_gain=0 acts only with use_ndcg_as_loss."""
    require_rank(y, 1)

    def forward(y: Value, r: Value, lengths: Value) -> list[Value]:
        (scores, present), (ratings, _) = segments.pack(g, y, lengths), segments.pack(g, r, lengths)
        # A session with no ratings counts for nothing.
        present = present & (g.sum(g.Abs(ratings), [1], keepdims=True) >= 1e-6)
        gains = ratings if use_ndcg_as_loss and not use_exp_gain else g.Exp(ratings * math.log(2))
        discounts = _discounts(g, scores, present)
        ideal = g.sum(gains * _discounts(g, ratings, present), [1])

        paired = g.unsqueeze(present, [2]) & g.unsqueeze(present, [1])
        weights = g.Where(paired, g.Abs(_differences(g, discounts) * _differences(g, gains)), 0)
        signs = g.Sign(_differences(g, ratings))
        errors = -signs * _differences(g, scores)
        slopes = -g.sum(weights * signs * g.Sigmoid(errors), [2])
        if use_ndcg_as_loss:
            losses = ideal - g.sum(gains * discounts, [1])
        else:
            losses = g.sum(weights * g.Softplus(errors), [1, 2])
        if use_idcg_normalization:
            ideal = g.Max(ideal, 1e-5)
            losses, slopes = losses / ideal, slopes / g.unsqueeze(ideal, [1])
        return [losses, segments.unpack(g, slopes, lengths)]

    def backward(*values: Value) -> list[Value | None]:
        _, _, lengths, _, slopes, upstream, _ = values
        return [slopes * g.Gather(upstream, segments.ids(g, lengths)), None, None]

    sessions = segments.covering(g, vector(g, session_lengths), g.size(y, 0))
    return training.custom_gradient(g, [y, vector(g, r), sessions], forward, backward)
