"""Convolutions, and the operators that cut an image into windows."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from opregistry.errors import Error
from opregistry.formats.paddle import lod
from opregistry.formats.paddle.common import indices
from opregistry.formats.paddle.framework import op
from opregistry.formats.paddle.layout import (
    Layout,
    PaddingAlgorithm,
    channels_first,
    in_layout,
    padding,
    per_axis,
)
from opregistry.formats.paddle.operands import Sizes
from opregistry.graph import Builder, DType, Ints, Size, Value, checks
from opregistry.graph.builder import END
from opregistry.io import limits
from opregistry.recipes import segments
from opregistry.recipes.convolution import Geometry


@op(
    "conv2d, conv3d, depthwise_conv2d, depthwise_conv2d_bias, depthwise_conv3d_bias",
    "conv2d Bias=bias, conv3d, depthwise_conv2d Bias=bias, depthwise_conv2d_bias, depthwise_conv3d_bias",
    onnx="Conv",
    torch="torch.nn.functional.conv2d",
)
def convolution(
    g: Builder,
    input: Value,
    filter: Value,
    bias: Value | None,
    *,
    strides: Ints = (1,),
    paddings: Ints = (0,),
    padding_algorithm: PaddingAlgorithm = "EXPLICIT",
    dilations: Ints = (1,),
    groups: int = 1,
    data_format: Layout = "NCHW",
) -> Value:
    """Four paddings are top, bottom, left, right. SAME resets the dilations to 1. The filter is OIHW."""
    x, kernel = channels_first(g, input, data_format), _kernel(g, input, filter)
    # SOLOv2 computes its filters, one for each object that it found.
    is_computed = groups == 1 and isinstance(filter.shape[0], str)
    filters, rank = 0 if is_computed else g.static_size(filter, 0), len(kernel)
    strides = per_axis("strides", strides, rank)
    dilations = (1,) * rank if padding_algorithm == "SAME" else per_axis("dilations", dilations, rank)
    geometry = Geometry(kernel, strides, dilations, (0,) * rank, groups)
    geometry.check(x, filter, filters)
    pads = list(itertools.chain(*padding(g, x, paddings, padding_algorithm, kernel, strides)))
    if any(isinstance(pad, Value) for pad in pads):
        x, pads = g.Pad(x, [0, 0, *pads[:rank], 0, 0, *pads[rank:]]), [0 for _ in pads]
    if rank == 2 and 1 < groups == filters and filter.shape[1] == 1 and pads[:2] == pads[2:]:
        y = g.apply(
            "mxnet::Convolution",
            x,
            filter,
            bias,
            kernel=kernel,
            num_filter=filters,
            stride=strides,
            dilate=dilations,
            pad=pads[:2],
            num_group=groups,
            no_bias=bias is None,
        )
    else:
        y = g.Conv(x, filter, bias, **geometry.attributes() | {"pads": pads})
    return in_layout(g, y, data_format)


def _kernel(g: Builder, x: Value, filter: Value) -> Ints:
    if x.rank != filter.rank or x.rank < 3:
        raise Error(f"the filter {filter} does not fit {x}")
    return tuple(g.static_size(filter, axis) for axis in range(2, filter.rank))


_TRANSPOSED = "conv2d_transpose, conv3d_transpose, depthwise_conv2d_transpose, conv2d_transpose_bias"


@op(_TRANSPOSED, _TRANSPOSED, onnx="ConvTranspose", torch="torch.nn.functional.conv_transpose2d")
def convolution_transpose(
    g: Builder,
    x: Value,
    filter: Value,
    bias: Value | None,
    *,
    strides: Ints = (1,),
    paddings: Ints = (0,),
    output_padding: Ints = (),
    output_size: Sizes = (),
    padding_algorithm: PaddingAlgorithm = "EXPLICIT",
    groups: int = 1,
    dilations: Ints = (1,),
    data_format: Layout = "NCHW",
) -> Value:
    """output_size beats output_padding. SAME pads as a convolution of the input would."""
    kernel, x = _kernel(g, x, filter), channels_first(g, x, data_format)
    rank = len(kernel)
    if rank != 2:  # onnxruntime ends the process on a volume of no voxels
        x = checks.require(g, x, g.count(x, range(2, x.rank)) > 0, "the input has a spatial size of 0")
    strides = per_axis("strides", strides, rank)
    dilations = (1,) * rank if padding_algorithm == "SAME" else per_axis("dilations", dilations, rank)
    begins, ends = padding(g, x, paddings, padding_algorithm, kernel, strides)
    extra: Sequence[Size] = per_axis("output_padding", output_padding or (0,), rank)
    if len(output_size) not in (0, rank):
        raise Error(f"output_size must have {rank} entries")
    full = [(g.size(x, 2 + i) - 1) * strides[i] + dilations[i] * (kernel[i] - 1) + 1 for i in range(rank)]
    if output_size:
        extra = [output_size[i] - (full[i] - begins[i] - ends[i]) for i in range(rank)]
    attributes = Geometry(kernel, strides, dilations, (0,) * rank, groups).attributes()
    fixed = all(isinstance(each, int) for each in (*begins, *ends, *extra))
    if fixed and all(0 <= each < stride for each, stride in zip(extra, strides, strict=True)):
        attributes |= {"pads": [*begins, *ends], "output_padding": extra if any(extra) else None}
        return in_layout(g, g.ConvTranspose(x, filter, bias, **attributes), data_format)
    whole = g.Pad(g.ConvTranspose(x, filter, **attributes), [0] * (rank + 4) + list(extra))
    stops = [full[i] - ends[i] + extra[i] for i in range(rank)]
    y = g.Slice(whole, list(begins), stops, list(range(2, 2 + rank)))
    return in_layout(g, y if bias is None else y + g.along(bias, 1, y.rank), data_format)


def _windows(g: Builder, x: Value, kernel: Ints, strides: Ints, pads: Ints, dilations: Ints) -> Value:
    """Shaped (batch, channels, taps, rows, columns). The pads are top, left, bottom, right."""
    if x.rank != 4 or (len(kernel), len(strides), len(dilations), len(pads)) != (2, 2, 2, 4):
        raise Error(f"the kernel {kernel}, its strides, paddings and dilations do not all fit {x}")
    padded = g.Pad(x, [0, 0, *pads[:2], 0, 0, *pads[2:]]) if any(pads) else x
    taps = []
    for tap in limits.taps(kernel):
        starts = [at * step for at, step in zip(tap, dilations, strict=True)]
        stops = [(at - size + 1) * step or END for at, size, step in zip(tap, kernel, dilations, strict=True)]
        taps.append(g.Slice(padded, starts, stops, [2, 3], list(strides)))
    return g.stack(taps, 2)


@op("unfold", "unfold", onnx="Pad, Slice, Concat", torch="torch.nn.functional.unfold")
def unfold(
    g: Builder, x: Value, *, kernel_sizes: Ints, strides: Ints, paddings: Ints, dilations: Ints
) -> Value:
    """The paddings are top, left, bottom, right."""
    windows = _windows(g, x, kernel_sizes, strides, paddings, dilations)
    return g.reshape(windows, [g.size(x, 0), g.count(windows, [1, 2]), g.count(windows, [3, 4])])


@op("fold", "fold", onnx="ConvTranspose", torch="torch.nn.functional.fold")
def fold(
    g: Builder,
    x: Value,
    *,
    output_sizes: Ints,
    kernel_sizes: Ints,
    strides: Ints,
    paddings: Ints,
    dilations: Ints,
) -> Value:
    """The paddings are top, left, bottom, right."""
    limits.check_filled(*kernel_sizes, *kernel_sizes)
    taps = math.prod(kernel_sizes)
    spans = [
        output_sizes[i] + paddings[i] + paddings[i + 2] - dilations[i] * (kernel_sizes[i] - 1) - 1
        for i in (0, 1)
    ]
    batch, channels = g.size(x, 0), g.size(x, 1) // taps
    columns = g.reshape(x, [batch * channels, taps, *(spans[i] // strides[i] + 1 for i in (0, 1))])
    image = g.ConvTranspose(
        columns,
        g.const(np.eye(taps).reshape(taps, 1, *kernel_sizes), x.dtype),
        strides=strides,
        dilations=dilations,
        pads=paddings,
        output_padding=[spans[i] % strides[i] for i in (0, 1)],
    )
    return g.reshape(image, [batch, channels, *output_sizes])


@op("im2sequence", "im2sequence", onnx="Slice, Transpose", torch="torch.nn.functional.unfold")
def im2sequence(
    g: Builder,
    x: Value,
    y: Value | None,
    *,
    kernels: Ints,
    strides: Ints = (1, 1),
    paddings: Ints = (0, 0, 0, 0),
    out_stride: Ints = (1, 1),
) -> Value:
    """A row for each window. Each image becomes one sequence.

    y has each image's own height and width, times out_stride. A batch of one image does not read it.
    """
    windows = _windows(g, x, kernels, strides, paddings, (1, 1))
    rows = g.reshape(g.transpose(windows, [0, 3, 4, 1, 2]), [-1, g.count(windows, [1, 2])])
    batch, _, _, down, across = g.sizes(windows)
    if y is None:
        return lod.with_lengths(rows, g.full([batch], g.count(windows, [3, 4]), DType.INT64))
    if len(out_stride) != 2 or min(out_stride) < 1:
        raise Error(f"out_stride must be two positive numbers, got {out_stride}")
    sizes = g.cast(g.reshape(g.slice(g.reshape(y, [-1]), 0, 0, 2 * batch), [batch, 2]), DType.INT64)
    spans = (sizes + out_stride - 1) // out_stride + paddings[:2] + paddings[2:] - kernels
    most = g.vector([down, across])
    counts = g.Where(g.cast(batch, DType.INT64) > 1, spans // strides + 1, most)
    counts = checks.require(
        g, counts, (counts > 0) & (counts <= most), "an image's size does not fit the batch"
    )
    heights, widths = g.split(g.unsqueeze(counts, [2]), 2, 1)
    inside = (g.unsqueeze(indices(g, down), [1]) < heights) & (indices(g, across) < widths)
    kept = segments.true_positions(g, g.reshape(inside, [-1]))
    return lod.with_lengths(g.Gather(rows, kept), g.reshape(heights * widths, [-1]))
