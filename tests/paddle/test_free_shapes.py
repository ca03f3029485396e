"""Operators whose result depends on sizes or axes that are known only when the model runs."""

import numpy as np
import onnxruntime
import pytest
import torch

import opregistry
from support import paddle_files
from support.paddle_files import op


@pytest.fixture(params=["run", "onnx", "torch"])
def runner(request, tmp_path):
    """Gives a function from arrays to arrays. One port serves all its calls."""

    def make(ops, inputs, outputs="y"):
        header = {"version": {"version": 2_006_002}}
        model = opregistry.load(paddle_files.program_desc(tmp_path, ops, inputs, outputs, **header))
        if request.param == "torch":
            module = model.to_torch()

            def run_module(*arrays):
                results = module(*map(torch.tensor, arrays))
                return [each.numpy() for each in (results if isinstance(results, tuple) else [results])]

            return run_module
        if request.param == "run":
            return lambda *arrays: model.run(dict(zip(inputs, arrays, strict=True)))
        session = onnxruntime.InferenceSession(model.to_onnx().SerializeToString())
        return lambda *arrays: session.run(None, dict(zip(inputs, arrays, strict=True)))

    return make


def ramp(*shape):
    return np.arange(np.prod(shape), dtype="float32").reshape(shape)


def test_a_last_squeeze_keeps_a_free_axis_that_is_not_1(runner):
    ops = [op("squeeze2", X="x", Out="s", axes=[2, 3]), op("relu", X="s", Out="y")]
    run = runner(ops, {"x": ("float32", [-1, 2, -1, -1])})
    shapes = [run(ramp(1, 2, *size))[0].shape for size in ((1, 1), (3, 1), (3, 4))]
    assert shapes == [(1, 2), (1, 2, 3), (1, 2, 3, 4)]


def test_squeezes_of_every_axis_may_follow_each_other(runner):
    ops = [op("squeeze2", X="x", Out="s"), op("softmax", X="s", Out="p"), op("squeeze2", X="p", Out="y")]
    run = runner(ops, {"x": ("float32", [-1, -1, 2])})
    assert [run(ramp(*size, 2))[0].shape for size in ((1, 1), (3, 4))] == [(2,), (3, 4, 2)]


def test_an_inner_squeeze_fails_on_a_free_axis_that_is_not_1(runner):
    ops = [op("squeeze2", X="x", Out="s", axes=[1]), op("reduce_sum", X="s", Out="y", dim=[1])]
    run = runner(ops, {"x": ("float32", [1, -1, 2])})
    assert run(ramp(1, 1, 2))[0].tolist() == [1]
    with pytest.raises(Exception, match=r"(?i)squeeze"):
        run(ramp(1, 3, 2))


def test_equal_all_compares_free_shapes(runner):
    run = runner([op("equal_all", X="a", Y="b", Out="y")], dict.fromkeys("ab", ("float32", [-1, -1])))
    others = ramp(2, 3), ramp(3, 2), ramp(1, 3), -ramp(2, 3)
    assert [bool(run(ramp(2, 3), other)[0]) for other in others] == [True, False, False, False]


@pytest.mark.parametrize(
    ("node", "outputs", "formula"),
    [
        (op("split", X="x", AxisTensor="a", Out="y z", num=2), "y z", lambda x, a: np.split(x, 2, a)),
        (op("concat", X="x x", AxisTensor="a", Out="y"), "y", lambda x, a: [np.concatenate([x, x], a)]),
        (op("unsqueeze2", X="x", AxesTensor="a", Out="y"), "y", lambda x, a: [np.expand_dims(x, a)]),
    ],
    ids=["split", "concat", "unsqueeze"],
)
def test_an_axis_may_be_fed(runner, node, outputs, formula):
    run, x = runner([node], {"x": ("float32", [-1, 4]), "a": ("int32", [1])}, outputs), ramp(2, 4)
    for axis in (0, 1, -1):
        np.testing.assert_equal(run(x, np.int32([axis])), formula(x, axis))


def test_a_direct_call_takes_axes_as_a_tensor_and_refuses_one_out_of_range():
    total, x = opregistry.lookup("paddle::sum"), ramp(2, 3, 4)
    np.testing.assert_array_equal(total(x, np.int64([0, -1])), x.sum((0, -1)))
    with pytest.raises(opregistry.Error, match="axis does not fit"):
        total(x, np.int64([3]))


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("...ij,...jk->...ik", [(2, 3, 4), (4, 5)]),
        ("...ij,...jk", [(1, 3, 4), (5, 2, 4, 2)]),
        ("i...,...->...i", [(2, 3, 1), (4,)]),
    ],
)
def test_the_ellipses_of_einsum_broadcast(runner, equation, shapes):
    inputs = {name: ("float32", shape) for name, shape in zip("ab", shapes, strict=True)}
    arrays = [ramp(*shape) for shape in shapes]
    [y] = runner([op("einsum", Operands="a b", Out="y", equation=equation)], inputs)(*arrays)
    np.testing.assert_allclose(y, np.einsum(equation, *arrays), strict=True)


def test_sum_skips_an_empty_operand(runner):
    run = runner([op("sum", X="b a a", Out="y")], {"a": ("float32", [1, 3]), "b": ("float32", [0, 3])})
    assert run(ramp(1, 3), ramp(0, 3))[0].tolist() == [[0, 2, 4]]


def test_instance_norm_of_one_pixel_is_its_bias(runner):
    inputs = {"x": ("float32", [-1, 2, -1, -1]), "s": ("float32", [2]), "b": ("float32", [2])}
    node = op("instance_norm", X="x", Scale="s", Bias="b")
    node["outputs"].append({"parameter": "Y", "arguments": ["y"]})
    [y] = runner([node], inputs)(ramp(1, 2, 1, 1) + 1, np.float32([2, 3]), np.float32([5, 7]))
    np.testing.assert_allclose(y.ravel(), [5, 7], atol=1e-4)
