"""mmcv's and TensorRT's nodes, against plain statements of them."""

import math

import numpy as np
import onnx.parser
import pytest

import opregistry
from support.boxes import assert_same, called, greedy, iou, lowered, scattered


@pytest.mark.parametrize("run", [called, lowered])
@pytest.mark.parametrize("method", [0, 1, 2])
def test_soft_nms(run, method):
    boxes, scores = scattered(40, extent=50)
    waiting, rows = dict(enumerate(scores)), []
    while waiting:
        best = max(waiting, key=waiting.get)
        rows.append((best, waiting.pop(best)))
        for index in waiting:
            ratio = iou(boxes[best], boxes[index], 1)
            waiting[index] *= [ratio < 0.3, 1 - ratio * (ratio >= 0.3), np.exp(-(ratio**2) / 0.4)][method]
        waiting = {index: score for index, score in waiting.items() if score >= 0.1}
    kept, lowered_scores = map(np.array, zip(*rows, strict=True))
    attributes = {"iou_threshold": 0.3, "sigma": 0.4, "min_score": 0.1, "method": method, "offset": 1}
    wanted = [np.column_stack([boxes[kept], lowered_scores]).astype(np.float32), kept]
    assert_same(run("mmcv::SoftNonMaxSuppression", boxes, scores, **attributes), wanted)


OCTAGON = 8 * (math.sqrt(2) - 1)


@pytest.mark.parametrize("run", [called, lowered])
@pytest.mark.parametrize(
    ("first", "second", "ratio"),
    [
        ((0, 0, 2, 2, 0), (0, 0, 2, 2, math.pi / 4), OCTAGON / (8 - OCTAGON)),
        ((50, 70, 4, 2, 0.3), (50, 70, 2, 4, 0.3 + math.pi / 2), 1),
        ((0, 0, 6, 6, 1), (0.5, 0, 1, 2, 2), 2 / 36),
        # A positive angle turns x towards y, so the second box lies along the first.
        ((0, 0, 10, 1, math.atan2(3, 4)), (4, 3, 10, 1, math.atan2(3, 4)), 1 / 3),
        ((0, 0, 10, 1, 0.5), (0, 2, 10, 1, 0.5), 0),
    ],
)
def test_rotated_overlap(run, first, second, ratio):
    inputs = np.float32([[first, second]]), np.float32([[[0.9, 0.8]]])
    for threshold, survivors in ((ratio - 1e-4, 1), (ratio and ratio + 1e-4, 2)):
        [kept] = run("mmcv::NMSRotated", *inputs, iou_threshold=threshold, score_threshold=0.0)
        assert len(kept) == survivors


def test_nms_match():
    boxes, scores = scattered(30, extent=40)
    kept = greedy(boxes, scores, 0.3)
    losers = [index for index in np.argsort(-scores) if index not in kept]
    owner = {loser: kept[np.argmax(iou(boxes[loser], boxes[kept]) >= 0.3)] for loser in losers}
    wanted = [[0, 0, k, loser] for k in kept for loser in losers if owner[loser] == k and scores[k] > 0.5]
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 11, "mmdeploy": 1]>
        match (float[1, N, 4] boxes, float[1, 1, N] scores) => (int64[K, 4] pairs)
        <float[1] overlap = {0.3}, float[1] least = {0.5}>
        { pairs = mmdeploy.NMSMatch(boxes, scores, overlap, least) }
    """)
    session = opregistry.InferenceSession(model.SerializeToString())
    [pairs] = session.run(None, {"boxes": boxes[None], "scores": scores[None, None]})
    assert pairs.tolist() == wanted != []


def batch(sets):
    """Two images of 25 boxes and 3 classes."""
    return scattered(50 * sets, extent=40)[0].reshape(2, 25, sets, 4), scattered(150)[1].reshape(2, 25, 3)


def by_class(boxes, scores, least, skipped, candidates=None):
    """(score, class, row) of one image, by score."""
    found = []
    for label in {0, 1, 2} - {skipped}:
        rows = np.argsort(-scores[:, label])[:candidates]
        rows = rows[scores[rows, label] > least]
        kept = rows[greedy(boxes[rows, label % boxes.shape[1]], scores[rows, label], 0.3)]
        found += [(scores[row, label], label, row) for row in kept]
    return sorted(found, reverse=True)


@pytest.mark.parametrize(("sets", "limit"), [(1, 5), (3, 60)])
def test_efficient_nms(sets, limit):
    boxes, scores = batch(sets)
    wanted = [np.zeros((2, 1), np.int32), np.zeros((2, limit, 4), np.float32)]
    wanted += [np.zeros((2, limit), np.float32), np.zeros((2, limit), np.int32)]
    for image in range(2):
        for place, (score, label, row) in enumerate(by_class(boxes[image], scores[image], 0.2, 1)[:limit]):
            wanted[0][image] += 1
            for output, value in zip(
                wanted[1:], (boxes[image, row, label % sets], score, label), strict=True
            ):
                output[image, place] = value
    attributes = {
        "score_threshold": 0.2,
        "iou_threshold": 0.3,
        "max_output_boxes": limit,
        "background_class": 1,
    }
    assert_same(called("EfficientNMS_TRT", boxes, scores, plugin_version="1", **attributes), wanted)

    centred = np.concatenate([(boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]], -1)
    logits = np.log(scores / (1 - scores))
    assert_same(
        called("EfficientNMS_TRT", centred, logits, box_coding=1, score_activation=1, **attributes), wanted
    )


def test_efficient_nms_decodes_and_includes_its_thresholds():
    anchors = np.float32([[[2, 2, 4, 4], [2, 1, 4, 2], [20, 20, 2, 2]]])
    deltas = np.float32([[[0, 0, 0, 0], [0, 0, 0, 0], [1, 0, 0, math.log(2)]]])
    scores = np.float32([[[0.9, 0], [0, 0.8], [0.25, 0]]])
    attributes = {"score_threshold": 0.25, "iou_threshold": 0.5, "max_output_boxes": 3, "box_coding": 1}
    count, boxes, _, _ = called("EfficientNMS_TRT", deltas, scores, anchors, class_agnostic=1, **attributes)
    assert count.tolist() == [[2]]
    np.testing.assert_allclose(boxes[0], [[0, 0, 4, 4], [21, 18, 23, 22], [0, 0, 0, 0]])


@pytest.mark.parametrize(("sets", "limit"), [(1, 4), (3, 40)])
def test_batched_nms(sets, limit):
    boxes, scores = batch(sets)
    wanted = [np.zeros((2, limit, 5), np.float32), *np.full((2, 2, limit), -1, np.int32)]
    for image in range(2):
        for place, (score, label, row) in enumerate(
            by_class(boxes[image], scores[image], 0.2, -1, 12)[:limit]
        ):
            values = [*boxes[image, row, label % sets], score], label, label % sets * 25 + row
            for output, value in zip(wanted, values, strict=True):
                output[image, place] = value
    attributes = {
        "num_classes": 3,
        "topk": 12,
        "keep_topk": limit,
        "iou_threshold": 0.3,
        "score_threshold": 0.2,
    }
    flags = {"background_label_id": -1, "is_normalized": 0, "clip_boxes": 0, "return_index": 1}
    assert_same(called("TRTBatchedNMS", boxes, scores, **attributes, **flags), wanted)


def test_batched_rotated_nms():
    boxes = np.float32([[0, 0, 9, 1, 0], [0, 0, 9, 1, 1.5], [0, 0, 9, 1, 0.02]]).reshape(1, 3, 1, 5)
    attributes = {"num_classes": 1, "topk": -1, "keep_topk": 3, "iou_threshold": 0.5, "score_threshold": 0.0}
    scores = np.float32([[[1], [2], [3]]])
    dets, labels = called(
        "TRTBatchedRotatedNMS", boxes, scores, background_label_id=-1, clip_boxes=0, **attributes
    )
    assert (dets[0, :, 5].tolist(), labels.tolist()) == ([3, 2, 0], [[0, 0, -1]])


def test_gather_topk():
    x, indices = np.arange(24, dtype=np.float32).reshape(2, 4, 3), np.int32([[3, 0], [1, 1]])
    assert_same(called("GatherTopk", x, indices), [np.take_along_axis(x, indices[..., None], 1)])
