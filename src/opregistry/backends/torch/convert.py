"""Between NumPy's arrays and types and PyTorch's."""

from __future__ import annotations

import ml_dtypes
import numpy as np
import torch


def to_tensor(array: np.ndarray) -> torch.Tensor:
    """A contiguous copy."""
    copy = np.array(array, order="C")
    if copy.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(copy.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(copy)


def to_array(tensor: torch.Tensor) -> np.ndarray:
    """A contiguous copy: the tensor may be a view of a weight."""
    copy = tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
    if copy.dtype == torch.bfloat16:
        return np.asarray(copy.view(torch.int16).numpy().view(ml_dtypes.bfloat16))
    return copy.numpy()
