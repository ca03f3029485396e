"""How each operator is rewritten across the opset at which it changed.

An operator that merely gained an attribute, an input or a type needs no step: its schema tells.
"""

from __future__ import annotations

from collections import defaultdict
from itertools import pairwise

import numpy as np
import onnx_ir as ir

from opregistry.errors import UnsupportedError
from opregistry.graph import Builder, Value
from opregistry.passes.editor import Editor, Rules, constant_of, dims_of, ints, like, operand, setting
from opregistry.passes.rebuilding import rebuild
from opregistry.recipes import regions
from opregistry.recipes.grid_sampling import grid_sample

# By opset: the rules that step down from it to the one below, and those that step up to it.
BELOW: dict[int, Rules] = defaultdict(Rules)
FROM: dict[int, Rules] = defaultdict(Rules)

_REDUCTIONS = [
    f"Reduce{kind}" for kind in ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "SumSquare")
]
_GRID_MODES = {"bilinear": "linear", "bicubic": "cubic"}
_BOOL = ir.DataType.BOOL


def _rank(x: ir.Value) -> int:
    if x.shape is None:
        raise UnsupportedError("on a tensor whose rank depends on the data")
    return len(x.shape)


def _is_integer(x: ir.Value) -> bool:
    return x.dtype is not None and x.dtype.is_integer()


@FROM[18].on(*_REDUCTIONS)
def _axes_as_input(editor: Editor, node: ir.Node) -> None:
    axes = setting(node, "axes")
    editor.adjust(node, [node.inputs[0], *([ints(axes)] if axes else [])], axes=None)


@FROM[18].on("Split")
def _count_the_parts(editor: Editor, node: ir.Node) -> None:
    if len(node.inputs) == 1:
        editor.adjust(node, num_outputs=len(node.outputs))


@FROM[20].on("GridSample")
def _newer_mode_names(editor: Editor, node: ir.Node) -> None:
    mode = setting(node, "mode", "bilinear")
    editor.adjust(node, mode=_GRID_MODES.get(mode, mode))


@FROM[20].on("DFT")
def _axis_as_input(editor: Editor, node: ir.Node) -> None:
    x, length = [*node.inputs, None][:2]
    editor.adjust(node, [x, length, np.int64(setting(node, "axis", 1))], axis=None)


@FROM[21].on("GroupNormalization")
@BELOW[21].on("GroupNormalization")
@BELOW[20].on("DFT")
def _changed_meaning(editor: Editor, node: ir.Node) -> None:
    raise UnsupportedError("means something else there")


@BELOW[20].on("GridSample")
def _older_mode_names(editor: Editor, node: ir.Node) -> None:
    if _rank(operand(node, 0)) != 4:
        raise UnsupportedError("on other than 2-D images")
    mode = setting(node, "mode", "linear")
    editor.adjust(node, mode={new: old for old, new in _GRID_MODES.items()}.get(mode, mode))


@BELOW[18].on("Split")
def _equal_parts(editor: Editor, node: ir.Node) -> None:
    if count := setting(node, "num_outputs"):
        dims = dims_of(operand(node, 0))
        if not dims or not isinstance(size := dims[setting(node, "axis", 0)], int) or size % count:
            raise UnsupportedError("into parts that may be unequal")
        editor.adjust(node, num_outputs=None)


@BELOW[13].on("Split")
def _computed_parts(editor: Editor, node: ir.Node) -> None:
    if len(node.inputs) < 2 or constant_of(node.inputs[1]) is not None:
        return
    bounds = [editor.constant(ints([0]))]
    for index in range(len(node.outputs)):
        length = editor.before(node, "Gather", node.inputs[1], ints([index]))
        bounds.append(editor.before(node, "Add", bounds[-1], length))
    axis = ints([setting(node, "axis", 0)])
    editor.replace(
        node, *(editor.before(node, "Slice", node.inputs[0], *ends, axis) for ends in pairwise(bounds))
    )


@BELOW[18].on(*_REDUCTIONS)
@BELOW[13].on("ReduceSum", "Split", "Squeeze", "Unsqueeze")
def _input_as_attribute(editor: Editor, node: ir.Node) -> None:
    name = "split" if node.op_type == "Split" else "axes"
    if len(node.inputs) < 2:
        return
    numbers = constant_of(node.inputs[1])
    if numbers is None:
        raise UnsupportedError(f"with computed {name}")
    editor.adjust(node, node.inputs[:1], **{name: numbers.reshape(-1).tolist() or None})
    if numbers.size:
        editor.adjust(node, noop_with_empty_axes=None)


@BELOW[17].on("LayerNormalization")
def _layer_normalization(editor: Editor, node: ir.Node) -> None:
    if any(output.uses() or output.is_graph_output() for output in node.outputs[1:]):
        raise UnsupportedError("with its statistics as outputs")
    x = operand(node, 0)
    axes = list(range(setting(node, "axis", -1) % _rank(x), _rank(x)))
    wide = x
    if x.dtype == ir.DataType.FLOAT16:
        wide = editor.before(node, "Cast", x, to=ir.DataType.FLOAT)
    centred = editor.before(node, "Sub", wide, editor.before(node, "ReduceMean", wide, axes=axes))
    variance = editor.before(node, "ReduceMean", editor.before(node, "Mul", centred, centred), axes=axes)
    guarded = editor.before(node, "Add", variance, like(wide, setting(node, "epsilon", 1e-5)))
    y = editor.before(node, "Div", centred, editor.before(node, "Sqrt", guarded))
    if wide is not x:
        y = editor.before(node, "Cast", y, to=ir.DataType.FLOAT16)
    node.resize_outputs(1)
    if len(node.inputs) > 2:
        editor.rewrite(node, "Add", editor.before(node, "Mul", y, node.inputs[1]), node.inputs[2])
    else:
        editor.rewrite(node, "Mul", y, node.inputs[1])


@BELOW[16].on("RoiAlign")
def _roi_align(editor: Editor, node: ir.Node) -> None:
    if setting(node, "coordinate_transformation_mode") == "output_half_pixel":
        editor.adjust(node, coordinate_transformation_mode=None)
        return
    if setting(node, "mode", "avg") != "avg":
        raise UnsupportedError("with maxima of aligned boxes needs opset 16")

    def by_samples(g: Builder, x: Value, boxes: Value, images: Value) -> Value:
        bins = [setting(node, name, 1) for name in ("output_height", "output_width")]
        on_map = regions.Regions.on(g, x, images, boxes, bins, setting(node, "spatial_scale", 1.0))
        return regions.align_by_samples(g, x, on_map, setting(node, "sampling_ratio", 0), aligned=True)

    rebuild(editor, node, by_samples)


@BELOW[16].on("GridSample")
def _sample_by_gather(editor: Editor, node: ir.Node) -> None:
    if (mode := setting(node, "mode", "bilinear")) == "bicubic":
        raise UnsupportedError("with mode=bicubic needs opset 16")
    rule = mode == "nearest", setting(node, "padding_mode", "zeros"), bool(setting(node, "align_corners"))
    rebuild(editor, node, lambda g, x, grid: grid_sample(g, x, grid, *rule))


@BELOW[15].on("Shape")
def _whole_shape(editor: Editor, node: ir.Node) -> None:
    if node.attributes:
        start, end = setting(node, "start", 0), setting(node, "end", 2**63 - 1)
        whole = editor.before(node, "Shape", node.inputs[0])
        editor.rewrite(node, "Slice", whole, ints([start]), ints([end]))


@BELOW[15].on("CastLike")
def _cast(editor: Editor, node: ir.Node) -> None:
    editor.rewrite(node, "Cast", node.inputs[0], to=int(operand(node, 1).dtype or 0))


@BELOW[14].on("HardSwish")
def _hard_swish(editor: Editor, node: ir.Node) -> None:
    gate = editor.before(node, "HardSigmoid", node.inputs[0], alpha=1 / 6, beta=0.5)
    editor.rewrite(node, "Mul", node.inputs[0], gate)


@BELOW[14].on("Relu")
def _integer_relu(editor: Editor, node: ir.Node) -> None:
    if _is_integer(x := operand(node, 0)):
        editor.rewrite(node, "Max", x, like(x, 0))


@BELOW[14].on("Trilu")
def _triangle(editor: Editor, node: ir.Node) -> None:
    x = operand(node, 0)
    shape = editor.before(node, "Shape", x)
    rows, columns = (
        editor.before(node, "Range", 0, editor.before(node, "Gather", shape, axis), 1) for axis in (-2, -1)
    )
    offsets = editor.before(node, "Sub", columns, editor.before(node, "Unsqueeze", rows, ints([1])))
    diagonal = node.inputs[1] if len(node.inputs) > 1 else 0
    dropped = editor.before(node, "Less" if setting(node, "upper", 1) else "Greater", offsets, diagonal)
    if x.dtype == _BOOL:
        editor.rewrite(node, "And", editor.before(node, "Not", dropped), x)
    else:
        editor.rewrite(node, "Where", dropped, like(x, 0), x)


@BELOW[14].on("Reshape")
def _zero_as_a_size(editor: Editor, node: ir.Node) -> None:
    """A 0 now copies the input's size, so an empty input is first given zeros in those places."""
    [output], (x, shape) = node.outputs, node.inputs
    dims = dims_of(output)
    if setting(node, "allowzero") and (output in editor.may_be_empty or 0 in (dims or ())):
        column = editor.before(node, "Reshape", x, ints([-1] + [1] * (_rank(output) - 1)))
        filled = editor.before(node, "Cast", shape, to=_BOOL)
        ones = editor.before(node, "Cast", filled, to=ir.DataType.INT64)
        editor.adjust(node, [editor.before(node, "Expand", column, ones), shape])
    editor.adjust(node, allowzero=None)


@BELOW[13].on("Softmax", "LogSoftmax", "Hardmax")
def _over_the_last_axis(editor: Editor, node: ir.Node) -> None:
    """They used to span every axis from `axis` on."""
    x, axis = operand(node, 0), setting(node, "axis", -1)
    last = _rank(x) - 1
    if axis in (-1, last):
        editor.adjust(node, axis=last)
        return
    order = list(range(last + 1))
    order[axis], order[last] = last, order[axis]
    y = editor.before(node, node.op_type, editor.before(node, "Transpose", x, perm=order), axis=last)
    editor.rewrite(node, "Transpose", y, perm=order)


@BELOW[13].on("Resize")
def _empty_for_absent(editor: Editor, node: ir.Node) -> None:
    x, *operands = node.inputs
    editor.adjust(node, [x, *(np.zeros(0, np.float32) if each is None else each for each in operands)])


@BELOW[13].on("QuantizeLinear", "DequantizeLinear")
def _one_scale(editor: Editor, node: ir.Node) -> None:
    if dims_of(operand(node, 1)) not in ([], [1]):
        raise UnsupportedError("with a scale for each channel needs opset 13")
    editor.adjust(node, axis=None)


@BELOW[12].on("GreaterOrEqual", "LessOrEqual")
def _strict_or_equal(editor: Editor, node: ir.Node) -> None:
    strict = node.op_type.removesuffix("OrEqual")
    parts = [editor.before(node, op_type, *node.inputs) for op_type in (strict, "Equal")]
    editor.rewrite(node, "Or", *parts)


@BELOW[12].on("Max", "Min", "Clip")
def _integer_extremes(editor: Editor, node: ir.Node) -> None:
    result = operand(node, 0)
    if not _is_integer(result):
        return
    kinds = ["Max", "Min"] if node.op_type == "Clip" else [node.op_type] * len(node.inputs)
    for kind, other in zip(kinds, node.inputs[1:], strict=False):
        if other is not None:
            beaten = editor.before(node, "Less" if kind == "Max" else "Greater", result, other)
            result = editor.before(node, "Where", beaten, other, result)
    editor.rewrite(node, "Identity", result)


@BELOW[12].on("Pow")
def _exponent_like_base(editor: Editor, node: ir.Node) -> None:
    base, exponent = operand(node, 0), operand(node, 1)
    if base.dtype and base.dtype != exponent.dtype:
        cast = editor.before(node, "Cast", exponent, to=int(base.dtype))
        editor.adjust(node, [base, cast])


@BELOW[12].on("Celu")
def _celu(editor: Editor, node: ir.Node) -> None:
    x = operand(node, 0)
    alpha = like(x, setting(node, "alpha", 1.0))
    editor.rewrite(node, "Mul", editor.before(node, "Elu", editor.before(node, "Div", x, alpha)), alpha)
