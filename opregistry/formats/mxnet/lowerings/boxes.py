"""NMS, overlaps, matching and box coding."""

from __future__ import annotations

from typing import Literal

from opregistry.errors import Error
from opregistry.formats.mxnet.framework import mxnet
from opregistry.graph import Builder, DType, Value, checks
from opregistry.graph.training import custom_gradient, stop_gradient
from opregistry.recipes import boxes, nms, ranking
from opregistry.recipes.boxes import Centred
from opregistry.recipes.expectations import expect
from opregistry.recipes.overlap import Measure, measured, shared_area

Format = Literal["corner", "center"]


def _as_corners(g: Builder, x: Value, format: Format) -> Value:
    return x if format == "corner" else boxes.corners(g, Centred(*boxes.pairs(g, x)))


def _as_lists(g: Builder, x: Value) -> Value:
    """With one axis for all but the last two."""
    return x if x.rank == 3 else g.reshape(x, [g.count(x, range(x.rank - 2)), *g.sizes(x)[-2:]])


def _check_boxes(name: str, x: Value, rank: int | None = None) -> None:
    columns = x.shape[-1] if x.rank else 0
    if x.rank != (rank or max(x.rank, 2)) or (isinstance(columns, int) and columns != 4):
        raise Error(f"{name} is {x} but must have {rank or 'two or more'} axes, the last of size 4")


@mxnet.op("_contrib_box_nms", onnx="TopK, NonMaxSuppression", torch="torchvision.ops.batched_nms")
def box_nms(
    g: Builder,
    data: Value,
    *,
    overlap_thresh: float = 0.5,
    valid_thresh: float = 0.0,
    topk: int = -1,
    coord_start: int = 2,
    score_index: int = 1,
    id_index: int = -1,
    background_id: int = -1,
    force_suppress: bool = False,
    in_format: Format = "corner",
    out_format: Format = "corner",
) -> Value:
    """The result has the input's shape: the survivors by score, then rows of -1. Classes count only if
    id_index is given. A box whose first number is negative keeps its format, and topk=0 changes nothing."""
    columns = [*range(coord_start, coord_start + 4), score_index, *[id_index] * (id_index >= 0)]
    expect(
        min(columns) >= 0 and len(set(columns)) == len(columns),
        f"coord_start, score_index and id_index must name separate columns, got {columns}",
    )
    if topk == 0:
        return data
    rows = g.widened(_as_lists(g, data))
    fixed = stop_gradient(g, rows)
    scores = ranking.column(g, fixed, score_index)
    valid = scores > float(data.dtype.numpy().type(nms.single(valid_thresh)))
    if id_index >= 0:
        valid = valid & ~g.Equal(ranking.column(g, fixed, id_index), background_id)
    best = ranking.ranked(g, scores, valid, topk)
    candidates = ranking.take(g, fixed, best.index)
    by_class = id_index >= 0 and not force_suppress
    labels = g.cast(ranking.column(g, candidates, id_index), DType.INT64) if by_class else None
    corners = _as_corners(g, g.slice(candidates, 2, coord_start, coord_start + 4), in_format)
    kept = nms.hard_nms(
        g, corners, best.valid, nms.Hard(nms.single(overlap_thresh)), Measure(), labels=labels
    )

    order = ranking.in_order(g, kept)
    survivors = ranking.take(g, rows, ranking.take(g, best.index, order.index))
    if in_format != out_format:
        survivors = _reformatted(g, survivors, coord_start, out_format)
    result = ranking.padded(g, survivors, g.size(rows, 1), -1, order.valid)
    return g.cast(g.reshape(result, g.Shape(data)), data.dtype)


def _reformatted(g: Builder, rows: Value, start: int, format: Format) -> Value:
    """MXNet's gradient passes as if the format had not changed."""

    def convert(rows: Value) -> list[Value]:
        old = g.slice(rows, 2, start, start + 4)
        new = (
            g.concat(boxes.centred_evenly(g, old), 2) if format == "center" else _as_corners(g, old, "center")
        )
        box = g.Where(g.slice(old, 2, 0, 1) < 0, old, new)
        return [g.concat([g.slice(rows, 2, 0, start), box, g.slice(rows, 2, start + 4)], 2)]

    return custom_gradient(g, [rows], convert, lambda rows, result, gradient: [gradient])[0]


@mxnet.op("_contrib_box_iou", onnx="Min, Max, Div", torch="torchvision.ops.box_iou")
def box_iou(g: Builder, lhs: Value, rhs: Value, *, format: Format = "corner") -> Value:
    """Every box of lhs meets every box of rhs, across batches too. It has no gradient."""
    _check_boxes("lhs", lhs)
    _check_boxes("rhs", rhs)
    left, right = (_as_corners(g, x, format) for x in boxes.detached(g, lhs, rhs))
    left = g.unsqueeze(left, range(lhs.rank - 1, lhs.rank + rhs.rank - 2))
    a, b = measured(g, left, Measure()), measured(g, right, Measure())
    shared = shared_area(g, a, b, Measure())
    return g.cast(g.Where(shared > 0, shared / (a[-1] + b[-1] - shared), 0), lhs.dtype)


@mxnet.op("_contrib_bipartite_matching", onnx="Loop, ArgMax", torch="none", outputs=["rows", "columns"])
def bipartite_matching(
    g: Builder, data: Value, *, threshold: float, is_ascend: bool = False, topk: int = -1
) -> list[Value]:
    """It is greedy, not optimal, and a positive topk allows one match more than it says."""
    if data.rank < 2:
        raise Error(f"data is {data} but must have two or more axes")
    [scores] = boxes.detached(g, _as_lists(g, data))
    scores, least = (-scores, -threshold) if is_ascend else (scores, threshold)
    matched = nms.greedy_matches(
        g, scores, scores > nms.single(least), topk + 1 if topk > 0 else ranking.NO_LIMIT
    )
    *batch, rows, columns = g.sizes(data)
    return [
        g.reshape(g.cast(nms.partner(g, matched, axis), data.dtype), [*batch, size])
        for axis, size in ((2, rows), (1, columns))
    ]


@mxnet.op(
    "_contrib_box_decode", onnx="Mul, Exp, Concat", torch="torchvision.models.detection._utils.BoxCoder"
)
def box_decode(
    g: Builder,
    data: Value,
    anchors: Value,
    *,
    std0: float = 1.0,
    std1: float = 1.0,
    std2: float = 1.0,
    std3: float = 1.0,
    clip: float = -1.0,
    format: Format = "center",
) -> Value:
    """`format` is that of the anchors: the result is always corners. `clip` caps the logarithm of the
    growth, and there is no gradient."""
    _check_boxes("data", data, 3)
    _check_boxes("anchors", anchors, 3)
    deltas, anchors = boxes.detached(g, data, anchors)
    anchor = boxes.centred(g, anchors) if format == "corner" else Centred(*boxes.pairs(g, anchors))
    decoded = boxes.decode(g, anchor, deltas * [std0, std1, std2, std3], clip if clip > 0 else None)
    return g.cast(boxes.corners(g, decoded), data.dtype)


@mxnet.op(
    "_contrib_box_encode",
    onnx="GatherElements, Log, Where",
    torch="torchvision.models.detection._utils.BoxCoder",
    outputs=["targets", "masks"],
)
def box_encode(
    g: Builder, samples: Value, matches: Value, anchors: Value, refs: Value, means: Value, stds: Value
) -> list[Value]:
    """Anchors and refs are corners. A sample counts above 0.5; others give zeros, whatever their match."""
    _check_boxes("anchors", anchors, 3)
    _check_boxes("refs", refs, 3)
    dtype = anchors.dtype
    samples, matches, anchors, refs, means, stds = boxes.detached(
        g, samples, matches, anchors, refs, means, stds
    )
    positive = samples > 0.5
    index = g.cast(g.Where(positive, matches, 0), DType.INT64)
    matched = ranking.take(g, refs, checks.in_range(g, index, g.size(refs, 1), "a match"))
    targets = (boxes.encode(g, boxes.centred(g, anchors), boxes.centred(g, matched)) - means) / stds
    mask = g.Expand(g.unsqueeze(positive, [2]), [1, 1, 4])
    return [g.cast(g.Where(mask, targets, 0), dtype), g.cast(mask, dtype)]
