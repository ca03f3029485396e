import numpy as np
import pytest
import torch

from support.tiny_models import random, run_checked


def norm(g, x, channels):
    return g.BatchNormalization(
        x, random(channels), random(channels) + 1, -random(channels), 1 + random(channels) ** 2
    )


def per_channel(channels):
    return random(channels, 1, 1) + 3


def read_twice(g, x):
    y = g.Conv(x, random(4, 4, 1, 1))
    return norm(g, y, 4) + y


def rows(g, x):
    return g.reshape(x, [-1, 4])


CASES = {
    "batch norm": (lambda g, x: norm(g, g.Conv(x, random(6, 2, 3, 3), random(6), group=2), 6), ["Conv"]),
    "a transposed layer": (
        lambda g, x: norm(g, g.ConvTranspose(x, random(4, 3, 2, 2), group=2), 6),
        ["ConvTranspose"],
    ),
    "scales and shifts": (
        lambda g, x: (2 * g.Conv(x, random(5, 4, 1, 1)) - per_channel(5)) / 3 + 1,
        ["Conv"],
    ),
    "a dense layer": (
        lambda g, x: norm(g, g.Gemm(rows(g, x), random(3, 4), transB=1), 3),
        ["Reshape", "Gemm"],
    ),
    "a product": (lambda g, x: (rows(g, x) @ random(4, 3)) * random(3), ["Reshape", "MatMul"]),
    "before a layer": (lambda g, x: g.Conv(g.Relu(x) * 2 + 3, random(6, 2, 3, 3), group=2), ["Relu", "Conv"]),
    "before padding": (
        lambda g, x: g.Conv(g.Relu(x) * 2 + 3, random(4, 1, 3, 3), group=4, pads=[1] * 4),
        ["Relu", "Add", "Conv"],
    ),
    "an image's mean": (lambda g, x: g.Conv((x - 100) / 50, random(2, 4, 3, 3)), ["Sub", "Conv"]),
    "a result that is read twice": (read_twice, ["Conv", "BatchNormalization", "Add"]),
    "a scale along the width": (lambda g, x: g.Conv(x, random(5, 4, 1, 1)) * random(5), ["Conv", "Mul"]),
    "a number over the result": (lambda g, x: 1e-4 / g.Conv(x, random(5, 4, 1, 1)), ["Conv", "Div"]),
    "whole weights": (lambda g, x: g.Conv(x, np.rint(9 * random(5, 4, 1, 1))) * 0.1, ["Conv", "Mul"]),
}


@pytest.mark.parametrize(("build", "left"), CASES.values(), ids=CASES)
def test_what_is_left_and_its_numbers(model_of, build, left):
    model, feeds = model_of(build), {"x": random(2, 4, 6, 5)}
    proto = model.to_onnx(feeds)
    assert [node.op_type for node in proto.graph.node] == left
    # Nothing is folded in a module that can be trained.
    expected = model.to_torch(feeds)(torch.from_numpy(feeds["x"])).detach()
    for [got] in run_checked(proto, feeds), model.run(feeds):
        np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-4)
