"""What is known of a model's input or output, in plain Python values."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from opregistry.graph.value import dtype_name


@dataclass(frozen=True)
class TensorInfo:
    """An input or output. What is not known is None.

    dtype: NumPy's name for it.
    shape: a number for each fixed size, and a name or None for each free one.
    """

    name: str
    dtype: str | None
    shape: list[int | str | None] | None

    def __str__(self) -> str:
        if self.shape is None:
            return f"{self.dtype}[...]" if self.dtype else "type not recorded"
        return f"{self.dtype or ''}[{', '.join('?' if size is None else str(size) for size in self.shape)}]"


def info_of(value: ir.Value, name: str | None = None) -> TensorInfo:
    sizes = [size if isinstance(size, int) else size.value for size in value.shape or ()]
    dtype = dtype_name(value.dtype) if value.dtype else None
    return TensorInfo(name or value.name or "", dtype, None if value.shape is None else sizes)


def type_text(array: np.ndarray) -> str:
    return f"{array.dtype}{list(array.shape)}"
