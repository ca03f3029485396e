"""`paddle.Tensor`: a NumPy array under Paddle's rules for dtypes."""

from __future__ import annotations

import enum
import importlib
from collections.abc import Callable, Iterator
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np

import opregistry
from opregistry.compat.paddle.places import Place, place_of
from opregistry.compat.refusals import FrameworkError, ignoring, no_attribute, refusing
from opregistry.compat.running import call

_ARITHMETIC: dict[str, Any] = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide}
_ARITHMETIC |= {
    "floordiv": "floor_divide",
    "mod": "remainder",
    "pow": "elementwise_pow",
    "matmul": "matmul",
}
_ARITHMETIC |= {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
_COMPARISONS = {"eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal}
_COMPARISONS |= {"gt": np.greater, "ge": np.greater_equal}


class DType(enum.Enum):
    BOOL, UINT8, INT8, INT16, INT32, INT64 = "bool", "uint8", "int8", "int16", "int32", "int64"
    FP16, FP32, FP64 = "float16", "float32", "float64"

    def __repr__(self) -> str:
        return f"paddle.{self.value}"

    __str__ = __repr__


def dtype_name(dtype: Any) -> str:
    return str(dtype.value) if isinstance(dtype, DType) else np.dtype(dtype).name


class Tensor:
    __array_priority__ = 100.0
    stop_gradient = True
    grad = None

    def __init__(self, array: Any) -> None:
        self.array: np.ndarray = np.asarray(array)

    @property
    def shape(self) -> list[int]:
        return list(self.array.shape)

    @property
    def dtype(self) -> DType:
        return DType(self.array.dtype.name)

    @property
    def ndim(self) -> int:
        return self.array.ndim

    @property
    def size(self) -> int:
        return self.array.size

    @property
    def place(self) -> Place:
        return place_of(None)

    @property
    def T(self) -> Tensor:
        return Tensor(self.array.T.copy())

    def dim(self) -> int:
        return self.ndim

    def numpy(self) -> np.ndarray:
        return self.array.copy()

    def item(self, *index: int) -> Any:
        return self.array.item(*index)

    def tolist(self) -> Any:
        return self.array.tolist()

    def astype(self, dtype: Any) -> Tensor:
        with np.errstate(all="ignore"):
            return Tensor(self.array.astype(dtype_name(dtype)))

    def clone(self) -> Tensor:
        return Tensor(self.array.copy())

    def detach(self) -> Tensor:
        return Tensor(self.array)

    def cpu(self) -> Tensor:
        return self

    def cuda(self, device_id: int = 0, blocking: bool = True) -> Tensor:
        place_of(f"gpu:{device_id}")
        return self

    def __getitem__(self, key: Any) -> Tensor:
        """Slices are views, as from Paddle 2.6 on."""
        return Tensor(self.array[_index(key)])

    def __setitem__(self, key: Any, value: Any) -> None:
        self.array[_index(key)] = np.asarray(value)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        """The functions of `paddle` are methods too. With a last underscore, they overwrite the tensor."""
        if name.endswith("_") and not name.startswith("_"):
            return partial(self._overwrite, getattr(self, name[:-1]))
        function = None if name.startswith("_") else getattr(importlib.import_module("paddle"), name, None)
        if not callable(function) or isinstance(function, type | ModuleType):
            raise no_attribute("paddle.Tensor", name, "Use .numpy(), and go on in NumPy.")
        return partial(function, self)

    def _overwrite(self, method: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
        result = method(*args, **kwargs).array
        if (result.shape, result.dtype) == (self.array.shape, self.array.dtype):
            self.array[...] = result
        else:
            self.array = result
        return self

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.array, dtype)

    def __len__(self) -> int:
        return len(self.array)

    def __iter__(self) -> Iterator[Tensor]:
        return (self[index] for index in range(len(self)))

    def __bool__(self) -> bool:
        return bool(self.array)

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    __index__ = __int__

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if not self.ndim else super().__format__(spec)

    def __neg__(self) -> Tensor:
        return Tensor(-self.array)

    def __invert__(self) -> Tensor:
        return Tensor(~self.array)

    def __hash__(self) -> int:
        return id(self)

    def __repr__(self) -> str:
        values = np.array2string(self.array, separator=", ", prefix=" " * 7)
        head = f"shape={self.shape}, dtype={self.array.dtype}, place={self.place}, stop_gradient=True"
        return f"Tensor({head},\n       {values})"

    clear_gradient = ignoring
    backward = refusing("paddle.Tensor.backward")


def _index(key: Any) -> tuple[Any, ...]:
    parts = tuple(
        each.array if isinstance(each, Tensor) else each
        for each in (key if isinstance(key, tuple) else (key,))
    )
    return parts if any(each is ... for each in parts) else (*parts, ...)


def run(name: str, /, *inputs: Any, **attributes: Any) -> Any:
    """A Paddle operator on tensors and lists of them. Several outputs come back as a tuple."""
    operands = [
        [x.array for x in each] if isinstance(each, list | tuple) else getattr(each, "array", each)
        for each in inputs
    ]
    op = opregistry.lookup(name if "::" in name else f"paddle::{name}")
    release = {"era": "2.6"} if "era" in op.attributes else {}
    results = call(op, *operands, **release, **{key: plain(each) for key, each in attributes.items()})
    return tuple(map(Tensor, results)) if isinstance(results, tuple) else Tensor(results)


def plain(value: Any) -> Any:
    """An attribute may be given as a tensor, or as a list that holds some."""
    if isinstance(value, list | tuple):
        return [each.item() if isinstance(each, Tensor) else each for each in value]
    return value.tolist() if isinstance(value, Tensor) else value


def combine(operation: Any, left: Any, right: Any) -> Any:
    """A number takes the tensor's dtype, except that a float or a division makes integers float32."""
    dtypes = [each.array.dtype for each in (left, right) if isinstance(each, Tensor)]
    dtype = np.result_type(*dtypes) if all(each.kind == "f" for each in dtypes) else dtypes[0]
    if dtype.kind != "f" and dtypes[-1].kind == "f":
        raise FrameworkError(
            f"Paddle's releases disagree on {dtypes[0]} with {dtypes[-1]}. Convert one with astype."
        )
    if dtype.kind != "f" and (operation is np.divide or isinstance(left, float) or isinstance(right, float)):
        dtype = np.dtype(np.float32)
    operands = [np.asarray(getattr(each, "array", each)).astype(dtype, copy=False) for each in (left, right)]
    if isinstance(operation, str):
        return run(operation, *operands)
    with np.errstate(all="ignore"):
        return Tensor(operation(*operands))


def _method(operation: Any, is_reversed: bool) -> Callable[[Tensor, Any], Any]:
    def method(tensor: Tensor, other: Any) -> Any:
        if not isinstance(other, Tensor | np.ndarray | np.generic | int | float):
            return NotImplemented
        return combine(operation, other, tensor) if is_reversed else combine(operation, tensor, other)

    return method


def _define_operators() -> None:
    for name, operation in (_ARITHMETIC | _COMPARISONS).items():
        setattr(Tensor, f"__{name}__", _method(operation, False))
    for name, operation in _ARITHMETIC.items():
        setattr(Tensor, f"__r{name}__", _method(operation, True))


_define_operators()
