"""Functions of two tensors, or of a tensor and a scalar, element by element."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from opregistry.errors import Error
from opregistry.formats.mxnet.conventions import as_numbers, floats_only, require_some, truth
from opregistry.formats.mxnet.framework import mxnet
from opregistry.graph import Builder, DType, Value, training
from opregistry.recipes import integers, special

Function = Callable[[Builder, Value, Value], Value]


def promoted(g: Builder, *values: Value) -> list[Value]:
    """NumPy mode's rule: floats win over integers, and then the wider type wins."""
    floats = [each.dtype for each in values if each.is_float]
    candidates = floats or [each.dtype for each in values]
    common = DType.from_numpy(functools.reduce(np.promote_types, [each.numpy() for each in candidates]))
    return [g.cast(each, common) for each in values]


def _declare(
    function: Function,
    onnx: str,
    torch: str,
    tensors: str,
    scalar: str = "",
    scalar_first: str = "",
    quirk: str = "",
) -> None:
    """Each string lists the names of one form."""

    def on_tensors(g: Builder, lhs: Value, rhs: Value) -> Value:
        return function(g, *promoted(g, lhs, rhs))

    def on_scalar(g: Builder, data: Value, *, scalar: float = 1.0, is_int: bool = True) -> Value:
        return function(g, *_with_scalar(g, data, scalar, is_int))

    def on_scalar_first(g: Builder, data: Value, *, scalar: float = 1.0, is_int: bool = True) -> Value:
        return function(g, *reversed(_with_scalar(g, data, scalar, is_int)))

    truncated = f"{quirk} With an integer tensor the scalar is truncated, unless is_int is off."
    forms: list[tuple[str, Callable[..., Value], str]] = [
        (tensors, on_tensors, quirk),
        (scalar, on_scalar, truncated),
        (scalar_first, on_scalar_first, truncated),
    ]
    for names, lowering, text in forms:
        lowering.__doc__ = text
        mxnet.op(*names.split(), onnx=onnx, torch=f"torch.{torch}")(lowering)


def _with_scalar(g: Builder, data: Value, scalar: float, is_int: bool) -> tuple[Value, Value]:
    if not data.is_float and not is_int:
        data = g.cast(data, DType.DOUBLE)
    elif data.dtype == DType.BOOL:
        data = g.cast(data, DType.INT64)
    return data, g.const(np.float64(scalar), data.dtype)


def _plain(function: Callable[[Any, Any], Any]) -> Function:
    return lambda g, a, b: function(a, b)


def _in_floats(function: Function) -> Function:
    return lambda g, a, b: (
        function(g, a, b)
        if a.is_float
        else g.cast(function(g, g.cast(a, DType.DOUBLE), g.cast(b, DType.DOUBLE)), a.dtype)
    )


def _true_divide(g: Builder, a: Value, b: Value) -> Value:
    return a / b if a.is_float else g.cast(a, DType.FLOAT) / g.cast(b, DType.FLOAT)


def _remainder(g: Builder, a: Value, b: Value, divisors_sign: bool = True) -> Value:
    is_zero = g.Equal(b, 0)
    divisor = g.Where(is_zero, 1, b)
    rest = g.Mod(a, divisor, fmod=1) if a.is_float else integers.remainder(g, a, divisor, divisors_sign)
    if a.is_float and divisors_sign:
        rest = g.Where(g.Sign(rest) * g.Sign(b) < 0, rest + b, rest)
    elif a.is_float and g.differentiable:
        # fmod has mod's gradient, which is 1 more for the divisor where their results differ.
        differs = (g.Sign(rest) * g.Sign(b) < 0) & ~special.is_infinite(g, b)
        rest = g.Where(differs, rest + (b - training.stop_gradient(g, b)), rest)
    # The gradient for the dividend is 1 even there.
    return g.Where(is_zero, a - training.stop_gradient(g, a) if g.differentiable else 0, rest)


def _copysign(g: Builder, a: Value, b: Value) -> Value:
    return g.Where(g.Xor(a < 0, b < 0), -a, a)


def _bitwise(op_type: str) -> Function:
    """ONNX has bitwise operators only from opset 18, so each bit gets an element."""

    def function(g: Builder, a: Value, b: Value) -> Value:
        if a.dtype == DType.BOOL:
            return g.op(op_type, a, b)
        if a.is_float:
            raise Error(f"it takes integers, got {a}")
        powers = 1 << np.arange(62, dtype=np.int64)

        def bits(x: Value) -> Value:
            # A bit is set where the remainder by the next power of two reaches it. The top two have none.
            wide = g.unsqueeze(g.cast(x, DType.INT64), [-1])
            rests = wide % (powers * 2)
            top = (wide - g.slice(rests, -1, -1)) / (1 << 62)
            return g.concat([rests >= powers, g.Equal(top % 2, 1), wide < 0], -1)

        chosen = g.cast(g.op(op_type, bits(a), bits(b)), DType.INT64)
        totals = g.CumSum(chosen * np.append(powers, [1 << 62, -(1 << 63)]), -1)
        return g.cast(g.Gather(totals, 63, axis=-1), a.dtype)

    return function


def _gcd(g: Builder, a: Value, b: Value) -> Value:
    a, b = g.Abs(a), g.Abs(b)
    # By Lamé's theorem Euclid's algorithm takes at most 1.45 steps for each bit.
    for _ in range(a.dtype.bitwidth * 3 // 2):
        done = g.Equal(b, 0)
        a, b = g.Where(done, a, b), a % g.Where(done, 1, b)
    return a


def _lcm(g: Builder, a: Value, b: Value) -> Value:
    return g.Abs(a / g.Max(_gcd(g, a, b), 1) * b)


def _shift(left: bool) -> Function:
    """A shift by a negative count, or by all the bits, leaves only the sign."""

    def function(g: Builder, a: Value, b: Value) -> Value:
        if a.is_float:
            raise Error(f"it takes integers, got {a}")
        x, count = g.cast(a, DType.INT64), g.cast(b, DType.INT64)
        most = a.dtype.bitwidth - 1 if left else min(a.dtype.bitwidth - 1, 62)
        unit = g.Gather(1 << np.arange(64, dtype=np.int64), g.Clip(count, 0, most))
        shifted, rest = (x * unit, 0) if left else ((x - x % unit) / unit, -g.cast(x < 0, DType.INT64))
        return g.cast(g.Where((count >= 0) & (count <= most), shifted, rest), a.dtype)

    return function


def _ignoring_nan(choose: Function) -> Function:
    return lambda g, a, b: (
        choose(g, g.Where(g.IsNaN(a), b, a), g.Where(g.IsNaN(b), a, b)) if a.is_float else choose(g, a, b)
    )


def _maximum(g: Builder, a: Value, b: Value) -> Value:
    return training.maximum(g, a, b, ties="first")


def _minimum(g: Builder, a: Value, b: Value) -> Value:
    return training.minimum(g, a, b, ties="first")


_declare(
    lambda g, a, b: a | b if a.dtype == DType.BOOL else a + b,
    "Add",
    "add",
    "elemwise_add broadcast_add _grad_add _npi_add",
    "_plus_scalar _npi_add_scalar",
)
_declare(
    _plain(operator.sub),
    "Sub",
    "sub",
    "elemwise_sub broadcast_sub _npi_subtract",
    "_minus_scalar _npi_subtract_scalar",
    "_rminus_scalar _npi_rsubtract_scalar",
)
_declare(
    lambda g, a, b: a & b if a.dtype == DType.BOOL else a * b,
    "Mul",
    "mul",
    "elemwise_mul broadcast_mul _npi_multiply",
    "_mul_scalar _npi_multiply_scalar",
)
_declare(
    integers.divide,
    "Div",
    "div",
    "elemwise_div broadcast_div",
    "_div_scalar",
    "_rdiv_scalar",
    "Integers stay integers, and the quotient is truncated.",
)
_declare(_true_divide, "Div", "div", "_npi_true_divide")
_declare(
    _in_floats(lambda g, a, b: g.Floor(training.stop_gradient(g, a / b))),
    "Div, Floor",
    "floor_divide",
    "_npi_floor_divide",
    "_npi_floor_divide_scalar",
    "_npi_rfloor_divide_scalar",
)
_declare(
    _remainder,
    "Mod",
    "remainder",
    "_mod broadcast_mod _npi_mod",
    "_mod_scalar _npi_mod_scalar",
    "_rmod_scalar _npi_rmod_scalar",
    "The result has the divisor's sign, and x mod 0 is 0.",
)
_declare(
    functools.partial(_remainder, divisors_sign=False),
    "Mod",
    "fmod",
    "_npi_fmod",
    "_npi_fmod_scalar",
    "_npi_rfmod_scalar",
    "x mod 0 is 0.",
)
_declare(
    _in_floats(_plain(operator.pow)),
    "Pow",
    "pow",
    "_power broadcast_power _npi_power",
    "_power_scalar _npi_power_scalar",
    "_rpower_scalar _npi_rpower_scalar",
)
_TIES = "Where they are equal, the first operand gets the whole gradient."
_declare(_maximum, "Max", "maximum", "_maximum broadcast_maximum", "_maximum_scalar", quirk=_TIES)
_declare(_minimum, "Min", "minimum", "_minimum broadcast_minimum", "_minimum_scalar", quirk=_TIES)
_declare(_ignoring_nan(_maximum), "IsNaN, Max", "fmax", "_npi_fmax", "_npi_fmax_scalar")
_declare(_ignoring_nan(_minimum), "IsNaN, Min", "fmin", "_npi_fmin", "_npi_fmin_scalar")
_declare(
    _in_floats(special.hypot), "Mul, Sqrt", "hypot", "_hypot broadcast_hypot _npi_hypot", "_hypot_scalar"
)
_declare(
    _in_floats(special.atan2),
    "Atan, Where",
    "atan2",
    "_npi_arctan2",
    "_npi_arctan2_scalar",
)
_declare(
    _copysign,
    "Where",
    "copysign",
    "_npi_copysign",
    "_npi_copysign_scalar",
    "_npi_rcopysign_scalar",
    "-0.0 counts as positive.",
)
_declare(
    _in_floats(lambda g, a, b: a * g.Pow(g.const(2, b.dtype), b)),
    "Pow, Mul",
    "ldexp",
    "_npi_ldexp",
    "_npi_ldexp_scalar",
    "_npi_rldexp_scalar",
)
_declare(_lcm, "Mod, Where", "lcm", "_npi_lcm", "_npi_lcm_scalar")
_declare(_gcd, "Mod, Where", "gcd", "_npi_gcd", "_npi_gcd_scalar")
_declare(
    _in_floats(lambda g, a, b: g.Log(g.Exp(a) + g.Exp(b))),
    "Exp, Add, Log",
    "logaddexp",
    "_npi_logaddexp",
    "_npi_logaddexp_scalar",
    quirk="It overflows where the exponential does.",
)
for _name in ("bitwise_left_shift", "bitwise_right_shift"):
    _declare(
        _shift("left" in _name),
        "Mul, Div",
        _name,
        f"_npi_{_name}",
        f"_npi_{_name}_scalar",
        f"_npi_r{_name}_scalar",
    )


def _declare_test(function: Function, onnx: str, name: str, numpy_name: str) -> None:
    _declare(
        lambda g, a, b: g.cast(function(g, a, b), a.dtype),
        f"{onnx}, Cast",
        numpy_name,
        f"_{name} broadcast_{name}",
        f"_{name}_scalar",
        quirk="The result is 0 or 1 in the input's dtype.",
    )
    _declare(function, onnx, numpy_name, f"_npi_{numpy_name}", f"_npi_{numpy_name}_scalar")


def _ordering(compare: Callable[[Value, Value], Value]) -> Function:
    return lambda g, a, b: compare(as_numbers(g, a), as_numbers(g, b))


def _logical(op_type: str) -> Function:
    return lambda g, a, b: g.op(op_type, truth(g, a), truth(g, b))


_declare_test(lambda g, a, b: g.Equal(a, b), "Equal", "equal", "equal")
_declare_test(lambda g, a, b: ~g.Equal(a, b), "Equal, Not", "not_equal", "not_equal")
_declare_test(_ordering(operator.gt), "Greater", "greater", "greater")
_declare_test(_ordering(operator.ge), "GreaterOrEqual", "greater_equal", "greater_equal")
_declare_test(_ordering(operator.lt), "Less", "lesser", "less")
_declare_test(_ordering(operator.le), "LessOrEqual", "lesser_equal", "less_equal")
for _op_type in ("And", "Or", "Xor"):
    _name = _op_type.lower()
    _declare_test(_logical(_op_type), _op_type, f"logical_{_name}", f"logical_{_name}")
    _declare(
        _bitwise(_op_type),
        _op_type,
        f"bitwise_{_name}",
        f"_npi_bitwise_{_name}",
        f"_npi_bitwise_{_name}_scalar",
    )


@mxnet.op("_npi_true_divide_scalar", onnx="Div", torch="torch.div", ignore=["is_int"])
def divide_by_scalar(g: Builder, data: Value, *, scalar: float = 1.0) -> Value:
    """Integers give float32."""
    x = data if data.is_float else g.cast(data, DType.FLOAT)
    return x if scalar == 1 else x / scalar


@mxnet.op("_npi_rtrue_divide_scalar", onnx="Div", torch="torch.div", ignore=["is_int"])
def divide_scalar(g: Builder, data: Value, *, scalar: float = 1.0) -> Value:
    """Integers give float32."""
    return scalar / (data if data.is_float else g.cast(data, DType.FLOAT))


@mxnet.op("_npi_rarctan2_scalar", onnx="Atan, Where", torch="torch.atan2", ignore=["is_int"])
def arctan2_of_scalar(g: Builder, data: Value, *, scalar: float = 1.0) -> Value:
    """MXNet's gradient, -x / (x**2 + scalar**2), is not the derivative."""
    return special.with_derivative(
        g,
        floats_only(data),
        lambda x: special.atan2(g, g.const(scalar, x.dtype), x),
        lambda x, y: -x / (x * x + scalar * scalar),
    )


@mxnet.op("add_n", onnx="Sum", torch="torch.add")
def add_n(g: Builder, *args: Value, num_args: int | None = None) -> Value:
    require_some(args, num_args)
    return g.Sum(*args) if args[0].is_float else functools.reduce(operator.add, args)


@mxnet.op("_contrib_allclose", onnx="Abs, LessOrEqual, ReduceMin", torch="torch.allclose")
def allclose(
    g: Builder, a: Value, b: Value, *, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = True
) -> Value:
    """The result is a uint8 with no axes, and NaNs are equal by default."""
    if not a.is_float:
        a, b = g.cast(a, DType.DOUBLE), g.cast(b, DType.DOUBLE)
    close = g.Equal(a, b) | (g.Abs(a - b) <= g.Abs(b) * rtol + atol)
    close = close | (g.IsNaN(a) & g.IsNaN(b)) if equal_nan else close
    return g.cast(g.min(g.cast(close, DType.INT32)), DType.UINT8)
