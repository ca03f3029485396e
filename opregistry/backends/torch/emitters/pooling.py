"""Pools. Those that torch's own cannot express go to `runtime/windows.py`."""

from __future__ import annotations

import math
from typing import Any

from opregistry.backends.torch.emitters.convolution import spatial_rank
from opregistry.backends.torch.generator.operand import Operand
from opregistry.backends.torch.generator.scope import Scope, emits
from opregistry.backends.torch.generator.text import (
    Quoted,
    call,
    per_axis,
    unless,
)
from opregistry.graph import Ints


def _window(
    x: Operand, kernel: Ints, strides: Ints, pads: Ints, dilations: Ints, auto_pad: str, ceil_mode: int
) -> tuple[dict[str, Any] | None, tuple[Any, ...], dict[str, Any]]:
    """The keywords of torch's own pool, if it can do this one, and the arguments and keywords of ours."""
    rank = spatial_rank(x)
    strides, dilations = strides or (1,) * rank, dilations or (1,) * rank
    pads = pads if pads and auto_pad == "NOTSET" else (0,) * 2 * rank
    ceil = bool(ceil_mode) or None
    same = auto_pad.startswith("SAME")
    ours = (x, kernel, strides, Quoted(auto_pad.lower()) if same else pads)
    if (
        same
        or pads[:rank] != pads[rank:]
        or any(2 * pad > size for pad, size in zip(pads, kernel, strict=False))
    ):
        return None, ours, {"ceil_mode": ceil}
    own = {"stride": per_axis(strides), "padding": unless(0, per_axis(pads[:rank])), "ceil_mode": ceil}
    return own, ours, {"ceil_mode": ceil}


@emits("MaxPool")
def max_pool(
    s: Scope,
    x: Operand,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    storage_order: int = 0,
    strides: Ints = (),
) -> str | list[str]:
    own, arguments, keywords = _window(x, kernel_shape, strides, pads, dilations, auto_pad, ceil_mode)
    dilated = bool(set(dilations) - {1})
    if own is not None and x.is_float and not s.uses(1):
        dilation = per_axis(dilations) if dilated else None
        return call(f"F.max_pool{x.rank - 2}d", x, per_axis(kernel_shape), **own, dilation=dilation)
    keywords["dilation"] = dilations if dilated else None
    if s.uses(1):
        return s.unpack(
            call("max_pool_indices", *arguments, **keywords, column_major=bool(storage_order) or None), 2
        )
    return call("max_pool", *arguments, **keywords)


@emits("AveragePool")
def average_pool(
    s: Scope,
    x: Operand,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    pads: Ints = (),
    strides: Ints = (),
) -> str:
    own, arguments, keywords = _window(x, kernel_shape, strides, pads, (), auto_pad, ceil_mode)
    # avg_pool3d refuses an input that is smaller than its window, padded or not.
    if own is None or (x.rank == 5 and (own["padding"] or ceil_mode)):
        return call("average_pool", *arguments, **keywords, count_include_pad=bool(count_include_pad) or None)
    counted = False if own["padding"] and not count_include_pad else None
    return call(f"F.avg_pool{x.rank - 2}d", x, per_axis(kernel_shape), **own, count_include_pad=counted)


@emits("LpPool")
def lp_pool(
    s: Scope,
    x: Operand,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    p: int = 2,
    pads: Ints = (),
    strides: Ints = (),
) -> str:
    _, (_, *window), _ = _window(x, kernel_shape, strides, pads, (), auto_pad, 0)
    mean = s.let(call("average_pool", f"{x}.abs().pow({p})", *window, count_include_pad=True))
    return f"({mean} * {math.prod(kernel_shape)}).pow(1 / {p})"


@emits("GlobalAveragePool")
def global_average_pool(s: Scope, x: Operand) -> str:
    return call(f"{x}.mean", per_axis(range(2, x.rank)), keepdim=True) if x.rank > 2 else f"{x}"


@emits("GlobalMaxPool")
def global_max_pool(s: Scope, x: Operand) -> str:
    """As a pool, it gives the whole gradient to the first of equal values."""
    if 3 <= x.rank <= 5:
        return f"F.adaptive_max_pool{x.rank - 2}d({x}, 1)"
    return call(f"{x}.amax", tuple(range(2, x.rank)), keepdim=True) if x.rank > 2 else f"{x}"


@emits("GlobalLpPool")
def global_lp_pool(s: Scope, x: Operand, *, p: int = 2) -> str:
    return call("torch.linalg.vector_norm", x, p, per_axis(range(2, x.rank)), keepdim=True)


@emits("MaxUnpool")
def max_unpool(
    s: Scope,
    x: Operand,
    indices: Operand,
    output_shape: Operand | None = None,
    *,
    kernel_shape: Ints,
    pads: Ints = (),
    strides: Ints = (),
) -> str:
    rank = len(kernel_shape)
    strides, pads = strides or (1,) * rank, pads or (0,) * 2 * rank
    sizes = [
        f"({x.size(2 + axis)} - 1) * {strides[axis]} + {size - pads[axis] - pads[rank + axis]}"
        for axis, size in enumerate(kernel_shape)
    ]
    shape = [x.size(0), x.size(1), *sizes] if output_shape is None else output_shape.listed()
    return call("max_unpool", x, indices, shape)
