"""Region proposals, and the routing of regions over a feature pyramid."""

from __future__ import annotations

import math
from typing import Annotated, Any

from opregistry.errors import Error
from opregistry.formats.paddle import lod
from opregistry.formats.paddle.framework import op
from opregistry.formats.paddle.releases import Behaviour
from opregistry.graph import AlsoSpelled, Builder, DType, Value
from opregistry.recipes import boxes, nms, ranking, segments, ties
from opregistry.recipes.expectations import expect_count, expect_shape, product
from opregistry.recipes.overlap import Measure, measured

_PROPOSALS: dict[str, Any] = {
    "onnx": "TopK, Exp, NonMaxSuppression",
    "torch": "torchvision.models.detection.rpn.RegionProposalNetwork",
}
_TOP_N = "pre_nms_topN=pre_nms_top_n post_nms_topN=post_nms_top_n"

# Each level halves the image, so no real pyramid comes near this.
_MOST_LEVELS = 64


def _propose(
    g: Builder,
    inputs: list[Value],
    candidates: int,
    method: nms.Hard,
    min_size: float,
    one: bool,
    unscales: bool,
) -> tuple[Value, Value, Value]:
    expect_shape("scores", inputs[0], None, None, None, None)
    images, kinds, *plane = inputs[0].shape
    expect_shape("bbox_deltas", inputs[1], images, product(kinds, 4), *plane)
    expect_shape("the input of image sizes", inputs[2], images, None)
    expect_count("anchors", inputs[3], product(kinds, *plane, 4))
    expect_count("variances", inputs[4], product(kinds, *plane, 4))
    scores, deltas, image_sizes, anchors, variances = boxes.detached(g, *inputs)
    scores, index = ties.top_as_paddle(
        g, boxes.cell_by_cell(g, scores), ranking.limit_if_positive(candidates), for_nms=method.threshold > 0
    )
    anchors, variances = (g.Gather(g.reshape(x, [-1, 4]), index) for x in (anchors, variances))
    deltas = variances * ranking.take(g, boxes.cell_by_cell(g, deltas, 4), index)
    moved = boxes.decode(g, boxes.centred(g, anchors, one), deltas, boxes.LARGEST_GROWTH)
    info = g.unsqueeze(image_sizes, [1])
    extent = boxes.image_extent(g, info)
    rois = boxes.clipped(g, boxes.corners(g, moved, one), boxes.plus(extent, -one))

    at, least = boxes.centred(g, rois, one), max(nms.single(min_size), 1)
    low, high = boxes.pairs(g, rois)
    usable = ((high - low) / g.slice(info, 2, 2, 3) + 1 if unscales else at.size) >= least
    kept = boxes.both(g, usable & (at.centre <= g.slice(extent, 2, 0, 2)) if one else usable)
    if method.threshold > 0:
        side = -math.inf if unscales else least - one
        kept = nms.hard_nms(g, rois, kept, method, Measure(one, by_contact=True), shortest_side=side)

    # An image with nothing usable gets one box of zeros, from a row added at the end.
    counts = ranking.count_true(g, kept)
    where = ranking.where_true(g, g.concat([kept, g.unsqueeze(g.Equal(counts, 0), [1])], 1))
    rois, scores = (g.GatherND(g.Pad(x, [0, 0, 0, 0, 1, 0]), where) for x in (rois, g.unsqueeze(scores, [2])))
    return rois, scores, g.cast(g.Max(counts, 1), DType.INT32)


def _method(nms_thresh: float, post_nms_top_n: int, eta: float) -> nms.Hard:
    return nms.Hard(nms.single(nms_thresh), True, ranking.limit_if_positive(post_nms_top_n), eta)


@op("generate_proposals", **_PROPOSALS)
def generate_proposals(
    g: Builder,
    scores: Value,
    bbox_deltas: Value,
    im_shape: Value,
    anchors: Value,
    variances: Value,
    *,
    pre_nms_top_n: Annotated[int, AlsoSpelled("pre_nms_topN")],
    post_nms_top_n: Annotated[int, AlsoSpelled("post_nms_topN")],
    nms_thresh: float,
    min_size: float,
    eta: float,
    pixel_offset: bool = True,
) -> tuple[Value, Value, Value]:
    """min_size is at least 1, and an image with no usable box gets one of zeros. An nms_thresh of 0 turns
    off both NMS and post_nms_top_n."""
    inputs = [scores, bbox_deltas, im_shape, anchors, variances]
    return _propose(
        g, inputs, pre_nms_top_n, _method(nms_thresh, post_nms_top_n, eta), min_size, pixel_offset, False
    )


@op("legacy_generate_proposals", **_PROPOSALS)
def legacy_generate_proposals(
    g: Builder,
    scores: Value,
    bbox_deltas: Value,
    im_info: Value,
    anchors: Value,
    variances: Value,
    *,
    pre_nms_top_n: Annotated[int, AlsoSpelled("pre_nms_topN")],
    post_nms_top_n: Annotated[int, AlsoSpelled("post_nms_topN")],
    nms_thresh: float,
    min_size: float,
    eta: float,
) -> tuple[Value, Value, Value]:
    """generate_proposals with pixel_offset, where min_size is measured before im_info's scale."""
    inputs = [scores, bbox_deltas, im_info, anchors, variances]
    return _propose(g, inputs, pre_nms_top_n, _method(nms_thresh, post_nms_top_n, eta), min_size, True, True)


def _with_lod(g: Builder, name: str, *inputs: Value, **attributes: Any) -> tuple[Value, Value, Value]:
    rois, scores, counts = g.apply(name, *inputs, **attributes)
    return lod.with_lengths(rois, counts), lod.with_lengths(scores, counts), counts


@op("", f"generate_proposals_v2 {_TOP_N}", **_PROPOSALS)
def fluid_generate_proposals_v2(
    g: Builder,
    scores: Value,
    bbox_deltas: Value,
    im_shape: Value,
    anchors: Value,
    variances: Value,
    *,
    pre_nms_top_n: int,
    post_nms_top_n: int,
    nms_thresh: float,
    min_size: float,
    eta: float,
    pixel_offset: bool = True,
) -> tuple[Value, Value, Value]:
    """As paddle::generate_proposals."""
    return _with_lod(
        g,
        "paddle::generate_proposals",
        scores,
        bbox_deltas,
        im_shape,
        anchors,
        variances,
        pre_nms_top_n=pre_nms_top_n,
        post_nms_top_n=post_nms_top_n,
        nms_thresh=nms_thresh,
        min_size=min_size,
        eta=eta,
        pixel_offset=pixel_offset,
    )


@op("", f"generate_proposals {_TOP_N}", **_PROPOSALS)
def fluid_generate_proposals(
    g: Builder,
    scores: Value,
    bbox_deltas: Value,
    im_info: Value,
    anchors: Value,
    variances: Value,
    *,
    pre_nms_top_n: int,
    post_nms_top_n: int,
    nms_thresh: float,
    min_size: float,
    eta: float,
    behaviour: Behaviour,
) -> tuple[Value, Value, Value]:
    """As paddle::legacy_generate_proposals. In 1.8 an image with no usable box gets no row, and the third
    output holds running totals, as int64."""
    rois, scores, counts = _with_lod(
        g,
        "paddle::legacy_generate_proposals",
        scores,
        bbox_deltas,
        im_info,
        anchors,
        variances,
        pre_nms_top_n=pre_nms_top_n,
        post_nms_top_n=post_nms_top_n,
        nms_thresh=nms_thresh,
        min_size=min_size,
        eta=eta,
    )
    if behaviour.proposals_fill_empty_images:
        return rois, scores, counts
    filler = g.Equal(g.sum(g.Abs(g.concat([rois, scores], 1)), [1]), 0)
    real = g.squeeze(g.NonZero(~filler), [0])
    counts = _counts(g, g.Gather(_images(g, rois, counts), real), counts)
    rois, scores = (lod.with_lengths(g.Gather(x, real), counts) for x in (rois, scores))
    return rois, scores, g.CumSum(g.cast(counts, DType.INT64), g.const(0))


def _images(g: Builder, rois: Value, counts: Value | None) -> Value:
    if counts is None:
        return g.full([g.size(rois, 0)], 0, DType.INT64)
    return ranking.image_of_each_row(g, rois, segments.covering(g, g.reshape(counts, [-1]), g.size(rois, 0)))


def _counts(g: Builder, images: Value, lengths: Value | None) -> Value:
    return g.cast(ranking.occurrences(g, images, 1 if lengths is None else g.size(lengths, 0)), DType.INT32)


@op(
    "collect_fpn_proposals",
    "collect_fpn_proposals post_nms_topN=post_nms_topn",
    onnx="Concat, TopK, Gather",
    torch="torch.topk",
)
def collect_fpn_proposals(
    g: Builder,
    multi_level_rois: list[Value],
    multi_level_scores: list[Value],
    multi_level_rois_num: list[Value] | None,
    *,
    post_nms_topn: int,
) -> tuple[Value, Value]:
    """It keeps the best of all images together, and then groups them by image. Of two equal scores the
    later wins."""
    lengths: list[Value | None] = [*(multi_level_rois_num or ())] or [
        lod.lengths_of(rois, lod.lengths_of(scores))
        for rois, scores in zip(multi_level_rois, multi_level_scores, strict=False)
    ]
    if not 0 < len(multi_level_rois) == len(multi_level_scores) == len(lengths) or post_nms_topn < 0:
        raise Error(
            "it takes rois, scores and perhaps counts for each level, and a post_nms_topn of 0 or more"
        )
    images = g.concat([_images(g, *level) for level in zip(multi_level_rois, lengths, strict=True)], 0)
    rois, scores = (g.concat(boxes.detached(g, *each), 0) for each in (multi_level_rois, multi_level_scores))
    _, best = ranking.top_from_the_end(g, g.reshape(scores, [-1]), post_nms_topn)
    images = g.Gather(images, best)
    counts = _counts(g, images, lengths[0])
    rois = g.Gather(rois, g.Gather(best, ranking.ascending(g, images)))
    return lod.with_lengths(g.cast(rois, multi_level_rois[0].dtype), counts), counts


@op(
    "distribute_fpn_proposals",
    "distribute_fpn_proposals -> MultiFpnRois MultiLevelRoIsNum RestoreIndex",
    onnx="Log, NonZero, Gather",
    torch="torchvision.ops.poolers.LevelMapper",
    reads_lod="fpn_rois",
)
def distribute_fpn_proposals(
    g: Builder,
    fpn_rois: Value,
    rois_num: Value | None,
    *,
    min_level: int,
    max_level: int,
    refer_level: int,
    refer_scale: int,
    pixel_offset: bool = True,
) -> tuple[list[Value], list[Value], Value]:
    """Gathering the levels, laid end to end, by the restore index gives the rois back."""
    if fpn_rois.rank != 2 or not 0 <= max_level - min_level < _MOST_LEVELS:
        raise Error(
            f"it takes [rois, 4] and 1 to {_MOST_LEVELS} levels, got {fpn_rois}, {min_level} to {max_level}"
        )
    lengths, [rois] = lod.lengths_of(fpn_rois, rois_num), boxes.detached(g, fpn_rois)
    side = g.Sqrt(measured(g, rois, Measure(pixel_offset, by_contact=True))[-1])
    levels = boxes.pyramid_levels(g, side / refer_scale, refer_level, min_level, max_level)
    rows, restore = boxes.route(g, levels, max_level - min_level + 1)
    images = _images(g, rois, lengths)
    counts = [_counts(g, g.Gather(images, each), lengths) for each in rows]
    by_level = [g.cast(g.Gather(rois, each), fpn_rois.dtype) for each in rows]
    return list(map(lod.with_lengths, by_level, counts)), counts, g.unsqueeze(restore, [1])
