"""Writes If, Loop and Scan, whose bodies may hold anything that a graph may."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import onnx_ir as ir

from opregistry.errors import Error, UnsupportedError
from opregistry.formats.onnx.upgrades import Draft
from opregistry.graph import Builder, DType, Value
from opregistry.graph.legacy import needed_nodes
from opregistry.graph.lower import lower_nodes
from opregistry.graph.node_writer import attribute

Values: TypeAlias = dict[ir.Value, Any]
# A size of None is one that varies.
Type: TypeAlias = tuple[DType, tuple[Any, ...] | None]


def write(g: Builder, node: Draft, values: Values) -> list[Value]:
    if node.op_type == "If":
        return _branch(g, node, values)
    if node.op_type == "Loop":
        return _loop(g, node, values)
    if node.op_type == "Scan" and node.opset >= 9:
        return _scan(g, node, values)
    raise UnsupportedError(f"its form of opset {node.opset} is not supported in a file that needs repairs")


def _inline(g: Builder, body: ir.Graph, arguments: Sequence[Value], values: Values) -> list[Value]:
    if len(arguments) != len(body.inputs):
        raise Error(f"its body takes {len(body.inputs)} inputs, but is given {len(arguments)}")
    prefix = g.prefix
    values.update(zip(body.inputs, arguments, strict=True))
    lower_nodes(g, needed_nodes(body), values)
    g.prefix = prefix
    return [values[output] for output in body.outputs]


def _record(
    g: Builder, body: ir.Graph, types: Sequence[Type], values: Values, like: Sequence[Value] = ()
) -> tuple[ir.Graph, list[Type]]:
    """The last arguments are of the same kind as `like`, which may hold sequences."""

    def build(*arguments: Value) -> list[Value]:
        for argument, outer in zip(reversed(arguments), reversed(like), strict=False):
            argument.inner.type = outer.inner.type
        return _inline(g, body, arguments, values)

    named = [
        (dtype, None if dims is None else [g.symbols.derived() if size is None else size for size in dims])
        for dtype, dims in types
    ]
    graph, outputs = g.subgraph(build, named)
    return graph, [_type_of(output) for output in outputs]


def _type_of(value: Value) -> Type:
    return value.dtype, value.dims


def _either(a: Type, b: Type) -> Type:
    if a[1] is None or b[1] is None or len(a[1]) != len(b[1]):
        return a[0], None
    return a[0], tuple(x if x == y else None for x, y in zip(a[1], b[1], strict=True))


def _stacked(each: Type, axis: int = 0) -> Type:
    if each[1] is None:
        return each
    sizes = [size if isinstance(size, int) else None for size in each[1]]
    sizes.insert(axis % (len(sizes) + 1), None)
    return each[0], tuple(sizes)


def _branch(g: Builder, node: Draft, values: Values) -> list[Value]:
    [condition], names = node.inputs, ("then_branch", "else_branch")
    if condition.const is not None:
        return _inline(g, node.attributes[names[not condition.const.any()]], [], values)
    (then, first), (otherwise, second) = (_record(g, node.attributes[name], [], values) for name in names)
    if len(first) != len(second):
        raise Error("its branches give different numbers of outputs")
    graphs = [ir.AttrGraph(names[0], then), ir.AttrGraph(names[1], otherwise)]
    return g.node("", "If", [condition], graphs, list(map(_either, first, second)))


def _loop(g: Builder, node: Draft, values: Values) -> list[Value]:
    body, carried = node.attributes["body"], node.inputs[2:]
    if not len(carried) + 2 == len(body.inputs) <= len(body.outputs) + 1:
        raise Error(f"its body does not fit its {len(carried)} carried values")
    counters: list[Type] = [
        (dtype, (1,) * len(value.shape or ()))
        for dtype, value in zip((DType.INT64, DType.BOOL), body.inputs, strict=False)
    ]
    # A size that the body changes is free in the next attempt, until the types hold for every iteration.
    types = [_type_of(value) for value in carried]
    while True:
        graph, results = _record(g, body, counters + types, values, carried)
        if (general := list(map(_either, types, results[1:]))) == types:
            break
        types = general
    scanned = [_stacked(each) for each in results[1 + len(carried) :]]
    outputs = g.node("", "Loop", node.inputs, [ir.AttrGraph("body", graph)], types + scanned)
    for output, initial in zip(outputs, carried, strict=False):
        output.inner.type = initial.inner.type
    return outputs


def _scan(g: Builder, node: Draft, values: Values) -> list[Value]:
    body = node.attributes.pop("body")
    states = len(node.inputs) - node.attributes["num_scan_inputs"]
    types = [_type_of(value) for value in node.inputs[:states]]
    axes = node.attributes.get("scan_input_axes") or [0] * len(node.inputs)
    for value, axis in zip(node.inputs[states:], axes, strict=False):
        types.append((value.dtype, tuple(n for i, n in enumerate(value.shape) if i != g.axis(value, axis))))
    graph, results = _record(g, body, types, values)
    axes = node.attributes.get("scan_output_axes") or [0] * len(results)
    attributes = [ir.AttrGraph("body", graph), *(attribute(*each) for each in node.attributes.items())]
    outputs = types[:states] + list(map(_stacked, results[states:], axes))
    return g.node("", "Scan", node.inputs, attributes, outputs)
