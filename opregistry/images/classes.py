"""The names of a model's classes, and which of its outputs hold their scores."""

from __future__ import annotations

import math
from pathlib import Path

import numpy as np

from opregistry.formats.side_files import side_text
from opregistry.graph.legacy import LegacyGraph
from opregistry.images.config import config_of
from opregistry.io.files import read_text


def class_names(source: LegacyGraph, file: Path | None) -> list[str]:
    if (text := read_text(file) if file else side_text(source, "synset.txt")) is not None:
        return [line.strip() for line in text.rstrip().splitlines()]
    config = config_of(source)
    return config.labels if config else []


def class_scores(output: np.ndarray, only_output: bool) -> np.ndarray | None:
    """A row for each sample, if these are probabilities, or are the only output and have that shape."""
    if output.ndim < 2 or output.dtype.kind != "f" or output.shape[1] < 2:
        return None
    if output.size != math.prod(output.shape[:2]):
        return None
    rows: np.ndarray = output.reshape(output.shape[:2]).astype(np.float64)
    return rows if only_output or are_probabilities(rows) else None


def are_probabilities(rows: np.ndarray) -> bool:
    with np.errstate(invalid="ignore"):
        return bool((rows >= 0).all() and np.allclose(rows.sum(1), 1, atol=1e-2))
