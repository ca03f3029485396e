"""TensorRT's EfficientNMS plugin, in each of its forms."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Literal

from opregistry.errors import Error
from opregistry.formats.onnx.lowerings.origin import Origin
from opregistry.formats.onnx.lowerings.picking import right_way_out, rows_of
from opregistry.formats.onnx.lowerings.tensorrt import PLUGINS, checked_scores, tensorrt
from opregistry.graph import Builder, DType, Value
from opregistry.recipes import nms, ranking
from opregistry.recipes.boxes import Centred, corners, decode, detached, pairs
from opregistry.recipes.overlap import Measure

_EQUIVALENTS: dict[str, Any] = {"onnx": "TopK, NonMaxSuppression", "torch": "torchvision.ops.batched_nms"}
_OUTPUTS = ["num_detections", "detection_boxes", "detection_scores", "detection_classes"]


@dataclass(frozen=True)
class _Settings:
    score_threshold: float
    iou_threshold: float
    total: int
    per_class: int = -1
    background: int = -1
    takes_logits: bool = False
    class_agnostic: bool = False
    centred: bool = False
    # How far down an image's scores the plugin looks, on all but the smallest GPUs.
    candidates: int = 5000


def _detect(g: Builder, boxes: Value, scores: Value, anchors: Value | None, how: _Settings) -> list[Value]:
    """The plugin's four outputs, and then each detection's place among the boxes."""
    scores = checked_scores(g, boxes, scores, (3, 4), 4)
    if how.total < 1 or (anchors is not None and anchors.rank != 3):
        raise Error("the number of outputs must be positive, and anchors [1 or images, boxes, 4]")
    dtype, (boxes, scores) = scores.dtype, detached(g, boxes, scores)
    classes = g.size(scores, 2)
    # The plugin compares logits, which tell apart scores whose sigmoids round to the same number.
    least = _logit(how.score_threshold) if how.takes_logits else how.score_threshold
    valid = (scores >= least) & ~g.Equal(ranking.positions(g, classes), how.background)
    best = ranking.ranked(g, g.flatten(scores), g.flatten(valid), how.candidates)
    rows, labels = best.index // classes, best.index % classes
    places, count = rows, g.size(boxes, 1)
    if boxes.rank == 4:
        sets = g.size(boxes, 2)
        boxes, places = g.reshape(boxes, [g.size(boxes, 0), count * sets, 4]), rows * sets + labels % sets
    if anchors is not None:
        anchors = ranking.take(g, g.Expand(detached(g, anchors)[0], [g.size(scores, 0), 1, 1]), rows)
    found = _decoded(g, ranking.take(g, boxes, places), anchors, how.centred)

    is_rationed = 0 <= how.per_class < how.total
    method = nms.Hard(
        nms.inclusive(how.iou_threshold, found.dtype), limit=ranking.NO_LIMIT if is_rationed else how.total
    )
    kinds = None if how.class_agnostic else labels
    kept = nms.hard_nms(g, right_way_out(g, found), best.valid, method, Measure(), labels=kinds)
    if is_rationed:
        own = g.unsqueeze(labels, [2])
        tally = g.cast(g.Equal(own, ranking.positions(g, classes)) & g.unsqueeze(kept, [2]), DType.INT32)
        so_far = g.squeeze(g.GatherElements(g.CumSum(tally, g.const(1)), own, axis=2), [2])
        kept = kept & (so_far <= how.per_class)
    order = ranking.ranked(g, best.scores, kept, how.total)
    numbers = found, g.Sigmoid(best.scores) if how.takes_logits else best.scores
    return [
        g.unsqueeze(g.cast(ranking.count_true(g, order.valid), DType.INT32), [1]),
        *(g.cast(rows_of(g, x, order, how.total), dtype) for x in numbers),
        *(rows_of(g, g.cast(x, DType.INT32), order, how.total) for x in (labels, places % count)),
    ]


def _logit(chance: float) -> float:
    return math.log(chance / (1 - chance)) if 0 < chance < 1 else math.copysign(math.inf, chance - 0.5)


def _decoded(g: Builder, boxes: Value, anchors: Value | None, centred: bool) -> Value:
    if not centred:
        return boxes if anchors is None else right_way_out(g, boxes) + right_way_out(g, anchors)
    return corners(
        g, Centred(*pairs(g, boxes)) if anchors is None else decode(g, Centred(*pairs(g, anchors)), boxes)
    )


def _declare(origin: Origin, names: str, file: str, outputs: list[str]) -> None:
    @origin.op(names, file, outputs=outputs, **_EQUIVALENTS)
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
        """The outputs are padded with zeros, and their boxes are corners whatever box_coding is. Both
        thresholds are inclusive, and only an image's best 5000 scores compete. Under a score_threshold of
        0.007 the plugin fills up with rejected boxes that score -32768, which are left out here."""
        how = _Settings(
            score_threshold,
            iou_threshold,
            max_output_boxes,
            background=background_class,
            takes_logits=score_activation,
            class_agnostic=class_agnostic,
            centred=box_coding == 1,
        )
        return _detect(g, boxes, scores, anchors, how)[: len(outputs)]


_declare(PLUGINS, "EfficientNMS_TRT", "efficientNMSPlugin", _OUTPUTS)
_declare(
    Origin(tensorrt, ""),
    "EfficientNMSX_TRT EfficientIdxNMS_TRT",
    "levipereira/TensorRT's plugin/efficientNMSPlugin and TensorRT-YOLO's efficientIdxNMSPlugin",
    [*_OUTPUTS, "detection_indices"],
)


@PLUGINS.op("EfficientNMS_ONNX_TRT", "efficientNMSPlugin", outputs=["selected_indices"], **_EQUIVALENTS)
def efficient_nms_indices(
    g: Builder,
    boxes: Value,
    scores: Value,
    *,
    max_output_boxes_per_class: int,
    score_threshold: float = 0.5,
    iou_threshold: float = 0.5,
    center_point_box: bool = False,
) -> Value:
    """Rows are (image, class, box), and the last is repeated to fill the result. With none found, all is -1.
    Scores are [images, boxes, classes], and the limit holds for all classes together."""
    how = _Settings(score_threshold, iou_threshold, max_output_boxes_per_class, centred=center_point_box)
    counts, _, _, labels, places = _detect(g, boxes, scores, None, how)
    where = ranking.where_true(g, ranking.positions(g, how.total) < g.cast(counts, DType.INT64))
    image = g.cast(ranking.column(g, where, 0), DType.INT32)
    rows = g.stack([image, g.GatherND(labels, where), g.GatherND(places, where)], 1)
    wanted = g.Min(ranking.positions(g, g.size(scores, 0) * how.total) + 1, g.size(rows, 0))
    return g.Gather(g.concat([g.full([1, 3], -1, DType.INT32), rows], 0), wanted)


def _declare_combined(name: str, candidates: int, counts_in_a_column: bool) -> None:
    @PLUGINS.op(name, "efficientNMSPlugin/tftrt", outputs=_OUTPUTS, **_EQUIVALENTS)
    def combined_nms(
        g: Builder,
        boxes: Value,
        scores: Value,
        *,
        max_output_size_per_class: int = -1,
        max_total_size: int = 100,
        iou_threshold: float = 0.5,
        score_threshold: float = 0.5,
        pad_per_class: bool = False,
        clip_boxes: bool = False,
    ) -> list[Value]:
        """EfficientNMS_TRT with the attributes of TensorFlow's CombinedNonMaxSuppression. Unlike there, both
        thresholds are inclusive. clip_boxes clips the results to [0, 1]."""
        total, each = max_total_size, max_output_size_per_class
        if pad_per_class and each > 0:
            total = min(total, each * g.static_size(scores, 2))
        how = _Settings(score_threshold, iou_threshold, total, each, candidates=candidates)
        counts, found, *rest, _ = _detect(g, boxes, scores, None, how)
        counts = counts if counts_in_a_column else g.squeeze(counts, [1])
        return [counts, g.Clip(found, 0.0, 1.0) if clip_boxes else found, *rest]


_declare_combined("EfficientNMS_Explicit_TF_TRT", 5000, counts_in_a_column=True)
_declare_combined("EfficientNMS_Implicit_TF_TRT", 4096, counts_in_a_column=False)
