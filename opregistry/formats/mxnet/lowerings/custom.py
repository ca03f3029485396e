"""Operators written in Python. Only the proposal layer of MXNet's own Faster R-CNN example is known."""

from __future__ import annotations

from typing import Literal

import numpy as np

from opregistry.errors import Error
from opregistry.formats.mxnet.conventions import require_rank
from opregistry.formats.mxnet.framework import mxnet
from opregistry.formats.mxnet.lowerings.indexing import true_positions
from opregistry.formats.mxnet.lowerings.ordering import first_in_order
from opregistry.graph import Builder, DType, Floats, Value, training
from opregistry.graph.builder import BEFORE_START


def _anchor_sizes(stride: int, scales: Floats, ratios: Floats) -> np.ndarray:
    """Widths and heights, for each ratio and then each scale. NumPy rounds halves to even."""
    widths = np.round(np.sqrt(stride * stride / np.array(ratios)))
    sides = np.stack([widths, np.round(widths * ratios)], -1)
    return np.asarray(sides[:, None] * np.array(scales)[:, None]).reshape(-1, 2)


@mxnet.op(
    "Custom",
    onnx="TopK, NonMaxSuppression",
    torch="torchvision.models.detection.rpn",
    outputs=["output", "score?"],
    ignore=["num_args"],
)
def proposal(
    g: Builder,
    cls_prob: Value,
    bbox_pred: Value,
    im_info: Value,
    *,
    op_type: Literal["proposal"],
    feat_stride: int = 16,
    scales: Floats = (8.0, 16.0, 32.0),
    ratios: Floats = (0.5, 1.0, 2.0),
    output_score: bool = False,
    rpn_pre_nms_top_n: int = 6000,
    rpn_post_nms_top_n: int = 300,
    threshold: float = 0.3,
    rpn_min_size: int = 16,
) -> list[Value]:
    """Only op_type=proposal, for one image. Unlike _contrib_Proposal, it drops small boxes outright.

    Where too few boxes survive, the example repeated random ones. Here they repeat in a cycle.
    """
    require_rank(cls_prob, 4)
    if min(feat_stride, rpn_post_nms_top_n, *scales, *ratios) <= 0 or not (scales and ratios):
        raise Error("feat_stride, scales, ratios and rpn_post_nms_top_n must be positive")
    sizes = g.const(_anchor_sizes(feat_stride, scales, ratios), DType.FLOAT)
    count = len(scales) * len(ratios)
    info = g.reshape(g.cast(im_info, DType.FLOAT), [3])
    rows, columns = (g.cast(g.Gather(info, axis) / feat_stride, DType.INT64) for axis in (0, 1))

    def by_anchor(x: Value, first: int, each: int) -> Value:
        """The cells inside the image, as (rows, columns, anchors, each)."""
        floats = training.stop_gradient(g, g.cast(x, DType.FLOAT))
        inside = g.Slice(floats, [first, 0, 0], [first + count * each, rows, columns], [1, 2, 3])
        return g.reshape(g.move_axis(inside, 1, 3), [rows, columns, count, each])

    ys, xs = (g.cast(g.Range(0, size, 1), DType.FLOAT) * feat_stride for size in (rows, columns))
    corners = g.reshape(xs, [-1, 1, 1]) * [1, 0] + g.reshape(ys, [-1, 1, 1, 1]) * [0, 1]
    shifts, growths = g.split(by_anchor(bbox_pred, 0, 4), 2, 3)
    centres, halves = shifts * sizes + corners + (feat_stride - 1) / 2, (g.Exp(growths) * sizes - 1) / 2
    limits = training.stop_gradient(g, g.Gather(info, [1, 0, 1, 0]) - 1)
    boxes = g.Max(g.Min(g.reshape(g.concat([centres - halves, centres + halves], 3), [-1, 4]), limits), 0)

    # Backwards, since the example reverses a rising sort, and so the later of equal scores wins.
    low, high = g.split(boxes, 2, 1)
    large = true_positions(g, g.min(high - low + 1, [1]) >= g.Gather(info, 2) * rpn_min_size)
    large = g.slice(large, 0, -1, BEFORE_START, -1)
    taken = g.Min(g.size(large, 0), rpn_pre_nms_top_n) if rpn_pre_nms_top_n > 0 else None
    all_scores = g.reshape(by_anchor(cls_prob, count, 1), [-1])
    scores, order = first_in_order(g, g.Gather(all_scores, large), 0, taken, ascending=False)
    boxes = g.Gather(boxes, g.Gather(large, order))

    ranks = g.cast(g.Range(g.size(order, 0), 0, -1), DType.FLOAT)
    pixels = g.unsqueeze(boxes + g.const([0.0, 0.0, 1.0, 1.0]), [0])
    selected = g.NonMaxSuppression(pixels, g.unsqueeze(ranks, [0, 1]), [rpn_post_nms_top_n], [threshold])
    kept = g.Gather(selected, 2, axis=1)
    filled = g.Gather(kept, g.Range(0, rpn_post_nms_top_n, 1) % g.Max(g.size(kept, 0), 1))
    results = [g.Pad(g.Gather(boxes, filled), [0, 1, 0, 0]), g.unsqueeze(g.Gather(scores, filled), [1])]
    return results[: 1 + output_score]
