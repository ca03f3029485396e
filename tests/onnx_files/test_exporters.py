"""Removed operators, and nodes that mean what their exporter's framework meant."""

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F

import opregistry
from support.onnx_files import (
    assert_same,
    check_every_route,
    loaded,
    normal,
    one_node,
    parse,
    stock,
    with_free_sizes,
)

X = normal(2, 3, 5, 6)
SQUARE = normal(2, 3, 3, 3)
C = normal(3)

# Stock onnxruntime has these at opset 8, so it is the reference.
REMOVED = [
    ("ImageScaler", [X], {"scale": 0.5, "bias": [1.0, -2.0, 3.0]}),
    ("Affine", [X], {"alpha": 2.0, "beta": -1.0}),
    ("Crop", [X], {"border": [1, 2, 0, 1]}),
    ("Crop", [X], {"border": [1, 2, 0, 0], "scale": [2, 4]}),
    ("ScaledTanh", [X], {"alpha": 1.7, "beta": 0.6}),
    ("ParametricSoftplus", [X], {"alpha": 0.4, "beta": 2.5}),
    ("DynamicSlice", [X, [np.array([1])], [np.array([-1])], [np.array([3])]], {}),
    ("Scale", [X], {"scale": 3.0}),
    ("ThresholdedRelu", [X], {"alpha": 0.3}),
    ("MeanVarianceNormalization", [X], {}),
    ("MeanVarianceNormalization", [X], {"across_channels": 1, "normalize_variance": 0}),
]


@pytest.mark.parametrize(("op_type", "inputs", "attributes"), REMOVED)
def test_experimental_operators(op_type, inputs, attributes, tmp_path):
    model, feeds = one_node(op_type, 8, inputs, **attributes)
    check_every_route(with_free_sizes(model), feeds, stock(model, feeds), tmp_path)


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes", "expected"),
    [
        (
            "ConstantFill",
            [np.array([2, 3])],
            {"input_as_shape": 1, "value": 4.0, "dtype": 7},
            np.full((2, 3), 4),
        ),
        ("ConstantFill", [C], {"extra_shape": [2], "value": 1.5}, np.full((3, 2), 1.5, np.float32)),
        ("GivenTensorFill", [C], {"values": [1.0, 2.0, 4.0]}, np.float32([1, 2, 4])),
        (
            "FC",
            [X, [normal(4, 5, 6)], [normal(4)]],
            {"axis": 2},
            X.reshape(2, 3, 30) @ normal(4, 5, 6).reshape(4, 30).T + normal(4),
        ),
    ],
)
def test_fills_and_fc(op_type, inputs, attributes, expected, tmp_path):
    check_every_route(*one_node(op_type, 9, inputs, **attributes), expected, tmp_path)


@pytest.mark.parametrize("pad", [0, 1])
def test_legacy_padding_makes_a_pooling_round_up(pad):
    model = parse(
        f"""g (float[1, 1, H, W] x) => (float[1, 1, ?, ?] y) {{
            padded = com.microsoft.LegacyPadding
                <pads = [{pad}, {pad}], value = -99.0, kernel_shape = [3, 2], strides = [2, 3]> (x)
            y = MaxPool
                <auto_pad = "VALID", dilations = [1, 1], kernel_shape = [3, 2], strides = [2, 3]> (padded)
        }}""",
        1,
    )
    session = opregistry.InferenceSession(model.SerializeToString())
    for x in (normal(1, 1, 6, 7), normal(1, 1, 7, 8), normal(1, 1, 4, 4)):
        expected = F.max_pool2d(torch.tensor(x), (3, 2), (2, 3), pad, ceil_mode=True)
        assert_same(session.run(None, {"x": x}), expected)


def from_mxnet(op_type, inputs, **attributes):
    model, feeds = one_node(op_type, 8, inputs, **attributes)
    model.graph.name = "mxnet_converted_model"
    return model, feeds


W = normal(4, 27)
MXNET = {
    "spatial=0": (
        "BatchNormalization",
        [X, [C], [C], [C * 0], [C * 0 + 1]],
        {"spatial": 0, "epsilon": 0.0},
        (X + 1) * C[:, None, None],
    ),
    "along the channels": ("PRelu", [SQUARE, [C]], {}, F.prelu(torch.tensor(SQUARE), torch.tensor(C))),
    "flattened": ("Gemm", [SQUARE, [W], [normal(4)]], {"transB": 1}, SQUARE.reshape(2, 27) @ W.T + normal(4)),
    "no bias": ("Gemm", [W, [W], [np.array([0])]], {"transB": 1}, W @ W.T),
    "scalar": ("Sub", [X, [np.array([127.5])]], {}, X - 127.5),
    "corners": ("Crop", [X], {"border": [1, 2, 5, 4], "scale": [1, 1]}, X[:, :, 2:4, 1:5]),
    "padding counts": (
        "AveragePool",
        [X],
        {"kernel_shape": [3, 3], "pads": [1] * 4},
        F.avg_pool2d(torch.tensor(X), 3, 1, 1),
    ),
}


@pytest.mark.parametrize("reported", MXNET)
def test_mxnets_first_exporter(reported, tmp_path):
    op_type, inputs, attributes, expected = MXNET[reported]
    assert reported in check_every_route(*from_mxnet(op_type, inputs, **attributes), expected, tmp_path)[0]


def test_a_slope_of_any_other_exporter_keeps_its_standard_meaning(tmp_path):
    model, feeds = one_node("PRelu", 8, [SQUARE, [C]])
    assert check_every_route(model, feeds, np.where(SQUARE < 0, SQUARE * C, SQUARE), tmp_path) == []
    model, feeds = from_mxnet("PRelu", [W[:, :3], [C]])
    assert check_every_route(model, feeds, stock(model, feeds), tmp_path) == []


def test_pytorchs_integer_scalars(tmp_path):
    model = parse(
        "g (float[3] x) => (float[3] y) { one = Constant <value = int64 {1}> () y = Sub (one, x) }", 9
    )
    assert "scalar" in check_every_route(model, {"x": C}, 1 - C, tmp_path)[0]


def test_caffe2_names_in_the_default_domain(tmp_path):
    model = parse(
        """g (float[2, 3, 3, 3] x) => (float[2, 3, 3, 3] y) {
            scaled = AffineChannel <misspelt = 1> (x, c, c)
            sloped = PRelu (scaled, c)
            positive = Relu <order = "NCHW", use_cudnn = 1> (sloped)
            y = Swish (positive)
        }""",
        9,
        {"c": C},
        producer="onnx-caffe2",
    )
    expected = F.silu(F.prelu(torch.tensor((SQUARE + 1) * C[:, None, None]), torch.tensor(C)).relu())
    check_every_route(model, {"x": SQUARE}, expected, tmp_path)
    # From any other exporter, an attribute that Caffe2 lacks shows that the name means something else.
    model.producer_name = "home-made"
    with pytest.raises(opregistry.UnsupportedError, match="misspelt"):
        opregistry.InferenceSession(model.SerializeToString())


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes", "expected"),
    [
        ("ArgMax", [X], {}, X.argmax(-1)[..., None]),
        ("Concat", [X, X], {"axis": 1, "order": "NHWC"}, np.concatenate([X, X], 3)),
        ("Mul", [SQUARE, [C]], {"axis_str": "C"}, SQUARE * C[:, None, None]),
        ("MaxPool", [X], {"kernel_shape": [3, 5], "order": "NHWC"}, X.max((1, 2), keepdims=True)),
    ],
)
def test_what_caffe2s_exporter_left_untranslated(op_type, inputs, attributes, expected, tmp_path):
    model, feeds = one_node(op_type, 9, inputs, **attributes)
    model.producer_name = "onnx-caffe2"
    check_every_route(model, feeds, expected, tmp_path)


def test_paddle_slots_are_alphabetical(tmp_path):
    target = np.abs(W)
    model, feeds = one_node("kldiv_loss", 13, [target, W], domain="Paddle", reduction="none", op_role=0)
    expected = target * (np.log(target) - W)
    check_every_route(model, feeds, expected, tmp_path)
    assert_same(stock(model, feeds, library=True), expected)


def test_paddle_slots_that_cannot_be_told_apart_are_refused():
    model, _ = one_node("slice", 13, [X, np.array([1])], domain="Paddle", axes=[0], starts=[0], ends=[1])
    with pytest.raises(opregistry.UnsupportedError, match="2 inputs do not tell which of"):
        opregistry.InferenceSession(model.SerializeToString())


def test_weights_that_are_stored_as_constants_train(tmp_path):
    model = parse(
        """g (float[2, 2] x) => (float[2, 2] y) {
            w = Constant <value = float[2, 2] {1, 2, 3, 4}> ()
            half = Constant <value = float {0.5}> ()
            product = MatMul (x, w)
            y = Mul (product, half)
        }""",
        13,
    )
    assert [list(each.shape) for each in loaded(model, tmp_path).to_torch().parameters()] == [[2, 2]]


def mxnet_graph(text, opset, weights):
    return parse(f"mxnet_converted_model {text}", opset, weights)


@pytest.mark.parametrize("opset", [8, 13])
def test_the_dropped_fix_gamma_is_named(opset, tmp_path):
    def notes(gamma):
        text = "(float[2, 3] x) => (float[2, 3] y) { y = BatchNormalization (x, gamma, c, c, c) }"
        model = mxnet_graph(text, opset, {"gamma": gamma, "c": C * C})
        assert opregistry.InferenceSession(model.SerializeToString()).notes == loaded(model, tmp_path).notes
        return loaded(model, tmp_path).notes

    [note] = notes(C)
    assert "fix_gamma" in note and "checkpoint" in note and "'y'" in note
    assert not notes(np.ones(3, np.float32))


def test_mxnet_19_forgets_that_flatten_is_the_default(tmp_path):
    weight = normal(2, 27)
    text = """(double[2, 3, 3, 3] x) => (double[2, 2] f) {
        flat = Flatten <axis = -1> (x)
        f_gemm = Gemm <transB = 1> (flat, w)
        f = Reshape (f_gemm, shape)
    }"""
    model = mxnet_graph(text, 13, {"w": weight, "shape": [2, 3, 3, 2]})
    expected = np.float64(SQUARE.reshape(2, 27) @ weight.T)
    repairs = " ".join(check_every_route(model, {"x": np.float64(SQUARE)}, expected, tmp_path))
    assert "flattened first" in repairs and "cast to float32" in repairs


def test_mxnets_softmax_spans_one_axis(tmp_path):
    def model(axis, last="Identity"):
        nodes = (
            f"s = Softmax <axis = {axis}> (x) y = {last} (s)" if last else f"y = Softmax <axis = {axis}> (x)"
        )
        return mxnet_graph(f"(float[2, 3, 3, 3] x) => (float[2, 3, 3, 3] y) {{ {nodes} }}", 8, {})

    check_every_route(model(1), {"x": SQUARE}, torch.tensor(SQUARE).softmax(1), tmp_path)
    check_every_route(model(2, ""), {"x": SQUARE}, torch.tensor(SQUARE).softmax(2), tmp_path)
    with pytest.raises(opregistry.UnsupportedError, match=r"SoftmaxOutput.*checkpoint"):
        opregistry.InferenceSession(model(1, "").SerializeToString())


def test_pytorchs_quantised_export(tmp_path):
    model = parse(
        """g (float[2, 2] x) => (float[2, 2] y) {
            q = org.pytorch._caffe2.Int8Quantize <Y_scale = 0.5, Y_zero_point = 10> (x)
            w = org.pytorch._caffe2.Int8GivenTensorFill <shape=[2, 2], Y_scale=0.25, Y_zero_point=128> ()
            sum = org.pytorch._caffe2.Int8Add <Y_scale = 0.25, Y_zero_point = 100> (q, w)
            y = org.pytorch._caffe2.Int8Dequantize (sum)
        }""",
        9,
    )
    model.graph.node[1].attribute.append(onnx.helper.make_attribute("values", bytes([255, 128, 129, 100])))
    x = np.float32([[1, -2], [0.5, 3]])
    check_every_route(model, {"x": x}, x + np.float32([[127, 0], [1, -28]]) / 4, tmp_path)


def test_the_old_shape_of_caffe2s_reshape(tmp_path):
    text = (
        "g (float[3, 1] x) => (float[3, 1] y) { z = Reshape (x, flat) old = Shape (z) y = Reshape (z, old) }"
    )
    model = parse(text, 9, {"flat": [-1]}, producer="onnx-caffe2")
    check_every_route(model, {"x": C[:, None]}, C[:, None], tmp_path)


def test_a_resize_that_lost_its_channels_last_order_is_refused():
    text = """g (float[1, 4, 4, 2] x) => (float[1, 8, 8, 2] y) {
        pooled = MaxPool <kernel_shape = [1, 1], order = "NHWC"> (x)
        y = Upsample (pooled, scales)
    }"""
    model = parse(text, 9, {"scales": np.float32([1, 1, 2, 2])}, producer="onnx-caffe2")
    with pytest.raises(opregistry.UnsupportedError, match="NHWC ResizeNearest"):
        opregistry.InferenceSession(model.SerializeToString())


def test_the_split_info_of_caffe2s_concat(tmp_path):
    text = """g (float[2, 3] x) => (int32[2] sizes) {
        joined = Concat <axis = 0> (x, x)
        sizes = Constant <value = int32[2] {9, 9}> ()
    }"""
    check_every_route(parse(text, 9, producer="onnx-caffe2"), {"x": normal(2, 3)}, np.int32([2, 2]), tmp_path)
