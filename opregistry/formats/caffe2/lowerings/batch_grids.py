"""What DNNLOWP did around each of its operators, and the decorator that adds it to a lowering.

A float input is quantised on the grid that spans it. With no Y_scale, the float operator runs first, and the
output gets the grid that spans its result. With dequantize_output, the codes become floats again.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from opregistry import catalog
from opregistry.errors import Error, UnsupportedError
from opregistry.formats.caffe2.framework import caffe2
from opregistry.formats.caffe2.lowerings import dnnlowp
from opregistry.formats.caffe2.lowerings.grids import DEQUANTIZES, KEEPS_GRID, Grid, input_grid, server_grid
from opregistry.graph import Builder, DType, Value

Function = TypeVar("Function", bound=Callable[..., Any])

# How many of their first inputs are quantised here, if they are floats. Other lowerings see to their own.
_QUANTIZED_INPUTS = {"AveragePool": 1, "GroupNorm": 1, "MaxPool": 1}
# The float operator of each that has another name.
_IN_FLOATS = {"FCRelu": "FC", "Quantize": "Copy", "SpatialBNRelu": "SpatialBN"}
# Their outputs have a fixed grid, two grids, or none.
_OWN_OUTPUT = (
    "Dequantize",
    "DequantizeRowWise",
    "Sigmoid",
    "Tanh",
    "LSTMUnit",
    "FCPackWeight",
    "ConvPackWeight",
)


@dataclass(eq=False, repr=False)
class _Codes(Value):
    """Their grid depends on the batch, so the reader cannot tell it to the next operator."""

    grid: Grid | None = None


def int8_op(name: str, onnx: str, ignore: Sequence[str] = (), **more: Any) -> Callable[[Function], Function]:
    """Declares a lowering of the Int8 family. It sees each grid among its attributes, perhaps as values."""
    ignored = [*ignore, "measure_quantization_error", "activation_p99_threshold", "weight_p99_threshold"]

    def declare(function: Function) -> Function:
        @functools.wraps(function)
        def lowering(g: Builder, *inputs: Any, **q: Any) -> Any:
            if not q.get("engine"):
                return function(g, *inputs, **q)
            return _on_server(g, name, function, list(inputs), q)

        caffe2.op(name, onnx=onnx, torch="torch.ao.nn.quantized", ignore=ignored, **more)(lowering)
        return function

    return declare


def _on_server(
    g: Builder, name: str, function: Callable[..., Any], inputs: list[Any], q: dict[str, Any]
) -> Any:
    kind, given = name.removeprefix("Int8"), list(inputs)
    scales, zeros = ([*q.get(key, ()), *[0] * len(inputs)] for key in ("input_scales", "input_zero_points"))
    for index, x in enumerate(given[: _QUANTIZED_INPUTS.get(kind, 0)]):
        if x.is_float:
            quantized = dnnlowp.operand(g, x, q)
            inputs[index], scales[index], zeros[index] = quantized.codes, quantized.scale, quantized.zero
    for index, x in enumerate(inputs):
        if isinstance(x, _Codes) and x.grid is not None:
            scales[index], zeros[index] = x.grid.scale, x.grid.zero
    q = q | {"input_scales": scales, "input_zero_points": zeros}
    skips_codes = kind.startswith("FC") or q.get("constant_B") or (kind == "Gather" and given[0].is_float)
    if kind in _OWN_OUTPUT or (skips_codes and q.get("dequantize_output")):
        return function(g, *inputs, **q)
    if q.get("dequantize_output") and kind == "GroupNorm":
        return _in_floats(g, kind, inputs, q)
    if q.get("dequantize_output") and ("Conv" in kind or "Pool" in kind):
        raise Error("a convolution or a pool cannot have dequantize_output")

    if KEEPS_GRID.fullmatch(name):
        grid = input_grid(q)
    elif "Y_scale" in q or q.get("followed_by") in ("Sigmoid", "Tanh"):
        grid = server_grid(q, kind.endswith("Relu"))
    else:
        grid = _spanning_result(g, kind, given, q)
        q |= {"Y_scale": grid.scale, "Y_zero_point": grid.zero}
    results = function(g, *inputs, **q)
    y, *others = results if isinstance(results, list) else [results]
    if q.get("dequantize_output") and DEQUANTIZES.fullmatch(name):
        return [grid.centred(g, y) * grid.step, *others]
    return [_Codes(g, y.inner, y.dtype, y.dims, grid=grid) if grid.varies else y, *others]


def _spanning_result(g: Builder, kind: str, inputs: list[Any], q: dict[str, Any]) -> Grid:
    if q.get("activation_quantization_kind", "min_max").lower() != "min_max":
        raise UnsupportedError("without Y_scale, activation_quantization_kind must be min_max")
    y = _in_floats(g, kind, inputs, q)
    y = g.Relu(y) if kind.endswith("Relu") or q.get("followed_by") == "Relu" else y
    return Grid(*dnnlowp.batch_grid(g, y, q))


def _in_floats(g: Builder, kind: str, inputs: list[Any], q: dict[str, Any]) -> Value:
    def as_floats(index: int, x: Value | None) -> Value | None:
        if x is not None and x.dtype == DType.DOUBLE:
            raise UnsupportedError("with a packed weight it needs Y_scale")
        if x is None or x.is_float:
            return x
        grid = input_grid(q, index)
        return g.Mul(g.cast(x, DType.FLOAT) - grid.zero, grid.step)

    entry = catalog.resolve(f"caffe2::{_IN_FLOATS.get(kind, kind)}")
    attributes = {key: value for key, value in q.items() if key in entry.attributes}
    results = g.apply(entry.qualified_name, *map(as_floats, range(len(inputs)), inputs), **attributes)
    y: Value = results[0] if isinstance(results, list) else results
    return y
