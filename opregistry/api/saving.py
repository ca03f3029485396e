"""Writes a port to disk, as an ONNX file or as PyTorch source, and describes what was written."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
import onnx_ir as ir

from opregistry.api.comparison import Tolerance
from opregistry.api.port_check import Checker, PortCheck, open_onnx, open_torch
from opregistry.api.porting import Ported, Shapes, lower_for_shapes
from opregistry.backends.onnx_file.writer import write_onnx
from opregistry.core import DOMAIN_PREFIX
from opregistry.errors import Error, FileError
from opregistry.execution.runner import examples_of, require_torch
from opregistry.formats.paddle.layer_names import layer_names
from opregistry.graph.legacy import LegacyGraph
from opregistry.graph.target import Target
from opregistry.graph.tensor_info import TensorInfo, info_of
from opregistry.io.files import reading, refuse_overwrite, replacing
from opregistry.passes.naming import name_sizes

Arrays = Mapping[str, np.ndarray]

_ALLOWED_ERRORS = {"float16": 0.02, "int8": 0.15}

_STAMP = "# opregistry replaces this port only while it is unchanged: "


@dataclass(frozen=True)
class Port:
    """What `Model.save` or `Model.save_torch` wrote.

    core_nodes: how many of its nodes need opregistry where it runs.
    data_dependent: the operators whose sizes or control flow depend on the data, with their counts.
    cut: the `outputs` that would cut the graph before those.
    counts: in a static file, for each of the model's outputs, the output that counts each padded axis.
    layer_errors: in an int8 file, the error in norm that each layer causes by itself, largest first.
    kept_in_float: the legacy nodes that stay float32, since float16 overflows there or int8 costs too much.
    """

    files: list[Path]
    inputs: list[TensorInfo]
    outputs: list[TensorInfo]
    nodes: int
    core_nodes: int
    _checker: Checker = field(repr=False)
    opset: int | None = None
    data_dependent: Counter[str] = field(default_factory=Counter)
    cut: list[str] = field(default_factory=list)
    counts: list[dict[int, str]] = field(default_factory=list)
    layer_errors: dict[str, float] = field(default_factory=dict)
    kept_in_float: list[str] = field(default_factory=list)
    _error_in_norm: float | None = field(default=None, repr=False)

    def check(self, *, rtol: float | None = None, atol: float | None = None) -> PortCheck:
        """Runs the written files in stock onnxruntime or PyTorch, and compares with `run(native=True)`.

        It uses the example inputs, or else random ones. Only `Model.verify` compares with the old framework.

        rtol, atol: the defaults are 1e-3, and 1e-4 of each output's largest magnitude. For float16 and int8,
            rtol bounds each output's error in norm, by default at 0.02 and 0.15.
        """
        if self._error_in_norm is not None:
            return self._checker.in_norm(self._error_in_norm if rtol is None else rtol, atol or 0)
        return self._checker(Tolerance(atol=atol) if rtol is None else Tolerance(rtol, atol))


def save_onnx(source: LegacyGraph, ported: Ported, path: Path) -> Port:
    graph = ported.model.graph
    files = write_onnx(ported.model, path, source.files)
    opener = partial(open_onnx, [file.absolute() for file in files], _core_nodes(graph) > 0)
    checker = Checker(source, graph, ported.examples, opener, ported.counts)
    return replace(
        _described(files, graph, checker),
        opset=graph.opset_imports.get(""),
        data_dependent=ported.data_dependent,
        cut=ported.cut,
        counts=ported.counts,
        layer_errors=ported.layer_errors,
        kept_in_float=ported.kept_in_float,
        _error_in_norm=_ALLOWED_ERRORS.get(ported.form.precision),
    )


def save_torch(
    source: LegacyGraph,
    folder: Path,
    given: Arrays,
    target: Target,
    shapes: Shapes,
    overwrite: bool,
    nested: bool,
) -> Port:
    code, weights = folder / "model.py", folder / "weights.safetensors"
    if folder.suffix == ".py":
        raise Error(f"A port to PyTorch names a folder for {code.name} and {weights.name}, not {folder}.")
    for file in code, weights:
        refuse_overwrite(file, source.files)
    if not overwrite:
        _refuse_changed(code, weights)
    require_torch("A port to PyTorch")
    from opregistry.backends.torch.source import write_source

    lowered = lower_for_shapes(source, target, examples_of(given), shapes)
    files = write_source(lowered, folder, nested, layer_names(source) if nested else None)
    text = code.read_text("utf-8")
    with replacing(code) as stamped:
        stamped.write_bytes(f"{text}\n\n{_STAMP}{_digest(text, weights)}\n".encode())
    graph = lowered.model.graph
    name_sizes(graph, {})
    opener = partial(
        open_torch, code.absolute(), weights.absolute(), [value.name or "" for value in graph.inputs]
    )
    compared_with = "it keeps the losses, which `run` leaves out" if target.losses else source
    return _described(files, graph, Checker(compared_with, graph, given, opener))


def _refuse_changed(code: Path, weights: Path) -> None:
    """The source may be the user's own or edited, and the weights may have been trained further."""
    if not (present := [file for file in (code, weights) if file.is_file()]):
        return
    if len(present) == 2:
        with reading(code):
            text, _, stamp = code.read_text("utf-8", "replace").rpartition(f"\n\n{_STAMP}")
            if stamp.strip() == _digest(text, weights):
                return
    raise FileError(
        f"{code.parent} holds a {' or '.join(file.name for file in present)} that opregistry did not write, "
        "or that has changed since. Name another folder, or replace it with --overwrite (overwrite=True)."
    )


def _digest(text: str, weights: Path) -> str:
    with weights.open("rb") as stream:
        return hashlib.file_digest(stream, lambda: hashlib.sha256(text.encode())).hexdigest()[:16]


def _core_nodes(graph: ir.Graph) -> int:
    return sum(node.domain.startswith(DOMAIN_PREFIX) for node in graph.all_nodes())


def _described(files: list[Path], graph: ir.Graph, checker: Checker) -> Port:
    inputs = [info_of(value) for value in graph.inputs if value.const_value is None]
    outputs = [info_of(value) for value in graph.outputs]
    return Port(files, inputs, outputs, sum(1 for _ in graph.all_nodes()), _core_nodes(graph), checker)
