"""Indexes, which number keys from 1. One is the vector of its keys, or once frozen, their column."""

from __future__ import annotations

import numpy as np

from opregistry.errors import Error, UnsupportedError
from opregistry.formats.caffe2.framework import caffe2
from opregistry.formats.caffe2.lowerings import strings
from opregistry.formats.caffe2.lowerings.common import require_rank, vector
from opregistry.graph import Builder, DType, Value
from opregistry.recipes import ranking


def _declare_create(name: str, dtype: type) -> None:
    @caffe2.op(f"{name}IndexCreate", onnx="Constant", ignore=["max_elements"])
    def create(g: Builder) -> Value:
        """An index is the vector of its keys, or once frozen, their column."""
        return g.const(np.zeros(0, dtype))


_declare_create("Int", np.int32)
_declare_create("Long", np.int64)
_declare_create("String", object)


def _require_keys(handle: Value, keys: Value) -> None:
    require_rank(handle, 1, 2)
    if keys.dtype != handle.dtype:
        raise Error(f"the keys are {keys}, and those of the index are {handle}")


@caffe2.op("IndexLoad", onnx="Reshape")
def load(g: Builder, handle: Value, items: Value, *, skip_first_entry: bool = False) -> Value:
    _require_keys(handle, items)
    keys = g.slice(vector(g, items), 0, 1) if skip_first_entry else vector(g, items)
    return g.unsqueeze(keys, range(1, handle.rank))


@caffe2.op("IndexFreeze", onnx="Unsqueeze")
def freeze(g: Builder, handle: Value) -> Value:
    return g.unsqueeze(vector(g, handle), [1])


@caffe2.op("IndexStore", onnx="Reshape")
def store(g: Builder, handle: Value) -> Value:
    return vector(g, handle)


@caffe2.op("IndexSize", onnx="Size")
def size(g: Builder, handle: Value) -> Value:
    """It counts the entry 0, of unknown keys."""
    return g.cast(g.size(handle, 0) + 1, DType.INT64)


@caffe2.op("IndexGet", onnx="CategoryMapper, Gather", torch="torch.searchsorted")
def get(g: Builder, handle: Value, keys: Value) -> Value:
    """An unknown key gives 0. Outside an init net, the index must be frozen."""
    _require_keys(handle, keys)
    if handle.rank != 2:
        raise UnsupportedError("the index is not frozen, so it would keep new keys from one run to the next")
    if keys.dtype == DType.STRING:
        return strings.place_among(g, keys, g.static_value(handle).reshape(-1).tolist())
    count, known = g.static_size(handle, 0), vector(g, handle)
    if not count:
        return g.full_like(keys, 0, DType.INT64)
    order = ranking.ascending(g, known) if known.const is None else g.const(np.argsort(known.const))
    rising, place = g.Gather(known, order), g.full_like(keys, 0, DType.INT64)
    # A binary search for the last key that is not larger.
    while count > 1:
        further = place + count // 2
        place, count = g.Where(g.Gather(rising, further) <= keys, further, place), count - count // 2
    return g.Where(g.Equal(g.Gather(rising, place), keys), g.Gather(order, place) + 1, 0)
