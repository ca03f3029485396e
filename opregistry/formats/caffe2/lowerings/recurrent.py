"""Recurrent cells, and operators on time-major sequences."""

from __future__ import annotations

import math

import numpy as np

from opregistry.errors import Error
from opregistry.formats.caffe2.framework import caffe2
from opregistry.formats.caffe2.lowerings.common import (
    counting,
    in_groups,
    int32,
    int64,
    require_rank,
    scalar,
    vector,
)
from opregistry.graph import Builder, DType, Value, checks, control_flow
from opregistry.recipes import rnn, segments


def while_running(
    g: Builder, timing: tuple[Value, ...], has_lengths: bool, drop_states: bool, *pairs: tuple[Value, Value]
) -> list[Value]:
    """The new one of each pair of states, or past a sequence's end the old one."""
    if len(timing) != 1 + has_lengths:
        raise Error("its last inputs must be the timestep, after the lengths if sequence_lengths is set")
    if not has_lengths:
        return [new for new, _ in pairs]
    running = g.unsqueeze(scalar(g, timing[1]) < vector(g, timing[0]), [1])
    return [g.Where(running, new, 0 if drop_states else old) for new, old in pairs]


@caffe2.op("LSTMUnit", onnx="Sigmoid, Tanh", torch="torch.nn.LSTMCell", outputs=["hidden", "cell"])
def lstm_unit(
    g: Builder,
    hidden: Value,
    cell: Value,
    gates: Value,
    *timing: Value,
    forget_bias: float = 0.0,
    sequence_lengths: bool = True,
    drop_states: bool = False,
) -> list[Value]:
    """The gates come in the order input, forget, output, cell."""
    require_rank(gates, 3)
    admit, forget, emit, candidate = g.split(gates, 4, 2)
    kept = g.Sigmoid(forget + forget_bias if forget_bias else forget)
    new_cell = kept * cell + g.Sigmoid(admit) * g.Tanh(candidate)
    new_hidden = g.Sigmoid(emit) * g.Tanh(new_cell)
    return while_running(g, timing, sequence_lengths, drop_states, (new_hidden, hidden), (new_cell, cell))


@caffe2.op("GRUUnit", onnx="Sigmoid, Tanh", torch="torch.nn.GRUCell")
def gru_unit(
    g: Builder,
    hidden: Value,
    gates: Value,
    *timing: Value,
    sequence_lengths: bool = True,
    drop_states: bool = False,
) -> Value:
    """The gates come in the order reset, update, output. The reset gate must already have been applied."""
    require_rank(gates, 3)
    _, update, candidate = g.split(gates, 3, 2)
    kept = g.Sigmoid(update)
    new_hidden = hidden * kept + g.Tanh(candidate) * (1 - kept)
    return while_running(g, timing, sequence_lengths, drop_states, (new_hidden, hidden))[0]


@caffe2.op("InferenceLSTM", onnx="LSTM", torch="torch.nn.LSTM", outputs=["output", "hidden", "cell"])
def inference_lstm(
    g: Builder,
    input: Value,
    hidden: Value,
    cell: Value,
    *weights: Value,
    num_layers: int = 1,
    has_biases: bool = True,
    batch_first: bool = False,
    bidirectional: bool = False,
) -> list[Value]:
    """The weights are PyTorch's, in its order."""
    cells = [rnn.Cell(*each) for each in in_groups(weights, 4 if has_biases else 2)]
    directions = 1 + bidirectional
    if len(cells) != num_layers * directions:
        raise Error(f"it has weights for {len(cells)} cells, and needs {num_layers * directions}")
    layers = [cells[start : start + directions] for start in range(0, len(cells), directions)]
    y, *states = rnn.recurrent(g, "lstm", g.move_axis(input, int(batch_first), 0), layers, hidden, cell)
    return [g.move_axis(y, 0, int(batch_first)), *states]


def _steps(g: Builder, x: Value) -> Value:
    """(steps, 1)"""
    require_rank(x, 3)
    return g.unsqueeze(counting(g, g.size(x, 0)), [1])


def _lengths(g: Builder, x: Value, lengths: Value) -> Value:
    return checks.in_range(g, int64(g, lengths), g.size(x, 0) + 1, "a length")


@caffe2.op("ReversePackedSegs", onnx="ReverseSequence", torch="torch.flip")
def reverse_packed_segs(g: Builder, data: Value, lengths: Value) -> Value:
    """The padding stays where it is."""
    steps, counts = _steps(g, data), _lengths(g, data, lengths)
    sources = g.Where(steps < counts, counts - 1 - steps, steps)
    return g.GatherElements(data, g.Expand(g.unsqueeze(sources, [2]), g.Shape(data)), axis=0)


@caffe2.op("VariableLengthSequencePadding", onnx="Where", torch="torch.masked_fill")
def variable_length_sequence_padding(g: Builder, input: Value, seq_lengths: Value) -> Value:
    """Zeroes what lies past each sequence's end."""
    return g.Where(g.unsqueeze(_steps(g, input) < int64(g, seq_lengths), [2]), input, 0)


@caffe2.op("SinusoidPositionEncoding", onnx="Sin", torch="torch.sin")
def sinusoid_position_encoding(
    g: Builder, positions: Value, *, embedding_size: int = 100, alpha: float = 10000.0, amplitude: float = 1.0
) -> Value:
    """A row's first position stands for all of it. Position 0 gives the formula's value, not Caffe2's NaN."""
    require_rank(positions, 2)
    if not 0 < embedding_size <= 1 << 20 or alpha <= 0:
        raise Error("embedding_size and alpha must be positive")
    features = np.arange(embedding_size)
    firsts = g.cast(g.unsqueeze(g.slice(positions, 1, 0, 1), [2]), DType.FLOAT)
    waves = g.Sin(firsts * alpha ** (-features / embedding_size) + features % 2 * (math.pi / 2)) * amplitude
    return g.Expand(waves, g.vector([*g.sizes(positions), embedding_size]))


@caffe2.op(
    "CTCGreedyDecoder", onnx="ArgMax, Compress", torch="torch.argmax", outputs=["OUTPUT_LEN", "VALUES"]
)
def ctc_greedy_decoder(
    g: Builder, INPUTS: Value, SEQ_LEN: Value | None, *, merge_repeated: bool = True
) -> list[Value]:
    """Class 0 is the blank."""
    steps, best = _steps(g, INPUTS), g.ArgMax(INPUTS, axis=2, keepdims=0)
    kept = best > 0
    if merge_repeated:
        kept = kept & ~g.Equal(best, g.slice(g.Pad(best, [1, 0, 0, 0]), 0, 0, -1))
    if SEQ_LEN is not None:
        kept = kept & (steps < _lengths(g, INPUTS, SEQ_LEN))
    labels, chosen = (vector(g, g.move_axis(each, 0, 1)) for each in (best, kept))
    return [
        int32(g, g.sum(int64(g, kept), [0])),
        int32(g, g.Gather(labels, segments.true_positions(g, chosen))),
    ]


@caffe2.op("ViterbiPath", onnx="Loop", torch="torch.max")
def viterbi_path(g: Builder, predictions: Value, transitions: Value) -> Value:
    """The best path through a CRF whose scores are already padded with a start and an end."""
    require_rank(predictions, 2)
    moves = g.size(predictions, 0) - 1

    def forward(step: Value, best: Value) -> list[Value]:
        scores = g.unsqueeze(best, [1]) + transitions
        return [g.max(scores, [0]) + g.Gather(predictions, step + 1), g.ArgMax(scores, axis=0, keepdims=0)]

    best, pointers = control_flow.loop(g, forward, [g.Gather(predictions, 0)], count=moves)

    def backward(step: Value, label: Value) -> list[Value]:
        return [g.Gather(g.Gather(pointers, moves - 1 - step), label), label]

    first, later = control_flow.loop(g, backward, [g.ArgMax(best, keepdims=0)], count=moves)
    return int32(g, g.concat([g.unsqueeze(first, [0]), g.Gather(later, moves - 1 - counting(g, moves))], 0))


@caffe2.op("SwapBestPath", onnx="Where", torch="torch.where")
def swap_best_path(g: Builder, predictions: Value, bestPath: Value) -> Value:
    """In each row, the score of the path's label trades places with the highest."""
    require_rank(predictions, 2)
    path = checks.in_range(g, int64(g, bestPath), g.size(predictions, 1), "a label")
    best, chosen = g.ArgMax(predictions, axis=1), g.unsqueeze(path, [1])
    labels = counting(g, g.size(predictions, 1))
    sources = g.Where(g.Equal(labels, chosen), best, g.Where(g.Equal(labels, best), chosen, labels))
    return g.GatherElements(predictions, sources, axis=1)
