"""TensorRT's and mmdeploy's batched NMS plugins. Their outputs have fixed sizes."""

from __future__ import annotations

import math
from typing import NamedTuple

from opregistry.errors import Error
from opregistry.formats.onnx.lowerings.mmcv import mmcv
from opregistry.formats.onnx.lowerings.origin import Origin
from opregistry.formats.onnx.lowerings.picking import right_way_out
from opregistry.graph import Builder, DType, Framework, Value, control_flow
from opregistry.recipes import multiclass, nms, ranking
from opregistry.recipes.boxes import detached, pairs
from opregistry.recipes.overlap import Measure

tensorrt = Framework("tensorrt", lambda name: name in ("plugin_version", "plugin_namespace"))
PLUGINS = Origin(tensorrt, "TensorRT 8.6's plugin/")


def checked_scores(g: Builder, boxes: Value, scores: Value, ranks: tuple[int, ...], columns: int) -> Value:
    """[images, boxes, classes]. The plugins allow them one more axis, of size 1."""
    scores = g.squeeze(scores, [3]) if scores.rank == 4 and not _differ(scores.shape[3], 1) else scores
    if boxes.rank not in ranks or scores.rank != 3 or _differ(boxes.shape[-1], columns):
        raise Error(
            f"it takes [images, boxes, 1 or classes, {columns}] and [images, boxes, classes], "
            f"got {boxes} and {scores}"
        )
    mixed = boxes.rank == 4 and _differ(boxes.shape[2], 1) and _differ(boxes.shape[2], scores.shape[2])
    if mixed or any(map(_differ, boxes.shape[:2], scores.shape[:2])):
        raise Error(f"boxes {boxes} and scores {scores} do not fit each other")
    return scores


def _differ(a: int | str, b: int | str) -> bool:
    return isinstance(a, int) and isinstance(b, int) and a != b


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


class Rows(NamedTuple):
    """A fixed number for each image, by score. Those left over are zeros, with a label of -1."""

    counts: Value
    boxes: Value
    scores: Value
    labels: Value


def all_class_nms(
    g: Builder, table: multiclass.ClassTable, top: int, keep: int, threshold: float, extras: tuple[int, int]
) -> Rows:
    """`extras` are added to the sides of a box, and to those of two boxes' shared part."""
    if not 0 < keep <= top:
        raise Error("keepTopK must be from 1 to topK")
    best = ranking.ranked(g, table.scores, table.valid, top)
    labels = g.Expand(g.unsqueeze(ranking.positions(g, g.size(table.scores, 1)), [1]), g.Shape(best.index))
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
    upright, places = right_way_out(g, found), ranking.positions(g, g.size(live, 1))

    def pick(_: Value, left: Value) -> list[Value]:
        chosen = g.ArgMax(left, axis=1)
        overlaps = _caffe_overlap(g, ranking.take(g, upright, chosen), upright, *extras)
        beaten = (overlaps > nms.single(threshold)) & g.Equal(labels, ranking.take(g, labels, chosen))
        rest = g.Where(beaten | g.Equal(places, chosen), -math.inf, left)
        return [g.reshape(rest, g.Shape(left)), chosen, ranking.take(g, left, chosen)]

    _, *picks = control_flow.loop(g, pick, [live], count=keep)
    order, kept_scores = (g.transpose(g.squeeze(x, [2]), [1, 0]) for x in picks)
    kept, found = kept_scores > -math.inf, ranking.take(g, found, order)
    return Rows(
        g.cast(ranking.count_true(g, kept), DType.INT32),
        g.Where(g.unsqueeze(kept, [2]), found, 0),
        g.Where(kept, kept_scores, 0),
        g.Where(kept, ranking.take(g, labels, order), -1),
    )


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
        scores = checked_scores(g, boxes, scores, (4,), 4)
        if _differ(scores.shape[2], numClasses):
            raise Error(f"scores {scores} must have {numClasses} classes")
        if _differ(boxes.shape[2], 1 if shareLocation else numClasses):
            raise Error(f"boxes {boxes} do not fit shareLocation={int(shareLocation)}")
        dtype, (boxes, scores) = scores.dtype, detached(g, boxes, scores)
        table = multiclass.dense_table(g, g.transpose(scores, [0, 2, 1]), scoreThreshold, boxes)
        extras = int(not isNormalized), int(caffeSemantics and not isNormalized)
        rows = all_class_nms(
            g, table.without_class(g, backgroundLabelId), topK, keepTopK, iouThreshold, extras
        )
        found = g.Clip(rows.boxes, 0.0, 1.0) if clipBoxes else rows.boxes
        results = (g.cast(x, dtype) for x in (found, rows.scores, rows.labels))
        return [g.unsqueeze(rows.counts, [1] * counts_in_a_column), *results]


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
        scores = checked_scores(g, boxes, scores, (4,), columns)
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
