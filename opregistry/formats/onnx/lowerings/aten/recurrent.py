"""ATen's recurrent layers and packed sequences."""

from __future__ import annotations

from typing import Any

from opregistry.errors import Error
from opregistry.formats.onnx.lowerings.aten.activations import refuse_training
from opregistry.formats.onnx.lowerings.aten.declare import aten
from opregistry.graph import Builder, DType, Value, checks
from opregistry.recipes import rnn, segments

_SETTINGS = "hx params has_biases num_layers dropout train bidirectional"


@aten("_pack_padded_sequence", onnx="Gather")
def pack(g: Builder, input_: Value, lengths: Value, *, batch_first: bool = False) -> list[Value]:
    """Gives the rows, step by step, and the batch size at each step."""
    lengths = g.cast(lengths, DType.INT64)
    falls = g.slice(lengths, 0, 0, -1) >= g.slice(lengths, 0, 1)
    lengths = checks.require(g, lengths, falls, "the lengths must be in falling order")
    sizes = g.sum(g.cast(g.unsqueeze(g.Range(0, g.max(lengths), 1), [1]) < lengths, DType.INT64), [1])
    return [segments.unpack(g, g.move_axis(input_, int(batch_first), 0), sizes), sizes]


@aten("_pad_packed_sequence", "data batch_sizes batch_first padding_value total_length", onnx="Gather")
def pad(
    g: Builder,
    data: Value,
    batch_sizes: Value,
    total_length: Value | None,
    *,
    batch_first: bool = False,
    padding_value: float = 0,
) -> list[Value]:
    """Gives the padded sequences and their lengths."""
    if total_length is not None:
        extra = g.Max(g.cast(total_length, DType.INT64) - g.size(batch_sizes, 0), 0)
        batch_sizes = g.Pad(batch_sizes, g.vector([0, extra]))
    steps, present = segments.pack(g, data, batch_sizes, padding_value)
    return [g.move_axis(steps, 0, int(batch_first)), g.sum(g.cast(present, DType.INT64), [0])]


def _cells(params: list[Value], has_biases: bool, layers: int, directions: int) -> list[list[rnn.Cell]]:
    own = 4 if has_biases else 2
    each = len(params) // max(layers * directions, 1)
    if layers < 1 or each not in (own, own + 1) or len(params) != each * layers * directions:
        raise Error(f"{len(params)} weights do not fit {layers} layers with {directions} directions")
    groups = [params[start : start + each] for start in range(0, len(params), each)]
    biases: list[Any] = [x[2:4] if has_biases else [None, None] for x in groups]
    cells = [
        rnn.Cell(x[0], x[1], b[0], b[1], x[own] if each > own else None)
        for x, b in zip(groups, biases, strict=True)
    ]
    return [cells[start : start + directions] for start in range(0, len(cells), directions)]


def _declare(mode: rnn.Mode) -> None:
    overloads = f"input {_SETTINGS} batch_first | input batch_sizes {_SETTINGS}"

    @aten(mode, overloads, onnx=mode.partition("_")[0].upper())
    def layer(
        g: Builder,
        input_: Value,
        batch_sizes: Value | None,
        hx: list[Value],
        params: list[Value],
        *,
        has_biases: bool = True,
        num_layers: int = 1,
        dropout: float = 0,
        train: bool = False,
        bidirectional: bool = False,
        batch_first: bool = False,
    ) -> list[Value]:
        """With batch_sizes the input and the output are packed."""
        refuse_training(train, dropout)
        layers = _cells(params, has_biases, num_layers, 1 + bidirectional)
        hidden, cell = hx if mode == "lstm" else (*hx, None)
        x, lengths = g.move_axis(input_, int(batch_first), 0), None
        if batch_sizes is not None:
            x, lengths = pad(g, input_, batch_sizes, None)
        y, *states = rnn.recurrent(g, mode, x, layers, hidden, cell, lengths, dropout)
        if batch_sizes is not None:
            return [segments.unpack(g, y, batch_sizes), *states]
        return [g.move_axis(y, 0, int(batch_first)), *states]

    @aten(f"{mode}_cell", onnx=mode.partition("_")[0].upper())
    def one_step(
        g: Builder,
        input_: Value,
        hx: list[Value],
        w_ih: Value,
        w_hh: Value,
        b_ih: Value | None,
        b_hh: Value | None,
    ) -> list[Value]:
        states: list[Any] = [g.unsqueeze(state, [0]) for state in hx]
        cells = [[rnn.Cell(w_ih, w_hh, b_ih, b_hh)]]
        _, *last = rnn.recurrent(g, mode, g.unsqueeze(input_, [0]), cells, *states[:2])
        return [g.squeeze(state, [0]) for state in last]


_declare("lstm")
_declare("gru")
_declare("rnn_tanh")
_declare("rnn_relu")
