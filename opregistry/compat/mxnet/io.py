"""`mxnet.io`: batches, and the iterator over arrays."""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from opregistry.compat.mxnet.nd_functions import array
from opregistry.compat.mxnet.ndarray import NDArray

__all__ = ["DataBatch", "DataDesc", "DataIter", "NDArrayIter"]


class DataDesc(namedtuple("DataDesc", ["name", "shape"])):
    dtype: Any
    layout: str

    def __new__(cls, name: str, shape: Any, dtype: Any = np.float32, layout: str = "NCHW") -> Self:
        made = super().__new__(cls, name, shape)
        made.dtype, made.layout = dtype, layout
        return made

    def __repr__(self) -> str:
        return f"DataDesc[{self.name},{self.shape},{self.dtype},{self.layout}]"

    @staticmethod
    def get_batch_axis(layout: str | None) -> int:
        return 0 if layout is None else layout.find("N")


class DataBatch:
    def __init__(
        self,
        data: Any,
        label: Any = None,
        pad: int | None = None,
        index: Any = None,
        bucket_key: Any = None,
        provide_data: Any = None,
        provide_label: Any = None,
    ) -> None:
        if not all(isinstance(each, list | tuple | None) for each in (data, label)):
            raise AssertionError("Data and label must be lists of NDArrays")
        self.data, self.label, self.pad, self.index = data, label, pad, index
        self.bucket_key, self.provide_data, self.provide_label = bucket_key, provide_data, provide_label


class DataIter:
    """A subclass defines `next`, or `iter_next` and the four getters."""

    def __init__(self, batch_size: int = 0) -> None:
        self.batch_size = batch_size

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> DataBatch:
        return self.next()

    def next(self) -> DataBatch:
        if not self.iter_next():
            raise StopIteration
        return DataBatch(self.getdata(), self.getlabel(), self.getpad(), self.getindex())

    def _nothing(self) -> Any:
        return None

    reset = iter_next = getdata = getlabel = getpad = getindex = _nothing


class NDArrayIter(DataIter):
    def __init__(
        self,
        data: Any,
        label: Any = None,
        batch_size: int = 1,
        shuffle: bool = False,
        last_batch_handle: str = "pad",
        data_name: str = "data",
        label_name: str = "softmax_label",
    ) -> None:
        super().__init__(batch_size)
        self.data, self.label = _named(data, data_name), _named(label, label_name)
        self.shuffle, self.last_batch_handle = shuffle, last_batch_handle
        self.num_data = len(self.data[0][1])
        self.hard_reset()

    @property
    def provide_data(self) -> list[DataDesc]:
        return [DataDesc(name, (self.batch_size, *each.shape[1:]), each.dtype) for name, each in self.data]

    @property
    def provide_label(self) -> list[DataDesc]:
        return [DataDesc(name, (self.batch_size, *each.shape[1:]), each.dtype) for name, each in self.label]

    def hard_reset(self) -> None:
        self._left = np.arange(0)
        self.reset()

    def reset(self) -> None:
        self.idx = np.random.permutation(self.num_data) if self.shuffle else np.arange(self.num_data)
        rolls = self.last_batch_handle == "roll_over" and len(self._left) < self.batch_size
        self._rolled = len(self._left) * rolls
        self._left = np.concatenate([self._left[: self._rolled], self.idx])

    def next(self) -> DataBatch:
        rows, pad = self._left[: self.batch_size], max(self.batch_size - len(self._left), 0)
        if not len(rows) or (pad and self.last_batch_handle != "pad"):
            raise StopIteration
        rows, self._left = np.concatenate([rows, np.resize(self.idx, pad)]), self._left[self.batch_size :]
        pad, self._rolled = pad or self._rolled, 0
        return DataBatch([each[rows] for _, each in self.data], [each[rows] for _, each in self.label], pad)


def _named(data: Any, default_name: str) -> list[tuple[str, NDArray]]:
    """The entries of a dict are sorted by name."""
    if isinstance(data, Mapping):
        items = sorted(data.items())
    else:
        arrays = [] if data is None else data if isinstance(data, list) else [data]
        items = [
            (f"_{i}_{default_name}" if len(arrays) > 1 else default_name, x) for i, x in enumerate(arrays)
        ]
    return [(name, each if isinstance(each, NDArray) else array(each)) for name, each in items]
