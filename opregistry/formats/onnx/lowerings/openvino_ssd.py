"""Caffe's SSD layers, as OpenVINO reads them from an ONNX file."""

from __future__ import annotations

import math
from dataclasses import replace
from itertools import product
from typing import Literal

import numpy as np

from opregistry.errors import Error, UnsupportedError
from opregistry.formats.onnx.lowerings import ssd
from opregistry.formats.onnx.lowerings.openvino import OPENVINO
from opregistry.formats.onnx.lowerings.picking import best_class
from opregistry.graph import Builder, DType, Floats, Size, Value
from opregistry.io import limits
from opregistry.recipes import boxes, multiclass, nms, ranking
from opregistry.recipes.expectations import expect
from opregistry.recipes.overlap import Measure

_FLOAT = DType.FLOAT


def _dense(sizes: Floats, densities: Floats, ratios: list[float]) -> list[list[float]]:
    """Each size is repeated on a small grid within the cell."""
    found = []
    for size, density in zip(sizes, map(int, densities), strict=True):
        limits.check_parts(density**2, "boxes")
        shift = int(size / density)
        places = [shift / 2 + step * shift - int(size) // 2 for step in range(density)]
        found += [ssd.prior(size, ratio, x, y) for ratio, y, x in product(ratios, places, places)]
    return found


@OPENVINO.op("PriorBox", "prior_box.cpp", onnx="Range, Add, Div", torch="torch.meshgrid")
def prior_box(
    g: Builder,
    feature_map: Value,
    image: Value,
    *,
    min_size: Floats = (),
    max_size: Floats = (),
    aspect_ratio: Floats = (),
    flip: bool = False,
    clip: bool = False,
    step: float = 0.0,
    offset: float = 0.0,
    variance: Floats = (),
    scale_all_sizes: bool = True,
    fixed_ratio: Floats = (),
    fixed_size: Floats = (),
    density: Floats = (),
    min_max_aspect_ratios_order: bool = True,
) -> Value:
    """The result is [1, 2, 4 * boxes]: corners from 0 to 1, then variances. With a step of 0 the offset is
    0.5. Without scale_all_sizes, the sizes and the step are shares of the image's height, as in MXNet."""
    ratios, plain = ssd.other_ratios(aspect_ratio, flip), []
    if fixed_size and not fixed_ratio and not all(size.is_integer() for size in fixed_size):
        raise UnsupportedError("attribute fixed_size must be whole numbers unless there is a fixed_ratio")
    if not scale_all_sizes and (max_size or fixed_size):
        raise UnsupportedError("attributes max_size and fixed_size need scale_all_sizes")
    dense = _dense(fixed_size, density, list(fixed_ratio) or [1, *ratios])
    for index, side in enumerate(min_size):
        larger = [ssd.prior(math.sqrt(side * each)) for each in max_size[index : index + 1]]
        shaped = [ssd.prior(side if scale_all_sizes else min_size[0], ratio) for ratio in ratios]
        shaped *= scale_all_sizes or index == len(min_size) - 1
        plain += [ssd.prior(side), *(larger + shaped if min_max_aspect_ratios_order else shaped + larger)]
    if not dense + plain:
        raise Error("it needs a min_size or a fixed_size")

    extent, cells = boxes.map_extent(g, image, _FLOAT), boxes.map_extent(g, feature_map, _FLOAT)
    unit = g.const(1.0) if scale_all_sizes else g.Gather(extent, 1)
    grid = boxes.cell_grid(g, feature_map, _FLOAT)
    if step == 0:
        centres = (grid + 0.5) * (extent / cells)
    else:
        centres = (grid + offset) * (
            unit / g.Gather(cells, 1) if step == -1 and not scale_all_sizes else unit * step
        )
    corners = (centres + g.const(dense + plain, _FLOAT) * unit) / extent
    if dense:
        is_dense = np.arange(len(dense + plain))[:, None] < len(dense)
        low, high = (
            np.where(is_dense, [0, 0, -np.inf, -np.inf], -np.inf),
            np.where(is_dense, [np.inf, np.inf, 1, 1], np.inf),
        )
        corners = g.Min(g.Max(corners, low), high)
    return ssd.with_variances(g, corners, variance, clip)


@OPENVINO.op("PriorBoxClustered", "prior_box.cpp", onnx="Range, Add, Div", torch="torch.meshgrid")
def prior_box_clustered(
    g: Builder,
    feature_map: Value,
    image: Value,
    *,
    width: Floats,
    height: Floats,
    clip: bool = False,
    variance: Floats = (),
    step: float = 0.0,
    step_h: float = 0.0,
    step_w: float = 0.0,
    offset: float = 0.0,
) -> Value:
    """The result is [1, 2, 4 * boxes]: corners from 0 to 1, then variances."""
    extent, steps = boxes.map_extent(g, image, _FLOAT), [step_w or step, step_h or step] * 2
    spacing = g.const(steps, _FLOAT) if any(steps) else extent / boxes.map_extent(g, feature_map, _FLOAT)
    shapes = g.const([[-w / 2, -h / 2, w / 2, h / 2] for w, h in zip(width, height, strict=True)], _FLOAT)
    corners = ((boxes.cell_grid(g, feature_map, _FLOAT) + offset) * spacing + shapes) / extent
    return ssd.with_variances(g, corners, variance, clip)


def _normalized(g: Builder, proposals: Value, count: Size, extent: list[int]) -> tuple[Value, Value]:
    """The priors from 0 to 1 without their indices, and which of them come before the end."""
    sets = g.size(proposals, 0)
    index, corners = g.split(g.reshape(g.Gather(proposals, 0, axis=1), [sets, count, 5]), [1, 4], 2)
    ends = g.CumSum(g.cast(g.Equal(g.transpose(index, [0, 2, 1]), -1), DType.INT32), g.const(2))
    # The variances lie in fours all the same.
    variances = g.slice(g.slice(proposals, 1, 1), 2, 0, count * 4)
    return g.concat([g.reshape(corners / extent, [sets, 1, count * 4]), variances], 1), g.Equal(ends, 0)


def _best_classes(g: Builder, scores: Value, exists: Value, threshold: float, most: int) -> Value:
    """Marks the scores [images, classes, priors] that compete in MXNet's way."""
    best, labels = best_class(g, g.transpose(g.slice(scores, 1, 1), [0, 2, 1]))
    passes = g.unsqueeze(best >= nms.single(threshold), [1]) & exists
    top = ranking.ranked(g, best, g.squeeze(passes, [1]), most)
    chosen = g.ScatterElements(g.full_like(best, False, DType.BOOL), top.index, top.valid, axis=1)
    classes = g.unsqueeze(ranking.positions(g, g.size(scores, 1)), [1])
    return g.Equal(g.unsqueeze(g.Where(chosen, labels + 1, -1), [1]), classes)


@OPENVINO.op(
    "DetectionOutput",
    "detection_output.cpp",
    onnx="TopK, NonMaxSuppression",
    torch="torchvision.ops.batched_nms",
    ignore=["num_classes", "objectness_score"],
)
def detection_output(
    g: Builder,
    box_logits: Value,
    class_preds: Value,
    proposals: Value,
    *,
    nms_threshold: float,
    confidence_threshold: float = 0.0,
    background_label_id: int = 0,
    top_k: int = -1,
    keep_top_k: int = 1,
    code_type: str = "CORNER",
    share_location: bool = True,
    variance_encoded_in_target: bool = False,
    clip_before_nms: bool = False,
    clip_after_nms: bool = False,
    normalized: bool = True,
    input_height: int = 1,
    input_width: int = 1,
    decrease_label_id: bool = False,
    eta: Literal[1] = 1,
) -> Value:
    """Rows are (image, class, score, corners), by image and class. The row after the last starts with -1,
    and the rest are zeros. Priors that are not normalized are in pixels, each after an image's index, and
    an index of -1 ends them. With decrease_label_id, as in MXNet, each prior takes only its best class after
    the first, the score threshold is inclusive, and top_k holds for all classes together."""
    if (coding := code_type.removeprefix("caffe.PriorBoxParameter.")) not in ("CORNER", "CENTER_SIZE"):
        raise UnsupportedError(f"attribute code_type must be CORNER or CENTER_SIZE, got {code_type!r}")
    expect(not (decrease_label_id and background_label_id), "decrease_label_id needs background_label_id=0")
    dtype, (deltas, scores, proposals) = (
        box_logits.dtype,
        boxes.detached(g, box_logits, class_preds, proposals),
    )
    images, count = g.size(scores, 0), g.size(proposals, 2) // (4 if normalized else 5)
    exists = g.const(True)
    if not normalized:
        expect(min(input_height, input_width) > 0, "input_height and input_width must be positive")
        proposals, exists = _normalized(g, proposals, count, [input_width, input_height] * 2)
    classes = g.count(scores, range(1, scores.rank)) // count
    deltas = g.reshape(deltas, [images, count, 1 if share_location else classes, 4])
    found = ssd.decoded(
        g,
        deltas,
        proposals,
        "CORNER" if coding == "CORNER" else "CENTER_SIZE",
        not variance_encoded_in_target,
    )
    found = g.Clip(found, 0.0, 1.0) if clip_before_nms else found

    by_class = g.transpose(g.reshape(scores, [images, count, classes]), [0, 2, 1])
    table = multiclass.dense_table(g, by_class, confidence_threshold, found)
    most = max(top_k, ranking.NO_LIMIT)
    if decrease_label_id:
        table = replace(table, valid=_best_classes(g, by_class, exists, confidence_threshold, most))
    else:
        table = replace(table, valid=table.valid & exists).without_class(g, background_label_id)
    method = nms.Hard(nms.single(nms_threshold))
    kept = multiclass.multiclass_nms(g, table, method, Measure(by_contact=True), most)
    image, listed = kept.limited(g, keep_top_k).listed(g)
    corners = g.Gather(table.boxes, listed.sources)
    labels = listed.labels - int(decrease_label_id)
    head = g.stack([g.cast(image, found.dtype), g.cast(labels, found.dtype), listed.scores], 1)
    rows = g.concat([head, g.Clip(corners, 0.0, 1.0) if clip_after_nms else corners], 1)
    total = images * (keep_top_k if keep_top_k > 0 else classes * (top_k if top_k > 0 else count))
    rest = [g.const([[-1, *[0] * 6]], found.dtype), g.full([total, 7], 0, found.dtype)]
    return g.cast(g.reshape(g.slice(g.concat([rows, *rest], 0), 0, 0, total), [1, 1, total, 7]), dtype)
