"""How each operator is rewritten across the opset at which it changed.

An operator that merely gained an attribute, an input or a type needs no step: its schema tells.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from opregistry.errors import UnsupportedError
from opregistry.passes.editor import Editor, constant_of, dims_of, operand, setting


@dataclass(frozen=True)
class Context:
    editor: Editor
    may_be_empty: Collection[ir.Value]


Step = Callable[[Context, ir.Node], None]

# By opset and operator: the steps down from that opset to the one below, and up to it.
BELOW: dict[int, dict[str, Step]] = defaultdict(dict)
FROM: dict[int, dict[str, Step]] = defaultdict(dict)

_REDUCTIONS = [
    f"Reduce{kind}" for kind in ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "SumSquare")
]
_GRID_MODES = {"bilinear": "linear", "bicubic": "cubic"}
_BOOL = ir.DataType.BOOL


def _step(table: dict[str, Step], *op_types: str) -> Callable[[Step], Step]:
    def declare(step: Step) -> Step:
        table.update(dict.fromkeys(op_types, step))
        return step

    return declare


def _ints(numbers: Collection[int]) -> np.ndarray:
    return np.array(list(numbers), np.int64)


def _like(x: ir.Value, number: float) -> np.ndarray:
    assert x.dtype is not None
    return np.array(number, x.dtype.numpy())


def _rank(x: ir.Value) -> int:
    if x.shape is None:
        raise UnsupportedError("on a tensor whose rank depends on the data")
    return len(x.shape)


def _is_integer(x: ir.Value) -> bool:
    return x.dtype is not None and x.dtype.is_integer()


@_step(FROM[18], *_REDUCTIONS)
def _axes_as_input(context: Context, node: ir.Node) -> None:
    axes = setting(node, "axes")
    context.editor.adjust(node, [node.inputs[0], *([_ints(axes)] if axes else [])], axes=None)


@_step(FROM[18], "Split")
def _count_the_parts(context: Context, node: ir.Node) -> None:
    if len(node.inputs) == 1:
        context.editor.adjust(node, num_outputs=len(node.outputs))


@_step(FROM[20], "GridSample")
def _newer_mode_names(context: Context, node: ir.Node) -> None:
    mode = setting(node, "mode", "bilinear")
    context.editor.adjust(node, mode=_GRID_MODES.get(mode, mode))


@_step(FROM[20], "DFT")
def _axis_as_input(context: Context, node: ir.Node) -> None:
    x, length = [*node.inputs, None][:2]
    context.editor.adjust(node, [x, length, np.int64(setting(node, "axis", 1))], axis=None)


@_step(FROM[21], "GroupNormalization")
@_step(BELOW[21], "GroupNormalization")
@_step(BELOW[20], "DFT")
def _changed_meaning(context: Context, node: ir.Node) -> None:
    raise UnsupportedError("means something else there")


@_step(BELOW[20], "GridSample")
def _older_mode_names(context: Context, node: ir.Node) -> None:
    if _rank(operand(node, 0)) != 4:
        raise UnsupportedError("on other than 2-D images")
    mode = setting(node, "mode", "linear")
    context.editor.adjust(node, mode={new: old for old, new in _GRID_MODES.items()}.get(mode, mode))


@_step(BELOW[18], "Split")
def _equal_parts(context: Context, node: ir.Node) -> None:
    if count := setting(node, "num_outputs"):
        dims = dims_of(operand(node, 0))
        if not dims or not isinstance(size := dims[setting(node, "axis", 0)], int) or size % count:
            raise UnsupportedError("into parts that may be unequal")
        context.editor.adjust(node, num_outputs=None)


@_step(BELOW[18], *_REDUCTIONS)
@_step(BELOW[13], "ReduceSum", "Split", "Squeeze", "Unsqueeze")
def _input_as_attribute(context: Context, node: ir.Node) -> None:
    name = "split" if node.op_type == "Split" else "axes"
    if len(node.inputs) < 2:
        return
    numbers = constant_of(node.inputs[1])
    if numbers is None:
        raise UnsupportedError(f"with computed {name}")
    context.editor.adjust(node, node.inputs[:1], **{name: numbers.reshape(-1).tolist() or None})
    if numbers.size:
        context.editor.adjust(node, noop_with_empty_axes=None)


@_step(BELOW[17], "LayerNormalization")
def _layer_normalization(context: Context, node: ir.Node) -> None:
    if any(output.uses() or output.is_graph_output() for output in node.outputs[1:]):
        raise UnsupportedError("with its statistics as outputs")
    editor, x = context.editor, operand(node, 0)
    axes = list(range(setting(node, "axis", -1) % _rank(x), _rank(x)))
    wide = x
    if x.dtype == ir.DataType.FLOAT16:
        wide = editor.before(node, "Cast", x, to=int(ir.DataType.FLOAT), dtype=ir.DataType.FLOAT)
    centred = editor.before(node, "Sub", wide, editor.before(node, "ReduceMean", wide, axes=axes))
    variance = editor.before(node, "ReduceMean", editor.before(node, "Mul", centred, centred), axes=axes)
    guarded = editor.before(node, "Add", variance, _like(wide, setting(node, "epsilon", 1e-5)))
    y = editor.before(node, "Div", centred, editor.before(node, "Sqrt", guarded))
    if wide is not x:
        y = editor.before(node, "Cast", y, to=int(ir.DataType.FLOAT16), dtype=x.dtype)
    node.resize_outputs(1)
    if len(node.inputs) > 2:
        editor.rewrite(node, "Add", editor.before(node, "Mul", y, node.inputs[1]), node.inputs[2])
    else:
        editor.rewrite(node, "Mul", y, node.inputs[1])


@_step(BELOW[16], "RoiAlign")
def _roi_align(context: Context, node: ir.Node) -> None:
    if setting(node, "coordinate_transformation_mode") != "output_half_pixel":
        raise UnsupportedError("with aligned boxes needs opset 16")
    context.editor.adjust(node, coordinate_transformation_mode=None)


@_step(BELOW[15], "Shape")
def _whole_shape(context: Context, node: ir.Node) -> None:
    if node.attributes:
        start, end = setting(node, "start", 0), setting(node, "end", 2**63 - 1)
        whole = context.editor.before(node, "Shape", node.inputs[0], dtype=ir.DataType.INT64)
        context.editor.rewrite(node, "Slice", whole, _ints([start]), _ints([end]))


@_step(BELOW[15], "CastLike")
def _cast(context: Context, node: ir.Node) -> None:
    context.editor.rewrite(node, "Cast", node.inputs[0], to=int(operand(node, 1).dtype or 0))


@_step(BELOW[14], "HardSwish")
def _hard_swish(context: Context, node: ir.Node) -> None:
    gate = context.editor.before(node, "HardSigmoid", node.inputs[0], alpha=1 / 6, beta=0.5)
    context.editor.rewrite(node, "Mul", node.inputs[0], gate)


@_step(BELOW[14], "Relu")
def _integer_relu(context: Context, node: ir.Node) -> None:
    if _is_integer(x := operand(node, 0)):
        context.editor.rewrite(node, "Max", x, _like(x, 0))


@_step(BELOW[14], "Trilu")
def _triangle(context: Context, node: ir.Node) -> None:
    editor, x = context.editor, operand(node, 0)
    shape = editor.before(node, "Shape", x, dtype=ir.DataType.INT64)
    rows, columns = (
        editor.before(node, "Range", 0, editor.before(node, "Gather", shape, axis), 1) for axis in (-2, -1)
    )
    offsets = editor.before(node, "Sub", columns, editor.before(node, "Unsqueeze", rows, _ints([1])))
    diagonal = node.inputs[1] if len(node.inputs) > 1 else 0
    dropped = editor.before(
        node, "Less" if setting(node, "upper", 1) else "Greater", offsets, diagonal, dtype=_BOOL
    )
    if x.dtype == _BOOL:
        editor.rewrite(node, "And", editor.before(node, "Not", dropped), x)
    else:
        editor.rewrite(node, "Where", dropped, _like(x, 0), x)


@_step(BELOW[14], "Reshape")
def _zero_as_a_size(context: Context, node: ir.Node) -> None:
    """A 0 now copies the input's size, so an empty input is first given zeros in those places."""
    editor, [output], (x, shape) = context.editor, node.outputs, node.inputs
    dims = dims_of(output)
    if setting(node, "allowzero") and (output in context.may_be_empty or 0 in (dims or ())):
        column = editor.before(node, "Reshape", x, _ints([-1] + [1] * (_rank(output) - 1)))
        filled = editor.before(node, "Cast", shape, to=int(_BOOL), dtype=_BOOL)
        ones = editor.before(node, "Cast", filled, to=int(ir.DataType.INT64), dtype=ir.DataType.INT64)
        editor.adjust(node, [editor.before(node, "Expand", column, ones), shape])
    editor.adjust(node, allowzero=None)


@_step(BELOW[13], "Softmax", "LogSoftmax", "Hardmax")
def _over_the_last_axis(context: Context, node: ir.Node) -> None:
    """They used to span every axis from `axis` on."""
    editor, x, axis = context.editor, operand(node, 0), setting(node, "axis", -1)
    last = _rank(x) - 1
    if axis in (-1, last):
        editor.adjust(node, axis=last)
        return
    order = list(range(last + 1))
    order[axis], order[last] = last, order[axis]
    y = editor.before(node, node.op_type, editor.before(node, "Transpose", x, perm=order), axis=last)
    editor.rewrite(node, "Transpose", y, perm=order)


@_step(BELOW[13], "Resize")
def _empty_for_absent(context: Context, node: ir.Node) -> None:
    x, *operands = node.inputs
    context.editor.adjust(
        node, [x, *(np.zeros(0, np.float32) if each is None else each for each in operands)]
    )


@_step(BELOW[13], "QuantizeLinear", "DequantizeLinear")
def _one_scale(context: Context, node: ir.Node) -> None:
    if dims_of(operand(node, 1)) not in ([], [1]):
        raise UnsupportedError("with a scale for each channel needs opset 13")
    context.editor.adjust(node, axis=None)


@_step(BELOW[12], "GreaterOrEqual", "LessOrEqual")
def _strict_or_equal(context: Context, node: ir.Node) -> None:
    editor, strict = context.editor, node.op_type.removesuffix("OrEqual")
    parts = [editor.before(node, op_type, *node.inputs, dtype=_BOOL) for op_type in (strict, "Equal")]
    editor.rewrite(node, "Or", *parts)


@_step(BELOW[12], "Max", "Min", "Clip")
def _integer_extremes(context: Context, node: ir.Node) -> None:
    editor, result = context.editor, operand(node, 0)
    if not _is_integer(result):
        return
    kinds = ["Max", "Min"] if node.op_type == "Clip" else [node.op_type] * len(node.inputs)
    for kind, other in zip(kinds, node.inputs[1:], strict=False):
        if other is not None:
            beaten = editor.before(node, "Less" if kind == "Max" else "Greater", result, other, dtype=_BOOL)
            result = editor.before(node, "Where", beaten, other, result, dtype=result.dtype)
    editor.rewrite(node, "Identity", result)


@_step(BELOW[12], "Pow")
def _exponent_like_base(context: Context, node: ir.Node) -> None:
    base, exponent = operand(node, 0), operand(node, 1)
    if base.dtype and base.dtype != exponent.dtype:
        cast = context.editor.before(node, "Cast", exponent, to=int(base.dtype), dtype=base.dtype)
        context.editor.adjust(node, [base, cast])


@_step(BELOW[12], "Celu")
def _celu(context: Context, node: ir.Node) -> None:
    editor, x = context.editor, operand(node, 0)
    alpha = _like(x, setting(node, "alpha", 1.0))
    editor.rewrite(node, "Mul", editor.before(node, "Elu", editor.before(node, "Div", x, alpha)), alpha)
