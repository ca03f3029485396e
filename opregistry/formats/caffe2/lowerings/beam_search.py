"""CTC prefix beam search."""

from __future__ import annotations

from opregistry.errors import Error
from opregistry.formats.caffe2.framework import caffe2
from opregistry.formats.caffe2.lowerings.common import counting, int32, int64, require_rank, vector
from opregistry.graph import Builder, DType, Size, Value, control_flow, training
from opregistry.recipes import ranking, segments


def _advance(
    g: Builder, frame: Value, prefixes: Value, on_blank: Value, on_label: Value, width: int, threshold: float
) -> list[Value]:
    """One frame. The prefixes are rows padded with 0, best first, and the first `width` are the beam.

    `on_blank` and `on_label` are the probabilities of the paths to each that end in a blank, and in a label.
    """
    kept = frame > threshold
    kept = kept | g.Equal(ranking.count_true(g, kept), 0)
    pruned, blank = g.Where(kept, frame, 0), g.Gather(frame, 0)
    labels = segments.true_positions(g, g.slice(kept, 0, 1)) + 1

    beam, beam_blank, beam_label = (g.slice(each, 0, 0, width) for each in (prefixes, on_blank, on_label))
    beam_total, columns = beam_blank + beam_label, counting(g, g.size(prefixes, 1))
    used = g.unsqueeze(ranking.count_true(g, beam > 0), [1])
    last = g.sum(g.Where(g.Equal(columns, used - 1), beam, 0), [1])

    pairs = counting(g, g.size(beam, 0) * g.size(labels, 0))
    choices = g.Max(g.cast(g.size(labels, 0), DType.INT64), 1)
    parent, label = pairs // choices, g.Gather(labels, pairs % choices)
    longer = g.Where(
        g.Equal(columns, g.Gather(used, parent)), g.unsqueeze(label, [1]), g.Gather(beam, parent)
    )

    # Unique merges equal prefixes, and sorts them in the order by which Caffe2 broke ties.
    distinct, _, ids = g.ops("Unique", 3, g.concat([prefixes, longer], 0), axis=0)
    old, new = g.slice(ids, 0, 0, g.size(prefixes, 0)), g.slice(ids, 0, g.size(prefixes, 0))
    stayed = g.slice(old, 0, 0, width)

    def summed(values: Value, at: Value) -> Value:
        return segments.sums(g, values, at, g.size(distinct, 0))

    # A prefix that has just fallen out of the beam brings its probability back with it.
    fallen = counting(g, g.size(prefixes, 0)) >= width
    lost_blank, lost_label = (
        g.Gather(summed(g.Where(fallen, each, 0), old), new) for each in (on_blank, on_label)
    )
    repeats, chance = g.Equal(label, g.Gather(last, parent)), g.Gather(frame, label)
    before = g.Where(repeats, g.Gather(beam_blank, parent), g.Gather(beam_total, parent))
    on_blank = summed(g.Gather(pruned, 0) * beam_total, stayed) + summed(
        blank * (lost_blank + lost_label), new
    )
    on_label = summed(g.Gather(pruned, last) * beam_label, stayed)
    on_label = on_label + summed(chance * before + chance * lost_label, new)

    survives = int64(g, g.Gather(kept, 0) | g.Gather(kept, last))
    alive = segments.true_positions(g, summed(survives, stayed) + summed(g.full_like(new, 1), new) > 0)
    order = g.Gather(alive, ranking.top(g, g.Gather(on_blank + on_label, alive), ranking.NO_LIMIT)[1])
    return [g.Gather(each, order) for each in (distinct, on_blank, on_label)]


@caffe2.op(
    "CTCBeamSearchDecoder",
    onnx="Loop, Unique, TopK",
    torch="torch.topk",
    outputs=["OUTPUT_LEN", "VALUES", "OUTPUT_PROB"],
)
def ctc_beam_search_decoder(
    g: Builder,
    INPUTS: Value,
    SEQ_LEN: Value | None,
    *,
    beam_width: int = 10,
    num_candidates: int = 1,
    prune_threshold: float = 0.001,
) -> list[Value]:
    """It takes probabilities, though Caffe2's documentation says logits. Class 0 is the blank."""
    require_rank(INPUTS, 3)
    if not 1 <= num_candidates <= min(beam_width, 1 << 20):
        raise Error(f"num_candidates must be from 1 to the beam_width {beam_width}, got {num_candidates}")
    inputs, longest = training.stop_gradient(g, INPUTS), g.size(INPUTS, 0)

    def filled(x: Value) -> Value:
        return g.slice(g.concat([x, g.full([num_candidates], 0, x.dtype)], 0), 0, 0, num_candidates)

    def decode(example: Value, *so_far: Value) -> list[Value]:
        frames = g.Gather(inputs, example, axis=1)
        count: Size = longest if SEQ_LEN is None else g.Gather(int64(g, SEQ_LEN), example)

        def step(time: Value, prefixes: Value, on_blank: Value, on_label: Value) -> list[Value]:
            return _advance(
                g, g.Gather(frames, time), prefixes, on_blank, on_label, beam_width, prune_threshold
            )

        empty = [g.full([1, longest + 1], 0, DType.INT64), *(g.const([p], inputs.dtype) for p in (1, 0))]
        final = control_flow.loop(g, step, empty, count=count)
        prefixes, on_blank, on_label = (g.slice(each, 0, 0, num_candidates) for each in final)
        labels = vector(g, prefixes)
        found = [
            filled(ranking.count_true(g, prefixes > 0)),
            g.Gather(labels, segments.true_positions(g, labels > 0)),
            # With no frames there is no candidate, not even the empty one.
            filled(g.Where(int64(g, count) > 0, on_blank + on_label, 0)),
        ]
        return [g.concat(pair, 0) for pair in zip(so_far, found, strict=True)]

    nothing = [g.const([], dtype) for dtype in (DType.INT64, DType.INT64, inputs.dtype)]
    lengths, values, probabilities = control_flow.loop(g, decode, nothing, count=g.size(INPUTS, 1))
    return [int32(g, lengths), int32(g, values), probabilities]
