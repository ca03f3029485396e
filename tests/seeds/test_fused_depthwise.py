"""The depthwise kernel with an activation, and the passes that use it."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import opregistry
from opregistry.backends.torch.module import to_module
from opregistry.execution.runner import examples_of
from opregistry.graph.lower import lower
from opregistry.graph.target import Target
from opregistry.passes import depthwise, pipelines
from support.kernel_checks import FLOATS, check_against, check_lowering
from support.tiny_models import random

NAME = "paddle.fluid::fused_conv2d"
ACTIVATIONS = {
    "": ({}, torch.clone),
    "relu": ({}, F.relu),
    "relu6": ({"fuse_beta": 6.0}, F.relu6),
    "hard_swish": ({"fuse_alpha": 1 / 6, "fuse_beta": 0.5}, F.hardswish),
}


def formula(x, weight, bias=None, *, strides=1, paddings=0, dilations=1, groups, fuse_activation, **_):
    return ACTIVATIONS[fuse_activation][1](F.conv2d(x, weight, bias, strides, paddings, dilations, groups))


def problem(activation, shape, side, dtype=torch.float32, device="cpu", multiplier=1):
    filters = shape[1] * multiplier
    inputs = [2 * torch.randn(each) for each in (shape, (filters, 1, side, side), (filters,))]
    attributes = {"groups": shape[1], "fuse_activation": activation, **ACTIVATIONS[activation][0]}
    return [each.to(device, dtype) for each in inputs], attributes


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_each_path_of_the_kernel(activation, dtype, layout, device):
    shapes = [(2, 32, 7, 7), (1, 5, 20, 37), (2, 16, 24, 40), (1, 8, 9, 150)]
    geometries = [(3, 1, 1, 1), (3, 2, 1, 1), (5, 1, 1, 1), (5, 2, 1, 1), (7, 1, 1, 1), (2, 3, 2, 2)]
    for shape in shapes:
        for side, stride, dilation, multiplier in geometries:
            (x, *weights), attributes = problem(activation, shape, side, dtype, device, multiplier)
            attributes |= {"strides": [stride] * 2, "paddings": [side // 2] * 2, "dilations": [dilation] * 2}
            x[0, 1, 3, 3] = torch.nan
            check_against(formula, NAME, [x.contiguous(memory_format=layout), *weights], attributes)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_the_lowering_and_the_gradient(activation):
    inputs, attributes = problem(activation, (2, 3, 6, 7), 3)
    check_against(formula, NAME, inputs, attributes, range(3))
    check_lowering(NAME, inputs[:2], attributes | {"strides": (2, 1), "paddings": (0, 1)})


def test_other_forms_take_the_lowering(device):
    (x, weight, bias), attributes = problem("relu", (1, 2, 5, 5), 1, device=device)
    op, plain = opregistry.lookup(NAME), F.conv2d(x, weight, bias, groups=2)
    torch.testing.assert_close(op(x, weight, bias, **attributes, fuse_alpha=0.5), F.leaky_relu(plain, 0.5))
    with_residual = op(x, weight, bias, x, **attributes, fuse_residual_connection=True)
    torch.testing.assert_close(with_residual, F.relu(plain + x))
    with pytest.raises(opregistry.Error, match="ResidualData is missing"):
        op(x, weight, bias, **attributes, fuse_residual_connection=True)


def gate(g, y):
    return g.Clip(y + 3, 0, 6)


ENDINGS = {
    "Relu": (lambda g, y: g.Relu(y), "relu"),
    "Clip from 0": (lambda g, y: g.Clip(y, 0), "relu"),
    "Clip": (lambda g, y: g.Clip(y, 0, 6), "relu6"),
    "HardSwish": (lambda g, y: g.HardSwish(y), "hard_swish"),
    "HardSigmoid": (lambda g, y: g.HardSigmoid(y, alpha=0.1666667, beta=0.5) * y, "hard_swish"),
    "divided last": (lambda g, y: y * gate(g, y) / 6, "hard_swish"),
    "divided first": (lambda g, y: y * (gate(g, y) / 6), "hard_swish"),
    "times a sixth": (lambda g, y: (1 / 6) * (gate(g, y) * y), "hard_swish"),
    "another bound": (lambda g, y: g.Clip(y, 0, 5), None),
    "another slope": (lambda g, y: y * g.HardSigmoid(y), None),
    "another divisor": (lambda g, y: y * gate(g, y) / 5, None),
    "another gate": (lambda g, y: y * gate(g, g.Tanh(y)) / 6, None),
    "read twice": (lambda g, y: g.Relu(y) + y, None),
}


@pytest.fixture
def everywhere(monkeypatch):
    monkeypatch.setattr(depthwise, "wins_on", lambda device: True)


def block(ending):
    def build(g, x):
        y = g.Conv(x, 3 * random(4, 1, 3, 3), group=4, pads=[1] * 4)
        y = g.BatchNormalization(y, random(4), random(4), random(4), np.ones(4, np.float32))
        return g.Conv(ending(g, y), random(2, 4, 1, 1))

    return build


@pytest.mark.parametrize("precision", ["float32", "float16"])
@pytest.mark.parametrize("name", ENDINGS)
def test_the_pass_takes_in_the_activation(name, precision, model_of, everywhere):
    ending, activation = ENDINGS[name]
    model, feeds = model_of(block(ending)), {"x": random(2, 4, 6, 6)}
    lowered = lower(model._source, Target("torch", None, serves=True), examples_of(feeds))
    pipelines.for_gpu(lowered, precision)
    [node] = lowered.core_nodes
    assert node.attributes.get_string("fuse_activation") == activation
    if activation:
        assert [each.op_type for each in lowered.model.graph if each.op_type != "Cast"] == [
            node.op_type,
            "Conv",
        ]
    [expected] = model.run(feeds, native=False)
    got = to_module(lowered)(torch.from_numpy(feeds["x"])).detach().numpy()
    np.testing.assert_allclose(
        got, expected, atol=np.ptp(expected) * (1e-5 if precision == "float32" else 5e-3)
    )


def test_onnxruntime_runs_the_fused_node(model_of, everywhere):
    model, feeds = model_of(block(ENDINGS["divided last"][0])), {"x": random(2, 4, 6, 6)}
    engine = model.compile(feeds, providers=["CPUExecutionProvider"])
    assert engine._core_nodes(feeds) == ["fused_conv2d"]
    np.testing.assert_allclose(engine.run(feeds)[0], model.run(feeds, native=False)[0], atol=1e-4)


@pytest.mark.parametrize("attributes", [{"pads": [0, 0, 1, 1]}, {"strides": [600, 1]}])
def test_the_pass_leaves_what_the_kernel_does_not_take(attributes, model_of, everywhere):
    model = model_of(lambda g, x: g.Relu(g.Conv(x, random(4, 1, 3, 3), group=4, **attributes)))
    feeds = {"x": random(1, 4, 6, 6)}
    assert model.compile(feeds, providers=["CPUExecutionProvider"])._core_nodes(feeds) == []
