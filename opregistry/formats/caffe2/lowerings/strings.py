"""Tensors of strings. They run in onnxruntime, and PyTorch has none."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any, Literal, Unpack

import numpy as np
import onnx_ir as ir

from opregistry.errors import Error, UnsupportedError
from opregistry.formats.caffe2.framework import caffe2
from opregistry.formats.caffe2.lowerings.common import int64, require_rank
from opregistry.formats.caffe2.lowerings.fills import Extent, given_shape, given_strings
from opregistry.graph import Builder, DType, Value, control_flow

# The first with RegexFullMatch and StringConcat.
_OPSET = 20


def _require_strings(x: Value) -> Value:
    if x.dtype != DType.STRING:
        raise Error(f"it needs a tensor of strings, got {x}")
    return x


def constant(g: Builder, strings: Any) -> Value:
    return g.const(np.array(strings, object))


def place_among(g: Builder, x: Value, strings: Sequence[str]) -> Value:
    """Counted from 1, with 0 for a string that is not there."""
    places = {each: place for place, each in enumerate(strings, 1)} or {"": 0}
    attributes = [
        ir.AttrStrings("cats_strings", list(places)),
        ir.AttrInt64s("cats_int64s", list(places.values())),
        ir.AttrInt64("default_int64", 0),
    ]
    return g.node("ai.onnx.ml", "CategoryMapper", [_require_strings(x)], attributes, [(DType.INT64, x.dims)])[
        0
    ]


def _matches(g: Builder, x: Value, before: str, text: str, after: str) -> Value:
    literal = re.sub(r"[^\w]", lambda found: f"\\x{{{ord(found[0]):x}}}", text)
    pattern = {"pattern": f"(?s){before}{literal}{after}"}
    return g.at_opset(_OPSET, "RegexFullMatch", 1, [x], pattern)[0]


@caffe2.op("GivenTensorStringFill", onnx="Constant")
def given_fill(g: Builder, like: Value | None, *, values: Any = (), **extent: Unpack[Extent]) -> Value:
    return g.const(given_strings(values, given_shape(g, like, extent)))


def _tested(g: Builder, x: Value, test: Callable[[str], bool], in_graph: Callable[[], Value]) -> Value:
    """Strings that are picked from a stored table are tested here, once. Then PyTorch can run the net too."""
    maker = _require_strings(x).inner.producer()
    table, places = maker.inputs if maker and maker.op_type == "Gather" else (None, None)
    if table is None or places is None or places.dtype is None or table.const_value is None:
        return in_graph()
    results = g.const(list(map(test, table.const_value.numpy())), DType.BOOL)
    return g.Gather(results, Value(g, places, places.dtype, x.dims))


@caffe2.op("StringEquals", onnx="CategoryMapper")
def equals(g: Builder, strings: Value, *, text: str = "") -> Value:
    return _tested(g, strings, lambda each: each == text, lambda: place_among(g, strings, [text]) > 0)


@caffe2.op("StringStartsWith", onnx="RegexFullMatch")
def starts_with(g: Builder, strings: Value, *, prefix: str = "") -> Value:
    return _tested(
        g, strings, lambda each: each.startswith(prefix), lambda: _matches(g, strings, "", prefix, ".*")
    )


@caffe2.op("StringEndsWith", onnx="RegexFullMatch")
def ends_with(g: Builder, strings: Value, *, suffix: str = "") -> Value:
    return _tested(
        g, strings, lambda each: each.endswith(suffix), lambda: _matches(g, strings, ".*", suffix, "")
    )


@caffe2.op("StringJoin", onnx="Loop, StringConcat")
def join(g: Builder, input: Value, *, delimiter: str = ",", axis: Literal[0, 1] = 0) -> Value:
    """One string for each index of `axis`. The delimiter also follows the last element."""
    require_rank(input, *((2,) if axis else (1, 2)))
    if input.is_float or input.dtype in (DType.INT8, DType.UINT8):
        raise UnsupportedError(f"ONNX does not spell the elements of {input} as C++ did")
    words = input if input.dtype == DType.STRING else g.cast(int64(g, input), DType.STRING)
    rows = g.move_axis(g.unsqueeze(words, range(input.rank, 2)), axis, 0)

    def concat(first: Value, second: Value) -> Value:
        return g.at_opset(_OPSET, "StringConcat", 1, [first, second], {})[0]

    def append(column: Value, so_far: Value) -> list[Value]:
        return [concat(concat(so_far, g.Gather(rows, column, axis=1)), constant(g, delimiter))]

    empty = g.Expand(constant(g, ""), [g.size(rows, 0)])
    return control_flow.loop(g, append, [empty], count=g.size(rows, 1))[0]
