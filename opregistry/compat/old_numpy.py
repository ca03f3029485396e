"""opregistry needs NumPy 2, so a program cannot keep the NumPy 1 that it was written for."""

from __future__ import annotations

import numpy as np

_OTHER_NAMES = {
    "float64": "float_",
    "complex128": "complex_",
    "bytes_": "string_",
    "str_": "unicode_",
    "bool_": "bool8",
    "intp": "int0",
    "inf": "Inf Infinity infty PINF",
    "nan": "NaN NAN",
    "prod": "product",
    "cumprod": "cumproduct",
    "all": "alltrue",
    "any": "sometrue",
    "round": "round_",
    "asmatrix": "mat",
    "vstack": "row_stack",
    "trapezoid": "trapz",
}


def restore_removed_names() -> None:
    """Only names whose use would raise an AttributeError, so no result changes."""
    removed = {old: getattr(np, new) for new, olds in _OTHER_NAMES.items() for old in olds.split()}
    removed |= {kind.__name__: kind for kind in (int, float, complex, object, str)}
    removed |= {"unicode": str, "NINF": -np.inf, "asscalar": lambda array: array.item()}
    removed["sctypes"] = {
        "int": [np.int8, np.int16, np.int32, np.int64],
        "uint": [np.uint8, np.uint16, np.uint32, np.uint64],
        "float": [np.float16, np.float32, np.float64, np.longdouble],
        "complex": [np.complex64, np.complex128, np.clongdouble],
        "others": [bool, object, bytes, str, np.void],
    }
    for name, value in removed.items():
        vars(np).setdefault(name, value)
