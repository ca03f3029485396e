"""Stacked recurrent layers, time-major, with PyTorch's and cuDNN's formulas and order of gates."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from opregistry.graph import Builder, DType, Value, checks, control_flow, training

Mode = Literal["lstm", "gru", "rnn_tanh", "rnn_relu"]

# Where each of ONNX's gates lies in the given order, which is (i, f, g, o) or (r, z, n).
_GATE_ORDER = {"lstm": (0, 3, 1, 2), "gru": (1, 0, 2), "rnn_tanh": (0,), "rnn_relu": (0,)}


@dataclass(frozen=True)
class Cell:
    """One direction of one layer. The matrices have a row for each unit of each gate."""

    input_weight: Value
    hidden_weight: Value
    input_bias: Value | None = None
    hidden_bias: Value | None = None
    # An LSTM's hidden state may be projected to fewer units.
    projection: Value | None = None


def gate_count(mode: Mode) -> int:
    return len(_GATE_ORDER[mode])


def recurrent(
    g: Builder,
    mode: Mode,
    x: Value,
    layers: Sequence[Sequence[Cell]],
    hidden: Value | None = None,
    cell: Value | None = None,
    lengths: Value | None = None,
    dropout: float = 0.0,
    cell_bounds: tuple[float, float] | None = None,
) -> list[Value]:
    """Each layer has a forward cell, and may have a backward one.

    x is (steps, batch, channels), and the states are (layers * directions, batch, units), or None for zeros.
    Returns the output (steps, batch, directions * units), the last hidden state and, for an LSTM, the last
    cell state. Past a sequence's length the output is 0 and the states rest. Dropout acts between layers.
    """
    if lengths is not None:
        lengths = checks.in_range(g, g.cast(lengths, DType.INT32), g.size(x, 0) + 1, "a sequence's length")
    if g.target.runtime != "onnx":
        return _stack(g, mode, x, layers, hidden, cell, lengths, dropout, cell_bounds)
    # onnxruntime's GRU ends the process on sequences of no steps.
    if mode == "gru":
        x = checks.require(g, x, g.size(x, 0) > 0, "the sequences have no steps")
    # It does so too on a batch of no sequences, so that gets one, which is cut off again.
    batch = g.size(x, 1)
    may_be_empty = not isinstance(batch, int) or batch == 0

    def padded(value: Value | None, axis: int) -> Any:
        if value is None or not may_be_empty:
            return value
        pads: list[Any] = [0] * 2 * value.rank
        pads[value.rank + axis] = g.cast(g.Equal(g.cast(batch, DType.INT64), 0), DType.INT64)
        return g.Pad(value, pads)

    def cut(value: Value) -> Value:
        bounds = [g.const([0]), g.vector([batch]), g.const([1])]
        dims = value.shape[0], x.shape[1], value.shape[2]
        return g.node("", "Slice", [value, *bounds], [], [(value.dtype, dims)])[0]

    states = padded(hidden, 1), padded(cell, 1)
    results = _stack(g, mode, padded(x, 1), layers, *states, padded(lengths, 0), dropout, cell_bounds)
    results = list(map(cut, results)) if may_be_empty else results
    return _with_nan(g, results, x, layers, [each for each in (hidden, cell) if each is not None], lengths)


def _with_nan(
    g: Builder,
    results: Sequence[Value],
    x: Value,
    layers: Sequence[Sequence[Cell]],
    states: Sequence[Value],
    lengths: Value | None,
) -> list[Value]:
    """onnxruntime's gates turn a NaN into a number, so it is put back in each step that it reaches.

    One in an initial state is taken to reach its whole sequence, and one in a weight every sequence.
    """
    sums = g.sum(x, [2], keepdims=True)
    weights = [each for cells in layers for cell in cells for each in vars(cell).values() if each is not None]
    for value, axes in [*((state, [0, 2]) for state in states), *((weight, None) for weight in weights)]:
        if value.const is None or np.isnan(value.const).any():
            sums = sums + g.sum(value, axes, keepdims=True)
    marks = g.Where(g.IsNaN(sums), sums, 0)
    if lengths is not None:
        live = g.along(g.Range(0, g.size(x, 0), 1), 0, 3) < g.along(g.cast(lengths, DType.INT64), 1, 3)
        marks = g.Where(live, marks, 0)
    anywhere = g.sum(marks, [0], keepdims=True)
    y, *finals = results
    if len(layers[0]) == 1:
        reached = g.CumSum(marks, 0)
    elif len(layers) > 1:
        reached = anywhere
    else:
        both = g.concat([g.CumSum(marks, 0), g.CumSum(marks, 0, reverse=1)], 2)
        reached = g.Gather(both, np.repeat([0, 1], g.static_size(y, 2) // 2), axis=2)
    reached = reached if lengths is None else g.Where(live, reached, 0)
    return [y + reached, *(final + anywhere for final in finals)]


def _stack(
    g: Builder,
    mode: Mode,
    x: Value,
    layers: Sequence[Sequence[Cell]],
    hidden: Value | None,
    cell: Value | None,
    lengths: Value | None,
    dropout: float,
    cell_bounds: tuple[float, float] | None,
) -> list[Value]:
    finals = []
    for index, cells in enumerate(layers):
        first, stop = index * len(cells), (index + 1) * len(cells)
        states = [
            state if state is None or len(layers) == 1 else g.slice(state, 0, first, stop)
            for state in ([hidden, cell] if mode == "lstm" else [hidden])
        ]
        x = training.dropout(g, x, dropout) if index else x
        if cell_bounds or cells[0].projection is not None:
            x, *last = _stepwise_lstm(g, x, cells, lengths, states, cell_bounds)
        else:
            x, *last = _layer(g, mode, x, cells, lengths, states)
        finals.append(last)
    return [x, *(g.concat(states, 0) for states in zip(*finals, strict=True))]


def _layer(
    g: Builder,
    mode: Mode,
    x: Value,
    cells: Sequence[Cell],
    lengths: Value | None,
    states: Sequence[Value | None],
) -> list[Value]:
    order = _GATE_ORDER[mode]
    units = g.static_size(cells[0].hidden_weight, 1)

    def reordered(rows: Value | None) -> Value:
        if rows is None:
            return g.full([len(order) * units], 0, x.dtype)
        gates = g.split(rows, len(order), 0) if len(order) > 1 else [rows]
        return g.concat([gates[position] for position in order], 0)

    bias = None
    if any(each.input_bias is not None or each.hidden_bias is not None for each in cells):
        bias = g.stack([g.concat([reordered(c.input_bias), reordered(c.hidden_bias)], 0) for c in cells], 0)
    attributes: dict[str, Any] = {
        "hidden_size": units,
        "direction": "bidirectional" if len(cells) == 2 else None,
        "linear_before_reset": 1 if mode == "gru" else None,
        "activations": ["Relu"] * len(cells) if mode == "rnn_relu" else None,
    }
    y, *last = g.ops(
        mode.partition("_")[0].upper(),
        1 + len(states),
        x,
        g.stack([reordered(each.input_weight) for each in cells], 0),
        g.stack([reordered(each.hidden_weight) for each in cells], 0),
        bias,
        lengths,
        *states,
        **attributes,
    )
    if len(cells) == 1:
        return [g.squeeze(y, [1]), *last]
    return [g.Reshape(g.transpose(y, [0, 2, 1, 3]), [0, 0, 2 * units]), *last]


def reversed_steps(g: Builder, x: Value, lengths: Value | None) -> Value:
    """Each sequence backwards. Steps past its length stay where they are."""
    steps = g.along(g.Range(0, g.size(x, 0), 1), 0, x.rank)
    ends = g.size(x, 0) if lengths is None else g.along(g.cast(lengths, DType.INT64), 1, x.rank)
    return g.GatherElements(x, g.Expand(g.Where(steps < ends, ends - 1 - steps, steps), g.Shape(x)), axis=0)


def lstm_step(
    g: Builder, gates: Value, memory: Value, bounds: tuple[float, float] | None = None
) -> tuple[Value, Value]:
    """The new hidden state and cell state, from the four gates before their activations."""
    admit, keep, candidate, emit = g.split(gates, 4, 1)
    memory = g.Sigmoid(keep) * memory + g.Sigmoid(admit) * g.Tanh(candidate)
    memory = g.Clip(memory, *bounds) if bounds else memory
    return g.Sigmoid(emit) * g.Tanh(memory), memory


def _stepwise_lstm(
    g: Builder,
    x: Value,
    cells: Sequence[Cell],
    lengths: Value | None,
    states: Sequence[Value | None],
    bounds: tuple[float, float] | None,
) -> list[Value]:
    """For what ONNX's LSTM cannot say."""

    def direction(index: int, cell: Cell) -> list[Value]:
        inputs = (reversed_steps(g, x, lengths) if index else x) @ g.transpose(cell.input_weight, [1, 0])
        inputs = sum((bias for bias in (cell.input_bias, cell.hidden_bias) if bias is not None), inputs)

        def step(time: Value, hidden: Value, memory: Value) -> list[Value]:
            gates = g.Gemm(hidden, cell.hidden_weight, g.Gather(inputs, time), transB=1)
            output, new_memory = lstm_step(g, gates, memory, bounds)
            if cell.projection is not None:
                output = g.Gemm(output, cell.projection, transB=1)
            if lengths is None:
                return [output, new_memory, output]
            live = g.unsqueeze(time < g.cast(lengths, DType.INT64), [1])
            return [
                g.Where(live, output, hidden),
                g.Where(live, new_memory, memory),
                g.Where(live, output, 0),
            ]

        widths = [g.size(cell.hidden_weight, 1), g.size(cell.hidden_weight, 0) // 4]
        initial = [
            g.full([g.size(x, 1), width], 0, x.dtype) if state is None else g.Gather(state, index)
            for state, width in zip(states, widths, strict=True)
        ]
        hidden, memory, outputs = control_flow.loop(g, step, initial, count=g.size(x, 0))
        return [reversed_steps(g, outputs, lengths) if index else outputs, hidden, memory]

    outputs, *last = zip(*(direction(index, cell) for index, cell in enumerate(cells)), strict=True)
    return [g.concat(outputs, 2), *(g.stack(each, 0) for each in last)]
