"""Finds the weights that a graph itself keeps from training."""

from __future__ import annotations

import onnx_ir as ir

from opregistry.graph.training import DOMAIN


def reached_by_gradients(graph: ir.Graph) -> set[ir.Value]:
    """All but the values that lie wholly behind a StopGradient, as a detector's first stages do.

    Such a weight must not ask for a gradient: DistributedDataParallel would wait for it.
    """
    reached: set[ir.Value] = set()
    pending = list(graph.outputs)
    while pending:
        if (value := pending.pop()) not in reached:
            reached.add(value)
            if (node := value.producer()) is not None:
                pending.extend(each for each in _receivers(node) if each is not None)
    return reached


def _receivers(node: ir.Node) -> list[ir.Value | None]:
    if (node.domain, node.op_type) in ((DOMAIN, "StopGradient"), ("", "Shape"), ("", "Size")):
        return []
    if (node.domain, node.op_type) == (DOMAIN, "CustomGradient"):
        return [node.inputs[index] for index in node.attributes["receivers"].as_ints()]
    bodies = [each.as_graph() for each in node.attributes.values() if each.type == ir.AttributeType.GRAPH]
    return [*node.inputs, *(output for body in bodies for output in body.outputs)]
