"""Functions of one tensor that have no attributes."""

from __future__ import annotations

import math
from collections.abc import Callable

from opregistry.formats.paddle.common import as_float
from opregistry.formats.paddle.framework import op
from opregistry.graph import Builder, DType, Value
from opregistry.recipes import special

Formula = Callable[[Builder, Value], Value]


def _unary(name: str, onnx: str, formula: Formula, program_desc: str = "", torch: str = "") -> None:
    def lowering(g: Builder, x: Value) -> Value:
        return formula(g, x)

    op(name, program_desc or name, onnx=onnx, torch=torch or f"torch.{name}")(lowering)


def _float_function(name: str, onnx: str, formula: Formula, torch: str = "") -> None:
    _unary(name, onnx, lambda g, x: formula(g, as_float(g, x)), torch=torch)


def _node(op_type: str) -> Formula:
    return lambda g, x: g.op(op_type, x)


def _rounding(op_type: str) -> Formula:
    return lambda g, x: g.op(op_type, x) if x.is_float else x


def _is_nan(g: Builder, x: Value) -> Value:
    return g.IsNaN(x) if x.is_float else g.full_like(x, False, DType.BOOL)


def _is_inf(g: Builder, x: Value) -> Value:
    return special.is_infinite(g, x) if x.is_float else g.full_like(x, False, DType.BOOL)


def _is_finite(g: Builder, x: Value) -> Value:
    return g.Abs(x) < math.inf if x.is_float else g.full_like(x, True, DType.BOOL)


def _bitwise_not(g: Builder, x: Value) -> Value:
    if x.dtype == DType.BOOL:
        return ~x
    return g.cast(-1 - g.cast(x, DType.INT64), x.dtype)


for _name in ("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"):
    _float_function(_name, _name.capitalize(), _node(_name.capitalize()))
for _name in ("exp", "log", "sqrt", "erf", "sigmoid", "reciprocal"):
    _float_function(_name, _name.capitalize(), _node(_name.capitalize()))
for _name in ("abs", "sign", "relu"):
    _unary(_name, _name.capitalize(), _node(_name.capitalize()))
_float_function("rsqrt", "Sqrt, Reciprocal", lambda g, x: g.Reciprocal(g.Sqrt(x)))
_float_function("log2", "Log", lambda g, x: g.Log(x) / math.log(2))
_float_function("log10", "Log", lambda g, x: g.Log(x) / math.log(10))
_float_function("log1p", "Log", special.log1p)
_float_function("expm1", "Exp", special.expm1)
_float_function("erfinv", "Erf, Log, Sqrt", special.erfinv)
_float_function("lgamma", "Log", special.lgamma)
_float_function("gammaln", "Log", special.lgamma, "torch.lgamma")
_float_function("digamma", "Log", special.digamma)
_float_function("softsign", "Softsign", _node("Softsign"), "torch.nn.functional.softsign")
_float_function("silu", "Sigmoid, Mul", lambda g, x: x * g.Sigmoid(x), "torch.nn.functional.silu")
_float_function("logsigmoid", "Softplus", lambda g, x: -g.Softplus(-x), "torch.nn.functional.logsigmoid")
_float_function("tanh_shrink", "Tanh, Sub", lambda g, x: x - g.Tanh(x), "torch.nn.functional.tanhshrink")
_unary("floor", "Floor", _rounding("Floor"))
_unary("ceil", "Ceil", _rounding("Ceil"))
_unary("rint", "Round", _rounding("Round"), torch="torch.round")
_unary("square", "Mul", lambda g, x: x * x)
_unary("logical_not", "Not", lambda g, x: ~g.cast(x, DType.BOOL))
_unary("bitwise_not", "Not, Sub", _bitwise_not)
_unary("isnan", "IsNaN", _is_nan, "isnan_v2")
_unary("isinf", "Abs, Equal", _is_inf, "isinf_v2")
_unary("isfinite", "Abs, Less", _is_finite, "isfinite_v2")


def _whole_tensor_test(name: str, test: Formula, of_all: bool) -> None:
    def lowering(g: Builder, x: Value) -> Value:
        """One answer for the whole tensor. The operator that ends in _v2 answers for each element."""
        count = g.sum(g.cast(~test(g, x) if of_all else test(g, x), DType.INT64))
        return g.reshape(g.Equal(count, 0) if of_all else count > 0, [1])

    op("", name, onnx="ReduceSum", torch=f"torch.{name}(x).{'all' if of_all else 'any'}()")(lowering)


_whole_tensor_test("isnan", _is_nan, of_all=False)
_whole_tensor_test("isinf", _is_inf, of_all=False)
_whole_tensor_test("isfinite", _is_finite, of_all=True)
