"""Runs a port as its user would, and compares it with the legacy model on core kernels."""

from __future__ import annotations

import gc
import re
import runpy
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from opregistry.api.comparison import Difference, Tolerance, compare, floor_of
from opregistry.api.norm_error import error_in_norm
from opregistry.backends.onnxruntime.failures import translated
from opregistry.core import IS_BUILT, ort_library_path
from opregistry.errors import Error, UnsupportedError
from opregistry.execution.feeds import explaining
from opregistry.execution.runner import ArrayRunner, examples_of
from opregistry.graph.legacy import LegacyGraph
from opregistry.graph.tensor_info import TensorInfo, info_of, type_text
from opregistry.images.feeding import SIZE_INPUTS, size_input
from opregistry.images.pictures import Geometry
from opregistry.io import onnxruntime_package
from opregistry.passes.data_dependence import ranked_values

Arrays = Mapping[str, np.ndarray]
# A port that has been opened. It raises `Error` where its runtime fails.
Runnable = Callable[[Arrays], Sequence[Any]]

# Tried in turn for free sizes, since a dense layer after convolutions admits only one.
_USUAL_SIZES = (224, 112, 128, 96, 100, 64, 48, 32, 28, 24, 16, 12, 227, 256, 299, 320, 4, 1)
_RANDOM_OPERATORS = ("Random", "Bernoulli", "Multinomial")


@dataclass(frozen=True)
class PortCheck:
    """What the check of a port found.

    passed: False if the port does not load, does not run, or gives other numbers.
    text: the largest difference, the fault, or why nothing could be compared.
    compared_on: the input in words. It is empty if nothing could be compared.
    """

    passed: bool
    text: str
    compared_on: str = ""


@dataclass(frozen=True)
class Reference:
    feeds: Arrays
    outputs: list[np.ndarray]
    described: str


@dataclass(frozen=True)
class _Output:
    name: str
    floor: float
    # Its rows were chosen or ordered by their scores.
    is_ranked: bool


class Checker:
    """It keeps nothing of the ported graph, and lets go of the legacy one before the port is opened."""

    def __init__(
        self,
        source: LegacyGraph | str,
        ported: ir.Graph,
        given: Arrays,
        open_port: Callable[[], Runnable],
        counts: Sequence[Mapping[int, str]] = (),
    ) -> None:
        """In place of `source`, the reason why the port cannot be compared with it."""
        inputs = [value for value in ported.inputs if value.const_value is None]
        self._inputs = [info_of(value) for value in inputs]
        ranked = ranked_values(ported)
        self._outputs = [
            _Output(value.name or "", floor_of(value), value in ranked) for value in ported.outputs
        ]
        self._given, self._open, self._counts = given, open_port, counts
        # The legacy graph until it has run, and then its result, or the reason why there is none.
        self._reference: LegacyGraph | Reference | str = source
        if any(node.op_type.startswith(_RANDOM_OPERATORS) for node in ported.all_nodes()):
            self._reference = "the model draws random numbers"
        elif other := [value.name for value in (*inputs, *ported.outputs) if not _is_plain_tensor(value)]:
            self._reference = f"{other[0]!r} is not a tensor of one of NumPy's number types"

    def __call__(self, tolerance: Tolerance) -> PortCheck:
        def judge(output: _Output, result: np.ndarray, expected: np.ndarray) -> Difference:
            return compare(result, expected, _for_dtype(replace(tolerance, floor=output.floor), expected))

        return self._check(judge, "largest difference {:.2g}")

    def in_norm(self, allowed: float, atol: float) -> PortCheck:
        """For a port that has fewer digits."""

        def judge(output: _Output, result: np.ndarray, expected: np.ndarray) -> Difference:
            error = error_in_norm(result, expected, output.is_ranked, max(atol, output.floor))
            text = f"the error against float32 is {error:.2%} in norm, and {allowed * 100:g}% is allowed"
            return Difference(error <= allowed, error, text)

        return self._check(judge, "the error against float32 is {:.2%} in norm")

    def _check(
        self, judge: Callable[[_Output, np.ndarray, np.ndarray], Difference], summary: str
    ) -> PortCheck:
        if isinstance(self._reference, LegacyGraph):
            self._reference = native_reference(self._reference, self._inputs, self._given)
            # A graph is full of cycles, which would hold its weights while the port loads them again.
            gc.collect()
        reference = self._reference
        try:
            run = self._open()
            if isinstance(reference, str):
                return PortCheck(True, reference)
            results = run(reference.feeds)
        except Error as error:
            return PortCheck(False, f"it does not run. {str(error).rstrip('.')}")
        if self._counts:
            by_name = {output.name: result for output, result in zip(self._outputs, results, strict=True)}
            results = [unpadded(*each, by_name) for each in zip(results, self._counts, strict=False)]
        largest = 0.0
        for output, result, expected in zip(
            self._outputs[: len(results)], results, reference.outputs, strict=True
        ):
            # Where a framework marks "nothing found" with one number, a static file has a count of 0.
            if (
                self._counts
                and not result.size
                and expected.size == 1
                and result.shape[1:] != expected.shape[1:]
            ):
                continue
            if not (found := judge(output, result, expected)).matches:
                return PortCheck(False, f"in {output.name}, {found.text}", reference.described)
            largest = max(largest, found.largest)
        numbers = [array for array in results if array.dtype.kind == "f"] or results
        if not any(array.size for array in numbers):
            return PortCheck(True, f"the model finds nothing in {reference.described}, so give it another")
        return PortCheck(True, summary.format(largest), reference.described)


def unpadded(result: np.ndarray, counts: Mapping[int, str], outputs: Arrays) -> np.ndarray:
    """An output of a static file, cut to the counts among all its outputs."""
    for axis, name in counts.items():
        result = result.take(range(outputs[name].item()), axis)
    return result


def _for_dtype(tolerance: Tolerance, expected: np.ndarray) -> Tolerance:
    if expected.dtype != np.float16:
        return tolerance
    return replace(tolerance, rtol=max(tolerance.rtol, 1e-2), noise=max(tolerance.noise, 1e-2))


def native_reference(source: LegacyGraph, inputs: list[TensorInfo], given: Arrays) -> Reference | str:
    """The given inputs serve if the port takes them. The others are random."""
    usable = {each.name: given[each.name] for each in inputs if each.name in given and _fits(given, each)}
    runner = ArrayRunner(source, native=IS_BUILT)
    if len(usable) == len(inputs):
        with explaining(source, examples_of(usable)):
            return Reference(usable, runner(usable), "the given input")
    failures = []
    for feeds in _random_feeds(inputs, usable):
        try:
            outputs = runner(feeds)
        except UnsupportedError:
            raise
        except Error as error:
            failures.append(str(error))
            continue
        made = ", ".join(f"{name} {type_text(array)}" for name, array in feeds.items() if name not in usable)
        return Reference(feeds, outputs, f"a random input ({made})")
    return (
        "the model took no random input, so give it an example input or a shape. "
        f"The first try ended: {failures[0].rstrip('.')}"
    )


def _is_plain_tensor(value: ir.Value) -> bool:
    return isinstance(value.type, ir.TensorType) and value.type.dtype.numpy().kind in "fiub"


def _fits(given: Arrays, info: TensorInfo) -> bool:
    pairs = zip(info.shape or (), given[info.name].shape, strict=False)
    return all(dim == size for dim, size in pairs if isinstance(dim, int))


def _shape(dims: list[int | str | None], usual: int) -> list[int]:
    named = [axis for axis, dim in enumerate(dims) if str(dim).endswith("channels")]
    channels = named[0] if named else 1 if len(dims) == 4 and dims[3] not in (1, 3, 4) else None
    return [
        dim if isinstance(dim, int) else {0: 1, channels: 3}.get(axis, usual) for axis, dim in enumerate(dims)
    ]


def _random_feeds(inputs: list[TensorInfo], given: Arrays) -> Iterator[dict[str, np.ndarray]]:
    tried: list[dict[str, list[int]]] = []
    for usual in _USUAL_SIZES:
        shapes = {info.name: _shape(info.shape or [], usual) for info in inputs}
        if shapes in tried:
            continue
        tried.append(shapes)
        size = next(((shape[2], shape[3]) for shape in shapes.values() if len(shape) == 4), (usual, usual))
        random = np.random.default_rng(0)
        feeds = {}
        for info, (name, shape) in zip(inputs, shapes.items(), strict=True):
            dtype = np.dtype(info.dtype or "float32")
            if name in SIZE_INPUTS and len(shape) == 2:
                feeds[name] = size_input(info, Geometry(size, size)).repeat(shape[0], 0)
            else:
                # 0 and 1 are valid as nearly any index.
                feeds[name] = np.asarray(
                    random.integers(0, 2, shape) if dtype.kind in "iub" else random.random(shape, np.float32),
                    dtype,
                )
        yield feeds | dict(given)


def open_onnx(files: Sequence[Path], with_library: bool) -> Runnable:
    """In stock onnxruntime, with none of what `run` does to help it."""
    onnxruntime = onnxruntime_package.onnxruntime()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    # Packing copies every weight, and pays only over many runs.
    options.add_session_config_entry("session.disable_prepacking", "1")
    if with_library:
        options.register_custom_ops_library(ort_library_path())
    with _linked(*files) as link, _failing_as(translated):
        session = onnxruntime.InferenceSession(link, options, ["CPUExecutionProvider"])

    def run(feeds: Arrays) -> Any:
        with _failing_as(translated):
            return session.run(None, feeds)

    return run


def open_torch(code: Path, weights: Path, input_names: Sequence[str]) -> Runnable:
    import torch

    from opregistry.backends.torch.convert import to_array, to_tensor

    def in_words(error: Exception) -> Error:
        return Error(f"{type(error).__name__}: {' '.join(str(error).split())}")

    with _linked(weights) as link, _failing_as(in_words):
        module = runpy.run_path(str(code))["load"](link)

    def run(feeds: Arrays) -> list[np.ndarray]:
        with torch.no_grad(), _failing_as(in_words):
            outputs = module(*(to_tensor(feeds[name]) for name in input_names))
        return [to_array(output) for output in (outputs if isinstance(outputs, tuple) else [outputs])]

    return run


@contextmanager
def _linked(file: Path, *beside: Path) -> Iterator[Path]:
    """onnxruntime and safetensors take only paths in UTF-8, which a folder's name need not be."""
    # On Windows every name is, and making a link takes a privilege.
    if not re.search("[\ud800-\udfff]", str(file.resolve())):
        yield file
        return
    with tempfile.TemporaryDirectory() as folder:
        (link := Path(folder, "ported")).symlink_to(file)
        for each in beside:
            link.with_name(each.name).symlink_to(each)
        yield link


@contextmanager
def _failing_as(retell: Callable[[Exception], Error]) -> Iterator[None]:
    """Whatever the port raises is a finding of the check."""
    try:
        yield
    except Exception as error:
        raise retell(error) from None
