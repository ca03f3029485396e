"""How far one array is from another."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from opregistry.cli.arrays import type_text


@dataclass(frozen=True)
class Tolerance:
    rtol: float
    atol: float

    def scaled_to(self, expected: np.ndarray) -> Tolerance:
        """A sum of large terms that cancel has the rounding error of those terms."""
        magnitudes = np.abs(expected.astype(np.float64))
        return Tolerance(
            self.rtol, self.atol * float(magnitudes.max(initial=1, where=np.isfinite(magnitudes)))
        )


@dataclass(frozen=True)
class Difference:
    matches: bool
    # Infinite where the shapes differ, or only one side is finite.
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
        close = same if got.dtype.kind in "iub" else same | np.isclose(a, b, tolerance.rtol, tolerance.atol)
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
