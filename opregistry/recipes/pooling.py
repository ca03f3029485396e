"""Pooling over the axes after the first two, with each framework's rules for the edges."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from opregistry.errors import Error
from opregistry.graph import Builder, DType, Ints, Size, Value, training
from opregistry.graph.builder import END
from opregistry.graph.node_writer import attribute
from opregistry.io import limits
from opregistry.recipes.special import largest_finite

# How the number of windows is rounded.
#   floor        whole windows only
#   truncate     the same, but a window larger than the input still gives one result (Paddle)
#   ceil         a last window may overhang, or even lie wholly outside the input (MXNet, Paddle)
#   ceil_inside  the same, but it must start before the input ends (PyTorch)
#   caffe        ceil_inside on a padded axis, and ceil on any other
Rounding = Literal["floor", "truncate", "ceil", "ceil_inside", "caffe"]

# What an average divides by: the input's elements in the window, those and the padding, or the whole
# kernel. The last two differ where a window overhangs the padding.
Counts = Literal["inside", "padding", "kernel"]

# Which of a window's equal maxima get its gradient: the first, or each of them in full (Caffe2).
Ties = Literal["first", "all"]


@dataclass(frozen=True)
class Windows:
    kernel: Ints
    strides: Ints
    # The padding before and after each axis.
    begins: Sequence[Size]
    ends: Sequence[Size]
    rounding: Rounding = "floor"


def same_padding(g: Builder, x: Value, kernel: Ints, strides: Ints) -> tuple[list[Size], list[Size]]:
    """The begins and ends that give ceil(size / stride) windows. An odd element goes at the end."""
    totals: list[Size] = []
    for axis, (width, stride) in enumerate(zip(kernel, strides, strict=True), 2):
        remainder = 0 if stride == 1 else (g.size(x, axis) - 1) % stride
        totals.append(_at_least_zero(g, width - 1 - remainder))
    return [total // 2 for total in totals], [total - total // 2 for total in totals]


def max_pool(g: Builder, x: Value, windows: Windows, ties: Ties = "first") -> Value:
    """A window that holds no input gives the lowest finite number."""
    if ties == "all" and g.differentiable:
        return _max_pool_for_all_ties(g, x, windows)
    ends = full_ends(g, x, windows)
    if (attributes := _attributes(windows, ends)) is not None:
        return g.MaxPool(x, **attributes)
    if windows.rounding == "truncate" and (attributes := _attributes(windows, windows.ends)) is not None:
        # The same as below, with the shortfall of every axis in one vector.
        spans = zip(windows.kernel, windows.strides, windows.begins, windows.ends, strict=True)
        least = [0, 0, *((width - begin - end) * (stride > 1) for width, stride, begin, end in spans)]
        shortfall = g.Max(g.vector(least) - g.Shape(x), 0)
        return g.MaxPool(g.Pad(x, [*[0] * x.rank, shortfall], g.const(_lowest(x), x.dtype)), **attributes)
    return g.MaxPool(padded(g, x, windows.begins, ends, _lowest(x)), **_unpadded(windows))


def average_pool(g: Builder, x: Value, windows: Windows, counts: Counts) -> Value:
    ends = full_ends(g, x, windows)
    overhangs = not _equal(ends, windows.ends)
    if counts == "padding" and not overhangs:
        counts = "kernel"
    elif counts == "padding" and _equal([*windows.begins, *windows.ends], [0] * 2 * len(ends)):
        counts = "inside"
    # Runtimes disagree on whether ceil_mode's overhang is counted with the padding.
    attributes = _attributes(windows, ends)
    if attributes is not None and (counts == "inside" or not overhangs):
        return g.AveragePool(x, **attributes, count_include_pad=None if counts == "inside" else 1)

    def mean_of(value: Value, begins: Sequence[Size], stops: Sequence[Size]) -> Value:
        return g.AveragePool(padded(g, value, begins, stops, 0), **_unpadded(windows))

    means = mean_of(x, windows.begins, ends)
    if counts == "kernel":
        return means
    sizes = g.sizes(x)[2:]
    if counts == "inside":
        return means / mean_of(g.full([1, 1, *sizes], 1, x.dtype), windows.begins, ends)
    counted = [size + a + b for size, a, b in zip(sizes, windows.begins, windows.ends, strict=True)]
    beyond = [end - declared for end, declared in zip(ends, windows.ends, strict=True)]
    return means / mean_of(g.full([1, 1, *counted], 1, x.dtype), [0] * len(ends), beyond)


def sum_pool(g: Builder, x: Value, windows: Windows) -> Value:
    return average_pool(g, x, windows, "kernel") * math.prod(windows.kernel)


def lp_pool(g: Builder, x: Value, windows: Windows | None, p: float) -> Value:
    """The p-norm of each window, or of the whole image."""
    powers = g.Abs(x) ** p
    sums = g.sum(powers, range(2, x.rank), keepdims=True) if windows is None else sum_pool(g, powers, windows)
    return sums ** (1 / p)


def global_max_pool(g: Builder, x: Value, ties: Ties = "first") -> Value:
    if ties == "first":
        return g.GlobalMaxPool(x)
    return training.custom_gradient(
        g, [x], lambda x: [g.GlobalMaxPool(x)], lambda x, y, dy: [g.Where(g.Equal(x, y), dy, 0)]
    )[0]


def adaptive_pool(g: Builder, x: Value, sizes: Ints, kind: Literal["max", "average"]) -> Value:
    """Of n results along an axis, the i-th spans floor(i * size / n) to ceil((i + 1) * size / n)."""
    if len(sizes) != x.rank - 2 or min(sizes, default=0) < 1:
        raise Error(f"the output size {sizes} does not fit {x}")
    if set(sizes) == {1}:
        return g.GlobalMaxPool(x) if kind == "max" else g.GlobalAveragePool(x)
    if g.differentiable:
        attributes = [attribute("kind", kind), attribute("output_size", sizes)]
        return g.node(training.DOMAIN, "AdaptivePool", [x], attributes, [(x.dtype, (*x.shape[:2], *sizes))])[
            0
        ]
    pairs = list(zip(x.shape[2:], sizes, strict=True))
    kernel = [size // count for size, count in pairs if isinstance(size, int) and size % count == 0]
    if len(kernel) == len(sizes):
        return g.op("MaxPool" if kind == "max" else "AveragePool", x, kernel_shape=kernel, strides=kernel)
    for axis, count in enumerate(sizes, 2):
        if x.shape[axis] != count:
            x = _adaptive_along(g, x, axis, count, kind)
    return x


def _adaptive_along(g: Builder, x: Value, axis: int, count: int, kind: str) -> Value:
    size = g.size(x, axis)
    steps = g.const(np.array(limits.steps(count), np.int64).reshape(-1, 1))
    starts, stops = steps * size // count, ((steps + 1) * size + (count - 1)) // count
    # Every window is read as wide as the widest can be, with its last element repeated.
    positions = starts + g.Range(0, size // count + 2, 1)
    taps = g.Gather(x, g.Min(positions, stops - 1), axis=axis)
    if kind == "max":
        return g.max(taps, [axis + 1])
    inside, widths = positions < stops, g.cast(stops - starts, x.dtype)
    totals = g.sum(g.Where(g.unsqueeze(inside, range(2, x.rank - axis + 1)), taps, 0), [axis + 1])
    return totals / g.along(g.squeeze(widths, [1]), axis, x.rank)


def full_ends(g: Builder, x: Value, windows: Windows) -> list[Size]:
    """The padding after each axis with which rounding down gives the right number of windows."""
    lists = (windows.kernel, windows.strides, windows.begins, windows.ends)
    if x.rank < 3 or any(len(each) != x.rank - 2 for each in lists):
        raise Error(f"the kernel {windows.kernel}, its strides and its padding do not all fit {x}")
    pads = [pad for pad in (*windows.begins, *windows.ends) if isinstance(pad, int)]
    if min(*windows.kernel, *windows.strides) < 1 or min(pads, default=0) < 0:
        raise Error("kernel and stride must be positive, and padding not negative")
    ends = []
    for axis, (width, stride, begin, end) in enumerate(zip(*lists, strict=True), 2):
        ends.append(_full_end(g, x, axis, width, stride, begin, end, windows.rounding))
        size = x.shape[axis]
        if isinstance(size, int) and isinstance(span := size + begin + ends[-1], int) and span < width:
            raise Error(f"the kernel {windows.kernel} is larger than {x} with its padding")
    return ends


def _full_end(
    g: Builder, x: Value, axis: int, width: int, stride: int, begin: Size, end: Size, rounding: Rounding
) -> Size:
    if rounding == "floor" or stride == 1:
        return end
    if rounding == "truncate":
        if isinstance(total := begin + end, int) and total + 1 >= width:
            return end
        return end + _at_least_zero(g, width - total - g.size(x, axis))
    if rounding == "ceil" or (rounding == "caffe" and _equal([begin], [0])):
        return end + (stride - 1)
    if isinstance(end, int):
        return max(end, min(end + stride - 1, width - 1))
    return g.Max(end, g.Min(end + (stride - 1), width - 1))


def _attributes(windows: Windows, ends: Sequence[Size]) -> dict[str, Any] | None:
    """For one standard node, if it can say this: every window must then hold some of the input."""
    for pad, width in zip([*windows.begins, *ends], windows.kernel * 2, strict=True):
        if not isinstance(pad, int) or pad >= width:
            return None
    rounded_up = [end + stride - 1 for end, stride in zip(windows.ends, windows.strides, strict=True)]
    ceil_mode = _equal(ends, rounded_up) and not _equal(ends, windows.ends)
    pads = [*windows.begins, *(windows.ends if ceil_mode else ends)]
    return _unpadded(windows) | {"pads": pads if any(pads) else None, "ceil_mode": ceil_mode or None}


def _unpadded(windows: Windows) -> dict[str, Any]:
    return {"kernel_shape": windows.kernel, "strides": windows.strides}


def padded(g: Builder, x: Value, begins: Sequence[Size], ends: Sequence[Size], fill: float) -> Value:
    pads = [0, 0, *begins, 0, 0, *ends]
    if _equal(pads, [0] * len(pads)):
        return x
    # onnxruntime merges a Pad of zeros into the pool after it, and then refuses pads as wide as the kernel.
    # It leaves -0.0 alone.
    return g.Pad(x, pads, g.const(fill or -0.0, x.dtype))


def _max_pool_for_all_ties(g: Builder, x: Value, windows: Windows) -> Value:
    ends = full_ends(g, x, windows)
    axes, zeros = list(range(2, x.rank)), [0] * len(ends)
    offsets = limits.taps(windows.kernel)

    def backward(image: Value, y: Value, dy: Value) -> list[Value]:
        batch, channels, *sizes = g.sizes(image)
        shares = []
        for offset in offsets:
            stops = [at - width + 1 or END for at, width in zip(offset, windows.kernel, strict=True)]
            tap = g.Slice(image, list(offset), stops, axes, list(windows.strides))
            shares.append(g.Where(g.Equal(tap, y), dy, 0))
        stacked = g.reshape(g.stack(shares, 2), [batch * channels, len(offsets), *g.sizes(y)[2:]])
        one_hot = g.const(np.eye(len(offsets)).reshape(-1, 1, *windows.kernel), image.dtype)
        unreached = [stride - 1 for stride in windows.strides]
        spread = g.ConvTranspose(stacked, one_hot, **_unpadded(windows), output_padding=unreached)
        return [g.reshape(g.Slice(spread, zeros, sizes, axes), [batch, channels, *sizes])]

    image = padded(g, x, windows.begins, ends, _lowest(x))
    return training.custom_gradient(g, [image], lambda x: [g.MaxPool(x, **_unpadded(windows))], backward)[0]


def _lowest(x: Value) -> float:
    if x.dtype in (DType.INT8, DType.UINT8):
        return float(np.iinfo(x.dtype.numpy()).min)
    return -largest_finite(x.dtype)


def _at_least_zero(g: Builder, size: Size) -> Size:
    return max(size, 0) if isinstance(size, int) else g.Max(size, 0)


def _equal(these: Sequence[Size], those: Sequence[Size]) -> bool:
    return all(
        a is b or (isinstance(a, int) and isinstance(b, int) and a == b)
        for a, b in zip(these, those, strict=True)
    )
