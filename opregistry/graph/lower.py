"""The lowering pass: from a legacy graph to one of standard ONNX, core and training nodes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from opregistry import catalog
from opregistry.catalog import lists
from opregistry.core import DOMAIN_PREFIX, require_built
from opregistry.errors import Error, FileError, UnsupportedError
from opregistry.graph import apply, bounds
from opregistry.graph.builder import Builder
from opregistry.graph.legacy import (
    WRITER,
    Body,
    LegacyGraph,
    attributes_of,
    needed_nodes,
    operands_of,
    results_for,
    subgraphs,
)
from opregistry.graph.symbols import Axis, SizeNeeded
from opregistry.graph.target import OPSET, Target
from opregistry.graph.training import FROZEN, WEIGHT
from opregistry.graph.value import DType, Value
from opregistry.io.limits import LimitError

# The oldest that admits the opset, so that the most runtimes load the file.
IR_VERSION = 8

# What a lowering meets in a tensor or a list of the wrong length, or in a size of 0, as when it unpacks
# the four sizes of an image. Any other exception is a bug of ours, and is left to look like one.
_BAD_SIZES = (ArithmeticError, IndexError, ValueError)

# The dtype and the sizes of each input that the caller has shown. A size of None must stay free.
Examples = Mapping[str, tuple[DType, Sequence[Any]]]


class ExampleNeeded(Error):
    """The files leave open a dtype, rank or size that lowering depends on."""


@dataclass
class Lowered:
    model: ir.Model
    # The input sizes that this graph is only right for.
    pinned: dict[Axis, int]
    # For each legacy output, whether the graph has it. Only a direct call can lack one.
    produced: list[bool]
    # What each tensor of the legacy graph became, in the order that they are computed.
    tensors: dict[ir.Value, ir.Value] = field(default_factory=dict)
    # The model is a valid ONNX file as it was read.
    untouched: bool = False
    # As in its target.
    native: bool | None = False
    # The legacy nodes that stay float32 when the others become float16.
    overflowing: frozenset[str] = frozenset()

    @property
    def core_nodes(self) -> list[ir.Node]:
        return [node for node in self.model.graph.all_nodes() if node.domain.startswith(DOMAIN_PREFIX)]


def lower(
    source: LegacyGraph, target: Target, examples: Examples, fixed: Mapping[Axis, int] | None = None
) -> Lowered:
    """`fixed` gives the input sizes to pin, whether or not a lowering needs them."""
    if target.native:
        require_built("native=True, or --native,")
    if missing := source.missing_weights:
        raise FileError(
            f"The model was loaded without {len(missing)} of its weights, such as {missing[0]!r}."
        )
    nodes = [node for node in needed_nodes(source.graph) if target.losses or node not in source.label_nodes]
    if source.original and target.runtime == "onnx" and not fixed and _as_declared(source, examples):
        with suppress(ir.serde.SerdeError):  # onnx-ir has no maps
            model = source.original.whole_model()
            bounds.check_untouched(model.graph)
            return Lowered(model, _declared_sizes(source), [True] * len(model.graph.outputs), untouched=True)
    refuse_blockers(nodes, target)
    pinned = dict(fixed or {})
    while True:
        try:
            return _lower_once(source, nodes, target, examples, pinned)
        except SizeNeeded as need:
            if unknown := [
                f"axis {axis} of {name!r}"
                for name, axis in sorted(need.axes)
                if name not in examples or examples[name][1][axis] is None
            ]:
                raise ExampleNeeded(
                    f"This model depends on the size of {', '.join(unknown)}. Give an example input."
                ) from None
            pinned |= {(name, axis): int(examples[name][1][axis]) for name, axis in need.axes}


def _declared_sizes(source: LegacyGraph) -> dict[Axis, int]:
    return {
        (value.name or "", axis): size
        for value in source.graph.inputs
        for axis, size in enumerate(value.shape or ())
        if isinstance(size, int)
    }


def _as_declared(source: LegacyGraph, examples: Examples) -> bool:
    shown = [(value, *examples[value.name or ""]) for value in source.graph.inputs if value.name in examples]
    return all(
        dtype == value.dtype
        and (value.shape is None or len(sizes) == len(value.shape))
        and all(
            size == dim for size, dim in zip(sizes, value.shape or (), strict=False) if isinstance(dim, int)
        )
        for value, dtype, sizes in shown
    )


def refuse_blockers(nodes: Iterable[ir.Node], target: Target) -> None:
    if found := blockers(nodes, target):
        raise UnsupportedError(
            found[0] if len(found) == 1 else "\n  ".join([f"{len(found)} things block this model:", *found])
        )


def blockers(nodes: Iterable[ir.Node], target: Target) -> list[str]:
    """Every operator and attribute that cannot be lowered, a line each."""
    found: dict[str, list[str]] = defaultdict(list)
    for node in with_inner_nodes(nodes):
        try:
            if writer := node.meta.get(WRITER):
                writer.check(node, target)
            else:
                apply.check(_entry(node), _attributes(node, lambda graph, inputs: []), target)
        except Error as error:
            found[_with_operator(node, error)].append(node.name or "")
    return [f"{reason} (node {_some_of(names)})" for reason, names in found.items()]


def _some_of(names: list[str]) -> str:
    """Names that repeat tell of kinds of node, such as Detectron's Python classes, so each is shown."""
    distinct = list(dict.fromkeys(names))
    shown = distinct[: 5 if len(distinct) < len(names) else 1]
    rest = len(names) - len(shown)
    return ", ".join(map(repr, shown)) + (f" and {rest} more" if rest else "")


def with_inner_nodes(nodes: Iterable[ir.Node]) -> Iterator[ir.Node]:
    """These nodes, each followed by those that its subgraphs need."""
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from with_inner_nodes(needed_nodes(graph))


def _entry(node: ir.Node) -> catalog.Entry:
    if entry := catalog.find(node.domain, node.op_type):
        return entry
    raise UnsupportedError("no such operator is known")


def _attributes(node: ir.Node, lower_body: Callable[[ir.Graph, Sequence[Any]], list[Any]]) -> dict[str, Any]:
    return {
        name: Body(value, lower_body) if isinstance(value, ir.Graph) else value
        for name, value in attributes_of(node).items()
    }


def lower_nodes(g: Builder, nodes: Iterable[ir.Node], values: dict[ir.Value, Any]) -> list[Any]:
    """Lowers nodes in order, reading their inputs from `values` and adding their outputs to it.

    Returns the results of the last one.
    """

    def lower_body(graph: ir.Graph, inputs: Sequence[Any]) -> list[Any]:
        outer = g.prefix, g.output_count
        values.update(zip(graph.inputs, inputs, strict=True))
        lower_nodes(g, needed_nodes(graph), values)
        g.prefix, g.output_count = outer
        return [values[value] for value in graph.outputs]

    results: list[Any] = []
    for node in nodes:
        g.prefix, g.output_count = node.name or node.op_type, len(node.outputs) or None
        try:
            if writer := node.meta.get(WRITER):
                results = writer.write(g, node, values)
            else:
                results = apply.apply(
                    g, _entry(node), operands_of(node, values), _attributes(node, lower_body)
                )
            values.update(zip(node.outputs, results_for(node, results), strict=True))
            for index, output in enumerate(node.outputs):
                if values[output] is None and (output.uses() or output.is_graph_output()):
                    raise UnsupportedError(f"its output {index} is used, but is not supported")
        except (Error, MemoryError, *_BAD_SIZES) as caught:
            error = _as_error(caught)
            where = (
                f" (node {node.name!r}{_weights_of(node) if type(error) is Error else ''})"
                if node.outputs
                else ""
            )
            # What retells a failure in the model's terms looks for a plain Error.
            kind = Error if isinstance(error, LimitError) else type(error)
            raise kind(_with_operator(node, error) + where) from (
                caught.__cause__ if error is caught else caught
            )
    return results


def _as_error(error: BaseException) -> Error:
    if isinstance(error, Error):
        return error
    if isinstance(error, MemoryError):
        return LimitError("it asks for more memory than there is")
    return Error(f"it cannot take these inputs and attributes: {error!r:.200}")


def _weights_of(node: ir.Node) -> str:
    """Weights of another model show only as a node whose operands do not fit."""
    stored = [
        f"{value.name!r} {list(value.const_value.shape.numpy())}"
        for value in node.inputs
        if value is not None and value.const_value is not None
    ]
    return f", with the weights {', '.join(stored[:5])}" if stored else ""


def _with_operator(node: ir.Node, error: Error) -> str:
    name = f"{node.domain}::{node.op_type}: ".removeprefix("::")
    return name + str(error).removeprefix(name)


def _lower_once(
    source: LegacyGraph, nodes: list[ir.Node], target: Target, examples: Examples, pinned: dict[Axis, int]
) -> Lowered:
    graph = source.graph
    interface = [*source.input_names(losses=True), *graph.initializers]
    g = Builder(target, interface + source.output_names)
    by_name = {value.name: value for value in graph.inputs}
    inputs = {
        by_name[name]: _input(g, by_name[name], examples, pinned)
        for name in source.input_names(target.losses)
    }
    values: dict[ir.Value, Any] = dict.fromkeys(graph.inputs) | inputs
    values |= dict.fromkeys(output for node in source.label_nodes for output in node.outputs)
    values |= {
        stored: _weight(g, stored) for stored in graph.initializers.values() if stored.const_value is not None
    }

    last = lower_nodes(g, nodes, values)
    results = [values[value] for value in graph.outputs] if graph.outputs else lists.flat(last)
    outputs = g.distinct(result for result in results if result is not None)
    taken = set(interface)
    for output, name in zip(outputs, source.output_names, strict=False):
        output.inner.name = g.unique(name) if name in taken else name
        taken.add(name)

    lowered = ir.Graph(
        [value.inner for value in inputs.values()],
        [value.inner for value in outputs],
        nodes=g.nodes,
        initializers=g.constants,
        opset_imports={"": OPSET},
        name=graph.name or "model",
    )
    model = ir.Model(lowered, ir_version=IR_VERSION, producer_name="opregistry")
    remove_dead(model)
    lowered.opset_imports.update({node.domain: 1 for node in lowered.all_nodes() if node.domain})
    if source.finish:
        source.finish(model, target)
    tensors = {legacy: value.inner for legacy, value in values.items() if isinstance(value, Value)}
    return Lowered(
        model, dict(pinned), [result is not None for result in results], tensors, native=target.native
    )


def remove_dead(model: ir.Model) -> None:
    """onnx-ir's pass counts the nodes of discarded subgraphs as readers, so those are cut loose first."""
    live = set(with_inner_nodes(needed_nodes(model.graph)))
    made = [output for node in model.graph.all_nodes() for output in node.outputs]
    for value in (*model.graph.initializers.values(), *made):
        for reader, index in value.uses():
            if reader not in live:
                reader.replace_input_with(index, None)
    RemoveUnusedNodesPass()(model)


def _input(g: Builder, legacy: ir.Value, examples: Examples, pinned: dict[Axis, int]) -> Value:
    name = legacy.name or ""
    declared = (
        None if legacy.shape is None else [dim if isinstance(dim, int) else None for dim in legacy.shape]
    )
    dtype = legacy.dtype
    if name in examples:
        dtype, sizes = examples[name]
        if declared is None or len(declared) != len(sizes):
            declared = [None] * len(sizes)
        # A file's sizes are hints: the legacy runtimes took whatever they were fed.
        declared = [
            size if size is not None and size == given else None
            for size, given in zip(declared, sizes, strict=True)
        ]
    if dtype is None or declared is None:
        raise ExampleNeeded(
            f"The files do not tell the rank and dtype of the input {name!r}. Give an example input."
        )
    for axis, size in enumerate(declared):
        if size is not None:
            pinned[name, axis] = size
    dims = [
        pinned[name, axis] if (name, axis) in pinned else g.symbols.of_input(name, axis)
        for axis in range(len(declared))
    ]
    return g.placeholder(name, dtype, dims)


def _weight(g: Builder, legacy: ir.Value) -> Value:
    assert legacy.name is not None and legacy.const_value is not None
    array = legacy.const_value.numpy()
    is_float = DType.from_numpy(array.dtype).is_floating_point()
    value = g.stored(legacy.name, array, foldable=not (g.differentiable and is_float))
    value.stands_for = legacy.name
    value.inner.meta.update({WEIGHT: True, FROZEN: bool(legacy.meta.get(FROZEN)) or not is_float})
    return value
