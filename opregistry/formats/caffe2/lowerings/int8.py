"""The Int8 family's operators that have no weights. Those that both engines had round as `engine` says."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Unpack, cast

import numpy as np

from opregistry.errors import Error
from opregistry.formats.caffe2.lowerings import dnnlowp, elementwise, images, pooling, qnnpack, shapes
from opregistry.formats.caffe2.lowerings.batch_grids import int8_op
from opregistry.formats.caffe2.lowerings.common import (
    Order,
    in_order,
    require_rank,
    require_same_shape,
)
from opregistry.formats.caffe2.lowerings.grids import (
    EitherEngine,
    Grid,
    Quantization,
    input_grid,
    kept_grid,
    layout,
    output_grid,
    require_codes,
    server_grid,
)
from opregistry.formats.caffe2.lowerings.windows import DilatedWindow
from opregistry.graph import Builder, DType, Ints, Size, Value
from opregistry.recipes.pooling import sum_pool
from opregistry.recipes.regions import Regions


class Windowed(EitherEngine, DilatedWindow, total=False):
    pass


class Placed(EitherEngine, elementwise.Placement, total=False):
    broadcast: bool


def _terms(inputs: Sequence[Value], q: Mapping[str, Any]) -> list[tuple[Value, Grid]]:
    return [(x, input_grid(q, index)) for index, x in enumerate(inputs)]


@int8_op("Quantize", "QuantizeLinear")
def server_quantize(g: Builder, X: Value, **q: Unpack[EitherEngine]) -> Value:
    result = server_grid(q)
    return dnnlowp.quantize(g, X, result.step, result.zero)


@int8_op("Int8Quantize", "QuantizeLinear")
def quantize(g: Builder, X: Value, **q: Unpack[EitherEngine]) -> Value:
    return server_quantize(g, X, **q) if q.get("engine") else g.QuantizeLinear(X, *output_grid(q).operands(g))


@int8_op("Dequantize", "DequantizeLinear")
@int8_op("Int8Dequantize", "DequantizeLinear")
@int8_op("Int8DequantizeRowWise", "DequantizeLinear")
def dequantize(g: Builder, qX: Value, **q: Unpack[EitherEngine]) -> Value:
    """One scale serves the whole tensor."""
    return g.DequantizeLinear(require_codes(qX), *input_grid(q).operands(g))


def _declare_with_relu(suffix: str, relu: bool) -> None:
    @int8_op(f"Int8MaxPool{suffix}", "MaxPool")
    def max_pool(g: Builder, X: Value, *, order: Order | None = None, **q: Unpack[Windowed]) -> Value:
        zero, x = kept_grid(q).zero, g.cast(require_codes(X), DType.FLOAT)
        y = pooling.max_pool(g, x, order=layout(order, q), **cast(DilatedWindow, q))
        return g.cast(g.Max(y, zero if relu else 0), DType.UINT8)

    @int8_op(f"Int8AveragePool{suffix}", "AveragePool")
    def average_pool(g: Builder, X: Value, *, order: Order | None = None, **q: Unpack[Windowed]) -> Value:
        """QNNPACK counts the padding in the divisor, unlike AveragePool and DNNLOWP."""
        own, order, is_server = input_grid(q), layout(order, q), bool(q.get("engine")) and not relu
        x, placed = pooling.windows_on(g, own.centred(g, X), order, q)
        count: Size
        if placed is None:
            axes = range(2, x.rank)
            sums, count = g.sum(g.cast(x, DType.DOUBLE), axes, keepdims=True), g.count(x, axes)
        else:
            sums, count = g.Round(sum_pool(g, x, placed)), math.prod(placed.kernel)
        if not is_server:
            return in_order(g, qnnpack.mean(g, sums, count, own, output_grid(q), relu), order)
        if placed is not None:
            count = g.Round(sum_pool(g, g.full([1, 1, *g.sizes(x)[2:]], 1, x.dtype), placed))
        result = server_grid(q)
        means = dnnlowp.fused(g, sums, own.step / result.step / g.cast(count, DType.FLOAT), result.zero)
        return in_order(g, dnnlowp.saturated(g, g.Round(means)), order)

    @int8_op(f"Int8Sum{suffix}", "Add")
    def sum_(g: Builder, *inputs: Value, **q: Unpack[EitherEngine]) -> Value:
        """QNNPACK takes two inputs."""
        if not inputs or (len(inputs) != 2 and not q.get("engine")):
            raise Error(f"it takes two inputs, got {len(inputs)}")
        require_same_shape(*inputs)
        if not q.get("engine"):
            return qnnpack.add(g, _terms(inputs, q), output_grid(q), relu)
        if len(inputs) == 2:
            return dnnlowp.add(g, _terms(inputs, q), server_grid(q, relu))
        return dnnlowp.add_widely(g, list(map(require_codes, inputs)), q, server_grid(q, relu))

    @int8_op(f"Int8Add{suffix}", "Add")
    def add(g: Builder, A: Value, B: Value, **q: Unpack[Placed]) -> Value:
        """Only DNNLOWP broadcasts, or takes floats."""
        spreads = q.get("broadcast") and math.prod(g.static_shape(B)) != g.count(A)
        if q.get("engine") and (spreads or A.is_float or B.is_float):
            terms = A, elementwise.laid_along(g, A, B, q) if spreads else B
            return dnnlowp.add_widely(g, terms, q, server_grid(q, relu))
        return sum_(g, A, B, **cast(EitherEngine, q))


_declare_with_relu("", relu=False)
_declare_with_relu("Relu", relu=True)


@int8_op("Int8Relu", "Clip")
def relu(g: Builder, X: Value, **q: Unpack[EitherEngine]) -> Value:
    return g.Clip(X, g.cast(kept_grid(q).zero, DType.UINT8))


@int8_op("Int8LeakyRelu", "Gather")
def leaky_relu(g: Builder, X: Value, *, alpha: float = 0.01, **q: Unpack[Quantization]) -> Value:
    own, result = input_grid(q), output_grid(q)

    def steps(codes: np.ndarray) -> np.ndarray:
        slopes = np.where(codes < 0, np.float32(alpha), np.float32(1))
        return np.asarray(codes * (own.step / result.step) * slopes)

    return qnnpack.looked_up(g, X, own, result.zero, steps)


@int8_op("Int8Sigmoid", "Gather")
def sigmoid(g: Builder, X: Value, **q: Unpack[EitherEngine]) -> Value:
    """DNNLOWP reads X as if on the grid (6 / 127, 128), and writes on (0.5 / 127, 0)."""
    if q.get("engine"):
        return dnnlowp.tanh(g, X, less=1)
    own = input_grid(q)
    qnnpack.require_probabilities(output_grid(q))
    return qnnpack.looked_up(
        g, X, own, 0, lambda codes: 256 / (1 + np.exp(-codes * own.step, dtype=np.float64).astype(np.float32))
    )


@int8_op("Int8Softmax", "Gather, ReduceSum, Div", ["axis"])
def softmax(g: Builder, X: Value, **q: Unpack[Quantization]) -> Value:
    """Over every axis but the first, whatever `axis` says."""
    qnnpack.require_probabilities(output_grid(q))
    return g.reshape(qnnpack.softmax(g, g.flatten(X), input_grid(q)), g.Shape(X))


@int8_op("Int8RoIAlign", "Loop, Gather")
def roi_align(
    g: Builder,
    X: Value,
    RoIs: Value,
    *,
    spatial_scale: float = 1.0,
    pooled_h: int = 1,
    pooled_w: int = 1,
    sampling_ratio: int = -1,
    aligned: bool = False,
    order: Literal["NHWC"] = "NHWC",
    **q: Unpack[Quantization],
) -> Value:
    """The interpolation weights are rounded to 8 bits, and a sample outside the map has the code 0."""
    require_rank(X, 4)
    require_rank(RoIs, 2)
    if min(pooled_h, pooled_w) < 1:
        raise Error("pooled_h and pooled_w must be positive")
    regions = Regions.indexed(g, X, RoIs, (pooled_h, pooled_w), spatial_scale)
    return qnnpack.roi_align(g, X, regions, sampling_ratio, aligned, input_grid(q), output_grid(q))


@int8_op("Int8ResizeNearest", "Resize")
def resize_nearest(
    g: Builder,
    X: Value,
    *,
    width_scale: float = 1.0,
    height_scale: float = 1.0,
    output_size: Ints = (),
    **q: Unpack[Quantization],
) -> Value:
    """output_size, as (height, width), overrides the scales, and is rounded down to a multiple of X's."""
    kept_grid(q)
    require_rank(X, 4)
    if output_size:
        sizes = g.static_size(X, 1), g.static_size(X, 2)
        if len(output_size) != 2 or not all(
            0 < old <= new for old, new in zip(sizes, output_size, strict=True)
        ):
            raise Error(f"output_size {output_size} must be at least the height and width of {X}")
        height_scale, width_scale = float(output_size[0] // sizes[0]), float(output_size[1] // sizes[1])
    x = g.cast(X, DType.FLOAT)
    y = images.resize_nearest(g, x, None, width_scale=width_scale, height_scale=height_scale, order="NHWC")
    return g.cast(y, DType.UINT8)


@int8_op("Int8Concat", "Concat", outputs=["concat_result", "split_info"])
def concat(
    g: Builder,
    *inputs: Value,
    axis: int | None = None,
    add_axis: bool = False,
    order: Literal["NCHW", "NHWC"] | None = None,
    **q: Unpack[EitherEngine],
) -> list[Value]:
    """With neither axis nor order, QNNPACK joins along axis 0. It ignores add_axis."""
    if not q.get("engine"):
        kept_grid(q, len(inputs) or 1)
        return shapes.concat(g, *inputs, axis=(order or "C").index("C") if axis is None else axis)
    result = server_grid(q)

    def moved(index: int, x: Value) -> Value:
        if x.is_float:
            return dnnlowp.quantize(g, x, result.step, result.zero)
        return dnnlowp.requantize(g, input_grid(q, index).centred(g, x), input_grid(q, index).step, result)

    return shapes.concat(
        g, *map(moved, range(len(inputs)), inputs), axis=axis, add_axis=add_axis, order=order or "NCHW"
    )


@int8_op("Int8ChannelShuffle", "Reshape, Transpose", ["kernel"])
def channel_shuffle(
    g: Builder, X: Value, *, group: int = 1, order: Order | None = None, **q: Unpack[EitherEngine]
) -> Value:
    kept_grid(q)
    return shapes.channel_shuffle(g, X, group=group, order=layout(order, q))


@int8_op("Int8Flatten", "Flatten")
def flatten(g: Builder, X: Value, *, axis: int = 1, **q: Unpack[Quantization]) -> Value:
    kept_grid(q)
    return shapes.flatten(g, X, axis=axis)


@int8_op("Int8Reshape", "Reshape", outputs=["reshaped", "old_shape"])
def reshape(
    g: Builder, data: Value, new_shape: Value | None, *, shape: Ints = (), **q: Unpack[Quantization]
) -> list[Value]:
    kept_grid(q)
    return shapes.reshape(g, data, new_shape, shape=shape)


@int8_op("Int8Transpose", "Transpose")
def transpose(g: Builder, X: Value, *, axes: Ints = (), **q: Unpack[Quantization]) -> Value:
    kept_grid(q)
    return shapes.transpose(g, X, axes=axes)


@int8_op("Int8Slice", "Slice")
def slice_(
    g: Builder,
    data: Value,
    starts_tensor: Value | None,
    ends_tensor: Value | None,
    *,
    starts: Ints = (),
    ends: Ints = (),
    dim: int | None = None,
    start_idx: int = 0,
    end_idx: int = -1,
    **q: Unpack[Quantization],
) -> Value:
    """The bounds are Slice's, or those of the one axis `dim`."""
    kept_grid(q)
    if dim is not None:
        starts, ends = (0,) * g.axis(data, dim) + (start_idx,), (-1,) * g.axis(data, dim) + (end_idx,)
    return shapes.slice_(g, data, starts_tensor, ends_tensor, starts=starts, ends=ends)
