"""Picks the best of each list of scores, and moves between ragged batches and padded ones."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from opregistry.graph.builder import Builder
from opregistry.graph.value import DType, Size, Value

NO_LIMIT = -1

# Keys of a value's `meta`, for static files. This one bounds the true entries in each list of a mask.
MOST_TRUE = "opregistry.most_true"
# On the result of a NonMaxSuppression in which each box competes in one class alone.
EACH_BOX_ONCE = "opregistry.each_box_once"
# On an If's first result: its first branch only gives a framework's marker for "nothing found".
MARKS_NOTHING = "opregistry.marks_nothing"


def limit_if_positive(count: int) -> int:
    """For the attributes where 0 means "all" too."""
    return count if count > 0 else NO_LIMIT


@dataclass(frozen=True)
class Ranked:
    """Lists along the last axis, best first. The entries that are not valid come last."""

    scores: Value
    index: Value
    valid: Value


def positions(g: Builder, size: Size) -> Value:
    return g.Range(g.const(0), size, 1)


def count_true(g: Builder, mask: Value, axis: int = -1) -> Value:
    return g.sum(g.cast(mask, DType.INT64), [axis])


def largest(g: Builder, counts: Value) -> Value:
    """0 if there are no counts."""
    return g.max(g.vector([g.reshape(counts, [-1]) if counts.rank > 1 else counts, 0]))


def top(g: Builder, scores: Value, limit: int, length: Size | None = None) -> tuple[Value, Value]:
    """At most `limit` of the first `length` in rank, and their indices. Ties keep their order."""
    count = g.cast(g.size(scores, -1) if length is None else length, DType.INT64)
    values, index = g.ops("TopK", 2, scores, g.vector([count if limit < 0 else g.Min(count, limit)]), axis=-1)
    return values, index


def top_from_the_end(g: Builder, scores: Value, limit: int) -> tuple[Value, Value]:
    """As `top`, but the later of two equal scores wins."""
    backwards = g.size(scores, -1) - 1 - positions(g, g.size(scores, -1))
    values, index = top(g, g.Gather(scores, backwards, axis=-1), limit)
    return values, g.Gather(backwards, index)


def ranked(g: Builder, scores: Value, valid: Value, limit: int = NO_LIMIT) -> Ranked:
    """The lists are cut to the longest run of valid entries, which is usually short."""
    values, index = top(g, g.Where(valid, scores, -math.inf), limit, largest(g, count_true(g, valid)))
    return Ranked(values, index, values > -math.inf)


def in_order(g: Builder, valid: Value) -> Ranked:
    """The valid entries, moved to the front."""
    return ranked(g, -g.cast(positions(g, g.size(valid, -1)), DType.FLOAT), valid)


def take(g: Builder, x: Value, index: Value) -> Value:
    """Entries [lists, n] of x [lists, length], or those rows of x [lists, length, columns]."""
    if x.rank > index.rank:
        index = g.Expand(g.unsqueeze(index, [2]), [1, 1, g.size(x, 2)])
    return g.GatherElements(x, index, axis=1)


def where_true(g: Builder, mask: Value) -> Value:
    """[n, rank] coordinates for GatherND, in row-major order."""
    return g.transpose(g.NonZero(mask), [1, 0])


def column(g: Builder, x: Value, index: int) -> Value:
    return g.Gather(x, index, axis=-1)


def padded(g: Builder, x: Value, length: Size, fill: Any, valid: Value | None = None) -> Value:
    """Lengthens axis 1 with `fill`, which also replaces the entries that are not valid."""
    if valid is not None:
        x = g.Where(g.unsqueeze(valid, range(2, x.rank)), x, fill)
    # Not Pad, which onnxruntime refuses for some empty tensors.
    lists, used, *rest = g.sizes(x)
    # OpenVINO refuses a size that it cannot prove to be at least 0.
    missing = g.Max(g.cast(length - used, DType.INT64), 0)
    filled = g.concat([x, g.full([lists, missing, *rest], fill, x.dtype)], 1)
    return g.reshape(filled, [lists, length, *rest])


@dataclass(frozen=True)
class Images:
    """Rows that come image by image."""

    # [images]
    starts: Value
    # [images, longest]: the rows of each image, and which of them exist. None for one image.
    rows: Value | None = None
    valid: Value | None = None

    def padded(self, g: Builder, x: Value) -> Value:
        return g.unsqueeze(x, [0]) if self.rows is None else g.Gather(x, self.rows)


def images_of(g: Builder, x: Value, counts: Value | None) -> Images:
    """`counts` are the rows of `x` in each image. None stands for one image."""
    if counts is None:
        return Images(g.const([0]))
    counts = g.cast(counts if counts.rank == 1 else g.reshape(counts, [-1]), DType.INT64)
    starts = g.CumSum(counts, g.const(0), exclusive=1)
    offsets = positions(g, g.Min(largest(g, counts), g.size(x, 0)))
    valid = offsets < g.unsqueeze(counts, [1])
    return Images(starts, g.Where(valid, g.unsqueeze(starts, [1]) + offsets, 0), valid)


def image_of_each_row(g: Builder, x: Value, counts: Value) -> Value:
    ends = g.CumSum(g.cast(counts, DType.INT64), g.const(0))
    return count_true(g, g.unsqueeze(positions(g, g.size(x, 0)), [1]) >= ends)


def occurrences(g: Builder, ids: Value, count: Size) -> Value:
    """How often each of 0 to count - 1 is among the int64 `ids`."""
    return count_true(g, g.Equal(g.unsqueeze(positions(g, count), [1]), ids))


def ascending(g: Builder, keys: Value) -> Value:
    """The stable order of a vector."""
    return g.ops("TopK", 2, keys, g.Shape(keys), axis=0, largest=0)[1]
