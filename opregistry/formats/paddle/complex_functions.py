"""Elementary functions of a complex number, which is given as its real and its imaginary part."""

from __future__ import annotations

from collections.abc import Callable

from opregistry.graph import Builder, Value
from opregistry.recipes import special

Parts = tuple[Value, Value]


def product(z: Parts, w: Parts) -> Parts:
    (a, b), (c, d) = z, w
    return a * c - b * d, a * d + b * c


def quotient(g: Builder, dividend: Parts, divisor: Parts) -> Parts:
    """It divides by the magnitude twice, since its square may be out of range."""
    size = special.hypot(g, *divisor)
    real, imaginary = product(dividend, (divisor[0] / size, -divisor[1] / size))
    return real / size, imaginary / size


def power(g: Builder, base: Parts, exponent: Parts) -> Parts:
    is_zero, is_plain_one = (g.Equal(a, 0) & g.Equal(b, 0) for a, b in (base, exponent))
    real, imaginary = _exp(g, *product(exponent, _log(g, g.Where(is_zero, 1, base[0]), base[1])))
    # A power of 0 is 0, 1 or infinite.
    of_zero = g.Where(is_plain_one, 1, g.Pow(g.const(0, real.dtype), exponent[0]))
    return g.Where(is_zero, of_zero, real), imaginary


def _exp(g: Builder, a: Value, b: Value) -> Parts:
    return g.Exp(a) * g.Cos(b), g.Exp(a) * g.Sin(b)


def _expm1(g: Builder, a: Value, b: Value) -> Parts:
    sine = g.Sin(b / 2)
    return special.expm1(g, a) * g.Cos(b) - 2 * sine * sine, g.Exp(a) * g.Sin(b)


def _log(g: Builder, a: Value, b: Value) -> Parts:
    return g.Log(special.hypot(g, a, b)), special.atan2(g, b, a)


def _sqrt(g: Builder, a: Value, b: Value) -> Parts:
    larger = g.Sqrt(special.hypot(g, a, b) / 2 + g.Abs(a) / 2)
    smaller = g.Abs(b) / g.Where(larger > 0, larger * 2, 1)
    height = g.Where(a < 0, larger, smaller)
    return g.Where(a < 0, smaller, larger), g.Where(special.has_sign_bit(b), -height, height)


def _reciprocal(g: Builder, a: Value, b: Value) -> Parts:
    return quotient(g, (g.const(1, a.dtype), g.const(0, a.dtype)), (a, b))


def _tanh(g: Builder, a: Value, b: Value) -> Parts:
    """The formula for a sum, which does not overflow as sinh / cosh does."""
    slope, cosine, sine = g.Tanh(a), g.Cos(b), g.Sin(b)
    return quotient(g, (slope * cosine, sine), (cosine, slope * sine))


def _sigmoid(g: Builder, a: Value, b: Value) -> Parts:
    """Multiplied through by the sigmoid of the real part, so that nothing overflows."""
    up, down = (1 / (1 + g.Exp(each)) for each in (-a, a))
    return quotient(g, (up, g.const(0, a.dtype)), (up + down * g.Cos(b), -down * g.Sin(b)))


FUNCTIONS: dict[str, Callable[[Builder, Value, Value], Parts]] = {
    "exp": _exp,
    "expm1": _expm1,
    "log": _log,
    "sqrt": _sqrt,
    "square": lambda g, a, b: product((a, b), (a, b)),
    "reciprocal": _reciprocal,
    "sin": lambda g, a, b: (g.Sin(a) * g.Cosh(b), g.Cos(a) * g.Sinh(b)),
    "cos": lambda g, a, b: (g.Cos(a) * g.Cosh(b), -g.Sin(a) * g.Sinh(b)),
    "tan": lambda g, a, b: _tanh(g, b, a)[::-1],
    "sinh": lambda g, a, b: (g.Sinh(a) * g.Cos(b), g.Cosh(a) * g.Sin(b)),
    "cosh": lambda g, a, b: (g.Cosh(a) * g.Cos(b), g.Sinh(a) * g.Sin(b)),
    "tanh": _tanh,
    "sigmoid": _sigmoid,
    "silu": lambda g, a, b: product((a, b), _sigmoid(g, a, b)),
}
