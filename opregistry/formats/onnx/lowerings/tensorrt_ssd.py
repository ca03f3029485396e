"""TensorRT's plugins for SSD."""

from __future__ import annotations

import math
from typing import Literal

import numpy as np

from opregistry.formats.onnx.lowerings import ssd
from opregistry.formats.onnx.lowerings.tensorrt import PLUGINS, all_class_nms
from opregistry.graph import Builder, DType, Floats, Ints, Value
from opregistry.io import limits
from opregistry.recipes import boxes, multiclass, ranking
from opregistry.recipes.expectations import expect, may_equal

_CODINGS: tuple[ssd.Coding, ...] = ("CORNER", "CENTER_SIZE", "CORNER_SIZE", "CENTER_SIZE")
_TENSORFLOWS_CODING = 3


def _for_each_image(g: Builder, priors: Value, batch: Value | None) -> Value:
    return g.Expand(g.unsqueeze(priors, [3]), [1 if batch is None else g.size(batch, 0), 1, 1, 1])


@PLUGINS.op("PriorBox_TRT", "priorBoxPlugin", onnx="Range, Add, Div", torch="torch.meshgrid")
def prior_box(
    g: Builder,
    feature_map: Value,
    image: Value,
    *,
    minSize: Floats,
    variance: Floats,
    offset: float,
    flip: bool,
    clip: bool,
    maxSize: Floats = (),
    aspectRatios: Floats = (),
    imgH: int = 0,
    imgW: int = 0,
    stepH: float = 0.0,
    stepW: float = 0.0,
) -> Value:
    """The result is [images, 2, 4 * boxes, 1]: corners from 0 to 1, then variances. If either size or either
    step is 0, both come from the inputs."""
    extent = (
        g.const([imgW, imgH] * 2, DType.FLOAT) if imgH and imgW else boxes.map_extent(g, image, DType.FLOAT)
    )
    spread = extent / boxes.map_extent(g, feature_map, DType.FLOAT)
    steps = g.const([stepW, stepH] * 2) if stepH and stepW else spread
    shapes = g.const(ssd.cell_priors(minSize, maxSize, ssd.other_ratios(aspectRatios, flip)))
    corners = ((boxes.cell_grid(g, feature_map, DType.FLOAT) + offset) * steps + shapes) / extent
    return _for_each_image(g, ssd.with_variances(g, corners, variance, clip), feature_map)


def _declare_grid_anchors(name: str, sides: int) -> None:
    @PLUGINS.op(name, "gridAnchorPlugin", onnx="Constant", torch="torch.meshgrid", outputs=["anchors*"])
    def grid_anchors(
        g: Builder,
        *unread: Value,
        aspectRatios: Floats,
        featureMapShapes: Ints,
        variance: Floats,
        minSize: float = 0.2,
        maxSize: float = 0.95,
        numLayers: int = 6,
    ) -> list[Value]:
        """TensorFlow's SSD anchors: an output [images, 2, 4 * boxes, 1] for each layer. The first layer has
        only three to a cell, of which the first has the size 0.1. The Rect form takes heights and widths."""
        fits = numLayers > 1 and len(featureMapShapes) == numLayers * sides and min(featureMapShapes) > 0
        expect(fits, f"featureMapShapes must hold {sides} positive sizes for each of at least 2 layers")
        expect(len(aspectRatios) >= 3 and min(minSize, maxSize) > 0, "it needs 3 ratios and positive sizes")
        scales, results = [*np.linspace(minSize, maxSize, numLayers), 1.0], []
        for layer, scale in enumerate(scales[:-1]):
            shapes = [ssd.prior(scale, ratio) for ratio in aspectRatios]
            if layer == 0:
                shapes = [ssd.prior(0.1, aspectRatios[0]), *shapes[1:3]]
            else:
                shapes.append(ssd.prior(math.sqrt(scale * scales[layer + 1])))
            height, width = featureMapShapes[layer * sides], featureMapShapes[layer * sides + sides - 1]
            limits.check_filled(height, width, len(shapes), 8)
            cells = boxes.cell_grid(g, g.full([1, 1, height, width], 0, DType.FLOAT), DType.FLOAT)
            corners = (cells + 0.5) / ([width, height] * 2) + g.const(shapes, DType.FLOAT)
            priors = ssd.with_variances(g, corners, variance, clip=False)
            results.append(_for_each_image(g, priors, unread[0] if unread and unread[0].rank else None))
        return results


_declare_grid_anchors("GridAnchor_TRT", sides=1)
_declare_grid_anchors("GridAnchorRect_TRT", sides=2)


@PLUGINS.op(
    "FlattenConcat_TRT", "flattenConcat", onnx="Flatten, Concat", torch="torch.cat", ignore=["ignoreBatch"]
)
def flatten_concat(g: Builder, *inputs: Value, axis: Literal[1, 2, 3] = 1) -> Value:
    """Each image's elements lie along `axis` of four. The axes between the batch and that one must be 1."""
    expect(bool(inputs), "it needs an input")
    for x in inputs:
        fits = all(may_equal(size, 1) for size in x.shape[1:axis])
        expect(fits, f"with axis={axis} the plugin reads past the end of {x}")
    joined = g.concat([g.flatten(x) for x in inputs], 1)
    return g.unsqueeze(joined, [each for each in (1, 2, 3) if each != axis])


@PLUGINS.op(
    "NMS_TRT NMSDynamic_TRT",
    "nmsPlugin",
    onnx="TopK, Loop",
    torch="torchvision.ops.batched_nms",
    outputs=["detections", "keep_count"],
    ignore=["scoreBits"],
)
def detection_output(
    g: Builder,
    first: Value,
    second: Value,
    third: Value,
    *,
    shareLocation: bool,
    varianceEncodedInTarget: bool,
    backgroundLabelId: int,
    numClasses: int,
    topK: int,
    keepTopK: int,
    confidenceThreshold: float,
    nmsThreshold: float,
    confSigmoid: bool,
    isNormalized: bool,
    inputOrder: Ints = (0, 2, 1),
    codeType: Literal[0, 1, 2, 3] = 3,
    isBatchAgnostic: bool = True,
) -> list[Value]:
    """inputOrder gives the places of the deltas, the scores and the priors. Each image has keepTopK rows of
    (image, class, score, corners), by score and clipped to [0, 1]. Those left over have the class -1.
    codeType 3 takes y before x. The count is int32, which the plugin stores in a tensor of floats."""
    expect(sorted(inputOrder) == [0, 1, 2], f"inputOrder must be an order of 0, 1 and 2, got {inputOrder}")
    expect(numClasses > 0, "numClasses must be positive")
    deltas, scores, priors = boxes.detached(g, *((first, second, third)[place] for place in inputOrder))
    images, count = g.size(scores, 0), g.count(scores, range(1, scores.rank)) // numClasses
    deltas = g.reshape(deltas, [images, count, 1 if shareLocation else numClasses, 4])
    priors = g.reshape(priors, [-1, 2, count * 4])
    is_swapped = codeType == _TENSORFLOWS_CODING
    found = ssd.decoded(
        g,
        g.Gather(deltas, [1, 0, 3, 2], axis=3) if is_swapped else deltas,
        g.slice(priors, 0, 0, 1) if isBatchAgnostic else priors,
        _CODINGS[codeType],
        is_swapped or not varianceEncodedInTarget,
    )
    scores = g.transpose(g.reshape(scores, [images, count, numClasses]), [0, 2, 1])
    table = multiclass.dense_table(
        g, g.Sigmoid(scores) if confSigmoid else scores, confidenceThreshold, found
    )
    extra = int(not isNormalized)
    rows = all_class_nms(
        g, table.without_class(g, backgroundLabelId), topK, keepTopK, nmsThreshold, (extra, extra)
    )
    image = g.Expand(g.unsqueeze(ranking.positions(g, images), [1]), [1, keepTopK])
    head = g.stack([g.cast(x, found.dtype) for x in (image, rows.labels, rows.scores)], 2)
    detections = g.unsqueeze(g.concat([head, g.Clip(rows.boxes, 0.0, 1.0)], 2), [1])
    return [g.cast(detections, first.dtype), g.unsqueeze(rows.counts, [1, 2, 3])]
