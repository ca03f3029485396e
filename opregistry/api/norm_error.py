"""How far a result with fewer digits is from the float32 one, as a share of that one's norm."""

from __future__ import annotations

import math

import numpy as np

# Of ranked rows, this share must have a close partner. The others stand for scores near a threshold.
_MATCHED_SHARE = 0.75
_MOST_ROWS = 300


def error_in_norm(got: np.ndarray, expected: np.ndarray, is_ranked: bool = False, floor: float = 0) -> float:
    """For integers, the share that differ. An error of `floor` in each element counts for nothing.

    Ranked rows, such as detections, may change places, so each is held against the nearest other.
    """
    if is_ranked and got.ndim == expected.ndim > 0 and got.shape[1:] == expected.shape[1:]:
        if not got.size or not expected.size:
            return float(got.size != expected.size)
        rows = [_rows(each) for each in (got, expected)]
        return max(_to_nearest(*rows), _to_nearest(*rows[::-1]))
    if got.shape != expected.shape:
        return math.inf
    if expected.dtype.kind != "f":
        return float(np.mean(got != expected)) if got.size else 0
    a, b = got.astype(np.float64), expected.astype(np.float64)
    same = (a == b) | (np.isnan(a) & np.isnan(b))
    gap = np.linalg.norm(a[~same] - b[~same]) - floor * math.sqrt(b.size)
    norm = np.linalg.norm(b[np.isfinite(b)])
    return 0 if gap <= 0 else float(gap / norm) if norm and np.isfinite(gap) else math.inf


def _rows(x: np.ndarray) -> np.ndarray:
    """A mask is one row. Repeated rows, such as MXNet's padding, count once."""
    rows = np.nan_to_num(
        x.reshape(len(x), -1) if x.ndim != 3 else x.reshape(-1, x.shape[-1]), posinf=0, neginf=0
    )
    return np.array(list({row.tobytes(): row for row in rows}.values()), np.float64)


def _to_nearest(rows: np.ndarray, others: np.ndarray) -> float:
    rows = rows[:: len(rows) // _MOST_ROWS + 1]
    squares = np.square(rows).sum(1)
    gaps = np.sqrt((squares[:, None] - 2 * rows @ others.T + np.square(others).sum(1)).min(1).clip(0))
    if rows.shape[1] == 1 and not (rows % 1).any():
        gaps = (gaps - 1).clip(0)  # a count is off by one for a single score near a threshold
    typical = math.sqrt(squares.mean())
    return float(np.quantile(gaps, _MATCHED_SHARE, method="lower")) / (typical or 1)
