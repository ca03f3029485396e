"""Decides whether a node can be one of torch's layers, which own their weights."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import onnx_ir as ir

from opregistry.backends.torch.generator.operand import Operand, dims_of
from opregistry.backends.torch.generator.scope import Scope, stored_behind
from opregistry.backends.torch.generator.state import Slot, is_weight
from opregistry.backends.torch.generator.text import (
    call,
)
from opregistry.graph.value import DType


def slot_of(x: Operand) -> Slot | None:
    """What a layer would hold for this operand, if it is a weight or a constant."""
    if x.const is not None:
        return Slot(x.value, x.const)
    if (stored := stored_behind(x.value)) is None or stored.const_value is None:
        return None
    array, maker = stored.const_value.numpy(), x.value.producer()
    if maker is None:
        return Slot(stored, array)
    if maker.inputs[0] is not stored or x.length is None:
        return None
    if maker.op_type != "Transpose":
        return Slot(stored, array.reshape([int(dim) for dim in x.shape]))
    swaps = array.ndim == 2 and tuple(maker.attributes.get_ints("perm") or (1, 0)) == (1, 0)
    return Slot(stored, array.T, transposed=True) if swaps else None


def vector_slot(x: Operand) -> Slot | None:
    slot = slot_of(x)
    return None if slot is None or slot.transposed else Slot(slot.value, slot.array.reshape(-1))


def layer(s: Scope, constructor: str, **slots: Slot | None) -> str | None:
    """The code of the layer, or None if one of its tensors is computed or belongs to another."""
    given = {role: slot for role, slot in slots.items() if slot is not None}
    if len(given) < len(slots) or len({slot.array.dtype for slot in given.values()}) > 1:
        return None
    if not DType.from_numpy(given["weight"].array.dtype).is_floating_point():
        return None
    return s.state.layer(constructor, given, s.legacy_name)


def following_bias(s: Scope, channels: int, trailing_axes: int) -> tuple[ir.Node, Slot] | None:
    """The Add that alone reads the current node, if it adds one weight to each channel."""
    output = s.node.outputs[0]
    if len(output.uses()) != 1 or output.is_graph_output():
        return None
    [(add, position)] = output.uses()
    other = add.inputs[1 - position] if (add.domain, add.op_type) == ("", "Add") else None
    if other is None or add.graph is not s.node.graph or (slot := vector_slot(Operand(other, str))) is None:
        return None
    dims = dims_of(other) or ()
    fits = dims[-trailing_axes - 1 :] == (channels, *[1] * trailing_axes) and slot.array.size == channels
    return (add, slot) if fits and is_weight(slot.value) and len(dims) <= len(s.result.dims or ()) else None


def biased_layer(
    s: Scope,
    constructor: Callable[..., str],
    x: Any,
    weight: Slot,
    bias: Operand | None,
    channels: int,
    trailing_axes: int,
) -> str | None:
    """Applies a convolution or a linear layer to `x`. A bias that the next node adds becomes the layer's."""
    if bias is not None:
        found = (
            layer(s, constructor(), weight=weight, bias=vector_slot(bias))
            if bias.length == channels
            else None
        )
        return found and call(found, x)
    fused = following_bias(s, channels, trailing_axes)
    if fused and (found := layer(s, constructor(), weight=weight, bias=fused[1])):
        return s.absorb(fused[0], call(found, x))
    found = layer(s, constructor(bias=False), weight=weight)
    return found and call(found, x)
