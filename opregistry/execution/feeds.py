"""Checks what a model is fed, and retells a failure in the model's own terms."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx_ir as ir

from opregistry.backends.onnxruntime.failures import NodeFailure
from opregistry.core.arrays import dense_or_text
from opregistry.errors import Error, FileError, UnsupportedError
from opregistry.execution.runner import numpy_dtype
from opregistry.graph.legacy import GUESSED_DTYPE, LegacyGraph
from opregistry.graph.lower import ExampleNeeded, Examples, lower, with_inner_nodes
from opregistry.graph.target import Target
from opregistry.graph.value import DType, describe, dtype_name


def checked_arrays(
    source: LegacyGraph, given: Mapping[str, Any], complete: bool, stays: Callable[[Any], bool] | None = None
) -> dict[str, Any]:
    """`complete` asks for every input. A plain list or number takes the model's dtype.

    A tensor for which `stays` holds is not made an array.
    """
    names = source.input_names()
    inputs = {value.name: value for value in source.graph.inputs}
    if not isinstance(given, Mapping):
        raise Error(f"Give the inputs as a dict, with the keys {names}.")
    given = {name: value for name, value in given.items() if name not in source.unread_inputs}
    given = {name: array for name, array in source.defaults.items() if name in inputs} | given
    if unknown := [name for name in given if name not in inputs]:
        raise Error(f"The model has no input {unknown[0]!r}. Its inputs are {names}.")
    if complete and (missing := [name for name in names if name not in given]):
        raise Error(f"The input {missing[0]!r} is missing. The model's inputs are {names}.")
    arrays = {}
    for name in names if complete else given:
        value, declared = given[name], inputs[name].dtype
        array = value if stays and stays(value) else dense_or_text(_on_host(value), f"The input {name!r}")
        if not hasattr(value, "dtype"):
            array = _like_the_model(array, declared)
        # An integer image would often run, with its arithmetic truncated.
        refused = "O" if inputs[name].meta.get(GUESSED_DTYPE) else "iubO"
        if declared and declared.is_floating_point() and numpy_dtype(array).kind in refused:
            raise _wrong_dtype(
                name, DType.from_numpy(numpy_dtype(array)), _expected_dtype(source, inputs[name])
            )
        arrays[name] = array
    return arrays


def _on_host(value: Any) -> Any:
    return value.detach().cpu() if hasattr(value, "detach") else value


def _like_the_model(array: np.ndarray, declared: DType | None) -> np.ndarray:
    if declared and (declared.is_floating_point() or np.array_equal(array.astype(declared.numpy()), array)):
        return array.astype(declared.numpy())
    return array.astype(np.float32) if array.dtype == np.float64 else array


@contextmanager
def explaining(source: LegacyGraph, examples: Examples) -> Iterator[None]:
    """Looks for the cause only after a failure, since the legacy runtimes took more than files declare."""
    try:
        yield
    except (UnsupportedError, FileError, ExampleNeeded):
        raise
    except Error as error:
        if not examples:
            raise
        raise _blame_an_input(source, examples) or _with_sizes(source, examples, error) from None


def _blame_an_input(source: LegacyGraph, examples: Examples) -> Error | None:
    inputs = {value.name or "": value for value in source.graph.inputs if value.name in examples}
    for name, value in inputs.items():
        dtype, sizes = examples[name]
        if value.shape is not None and len(value.shape) != len(sizes):
            return Error(
                f"The input {name!r} is {describe(dtype, tuple(sizes))}, but the model takes "
                f"{len(value.shape)} axes: {describe(_expected_dtype(source, value), tuple(value.shape))}."
            )
    expected = {name: _expected_dtype(source, value) for name, value in inputs.items()}
    suspects = [name for name in inputs if examples[name][0] != expected[name]]
    blamed = [name for name in suspects if inputs[name].dtype]
    if not blamed and suspects and _failure(source, examples, pin=False):
        # The files declare nothing, so an input is to blame if the graph lowers with it converted.
        floats = [name for name in suspects if examples[name][0].is_floating_point()]
        for group in filter(None, [*([name] for name in suspects), floats, suspects]):
            converted = {name: (expected[name], examples[name][1]) for name in group}
            if not _failure(source, {**examples, **converted}, pin=False):
                blamed = group
                break
    return _wrong_dtype(blamed[0], examples[blamed[0]][0], expected[blamed[0]]) if blamed else None


def _expected_dtype(source: LegacyGraph, value: ir.Value) -> DType:
    if value.dtype:
        return value.dtype
    counts = Counter[DType]()
    for stored in source.graph.initializers.values():
        if (tensor := stored.const_value) is not None and tensor.dtype.is_floating_point():
            counts[tensor.dtype] += tensor.size
    return max(counts, key=counts.__getitem__, default=DType.FLOAT)


def _wrong_dtype(name: str, given: DType, expected: DType) -> Error:
    return Error(
        f"The input {name!r} is {dtype_name(given)}, but the model takes {dtype_name(expected)}. "
        f"Convert it with .astype({dtype_name(expected)!r})."
    )


def _failure(source: LegacyGraph, examples: Examples, pin: bool) -> Error | None:
    sizes = {(name, axis): size for name, (_, shape) in examples.items() for axis, size in enumerate(shape)}
    try:
        lower(source, Target("onnx"), examples, sizes if pin else None)
    except Error as error:
        return error
    return None


def _with_sizes(source: LegacyGraph, examples: Examples, error: Error) -> Error:
    """With every size known, the builder says more of a mismatch than onnxruntime does."""
    cause = str(error)
    if type(found := _failure(source, examples, pin=True)) is Error:
        cause = str(found)
    elif isinstance(error, NodeFailure):
        named = [
            node for node in with_inner_nodes(source.graph) if f"{node.name or node.op_type}/" in error.node
        ]
        if node := max(named, key=lambda node: len(node.name or ""), default=None):
            operator = f"{node.domain}::{node.op_type}".removeprefix("::")
            cause = f"{operator}: {error.cause} (node {node.name!r})"
    lines = [cause]
    for value in source.graph.inputs:
        if value.name and value.name in examples:
            dtype, sizes = examples[value.name]
            line = f"The input {value.name!r} is {describe(dtype, tuple(sizes))}"
            pairs = zip(value.shape or (), sizes, strict=False)
            if any(isinstance(declared, int) and size not in (declared, None) for declared, size in pairs):
                line += f", where the files declare {describe(dtype, tuple(value.shape or ()))}"
            lines.append(line + ".")
    return Error("\n".join(lines[:6]))
