"""cuDNN's recurrent layers, whose weights lie in one vector: every matrix, and then every bias."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal, TypedDict, Unpack

from opregistry.errors import Error
from opregistry.formats.caffe2.framework import caffe2
from opregistry.formats.caffe2.lowerings.common import vector
from opregistry.graph import Builder, Value
from opregistry.recipes import rnn

_GATES = ("input_gate", "forget_gate", "cell", "output_gate")


class Layers(TypedDict, total=False):
    hidden_size: int
    num_layers: int
    rnn_mode: Literal["lstm", "gru"]
    input_mode: Literal["linear"]
    bidirectional: bool
    dropout: float


class Part(Layers, total=False):
    layer: int
    input_type: Literal["input", "recurrent"]
    param_type: Literal[
        "input_gate_w",
        "forget_gate_w",
        "cell_w",
        "output_gate_w",
        "input_gate_b",
        "forget_gate_b",
        "cell_b",
        "output_gate_b",
    ]


def _sizes(layers: Mapping[str, Any]) -> tuple[int, int, rnn.Mode]:
    if missing := [name for name in ("hidden_size", "num_layers", "rnn_mode") if not layers.get(name)]:
        raise Error(f"attribute {missing[0]} is required")
    return layers["hidden_size"], layers["num_layers"], layers["rnn_mode"]


@caffe2.op(
    "Recurrent",
    onnx="LSTM, GRU",
    torch="torch.nn.LSTM, GRU",
    outputs=["output", "hidden_output", "cell_output", "rnn_scratch", "dropout_states"],
    ignore=["seed"],
)
def recurrent(
    g: Builder,
    input: Value,
    hidden_input: Value,
    cell_input: Value,
    weight: Value,
    *,
    is_test: bool = False,
    **layers: Unpack[Layers],
) -> list[Value]:
    """The gates and their order are PyTorch's. dropout=1 means none. The last two outputs are empty."""
    units, count, mode = _sizes(layers)
    dropout = layers.get("dropout", 1.0)
    # cuDNN took the states' memory, whatever their shapes.
    shape = [count * (1 + layers.get("bidirectional", False)), g.size(input, 1), units]
    states = [g.reshape(each, shape) for each in (hidden_input, cell_input)[: 1 + (mode == "lstm")]]
    y, hidden, *cell = g.apply(
        "mxnet::RNN",
        input,
        vector(g, weight),
        *states,
        state_size=units,
        num_layers=count,
        mode=mode,
        bidirectional=layers.get("bidirectional", False),
        p=0.0 if is_test or dropout >= 1 else dropout,
        state_outputs=True,
    )
    nothing = g.full([0], 0, input.dtype)
    return [y, hidden, *(cell or [g.full_like(hidden, 0)]), nothing, nothing]


def _located(g: Builder, weights: Value, part: Mapping[str, Any]) -> tuple[int, int, int]:
    """Where one gate's matrix or bias starts, its rows and its columns."""
    units, count, mode = _sizes(part)
    gates, directions, cell = rnn.gate_count(mode), 1 + part.get("bidirectional", False), part.get("layer", 0)
    gate, _, kind = part.get("param_type", "").rpartition("_")
    if gate not in _GATES:
        raise Error("attribute param_type is required")
    # The numbers are an LSTM's, even in a GRU.
    number = _GATES.index(gate) + 4 * (part.get("input_type") == "recurrent")
    if number >= 2 * gates or not 0 <= cell < count * directions or units < 1:
        raise Error(f"the layers have no {part['param_type']} of that input_type in layer {cell}")
    rows, total = gates * units, g.static_size(vector(g, weights), 0)
    biases, upper = total - 2 * rows * count * directions, rows * (directions + 1) * units
    first, rest = divmod(biases - upper * (count - 1) * directions, directions * rows)
    if first <= units or rest:
        raise Error(f"the parameters are {weights}, which does not fit the layers")
    if kind == "b":
        return biases + 2 * rows * cell + number * units, units, 1
    start = min(cell, directions) * rows * first + max(cell - directions, 0) * upper
    channels = first - units if cell < directions else directions * units
    if number < gates:
        return start + number * units * channels, units, channels
    return start + rows * channels + (number - gates) * units * units, units, units


@caffe2.op("RecurrentParamGet", onnx="Slice", torch="torch.narrow", ignore=["seed"])
def get_part(g: Builder, input: Value, all_params: Value, **part: Unpack[Part]) -> Value:
    """The shape is (1, rows, columns), as since cuDNN 7.1. `layer` counts each direction."""
    start, rows, columns = _located(g, all_params, part)
    return g.reshape(g.slice(vector(g, all_params), 0, start, start + rows * columns), [1, rows, columns])


@caffe2.op("RecurrentParamSet", onnx="Slice, Concat", torch="torch.slice_scatter", ignore=["seed"])
def set_part(g: Builder, input: Value, all_params: Value, param: Value, **part: Unpack[Part]) -> Value:
    start, rows, columns = _located(g, all_params, part)
    old, size = vector(g, all_params), rows * columns
    pieces = [g.slice(old, 0, 0, start), g.reshape(param, [size]), g.slice(old, 0, start + size)]
    return g.reshape(g.concat(pieces, 0), g.Shape(all_params))
