"""Reads the model that a command names, and finds out what it takes."""

from __future__ import annotations

from dataclasses import dataclass

import onnx_ir as ir

from opregistry.cli.options import Source
from opregistry.cli.terminal import say, working
from opregistry.errors import Error
from opregistry.formats import reading
from opregistry.formats.mappings import parse_mapping
from opregistry.formats.request import Request
from opregistry.graph.legacy import LegacyGraph
from opregistry.graph.lower import lower
from opregistry.graph.target import Target
from opregistry.graph.value import DType, dtype_name
from opregistry.passes.editor import dims_of
from opregistry.passes.naming import name_sizes


@dataclass(frozen=True)
class TensorType:
    """Whatever is not known is None. A free size has a name, or is None."""

    dtype: DType | None
    dims: list[int | str | None] | None

    @staticmethod
    def of(value: ir.Value) -> TensorType:
        return TensorType(value.dtype, dims_of(value))

    def __str__(self) -> str:
        if self.dtype is None and self.dims is None:
            return "type not recorded"
        sizes = (
            "..." if self.dims is None else ", ".join("?" if dim is None else str(dim) for dim in self.dims)
        )
        return f"{dtype_name(self.dtype) if self.dtype else ''}[{sizes}]"


def read_quietly(source: Source, weights_optional: bool = False) -> LegacyGraph:
    mappings = dict(map(parse_mapping, source.mappings or [])) or None
    request = Request(source.weights, source.outputs, weights_optional, mappings)
    with working(f"Reading {source.path}"):
        return reading.read(source.path, request)


def read_source(source: Source) -> LegacyGraph:
    legacy = read_quietly(source)
    say_notes(legacy)
    return legacy


def say_notes(legacy: LegacyGraph) -> None:
    for note in legacy.notes:
        say(f"Note: {note}")
    for repair in legacy.repairs:
        say(f"Repaired: {repair}")


def image_input_type(legacy: LegacyGraph, name: str) -> TensorType:
    """What the files declare, with the number of channels that the first layer takes."""
    inputs = {value.name or "": value for value in legacy.graph.inputs}
    assumed = {
        key: (value.dtype or DType.FLOAT, [None] * (4 if key == name else 2))
        for key, value in inputs.items()
        if value.shape is None or value.dtype is None
    }
    try:
        graph = lower(legacy, Target("onnx"), assumed).model.graph
    except Error:
        return TensorType.of(inputs[name])
    name_sizes(graph, {})
    return TensorType.of(next(value for value in graph.inputs if value.name == name))
