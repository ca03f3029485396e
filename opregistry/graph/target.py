"""What a graph is lowered for."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

# The version of standard ONNX that lowerings write.
OPSET = 17

Runtime = Literal["onnx", "torch"]
# What a served graph computes its layers in. Only a GPU has TF32.
Precision = Literal["float32", "tf32", "float16"]


@dataclass(frozen=True)
class Target:
    runtime: Runtime
    # Core nodes wherever they apply, nowhere, or (None) where they are the faster choice.
    native: bool | None = None
    # Loss heads keep their labels and their gradients.
    losses: bool = False
    # A graph for PyTorch that will only be run. It folds its weights, and says nothing of gradients.
    serves: bool = False
    # Its loops will be unrolled, so a short body is worth more than memory.
    static: bool = False
    # It will be read, or run by other tools, so it does without the long loops that only order ties.
    ported: bool = False
