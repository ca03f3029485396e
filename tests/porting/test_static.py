"""A static file, cut to its counts, gives what the model gives, on other inputs than its example."""

from functools import partial

import numpy as np
import onnx
import pytest

import opregistry
from opregistry.api.port_check import unpadded
from opregistry.graph import DType, checks
from opregistry.graph.control_flow import branch, loop
from opregistry.recipes import ranking
from support.tiny_models import random, run_checked

DYNAMIC = {"NonZero", "Unique", "Compress", "Loop", "If"}


def check_static(model, samples, folder, opset=None):
    port = model.save(folder / "static.onnx", samples[0], static=True, opset=opset)
    proto = onnx.load(port.files[0])
    stored = {each.name: onnx.numpy_helper.to_array(each) for each in proto.graph.initializer}
    assert DYNAMIC.isdisjoint(node.op_type for node in proto.graph.node)
    assert all(stored[node.input[1]] < 3840 for node in proto.graph.node if node.op_type == "TopK")
    for feeds in samples:
        outputs = run_checked(proto, feeds)
        assert [list(x.shape) for x in outputs] == [list(each.shape) for each in port.outputs]
        named = {each.name: x for each, x in zip(port.outputs, outputs, strict=True)}
        for got, counts, expected in zip(outputs, port.counts, model.run(feeds, native=False), strict=False):
            real = unpadded(got, counts, named)
            np.testing.assert_allclose(real, expected, 1e-5, 1e-5, strict=True)
            assert np.count_nonzero(got) == np.count_nonzero(real)
    assert port.check().passed
    return port


def rows(g, x, column=0):
    return g.Compress(x, ranking.column(g, x, column) > 0, axis=0)


def count(g, x):
    return g.size(rows(g, x), 0)


def doubling(g, x):
    def step(_, total):
        return [g.sum(total) < 20, total * 2, g.sum(total)]

    return loop(g, step, [g.Abs(x)], count=count(g, x), condition=g.const(True))


CASES = {
    "coordinates": lambda g, x: g.NonZero(rows(g, x) > 0.5),
    "inner padding moves": lambda g, x: g.reshape(g.transpose(rows(g, x), [1, 0]), [-1]),
    "and moves back": lambda g, x: g.reshape(rows(g, x), [2, count(g, x), 2]),
    "joined": lambda g, x: g.concat([rows(g, x), x, rows(g, x, 1), rows(g, x, 2)], 0),
    "sliced": lambda g, x: g.concat([g.slice(rows(g, x), 0, -2), g.slice(x, 0, count(g, x), step=2)], 0),
    "backwards": lambda g, x: g.slice(rows(g, x), 0, -1, -100, -1),
    "split": lambda g, x: g.split(x, [count(g, x), 7 - count(g, x)], 0)[1],
    "padded": lambda g, x: g.Pad(g.concat([x, rows(g, x)], 0), [1, 2, 2, 0], 3.0),
    "tiled": lambda g, x: g.Tile(rows(g, x), [2, 1]),
    "from the end": lambda g, x: g.Gather(g.concat([x, rows(g, x)], 0), [-1, -2]),
    "sums": lambda g, x: g.sum(g.Exp(rows(g, x)), [0]) + g.mean(g.concat([x, rows(g, x)], 0)),
    "extremes": lambda g, x: g.ArgMin(g.Exp(g.concat([x + 1, rows(g, x)], 0))),
    "running counts": lambda g, x: g.CumSum(g.cast(rows(g, x) * 9, DType.INT64), 0, exclusive=1, reverse=1),
    "softmax": lambda g, x: g.Softmax(rows(g, x), axis=0),
    "products": lambda g, x: g.transpose(g.Exp(rows(g, x)), [1, 0]) @ g.Exp(rows(g, x)) @ random(4, 3),
    "ranked": lambda g, x: ranking.top(g, -g.sum(g.Abs(rows(g, x)), [1]), 3)[1],
    "unique": lambda g, x: g.Unique(g.cast(g.Exp(rows(g, x)), DType.INT64)),
    "divided": lambda g, x: 12 // g.cast(g.Ceil(ranking.column(g, rows(g, x), 0)), DType.INT64),
    "one row broadcasts": lambda g, x: rows(g, x) + g.slice(g.concat([rows(g, x, 1), x], 0), 0, 0, 1),
    "scattered": lambda g, x: g.ScatterND(
        x, ranking.where_true(g, x > 0), -g.Compress(x, g.reshape(x > 0, [-1]))
    ),
    "branches": lambda g, x: branch(g, g.sum(x) > 0, lambda: [rows(g, x)], lambda: [g.slice(x, 0, 2)])[0],
    "a branch that would fail": lambda g, x: branch(
        g, count(g, x) < 7, lambda: [g.Gather(x, count(g, x))], lambda: [g.Gather(x, 0)]
    )[0],
    "loop": lambda g, x: doubling(g, x)[0],
    "checked": lambda g, x: checks.require(g, x, x < 100, "too large"),
}


@pytest.mark.parametrize("build", CASES.values(), ids=CASES)
def test_padding_reaches_no_result(model_of, tmp_path, build):
    x = random(7, 4)
    check_static(model_of(build), [{"x": each} for each in (x, -x, np.abs(x), -np.abs(x))], tmp_path)


def test_a_long_ranking_is_split(model_of, tmp_path):
    x = random(2, 5000).round(1)
    x[0, ::3] = -np.inf
    check_static(model_of(lambda g, x: ranking.top(g, x, 4500)[1]), [{"x": x}], tmp_path)


def scenes(classes=3, count=30):
    """Two images each: crowded, then with boxes that are thin or inside out, then with nothing."""
    numbers = np.random.default_rng(0)
    corner = numbers.random((2, count, 2), np.float32) * 9
    boxes = np.concatenate([corner, corner + 1 + numbers.random((2, count, 2), np.float32) * 9], 2)
    odd = np.concatenate([corner / 6, corner / 6 + random(2, count, 2) * 0.3], 2)
    scores = numbers.random((2, classes, count), np.float32)
    return [{"boxes": b, "scores": s} for b, s in ((boxes, scores), (odd, scores), (boxes, scores * 0))]


LIMITS = {"score_threshold": 0.3, "nms_top_k": 20, "keep_top_k": 8}


@pytest.mark.parametrize(
    ("name", "attributes", "opset"),
    [
        ("multiclass_nms3", {"normalized": False}, None),
        ("multiclass_nms3", {"nms_threshold": 0.7, "nms_eta": 0.9}, 11),
        ("multiclass_nms3", {"keep_top_k": 300}, None),
        ("multiclass_nms3", {"keep_top_k": -1, "normalized": False}, None),
        ("matrix_nms", {"post_threshold": 0.2}, None),
    ],
)
def test_paddle_detections(model_of, tmp_path, name, attributes, opset):
    def build(g, boxes, scores):
        return g.apply(f"paddle::{name}", boxes, scores, **LIMITS | attributes)[0]

    port = check_static(model_of(build, inputs=("boxes", "scores")), scenes(), tmp_path, opset)
    assert [list(each.shape) for each in port.outputs] == [
        [120 if "keep_top_k" in attributes else 16, 6],
        [1],
    ]


def test_the_marker_for_nothing_becomes_a_count_of_zero(model_of, tmp_path):
    model = model_of(
        lambda g, *xs: g.apply("paddle::multiclass_nms", *xs, **LIMITS), inputs=("boxes", "scores")
    )
    empty = scenes()[2]
    assert model.run(empty)[0].tolist() == [[-1]]
    found, total = run_checked(model.to_onnx(empty, static=True), empty)
    assert (found.shape, found.any(), total.tolist()) == ((16, 6), False, [0])
    assert model.save(tmp_path / "static.onnx", empty, static=True).check().passed


def test_mxnet_detections_keep_their_own_padding(model_of, tmp_path):
    def table(boxes, scores):
        return {
            "x": np.concatenate([scores.argmax(1)[..., None], scores.max(1)[..., None], boxes], 2, dtype="f")
        }

    model = model_of(
        lambda g, x: g.apply("mxnet::_contrib_box_nms", x, id_index=0, topk=20, overlap_thresh=0.2)
    )
    assert len(check_static(model, [table(**each) for each in scenes()], tmp_path).outputs) == 1


def test_a_mask_head_runs_on_the_detections_alone(model_of, tmp_path):
    def build(g, boxes, scores):
        by_row = g.transpose(g.Gather(scores, 0), [1, 0])
        limits = {"detections_per_im": 5, "cls_agnostic_bbox_reg": True, "score_thresh": 0.3}
        found = g.apply("caffe2::BoxWithNMSLimit", by_row, g.Gather(boxes, 0), **limits)[1]
        levels = g.apply("caffe2::DistributeFpnProposals", found, roi_canonical_scale=6)
        pooled = [
            g.apply("caffe2::RoIAlign", g.const(random(1, 2, 20, 20)), x, pooled_h=3) for x in levels[:-1]
        ]
        return g.Conv(g.Gather(g.concat(pooled, 0), levels[-1]), random(4, 2, 1, 1))

    port = check_static(model_of(build, inputs=("boxes", "scores")), scenes(), tmp_path)
    assert [list(each.shape) for each in port.outputs] == [[5, 4, 3, 1], [1]]


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (
            lambda g, x: ranking.positions(g, g.cast(g.sum(x), DType.INT64)),
            "Range of the node 'layer'.*no upper",
        ),
        (lambda g, x: g.Trilu(rows(g, x)), "Trilu of the node 'layer': it has no form"),
        (lambda g, x: g.MaxPool(g.unsqueeze(rows(g, x), [0, 1]), kernel_shape=[2, 2]), "along axis 2"),
    ],
)
def test_what_cannot_be_static_is_refused(model_of, build, reason):
    with pytest.raises(opregistry.UnsupportedError, match=reason):
        model_of(build).to_onnx({"x": random(7, 4)}, static=True)


def test_every_size_must_be_known(model_of):
    with pytest.raises(opregistry.Error, match="every size of the input 'x'"):
        model_of(lambda g, x: x + 1).to_onnx(shapes={"x": ["N", 4]}, static=True)


def proposals(g, x):
    """Objectness and deltas of two anchors, and the boxes of those anchors."""
    cells = np.indices((6, 6))[::-1].transpose(1, 2, 0)[:, :, None] * 8
    sides = np.array([[5], [14]])
    anchors = np.concatenate([cells - sides, cells + sides], -1).astype("f")
    return g.Sigmoid(g.Conv(x, random(2, 3, 1, 1))), g.Conv(x, random(8, 3, 1, 1) * 0.2), g.const(anchors)


def paddle_two_stages(g, x, pixel_offset):
    scores, deltas, anchors = proposals(g, x)
    limits = {"pre_nms_top_n": 40, "post_nms_top_n": 9, "nms_thresh": 0.5, "min_size": 0.0, "eta": 1.0}
    inputs = deltas, g.const([[48.0, 48.0]] * 2), anchors, g.full_like(anchors, 1)
    first, second = (
        g.apply("paddle::generate_proposals", each, *inputs, pixel_offset=pixel_offset, **limits)
        for each in (scores, 0.9 - scores)
    )
    rois, counts = g.apply(
        "paddle::collect_fpn_proposals", *map(list, zip(first, second, strict=True)), post_nms_topn=12
    )
    pyramid = {"min_level": 2, "max_level": 3, "refer_level": 3, "refer_scale": 16}
    levels, lengths, restore = g.apply("paddle::distribute_fpn_proposals", rois, counts, **pyramid)
    pooled = [
        g.apply("paddle::roi_align", x, *each, spatial_scale=1 / 8)
        for each in zip(levels, lengths, strict=True)
    ]
    classes = g.Softmax(g.flatten(g.Gather(g.concat(pooled, 0), g.squeeze(restore, [1]))) * 5)
    boxes = g.Tile(g.unsqueeze(rois, [1]), [1, 3, 1])
    return g.apply("paddle::multiclass_nms3", boxes, classes, counts, normalized=False, **LIMITS)[0]


def mxnet_two_stages(g, x):
    scores, deltas, _ = proposals(g, x)
    rule = {
        "scales": (1.0, 3.0),
        "ratios": (1.0,),
        "feature_stride": 8,
        "rpn_post_nms_top_n": 9,
        "rpn_min_size": 2,
    }
    both = g.concat([1 - scores, scores], 1)
    info = g.const([[48.0, 48, 1]] * 2)
    rois, _ = g.apply("mxnet::_contrib_MultiProposal", both, deltas, info, output_score=True, **rule)
    return g.apply("mxnet::ROIPooling", x, rois, pooled_size=(2, 2), spatial_scale=1 / 8)


@pytest.mark.parametrize(
    "build", [partial(paddle_two_stages, pixel_offset=each) for each in (False, True)] + [mxnet_two_stages]
)
def test_two_stages_on_two_images(model_of, tmp_path, build):
    x = random(2, 3, 6, 6)
    assert len(check_static(model_of(build), [{"x": x}, {"x": -2 * x}], tmp_path).outputs) <= 2
