"""Lets a pass replace a node with what a recipe writes, as a lowering would."""

from __future__ import annotations

from collections.abc import Callable

import onnx_ir as ir

from opregistry.errors import UnsupportedError
from opregistry.graph import Builder, Value
from opregistry.graph.target import Target
from opregistry.passes.editor import Editor, constant_of, dims_of, legacy_name


def rebuild(editor: Editor, node: ir.Node, write: Callable[..., Value]) -> None:
    """`write(g, *inputs)` gives the node's one output, in nodes of the builder's opset."""
    assert node.graph is not None
    g = Builder(Target("onnx"), editor.names)
    g.prefix = legacy_name(node)
    result = write(g, *(None if value is None else _wrapped(g, value) for value in node.inputs))
    for constant in g.constants:
        editor.graph.register_initializer(constant)
    node.graph.insert_before(node, g.nodes)
    editor.note_names()
    if node.outputs[0] in editor.may_be_empty:
        editor.may_be_empty.update(output for each in g.nodes for output in each.outputs)
    result.inner.shape = node.outputs[0].shape
    editor.replace(node, result.inner)


def _wrapped(g: Builder, value: ir.Value) -> Value:
    if (dims := dims_of(value)) is None or value.dtype is None:
        raise UnsupportedError("on a tensor whose rank depends on the data")
    sizes = tuple(dim if isinstance(dim, int) else g.symbols.derived() for dim in dims)
    return Value(g, value, value.dtype, sizes, constant_of(value))
