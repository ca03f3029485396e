"""Runs core operators on NumPy arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np

from opregistry.core import DTYPE_CODES, _core
from opregistry.errors import Error

DTYPES = {
    code: np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name) for name, code in DTYPE_CODES.items()
}
_CODES = {dtype: code for code, dtype in DTYPES.items()}


def dense(value: Any, what: str) -> np.ndarray:
    """`value` as an aligned, row-major array in native byte order. Copies only if it must."""
    try:
        array = np.asarray(value, order="C")
    except (TypeError, ValueError, RuntimeError) as error:
        raise Error(f"{what} is not an array: {error}") from None
    if array.dtype in _CODES and array.flags.aligned:
        return array
    native = array.dtype.newbyteorder("=") if array.dtype.kind in "iuf" else array.dtype
    if native not in _CODES:
        raise Error(f"{what} has the dtype {array.dtype}, which is not supported")
    return array.astype(native)


def text_array(strings: Any, what: str) -> np.ndarray:
    """An array of Python strings, which is how onnxruntime takes them. Bytes must be UTF-8."""
    array = np.array(strings, object)
    try:
        items = [each if isinstance(each, str) else str(each, "utf-8") for each in array.flat]
    except (TypeError, UnicodeError):
        raise Error(f"{what} holds something that is neither a number nor UTF-8 text") from None
    return np.array(items, object).reshape(array.shape)


def dense_or_text(value: Any, what: str) -> np.ndarray:
    is_text = isinstance(value, np.ndarray) and value.dtype.kind in "OSU"
    return text_array(value, what) if is_text else dense(value, what)


def run(
    op: _core.Operator,
    inputs: Sequence[np.ndarray | None],
    attributes: dict[str, Any],
    empty: Callable[..., np.ndarray] = np.empty,
    channels_last: bool = False,
) -> list[Any]:
    """The inputs must have been through `dense`. `empty(shape, dtype)` makes the outputs."""
    _connect_core()
    return op.run_on_arrays(list(inputs), attributes, empty, channels_last)


# Not on import: the build imports this module, and an older core may still be installed then.
@cache
def _connect_core() -> None:
    _core.use_numpy(DTYPES)
