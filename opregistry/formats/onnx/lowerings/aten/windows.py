"""ATen's convolutions, pooling and other sliding windows."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from opregistry.errors import Error
from opregistry.formats.onnx.lowerings.aten.declare import aten
from opregistry.graph import Builder, DType, Ints, Size, Value
from opregistry.io import limits
from opregistry.recipes import pooling


def _each(numbers: Ints, count: int, least: int = 1) -> Ints:
    """One number serves every axis."""
    if len(numbers) not in (1, count) or min(numbers) < least:
        raise Error(f"{list(numbers)} must be 1 or {count} numbers of at least {least}")
    return numbers * (count // len(numbers))


def _batched(g: Builder, x: Value, axes: int, function: Callable[[Value], Sequence[Value]]) -> list[Value]:
    """PyTorch takes a lone image too."""
    if x.rank not in (axes + 1, axes + 2):
        raise Error(f"{x} does not have {axes} axes after its channels")
    lone = [0] * (x.rank == axes + 1)
    return [g.squeeze(y, lone) for y in function(g.unsqueeze(x, lone))]


@aten(
    "convolution _convolution",
    "input weight bias stride padding dilation transposed output_padding groups "
    "benchmark deterministic cudnn_enabled allow_tf32",
    onnx="Conv, ConvTranspose",
)
def convolution(
    g: Builder,
    input_: Value,
    weight: Value,
    bias: Value | None,
    *,
    stride: Ints = (1,),
    padding: Ints = (0,),
    dilation: Ints = (1,),
    transposed: bool = False,
    output_padding: Ints = (0,),
    groups: int = 1,
) -> Value:
    axes = weight.rank - 2
    attributes = {"strides": _each(stride, axes), "dilations": _each(dilation, axes), "group": groups}
    attributes["pads"] = _each(padding, axes, 0) * 2
    if transposed:
        attributes["output_padding"] = _each(output_padding, axes, 0)
    op_type = "ConvTranspose" if transposed else "Conv"
    return _batched(g, input_, axes, lambda x: [g.op(op_type, x, weight, bias, **attributes)])[0]


@aten("conv1d conv2d conv3d _convolution_mode", onnx="Conv")
def conv(
    g: Builder,
    input_: Value,
    weight: Value,
    bias: Value | None,
    *,
    stride: Ints = (1,),
    padding: Literal["same", "valid"] | Ints = (0,),
    dilation: Ints = (1,),
    groups: int = 1,
) -> Value:
    if padding == "same":
        kernel = g.static_shape(weight)[2:]
        totals = [(size - 1) * gap for size, gap in zip(kernel, _each(dilation, len(kernel)), strict=True)]
        kept = [0] * (input_.rank - len(kernel))
        input_ = g.Pad(input_, [*kept, *(x // 2 for x in totals), *kept, *(x - x // 2 for x in totals)])
    pads = (0,) if isinstance(padding, str) else padding
    return convolution(g, input_, weight, bias, stride=stride, padding=pads, dilation=dilation, groups=groups)


@aten("conv_transpose1d conv_transpose2d conv_transpose3d", onnx="ConvTranspose")
def conv_transpose(
    g: Builder,
    input_: Value,
    weight: Value,
    bias: Value | None,
    *,
    stride: Ints = (1,),
    padding: Ints = (0,),
    output_padding: Ints = (0,),
    groups: int = 1,
    dilation: Ints = (1,),
) -> Value:
    geometry = {"stride": stride, "padding": padding, "output_padding": output_padding, "dilation": dilation}
    return convolution(g, input_, weight, bias, transposed=True, groups=groups, **geometry)


@aten("conv_tbc", onnx="Transpose, Conv")
def conv_tbc(g: Builder, input_: Value, weight: Value, bias: Value, *, pad: int = 0) -> Value:
    y = g.Conv(g.transpose(input_, [1, 2, 0]), g.transpose(weight, [2, 1, 0]), bias, pads=[pad, pad])
    return g.transpose(y, [2, 0, 1])


def _windows(axes: int, kernel: Ints, stride: Ints, padding: Ints, ceil_mode: bool) -> pooling.Windows:
    pads, rounding = _each(padding, axes, 0), "ceil_inside" if ceil_mode else "floor"
    return pooling.Windows(_each(kernel, axes), _each(stride or kernel, axes), pads, pads, rounding)  # type: ignore[arg-type]


def _max_with_indices(g: Builder, x: Value, windows: pooling.Windows, dilations: Ints) -> list[Value]:
    """Gathers each window along a last axis. An index counts within its own image and channel."""
    spans = tuple((size - 1) * gap + 1 for size, gap in zip(windows.kernel, dilations, strict=True))
    spread = pooling.Windows(spans, windows.strides, windows.begins, windows.ends, windows.rounding)
    limits.check_parts(math.prod(windows.kernel), "steps")
    taps, places = np.indices(windows.kernel).reshape(len(spans), -1), g.const(0)
    for axis, (size, end) in enumerate(zip(g.sizes(x)[2:], pooling.full_ends(g, x, spread), strict=True)):
        first = g.cast(-windows.begins[axis], DType.INT64)
        starts = g.Range(first, size + end - (spans[axis] - 1), windows.strides[axis])
        at = g.along(starts, axis, len(spans) + 1) + taps[axis] * dilations[axis]
        # A tap in the padding repeats the nearest one inside, which changes no maximum.
        gap = dilations[axis]
        at = g.Where(at < 0, at % gap, g.Where(at >= size, (size - 1) - ((size - 1) - at) % gap, at))
        places = places * size + at
    planes = g.reshape(x, [*g.sizes(x)[:2], g.count(x, range(2, x.rank))])
    found = g.Gather(planes, places, axis=2)
    best = g.ArgMax(g.Where(g.IsNaN(found), math.inf, found) if x.is_float else found, axis=-1)
    chosen = (g.GatherElements(each, best, axis=-1) for each in (found, g.Expand(places, g.Shape(found))))
    return [g.squeeze(each, [-1]) for each in chosen]


def _declare_pools(axes: int) -> None:
    @aten(f"max_pool{axes}d max_pool{axes}d_with_indices", onnx="MaxPool")
    def max_pool(
        g: Builder,
        self: Value,
        *,
        kernel_size: Ints,
        stride: Ints = (),
        padding: Ints = (0,),
        dilation: Ints = (1,),
        ceil_mode: bool = False,
    ) -> list[Value]:
        """The indices are the second output."""
        windows, gaps = _windows(axes, kernel_size, stride, padding, ceil_mode), _each(dilation, axes)

        def pool(x: Value) -> list[Value]:
            if set(gaps) != {1}:
                return _max_with_indices(g, x, windows, gaps)
            indices = [] if g.output_count == 1 else _max_with_indices(g, x, windows, gaps)[1:]
            return [pooling.max_pool(g, x, windows), *indices]

        return _batched(g, self, axes, pool)

    @aten(f"max_unpool{axes}d", onnx="ScatterElements")
    def max_unpool(
        g: Builder, self: Value, indices: Value, output_size: Value, *, stride: Ints = (), padding: Ints = ()
    ) -> Value:
        """output_size already accounts for stride and padding."""
        kept = g.sizes(self)[:-axes]
        planes = g.full([g.count(self, range(len(kept))), g.reduce("ReduceProd", output_size)], 0, self.dtype)
        flat = (g.Flatten(x, axis=len(kept)) for x in (indices, self))
        return g.reshape(g.ScatterElements(planes, *flat, axis=1), [*kept, output_size])

    @aten(f"avg_pool{axes}d", onnx="AveragePool")
    def avg_pool(
        g: Builder,
        self: Value,
        *,
        kernel_size: Ints,
        stride: Ints = (),
        padding: Ints = (0,),
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Value:
        windows = _windows(axes, kernel_size, stride, padding, ceil_mode)

        def pool(x: Value) -> list[Value]:
            if divisor_override:
                return [pooling.sum_pool(g, x, windows) / divisor_override]
            return [pooling.average_pool(g, x, windows, "padding" if count_include_pad else "inside")]

        return _batched(g, self, axes, pool)[0]

    @aten(f"adaptive_avg_pool{axes}d _adaptive_avg_pool{axes}d", onnx="AveragePool")
    def adaptive_avg_pool(g: Builder, self: Value, *, output_size: Ints) -> Value:
        sizes = _each(output_size, axes)
        return _batched(g, self, axes, lambda x: [pooling.adaptive_pool(g, x, sizes, "average")])[0]

    @aten(f"adaptive_max_pool{axes}d", onnx="MaxPool")
    def adaptive_max_pool(g: Builder, self: Value, *, output_size: Ints) -> Value:
        """The indices, its second output, are not supported."""
        sizes = _each(output_size, axes)
        return _batched(g, self, axes, lambda x: [pooling.adaptive_pool(g, x, sizes, "max")])[0]


for _axes in (1, 2, 3):
    _declare_pools(_axes)


@aten("unfold", onnx="Range, Gather")
def unfold(g: Builder, self: Value, *, dimension: int, size: int, step: int) -> Value:
    if size < 0 or step < 1:
        raise Error(f"size {size} and step {step} make no windows")
    axis = g.axis(self, dimension)
    starts = g.Range(0, g.size(self, axis) - (size - 1), step)
    return g.move_axis(
        g.Gather(self, g.unsqueeze(starts, [1]) + g.Range(0, size, 1), axis=axis), axis + 1, -1
    )


def _patches(g: Builder, padded: Sequence[Size], kernel: Ints, dilation: Ints, stride: Ints) -> Value:
    """[taps, windows]: each element's place in a flat image of these sizes."""
    kernel, dilation, stride = (_each(numbers, 2) for numbers in (kernel, dilation, stride))
    rows, columns = (
        g.along(g.Range(0, kernel[axis], 1) * dilation[axis], axis, 4)
        + g.along(g.Range(0, size - (kernel[axis] - 1) * dilation[axis], stride[axis]), 2 + axis, 4)
        for axis, size in enumerate(padded)
    )
    return g.Flatten(rows * padded[1] + columns, axis=2)


@aten("im2col", onnx="Pad, Gather")
def im2col(
    g: Builder,
    self: Value,
    *,
    kernel_size: Ints,
    dilation: Ints = (1,),
    padding: Ints = (0,),
    stride: Ints = (1,),
) -> Value:
    def gather(x: Value) -> list[Value]:
        x = g.Pad(x, [0, 0, *_each(padding, 2, 0)] * 2)
        batch, channels, height, width = g.sizes(x)
        places = _patches(g, [height, width], kernel_size, dilation, stride)
        columns = g.Gather(g.reshape(x, [batch, channels, height * width]), places, axis=2)
        return [g.reshape(columns, [batch, channels * g.size(places, 0), g.size(places, 1)])]

    return _batched(g, self, 2, gather)[0]


@aten("col2im", onnx="ScatterElements")
def col2im(
    g: Builder,
    self: Value,
    output_size: Value,
    *,
    kernel_size: Ints,
    dilation: Ints = (1,),
    padding: Ints = (0,),
    stride: Ints = (1,),
) -> Value:
    pads = _each(padding, 2, 0)
    height, width = (g.Gather(g.vector([output_size]), axis) + 2 * pads[axis] for axis in (0, 1))
    places = _patches(g, [height, width], kernel_size, dilation, stride)

    def scatter(x: Value) -> list[Value]:
        batch, channels = g.size(x, 0), g.size(x, 1) // math.prod(_each(kernel_size, 2))
        rows = g.reshape(x, [batch * channels, g.count(places)])
        index = g.Expand(g.reshape(places, [1, -1]), g.Shape(rows))
        zeros = g.full([batch * channels, height * width], 0, x.dtype)
        images = g.reshape(
            g.ScatterElements(zeros, index, rows, axis=1, reduction="add"), [batch, channels, height, width]
        )
        return [g.Slice(images, list(pads), [height - pads[0], width - pads[1]], [2, 3])]

    return _batched(g, self, 1, scatter)[0]
