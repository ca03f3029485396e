"""What a graph is lowered for."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

# The version of standard ONNX that lowerings write.
OPSET = 17

Runtime = Literal["onnx", "torch"]


@dataclass(frozen=True)
class Target:
    runtime: Runtime
    # Core nodes wherever they apply, nowhere, or (None) where they are the faster choice.
    native: bool | None = None
    # Loss heads keep their labels and their gradients.
    losses: bool = False
