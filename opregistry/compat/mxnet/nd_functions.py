"""The functions of `mxnet.nd` that are not an operator as it stands."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

import opregistry
from opregistry.compat.mxnet import custom
from opregistry.compat.mxnet.context import Context, cpu, usable
from opregistry.compat.mxnet.ndarray import NDArray, combine, converted, invoke
from opregistry.compat.mxnet.operators import WITH_NUMBER, operator
from opregistry.compat.refusals import ignoring, refuse
from opregistry.compat.running import call


def array(source_array: Any, ctx: Context | None = None, dtype: Any = None) -> NDArray:
    """float32 by default, whatever a NumPy array's dtype."""
    dtype = dtype or (source_array.dtype if isinstance(source_array, NDArray) else np.float32)
    return NDArray(converted(source_array, dtype), usable(ctx))


def full(shape: Any, val: float, ctx: Context | None = None, dtype: Any = None, out: Any = None) -> NDArray:
    made = NDArray(np.full(shape, converted(val, dtype or np.float32)), usable(ctx))
    return made if out is None else made.copyto(out)


def zeros(shape: Any, ctx: Any = None, dtype: Any = None, stype: Any = None, out: Any = None) -> NDArray:
    if stype not in (None, "default"):
        refuse(f"mxnet.nd.zeros(stype={stype!r})", "Use a dense array.")
    return full(shape, 0, ctx, dtype, out)


def ones(shape: Any, ctx: Context | None = None, dtype: Any = None, out: Any = None) -> NDArray:
    return full(shape, 1, ctx, dtype, out)


def arange(
    start: float,
    stop: float | None = None,
    step: float = 1.0,
    repeat: int = 1,
    infer_range: Any = None,
    ctx: Context | None = None,
    dtype: Any = None,
) -> Any:
    return invoke(operator("_arange"), start, stop, step, repeat, ctx=ctx, dtype=dtype)


def linspace(
    start: float, stop: float, num: int, endpoint: bool = True, ctx: Any = None, dtype: Any = None
) -> Any:
    return invoke(
        operator("_linspace"), start=start, stop=stop, num=num, endpoint=endpoint, ctx=ctx, dtype=dtype
    )


def eye(N: int, M: int = 0, k: int = 0, ctx: Context | None = None, dtype: Any = None) -> Any:
    return invoke(operator("_eye"), N=N, M=M, k=k, ctx=ctx, dtype=dtype)


def concatenate(arrays: Sequence[NDArray], axis: int = 0, always_copy: bool = True) -> Any:
    return invoke(operator("Concat"), *arrays, dim=axis)


def moveaxis(tensor: NDArray, source: Any, destination: Any) -> NDArray:
    return NDArray(np.moveaxis(tensor.array, source, destination).copy(), tensor.context)


def split_attributes(indices_or_sections: Any) -> dict[str, Any]:
    if isinstance(indices_or_sections, int):
        return {"indices": (), "sections": indices_or_sections}
    return {"indices": (0, *indices_or_sections)}


def split_v2(ary: NDArray, indices_or_sections: Any, axis: int = 0, squeeze_axis: bool = False) -> Any:
    if isinstance(indices_or_sections, int) and ary.shape[axis] % indices_or_sections:
        raise ValueError("array split does not result in an equal division")
    parts = split_attributes(indices_or_sections)
    return invoke(operator("_split_v2"), ary, axis=axis, squeeze_axis=squeeze_axis, **parts)


def load(fname: Any) -> Any:
    stored = call(opregistry.load_params, fname)
    if isinstance(stored, list):
        return [NDArray(each, cpu()) for each in stored]
    return {name: NDArray(each, cpu()) for name, each in stored.items()}


def save(fname: str, data: NDArray | Sequence[NDArray] | Mapping[str, NDArray]) -> None:
    arrays = (
        [data] if isinstance(data, NDArray) else list(data.values() if isinstance(data, Mapping) else data)
    )
    if not all(isinstance(each, NDArray) for each in arrays):
        raise TypeError("save only accept dict str->NDArray or list of NDArray")
    plain_arrays = [each.array for each in arrays]
    named = dict(zip(data, plain_arrays, strict=True)) if isinstance(data, Mapping) else None
    call(opregistry.save_params, fname, plain_arrays if named is None else named)


def Custom(*args: NDArray, op_type: str, name: Any = None, **kwargs: Any) -> Any:
    if op_type not in custom.REGISTERED:
        return invoke(operator("Custom"), *args, op_type=op_type, **kwargs)
    op = custom.UserOperator(op_type, {key: str(value) for key, value in kwargs.items()})
    results = op(args, is_train=False)
    return results[0] if len(results) == 1 else results


def _test(ufunc: np.ufunc, data: NDArray) -> NDArray:
    return NDArray(ufunc(data.array).astype(data.dtype), data.context)


_RENAMED = {"sub": "subtract", "mul": "multiply", "div": "divide", "mod": "modulo"}

FUNCTIONS: dict[str, Any] = {_RENAMED.get(name, name): partial(combine, name) for name in WITH_NUMBER}
FUNCTIONS |= {"true_divide": FUNCTIONS["divide"], "empty": zeros, "waitall": ignoring, "NDArray": NDArray}
FUNCTIONS |= {"load_frombuffer": lambda buf: load(bytes(buf))}
FUNCTIONS |= {
    each.__name__: each
    for each in (
        array,
        full,
        zeros,
        ones,
        arange,
        linspace,
        eye,
        concatenate,
        moveaxis,
        split_v2,
        load,
        save,
        Custom,
    )
}
CONTRIB: dict[str, Any] = {
    ufunc.__name__: partial(_test, ufunc) for ufunc in (np.isnan, np.isinf, np.isfinite)
}
