"""Arithmetic, comparisons and logic between tensors."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypedDict, Unpack

import numpy as np

from opregistry.errors import Error
from opregistry.formats.caffe2.dtypes import NUMBERS, dtype_of
from opregistry.formats.caffe2.framework import caffe2
from opregistry.formats.caffe2.lowerings import strings
from opregistry.formats.caffe2.lowerings.common import (
    in_groups,
    int64,
    per_row,
    require_same_shape,
    scalar,
)
from opregistry.graph import Builder, DType, Value, training
from opregistry.io import limits
from opregistry.recipes import integers

_LEGACY_BROADCAST = "NumPy's rules, but with broadcast=1, B is laid along A's axes from `axis` on."


class Placement(TypedDict, total=False):
    axis: int
    axis_str: str
    order: str


def laid_along(g: Builder, a: Value, b: Value, placement: Mapping[str, Any]) -> Value:
    """B, shaped so that NumPy's rules lay it along A's axes as the legacy broadcast did."""
    if all(size == 1 for size in b.shape):
        return b if b.rank <= a.rank else scalar(g, b)
    axis = placement.get("axis", -1)
    if axis == -1 and (letter := placement.get("axis_str")):
        axis = placement.get("order", "NCHW").find(letter)
        if axis < 0 or len(letter) != 1:
            raise Error(f"axis_str {letter!r} names no axis of the order")
    if axis == -1:
        axis = a.rank - b.rank
    if b.rank > a.rank or axis < 0:
        if not isinstance(g.count(b), int):
            return scalar(g, b)
        raise Error(f"{b} cannot be broadcast onto {a}")
    limits.check_count(axis, limits.MOST_AXES, "axes")
    extra = a.rank - axis - b.rank
    return g.unsqueeze(g.squeeze(b, range(b.rank + extra, b.rank)), range(b.rank, b.rank + extra))


def _declare_binary(name: str, onnx: str, torch: str, combine: Callable[..., Value] | None = None) -> None:
    def binary(
        g: Builder, A: Value, B: Value, *, broadcast: bool = False, **placement: Unpack[Placement]
    ) -> Value:
        b = laid_along(g, A, B, placement) if broadcast else B
        if combine is not None:
            return combine(g, A, b)
        if A.dtype == DType.BOOL and onnx.startswith(("Less", "Greater")):
            return g.op(onnx, g.cast(A, DType.INT32), g.cast(b, DType.INT32))
        return g.op(onnx, A, b)

    binary.__doc__ = _LEGACY_BROADCAST + " Integers are truncated." * (name == "Div")
    caffe2.op(name, onnx=onnx, torch=torch)(binary)


def _bitwise(op_type: str, g: Builder, a: Value, b: Value) -> Value:
    """The opset has no bitwise operators, so the sign and the other bits are taken apart."""
    if a.dtype == DType.BOOL:
        return g.op(op_type, a, b)
    lowest = int(np.iinfo(a.dtype.numpy()).min)
    powers = g.const(2 ** np.arange(a.dtype.bitwidth - 1), a.dtype)

    def bits(x: Value) -> Value:
        return g.unsqueeze(x - g.cast(x < 0, x.dtype) * lowest, [-1]) / powers % 2 > 0

    shares = g.cast(g.op(op_type, bits(a), bits(b)), a.dtype) * powers
    return g.Gather(g.CumSum(shares, -1), -1, axis=-1) + g.cast(g.op(op_type, a < 0, b < 0), a.dtype) * lowest


for _name in ("Add", "Sub", "Mul"):
    _declare_binary(_name, _name, f"torch.{_name.lower()}")
_declare_binary("Div", "Div", "torch.div", integers.divide)
for _name, _onnx in {"EQ": "Equal", "LT": "Less", "LE": "LessOrEqual", "GT": "Greater"}.items():
    _declare_binary(_name, _onnx, f"torch.{_name.lower()}")
_declare_binary("GE", "GreaterOrEqual", "torch.ge")
_declare_binary("NE", "Equal, Not", "torch.ne", lambda g, a, b: ~g.Equal(a, b))
for _name in ("And", "Or", "Xor"):
    _declare_binary(_name, _name, f"torch.logical_{_name.lower()}")
    _declare_binary(
        f"Bitwise{_name}",
        f"Bitwise{_name}",
        f"torch.bitwise_{_name.lower()}",
        functools.partial(_bitwise, _name),
    )


@caffe2.op("Pow", onnx="Pow", torch="torch.pow")
def pow_(
    g: Builder,
    X: Value,
    Y: Value | None,
    *,
    exponent: float | None = None,
    broadcast: bool = False,
    **placement: Unpack[Placement],
) -> Value:
    """The exponent is an argument or a second input."""
    if Y is not None:
        return X ** (laid_along(g, X, Y, placement) if broadcast else Y)
    if exponent is None:
        raise Error("it needs the argument exponent or a second input")
    return X**exponent


@caffe2.op("Mod", onnx="Mod", torch="torch.fmod, torch.remainder")
def mod(g: Builder, X: Value, *, divisor: int, sign_follow_divisor: bool = False) -> Value:
    """For integers. The result has the sign of X by default."""
    if divisor == 0:
        raise Error("divisor must not be 0")
    return integers.remainder(g, X, g.const(divisor, X.dtype), sign_follow_divisor)


@caffe2.op("SumReduceLike", onnx="ReduceSum", torch="torch.Tensor.sum_to_size")
def sum_reduce_like(g: Builder, A: Value, B: Value, **placement: Unpack[Placement]) -> Value:
    """Undoes a legacy broadcast: sums A down to the shape of B."""
    placed = g.static_shape(laid_along(g, A, g.full(g.static_shape(B), 0, B.dtype), placement))
    sizes = (1,) * (A.rank - len(placed)) + placed
    return g.reshape(g.sum(A, [axis for axis, size in enumerate(sizes) if size == 1]), g.static_shape(B))


def _alike(values: Sequence[Value]) -> Sequence[Value]:
    if not values:
        raise Error("it needs at least one input")
    require_same_shape(*values)
    return values


@caffe2.op("Sum", "SumInt", onnx="Sum", torch="torch.add")
def sum_(g: Builder, *data: Value) -> Value:
    """The inputs must have one shape."""
    return functools.reduce(operator.add, _alike(data))


@caffe2.op("SumRelu", onnx="Sum, Relu", torch="torch.add, torch.relu")
def sum_relu(g: Builder, *data: Value) -> Value:
    return g.Relu(sum_(g, *data))


@caffe2.op("Mean", onnx="Mean", torch="torch.mean")
def mean(g: Builder, *data: Value) -> Value:
    return sum_(g, *data) / len(data)


def _declare_extreme(name: str, torch: str) -> None:
    @caffe2.op(name, onnx=name, torch=torch)
    def extreme(g: Builder, *data: Value) -> Value:
        """Every input that ties gets the whole gradient."""

        def backward(*values: Value) -> list[Value]:
            *inputs, y, dy = values
            return [g.Where(g.Equal(x, y), dy, 0) for x in inputs]

        if len(_alike(data)) == 1:
            return data[0]
        if not data[0].is_float:
            return g.op(name, *data)
        return training.custom_gradient(g, data, lambda *inputs: [g.op(name, *inputs)], backward)[0]


_declare_extreme("Max", "torch.maximum")
_declare_extreme("Min", "torch.minimum")


@caffe2.op("WeightedSum", onnx="Mul, Add", torch="torch.add")
def weighted_sum(g: Builder, *data_and_weights: Value, grad_on_w: bool = False) -> Value:
    """Each tensor is followed by its weight. The weights get a gradient only with grad_on_w."""
    return sum_(
        g,
        *(
            x * g.cast(scalar(g, weight if grad_on_w else training.stop_gradient(g, weight)), x.dtype)
            for x, weight in in_groups(data_and_weights, 2)
        ),
    )


def select(g: Builder, condition: Value, a: Value, b: Value) -> Value:
    """Where, which onnxruntime lacks for bool."""
    return (condition & a) | (~condition & b) if a.dtype == DType.BOOL else g.Where(condition, a, b)


@caffe2.op("Where", onnx="Where", torch="torch.where")
def where(g: Builder, C: Value, X: Value, Y: Value, *, broadcast_on_rows: bool = False) -> Value:
    require_same_shape(X, Y, *([] if broadcast_on_rows else [C]))
    return select(g, per_row(g, C, X) if broadcast_on_rows else C, X, Y)


@caffe2.op("Conditional", onnx="Where", torch="torch.where")
def conditional(g: Builder, condition: Value, DataT: Value, DataF: Value) -> Value:
    """It chooses whole rows."""
    return where(g, condition, DataT, DataF, broadcast_on_rows=True)


@caffe2.op("IsMemberOf", onnx="Equal, ReduceMax", torch="torch.isin")
def is_member_of(g: Builder, X: Value, *, value: tuple[int | str, ...] = (), dtype: int = 0) -> Value:
    if X.dtype == DType.STRING:
        return strings.place_among(g, X, [str(each) for each in value]) > 0
    if not value:
        return g.full_like(X, False, DType.BOOL)
    return g.sum(int64(g, g.Equal(g.unsqueeze(int64(g, X), [-1]), list(value))), [-1]) > 0


@caffe2.op("Cast", onnx="Cast", torch="torch.Tensor.to", ignore=["from_type"])
def cast(g: Builder, input: Value, *, to: int | str = 1) -> Value:
    """`to` is a name, or one of Caffe2's type numbers, which are not ONNX's. Only integers become text."""
    if to in (NUMBERS["STRING"], "string", "STRING") and input.dtype in (
        DType.INT32,
        DType.INT64,
        DType.BOOL,
    ):
        return g.cast(g.cast(input, DType.INT64), DType.STRING)
    return g.cast(input, DType.from_numpy(dtype_of(to)))


@caffe2.op("FloatToHalf", onnx="Cast", torch="torch.Tensor.half")
def float_to_half(g: Builder, X: Value, *, clip: bool = False) -> Value:
    return g.cast(g.Clip(X, -65504.0, 65504.0) if clip else X, DType.FLOAT16)


@caffe2.op("HalfToFloat", onnx="Cast", torch="torch.Tensor.float")
def half_to_float(g: Builder, X: Value) -> Value:
    return g.cast(X, DType.FLOAT)
