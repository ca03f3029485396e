"""The node of `graph/checks.py`."""

from __future__ import annotations

from opregistry.backends.torch.generator.operand import Operand
from opregistry.backends.torch.generator.scope import Scope, emits
from opregistry.backends.torch.generator.text import Quoted, call
from opregistry.graph.training import DOMAIN


@emits("Require", "RequireIndex", domain=DOMAIN)
def require(s: Scope, x: Operand, holds: Operand, *, message: str) -> str:
    function = "require" if s.node.op_type == "Require" else "require_index"
    return call(function, x, holds, Quoted(f"{s.legacy_name}: {message}"))
