"""Operators on two tensors, or a tensor and a number, element by element."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from opregistry.errors import Error, UnsupportedError
from opregistry.formats.paddle import lod
from opregistry.formats.paddle.common import as_float, is_number, select, through_numbers
from opregistry.formats.paddle.framework import op
from opregistry.formats.paddle.operands import Scalar, Tolerance, exact_number
from opregistry.formats.paddle.releases import Behaviour
from opregistry.graph import Builder, DType, Value, training
from opregistry.io import limits
from opregistry.recipes import integers, special

Formula = Callable[[Builder, Value, Value, Behaviour], Value]


def _swaps_operands(name: str, behaviour: Behaviour) -> bool:
    """Whether it puts the operand of higher rank first, which its gradient does not."""
    if name == "elementwise_pow":
        return behaviour.pow_swaps_operands
    if name in ("less_than", "less_equal", "greater_than", "greater_equal"):
        return behaviour.comparison_swaps_operands
    return name in ("elementwise_mod", "elementwise_floordiv") and behaviour.mod_swaps_operands


def _aligned(g: Builder, x: Value, y: Value, axis: int, behaviour: Behaviour) -> tuple[Value, Value]:
    if x.dtype != y.dtype:
        wider = y.dtype if y.dtype.itemsize > x.dtype.itemsize and x.is_float == y.is_float else x.dtype
        dtype = (
            (y.dtype if y.is_float and not x.is_float else wider) if behaviour.promotes_dtypes else x.dtype
        )
        x, y = g.cast(x, dtype), g.cast(y, dtype)
    if axis == -1:
        return x, y
    large, small = (x, y) if x.rank >= y.rank else (y, x)
    start = axis if axis >= 0 else large.rank - small.rank + axis + 1
    excess = start + small.rank - large.rank
    if start < 0 or (excess > 0 and any(size != 1 for size in small.shape[-excess:])):
        raise Error(f"{small} does not line up with {large} from axis {axis}")
    if small.rank:
        small = (
            g.squeeze(small, limits.steps(-excess, 0))
            if excess > 0
            else g.unsqueeze(small, limits.steps(excess, 0))
        )
    return (large, small) if large is x else (small, large)


def _binary(pir: str, program_desc: str, onnx: str, torch: str, formula: Formula, quirk: str = "") -> None:
    def lowering(g: Builder, x: Value, y: Value, *, axis: int = -1, behaviour: Behaviour) -> Value:
        a, b = _aligned(g, x, y, axis, behaviour)
        result = formula(g, a, b, behaviour)
        if x.rank < y.rank and _swaps_operands(program_desc, behaviour):
            pair = [result, formula(g, b, a, behaviour)]
            [result] = (
                training.custom_gradient(g, pair, lambda _, y: [y], lambda *given: [given[-1], None])
                if result.is_float
                else pair[1:]
            )
        return lod.shared(x, result)

    lowering.__doc__ = (
        f"{quirk} With an axis other than -1, the operand of lower rank lines up from that axis."
    )
    op(pir, program_desc, onnx=onnx, torch=f"torch.{torch}")(lowering)


def _node(op_type: str, on_booleans: str = "") -> Formula:
    def formula(g: Builder, x: Value, y: Value, behaviour: Behaviour) -> Value:
        if x.dtype != DType.BOOL:
            return g.op(op_type, x, y)
        return (
            g.op(on_booleans, x, y)
            if on_booleans
            else g.op(op_type, *(g.cast(v, DType.INT32) for v in (x, y)))
        )

    return formula


def _true_divide(g: Builder, x: Value, y: Value, behaviour: Behaviour) -> Value:
    return as_float(g, x) / as_float(g, y)


def _divide(g: Builder, x: Value, y: Value, behaviour: Behaviour) -> Value:
    return integers.divide(g, x, y)


def _remainder(g: Builder, x: Value, y: Value, behaviour: Behaviour) -> Value:
    if not x.is_float:
        return integers.remainder(g, x, y, behaviour.integer_mod_has_sign_of_divisor)
    rest = g.Mod(x, y, fmod=1)
    return g.Where(g.Sign(rest) * g.Sign(y) < 0, rest + y, rest)


def _floor_divide(g: Builder, x: Value, y: Value, behaviour: Behaviour) -> Value:
    if x.is_float:
        return training.stop_gradient(g, g.Round((x - _remainder(g, x, y, behaviour)) / y))
    truncated = integers.divide(g, x, y)
    if not behaviour.floor_division_rounds_down or not x.dtype.is_signed():
        return truncated
    rest = x - truncated * y
    return truncated - g.cast(g.Sign(rest) * g.Sign(y) < 0, x.dtype)


def _extremum(op_type: str) -> Formula:
    def formula(g: Builder, x: Value, y: Value, behaviour: Behaviour) -> Value:
        if behaviour.ties_share_gradient:
            return g.op(op_type, x, y)
        return (training.maximum if op_type == "Max" else training.minimum)(g, x, y, "second")

    return formula


def _ignoring_nan(comparison: str) -> Formula:
    def formula(g: Builder, x: Value, y: Value, behaviour: Behaviour) -> Value:
        first = g.op(comparison, x, y)
        return g.Where(first | g.IsNaN(y) if y.is_float else first, x, y)

    return formula


def _logical(op_type: str) -> Formula:
    return lambda g, x, y, behaviour: g.op(op_type, g.cast(x, DType.BOOL), g.cast(y, DType.BOOL))


def _bitwise(op_type: str) -> Formula:
    def formula(g: Builder, x: Value, y: Value, behaviour: Behaviour) -> Value:
        if x.dtype == DType.BOOL:
            return g.op(op_type, x, y)
        # Opset 17 has no bitwise operators. The top bit goes apart, as a sign bit counts negatively.
        width = x.dtype.bitwidth
        weights = g.const(1 << np.arange(width - 1, dtype=np.int64))

        def bits(value: Value) -> tuple[Value, Value]:
            wide = g.unsqueeze(g.cast(value, DType.INT64), [-1])
            low = g.Equal((wide - wide % weights) / weights % 2, 1)
            return low, (wide < 0) if x.dtype.is_signed() else (wide >= 1 << (width - 1))

        low, top = (g.cast(g.op(op_type, a, b), DType.INT64) for a, b in zip(bits(x), bits(y), strict=True))
        top_weight = -(1 << (width - 1)) if x.dtype.is_signed() else 1 << (width - 1)
        return g.cast(g.squeeze(low @ g.unsqueeze(weights, [1]) + top * top_weight, [-1]), x.dtype)

    return formula


def _sign_bit(g: Builder, x: Value) -> Value:
    return (x < 0) | (1 / x < 0) if x.is_float else x < 0


def _copysign(g: Builder, x: Value, y: Value, behaviour: Behaviour) -> Value:
    return g.Abs(x) * (1 - 2 * g.cast(_sign_bit(g, y), x.dtype))


def _heaviside(g: Builder, x: Value, y: Value, behaviour: Behaviour) -> Value:
    return g.Where(g.Equal(x, 0), y, g.cast(x > 0, x.dtype))


_binary("add", "elementwise_add, grad_add", "Add", "add", _node("Add", "Or"))
_binary("subtract", "elementwise_sub, minus", "Sub", "sub", _node("Sub"))
_binary("multiply", "elementwise_mul", "Mul", "mul", _node("Mul", "And"))
_binary("divide", "", "Div", "div", _true_divide, "Integers give float32.")
_binary("", "elementwise_div", "Div", "div", _divide, "Integers truncate.")
_binary("elementwise_pow", "elementwise_pow", "Pow", "pow", _node("Pow"))
_binary(
    "remainder",
    "elementwise_mod",
    "Mod",
    "remainder",
    _remainder,
    "The result has the divisor's sign, but for Paddle 1.8's integers.",
)
_binary(
    "floor_divide",
    "elementwise_floordiv",
    "Mod, Sub, Div",
    "floor_divide",
    _floor_divide,
    "It truncates in graphs written before Paddle 2.5, and rounds down in later ones.",
)
_binary(
    "trunc_divide",
    "trunc_divide",
    "Div, Floor, Ceil",
    "div",
    lambda g, x, y, behaviour: special.trunc(g, x / y) if x.is_float else integers.divide(g, x, y),
)
_TIES = "Where they are equal, y gets the whole gradient, and since Paddle 3.1 half."
_binary("maximum", "elementwise_max", "Max", "maximum", _extremum("Max"), _TIES)
_binary("minimum", "elementwise_min", "Min", "minimum", _extremum("Min"), _TIES)
_binary("fmax", "elementwise_fmax", "Where", "fmax", _ignoring_nan("GreaterOrEqual"))
_binary("fmin", "elementwise_fmin", "Where", "fmin", _ignoring_nan("LessOrEqual"))
_binary("heaviside", "elementwise_heaviside", "Where", "heaviside", _heaviside)
_binary("copysign", "copysign", "Abs, Mul", "copysign", _copysign)
for _name, _op_type, _torch in (
    ("less_than", "Less", "lt"),
    ("less_equal", "LessOrEqual", "le"),
    ("greater_than", "Greater", "gt"),
    ("greater_equal", "GreaterOrEqual", "ge"),
):
    _binary(_name, _name, _op_type, _torch, _node(_op_type))
for _word in ("and", "or", "xor"):
    for _name, _make in ((f"logical_{_word}", _logical), (f"bitwise_{_word}", _bitwise)):
        _binary(_name, _name, _word.capitalize(), _name, _make(_word.capitalize()))


def _equal(g: Builder, x: Value, y: Value, behaviour: Behaviour) -> Value:
    same = g.Equal(x, y)
    return same | (g.Abs(x - y) < 1e-8) if x.is_float else same


_CLOSE = "Floats count as equal when they differ by less than 1e-8."
_binary("equal", "equal", "Equal", "eq", _equal, _CLOSE)
_binary(
    "not_equal",
    "not_equal",
    "Equal, Not",
    "ne",
    lambda g, x, y, behaviour: ~_equal(g, x, y, behaviour),
    _CLOSE,
)


@op("", "equal_reduce", onnx="Equal, ReduceSum", torch="torch.eq, torch.all")
def equal_reduce(g: Builder, x: Value, y: Value, *, axis: int = -1, behaviour: Behaviour) -> Value:
    """It broadcasts, where its successor equal_all gives false."""
    return _none(g, ~_equal(g, *_aligned(g, x, y, axis, behaviour), behaviour))


@op("equal_all", "equal_all", onnx="Equal, ReduceMin", torch="torch.equal", ignore=["axis"])
def equal_all(g: Builder, x: Value, y: Value, *, behaviour: Behaviour) -> Value:
    if x.rank != y.rank:
        return g.const(False)
    # Tensors of different shapes are cut to one length, so that the comparison still runs.
    first, second = (g.reshape(each, [g.count(each)]) for each in (x, y))
    if x.dims != y.dims:
        first, second = g.slice(first, 0, 0, g.count(y)), g.slice(second, 0, 0, g.count(x))
    return _none(g, ~_equal(g, first, second, behaviour)) & _none(g, ~g.Equal(g.Shape(x), g.Shape(y)))


def _none(g: Builder, flags: Value) -> Value:
    return g.Equal(g.sum(g.cast(flags, DType.INT64)), 0)


def _tolerance(g: Builder, given: Tolerance, x: Value) -> Value:
    return g.cast(exact_number(0, given) if isinstance(given, str) else given, x.dtype)


@op("isclose", "isclose Other=y", onnx="Abs, LessOrEqual", torch="torch.isclose")
def isclose(
    g: Builder,
    x: Value,
    y: Value,
    *,
    rtol: Tolerance = 1e-5,
    atol: Tolerance = 1e-8,
    equal_nan: bool = False,
) -> Value:
    limit = _tolerance(g, atol, x) + _tolerance(g, rtol, x) * g.Abs(y)
    close = g.Equal(x, y) | (g.Abs(x - y) <= limit)
    return close | (g.IsNaN(x) & g.IsNaN(y)) if equal_nan else close


@op("allclose", "allclose Other=y", onnx="Abs, LessOrEqual, ReduceSum", torch="torch.allclose")
def allclose(
    g: Builder, x: Value, y: Value, *, rtol: Tolerance = 1e-5, atol: Tolerance = 1e-8, equal_nan: bool = False
) -> Value:
    return _none(g, ~isclose(g, x, y, rtol=rtol, atol=atol, equal_nan=equal_nan))


@op("atan2", "atan2 X2=y", onnx="Atan, Where", torch="torch.atan2")
def atan2(g: Builder, x: Value, y: Value) -> Value:
    x, y = (each if each.is_float else g.cast(each, DType.DOUBLE) for each in (x, y))
    return special.atan2(g, x, y)


@op("bitwise_left_shift", "bitwise_left_shift", onnx="Mul", torch="torch.bitwise_left_shift")
def left_shift(g: Builder, x: Value, y: Value, *, is_arithmetic: bool = True) -> Value:
    """A shift that is negative, or as wide as the type, gives 0."""
    factor, in_range = _power_of_two(g, y)
    return g.cast(g.cast(x, DType.INT64) * factor * g.cast(in_range, DType.INT64), x.dtype)


@op("bitwise_right_shift", "bitwise_right_shift", onnx="Mod, Div", torch="torch.bitwise_right_shift")
def right_shift(g: Builder, x: Value, y: Value, *, is_arithmetic: bool = True) -> Value:
    wide = g.cast(x, DType.INT64)
    if not is_arithmetic:
        if x.dtype == DType.INT64:
            raise UnsupportedError("is_arithmetic=False is not supported for int64")
        wide = wide % (1 << x.dtype.bitwidth)
    factor, in_range = _power_of_two(g, y)
    shifted = g.Where(
        in_range & (factor > 0), (wide - wide % factor) / factor, -g.cast(wide < 0, DType.INT64)
    )
    return g.cast(shifted, x.dtype)


def _power_of_two(g: Builder, exponent: Value) -> tuple[Value, Value]:
    wide = g.cast(exponent, DType.INT64)
    powers = g.const(1 << np.arange(64, dtype=np.int64))
    return g.Gather(powers, g.Clip(wide, 0, 63)), (wide >= 0) & (wide < exponent.dtype.bitwidth)


@op("scale", "scale", onnx="Mul, Add", torch="x * scale + bias")
def scale(
    g: Builder, x: Value, *, scale: Scalar = 1.0, bias: Scalar = 0.0, bias_after_scale: bool = True
) -> Value:
    """Without bias_after_scale it is (x + bias) * scale. For integers, both numbers are truncated first."""

    def scaled(x: Value) -> Value:
        return x if is_number(scale, 1) else x * g.cast(scale, x.dtype)

    def shifted(x: Value) -> Value:
        return x if is_number(bias, 0) else x + g.cast(bias, x.dtype)

    if is_number(scale, 1) and is_number(bias, 0):
        return x
    return through_numbers(g, x, lambda x: shifted(scaled(x)) if bias_after_scale else scaled(shifted(x)))


@op("increment", "increment step=value", onnx="Add", torch="x + value")
def increment(g: Builder, x: Value, *, value: float = 1.0) -> Value:
    return x + g.const(value, x.dtype)


@op("pow", "pow factor=y FactorTensor=y", onnx="Pow", torch="torch.pow")
def power(g: Builder, x: Value, *, y: Scalar = 1.0) -> Value:
    """For integers, the exponent is truncated."""
    return x ** g.cast(y, x.dtype)


@op("clip", "clip", onnx="Clip", torch="torch.clamp")
def clip(g: Builder, x: Value, *, min: Scalar, max: Scalar, behaviour: Behaviour) -> Value:
    """Before Paddle 3.1, an element that lies on a bound gets no gradient."""
    if not isinstance(min, Value) and not isinstance(max, Value) and min > max:
        raise Error(f"min {min} is greater than max {max}")
    low, high = (_bound(g, each, x.dtype) for each in (min, max))
    clipped = g.Clip(x, low, high)
    if behaviour.clip_bounds_get_gradient or not (g.differentiable and x.is_float):
        return clipped
    return g.Where((x > low) & (x < high), x, training.stop_gradient(g, clipped))


def _bound(g: Builder, bound: Scalar, dtype: DType) -> Value:
    if isinstance(bound, Value) or dtype.is_floating_point():
        return g.cast(bound, dtype)
    limits = np.iinfo(dtype.numpy())
    return g.const(int(min(max(bound, limits.min), limits.max)), dtype)


@op("add_n", "sum", onnx="Sum", torch="sum(tensors)")
def add_n(g: Builder, inputs: list[Value]) -> Value:
    """ProgramDesc's `sum` adds a list of tensors, and skips those that are empty. PIR's `sum` reduces."""
    if not inputs:
        raise Error("it needs an input")
    first, *others = [each for each in inputs if 0 not in each.shape] or inputs
    total = g.Sum(first, *others) if len(others) > 1 and first.is_float else sum(others, first)
    return lod.shared(first, total)


@op("where", "where", onnx="Where", torch="torch.where")
def where(g: Builder, condition: Value, x: Value, y: Value) -> Value:
    return select(g, g.cast(condition, DType.BOOL), x, y)


@op("masked_fill", "masked_fill", onnx="Where", torch="torch.masked_fill")
def masked_fill(g: Builder, x: Value, mask: Value, value: Value) -> Value:
    return select(g, g.cast(mask, DType.BOOL), g.cast(value, x.dtype), x)


@op("lerp", "lerp", onnx="Sub, Mul, Add", torch="torch.lerp")
def lerp(g: Builder, x: Value, y: Value, weight: Value) -> Value:
    return x + weight * (y - x)


@op("trunc", "trunc", onnx="Floor, Ceil, Where", torch="torch.trunc")
def trunc(g: Builder, x: Value) -> Value:
    return special.trunc(g, x) if x.is_float else x


@op("logit", "logit", onnx="Clip, Log", torch="torch.logit")
def logit(g: Builder, x: Value, *, eps: float = 1e-6) -> Value:
    x = as_float(g, x)
    inside = g.Clip(x, eps, 1 - eps) if eps else x
    return g.Log(inside / (1 - inside))
