"""Keeps the scores of a region with no area NaN, on runtimes whose Relu turns NaN into 0.

The legacy frameworks pool such a region to NaN, so that it is never detected. OpenVINO would score it.
"""

from __future__ import annotations

from functools import partial

import numpy as np
import onnx_ir as ir

from opregistry.passes.editor import (
    Editor,
    Rules,
    constant_of,
    dims_of,
    ints,
    like,
    made_by,
    operand,
    setting,
)

NAN_SCORES = Rules()

# Through each of these, a NaN that begins a region's row reaches all the scores of a dense layer after them.
_HEAD = (
    *("Add", "AveragePool", "BatchNormalization", "Conv", "Flatten", "Gemm", "GlobalAveragePool", "Mul"),
    *("ReduceMean", "Relu", "Reshape", "Squeeze", "Sum"),
)


@NAN_SCORES.on("Softmax", "Sigmoid")
def _restore_nan(editor: Editor, node: ir.Node) -> None:
    pooled, scores, has_relu = operand(node, 0), node.outputs[0], False
    if not made_by(pooled, "Gemm"):
        return
    while layer := made_by(pooled, *_HEAD):
        pooled, has_relu = operand(layer, 0), has_relu or layer.op_type == "Relu"
    rows, dims = dims_of(pooled), dims_of(scores)
    if not has_relu or not rows or not dims or rows[0] != dims[0] or not _may_be_filled(pooled):
        return
    new = partial(editor.before, node)
    first = new("Flatten", new("Slice", pooled, ints([0] * 3), ints([1] * 3), ints([1, 2, 3])))
    computed = editor.several_before(node, node.op_type, 1, node.inputs, node.attributes)[0]
    editor.rewrite(node, "Where", new("IsNaN", first), like(scores, np.nan), computed)


def _may_be_filled(pooled: ir.Value) -> bool:
    """Whether its rows come from a RoiAlign that NaN is written over, at one level of a pyramid or at all."""
    if (joins := made_by(pooled, "Concat", "Gather")) and not setting(joins, "axis"):
        return any(_may_be_filled(each) for each in joins.inputs if each is not None)
    if (fills := made_by(pooled, "Where")) is None or not made_by(operand(fills, 1), "RoiAlign"):
        return False
    fill = constant_of(fills.inputs[2])
    return fill is not None and bool(np.isnan(fill).all())
