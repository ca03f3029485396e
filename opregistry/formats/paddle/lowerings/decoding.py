"""From scores to label sequences."""

from __future__ import annotations

from opregistry.formats.paddle import lod
from opregistry.formats.paddle.common import flipped, in_range, indices, lengths_within
from opregistry.formats.paddle.framework import op
from opregistry.formats.paddle.lowerings.sequences import kept_rows
from opregistry.graph import Builder, DType, Size, Value, control_flow, training


def _viterbi(
    g: Builder, emissions: Value, transitions: Value, first: Value, last: Value, lengths: Value, steps: Size
) -> tuple[Value, Value]:
    """The best score of each sequence, and its path of `steps` tags, with 0 past its length."""
    tags, column = indices(g, g.size(transitions, 0)), g.unsqueeze(lengths, [1])

    def forward(step: Value, best: Value) -> list[Value]:
        totals = g.unsqueeze(best, [2]) + transitions
        moves = (step > 0) & (step < column)
        advanced = g.max(totals, [1]) + g.Gather(emissions, step, axis=1)
        return [g.Where(moves, advanced, best), g.Where(moves, g.ArgMax(totals, axis=1, keepdims=0), tags)]

    best, origins = control_flow.loop(g, forward, [g.Gather(emissions, 0, axis=1) + first], count=steps)
    best = best + last

    def backward(step: Value, tag: Value) -> list[Value]:
        return [g.GatherElements(g.Gather(origins, steps - 1 - step), tag, axis=1), g.squeeze(tag, [1])]

    path = control_flow.loop(g, backward, [g.ArgMax(best, axis=1, keepdims=1)], count=steps)[1]
    path = g.Where(indices(g, steps) < column, g.transpose(flipped(g, path, [0]), [1, 0]), 0)
    return training.stop_gradient(g, g.max(best, [1])), path


@op("viterbi_decode", "viterbi_decode Transition=transition_params Length=lengths", onnx="Loop", torch="for")
def viterbi_decode(
    g: Builder,
    potentials: Value,
    transition_params: Value,
    lengths: Value,
    *,
    include_bos_eos_tag: bool = True,
) -> tuple[Value, Value]:
    """With include_bos_eos_tag, the last two rows of the transitions score the stop and the start."""
    zero, lengths = g.const(0, potentials.dtype), lengths_within(g, lengths, g.size(potentials, 1))
    first, last = (g.Gather(transition_params, row) if include_bos_eos_tag else zero for row in (-1, -2))
    return _viterbi(g, potentials, transition_params, first, last, lengths, g.max(lengths))


@op("crf_decoding", "crf_decoding", onnx="Loop", torch="for", reads_lod="emission")
def crf_decoding(
    g: Builder, emission: Value, transition: Value, label: Value | None, length: Value | None
) -> Value:
    """Row 0 of the transitions scores the start, and row 1 the end. Given labels, it marks the right tags."""
    lengths = (
        lod.required_lengths(g, emission)
        if length is None
        else lengths_within(g, length, g.size(emission, 1))
    )
    batch = lod.padded(g, emission, lengths) if length is None else emission
    ends = g.Gather(transition, 0), g.Gather(transition, 1)
    path = _viterbi(g, batch, g.slice(transition, 0, 2), *ends, lengths, g.size(batch, 1))[1]
    if length is None:
        path = lod.unpadded(g, g.unsqueeze(path, [2]), lengths)
        return path if label is None else lod.with_lengths(g.cast(g.Equal(path, label), DType.INT64), lengths)
    if label is None:
        return path
    inside = indices(g, g.size(batch, 1)) < g.unsqueeze(lengths, [1])
    return g.cast(g.Equal(path, g.reshape(label, g.Shape(path))) & inside, DType.INT64)


@op("ctc_align", "ctc_align", onnx="NonZero, Gather", torch="torch.unique_consecutive", reads_lod="input")
def ctc_align(
    g: Builder,
    input: Value,
    input_length: Value | None,
    *,
    blank: int = 0,
    merge_repeated: bool = True,
    padding_value: int = 0,
) -> tuple[Value, ...]:
    """Drops repeats and blanks. With a LoD, and nothing left at all, the result is [[-1]]."""
    if input_length is None:
        lengths, tokens = lod.required_lengths(g, input), g.reshape(input, [-1])
    else:
        lengths = lengths_within(g, input_length, g.size(input, 1))
        tokens = lod.unpadded(g, input, lengths)
    keep = ~g.Equal(tokens, blank)
    if merge_repeated:
        before = g.slice(g.vector([-1, tokens], tokens.dtype), 0, 0, -1)
        keep = keep & (~g.Equal(tokens, before) | g.Equal(lod.place_in_run(g, lengths), 0))
    kept = kept_rows(g, tokens, keep, lengths)
    counts = lod.required_lengths(g, kept)
    if input_length is not None:
        aligned = lod.padded(g, kept, counts, padding_value, g.size(input, 1))
        return aligned, g.unsqueeze(g.cast(counts, input.dtype), [1])
    rows = g.slice(g.vector([kept, -1], kept.dtype), 0, 0, g.Max(g.sum(counts), 1))
    return (lod.with_lengths(g.unsqueeze(rows, [1]), counts),)


@op("gather_tree", "gather_tree", onnx="Loop, GatherElements", torch="torch.gather")
def gather_tree(g: Builder, ids: Value, parents: Value) -> Value:
    """Follows each beam back from the last step."""
    steps, parents = g.size(ids, 0), in_range(g, parents, g.size(ids, 2), "a parent")

    def back(step: Value, beams: Value) -> list[Value]:
        earlier, tokens = (
            g.GatherElements(g.Gather(each, steps - 1 - step), beams, axis=1) for each in (parents, ids)
        )
        return [g.cast(earlier, DType.INT64), tokens]

    beams = g.Expand(indices(g, g.size(ids, 2)), g.vector(g.sizes(ids)[1:]))
    return flipped(g, control_flow.loop(g, back, [beams], count=steps)[1], [0])


@op("edit_distance", "edit_distance", onnx="Loop", torch="for")
def edit_distance(
    g: Builder,
    hyps: Value,
    refs: Value,
    hyps_length: Value | None,
    refs_length: Value | None,
    *,
    normalized: bool = False,
) -> tuple[Value, Value]:
    """Gives the number of sequences, and then their Levenshtein distances."""

    def batch(x: Value, given: Value | None) -> tuple[Value, Value]:
        lengths = lod.required_lengths(g, x) if given is None else lengths_within(g, given, g.size(x, 1))
        return lod.padded(g, g.reshape(x, [-1]), lengths) if given is None else x, g.unsqueeze(lengths, [1])

    (guesses, guess_lengths), (truths, truth_lengths) = batch(hyps, hyps_length), batch(refs, refs_length)
    columns = indices(g, g.size(truths, 1) + 1)
    # What it costs to get from one column of a row to a later one by insertions alone.
    gaps = g.unsqueeze(columns, [1]) - columns
    insertions = g.Where(gaps < 0, 1 << 30, gaps)

    def next_row(step: Value, row: Value) -> list[Value]:
        differs = g.cast(~g.Equal(truths, g.slice(guesses, 1, step, step + 1)), DType.INT64)
        replaced = g.concat([g.slice(row, 1, 0, 1) + 1, g.slice(row, 1, 0, -1) + differs], 1)
        best = g.min(g.unsqueeze(g.Min(replaced, row + 1), [1]) + insertions, [2])
        return [g.Where(step < guess_lengths, best, row)]

    first = g.Expand(columns, g.vector([g.size(truths, 0), 1]))
    [last] = control_flow.loop(g, next_row, [first], count=g.size(guesses, 1))
    distances = g.cast(g.GatherElements(last, truth_lengths, axis=1), DType.FLOAT)
    return g.vector([g.size(truths, 0)]), distances / g.cast(
        truth_lengths, DType.FLOAT
    ) if normalized else distances
