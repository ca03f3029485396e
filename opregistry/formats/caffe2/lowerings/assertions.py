"""Operators that stop a net.

Assert and EnforceFinite write no blob. The reader passes a net's results through them, as further inputs.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from opregistry.errors import UnsupportedError
from opregistry.formats.caffe2.framework import caffe2
from opregistry.graph import Builder, DType, Value, checks


def _gated(g: Builder, results: Sequence[Value], holds: Value, message: str) -> list[Value]:
    """One result is enough to stop the run."""
    carrier = next((each for each in results if each.dtype != DType.STRING), None)
    if carrier is None:
        raise UnsupportedError("the net must have a result that is not text, to carry the check")
    return [checks.require(g, each, holds, message) if each is carrier else each for each in results]


def _if_finite(g: Builder, results: Sequence[Value], x: Value) -> list[Value]:
    if not x.is_float:
        return list(results)
    return _gated(g, results, g.Abs(x) < math.inf, "an element is NaN or infinite")


@caffe2.op("Assert", onnx="Reshape", torch="torch._assert", outputs=["results*"])
def assert_(g: Builder, X: Value, *results: Value, error_msg: str = "") -> list[Value]:
    """It stops the run if an element is 0. A direct call gives X."""
    return _gated(g, results or [X], g.cast(X, DType.BOOL), error_msg or "an element is false")


@caffe2.op("EnforceFinite", onnx="Abs, Less, Reshape", torch="torch.isfinite", outputs=["results*"])
def enforce_finite(g: Builder, input: Value, *results: Value) -> list[Value]:
    """It stops the run if an element is NaN or infinite. A direct call gives its input."""
    return _if_finite(g, results or [input], input)


@caffe2.op("NanCheck", onnx="Abs, Less, Reshape", torch="torch.isfinite")
def nan_check(g: Builder, tensor: Value, *others: Value) -> Value:
    """It gives its first input, and stops the run if an element of that is NaN or infinite."""
    return _if_finite(g, [tensor], tensor)[0]
