"""Removes the nodes that lowering one operator at a time leaves behind. No weight changes its numbers."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np
import onnx_ir as ir

from opregistry.passes.editor import (
    Editor,
    Rules,
    constant_of,
    dims_of,
    is_private,
    made_by,
    number_operand,
    operand,
    setting,
)

_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1}
_RANDOM = ("Random", "Bernoulli", "Multinomial", "Dropout")


SIMPLIFY = Rules()


def is_random(node: ir.Node) -> bool:
    return node.op_type.startswith(_RANDOM)


def merge_repeated_nodes(editor: Editor) -> None:
    computed: dict[Hashable, ir.Node] = {}
    for node in list(editor.graph.all_nodes()):
        if (key := _computation(node)) and (first := computed.setdefault(key, node)) is not node:
            editor.replace(node, *first.outputs)


def _unchanged_operand(node: ir.Node) -> ir.Value | None:
    """The input that the node merely passes on."""
    x, [output] = node.inputs[0], node.outputs
    if x is None:
        return None
    dims = dims_of(output)
    same_shape = dims is not None and None not in dims and dims == dims_of(x)
    if (
        node.op_type == "Identity"
        or (node.op_type == "Cast" and x.dtype == setting(node, "to"))
        or (node.op_type in ("Reshape", "Expand", "Flatten") and same_shape)
        or (node.op_type == "Transpose" and (order := setting(node, "perm")) and list(order) == sorted(order))
    ):
        return x
    if node.op_type in _NEUTRAL:
        for kept, other in [(0, 1), (1, 0)] if node.op_type in ("Add", "Mul") else [(0, 1)]:
            if (number := number_operand(node, other)) is not None and _is_neutral(node.op_type, number):
                return operand(node, kept)
    return None


def _is_neutral(op_type: str, number: np.ndarray) -> bool:
    """Adding 0.0 makes -0.0 positive, which decides the sign of a later quotient."""
    if (
        op_type in ("Add", "Sub")
        and number.dtype.kind not in "iu"
        and np.signbit(number) != (op_type == "Add")
    ):
        return False
    return bool(number == _NEUTRAL[op_type])


def _computation(node: ir.Node) -> Hashable:
    """Equal for nodes that give the same result. None where that is not known."""
    opaque = (ir.AttributeType.GRAPH, ir.AttributeType.TENSOR)
    if node.domain or len(node.outputs) != 1 or not node.inputs or is_random(node):
        return None
    if any(each.type in opaque for each in node.attributes.values()):
        return None
    attributes = ((name, repr(each.value)) for name, each in node.attributes.items())
    return node.graph, node.op_type, *node.inputs, *attributes


@SIMPLIFY.on("Cast")
def _skip_lossless_cast(editor: Editor, node: ir.Node) -> None:
    while (earlier := made_by(operand(node, 0), "Cast")) and _holds(earlier.outputs[0], operand(earlier, 0)):
        node.replace_input_with(0, earlier.inputs[0])


def _holds(wide: ir.Value, narrow: ir.Value) -> bool:
    if wide.dtype is None or narrow.dtype is None:
        return False
    same_kind = wide.dtype.numpy().kind == narrow.dtype.numpy().kind != "V"
    return narrow.dtype == ir.DataType.BOOL or (same_kind and wide.dtype.bitwidth >= narrow.dtype.bitwidth)


@SIMPLIFY.on("Transpose")
def _merge_transposes(editor: Editor, node: ir.Node) -> None:
    earlier = made_by(operand(node, 0), "Transpose")
    if earlier and (first := setting(earlier, "perm")) and (second := setting(node, "perm")):
        editor.adjust(node, earlier.inputs, perm=[first[axis] for axis in second])


@SIMPLIFY.on("Reshape")
def _make_shape_constant(editor: Editor, node: ir.Node) -> None:
    """ONNX's 0 (as in the input) and -1 (the rest) can replace most arithmetic on sizes."""
    sources = [operand(node, 0)]
    while earlier := made_by(sources[0], "Reshape", "Flatten", "Squeeze", "Unsqueeze"):
        sources.insert(0, operand(earlier, 0))
    wanted = dims_of(node.outputs[0])
    if wanted is None or 0 in wanted:
        return
    for source in sources:
        had = dict(enumerate(dims_of(source) or ()))
        shape = [
            size if isinstance(size, int) else 0 if size is not None and had.get(axis) == size else -1
            for axis, size in enumerate(wanted)
        ]
        # The rest of an empty tensor has no one size.
        if shape.count(-1) <= (0 if node.outputs[0] in editor.may_be_empty and 0 in shape else 1):
            editor.rewrite(node, "Reshape", source, np.array(shape, np.int64))
            return


@SIMPLIFY.on("Reshape")
def _gather_shuffled_channels(editor: Editor, node: ir.Node) -> None:
    """Splitting an axis, swapping the parts and joining them takes shape arithmetic if sizes are free."""
    swap = made_by(operand(node, 0), "Transpose")
    split = swap and made_by(operand(swap, 0), "Reshape")
    if swap is None or split is None or constant_of(split.inputs[1]) is not None:
        return
    x, parts = operand(split, 0), dims_of(split.outputs[0])
    dims = dims_of(x)
    if not dims or not parts or None in dims or dims != dims_of(node.outputs[0]) or len(dims) < 2:
        return
    swaps_channels = list(setting(swap, "perm", ())) == [0, 2, 1, *range(3, len(parts))]
    if swaps_channels and parts[:1] + parts[3:] == dims[:1] + dims[2:]:
        groups, size = parts[1:3]
        if isinstance(groups, int) and isinstance(size, int) and groups * size == dims[1]:
            order = np.arange(groups * size).reshape(groups, size).T.reshape(-1)
            editor.rewrite(node, "Gather", x, order, axis=1)


@SIMPLIFY.on("Add")
def _fuse_bias(editor: Editor, add: ir.Node) -> None:
    """Makes the addition of a bias into the layer before it, with that bias."""
    y, stored = operand(add, 0), operand(add, 1)
    layer, bias, dims = made_by(y, "Conv", "ConvTranspose", "Gemm", "MatMul"), constant_of(stored), dims_of(y)
    if layer is None or bias is None or not dims or len(dims) < max(2, bias.ndim) or len(layer.inputs) != 2:
        return
    per_channel = [1, dims[1], *[1] * (len(dims) - 2)]
    if [1] * (len(dims) - bias.ndim) + list(bias.shape) != per_channel or bias.dtype.kind != "f":
        return
    if not is_private(y) or layer.graph is not add.graph:
        return
    if layer.op_type == "MatMul" and any(len(dims_of(operand(layer, side)) or ()) != 2 for side in (0, 1)):
        return
    if bias.ndim != 1:
        stored = editor.weight(bias.reshape(-1), f"{(stored.name or '').removesuffix('/')}/")
    layer.op_type = "Gemm" if layer.op_type == "MatMul" else layer.op_type
    editor.adjust(layer, [*layer.inputs, stored], beta=None)
    editor.take_over(add, layer)


@SIMPLIFY.on("Identity", "Cast", "Reshape", "Expand", "Flatten", "Transpose", *_NEUTRAL)
def _remove_if_idle(editor: Editor, node: ir.Node) -> None:
    if (same := _unchanged_operand(node)) is not None:
        editor.replace(node, same)
