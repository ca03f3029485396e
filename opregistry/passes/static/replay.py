"""Writes the graph again through the rules, and adds the counts to its outputs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from opregistry.errors import Error, UnsupportedError
from opregistry.graph import Builder, DType, checks, inference
from opregistry.graph.legacy import needed_nodes
from opregistry.graph.lower import Lowered, remove_dead
from opregistry.graph.target import OPSET, Target
from opregistry.passes.data_dependence import DECIDING_OPERANDS
from opregistry.passes.editor import Editor, dims_of, legacy_name, operand
from opregistry.passes.simplify import is_random
from opregistry.passes.static import arithmetic, control_flow, indexing, selection, shapes, spans
from opregistry.passes.static.padded import Padded, Step, masked, whole
from opregistry.passes.static.shape_arithmetic import follow
from opregistry.passes.static.sizes import Count
from opregistry.recipes.ranking import MOST_TRUE

# For each of the model's own outputs, the name of the output that counts each of its padded axes.
Counts = list[dict[int, str]]

_RULES = arithmetic.RULES | control_flow.RULES | indexing.RULES | selection.RULES | shapes.RULES
# These can fail on numbers that the old graph would never have given them.
_FRAGILE = {"Div", "Mod", *indexing.RULES}


class NotStatic(UnsupportedError):
    """`node` is the node of the main graph at which, or in which, the pass stopped."""

    node: ir.Node


def strip_checks(editor: Editor) -> None:
    """A check fails by giving a Reshape the wrong size, which a compiler cannot take."""
    for node in list(editor.graph.all_nodes()):
        if checks.is_gate(node):
            editor.replace(node, operand(node, 0))


def make_static(lowered: Lowered) -> Counts:
    """The graph must be at the builder's opset, with inputs of fixed sizes. A refusal leaves it as it was."""
    old = lowered.model.graph
    stored = [value for graph in (old, *old.subgraphs()) for value in graph.initializers.values()]
    interface = [value.name or "" for value in (*old.inputs, *old.outputs, *stored)]
    replay = _Replay(Builder(Target("onnx"), interface))
    g, values = replay.g, replay.values
    for value in stored:
        assert value.name is not None and value.const_value is not None
        weight = g.stored(value.name, value.const_value.numpy(), foldable=True)
        values[value] = spans.describe_constant(whole(weight))
    fed = [value for value in old.inputs if value.const_value is None]
    for value in fed:
        assert value.name is not None and value.dtype is not None and value.shape is not None
        values[value] = whole(g.placeholder(value.name, value.dtype, value.shape.numpy()))
    results = replay.inline(old, [], False)

    g.prefix = "outputs"
    counts = list(dict.fromkeys(size for x in results for size in x.sizes if isinstance(size, Count)))
    names = {count: g.unique("count") for count in counts}
    outputs = g.distinct([*(masked(g, x, 0) for x in results), *(g.vector([n.value]) for n in counts)])
    for output, name in zip(outputs, [*(value.name for value in old.outputs), *names.values()], strict=True):
        output.inner.name = name
    lowered.model.graph = ir.Graph(
        [values[value].value.inner for value in fed],
        [output.inner for output in outputs],
        nodes=g.nodes,
        initializers=g.constants,
        opset_imports=dict(old.opset_imports),
        name=old.name,
    )
    remove_dead(lowered.model)
    lowered.tensors = {
        key: values[each].value.inner for key, each in lowered.tensors.items() if each in values
    }
    return [{axis: names[n] for axis, n in enumerate(x.sizes) if isinstance(n, Count)} for x in results]


class _Replay:
    def __init__(self, g: Builder) -> None:
        self.g = g
        self.values: dict[ir.Value, Padded] = {}

    def inline(self, graph: ir.Graph, inputs: Sequence[Padded], is_speculative: bool) -> list[Padded]:
        self.values.update(zip(graph.inputs, inputs, strict=False))
        for node in needed_nodes(graph):
            self.g.prefix = legacy_name(node)
            given = [None if value is None else self.values[value] for value in node.inputs]
            try:
                results = _write(Step(self.g, node, given, is_speculative, self.inline))
            except Error as error:
                where = f"{node.op_type} of the node {self.g.prefix!r}: {error}"
                stopped = error if isinstance(error, NotStatic) else NotStatic(where)
                stopped.node = node
                raise stopped from None
            self.values.update(zip(node.outputs, results, strict=True))
        return [self.values[value] for value in graph.outputs]


def _write(step: Step) -> list[Padded]:
    results = _copy_foreign(step) if step.node.domain else _evaluate(step) or follow(step) or _by_rule(step)
    for index, (result, old) in enumerate(zip(results, step.node.outputs, strict=True)):
        assert list(result.value.shape) == result.rooms, f"{step.node.name} gives {result.value}"
        if MOST_TRUE in old.meta:
            result.most_nonzero = min(result.most_nonzero, old.meta[MOST_TRUE] * math.prod(result.rooms[:-1]))
        spans.describe(step, index, result)
    return results


def _by_rule(step: Step) -> list[Padded]:
    op_type = step.node.op_type
    deciding = (step.optional(index) for index in DECIDING_OPERANDS.get(op_type, ()))
    if op_type == "Constant":
        tensor = ir.convenience.get_const_tensor(step.node.outputs[0])
        assert tensor is not None
        return [whole(step.g.const(tensor.numpy()))]
    if not (
        op_type in selection.RULES
        or op_type in control_flow.RULES
        or (step.is_speculative and op_type in _FRAGILE)
        or any(x.padded_axes for x in step.given)
        or any(x is not None and x.value.const is None for x in deciding)
    ):
        if "Sequence" in op_type or op_type in ("Scan", "Optional"):
            raise UnsupportedError("it has no form of fixed size")
        return [whole(value) for value in step.copy()]
    if op_type not in _RULES:
        raise UnsupportedError("it has no form for sizes that depend on the data")
    results = _RULES[op_type](step)
    return results if isinstance(results, list) else [results]


def _evaluate(step: Step) -> list[Padded] | None:
    """The builder folds only the commonest arithmetic on sizes. Here every size must become a number."""
    arrays = [x.value.const for x in step.given if not x.padded_axes]
    small = [array for array in arrays if array is not None and array.size <= inference.SMALL]
    op_type = step.node.op_type
    if not small or len(small) < len(step.inputs) or is_random(step.node):
        return None
    if not op_type.startswith(("Reduce", "CumSum", "Clip", "Pow", "Round", "Scatter", "Flatten", "Pad")):
        return None
    from onnx.reference import ReferenceEvaluator

    attributes = list(step.node.attributes.values())
    node = inference.node_proto(op_type, [x.value for x in step.given], attributes, 1)
    feeds = dict(zip(node.input, small, strict=True))
    with np.errstate(all="ignore"):
        results: Any = ReferenceEvaluator(node, opsets={"": OPSET}).run(None, feeds)
    return [whole(step.g.const(results[0], step[0].value.dtype))]


def _copy_foreign(step: Step) -> list[Padded]:
    node = step.node
    if any(x.padded_axes for x in step.given):
        raise UnsupportedError("it is no standard operator, and a size of its input depends on the data")
    declared = [(output.dtype or DType.UNDEFINED, dims_of(output)) for output in node.outputs]
    if not all(dims is not None and all(isinstance(dim, int) for dim in dims) for _, dims in declared):
        raise UnsupportedError("it is no standard operator, and the size of its result is not known")
    inputs, attributes = [x.value if x else None for x in step.inputs], list(node.attributes.values())
    return [whole(value) for value in step.g.node(node.domain, node.op_type, inputs, attributes, declared)]
