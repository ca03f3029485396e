"""Describes a model, and finds everything that blocks it."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir

from opregistry import catalog
from opregistry.api.operators import Operator
from opregistry.api.porting import Shapes, lower_for_shapes
from opregistry.backends.onnxruntime.session import Session
from opregistry.errors import Error, UnsupportedError
from opregistry.graph.legacy import LegacyGraph, needed_nodes
from opregistry.graph.lower import ExampleNeeded, Examples, blockers, with_inner_nodes
from opregistry.graph.target import Target
from opregistry.graph.tensor_info import TensorInfo, info_of
from opregistry.io import onnxruntime_package
from opregistry.passes.naming import name_sizes


@dataclass(frozen=True)
class OperatorUse:
    """How many of a model's nodes are of one operator, and how that is supported."""

    name: str
    count: int
    support: str


@dataclass(frozen=True)
class Inspection:
    """What `Model.inspect` finds. `dataclasses.asdict` of it is what `inspect --json` prints.

    format: the framework and its version, in words.
    parameters: the count of stored numbers. None where weights are missing and their shapes not recorded.
    notes, repairs: how the files were read, and what was mended.
    blockers: what stops the model, a line each.
    needs_native: what stops only a port to standard ONNX.
    shapes_checked: whether the whole graph was lowered, and given to onnxruntime where that is installed.
        It takes the weights, and the rank of each input.
    """

    format: str
    files: list[Path]
    inputs: list[TensorInfo]
    outputs: list[TensorInfo]
    parameters: int | None
    missing_weights: list[str]
    operators: list[OperatorUse]
    notes: list[str]
    repairs: list[str]
    blockers: list[str]
    needs_native: list[str]
    shapes_checked: bool


def inspect(source: LegacyGraph, examples: Examples, shapes: Shapes) -> Inspection:
    nodes = needed_nodes(source.graph)
    blocking = blockers(nodes, Target("onnx"))
    only_native = [line for line in blockers(nodes, Target("onnx", False)) if line not in blocking]
    lowered = None
    if not blocking and not source.missing_weights:
        try:
            lowered = lower_for_shapes(source, Target("onnx"), examples, shapes)
            name_sizes(lowered.model.graph, source.size_names)
        except ExampleNeeded:
            pass
        except UnsupportedError as error:
            blocking = [str(error)]
    graph = lowered.model.graph if lowered else source.graph
    inputs = {value.name: info_of(value) for value in graph.inputs}
    outputs = list(map(info_of, graph.outputs, source.output_names))
    try:
        if lowered and onnxruntime_package.is_installed():
            Session(lowered)
    except Error as error:
        blocking = [str(error)]
    counts = Counter((node.domain, node.op_type) for node in with_inner_nodes(nodes))
    return Inspection(
        format=source.format,
        files=list(source.files),
        inputs=[inputs[name] for name in source.input_names()],
        outputs=outputs,
        parameters=_parameter_count(source),
        missing_weights=list(source.missing_weights),
        operators=[_use(domain, name, count) for (domain, name), count in counts.most_common()],
        notes=list(source.notes),
        repairs=list(source.repairs),
        blockers=blocking,
        needs_native=only_native,
        shapes_checked=lowered is not None,
    )


def _parameter_count(source: LegacyGraph) -> int | None:
    shapes = [
        value.shape if value.const_value is None else ir.Shape(value.const_value.shape.numpy())
        for value in source.graph.initializers.values()
    ]
    sizes = [math.prod(shape.numpy()) for shape in shapes if shape is not None and shape.is_static()]
    return sum(sizes) if len(sizes) == len(shapes) else None


def _use(framework: str, name: str, count: int) -> OperatorUse:
    if not framework:
        return OperatorUse(name, count, "standard ONNX")
    entry = catalog.find(framework, name)
    return OperatorUse(f"{framework}::{name}", count, Operator(entry).support if entry else "unknown")
