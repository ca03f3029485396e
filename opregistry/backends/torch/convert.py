"""Between NumPy's arrays and types and PyTorch's."""

from __future__ import annotations

import warnings

import ml_dtypes
import numpy as np
import torch


def to_tensor(array: np.ndarray) -> torch.Tensor:
    """A contiguous copy."""
    return _from_numpy(np.array(array, order="C"))


def viewed_as_tensor(array: np.ndarray) -> torch.Tensor:
    """Contiguous, and with no copy where it is so already. It must not be written to."""
    # An axis of one element can be contiguous with a negative stride, which torch refuses.
    array = np.require(array, requirements=["C", "A"]).ravel().reshape(array.shape)
    if array.flags.writeable:
        return _from_numpy(array)
    with warnings.catch_warnings(action="ignore"):  # that the array is read-only
        return _from_numpy(array)


def _from_numpy(array: np.ndarray) -> torch.Tensor:
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def to_array(tensor: torch.Tensor) -> np.ndarray:
    """A contiguous copy: the tensor may be a view of a weight."""
    return viewed_as_array(tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True))


def viewed_as_array(tensor: torch.Tensor) -> np.ndarray:
    if tensor.dtype == torch.bfloat16:
        return np.asarray(tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16))
    return tensor.numpy()
