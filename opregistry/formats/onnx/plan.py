"""Decides what each node of a file is, and what must be repaired. It reads no tensor."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import onnx

from opregistry.errors import FileError
from opregistry.formats.mappings import Mappings
from opregistry.formats.onnx import aten_nodes, caffe2_exporter, complex_values, early_files, order, stamps
from opregistry.formats.onnx.binding import Binder
from opregistry.formats.onnx.early_files import FIRST_SUPPORTED_OPSET
from opregistry.formats.onnx.element_types import ElementTypes
from opregistry.formats.onnx.exporters import Exporters
from opregistry.formats.onnx.file import OnnxFile
from opregistry.formats.onnx.tree import (
    FileGraph,
    FileNode,
    Kind,
    Report,
    domain_of,
    pytorch_version,
    read_graph,
)
from opregistry.graph.target import OPSET
from opregistry.io import limits
from opregistry.io.files import reading


@dataclass
class Plan:
    file: OnnxFile
    graph: FileGraph
    opsets: dict[str, int]
    repairs: list[str]
    notes: list[str]
    # Nothing is wrong with the file but its custom nodes.
    only_lacks_operators: bool
    # onnxruntime runs the file rightly as it is, though it may list repairs that a port needs.
    runs_as_it_is: bool
    # The opset of the repaired file.
    written_opset: int

    @property
    def unknown_nodes(self) -> list[FileNode]:
        return [node for node in self.graph.all_nodes() if node.kind is Kind.UNKNOWN]

    @property
    def is_valid(self) -> bool:
        """Whether the file is right as it is."""
        return not self.repairs and not any(node.blocker for node in self.graph.all_nodes())


def make_plan(file: OnnxFile, mappings: Mappings | None = None) -> Plan:
    with reading(str(file)):
        limits.check_nodes(_expanded_nodes(file.proto))
        return _plan(file, mappings)


def _expanded_nodes(model: onnx.ModelProto) -> int:
    """How many nodes there will be once each call of a function is replaced by its body."""
    bodies = {(each.domain, each.name, each.overload): each.node for each in model.functions}
    counts: dict[tuple[str, str, str], int] = {}

    def count(nodes: Sequence[onnx.NodeProto], depth: int) -> int:
        limits.check_nesting(depth, things="subgraphs or functions")
        total = 0
        for node in nodes:
            if (key := (node.domain, node.op_type, node.overload)) in bodies and key not in counts:
                counts[key] = count(bodies[key], depth + 1)
            total += counts.get(key, 1)
            total += sum(count(each.g.node, depth + 1) for each in node.attribute if each.HasField("g"))
        return total

    return count(model.graph.node, 0)


def _plan(file: OnnxFile, mappings: Mappings | None) -> Plan:
    model, report = _without_functions(file), Report()
    opsets = {domain_of(each): max(each.version, 1) for each in model.opset_import}
    stamp = opsets.get("", 1)
    opset = stamps.usable_opset(model, stamp, report)
    graph = read_graph(model.graph, opsets | {"": opset}, report)
    if opset < FIRST_SUPPORTED_OPSET and any(not node.domain for node in graph.all_nodes()):
        if "" not in opsets:
            report.of_file("The file names no opset, so it is read as opset 1")
        report.of_file(f"Opset {opset} was upgraded to {OPSET}")

    order.tidy(graph, file, report)
    stamps.note_idle_imports(opsets, graph.all_nodes(), report)

    binder = Binder(file, mappings or {}, report)
    binder.apply_mappings(graph.all_nodes())
    exporters = Exporters(file, model, graph, report)
    exporters.repair()
    aten_nodes.absorb_helpers(graph, file)
    complex_values.split(graph, file)
    caffe2_exporter.pass_on_scales(graph.all_nodes())
    unbound = [node for node in graph.all_nodes() if node.kind is Kind.UNKNOWN]
    version = pytorch_version(model)
    for node in unbound:
        # PyTorch has promoted types since 1.3.
        node.scalars_adapt = exporters.from_mxnet or (version < (1, 3) if version else opset <= 9)
        if not node.domain and opset < FIRST_SUPPORTED_OPSET:
            early_files.repair(node, report)
        binder.bind(node)
    for node in order.idle_nodes(graph):
        if node.kind is Kind.UNKNOWN:
            report.of_node(node, "it is unknown and no output needs it, so it is left out")
    standard = [node for node in unbound if node.kind is Kind.STANDARD]
    stamps.repair(standard, opset, report)
    stamps.block_changed(standard, stamp, opset)
    element_types = ElementTypes(graph, report)
    if exporters.from_mxnet:
        element_types.narrow_inputs()
    element_types.check()
    written = max(OPSET, opset, *(node.opset for node in standard))
    repairs, notes = report.lines(), exporters.notes
    return Plan(file, graph, opsets, repairs, notes, report.has_only_bindings, report.is_tolerated, written)


def _without_functions(file: OnnxFile) -> onnx.ModelProto:
    if not file.proto.functions:
        return file.proto
    from onnx.inliner import inline_local_functions

    try:
        return inline_local_functions(file.proto)
    except (onnx.checker.ValidationError, RuntimeError, ValueError) as error:
        raise FileError(f"{file} has functions that cannot be expanded: {error}") from None
