"""Core operators, as calls of `torch.ops`."""

from __future__ import annotations

from typing import Any

from opregistry.backends.torch.emitters.convolution import kernel_layer
from opregistry.backends.torch.generator.operand import Operand
from opregistry.backends.torch.generator.scope import CORE, Scope, emits
from opregistry.backends.torch.generator.text import (
    Quoted,
    call,
)
from opregistry.core import ATTRIBUTE_NAMES, DOMAIN_PREFIX, find_operator
from opregistry.errors import UnsupportedError


@emits(CORE[1], domain=CORE[0])
def core_operator(s: Scope, /, *inputs: Operand | None, **attributes: Any) -> list[str]:
    framework = s.node.domain.removeprefix(DOMAIN_PREFIX)
    kernel = find_operator(framework, s.node.op_type)
    if kernel is None:
        raise UnsupportedError("the core has no such operator")
    ports = kernel.schema.inputs
    arguments: list[Any] = [*inputs, *[None] * (len(ports) - len(inputs))]
    for position, port in enumerate(ports):
        if port.variadic:
            stop = len(inputs) - (len(ports) - 1 - position)
            arguments = [*arguments[:position], list(inputs[position:stop]), *inputs[stop:]]
    # Not the shortened floats: a kernel may compare with a threshold in float64.
    exact = {name: each.value for name, each in s.node.attributes.items()}
    given = {name: list(value) if isinstance(value, tuple) else value for name, value in exact.items()}
    bound = kernel.bind(given)
    if (framework, kernel.name) == ("mxnet", "Convolution") and (found := kernel_layer(s, inputs, bound)):
        return [found]
    keywords = {name: _literal(bound[name]) for name in attributes}
    operator = _member(_member("torch.ops", framework.replace(".", "_")), kernel.name)
    if kernel.is_open:
        keywords.pop(ATTRIBUTE_NAMES, None)
        layer = call("opregistry.torch.PluginLayer", operator, **keywords)
        expression = call(s.state.stateless_layer(s.legacy_name, layer), *arguments)
        return [expression] if len(s.node.outputs) == 1 else s.unpack(expression, len(s.node.outputs))
    expression = call(operator, *arguments, **keywords)
    outputs = kernel.schema.outputs
    if len(outputs) == 1 and not outputs[0].variadic:
        return [expression]
    # A node leaves out the absent outputs at its end, for which torch.ops gives None.
    return s.unpack(expression, len(s.node.outputs if any(port.variadic for port in outputs) else outputs))


def _member(owner: str, name: str) -> str:
    return f"{owner}.{name}" if name.isidentifier() else call("getattr", owner, Quoted(name))


def _literal(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_literal(item) for item in value]
    return Quoted(value) if isinstance(value, str) else value
