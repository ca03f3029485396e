"""What Caffe2's lowerings share: layouts, flattening, and gradients with rules of their own."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

from opregistry.errors import Error
from opregistry.graph import Builder, DType, Size, Value, checks, training

Order = Literal["NCHW", "NHWC", "nchw", "nhwc"]


def channel_axis(order: Order) -> int:
    return 1 if order.upper() == "NCHW" else -1


def channels_first(g: Builder, x: Value, order: Order) -> Value:
    return g.move_axis(x, channel_axis(order), 1)


def in_order(g: Builder, x: Value, order: Order) -> Value:
    return g.move_axis(x, 1, channel_axis(order))


def vector(g: Builder, x: Value) -> Value:
    return x if x.rank == 1 else g.reshape(x, [g.count(x)])


def scalar(g: Builder, x: Value) -> Value:
    """A tensor of one element, as a 0-d one."""
    return g.reshape(x, [])


def per_row(g: Builder, values: Value, like: Value) -> Value:
    """A value for each row of `like`, shaped to broadcast on it."""
    return g.along(vector(g, values), 0, like.rank)


def per_channel(g: Builder, values: Value, like: Value, order: Order) -> Value:
    return g.along(vector(g, values), channel_axis(order), like.rank)


def as_rows(g: Builder, x: Value) -> Value:
    """A matrix with a row for each example. A 0-d tensor is one example."""
    return g.flatten(x, min(x.rank, 1))


def counting(g: Builder, count: Size) -> Value:
    return g.Range(g.const(0), count, 1)


def int32(g: Builder, x: Any) -> Value:
    return g.cast(x, DType.INT32)


def int64(g: Builder, x: Any) -> Value:
    return g.cast(x, DType.INT64)


def picked(g: Builder, data: Value, ids: Value, axis: int = 0) -> Value:
    """Gather, where a negative index is an error and does not count from the end."""
    return g.Gather(data, checks.in_range(g, ids, g.size(data, axis)), axis=axis)


def require_rank(x: Value, *ranks: int) -> None:
    if x.rank not in ranks:
        raise Error(f"it needs a tensor of rank {' or '.join(map(str, ranks))}, got {x}")


def require_same_shape(*values: Value) -> None:
    """Where Caffe2 did not broadcast, and ONNX would."""
    first = values[0]
    for other in values[1:]:
        if first.rank != other.rank or any(
            isinstance(a, int) and isinstance(b, int) and a != b
            for a, b in zip(first.shape, other.shape, strict=True)
        ):
            raise Error(f"{first} and {other} must have the same shape")


def in_groups(values: Sequence[Value], size: int) -> list[Sequence[Value]]:
    if not values or len(values) % size:
        raise Error(f"it takes its inputs in groups of {size}, got {len(values)}")
    return [values[start : start + size] for start in range(0, len(values), size)]


def keeps_kinks(g: Builder) -> bool:
    """Whether to match Caffe2's gradient at a kink, at the price of a layer that PyTorch has by name."""
    return g.differentiable and (g.output_count is None or g.target.losses)


def with_slope(g: Builder, x: Value, forward: Callable[[Value], Value], slope: Callable[..., Any]) -> Value:
    """`forward(x)`, whose derivative is `slope(x, y)`."""
    if not x.is_float:
        return forward(x)
    return training.custom_gradient(
        g, [x], lambda x: [forward(x)], lambda x, y, dy: [dy * g.cast(slope(x, y), dy.dtype)]
    )[0]


def extreme(g: Builder, op_type: str, x: Value, axes: Iterable[int], keepdims: bool = False) -> Value:
    """ReduceMax or ReduceMin. Every element that ties gets the whole gradient."""
    listed = [g.axis(x, axis) for axis in axes]
    if not g.differentiable:
        return g.reduce(op_type, x, listed, keepdims)
    kept = with_slope(g, x, lambda x: g.reduce(op_type, x, listed, keepdims=True), g.Equal)
    return kept if keepdims else g.squeeze(kept, listed)
