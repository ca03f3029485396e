"""From a legacy graph to an ONNX model that is fit to be read and deployed."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral

import onnx_ir as ir

from opregistry._version import VERSION
from opregistry.errors import Error
from opregistry.execution.feeds import explaining
from opregistry.graph.legacy import LegacyGraph
from opregistry.graph.lower import Examples, Lowered, lower
from opregistry.graph.symbols import Axis
from opregistry.graph.target import Target
from opregistry.passes import opsets, pipelines
from opregistry.passes.data_dependence import cut_before, data_dependence
from opregistry.passes.naming import name_sizes

# For each input, a number for a size that is fixed, and a name or "?" for one that stays free.
Shapes = Mapping[str, Sequence[int | str]]


@dataclass
class Ported:
    model: ir.Model
    # The operators whose sizes or control flow depend on the data, and the outputs that cut before them.
    data_dependent: Counter[str]
    cut: list[str]


def port(source: LegacyGraph, examples: Examples, native: bool, opset: int | None, shapes: Shapes) -> Ported:
    if opset is not None:
        opsets.check_opset(opset)
    if opset is not None or shapes:
        source = replace(source, original=None)
    lowered = lower_for_shapes(source, Target("onnx", native), examples, shapes)
    model, graph = lowered.model, lowered.model.graph
    if lowered.untouched:
        made = {output.name: output for node in graph for output in node.outputs}
        legacy = (output for node in source.graph for output in node.outputs)
        lowered.tensors = {value: made[value.name] for value in legacy if value.name in made}
    cut = cut_before(source, lowered, data_dependence(graph))
    if not lowered.untouched:
        pipelines.for_file(lowered, opset, [name for name, (_, sizes) in examples.items() if 0 in sizes])
        named = {
            axis: size for axis, size in _by_axis(shapes).items() if isinstance(size, str) and size != "?"
        }
        name_sizes(graph, source.size_names | named)
        _sign(model, source)
    dependent = Counter(node.op_type for node in data_dependence(graph).nodes)
    return Ported(model, dependent, cut if dependent else [])


def _sign(model: ir.Model, source: LegacyGraph) -> None:
    model.producer_version = VERSION
    names = b", ".join(os.fsencode(file.name) for file in source.files[:2])
    model.metadata_props["opregistry.source"] = names.decode(errors="backslashreplace")
    model.metadata_props["opregistry.source_format"] = source.format


def lower_for_shapes(source: LegacyGraph, target: Target, examples: Examples, shapes: Shapes) -> Lowered:
    """A shape overrides the example's sizes, and those that the files declare."""
    inputs = {value.name: value for value in source.graph.inputs}
    shown = dict(examples)
    for name, sizes in shapes.items():
        if name not in inputs:
            raise Error(f"The model has no input {name!r}. Its inputs are {source.input_names()}.")
        if isinstance(sizes, str) or not all(map(_is_size, sizes)):
            raise Error(f"The shape of {name!r} must list sizes of 1 or more and names, not {sizes!r}.")
        if name in examples and len(examples[name][1]) != len(sizes):
            raise Error(
                f"The example for {name!r} has {len(examples[name][1])} axes, and its shape {len(sizes)}."
            )
        dtype = examples[name][0] if name in examples else inputs[name].dtype or ir.DataType.FLOAT
        shown[name] = dtype, [None if isinstance(size, str) else int(size) for size in sizes]
    fixed = {axis: int(size) for axis, size in _by_axis(shapes).items() if not isinstance(size, str)}
    with explaining(source, shown):
        return lower(source, target, shown, fixed)


def _by_axis(shapes: Shapes) -> dict[Axis, int | str]:
    return {(name, axis): size for name, sizes in shapes.items() for axis, size in enumerate(sizes)}


def _is_size(size: object) -> bool:
    return (
        size.isidentifier() or size == "?"
        if isinstance(size, str)
        else isinstance(size, Integral) and 0 < int(size) < 2**40
    )
