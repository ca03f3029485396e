"""Rewrites for inference on a GPU, where each wait for the device and each small kernel counts."""

from __future__ import annotations

import onnx_ir as ir

from opregistry.graph.legacy import subgraphs, values_read
from opregistry.passes.editor import Editor, Rules, dims_of, operand
from opregistry.passes.simplify import is_random

CONTROL_FLOW = Rules()

# These cannot fail, and cost less than asking the device which branch to take.
_HARMLESS = frozenset(
    {"Identity", "Cast", "Not", "And", "Or", "Add", "Sub", "Mul", "Equal", "Less", "Greater"}
)


@CONTROL_FLOW.on("If")
def _choose_without_branching(editor: Editor, node: ir.Node) -> None:
    branches = [node.attributes[name].as_graph() for name in ("then_branch", "else_branch")]
    inner = [each for branch in branches for each in branch]
    pairs = list(zip(*(branch.outputs for branch in branches), strict=True))
    values = [value for each in inner for value in (*each.inputs, *each.outputs) if value is not None]
    if (
        dims_of(operand(node, 0)) == []
        and all(not each.domain and each.op_type in _HARMLESS for each in inner)
        and all(value.shape is not None and value.shape.is_static() for value in values)
        and all(first.shape == second.shape and first.dtype == second.dtype for first, second in pairs)
    ):
        for branch in branches:
            branch.outputs.clear()
        _move_before(node, inner)
        editor.replace(node, *(editor.before(node, "Where", node.inputs[0], *pair) for pair in pairs))


@CONTROL_FLOW.on("Loop")
def _compute_invariants_once(editor: Editor, node: ir.Node) -> None:
    """Only products with weights, which are worth it and cannot fail in a loop that makes no round."""
    [body] = subgraphs(node)
    for each in list(body):
        is_product = not each.domain and each.op_type in ("MatMul", "Gemm", "Conv") and not is_random(each)
        outer = all(value.graph is not body for value in values_read(each))
        if is_product and outer and not each.outputs[0].is_graph_output():
            _move_before(node, [each])


def _move_before(node: ir.Node, moved: list[ir.Node]) -> None:
    assert node.graph is not None
    for each in moved:
        assert each.graph is not None
        each.graph.remove(each)
        node.graph.insert_before(node, each)
