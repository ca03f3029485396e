"""Calls of the detection operators at the sizes of real models, with few, many or no equal scores."""

import numpy as np

CALLS = {}
SCORES = ["distinct", "few ties", "many ties", "two values", "NaN"]


def _calls(name, *variants):
    def declare(function):
        for index, variant in enumerate(variants):
            CALLS[f"{name}-{index}"] = name.split()[0], function, variant
        return function

    return declare


def drawn(label, kind, seed=0):
    """The operator's name, inputs and attributes."""
    name, function, variant = CALLS[label]
    inputs, attributes = function(Numbers(kind, seed), **variant)
    return name, [None if each is None else np.ascontiguousarray(each) for each in inputs], attributes


class Numbers:
    def __init__(self, kind, seed):
        self.kind, self.rng = kind, np.random.default_rng(seed)

    def between(self, low, high, *shape):
        return np.float32(self.rng.uniform(low, high, shape))

    def scores(self, *shape):
        count = int(np.prod(shape))
        scores = (self.rng.permutation(count) + 0.5) / max(count, 1)
        if self.kind == "few ties":
            paired = np.floor(scores * count / 2) * 2 / count
            scores = np.where(self.rng.random(count) < 0.1, paired, scores)
        elif self.kind != "distinct":
            scores = np.ceil(scores * (levels := 2 if self.kind == "two values" else 200)) / levels
        if self.kind == "NaN":
            scores[self.rng.random(count) < 0.01] = np.nan
        return np.float32(scores.reshape(shape))

    def boxes(self, *shape, rotated=False, extent=600):
        near, size = self.between(0, extent, *shape, 2), self.between(4, 200, *shape, 2)
        parts = [near, size, self.between(-90, 90, *shape, 1)] if rotated else [near, near + size]
        return np.concatenate(parts, -1)

    def rois(self, count, images, **more):
        index = np.sort(self.rng.integers(0, images, (count, 1)), 0)
        return np.concatenate([np.float32(index), self.boxes(count, **more)], 1)


@_calls(
    "caffe2::GenerateProposals",
    {"size": (200, 304), "before": 1000, "after": 1000},
    {"size": (13, 19), "before": 1000, "after": 1000, "images": 3},
    {"size": (50, 76), "before": 6000, "after": 300, "images": 2},
    {"size": (30, 40), "before": 0, "after": 0},
    {"size": (100, 90), "before": 20000, "after": 50},
    {"size": (25, 38), "before": 1500, "after": 700, "rotated": True},
    {"size": (5, 6), "before": 1, "after": 0, "images": 300},
)
def _caffe2_proposals(n, size, before, after, images=1, rotated=False):
    anchors = np.float32([[-22, -10, 25, 13], [-14, -14, 17, 17], [-10, -22, 13, 25]])
    anchors = np.float32([[0, 0, 48, 24, angle] for angle in (0, 30, -60)]) if rotated else anchors
    deltas = n.between(-0.5, 0.5, images, anchors.size, *size)
    info = np.float32([[size[0] * 4, size[1] * 4, 1.25]] * images)
    limits = {"pre_nms_topN": before, "post_nms_topN": after, "min_size": 8.0, "spatial_scale": 0.25}
    return [n.scores(images, 3, *size), deltas, info, anchors], limits


@_calls("caffe2::CollectAndDistributeFpnRpnProposals", {"best": 1000}, {"best": 0})
@_calls("caffe2::CollectRpnProposals", {"best": 2000})
def _collection(n, best):
    counts = [1000, 2000, 0, 1700, 600]
    return [*(n.rois(count, 2) * 3 for count in counts), *map(n.scores, counts)], {"rpn_post_nms_topN": best}


@_calls("caffe2::DistributeFpnProposals", {})
def _distribution(n):
    return [n.boxes(3000) * 3], {}


@_calls("caffe2::BBoxTransform", {"rotated": False}, {"rotated": True})
def _transform(n, rotated):
    deltas, info = n.between(-3, 3, 1000, 81 * (4 + rotated)), np.float32([[800, 900, 1.5], [700, 640, 1]])
    return [n.rois(1000, 2, rotated=rotated), deltas, info], {"rotated": rotated, "weights": (10, 10, 5, 5)}


@_calls(
    "caffe2::BoxWithNMSLimit",
    {"splits": [1000], "classes": 81, "score_thresh": 0.95},
    {"splits": [700, 0, 900], "classes": 21, "score_thresh": 0.5},
    {"splits": [2500], "classes": 3, "detections_per_im": 0},
    {"splits": [300, 200], "classes": 4, "rotated": True},
    {"splits": [600], "classes": 4, "soft_nms_enabled": True, "soft_nms_min_score_thres": 0.2},
    {"splits": [200], "classes": 3, "soft_nms_enabled": True, "soft_nms_method": "gaussian", "rotated": True},
)
def _limit(n, splits, classes, **attributes):
    boxes = n.boxes(sum(splits), classes, rotated=attributes.get("rotated")).reshape(sum(splits), -1)
    return [n.scores(sum(splits), classes), boxes, np.float32(splits)], attributes


@_calls("caffe2::HeatmapMaxKeypoint", {})
def _keypoints(n):
    return [n.scores(20, 17, 56, 56), n.boxes(20)], {"should_output_softmax": True}


@_calls(
    "paddle::generate_proposals",
    {"size": (200, 304), "before": 2000},
    {"size": (13, 19), "before": 1000, "eta": 0.9},
    {"size": (40, 40), "before": 500, "nms_thresh": 0.0, "dtype": np.float64},
    {"size": (9, 9), "before": 50, "min_size": 1e4},
)
def _paddle_proposals(n, size, before, dtype=np.float32, **more):
    anchors = n.boxes(*size, 3)
    maps = [n.scores(2, 3, *size), n.between(-0.5, 0.5, 2, 12, *size), [[700, 800], [600, 500]]]
    limits = {"pre_nms_top_n": before, "post_nms_top_n": 1000, "nms_thresh": 0.7, "min_size": 4, "eta": 1}
    return [np.asarray(each, dtype) for each in (*maps, anchors, np.ones_like(anchors))], limits | more


@_calls("paddle::matrix_nms", {"post_threshold": 0.3}, {"use_gaussian": True, "keep_top_k": -1})
@_calls("paddle::multiclass_nms", {"classes": 2, "nms_top_k": -1, "keep_top_k": -1, "dtype": np.float64})
@_calls(
    "paddle::multiclass_nms3", {"classes": 80}, {"nms_eta": 0.95, "nms_threshold": 0.8}, {"nms_top_k": -1}
)
def _multiclass(n, classes=20, dtype=np.float32, **more):
    limits = {"score_threshold": 0.6, "nms_top_k": 400, "keep_top_k": 100, "normalized": False}
    return [dtype(n.boxes(2, 5000)), dtype(n.scores(2, classes, 5000))], limits | more


@_calls("paddle::multiclass_nms3 by roi", {"keep_top_k": 100}, {"keep_top_k": -1})
def _multiclass_by_roi(n, keep_top_k):
    limits = {"score_threshold": 0.3, "nms_top_k": -1, "keep_top_k": keep_top_k}
    return [n.boxes(900, 11), n.scores(900, 11), np.int32([500, 0, 400])], limits


@_calls("mmcv::SoftNonMaxSuppression", *({"method": method} for method in range(3)))
def _soft(n, method):
    return [n.boxes(1200), n.scores(1200)], {"iou_threshold": 0.3, "min_score": 0.1, "method": method}


@_calls("mmcv::NMSRotated", {})
def _rotated(n):
    return [n.boxes(2, 1500, rotated=True), n.scores(2, 3, 1500)], {
        "iou_threshold": 0.3,
        "score_threshold": 0.1,
    }


@_calls(
    "mxnet::_contrib_box_nms",
    {"images": 2, "topk": 400},
    {"images": 1, "out_format": "center", "background_id": 0},
    {"images": 33, "topk": 1100, "in_format": "center", "dtype": np.float16},
)
def _box_nms(n, images, dtype=np.float32, **more):
    columns = [np.floor(n.between(0, 5, images, 6000, 1)), n.scores(images, 6000, 1), n.boxes(images, 6000)]
    return [dtype(np.concatenate(columns, -1))], {"id_index": 0, "valid_thresh": 0.1, **more}


@_calls(
    "mxnet::_contrib_MultiBoxDetection", {"nms_topk": 400}, {"force_suppress": True}, {"nms_threshold": 0}
)
def _multibox(n, **more):
    inputs = [n.scores(2, 5, 6000), n.between(-1, 1, 2, 24000), n.boxes(1, 6000) / 700]
    return inputs, {"threshold": 0.7, **more}


@_calls("mxnet::_contrib_MultiProposal", {}, {"rpn_pre_nms_top_n": 700, "iou_loss": True})
def _mxnet_proposals(n, **more):
    info = np.float32([[600, 800, 1.5], [500, 700, 1]])
    return [n.scores(2, 24, 38, 50), n.between(-0.5, 0.5, 2, 48, 38, 50), info], {
        "output_score": True,
        **more,
    }
