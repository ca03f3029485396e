"""Losses of whole sequences, of detections and of many classes."""

from __future__ import annotations

import numpy as np

from opregistry.errors import Error
from opregistry.formats.paddle import lod
from opregistry.formats.paddle.common import in_range, indices, lengths_within
from opregistry.formats.paddle.framework import op
from opregistry.graph import Builder, DType, Ints, Value, checks, control_flow, training
from opregistry.recipes import boxes, segments

# The logarithm of a probability of 0. It is finite, so that gradients are.
_IMPOSSIBLE = -1e30


def _batch(g: Builder, x: Value, given: Value | None, axis: int = 1) -> tuple[Value, Value]:
    """A padded batch and its lengths, from one or from a LoD."""
    if given is not None:
        return x, lengths_within(g, given, g.size(x, axis))
    return lod.padded(g, x, lod.required_lengths(g, x)), lod.required_lengths(g, x)


@op(
    "warpctc",
    "warpctc LabelLength=labels_length",
    onnx="LogSoftmax, Loop",
    torch="torch.nn.functional.ctc_loss",
)
def warpctc(
    g: Builder,
    logits: Value,
    label: Value,
    logits_length: Value | None,
    labels_length: Value | None,
    *,
    blank: int = 0,
    norm_by_times: bool = False,
) -> Value:
    """It takes scores, time-major if padded. norm_by_times divides the gradient alone."""
    scores, steps = _batch(g, logits, logits_length, axis=0)
    labels, counts = _batch(g, label, labels_length)
    scores = g.move_axis(scores, 0, 1) if logits_length is None else scores
    # MXNet's operator wants the blank first.
    classes, labels = indices(g, g.size(scores, 2)), g.cast(g.flatten(labels), DType.INT64)

    def exchanged(ids: Value) -> Value:
        return g.Where(g.Equal(ids, 0), blank, g.Where(g.Equal(ids, blank), 0, ids)) if blank else ids

    inputs = g.Gather(scores, exchanged(classes), axis=2), exchanged(labels), steps, counts
    loss = g.apply("mxnet::CTCLoss", *inputs, use_data_lengths=True, use_label_lengths=True)
    if norm_by_times:
        [loss] = training.custom_gradient(
            g, [loss, steps], lambda x, n: [x], lambda x, n, y, dy: [dy / g.cast(n, dy.dtype), None]
        )
    return g.unsqueeze(loss, [1])


@op("", "linear_chain_crf", onnx="Loop", torch="for")
def linear_chain_crf(
    g: Builder, emission: Value, transition: Value, label: Value, length: Value | None
) -> tuple[Value | None, ...]:
    """The last result is the negative log-likelihood. Rows 0 and 1 of the transitions score the ends."""
    scores, lengths = _batch(g, emission, length)
    tags = g.flatten(label if length is not None else lod.padded(g, label, lengths))
    start, end, moves = g.Gather(transition, 0), g.Gather(transition, 1), g.slice(transition, 0, 2)
    column, steps = g.unsqueeze(lengths, [1]), g.size(scores, 1)

    def advance(step: Value, reach: Value) -> list[Value]:
        arrived = g.reduce("ReduceLogSumExp", g.unsqueeze(reach, [2]) + moves, [1])
        return [g.Where(step + 1 < column, arrived + g.Gather(scores, step + 1, axis=1), reach)]

    [reach] = control_flow.loop(g, advance, [g.Gather(scores, 0, axis=1) + start], count=steps - 1)
    inside = indices(g, steps) < column
    tags = in_range(g, g.Where(inside, tags, 0), g.size(moves, 0), "a label")
    moved = g.Gather(g.reshape(moves, [-1]), g.slice(tags, 1, 0, -1) * g.size(moves, 1) + g.slice(tags, 1, 1))
    emitted = g.squeeze(g.GatherElements(scores, g.unsqueeze(tags, [2]), axis=2), [2])
    path = g.Where(inside, emitted + g.concat([g.Gather(start, g.slice(tags, 1, 0, 1)), moved], 1), 0)
    score = g.sum(path, [1], keepdims=True) + g.Gather(end, g.GatherElements(tags, column - 1, axis=1))
    total = g.reduce("ReduceLogSumExp", reach + end, [1], keepdims=True)
    return None, None, None, g.Where(column > 0, total - score, 0)


def _logistic(g: Builder, logits: Value, target: Value | float) -> Value:
    return g.Softplus(logits) - logits * target


def _overlap(g: Builder, first: boxes.Centred, second: boxes.Centred) -> Value:
    low = g.Max(*(each.centre - each.size / 2 for each in (first, second)))
    high = g.Min(*(each.centre + each.size / 2 for each in (first, second)))
    shared, *areas = (
        g.reduce("ReduceProd", x, [-1]) for x in (g.Max(high - low, 0), first.size, second.size)
    )
    return shared / (areas[0] + areas[1] - shared)


@op("yolo_loss", "yolov3_loss", onnx="Softplus, Gather, ReduceSum", torch="none")
def yolo_loss(
    g: Builder,
    x: Value,
    gt_box: Value,
    gt_label: Value,
    gt_score: Value | None,
    *,
    anchors: Ints = (),
    anchor_mask: Ints = (),
    class_num: int = 1,
    ignore_thresh: float = 0.7,
    downsample_ratio: int = 32,
    use_label_smooth: bool = True,
    scale_x_y: float = 1.0,
) -> tuple[Value, Value, Value]:
    """Boxes are centres and sizes, from 0 to 1. The map's height serves as its width too."""
    if (
        x.rank != 4
        or len(anchors) % 2
        or class_num < 1
        or not set(anchor_mask) <= set(range(len(anchors) // 2))
    ):
        raise Error(f"it takes an NCHW map, pairs of anchors and a mask of their indices, got {x}")
    images, _, height, width = g.sizes(x)
    count, cells, side = len(anchor_mask), height * width, g.cast(height, x.dtype)
    priors = g.const(np.reshape(anchors, (-1, 2)), x.dtype) / (side * downsample_ratio)
    head = g.move_axis(g.reshape(x, [images, count, 5 + class_num, cells]), 2, 3)
    centres, sizes = g.split(training.stop_gradient(g, gt_box), 2, 2)
    valid = g.min(sizes, [2]) >= 1e-6
    weights = g.cast(valid, x.dtype) if gt_score is None else training.stop_gradient(g, gt_score)

    place, growth = g.split(g.slice(training.stop_gradient(g, head), 3, 0, 4), 2, 3)
    grid = g.flatten(boxes.cell_grid(g, x, x.dtype, repeats=1), 3)
    guess = (grid + g.Sigmoid(place) * scale_x_y - (scale_x_y - 1) / 2) / side
    guesses = guess, g.Exp(growth) * g.unsqueeze(g.Gather(priors, list(anchor_mask)), [1])
    found = boxes.Centred(*(g.reshape(each, [images, count * cells, 1, 2]) for each in guesses))
    overlaps = _overlap(g, found, boxes.Centred(g.unsqueeze(centres, [1]), g.unsqueeze(sizes, [1])))
    ignored = g.max(g.Where(g.unsqueeze(valid, [1]), overlaps, 0), [2]) > ignore_thresh

    origin = g.const(0, x.dtype)
    shapes = boxes.Centred(origin, g.unsqueeze(sizes, [2])), boxes.Centred(origin, priors)
    best = g.ArgMax(_overlap(g, *shapes), axis=2, keepdims=0)
    slots = [anchor_mask.index(i) if i in anchor_mask else -1 for i in range(len(anchors) // 2)]
    slot = g.Where(valid, g.Gather(g.const(slots), best), -1)
    cell = g.cast(centres * g.vector([width, height], x.dtype), DType.INT64)
    row = g.Where(slot >= 0, slot * cells + g.sum(cell * g.vector([1, width]), [2]), count * cells)

    # Boxes that no anchor of this map takes go to a spare row.
    rows = g.Pad(g.reshape(head, [images, count * cells, 5 + class_num]), [0, 0, 0, 0, 1, 0])
    picked = g.GatherElements(rows, g.Expand(g.unsqueeze(row, [2]), [1, 1, 5 + class_num]), axis=1)
    # Of the boxes that share a cell and an anchor, only the last gives a gradient.
    order = indices(g, g.size(row, 1))
    rivals = g.Equal(g.unsqueeze(row, [2]), g.unsqueeze(row, [1])) & (order > g.unsqueeze(order, [1]))
    is_last = g.Equal(g.sum(g.cast(rivals, DType.INT64), [2], keepdims=True), 0)
    picked = g.Where(is_last, picked, training.stop_gradient(g, picked))
    place, growth, _, classes = g.split(picked, [2, 2, 1, class_num], 2)
    stretch = g.Log(g.Max(sizes, 1e-6) / g.Gather(priors, best))
    misplaced = _logistic(g, place, centres * side - g.cast(cell, x.dtype)) + g.Abs(growth - stretch)
    doubt = min(1 / class_num, 1 / 40) * use_label_smooth
    is_label = g.cast(
        g.Equal(g.unsqueeze(g.cast(gt_label, DType.INT64), [2]), indices(g, class_num)), x.dtype
    )
    of_boxes = g.sum(misplaced, [2]) * (2 - g.reduce("ReduceProd", sizes, [2]))
    of_boxes = of_boxes + g.sum(_logistic(g, classes, is_label * (1 - 2 * doubt) + doubt), [2])

    marks = g.Pad(-g.cast(ignored, x.dtype), [0, 0, 0, 1])
    marks = g.slice(g.ScatterElements(marks, row, weights, axis=1), 1, 0, -1)
    objectness = g.flatten(g.Gather(head, 4, axis=3))
    missed, imagined = _logistic(g, objectness, 1) * marks, g.Where(marks > -0.5, g.Softplus(objectness), 0)
    loss = g.sum(g.Where(slot >= 0, of_boxes * weights, 0), [1]) + g.sum(
        g.Where(marks > 1e-5, missed, imagined), [1]
    )
    return loss, g.reshape(marks, [images, count, height, width]), g.cast(slot, DType.INT32)


@op("warprnnt", "warprnnt", onnx="Loop", torch="torchaudio.functional.rnnt_loss")
def warprnnt(
    g: Builder,
    input: Value,
    label: Value,
    input_lengths: Value,
    label_lengths: Value,
    *,
    blank: int = 0,
    fastemit_lambda: float = 0.0,
) -> Value:
    """It takes log-probabilities, as Paddle's CPU does. Paddle's GPU applies a softmax first."""
    if input.rank != 4 or label.rank != 2:
        raise Error(
            f"it takes [batch, steps, labels + 1, classes] and [batch, labels], got {input} and {label}"
        )
    steps, counts = (g.unsqueeze(g.cast(each, DType.INT64), [1]) for each in (input_lengths, label_lengths))
    places = indices(g, g.size(input, 2))
    labels = g.Where(places < counts, g.Pad(g.cast(label, DType.INT64), [0, 0, 0, 1]), blank)
    labels = g.Expand(g.unsqueeze(labels, [1, 3]), g.vector([1, g.size(input, 1), 1, 1]))
    waits, says = g.Gather(input, blank, axis=3), g.squeeze(g.GatherElements(input, labels, axis=3), [3])
    [says] = training.custom_gradient(g, [says], lambda x: [x], lambda x, y, dy: [dy * (1 + fastemit_lambda)])
    said = g.CumSum(says, 2, exclusive=1)

    def advance(step: Value, reach: Value) -> list[Value]:
        before = g.Gather(said, step, axis=1)
        ways = g.Where(places <= g.unsqueeze(places, [1]), g.unsqueeze(reach - before, [1]), _IMPOSSIBLE)
        arrived = g.reduce("ReduceLogSumExp", ways, [2]) + before + g.Gather(waits, step, axis=1)
        return [g.Where(step < steps, arrived, reach)]

    start = g.Expand(g.cast(places > 0, input.dtype) * _IMPOSSIBLE, g.Shape(g.Gather(waits, 0, axis=1)))
    [reach] = control_flow.loop(g, advance, [start], count=g.size(input, 1))
    return -g.squeeze(g.GatherElements(reach, counts, axis=1), [1])


@op(
    "hsigmoid_loss",
    "hierarchical_sigmoid PathTable=path PathCode=code",
    onnx="Gather, MatMul, Softplus",
    torch="none",
    ignore=["is_sparse", "remote_prefetch", "trainer_id", "height_sections", "epmap", "table_names"],
)
def hierarchical_sigmoid(
    g: Builder,
    x: Value,
    label: Value,
    w: Value,
    bias: Value | None,
    path: Value | None,
    code: Value | None,
    *,
    num_classes: int = 2,
) -> tuple[Value, Value]:
    """A path that is shorter than the longest costs log(2) for each step that it lacks."""
    if path is None or code is None:
        if not 1 < num_classes < 2**62:
            raise Error(f"without a path and a code it needs at least two classes, got {num_classes}")
        leaves = checks.in_range(g, g.reshape(label, [-1, 1]), num_classes, "a label") + num_classes
        nodes = leaves // g.const(2 ** np.arange((num_classes - 1).bit_length()))
        path, code = nodes // 2 - 1, nodes % 2
    if x.rank != 2 or g.static_size(w, 1) != g.static_size(x, 1):
        raise Error(f"{x} and the weight {w} must be matrices of one width")
    taken = g.Equal(g.CumSum(g.cast(path < 0, DType.INT64), 1), 0)
    path = g.Where(taken, path, 0)
    logits = g.sum(g.Gather(w, path) * g.unsqueeze(x, [1]), [2])
    logits = logits if bias is None else logits + g.Gather(g.reshape(bias, [-1]), path)
    logits = g.Where(taken, logits + training.stop_gradient(g, g.Clip(logits, -40, 40) - logits), 0)
    losses = _logistic(g, logits, g.cast(g.cast(code, DType.BOOL), x.dtype))
    return g.sum(losses, [1], keepdims=True), g.Softplus(logits)


@op("", "center_loss", onnx="Gather, ScatterElements", torch="none", ignore=["cluster_num"])
def center_loss(
    g: Builder, x: Value, label: Value, centers: Value, center_update_rate: Value, *, need_update: bool
) -> tuple[Value, Value, Value]:
    """A centre moves by the rate times the sum of its differences, over one more than their number."""
    labels, centers, count = g.reshape(label, [-1]), training.stop_gradient(g, centers), g.size(centers, 0)
    labels = in_range(g, labels, count, "a label")
    differences = g.flatten(x) - g.Gather(centers, labels)
    if need_update:
        members = g.unsqueeze(g.cast(segments.sizes(g, labels, count), x.dtype), [1])
        centers = centers + segments.sums(g, differences, labels, count) / (members + 1) * center_update_rate
    loss = g.sum(differences * differences, [1], keepdims=True) / 2
    return training.stop_gradient(g, centers), training.stop_gradient(g, differences), loss


@op("", "teacher_student_sigmoid_loss", onnx="Softplus, Where", torch="none")
def teacher_student_loss(
    g: Builder,
    x: Value,
    label: Value,
    *,
    soft_max_up_bound: float = 15.0,
    soft_max_lower_bound: float = -15.0,
) -> Value:
    """A label is -2 or -1 for a click of 0 or 1, or the click plus the teacher's score. The bounds limit only
    the gradient."""
    x = g.Where((x > soft_max_lower_bound) & (x < soft_max_up_bound), x, training.stop_gradient(g, x))
    label = training.stop_gradient(g, label)
    alone = _logistic(g, x, g.cast(label >= -1, x.dtype))
    return g.Where(label < 0, alone, g.Softplus(x) + _logistic(g, x, label))
