"""Finds where a graph's sizes or control flow depend on the contents of tensors.

TensorRT and most NPU compilers want every size to follow from the sizes of the inputs.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

import onnx_ir as ir

from opregistry.graph import checks
from opregistry.graph.legacy import LegacyGraph, needed_nodes, subgraphs, values_read
from opregistry.graph.lower import Lowered
from opregistry.passes.editor import dims_of

# The operands whose contents decide an operator's output sizes, or what it runs.
DECIDING_OPERANDS = {
    "Compress": (1,),
    "ConstantOfShape": (0,),
    "Expand": (1,),
    "If": (0,),
    "NonMaxSuppression": (0, 1),
    "NonZero": (0,),
    "OneHot": (1,),
    "Pad": (1,),
    "Range": (0, 1, 2),
    "Reshape": (1,),
    "Resize": (2, 3),
    "Slice": (1, 2, 3, 4),
    "Split": (1,),
    "Tile": (1,),
    "TopK": (1,),
    "Unique": (0,),
}
# These choose rows or run a subgraph. The others only follow a size that was computed before them.
_SELECTING = frozenset({"Compress", "If", "Loop", "NonMaxSuppression", "NonZero", "Unique"})


@dataclass
class DataDependence:
    nodes: list[ir.Node] = field(default_factory=list)
    # All that depends on the contents of the inputs, and not on their sizes alone.
    data: set[ir.Value] = field(default_factory=set)
    # All that is computed from `nodes`. Any of it may be empty.
    downstream: set[ir.Value] = field(default_factory=set)


def data_dependence(graph: ir.Graph, empty_inputs: Iterable[ir.Value] = ()) -> DataDependence:
    fed = {value for value in graph.inputs if value.const_value is None}
    found = DataDependence(data=fed, downstream=set(empty_inputs))
    _trace(graph, found)
    return found


def computed_from(graph: ir.Graph, start: ir.Node) -> DataDependence:
    """As if this node of the main graph were the only data-dependent one."""
    return DataDependence([start], data_dependence(graph).data, _downstream_of(graph, [start]))


def ranked_values(graph: ir.Graph) -> set[ir.Value]:
    """Those whose rows a small change of the scores can swap, add or drop."""
    ranking = ("TopK", "NonMaxSuppression", "NonZero", "Compress")
    core = (node for node in graph if node.domain and _decides(node, set()))
    return _downstream_of(graph, [*core, *(node for node in graph if node.op_type in ranking)])


def _downstream_of(graph: ir.Graph, starts: Iterable[ir.Node]) -> set[ir.Value]:
    found = {output for node in starts for output in node.outputs}
    for node in graph:
        if not found.isdisjoint(values_read(node)):
            found.update(node.outputs)
    return found


def _trace(graph: ir.Graph, found: DataDependence) -> None:
    data = found.data
    for node in graph:
        if checks.is_trap(node):
            continue
        read = values_read(node)
        follows = not found.downstream.isdisjoint(read)
        decides = _decides(node, data)
        if decides and (node.op_type in _SELECTING or not follows):
            found.nodes.append(node)
        bodies = subgraphs(node)
        for body in bodies:
            data.update(body.inputs)
            found.downstream.update(body.inputs)
            _trace(body, found)
        if decides or follows or bodies:
            found.downstream.update(node.outputs)
        if follows or (node.op_type not in ("Shape", "Size") and not data.isdisjoint(read)):
            data.update(node.outputs)


def _decides(node: ir.Node, data: set[ir.Value]) -> bool:
    if node.domain:
        # A core node that gives a number of rows that none of its inputs has.
        sizes = {dim for value in node.inputs if value is not None for dim in dims_of(value) or ()}
        rows = [dims[0] for output in node.outputs if (dims := dims_of(output))]
        return any(not isinstance(count, int) and count not in sizes for count in rows)
    operands = DECIDING_OPERANDS.get(node.op_type, ())
    return node.op_type == "Loop" or any(
        node.inputs[index] in data for index in operands if index < len(node.inputs)
    )


def cut_before(source: LegacyGraph, lowered: Lowered, dependence: DataDependence) -> list[str]:
    """The last legacy tensors that come before every data-dependent node."""
    computed: set[ir.Value] = set(source.graph.inputs)
    late: set[ir.Value] = set()
    cut: list[ir.Value] = []
    for node in needed_nodes(source.graph):
        read = values_read(node)
        if not late.isdisjoint(read) or any(
            lowered.tensors.get(v) in dependence.downstream for v in node.outputs
        ):
            late.update(node.outputs)
            cut += read
        elif not computed.isdisjoint(read):
            computed.update(node.outputs)
    early = (value for value in (*cut, *source.graph.outputs) if value in computed and value.producer())
    return list(
        dict.fromkeys(value.name or "" for value in early if lowered.tensors.get(value) in dependence.data)
    )
