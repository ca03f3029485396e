"""Recurrent layers, and operators on padded sequences."""

from __future__ import annotations

import itertools
import math
from typing import Literal

from opregistry.errors import Error
from opregistry.formats.mxnet.conventions import needed, positions, require_rank
from opregistry.formats.mxnet.framework import mxnet
from opregistry.formats.mxnet.lowerings.slicing import reverse
from opregistry.graph import Builder, DType, Value, checks
from opregistry.recipes import rnn

_MOST_LAYERS = 1024


def cells_of(
    g: Builder,
    parameters: Value,
    gates: int,
    units: int,
    layers: int,
    directions: int,
    projection: int | None,
) -> list[list[rnn.Cell]]:
    """Cuts the flat vector: every cell's matrices, and then every cell's two biases."""
    if units < 1 or not 0 < layers <= _MOST_LAYERS or (projection or 1) < 1:
        raise Error("state_size, num_layers and projection_size must be positive")
    rows, outputs, count = gates * units, projection or units, layers * directions

    def shapes(channels: int) -> list[tuple[int, ...]]:
        matrices = [
            [(rows, channels if index < directions else directions * outputs), (rows, outputs)]
            + [(outputs, units)] * bool(projection)
            for index in range(count)
        ]
        return [*itertools.chain(*matrices), *[(rows,)] * (2 * count)]

    # The vector's length tells the input's width, which can then stay free.
    require_rank(parameters, 1)
    spare = g.static_size(parameters, 0) - sum(map(math.prod, shapes(0)))
    channels, rest = divmod(spare, rows * directions)
    if channels < 1 or rest:
        raise Error(f"the parameters are {parameters}, which does not fit the layers")
    pieces = g.split(parameters, [math.prod(shape) for shape in shapes(channels)], 0)
    parts = [g.reshape(piece, shape) for piece, shape in zip(pieces, shapes(channels), strict=True)]
    each, biases = 3 if projection else 2, parts[-2 * count :]
    cells = [
        rnn.Cell(
            parts[each * index],
            parts[each * index + 1],
            biases[2 * index],
            biases[2 * index + 1],
            parts[each * index + 2] if projection else None,
        )
        for index in range(count)
    ]
    return [cells[first : first + directions] for first in range(0, count, directions)]


@mxnet.op(
    "RNN",
    onnx="LSTM, GRU, RNN",
    torch="torch.nn.LSTM, GRU, RNN",
    outputs=["output", "state?", "state_cell?"],
    ignore=["lstm_state_clip_nan"],
)
def recurrent(
    g: Builder,
    data: Value,
    parameters: Value,
    state: Value | None,
    state_cell: Value | None,
    sequence_length: Value | None,
    *,
    state_size: int,
    num_layers: int,
    mode: rnn.Mode,
    bidirectional: bool = False,
    p: float = 0.0,
    state_outputs: bool = False,
    projection_size: int | None = None,
    lstm_state_clip_min: float | None = None,
    lstm_state_clip_max: float | None = None,
    use_sequence_length: bool = False,
) -> list[Value]:
    """The data is (steps, batch, channels). One flat vector holds all the matrices, and then all the biases.

    The gates and their order are PyTorch's. A NaN stays one under lstm_state_clip_nan, where cuDNN took
    either bound.
    """
    require_rank(data, 3)
    bounds = None
    if lstm_state_clip_min is not None and lstm_state_clip_max is not None:
        bounds = (lstm_state_clip_min, lstm_state_clip_max)
    if mode != "lstm":
        if projection_size or bounds:
            raise Error("only an LSTM can have a projection or a clipped state")
        state_cell, sequence_length = None, state_cell if sequence_length is None else sequence_length
    lengths = needed(sequence_length, "sequence_length", "it is to be used") if use_sequence_length else None
    directions = 1 + bidirectional
    layers = cells_of(
        g, parameters, rnn.gate_count(mode), state_size, num_layers, directions, projection_size
    )
    results = rnn.recurrent(g, mode, data, layers, state, state_cell, lengths, p, bounds)
    return results if state_outputs else results[:1]


def _lengths(g: Builder, data: Value, lengths: Value | None, batch_axis: int) -> Value:
    """Shaped to broadcast against the data."""
    given = needed(lengths, "sequence_length", "use_sequence_length is set")
    require_rank(given, 1)
    return g.along(g.cast(given, DType.INT64), batch_axis, data.rank)


@mxnet.op("SequenceMask", onnx="Range, Less, Where", torch="torch.masked_fill")
def sequence_mask(
    g: Builder,
    data: Value,
    sequence_length: Value | None,
    *,
    use_sequence_length: bool = False,
    value: float = 0.0,
    axis: Literal[0, 1] = 0,
) -> Value:
    """Without use_sequence_length it is the identity. Of the first two axes, `axis` is time."""
    if not use_sequence_length:
        return data
    inside = positions(g, data, axis) < _lengths(g, data, sequence_length, 1 - axis)
    return g.Where(inside, data, g.const(value, data.dtype))


@mxnet.op("SequenceLast", onnx="GatherElements", torch="torch.gather")
def sequence_last(
    g: Builder,
    data: Value,
    sequence_length: Value | None,
    *,
    use_sequence_length: bool = False,
    axis: Literal[0, 1] = 0,
) -> Value:
    if not use_sequence_length:
        return g.Gather(data, -1, axis=axis)
    one_step = [1 if index == axis else size for index, size in enumerate(g.sizes(data))]
    steps = _lengths(g, data, sequence_length, 1 - axis) - 1
    last = g.Expand(checks.in_range(g, steps, g.size(data, axis), "a last step"), g.vector(one_step))
    return g.squeeze(g.GatherElements(data, last, axis=axis), [axis])


@mxnet.op("SequenceReverse", onnx="ReverseSequence", torch="torch.gather")
def sequence_reverse(
    g: Builder,
    data: Value,
    sequence_length: Value | None,
    *,
    use_sequence_length: bool = False,
    axis: Literal[0] = 0,
) -> Value:
    """Steps past a sequence's length stay where they are."""
    if not use_sequence_length:
        return reverse(g, data, axis=(0,))
    lengths = needed(sequence_length, "sequence_length", "it is to be used")
    return rnn.reversed_steps(g, data, checks.in_range(g, lengths, g.size(data, 0) + 1, "a length"))
