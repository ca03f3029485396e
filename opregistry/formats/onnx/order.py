"""Puts a graph's nodes in order, and gives each of its values one writer."""

from __future__ import annotations

import graphlib
from collections import Counter
from collections.abc import Iterator

from opregistry.errors import FileError
from opregistry.formats.onnx.file import OnnxFile
from opregistry.formats.onnx.tree import FileGraph, FileNode, Report


def tidy(root: FileGraph, file: OnnxFile, report: Report) -> None:
    for graph in list(root.graphs()):
        proto = graph.proto
        names = [node.name for node in proto.node if node.name]
        if len(set(names)) < len(names):
            report.of_file("Nodes that shared a name were renamed")
        if len({each.name for each in proto.input}) < len(proto.input):
            report.of_file("An input that was listed twice is listed once")
        if len({each.name for each in proto.initializer}) < len(proto.initializer):
            report.of_file("Of weights that share a name the last is used, as in onnxruntime", tolerated=True)
        given = {each.name for each in proto.input} | {each.name for each in proto.initializer}
        writes = Counter(name for node in graph.nodes for name in node.outputs if name)
        if repeated := {name for name, count in writes.items() if count + (name in given) > 1}:
            _rename_overwritten(graph, repeated, given, file)
            report.of_file("A name that was written twice means its latest value")
        _sort(graph, given, file, report)
    _drop_orphans(root, report)


def idle_nodes(graph: FileGraph) -> list[FileNode]:
    """Those that no output needs, as editing a graph leaves them. The nodes must be in order."""
    needed, idle = {each.name for each in graph.proto.output}, []
    for node in reversed(graph.nodes):
        if needed.isdisjoint(node.outputs):
            idle.append(node)
        else:
            needed.update(filter(None, _reads(node)))
    return idle[::-1]


def _drop_orphans(graph: FileGraph, report: Report) -> None:
    proto, orphans = graph.proto, set()
    known = {"", *(name for node in graph.nodes for name in node.outputs)}
    known.update([each.name for each in proto.input], [each.name for each in proto.initializer])
    known.update(each.values.name for each in proto.sparse_initializer)
    for node in idle_nodes(graph):
        if not known.issuperset(_reads(node)):
            report.of_node(node, "it lacks an input and no output needs it, so it was dropped")
            known.difference_update(filter(None, node.outputs))
            orphans.add(node)
    graph.nodes = [node for node in graph.nodes if node not in orphans]


def _rename_overwritten(graph: FileGraph, repeated: set[str], given: set[str], file: OnnxFile) -> None:
    """It has one reading if each value is read before the next takes its name, as in an in-place layer."""
    last = {name: node for node in graph.nodes for name in node.outputs}
    kept = {each.name for each in graph.proto.output}
    current = {name: name for name in repeated & given}
    unread = set(current)
    for step, node in enumerate(graph.nodes):
        unclear = (set(node.inputs) - current.keys()) | {x for each in node.graphs for x in _outer(each)}
        node.inputs, unread = [current.get(name, name) for name in node.inputs], unread - set(node.inputs)
        for index, name in enumerate(node.outputs):
            if name in repeated:
                unclear |= unread & {name}
                if last[name] is not node or name not in kept:
                    node.outputs[index] = f"{name}/written{step}"
                current[name] = node.outputs[index]
                unread.add(name)
        if unclear & repeated:
            name = min(unclear & repeated)
            cause = f"{name!r} is both given and written" if name in given else f"two nodes write {name!r}"
            raise FileError(f"{file} is damaged: {cause}, and it is not clear which is meant.")


def _sort(graph: FileGraph, given: set[str], file: OnnxFile, report: Report) -> None:
    producers = {name: node for node in graph.nodes for name in node.outputs if name and name not in given}
    needs = {node: [producers[name] for name in _reads(node) if name in producers] for node in graph.nodes}
    position = {node: index for index, node in enumerate(graph.nodes)}
    if all(position[source] < position[node] for node in graph.nodes for source in needs[node]):
        return
    try:
        graph.nodes = list(graphlib.TopologicalSorter(needs).static_order())
    except graphlib.CycleError as error:
        raise FileError(f"{file} is damaged: node {error.args[1][0].name!r} needs its own result.") from None
    report.of_file("The nodes were sorted, so that each follows those that it reads", tolerated=True)


def _reads(node: FileNode) -> Iterator[str]:
    yield from node.inputs
    for graph in node.graphs:
        yield from _outer(graph)


def _outer(graph: FileGraph) -> set[str]:
    """What a subgraph reads from the graphs around it."""
    proto = graph.proto
    own = {name for node in graph.nodes for name in node.outputs}
    own.update([each.name for each in proto.input], [each.name for each in proto.initializer])
    return {*(name for node in graph.nodes for name in _reads(node)), *(x.name for x in proto.output)} - own
