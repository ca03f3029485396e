"""Calls of TensorRT's plugins, with model-labelled references that follow their kernels box by box."""

import itertools
import math

import numpy as np
import torch
import torch.nn.functional as F
from onnx import numpy_helper

from support.onnx_files import normal

T = torch.tensor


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


def bert_cases():
    def wide(x):
        return np.asarray(x)[..., None, None]

    def normalised(x):
        return wide(F.layer_norm(T(x), [6], T(gamma), T(beta), 0))

    gamma, beta, bias = normal(3, 6)
    x, skip, words, kinds, places = (
        normal(4, 2, 6),
        normal(8, 6).reshape(4, 2, 6),
        normal(9, 6),
        normal(2, 6),
        normal(5, 6),
    )
    ids, mask = np.int32([[8, 1], [0, 3], [2, 2], [5, 7]]), np.int32([[1, 1], [1, 1], [1, 0], [1, 1]])
    tables = {"word_embeddings": words, "token_type_embeddings": kinds, "position_embeddings": places}
    tables |= {"layernorm_gamma": gamma, "layernorm_beta": beta}
    given = {f"bert_embeddings_{name}": numpy_helper.from_array(each) for name, each in tables.items()}
    expected = [normalised(words[ids] + kinds[ids % 2] + places[:4, None]), np.int32([[4], [2]])]
    yield "CustomEmbLayerNormPluginDynamic", [ids, ids % 2, mask], given, expected

    given = {"ld": 6, "type_id": 0, "gamma": gamma.tolist(), "beta": beta.tolist(), "bias": bias.tolist()}
    yield "CustomSkipLayerNormPluginDynamic", [wide(x), wide(skip)], given, normalised(x + skip + bias)
    expected = wide(F.gelu(T(x + bias), approximate="tanh"))
    yield "CustomGeluPluginDynamic", [wide(x)], {"type_id": 0, "bias": bias.tolist()}, expected
    given = {"out_dims": 5, "type_id": 0, "W": numpy_helper.from_array(places.T.copy())}
    yield "CustomFCPluginDynamic", [wide(x)], given, wide(x @ places.T)

    qkv, lengths = normal(4, 2, 18), np.int32([[4], [2]])
    heads = T(qkv).reshape(4, 2, 2, 3, 3).permute(3, 1, 2, 0, 4)
    context = F.scaled_dot_product_attention(*heads, T(np.arange(4) < lengths)[:, None, None])
    given = {"hidden_size": 6, "num_heads": 2, "has_mask": 1, "type_id": 0, "plugin_version": "1"}
    yield (
        "CustomQKVToContextPluginDynamic",
        [wide(qkv), lengths],
        given,
        wide(context.permute(2, 0, 1, 3).flatten(2)),
    )

    content, (forth, back) = normal(2, 12, 12), normal(2, 2, 12, 12)
    expected = content.copy()
    for j, k in np.ndindex(12, 12):
        far = abs(j - k) > 3 and math.ceil(math.log(abs(j - k) / 3) / math.log(11 / 3) * 2 - 1e-6) + 3
        index = min(max((far * np.sign(j - k) if far else j - k) + 6, 0), 11)
        expected[:, j, k] += forth[:, j, index] + back[:, k, index]
    yield "DisentangledAttention_TRT", [content, forth, back], {"span": 6, "factor": 0.5}, expected / 2


def point_cases():
    points, counts = (
        uniform(2, 30, 4) * np.float32([3.4, 2, 1.2, 1]) - np.float32([1, 0, 0, 0]),
        np.int32([30, 5]),
    )
    features, coordinates, found = np.zeros((2, 5, 3, 10), np.float32), np.zeros((2, 5, 4), np.int32), []
    for n in (0, 1):
        pillars = {}
        for point in points[n, : counts[n]]:
            if point[0] < 2 and point[2] < 1:
                pillars.setdefault((int(point[1]), int(point[0] + 1)), []).append(point)
        for place, (y, x) in enumerate(sorted(pillars)[:5]):
            own = np.array(pillars[y, x][:3])
            offsets = own[:, :3] - own[:, :3].mean(0), own[:, :3] - [x - 0.5, y + 0.5, 0.5]
            features[n, place, : len(own)], coordinates[n, place] = np.hstack([own, *offsets]), (0, 0, y, x)
        found.append(min(len(pillars), 5))
    extent = {"point_cloud_range": [-1.0, 0.0, 0.0, 2.0, 2.0, 1.0]}
    given = {
        **extent,
        "max_num_points_per_voxel": 3,
        "max_voxels": 5,
        "voxel_feature_num": 10,
        "voxel_size": [1.0] * 3,
    }
    yield "VoxelGeneratorPlugin", [points, counts], given, [features, coordinates, np.int32(found)]

    rows, canvas = normal(3, 4), np.zeros((1, 4, 2, 3), np.float32)
    canvas[0, :, 1, 2], canvas[0, :, 0, 1] = rows[:2]
    inputs = [rows, np.int32([[0, 0, 1, 2], [0, 0, 0, 1], [0, 0, 9, 9]]), np.int32([2])]
    yield "PPScatterPlugin", inputs, {"dense_shape": [2, 3]}, canvas

    logits, deltas, directions = (
        normal(2, 2, 3, 4, 2),
        normal(2, 2, 3, 4, 7),
        normal(2, 2, 3, 8).reshape(2, 2, 3, 4, 2),
    )
    anchors, tables = uniform(4, 4) + 1, [[], []]
    for n, y, x, a in np.ndindex(2, 2, 3, 4):
        delta, (*size, turn), score = deltas[n, y, x, a], anchors[a], sigmoid(logits[n, y, x, a].max())
        centre = delta[:2] * math.hypot(*size[:2]) + [x * 1.5 - 1, y * 2]
        height = (delta[2] + 0.5) * size[2] + (-1, 0.5)[a // 2]
        yaw = (delta[6] + turn - 0.7) % math.pi + 0.7 + math.pi * directions[n, y, x, a].argmax()
        if score >= 0.6:
            tables[n].append(
                (*centre, height, *np.exp(delta[3:6]) * size, yaw, logits[n, y, x, a].argmax(), score)
            )
    given = {
        **extent,
        "anchors": anchors.ravel().tolist(),
        "anchor_bottom_height": [-1.0, 0.5],
        "dir_offset": 0.7,
    }
    given |= {"dir_limit_offset": 0.0, "num_dir_bins": 2, "score_thresh": 0.6}
    expected = [np.stack([filled(rows, 24, [0] * 9) for rows in tables]), np.int32(list(map(len, tables)))]
    yield (
        "DecodeBbox3DPlugin",
        [x.reshape(2, 2, 3, -1) for x in (logits, deltas, directions)],
        given,
        expected,
    )


def layer_cases():
    x = normal(2, 14, 3, 4)
    anchors = T(x).reshape(2, 2, 7, 3, 4).clone()
    anchors[:, :, [0, 1, 4]], anchors[:, :, 5:] = (
        anchors[:, :, [0, 1, 4]].sigmoid(),
        anchors[:, :, 5:].softmax(2),
    )
    yield "Region_TRT", [x], {"num": 2, "coords": 4, "classes": 2}, anchors.reshape(x.shape)
    ramps = np.float32([[n // 4 * 2 / 3 - 1 for n in range(12)], [(n + 12) % 3 - 1 for n in range(12)]])
    yield "CoordConvAC", [x], {}, np.hstack([x, np.stack([ramps.reshape(2, 3, 4)] * 2)])
    yield "BatchTilePlugin_TRT", [x, [x[:1] * 2]], {}, x[[0, 0]] * 2

    spread, scale = normal(3, 40) ** 7, [np.float32([0.5, 2, 0.01])]
    steps = T(spread / scale[0][:, None]).clamp(-448, 448).to(torch.float8_e4m3fn).float()
    yield "TRT_FP8QuantizeLinear", [spread, scale], {"axis": 0}, steps
    yield "TRT_FP8DequantizeLinear", [steps.numpy(), [np.float32(0.5)]], {}, steps / 2


def bevformer_cases():
    x, grid = normal(2, 3, 4, 6), normal(2, 2, 3, 5) * 8
    expected = F.grid_sample(
        T(x), T(grid).permute(0, 2, 3, 1) / 10, padding_mode="border", align_corners=True
    )
    yield (
        "GridSampler2DTRT",
        [x, grid],
        {"interpolation_mode": 0, "padding_mode": 1, "align_corners": 1},
        expected,
    )

    square = normal(3, 5, 5)
    inputs = [square, np.float32([90]), [np.float32([2.5, 2.5])]]
    yield "RotateTRT2", inputs, {"interpolation": 1}, np.rot90(square, 1, (1, 2))
    yield "InverseTRT", [square], {}, np.linalg.inv(square)
    yield (
        "QKVTRT",
        [square, -square, square],
        {},
        F.scaled_dot_product_attention(T(square), -T(square), T(square)),
    )
    weight = normal(2, 3, 1, 1)
    given = {"stride": [1, 1], "padding": [0, 0], "dilation": [1, 1], "groups": 1, "deform_groups": 1}
    inputs = [x, np.zeros((2, 2, 4, 6), np.float32), x[:, :1], [weight]]
    yield "ModulatedDeformableConv2dTRT", inputs, given, F.conv2d(T(x * x[:, :1]), T(weight))

    value, points, offsets, logits = (
        normal(1, 8, 2, 3),
        uniform(1, 5, 1, 4),
        normal(1, 5, 2, 16),
        normal(1, 5, 2, 8),
    )
    expected, weights = torch.zeros(1, 5, 2, 3), T(logits).softmax(-1).reshape(5, 2, 2, 4)
    for query, head, level, point in np.ndindex(5, 2, 2, 4):
        image = T(value[0, 6 * level :, head][:6]).T.reshape(1, 3, *[(2, 3), (1, 2)][level])
        move = offsets.reshape(5, 2, 2, 4, 2)[query, head, level, point] / image.shape[:1:-1]
        at = T(np.float32(points.reshape(5, 2, 2)[query, point % 2] + move) * 2 - 1).reshape(1, 1, 1, 2)
        expected[0, query, head] += (
            F.grid_sample(image, at, align_corners=False).ravel() * weights[query, head, level, point]
        )
    yield (
        "MultiScaleDeformableAttnTRT",
        [value, [np.int32([[2, 3], [1, 2]])], points, offsets, logits],
        {},
        expected,
    )


_FAMILIES = (efficient_cases, ssd_cases, mask_rcnn_cases, faster_rcnn_cases, pyramid_cases, bert_cases)
CASES = [case for family in (*_FAMILIES, point_cases, layer_cases, bevformer_cases) for case in family()]
