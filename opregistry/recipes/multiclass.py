"""NMS of each class of each image, then a limit on each image's detections."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass

from opregistry.graph.builder import Builder
from opregistry.graph.value import DType, Size, Value
from opregistry.recipes.nms import Hard, Matrix, Soft, hard_nms, matrix_nms, single, soft_nms
from opregistry.recipes.overlap import Measure
from opregistry.recipes.ranking import (
    NO_LIMIT,
    Images,
    column,
    count_true,
    positions,
    ranked,
    take,
    where_true,
)
from opregistry.recipes.ties import Sorting, ranked_by


@dataclass(frozen=True)
class ClassTable:
    """The box of a score is boxes[first[image, class] + row * stride]."""

    # [images, classes, rows]
    scores: Value
    valid: Value
    # [any, columns]
    boxes: Value
    # Broadcasts to [images, classes, 1].
    first: Value
    stride: Size = 1

    def without_class(self, g: Builder, label: int) -> ClassTable:
        if label < 0:
            return self
        wanted = ~g.Equal(g.unsqueeze(positions(g, g.size(self.scores, 1)), [1]), label)
        return dataclasses.replace(self, valid=self.valid & wanted)


def dense_table(g: Builder, scores: Value, threshold: float, boxes: Value) -> ClassTable:
    """Scores [images, classes, rows], and boxes [images, rows, columns] or [images, rows, sets, columns].

    There is one set of boxes, or one for each class.
    """
    sets = 1 if boxes.rank == 3 else g.size(boxes, 2)
    first = g.unsqueeze(positions(g, g.size(scores, 0)) * g.count(boxes, range(1, boxes.rank - 1)), [1, 2])
    if boxes.rank == 4:
        first = first + g.unsqueeze(positions(g, sets), [1])
    return ClassTable(scores, scores > single(threshold), g.flatten(boxes, boxes.rank - 1), first, sets)


def ragged_table(g: Builder, scores: Value, threshold: float, boxes: Value, images: Images) -> ClassTable:
    """Scores [rows, classes], and boxes [rows, sets, columns]."""
    by_class = g.transpose(images.padded(g, scores), [0, 2, 1])
    valid = by_class > single(threshold)
    if images.valid is not None:
        valid = valid & g.unsqueeze(images.valid, [1])
    sets = g.size(boxes, 1)
    first = g.unsqueeze(images.starts * sets, [1, 2]) + g.unsqueeze(positions(g, sets), [1])
    return ClassTable(by_class, valid, g.flatten(boxes, 2), first, sets)


@dataclass(frozen=True)
class Detections:
    """Each is [images, n], or [n] once `listed`. `sources` are rows of the table's boxes."""

    kept: Value
    labels: Value
    rows: Value
    sources: Value
    scores: Value

    def best_first(self, g: Builder, limit: int, sorting: Sorting = "stable") -> Detections:
        order = ranked_by(g, sorting, self.scores, self.kept, limit)
        return self._taken(g, order.index, order.valid)

    def limited_by_sort(self, g: Builder, limit: int) -> Detections:
        """As `limited`, but an image with too many is sorted unstably, cut, and grouped by class again."""
        if limit < 0 or g.target.ported:
            return self.limited(g, limit)
        best = ranked_by(g, "sort", self.scores, self.kept, limit)
        is_cut = g.unsqueeze(count_true(g, self.kept) > limit, [1])
        groups = g.Where(is_cut, take(g, self.labels, best.index), best.index)
        order = ranked(g, -g.cast(groups, DType.FLOAT), best.valid)
        return self._taken(g, take(g, best.index, order.index), order.valid)

    def _taken(self, g: Builder, index: Value, kept: Value) -> Detections:
        return Detections(
            kept, *(take(g, x, index) for x in (self.labels, self.rows, self.sources, self.scores))
        )

    def limited(self, g: Builder, limit: int) -> Detections:
        """Keeps the best of each image, where they are."""
        if limit < 0:
            return self
        best = ranked(g, self.scores, self.kept, limit)
        kept = g.ScatterElements(g.full_like(self.kept, False), best.index, best.valid, axis=1)
        return dataclasses.replace(self, kept=kept)

    def listed(self, g: Builder) -> tuple[Value, Detections]:
        """The image of each one that is kept, and those as one list. Their `kept` stays by image."""
        where = where_true(g, self.kept)
        taken = (g.GatherND(x, where) for x in (self.labels, self.rows, self.sources, self.scores))
        return column(g, where, 0), Detections(self.kept, *taken)


def multiclass_nms(
    g: Builder,
    table: ClassTable,
    method: Hard | Soft | Matrix,
    measure: Measure,
    candidates: int = NO_LIMIT,
    sorting: Sorting = "stable",
) -> Detections:
    """Each image's detections by class, then in the order that they were picked."""
    images, classes = g.size(table.scores, 0), g.size(table.scores, 1)
    best = ranked_by(g, sorting, g.flatten(table.scores, 2), g.flatten(table.valid, 2), candidates)
    scores, rows, kept = best.scores, best.index, best.valid
    first = g.flatten(g.Expand(table.first, g.vector([images, classes, 1])), 2)
    sources = g.Where(kept, first + rows * table.stride, 0)
    boxes = g.Gather(table.boxes, sources)
    if isinstance(method, Hard):
        kept = hard_nms(g, boxes, kept, method, measure)
    elif isinstance(method, Matrix):
        scores = scores * matrix_nms(g, boxes, kept, method, measure)
        kept = kept & (scores > single(method.post_threshold))
    else:
        picks = soft_nms(g, boxes, scores, kept, method, measure, seats=rows)
        scores, kept = picks.scores, picks.valid
        rows, sources = take(g, rows, picks.index), take(g, sources, picks.index)

    length = g.size(kept, 1)
    shape = g.vector([images, classes * length])
    labels = g.Expand(positions(g, classes * length) // g.Max(g.cast(length, rows.dtype), 1), shape)
    return Detections(g.reshape(kept, shape), labels, *(g.reshape(x, shape) for x in (rows, sources, scores)))
