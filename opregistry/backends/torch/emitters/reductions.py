"""Reductions, running sums and sorting."""

from __future__ import annotations

from collections.abc import Sequence

from opregistry.backends.torch.generator.operand import Number, Operand
from opregistry.backends.torch.generator.scope import Scope, emits
from opregistry.backends.torch.generator.text import (
    call,
    code,
    unless,
)
from opregistry.graph import Ints
from opregistry.graph.value import DType

_REDUCTIONS = {
    "ReduceSum": "{x}.sum({axes})",
    "ReduceMean": "{x}.mean({axes})",
    "ReduceMax": "{x}.amax({axes})",
    "ReduceMin": "{x}.amin({axes})",
    "ReduceProd": "product({x}, {axes})",
    "ReduceL1": "{x}.abs().sum({axes})",
    "ReduceL2": "torch.linalg.vector_norm({x}, 2, {axes})",
    "ReduceSumSquare": "{x}.square().sum({axes})",
    "ReduceLogSum": "{x}.sum({axes}).log()",
    "ReduceLogSumExp": "{x}.logsumexp({axes})",
}
_NEED_FLOATS = ("ReduceMean", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp")


@emits(*_REDUCTIONS)
def reduction(
    s: Scope,
    x: Operand,
    given: Operand | None = None,
    *,
    axes: Ints = (),
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Operand | str:
    op_type = s.node.op_type
    listed = tuple(given.items()) if given is not None else axes
    if not listed and noop_with_empty_axes:
        return x
    listed = listed or tuple(range(x.rank))
    template = _REDUCTIONS[op_type]
    if op_type in ("ReduceMax", "ReduceMin") and _may_be_empty(x, listed):
        template = "extreme({x}, {axes}" + (", largest=False)" if op_type == "ReduceMin" else ")")
    arguments = code(listed[0] if len(listed) == 1 else listed) + ", keepdim=True" * bool(keepdims)
    if x.is_float:
        return template.format(x=x, axes=arguments)
    result = template.format(x=f"{x}.double()" if op_type in _NEED_FLOATS else x, axes=arguments)
    keeps_type = op_type in ("ReduceMax", "ReduceMin") or (
        x.dtype == DType.INT64 and op_type not in _NEED_FLOATS
    )
    return result if keeps_type else f"{result}.to({s.dtype(x.dtype)})"


def _may_be_empty(x: Operand, axes: Sequence[Number]) -> bool:
    """Lists of detections can be, and torch refuses their maximum. Feature maps are taken not to be."""
    if x.dims is None or any(isinstance(axis, str) for axis in axes):
        return True
    return any(x.dims[axis] == 0 or (isinstance(x.dims[axis], str) and x.rank < 4) for axis in axes)


@emits("ArgMax", "ArgMin")
def arg_extremum(
    s: Scope, x: Operand, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> str:
    searched = f"{x}.flip({axis})" if select_last_index else f"{x}"
    first = call(f"{searched}.{s.node.op_type.lower()}", axis, keepdim=bool(keepdims) or None)
    return f"{x.size(axis)} - 1 - {first}" if select_last_index else first


@emits("CumSum")
def cumulative_sum(s: Scope, x: Operand, axis: Operand, *, exclusive: int = 0, reverse: int = 0) -> str:
    dim = axis.scalar()
    terms = s.let(call(f"{x}.flip", dim) if reverse else f"{x}")
    terms = s.let(call("shifted", terms, dim) if exclusive else terms)
    sums = call(
        f"{terms}.cumsum", dim, dtype=None if x.is_float or x.dtype == DType.INT64 else s.dtype(x.dtype)
    )
    return call(f"{sums}.flip", dim) if reverse else sums


@emits("TopK")
def top_k(
    s: Scope, x: Operand, k: Operand, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> list[str]:
    return s.unpack(call("stable_topk", x, k.scalar(), axis, largest=unless(True, bool(largest))), 2)


@emits("Unique")
def unique(s: Scope, x: Operand, *, axis: int | None = None, sorted: int = 1) -> list[str]:
    return s.unpack(call("unique", x, dim=axis, by_value=unless(True, bool(sorted))), 4)
