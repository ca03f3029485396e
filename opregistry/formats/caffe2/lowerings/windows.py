"""The many spellings of a window's size, stride, dilation and padding."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal, TypedDict

from opregistry.errors import Error, UnsupportedError
from opregistry.graph import Builder, Ints, Size, Value
from opregistry.recipes.pooling import same_padding

# The values of `legacy_pad`.
EXPLICIT, VALID, SAME, CAFFE_POOLING = range(4)


class Padding(TypedDict, total=False):
    pad: int
    pad_t: int
    pad_l: int
    pad_b: int
    pad_r: int
    pads: Ints
    legacy_pad: Literal[0, 1, 2, 3]


class Window(Padding, total=False):
    kernel: int
    kernel_h: int
    kernel_w: int
    kernels: Ints
    stride: int
    stride_h: int
    stride_w: int
    strides: Ints


class DilatedWindow(Window, total=False):
    dilation: int
    dilation_h: int
    dilation_w: int
    dilations: Ints
    global_pooling: bool


class TransposedWindow(Window, total=False):
    adj: int
    adj_h: int
    adj_w: int
    adjs: Ints


def _spelled(arguments: Mapping[str, Any], name: str, sides: str) -> Ints:
    """As in Caffe2, `stride_h` without `stride_w` says nothing, and so for the others."""
    listed = tuple(arguments.get(name + "s", ()))
    if name in arguments:
        return (listed + (arguments[name],) * len(sides))[: len(sides)]
    keys = [f"{name}_{side}" for side in sides]
    return listed + tuple(arguments[key] for key in keys) if all(key in arguments for key in keys) else listed


def kernel_of(arguments: Mapping[str, Any], x: Value) -> Ints:
    kernel = _spelled(arguments, "kernel", "hw")
    if min(kernel, default=0) < 1:
        raise Error("kernel, kernels, or kernel_h and kernel_w must give a positive size")
    if len(kernel) != x.rank - 2:
        raise Error(f"the kernel {kernel} does not fit {x}")
    return kernel


def per_axis(arguments: Mapping[str, Any], name: str, rank: int, default: int = 1) -> Ints:
    """`stride`, `dilation` or `adj`. The default is also the least value."""
    values = _spelled(arguments, name, "hw") or (default,) * rank
    if len(values) != rank or min(values) < default:
        raise Error(f"{name} must be {rank} numbers of at least {default}, got {values}")
    return values


def explicit_pads(arguments: Mapping[str, Any], rank: int, may_crop: bool = False) -> tuple[Ints, Ints]:
    """The padding before and after each axis."""
    pads = _spelled(arguments, "pad", "tlbr") or (0,) * 2 * rank
    if len(pads) != 2 * rank or (min(pads) < 0 and not may_crop):
        raise Error(f"the padding must be {2 * rank} numbers of at least 0, got {pads}")
    if any(pads) and arguments.get("legacy_pad") in (VALID, SAME):
        raise Error("legacy_pad VALID or SAME leaves no room for explicit padding")
    return pads[:rank], pads[rank:]


def placed(
    g: Builder, x: Value, arguments: Mapping[str, Any], kernel: Ints, strides: Ints
) -> tuple[Value, list[Size], list[Size]]:
    """The part of x that the windows start on, channels first, and the padding before and after it."""
    begins, ends = explicit_pads(arguments, len(kernel))
    mode = arguments.get("legacy_pad", EXPLICIT)
    if mode != SAME:
        return x, list(begins), list(begins if mode == CAFFE_POOLING else ends)
    if set(per_axis(arguments, "dilation", len(kernel))) != {1}:
        raise UnsupportedError("legacy_pad SAME does not go with dilation")
    same = same_padding(g, x, kernel, strides)
    for axis, (width, stride) in enumerate(zip(kernel, strides, strict=True), 2):
        if stride > width + 1:
            # Caffe2 let the padding go negative, which centres windows that are sparser than they are wide.
            spare = (g.size(x, axis) - 1) % stride + 1 - width
            x = g.slice(x, axis, g.Max(g.const(0), spare) // 2)
    return x, *same
