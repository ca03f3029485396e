"""What a caller asks of a reader."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from opregistry.formats.mappings import Mappings


@dataclass(frozen=True)
class Request:
    # A file, arrays by name, or None for the file that lies beside the graph.
    weights: Path | Mapping[str, np.ndarray] | None = None
    # The tensors that will be made the outputs. The reader must give values of these names.
    outputs: Sequence[str] | None = None
    # The graph is only to be described. Weights that are missing go into `LegacyGraph.missing_weights`.
    weights_optional: bool = False
    # For an ONNX file, the operators that its home-made nodes stand for.
    mappings: Mappings | None = None
    # For a Paddle file, the release that wrote it.
    era: str | None = field(default=None, kw_only=True)
    # Reads a weights file of whichever format. `reading.read` sets it, since no reader knows another.
    read_any_weights: Callable[[Path], Mapping[str, np.ndarray]] | None = None
    # The files were unpacked for this call, so the graph may not go back to them later.
    files_vanish: bool = False
