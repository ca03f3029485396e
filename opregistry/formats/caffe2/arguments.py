"""From an operator's arguments to the attributes of its lowering."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from opregistry import catalog
from opregistry.core import IN_PLACE
from opregistry.formats.caffe2 import engines
from opregistry.formats.caffe2.framework import caffe2
from opregistry.formats.caffe2.netdef import Op
from opregistry.formats.caffe2.weights import Grid


def attributes_of(op: Op, input_grids: Sequence[Grid | None]) -> tuple[dict[str, Any], list[str]]:
    """The attributes, and the names of the arguments that are dropped because Caffe2 never read them."""
    entry, attributes = catalog.find("caffe2", op.type), dict(op.arguments)
    if entry is None or not entry.supported:
        return attributes, []
    if entry.is_open:
        # A plugin's source may read any argument, and may rely on what an in-place output holds.
        overwritten = [op.inputs.index(name) if name in op.inputs else -1 for name in op.outputs]
        return attributes | {IN_PLACE: overwritten}, []
    if "input_scales" in entry.attributes:
        attributes["input_scales"] = [grid[0] if grid else 0.0 for grid in input_grids]
        attributes["input_zero_points"] = [grid[1] if grid else 0 for grid in input_grids]
    attributes.pop("engine", None)
    if engines.is_refused(op):
        # No lowering has an attribute of this name, so the node is refused by it.
        return attributes | {f"engine={op.engine}": True}, []
    # These two read arguments that the lowering may not know, which must not be dropped.
    if engine := engines.server_engine(op):
        return attributes | {"engine": engine}, []
    if op.type == "ATen":
        name = str(attributes.get("operator"))
        return attributes | ({} if catalog.find("aten", name) else {f"operator={name}": True}), []
    unread = [name for name in attributes if name not in entry.attributes]
    kept = {name: value for name, value in attributes.items() if name not in unread}
    return kept, [name for name in unread if not caffe2.ignores(name)]
