"""The tensor functions that prepare their arguments, or choose among operators."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from opregistry.compat.paddle.places import place_of
from opregistry.compat.paddle.tensor import Tensor, dtype_name, plain, run
from opregistry.compat.refusals import refuse

_GENERATOR = np.random.RandomState()


def to_tensor(data: Any, dtype: Any = None, place: Any = None, stop_gradient: bool = True) -> Tensor:
    """Python's floats become float32, and an array keeps its dtype."""
    place_of(place)
    array = np.array(data)
    if dtype is None and array.dtype == np.float64 and not isinstance(data, np.ndarray | np.generic | Tensor):
        dtype = "float32"
    return Tensor(array if dtype is None else array.astype(dtype_name(dtype)))


def full(shape: Any, fill_value: Any, dtype: Any = None, name: Any = None) -> Tensor:
    return Tensor(np.full(plain(shape), plain(fill_value))).astype(dtype or "float32")


def full_like(x: Tensor, fill_value: Any, dtype: Any = None, name: Any = None) -> Tensor:
    return full(x.shape, fill_value, dtype or x.dtype)


def arange(start: Any = 0, end: Any = None, step: Any = 1, dtype: Any = None, name: Any = None) -> Tensor:
    bounds = plain([0, start, step] if end is None else [start, end, step])
    default = "float32" if any(isinstance(each, float) for each in bounds) else "int64"
    return Tensor(np.arange(*bounds)).astype(dtype or default)


def _extreme(
    op: str, x: Tensor, axis: Any = None, keepdim: bool = False, dtype: Any = "int64", name: Any = None
) -> Any:
    return run(op, x, axis=axis or 0, keepdims=keepdim, flatten=axis is None, dtype=dtype_name(dtype))


def _sorted(output: int, x: Tensor, axis: int = -1, descending: bool = False, name: Any = None) -> Any:
    return run("argsort", x, axis=axis, descending=descending)[output]


def topk(
    x: Tensor, k: Any, axis: Any = None, largest: bool = True, sorted: bool = True, name: Any = None
) -> Any:
    return run("topk", x, k=int(k), axis=-1 if axis is None else axis, largest=largest)


def split(x: Tensor, num_or_sections: Any, axis: int = 0, name: Any = None) -> list[Tensor]:
    parts = run(
        "split", x, axis=axis, **{"num" if isinstance(num_or_sections, int) else "sections": num_or_sections}
    )
    return list(parts) if isinstance(parts, tuple) else [parts]


def unbind(input: Tensor, axis: int = 0) -> list[Tensor]:
    return [Tensor(each.copy()) for each in np.moveaxis(input.array, axis, 0)]


def cumsum(x: Tensor, axis: int | None = None, dtype: Any = None, name: Any = None) -> Any:
    return run("cumsum", x.astype(dtype or x.dtype), axis=-1 if axis is None else axis, flatten=axis is None)


def clip(x: Tensor, min: Any = None, max: Any = None, name: Any = None) -> Any:
    limits = np.finfo(np.float32) if x.array.dtype.kind == "f" else np.iinfo(np.int32)
    return run(
        "clip",
        x,
        min=float(limits.min if min is None else min),
        max=float(limits.max if max is None else max),
    )


def nonzero(x: Tensor, as_tuple: bool = False) -> Any:
    places = run("nonzero", x)
    return tuple(places[:, axis : axis + 1] for axis in range(x.ndim)) if as_tuple else places


def where(condition: Tensor, x: Any = None, y: Any = None, name: Any = None) -> Any:
    if x is None and y is None:
        return nonzero(condition, as_tuple=True)
    arrays = [each.array if isinstance(each, Tensor) else np.full(1, each) for each in (x, y)]
    return run("where", *np.broadcast_arrays(condition.array.astype(bool), *arrays))


def norm(x: Tensor, p: Any = "fro", axis: Any = None, keepdim: bool = False, name: Any = None) -> Any:
    if isinstance(axis, list | tuple):
        refuse("paddle.norm over several axes", "Use .numpy(), and go on in NumPy.")
    order = 2.0 if p in ("fro", None) else float(p)
    return run(
        "p_norm", x, porder=order, axis=-1 if axis is None else axis, keepdim=keepdim, asvector=axis is None
    )


def var(
    x: Tensor, axis: Any = None, unbiased: bool = True, keepdim: bool = False, name: Any = None
) -> Tensor:
    axes = tuple(axis) if isinstance(axis, list) else axis
    return Tensor(x.array.var(axes, ddof=int(unbiased), keepdims=keepdim))


def unique(
    x: Tensor,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
) -> Any:
    values, *extras = np.unique(x.array, True, True, True, axis)
    asked = compress(extras, (return_index, return_inverse, return_counts))
    results = Tensor(values), *(Tensor(each.reshape(-1)) for each in asked)
    return results if len(results) > 1 else results[0]


def _sliced(input: Tensor, axes: Sequence[int], starts: Any, ends: Any) -> Tensor:
    key = [slice(None)] * input.ndim
    for axis, start, end in zip(axes, plain(starts), plain(ends), strict=True):
        key[axis] = slice(start, end)
    return input[tuple(key)].clone()


def _filling(value: int, fill: Any) -> Any:
    return lambda shape, dtype=None, name=None: fill(shape, value, dtype)


def _drawing(draw: Any) -> Any:
    return lambda shape, dtype=None, name=None: Tensor(draw(size=plain(shape))).astype(dtype or "float32")


TOP: dict[str, Any] = {
    "zeros": _filling(0, full),
    "empty": _filling(0, full),
    "ones": _filling(1, full),
    "zeros_like": _filling(0, full_like),
    "ones_like": _filling(1, full_like),
    "rand": _drawing(_GENERATOR.random_sample),
    "randn": _drawing(_GENERATOR.standard_normal),
    "seed": _GENERATOR.seed,
    "argmax": partial(_extreme, "argmax"),
    "argmin": partial(_extreme, "argmin"),
    "sort": partial(_sorted, 0),
    "argsort": partial(_sorted, 1),
    "cast": lambda x, dtype: x.astype(dtype),
    "clone": Tensor.clone,
    "chunk": lambda x, chunks, axis=0, name=None: split(x, chunks, axis),
    "pow": lambda x, y, name=None: x**y,
    "mod": lambda x, y, name=None: x % y,
    "divide": lambda x, y, name=None: run("paddle.fluid::elementwise_div", x, y),
    "slice": _sliced,
    "var": var,
    "std": lambda *args, **kwargs: var(*args, **kwargs).sqrt(),
    "unique": unique,
    "broadcast_to": lambda x, shape, name=None: x.expand(shape),
    "expand_as": lambda x, y, name=None: x.expand(y.shape),
    "round": lambda x, name=None: run("round", x),
    "gather": lambda x, index, axis=None, name=None: run("gather", x, index, axis=axis or 0),
    "flip": lambda x, axis, name=None: run("flip", x, axis=axis),
    "roll": lambda x, shifts, axis=(), name=None: run("roll", x, shifts=shifts, axis=axis),
    "triu": lambda x, diagonal=0, name=None: run("triu", x, diagonal=diagonal),
    "lerp": lambda x, y, weight, name=None: x + (y - x) * weight,
    "take_along_axis": lambda arr, indices, axis: Tensor(np.take_along_axis(arr.array, indices.array, axis)),
    "mm": lambda input, mat2, name=None: input @ mat2,
    "t": lambda input, name=None: input.T,
    "shape": lambda input: Tensor(np.array(input.shape, np.int32)),
    "numel": lambda x, name=None: Tensor(np.int64(x.size)),
    "is_tensor": lambda x: isinstance(x, Tensor),
    "unstack": unbind,
    "meshgrid": lambda *args: list(run("meshgrid", args[0] if len(args) == 1 else args)),
}
TOP |= {
    each.__name__: each
    for each in (to_tensor, full, full_like, arange, topk, split, unbind, cumsum, clip, nonzero, where, norm)
}
