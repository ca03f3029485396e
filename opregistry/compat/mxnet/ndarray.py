"""NDArray: a NumPy array under MXNet's rules. There are no 0-d arrays, and dtypes never mix."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from opregistry import Operator
from opregistry.compat.mxnet import operators
from opregistry.compat.mxnet.context import Context, current_context, usable
from opregistry.compat.mxnet.operators import NUMBERS, operator, require
from opregistry.compat.refusals import FrameworkError, no_attribute, refusing
from opregistry.compat.running import call

# On floats these are MXNet's operators exactly, and need no compiling for each new number.
_UFUNCS: dict[str, Any] = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}
# These attributes change no result.
_HINTS = ("workspace", "cudnn_tune", "cudnn_off", "ctx")


class NDArray:
    __array_priority__ = 1000.0
    stype = "default"
    writable = True
    grad = None

    def __init__(self, array: np.ndarray, ctx: Context | None = None, base: NDArray | None = None) -> None:
        """`base` is the array whose memory this one shares."""
        self.array = array if array.ndim else array.reshape(1)
        self.context: Context = base.context if base is not None else ctx or current_context()
        # Views share this counter.
        self.writes: list[int] = [0] if base is None else base.writes

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    @property
    def dtype(self) -> type:
        return self.array.dtype.type

    @property
    def size(self) -> int:
        return self.array.size

    @property
    def ndim(self) -> int:
        return self.array.ndim

    @property
    def ctx(self) -> Context:
        return self.context

    @property
    def T(self) -> Any:
        return self if self.ndim < 2 else NDArray(self.array.T.copy(), self.context)

    def asnumpy(self) -> np.ndarray:
        return self.array.copy()

    def asscalar(self) -> Any:
        if self.size != 1:
            raise ValueError("The current array is not a scalar")
        return self.array.flat[0]

    def astype(self, dtype: Any, copy: bool = True) -> NDArray:
        if not copy and np.dtype(dtype) == self.dtype:
            return self
        return NDArray(converted(self.array, dtype), self.context)

    def copy(self) -> NDArray:
        return NDArray(self.array.copy(), self.context)

    def copyto(self, other: NDArray | Context) -> NDArray:
        if isinstance(other, Context):
            return NDArray(self.array.copy(), usable(other))
        require(
            self.shape == other.shape, f"An array of shape {self.shape} cannot fill one of {other.shape}."
        )
        other[:] = self
        return other

    def as_in_context(self, context: Context) -> NDArray:
        return self if context == self.context else self.copyto(context)

    as_in_ctx = as_in_context

    def detach(self) -> NDArray:
        return NDArray(self.array, base=self)

    def as_nd_ndarray(self) -> NDArray:
        return self

    def wait_to_read(self) -> None:
        """Every call has finished when it returns."""

    def reshape(self, *sizes: Any, shape: Any = None, reverse: bool = False) -> NDArray:
        """A view."""
        wanted = operators.plain("shape", sizes[0] if len(sizes) == 1 else sizes or shape)
        wanted = wanted if isinstance(wanted, tuple) else (wanted,)
        if reverse or 0 in wanted or min(wanted) < -1:
            [(_, wanted)] = call(operator("Reshape").output_types, self.array, shape=wanted, reverse=reverse)
        return NDArray(self.array.reshape(wanted), base=self)

    def expand_dims(self, axis: int, inplace: bool = False) -> NDArray:
        return self._reshaped(np.expand_dims(self.array, axis), inplace)

    def flatten(self, inplace: bool = False) -> NDArray:
        return self._reshaped(self.array.reshape(len(self), math.prod(self.shape[1:])), inplace)

    def squeeze(self, axis: Any = None, inplace: bool = False) -> NDArray:
        return self._reshaped(np.squeeze(self.array, operators.plain("axis", axis)), inplace)

    def _reshaped(self, view: np.ndarray, shares: bool) -> NDArray:
        return NDArray(view, base=self) if shares else NDArray(view.copy(), self.context)

    def broadcast_to(self, shape: Sequence[int]) -> NDArray:
        return NDArray(np.broadcast_to(self.array, tuple(shape)).copy(), self.context)

    def __getitem__(self, key: Any) -> NDArray:
        """A view if the elements are contiguous, and otherwise a copy."""
        parts = _index(key)
        picked = self.array[parts if any(part is ... for part in parts) else (*parts, ...)]
        if picked.flags.c_contiguous and np.may_share_memory(picked, self.array):
            return NDArray(picked, base=self)
        return NDArray(np.ascontiguousarray(picked), self.context)

    def __setitem__(self, key: Any, value: Any) -> None:
        self.writes[0] += 1
        self.array[_index(key)] = converted(value, self.dtype, copy=False)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in operators.METHODS:
            raise no_attribute("mxnet.nd.NDArray", name)
        return partial(invoke, operator(name), self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.array, dtype)

    def __len__(self) -> int:
        return len(self.array)

    def __iter__(self) -> Iterator[NDArray]:
        return (self[index] for index in range(len(self)))

    def __bool__(self) -> bool:
        return self.size > 0 and bool(self.array)

    def __neg__(self) -> Any:
        return combine("mul", self, -1.0)

    def __abs__(self) -> Any:
        return self.abs()

    def __hash__(self) -> int:
        return id(self)

    def __repr__(self) -> str:
        return f"\n{self.array}\n<NDArray {'x'.join(map(str, self.shape))} @{self.context}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return NDArray, (self.array, self.context)

    def __copy__(self) -> NDArray:
        return self.copy()

    attach_grad = refusing("mxnet.nd.NDArray.attach_grad")
    backward = refusing("mxnet.nd.NDArray.backward")


def converted(values: Any, dtype: Any, copy: bool = True) -> np.ndarray:
    array = values.array if isinstance(values, NDArray) else np.asarray(values)
    with np.errstate(all="ignore"):
        return array.astype(dtype, order="C", copy=copy)


def _index(key: Any) -> tuple[Any, ...]:
    """Arrays of any dtype are positions: MXNet has no masks."""
    parts = key if isinstance(key, tuple) else (key,)
    return tuple(
        converted(part, np.int64) if isinstance(part, NDArray | np.ndarray | list | range) else part
        for part in parts
    )


def invoke(op: Operator, /, *args: Any, out: Any = None, name: Any = None, **kwargs: Any) -> Any:
    """An operator's Python function. Several outputs come back as a list."""
    given: dict[Any, Any] = (
        {**dict(enumerate(args)), **kwargs}
        if operators.is_variadic(op)
        else operators.keywords(op, args, kwargs)
    )
    slots = operators.slots(op)
    inputs, attributes = [], {}
    for key, value in given.items():
        if isinstance(key, int) or key in slots:
            if not isinstance(value, NDArray):
                raise AssertionError(f"The inputs of {op.name} must be NDArrays, got {type(value).__name__}.")
            inputs.append(value)
        elif key not in _HINTS:
            attributes[key] = operators.plain(key, value)
    ctx = usable(given.get("ctx") or (inputs[0].context if inputs else None))
    results = call(op, *(each.array for each in inputs), **attributes)
    arrays = [NDArray(each, ctx) for each in (results if isinstance(results, tuple) else [results])]
    if out is None:
        return arrays[0] if len(arrays) == 1 else arrays
    for array, target in zip(arrays, [out] if isinstance(out, NDArray) else out, strict=True):
        array.copyto(target)
    return out


def combine(name: str, lhs: Any, rhs: Any) -> Any:
    """A binary operator on arrays, which broadcast, or on an array and a number."""
    arrays = [each for each in (lhs, rhs) if isinstance(each, NDArray)]
    for each in (lhs, rhs):
        if not isinstance(each, (NDArray, *NUMBERS)):
            raise TypeError(f"type {type(each)} not supported")
    if not arrays:
        return combine(name, NDArray(np.array([lhs], np.float64)), rhs).asscalar()
    first, last = arrays[0].array, arrays[-1].array
    require(first.dtype == last.dtype, f"{name} takes one dtype, got {first.dtype} and {last.dtype}.")
    if name in _UFUNCS and first.dtype.kind == "f":
        operands = [each.array if isinstance(each, NDArray) else float(each) for each in (lhs, rhs)]
        try:
            with np.errstate(all="ignore"):
                return NDArray(_UFUNCS[name](*operands), arrays[0].context)
        except ValueError:
            raise FrameworkError(f"The shapes {first.shape} and {last.shape} do not broadcast.") from None
    if len(arrays) == 2:
        return invoke(operator(f"broadcast_{name}"), lhs, rhs)
    is_reversed = arrays[0] is not lhs
    op = operator(operators.WITH_NUMBER[name][is_reversed])
    return invoke(op, arrays[0], scalar=float(lhs if is_reversed else rhs))


def _in_place(name: str, target: NDArray, other: Any) -> Any:
    return combine(name, target, other).copyto(target)


def _define_operators() -> None:
    for method, name in (operators.ARITHMETIC | operators.COMPARISONS).items():
        setattr(NDArray, f"__{method}__", lambda self, other, name=name: combine(name, self, other))
    for method, name in operators.ARITHMETIC.items():
        setattr(NDArray, f"__r{method}__", lambda self, other, name=name: combine(name, other, self))
        if method != "pow":
            setattr(NDArray, f"__i{method}__", lambda self, other, name=name: _in_place(name, self, other))


_define_operators()
