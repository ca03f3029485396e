"""Metrics, and the targets of detectors."""

import numpy as np

from differential.boxes import boxes, image_info, scores
from differential.draw import call
from differential.paddle.spellings import draws


def measured(drawn, *outputs):
    return drawn.differentiating().using(outputs=list(outputs))


@draws("auc", dtypes=())
def auc(d):
    steps = d.int(0, 2)
    counts, seen = d.whole(2, max(steps, 1), 6, low=0, high=3), d.int(0, 3)
    states = [np.append([*each, each.sum(0)], seen)[None] if steps else each for each in counts]
    inputs = d.smooth(7, 2, low=0, high=1), d.whole(7, 1, low=0, high=1), *states
    drawn = call(*inputs, num_thresholds=5, slide_steps=steps)
    # Called eagerly, Paddle 3 starts from zeros whatever the states are.
    for state in states * (d.era == "3"):
        state[:] = 0
    return measured(drawn.using(exactly=True), 0, 1, 2)


@draws("chunk_eval")
def chunks(d):
    scheme, tags = d.choice(("IOB", 2), ("IOE", 2), ("IOBES", 4), ("plain", 1))
    labels = d.whole(3, 6, low=0, high=2 * tags)
    guesses = np.where(d.smooth(3, 6) > 1, d.whole(3, 6, low=0, high=2 * tags), labels)
    attributes = {"num_chunk_types": 2, "chunk_scheme": scheme, "excluded_chunk_types": d.maybe([1])}
    if d.flag():
        return measured(call(guesses, labels, d.whole(3, low=1, high=6), **attributes), *range(6))
    return measured(
        call(guesses.reshape(-1, 1), labels.reshape(-1, 1), lod=[5, 9, 4], **attributes), *range(6)
    )


@draws("", "positive_negative_pair")
def pairs(d):
    inputs = (
        d.values(8, 2, low=0, high=1),
        d.whole(8, 1, low=0, high=2, dtype="float32"),
        d.whole(8, 1, low=0, high=1),
    )
    earlier = [d.smooth(1) for _ in range(3)] if d.flag() else [None] * 3
    return measured(
        call(*inputs, *earlier, d.smooth(8, 1) if d.flag() else None, column=d.int(-1, 1)), 0, 1, 2
    )


@draws("", "precision_recall")
def precision_recall(d):
    classes = [d.whole(6, 1, low=0, high=2, dtype="int32") for _ in range(2)]
    extras = [d.smooth(*shape, low=0) if d.flag() else None for shape in ((6, 1), (4, 4))]
    return measured(call(d.smooth(6, 1), *classes, *extras, class_number=4).within(1e-5), 0, 1, 2)


@draws("", "detection_map")
def mean_average_precision(d):
    truths, kinds = boxes(d, 6, size=1), d.whole(6, 1, low=0, high=2)
    picked = np.array([*d.ints(4, 0, 1), *d.ints(6, 2, 5)])
    found = np.hstack([kinds[picked], scores(d, 10, 1), truths[picked] + d.smooth(10, 4) / 30])
    labels = np.hstack([kinds, d.whole(6, d.int(0, 1), low=0, high=1), truths])
    attributes = {"evaluate_difficult": d.flag(), "ap_type": d.choice("integral", "11point")}
    attributes |= {"class_num": 3, "background_label": d.int(0, 1), "overlap_threshold": d.maybe(0.3)}
    return measured(call(np.float32(found), np.float32(labels), lod=[4, 6, 2, 4], **attributes), 3)


@draws("", "target_assign", ["1.8"], dtypes=("int32",))
def assignment(d):
    # With wider rows, Paddle writes the weights of the negatives to other places.
    width = d.int(1, 2)
    inputs = d.smooth(5, d.choice(1, 4), width), d.whole(2, 4, low=-1, high=1, dtype="int32")
    negatives = [d.whole(3, 1, low=0, high=3, dtype="int32")] * (width == 1)
    return measured(call(*inputs, *negatives, lod=[2, 3] + [1, 2] * len(negatives), mismatch_value=7), 0, 1)


@draws("", "mine_hard_examples")
def mining(d):
    matches, distances = d.whole(2, 7, low=-1, high=0, dtype="int32"), d.smooth(2, 7, low=0, high=0.7)
    matches[0, :2], distances[0, 0] = (-1, 1), 0
    inputs = d.smooth(2, 7), d.smooth(2, 7) if d.flag() else None, matches, distances
    kind = d.choice("max_negative", "hard_example")
    return measured(call(*inputs, mining_type=kind, neg_pos_ratio=d.choice(1.0, 1.5), sample_size=5), 0, 1)


@draws("", "retinanet_target_assign", dtypes=())
def anchor_targets(d):
    labels, crowds = (
        d.whole(5, 1, low=1, high=4, dtype="int32"),
        np.int32([[0], [d.flag()], [0], [d.flag()], [0]]),
    )
    inputs = boxes(d, 9), boxes(d, 5), labels, crowds, image_info(d, 2, 30, 30)
    return measured(call(*inputs, lod=[2, 3] * 3, positive_overlap=0.35, negative_overlap=0.2), *range(6))
