"""Losses."""

from __future__ import annotations

from typing import Literal

from opregistry.formats.paddle.common import count_as, in_range, positions
from opregistry.formats.paddle.framework import op
from opregistry.formats.paddle.releases import Behaviour
from opregistry.graph import Builder, DType, Value, training
from opregistry.recipes import segments

F = "torch.nn.functional."
Reduction = Literal["none", "mean", "sum"]


def _fixed(g: Builder, label: Value) -> Value:
    return training.stop_gradient(g, label)


@op("", "kldiv_loss Target=label", onnx="Log, Mul, Where", torch=F + "kl_div")
def kldiv_loss(
    g: Builder,
    x: Value,
    label: Value,
    *,
    reduction: Literal["none", "mean", "sum", "batchmean"] = "mean",
    log_target: bool = False,
) -> Value:
    """A target that is not positive costs nothing."""
    loss: Value = g.apply("paddle::kldiv_loss", x, label, reduction=reduction, log_target=log_target)
    return loss


@op("bce_loss", "bce_loss", onnx="Log, Max, Mul", torch=F + "binary_cross_entropy")
def bce_loss(g: Builder, input: Value, label: Value) -> Value:
    """Each logarithm is cut off at -100, so a confident wrong input costs 100."""

    def forward(x: Value, label: Value) -> list[Value]:
        return [(label - 1) * g.Max(g.Log(1 - x), -100) - label * g.Max(g.Log(x), -100)]

    def backward(x: Value, label: Value, loss: Value, dy: Value) -> list[Value | None]:
        return [dy * (x - label) / g.Max((1 - x) * x, 1e-12), None]

    return training.custom_gradient(g, [input, label], forward, backward)[0]


def _of_label(g: Builder, scores: Value, label: Value, axis: int, ignore_index: int) -> tuple[Value, Value]:
    """The score of each label, and whether the label counts. Both keep the axis."""
    label = g.cast(label if label.rank == scores.rank else g.unsqueeze(label, [axis]), DType.INT64)
    counts = ~g.Equal(label, ignore_index)
    label = in_range(g, g.Where(counts, label, 0), g.size(scores, axis), "a label")
    return g.GatherElements(scores, label, axis=axis), counts


@op("", "cross_entropy", onnx="GatherElements, Log", torch=F + "nll_loss")
def cross_entropy(
    g: Builder, x: Value, label: Value, *, soft_label: bool = False, ignore_index: int = -100
) -> Value:
    """x holds probabilities. An infinite logarithm counts as 1e20. The result has the labels' rank."""
    loss = _entropy(g, x, label, -1, soft_label, ignore_index)
    return g.squeeze(loss, [-1]) if label.rank < x.rank else loss


def _entropy(g: Builder, x: Value, label: Value, axis: int, soft_label: bool, ignore_index: int) -> Value:
    if soft_label:
        return -g.sum(_fixed(g, label) * g.Max(g.Log(x), -1e20), [axis], keepdims=True)
    picked, counts = _of_label(g, x, label, axis, ignore_index)
    return -g.Max(g.Log(g.Where(counts, picked, 1)), -1e20)


@op("", "cross_entropy2", onnx="GatherElements, Log", torch=F + "nll_loss")
def cross_entropy2(g: Builder, x: Value, label: Value, *, ignore_index: int = -100) -> Value:
    """x holds probabilities."""
    return cross_entropy(g, x, label, ignore_index=ignore_index)


@op(
    "cross_entropy_with_softmax",
    "softmax_with_cross_entropy",
    onnx="LogSoftmax, GatherElements",
    torch=F + "cross_entropy",
    ignore=["numeric_stable_mode"],
)
def cross_entropy_with_softmax(
    g: Builder,
    input: Value,
    label: Value,
    *,
    soft_label: bool = False,
    use_softmax: bool = True,
    ignore_index: int = -100,
    axis: int = -1,
    behaviour: Behaviour,
) -> tuple[Value, Value]:
    """A logit counts as no more than 64 below the largest. Only the loss has a gradient, and in
    Paddle 1.8 an ignored label has one too."""
    axis = g.axis(input, axis)
    if not use_softmax:
        return _fixed(g, input), _entropy(g, input, label, axis, soft_label, ignore_index)

    def forward(x: Value, label: Value) -> list[Value]:
        probabilities = g.Softmax(g.Max(x - g.max(x, [axis], keepdims=True), -64), axis=axis)
        return [probabilities, _entropy(g, probabilities, label, axis, soft_label, ignore_index)]

    def backward(
        x: Value, label: Value, probabilities: Value, loss: Value, _: Value, dy: Value
    ) -> list[Value | None]:
        if soft_label:
            return [dy * (probabilities - label), None]
        ids = g.cast(label if label.rank == x.rank else g.unsqueeze(label, [axis]), DType.INT64)
        target = g.cast(g.Equal(ids, positions(g, x, axis)), x.dtype)
        gradient = dy * (probabilities - target)
        if behaviour.ignored_label_has_gradient:
            return [gradient, None]
        return [g.Where(g.Equal(ids, ignore_index), 0, gradient), None]

    probabilities, loss = training.custom_gradient(g, [input, label], forward, backward)
    return probabilities, loss


@op("nll_loss", "nll_loss", onnx="GatherElements", torch=F + "nll_loss")
def nll_loss(
    g: Builder,
    input: Value,
    label: Value,
    weight: Value | None,
    *,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
) -> tuple[Value, Value]:
    """With every label ignored, the mean is 0."""
    picked, counts = (g.squeeze(each, [1]) for each in _of_label(g, input, label, 1, ignore_index))
    shares = g.cast(counts, input.dtype)
    if weight is not None:
        shares = shares * g.Gather(_fixed(g, weight), g.Where(counts, label, 0))
    losses, total = -g.Where(counts, picked, 0) * shares, g.sum(shares)
    if reduction == "none":
        return losses, g.const(0, input.dtype)
    return g.sum(losses) if reduction == "sum" else g.sum(losses) / g.Where(
        g.Equal(total, 0), 1, total
    ), total


@op(
    "sigmoid_cross_entropy_with_logits",
    "sigmoid_cross_entropy_with_logits",
    onnx="Softplus",
    torch=F + "binary_cross_entropy_with_logits",
)
def sigmoid_cross_entropy(
    g: Builder,
    x: Value,
    label: Value,
    pos_weight: Value | None,
    *,
    normalize: bool = False,
    ignore_index: int = -100,
    behaviour: Behaviour,
) -> Value:
    """normalize divides by the number of labels that are not ignored. pos_weight multiplies the logarithm
    whatever the label: log(1 + exp(-x)) in Paddle 3, and log(1 + exp(-|x|)) before."""
    label = _fixed(g, label)
    counts = g.cast(~g.Equal(g.cast(label, DType.INT64), ignore_index), x.dtype)
    losses = (1 - label) * x + g.Softplus(-x)
    if pos_weight is not None:
        is_signed = behaviour.pos_weight_applies_to_signed_logit
        losses = losses + (_fixed(g, pos_weight) - 1) * g.Softplus(-x if is_signed else -g.Abs(x))
        if not is_signed and g.differentiable:  # its gradient is pos_weight * sigmoid(x) - label
            losses = losses + (_fixed(g, pos_weight) - 1) * (g.Relu(x) - _fixed(g, g.Relu(x)))
    losses = losses * counts
    return losses / g.Max(g.sum(counts), 1e-5) if normalize else losses


@op("log_loss", "log_loss Labels=label", onnx="Log", torch=F + "binary_cross_entropy")
def log_loss(g: Builder, input: Value, label: Value, *, epsilon: float = 1e-4) -> Value:
    label = _fixed(g, label)
    return -label * g.Log(input + epsilon) - (1 - label) * g.Log(1 - input + epsilon)


def _huber(g: Builder, residual: Value, delta: float) -> Value:
    size = g.Abs(residual)
    return g.Where(size <= delta, 0.5 * residual * residual, delta * (size - 0.5 * delta))


@op("huber_loss", "huber_loss Y=label", onnx="Abs, Where", torch=F + "huber_loss")
def huber_loss(g: Builder, input: Value, label: Value, *, delta: float) -> tuple[Value, Value]:
    return _huber(g, label - input, delta), label - input


@op("", "smooth_l1_loss", onnx="Abs, Where, ReduceSum", torch=F + "smooth_l1_loss")
def smooth_l1_loss(
    g: Builder,
    x: Value,
    y: Value,
    inside_weight: Value | None,
    outside_weight: Value | None,
    *,
    sigma: float = 1.0,
) -> tuple[Value, Value]:
    """The corner lies at 1 / sigma ** 2, and each sample's losses are summed."""
    if inside_weight is None or outside_weight is None:
        inside_weight = outside_weight = g.const(1, x.dtype)
    residual = (x - y) * _fixed(g, inside_weight)
    losses = _huber(g, residual, 1 / sigma**2) * sigma**2 * _fixed(g, outside_weight)
    return residual, g.sum(g.flatten(losses), [1], keepdims=True)


@op("hinge_loss", "hinge_loss", onnx="Relu", torch=F + "relu")
def hinge_loss(g: Builder, logits: Value, labels: Value) -> Value:
    """The labels are 0 and 1."""
    return g.Relu(1 - logits * (2 * _fixed(g, labels) - 1))


@op("", "modified_huber_loss", onnx="Relu, Where", torch="torch.where")
def modified_huber_loss(g: Builder, x: Value, y: Value) -> tuple[Value, Value]:
    margin = x * (2 * _fixed(g, y) - 1)
    return margin, g.Where(margin < -1, -4 * margin, g.Relu(1 - margin) ** 2)


@op("", "rank_loss", onnx="Softplus", torch=F + "binary_cross_entropy_with_logits")
def rank_loss(g: Builder, label: Value, left: Value, right: Value) -> Value:
    """Each operand may be a vector or a column. The result has the label's shape."""
    left, right = (x if x.rank == label.rank else g.reshape(x, g.Shape(label)) for x in (left, right))
    return g.Softplus(left - right) - _fixed(g, label) * (left - right)


@op("", "margin_rank_loss", onnx="Relu", torch=F + "margin_ranking_loss")
def margin_rank_loss(
    g: Builder, x1: Value, x2: Value, label: Value, *, margin: float = 0.0
) -> tuple[Value, Value]:
    loss = g.Relu(margin - _fixed(g, label) * (x1 - x2))
    return g.cast(loss > 0, loss.dtype), loss


@op("", "bpr_loss", onnx="Softplus, ReduceSum", torch=F + "logsigmoid")
def bpr_loss(g: Builder, x: Value, label: Value) -> Value:
    """The mean over the wrong classes."""
    right = g.GatherElements(x, in_range(g, label, g.size(x, -1), "a label"), axis=-1)
    losses = g.Where(g.Equal(label, positions(g, x, -1)), 0, g.Softplus(x - right))
    return g.sum(losses, [-1], keepdims=True) / (count_as(g, x, [-1]) - 1)


@op("", "squared_l2_distance", onnx="Sub, ReduceSum", torch=F + "mse_loss")
def squared_l2_distance(g: Builder, x: Value, y: Value) -> tuple[Value, Value]:
    residual = g.flatten(x) - g.flatten(y)
    return residual, g.sum(residual * residual, [1], keepdims=True)


@op("identity_loss", "identity_loss", onnx="ReduceSum, ReduceMean", torch="torch.sum, torch.mean")
def identity_loss(g: Builder, x: Value, *, reduction: Literal[0, 1, 2] = 1) -> Value:
    """0 is the sum, 1 the mean and 2 no reduction."""
    return x if reduction == 2 else g.mean(x) if reduction else g.sum(x)


@op("label_smooth", "label_smooth", onnx="Mul, Add", torch=F + "cross_entropy(label_smoothing=)")
def label_smooth(g: Builder, label: Value, prior_dist: Value | None, *, epsilon: float = 0.0) -> Value:
    prior = 1 / count_as(g, label, [-1]) if prior_dist is None else g.reshape(_fixed(g, prior_dist), [-1])
    return (1 - epsilon) * label + epsilon * prior


@op(
    "margin_cross_entropy",
    "margin_cross_entropy",
    onnx="Acos, Cos, Softmax",
    torch=F + "cross_entropy",
    ignore=["ring_id", "return_softmax"],
)
def margin_cross_entropy(
    g: Builder,
    logits: Value,
    label: Value,
    *,
    margin1: float = 1.0,
    margin2: float = 0.5,
    margin3: float = 0.0,
    scale: float = 64.0,
    rank: Literal[0] = 0,
    nranks: Literal[1] = 1,
) -> tuple[Value, Value]:
    """The right class's cosine becomes cos(margin1 * angle + margin2) - margin3."""
    ids = in_range(g, g.cast(g.reshape(label, [-1, 1]), DType.INT64), g.size(logits, 1), "a label")
    right = g.GatherElements(logits, ids, axis=1)
    if (margin1, margin2) != (1, 0):
        right = g.Cos(margin1 * g.Acos(right) + margin2)
    scores = g.LogSoftmax(g.ScatterElements(logits, ids, right - margin3, axis=1) * scale, axis=1)
    return _fixed(g, g.Exp(scores)), -g.GatherElements(scores, ids, axis=1)


@op("", "mean_iou", onnx="ScatterElements", torch="torch.bincount")
def mean_iou(
    g: Builder, predictions: Value, labels: Value, *, num_classes: int
) -> tuple[Value, Value, Value]:
    """The mean is over the classes that occur."""
    guessed, true = (g.cast(g.reshape(each, [-1]), DType.INT64) for each in (predictions, labels))
    guessed, true = (in_range(g, each, num_classes, "a class") for each in (guessed, true))
    right = segments.sums(g, g.cast(g.Equal(guessed, true), DType.INT64), true, num_classes)
    wrong = segments.sizes(g, g.concat([guessed, true], 0), num_classes) - 2 * right
    union = g.cast(right + wrong, DType.FLOAT)
    mean = g.sum(g.cast(right, DType.FLOAT) / g.Max(union, 1)) / g.sum(g.Min(union, 1))
    return mean, g.cast(wrong, DType.INT32), g.cast(right, DType.INT32)
