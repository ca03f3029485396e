"""Writes a node for a plugin's operator, which has no schema, and may keep state between runs."""

from __future__ import annotations

import uuid
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import onnx_ir as ir

from opregistry import core
from opregistry.catalog import lists
from opregistry.errors import Error
from opregistry.graph.node_writer import NodeWriter, attribute
from opregistry.graph.symbols import SizeNeeded
from opregistry.graph.value import DType, Value

if TYPE_CHECKING:
    from opregistry.core import _core

# Each stands for every free size, and has many divisors so that most checks pass. MXNet's operators have
# shape functions. The others' kernels are run, which needs small tensors.
_SIZE_TO_INFER_WITH, _SIZE_TO_RUN_WITH = 840, 12

# What MXNet put on nodes of every kind.
_HINTS = ("__", "lr_mult", "wd_mult", "ctx_group")


def open_node(
    g: NodeWriter, kernel: _core.Operator, inputs: Sequence[Any], attributes: Mapping[str, Any]
) -> list[Any]:
    values: list[Value | None] = lists.flat(inputs)
    while values and values[-1] is None:
        values.pop()
    input_ports, output_ports, attribute_names = kernel.legacy_names
    # Paddle gives a node many attributes of its own beside the operator's.
    kept = {
        name: _joined(value)
        for name, value in attributes.items()
        if value is not None
        and not name.startswith(_HINTS)
        and name not in (core.ATTRIBUTE_NAMES, core.EXPECTED_TYPES)
        and (name in (*attribute_names, core.LIST_LENGTHS) or not kernel.lists_all_attributes)
    }
    if kept:
        kept[core.ATTRIBUTE_NAMES] = ",".join(kept)
    has_gaps = any(value is None for value in values) and kernel.framework == "paddle"
    if (has_gaps or sum("*" in port for port in input_ports) > 1) and core.LIST_LENGTHS not in kept:
        # onnxruntime takes no gap in a list of inputs, so a port that is left out has a length of 0.
        kept[core.LIST_LENGTHS] = [sum(x is not None for x in lists.flat([each])) for each in inputs]
        values = [value for value in values if value is not None]
    list_ports = [index for index, port in enumerate(output_ports) if "*" in port]
    if g.output_count and (kernel.framework == "caffe2" or list_ports):
        kept[core.OUTPUT_COUNT] = g.output_count

    types = _output_types(g, kernel, values, kept)
    kept[core.EXPECTED_TYPES] = [
        number
        for dtype, sizes in types
        for number in (int(dtype), len(sizes), *(-1 if size is None else size for size in sizes))
    ]
    typed = [attribute(name, value) for name, value in kept.items()]
    outputs = g.node(core.DOMAIN_PREFIX + kernel.framework, kernel.name, values, typed, types)
    if len(list_ports) != 1:
        return outputs
    return lists.grouped(outputs, (*[None] * list_ports[0], len(outputs) - len(output_ports) + 1))


def _joined(value: Any) -> Any:
    """The core has no list of strings."""
    is_words = isinstance(value, list | tuple) and value and all(isinstance(each, str) for each in value)
    return ",".join(value) if is_words else value


def _output_types(
    g: NodeWriter, kernel: _core.Operator, values: Sequence[Value | None], attributes: dict[str, Any]
) -> list[tuple[DType, list[int | None]]]:
    """The source takes only numbers for sizes. Made-up ones tell the dtypes and ranks of the outputs."""
    made_up = _SIZE_TO_INFER_WITH if kernel.framework == "mxnet" else _SIZE_TO_RUN_WITH
    free = {size for value in values if value is not None for size in value.shape if isinstance(size, str)}
    types = [
        None if x is None else (int(x.dtype), [made_up if size in free else size for size in x.shape])
        for x in values
    ]
    # The input sizes behind the free ones. Without any, only the data decides them.
    origins = g.symbols.origins(free)
    try:
        found = kernel.infer(
            types, attributes | ({core.MADE_UP_SIZES: True} if origins else {}), lambda: None
        )
    except Error:
        if origins:
            raise SizeNeeded(origins) from None
        raise
    written = [each for each in found if each is not None]
    if None in found[: len(written)]:
        raise Error(f"it leaves its output {found.index(None)} unwritten")
    return [(DType(dtype), [None] * len(sizes) if free else sizes) for dtype, sizes in written]


class NodeStates:
    """What the plugins' nodes of one model keep between runs, however often the model is lowered."""

    def __init__(self) -> None:
        self._owner = uuid.uuid4().hex
        self._held: dict[str, _core.NodeState] = {}

    def attach(self, model: ir.Model) -> None:
        for node in model.graph.all_nodes():
            if node.domain.startswith(core.DOMAIN_PREFIX) and core.EXPECTED_TYPES in node.attributes:
                name = f"{self._owner}/{node.name}"
                self._held[name] = core.node_state(name)
                node.attributes[core.STATE] = attribute(core.STATE, name)

    def clear(self) -> None:
        """The next run is the first again."""
        for state in self._held.values():
            state.clear()
