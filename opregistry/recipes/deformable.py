"""Deformable convolution on NCHW images."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

import numpy as np

from opregistry.graph import Builder, Size, Value
from opregistry.io import limits
from opregistry.recipes import bilinear
from opregistry.recipes.expectations import expect, expect_count, expect_shape, may_equal


def deformable_conv(
    g: Builder,
    x: Value,
    offset: Value,
    mask: Value | None,
    weight: Value,
    bias: Value | None,
    *,
    strides: Sequence[int],
    pads: Sequence[int],
    dilations: Sequence[int],
    groups: int,
    offset_groups: int,
    border: Literal["zeros", "clamped"] = "zeros",
    pads_both_ends: bool = True,
) -> Value:
    """Strides, pads and dilations have an entry for each axis, one for both, or none.

    `clamped` is 0 before the first pixel, and repeats the last one for one pixel more.
    """
    expect_shape("the image", x, None, None, None, None)
    expect_shape("the weight", weight, None, None, None, None)
    expect_shape("the offset", offset, x.shape[0], None, None, None)
    expect_count("the bias", bias, weight.shape[0])
    for name, values, least in ("stride", strides, 1), ("padding", pads, 0), ("dilation", dilations, 1):
        fits = len(values) <= 2 and min(values, default=least) >= least
        expect(fits, f"the {name} must be two numbers of at least {least}, got {list(values)}")
    batch, channels, height, width = g.sizes(x)
    filters, out_sizes = g.size(weight, 0), g.sizes(offset)[2:]
    kernel = g.static_size(weight, 2), g.static_size(weight, 3)
    taps = kernel[0] * kernel[1]
    sites: list[Size] = [batch, offset_groups, taps, *out_sizes]
    shifts = g.split(g.reshape(g.widened(offset), [batch, offset_groups, taps, 2, *out_sizes]), 2, 3)

    def along(axis: Literal[0, -1], size: Size) -> bilinear.Taps:
        stride, pad, dilation = (strides or [1])[axis], (pads or [0])[axis], (dilations or [1])[axis]
        if pads_both_ends and isinstance(size, int):
            count = (size + 2 * pad - dilation * (kernel[axis] - 1) - 1) // stride + 1
            fits = may_equal(offset.shape[2:][axis], count)
            expect(fits, f"the offset is {offset}, but an axis of {size} has {max(count, 0)} windows")
        limits.check_parts(taps, "steps")
        in_window = np.indices(kernel)[axis].reshape(taps, 1, 1) * dilation - pad
        windows = g.Range(g.const(0), out_sizes[axis] * stride, stride)
        start = (g.unsqueeze(windows, [1]) if axis == 0 else windows) + in_window
        at = g.cast(start, shifts[axis].dtype) + g.squeeze(shifts[axis], [3])
        if border == "zeros":
            return bilinear.zero_padded(g, at, size)
        return bilinear.clamped(g, at, size, (at >= 0) & (at < g.cast(size, at.dtype)))

    down, across = along(0, height), along(-1, width)
    if mask is not None:
        down = down.scaled(g.reshape(g.widened(mask), sites))
    count = batch * offset_groups
    planes = g.move_axis(g.reshape(g.widened(x), [count, channels // offset_groups, height, width]), 1, -1)
    plane = g.reshape(g.Range(g.const(0), count, 1), [batch, offset_groups, 1, 1, 1])
    sampled = g.move_axis(bilinear.sample(g, planes, plane, down, across), -1, 2)

    depth = channels // groups * taps
    columns = g.reshape(sampled, [batch, groups, depth, out_sizes[0] * out_sizes[1]])
    products = g.reshape(g.widened(weight), [groups, filters // groups, depth]) @ columns
    y = g.reshape(products, [batch, filters, *out_sizes])
    return g.cast(y if bias is None else y + g.along(g.widened(bias), 1, 4), x.dtype)
