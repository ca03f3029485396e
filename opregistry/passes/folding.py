"""Folds batch norm, and constant scales and shifts, into the weights of the layer beside them."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from opregistry.passes.editor import (
    Editor,
    Rules,
    constant_of,
    dims_of,
    is_private,
    made_by,
    operand,
    setting,
)

BATCH_NORM, SCALES_AFTER_LAYERS, SCALES_BEFORE_LAYERS = Rules(), Rules(), Rules()

_ARITHMETIC = ("Add", "Sub", "Mul", "Div")

# x * scale + shift, with one float64 of each for every channel.
Affine = tuple[np.ndarray, np.ndarray]


@BATCH_NORM.on("BatchNormalization")
def _fold_batch_norm(editor: Editor, node: ir.Node) -> None:
    stored = [
        each.astype(np.float64) for value in node.inputs[1:] if (each := constant_of(value)) is not None
    ]
    layer = _layer_behind(operand(node, 0), node)
    if layer and len(stored) == 4 and len(node.outputs) == 1 and _channel_axis(layer) == 1:
        gamma, beta, mean, variance = stored
        with np.errstate(all="ignore"):
            scale = gamma / np.sqrt(variance + setting(node, "epsilon", 1e-5))
            _absorb(editor, layer, node, (scale, beta - mean * scale))


@SCALES_AFTER_LAYERS.on(*_ARITHMETIC)
def _fold_into_earlier_layer(editor: Editor, node: ir.Node) -> None:
    x = _computed_operand(node)
    layer = x and _layer_behind(x, node)
    if layer and (affine := _affine(node, _channel_axis(layer), _output_channels(layer))):
        _absorb(editor, layer, node, affine)


@SCALES_BEFORE_LAYERS.on("Conv")
def _fold_into_later_convolution(editor: Editor, conv: ir.Node) -> None:
    if (stored := _weights_of(conv)) is None:
        return
    weight, bias = stored
    groups, x = setting(conv, "group", 1), operand(conv, 0)
    channels = groups * weight.shape[1]
    scale, shift = np.ones(channels), np.zeros(channels)
    while (node := made_by(x, *_ARITHMETIC)) and is_private(x) and node.graph is conv.graph:
        source, affine = _computed_operand(node), _affine(node, 1, channels)
        # An image's mean is large, and subtracting it after the sum would cost digits.
        if source is None or affine is None or (affine[1].any() and source.is_graph_input()):
            break
        x, scale, shift = source, affine[0] * scale, affine[1] * scale + shift
    # Padding stays 0 after a shift, so the shift must stay before the layer.
    keeps_shift = shift.any() and (any(setting(conv, "pads", ())) or "SAME" in setting(conv, "auto_pad", ""))
    if x is conv.inputs[0] or (keeps_shift and ((scale == 1).all() or np.abs(scale).min() < 1e-4)):
        return
    grouped = weight.reshape(groups, len(weight) // groups, weight.shape[1], -1)
    if keeps_shift:
        early = (shift / scale).astype(weight.dtype).reshape(-1, *[1] * (weight.ndim - 2))
        x = editor.before(conv, "Add", x, early.flat[0] if np.ptp(early) == 0 else early)
    elif shift.any():
        bias = bias + (grouped.sum(3, np.float64) * shift.reshape(groups, 1, -1)).sum(2).reshape(-1)
    scaled = grouped * scale.astype(weight.dtype).reshape(groups, 1, -1, 1)
    x.shape = x.shape or operand(conv, 0).shape
    _store(editor, conv, x, scaled.reshape(weight.shape), bias)


def _computed_operand(node: ir.Node) -> ir.Value | None:
    """The x of `x + c`, `c + x`, `x - c`, `x * c`, `c * x` or `x / c`."""
    first, second = operand(node, 0), operand(node, 1)
    if second.const_value is not None:
        return first
    return second if first.const_value is not None and node.op_type in ("Add", "Mul") else None


def _affine(node: ir.Node, axis: int, channels: int) -> Affine | None:
    """What the node does to its computed operand, if that is the same throughout a channel."""
    x = _computed_operand(node)
    number = constant_of(node.inputs[x is node.inputs[0]])
    dims = x and dims_of(x)
    if number is None or not dims or len(dims) < max(number.ndim, 2):
        return None
    sizes = [1] * (len(dims) - number.ndim) + list(number.shape)
    if number.size > 1 and not number.size == sizes[axis] == dims[axis] == channels:
        return None
    each, ones = np.resize(number.astype(np.float64), channels), np.ones(channels)
    if not number.size or not np.isfinite(each).all() or (node.op_type == "Div" and not each.all()):
        return None
    if node.op_type in ("Add", "Sub"):
        return ones, each if node.op_type == "Add" else -each
    return each if node.op_type == "Mul" else 1 / each, 0 * ones


def _layer_behind(x: ir.Value, reader: ir.Node) -> ir.Node | None:
    layer = made_by(x, "Conv", "ConvTranspose", "Gemm", "MatMul")
    return layer if layer and is_private(x) and layer.graph is reader.graph and _weights_of(layer) else None


def _weights_of(layer: ir.Node) -> tuple[np.ndarray, np.ndarray] | None:
    """Its weight and its bias, where folding changes a result by rounding alone."""
    weight = constant_of(layer.inputs[1])
    if weight is None or weight.dtype not in (np.float32, np.float64) or weight.ndim < 2 or not weight.size:
        return None
    if layer.op_type == "MatMul" and weight.ndim > 2:
        return None
    # Whole numbers stand for a quantised layer, whose sums must stay exact.
    if not (weight.flat[:: weight.size // 64 + 1] % 1).any() or setting(layer, "beta", 1) != 1:
        return None
    channels, given = _output_channels(layer), [*layer.inputs, None][2]
    bias = np.zeros(channels) if given is None else constant_of(given)
    return (weight, bias) if bias is not None and bias.shape == (channels,) else None


def _channel_axis(layer: ir.Node) -> int:
    return -1 if layer.op_type == "MatMul" else 1


def _output_channels(layer: ir.Node) -> int:
    stored = operand(layer, 1).const_value
    assert stored is not None
    first, second = stored.shape.numpy()[:2]
    return (
        first if layer.op_type == "Conv" or setting(layer, "transB") else second * setting(layer, "group", 1)
    )


def _absorb(editor: Editor, layer: ir.Node, node: ir.Node, affine: Affine) -> None:
    """Makes one layer of `layer` and `node`."""
    (scale, shift), stored = affine, _weights_of(layer)
    assert stored is not None
    weight, bias = stored
    fits = scale.shape == bias.shape and np.isfinite(scale).all() and np.isfinite(shift).all()
    if not fits or (layer.op_type == "MatMul" and shift.any()):
        return
    if (scale != 1).any():
        factors = scale.astype(weight.dtype)
        if layer.op_type == "Conv" or setting(layer, "transB"):
            weight = weight * factors.reshape(-1, *[1] * (weight.ndim - 1))
        else:
            groups = setting(layer, "group", 1)
            grouped = weight.reshape(groups, len(weight) // groups, weight.shape[1], -1)
            weight = (grouped * factors.reshape(groups, 1, -1, 1)).reshape(weight.shape)
    _store(editor, layer, operand(layer, 0), weight, bias * scale + shift)
    editor.take_over(node, layer)


def _store(editor: Editor, layer: ir.Node, x: ir.Value, weight: np.ndarray, bias: np.ndarray) -> None:
    """New numbers get new names: `w/Scaled` and `w/Bias`, after the legacy weight."""
    old = operand(layer, 1)
    stem = (old.name or "").partition("/Scaled")[0].removesuffix("/")
    operands = [x, old if weight is constant_of(old) else _renewed(editor, old, weight, f"{stem}/Scaled")]
    if len(layer.inputs) > 2 or bias.any():
        operands.append(_renewed(editor, [*layer.inputs, None][2], bias.astype(weight.dtype), f"{stem}/Bias"))
    editor.adjust(layer, operands)


def _renewed(editor: Editor, old: ir.Value | None, array: np.ndarray, name: str) -> ir.Value:
    if old is None or old.name != name or not is_private(old):
        return editor.weight(array, name)
    old.const_value = ir.Tensor(array, name=name)
    return old
