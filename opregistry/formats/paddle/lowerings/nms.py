"""The NMS family, and greedy matching."""

from __future__ import annotations

from functools import partial
from typing import Any, Literal

from opregistry.errors import Error, UnsupportedError
from opregistry.formats.paddle import lod
from opregistry.formats.paddle.framework import op
from opregistry.formats.paddle.lowerings import polygons
from opregistry.formats.paddle.releases import Behaviour
from opregistry.graph import Builder, DType, Ints, Value
from opregistry.graph.control_flow import branch
from opregistry.recipes import boxes, multiclass, nms, ranking, segments
from opregistry.recipes.expectations import expect_shape
from opregistry.recipes.overlap import Measure

_MULTICLASS: dict[str, Any] = {"onnx": "TopK, NonMaxSuppression", "torch": "torchvision.ops.batched_nms"}
_MATRIX: dict[str, Any] = {"onnx": "TopK, Loop", "torch": "none"}
_PLAIN: dict[str, Any] = {"onnx": "NonMaxSuppression", "torch": "torchvision.ops.nms"}


@op("nms", **_PLAIN)
def plain_nms(g: Builder, x: Value, *, threshold: float = 1.0) -> Value:
    """It has no scores: the boxes must come best first."""
    expect_shape("x", x, None, 4)
    ranked = g.unsqueeze(boxes.detached(g, x)[0], [0])
    valid = g.full([1, g.size(x, 0)], True, DType.BOOL)
    return g.Gather(g.NonZero(nms.hard_nms(g, ranked, valid, nms.Hard(nms.single(threshold)), Measure())), 1)


@op("", "nms", **_PLAIN)
def fluid_nms(g: Builder, x: Value, *, iou_threshold: float = 1.0, behaviour: Behaviour) -> Any:
    """It has no scores: the boxes must come best first. Paddle 2.3 pads the result with zeros."""
    kept = g.apply("paddle::nms", x, threshold=iou_threshold)
    return g.Pad(kept, [0, g.size(x, 0) - g.size(kept, 0)]) if behaviour.nms_pads_result else kept


def _results(
    g: Builder, table: multiclass.ClassTable, found: multiclass.Detections, by_row: bool = False
) -> tuple[Value, Value, Value]:
    image, found = found.listed(g)
    labels, scores, sources = found.labels, found.scores, found.sources
    if by_row:
        order = ranking.ascending(
            g, (image * g.size(table.scores, 1) + labels) * g.size(table.scores, 2) + found.rows
        )
        labels, scores, sources = (g.Gather(x, order) for x in (labels, scores, sources))
    rows = g.concat([g.stack([g.cast(labels, scores.dtype), scores], 1), g.Gather(table.boxes, sources)], 1)
    return (
        rows,
        g.unsqueeze(g.cast(sources, DType.INT32), [1]),
        g.cast(ranking.count_true(g, found.kept), DType.INT32),
    )


@op("multiclass_nms3", **_MULTICLASS)
def multiclass_nms3(
    g: Builder,
    bboxes: Value,
    scores: Value,
    rois_num: Value | None,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float = 0.3,
    normalized: bool = True,
    nms_eta: float = 1.0,
    background_label: int = 0,
) -> tuple[Value, Value, Value]:
    """Rows are (label, score, box), by image, then label, then score. With scores of [rois, classes] they go
    by roi in place of score. The index counts across the batch, and class 0 is skipped by default."""
    expect_shape("bboxes", bboxes, None, None, None if polygons.are_polygons(bboxes) else 4)
    images, rows, _ = bboxes.shape
    expect_shape("scores", scores, *((images, rows) if scores.rank == 2 else (images, None, rows)))
    bboxes, scores = boxes.detached(g, bboxes, scores)
    per_roi = scores.rank == 2
    if per_roi:
        if rois_num is not None:
            rois_num = segments.covering(g, g.reshape(rois_num, [-1]), g.size(scores, 0))
        table = multiclass.ragged_table(
            g, scores, score_threshold, bboxes, ranking.images_of(g, scores, rois_num)
        )
    else:
        table = multiclass.dense_table(g, scores, score_threshold, bboxes)
    method = nms.Hard(nms.single(nms_threshold), nan_suppresses=True, limit=keep_top_k, eta=nms_eta)
    table = table.without_class(g, background_label)
    if polygons.are_polygons(bboxes):
        found = polygons.multiclass_nms(g, table, method, nms_top_k)
    else:
        measure = Measure(not normalized, by_contact=True)
        found = multiclass.multiclass_nms(g, table, method, measure, nms_top_k)
    return _results(g, table, found.limited(g, keep_top_k), per_roi)


@op("", "multiclass_nms3, multiclass_nms2", reads_lod="bboxes", **_MULTICLASS)
def fluid_multiclass_nms3(
    g: Builder,
    bboxes: Value,
    scores: Value,
    rois_num: Value | None,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float = 0.3,
    normalized: bool = True,
    nms_eta: float = 1.0,
    background_label: int = 0,
) -> tuple[Value, ...]:
    """As paddle::multiclass_nms3. Scores of [rois, classes] are batched by RoisNum, or by the boxes' LoD.
    A box of 8, 16, 24 or 32 numbers is a polygon. One of more than four corners must not cross itself."""
    if bboxes.inner.producer() is None:
        # Only the width tells polygons from boxes, and a direct call leaves it free.
        g.static_size(bboxes, -1)
    # The core's operator takes no polygons.
    run: Any = partial(g.apply, "paddle::multiclass_nms3")
    if bboxes.rank == scores.rank == 3 and polygons.are_polygons(bboxes):
        run = partial(multiclass_nms3, g)
    rows, index, counts = run(
        bboxes,
        scores,
        lod.lengths_of(bboxes, rois_num) if scores.rank == 2 else None,
        score_threshold=score_threshold,
        nms_top_k=nms_top_k,
        keep_top_k=keep_top_k,
        nms_threshold=nms_threshold,
        normalized=normalized,
        nms_eta=nms_eta,
        background_label=background_label,
    )
    return lod.with_lengths(rows, counts), lod.with_lengths(index, counts), counts


@op("multiclass_nms", **_MULTICLASS)
@op("", "multiclass_nms", reads_lod="bboxes", **_MULTICLASS)
def multiclass_nms(
    g: Builder,
    bboxes: Value,
    scores: Value,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float = 0.3,
    normalized: bool = True,
    nms_eta: float = 1.0,
    background_label: int = 0,
) -> Value:
    """Rows are (label, score, box), by image, then label, then score. Finding nothing gives [[-1]]."""
    rows, _, counts = fluid_multiclass_nms3(
        g,
        bboxes,
        scores,
        None,
        score_threshold=score_threshold,
        nms_top_k=nms_top_k,
        keep_top_k=keep_top_k,
        nms_threshold=nms_threshold,
        normalized=normalized,
        nms_eta=nms_eta,
        background_label=background_label,
    )
    nothing = g.Equal(g.size(rows, 0), 0)
    marker = [g.const([[-1]], rows.dtype), g.const([1], counts.dtype)]
    rows, counts = branch(g, nothing, lambda: marker, lambda: [rows, counts])
    rows.inner.meta[ranking.MARKS_NOTHING] = True
    return lod.with_lengths(rows, counts)


@op("", "locality_aware_nms", onnx="Loop, TopK", torch="none")
def locality_aware_nms(
    g: Builder,
    bboxes: Value,
    scores: Value,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float = 0.3,
    normalized: bool = True,
    nms_eta: float = 1.0,
    background_label: int = -1,
) -> Value:
    """Overlapping neighbours merge and add their scores, whatever score_threshold is. Then multiclass_nms."""
    if bboxes.rank != 3 or scores.rank != 3:
        raise Error(f"it needs [images, n, columns] boxes and [images, 1, n] scores, got {bboxes}, {scores}")
    if g.static_size(bboxes, 2) != 4 and not polygons.are_polygons(bboxes):
        raise Error(f"the boxes are {bboxes} but must have 4, 8, 16, 24 or 32 columns")
    if g.static_size(scores, 1) != 1:
        raise UnsupportedError("it takes the scores of one class, as Paddle's layer does")
    bboxes, scores = boxes.detached(g, bboxes, g.squeeze(scores, [1]))
    measure = Measure(not normalized, by_contact=True)
    bboxes, scores = polygons.merged_neighbours(g, bboxes, scores, nms_threshold, measure)
    rule: dict[str, Any] = {"nms_threshold": nms_threshold, "normalized": normalized, "nms_eta": nms_eta}
    rule |= {"score_threshold": score_threshold, "nms_top_k": nms_top_k, "keep_top_k": keep_top_k}
    return multiclass_nms(g, bboxes, g.unsqueeze(scores, [1]), background_label=background_label, **rule)


@op("matrix_nms", **_MATRIX)
def matrix_nms(
    g: Builder,
    bboxes: Value,
    scores: Value,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    post_threshold: float = 0.0,
    use_gaussian: bool = False,
    gaussian_sigma: float = 2.0,
    background_label: int = 0,
    normalized: bool = True,
) -> tuple[Value, Value, Value]:
    """Rows are (label, lowered score, box), by image, then score. gaussian_sigma is a factor."""
    expect_shape("bboxes", bboxes, None, None, 4)
    expect_shape("scores", scores, bboxes.shape[0], None, bboxes.shape[1])
    bboxes, scores = boxes.detached(g, bboxes, scores)
    table = multiclass.dense_table(g, scores, score_threshold, bboxes).without_class(g, background_label)
    method = nms.Matrix(use_gaussian, gaussian_sigma, post_threshold)
    measure = Measure(not normalized, by_contact=True)
    found = multiclass.multiclass_nms(g, table, method, measure, nms_top_k, "partial_sort")
    return _results(g, table, found.best_first(g, keep_top_k, "partial_sort"))


@op("", "matrix_nms", **_MATRIX)
def fluid_matrix_nms(
    g: Builder,
    bboxes: Value,
    scores: Value,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    post_threshold: float = 0.0,
    use_gaussian: bool = False,
    gaussian_sigma: float = 2.0,
    background_label: int = 0,
    normalized: bool = True,
) -> tuple[Value, ...]:
    """As paddle::matrix_nms."""
    rows, index, counts = g.apply(
        "paddle::matrix_nms",
        bboxes,
        scores,
        score_threshold=score_threshold,
        nms_top_k=nms_top_k,
        keep_top_k=keep_top_k,
        post_threshold=post_threshold,
        use_gaussian=use_gaussian,
        gaussian_sigma=gaussian_sigma,
        background_label=background_label,
        normalized=normalized,
    )
    return lod.with_lengths(rows, counts), lod.with_lengths(index, counts), counts


@op("", "retinanet_detection_output", **_MULTICLASS)
def retinanet_detection_output(
    g: Builder,
    bboxes: list[Value],
    scores: list[Value],
    anchors: list[Value],
    im_info: Value,
    *,
    score_threshold: float,
    nms_top_k: int,
    nms_threshold: float,
    nms_eta: float,
    keep_top_k: int,
) -> Value:
    """Rows are (label + 1, score, box) in the unscaled image, by score. The last level has no threshold."""
    if not 0 < len(bboxes) == len(scores) == len(anchors) or any(x.rank != 3 for x in (*bboxes, *scores)):
        raise Error(
            "each level needs [images, anchors, 4] deltas, [images, anchors, classes] scores, and anchors"
        )
    info = g.unsqueeze(boxes.detached(g, im_info)[0], [1])
    scale, classes = g.slice(info, 2, 2, 3), g.size(scores[0], 2)
    last = g.Floor(boxes.image_extent(g, info) / scale + 0.5) - 1
    levels = []
    for level, tensors in enumerate(zip(bboxes, scores, anchors, strict=True)):
        deltas, flat, priors = boxes.detached(g, *tensors)
        flat = g.flatten(flat)
        best = ranking.ranked(g, flat, flat > (score_threshold if level + 1 < len(scores) else 0), nms_top_k)
        row = best.index // classes
        anchor = boxes.centred(g, g.Gather(g.reshape(priors, [-1, 4]), row), 1)
        corners = boxes.corners(g, boxes.decode(g, anchor, ranking.take(g, deltas, row)), 1)
        levels.append((boxes.clipped(g, corners / scale, last), best.scores, best.index % classes))

    corners, found_scores, labels = (g.concat(parts, 1) for parts in zip(*levels, strict=True))
    own_class = g.Equal(g.unsqueeze(labels, [1]), g.unsqueeze(ranking.positions(g, classes), [1]))
    by_class = g.Where(own_class, g.unsqueeze(found_scores, [1]), -float("inf"))
    table = multiclass.dense_table(g, by_class, -float("inf"), corners)
    method = nms.Hard(nms.single(nms_threshold), nan_suppresses=True, limit=keep_top_k, eta=nms_eta)
    found = multiclass.multiclass_nms(g, table, method, Measure(plus_one=True, by_contact=True))
    rows, _, counts = _results(g, table, found.best_first(g, keep_top_k))
    return lod.with_lengths(rows + [1, 0, 0, 0, 0, 0], counts)  # noqa: RUF005


@op(
    "bipartite_match",
    "bipartite_match",
    onnx="Loop, ArgMax",
    torch="torchvision.models.detection._utils.Matcher",
    reads_lod="dist_mat",
)
def bipartite_match(
    g: Builder,
    dist_mat: Value,
    *,
    match_type: Literal["bipartite", "per_prediction"] = "bipartite",
    dist_threshold: float = 0.5,
) -> tuple[Value, Value]:
    """Greedy, and larger is closer. It gives the row of each column, or -1, for each image of the LoD."""
    if dist_mat.rank != 2:
        raise Error(f"the distances are {dist_mat} but must be a matrix")
    images = ranking.images_of(g, dist_mat, lod.lengths_of(dist_mat))
    scores = images.padded(g, boxes.detached(g, dist_mat)[0])
    if images.valid is not None:
        scores = g.Where(g.unsqueeze(images.valid, [2]), scores, 0)
    usable = scores >= 1e-6
    matched = nms.greedy_matches(g, scores, usable)
    rows, distances = nms.partner(g, matched, 1), g.sum(g.Where(matched, scores, 0), [1])
    if match_type == "per_prediction":
        # A row of zeros goes first, so that ArgMax gives 0 for a column with no close row.
        close = g.Pad(g.Where(usable & (scores >= nms.single(dist_threshold)), scores, 0), [0, 1, 0, 0, 0, 0])
        distances = g.Where(rows < 0, g.max(close, [1]), distances)
        rows = g.Where(rows < 0, g.ArgMax(close, axis=1, keepdims=0) - 1, rows)
    return g.cast(rows, DType.INT32), g.cast(distances, dist_mat.dtype)


@op("", "similarity_focus", onnx="Loop, ArgMax", torch="none")
def similarity_focus(g: Builder, x: Value, *, axis: int, indexes: Ints) -> Value:
    """Marks the greedy matches of the planes at `indexes`, all along the axis."""
    if x.rank != 4 or axis not in (1, 2, 3) or min(indexes, default=-1) < 0:
        raise Error(f"it needs 4 axes, an axis from 1 to 3 and indexes from 0, got {x}, {axis} and {indexes}")
    planes = g.Gather(g.move_axis(boxes.detached(g, x)[0], axis, 1), list(indexes), axis=1)
    lists = g.reshape(planes, [g.count(planes, [0, 1]), *g.sizes(planes)[2:]])
    matched = g.cast(nms.greedy_matches(g, lists, g.full_like(lists, True, DType.BOOL)), x.dtype)
    return g.Expand(g.unsqueeze(g.max(g.reshape(matched, g.Shape(planes)), [1]), [axis]), g.Shape(x))
