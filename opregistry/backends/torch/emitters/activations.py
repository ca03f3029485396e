"""Finds the activations that opset 17 can only spell as products, and that torch has by name."""

from __future__ import annotations

import math

import onnx_ir as ir

from opregistry.backends.torch.generator.scope import Scope


def named_activation(s: Scope) -> str | None:
    """The current Mul as one call. The nodes that it covers are then dead code."""
    factors = _factors(s.node.outputs[0], depth=2)
    for x in factors:
        others = [each for each in factors if each is not x]
        if len(factors) == 2 and others and _operands(others[0], "Sigmoid") == [x]:
            return f"F.silu({s.operand(x)})"
        if len(others) == 2 and len(factors) == 3:
            for half, gate in (others, others[::-1]):
                if _is_number(s, half, 0.5) and _is_erf_gate(s, gate, x):
                    return f"F.gelu({s.operand(x)})"
    return None


def _operands(value: ir.Value | None, op_type: str) -> list[ir.Value]:
    node = None if value is None else value.producer()
    if node is None or (node.domain, node.op_type) != ("", op_type):
        return []
    return [each for each in node.inputs if each is not None]


def _factors(value: ir.Value, depth: int) -> list[ir.Value]:
    """A product that is read twice is a factor as it stands."""
    operands = _operands(value, "Mul") if depth == 2 or (depth and len(value.uses()) == 1) else []
    return [factor for each in operands for factor in _factors(each, depth - 1)] or [value]


def _is_number(s: Scope, value: ir.Value, number: float) -> bool:
    fixed = s.operand(value).fixed() if value.shape == () else None
    tolerance = 1e-15 if value.dtype == ir.DataType.DOUBLE else 1e-7
    return fixed is not None and math.isclose(fixed[0], number, rel_tol=tolerance)


def _beside(s: Scope, value: ir.Value | None, op_type: str, number: float) -> ir.Value | None:
    """The other operand, if `value` combines it with this number."""
    operands = _operands(value, op_type)
    for first, second in [operands, operands[::-1]][: 1 if op_type == "Div" else 2] if operands else []:
        if _is_number(s, second, number):
            return first
    return None


def _is_erf_gate(s: Scope, gate: ir.Value, x: ir.Value) -> bool:
    """1 + erf(x / sqrt(2))"""
    return any(
        _beside(s, scaled, "Div", math.sqrt(2)) is x or _beside(s, scaled, "Mul", math.sqrt(0.5)) is x
        for scaled in _operands(_beside(s, gate, "Add", 1.0), "Erf")
    )
