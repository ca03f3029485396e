"""From a legacy graph to an ONNX model that is fit to be read and deployed."""

from __future__ import annotations

import os
import shlex
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any, Literal, get_args

import numpy as np
import onnx_ir as ir

from opregistry._version import VERSION
from opregistry.api.int8 import quantized
from opregistry.api.port_check import native_reference
from opregistry.errors import Error, UnsupportedError
from opregistry.execution.feeds import checked_arrays, explaining
from opregistry.execution.overflow import overflowing_nodes
from opregistry.execution.runner import examples_of
from opregistry.graph.legacy import LegacyGraph
from opregistry.graph.lower import ExampleNeeded, Examples, Lowered, lower
from opregistry.graph.symbols import Axis
from opregistry.graph.target import Target
from opregistry.graph.tensor_info import info_of
from opregistry.passes import opsets, pipelines
from opregistry.passes.data_dependence import computed_from, cut_before, data_dependence
from opregistry.passes.editor import legacy_name
from opregistry.passes.naming import name_sizes
from opregistry.passes.static.replay import Counts, NotStatic

# For each input, a number for a size that is fixed, and a name or "?" for one that stays free.
Shapes = Mapping[str, Sequence[int | str]]


FilePrecision = Literal["float32", "float16", "int8"]
Arrays = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Form:
    """What kind of file to write. The fields are the arguments of `Model.to_onnx`."""

    native: bool = False
    opset: int | None = None
    shapes: Shapes = field(default_factory=dict)
    precision: FilePrecision = "float32"
    calibration: Iterable[Mapping[str, Any]] | None = None
    static: bool = False

    @property
    def keeps_a_valid_file(self) -> bool:
        """Whether an ONNX file that needs no repair stays as it is."""
        return self.opset is None and not self.shapes and self.precision == "float32" and not self.static


@dataclass
class Ported:
    model: ir.Model
    form: Form
    # The inputs that it was ported with, which may be a part of the calibration.
    examples: Arrays
    # The operators whose sizes or control flow depend on the data, and the outputs that cut before them.
    data_dependent: Counter[str]
    cut: list[str]
    counts: Counts = field(default_factory=list)
    layer_errors: dict[str, float] = field(default_factory=dict)
    kept_in_float: list[str] = field(default_factory=list)


def port(source: LegacyGraph, given: Arrays, form: Form) -> Ported:
    _check(form)
    samples = calibration_samples(source, form.calibration) if form.precision == "int8" else []
    given = given or next(iter(samples), {})
    examples, shapes = examples_of(given), form.shapes
    if form.static:
        shapes = {name: list(x.shape) for name, x in given.items() if x.size} | dict(shapes)
    if not form.keeps_a_valid_file:
        source = replace(source, original=None)
    target = Target("onnx", form.native, static=form.static, ported=True)
    lowered = lower_for_shapes(source, target, examples, shapes)
    model = lowered.model
    if lowered.untouched:
        made = {output.name: output for node in model.graph for output in node.outputs}
        legacy = (output for node in source.graph for output in node.outputs)
        lowered.tensors = {value: made[value.name] for value in legacy if value.name in made}
    ported = Ported(model, form, given, Counter(), cut_before(source, lowered, data_dependence(model.graph)))
    if half := form.precision == "float16":
        lowered.overflowing = _overflowing(source, model.graph, given)
        ported.kept_in_float = sorted(lowered.overflowing)
    if form.static:
        ported.counts = _make_static(source, lowered, form)
    elif not lowered.untouched:
        pipelines.for_file(lowered, form.opset, [name for name, x in given.items() if not x.size], half)
    if not lowered.untouched:
        named = {
            axis: size for axis, size in _by_axis(shapes).items() if isinstance(size, str) and size != "?"
        }
        name_sizes(model.graph, source.size_names | named)
        _sign(model, source)
    found = data_dependence(model.graph).nodes
    ported.data_dependent = Counter(node.op_type for node in found if not form.static)
    ported.cut = ported.cut if ported.data_dependent else []
    if samples:
        result = quantized(model, samples, symmetric=form.static)
        ported.model, ported.layer_errors = result.model, result.layer_errors
        ported.kept_in_float = result.kept_in_float
    return ported


def _check(form: Form) -> None:
    if form.opset is not None:
        opsets.check_opset(form.opset)
    if form.precision not in get_args(FilePrecision):
        raise Error(
            f"The precision must be one of {', '.join(get_args(FilePrecision))}, not {form.precision!r}."
        )
    if (form.precision == "int8") != (form.calibration is not None):
        raise Error("The precision int8 needs calibration, inputs like the real ones, and no other takes it.")
    if form.precision == "int8" and form.opset is not None and form.opset < 13:
        raise UnsupportedError(f"int8 has a scale for each channel, which needs opset 13, not {form.opset}.")
    if form.native and (form.static or form.precision == "int8"):
        raise Error("A static or int8 file is standard ONNX, so it cannot be native.")


def calibration_samples(source: LegacyGraph, calibration: Iterable[Mapping[str, Any]] | None) -> list[Arrays]:
    if not isinstance(calibration, Iterable) or isinstance(calibration, str | bytes | np.ndarray):
        raise Error(f"The calibration must be a list of feeds, not {type(calibration).__name__}.")
    listed = [calibration] if isinstance(calibration, Mapping) else calibration
    samples: list[Arrays] = [checked_arrays(source, feeds, complete=True) for feeds in listed]
    if not samples:
        raise Error("The calibration holds no feeds.")
    for index, feeds in enumerate(samples):
        for name, x in feeds.items():
            if x.dtype.kind == "f" and not np.isfinite(x).all():
                raise Error(f"In sample {index} of the calibration, {name!r} holds an infinity or a NaN.")
    return samples


def _overflowing(source: LegacyGraph, graph: ir.Graph, given: Arrays) -> frozenset[str]:
    inputs = [info_of(value) for value in graph.inputs if value.const_value is None]
    if isinstance(reference := native_reference(source, inputs, given), str):
        raise ExampleNeeded(f"float16 takes one run, to see which layers overflow, but {reference}.")
    return overflowing_nodes(source, reference.feeds)


def _make_static(source: LegacyGraph, lowered: Lowered, form: Form) -> Counts:
    graph = lowered.model.graph
    for value in graph.inputs:
        if value.shape is None or not value.shape.is_static():
            raise ExampleNeeded(
                f"A static file needs every size of the input {value.name!r}. "
                "Give an example input, or a shape of numbers."
            )
    try:
        counts = pipelines.for_static_file(lowered, form.opset, form.precision == "float16")
    except NotStatic as error:
        cut = cut_before(source, lowered, computed_from(graph, error.node))
        advice = f" To cut before it: --outputs {shlex.join(cut)}" if cut else ""
        raise UnsupportedError(f"This model cannot be made static. {error}.{advice}") from None
    # Only the step down to an old opset can have written one.
    if loop := next((node for node in lowered.model.graph if node.op_type == "Loop"), None):
        raise UnsupportedError(
            f"At opset {form.opset} the node {legacy_name(loop)!r} takes a Loop. Use opset 16."
        )
    return counts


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
