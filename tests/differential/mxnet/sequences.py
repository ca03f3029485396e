"""Recurrent layers, attention, and losses."""

import numpy as np

from differential.draw import ABSENT, call, drawer

draws = drawer("mxnet")


@draws("RNN")
def recurrent(d):
    mode, gates = d.choice(("lstm", 4), ("lstm", 4), ("gru", 3), ("rnn_tanh", 1), ("rnn_relu", 1))
    steps, batch, channels, units = d.ints(4, 1, 3)
    layers, directions = d.ints(2, 1, 2)
    projection = 2 if mode == "lstm" and d.flag(0.4) else 0
    outputs = projection or units
    widths = [channels] + [directions * outputs] * (layers - 1)
    size = sum(directions * (gates * units * (width + outputs + 2) + projection * units) for width in widths)
    states = [d.smooth(layers * directions, batch, width) for width in (outputs, units)][
        : 1 + (mode == "lstm")
    ]
    options = {
        "bidirectional": directions == 2,
        "state_outputs": d.flag(),
        "p": d.maybe(0.5) if layers == 1 else ABSENT,
        "lstm_state_clip_nan": d.maybe(True),
        "use_sequence_length": d.maybe(False),
        "projection_size": projection or ABSENT,
    }
    inputs = d.smooth(steps, batch, channels), d.smooth(size, low=-1, high=1), *states
    drawn = call(*inputs, mode=mode, state_size=units, num_layers=layers, **options).using(training=True)
    # MXNet's CPU kernels have no gradient for a projection.
    return drawn.differentiating() if projection else drawn


@draws("SequenceMask SequenceLast SequenceReverse")
def sequence(d):
    x, axis = d.values(*d.shape(2)), 0 if d.op == "SequenceReverse" else d.int(0, 1)
    options = {"axis": axis} | ({"value": d.maybe(-1.5)} if d.op == "SequenceMask" else {})
    if d.flag(0.3):
        # Without lengths, the gradient of SequenceLast reads scratch memory that was never written.
        return call(x, **options).differentiating(*[0][d.op == "SequenceLast" :])
    lengths = d.whole(x.shape[1 - axis], low=1, high=x.shape[axis], dtype="float32")
    return call(x, lengths, use_sequence_length=True, **options).differentiating(0)


@draws(
    " ".join(f"_contrib_interleaved_matmul_{a}_{b}" for a in ("selfatt", "encdec") for b in ("qk", "valatt"))
)
def attention(d):
    steps, sources, batch, heads, width = d.ints(5, 1, 3)
    if "selfatt" in d.op:
        inputs = [d.smooth(steps, batch, heads * 3 * width), d.smooth(batch * heads, steps, steps)]
        return call(*inputs[: 1 if d.op.endswith("qk") else 2], heads=heads)
    pairs = d.smooth(sources, batch, heads * 2 * width)
    if d.op.endswith("qk"):
        return call(d.smooth(steps, batch, heads * width), pairs, heads=heads)
    return call(pairs, d.smooth(batch * heads, steps, sources), heads=heads)


@draws("_contrib_div_sqrt_dim make_loss")
def plain(d):
    return call(d.values(*d.shape())).in_floats()


@draws("SoftmaxOutput")
def softmax_output(d):
    x = d.smooth(*d.ints(d.int(2, 4), 2, 3))
    form = d.choice("rows", "multi_output", "preserve_shape", "probabilities")
    shape = {"rows": x.shape[:1], "multi_output": np.delete(x.shape, 1), "preserve_shape": x.shape[:-1]}
    ignoring = d.flag()
    options = {
        "grad_scale": d.maybe(0.5),
        "normalization": d.maybe("batch", "valid"),
        "out_grad": d.maybe(True),
    }
    options |= {"use_ignore": ignoring, "ignore_label": d.maybe(1.0), "smooth_alpha": d.maybe(0.2)}
    if form == "probabilities":
        return call(x, d.smooth(*x.shape, low=0, high=1), **options).differentiating(0)
    low = -1 if ignoring and options["ignore_label"] is ABSENT else 0
    label = d.whole(*shape[form], low=low, high=1, dtype="float32")
    return call(x, label, **options, **({} if form == "rows" else {form: True})).differentiating(0)


@draws("LinearRegressionOutput LogisticRegressionOutput MAERegressionOutput")
def regression(d):
    shape = d.shape(1, 3)
    return call(d.values(*shape), d.values(*shape), grad_scale=d.maybe(3.0)).differentiating(0)


@draws("SVMOutput")
def svm(d):
    options = {
        "margin": d.maybe(0.5),
        "regularization_coefficient": d.maybe(2.0),
        "use_linear": d.maybe(True),
    }
    return call(d.values(3, 4), d.whole(3, low=0, high=3, dtype="float32"), **options).differentiating(0)


@draws("MakeLoss")
def make_loss(d):
    options = {
        "grad_scale": d.maybe(2.0),
        "valid_thresh": d.maybe(1.0),
        "normalization": d.maybe("batch", "valid"),
    }
    return call(d.values(*d.shape()), **options)


@draws("softmax_cross_entropy")
def cross_entropy(d):
    return call(d.values(3, 4) * d.choice(1, 20), d.whole(3, low=0, high=3, dtype="float32")).differentiating(
        0
    )


@draws("CTCLoss")
def ctc_loss(d):
    last, steps, counts = d.flag(), d.int(2, 9), d.whole(3, low=1, high=3, dtype="float32")
    labels = d.whole(3, 3, low=1, high=3, dtype="float32") - last
    labels[np.arange(3) >= counts[:, None]] = -last
    by_data, by_label = d.flag(), d.flag()
    lengths = [d.whole(3, low=2, high=steps, dtype="float32")] * by_data + [counts] * by_label
    options = {
        "use_data_lengths": by_data,
        "use_label_lengths": by_label,
        "blank_label": ("first", "last")[last],
    }
    drawn = call(d.smooth(steps, 3, 4), labels, *lengths, **options).using(training=True)
    # For a label that is too long for its sequence, MXNet leaves the gradient unwritten.
    repeats = ((labels[:, 1:] == labels[:, :-1]) & (labels[:, 1:] != -last)).sum(1)
    fits = (counts + repeats <= (lengths[0] if by_data else steps)).all()
    return drawn.differentiating(*[0][: int(fits)])


@draws("_contrib_hawkesll")
def hawkes(d):
    rates = [d.smooth(*shape, low=0.2, high=1) for shape in ((2, 3), (3,), (3,), (2, 3), (2, 4))]
    marks, lengths = d.whole(2, 4, low=0, high=2, dtype="int32"), d.whole(2, low=1, high=4, dtype="float32")
    return (
        call(*rates, marks, lengths, d.smooth(2, low=5, high=6))
        .differentiating(0, 1, 2)
        .using(outputs=[0])
        .in_floats()
    )


@draws("_contrib_hawkesll")
def hawkes_state(d):
    return hawkes(d).differentiating().using(outputs=[0, 1])
