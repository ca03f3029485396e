"""`inspect`."""

from __future__ import annotations

import io
import math
from collections import Counter
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import Any

import onnx_ir as ir

from opregistry import catalog
from opregistry.api.operators import Operator
from opregistry.api.porting import lower_for_shapes
from opregistry.cli.inputs import read_feeds
from opregistry.cli.loading import TensorType, read_quietly, say_notes
from opregistry.cli.options import ImageOptions, Source, parse_shapes
from opregistry.cli.terminal import FAILED, counted, say, say_json, say_table, working
from opregistry.errors import UnsupportedError
from opregistry.execution.feeds import checked_examples
from opregistry.graph.legacy import LegacyGraph, needed_nodes
from opregistry.graph.lower import ExampleNeeded, blockers, with_inner_nodes
from opregistry.graph.target import Target
from opregistry.graph.value import dtype_name
from opregistry.passes.naming import name_sizes


def inspect_model(source: Source, inputs: Sequence[str], shapes: Sequence[str], as_json: bool) -> int:
    legacy = read_quietly(source, weights_optional=True)
    nodes = needed_nodes(legacy.graph)
    with working(f"Inspecting {source.path}"):
        blocking = blockers(nodes, Target("onnx"))
        only_native = [line for line in blockers(nodes, Target("onnx", False)) if line not in blocking]
        graph, untried = legacy.graph, "the weights are missing" if legacy.missing_weights else ""
        if not blocking and not untried:
            try:
                graph = _typed_graph(legacy, inputs, shapes)
            except ExampleNeeded:
                untried = "the files leave the inputs open; give -i or --shape"
            except UnsupportedError as error:
                blocking = [str(error)]
    fed = {value.name: value for value in graph.inputs}
    counts = Counter((node.domain, node.op_type) for node in with_inner_nodes(nodes))
    facts: dict[str, Any] = {
        "format": legacy.format,
        "files": [str(file) for file in legacy.files],
        "inputs": [(name, fed[name]) for name in legacy.input_names()],
        "outputs": list(zip(legacy.output_names, graph.outputs, strict=True)),
        "parameters": _parameter_count(legacy),
        "missing_weights": legacy.missing_weights,
        "operators": [
            {
                "name": f"{domain}::{name}".removeprefix("::"),
                "count": count,
                "support": _support(domain, name),
            }
            for (domain, name), count in counts.most_common()
        ],
        "notes": legacy.notes,
        "repairs": legacy.repairs,
        "blockers": blocking,
        "needs_native": only_native,
        "shapes_checked": graph is not legacy.graph,
    }
    if as_json:
        say_json(facts | {key: [_record(*each) for each in facts[key]] for key in ("inputs", "outputs")})
    else:
        _show(legacy, facts, untried)
    return FAILED if blocking else 0


def _typed_graph(legacy: LegacyGraph, inputs: Sequence[str], shapes: Sequence[str]) -> ir.Graph:
    """Lowering gives the types, and finds the blockers that depend on them."""
    with redirect_stdout(io.StringIO()):
        feeds = read_feeds(legacy, inputs, ImageOptions())
    examples = checked_examples(legacy, feeds.arrays)
    graph = lower_for_shapes(
        legacy, Target("onnx"), examples, parse_shapes(shapes, legacy.input_names())
    ).model.graph
    name_sizes(graph, legacy.size_names)
    return graph


def _parameter_count(legacy: LegacyGraph) -> int | None:
    """None where weights are missing, and the graph does not record their shapes."""
    shapes = [
        value.shape if value.const_value is None else ir.Shape(value.const_value.shape.numpy())
        for value in legacy.graph.initializers.values()
    ]
    sizes = [math.prod(shape.numpy()) for shape in shapes if shape is not None and shape.is_static()]
    return sum(sizes) if len(sizes) == len(shapes) else None


def _support(framework: str, name: str) -> str:
    if not framework:
        return "standard ONNX"
    entry = catalog.find(framework, name)
    return "unknown" if entry is None else Operator(entry).support


def _record(name: str, value: ir.Value) -> dict[str, Any]:
    return {
        "name": name,
        "dtype": dtype_name(value.dtype) if value.dtype else None,
        "shape": TensorType.of(value).dims,
    }


def _show(legacy: LegacyGraph, facts: dict[str, Any], untried: str) -> None:
    say(f"{facts['files'][0]}: {facts['format']}", bold=True)
    say_notes(legacy)
    parameters = "not known" if facts["parameters"] is None else f"{facts['parameters']:,}"
    missing = f" ({counted(len(legacy.missing_weights), 'weight')} not found)" * bool(legacy.missing_weights)
    say(f"Parameters: {parameters}{missing}")
    for key in ("inputs", "outputs"):
        say(f"{key.capitalize()}:", bold=True)
        say_table((name, TensorType.of(value)) for name, value in facts[key])
    say(f"Operators, in {counted(sum(each['count'] for each in facts['operators']), 'node')}:", bold=True)
    say_table((f"{each['count']:>4}", each["name"], each["support"]) for each in facts["operators"])
    for title, key in (("Only with --native:", "needs_native"), ("Blockers:", "blockers")):
        if facts[key]:
            say(title, bold=True)
            say_table([line] for line in facts[key])
    if not facts["blockers"]:
        say("No blockers." + f" Shapes were not checked, since {untried}." * bool(untried), bold=True)
