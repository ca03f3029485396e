"""Brings a standard node of an older opset to the builder's.

Each step undoes one change of the standard. It edits the draft, or writes the node itself and returns its
outputs. A change that only added types, attributes or inputs needs no step.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from opregistry.errors import Error, UnsupportedError
from opregistry.graph import Builder, DType, Value, training


@dataclass
class Draft:
    """A standard node that is about to be written."""

    op_type: str
    opset: int
    inputs: list[Any]
    attributes: dict[str, Any]
    # For each output, whether anything reads it.
    used: list[bool]

    def input(self, index: int) -> Any:
        return self.inputs[index] if index < len(self.inputs) else None

    def move_to_inputs(self, g: Builder, *names: str, dtype: DType = DType.INT64) -> None:
        values = [self.attributes.pop(name, None) for name in names]
        self.inputs += [None if value is None else g.const(value, dtype) for value in values]


Outputs: TypeAlias = list[Any] | None
Step: TypeAlias = Callable[[Builder, Draft], Outputs]

_STEPS: dict[str, list[tuple[float, Step]]] = defaultdict(list)
_EVERY_OPSET = float("inf")


def _before(opset: float, *op_types: str) -> Callable[[Step], Step]:
    def declare(step: Step) -> Step:
        for op_type in op_types:
            _STEPS[op_type].append((opset, step))
        return step

    return declare


def upgrade(g: Builder, node: Draft) -> Outputs:
    for opset, step in _STEPS.get(node.op_type, ()):
        if node.opset < opset and (outputs := step(g, node)) is not None:
            return outputs
    return None


def _typed_like(g: Builder, number: float, like: Value) -> Value:
    """Nothing tells the type of what a user's own custom op gives."""
    if like.dtype != DType.UNDEFINED:
        return g.const(number, like.dtype)
    return g.node("", "CastLike", [g.const(number), like], [], [(DType.UNDEFINED, ())])[0]


@_before(7, "Add", "Sub", "Mul", "Div", "Pow", "And", "Or", "Xor", "Greater", "Less", "Equal")
def _broadcast_from_axis(g: Builder, node: Draft) -> None:
    broadcast, axis = node.attributes.pop("broadcast", 0), node.attributes.pop("axis", None)
    if broadcast and axis is not None:
        a, b = node.inputs
        trailing = a.rank - g.axis(a, axis) - b.rank
        if trailing < 0 and set(b.shape[trailing:]) != {1}:
            raise Error(f"{b} does not fit {a} from axis {axis}")
        fitted = g.squeeze(b, range(b.rank + trailing, b.rank))
        node.inputs[1] = g.unsqueeze(fitted, range(b.rank, b.rank + trailing)) if b.rank else b


@_before(7, "Gemm")
def _gemm_flattens(g: Builder, node: Draft) -> None:
    node.inputs[:2] = [x if x.dims is not None and x.rank == 2 else g.Flatten(x) for x in node.inputs[:2]]


@_before(7, "PRelu")
def _slope_per_channel(g: Builder, node: Draft) -> None:
    x, slope = node.inputs
    if slope.rank == 1 and x.rank > 1:
        node.inputs[1] = g.along(slope, 1, x.rank)


@_before(7, "RNN", "GRU", "LSTM")
def _direction_axis(g: Builder, node: Draft) -> Outputs:
    """Early PyTorch left that axis out of the weights and of the output sequence."""
    if node.inputs[1].rank == 3:
        return None
    ranks = {1: 3, 2: 3, 3: 2, 5: 3, 6: 3, 7: 2}
    inputs = [
        g.unsqueeze(x, [0]) if x is not None and x.rank + 1 == ranks.get(index) else x
        for index, x in enumerate(node.inputs)
    ]
    sequence, *states = g.ops(node.op_type, len(node.used), *inputs, **node.attributes)
    return [g.squeeze(sequence, [1]), *states]


@_before(6, "Selu")
def _short_selu_constants(g: Builder, node: Draft) -> None:
    node.attributes = {"alpha": 1.6732, "gamma": 1.0507} | node.attributes


@_before(6, "Tile")
def _tile_one_axis(g: Builder, node: Draft) -> None:
    if len(node.inputs) == 3:
        x, tiles, axis = node.inputs
        chosen = np.arange(x.rank) == g.axis(x, g.static_ints(axis)[0])
        node.inputs = [x, g.Where(chosen, g.cast(tiles, DType.INT64), 1)]


@_before(5, "Reshape")
def _shape_attribute(g: Builder, node: Draft) -> None:
    node.move_to_inputs(g, "shape")


@_before(4, "Concat")
def _concat_channels(g: Builder, node: Draft) -> None:
    node.attributes.setdefault("axis", 1)


@_before(2, "LpPool", "GlobalLpPool")
def _fractional_norm(g: Builder, node: Draft) -> None:
    if not float(node.attributes.get("p", 2)).is_integer():
        raise UnsupportedError("attribute p must be a whole number")


@_before(7, "Upsample")
def _height_and_width_scales(g: Builder, node: Draft) -> None:
    if "scales" not in node.attributes:
        sides = [node.attributes.pop(name, 1.0) for name in ("height_scale", "width_scale")]
        node.attributes["scales"] = (1.0, 1.0, *sides)


@_before(9, "Upsample")
def _scales_attribute(g: Builder, node: Draft) -> None:
    node.move_to_inputs(g, "scales", dtype=DType.FLOAT)


@_before(_EVERY_OPSET, "Upsample")
@_before(11, "Resize")
def _asymmetric_resize(g: Builder, node: Draft) -> Outputs:
    x, scales = node.inputs
    mode = node.attributes.get("mode", "nearest").replace("bilinear", "linear")

    def resize(data: Value, factors: Value, rounding: str | None) -> Value:
        return g.Resize(
            data, None, factors, mode=mode, nearest_mode=rounding, coordinate_transformation_mode="asymmetric"
        )

    if mode != "nearest":
        return [resize(x, scales, None)]
    # onnxruntime rounds down along an axis that grows, and up along one that shrinks.
    if node.op_type == "Upsample" or (scales.const is not None and (scales.const >= 1).all()):
        return [resize(x, scales, "floor")]
    return [resize(resize(x, g.Min(scales, 1), "ceil"), g.Max(scales, 1), "floor")]


@_before(13, "Resize")
def _empty_operands(g: Builder, node: Draft) -> None:
    node.inputs[1:] = [None if x is not None and x.dims == (0,) else x for x in node.inputs[1:]]
    if node.input(3) is not None:
        node.inputs[2] = None


@_before(10, "Slice")
def _slice_attributes(g: Builder, node: Draft) -> None:
    node.attributes.setdefault("axes", tuple(range(len(node.attributes["starts"]))))
    node.move_to_inputs(g, "starts", "ends", "axes")


@_before(10, "TopK")
def _k_attribute(g: Builder, node: Draft) -> None:
    node.inputs.append(g.const([node.attributes.pop("k")]))


@_before(11, "Clip")
def _clip_attributes(g: Builder, node: Draft) -> None:
    bounds = [node.attributes.pop(name, None) for name in ("min", "max")]
    node.inputs += [None if bound is None else _typed_like(g, bound, node.inputs[0]) for bound in bounds]


@_before(11, "Pad")
def _pad_attributes(g: Builder, node: Draft) -> None:
    node.move_to_inputs(g, "pads")
    if value := node.attributes.pop("value", 0):
        node.inputs.append(_typed_like(g, value, node.inputs[0]))


@_before(_EVERY_OPSET, "Scatter")
def _scatter_elements(g: Builder, node: Draft) -> None:
    node.op_type = "ScatterElements"


@_before(13, "Squeeze", "Unsqueeze", "ReduceSum")
def _axes_attribute(g: Builder, node: Draft) -> None:
    if node.attributes.get("axes") == ():
        del node.attributes["axes"]
    node.move_to_inputs(g, "axes")


@_before(13, "Split")
def _split_attribute(g: Builder, node: Draft) -> None:
    if len(node.inputs) > 1:
        node.inputs[1] = g.cast(node.inputs[1], DType.INT64)
    else:
        node.move_to_inputs(g, "split")


@_before(13, "Softmax", "LogSoftmax", "Hardmax")
def _over_all_later_axes(g: Builder, node: Draft) -> Outputs:
    [x], axis = node.inputs, node.attributes.get("axis", 1)
    if axis == -1 or (x.dims is not None and set(x.dims[g.axis(x, axis) + 1 :]) <= {1}):
        return [g.op(node.op_type, x, axis=axis)]
    return [g.reshape(g.op(node.op_type, g.Flatten(x, axis=axis), axis=1), g.Shape(x))]


@_before(16, "RoiAlign")
def _unshifted_rois(g: Builder, node: Draft) -> None:
    node.attributes["coordinate_transformation_mode"] = "output_half_pixel"


@_before(_EVERY_OPSET, "CastLike")
def _cast_to_known_type(g: Builder, node: Draft) -> Outputs:
    x, like = node.inputs
    return None if node.attributes or DType.UNDEFINED in (x.dtype, like.dtype) else [g.cast(x, like.dtype)]


@_before(_EVERY_OPSET, "BatchNormalization")
def _batch_norm(g: Builder, node: Draft) -> Outputs:
    if node.attributes.get("training_mode"):
        return None
    x, scale, bias, mean, variance = node.inputs
    epsilon, momentum = node.attributes.get("epsilon", 1e-5), node.attributes.get("momentum", 0.9)
    if node.attributes.get("spatial", 1) or scale.rank == 1:
        return [training.batch_norm(g, *node.inputs, epsilon=epsilon, momentum=momentum, unbiased=False)]
    training.freeze(mean, variance)
    return [(x - mean) * (scale / g.Sqrt(variance + epsilon)) + bias]


@_before(_EVERY_OPSET, "Dropout")
def _dropout(g: Builder, node: Draft) -> Outputs:
    x, ratio, in_training = node.inputs[0], node.input(1), node.input(2)
    if any(each is not None and each.const is None for each in (ratio, in_training)):
        return None
    if in_training is not None and in_training.const.any():
        return None
    share = node.attributes.get("ratio", 0.5) if ratio is None else ratio.const.item()
    mask_type = x.dtype if node.opset < 10 else DType.BOOL
    return [training.dropout(g, x, share), g.full_like(x, 1, mask_type) if any(node.used[1:]) else None]
