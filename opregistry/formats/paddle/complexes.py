"""Complex tensors, which no ONNX runtime computes with, as real ones with a last axis of two parts."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from opregistry.catalog.lists import flat
from opregistry.errors import Error, UnsupportedError
from opregistry.formats.paddle.complex_functions import FUNCTIONS, Parts, power, quotient
from opregistry.graph import Builder, DType, Value
from opregistry.recipes import special

COMPLEX_TYPES = {DType.COMPLEX64: DType.FLOAT, DType.COMPLEX128: DType.DOUBLE}


@dataclass(eq=False, repr=False)
class Complex(Value):
    """Its dtype and its sizes are those of the real tensor."""


def from_pairs(x: Value) -> Complex:
    _refuse_complex_dtype(x)
    if not x.is_float or not x.rank or (isinstance(x.shape[-1], int) and x.shape[-1] != 2):
        raise Error(f"a complex tensor must be given as floats with a last axis of size 2, got {x}")
    x = x if x.shape[-1] == 2 else x.g.Reshape(x, [0] * (x.rank - 1) + [2])
    return Complex(x.g, x.inner, x.dtype, x.dims, x.const)


def _refuse_complex_dtype(x: Value) -> None:
    if x.dtype in COMPLEX_TYPES:
        raise UnsupportedError("give a complex tensor as floats, with a last axis for its two parts")


def as_pairs(x: Value) -> Value:
    x = from_pairs(x)
    return Value(x.g, x.inner, x.dtype, x.dims, x.const)


def joined(g: Builder, real: Value, imaginary: Value) -> Complex:
    return from_pairs(g.stack([real, imaginary], -1))


def parts(g: Builder, x: Value) -> Parts:
    """A real tensor has an imaginary part of zeros."""
    _refuse_complex_dtype(x)
    if not isinstance(x, Complex):
        return x, g.full_like(x, 0)
    return g.Gather(x, 0, axis=-1), g.Gather(x, 1, axis=-1)


def refuse(operands: Iterable[Any]) -> None:
    if any(isinstance(each, Complex) for each in operands):
        raise UnsupportedError("it does not take complex tensors")


# Operators that handle complex operands themselves.
_AWARE = {"fft_c2c", "fft_c2r", "as_real", "real", "imag", "conj", "angle", "assign_value_"}
# Operators that treat the real and the imaginary part alike.
_BY_PART = frozenset(
    """add elementwise_add subtract elementwise_sub add_n sum reduce_sum mean reduce_mean assign concat stack
    split split_with_num reshape reshape2 flatten flatten_contiguous_range squeeze squeeze2 unsqueeze
    unsqueeze2 transpose transpose2 slice strided_slice flip roll tile expand expand_v2
    unstack unbind tril triu tril_triu diagonal trace cumsum fold frame overlap_add
    set_value_with_tensor""".split()  # noqa: SIM905
)
# They do so too, and their operands of integers or booleans say which elements to take.
_PICKERS = frozenset(
    """gather gather_nd index_sample index_select masked_select multiplex partial_concat take_along_axis
    where""".split()  # noqa: SIM905
)
_PRODUCTS = {"multiply", "elementwise_mul", "matmul", "matmul_v2", "bmm", "einsum", "dot", "mv", "kron"}
_BROADCASTING = {"divide": quotient, "elementwise_div": quotient, "elementwise_pow": power}
# They fill a tensor with one real number.
_FILLS = frozenset(
    """full full_with_tensor fill_constant zeros ones empty full_like zeros_like ones_like empty_like
    fill_any_like fill_zeros_like""".split()  # noqa: SIM905
)


def dispatch(g: Builder, name: str, function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    """Calls a lowering, several times over if it is written for real tensors and is given complex ones."""
    operands = flat([each for each in arguments.values() if isinstance(each, Value | list)])
    if name == "cast" and (arguments["dtype"] in COMPLEX_TYPES or isinstance(arguments["x"], Complex)):
        return _cast(g, arguments["x"], arguments["dtype"])
    takes_complex = any(isinstance(each, Complex) for each in operands)
    if name in _FILLS and (takes_complex or arguments.get("dtype") in COMPLEX_TYPES):
        return _filled(g, function, arguments)
    if name in _AWARE or not takes_complex:
        return function(g, **arguments)

    operands = [each for each in operands if name not in _PICKERS or each.is_float]

    def on(*chosen: Value, **changed: Any) -> Any:
        rest = iter(chosen)

        def swapped(operand: Any) -> Any:
            if isinstance(operand, list):
                return [swapped(each) for each in operand]
            return next(rest) if any(operand is each for each in operands) else operand

        return function(g, **{key: swapped(each) for key, each in arguments.items()} | changed)

    halves = [parts(g, each) for each in operands]
    if name in _BROADCASTING and arguments.get("axis", -1) == -1:
        return joined(g, *_BROADCASTING[name](g, *halves))
    if name == "set_value" and len(halves) == 1 and (values := arguments.get("values")):
        if not all(isinstance(each, int | float | complex) for each in values):
            raise Error("the values must be numbers")
        a, b = halves[0]
        return joined(g, on(a, values=[z.real for z in values]), on(b, values=[z.imag for z in values]))
    return _by_parts(g, "set_value_with_tensor" if name == "set_value" and halves[1:] else name, on, halves)


def _filled(g: Builder, function: Callable[..., Value], arguments: dict[str, Any]) -> Value:
    refuse([arguments.get("tensor")])
    dtype = arguments.get("dtype")
    changed = {key: parts(g, each)[0] for key, each in arguments.items() if isinstance(each, Complex)}
    real = function(g, **arguments | changed | {"dtype": COMPLEX_TYPES.get(dtype, dtype)})  # type: ignore[arg-type]
    return joined(g, *parts(g, real)) if dtype is None or dtype in COMPLEX_TYPES else real


def _by_parts(g: Builder, name: str, on: Callable[..., Any], operands: list[Parts]) -> Any:
    (a, b), (c, d) = operands[0], operands[-1]
    if name in ("shape", "shape64", "numel", "size"):
        return on(a)
    if name == "abs":
        return special.hypot(g, a, b)
    if name in FUNCTIONS:
        return joined(g, *FUNCTIONS[name](g, a, b))
    if name in ("pad", "pad3d"):
        return joined(g, on(a), on(b, pad_value=0))
    if name == "scale" and len(operands) == 1:
        return joined(g, on(a), on(b, bias=0))
    if name in _PRODUCTS and len(operands) == 2:
        return joined(g, on(a, c) - on(b, d), on(a, d) + on(b, c))
    if name not in _BY_PART | _PICKERS:
        raise UnsupportedError("it does not take complex tensors")
    real, imaginary = (on(*chosen) for chosen in zip(*operands, strict=True))
    if isinstance(real, list):
        return [joined(g, *pair) for pair in zip(real, imaginary, strict=True)]
    return joined(g, real, imaginary)


def _cast(g: Builder, x: Value, dtype: DType) -> Value:
    real, imaginary = parts(g, x)
    if dtype in COMPLEX_TYPES:
        return joined(g, *(g.cast(each, COMPLEX_TYPES[dtype]) for each in (real, imaginary)))
    return g.cast(special.hypot(g, real, imaginary) if dtype == DType.BOOL else real, dtype)
