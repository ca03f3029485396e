"""TensorRT's detection plugins, with model-labelled references that follow their kernels box by box."""

import itertools
import math

import numpy as np

from support.onnx_files import normal


def uniform(*shape):
    return np.random.default_rng(shape).random(shape, np.float32)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def random_boxes(*shape):
    near = uniform(*shape, 2) * 0.5
    return np.concatenate([near, near + 0.3 + uniform(2, *shape, 2)[0] * 0.3], -1)


def overlap(a, b, extra=0):
    shared = np.prod(np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]) + extra, 0))
    return shared and shared / (np.prod(a[2:] - a[:2] + extra) + np.prod(b[2:] - b[:2] + extra) - shared)


def greedy(candidates, threshold, extra=0):
    """Candidates are (score, class, box, ...). Those that are kept come by falling score."""
    kept = []
    for each in sorted(candidates, key=lambda each: -each[0]):
        if all(other[1] != each[1] or overlap(other[2], each[2], extra) <= threshold for other in kept):
            kept.append(each)
    return kept


def filled(rows, length, fill):
    return np.float32([*rows, *[fill] * length][:length])


def moved(box, delta, extra=0):
    size = box[2:] - box[:2] + extra
    centre, half = box[:2] + size / 2 + delta[:2] * size, np.exp(delta[2:]) * size / 2
    return np.concatenate([centre - half, centre + half - extra])


def per_class(boxes, scores, least, threshold, skipped=None):
    """For one image. A candidate ends in its place among the boxes."""
    sets = boxes.shape[1]
    found = [
        (score, label, boxes[row, label % sets], row * sets + label % sets)
        for (row, label), score in np.ndenumerate(scores)
        if score > least and label != skipped
    ]
    return greedy(found, threshold)


def efficient_nms(boxes, scores, total, each=99):
    tables, counts = [], []
    for image in zip(boxes, scores, strict=True):
        kept = per_class(*image, 0.3, 0.4)
        kept = [x for place, x in enumerate(kept) if sum(y[1] == x[1] for y in kept[:place]) < each][:total]
        rows = [(*box, score, label, place % len(boxes[0])) for score, label, box, place in kept]
        tables.append(filled(rows, total, [0] * 7))
        counts.append([len(kept)])
    rows = np.stack(tables)
    return [np.int32(counts), rows[..., :4], rows[..., 4], np.int32(rows[..., 5]), np.int32(rows[..., 6])]


def efficient_cases():
    shared, own, scores = random_boxes(2, 9, 1), random_boxes(2, 9, 3), uniform(2, 9, 3)
    scores[1] *= 0.33
    limits = {"score_threshold": 0.3, "iou_threshold": 0.4}
    plain = {**limits, "max_output_boxes": [6]}
    yield "EfficientNMS_TRT", [shared, scores[..., None]], plain, efficient_nms(shared, scores, 6)[:4]
    yield "EfficientNMSX_TRT", [shared[:, :, 0], scores], plain, efficient_nms(shared, scores, 6)
    yield "EfficientIdxNMS_TRT", [own, scores], plain, efficient_nms(own, scores, 6)

    counts, _, _, labels, places = efficient_nms(shared, scores, 6)
    rows = [(image, labels[image, n], places[image, n]) for image in (0, 1) for n in range(counts[image, 0])]
    indexed = {**limits, "max_output_boxes_per_class": 6}
    yield "EfficientNMS_ONNX_TRT", [shared, scores], indexed, np.int32(filled(rows, 12, rows[-1]))
    yield "EfficientNMS_ONNX_TRT", [shared, scores * 0], indexed, np.full((12, 3), -1, np.int32)

    combined = {**limits, "max_output_size_per_class": 2, "max_total_size": 8}
    yield "EfficientNMS_Explicit_TF_TRT", [own, scores], combined, efficient_nms(own, scores, 8, 2)[:4]
    counts, found, *rest, _ = efficient_nms(own, scores, 6, 2)
    combined = {**combined, "pad_per_class": 1, "clip_boxes": 1}
    yield "EfficientNMS_Implicit_TF_TRT", [own, scores], combined, [counts[:, 0], found.clip(0, 1), *rest]


def priors(height, width, centre_of, sizes, extent=(1, 1)):
    rows = [
        np.concatenate([centre_of(x, y) - np.array(size) / 2, centre_of(x, y) + np.array(size) / 2])
        for y, x in np.ndindex(height, width)
        for size in sizes
    ]
    corners = np.ravel(rows / np.tile(extent, 2))
    return np.float32([corners, np.tile(VARIANCE, len(rows))])


def shaped(side, ratio):
    return side * ratio**0.5, side / ratio**0.5


def ssd_decoded(prior, delta, coding):
    if coding == 3:
        return moved(prior, delta[[1, 0, 3, 2]] * VARIANCE)
    size = np.tile(prior[2:] - prior[:2], 2)
    return [prior + delta * VARIANCE, moved(prior, delta * VARIANCE), prior + delta * VARIANCE * size][coding]


VARIANCE = [0.1, 0.1, 0.2, 0.2]
CAFFE_SIZES = [(6, 6), shaped(72**0.5, 1), shaped(6, 2), shaped(6, 0.5)]


def ssd_cases():
    maps, image = normal(2, 1, 2, 3), normal(2, 3, 16, 30)
    given = {"minSize": [6.0], "maxSize": [12.0], "aspectRatios": [1.0, 2.0], "variance": VARIANCE}
    expected = priors(2, 3, lambda x, y: (np.array([x, y]) + 0.4) * [10, 8], CAFFE_SIZES, (30, 16))
    given |= {"flip": 1, "clip": 1, "offset": 0.4, "stepW": 3.0}
    yield "PriorBox_TRT", [maps, image], given, np.stack([expected.clip(0, 1)[..., None]] * 2)

    first = [(0.1, 0.1), shaped(0.2, 2), shaped(0.2, 0.5)]
    second = [*(shaped(0.8, ratio) for ratio in (1, 2, 0.5, 3)), shaped(0.8**0.5, 1)]
    given = {"aspectRatios": [1.0, 2.0, 0.5, 3.0], "variance": VARIANCE, "maxSize": 0.8, "numLayers": 2}
    for name, shapes, width in (("GridAnchor_TRT", [2, 1], 2), ("GridAnchorRect_TRT", [2, 3, 1, 1], 3)):
        layers = [
            priors(2, width, lambda x, y, width=width: (np.array([x, y]) + 0.5) / [width, 2], first),
            priors(1, 1, lambda x, y: np.array([0.5, 0.5]), second),
        ]
        yield name, [maps[:1]], {**given, "featureMapShapes": shapes}, [x[None, ..., None] for x in layers]

    parts = [normal(2, 3, 2, 2), normal(2, 5, 2, 2)]
    joined = np.hstack([x.reshape(2, -1, 1, 1) for x in parts])
    yield "FlattenConcat_TRT", parts, {"axis": 1, "ignoreBatch": 0}, joined

    anchors, logits = random_boxes(8), normal(2, 8, 3) - np.float32([[[0]], [[1.5]]])
    stored = [np.float32([anchors.ravel(), VARIANCE * 8]).reshape(1, 2, 32, 1)]
    given = {"varianceEncodedInTarget": 0, "backgroundLabelId": 0, "numClasses": 3, "topK": 8, "keepTopK": 5}
    given |= {"confidenceThreshold": 0.5, "nmsThreshold": 0.4, "confSigmoid": 1, "isNormalized": 1}
    for coding, sets in ((0, 1), (1, 3), (2, 1), (3, 1)):
        deltas, tables, counts = normal(2, 8, sets, 4), [], []
        for n in (0, 1):
            found = [[ssd_decoded(anchors[i], delta, coding) for delta in deltas[n, i]] for i in range(8)]
            kept = per_class(np.array(found), sigmoid(logits[n]), 0.5, 0.4, skipped=0)[:5]
            rows = [(n, label, score, *box.clip(0, 1)) for score, label, box, _ in kept]
            tables.append([filled(rows, 5, [n, -1, 0, 0, 0, 0, 0])])
            counts.append(len(kept))
        inputs = [deltas.reshape(2, -1, 1, 1), stored, logits.reshape(2, -1, 1, 1)]
        attributes = {**given, "codeType": coding, "shareLocation": int(sets == 1)}
        yield "NMS_TRT", inputs, attributes, [np.float32(tables), np.int32(counts).reshape(2, 1, 1, 1)]


def cells(size, stride, first=0):
    return itertools.product(range(first, size[0], stride), range(first, size[1], stride))


def around(centre, size):
    return np.concatenate([np.subtract(centre, np.divide(size, 2)), np.add(centre, np.divide(size, 2))])


def best_boxes(boxes, scores, top, keep, extra=0):
    return greedy([(scores[n], 0, boxes[n]) for n in np.argsort(-scores, kind="stable")[:top]], 0.5, extra)[
        :keep
    ]


def mask_rcnn_cases():
    limits = {"prenms_topk": 12, "keep_topk": 10, "iou_threshold": 0.5}
    anchors = [
        (around(centre, shaped(stride * 8, ratio)[::-1]) - [0, 0, 1, 1]) / [7, 11, 7, 11]
        for stride in (4, 8, 16, 32, 64)
        for centre in cells((8, 12), stride)
        for ratio in (0.5, 1, 2)
    ]
    scores, deltas = uniform(1, 33, 2, 1), normal(1, 33, 4, 1) * 4 - np.float32([[0], [0], [9], [9]])
    found = [moved(*each).clip(0, 1) for each in zip(anchors, deltas[0, ..., 0] * VARIANCE, strict=True)]
    rows = filled([box for _, _, box in best_boxes(found, scores[0, :, 1, 0], 12, 10)], 10, [0] * 4)
    yield "ProposalLayer_TRT", [scores, deltas], {**limits, "image_size": [3, 8, 12]}, rows[None]

    inputs, kept = [], []
    for stride in (4, 8, 16, 32, 64):
        sizes = np.array([(1, 1), (0.7, 1.4), (1.4, 0.7)]) * stride * 8
        anchors = [around(centre, size) for centre in cells((40, 48), stride, stride // 2) for size in sizes]
        deltas, scores = normal(stride, len(anchors), 4, 1)[:1] * 0.3, uniform(stride, len(anchors), 1, 1)[:1]
        deltas[:, :, 2:] -= 2
        found = [moved(*x, 1).clip(0, [39, 47] * 2) for x in zip(anchors, deltas[0, ..., 0], strict=True)]
        kept += [each for each in best_boxes(found, scores.ravel(), 12, 10) if each[0] >= 0.3]
        inputs += [deltas, scores]
    rows = np.float32([box for _, _, box in sorted(kept, key=lambda each: -each[0])[:10]])
    yield (
        "MultilevelProposeROI_TRT",
        inputs,
        {**limits, "fg_threshold": 0.3, "image_size": [3, 40, 48]},
        rows[None],
    )

    rois, deltas, scores = random_boxes(2, 9), normal(2, 9, 3, 4), uniform(2, 9, 3)
    scores[1] *= 0.011
    given = {"num_classes": 3, "keep_topk": 6, "score_threshold": 0.0, "iou_threshold": 0.4}
    for name, first in (("DetectionLayer_TRT", 0), ("GenerateDetection_TRT", 1)):
        boxes, tables = rois * 40**first, []
        for n in (0, 1):
            found = []
            for row, label in enumerate(scores[n, :, first:].argmax(1) + first):
                box = moved(boxes[n, row], deltas[n, row, label] * VARIANCE, first)
                if label and scores[n, row, label] > 0.01:
                    found.append((scores[n, row, label], label, box.clip(0, [29, 39] * 2 if first else 1)))
            rows = [(*box, label, score) for score, label, box in greedy(found, 0.4)]
            tables.append(filled(rows, 6, [0, 0, 0, 0, -1, 0]))
        inputs = [deltas.reshape(2, 9, 12, 1, 1), scores[..., None, None], boxes]
        yield name, inputs, given | ({"image_size": [3, 30, 40]} if first else {}), np.stack(tables)
    yield "SpecialSlice_TRT", [normal(2, 3, 6)], {}, normal(2, 3, 6)[..., :4]


def faster_rcnn_cases():
    scores, deltas = uniform(2, 8, 2, 3), normal(2, 16, 2, 3) * 0.3

    def proposals(chances, sizes, centre, extra, least):
        for n in (0, 1):
            found = np.array([
                moved(around(np.array([x, y]) * 8 + centre, sizes[a]), deltas[n, 4 * a : 4 * a + 4, y, x])
                for a, y, x in np.ndindex(4, 2, 3)
            ]).clip(0, [23, 15] * 2)  # fmt: skip
            ranks = np.where(
                (found[:, 2:] - found[:, :2] + extra).min(1) > least, chances[n].ravel(), -np.inf
            )
            yield filled([box for _, _, box in best_boxes(found, ranks, 20, 18, 1)], 18, [0] * 4)

    sizes = [(size * ratio, size / ratio) for size in (8, 12) for ratio in (1, 2)]
    rois = np.stack(list(proposals(scores[:, :4], sizes, 4, 0, 4))) / np.float32([23, 15] * 2)
    given = {"input_height": 16, "input_width": 24, "rpn_stride": 8, "roi_min_size": 4.0, "pre_nms_top_n": 20}
    given |= {
        "nms_iou_threshold": 0.5,
        "post_nms_top_n": 18,
        "anchor_sizes": [8.0, 12.0],
        "anchor_ratios": [1.0, 2.0],
    }
    yield "ProposalDynamic", [scores[:, :4], deltas], given, rois[..., [1, 0, 3, 2], None]

    rois, features = (
        np.stack(list(proposals(scores[:, 4:], [(11, 6), (22, 12), (8, 8), (16, 16)], 3.5, 1, 6))),
        normal(2, 3, 4, 6),
    )
    pooled = np.zeros((2, 18, 3, 1, 1), np.float32)
    for n, row in np.ndindex(2, 18):
        x1, y1, x2, y2 = np.floor(rois[n, row] / 4 + 0.5).astype(int)
        window = features[n, :, y1 : y2 + 1, x1 : x2 + 1]
        pooled[n, row, :, 0, 0] = window.max((1, 2)) if window.size else 0
    given = {
        "poolingH": 1,
        "poolingW": 1,
        "featureStride": 8,
        "preNmsTop": 20,
        "nmsMaxOut": 18,
        "iouThreshold": 0.5,
    }
    given |= {
        "minBoxSize": 3.0,
        "spatialScale": 0.25,
        "anchorsRatios": [0.5, 1.0],
        "anchorsScales": [1.0, 2.0],
    }
    info = np.float32([16, 24, 2] * 2).reshape(2, 1, 1, 3)
    yield "RPROI_TRT", [scores, deltas, features, info], given, [rois[:, None], pooled]


def sampled(planes, start, step, ratios=(1, 1), offset=0.0):
    """Two by two bins. Positions are y and x, and take the edge outside the planes."""
    result = np.zeros((len(planes), 2, 2), np.float32)
    for *place, down, across in np.ndindex(2, 2, *ratios):
        y, x = start + step * (place + (np.array([down, across]) + offset) / ratios)
        for channel, plane in enumerate(planes):
            column = [np.interp(x, range(len(row)), row) for row in plane]
            result[channel, *place] += np.interp(y, range(len(plane)), column) / math.prod(ratios)
    return result


def pyramid_cases():
    maps = [normal(2, 2, 16 >> level, 32 >> level) for level in range(5)]
    shares = random_boxes(2, 6) * np.float32([0.05, 0.1, 0.2, 0.45, 1.1, 0])[:, None] + np.float32(0.03)

    def pyramid(threshold, transform, ratio):
        for n, row in np.ndindex(2, 6):
            near, far = shares[n, row].clip(0, 1).reshape(2, 2)
            planes = maps[sum(np.prod(far - near) > threshold * 4**k for k in range(3))][n]
            size = np.array(planes.shape[1:]) - (transform == -1)
            step = (far - near) * size / (2 - (transform == -1))
            ratios = [ratio or max(math.ceil(each), 1) for each in step]
            yield sampled(planes, near * size - (transform == 2) / 2, step, ratios, (transform > 0) / 2)

    pixels = shares[..., [1, 0, 3, 2]] * np.float32([128, 64] * 2)
    for transform, ratio in ((2, 0), (1, 2), (0, 0)):
        given = {"pooled_size": 2, "image_size": [64, 128], "fpn_scale": 12, "sampling_ratio": ratio}
        expected = np.reshape(list(pyramid(144 / 64 / 128 / 4, transform, ratio)), (2, 6, 2, 2, 2))
        yield (
            "PyramidROIAlign_TRT",
            [pixels, *maps[:4]],
            {**given, "roi_coords_transform": transform},
            expected,
        )
    expected = np.reshape(list(pyramid(224**2 * 2 / 1024**2 / 16, -1, 1)), (2, 6, 2, 2, 2))
    yield "PyramidROIAlign_TRT", [shares, *maps[:4]], {"pooled_size": 2, "legacy": 1}, expected

    pixels, expected = shares * 2000 - 50, np.zeros((2, 6, 2, 2, 2), np.float32)
    for n, row in np.ndindex(2, 6):
        near, far = pixels[n, row].reshape(2, 2)
        if (near < far).all() and (far <= 1900).all():
            level = sum(np.prod(far - near) > 112**2 * 4**k for k in range(4))
            expected[n, row] = sampled(
                maps[level][n], near / (4 << level), (far - near) / (8 << level), offset=0.5
            )
    yield (
        "MultilevelCropAndResize_TRT",
        [pixels, *maps],
        {"pooled_size": 2, "image_size": [3, 1900, 1900]},
        expected,
    )


CASES = [*efficient_cases(), *ssd_cases(), *mask_rcnn_cases(), *faster_rcnn_cases(), *pyramid_cases()]
