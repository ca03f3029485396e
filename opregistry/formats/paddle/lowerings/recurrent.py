"""Recurrent layers: the padded ones of Paddle 2, and those of Paddle 1, which run over a LoD."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

from opregistry.errors import Error, UnsupportedError
from opregistry.formats.paddle import lod
from opregistry.formats.paddle.framework import op
from opregistry.graph import Builder, Value, control_flow
from opregistry.recipes import rnn as recipe

Activation = Literal["sigmoid", "tanh", "relu", "identity", ""]
_NUMBERED: tuple[Activation, ...] = ("identity", "sigmoid", "tanh", "relu")
_MODES: dict[str, recipe.Mode] = {
    "LSTM": "lstm",
    "GRU": "gru",
    "RNN_TANH": "rnn_tanh",
    "RNN_RELU": "rnn_relu",
}


@op(
    "rnn",
    "rnn",
    onnx="LSTM, GRU, RNN",
    torch="torch.nn.LSTM, GRU, RNN",
    ignore=["seed", "input_size", "hidden_size"],
)
def rnn(
    g: Builder,
    x: Value,
    pre_state: list[Value],
    weight_list: list[Value],
    sequence_length: Value | None,
    dropout_state_in: Value | None,
    *,
    mode: Literal["LSTM", "GRU", "RNN_TANH", "RNN_RELU"] = "RNN_TANH",
    num_layers: int = 1,
    is_bidirec: bool = False,
    dropout_prob: float = 0.0,
    is_test: bool = False,
) -> tuple[Any, ...]:
    """Time-major. The list has all the matrices first, and then all the biases."""
    if dropout_prob and num_layers > 1 and not is_test:
        raise UnsupportedError("is_test is off, which makes its dropout random")
    directions = 1 + is_bidirec
    count = 2 * num_layers * directions
    if num_layers < 1 or len(weight_list) not in (count, 2 * count):
        raise Error(f"{len(weight_list)} weights do not fit {num_layers} layers of {directions} directions")
    matrices, biases = weight_list[:count], weight_list[count:]
    cells = [recipe.Cell(*matrices[i : i + 2], *biases[i : i + 2]) for i in range(0, count, 2)]
    layers = [cells[i : i + directions] for i in range(0, len(cells), directions)]
    hidden, cell = [*pre_state, None][:2]
    y, *states = recipe.recurrent(g, _MODES[mode], x, layers, hidden, cell, sequence_length, dropout_prob)
    return y, dropout_state_in, states


@op("cudnn_lstm", "cudnn_lstm", onnx="LSTM", torch="torch.nn.LSTM", ignore=["seed", "input_size", "max_len"])
def cudnn_lstm(
    g: Builder,
    x: Value,
    init_h: Value,
    init_c: Value,
    w: Value | None,
    weight_list: list[Value] | None,
    sequence_length: Value | None,
    *,
    hidden_size: int = 100,
    num_layers: int = 1,
    is_bidirec: bool = False,
    dropout_prob: float = 0.0,
    is_test: bool = False,
) -> tuple[Value, ...]:
    """W is the weight list, flat, in cuDNN's order."""
    if not weight_list:
        if w is None:
            raise Error("it needs the input W or WeightList")
        rows, directions = 4 * hidden_size, 1 + is_bidirec
        widths = [g.static_size(x, 2)] * directions + [directions * hidden_size] * directions * (
            num_layers - 1
        )
        shapes = [[rows, each] for width in widths for each in (width, hidden_size)] + [[rows]] * 2 * len(
            widths
        )
        sizes = [math.prod(shape) for shape in shapes]
        pieces = g.split(g.slice(g.reshape(w, [-1]), 0, 0, sum(sizes)), sizes, 0)
        weight_list = [g.reshape(piece, shape) for piece, shape in zip(pieces, shapes, strict=True)]
    y, _, states = rnn(
        g,
        x,
        [init_h, init_c],
        weight_list,
        sequence_length,
        None,
        mode="LSTM",
        num_layers=num_layers,
        is_bidirec=is_bidirec,
        dropout_prob=dropout_prob,
        is_test=is_test,
    )
    return y, *states


def activated(g: Builder, x: Value, name: Activation) -> Value:
    return x if name in ("identity", "") else g.op(name.capitalize(), x)


def over_sequences(
    g: Builder,
    x: Value,
    initial: Sequence[tuple[Value | None, int]],
    reverse: bool,
    step: Callable[..., Sequence[Value]],
) -> list[Value]:
    """Every state after every row. An initial state is a tensor, or None and its width for zeros."""
    lengths = lod.required_lengths(g, x)
    steps = g.move_axis(lod.padded(g, lod.reversed_runs(g, x, lengths) if reverse else x, lengths), 0, 1)
    states = [
        g.full([g.size(lengths, 0), width], 0, x.dtype) if state is None else state
        for state, width in initial
    ]
    results = control_flow.loop(
        g,
        lambda index, *current: list(step(g.Gather(steps, index), *current)) * 2,
        states,
        count=g.size(steps, 0),
    )
    rows = [lod.unpadded(g, g.move_axis(each, 0, 1), lengths) for each in results[len(states) :]]
    return [
        lod.with_lengths(lod.reversed_runs(g, each, lengths) if reverse else each, lengths) for each in rows
    ]


@op("lstm", "lstm, lstmp", onnx="Loop", torch="torch.nn.LSTM", reads_lod="input")
def lstm(
    g: Builder,
    input: Value,
    h0: Value | None,
    c0: Value | None,
    weight: Value,
    proj_weight: Value | None,
    bias: Value,
    *,
    use_peepholes: bool = True,
    is_reverse: bool = False,
    gate_activation: Activation = "sigmoid",
    cell_activation: Activation = "tanh",
    candidate_activation: Activation = "tanh",
    proj_activation: Activation = "tanh",
    cell_clip: float = 0.0,
    proj_clip: float = 0.0,
) -> tuple[Value, ...]:
    """The input is already projected. The gates are candidate, input, forget, output. Peepholes are on."""
    units = g.static_size(weight, 1) // 4
    biases = g.reshape(bias, [-1])

    def gate(total: Value, index: int, cell: Value) -> Value:
        if use_peepholes:
            total = total + cell * g.slice(biases, 0, (4 + index) * units, (5 + index) * units)
        return activated(g, total, gate_activation)

    def step(x: Value, hidden: Value, cell: Value) -> list[Value]:
        candidate, opening, keeping, showing = g.split(
            x + g.slice(biases, 0, 0, 4 * units) + hidden @ weight, 4, 1
        )
        cell = activated(g, candidate, candidate_activation) * gate(opening, 0, cell) + cell * gate(
            keeping, 1, cell
        )
        cell = g.Clip(cell, -cell_clip, cell_clip) if cell_clip > 0 else cell
        hidden = gate(showing, 2, cell) * activated(g, cell, cell_activation)
        if proj_weight is not None:
            hidden = hidden @ proj_weight
            # Paddle applies the cell's activation wherever the projection's is not the identity.
            hidden = hidden if proj_activation == "identity" else activated(g, hidden, cell_activation)
        return [g.Clip(hidden, -proj_clip, proj_clip) if proj_clip > 0 else hidden, cell]

    return tuple(over_sequences(g, input, [(h0, g.static_size(weight, 0)), (c0, units)], is_reverse, step))


@op("", "lstm_unit", onnx="Sigmoid, Tanh", torch="torch.nn.LSTMCell")
def lstm_unit(g: Builder, x: Value, c_prev: Value, *, forget_bias: float = 0.0) -> tuple[Value, Value]:
    """The gates are input, forget, output, candidate."""
    opening, keeping, showing, candidate = g.split(x, 4, 1)
    cell = g.Sigmoid(keeping + forget_bias) * c_prev + g.Sigmoid(opening) * g.Tanh(candidate)
    return cell, g.Sigmoid(showing) * g.Tanh(cell)


@op("gru_unit", "gru_unit", onnx="MatMul, Sigmoid, Tanh", torch="torch.nn.GRUCell")
def gru_unit(
    g: Builder,
    input: Value,
    hidden_prev: Value,
    weight: Value,
    bias: Value | None,
    *,
    activation: Literal[0, 1, 2, 3] = 2,
    gate_activation: Literal[0, 1, 2, 3] = 1,
    origin_mode: bool = False,
) -> tuple[Value, Value, Value]:
    """The weight's memory holds the gates' matrix, then the candidate's. The reset precedes the product."""
    units = g.static_size(weight, 0)
    for_gates, for_candidate = g.split(g.reshape(weight, [-1]), [2 * units * units, units * units], 0)
    to_gates, to_candidate = g.split(input if bias is None else input + bias, [2 * units, units], 1)
    gates = activated(
        g, to_gates + hidden_prev @ g.reshape(for_gates, [units, -1]), _NUMBERED[gate_activation]
    )
    update, reset = g.split(gates, 2, 1)
    kept = reset * hidden_prev
    candidate = activated(
        g, to_candidate + kept @ g.reshape(for_candidate, [units, -1]), _NUMBERED[activation]
    )
    first, second = (candidate, hidden_prev) if origin_mode else (hidden_prev, candidate)
    return g.concat([gates, candidate], 1), kept, first + update * (second - first)


@op("gru", "gru", onnx="Loop", torch="torch.nn.GRU", reads_lod="input")
def gru(
    g: Builder,
    input: Value,
    h0: Value | None,
    weight: Value,
    bias: Value | None,
    *,
    activation: Activation = "tanh",
    gate_activation: Activation = "sigmoid",
    is_reverse: bool = False,
    origin_mode: bool = False,
) -> tuple[Value | None, ...]:
    """The input is already projected. Unless origin_mode is set, the update gate weighs the candidate."""
    numbers: dict[str, Any] = {
        "activation": _NUMBERED.index(activation or "identity"),
        "gate_activation": _NUMBERED.index(gate_activation or "identity"),
    }

    def step(x: Value, hidden: Value) -> list[Value]:
        return [gru_unit(g, x, hidden, weight, bias, origin_mode=origin_mode, **numbers)[2]]

    return None, None, None, *over_sequences(g, input, [(h0, g.static_size(weight, 0))], is_reverse, step)
