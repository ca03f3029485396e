"""Runs a ported file in stock onnxruntime, and compares it with the legacy model on core kernels."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx_ir as ir
import onnxruntime

from opregistry.api.model import Model
from opregistry.backends.onnxruntime.session import MissingKernel, translated
from opregistry.cli.arrays import type_text
from opregistry.cli.comparison import Tolerance, compare
from opregistry.cli.images import SIZE_INPUTS, Geometry, size_input
from opregistry.core import ort_library_path
from opregistry.errors import Error
from opregistry.execution.feeds import checked_arrays
from opregistry.execution.runner import ArrayRunner
from opregistry.graph.legacy import LegacyGraph
from opregistry.passes.editor import dims_of

Arrays = Mapping[str, np.ndarray]

# Tried in turn for free sizes, since a dense layer after convolutions admits only one.
_USUAL_SIZES = (224, 112, 128, 96, 100, 64, 48, 32, 28, 24, 16, 12, 227, 256, 299, 320, 4, 1)
_RANDOM_OPERATORS = ("Random", "Bernoulli", "Multinomial")


class NotChecked(Exception):
    """Says why no comparison could be made."""


@dataclass
class Reference:
    feeds: Arrays
    outputs: list[np.ndarray]
    # The feeds in words.
    described: str


@dataclass
class Verdict:
    passed: bool
    text: str


def native_reference(legacy: LegacyGraph, ported: ir.Graph, given: Arrays) -> Reference:
    """The given inputs serve if the file takes them. The others are random."""
    if any(node.op_type.startswith(_RANDOM_OPERATORS) for node in ported.all_nodes()):
        raise NotChecked("the model draws random numbers")
    inputs = [value for value in ported.inputs if value.const_value is None]
    if other := [value.name for value in (*inputs, *ported.outputs) if not _is_plain_tensor(value)]:
        raise NotChecked(f"{other[0]!r} is not a tensor of one of NumPy's number types")
    arrays = checked_arrays(legacy, given, complete=False)
    usable = {
        value.name or "": arrays[value.name]
        for value in inputs
        if value.name in arrays and _fits(arrays[value.name], value)
    }
    if len(usable) == len(inputs):
        return Reference(usable, Model(legacy).run(usable, native=True), "the given input")
    runner = ArrayRunner(legacy, native=True)
    failures = []
    for feeds in _random_feeds(inputs, usable):
        try:
            outputs = runner(feeds)
        except Error as error:
            failures.append(str(error))
            continue
        made = ", ".join(f"{name} {type_text(array)}" for name, array in feeds.items() if name not in usable)
        return Reference(feeds, outputs, f"a random input ({made})")
    raise NotChecked(
        "the model took no random input, so give one with -i or --shape. "
        f"The first try ended: {failures[0].rstrip('.')}"
    )


def _is_plain_tensor(value: ir.Value) -> bool:
    return isinstance(value.type, ir.TensorType) and value.type.dtype.numpy().kind in "fiub"


def _fits(array: np.ndarray, value: ir.Value) -> bool:
    pairs = zip(dims_of(value) or (), array.shape, strict=False)
    return all(dim == size for dim, size in pairs if isinstance(dim, int))


def _shape(dims: list[int | str | None], usual: int) -> list[int]:
    named = [axis for axis, dim in enumerate(dims) if str(dim).endswith("channels")]
    channels = named[0] if named else 1 if len(dims) == 4 and dims[3] not in (1, 3, 4) else None
    return [
        dim if isinstance(dim, int) else {0: 1, channels: 3}.get(axis, usual) for axis, dim in enumerate(dims)
    ]


def _random_feeds(inputs: list[ir.Value], given: Arrays) -> Iterator[dict[str, np.ndarray]]:
    tried: list[dict[str, list[int]]] = []
    for usual in _USUAL_SIZES:
        shapes = {value.name or "": _shape(dims_of(value) or [], usual) for value in inputs}
        if shapes in tried:
            continue
        tried.append(shapes)
        height, width = next((shape[-2:] for shape in shapes.values() if len(shape) == 4), (usual, usual))
        random = np.random.default_rng(0)
        feeds = {}
        for value, (name, shape) in zip(inputs, shapes.items(), strict=True):
            dtype = (value.dtype or ir.DataType.FLOAT).numpy()
            if name in SIZE_INPUTS and len(shape) == 2:
                feeds[name] = size_input(value, Geometry((height, width), (height, width))).repeat(
                    shape[0], 0
                )
            else:
                # 0 and 1 are valid as nearly any index.
                feeds[name] = np.asarray(
                    random.integers(0, 2, shape) if dtype.kind in "iub" else random.random(shape, np.float32),
                    dtype,
                )
        yield feeds | dict(given)


def check_file(file: Path, reference: Reference, with_library: bool) -> Verdict:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    # Packing copies every weight, and pays only over many runs.
    options.add_session_config_entry("session.disable_prepacking", "1")
    if with_library:
        options.register_custom_ops_library(ort_library_path())
    try:
        session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
        results = session.run(None, reference.feeds)
    except Exception as error:  # its exceptions share no narrower base
        if isinstance(cause := translated(error), MissingKernel):
            raise NotChecked(str(cause).rstrip(".")) from None
        return Verdict(False, f"it does not run. {cause}")
    largest = 0.0
    for output, result, expected in zip(session.get_outputs(), results, reference.outputs, strict=True):
        tolerance = Tolerance(1e-2, 1e-2) if expected.dtype == np.float16 else Tolerance(1e-3, 1e-4)
        found = compare(result, expected, tolerance.scaled_to(expected))
        if not found.matches:
            return Verdict(False, f"in {output.name}, {found.text}")
        largest = max(largest, found.largest)
    empty = all(array.size == 0 for array in reference.outputs)
    return Verdict(True, "every output is empty on both" if empty else f"largest difference {largest:.2g}")
