"""The one type that operands of several types take, by PyTorch's rules."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

import numpy as np

from opregistry.graph import DType, Value

_HALVES = {DType.FLOAT16, DType.BFLOAT16}


def _category(dtype: DType) -> int:
    return 2 if dtype.is_floating_point() else int(dtype != DType.BOOL)


def _promoted(a: DType, b: DType) -> DType:
    if a == b or _category(a) != _category(b):
        return max(a, b, key=_category)
    if a.is_floating_point():
        return DType.FLOAT if {a, b} == _HALVES else max(a, b, key=lambda dtype: dtype.bitwidth)
    wide = np.promote_types(a.numpy(), b.numpy())
    return DType.from_numpy(wide) if wide.kind in "iu" else DType.INT64


def common_type(tensors: Sequence[DType], scalars: Sequence[DType] = ()) -> DType:
    """A scalar counts only if it is of a higher category: bool, then integer, then float."""
    if not tensors or not scalars:
        return reduce(_promoted, [*tensors, *scalars])
    tensor, scalar = reduce(_promoted, tensors), reduce(_promoted, scalars)
    return scalar if _category(scalar) > _category(tensor) else tensor


def result_type(*operands: Value) -> DType:
    """A constant with no axes is taken for a Python number, of which a float is as good as a float32."""
    numbers = [x for x in operands if x.dims == () and x.inner.const_value is not None]
    others = [x for x in operands if x not in numbers]
    weak = [DType.FLOAT if x.dtype == DType.DOUBLE else x.dtype for x in numbers]
    if not others:
        return common_type(weak)
    strong = common_type([x.dtype for x in others if x.dims != ()], [x.dtype for x in others if x.dims == ()])
    return common_type([strong], weak)
