"""From a symbol and its arrays to a legacy graph."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
import onnx_ir as ir

from opregistry.formats.mxnet.families import is_label_slot, output_names
from opregistry.formats.mxnet.open_sizes import settle_open_sizes
from opregistry.formats.mxnet.symbol import Node, Reference, Symbol
from opregistry.formats.mxnet.variables import Variables
from opregistry.graph.legacy import LegacyGraph, legacy_node, weight
from opregistry.io import limits

# The attributes under which a node's subgraphs reach its lowering.
_SUBGRAPHS = {"_cond": ("cond", "then_branch", "else_branch"), "_while_loop": ("cond", "func")}


def to_graph(
    symbol: Symbol, arrays: Mapping[str, np.ndarray], name: str, wanted: Collection[str] = ()
) -> LegacyGraph:
    """`wanted` are the tensors that will become outputs. A node's name stands for its first output."""
    settle_open_sizes(symbol)
    roles = Variables(symbol, arrays)
    variables: dict[str, ir.Value] = {}
    inputs: dict[int, ir.Value] = {}
    missing: list[str] = []

    def variable(index: int, node: Node) -> ir.Value:
        if node.name in variables:
            return variables[node.name]
        value = ir.Value(name=node.name)
        if node.name in arrays:
            value = weight(node.name, np.asarray(arrays[node.name]), roles.trains(index))
        elif roles.is_weight(index):
            missing.append(node.name)
        else:
            inputs[index] = value
        variables[node.name] = value
        return value

    nodes, heads = _nodes(symbol, variable)
    for node in nodes:
        if node.name in wanted and node.name not in variables:
            node.outputs[0].name = node.name
    tensors = [*variables.values(), *(value for node in nodes for value in node.outputs)]
    label_nodes, for_labels = _label_part(
        nodes, [value for value in tensors if value.name in wanted] or heads
    )
    labels = for_labels.intersection(inputs.values())
    for index, value in inputs.items():
        roles.imply_type(index, value, value in labels)

    fed = set(inputs.values())
    stored = [value for value in variables.values() if value not in fed]
    graph = ir.Graph(list(inputs.values()), heads, nodes=nodes, initializers=stored, name=name)
    return LegacyGraph(
        graph,
        frozenset(value.name or "" for value in labels),
        label_nodes=frozenset(label_nodes),
        missing_weights=missing,
    )


def _nodes(symbol: Symbol, variable: Callable[[int, Node], ir.Value]) -> tuple[list[ir.Node], list[ir.Value]]:
    """The nodes, in an order that can run, and the outputs."""
    used = [1] * len(symbol.nodes)
    for index, output in (*symbol.heads, *symbol.readers()):
        used[index] = max(used[index], output + 1)
    values: dict[Reference, ir.Value] = {
        (index, 0): variable(index, node) for index, node in enumerate(symbol.nodes) if node.is_variable
    }
    nodes = []
    for index in symbol.ancestry(list(range(len(symbol.nodes)))):
        node = symbol.nodes[index]
        if node.is_variable:
            continue
        bodies = zip(_SUBGRAPHS.get(node.op, ("fn",)), map(_subgraph, node.subgraphs), strict=False)
        attributes: dict[str, Any] = {**node.attributes, **dict(bodies)}
        operands = [values[each] for each in node.inputs]
        made = legacy_node("mxnet", node.op, node.name, operands, attributes, output_names(node, used[index]))
        nodes.append(made)
        values |= {(index, output): value for output, value in enumerate(made.outputs)}
        limits.check_count(len(values), limits.MOST_NODES, "tensors")
    return nodes, [values[head] for head in symbol.heads]


def _subgraph(symbol: Symbol) -> ir.Graph:
    """Every variable is an input, in the order of the file."""
    settle_open_sizes(symbol)
    inputs: list[ir.Value] = []

    def variable(index: int, node: Node) -> ir.Value:
        inputs.append(ir.Value(name=node.name))
        return inputs[-1]

    nodes, heads = _nodes(symbol, variable)
    return ir.Graph(inputs, heads, nodes=nodes)


def _label_part(nodes: list[ir.Node], results: list[ir.Value]) -> tuple[set[ir.Node], set[ir.Value]]:
    """The nodes and the tensors that the results need only as the labels of loss heads."""
    for_results: set[ir.Value | None] = set(results)
    for_labels: set[ir.Value | None] = set()
    label_nodes = set()
    for node in reversed(nodes):
        if not for_results.isdisjoint(node.outputs):
            for slot, value in enumerate(node.inputs):
                (for_labels if is_label_slot(node.op_type, slot) else for_results).add(value)
        elif not for_labels.isdisjoint(node.outputs):
            label_nodes.add(node)
            for_labels.update(node.inputs)
    return label_nodes, {value for value in for_labels - for_results if value is not None}
