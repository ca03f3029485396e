"""The anchor operators of SSD and Faster R-CNN."""

from __future__ import annotations

import math

import numpy as np

from opregistry.errors import Error
from opregistry.formats.mxnet.conventions import require_rank
from opregistry.formats.mxnet.framework import mxnet
from opregistry.graph import Builder, DType, Floats, Value, checks
from opregistry.recipes import boxes, nms, ranking
from opregistry.recipes.expectations import expect, expect_shape, product
from opregistry.recipes.overlap import Measure, measured, overlap


@mxnet.op("_contrib_MultiBoxPrior", onnx="Range, Mul, Add", torch="torchvision's DefaultBoxGenerator")
def multibox_prior(
    g: Builder,
    data: Value,
    *,
    sizes: Floats = (1.0,),
    ratios: Floats = (1.0,),
    clip: bool = False,
    steps: Floats = (-1.0, -1.0),
    offsets: Floats = (0.5, 0.5),
) -> Value:
    """Each cell has all sizes at the first ratio, then the first size at the other ratios. Widths are
    multiplied by the map's height over its width. steps and offsets are (y, x)."""
    return _priors(g, data, sizes, ratios, clip, steps, offsets, stretched=True)


@mxnet.op("MultiBoxPrior", onnx="Range, Mul, Add", torch="torchvision's DefaultBoxGenerator")
def early_multibox_prior(
    g: Builder,
    data: Value,
    *,
    sizes: Floats = (1.0,),
    ratios: Floats = (1.0,),
    clip: bool = False,
    steps: Floats = (-1.0, -1.0),
    offsets: Floats = (0.5, 0.5),
) -> Value:
    """The operator of MXNet's SSD example, before 0.9.5. Unlike _contrib_MultiBoxPrior it takes the first
    ratio to be 1, and widths do not depend on the map's shape."""
    return _priors(g, data, sizes, (1.0, *ratios[1:]), clip, steps, offsets, stretched=False)


def _priors(
    g: Builder,
    data: Value,
    sizes: Floats,
    ratios: Floats,
    clip: bool,
    steps: Floats,
    offsets: Floats,
    stretched: bool,
) -> Value:
    if data.rank < 4:
        raise Error(f"data is {data} but must be NCHW")
    if (
        not sizes
        or not ratios
        or min(ratios) <= 0
        or len(steps) != 2
        or len(offsets) != 2
        or steps[0] * steps[1] < 0
    ):
        raise Error("it needs sizes, positive ratios, two offsets, and two steps of the same sign")
    dtype = DType.FLOAT
    shapes = [(size, ratios[0]) for size in sizes] + [(sizes[0], ratio) for ratio in ratios[1:]]
    shapes_at_origin = boxes.around_origin([(size * ratio**0.5, size / ratio**0.5) for size, ratio in shapes])
    extent = boxes.map_extent(g, data, dtype)
    step = g.const(steps[::-1] * 2, dtype) if min(steps) > 0 else 1 / extent
    centres = (boxes.cell_grid(g, data, dtype) + offsets[::-1] * 2) * step
    priors = centres + (g.Gather(extent, 1) / extent * shapes_at_origin if stretched else shapes_at_origin)
    priors = g.reshape(
        g.Clip(priors, 0.0, 1.0) if clip else priors, [1, g.count(data, [2, 3]) * len(shapes), 4]
    )
    return g.cast(priors, data.dtype)


@mxnet.op(
    "_contrib_MultiBoxDetection", onnx="ArgMax, TopK, NonMaxSuppression", torch="torchvision.ops.batched_nms"
)
def multibox_detection(
    g: Builder,
    cls_prob: Value,
    loc_pred: Value,
    anchor: Value,
    *,
    clip: bool = True,
    threshold: float = 0.01,
    background_id: int = 0,
    nms_threshold: float = 0.5,
    force_suppress: bool = False,
    variances: Floats = (0.1, 0.1, 0.2, 0.2),
    nms_topk: int = -1,
) -> Value:
    """Rows are (class, score, box), by score. A suppressed row stays in place with its class set to -1.
    Class 0 is the background whatever background_id says. An overlap equal to nms_threshold suppresses."""
    expect_shape("cls_prob", cls_prob, None, None, None)
    expect_shape("anchor", anchor, 1, cls_prob.shape[2], 4)
    probabilities, deltas, anchor = boxes.detached(g, cls_prob, loc_pred, anchor)
    images, _, anchors = g.sizes(probabilities)
    # The background starts the search at -1, and a NaN never wins it.
    foreground = g.slice(probabilities, 1, 1)
    contest = g.Pad(g.Where(foreground > -1, foreground, -1), [0, 1, 0, 0, 0, 0], -1.0)
    scores, labels = g.max(contest, [1]), g.ArgMax(contest, axis=1, keepdims=0) - 1
    deltas = g.reshape(deltas, [images, anchors, 4]) * [nms.single(each) for each in variances]
    corners = boxes.corners(g, boxes.decode(g, boxes.centred_evenly(g, anchor), deltas))
    rows = g.concat(
        [g.stack([g.cast(labels, scores.dtype), scores], 2), g.Clip(corners, 0.0, 1.0) if clip else corners],
        2,
    )
    confident = (labels >= 0) & (scores >= nms.single(threshold))
    order = ranking.in_order(g, confident)
    result = ranking.padded(g, ranking.take(g, rows, order.index), anchors, -1, order.valid)
    if not 0 < nms_threshold <= 1:
        return g.cast(result, cls_prob.dtype)

    # The best rows are sorted over the first ones. Those beyond stay, without their class.
    best = ranking.ranked(g, scores, confident, ranking.limit_if_positive(nms_topk))
    label, score, box = g.split(ranking.take(g, rows, best.index), [1, 1, 4], 2)
    method = nms.Hard(nms.inclusive(nms_threshold, box.dtype))
    kinds = None if force_suppress else ranking.take(g, labels, best.index)
    kept = nms.hard_nms(g, box, best.valid, method, Measure(), labels=kinds)
    front = g.concat([g.Where(g.unsqueeze(kept, [2]), label, -1), score, box], 2)
    rest = g.Where(g.const([True] + [False] * 5), -1, g.slice(result, 1, g.size(front, 1)))
    joined = g.concat([g.Where(g.unsqueeze(best.valid, [2]), front, -1), rest], 1)
    return g.cast(g.reshape(joined, [images, anchors, 6]), cls_prob.dtype)


@mxnet.op(
    "_contrib_MultiBoxTarget",
    onnx="Loop, ArgMax, TopK",
    torch="torchvision.models.detection._utils.SSDMatcher",
    outputs=["loc_target", "loc_mask", "cls_target"],
    ignore=["minimum_negative_samples"],
)
def multibox_target(
    g: Builder,
    anchor: Value,
    label: Value,
    cls_pred: Value,
    *,
    overlap_threshold: float = 0.5,
    ignore_label: float = -1.0,
    negative_mining_ratio: float = -1.0,
    negative_mining_thresh: float = 0.5,
    variances: Floats = (0.1, 0.1, 0.2, 0.2),
) -> list[Value]:
    """Labels end at the first class of -1. In an image with none, every anchor gets ignore_label.
    minimum_negative_samples has no effect, as on MXNet's CPU."""
    for each in (anchor, label, cls_pred):
        require_rank(each, 3)
    if len(variances) != 4:
        raise Error(f"it needs four variances, got {variances}")
    anchors, labels, logits = boxes.detached(g, anchor, label, cls_pred)
    classes, truths = ranking.column(g, labels, 0), g.slice(labels, 2, 1, 5)
    present = g.Equal(g.CumSum(g.cast(g.Equal(classes, -1), DType.INT64), g.const(1)), 0)
    priors, known = (
        measured(g, g.unsqueeze(x, [axis]), Measure()) for x, axis in ((anchors, 2), (truths, 1))
    )
    overlaps = overlap(g, priors, known, Measure())
    overlaps = g.Where(g.unsqueeze(present, [1]), g.Where(g.Abs(overlaps) < math.inf, overlaps, 0), -1)

    # Each label first takes its best free anchor. The other anchors then take their best label.
    taken = nms.partner(g, nms.greedy_matches(g, overlaps, overlaps > nms.single(1e-6)), 2)
    best, positive = g.max(overlaps, [2]), taken >= 0
    match = g.Where(positive, taken, g.ArgMax(overlaps, axis=2, keepdims=0))
    if overlap_threshold > 0:
        positive = positive | (best > nms.single(overlap_threshold))
    negative = ~positive & g.slice(present, 1, 0, 1)
    if negative_mining_ratio > 0:
        wanted = g.Floor(g.sum(g.cast(positive, DType.FLOAT), [1], keepdims=True) * negative_mining_ratio)
        negative = negative & (best < nms.single(negative_mining_thresh))
        wanted = g.Min(wanted, g.sum(g.cast(~positive, DType.FLOAT), [1], keepdims=True))
        enough = g.sum(g.cast(negative, DType.FLOAT), [1], keepdims=True) >= wanted
        wanted = checks.require(g, wanted, enough, "too few anchors lie below negative_mining_thresh")
        background = g.Gather(g.Softmax(logits, axis=1), 0, axis=1)
        _, order = ranking.top(g, g.Where(negative, -background, -2), ranking.NO_LIMIT)
        _, places = ranking.top(g, -g.cast(order, DType.FLOAT), ranking.NO_LIMIT)
        negative = negative & (g.cast(places, DType.FLOAT) < wanted)

    targets = boxes.centred_evenly(g, ranking.take(g, truths, match))
    deltas = boxes.encode(g, boxes.centred_evenly(g, anchors), targets) / list(variances)
    mask = g.Expand(g.unsqueeze(positive, [2]), [1, 1, 4])
    background_or_ignored = g.Where(negative, 0, g.const(ignore_label, classes.dtype))
    kinds = g.Where(positive, ranking.take(g, classes, match) + 1, background_or_ignored)
    return [g.cast(g.flatten(each), anchor.dtype) for each in (g.Where(mask, deltas, 0), mask, kinds)]


def _base_anchors(stride: int, scales: Floats, ratios: Floats) -> np.ndarray:
    sizes = []
    for ratio in np.array(ratios, np.float32):
        width = math.floor(math.sqrt(math.floor(np.float32(stride * stride) / ratio)) + 0.5)
        height = math.floor(width * ratio + 0.5)
        sizes += [(width * scale - 1, height * scale - 1) for scale in scales]
    return np.asarray(np.add(boxes.around_origin(sizes), (stride - 1) / 2))


@mxnet.op(
    "_contrib_Proposal",
    "_contrib_MultiProposal",
    onnx="Exp, TopK, NonMaxSuppression",
    torch="torchvision.models.detection.rpn.RegionProposalNetwork",
)
def proposal(
    g: Builder,
    cls_prob: Value,
    bbox_pred: Value,
    im_info: Value,
    *,
    rpn_pre_nms_top_n: int = 6000,
    rpn_post_nms_top_n: int = 300,
    threshold: float = 0.7,
    rpn_min_size: int = 16,
    scales: Floats = (4.0, 8.0, 16.0, 32.0),
    ratios: Floats = (0.5, 1.0, 2.0),
    feature_stride: int = 16,
    output_score: bool = False,
    iou_loss: bool = False,
) -> list[Value]:
    """Each image gets exactly rpn_post_nms_top_n rows: the survivors repeat in a cycle. A box that is too
    small is widened and stays in the race with a score of -1."""
    expect(
        min(rpn_post_nms_top_n, feature_stride) > 0, "rpn_post_nms_top_n and feature_stride must be positive"
    )
    expect_shape("cls_prob", cls_prob, None, 2 * len(scales) * len(ratios), None, None)
    images, channels, *plane = cls_prob.shape
    expect_shape("bbox_pred", bbox_pred, images, product(channels, 2), *plane)
    expect_shape("im_info", im_info, images, 3)
    if not all(ratio > 0 for ratio in ratios):
        raise Error(f"ratios must be positive, got {ratios}")
    probabilities, deltas, im_info = boxes.detached(g, cls_prob, bbox_pred, im_info)
    base = _base_anchors(feature_stride, scales, ratios)
    cells = g.Expand(boxes.cell_grid(g, probabilities, deltas.dtype), [len(base), 1])
    anchors, deltas = g.flatten(cells * feature_stride + base, 3), boxes.cell_by_cell(g, deltas, 4)
    if iou_loss:
        corners = anchors + deltas
    else:
        corners = boxes.corners_evenly(g, boxes.decode(g, boxes.centred_evenly(g, anchors, 1), deltas), 1)
    info = g.unsqueeze(im_info, [1])
    extent, least = boxes.image_extent(g, info), g.slice(info, 2, 2, 3) * rpn_min_size
    corners = boxes.clipped(g, corners, extent - 1)
    large = boxes.both(g, ~(boxes.centred(g, corners, 1).size < least))
    corners = g.Where(g.unsqueeze(large, [2]), corners, corners + least * [-0.5, -0.5, 0.5, 0.5])
    inside = boxes.both(g, g.flatten(cells, 3) < g.Floor(extent / feature_stride))
    scores = g.Where(large & inside, boxes.cell_by_cell(g, g.slice(probabilities, 1, len(base))), -1)

    scores, index = ranking.top(g, scores, ranking.limit_if_positive(rpn_pre_nms_top_n))
    corners = ranking.take(g, corners, index)
    method = nms.Hard(threshold, limit=rpn_post_nms_top_n)
    kept = nms.hard_nms(g, corners, g.full_like(scores, True, DType.BOOL), method, Measure(plus_one=True))
    turns = ranking.positions(g, rpn_post_nms_top_n) % g.unsqueeze(ranking.count_true(g, kept), [1])
    chosen = ranking.take(g, ranking.in_order(g, kept).index, turns)
    image = g.cast(
        ranking.positions(g, g.size(scores, 0) * rpn_post_nms_top_n) // rpn_post_nms_top_n, scores.dtype
    )
    rois = g.concat([g.unsqueeze(image, [1]), g.flatten(ranking.take(g, corners, chosen), 2)], 1)
    return [rois, g.flatten(ranking.take(g, scores, chosen), 2)] if output_score else [rois]
