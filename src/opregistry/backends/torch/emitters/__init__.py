"""The PyTorch code for each node, by family. Importing this package fills the generator's table."""

from opregistry.backends.torch.emitters import (
    control_flow,
    convolution,
    core,
    elementwise,
    indexing,
    linear,
    normalization,
    numbers,
    pooling,
    quantization,
    random,
    recurrent,
    reductions,
    sampling,
    shapes,
    training,
)

__all__ = [
    "control_flow",
    "convolution",
    "core",
    "elementwise",
    "indexing",
    "linear",
    "normalization",
    "numbers",
    "pooling",
    "quantization",
    "random",
    "recurrent",
    "reductions",
    "sampling",
    "shapes",
    "training",
]
