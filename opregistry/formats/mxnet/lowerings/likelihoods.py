"""Likelihoods of sequences, which are found step by step."""

from __future__ import annotations

from typing import Literal

from opregistry.errors import Error
from opregistry.formats.mxnet.conventions import needed, require_rank
from opregistry.formats.mxnet.framework import mxnet
from opregistry.formats.mxnet.lowerings.indexing import is_index
from opregistry.formats.mxnet.lowerings.losses import trains_by_itself
from opregistry.formats.mxnet.lowerings.ordering import first_in_order
from opregistry.graph import Builder, DType, Value, control_flow, training

# The logarithm of an impossible path. With -inf, gradients would be NaN.
_NEVER = -1e30


@mxnet.op("CTCLoss", onnx="LogSoftmax and a Loop", torch="torch.nn.functional.ctc_loss")
def ctc_loss(
    g: Builder,
    data: Value,
    label: Value,
    data_lengths: Value | None,
    label_lengths: Value | None,
    *,
    use_data_lengths: bool = False,
    use_label_lengths: bool = False,
    blank_label: Literal["first", "last"] = "first",
) -> Value:
    """It takes scores, not log-probabilities. Labels are padded with 0, or with -1 if the blank is last.

    A label that is too long for its sequence gives a loss of 0.
    """
    require_rank(data, 3)
    require_rank(label, 2)
    steps, batch, classes = g.sizes(data)
    labels = g.cast(label, DType.INT64)
    if use_label_lengths:
        given = label_lengths if use_data_lengths or label_lengths is not None else data_lengths
        counts = g.cast(needed(given, "label_lengths", "it is to be used"), DType.INT64)
    else:
        padding = g.cast(g.Equal(labels, 0 if blank_label == "first" else -1), DType.INT64)
        counts = g.sum(g.cast(g.Equal(g.CumSum(padding, 1), 0), DType.INT64), [1])
    ends = needed(data_lengths, "data_lengths", "it is to be used") if use_data_lengths else g.vector([steps])

    # The labels with a blank before, between and after them.
    blanks = g.full_like(labels, 0 if blank_label == "first" else classes - 1)
    woven = g.Reshape(g.stack([blanks, g.Clip(labels, 0, classes - 1)], 2), [0, -1])
    path = g.concat([woven, g.slice(blanks, 1, 0, 1)], 1)
    emissions = g.GatherElements(g.LogSoftmax(data, axis=2), g.Expand(path, [steps, 1, 1]), axis=2)

    def shifted(x: Value, by: int, fill: float) -> Value:
        return g.slice(g.Pad(x, [0, by, 0, 0], fill), 1, 0, -by)

    may_skip = ~g.Equal(path, shifted(path, 2, -1))

    def step(time: Value, reach: Value) -> list[Value]:
        ways = [reach, shifted(reach, 1, _NEVER), g.Where(may_skip, shifted(reach, 2, _NEVER), _NEVER)]
        advanced = _log_sum(g, g.stack(ways, 2)) + g.Gather(emissions, time)
        return [g.Where(g.unsqueeze(time < g.cast(ends, DType.INT64), [1]), advanced, reach)]

    places = g.Range(0, g.size(path, 1), 1)
    start = g.Expand(g.Where(g.Equal(places, 0), g.const(0, data.dtype), _NEVER), [batch, 1])
    [reach] = control_flow.loop(g, step, [start], count=steps)
    last = g.unsqueeze(counts * 2, [1])
    total = _log_sum(g, g.Where((places <= last) & (places >= last - 1), reach, _NEVER))
    return g.Where(total < _NEVER / 2, 0, -total)


def _log_sum(g: Builder, x: Value) -> Value:
    return g.reduce("ReduceLogSumExp", x, [-1])


@mxnet.op("WarpCTC", onnx="Softmax", torch="torch.softmax, torch.nn.functional.ctc_loss")
def warp_ctc(
    g: Builder, data: Value, label: Value | None, *, label_length: int = 0, input_length: int = 0
) -> Value:
    """The loss head of MXNet's plugin/warpctc. It gives the softmax of (steps * batch, classes) scores.

    Its gradient is that of the summed CTC loss. Label 0 is the blank, and is skipped wherever it stands.
    """
    if label is None or not trains_by_itself(g):
        return g.Softmax(data, axis=-1)
    require_rank(data, 2)
    if min(label_length, input_length) < 1:
        raise Error("label_length and input_length must be positive")
    labels = g.reshape(g.cast(label, DType.INT64), [-1, label_length])
    _, blanks_last = first_in_order(g, g.cast(g.Equal(labels, 0), DType.INT64), 1, None, ascending=True)
    scores = g.reshape(data, [input_length, -1, g.size(data, 1)])
    losses = ctc_loss(g, scores, g.GatherElements(labels, blanks_last, axis=1), None, None)
    return training.custom_gradient(
        g,
        [data, losses],
        lambda x, losses: [g.Softmax(x, axis=-1)],
        lambda x, losses, y, dy: [None, g.full_like(losses, 1)],
    )[0]


@mxnet.op("_contrib_hawkesll", onnx="a Loop", torch="a for loop", outputs=["output", "out_state"])
def hawkes_log_likelihood(
    g: Builder,
    lda: Value,
    alpha: Value,
    beta: Value,
    state: Value,
    lags: Value,
    marks: Value,
    valid_length: Value,
    max_time: Value,
) -> list[Value]:
    """Of marked Hawkes processes with exponential decay."""
    require_rank(lda, 2)
    times = g.CumSum(lags, 1)

    def decayed(memory: Value, elapsed: Value) -> tuple[Value, Value]:
        """The memory after this long, and the intensity's integral over that time."""
        remaining = memory * g.Exp(-beta * elapsed)
        return remaining, lda * elapsed + alpha * (memory - remaining)

    def step(index: Value, total: Value, memory: Value, last: Value) -> list[Value]:
        now = g.Gather(times, [index], axis=1)
        live = g.unsqueeze(g.cast(index, valid_length.dtype) < valid_length, [1])
        hit = is_index(g, g.Gather(marks, index, axis=1), g.size(lda, 1)) & live
        remaining, integral = decayed(memory, now - last)
        gain = g.Where(hit, g.Log(lda + alpha * beta * remaining) - integral, 0)
        return [total + gain, g.Where(hit, remaining + 1, memory), g.Where(hit, now, last)]

    zeros = g.full_like(state, 0)
    total, memory, last = control_flow.loop(g, step, [zeros, state, zeros], count=g.size(lags, 1))
    remaining, integral = decayed(memory, g.unsqueeze(max_time, [1]) - last)
    return [g.sum(total - integral, [1]), remaining]
