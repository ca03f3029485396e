"""Elementwise functions of floats that ONNX has no operator for."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import ml_dtypes

from opregistry.graph import Builder, DType, Value, control_flow, training

# Stirling's series for log(gamma) and for its derivative, in powers of 1 / x**2.
_LOG_GAMMA_SERIES = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)
_DIGAMMA_SERIES = (1 / 12, -1 / 120, 1 / 252, -1 / 240, 1 / 132, -691 / 32760, 1 / 12)
# They reach double precision from here on.
_STIRLING_SHIFT = 10


def largest_finite(dtype: DType) -> float:
    return float(ml_dtypes.finfo(dtype.numpy()).max)  # type: ignore[no-untyped-call,unused-ignore]


def with_derivative(
    g: Builder, x: Value, function: Callable[[Value], Value], derivative: Callable[[Value, Value], Value]
) -> Value:
    """`function(x)`, differentiated as `derivative(x, y)` and not through its own nodes."""
    return training.custom_gradient(
        g, [x], lambda x: [function(x)], lambda x, y, dy: [dy * derivative(x, y)]
    )[0]


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """The constant term comes first."""
    total = x * coefficients[-1]
    for coefficient in reversed(coefficients[1:-1]):
        total = (total + coefficient) * x
    return total + coefficients[0]


def trunc(g: Builder, x: Value) -> Value:
    return g.Where(x < 0, g.Ceil(x), g.Floor(x))


def round_half_away(g: Builder, x: Value) -> Value:
    """C's round. Adding a half would carry the number just below one half up."""
    whole = trunc(g, x)
    return g.Where(g.Abs(x - whole) >= 0.5, whole + g.Sign(x), whole)


def is_infinite(g: Builder, x: Value) -> Value:
    return g.Equal(g.Abs(x), math.inf)


def log1p(g: Builder, x: Value) -> Value:
    def accurate(x: Value) -> Value:
        # The ratio undoes the rounding of the sum.
        rounded = x + 1
        return g.Where(g.Equal(rounded, 1) | g.Equal(x, math.inf), x, g.Log(rounded) * (x / (rounded - 1)))

    return with_derivative(g, x, accurate, lambda x, y: 1 / (x + 1))


def expm1(g: Builder, x: Value) -> Value:
    def accurate(x: Value) -> Value:
        series = x * polynomial(x, [1 / math.factorial(n) for n in range(1, 11)])
        return g.Where(g.Abs(x) < 0.125, series, g.Exp(x) - 1)

    return with_derivative(g, x, accurate, lambda x, y: y + 1)


def cbrt(g: Builder, x: Value) -> Value:
    return with_derivative(g, x, lambda x: g.Sign(x) * g.Abs(x) ** (1 / 3), lambda x, y: 1 / (y * y * 3))


def hypot(g: Builder, a: Value, b: Value) -> Value:
    # Scaled, so that the squares neither overflow nor vanish.
    larger = training.stop_gradient(g, g.Max(g.Abs(a), g.Abs(b)))
    scale = g.Where(g.Equal(larger, 0) | g.Equal(larger, math.inf), 1, larger)
    a, b = a / scale, b / scale
    return g.Sqrt(a * a + b * b) * scale


def has_sign_bit(x: Value) -> Value:
    """The reciprocal tells -0 from 0."""
    return (x < 0) | (1 / x < 0)


def atan2(g: Builder, y: Value, x: Value) -> Value:
    is_diagonal = is_infinite(g, y) & is_infinite(g, x)
    is_below, is_left = has_sign_bit(y), has_sign_bit(x)
    y, x = (g.Where(is_diagonal, g.Sign(each), each) for each in (y, x))
    steep = g.Abs(y) > g.Abs(x)
    divisor = g.Where(steep, y, x)
    angle = g.Atan(g.Where(steep, x, y) / g.Where(g.Equal(divisor, 0), 1, divisor))
    half_turn = g.Where(is_below, g.const(-math.pi, y.dtype), math.pi)
    return g.Where(steep, half_turn / 2 - angle, g.Where(is_left, angle + half_turn, angle))


def erfinv(g: Builder, x: Value) -> Value:
    def solve(x: Value) -> Value:
        # Winitzki's estimate, refined by Newton's method.
        size = g.cast(g.Abs(x), DType.DOUBLE)
        log = g.Log((1 - size) * (1 + size))
        middle = log / 2 + 2 / (math.pi * 0.147)
        y = g.Sqrt(g.Max(g.Sqrt(middle * middle - log / 0.147) - middle, 0))
        for _ in range(3):
            y = y + _erf_shortfall(g, y, size) * g.Exp(y * y) * (math.sqrt(math.pi) / 2)
        return g.Sign(x) * g.cast(g.Where(g.Equal(size, 1), math.inf, y), x.dtype)

    return with_derivative(g, x, solve, lambda x, y: g.Exp(y * y) * (math.sqrt(math.pi) / 2))


def _erf_shortfall(g: Builder, y: Value, target: Value) -> Value:
    """target - erf(y), in doubles, for which onnxruntime has no Erf. y is not negative."""
    # erf(y) = 2 / sqrt(pi) * y * exp(-y**2) * sum((2 * y**2)**n / (2n + 1)!!), which has no cancellation.
    terms = 120
    logs = [math.lgamma(2 * n + 2) - math.lgamma(n + 1) - n * math.log(2) for n in range(terms)]
    square = g.unsqueeze(y * y, [-1])
    powers = g.Log(g.Max(square * 2, 1e-300)) * g.const(range(terms), DType.DOUBLE)
    series = g.sum(g.Exp(powers - g.const(logs, DType.DOUBLE) - square), [-1])
    return target - y * series * (2 / math.sqrt(math.pi))


def lgamma(g: Builder, x: Value) -> Value:
    """The logarithm of the gamma function's absolute value."""
    return with_derivative(
        g, x, lambda x: g.cast(_log_gamma(g, g.cast(x, DType.DOUBLE)), x.dtype), lambda x, y: digamma(g, x)
    )


def gamma(g: Builder, x: Value) -> Value:
    def signed(x: Value) -> Value:
        wide = g.cast(x, DType.DOUBLE)
        size, floor = g.Exp(_log_gamma(g, wide)), g.Floor(wide)
        negative = (wide < 0) & ~g.Equal(g.Floor(floor / 2) * 2, floor)
        at_pole = (wide < 0) & g.Equal(floor, wide)
        return g.cast(g.Where(at_pole, math.nan, g.Where(negative, -size, size)), x.dtype)

    return with_derivative(g, x, signed, lambda x, y: y * digamma(g, x))


def digamma(g: Builder, x: Value) -> Value:
    wide = g.cast(x, DType.DOUBLE)
    reflected, steps, z = _shifted(g, wide)
    inverse_square = 1 / (z * z)
    series = inverse_square * polynomial(inverse_square, _DIGAMMA_SERIES)
    result = g.Log(z) - 0.5 / z - series - g.sum(1 / steps, [-1])
    turn = (wide - g.Floor(wide)) * math.pi
    cotangent = g.Sin(math.pi / 2 - turn) / g.Where(reflected, g.Sin(turn), 1)
    return g.cast(g.Where(reflected, result - cotangent * math.pi, result), x.dtype)


def polygamma(g: Builder, x: Value, order: int) -> Value:
    """The derivative of `digamma` of this order, from 1 on. Below -1000 it is NaN."""

    def of_order(x: Value, n: int) -> Value:
        # Hurwitz's zeta function: plain terms up to Stirling's range, and Euler and Maclaurin's for the rest.
        wide = g.cast(x, DType.DOUBLE)
        lowest = g.min(
            g.concat([g.reshape(g.Where(wide > -1000, wide, 0), [-1]), g.const([0], wide.dtype)], 0)
        )
        count = g.Ceil(-lowest) + (_STIRLING_SHIFT + n)
        steps = g.unsqueeze(wide, [-1]) + g.Range(g.const(0, wide.dtype), count, 1)
        z = wide + count
        series = [each * math.comb(2 * k + n - 1, n) for k, each in enumerate(_DIGAMMA_SERIES, 1)]
        tail = (1 / n + 0.5 / z + polynomial(1 / (z * z), [0, *series])) / z**n
        total = (g.sum(steps ** -(n + 1), [-1]) + tail) * float((-1) ** (n + 1) * math.factorial(n))
        return g.cast(g.Where(wide > -1000, total, math.nan), x.dtype)

    return with_derivative(g, x, lambda x: of_order(x, order), lambda x, y: of_order(x, order + 1))


def upper_gamma(g: Builder, a: Value, x: Value) -> Value:
    """The regularised upper incomplete gamma function. Only x has a gradient."""

    def density(a: Value, x: Value) -> Value:
        return g.Exp((a - 1) * g.Log(x) - x - _log_gamma(g, a))

    def forward(*operands: Value) -> list[Value]:
        a, x = (g.cast(each, DType.DOUBLE) for each in operands)
        a, x = g.Expand(a, g.Shape(x)), g.Expand(x, g.Shape(a))
        reach = g.max(g.concat([g.reshape(g.Where(a < 1e8, a, 0), [-1]), g.const([0], a.dtype)], 0))
        depth = g.cast(g.Sqrt(reach) * 10, DType.INT64) + 100

        # A series for the lower function and a continued fraction for the upper, each from its far end.
        def step(index: Value, series: Value, fraction: Value) -> list[Value]:
            k = g.cast(depth - index, a.dtype)
            results = 1 + series * x / (a + k), k * (a - k) / (x + 2 * k + 1 - a + fraction)
            return [g.reshape(each, g.Shape(a)) for each in results]

        series, fraction = control_flow.loop(g, step, [g.full_like(a, 1), g.full_like(a, 0)], count=depth)
        front = density(a, x) * x
        upper = g.Where(x < a + 1, 1 - front * series / a, front / (x + 1 - a + fraction))
        upper = g.Where(g.Equal(x, 0), 1, g.Where(g.Equal(x, math.inf), 0, upper))
        return [g.cast(g.Where(a < 1e8, upper, math.nan), operands[0].dtype)]

    def backward(a: Value, x: Value, y: Value, dy: Value) -> list[Value | None]:
        return [None, -dy * g.cast(density(g.cast(a, DType.DOUBLE), g.cast(x, DType.DOUBLE)), dy.dtype)]

    return training.custom_gradient(g, [a, g.Expand(x, g.Shape(a))], forward, backward)[0]


def _log_gamma(g: Builder, x: Value) -> Value:
    reflected, steps, z = _shifted(g, x)
    series = polynomial(1 / (z * z), _LOG_GAMMA_SERIES) / z
    result = (z - 0.5) * g.Log(z) - z + math.log(2 * math.pi) / 2 + series - g.sum(g.Log(steps), [-1])
    mirrored = g.Log(math.pi / g.Sin((x - g.Floor(x)) * math.pi)) - result
    return g.Where(g.Equal(x, 1) | g.Equal(x, 2), 0, g.Where(reflected, mirrored, result))


def _shifted(g: Builder, x: Value) -> tuple[Value, Value, Value]:
    """Where x is replaced by 1 - x, the steps from there up to Stirling's range, and where they end."""
    reflected = x <= 0
    positive = g.Where(reflected, 1 - x, x)
    steps = g.unsqueeze(positive, [-1]) + g.const(range(_STIRLING_SHIFT), x.dtype)
    return reflected, steps, positive + _STIRLING_SHIFT
