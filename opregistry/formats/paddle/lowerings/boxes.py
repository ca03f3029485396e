"""Box coding, clipping and overlaps."""

from __future__ import annotations

from typing import Literal

import numpy as np

from opregistry.errors import Error
from opregistry.formats.paddle import lod
from opregistry.formats.paddle.framework import op
from opregistry.formats.paddle.releases import Behaviour
from opregistry.graph import Builder, Floats, Ints, Value
from opregistry.recipes import boxes, ranking
from opregistry.recipes.boxes import Centred
from opregistry.recipes.expectations import expect_shape
from opregistry.recipes.nms import single
from opregistry.recipes.overlap import Measure, measured, shared_area

_CODER = "torchvision.models.detection._utils.BoxCoder"


def _check_boxes(name: str, x: Value, rank: int) -> None:
    if x.rank != rank or (isinstance(x.shape[-1], int) and x.shape[-1] != 4):
        raise Error(f"{name} is {x} but must have {rank} axes, the last of size 4")


@op("box_coder", "box_coder", onnx="Mul, Exp, Log, Concat", torch=_CODER, kernel_wins_in=())
def box_coder(
    g: Builder,
    prior_box: Value,
    prior_box_var: Value | None,
    target_box: Value,
    *,
    code_type: Literal["encode_center_size", "decode_center_size"] = "encode_center_size",
    box_normalized: bool = True,
    axis: Literal[0, 1] = 0,
    variance: Floats = (),
) -> Value:
    """Encoding pairs every target with every prior. In decoding, `axis` is the one that the priors repeat
    along. It has no gradient."""
    encodes, one = code_type == "encode_center_size", not box_normalized
    _check_boxes("prior_box", prior_box, 2)
    _check_boxes("target_box", target_box, 2 if encodes else 3)
    expect_shape("prior_box_var", prior_box_var, *prior_box.shape)
    if not encodes:
        count = prior_box.shape[0]
        expect_shape("target_box", target_box, *((count, None) if axis else (None, count)), 4)
    if len(variance) not in ((0, 4) if prior_box_var is None else (0,)):
        raise Error("variance must be empty, or have 4 entries in place of prior_box_var")
    priors, targets = boxes.detached(g, prior_box, target_box)
    factors = (
        g.const(variance or [1] * 4, priors.dtype)
        if prior_box_var is None
        else boxes.detached(g, prior_box_var)[0]
    )
    if encodes:
        target = boxes.centred_evenly(g, g.unsqueeze(targets, [1]), one)
        result = boxes.encode(g, boxes.centred(g, priors, one), target, absolute=True) / factors
    else:
        if axis == 1:
            priors, factors = g.unsqueeze(priors, [1]), g.unsqueeze(factors, [-2])
        result = boxes.corners(g, boxes.decode(g, boxes.centred(g, priors, one), factors * targets), one)
    result = g.cast(result, target_box.dtype)
    by_prior = code_type == "decode_center_size" and axis == 1
    return lod.with_lengths(result, lod.lengths_of(prior_box if by_prior else target_box))


@op(
    "box_clip",
    "box_clip",
    onnx="Gather, Where",
    torch="torchvision.ops.clip_boxes_to_image",
    reads_lod="input",
)
def box_clip(g: Builder, input: Value, im_info: Value) -> Value:
    """It clips to the image before im_info's scale, less one pixel. The LoD tells each row's image."""
    if input.rank < 2 or im_info.rank != 2:
        raise Error(f"it takes rows of boxes and [images, 3], got {input} and {im_info}")
    lengths, (rows, info) = lod.lengths_of(input), boxes.detached(g, input, im_info)
    last = g.Floor(boxes.image_extent(g, info) / g.slice(info, 1, 2, 3) + 0.5) - 1
    # Without a LoD there must be one image, which the reshape checks.
    last = (
        g.reshape(last, [1, 4])
        if lengths is None
        else g.Gather(last, ranking.image_of_each_row(g, rows, lengths))
    )
    by_row = g.reshape(rows, [g.size(rows, 0), g.count(rows, range(1, rows.rank)) // 4, 4])
    result = g.reshape(boxes.clipped(g, by_row, g.unsqueeze(last, [1])), g.Shape(rows))
    return lod.with_lengths(g.cast(result, input.dtype), lengths)


@op("", "iou_similarity", onnx="Min, Max, Div", torch="torchvision.ops.box_iou")
def iou_similarity(g: Builder, x: Value, y: Value, *, box_normalized: bool = True) -> Value:
    """Sides are one longer unless box_normalized. 1e-10 joins the union, so empty boxes give 0."""
    _check_boxes("X", x, 2)
    _check_boxes("Y", y, 2)
    first, second = boxes.detached(g, x, y)
    measure = Measure(not box_normalized)
    a, b = measured(g, g.unsqueeze(first, [1]), measure), measured(g, second, measure)
    shared = shared_area(g, a, b, measure)
    return g.cast(shared / (a[-1] + b[-1] - shared + 1e-10), x.dtype)


@op("", "box_decoder_and_assign", onnx="Exp, ArgMax, GatherElements", torch=_CODER)
def box_decoder_and_assign(
    g: Builder,
    prior_box: Value,
    prior_box_var: Value,
    target_box: Value,
    box_score: Value,
    *,
    box_clip: float = 4.135,
) -> tuple[Value, Value]:
    """Cascade R-CNN's step: every class's box, and that of each roi's best class other than 0."""
    _check_boxes("PriorBox", prior_box, 2)
    priors, variance, targets, scores = boxes.detached(g, prior_box, prior_box_var, target_box, box_score)
    priors = g.unsqueeze(priors, [1])
    deltas = g.reshape(targets, [*g.sizes(scores), 4]) * g.slice(g.reshape(variance, [-1]), 0, 0, 4)
    decoded = boxes.corners(g, boxes.decode(g, boxes.centred(g, priors, 1), deltas, box_clip), 1)
    # Class 0 is replaced by the prior box with a score of -1, so it is chosen if no class scores higher.
    best = g.ArgMax(g.Pad(g.slice(scores, 1, 1), [0, 1, 0, 0], -1.0), axis=1)
    assigned = ranking.take(g, g.concat([priors, g.slice(decoded, 1, 1)], 1), best)
    return g.cast(g.reshape(decoded, g.Shape(targets)), target_box.dtype), g.cast(
        g.squeeze(assigned, [1]), target_box.dtype
    )


@op("", "polygon_box_transform", onnx="Range, Sub", torch="none")
def polygon_box_transform(g: Builder, input: Value) -> Value:
    """EAST's offsets, x in even channels and y in odd, taken from each cell's place at a stride of 4."""
    if input.rank != 4:
        raise Error(f"the input is {input} but must be NCHW")
    [offsets] = boxes.detached(g, input)
    places = g.transpose(boxes.cell_grid(g, input, offsets.dtype, repeats=1) * 4, [2, 3, 0, 1])
    return g.cast(g.Tile(places, [1, g.size(input, 1) // 2, 1, 1]) - offsets, input.dtype)


@op("yolo_box", "yolo_box", onnx="Sigmoid, Exp, Where", torch="none")
def yolo_box(
    g: Builder,
    x: Value,
    img_size: Value,
    *,
    anchors: Ints = (),
    class_num: int = 1,
    conf_thresh: float = 0.01,
    downsample_ratio: int = 32,
    clip_bbox: bool = True,
    scale_x_y: float = 1.0,
    iou_aware: bool = False,
    iou_aware_factor: float = 0.5,
    behaviour: Behaviour,
) -> tuple[Value, Value]:
    """Boxes are in the pixels of img_size, anchor by anchor, and are zeros below conf_thresh, as their scores
    are. Paddle 1.8 takes the map to be square, and uses its height for both axes."""
    count = len(anchors) // 2
    channels = count * (5 + class_num + iou_aware)
    if not anchors or len(anchors) % 2 or class_num < 1 or x.rank != 4 or img_size.rank != 2:
        raise Error(
            f"it takes pairs of anchors, a class_num, an NCHW map and [images, 2] sizes, got {x}, {img_size}"
        )
    if isinstance(x.shape[1], int) and x.shape[1] != channels:
        raise Error(f"x is {x} but must have {channels} channels")
    [head] = boxes.detached(g, x)
    images, cells = g.size(x, 0), g.count(x, [2, 3])
    if iou_aware:
        overlaps, head = g.split(head, [count, channels - count], 1)
    head = g.transpose(g.reshape(head, [images, count, 5 + class_num, cells]), [0, 1, 3, 2])
    place, growth, objectness, classes = g.split(head, [2, 2, 1, class_num], 3)
    confidence = g.Sigmoid(objectness)
    if iou_aware:
        quality = g.Sigmoid(g.reshape(overlaps, [images, count, cells, 1]))
        confidence = confidence ** (1 - iou_aware_factor) * quality**iou_aware_factor

    image = g.unsqueeze(g.Gather(g.cast(img_size, head.dtype), [1, 0], axis=1), [1, 2])
    grid = g.cast(g.Gather(g.Shape(x), [2, 2] if behaviour.yolo_map_is_square else [3, 2]), head.dtype)
    within = g.Sigmoid(place) if scale_x_y == 1 else g.Sigmoid(place) * scale_x_y - (scale_x_y - 1) / 2
    centre = (g.flatten(boxes.cell_grid(g, x, head.dtype, repeats=1), 3) + within) * image / grid
    size = g.Exp(growth) * np.reshape(anchors, (count, 1, 2)) * image / (grid * downsample_ratio)
    corners = boxes.corners(g, Centred(centre, size))
    if clip_bbox:
        low, high = boxes.pairs(g, corners)
        corners = g.concat([g.Max(low, 0), g.Min(high, image - 1)], 3)
    doubtful = confidence < single(conf_thresh)
    corners, scores = g.Where(doubtful, 0, corners), g.Where(doubtful, 0, confidence) * g.Sigmoid(classes)
    return (
        g.cast(g.reshape(corners, [images, count * cells, 4]), x.dtype),
        g.cast(g.reshape(scores, [images, count * cells, class_num]), x.dtype),
    )
