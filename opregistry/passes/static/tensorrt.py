"""Exact forms, in the types that TensorRT 10 documents, for what the recipes write in others."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from opregistry.graph import Builder, Value
from opregistry.passes.editor import Editor, Rules, constant_of, dims_of, operand, setting
from opregistry.passes.rebuilding import rebuild

TYPES = Rules()

_BOOL, _INT32 = ir.DataType.BOOL, ir.DataType.INT32
_LONGEST_BY_MASK = 64


@TYPES.on("ScatterElements", "ScatterND")
def _scatter_integers(editor: Editor, node: ir.Node) -> None:
    if operand(node, 0).dtype == _BOOL:
        x, updates = (editor.before(node, "Cast", node.inputs[place], to=_INT32) for place in (0, 2))
        [result] = editor.several_before(node, node.op_type, 1, [x, node.inputs[1], updates], node.attributes)
        editor.rewrite(node, "Cast", result, to=_BOOL)


@TYPES.on("Clip")
def _clip_integers(editor: Editor, node: ir.Node) -> None:
    result = operand(node, 0)
    if result.dtype is not None and result.dtype.is_integer():
        for op_type, limit in zip(("Max", "Min"), node.inputs[1:], strict=False):
            result = result if limit is None else editor.before(node, op_type, result, limit)
        editor.replace(node, result)


@TYPES.on("CumSum")
def _sum_few_integers(editor: Editor, node: ir.Node) -> None:
    """Such as the counts of each image."""
    x, dims, given = operand(node, 0), dims_of(operand(node, 0)), constant_of(node.inputs[1])
    if x.dtype is None or not x.dtype.is_integer() or dims is None or given is None:
        return
    axis = given.item() % len(dims)
    if not isinstance(length := dims[axis], int) or length > _LONGEST_BY_MASK:
        return
    terms = np.tri(length, k=-setting(node, "exclusive", 0))

    def by_mask(g: Builder, x: Value, _: Value) -> Value:
        products = g.unsqueeze(g.move_axis(x, axis, -1), [-2]) * (
            terms.T if setting(node, "reverse") else terms
        )
        return g.move_axis(g.sum(products, [-1]), -1, axis)

    rebuild(editor, node, by_mask)
