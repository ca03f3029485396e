"""Exporters' nodes in plain onnxruntime, with only the custom-op library."""

import numpy as np
import onnxruntime
import pytest

import opregistry
from support.onnx_files import assert_same, normal, one_node, stock

CAFFE2 = "org.pytorch._caffe2"
X = normal(3, 2, 5, 4)
M = normal(5, 2)
BOXES = np.float32([[0, 0, 2, 3], [0, 1, 2, 3], [2, 1, 3, 4]])
FILTER = normal(4, 2, 3, 3)
KNOTS = np.float32([[-1.1, 0.1], [0, 0.5], [1.5, 0.9], [-0.8, 0.2], [1.1, 0.7]])
PIECES = {"bounds": [-1.0, 0.0, 1.0], "slopes": [2.0, -1.0], "intercepts": [0.5, 0.25]}

# Each has a lowering, which is tested against its own framework and is the reference here.
NODES = [
    (CAFFE2, "AliasWithName", [np.arange(3)], 1, {"name": "ids", "is_backward": 0}),
    (CAFFE2, "CopyCPUToGPU", [X[:0]], 1, {}),
    (CAFFE2, "CopyGPUToCPU", [X], 1, {}),
    (CAFFE2, "BatchPermutation", [X, np.int32([2, 0, 1])], 1, {}),
    (CAFFE2, "ResizeNearest", [X], 1, {"height_scale": 1.5, "width_scale": 0.6}),
    (CAFFE2, "ResizeNearest", [X], 1, {"order": "NHWC", "height_scale": 3.0, "width_scale": 2.0}),
    (CAFFE2, "ResizeNearest3D", [X[None]], 1, {"temporal_scale": 2.0, "width_scale": 1.5}),
    (CAFFE2, "Gelu", [X], 1, {}),
    (CAFFE2, "Gelu", [X], 1, {"fast_gelu": 1}),
    (CAFFE2, "Logit", [X], 1, {"eps": 0.01}),
    (CAFFE2, "LayerNorm", [X], 3, {"epsilon": 0.1}),
    (CAFFE2, "LayerNorm", [X, normal(5, 4), normal(5, 4)], 1, {"axis": -2, "elementwise_affine": 1}),
    (CAFFE2, "BatchBoxCox", [M, np.float32([0, 0.5]), np.float32([1, 2])], 1, {"min_block_size": 256}),
    (
        CAFFE2,
        "Percentile",
        [np.linspace(-2, 2, 18, dtype="f").reshape(9, 2).round(1), KNOTS, np.int32([3, 2])],
        1,
        {},
    ),
    (CAFFE2, "Bucketize", [X.round()], 1, {"boundaries": [-1.0, 0.0, 0.5]}),
    (CAFFE2, "PiecewiseLinearTransform", [M], 1, {name: each * 2 for name, each in PIECES.items()}),
    (CAFFE2, "PiecewiseLinearTransform", [M], 1, PIECES | {"binary": 1}),
    ("mmcv", "cummax", [X.round()], 2, {"dim": 2}),
    ("mmcv", "cummin", [np.float32([2, 1, 1, np.nan, 0])], 2, {"dim": -1}),
    *(
        (
            domain,
            "grid_sampler",
            [X, normal(3, 20, 15, 2)],
            1,
            {"interpolation_mode": mode, "padding_mode": padding, "align_corners": aligned},
        )
        for domain, aligned in (("mmcv", 0), ("mmdeploy", 1))
        for mode in range(3)
        for padding in range(3)
    ),
    (CAFFE2, "DistributeFpnProposals", [np.float32([[0, 0, 0, 500, 500], [0, 0, 0, 50, 50]])], 5, {}),
    ("Paddle", "prior_box", [normal(1, 3, 16, 16), X], 2, {"min_sizes": [4.0], "variances": [0.1] * 4}),
    ("Paddle", "p_norm", [X], 1, {"porder": 3.0, "axis": 1}),
    ("Paddle", "roi_align", [BOXES, X[:1]], 1, {"pooled_height": 2}),
    ("Paddle", "roi_align", [BOXES, np.int32([1, 0, 2]), X], 1, {"aligned": 1}),
    ("Paddle", "roi_pool", [BOXES, np.int32([1, 0, 2]), X], 2, {"pooled_width": 2}),
    ("Paddle", "psroi_pool", [BOXES, X[:1]], 1, {"output_channels": 2}),
    ("Paddle", "deformable_conv", [FILTER, X, normal(3, 9, 3, 2), normal(3, 18, 3, 2)], 1, {}),
    ("Paddle", "deformable_conv_v1", [FILTER, X, normal(3, 18, 3, 2)], 1, {}),
    ("Paddle", "nms", [BOXES], 1, {"iou_threshold": 0.25}),
    (
        "Paddle",
        "multiclass_nms3",
        [BOXES[None], normal(1, 2, 3)],
        3,
        {"score_threshold": -9.0, "nms_top_k": 3, "keep_top_k": 3},
    ),
    ("Paddle", "box_coder", [np.float32([[0, 0, 2, 3]]), np.float32([[1, 1, 4, 3]])], 1, {}),
]


@pytest.mark.parametrize(("domain", "op_type", "inputs", "outputs", "attributes"), NODES)
def test_the_library_agrees_with_the_session(domain, op_type, inputs, outputs, attributes):
    model, feeds = one_node(op_type, 11, inputs, outputs, domain, **attributes)
    expected = opregistry.InferenceSession(model.SerializeToString()).run(None, feeds)
    assert_same(stock(model, feeds, library=True), expected, 2e-5)


def test_index_hash_gives_caffe2s_numbers():
    for ids, expected in ((np.int32([0, 5, -7]), [853, 898, 979]), (np.int64([0, 5, -7]), [493, 138, 407])):
        model, feeds = one_node("IndexHash", 11, [ids], domain=CAFFE2, seed=3, modulo=1000)
        assert_same(stock(model, feeds, library=True), np.array(expected, ids.dtype))


@pytest.mark.parametrize(
    ("op_type", "inputs", "outputs", "attributes", "message"),
    [
        ("BatchPermutation", [X, np.int32([2, 3, 1])], 1, {}, "index 3 is outside the 3 rows"),
        ("ResizeNearest", [X], 1, {"width_scale": -1.0}, "out of range"),
        ("LayerNorm", [X, M, M], 1, {"elementwise_affine": 1}, "needs gamma and beta"),
        ("PiecewiseLinearTransform", [M], 1, PIECES, "do not describe 2 functions"),
        ("DistributeFpnProposals", [normal(2, 5)], 5, {"roi_max_level": 4}, "DistributeFpnProposals"),
    ],
)
def test_bad_nodes_fail_by_name(op_type, inputs, outputs, attributes, message):
    with pytest.raises(Exception, match=message):
        stock(*one_node(op_type, 11, inputs, outputs, CAFFE2, **attributes), library=True)


def test_these_kernels_leave_direct_calls_to_the_lowering():
    gelu = opregistry.lookup("caffe2::Gelu")
    assert gelu.support == "lowering" and gelu(X.astype(np.float16)).dtype == np.float16


def test_the_library_may_be_registered_twice():
    model, feeds = one_node("CopyGPUToCPU", 11, [X], domain=CAFFE2)
    options = onnxruntime.SessionOptions()
    for _ in range(2):
        options.register_custom_ops_library(opregistry.ort_library_path())
    assert_same(onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds), X)
