"""Functions of one tensor, element by element. Most have a twin in NumPy mode."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Literal

import numpy as np

from opregistry.formats.mxnet.conventions import DTypeName, dtype_of, floats_only, require_some, truth
from opregistry.formats.mxnet.framework import mxnet
from opregistry.formats.mxnet.lowerings.activations import log_sigmoid, mish
from opregistry.graph import Builder, DType, Value, training
from opregistry.recipes import special
from opregistry.recipes.quantization import straight_through

Function = Callable[[Builder, Value], Value]

# The types that mixed precision converts between.
_MIXED = (DType.FLOAT, DType.FLOAT16, DType.BFLOAT16)


def _standard(op_type: str) -> Function:
    return lambda g, x: g.op(op_type, x)


def _declare(names: str, function: Function, onnx: str, torch: str, quirk: str = "") -> None:
    def lowering(g: Builder, data: Value) -> Value:
        return function(g, data)

    lowering.__doc__ = quirk
    mxnet.op(*names.split(), onnx=onnx, torch=f"torch.{torch}")(lowering)


def _in_floats(function: Function) -> Function:
    """Integers are computed as floats, and the result is truncated."""
    return lambda g, x: function(g, x) if x.is_float else g.cast(function(g, g.cast(x, DType.FLOAT)), x.dtype)


def _rounding(function: Function) -> Function:
    return lambda g, x: function(g, x) if x.is_float else x


def _half_down(g: Builder, x: Value) -> Value:
    below, above = g.Floor(x), g.Ceil(x)
    return g.Where(x - below <= above - x, below, above)


def _sign(g: Builder, x: Value) -> Value:
    return g.Where(g.IsNaN(x), 0, g.Sign(x)) if x.is_float else g.Sign(x)


def _test(function: Function, for_integers: bool) -> Function:
    return lambda g, x: function(g, x) if x.is_float else g.full_like(x, for_integers, DType.BOOL)


for _name in ("exp", "log", "sqrt", "sin", "cos", "tan", "sinh", "cosh", "tanh", "reciprocal"):
    _declare(f"{_name} _npi_{_name}", _in_floats(_standard(_name.title())), _name.title(), _name)
for _name in ("sin", "cos", "tan", "sinh", "cosh", "tanh"):
    _declare(f"arc{_name} _npi_arc{_name}", _in_floats(_standard(f"A{_name}")), f"A{_name}", f"a{_name}")

_OF_FLOATS: list[tuple[str, Function, str, str]] = [
    ("sigmoid _npx_sigmoid", _standard("Sigmoid"), "Sigmoid", "sigmoid"),
    ("softsign", _standard("Softsign"), "Softsign", "nn.functional.softsign"),
    ("erf", _standard("Erf"), "Erf", "erf"),
    ("erfinv", special.erfinv, "a few steps of Newton's method", "erfinv"),
    ("gammaln", special.lgamma, "Stirling's series", "lgamma"),
    ("digamma", special.digamma, "Stirling's series", "digamma"),
    ("log_sigmoid", log_sigmoid, "Neg, Softplus", "nn.functional.logsigmoid"),
    ("mish", mish, "Softplus, Tanh, Mul", "nn.functional.mish"),
    ("log1p _npi_log1p", special.log1p, "Add, Log", "log1p"),
    ("expm1 _npi_expm1", special.expm1, "Exp, Sub", "expm1"),
    ("log2 _npi_log2", lambda g, x: _logarithm(g, x, 2), "Log, Div", "log2"),
    ("log10 _npi_log10", lambda g, x: _logarithm(g, x, 10), "Log, Div", "log10"),
    ("rsqrt", lambda g, x: g.Reciprocal(g.Sqrt(x)), "Sqrt, Reciprocal", "rsqrt"),
    ("cbrt _npi_cbrt", special.cbrt, "Abs, Pow, Sign", "pow"),
    ("rcbrt", lambda g, x: g.Reciprocal(special.cbrt(g, x)), "Abs, Pow, Sign", "pow"),
    ("degrees _npi_degrees", lambda g, x: x * (180 / math.pi), "Mul", "rad2deg"),
    ("radians _npi_radians", lambda g, x: x * (math.pi / 180), "Mul", "deg2rad"),
]
for _names, _function, _onnx, _torch in _OF_FLOATS:
    _declare(_names, _in_floats(_function), _onnx, _torch)


def _logarithm(g: Builder, x: Value, base: int) -> Value:
    """In doubles, so that a power of the base gives a whole number: FPN levels take its floor."""
    return g.cast(g.Log(g.cast(x, DType.DOUBLE)) / math.log(base), x.dtype)


def _gamma(g: Builder, x: Value) -> Value:
    if x.is_float:
        return special.gamma(g, x)
    return g.cast(g.Round(special.gamma(g, g.cast(x, DType.DOUBLE))), x.dtype)


_declare("gamma", _gamma, "Stirling's series", "lgamma, exp")
_declare("abs _npi_absolute", _standard("Abs"), "Abs", "abs")
_declare("negative _npi_negative", lambda g, x: 0 - x if x.dtype == DType.UINT8 else -x, "Neg", "neg")
_declare("square _npi_square", lambda g, x: x * x, "Mul", "square")
_declare("relu _npx_relu", lambda g, x: g.Relu(x) if x.is_float else g.Max(x, 0), "Relu", "relu")
_declare("sign _npi_sign", _sign, "Sign", "sign", "The sign of NaN is 0.")
_declare("floor _npi_floor", _rounding(_standard("Floor")), "Floor", "floor")
_declare("ceil _npi_ceil", _rounding(_standard("Ceil")), "Ceil", "ceil")
_declare("trunc fix _npi_trunc _npi_fix", _rounding(special.trunc), "Floor, Ceil, Where", "trunc")
_declare("round", _rounding(special.round_half_away), "Floor, Where", "round", "Halves go away from zero.")
_declare("rint _npi_rint", _rounding(_half_down), "Floor, Ceil, Where", "round", "Halves go down.")
_declare("logical_not", lambda g, x: g.cast(~truth(g, x), x.dtype), "Not", "logical_not")
_declare("_npi_logical_not", lambda g, x: ~truth(g, x), "Not", "logical_not")
_declare("_npi_bitwise_not", lambda g, x: ~x if x.dtype == DType.BOOL else -1 - x, "Sub", "bitwise_not")
_declare("_npi_isnan", _test(_standard("IsNaN"), False), "IsNaN", "isnan")
_declare("_npi_isinf", _test(special.is_infinite, False), "IsInf", "isinf")
_declare("_npi_isposinf", _test(lambda g, x: g.Equal(x, math.inf), False), "IsInf", "isposinf")
_declare("_npi_isneginf", _test(lambda g, x: g.Equal(x, -math.inf), False), "IsInf", "isneginf")
_declare("_npi_isfinite", _test(lambda g, x: g.Abs(x) < math.inf, True), "Abs, Less", "isfinite")
_declare("_copy _copyto _CrossDeviceCopy _np_copy _npi_copy", lambda g, x: x, "Identity", "clone")
_declare("BlockGrad", training.stop_gradient, "Identity", "Tensor.detach")


def _straight_through(function: Function) -> Function:
    return lambda g, x: straight_through(g, lambda x: function(g, x), x)


_PASSES = "The gradient passes through unchanged."
_declare(
    "_contrib_round_ste",
    _rounding(_straight_through(special.round_half_away)),
    "Floor, Where",
    "round",
    _PASSES,
)
_declare("_contrib_sign_ste", _straight_through(_sign), "Sign", "sign", _PASSES)


@mxnet.op("_contrib_gradientmultiplier", onnx="Identity", torch="torch.autograd.Function", ignore=["is_int"])
def gradient_multiplier(g: Builder, data: Value, *, scalar: float = 1.0) -> Value:
    """The identity, whose gradient is multiplied by the scalar."""
    if not data.is_float:
        return data
    return training.custom_gradient(g, [data], lambda x: [x], lambda x, y, dy: [dy * scalar])[0]


@mxnet.op("_identity_with_attr_like_rhs", onnx="Identity", torch="torch.clone")
def identity_like(g: Builder, lhs: Value, rhs: Value) -> Value:
    return lhs


@mxnet.op("Cast", onnx="Cast", torch="torch.Tensor.to")
def cast(g: Builder, data: Value, *, dtype: DTypeName) -> Value:
    return g.cast(data, dtype_of(dtype))


@mxnet.op("amp_cast", onnx="Cast", torch="torch.Tensor.to")
def mixed_precision_cast(g: Builder, data: Value, *, dtype: DTypeName) -> Value:
    """Integers and float64 pass unchanged."""
    return g.cast(data, dtype_of(dtype)) if data.dtype in _MIXED else data


@mxnet.op("amp_multicast", onnx="Cast", torch="torch.Tensor.to")
def multicast(g: Builder, *data: Value, num_outputs: int, cast_narrow: bool = False) -> list[Value]:
    """Floats become float32 if one of them is, and else take the first input's dtype.

    With cast_narrow they take the last half type among them. Integers and float64 pass unchanged.
    """
    require_some(data, num_outputs)
    dtypes = [each.dtype for each in data]
    if cast_narrow:
        common = [DType.FLOAT, *(dtype for dtype in dtypes if dtype in _MIXED[1:])][-1]
    else:
        common = DType.FLOAT if DType.FLOAT in dtypes else dtypes[0]
    return [g.cast(each, common) if each.dtype in _MIXED else each for each in data]


@mxnet.op("clip", onnx="Clip", torch="torch.clamp")
def clip(g: Builder, data: Value, *, a_min: float, a_max: float) -> Value:
    """The gradient passes at the bounds too."""
    if a_min > a_max:
        return g.Where(data > a_max, a_max, g.full_like(data, a_min))
    if not data.is_float:
        limits = np.iinfo(data.dtype.numpy())
        return g.Clip(data, int(max(a_min, limits.min)), int(min(a_max, limits.max)))
    return g.Clip(data, a_min, a_max)


@mxnet.op("hard_sigmoid", onnx="HardSigmoid", torch="torch.clamp")
def hard_sigmoid(g: Builder, data: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    """The slope defaults to 0.2, where PyTorch's is 1/6. There is no gradient at the two corners."""
    return special.with_derivative(
        g,
        data,
        lambda x: g.HardSigmoid(x, alpha=alpha, beta=beta),
        lambda x, y: g.cast((y > 0) & (y < 1), x.dtype) * alpha,
    )


@mxnet.op("smooth_l1", onnx="Abs, Where", torch="torch.nn.functional.smooth_l1_loss")
def smooth_l1(g: Builder, data: Value, *, scalar: float = 1.0) -> Value:
    """The scalar is sigma: the knee lies at 1 / sigma**2."""
    steepness = scalar * scalar
    knee = 1 / steepness if steepness else math.inf
    size = g.Abs(floats_only(data))
    return g.Where(size > knee, size - knee / 2, data * data * (steepness / 2))


@mxnet.op("_contrib_quadratic", onnx="Mul, Add", torch="torch.addcmul")
def quadratic(g: Builder, data: Value, *, a: float = 0.0, b: float = 0.0, c: float = 0.0) -> Value:
    return _in_floats(lambda g, x: special.polynomial(x, [c, b, a]))(g, data)


@mxnet.op("_npi_around", onnx="Round", torch="torch.round")
def around(g: Builder, x: Value, *, decimals: int = 0) -> Value:
    """Halves go to the even neighbour. Integers are truncated, not rounded."""
    if not x.is_float:
        unit = 10 ** min(-decimals, 18)
        return x if decimals >= 0 else g.cast(g.cast(x, DType.INT64) / unit * unit, x.dtype)
    if decimals == 0:
        return g.Round(x)
    scale = 10.0 ** min(abs(decimals), 300)
    return g.Round(x * scale) / scale if decimals > 0 else g.Round(x / scale) * scale


@mxnet.op("_npi_nan_to_num", onnx="IsNaN, Where", torch="torch.nan_to_num", ignore=["copy"])
def nan_to_num(
    g: Builder, data: Value, *, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Value:
    if not data.is_float:
        return data
    largest = special.largest_finite(data.dtype)
    result = g.Where(g.Equal(data, math.inf), largest if posinf is None else posinf, data)
    result = g.Where(g.Equal(data, -math.inf), -largest if neginf is None else neginf, result)
    return g.Where(g.IsNaN(data), nan, result)


@mxnet.op("cast_storage", onnx="Identity", torch="torch.Tensor.to_sparse")
def cast_storage(g: Builder, data: Value, *, stype: Literal["default", "csr", "row_sparse"]) -> Value:
    """The identity, since every tensor is dense here."""
    return data
