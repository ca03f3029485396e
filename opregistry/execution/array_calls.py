"""A direct call on NumPy arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from opregistry.catalog import Entry
from opregistry.core import arrays, out_argument
from opregistry.errors import Error, NoKernelError


def call(entry: Entry, inputs: Sequence[Any], attributes: dict[str, Any]) -> list[Any]:
    convert = arrays.dense if entry.kernel else arrays.dense_or_text
    dense = [None if value is None else convert(value, f"input {i}") for i, value in enumerate(inputs)]
    if "out" not in attributes and "req" not in attributes:
        return _fresh(entry, dense, attributes)
    buffers = out_argument.take(attributes, entry.attributes)
    if not all(each is None or (isinstance(each, np.ndarray) and each.flags.writeable) for each in buffers):
        raise Error(f"{entry.qualified_name}: `out` must hold writable arrays")
    results = _fresh(entry, dense, out_argument.as_writes(attributes))
    return out_argument.store(entry.qualified_name, results, buffers, attributes)


def _fresh(entry: Entry, inputs: Sequence[np.ndarray | None], attributes: dict[str, Any]) -> list[Any]:
    if entry.kernel is not None:
        try:
            return arrays.run(entry.kernel, inputs, attributes)
        except NoKernelError:
            if not entry.lowering_module:
                raise
    from opregistry.execution.lowered_calls import call_lowering

    return call_lowering(entry, inputs, attributes)
