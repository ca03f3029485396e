"""Loads plugins, and completes what their sources leave unsaid."""

from __future__ import annotations

import importlib.util
import sys
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from opregistry import catalog
from opregistry.catalog import additions, sources
from opregistry.core import DTYPE_CODES, _core, require_built
from opregistry.errors import Error, FileError
from opregistry.io.files import StrPath

# A dtype's name, and sizes. An absent input is None.
TensorType = tuple[str, Sequence[int]]

_LOADED: dict[Path, list[str]] = {}


def load_plugin(path: StrPath, replace: bool = False) -> list[str]:
    """Loads a library that `opregistry build` made, or a .py file. Returns its operators' qualified names.

    This runs the plugin's code. With `replace`, its operators may take the place of supported ones.
    """
    file = Path(path).resolve()
    if not file.is_file():
        raise FileError(f"There is no plugin at {path}.")
    if file not in _LOADED:
        with additions.replacing(replace):
            _LOADED[file] = _load_python(file) if file.suffix == ".py" else _load_library(file)
    return list(_LOADED[file])


def _load_library(file: Path) -> list[str]:
    require_built("A compiled plugin")
    kernels = _core.open_plugin(str(file))
    for kernel in kernels:
        additions.check_free(kernel.framework, kernel.name, is_kernel=True)
    _core.register_plugin(str(file))
    for kernel in kernels:
        sources.add(kernel.framework, kernel.name, None)
    additions.announce()
    return [f"{kernel.framework}::{kernel.name}" for kernel in kernels]


def _load_python(file: Path) -> list[str]:
    name = f"opregistry_plugin_{len(_LOADED)}_{file.stem}"
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec is not None and spec.loader is not None
    before = sources.added_names()
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(file)
        ]
        cause = error if isinstance(error, Error) else f"{type(error).__name__}: {error}"
        raise Error(f"{file}{f', line {lines[-1]}' if lines else ''}: {cause}") from error
    return sorted(sources.added_names() - before)


def declare(
    name: str,
    *,
    outputs: Callable[[list[TensorType | None], dict[str, Any]], Sequence[TensorType]] | None = None,
    attributes: Sequence[str] | None = None,
    gradient: tuple[str, Sequence[str], Sequence[str]] | None = None,
) -> None:
    """Says what a compiled operator's source does not.

    outputs: gives their types from the inputs' types and the attributes. -1 is a size that the data decides.
    attributes: all their names, in the order of a PD_REGISTER_KERNEL function's parameters.
    gradient: an operator of the same framework, with its inputs and outputs, each named as "in:0", "out:0",
        "gout:0" (the gradient of output 0) or "gin:0".
    """
    kernel = catalog.resolve(name).kernel
    if kernel is None or not kernel.is_open:
        raise Error(f"{name} is not a compiled operator of a plugin.")
    names = {code: dtype for dtype, code in DTYPE_CODES.items()}

    def infer(inputs: list[tuple[int, list[int]]], given: dict[str, Any]) -> list[tuple[int, list[int]]]:
        assert outputs is not None
        types = outputs([(names[code], tuple(shape)) if code else None for code, shape in inputs], given)
        return [(DTYPE_CODES[str(dtype)], list(shape)) for dtype, shape in types]

    kernel.declare(attributes, infer if outputs else None, gradient and (gradient[0], gradient[1:]))
    additions.announce()
