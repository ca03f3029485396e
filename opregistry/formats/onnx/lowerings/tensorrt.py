"""TensorRT's and mmdeploy's plugin nodes for detectors. Their outputs have fixed sizes."""

from __future__ import annotations

import math
from typing import Literal

from opregistry.errors import Error
from opregistry.formats.onnx.lowerings.mmcv import mmcv
from opregistry.formats.onnx.lowerings.origin import Origin
from opregistry.graph import Builder, DType, Framework, Value, control_flow
from opregistry.recipes import multiclass, nms, ranking
from opregistry.recipes.boxes import Centred, corners, decode, detached, pairs
from opregistry.recipes.overlap import Measure

tensorrt = Framework("tensorrt", lambda name: name in ("plugin_version", "plugin_namespace"))
PLUGINS = Origin(tensorrt, "TensorRT 8.6's plugin/")

# EfficientNMS looks no further down an image's scores than this, on all but the smallest GPUs.
_EFFICIENT_CANDIDATES = 5000


def _check(boxes: Value, scores: Value, ranks: tuple[int, ...], columns: int) -> None:
    if boxes.rank not in ranks or scores.rank != 3 or _differ(boxes.shape[-1], columns):
        raise Error(
            f"it takes [images, boxes, 1 or classes, {columns}] and [images, boxes, classes], "
            f"got {boxes} and {scores}"
        )
    mixed = boxes.rank == 4 and _differ(boxes.shape[2], 1) and _differ(boxes.shape[2], scores.shape[2])
    if mixed or any(map(_differ, boxes.shape[:2], scores.shape[:2])):
        raise Error(f"boxes {boxes} and scores {scores} do not fit each other")


def _differ(a: int | str, b: int | str) -> bool:
    return isinstance(a, int) and isinstance(b, int) and a != b


def _right_way_out(g: Builder, boxes: Value) -> Value:
    first, second = pairs(g, boxes)
    return g.concat([g.Min(first, second), g.Max(first, second)], -1)


@tensorrt.op(
    "EfficientNMS_TRT",
    onnx="TopK, NonMaxSuppression",
    torch="torchvision.ops.batched_nms",
    outputs=["num_detections", "detection_boxes", "detection_scores", "detection_classes"],
)
def efficient_nms(
    g: Builder,
    boxes: Value,
    scores: Value,
    anchors: Value | None,
    *,
    score_threshold: float,
    iou_threshold: float,
    max_output_boxes: int,
    background_class: int = -1,
    score_activation: bool = False,
    class_agnostic: bool = False,
    box_coding: Literal[0, 1] = 0,
) -> list[Value]:
    """The outputs are padded with zeros, and their boxes are corners whatever box_coding is. Both thresholds
    are inclusive, and only an image's best 5000 scores compete."""
    _check(boxes, scores, (3, 4), 4)
    if max_output_boxes < 1 or (anchors is not None and anchors.rank != 3):
        raise Error("max_output_boxes must be positive, and anchors [1 or images, boxes, 4]")
    dtype = scores.dtype
    boxes, scores = detached(g, boxes, scores)
    classes = g.size(scores, 2)
    if score_activation:
        # The plugin compares logits, which tell apart scores whose sigmoids round to the same number.
        inside = 0 < score_threshold < 1
        score_threshold = (
            math.log(score_threshold / (1 - score_threshold))
            if inside
            else math.copysign(math.inf, score_threshold - 0.5)
        )
    valid = (scores >= score_threshold) & ~g.Equal(ranking.positions(g, classes), background_class)
    best = ranking.ranked(g, g.flatten(scores), g.flatten(valid), _EFFICIENT_CANDIDATES)
    rows, labels = best.index // classes, best.index % classes
    if boxes.rank == 4:
        sets = g.size(boxes, 2)
        found = ranking.take(
            g, g.reshape(boxes, [g.size(boxes, 0), g.count(boxes, [1, 2]), 4]), rows * sets + labels % sets
        )
    else:
        found = ranking.take(g, boxes, rows)
    if anchors is not None:
        anchors = ranking.take(g, g.Expand(detached(g, anchors)[0], [g.size(scores, 0), 1, 1]), rows)
    found = _decoded(g, found, anchors, centred=box_coding == 1)

    method = nms.Hard(nms.inclusive(iou_threshold, found.dtype), limit=max_output_boxes)
    kept = nms.hard_nms(
        g, _right_way_out(g, found), best.valid, method, Measure(), labels=None if class_agnostic else labels
    )
    order = ranking.ranked(g, best.scores, kept, max_output_boxes)
    results = [
        found,
        g.Sigmoid(best.scores) if score_activation else best.scores,
        g.cast(labels, DType.INT32),
    ]
    found, found_scores, labels = (
        ranking.padded(g, ranking.take(g, x, order.index), max_output_boxes, 0, order.valid) for x in results
    )
    counts = g.unsqueeze(g.cast(ranking.count_true(g, order.valid), DType.INT32), [1])
    return [counts, g.cast(found, dtype), g.cast(found_scores, dtype), labels]


def _decoded(g: Builder, boxes: Value, anchors: Value | None, centred: bool) -> Value:
    if not centred:
        return boxes if anchors is None else _right_way_out(g, boxes) + _right_way_out(g, anchors)
    return corners(
        g, Centred(*pairs(g, boxes)) if anchors is None else decode(g, Centred(*pairs(g, anchors)), boxes)
    )


def _caffe_overlap(g: Builder, a: Value, b: Value, side_extra: int, shared_extra: int) -> Value:
    """Boxes that do not touch meet in the point (0, 0), which has an area where both ends of a side count."""
    (a_low, a_high), (b_low, b_high) = pairs(g, a), pairs(g, b)
    sides = g.Min(a_high, b_high) - g.Max(a_low, b_low)
    sides = g.Where(g.min(sides, [-1], keepdims=True) < 0, 0, sides) + shared_extra
    shared, *areas = (
        g.reduce("ReduceProd", x, [-1])
        for x in (sides, a_high - a_low + side_extra, b_high - b_low + side_extra)
    )
    return g.Where(shared > 0, shared / (areas[0] + areas[1] - shared), 0)


def _declare_plugin_nms(name: str, counts_in_a_column: bool) -> None:
    @PLUGINS.op(
        name,
        "batchedNMSPlugin",
        onnx="TopK, Loop",
        torch="torchvision.ops.batched_nms",
        outputs=["num_detections", "nmsed_boxes", "nmsed_scores", "nmsed_classes"],
        ignore=["scoreBits"],
    )
    def batched_nms(
        g: Builder,
        boxes: Value,
        scores: Value,
        *,
        shareLocation: bool,
        backgroundLabelId: int,
        numClasses: int,
        topK: int,
        keepTopK: int,
        scoreThreshold: float,
        iouThreshold: float,
        isNormalized: bool = True,
        clipBoxes: bool = True,
        caffeSemantics: bool = True,
    ) -> list[Value]:
        """Each image has keepTopK rows, by score. Classes are floats, and -1 in the rows left over. clipBoxes
        clips to [0, 1] even where the boxes are in pixels. Without isNormalized both ends of a side count."""
        _check(boxes, scores, (4,), 4)
        if not 0 < keepTopK <= topK or _differ(scores.shape[2], numClasses):
            raise Error(
                f"keepTopK must be from 1 to topK, and scores {scores} must have {numClasses} classes"
            )
        if _differ(boxes.shape[2], 1 if shareLocation else numClasses):
            raise Error(f"boxes {boxes} do not fit shareLocation={int(shareLocation)}")
        dtype, (boxes, scores) = scores.dtype, detached(g, boxes, scores)
        table = multiclass.dense_table(g, g.transpose(scores, [0, 2, 1]), scoreThreshold, boxes)
        best = ranking.ranked(
            g, scores := table.scores, table.without_class(g, backgroundLabelId).valid, topK
        )
        labels = g.Expand(g.unsqueeze(ranking.positions(g, g.size(scores, 1)), [1]), g.Shape(best.index))
        # One more candidate that is never valid keeps the lists from being empty.
        live, labels, sources = (
            g.Pad(g.flatten(x), [0, 0, 0, 1], g.const(fill, x.dtype))
            for x, fill in (
                (g.Where(best.valid, best.scores, -math.inf), -math.inf),
                (labels, 0),
                (table.first + best.index * table.stride, 0),
            )
        )
        found = g.Gather(g.Pad(table.boxes, [0, 0, 1, 0]), sources)
        upright, places = _right_way_out(g, found), ranking.positions(g, g.size(live, 1))
        extras = int(not isNormalized), int(caffeSemantics and not isNormalized)

        def pick(_: Value, left: Value) -> list[Value]:
            chosen = g.ArgMax(left, axis=1)
            overlaps = _caffe_overlap(g, ranking.take(g, upright, chosen), upright, *extras)
            beaten = (overlaps > nms.single(iouThreshold)) & g.Equal(labels, ranking.take(g, labels, chosen))
            rest = g.Where(beaten | g.Equal(places, chosen), -math.inf, left)
            return [g.reshape(rest, g.Shape(left)), chosen, ranking.take(g, left, chosen)]

        _, *picks = control_flow.loop(g, pick, [live], count=keepTopK)
        order, kept_scores = (g.transpose(g.squeeze(x, [2]), [1, 0]) for x in picks)
        kept, found = kept_scores > -math.inf, ranking.take(g, found, order)
        counts = g.cast(ranking.count_true(g, kept), DType.INT32)
        results = [
            g.Where(g.unsqueeze(kept, [2]), g.Clip(found, 0.0, 1.0) if clipBoxes else found, 0),
            g.Where(kept, kept_scores, 0),
            g.Where(kept, ranking.take(g, labels, order), -1),
        ]
        return [g.unsqueeze(counts, [1] * counts_in_a_column), *(g.cast(x, dtype) for x in results)]


_declare_plugin_nms("BatchedNMS_TRT", counts_in_a_column=False)
_declare_plugin_nms("BatchedNMSDynamic_TRT", counts_in_a_column=True)


def _declare_batched_nms(name: str, measure: Measure) -> None:
    columns = 5 if measure.radians_per_unit else 4

    @mmcv.op(
        name,
        onnx="TopK, NonMaxSuppression",
        torch="torchvision.ops.batched_nms",
        outputs=["dets", "labels", "index?"],
        ignore=["is_normalized"],
    )
    def batched_nms(
        g: Builder,
        boxes: Value,
        scores: Value,
        *,
        num_classes: int,
        topk: int,
        keep_topk: int,
        iou_threshold: float,
        score_threshold: float,
        background_label_id: int = 0,
        clip_boxes: bool = True,
        return_index: bool = False,
    ) -> list[Value]:
        """Each image has keep_topk rows of (box, score), by score. Those left over are zeros, with a label
        and an index of -1. clip_boxes clips the results to [0, 1]. Defined in mmdeploy 0.14's
        csrc/mmdeploy/backend_ops/tensorrt/batched_*nms."""
        _check(boxes, scores, (4,), columns)
        if keep_topk < 1 or _differ(scores.shape[2], num_classes):
            raise Error(f"keep_topk must be positive, and scores {scores} must have {num_classes} classes")
        dtype = scores.dtype
        boxes, scores = detached(g, boxes, scores)
        table = multiclass.dense_table(g, g.transpose(scores, [0, 2, 1]), score_threshold, boxes)
        table = table.without_class(g, background_label_id)
        method = nms.Hard(nms.single(iou_threshold), limit=keep_topk)
        found = multiclass.multiclass_nms(
            g, table, method, measure, ranking.limit_if_positive(topk)
        ).best_first(g, keep_topk)
        chosen = g.Gather(table.boxes, found.sources)
        rows = g.concat(
            [g.Clip(chosen, 0.0, 1.0) if clip_boxes else chosen, g.unsqueeze(found.scores, [2])], 2
        )
        numbers = [found.labels]
        if return_index:
            # The plugin lays boxes that differ by class out class by class.
            numbers.append(found.rows + found.labels % g.size(boxes, 2) * g.size(boxes, 1))
        return [
            g.cast(ranking.padded(g, rows, keep_topk, 0, found.kept), dtype),
            *(ranking.padded(g, g.cast(x, DType.INT32), keep_topk, -1, found.kept) for x in numbers),
        ]


_declare_batched_nms("TRTBatchedNMS", Measure())
_declare_batched_nms("TRTBatchedBEVNMS", Measure(radians_per_unit=1))
_declare_batched_nms("TRTBatchedRotatedNMS", Measure(radians_per_unit=1))


@mmcv.op("GatherTopk", onnx="GatherND", torch="torch.take_along_dim")
def gather_topk(g: Builder, input: Value, indices: Value) -> Value:
    """It gathers along the last axis of the indices. The axes before that one are batches."""
    if not 1 <= indices.rank <= input.rank or indices.is_float:
        raise Error(f"the indices {indices} must be integers, with no more axes than the input {input}")
    return g.GatherND(input, g.unsqueeze(g.cast(indices, DType.INT64), [-1]), batch_dims=indices.rank - 1)
