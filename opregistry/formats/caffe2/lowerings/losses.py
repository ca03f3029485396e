"""Losses and metrics."""

from __future__ import annotations

import math
from typing import Literal

from opregistry.errors import Error
from opregistry.formats.caffe2.framework import caffe2
from opregistry.formats.caffe2.lowerings.common import (
    counting,
    int32,
    int64,
    require_rank,
    require_same_shape,
    vector,
    with_slope,
)
from opregistry.graph import Builder, DType, Size, Value, checks, training
from opregistry.recipes import segments
from opregistry.recipes.quantization import straight_through

# Caffe2 takes the logarithm of no smaller probability.
_TINY = 1e-20


def _classes(g: Builder, x: Value, labels: Value) -> Value:
    """Labels for the classes along axis 1."""
    return checks.in_range(g, int64(g, labels), g.size(x, 1), "a label")


def _picked(g: Builder, x: Value, labels: Value) -> Value:
    """Along axis 1, which goes."""
    return g.squeeze(g.GatherElements(x, g.unsqueeze(_classes(g, x, labels), [1]), axis=1), [1])


def _floored(g: Builder, x: Value, least: float) -> Value:
    """The floor does not stop the gradient."""
    return straight_through(g, lambda x: g.Max(x, least), x)


def _weighted_mean(g: Builder, losses: Value, weights: Value | None, count: Size | None = None) -> Value:
    """The sum over `count`, or over the sum of the weights. It is 0 where that is."""
    if weights is None:
        total, divisor = g.sum(losses), g.cast(g.count(losses), losses.dtype)
    else:
        weights = training.stop_gradient(g, weights)
        total = g.sum(losses * weights)
        divisor = g.sum(weights) if count is None else g.cast(count, losses.dtype)
    is_zero = g.Equal(divisor, 0)
    return g.Where(is_zero, 0, total / g.Where(is_zero, 1, divisor))


@caffe2.op(
    "SoftmaxWithLoss",
    onnx="SoftmaxCrossEntropyLoss",
    torch="torch.nn.functional.cross_entropy",
    outputs=["softmax", "loss"],
    ignore=["only_loss"],
)
def softmax_with_loss(
    g: Builder,
    logits: Value,
    labels: Value | None,
    weight_tensor: Value | None,
    *,
    scale: float = 1.0,
    label_prob: bool = False,
    average_by_batch_size: bool = False,
    axis: int = 1,
    order: Literal["NCHW"] = "NCHW",
) -> list[Value]:
    """The loss is divided by the sum of the weights. No gradient flows back from the softmax."""
    x = g.flatten(logits, g.axis(logits, axis))
    softmax = g.reshape(g.Softmax(x, axis=1), g.Shape(logits))
    if labels is None:
        return [softmax]
    logs = g.LogSoftmax(x, axis=1)
    if label_prob:
        targets = g.reshape(training.stop_gradient(g, labels), g.Shape(x))
        holds = (targets >= 0) & (g.Abs(g.sum(targets, [1], keepdims=True) - 1) < 1e-4)
        targets = checks.require(g, targets, holds, "each row of labels must be probabilities that sum to 1")
        losses = -g.sum(_floored(g, logs, math.log(_TINY)) * targets, [1])
    else:
        losses = -_picked(g, logs, vector(g, labels))
    weights = None if weight_tensor is None else vector(g, weight_tensor)
    loss = _weighted_mean(g, losses, weights, g.size(x, 0) if average_by_batch_size else None)
    return [training.stop_gradient(g, softmax), loss if scale == 1 else loss * scale]


@caffe2.op(
    "SpatialSoftmaxWithLoss",
    onnx="SoftmaxCrossEntropyLoss",
    torch="torch.nn.functional.cross_entropy",
    outputs=["softmax", "loss"],
    ignore=["only_loss"],
)
def spatial_softmax_with_loss(
    g: Builder,
    logits: Value,
    labels: Value | None,
    weight_tensor: Value | None,
    *,
    scale: float = 1.0,
    order: Literal["NCHW"] = "NCHW",
) -> list[Value]:
    """Label -1 is ignored. As in Caffe2's CPU kernel, scale multiplies the gradient but not the loss."""
    require_rank(logits, 4)
    softmax = g.Softmax(logits, axis=1)
    if labels is None:
        return [softmax]
    require_rank(labels, 3)
    logs = _picked(g, g.LogSoftmax(logits, axis=1), g.Where(g.Equal(labels, -1), 0, labels))
    weights = g.cast(labels >= 0, logits.dtype)
    if weight_tensor is not None:
        weights = weights * g.reshape(weight_tensor, g.Shape(labels))
    loss = _weighted_mean(g, -_floored(g, logs, math.log(_TINY)), weights)
    scaled = loss if scale == 1 else with_slope(g, loss, lambda x: x, lambda x, y: scale)
    return [training.stop_gradient(g, softmax), scaled]


def _examples(g: Builder, x: Value) -> Value:
    """A vector is one example."""
    return g.flatten(x, int(x.rank > 1))


@caffe2.op("LabelCrossEntropy", onnx="NegativeLogLikelihoodLoss", torch="torch.nn.functional.nll_loss")
def label_cross_entropy(g: Builder, X: Value, label: Value) -> Value:
    """X holds probabilities, which are held to at least 1e-20."""
    return -g.Log(_floored(g, _picked(g, _examples(g, X), vector(g, label)), _TINY))


@caffe2.op("CrossEntropy", onnx="Log, Mul, ReduceSum", torch="torch.nn.functional.cross_entropy")
def cross_entropy(g: Builder, X: Value, label: Value) -> Value:
    """X holds probabilities, which are held to at least 1e-20."""
    targets = _examples(g, training.stop_gradient(g, label))
    targets = checks.require(g, targets, (targets >= 0) & (targets <= 1), "a label is no probability")
    return -g.sum(targets * g.Log(_floored(g, _examples(g, X), _TINY)), [1])


def _last_axis_mean(g: Builder, x: Value) -> Value:
    return g.mean(x, range(x.rank)[-1:])


@caffe2.op(
    "SigmoidCrossEntropyWithLogits",
    onnx="Softplus, ReduceMean",
    torch="torch.nn.functional.binary_cross_entropy_with_logits",
)
def sigmoid_cross_entropy(
    g: Builder, logits: Value, targets: Value, *, log_D_trick: bool = False, unjoined_lr_loss: bool = False
) -> Value:
    """The mean over the last axis."""
    require_same_shape(logits, targets)
    if log_D_trick and unjoined_lr_loss:
        raise Error("log_D_trick and unjoined_lr_loss exclude each other")
    t = training.stop_gradient(g, targets)
    if log_D_trick:
        return _last_axis_mean(g, (t * 2 - 1) * g.Softplus(-logits))
    partition = g.Softplus(logits)
    return _last_axis_mean(g, (partition * (1 - t) if unjoined_lr_loss else partition) - logits * t)


@caffe2.op(
    "WeightedSigmoidCrossEntropyWithLogits",
    onnx="Softplus, ReduceMean",
    torch="torch.nn.functional.binary_cross_entropy_with_logits",
)
def weighted_sigmoid_cross_entropy(g: Builder, logits: Value, targets: Value, weights: Value) -> Value:
    """The mean over the last axis, which the weights do not divide."""
    require_same_shape(logits, targets, weights)
    t, w = (training.stop_gradient(g, each) for each in (targets, weights))
    return _last_axis_mean(g, (g.Softplus(logits) - logits * t) * w)


@caffe2.op("MakeTwoClass", onnx="Sub, Concat", torch="torch.stack")
def make_two_class(g: Builder, X: Value) -> Value:
    return g.stack([1 - X, X], X.rank)


@caffe2.op("MarginRankingCriterion", onnx="Sub, Mul, Relu", torch="torch.nn.functional.margin_ranking_loss")
def margin_ranking_criterion(g: Builder, X1: Value, X2: Value, Y: Value, *, margin: float = 1.0) -> Value:
    """The margin defaults to 1, and nothing is averaged."""
    signs = g.reshape(g.cast(Y, X1.dtype), g.Shape(X1))
    return training.maximum(g, margin - signs * (X1 - g.reshape(X2, g.Shape(X1))), 0, ties="first")


@caffe2.op("CosineEmbeddingCriterion", onnx="Where", torch="torch.nn.functional.cosine_embedding_loss")
def cosine_embedding_criterion(g: Builder, S: Value, Y: Value, *, margin: float = 0.0) -> Value:
    """It takes the similarities, not the embeddings."""
    alike = g.reshape(g.Equal(Y, 1), g.Shape(S))
    return g.Where(alike, 1 - S, training.maximum(g, S - margin, 0, ties="first"))


@caffe2.op("BernoulliJSD", onnx="Log, Mul", torch="torch.special.entr")
def bernoulli_jsd(g: Builder, X: Value, T: Value) -> Value:
    """The Jensen-Shannon divergence between two probabilities, element by element."""

    def entropy(p: Value) -> Value:
        certain = (p < _TINY) | (1 - p < _TINY)
        safe = g.Where(certain, 0.5, p)
        return g.Where(certain, 0, -safe * g.Log(safe) - (1 - safe) * g.Log(1 - safe))

    t = g.reshape(training.stop_gradient(g, T), g.Shape(X))
    return entropy((X + t) / 2) - (entropy(X) + entropy(t)) / 2


@caffe2.op("PairWiseLoss", onnx="Softplus, ReduceSum", torch="torch.nn.functional.softplus")
def pair_wise_loss(g: Builder, X: Value, label: Value, lengths: Value | None) -> Value:
    """In each session, the mean logistic loss of the pairs whose labels differ."""
    x, labels = vector(g, X), vector(g, training.stop_gradient(g, label))
    counts = g.Shape(x) if lengths is None else segments.covering(g, lengths, g.size(x, 0))
    scores, present = segments.pack(g, x, counts)
    ranks, _ = segments.pack(g, labels, counts)
    ordered = g.unsqueeze(ranks, [2]) - g.unsqueeze(ranks, [1]) >= 2.0**-23
    pairs = g.cast(ordered & g.unsqueeze(present, [2]) & g.unsqueeze(present, [1]), X.dtype)
    losses = g.Softplus(g.unsqueeze(scores, [1]) - g.unsqueeze(scores, [2]))
    return g.sum(losses * pairs, [1, 2]) / g.Max(g.sum(pairs, [1, 2]), 1)


@caffe2.op("Accuracy", onnx="TopK, Equal", torch="torch.topk")
def accuracy(g: Builder, predictions: Value, labels: Value, *, top_k: int = 1) -> Value:
    """Of equal scores the first class ranks higher."""
    require_rank(predictions, 2)
    classes = g.unsqueeze(_classes(g, predictions, labels), [1])
    score = g.GatherElements(predictions, classes, axis=1)
    ahead = (predictions > score) | (
        g.Equal(predictions, score) & (counting(g, g.size(predictions, 1)) < classes)
    )
    hits = g.cast(g.sum(int64(g, ahead), [1]) < top_k, DType.FLOAT)
    return g.sum(hits) / g.cast(g.size(hits, 0), DType.FLOAT)


@caffe2.op(
    "MultiClassAccuracy", onnx="ArgMax, Equal", torch="torch.bincount", outputs=["accuracies", "amounts"]
)
def multi_class_accuracy(g: Builder, prediction: Value, labels: Value) -> list[Value]:
    require_rank(prediction, 2)
    classes, count = _classes(g, prediction, labels), g.size(prediction, 1)
    right = g.cast(g.Equal(g.ArgMax(prediction, axis=1, keepdims=0), classes), DType.FLOAT)
    amounts = segments.sizes(g, classes, count)
    return [
        segments.sums(g, right, classes, count) / g.cast(g.Max(amounts, 1), DType.FLOAT),
        int32(g, amounts),
    ]


@caffe2.op("Perplexity", onnx="Log, ReduceMean, Exp", torch="torch.exp")
def perplexity(g: Builder, probabilities: Value) -> Value:
    return g.Exp(-g.mean(g.Log(probabilities)))
