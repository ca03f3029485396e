"""From an operator's arguments to the attributes of its lowering."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from opregistry import catalog
from opregistry.formats.caffe2.framework import caffe2
from opregistry.formats.caffe2.netdef import Op
from opregistry.formats.caffe2.weights import Grid

# The Int8 operators that only move or compare codes.
_KEEPS_GRID = re.compile(
    r"Int8(Gather|Relu|MaxPool(Relu)?|Concat|ChannelShuffle|Flatten|Reshape|Transpose|Slice|ResizeNearest)"
)


def grid_of(op: Op, input_grids: Sequence[Grid | None]) -> Grid | None:
    """That of its first output."""
    if not op.type.startswith(("Int8", "Quantize")) or op.type.endswith("Dequantize"):
        return None
    if _KEEPS_GRID.fullmatch(op.type) and input_grids:
        return input_grids[0]
    scale, zero = op.arguments.get("Y_scale", 1.0), op.arguments.get("Y_zero_point", 0)
    return (scale, zero) if isinstance(scale, int | float) and isinstance(zero, int) else None


def attributes_of(op: Op, input_grids: Sequence[Grid | None]) -> tuple[dict[str, Any], list[str]]:
    """The attributes, and the names of the arguments that are dropped because Caffe2 never read them."""
    entry, attributes = catalog.find("caffe2", op.type), dict(op.arguments)
    if entry is None or not entry.supported:
        return attributes, []
    if entry.is_open:
        return attributes, []  # a plugin's source may read any
    if "input_scales" in entry.attributes:
        attributes["input_scales"] = [grid[0] if grid else 0.0 for grid in input_grids]
        attributes["input_zero_points"] = [grid[1] if grid else 0 for grid in input_grids]
    if _engine_changes_result(op):
        # No lowering has an attribute of this name, so the node is refused by it.
        return attributes | {f"engine={op.engine}": True}, []
    if "DNNLOWP" in op.engine:
        return attributes, []  # that engine reads arguments of its own, which must not be dropped
    unread = [name for name in attributes if name not in entry.attributes]
    kept = {name: value for name, value in attributes.items() if name not in unread}
    return kept, [name for name in unread if not caffe2.ignores(name)]


def _engine_changes_result(op: Op) -> bool:
    """GREEDY searches for each row's range. DNNLOWP quantises by the data's range where it has no Y_scale."""
    if "DNNLOWP" not in op.engine:
        return "GREEDY" in op.engine or "FAKE" in op.engine.upper()
    is_static = "Y_scale" in op.arguments or _KEEPS_GRID.fullmatch(op.type) or op.type.endswith("Dequantize")
    # It also takes a fused Relu's zero point to be 0.
    is_shifted = re.fullmatch(r"Int8\w+Relu", op.type) is not None and bool(op.arguments.get("Y_zero_point"))
    differs = is_shifted or op.type in ("Int8AveragePool", "Int8Sigmoid")
    return op.engine != "DNNLOWP" or not is_static or differs
