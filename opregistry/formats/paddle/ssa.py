"""From a program whose operators overwrite variables to a legacy graph.

Every outer variable that a block writes, and that is read later, becomes a result of its conditional or loop.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx_ir as ir

from opregistry.catalog.lists import flat
from opregistry.errors import FileError
from opregistry.formats.paddle.program import Block, Op, Operand, Program
from opregistry.graph.legacy import legacy_node

Scope = ChainMap[str, ir.Value]


def to_graph(program: Program, weights: Mapping[str, ir.Value], file: Path, name: str) -> ir.Graph:
    inputs = {
        name: ir.Value(
            name=name, type=ir.TensorType(each.dtype) if each.dtype else None, shape=ir.Shape(each.shape)
        )
        for name, each in program.inputs.items()
    }
    scope: Scope = ChainMap({**weights, **inputs})
    converter = _Converter(file, _stacked_arrays(program.block))
    nodes = converter.nodes(program.block, scope, set(program.block.results))
    outputs = [converter.read(scope, name) for name in program.block.results]
    stored = [value for name, value in weights.items() if name not in inputs]
    graph = ir.Graph(list(inputs.values()), outputs, nodes=nodes, name=name)
    for value in stored:
        graph.initializers[value.name or ""] = value
    return graph


def _stacked_arrays(block: Block) -> set[str]:
    """The tensor arrays that get stacked, and whose elements therefore have one shape."""
    joins = [op for op in block.walk() if op.type in ("array_to_tensor", "tensor_array_to_tensor")]
    return {name for op in joins if op.attributes.get("use_stack") for name in flat(op.inputs)}


class _Converter:
    def __init__(self, file: Path, stacked: set[str]) -> None:
        self._file, self._stacked = file, stacked

    def read(self, scope: Scope, name: str) -> ir.Value:
        if name not in scope:
            raise FileError(f"{self._file} reads the variable {name!r}, which nothing has written.")
        return scope[name]

    def nodes(self, block: Block, scope: Scope, live: set[str]) -> list[ir.Node]:
        """`live` holds the variables that are read after the block."""
        live, live_after = set(live), {}
        for op in reversed(block.ops):
            if op.blocks:
                live_after[id(op)] = set(live)
            live.difference_update(op.certain_writes())
            live |= op.reads()
        nodes: list[ir.Node] = []
        for op in block.ops:
            if op.blocks:
                nodes += self._control(op, scope, live_after[id(op)])
            else:
                nodes.append(self._node(op, op.inputs, op.outputs, op.attributes, scope))
        return nodes

    def _control(self, op: Op, scope: Scope, live: set[str]) -> list[ir.Node]:
        if op.is_loop:
            live = live | op.blocks["body"].reads()
        changed = [name for name in op.inner_writes() if name in live]
        # In a branch that does not write it, or before the first turn, such a variable may not exist yet.
        nodes = [_undefined(name, scope) for name in changed if name not in scope]
        carried = changed if op.is_loop else []
        graphs = {key: self._graph(block, scope, carried, changed) for key, block in op.blocks.items()}
        inputs = [[*flat(op.inputs[:1]), *carried], op.inputs[1]] if op.is_loop else op.inputs
        outputs, attributes = [*flat(op.outputs), *changed], op.attributes | graphs
        if op.is_loop:
            attributes["stacked"] = tuple(i for i, name in enumerate(outputs) if name in self._stacked)
        return [*nodes, self._node(op, inputs, [outputs], attributes, scope)]

    def _graph(self, block: Block, outer: Scope, carried: list[str], changed: list[str]) -> ir.Graph:
        arguments = {name: ir.Value(name=name) for name in (*block.arguments, *carried)}
        scope, results = outer.new_child(dict(arguments)), [*block.results, *changed]
        nodes = self.nodes(block, scope, set(results))
        outputs = []
        for name in results:
            value = self.read(scope, name)
            # A value belongs to one graph, so an outer one cannot be this graph's output.
            if name not in scope.maps[0]:
                nodes.append(legacy_node("paddle", "assign", name, [value], {}, [name]))
                value = nodes[-1].outputs[0]
            outputs.append(value)
        return ir.Graph(list(arguments.values()), outputs, nodes=nodes, name="block")

    def _node(
        self,
        op: Op,
        inputs: Sequence[Operand],
        outputs: Sequence[Operand],
        attributes: Mapping[str, Any],
        scope: Scope,
    ) -> ir.Node:
        operands = [
            [self.read(scope, name) for name in each]
            if isinstance(each, list)
            else (None if each is None else self.read(scope, each))
            for each in inputs
        ]
        names: list[str | list[str]] = [[] if each is None else each for each in outputs]
        written = flat(names)
        node = legacy_node(
            op.framework, op.type, written[0] if written else op.type, operands, attributes, names
        )
        scope.update(zip(written, node.outputs, strict=True))
        if op.overwrites and written:
            scope[op.overwrites] = node.outputs[0]
        return node


def _undefined(name: str, scope: Scope) -> ir.Node:
    node = legacy_node("paddle", "undefined", name, [], {}, [name])
    scope[name] = node.outputs[0]
    return node
