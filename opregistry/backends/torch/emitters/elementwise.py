"""Arithmetic, comparisons, activations and casts."""

from __future__ import annotations

from functools import reduce

import numpy as np
import onnx_ir as ir

from opregistry.backends.torch.emitters.activations import named_activation
from opregistry.backends.torch.emitters.numbers import is_power_of_two
from opregistry.backends.torch.generator.operand import Operand
from opregistry.backends.torch.generator.scope import Scope, emits
from opregistry.backends.torch.generator.text import (
    Quoted,
    call,
    code,
    unless,
)
from opregistry.graph.value import DType

_SAME_NAME = (
    *("Abs", "Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Ceil", "Cos", "Cosh", "Erf", "Exp", "Floor"),
    *("IsNaN", "Log", "Reciprocal", "Round", "Sigmoid", "Sign", "Sin", "Sinh", "Sqrt", "Tan", "Tanh"),
)
_UNARY = {name: f"torch.{name.lower()}({{}})" for name in _SAME_NAME} | {
    "Neg": "-{}",
    "Not": "~{}",
    "BitwiseNot": "~{}",
    "Mish": "F.mish({})",
    "HardSwish": "F.hardswish({})",
    "Softplus": "F.softplus({})",
    "Softsign": "F.softsign({})",
}
_BINARY = {
    "Add": "+",
    "Sum": "+",
    "Sub": "-",
    "Mul": "*",
    "And": "&",
    "Or": "|",
    "Xor": "^",
    "BitwiseAnd": "&",
    "BitwiseOr": "|",
    "BitwiseXor": "^",
    "Equal": "==",
    "Less": "<",
    "LessOrEqual": "<=",
    "Greater": ">",
    "GreaterOrEqual": ">=",
}
_MIRRORED = {"==": "==", "<": ">", "<=": ">=", ">": "<", ">=": "<="}

# These give a new tensor that their own gradient does not read, so an activation may overwrite it.
_FRESH = frozenset({"Add", "BatchNorm", "BatchNormalization", "Conv", "Gemm"})


def scalar_or_tensor(x: Operand, other: Operand) -> str:
    return code(x.scalar()) if x.is_scalar_beside(other) and x.dtype != DType.BOOL else f"{x}"


def pair(a: Operand, b: Operand) -> tuple[str, str]:
    """At most one of them becomes a Python number."""
    return (f"{a}", scalar_or_tensor(b, a)) if b.is_scalar_beside(a) else (scalar_or_tensor(a, b), f"{b}")


@emits(*_UNARY)
def unary(s: Scope, x: Operand) -> str:
    if s.node.op_type == "Softplus" and x.dtype == DType.DOUBLE:
        return f"F.softplus({x}, threshold=40)"
    return _UNARY[s.node.op_type].format(x)


@emits(*_BINARY)
def binary(s: Scope, first: Operand, *others: Operand) -> str:
    if not others:
        return f"{first}"
    if s.node.op_type == "Mul" and (activation := named_activation(s)):
        return activation
    symbol, (a, b) = _BINARY[s.node.op_type], pair(first, others[0])
    if symbol in _MIRRORED and first.is_scalar_beside(others[0]) and not others[0].is_scalar_beside(first):
        return f"{b} {_MIRRORED[symbol]} {a}"
    total = f"{a} {symbol} {b}"
    for other in others[1:]:
        total = f"{s.let(total)} + {other}"
    return total


@emits("Mean")
def mean(s: Scope, *operands: Operand) -> str:
    return f"({' + '.join(map(format, operands))}) / {len(operands)}"


@emits("Div")
def divide(s: Scope, a: Operand, b: Operand) -> str:
    if not a.is_float:
        return call("torch.div", a, scalar_or_tensor(b, a), rounding_mode=Quoted("trunc"))
    # With a Python number torch may multiply by a reciprocal, and a quotient just below 3 floors to 2.
    exact = b.is_scalar_beside(a) and is_power_of_two(b.scalar())
    return f"{a} / {b}" if not exact and _gets_rounded(s.node.outputs[0]) else " / ".join(pair(a, b))


def _gets_rounded(value: ir.Value, steps: int = 3) -> bool:
    return any(
        node.op_type in ("Floor", "Ceil", "Round", "Cast")
        or (
            steps > 0
            and node.op_type in ("Add", "Sub", "Mul", "Clip")
            and _gets_rounded(node.outputs[0], steps - 1)
        )
        for node in value.consumers()
    )


@emits("Mod")
def modulo(s: Scope, a: Operand, b: Operand, *, fmod: int = 0) -> str:
    return call("torch.fmod" if fmod else "torch.remainder", a, scalar_or_tensor(b, a))


@emits("Pow")
def power(s: Scope, base: Operand, exponent: Operand) -> str:
    if base.dtype == exponent.dtype or (base.is_float and exponent.is_scalar_beside(base)):
        return call("torch.pow", *pair(base, exponent))
    return f"torch.pow({base}.double(), {exponent}).to({s.dtype(base.dtype)})"


@emits("BitShift")
def bit_shift(s: Scope, a: Operand, b: Operand, *, direction: str) -> str:
    return f"({a}.long() {'<<' if direction == 'LEFT' else '>>'} {b}.long()).to({s.dtype(a.dtype)})"


@emits("Max", "Min")
def extremum(s: Scope, first: Operand, *others: Operand) -> str:
    function, bound = ("torch.maximum", "min") if s.node.op_type == "Max" else ("torch.minimum", "max")
    if len(others) == 1:
        for x, limit in ((first, others[0]), (others[0], first)):
            if limit.is_scalar_beside(x):
                return call(f"{x}.clamp", **{bound: limit.scalar_for(x)})
    return reduce(lambda total, other: call(function, s.let(total), other), others, f"{first}")


@emits("Clip")
def clip(s: Scope, x: Operand, low: Operand | None = None, high: Operand | None = None) -> str:
    bounds = {name: bound for name, bound in (("min", low), ("max", high)) if bound is not None}
    if all(bound.numbers is not None for bound in bounds.values()):
        return (
            call(f"{x}.clamp", **{name: bound.scalar_for(x) for name, bound in bounds.items()})
            if bounds
            else f"{x}"
        )
    return call(f"{x}.clamp", **bounds)


@emits("Where")
def where(s: Scope, condition: Operand, a: Operand, b: Operand) -> str:
    if b.is_scalar_beside(a) or b.is_scalar_beside(condition):
        return call("torch.where", condition, a, b.scalar_for(a))
    return call("torch.where", condition, a.scalar_for(b) if a.is_scalar_beside(b) else a, b)


@emits("IsInf")
def is_inf(s: Scope, x: Operand, *, detect_negative: int = 1, detect_positive: int = 1) -> str:
    if not detect_negative and not detect_positive:
        return f"torch.zeros_like({x}, dtype=torch.bool)"
    sign = "" if detect_negative and detect_positive else "neg" if detect_negative else "pos"
    return f"torch.is{sign}inf({x})"


@emits("Cast")
def cast(s: Scope, x: Operand, *, to: int, saturate: int = 1, round_mode: str = "up") -> Operand | str:
    """`saturate` and `round_mode` are for 8-bit floats, which are refused."""
    # MXNet counts in floats. Going round them keeps positions right in a module of a half type.
    if DType(to).is_integer() and (positions := _positions_behind(x.value)) is not None:
        x = s.operand(positions)
    return x if x.dtype == to else f"{x}.to({s.dtype(DType(to))})"


def _positions_behind(value: ir.Value) -> ir.Value | None:
    """The integer range that this value is a cast of."""
    cast = value.producer()
    source = cast.inputs[0] if cast is not None and cast.op_type == "Cast" else None
    maker = None if source is None or source.dtype != DType.INT64 else source.producer()
    return source if maker is not None and maker.op_type == "Range" and value.dtype == DType.FLOAT else None


@emits("CastLike")
def cast_like(
    s: Scope, x: Operand, like: Operand, *, saturate: int = 1, round_mode: str = "up"
) -> Operand | str:
    return cast(s, x, to=like.dtype)


@emits("Relu")
def relu(s: Scope, x: Operand) -> str:
    maker = x.value.producer()
    owned = maker is not None and maker.op_type in _FRESH and maker.graph is s.node.graph
    alone = len(x.value.uses()) == 1 and not x.value.is_graph_output()
    return call("F.relu", x, inplace=(owned and alone) or None)


@emits("LeakyRelu")
def leaky_relu(s: Scope, x: Operand, *, alpha: float = 0.01) -> str:
    return call("F.leaky_relu", x, alpha)


@emits("Elu", "Celu")
def elu(s: Scope, x: Operand, *, alpha: float = 1.0) -> str:
    return call(f"F.{s.node.op_type.lower()}", x, alpha=unless(1.0, alpha))


@emits("Gelu")
def gelu(s: Scope, x: Operand, *, approximate: str = "none") -> str:
    return call("F.gelu", x, approximate=unless("none", approximate))


@emits("Swish")
def swish(s: Scope, x: Operand, *, alpha: float = 1.0) -> str:
    return f"F.silu({x})" if alpha == 1 else f"{x} * torch.sigmoid({code(alpha)} * {x})"


@emits("Selu")
def selu(
    s: Scope, x: Operand, *, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805
) -> str:
    return f"{code(gamma)} * F.elu({x}, {code(alpha)})"


@emits("HardSigmoid")
def hard_sigmoid(s: Scope, x: Operand, *, alpha: float = 0.2, beta: float = 0.5) -> str:
    if (np.float32(alpha), beta) == (np.float32(1 / 6), 0.5):
        return f"F.hardsigmoid({x})"
    return f"F.hardtanh({code(alpha)} * {x} + {code(beta)}, 0.0, 1.0)"


@emits("ThresholdedRelu")
def thresholded_relu(s: Scope, x: Operand, *, alpha: float = 1.0) -> str:
    return call("F.threshold", x, alpha, 0.0)


@emits("Shrink")
def shrink(s: Scope, x: Operand, *, bias: float = 0.0, lambd: float = 0.5) -> str:
    above = s.let(f"torch.where({x} > {code(lambd)}, {x} - {code(bias)}, 0)")
    return f"torch.where({x} < {code(-lambd)}, {x} + {code(bias)}, {above}).to({x}.dtype)"
