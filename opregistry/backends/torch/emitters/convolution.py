"""Convolutions."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from opregistry.backends.torch.emitters.layers import biased_layer, slot_of
from opregistry.backends.torch.generator.operand import Number, Operand
from opregistry.backends.torch.generator.scope import Scope, emits
from opregistry.backends.torch.generator.text import (
    call,
    per_axis,
    unless,
)
from opregistry.errors import UnsupportedError
from opregistry.graph import Ints


def torch_pads(pads: Sequence[Number]) -> tuple[Number, ...]:
    """ONNX lists all beginnings and then all ends. F.pad takes pairs, from the last axis backwards."""
    rank = len(pads) // 2
    pairs = [(pads[axis], pads[rank + axis]) for axis in reversed(range(rank))]
    while len(pairs) > 1 and pairs[-1] == (0, 0):
        pairs.pop()
    return tuple(pad for each in pairs for pad in each)


def spatial_rank(x: Operand) -> int:
    if not 1 <= x.rank - 2 <= 3:
        raise UnsupportedError(f"PyTorch has it for 1 to 3 spatial axes, not {x.rank - 2}")
    return x.rank - 2


@emits("Conv")
def convolution(
    s: Scope,
    x: Operand,
    weight: Operand,
    bias: Operand | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> str:
    rank = spatial_rank(weight)
    strides, dilations = strides or (1,) * rank, dilations or (1,) * rank
    pads = pads if pads and auto_pad == "NOTSET" else (0,) * 2 * rank
    padded = f"{x}"
    if auto_pad.startswith("SAME"):
        kernel = tuple(weight.size(axis + 2) for axis in range(rank))
        if set(strides) == {1} and all(isinstance(size, int) for size in kernel):
            totals = [(size - 1) * step for size, step in zip(kernel, dilations, strict=True)]
            halves = [total // 2 for total in totals], [total - total // 2 for total in totals]
            pads = (*halves[0], *halves[1]) if auto_pad == "SAME_UPPER" else (*halves[1], *halves[0])
        else:
            lower = auto_pad == "SAME_LOWER" or None
            padded = s.let(call("pad_same", x, kernel, strides, dilations, lower=lower))
    if pads[:rank] != pads[rank:] or min(pads) < 0:
        padded, pads = s.let(call("F.pad", x, torch_pads(pads))), (0,) * 2 * rank
    options = _options(strides, pads[:rank], dilations, group)
    if (slot := slot_of(weight)) is not None and not slot.transposed:
        outputs, inputs, *sizes = slot.array.shape
        constructor = partial(call, f"nn.Conv{rank}d", inputs * group, outputs, per_axis(sizes), **options)
        if found := biased_layer(s, constructor, padded, slot, bias, outputs, rank):
            return found
    return call(f"F.conv{rank}d", padded, weight, *[bias] * (bias is not None), **options)


def kernel_layer(s: Scope, inputs: Sequence[Operand | None], attributes: dict[str, Any]) -> str | None:
    """The core's convolution as a layer, so that its weights have the names of the plain port's."""
    x, weight, bias = (*inputs, None)[:3]
    slot = None if weight is None else slot_of(weight)
    if slot is None or slot.array.ndim != 4 or attributes.get("layout") not in (None, "", "None", "NCHW"):
        return None
    outputs, channels, *sizes = slot.array.shape
    groups = attributes["num_group"]
    options = _options(
        attributes["stride"] or (1,), attributes["pad"] or (0,), attributes["dilate"] or (1,), groups
    )
    kind = "LargeMapConv2d" if s.state.native is None else "KernelConv2d"
    constructor = partial(call, kind, channels * groups, outputs, per_axis(sizes), **options)
    return biased_layer(s, constructor, x, slot, None if attributes["no_bias"] else bias, outputs, 2)


def _options(strides: Ints, pads: Ints, dilations: Ints, groups: int) -> dict[str, Any]:
    return {
        "stride": unless(1, per_axis(strides)),
        "padding": unless(0, per_axis(pads)),
        "dilation": unless(1, per_axis(dilations)),
        "groups": unless(1, groups),
    }


@emits("ConvTranspose")
def transposed_convolution(
    s: Scope,
    x: Operand,
    weight: Operand,
    bias: Operand | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> str:
    rank = spatial_rank(weight)
    strides, dilations = strides or (1,) * rank, dilations or (1,) * rank
    pads = pads if pads and auto_pad == "NOTSET" else (0,) * 2 * rank
    output_padding = output_padding or (0,) * rank
    # torch cuts as much from the end as from the beginning, and then gives back less than a stride.
    given_back = [extra + pads[axis] - pads[rank + axis] for axis, extra in enumerate(output_padding)]
    fits = min(pads) >= 0 and all(0 <= extra < step for extra, step in zip(given_back, strides, strict=True))
    sized = bool(output_shape) or auto_pad.startswith("SAME")
    if fits and not sized:
        options = _options(strides, pads[:rank], dilations, group)
        options["output_padding"] = unless(0, per_axis(given_back))
        if (slot := slot_of(weight)) is not None and not slot.transposed:
            inputs, outputs, *sizes = slot.array.shape
            arguments = inputs, outputs * group, per_axis(sizes)
            constructor = partial(call, f"nn.ConvTranspose{rank}d", *arguments, **options)
            if found := biased_layer(s, constructor, x, slot, bias, outputs * group, rank):
                return found
        return call(f"F.conv_transpose{rank}d", x, weight, *[bias] * (bias is not None), **options)

    full = s.let(call(f"F.conv_transpose{rank}d", x, weight, **_options(strides, (0,), dilations, group)))
    if sized:
        scaled = tuple(f"{x.size(2 + axis)} * {step}" for axis, step in enumerate(strides))
        cut = call(
            "crop_to", full, output_shape[-rank:] or scaled, output_padding, upper=auto_pad == "SAME_UPPER"
        )
    else:
        ends = [extra - pad for extra, pad in zip(output_padding, pads[rank:], strict=True)]
        cut = call("F.pad", full, torch_pads([*(-pad for pad in pads[:rank]), *ends]))
    return cut if bias is None else f"{s.let(cut)} + {call(f'{bias}.view', -1, *[1] * rank)}"
