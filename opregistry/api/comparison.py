"""How far one array is from another."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from opregistry.graph.tensor_info import type_text
from opregistry.io.onnxruntime_package import SIGMOID_ERROR

_MOVES_VALUES = {
    *("Cast", "Concat", "Flatten", "Gather", "Identity", "Reshape"),
    *("Resize", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze"),
}


@dataclass(frozen=True)
class Tolerance:
    rtol: float = 1e-3
    # None scales it to each array.
    atol: float | None = None
    # The share of an array's largest magnitude that is then allowed.
    noise: float = 1e-4
    # What is then allowed however small the array is.
    floor: float = 0

    def absolute(self, expected: np.ndarray) -> float:
        """No fixed number serves: small values hide below it, and large terms that cancel round above it."""
        if self.atol is not None:
            return self.atol
        return max(self.noise * largest_magnitude(expected), self.floor)


def floor_of(value: ir.Value) -> float:
    """The floor of the tolerance for a value of a lowered graph."""
    while (node := value.producer()) and node.op_type in _MOVES_VALUES and node.inputs[0]:
        value = node.inputs[0]
    return SIGMOID_ERROR if node and node.op_type == "Sigmoid" else 0


def largest_magnitude(array: np.ndarray) -> float:
    magnitudes = np.abs(array.astype(np.float64))
    return float(magnitudes.max(initial=0, where=np.isfinite(magnitudes)))


@dataclass(frozen=True)
class Difference:
    """How far a result is from what it should be.

    largest: infinite where the shapes differ, or only one side is finite.
    text: the same in words, with the worst value's place.
    """

    matches: bool
    largest: float
    text: str


def compare(got: np.ndarray, expected: np.ndarray, tolerance: Tolerance) -> Difference:
    """Integers must be equal. NaN matches NaN."""
    if got.dtype.name == "bfloat16" and expected.dtype == np.float32:
        got = got.astype(np.float32)
    if (got.shape, got.dtype.name) != (expected.shape, expected.dtype.name):
        return Difference(False, np.inf, f"it is {type_text(got)}, and should be {type_text(expected)}")
    a, b = (array.astype(np.float64).reshape(-1) for array in (got, expected))
    with np.errstate(invalid="ignore", over="ignore"):
        same = (got == expected).reshape(-1) | (np.isnan(a) & np.isnan(b))
        gaps = np.where(same, 0, np.abs(a - b))
        gaps[np.isnan(gaps)] = np.inf
        atol = tolerance.absolute(expected)
        close = same if got.dtype.kind in "iub" else same | np.isclose(a, b, tolerance.rtol, atol)
    largest = float(gaps.max(initial=0))
    if close.all():
        return Difference(True, largest, f"largest difference {largest:.2g}")
    worst = int(np.where(close, -1, gaps).argmax())
    place = [int(index) for index in np.unravel_index(worst, got.shape)]
    return Difference(
        False,
        largest,
        f"{np.count_nonzero(~close):,} of {close.size:,} values differ; "
        f"the worst, at {place}, is {a[worst]:.6g} and should be {b[worst]:.6g}",
    )
