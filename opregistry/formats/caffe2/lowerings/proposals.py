"""Region proposals, box regression, and the routing of regions over a feature pyramid."""

from __future__ import annotations

import math
from dataclasses import dataclass

from opregistry.formats.caffe2.framework import caffe2
from opregistry.graph import Builder, DType, Floats, Value
from opregistry.recipes import boxes, ranking, ties
from opregistry.recipes.boxes import LARGEST_GROWTH, Centred
from opregistry.recipes.expectations import expect, expect_count, expect_rows, expect_shape, product
from opregistry.recipes.nms import Hard, hard_nms, single
from opregistry.recipes.overlap import RADIANS_PER_CAFFE2_DEGREE, Measure

# Detectron wrote it for an older Caffe2. The last one always behaves as if it were set.
_RETIRED = ["correct_transform_coords"]


def _with_image_index(g: Builder, rois: Value, columns: int) -> Value:
    """Rois that have no index are of image 0."""
    expect_rows("rois", rois, columns)
    if rois.shape[1] == columns + 1:
        return rois
    return g.reshape(g.slice(g.Pad(rois, [0, 1, 0, 0]), 1, -columns - 1), [g.size(rois, 0), columns + 1])


@dataclass(frozen=True)
class _Transform:
    rotated: bool
    one: bool
    angle_bounds: tuple[int, int] | None
    upright_within: float

    def __post_init__(self) -> None:
        if self.rotated and self.angle_bounds:
            low, high = self.angle_bounds
            fits = high > low and (high - low) % 180 == 0
            expect(fits, "angle_bound_hi must exceed angle_bound_lo by a multiple of 180")

    def __call__(self, g: Builder, anchors: Value, deltas: Value, extent: Value) -> Value:
        """Decodes, and clips to an extent of whole numbers."""
        last = boxes.plus(extent, -self.one)
        if not self.rotated:
            moved = boxes.decode(g, boxes.centred(g, anchors, self.one), deltas, LARGEST_GROWTH)
            return boxes.clipped(g, boxes.corners(g, moved, self.one), last)
        centre, size, angle = g.split(anchors, [2, 2, 1], -1)
        deltas, turn = g.split(deltas, [4, 1], -1)
        moved = boxes.decode(g, Centred(centre, size), deltas, LARGEST_GROWTH)
        angle = turn * 180 / math.pi + angle
        if self.angle_bounds:
            low, high = self.angle_bounds
            angle = g.Where(
                angle < low, angle + (high - low), g.Where(angle > high, angle - (high - low), angle)
            )
        inside = boxes.centred_evenly(
            g, boxes.clipped(g, boxes.corners_evenly(g, moved, self.one), last), self.one
        )
        upright = g.Abs(angle) <= self.upright_within
        return g.concat([g.Where(upright, g.concat(inside, -1), g.concat(moved, -1)), angle], -1)


@caffe2.op(
    "GenerateProposals",
    "GenerateProposalsCPP",
    onnx="TopK, Exp, NonMaxSuppression",
    torch="torchvision.models.detection.rpn.RegionProposalNetwork",
    ignore=_RETIRED,
)
def generate_proposals(
    g: Builder,
    scores: Value,
    bbox_deltas: Value,
    im_info: Value,
    anchors: Value,
    *,
    spatial_scale: float = 1 / 16,
    pre_nms_topN: int = 6000,
    post_nms_topN: int = 300,
    nms_thresh: float = 0.7,
    min_size: float = 16.0,
    angle_bound_on: bool = True,
    angle_bound_lo: int = -90,
    angle_bound_hi: int = 90,
    clip_angle_thresh: float = 1.0,
    legacy_plus_one: bool = True,
) -> list[Value]:
    """Sides are x2 - x1 + 1 unless legacy_plus_one is 0, and min_size is scaled by im_info. Of an image's
    boxes with no area, only the best survives. Anchors with 5 columns are rotated boxes, in degrees."""
    scores, deltas, im_info, anchors = boxes.detached(g, scores, bbox_deltas, im_info, anchors)
    expect_shape("scores", scores, None, None, None, None)
    images, kinds, *plane = scores.shape
    expect_shape("anchors", anchors, kinds, None)
    columns = g.static_size(anchors, 1)
    expect_rows("anchors", anchors, 4)
    expect_shape("bbox_deltas", deltas, images, product(kinds, columns), *plane)
    expect_shape("im_info", im_info, images, 3)
    rotated, cells, width = columns == 5, g.count(scores, [2, 3]), g.size(scores, 3)
    best, index = ties.top_as_caffe2(g, g.flatten(scores), ranking.limit_if_positive(pre_nms_topN))
    kind, cell = index // cells, index % cells
    position = g.cast(g.stack([cell % width, cell // width], 2), scores.dtype) * (1 / single(spatial_scale))
    shift = g.Pad(position, [0, 0, 0, 0, 0, 3]) if rotated else g.concat([position, position], 2)
    flat = g.unsqueeze(kind * (cells * columns) + cell, [2]) + ranking.positions(g, columns) * cells
    deltas = g.reshape(ranking.take(g, g.flatten(deltas), g.flatten(flat)), g.Shape(flat))

    info = g.unsqueeze(im_info, [1])
    extent = boxes.image_extent(g, info)
    bounds = (angle_bound_lo, angle_bound_hi) if angle_bound_on else None
    transform = _Transform(rotated, legacy_plus_one, bounds, clip_angle_thresh)
    rois = transform(g, g.Gather(anchors, kind) + shift, deltas, g.Floor(extent))
    at = Centred(*g.split(rois, [2, 2, 1], -1)[:2]) if rotated else boxes.centred(g, rois, legacy_plus_one)
    usable = (at.size >= g.slice(info, 2, 2, 3) * min_size) & (at.centre < g.slice(extent, 2, 0, 2))

    method = Hard(nms_thresh, nan_suppresses=True, limit=ranking.limit_if_positive(post_nms_topN))
    measure = Measure(legacy_plus_one, radians_per_unit=RADIANS_PER_CAFFE2_DEGREE * rotated)
    where = ranking.where_true(g, hard_nms(g, rois, boxes.both(g, usable), method, measure))
    image = g.cast(g.slice(where, 1, 0, 1), rois.dtype)
    return [g.concat([image, g.GatherND(rois, where)], 1), g.GatherND(best, where)]


@caffe2.op(
    "BBoxTransform",
    onnx="Exp, Mul, Where",
    torch="torchvision.models.detection._utils.BoxCoder",
    ignore=_RETIRED,
)
def bbox_transform(
    g: Builder,
    rois: Value,
    deltas: Value,
    im_info: Value,
    *,
    weights: Floats = (1.0, 1.0, 1.0, 1.0),
    apply_scale: bool = True,
    rotated: bool = False,
    angle_bound_on: bool = True,
    angle_bound_lo: int = -90,
    angle_bound_hi: int = 90,
    clip_angle_thresh: float = 1.0,
    legacy_plus_one: bool = True,
) -> list[Value]:
    """Rois are always divided by im_info's scale, and apply_scale only multiplies the result back. They must
    come image by image: their indices are merely counted."""
    rois, deltas, im_info = boxes.detached(g, rois, deltas, im_info)
    columns = 5 if rotated else 4
    image, anchors = g.split(_with_image_index(g, rois, columns), [1, columns], 1)
    expect(len(weights) == 4, "weights must have 4 entries")
    expect_shape("deltas", deltas, rois.shape[0], None)
    expect_shape("im_info", im_info, 1 if rois.shape[1] == columns else None, 3)
    counts = ranking.occurrences(g, g.cast(g.squeeze(image, [1]), DType.INT64), g.size(im_info, 0))
    info = g.unsqueeze(g.Gather(im_info, ranking.image_of_each_row(g, rois, counts)), [1])
    scale = g.slice(info, 2, 2, 3)
    extent = g.Floor(boxes.image_extent(g, info) / scale + 0.5)
    if rotated:
        scale = g.Where(g.const([True] * 4 + [False]), scale, 1)

    by_class = g.reshape(deltas, [g.size(deltas, 0), g.size(deltas, 1) // columns, columns])
    bounds = (angle_bound_lo, angle_bound_hi) if angle_bound_on else None
    transform = _Transform(rotated, legacy_plus_one, bounds, clip_angle_thresh)
    result = transform(g, g.unsqueeze(anchors, [1]) / scale, by_class / [*weights, 1.0][:columns], extent)
    return [g.reshape(result * scale if apply_scale else result, g.Shape(deltas)), g.cast(counts, rois.dtype)]


@caffe2.op("CollectRpnProposals", onnx="Concat, TopK, Gather", torch="torch.topk")
def collect_rpn_proposals(
    g: Builder,
    *rois_then_scores: Value,
    rpn_max_level: int = 6,
    rpn_min_level: int = 2,
    rpn_post_nms_topN: int = 2000,
) -> Value:
    """It keeps the best of all images together, so the result is not grouped by image."""
    inputs, levels = boxes.detached(g, *rois_then_scores), rpn_max_level - rpn_min_level + 1
    expect(levels >= 1, "rpn_min_level must not exceed rpn_max_level")
    expect(
        len(inputs) == 2 * levels,
        f"it takes the rois of {levels} levels and then their scores, got {len(inputs)} inputs",
    )
    for rois, their_scores in zip(inputs[:levels], inputs[levels:], strict=True):
        expect_shape("a level's input of rois", rois, None, 5)
        expect_count("a level's input of scores", their_scores, rois.shape[0])
    scores = g.concat([each if each.rank == 1 else g.reshape(each, [-1]) for each in inputs[levels:]], 0)
    _, best = ranking.top(g, scores, ranking.limit_if_positive(rpn_post_nms_topN))
    return g.Gather(g.concat(inputs[:levels], 0), best)


@caffe2.op("DistributeFpnProposals", onnx="Log, NonZero, Gather", torch="torchvision.ops.poolers.LevelMapper")
def distribute_fpn_proposals(
    g: Builder,
    rois: Value,
    *,
    roi_canonical_scale: int = 224,
    roi_canonical_level: int = 4,
    roi_max_level: int = 5,
    roi_min_level: int = 2,
    legacy_plus_one: bool = True,
) -> list[Value]:
    """It gives the rois of each level, always with an image index, and then the indices with which
    BatchPermutation undoes the split."""
    rois = _with_image_index(g, boxes.detached(g, rois)[0], 4)
    size = boxes.centred(g, g.slice(rois, 1, -4), legacy_plus_one).size
    side = g.Sqrt(ranking.column(g, size, 0) * ranking.column(g, size, 1))
    levels = boxes.pyramid_levels(
        g, side / roi_canonical_scale, roi_canonical_level, roi_min_level, roi_max_level
    )
    rows, restore = boxes.route(g, levels, roi_max_level - roi_min_level + 1)
    return [*(g.Gather(rois, each) for each in rows), restore]


@caffe2.op(
    "CollectAndDistributeFpnRpnProposals",
    onnx="TopK, Log, NonZero, Gather",
    torch="torchvision.ops.poolers.LevelMapper",
)
def collect_and_distribute_fpn_rpn_proposals(
    g: Builder,
    *rois_then_scores: Value,
    rpn_max_level: int = 6,
    rpn_min_level: int = 2,
    rpn_post_nms_topN: int = 2000,
    roi_canonical_scale: int = 224,
    roi_canonical_level: int = 4,
    roi_max_level: int = 5,
    roi_min_level: int = 2,
    legacy_plus_one: bool = True,
) -> list[Value]:
    """CollectRpnProposals, then DistributeFpnProposals of its result."""
    rois = collect_rpn_proposals(
        g,
        *rois_then_scores,
        rpn_max_level=rpn_max_level,
        rpn_min_level=rpn_min_level,
        rpn_post_nms_topN=rpn_post_nms_topN,
    )
    by_level = distribute_fpn_proposals(
        g,
        rois,
        roi_canonical_scale=roi_canonical_scale,
        roi_canonical_level=roi_canonical_level,
        roi_max_level=roi_max_level,
        roi_min_level=roi_min_level,
        legacy_plus_one=legacy_plus_one,
    )
    return [rois, *by_level]
