"""Wrong stamps, orders, names and element types."""

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F

import opregistry
from support.onnx_files import assert_same, check_every_route, loaded, normal, one_node, parse, stock

X, C = normal(2, 3, 3, 3), normal(3)
T, BIG = torch.tensor(X), np.arange(8).reshape(1, 4, 1, 2) + 2**60
MASK, NEWEST = X > 0, onnx.defs.onnx_opset_version()


def stored(contents, dtype=None):
    return [np.array(contents, dtype)]


@pytest.mark.parametrize(
    ("op_type", "opset", "inputs", "attributes", "expected"),
    [
        ("Unsqueeze", 13, [X], {"axes": [0]}, X[None]),
        ("ReduceMax", 18, [X], {"axes": [1], "keepdims": 0}, X.max(1)),
        ("Clip", NEWEST, [X], {"min": 0.0, "max": 1.0}, X.clip(0, 1)),
        ("Add", 11, [X, [C]], {"broadcast": 1, "axis": 1}, X + C[:, None, None]),
        ("Upsample", 12, [X], {"scales": [1.0, 1.0, 2.0, 1.0]}, X.repeat(2, 2)),
        ("Resize", 13, [X, stored([1, 1, 2, 1], "f")], {}, X.repeat(2, 2)),
        ("Split", 18, [X], {"axis": 1}, X),
        (
            "BatchNormalization",
            12,
            [X, *[[C * C]] * 4],
            {"is_test": 1},
            F.batch_norm(T, *[torch.tensor(C * C)] * 4),
        ),
        ("Squeeze", 11, [X[:1], stored([0])], {}, X[0]),
        ("ReduceMax", 13, [X, stored([1])], {"keepdims": 0}, X.max(1)),
        (
            "MaxPool",
            9,
            [X],
            {"kernel_shape": [2, 2], "strides": [2, 2], "ceil_mode": 1},
            F.max_pool2d(T, 2, ceil_mode=True),
        ),
        ("LeakyRelu", 13, [X], {"alpha": 2}, F.leaky_relu(T, 2)),
        ("Gelu", 11, [X], {}, F.gelu(T)),
    ],
)
def test_a_node_of_another_opset_than_the_stamp(op_type, opset, inputs, attributes, expected, tmp_path):
    assert check_every_route(*one_node(op_type, opset, inputs, **attributes), expected, tmp_path)


def test_versions_that_are_newer_than_onnxruntime(tmp_path):
    model, feeds = one_node("Relu", NEWEST, [X])
    model.ir_version = onnx.IR_VERSION
    check_every_route(model, feeds, X.clip(0), tmp_path)


def test_a_raised_stamp_leaves_a_softmax_in_doubt(tmp_path):
    def model(axis, more=""):
        nodes = f"a = Unsqueeze <axes = [0]> (x) y = Softmax <axis = {axis}> (a) {more}"
        return parse(f"g (float[3, 3, 3] x) => (float[1, 3, 3, 3] y) {{ {nodes} }}", 13, {"zero": [0]})

    check_every_route(model(3), {"x": X[0]}, T[:1].softmax(3), tmp_path)
    with pytest.raises(opregistry.UnsupportedError, match="changed at opset 13"):
        opregistry.InferenceSession(model(1).SerializeToString())
    check_every_route(
        model(1), {"x": X[0]}, T[:1].softmax(1), tmp_path, mappings={"Softmax": "onnx::Softmax"}
    )
    # A node that only opset 13 has shows that the stamp is true.
    check_every_route(model(1, "b = Squeeze (a, zero)"), {"x": X[0]}, T[:1].softmax(1), tmp_path)


@pytest.mark.parametrize(
    ("nodes", "word"),
    [
        ("y = Neg (h) h = Add (x, x)", "sorted"),
        ("h = Neg (x) h = Add (h, h) y = Identity (h)", "written twice"),
        ("x = Neg (x) y = Neg (x) y = Sub (x, y)", "written twice"),
    ],
)
def test_orders_and_names_of_values(nodes, word, tmp_path):
    model = parse(f"g (float[3] x) => (float[3] y) {{ {nodes} }}", 13)
    assert word in check_every_route(model, {"x": C}, -2 * C, tmp_path)[0]


def test_nodes_that_share_a_name(tmp_path):
    model = parse("g (float[3] x) => (float[3] y) { h = Neg (x) y = Abs (h) }", 13)
    for node in model.graph.node:
        node.name = "layer"
    assert "renamed" in check_every_route(model, {"x": C}, abs(C), tmp_path)[0]


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes", "expected"),
    [
        ("Concat", [C, np.arange(2)], {"axis": 0}, np.float32([*C, 0, 1])),
        ("Mul", [np.arange(3), stored(0.5)], {}, np.float32([0, 0.5, 1])),
        ("Add", [C, stored(0.5)], {}, C + np.float32(0.5)),
        ("Max", [np.int32([1, 5]), np.array([2**40, 0])], {}, np.array([2**40, 5])),
        ("Where", [np.uint8(MASK), X, stored(0)], {}, X.clip(0)),
        ("Reshape", [X, stored([-1], "i")], {}, X.ravel()),
        ("Resize", [X, None, stored([1, 1, 2, 1], "e")], {}, X.repeat(2, 2)),
        ("ScatterND", [C, stored([[1]]), np.array([7])], {}, np.float32([C[0], 7, C[2]])),
    ],
)
def test_mixed_types(op_type, inputs, attributes, expected, tmp_path):
    model, feeds = one_node(op_type, 13, inputs, **attributes)
    model.producer_name, model.producer_version = "pytorch", "1.8"
    assert "cast" in check_every_route(model, feeds, expected, tmp_path)[0]


@pytest.mark.parametrize(
    ("op_type", "opset", "inputs", "attributes", "expected"),
    [
        ("Where", 12, [MASK, ~MASK, MASK[0]], {}, ~MASK & MASK[0]),
        (
            "Where",
            12,
            [C > 0, np.int16([1, 2, 3]), np.int16([-9])],
            {},
            np.where(C > 0, np.int16([1, 2, 3]), -9).astype("h"),
        ),
        ("EyeLike", 13, [MASK[0, 0]], {"k": 1}, np.eye(3, k=1, dtype=bool)),
        ("Trilu", 14, [np.int8(X * 9)], {}, np.triu(np.int8(X * 9))),
        ("Resize", 13, [BIG, None, stored([1, 1, 2, 1], "f")], {}, BIG.repeat(2, 2)),
        ("Resize", 13, [MASK, None, stored([1, 1, 2, 1], "f")], {}, MASK.repeat(2, 2)),
        ("DepthToSpace", 13, [BIG], {"blocksize": 2}, F.pixel_shuffle(torch.tensor(BIG), 2)),
        (
            "OneHot",
            11,
            [np.int32([2, 0]), stored(3), stored([0, 1], "i")],
            {},
            np.int32([[0, 0, 1], [1, 0, 0]]),
        ),
        ("Clip", 11, [np.arange(3), stored(1)], {}, np.array([1, 1, 2])),
    ],
)
def test_types_that_have_no_kernel(op_type, opset, inputs, attributes, expected, tmp_path):
    model, feeds = one_node(op_type, opset, inputs, **attributes)
    check_every_route(model, feeds, expected, tmp_path, tolerance=0)
    assert np.array_equal(
        opregistry.InferenceSession(model.SerializeToString()).run(None, feeds)[0], expected
    )


def test_float64_is_never_narrowed_to_find_a_kernel(tmp_path):
    x, weight = np.float64(X) + 1e-10, np.ones((1, 3, 1, 1))
    model, feeds = one_node("Conv", 13, [x, [weight]])
    assert_same(loaded(model, tmp_path).run(feeds), x.sum(1, keepdims=True), 1e-13)


@pytest.mark.parametrize("declared", ["double", "int32"])
def test_an_output_of_another_type_than_is_declared(declared, tmp_path):
    model = parse(f"g (float[3] x) => ({declared}[3] y) {{ y = Neg (x) }}", 13)
    assert_same(
        stock(loaded(model, tmp_path).to_onnx(), {"x": C}), -C.astype("d" if declared == "double" else "f")
    )


def test_a_setting_that_is_both_an_attribute_and_an_input():
    model, _ = one_node("Split", 1, [C, stored([1, 2])], 2, split=[2, 1])
    with pytest.raises(opregistry.Error, match="attribute split"):
        opregistry.InferenceSession(model.SerializeToString())


@pytest.mark.parametrize(
    ("leftover", "header", "repair"),
    [
        ("a = Unheard (y) b = Relu (a)", {}, "Unheard: it is unknown and no output needs it"),
        ("a = Add (y, gone) b = Relu (a)", {}, "Add: it lacks an input"),
        ("", {"ir_version": 0}, "names no IR version"),
        ("", {"ai.onnx.ml": 17}, "opset of ai.onnx.ml"),
    ],
)
def test_what_editing_a_file_leaves_behind(tmp_path, leftover, header, repair):
    domains = {name: version for name, version in header.items() if name != "ir_version"}
    model = parse(f"g (float[3] x) => (float[3] y) {{ y = Neg (x) {leftover} }}", 17, **domains)
    model.ir_version = header.get("ir_version", 8)
    assert repair in check_every_route(model, {"x": C}, -C, tmp_path)[0]
