"""What onnxruntime alone would lose, or end the process on."""

import numpy as np
import pytest
import torch

import opregistry
from opregistry.backends.onnxruntime.session import Session
from opregistry.recipes import integers
from support.built_graphs import built, normal


def on_both_routes(name, *arrays, **attributes):
    op = opregistry.lookup(name)
    return op(*arrays, **attributes), op(*map(torch.tensor, arrays), **attributes)


@pytest.mark.parametrize("name", ["mxnet::max", "mxnet::min", "caffe2::ReduceMax"])
def test_an_extreme_of_nan_is_nan(name):
    x = np.where(np.eye(6, 5) == 1, np.nan, [1, np.inf, -np.inf, 2, 3]).astype(np.float32)
    axes = {"axis" if name.startswith("mxnet") else "axes": [1]}
    for y in on_both_routes(name, x, keepdims=False, **axes):
        np.testing.assert_array_equal(y, [np.nan] * 5 + [-np.inf if "min" in name else np.inf])


def recurrent(mode, layers, bidirectional, x, *lengths):
    gates, directions = {"lstm": 4, "gru": 3}[mode], 1 + bidirectional
    count = gates * 2 * directions * (3 + 2 + 2 + (layers - 1) * (2 * directions + 2 + 2))
    states = [normal(layers * directions, x.shape[1], 2)] * (gates - 2)
    return on_both_routes(
        "mxnet::RNN",
        *(x, normal(count), *states, *lengths),
        mode=mode,
        state_size=2,
        num_layers=layers,
        bidirectional=bidirectional,
        state_outputs=True,
        use_sequence_length=bool(lengths),
    )


@pytest.mark.parametrize(
    ("mode", "layers", "bidirectional", "lengths"),
    [("lstm", 2, False, []), ("gru", 1, True, [np.int32([3, 2, 4])]), ("lstm", 2, True, [])],
)
def test_a_nan_reaches_the_steps_that_follow_it(mode, layers, bidirectional, lengths):
    x = normal(4, 3, 3)
    x[1, 0, 2] = x[3, 1, 0] = np.nan
    for got, want in zip(*recurrent(mode, layers, bidirectional, x, *lengths), strict=True):
        assert np.isnan(got).any() and not np.isnan(got).all()
        np.testing.assert_allclose(got, want, atol=1e-5)


@pytest.mark.parametrize("mode", ["lstm", "gru"])
def test_a_batch_of_no_sequences(mode):
    for y, hidden, *_ in recurrent(mode, 1, True, normal(4, 0, 3)):
        assert (y.shape, hidden.shape) == ((4, 0, 4), (2, 0, 2))


def test_instance_norm_of_no_pixels():
    ones = np.ones(3, np.float32)
    with pytest.raises(opregistry.Error, match="no pixels"):
        opregistry.lookup("caffe2::InstanceNorm")(normal(2, 0, 6, 3), ones, ones, order="NHWC")


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_integer_division(dtype):
    least = np.iinfo(dtype).min
    a, b = np.array([least, 7, -7], dtype), np.array([-1, -1, 2], dtype)

    def build(g, a, b):
        return [integers.divide(g, a, b), integers.remainder(g, a, b), integers.remainder(g, a, b, False)]

    run = Session(built(build, [a, b], runtime="onnx"))
    assert [y.tolist() for y in run({"input0": a, "input1": b})] == [[least, -7, -3], [0, 0, 1], [0, 0, -1]]
    with pytest.raises(opregistry.Error, match="divided by 0"):
        run({"input0": a, "input1": b * 0})
