"""Pooling."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Unpack

from opregistry.errors import UnsupportedError
from opregistry.formats.caffe2.framework import caffe2
from opregistry.formats.caffe2.lowerings import windows
from opregistry.formats.caffe2.lowerings.common import Order, channels_first, in_order, keeps_kinks
from opregistry.formats.caffe2.lowerings.windows import DilatedWindow
from opregistry.graph import Builder, Value
from opregistry.recipes import pooling


def windows_on(
    g: Builder, x: Value, order: Order, window: Mapping[str, Any]
) -> tuple[Value, pooling.Windows | None]:
    """x with its channels first, and its windows, or None for global pooling."""
    x = channels_first(g, x, order)
    if window.get("global_pooling"):
        return x, None
    kernel = windows.kernel_of(window, x)
    if set(windows.per_axis(window, "dilation", len(kernel))) != {1}:
        raise UnsupportedError("pooling takes no dilation")
    strides = windows.per_axis(window, "stride", len(kernel))
    x, begins, ends = windows.placed(g, x, window, kernel, strides)
    is_caffe = window.get("legacy_pad") == windows.CAFFE_POOLING
    return x, pooling.Windows(kernel, strides, begins, ends, "caffe" if is_caffe else "floor")


def _ties(g: Builder, x: Value) -> pooling.Ties:
    """Ties after a Relu are nearly all zeros, which pass no gradient on, so a plain layer serves."""
    producer = x.inner.producer()
    after_relu = producer is not None and producer.op_type == "Relu"
    return "first" if after_relu and not keeps_kinks(g) else "all"


@caffe2.op("MaxPool", "MaxPool1D", "MaxPool2D", "MaxPool3D", onnx="MaxPool", torch="torch.nn.MaxPool2d")
def max_pool(g: Builder, X: Value, *, order: Order = "NCHW", **window: Unpack[DilatedWindow]) -> Value:
    """legacy_pad=3 rounds the size up, as Caffe did. Every tied maximum gets the whole gradient."""
    x, placed = windows_on(g, X, order, window)
    ties = _ties(g, X)
    y = pooling.global_max_pool(g, x, ties) if placed is None else pooling.max_pool(g, x, placed, ties)
    return in_order(g, y, order)


@caffe2.op(
    "AveragePool",
    "AveragePool1D",
    "AveragePool2D",
    "AveragePool3D",
    onnx="AveragePool",
    torch="torch.nn.AvgPool2d",
)
def average_pool(
    g: Builder,
    X: Value,
    *,
    count_include_pad: bool = False,
    order: Order = "NCHW",
    **window: Unpack[DilatedWindow],
) -> Value:
    """Padding is left out of the divisor by default. legacy_pad=3 rounds the size up, as Caffe did."""
    x, placed = windows_on(g, X, order, window)
    if placed is None:
        return in_order(g, g.GlobalAveragePool(x), order)
    return in_order(g, pooling.average_pool(g, x, placed, "kernel" if count_include_pad else "inside"), order)


@caffe2.op("LpPool", onnx="LpPool", torch="torch.nn.LPPool2d")
def lp_pool(
    g: Builder, X: Value, *, p: float = 2.0, order: Order = "NCHW", **window: Unpack[DilatedWindow]
) -> Value:
    """It takes absolute values, which torch does not."""
    if p == 0:
        raise UnsupportedError("p must not be 0")
    return in_order(g, pooling.lp_pool(g, *windows_on(g, X, order, window), p), order)


@caffe2.op("MaxPoolWithIndex", onnx="MaxPool", torch="torch.nn.MaxPool2d", outputs=["Y"])
def max_pool_with_index(
    g: Builder, X: Value, *, order: Order = "NCHW", **window: Unpack[DilatedWindow]
) -> Value:
    """The first maximum gets the gradient. The index, which only served that gradient, is not given."""
    x, placed = windows_on(g, X, order, window)
    return in_order(g, g.GlobalMaxPool(x) if placed is None else pooling.max_pool(g, x, placed), order)
