"""Recognises boxes, masks and class maps among a model's outputs, in the layouts that toolkits give them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

# A table with a row for each box: its width, and the columns of the class, the score and the first corner.
_TABLES = (
    (6, 0, 1, 2),  # Paddle, and MXNet's MultiBoxDetection
    (6, 5, 4, 0),  # YOLO exports that include their suppression
    (7, 1, 2, 3),  # DetectionOutput
    (7, 5, 6, 1),  # YOLOv7
)
# A segmenter's map is at most this much smaller than its input. A detector's grid is coarser.
_COARSEST_STRIDE = 8


@dataclass(frozen=True)
class Detections:
    """Each has a row for each box, which is left, top, right and bottom."""

    boxes: np.ndarray
    scores: np.ndarray
    classes: np.ndarray


def detections_in(outputs: Sequence[np.ndarray]) -> Detections | None:
    for array in outputs:
        for width, category, score, corner in _TABLES:
            table = _rows(array, width)
            if table is not None and _are_classes(table[:, category]) and _are_scores(table[:, score]):
                return Detections(table[:, corner : corner + 4], table[:, score], table[:, category])
    for array, width in itertools.product(outputs, (4, 5)):
        if (table := _rows(array, width)) is None:
            continue
        # mmdeploy keeps the score beside the box.
        columns = [*table.T[4:]] + [each.ravel() for each in outputs if each.size == len(table)]
        for scores, classes in itertools.permutations(columns, 2):
            if _are_scores(scores) and _are_classes(classes) and (scores.any() or not classes.any()):
                return Detections(table[:, :4], scores, classes)
    # Paddle 1's way to say that it found nothing.
    if outputs and outputs[0].tolist() == [[-1]]:
        return Detections(np.zeros((0, 4)), np.zeros(0), np.zeros(0))
    return None


def masks_in(outputs: Sequence[np.ndarray], classes: np.ndarray) -> np.ndarray | None:
    """One for each box, from an output that has one for each box, or for each box and class."""
    count = len(classes)
    for array in outputs:
        if array.ndim not in (3, 4) or count not in array.shape[:2] or not array.size:
            continue
        if min(array.shape[-2:]) > 7 and array.min() >= -1 and array.max() <= 1:
            if array.ndim == 3 or array.shape[0] != count:
                return array.reshape(-1, *array.shape[-2:]) if math.prod(array.shape[:-2]) == count else None
            return np.asarray(array[np.arange(count), classes.astype(int) % array.shape[1]])
    return None


def class_map_in(outputs: Sequence[np.ndarray], fed_size: tuple[int, int]) -> np.ndarray | None:
    """The class at each place of the fed tensor: given as such, or as scores, or as one probability."""

    def covers_the_input(sizes: Sequence[int]) -> bool:
        pairs = zip(sizes, fed_size, strict=False)
        return len(sizes) == 2 and all(size > 1 and size * _COARSEST_STRIDE >= side for size, side in pairs)

    for array in outputs:
        if array.dtype.kind in "iub" and covers_the_input(array.squeeze().shape):
            return array.squeeze().astype(np.int64)
    if len({array.shape for array in outputs}) != 1 or (scores := outputs[0]).ndim != 4 or len(scores) != 1:
        return None
    if scores.shape[1:3] == fed_size and scores.shape[2:] != fed_size:
        scores = scores.transpose(0, 3, 1, 2)
    if not covers_the_input(scores.shape[2:]):
        return None
    if scores.shape[1] > 1:
        return np.asarray(scores[0].argmax(0))
    return (scores[0, 0] > 0.5).astype(np.int64) if _are_scores(scores) else None


def _rows(array: np.ndarray, width: int) -> np.ndarray | None:
    is_table = array.ndim > 1 and array.shape[-1] == width and math.prod(array.shape[:-2]) == 1
    return array.reshape(-1, width) if is_table and array.dtype.kind == "f" else None


def _are_classes(column: np.ndarray) -> bool:
    """-1 pads a list."""
    return bool(((column >= -1) & (column < 2**31) & (column == np.floor(column))).all())


def _are_scores(column: np.ndarray) -> bool:
    return column.dtype.kind == "f" and bool((np.abs(column) <= 1).all())
