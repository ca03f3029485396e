import numpy as np
import onnx.reference
import pytest

from opregistry.graph import DType
from support.tiny_models import random, run_checked


def ported_operators(model, *samples):
    """The first sample is the example. The file must agree with the untidied graph on all."""
    proto = model.to_onnx({"x": samples[0]})
    for x in samples:
        [got], [expected] = run_checked(proto, {"x": x}), model.run({"x": x})
        np.testing.assert_allclose(got, expected, rtol=1e-5, atol=1e-5, strict=True)
    return [node.op_type for node in proto.graph.node]


def regrouped(g, x):
    batch, channels, _ = g.sizes(x)
    return g.reshape(g.Relu(x), [batch, channels, 2, g.size(x, 2) // 2])


CASES = {
    "neutral numbers": (lambda g, x: (1 * g.Relu(x) + -0.0) / 1 - 0, ["Relu"]),
    "zero minus": (lambda g, x: 0 - x, ["Sub"]),
    "a one that broadcasts": (lambda g, x: x * np.ones((1, 1, 1, 1), np.float32), ["Mul"]),
    "input as output": (lambda g, x: g.Identity(x * 1), ["Identity"]),
    "widened and back": (lambda g, x: g.cast(g.cast(g.Relu(x), DType.DOUBLE), DType.FLOAT), ["Relu"]),
    "a cast that rounds": (
        lambda g, x: g.cast(g.cast(x * 9, DType.INT32), DType.FLOAT),
        ["Mul", "Cast", "Cast"],
    ),
    "transposes": (lambda g, x: g.transpose(g.transpose(x, [1, 2, 0]), [0, 2, 1]), ["Transpose"]),
    "transposed back": (lambda g, x: g.Relu(g.transpose(g.transpose(x, [1, 2, 0]), [2, 0, 1])), ["Relu"]),
    "repeated work": (lambda g, x: g.Relu(x) + g.Relu(x), ["Relu", "Add"]),
    "other attributes": (lambda g, x: g.Elu(x, alpha=1) + g.Elu(x, alpha=2), ["Elu", "Elu", "Add"]),
    "arithmetic on sizes": (regrouped, ["Relu", "Reshape"]),
    "a chain of views": (lambda g, x: g.reshape(g.unsqueeze(x, [0]), [-1, 2]), ["Reshape"]),
}


@pytest.mark.parametrize(("build", "left"), CASES.values(), ids=CASES)
def test_what_is_left(model_of, build, left):
    assert ported_operators(model_of(build), random(2, 3, 4), random(1, 5, 6)) == left


def test_a_channel_shuffle_of_free_sizes_is_one_node(model_of):
    def build(g, x, w):
        y = g.Conv(x, w)
        batch, _, height, width = sizes = g.sizes(y)
        return g.reshape(g.move_axis(g.reshape(y, [batch, 2, 3, height, width]), 1, 2), sizes)

    model = model_of(build, weights={"w": random(6, 3, 1, 1)})
    assert ported_operators(model, random(2, 3, 4, 5), random(1, 3, 2, 2)) == ["Conv", "Gather"]


def test_a_bias_moves_into_its_convolution_and_keeps_its_name(model_of):
    weights = {"w": random(4, 3, 3), "b": random(4)}
    model = model_of(lambda g, x, w, b: g.Conv(x, w, strides=[2]) + g.along(b, 1, 3), weights=weights)
    assert ported_operators(model, random(2, 3, 9)) == ["Conv"]
    assert model.to_onnx({"x": random(2, 3, 9)}).graph.node[0].input == ["x", "w", "b"]


def test_an_addend_along_another_axis_is_no_bias(model_of):
    model = model_of(lambda g, x, w, b: g.Conv(x, w) + b, weights={"w": random(4, 3, 1), "b": random(4)})
    assert ported_operators(model, random(2, 3, 4)) == ["Conv", "Add"]


def test_a_product_and_its_bias_become_one_node(model_of):
    model = model_of(lambda g, x, w, b: x @ w + b, weights={"w": random(3, 4), "b": random(4)})
    assert ported_operators(model, random(2, 3)) == ["Gemm"]
    assert ported_operators(model, random(2, 4, 3)) == ["MatMul", "Add"]


def test_a_reshape_of_chosen_rows_still_takes_none(model_of):
    def build(g, x):
        rows = g.Compress(x, g.max(x, [1, 2]) > 0, axis=0)
        return g.reshape(rows, [g.size(rows, 0), g.count(x, [1, 2])])

    assert "Reshape" in ported_operators(model_of(build), random(2, 3, 4), -np.abs(random(2, 3, 4)))


def test_a_folded_weight_is_named_after_its_source(model_of):
    weights = {"w": random(4, 3), "s": random(2)}
    model = model_of(lambda g, x, w, s: x @ g.transpose(w, [1, 0]) * g.unsqueeze(s, [1]), weights=weights)
    assert {each.name for each in model.to_onnx({"x": random(2, 3)}).graph.initializer} == {
        "w/Transpose",
        "s",
    }


def test_what_only_a_discarded_subgraph_read_is_gone(model_of):
    def build(g, x, w):
        doubled = x + x
        g.subgraph(lambda: [doubled @ w])
        return g.Relu(x)

    model = model_of(build, weights={"w": random(3, 400)})
    assert ported_operators(model, random(2, 3)) == ["Relu"]
    assert not model.to_onnx({"x": random(2, 3)}).graph.initializer


def test_adding_zero_still_makes_a_negative_zero_positive(model_of):
    feeds = {"x": np.float32([-0.0])}
    ported = model_of(lambda g, x: 1 / (x + 0.0)).to_onnx(feeds)
    with np.errstate(divide="ignore"):
        assert onnx.reference.ReferenceEvaluator(ported).run(None, feeds) == [np.inf]
