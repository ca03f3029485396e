"""Stops a run where the legacy framework stopped, as for an id outside its table.

A check gates a value: whatever reads the result runs only after the check has passed, and a check whose
result nothing reads is dropped. In a graph for PyTorch it is one node. Standard ONNX has no assertion, so
there it is a *trap*, a Reshape of one element to two, and a *gate*, which joins the trap to the value.
"""

from __future__ import annotations

import re

import onnx_ir as ir

from opregistry.errors import Error
from opregistry.graph.builder import Builder
from opregistry.graph.node_writer import attribute
from opregistry.graph.training import DOMAIN
from opregistry.graph.value import DType, Size, Value

# The key of a node's `meta` that marks a trap or a gate.
_ROLE = "opregistry.check"

_MULTIPLIABLE = (DType.INT32, DType.INT64)


def require(g: Builder, x: Value, holds: Value | bool, message: str, is_index: bool = False) -> Value:
    """`x`, once every element of `holds` is true. Otherwise the run fails with `message`.

    `x` holds numbers or booleans. What is known to be false is refused at once. `is_index` says that a run
    could go on safely with 0 in place of `x`, so that a GPU need not stop for the verdict.
    """
    holds = g.cast(holds, DType.BOOL)
    if holds.const is not None:
        if not holds.const.all():
            raise Error(message)
        return x
    if 0 in (holds.dims or ()):
        return x
    if g.target.runtime == "torch":
        kind = "RequireIndex" if is_index and g.target.serves else "Require"
        [gated] = g.node(DOMAIN, kind, [x, holds], [attribute("message", message)], [(x.dtype, x.dims)])
    else:
        gated = _gate(g, x, _all(g, holds), message)
    gated.items = x.items
    return gated


def in_range(g: Builder, ids: Value, count: Size, what: str = "an index", from_end: bool = False) -> Value:
    """`ids`, which must lie in [0, count), or with `from_end` in [-count, count).

    `what` is the subject of the message, such as "a label".
    """
    wide = ids if ids.is_float or ids.dtype == DType.INT64 else g.cast(ids, DType.INT64)
    end = g.cast(count, wide.dtype)
    holds = (wide > (-1 - end if from_end else -1)) & (wide < end)
    bound = f"{count}" if isinstance(count, int) else "the size of its axis"
    least = "" if from_end else "at least 0 and "
    return require(
        g, ids, holds, f"{what} is out of range: it must be {least}less than {bound}", is_index=True
    )


def is_trap(node: ir.Node) -> bool:
    """Its shape operand is computed from data, but its output always has one element."""
    return bool(node.meta.get(_ROLE) == "trap")


def is_gate(node: ir.Node) -> bool:
    """Replacing its output by its first input removes the check."""
    return bool(node.meta.get(_ROLE) == "gate") or (node.domain, node.op_type) == (DOMAIN, "Require")


def trap_name(legacy_name: str, message: str) -> str:
    """The last slash of a node's name ends the name of its legacy node."""
    return f"{legacy_name}/Require[{message.replace('/', '|')}]"


def message_in(node_name: str) -> str | None:
    """What a trap of this name reports. A runtime's error, and a saved file, keep only the name."""
    found = re.search(r"/Require\[([^/]*)\][^/]*$", node_name)
    return found[1] if found else None


def _all(g: Builder, holds: Value) -> Value:
    """[1] if all are true, else [0]."""
    flags = g.cast(holds, DType.INT64)
    if holds.dims is None or holds.rank != 1:
        flags = g.reshape(flags, [-1])
    if flags.dims == (1,):
        return flags
    if not isinstance(flags.shape[0], int):
        # onnxruntime's CUDA provider cannot reduce an empty axis.
        flags = g.vector([1, flags])
    return g.ReduceMin(flags, keepdims=True)


def _gate(g: Builder, x: Value, passed: Value, message: str) -> Value:
    if x.dtype.is_integer() and x.dtype not in _MULTIPLIABLE:
        return g.cast(_gate(g, g.cast(x, DType.INT64), passed, message), x.dtype)
    one = g.const([1], x.dtype)
    # With no shape declared, no pass takes the Reshape for one that does nothing.
    [trapped] = g.node("", "Reshape", [one, 2 - passed], [], [(one.dtype, None)])
    trap = g.nodes[-1]
    trap.name = g.unique(trap_name(g.prefix, message))
    trap.meta[_ROLE] = "trap"
    [token] = g.node("", "Gather", [trapped, g.const(0)], [], [(one.dtype, ())])
    [gated] = g.node("", "And" if x.dtype == DType.BOOL else "Mul", [x, token], [], [(x.dtype, x.dims)])
    g.nodes[-1].meta[_ROLE] = "gate"
    return gated
