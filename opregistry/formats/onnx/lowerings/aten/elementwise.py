"""ATen's arithmetic, comparisons and logic. Operands are promoted as PyTorch has done since 1.3."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Literal

import numpy as np

from opregistry.errors import Error
from opregistry.formats.onnx.lowerings.aten.declare import aten, countable, floating, promoted
from opregistry.formats.onnx.promotion import result_type
from opregistry.graph import Builder, DType, Value
from opregistry.recipes import integers, special


def _arithmetic(g: Builder, op_type: str, *operands: Value) -> Value:
    same = promoted(g, *operands)
    return g.cast(g.op(op_type, *(countable(g, x) for x in same)), same[0].dtype)


def scaled(g: Builder, x: Value, factor: Value | None) -> Value:
    if factor is None or (factor.const is not None and (factor.const == 1).all()):
        return x
    return _arithmetic(g, "Mul", x, factor)


@aten("add", onnx="Add")
def add(g: Builder, self: Value, other: Value, alpha: Value | None) -> Value:
    self, other = promoted(g, self, other)
    return _arithmetic(g, "Add", self, scaled(g, other, alpha))


@aten("sub subtract", onnx="Sub")
def sub(g: Builder, self: Value, other: Value, alpha: Value | None) -> Value:
    self, other = promoted(g, self, other)
    return self - scaled(g, other, alpha)


@aten("rsub", onnx="Sub")
def rsub(g: Builder, self: Value, other: Value, alpha: Value | None) -> Value:
    return sub(g, other, self, alpha)


@aten("mul multiply", onnx="Mul")
def mul(g: Builder, self: Value, other: Value) -> Value:
    return _arithmetic(g, "Mul", self, other)


@aten("div divide true_divide", "self other rounding_mode", onnx="Div")
def div(
    g: Builder,
    self: Value,
    other: Value,
    *,
    rounding_mode: Literal["trunc", "floor"] | None = None,
    truncates: bool = False,
) -> Value:
    """Before PyTorch 1.6 integers gave a truncated integer. `truncates` is set for files of that age."""
    a, b = promoted(g, self, other)
    if rounding_mode == "floor":
        whole = integers.divide(g, a - remainder(g, a, b), b)
        return g.Round(whole) if a.is_float else whole
    if rounding_mode == "trunc" or (truncates and not a.is_float):
        return special.trunc(g, a / b) if a.is_float else integers.divide(g, a, b)
    return floating(g, a) / floating(g, b)


@aten("floor_divide", "self other", onnx="Div, Floor")
def floor_divide(g: Builder, self: Value, other: Value, *, truncates: bool = False) -> Value:
    """Before PyTorch 1.13 it rounded towards zero. `truncates` is set for files of that age."""
    return div(g, self, other, rounding_mode="trunc" if truncates else "floor")


@aten("remainder", onnx="Mod")
def remainder(g: Builder, self: Value, other: Value) -> Value:
    """The result has the divisor's sign."""
    a, b = promoted(g, self, other)
    if not a.is_float:
        return integers.remainder(g, a, b)
    rest = g.Mod(a, b, fmod=1)
    return g.Where(g.Sign(rest) * g.Sign(b) < 0, rest + b, rest)


@aten("fmod", onnx="Mod")
def fmod(g: Builder, self: Value, other: Value) -> Value:
    a, b = promoted(g, self, other)
    return g.Mod(a, b, fmod=1) if a.is_float else integers.remainder(g, a, b, divisors_sign=False)


@aten("pow", onnx="Pow")
def power(g: Builder, self: Value, exponent: Value) -> Value:
    return g.Pow(*promoted(g, self, exponent))


@aten("atan2 arctan2", onnx="Atan, Where")
def atan2(g: Builder, self: Value, other: Value) -> Value:
    return special.atan2(g, *(floating(g, x) for x in promoted(g, self, other)))


@aten("hypot", onnx="Sqrt")
def hypot(g: Builder, self: Value, other: Value) -> Value:
    return special.hypot(g, *promoted(g, self, other))


@aten("logaddexp", onnx="Max, Softplus")
def logaddexp(g: Builder, self: Value, other: Value) -> Value:
    a, b = promoted(g, self, other)
    return g.Max(a, b) + g.Softplus(-g.Abs(g.Where(g.Equal(a, b), 0, a - b)))


@aten("xlogy special_xlogy", onnx="Log, Mul, Where")
def xlogy(g: Builder, self: Value, other: Value) -> Value:
    x, y = (floating(g, each) for each in promoted(g, self, other))
    return g.Where(g.Equal(x, 0) & ~g.IsNaN(y), 0, x * g.Log(y))


@aten("isclose", onnx="Abs, LessOrEqual")
def isclose(
    g: Builder, self: Value, other: Value, *, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Value:
    a, b = (x if x.is_float else g.cast(x, DType.DOUBLE) for x in promoted(g, self, other))
    gap = g.Abs(a - b)
    close = g.Equal(a, b) | ((gap < math.inf) & (gap <= g.Abs(b) * rtol + atol))
    return close | (g.IsNaN(a) & g.IsNaN(b)) if equal_nan else close


@aten("maximum", onnx="Max")
def maximum(g: Builder, self: Value, other: Value) -> Value:
    return _arithmetic(g, "Max", self, other)


@aten("minimum", onnx="Min")
def minimum(g: Builder, self: Value, other: Value) -> Value:
    return _arithmetic(g, "Min", self, other)


@aten("fmax", onnx="IsNaN, Where, Max")
def fmax(g: Builder, self: Value, other: Value) -> Value:
    return maximum(g, *_numbers_for_nans(g, self, other))


@aten("fmin", onnx="IsNaN, Where, Min")
def fmin(g: Builder, self: Value, other: Value) -> Value:
    return minimum(g, *_numbers_for_nans(g, self, other))


def _numbers_for_nans(g: Builder, self: Value, other: Value) -> list[Value]:
    a, b = promoted(g, self, other)
    return [g.Where(g.IsNaN(a), b, a), g.Where(g.IsNaN(b), a, b)] if a.is_float else [a, b]


def erfc(g: Builder, x: Value) -> Value:
    """In the tail, where 1 - erf(x) has no digits left, it is Laplace's continued fraction."""
    far = g.Max(x, 2)
    fraction = far
    for step in range(24, 0, -1):
        fraction = far + step / 2 / fraction
    return g.Where(x > 2, g.Exp(-far * far) / math.sqrt(math.pi) / fraction, 1 - g.Erf(x))


@aten("heaviside", onnx="Where")
def heaviside(g: Builder, self: Value, values: Value) -> Value:
    return g.Where(g.Equal(self, 0), values, g.cast(self > 0, self.dtype))


@aten("copysign", onnx="Abs, Where")
def copysign(g: Builder, self: Value, other: Value) -> Value:
    a, b = (floating(g, x) for x in promoted(g, self, other))
    return g.Where(special.has_sign_bit(b), -g.Abs(a), g.Abs(a))


@aten("isin", "elements test_elements assume_unique invert", onnx="Equal, ReduceSum")
def isin(
    g: Builder, elements: Value, test_elements: Value, *, assume_unique: bool = False, invert: bool = False
) -> Value:
    a, b = promoted(g, elements, test_elements)
    found = g.sum(g.cast(g.Equal(g.unsqueeze(a, [-1]), g.reshape(b, [-1])), DType.INT64), [-1]) > 0
    return ~found if invert else found


@aten("clamp clip", onnx="Max, Min")
def clamp(g: Builder, self: Value, min_: Value | None, max_: Value | None) -> Value:
    dtype = result_type(self, *(bound for bound in (min_, max_) if bound is not None))
    x, low, high = (None if each is None else g.cast(each, dtype) for each in (self, min_, max_))
    if all(bound is None or bound.dims == () for bound in (low, high)):
        return g.Clip(x, low, high)
    raised = x if low is None else g.Max(x, low)
    return g.Identity(raised) if high is None else g.Min(raised, high)


@aten("clamp_min", onnx="Max")
def clamp_min(g: Builder, self: Value, min_: Value) -> Value:
    return clamp(g, self, min_, None)


@aten("clamp_max", onnx="Min")
def clamp_max(g: Builder, self: Value, max_: Value) -> Value:
    return clamp(g, self, None, max_)


@aten("addcmul", onnx="Mul, Add")
def addcmul(g: Builder, self: Value, tensor1: Value, tensor2: Value, value: Value | None) -> Value:
    return add(g, self, mul(g, tensor1, tensor2), value)


@aten("addcdiv", onnx="Div, Add")
def addcdiv(g: Builder, self: Value, tensor1: Value, tensor2: Value, value: Value | None) -> Value:
    return add(g, self, div(g, tensor1, tensor2), value)


@aten("lerp", onnx="Sub, Mul, Add")
def lerp(g: Builder, self: Value, end: Value, weight: Value) -> Value:
    return self + mul(g, end - self, weight)


@aten("where", onnx="Where")
def where(g: Builder, condition: Value, self: Value, other: Value) -> Value:
    return g.Where(g.cast(condition, DType.BOOL), *promoted(g, self, other))


@aten("masked_fill", onnx="Where")
def masked_fill(g: Builder, self: Value, mask: Value, value: Value) -> Value:
    return g.Where(g.cast(mask, DType.BOOL), g.cast(value, self.dtype), self)


@aten("nan_to_num", onnx="IsNaN, Where, Clip")
def nan_to_num(
    g: Builder,
    self: Value,
    *,
    nan: float | None = None,
    posinf: float | None = None,
    neginf: float | None = None,
) -> Value:
    if not self.is_float:
        return self
    largest = special.largest_finite(self.dtype)
    x = g.Where(g.Equal(self, math.inf), largest if posinf is None else posinf, self)
    x = g.Where(g.Equal(self, -math.inf), -largest if neginf is None else neginf, x)
    return g.Where(g.IsNaN(self), nan or 0, x)


@aten("round", onnx="Round")
def round_(g: Builder, self: Value, *, decimals: int = 0) -> Value:
    if not self.is_float:
        return self
    if decimals < 0:
        return g.Round(self / 10.0**-decimals) * 10.0**-decimals
    return g.Round(self * 10.0**decimals) / 10.0**decimals if decimals else g.Round(self)


@aten("logit special_logit", onnx="Log, Div")
def logit(g: Builder, self: Value, *, eps: float | None = None) -> Value:
    x = floating(g, self) if eps is None else g.Clip(floating(g, self), eps, 1 - eps)
    return g.Log(x / (1 - x))


@aten("bitwise_not", onnx="Not")
def bitwise_not(g: Builder, self: Value) -> Value:
    """On uint8 it flips every bit, as PyTorch has done since 1.2."""
    if self.is_float:
        raise Error(f"it takes integers or booleans, got {self}")
    return ~self if self.dtype == DType.BOOL else g.const(np.array(-1).astype(self.dtype.numpy())) - self


def _declare_unary(names: str, onnx: str, function: Callable[[Builder, Value], Value]) -> None:
    @aten(names, onnx=onnx)
    def unary(g: Builder, self: Value) -> Value:
        return function(g, self)


def _declare_real(names: str, onnx: str, function: Callable[[Builder, Value], Value] | None = None) -> None:
    """Integers give float32."""
    _declare_unary(
        names, onnx, lambda g, x: function(g, floating(g, x)) if function else g.op(onnx, floating(g, x))
    )


def _declare_comparison(names: str, op_type: str, negated: bool = False) -> None:
    @aten(names, onnx=op_type)
    def compare(g: Builder, self: Value, other: Value) -> Value:
        holds = g.op(op_type, *(countable(g, x) for x in promoted(g, self, other)))
        return ~holds if negated else holds


def _declare_logic(name: str, op_type: str) -> None:
    @aten(f"logical_{name}", onnx=op_type)
    def logical(g: Builder, self: Value, other: Value) -> Value:
        return g.op(op_type, g.cast(self, DType.BOOL), g.cast(other, DType.BOOL))

    @aten(f"bitwise_{name} __{name}__ __i{name}__", onnx=op_type)
    def bitwise(g: Builder, self: Value, other: Value) -> Value:
        a, b = promoted(g, self, other)
        if not a.dtype.is_integer() and a.dtype != DType.BOOL:
            raise Error(f"it takes integers or booleans, got {self} and {other}")
        if a.dtype == DType.BOOL:
            return g.op(op_type, a, b)
        # Opset 17 has no bitwise operators, so each bit gets a place along a new axis. The last is the sign.
        places = 2 ** np.arange(min(a.dtype.bitwidth, 63), dtype=np.int64)
        wide = [g.unsqueeze(g.cast(x, DType.INT64), [-1]) for x in (a, b)]
        bits = g.op(op_type, *(g.Equal((x - x % places) / places % 2, 1) for x in wide))
        sign = g.cast(g.squeeze(g.op(op_type, *(x < 0 for x in wide)), [-1]), DType.INT64)
        total = g.squeeze(g.slice(g.CumSum(g.cast(bits, DType.INT64) * places, -1), -1, -1), [-1])
        return g.cast(total + sign * (-2 * int(places[-1])), a.dtype)


_TRIGONOMETRY = (
    "Sin",
    "Cos",
    "Tan",
    "Asin",
    "Acos",
    "Atan",
    "Sinh",
    "Cosh",
    "Tanh",
    "Asinh",
    "Acosh",
    "Atanh",
)
_ALSO_NAMED = {"Erf": "special_erf", "Sigmoid": "special_expit"} | {
    name: f"arc{name[1:]}" for name in _TRIGONOMETRY if name.startswith("A")
}
for _name in ("Exp", "Log", "Sqrt", "Reciprocal", "Erf", "Sigmoid", *_TRIGONOMETRY):
    _declare_real(f"{_name.lower()} {_ALSO_NAMED.get(_name, '')}", _name)
_declare_real("rsqrt", "Sqrt, Reciprocal", lambda g, x: g.Reciprocal(g.Sqrt(x)))
_declare_real("log2", "Log", lambda g, x: g.Log(x) / math.log(2))
_declare_real("log10", "Log", lambda g, x: g.Log(x) / math.log(10))
_declare_real("exp2 special_exp2", "Pow", lambda g, x: g.Pow(g.const(2, x.dtype), x))
_declare_real("deg2rad", "Mul", lambda g, x: x * (math.pi / 180))
_declare_real("rad2deg", "Mul", lambda g, x: x * (180 / math.pi))
_declare_real("log1p special_log1p", "Log", special.log1p)
_declare_real("expm1 special_expm1", "Exp", special.expm1)
_declare_real("erfinv special_erfinv", "Log, Sqrt", special.erfinv)
_declare_real("lgamma special_gammaln", "Log", special.lgamma)
_declare_real("digamma special_digamma special_psi", "Log", special.digamma)
_declare_real("erfc special_erfc", "Erf, Exp", erfc)
_declare_real("special_ndtr", "Erf, Exp", lambda g, x: erfc(g, x * -math.sqrt(0.5)) / 2)
_declare_real(
    "sinc special_sinc",
    "Sin, Div",
    lambda g, x: g.Where(g.Equal(x, 0), 1, g.Sin(x * math.pi) / (x * math.pi)),
)
_declare_real("isposinf", "Equal", lambda g, x: g.Equal(x, math.inf))
_declare_real("isneginf", "Equal", lambda g, x: g.Equal(x, -math.inf))
_declare_real("isnan", "IsNaN")
_declare_real("isinf", "IsInf", special.is_infinite)
_declare_real("isfinite", "Abs, Less", lambda g, x: g.Abs(x) < math.inf)
_declare_unary("abs absolute", "Abs", lambda g, x: g.Abs(x))
_declare_unary("neg negative", "Neg", lambda g, x: g.Neg(x))
_declare_unary("square", "Mul", lambda g, x: mul(g, x, x))
_declare_unary(
    "sign sgn", "Sign", lambda g, x: g.cast(g.cast(x > 0, DType.INT32) - g.cast(x < 0, DType.INT32), x.dtype)
)
_declare_unary("floor", "Floor", lambda g, x: g.Floor(x) if x.is_float else x)
_declare_unary("ceil", "Ceil", lambda g, x: g.Ceil(x) if x.is_float else x)
_declare_unary("trunc fix", "Floor, Ceil", lambda g, x: special.trunc(g, x) if x.is_float else x)
_declare_unary("frac", "Floor, Ceil", lambda g, x: x - special.trunc(g, x))
_declare_unary("logical_not", "Not", lambda g, x: ~g.cast(x, DType.BOOL))
_declare_comparison("eq", "Equal")
_declare_comparison("ne not_equal", "Equal", negated=True)
_declare_comparison("lt less", "Less")
_declare_comparison("le less_equal", "LessOrEqual")
_declare_comparison("gt greater", "Greater")
_declare_comparison("ge greater_equal", "GreaterOrEqual")
for _name in ("And", "Or", "Xor"):
    _declare_logic(_name.lower(), _name)
