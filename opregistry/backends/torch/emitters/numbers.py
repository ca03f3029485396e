"""Arithmetic on sizes, in Python numbers: tensors would stall a GPU, and break torch.compile's graph."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from opregistry.backends.torch.generator.operand import MOST_NUMBERS, Number, Operand
from opregistry.backends.torch.generator.scope import NUMBER_EMITTERS, Scope, emits
from opregistry.backends.torch.generator.text import (
    call,
    code,
)
from opregistry.graph import Ints
from opregistry.graph.value import DType

on_numbers = partial(emits, table=NUMBER_EMITTERS)

# Python's numbers cannot stand for narrower types, which wrap or round.
_DTYPES = (DType.BOOL, DType.INT32, DType.INT64, DType.FLOAT, DType.DOUBLE)

_EXACT = {
    "Abs": "abs({})",
    "Neg": "-{}",
    "Not": "torch.sym_not({})",
    "And": "{} & {}",
    "Or": "{} | {}",
    "Xor": "{} != {}",
    "Equal": "{} == {}",
    "Less": "{} < {}",
    "LessOrEqual": "{} <= {}",
    "Greater": "{} > {}",
    "GreaterOrEqual": "{} >= {}",
    "Where": "choose({}, {}, {})",
    "Floor": "math.floor({})",
    "Ceil": "math.ceil({})",
    "Round": "round({})",
}
_SYMBOLS = {"Add": "+", "Sub": "-", "Mul": "*"}


def _array(numbers: Any) -> np.ndarray:
    return np.array(numbers, object)


def _of(operand: Operand) -> np.ndarray:
    """With a float32 constant at its exact value, as Python computes in float64."""
    assert operand.numbers is not None
    if operand.dtype != DType.FLOAT:
        return operand.numbers
    exact = [float(np.float32(item)) if isinstance(item, float) else item for item in operand.numbers.flat]
    return _array(exact).reshape(operand.numbers.shape)


def _map(s: Scope, function: Callable[..., Number], *operands: Operand) -> np.ndarray | None:
    if any(each.dtype not in _DTYPES for each in (s.result, *operands)):
        return None
    arrays = np.broadcast_arrays(*map(_of, operands))
    if arrays[0].size > MOST_NUMBERS:
        return None
    columns = zip(*(array.flat for array in arrays), strict=True)
    return _array([function(*column) for column in columns]).reshape(arrays[0].shape)


def _rounded(s: Scope, expression: str, natural: bool = False) -> Number:
    return s.number(f"float32({expression})" if s.result.dtype == DType.FLOAT else expression, natural)


def is_power_of_two(number: Number) -> bool:
    return not isinstance(number, str) and abs(math.frexp(number)[0]) == 0.5


def _arithmetic(s: Scope, symbol: str, a: Number, b: Number) -> Number:
    neutral = int(symbol == "*")
    if b == neutral or (a == neutral and symbol != "-"):
        return a if b == neutral else b
    if isinstance(a, int) and isinstance(b, int) and not s.result.is_float:
        return {"+": a + b, "-": a - b, "*": a * b}[symbol]
    expression, natural = (
        f"{code(a)} {symbol} {code(b)}",
        symbol != "-" and s.is_natural(a) and s.is_natural(b),
    )
    if symbol == "*" and (is_power_of_two(a) or is_power_of_two(b)):
        return s.number(expression, natural)
    return _rounded(s, expression, natural)


@emits("Shape")
def shape(s: Scope, x: Operand, *, start: int = 0, end: int | None = None) -> np.ndarray | str:
    if x.dims is None:
        return s.create("torch.tensor", f"{x}.shape[{start}:{end}]", dtype=DType.INT64)
    return _array([x.size(axis) for axis in range(x.rank)][start:end])


@emits("Size")
def size(s: Scope, x: Operand) -> np.ndarray:
    return _array(s.number(f"{x}.numel()", natural=True) if x.length is None else x.length)


@on_numbers(*_EXACT)
def exact(s: Scope, *operands: Operand) -> np.ndarray | None:
    def apply(*items: Number) -> Number:
        if s.node.op_type == "Where" and not isinstance(items[0], str):
            return items[1] if items[0] else items[2]
        if s.node.op_type == "Equal" and not any(isinstance(item, str) for item in items):
            return items[0] == items[1]
        if s.node.op_type == "Equal" and s.is_natural(items[0]) and items[1] == -1:
            return False
        return s.number(_EXACT[s.node.op_type].format(*map(code, items)))

    return _map(s, apply, *operands)


@on_numbers(*_SYMBOLS)
def arithmetic(s: Scope, a: Operand, b: Operand) -> np.ndarray | None:
    return _map(s, partial(_arithmetic, s, _SYMBOLS[s.node.op_type]), a, b)


@on_numbers("Div")
def divide(s: Scope, dividend: Operand, divisor: Operand) -> np.ndarray | None:
    def apply(a: Number, b: Number) -> Number:
        natural, quotient = s.is_natural(a) and s.is_natural(b), f"{code(a)} / {code(b)}"
        if not dividend.is_float:
            return a if b == 1 else s.number(f"{a} // {b}" if natural else f"int({quotient})", natural)
        if is_power_of_two(b):
            return s.number(quotient, natural)
        may_be_zero = isinstance(b, str) or b == 0
        return _rounded(s, call("ratio", a, b) if may_be_zero else quotient, natural)

    return _map(s, apply, dividend, divisor)


@on_numbers("Mod")
def modulo(s: Scope, dividend: Operand, divisor: Operand, *, fmod: int = 0) -> np.ndarray | None:
    if fmod or dividend.is_float:
        return None
    return _map(s, lambda a, b: s.number(f"{code(a)} % {code(b)}", s.is_natural(b)), dividend, divisor)


@on_numbers("Sqrt")
def square_root(s: Scope, x: Operand) -> np.ndarray | None:
    if not all(map(s.is_natural, x.items())):
        return None
    return _map(s, lambda item: _rounded(s, f"math.sqrt({item})", natural=True), x)


def _extremum(s: Scope, function: str, *items: Number) -> Number:
    natural = (any if function == "max" else all)(map(s.is_natural, items))
    return s.number(call(function, *items), natural) if len(items) > 1 else items[0]


@on_numbers("Max", "Min")
def extremum(s: Scope, *operands: Operand) -> np.ndarray | None:
    return _map(s, partial(_extremum, s, s.node.op_type.lower()), *operands)


@on_numbers("Clip")
def clip(s: Scope, x: Operand, low: Operand | None = None, high: Operand | None = None) -> np.ndarray | None:
    def apply(item: Number) -> Number:
        for function, bound in (("max", low), ("min", high)):
            item = item if bound is None else _extremum(s, function, item, _of(bound).item())
        return item

    return _map(s, apply, x)


@on_numbers("Cast")
def cast(s: Scope, x: Operand, *, to: int, saturate: int = 1, round_mode: str = "up") -> np.ndarray | None:
    def apply(item: Number) -> Number:
        if not isinstance(item, str):
            with np.errstate(all="ignore"):
                return np.asarray(item).astype(DType(to).numpy()).item()
        if to == DType.BOOL:
            return s.number(f"{item} != 0")
        if x.dtype == DType.BOOL:
            return s.number(f"choose({item}, 1, 0)", natural=True)
        if x.is_float and DType(to).is_integer():
            return s.number(f"int({item})", s.is_natural(item))
        return _rounded(s, item, s.is_natural(item)) if x.dtype == DType.DOUBLE else item

    return _map(s, apply, x)


@on_numbers("ReduceProd", "ReduceSum", "ReduceMax", "ReduceMin")
def reduction(s: Scope, x: Operand, axes: Operand | None = None, **_: Any) -> np.ndarray | None:
    if s.result.length != 1 or not x.length or x.dtype not in _DTYPES:
        return None
    kind = s.node.op_type.removeprefix("Reduce").lower()
    if kind in ("max", "min"):
        total = _extremum(s, kind, *_of(x).flat)
    else:
        total = reduce(partial(_arithmetic, s, "*" if kind == "prod" else "+"), _of(x).flat)
    return _array(total).reshape([1] * s.result.rank)


def _fixed_shape(s: Scope) -> list[int] | None:
    length = s.result.length
    return None if length is None or length > MOST_NUMBERS else [int(dim) for dim in s.result.shape]


@on_numbers("Reshape", "Squeeze", "Unsqueeze", "Flatten")
def reshape(s: Scope, x: Operand, *_: Operand, **__: Any) -> np.ndarray | None:
    return None if (sizes := _fixed_shape(s)) is None else _array(x.numbers).reshape(sizes)


@on_numbers("Expand")
def expand(s: Scope, x: Operand, _: Operand) -> np.ndarray | None:
    return None if (sizes := _fixed_shape(s)) is None else np.broadcast_to(_array(x.numbers), sizes)


@on_numbers("Tile")
def tile(s: Scope, x: Operand, repeats: Operand) -> np.ndarray | None:
    return np.tile(_array(x.numbers), repeats.items()) if _fixed_shape(s) and repeats.fixed() else None


@on_numbers("Transpose")
def transpose(s: Scope, x: Operand, *, perm: Ints | None = None) -> np.ndarray:
    return _array(x.numbers).transpose(perm)


@on_numbers("Concat")
def concat(s: Scope, *parts: Operand, axis: int) -> np.ndarray:
    return np.concatenate([_array(part.numbers) for part in parts], axis)


@on_numbers("Split")
def split(
    s: Scope, x: Operand, sizes: Operand | None = None, *, axis: int = 0, num_outputs: int = 0
) -> list[np.ndarray] | None:
    if num_outputs:
        return None
    if sizes is None:
        return np.split(_array(x.numbers), len(s.node.outputs), axis)
    return np.split(_array(x.numbers), np.cumsum(sizes.items())[:-1], axis) if sizes.fixed() else None


@on_numbers("Gather")
def gather(s: Scope, x: Operand, indices: Operand, *, axis: int = 0) -> np.ndarray | None:
    numbers, fixed = _array(x.numbers), indices.fixed()
    if fixed is None or not all(-numbers.shape[axis] <= index < numbers.shape[axis] for index in fixed):
        return None
    return _array(numbers.take(_array(indices.numbers).astype(np.int64), axis))


@on_numbers("Slice")
def slice_(s: Scope, x: Operand, *bounds: Operand | None) -> np.ndarray | None:
    if any(each is not None and each.fixed() is None for each in bounds):
        return None
    starts, ends, axes, steps = (each.items() if each else [] for each in (*bounds, None, None)[:4])
    numbers = _array(x.numbers)
    index = [slice(None)] * numbers.ndim
    for position, axis in enumerate(axes or range(len(starts))):
        start = max(starts[position], -numbers.shape[axis])
        index[axis] = slice(start, ends[position], steps[position] if steps else 1)
    return numbers[tuple(index)]
