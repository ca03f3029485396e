"""Writes a node for a plugin's operator, whose shape function takes only numbers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from opregistry.catalog import lists
from opregistry.core import DOMAIN_PREFIX, OUTPUT_COUNT
from opregistry.errors import Error
from opregistry.graph.node_writer import NodeWriter, attribute
from opregistry.graph.value import DType, Value

if TYPE_CHECKING:
    from opregistry.core import _core

# Stands for every free size. It has many divisors, so that most checks pass.
_TRIAL_SIZE = 840

# What MXNet put on nodes of every kind.
_HINTS = ("__", "lr_mult", "wd_mult", "ctx_group")


def open_node(
    g: NodeWriter, kernel: _core.Operator, inputs: Sequence[Any], attributes: Mapping[str, Any]
) -> list[Value]:
    values: list[Value | None] = lists.flat(inputs)
    while values and values[-1] is None:
        values.pop()
    # Paddle gives a node many attributes of its own beside the operator's.
    known = kernel.legacy_names[2] if kernel.lists_all_attributes else None
    kept = {
        name: value
        for name, value in attributes.items()
        if value is not None and not name.startswith(_HINTS) and (known is None or name in known)
    }
    if g.output_count and kernel.framework == "caffe2":
        kept[OUTPUT_COUNT] = g.output_count

    def infer(shapes: Sequence[Sequence[Any]]) -> list[Any]:
        types = [
            None if x is None else (int(x.dtype), shape) for x, shape in zip(values, shapes, strict=True)
        ]
        return kernel.infer(types, kept, lambda: None)

    shapes = [() if value is None else value.shape for value in values]
    is_free = any(isinstance(size, str) for shape in shapes for size in shape)
    try:
        found = infer(
            [[_TRIAL_SIZE if isinstance(size, str) else size for size in shape] for shape in shapes]
        )
    except Error as error:
        if not is_free or "plugins.declare" in str(error):
            raise
        found, is_free = infer([() if value is None else g.static_shape(value) for value in values]), False
    # A trial tells only dtypes and ranks.
    types = [(DType(dtype), [None] * len(sizes) if is_free else sizes) for dtype, sizes in found]
    typed = [attribute(name, value) for name, value in kept.items()]
    return g.node(DOMAIN_PREFIX + kernel.framework, kernel.name, values, typed, types)
