"""Writes a .params file, in the layout of MXNet 1."""

from __future__ import annotations

import struct
from collections.abc import Mapping, Sequence
from typing import BinaryIO

import numpy as np

from opregistry.errors import Error
from opregistry.formats.mxnet.conventions import DTYPE_NAMES
from opregistry.formats.mxnet.params import MAGIC

_LAYOUT, _DENSE, _CPU = 0xF993FAC9, 0, 1


def write_params(stream: BinaryIO, arrays: Mapping[str, np.ndarray] | Sequence[np.ndarray]) -> None:
    names = [name.encode() for name in arrays] if isinstance(arrays, Mapping) else []
    stream.write(MAGIC + struct.pack("<QQ", 0, len(arrays)))
    for array in map(np.atleast_1d, arrays.values() if isinstance(arrays, Mapping) else arrays):
        if array.dtype.name not in DTYPE_NAMES:
            raise Error(f"A .params file holds {', '.join(DTYPE_NAMES)}, and not {array.dtype}.")
        header = _LAYOUT, _DENSE, array.ndim, *array.shape, _CPU, 0, DTYPE_NAMES.index(array.dtype.name)
        stream.write(struct.pack(f"<Iii{array.ndim}qiii", *header))
        stream.write(array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes())
    stream.write(struct.pack("<Q", len(names)))
    stream.writelines(struct.pack("<Q", len(name)) + name for name in names)
