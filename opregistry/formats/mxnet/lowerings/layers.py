"""Dense layers, embeddings, dropout, and the relatives of convolution."""

from __future__ import annotations

import math
from typing import Literal

import numpy as np

from opregistry.errors import Error, UnsupportedError
from opregistry.formats.mxnet.conventions import (
    Layout,
    as_indices,
    channels_first,
    in_layout,
    needed,
    per_axis,
    require_rank,
)
from opregistry.formats.mxnet.framework import mxnet
from opregistry.graph import Builder, DType, Ints, Size, Value, training
from opregistry.io import limits
from opregistry.recipes.convolution import Geometry, unfolded


def _bias(bias: Value | None, no_bias: bool) -> Value | None:
    return None if no_bias else needed(bias, "bias", "no_bias is not set")


def _check_size(value: Value, axis: int, size: int, attribute: str) -> None:
    if isinstance(value.shape[axis], int) and value.shape[axis] != size:
        raise Error(f"the weight is {value}, which does not fit {attribute}")


@mxnet.op("FullyConnected", onnx="Gemm", torch="torch.nn.Linear")
def fully_connected(
    g: Builder,
    data: Value,
    weight: Value,
    bias: Value | None,
    *,
    num_hidden: int,
    no_bias: bool = False,
    flatten: bool = True,
) -> Value:
    """The data is flattened to a matrix unless flatten is off."""
    require_rank(weight, 2)
    _check_size(weight, 0, num_hidden, f"num_hidden={num_hidden}")
    bias = _bias(bias, no_bias)
    if bias is not None and bias.rank == 2:
        bias = g.squeeze(bias, [1])
    if bias is not None:
        _check_size(bias, 0, num_hidden, f"num_hidden={num_hidden}")
    if flatten or data.rank == 2:
        return g.Gemm(g.flatten(data), weight, bias, transB=1)
    product = data @ g.transpose(weight, [1, 0])
    return product if bias is None else product + bias


@mxnet.op(
    "Embedding",
    "_contrib_SparseEmbedding",
    onnx="Clip, Gather",
    torch="torch.nn.Embedding",
    ignore=["deterministic", "dtype", "sparse_grad"],
)
def embedding(g: Builder, data: Value, weight: Value, *, input_dim: int, output_dim: int) -> Value:
    """Indices may be floats. They are truncated, and then clipped to the table."""
    require_rank(weight, 2)
    _check_size(weight, 0, input_dim, f"input_dim={input_dim}")
    _check_size(weight, 1, output_dim, f"output_dim={output_dim}")
    return g.Gather(weight, as_indices(g, data, input_dim, "clip"))


@mxnet.op("Dropout", onnx="Identity", torch="torch.nn.Dropout")
def dropout(
    g: Builder,
    data: Value,
    *,
    p: float = 0.5,
    mode: Literal["training", "always"] = "training",
    axes: Ints = (),
) -> Value:
    """The identity, except in training or with mode=always. One draw serves all positions along `axes`."""
    if not 0 <= p <= 1:
        raise Error(f"p must lie between 0 and 1, got {p}")
    if mode == "training" or p == 0:
        return training.dropout(g, data, p, axes)
    shared = {g.axis(data, axis) for axis in axes}
    sizes = [1 if axis in shared else size for axis, size in enumerate(g.sizes(data))]
    kept = g.RandomUniformLike(g.full(sizes, 0, DType.FLOAT)) >= p
    return data * g.cast(kept, data.dtype) / (1 - p)


@mxnet.op("Convolution_v1", onnx="Conv", torch="torch.nn.functional.conv2d")
def convolution_v1(
    g: Builder,
    data: Value,
    weight: Value,
    bias: Value | None,
    *,
    kernel: Ints,
    num_filter: int,
    stride: Ints = (),
    dilate: Ints = (),
    pad: Ints = (),
    num_group: int = 1,
    no_bias: bool = False,
    layout: Layout = None,
) -> Value:
    """The same as Convolution."""
    window = {"kernel": kernel, "stride": stride, "dilate": dilate, "pad": pad, "layout": layout}
    filters = {"num_filter": num_filter, "num_group": num_group, "no_bias": no_bias}
    result: Value = g.apply("mxnet::Convolution", data, weight, bias, **window, **filters)
    return result


def _geometry(kernel: Ints, stride: Ints, dilate: Ints, pad: Ints, groups: int = 1) -> Geometry:
    rank = len(kernel)
    strides, dilations = per_axis("stride", stride, rank, 1), per_axis("dilate", dilate, rank, 1)
    pads = per_axis("pad", pad, rank, 0)
    if not kernel or min(*kernel, *strides, *dilations, groups) < 1 or min(pads) < 0:
        raise Error("kernel, stride, dilate and num_group must be positive, and pad not negative")
    return Geometry(kernel, strides, dilations, pads, groups)


@mxnet.op("Deconvolution", onnx="ConvTranspose", torch="torch.nn.ConvTranspose2d")
def deconvolution(
    g: Builder,
    data: Value,
    weight: Value,
    bias: Value | None,
    *,
    kernel: Ints,
    num_filter: int,
    stride: Ints = (),
    dilate: Ints = (),
    pad: Ints = (),
    adj: Ints = (),
    target_shape: Ints = (),
    num_group: int = 1,
    no_bias: bool = True,
    layout: Layout = None,
) -> Value:
    """no_bias is on by default. adj is the output padding, and target_shape overrides it and pad."""
    geometry = _geometry(kernel, stride, dilate, pad, num_group)
    rank = len(kernel)
    x, filters = channels_first(g, data, layout), channels_first(g, weight, layout)
    require_rank(x, rank + 2)
    require_rank(filters, rank + 2)
    for axis, size in enumerate((num_filter // num_group, *kernel), 1):
        _check_size(filters, axis, size, f"{num_filter} filters of {kernel} in {num_group} groups")
    if any(min(each) > 1 for each in zip(kernel, geometry.strides, geometry.dilations, strict=True)):
        raise UnsupportedError("stride and dilate together gave different results on MXNet's CPU and GPU")
    operands = (x, filters, _bias(bias, no_bias))
    if not any(target_shape):
        extra = per_axis("adj", adj, rank, 0)
        if not all(0 <= each < step for each, step in zip(extra, geometry.strides, strict=True)):
            raise Error(f"adj {extra} must be smaller than the stride {geometry.strides}")
        output_padding = extra if any(extra) else None
        return in_layout(
            g, g.ConvTranspose(*operands, **geometry.attributes(), output_padding=output_padding), layout
        )
    full = g.ConvTranspose(*operands, **(geometry.attributes() | {"pads": None}))
    target = per_axis("target_shape", target_shape, rank, 0)
    starts = [(size - wanted + 1) // 2 for size, wanted in zip(g.sizes(full)[2:], target, strict=True)]
    stops = [start + wanted for start, wanted in zip(starts, target, strict=True)]
    cut = g.Slice(full, starts, stops, list(range(2, rank + 2)))
    # This fails where the target is too large, and tells the sizes where it is not.
    return in_layout(g, g.reshape(cut, [g.size(x, 0), num_filter, *target]), layout)


def _one_hot_filters(g: Builder, like: Value, kernel: Ints) -> Value:
    taps = math.prod(kernel)
    if taps > 4096:
        raise Error(f"the kernel {kernel} is too large")
    limits.check_filled(taps, taps)
    return g.const(np.eye(taps).reshape(taps, 1, *kernel), like.dtype)


@mxnet.op("im2col", onnx="Slice, Concat", torch="torch.nn.functional.unfold")
def im2col(
    g: Builder, data: Value, *, kernel: Ints, stride: Ints = (), dilate: Ints = (), pad: Ints = ()
) -> Value:
    geometry = _geometry(kernel, stride, dilate, pad)
    require_rank(data, len(kernel) + 2)
    taps = unfolded(g, data, geometry.attributes())
    return g.reshape(taps, [g.size(taps, 0), g.count(taps, [1, 2]), g.count(taps, range(3, taps.rank))])


@mxnet.op("col2im", onnx="ConvTranspose", torch="torch.nn.functional.fold")
def col2im(
    g: Builder,
    data: Value,
    *,
    output_size: Ints,
    kernel: Ints,
    stride: Ints = (),
    dilate: Ints = (),
    pad: Ints = (),
) -> Value:
    geometry = _geometry(kernel, stride, dilate, pad)
    require_rank(data, 3)
    sizes = per_axis("output_size", output_size, len(kernel), 0)
    spans = [
        size + 2 * padding - dilation * (width - 1) - 1
        for size, padding, dilation, width in zip(
            sizes, geometry.pads, geometry.dilations, kernel, strict=True
        )
    ]
    counts, rests = zip(*map(divmod, spans, geometry.strides), strict=True)
    taps = math.prod(kernel)
    channels: Size = g.size(data, 1) // taps
    columns = g.reshape(data, [g.size(data, 0) * channels, taps, *(count + 1 for count in counts)])
    filters = _one_hot_filters(g, data, kernel)
    planes = g.ConvTranspose(columns, filters, **geometry.attributes(), output_padding=rests)
    return g.reshape(planes, [g.size(data, 0), channels, *sizes])
