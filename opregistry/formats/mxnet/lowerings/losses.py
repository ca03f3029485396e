"""Loss heads. They give predictions, and their gradient is that of a loss, whatever flows back into them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

from opregistry.errors import UnsupportedError
from opregistry.formats.mxnet.conventions import at_least_1d, raveled
from opregistry.formats.mxnet.framework import mxnet
from opregistry.formats.mxnet.lowerings.activations import softmax_of_rest
from opregistry.formats.mxnet.lowerings.indexing import is_index, pick
from opregistry.graph import Builder, DType, Value, training

Normalization = Literal["null", "batch", "valid"]


def trains_by_itself(g: Builder) -> bool:
    """In a direct call, and in a module that keeps its losses."""
    return g.differentiable and (g.target.losses or g.output_count is None)


def _head(
    g: Builder,
    data: Value,
    label: Value | None,
    predict: Callable[[Value], Value],
    gradient: Callable[[Value, Value], Value],
) -> Value:
    """`gradient` takes the prediction and the label."""
    if label is None or not trains_by_itself(g):
        return predict(data)
    return training.custom_gradient(
        g,
        [data, g.cast(label, data.dtype)],
        lambda x, label: [predict(x)],
        lambda x, label, y, dy: [g.reshape(gradient(y, label), g.Shape(x)), None],
    )[0]


@mxnet.op("SoftmaxOutput", onnx="Softmax", torch="torch.softmax, torch.nn.functional.cross_entropy")
def softmax_output(
    g: Builder,
    data: Value,
    label: Value | None,
    *,
    grad_scale: float = 1.0,
    ignore_label: float = -1.0,
    multi_output: bool = False,
    use_ignore: bool = False,
    preserve_shape: bool = False,
    normalization: Normalization = "null",
    out_grad: bool = False,
    smooth_alpha: float = 0.0,
) -> Value:
    """It spans all axes but the first, or axis 1 with multi_output, or the last with preserve_shape.

    The gradient is that of the summed cross-entropy. The old name Softmax means this operator.
    out_grad multiplies the gradient by the output, as 1.9 did, and not by the incoming gradient.
    """

    def predict(x: Value) -> Value:
        if multi_output or preserve_shape:
            return g.Softmax(x, axis=1 if multi_output else -1)
        return softmax_of_rest(g, x)

    def from_classes(y: Value, label: Value) -> Value:
        # As (rows, positions, classes).
        if multi_output:
            rows = g.move_axis(g.Reshape(y, [0, 0, -1]), 1, 2)
        else:
            rows = g.unsqueeze(g.flatten(y, y.rank - 1 if preserve_shape else 1), [1])
        count, places, classes = g.sizes(rows)
        labels = g.reshape(g.cast(label, DType.INT64), [count, places])
        wanted = g.cast(is_index(g, labels, classes), y.dtype)
        if smooth_alpha and not multi_output:
            wanted = wanted * (1 - smooth_alpha) + (1 - wanted) * smooth_alpha / g.cast(classes - 1, y.dtype)
        counted = g.cast(~g.Equal(labels, int(ignore_label)), y.dtype)
        error = (rows - wanted) * g.unsqueeze(counted, [2]) if use_ignore else rows - wanted
        if normalization == "valid":
            divisor = g.Max(g.sum(counted), 1)
        else:
            divisor = g.cast(places * count if normalization == "batch" else places, y.dtype)
        return g.reshape(g.move_axis(error, 2, 1) / divisor, g.Shape(y))

    def gradient(y: Value, label: Value) -> Value:
        error = (y - label if has_probabilities else from_classes(y, label)) * grad_scale
        return error * y if out_grad else error

    # A label of the data's own shape holds probabilities.
    has_probabilities = (
        label is not None
        and trains_by_itself(g)
        and label.rank == data.rank
        and all(g.static_size(label, axis) == g.static_size(data, axis) for axis in range(1, data.rank))
    )
    return _head(g, data, label, predict, gradient)


def _declare_regression(name: str, onnx: str, torch: str) -> None:
    @mxnet.op(f"{name}RegressionOutput", onnx=onnx, torch=f"torch.nn.functional.{torch}")
    def lowering(g: Builder, data: Value, label: Value | None, *, grad_scale: float = 1.0) -> Value:
        """It gives the prediction. Its gradient is that of a mean within rows and a sum over them."""

        def gradient(y: Value, label: Value) -> Value:
            error = y - g.reshape(label, g.Shape(y))
            if name == "MAE":
                error = g.Where(error > 0, g.const(1, y.dtype), -1)
            return error * grad_scale / g.cast(g.count(y, range(1, y.rank)), y.dtype)

        return _head(g, data, label, lambda x: g.Sigmoid(x) if name == "Logistic" else x, gradient)


_declare_regression("Linear", "Identity", "mse_loss")
_declare_regression("MAE", "Identity", "l1_loss")
_declare_regression("Logistic", "Sigmoid", "binary_cross_entropy_with_logits")


@mxnet.op("SVMOutput", onnx="Identity", torch="torch.nn.functional.multi_margin_loss")
def svm_output(
    g: Builder,
    data: Value,
    label: Value | None,
    *,
    margin: float = 1.0,
    regularization_coefficient: float = 1.0,
    use_linear: bool = False,
) -> Value:
    """The identity. Its gradient is that of a one-against-all hinge loss, squared by default."""

    def gradient(y: Value, label: Value) -> Value:
        scores = g.flatten(y, y.rank - 1)
        signs = g.Where(is_index(g, raveled(g, label), g.size(y, -1)), g.const(1, y.dtype), -1)
        shortfall = g.Relu(margin - signs * scores)
        return signs * (g.Sign(shortfall) if use_linear else shortfall * 2) * -regularization_coefficient

    return _head(g, data, label, lambda x: x, gradient)


@mxnet.op("MakeLoss", onnx="Identity", torch="torch.Tensor.backward")
def make_loss(
    g: Builder,
    data: Value,
    *,
    grad_scale: float = 1.0,
    valid_thresh: float = 0.0,
    normalization: Normalization = "null",
) -> Value:
    """The identity. Its gradient is grad_scale, over the number of rows or of elements above valid_thresh."""

    def gradient(y: Value, label: Value) -> Value:
        scale = g.full_like(y, grad_scale)
        if normalization == "valid":
            return scale / g.Max(g.sum(g.cast(y > valid_thresh, y.dtype)), 1)
        return scale / g.cast(g.count(y, range(y.rank - 1)), y.dtype) if normalization == "batch" else scale

    return _head(g, data, data, lambda x: x, gradient)


@mxnet.op("make_loss", onnx="Identity", torch="torch.Tensor.backward")
def make_plain_loss(g: Builder, data: Value) -> Value:
    """The identity. Its gradient is 1."""
    return make_loss(g, data)


@mxnet.op(
    "IdentityAttachKLSparseReg",
    onnx="Identity",
    torch="torch.nn.functional.kl_div",
)
def attach_sparseness_penalty(
    g: Builder,
    data: Value,
    moving_avg: Value | None,
    *,
    sparseness_target: float = 0.1,
    penalty: float = 0.001,
    momentum: float = 0.9,
) -> Value:
    """The identity, with a penalty in its gradient. A call leaves moving_avg as it is."""
    if not trains_by_itself(g):
        return data
    if g.output_count or moving_avg is None:
        raise UnsupportedError("its gradient is supported only in a direct call that gives moving_avg")

    def backward(x: Value, old: Value, y: Value, dy: Value) -> list[Value | None]:
        average = old * momentum + g.mean(g.flatten(x), [0]) * (1 - momentum)
        slope = (1 - sparseness_target) / (1 - average) - sparseness_target / average
        return [dy + g.reshape(slope * penalty, g.sizes(x)[1:]), None]

    return training.custom_gradient(g, [data, moving_avg], lambda x, old: [g.Identity(x)], backward)[0]


@mxnet.op(
    "softmax_cross_entropy", onnx="Softmax, GatherElements, Log", torch="torch.nn.functional.cross_entropy"
)
def softmax_cross_entropy(g: Builder, data: Value, label: Value) -> Value:
    """The sum over the batch. A probability counts as at least 1e-8, except in the gradient."""

    def loss(x: Value, label: Value) -> list[Value]:
        return [at_least_1d(g, -g.sum(g.Log(g.Max(pick(g, g.Softmax(x, axis=1), label), 1e-8))))]

    def gradient(x: Value, label: Value, y: Value, dy: Value) -> list[Value | None]:
        return [(g.Softmax(x, axis=1) - g.cast(is_index(g, label, g.size(x, 1)), x.dtype)) * dy, None]

    return training.custom_gradient(g, [data, label], loss, gradient)[0]
