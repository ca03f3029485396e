"""Matrix products, and PRelu."""

from __future__ import annotations

from functools import partial

from opregistry.backends.torch.emitters.layers import biased_layer, layer, slot_of, vector_slot
from opregistry.backends.torch.generator.operand import Operand, dims_of
from opregistry.backends.torch.generator.scope import Scope, emits
from opregistry.backends.torch.generator.state import Slot
from opregistry.backends.torch.generator.text import (
    Quoted,
    call,
    code,
    unless,
)


def _linear_layer(s: Scope, x: Operand, weight: Operand, bias: Operand | None, in_first: bool) -> str | None:
    """`in_first`: the weight is [in, out], the reverse of nn.Linear's."""
    slot = slot_of(weight)
    if (
        slot is None
        or slot.array.ndim != 2
        or dims_of(slot.value) not in (slot.array.shape, slot.array.T.shape)
    ):
        return None
    if not slot.transposed and dims_of(slot.value) != slot.array.shape:
        return None
    if in_first:
        slot = Slot(slot.value, slot.array.T, not slot.transposed)
    outputs, inputs = slot.array.shape
    if bias is not None and (bias.dims or ())[-1:] != (outputs,):
        return None
    return biased_layer(s, partial(call, "nn.Linear", inputs, outputs), x, slot, bias, outputs, 0)


@emits("Gemm")
def gemm(
    s: Scope,
    a: Operand,
    b: Operand,
    c: Operand | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> str:
    left, c = f"{a}.T" if transA else f"{a}", c if beta else None
    if alpha == 1 and (c is None or beta == 1) and not transA and a.is_float:
        if found := _linear_layer(s, a, b, c, in_first=not transB):
            return found
        if transB and (c is None or c.dims == b.shape[:1]):
            return call("F.linear", a, b, *[c] * (c is not None))
    right = f"{b}.T" if transB else f"{b}"
    if c is not None:
        return call("torch.addmm", c, left, right, beta=unless(1, beta), alpha=unless(1, alpha))
    return f"{left} @ {right}" if alpha == 1 else f"({left} @ {right}) * {code(alpha)}"


@emits("MatMul")
def matmul(s: Scope, a: Operand, b: Operand) -> str:
    if not a.is_float:
        return call("integer_matmul", a, b)
    return _linear_layer(s, a, b, None, in_first=True) or f"{a} @ {b}"


@emits("Einsum")
def einsum(s: Scope, *operands: Operand, equation: Quoted) -> str:
    result = call("torch.einsum", equation, *operands)
    # PyTorch sums integers as int64.
    return result if operands[0].is_float else f"{result}.to({s.dtype(operands[0].dtype)})"


@emits("Det")
def determinant(s: Scope, x: Operand) -> str:
    return f"torch.linalg.det({x})"


@emits("PRelu")
def prelu(s: Scope, x: Operand, slope: Operand) -> str:
    if x.is_float and x.dims is not None and slope.dims is not None and slope.rank <= x.rank:
        aligned = (1,) * (x.rank - slope.rank) + slope.dims
        if all(size == 1 for axis, size in enumerate(aligned) if axis != 1):
            found = layer(s, call("nn.PReLU", slope.length), weight=vector_slot(slope))
            return call(found, x) if found else f"F.prelu({x}, {slope}.flatten())"
    return f"torch.where({x} > 0, {x}, {x} * {slope})"
