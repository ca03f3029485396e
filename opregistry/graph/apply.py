"""Writes one legacy operator into a graph: as a core node, or through its lowering."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from opregistry.catalog import Entry
from opregistry.core import DOMAIN_PREFIX
from opregistry.errors import NoKernelError, UnsupportedError
from opregistry.graph.lowering import lowering_of
from opregistry.graph.node_writer import NodeWriter, attribute
from opregistry.graph.open_node import open_node
from opregistry.graph.target import Target
from opregistry.graph.value import Dim, DType, Value

if TYPE_CHECKING:
    from opregistry.core import _core


def check(entry: Entry, attributes: Mapping[str, Any], target: Target) -> None:
    """Raises what `apply` would raise for these attributes, whatever the inputs."""
    if lowering := lowering_of(entry):
        lowering.signature.bind_attributes(lowering.relevant(attributes))
    elif entry.kernel is None:
        raise UnsupportedError("not supported" + (f" ({entry.why_left_out})" if entry.why_left_out else ""))
    elif target.native is False and target.runtime == "onnx":
        raise UnsupportedError("it has no form in standard ONNX; use native=True, or --native")
    elif not entry.kernel.is_open:
        entry.kernel.bind(dict(attributes))


def apply(g: NodeWriter, entry: Entry, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> list[Any]:
    lowering = lowering_of(entry)
    if lowering is None:
        check(entry, attributes, g.target)
        assert entry.kernel is not None
        return core_node(g, entry.kernel, inputs, attributes)

    relevant = lowering.relevant(attributes)
    inputs, keywords = lowering.signature.bind_inputs(inputs), lowering.signature.bind_attributes(relevant)
    if entry.kernel is not None:
        # The passes for serving fold into standard nodes, so there a kernel must win everywhere.
        runtimes = {"onnx", "torch"} if g.target.serves else {g.target.runtime}
        native = runtimes.issubset(lowering.kernel_wins_in) if g.target.native is None else g.target.native
        try:
            if native:
                return core_node(g, entry.kernel, inputs, relevant)
            # So that both forms refuse a call in the same words.
            if not entry.kernel.is_open:
                _infer(g, entry.kernel, inputs, relevant)
        except NoKernelError:
            pass
    results = lowering.function(g, *inputs, **keywords)
    return list(results) if isinstance(results, list | tuple) else [results]


def core_node(
    g: NodeWriter, kernel: _core.Operator, inputs: Sequence[Value | None], attributes: Mapping[str, Any]
) -> list[Value | None]:
    if kernel.is_open:
        return list(open_node(g, kernel, inputs, attributes))
    types = _infer(g, kernel, inputs, attributes)
    given = list(inputs)
    while given and given[-1] is None:
        given.pop()
    # Defaults are left out: ONNX would round them to float32.
    defaults = {spec.name: spec.default for spec in kernel.schema.attributes}
    typed = [
        attribute(name, value)
        for name, value in kernel.bind(dict(attributes)).items()
        if value != defaults[name]
    ]
    declared = [each or (DType.FLOAT, None) for each in types]
    # onnxruntime checks the type of an output that is listed, while torch.ops gives None in its place.
    while g.target.runtime == "onnx" and len(declared) > 1 and types[len(declared) - 1] is None:
        declared.pop()
    outputs = g.node(DOMAIN_PREFIX + kernel.framework, kernel.name, given, typed, declared)
    return [outputs[index] if each else None for index, each in enumerate(types)]


@dataclass(frozen=True)
class _Free:
    """What the core's shape functions compute with in place of a free size."""

    g: NodeWriter
    symbol: str

    def _combined(self, other: _Free | int) -> _Free:
        return _Free(self.g, self.g.symbols.derived([self.symbol, _to_dim(other)]))

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __floordiv__ = __rfloordiv__ = _combined


def _to_dim(size: _Free | int) -> Dim:
    return size.symbol if isinstance(size, _Free) else size


def _infer(
    g: NodeWriter, kernel: _core.Operator, inputs: Sequence[Value | None], attributes: Mapping[str, Any]
) -> list[tuple[DType, list[Dim]] | None]:
    types = [
        None
        if value is None
        else (int(value.dtype), [_Free(g, dim) if isinstance(dim, str) else dim for dim in value.shape])
        for value in inputs
    ]
    results = kernel.infer(types, dict(attributes), lambda: _Free(g, g.symbols.derived()))
    return [each and (DType(each[0]), [_to_dim(size) for size in each[1]]) for each in results]
