"""Finds the weights that a graph itself keeps from training."""

from __future__ import annotations

from collections.abc import Mapping

import onnx_ir as ir

from opregistry import catalog
from opregistry.backends.torch.generator.state import trains
from opregistry.core import DOMAIN_PREFIX
from opregistry.errors import Error
from opregistry.graph.legacy import one_node_graph
from opregistry.graph.lower import lower
from opregistry.graph.target import Target
from opregistry.graph.training import DOMAIN, FROZEN

# For a free size, where a lowering is made only to be looked at.
_ANY_SIZE = 2


def training_weights(graph: ir.Graph) -> set[ir.Value]:
    """Those that are not frozen, nor wholly behind a StopGradient, as a detector's first stages are.

    Such a weight must not ask for a gradient: DistributedDataParallel would wait for it. But where no
    output has a gradient, as after non-maximum suppression, that says nothing about the weights.
    """
    weights = {value for value in graph.initializers.values() if trains(value) and not _is_held(value)}
    receivers: dict[ir.Node, list[ir.Value | None]] = {}
    for node in graph.all_nodes() if weights else ():
        if node.domain.startswith(DOMAIN_PREFIX) and (plain := _lowering_of(node)) is not None:
            # A core node trains as its lowering does.
            pairs = list(zip(filter(None, node.inputs), plain.inputs, strict=True))
            reached = _reached(plain, {})
            receivers[node] = [outer for outer, inner in pairs if inner in reached]
            weights -= {outer for outer, inner in pairs if _is_held(inner)}
    return weights & _reached(graph, receivers) or weights


def _is_held(value: ir.Value) -> bool:
    """Frozen, or detached wherever it is read, as anchors are."""
    readers = {node.op_type for node in value.consumers()} - {"Shape"}
    return bool(value.meta.get(FROZEN)) or readers == {"StopGradient"}


def _lowering_of(node: ir.Node) -> ir.Graph | None:
    """None for an operator with a gradient kernel, or where the lowering needs more than is known."""
    entry = catalog.find(node.domain.removeprefix(DOMAIN_PREFIX), node.op_type)
    if entry is None or entry.kernel is None or not entry.lowering_module:
        return None
    attributes = {name: attribute.value for name, attribute in node.attributes.items()}
    examples = {
        f"input{index}": (value.dtype, [dim if isinstance(dim, int) else _ANY_SIZE for dim in value.shape])
        for index, value in enumerate(node.inputs)
        if value is not None and value.dtype is not None and value.shape is not None
    }
    present = [value is not None for value in node.inputs]
    # A registered gradient may name an optional input that the node leaves out.
    wanted = present + [False] * (len(entry.kernel.schema.inputs) - len(present))
    try:
        if entry.kernel.gradient_steps(attributes, wanted, len(node.outputs)):
            return None
        source = one_node_graph(entry.framework, entry.name, present, attributes)
        return lower(source, Target("torch", native=False), examples).model.graph
    except Error:
        return None


def _reached(graph: ir.Graph, receivers: Mapping[ir.Node, list[ir.Value | None]]) -> set[ir.Value]:
    reached: set[ir.Value] = set()
    pending = list(graph.outputs)
    while pending:
        value = pending.pop()
        if value not in reached and (value.dtype is None or not _is_discrete(value.dtype)):
            reached.add(value)
            if (node := value.producer()) is not None:
                pending.extend(filter(None, receivers[node] if node in receivers else _receivers(node)))
    return reached


def _is_discrete(dtype: ir.DataType) -> bool:
    return dtype == ir.DataType.BOOL or dtype.is_integer()


def _receivers(node: ir.Node) -> list[ir.Value | None]:
    if (node.domain, node.op_type) == (DOMAIN, "StopGradient"):
        return []
    if (node.domain, node.op_type) == (DOMAIN, "CustomGradient"):
        return [node.inputs[index] for index in node.attributes["receivers"].as_ints()]
    bodies = [each.as_graph() for each in node.attributes.values() if each.type == ir.AttributeType.GRAPH]
    return [*node.inputs, *(output for body in bodies for output in body.outputs)]
