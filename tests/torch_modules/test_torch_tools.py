"""torch.fx, fuse_modules and convert_sync_batchnorm on a port."""

import copy
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.ao.quantization import fuse_modules

import opregistry
import opregistry.torch
from opregistry import core
from opregistry.backends.torch.module import to_module
from opregistry.graph import training
from support.built_graphs import built, normal, weight
from support.command_line import command

SHAPES = Path(__file__).parents[2] / "examples" / "shapes"


@pytest.fixture(params=["plain", "native", "written"])
def port(request, tmp_path):
    if request.param == "written":
        command("port", SHAPES, "--to", "torch", "--native", "-o", tmp_path)
        return runpy.run_path(str(tmp_path / "model.py"))["load"]()
    return opregistry.load(SHAPES).to_torch(native=request.param == "native")


@pytest.fixture
def images():
    return torch.rand(4, 3, 16, 16) * 255


def test_a_trace_holds_each_layer_whole_and_follows_train(port, images):
    traced = torch.fx.symbolic_trace(copy.deepcopy(port))
    layers = [node.target for node in traced.graph.nodes if node.op == "call_module"]
    assert layers == [name for name, _ in port.named_children()]
    for mode in (False, True):
        assert torch.equal(traced.train(mode)(images), port.train(mode)(images))
    torch.testing.assert_close(traced.state_dict(), port.state_dict())


def test_a_trace_cut_at_a_layer_still_checks_its_input(port, images):
    traced = torch.fx.symbolic_trace(port)
    nodes = {node.name: node for node in traced.graph.nodes}
    nodes["output"].args = (nodes["stem"],)
    traced.graph.eliminate_dead_code()
    traced.recompile()
    assert torch.equal(traced(images), port.stem((images - 127.5) / 64))
    with pytest.raises((opregistry.Error, ValueError), match="ported for"):
        traced(images[0])


def test_fuse_modules_folds_each_batch_norm(port, images):
    pairs = [[name.removesuffix("_bn"), name] for name, _ in port.named_children() if name.endswith("_bn")]
    fused = fuse_modules(port, pairs)
    assert {type(layer) for layer in fused.children()} == {nn.Conv2d, nn.Identity, nn.Linear}
    torch.testing.assert_close(fused(images), port(images))


def test_a_trace_keeps_a_custom_gradient():
    def build(g, x):
        return training.custom_gradient(g, [x], lambda x: [x * 2], lambda x, _, dy: [dy * 5])

    x = torch.ones(3, requires_grad=True)
    y = torch.fx.symbolic_trace(to_module(built(build, [normal(3)])))(x)
    y.sum().backward()
    assert (y.tolist(), x.grad.tolist()) == ([2] * 3, [5] * 3)


def test_a_traced_plugin_layer_still_hears_of_training():
    layer = opregistry.torch.PluginLayer(lambda x, **options: x + options[core.TRAINING])
    traced = torch.fx.symbolic_trace(nn.Sequential(layer))
    assert [traced.train(mode)(torch.zeros(1)).item() for mode in (False, True)] == [0, 1]


def test_a_buffer_is_cut_and_expanded_by_traced_sizes():
    def build(g, x):
        table = weight(g, "table", normal(1, 9), trains=False)
        return g.slice(table, 1, 0, g.size(x, 1)) + x, g.Expand(table, g.Shape(g.sum(x, [1], True)))

    module, x = to_module(built(build, [normal(2, 3)])), torch.randn(4, 5)
    torch.testing.assert_close(torch.fx.symbolic_trace(module)(x), module(x))


@pytest.mark.parametrize("kind", ["frozen_statistics", "batch_statistics"])
def test_convert_sync_batchnorm_leaves_what_it_would_change(kind):
    def build(g, x):
        stored = [weight(g, f"bn_{name}", np.ones(3, np.float32)) for name in ("s", "b", "rm", "riv")]
        return training.batch_norm(g, x, *stored, epsilon=0.5, momentum=0.5, unbiased=True, **{kind: True})

    module, x = to_module(built(build, [normal(6, 3)])), torch.randn(6, 3)
    converted = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(module))
    for mode in (False, True):
        assert torch.equal(converted.train(mode)(x), module.train(mode)(x))
    torch.testing.assert_close(converted.state_dict(), module.state_dict())


@pytest.mark.parametrize("op", ["RandomUniformLike", "RandomNormalLike", "Bernoulli", "Multinomial"])
def test_a_seed_in_the_model_fixes_the_sequence_of_draws(op):
    def draws(seed, prepare=lambda module: module):
        options = {"sample_size": 30} if op == "Multinomial" else {}
        module = prepare(to_module(built(lambda g, x: g.op(op, x, seed=seed, **options), [normal(2, 30)])))
        return [module(torch.full((2, 30), 0.5)).tolist() for _ in range(2)]

    first, second = draws(1.0)
    assert first != second and draws(1.5) != [first, second]
    assert draws(1.0) == draws(1.0, torch.fx.symbolic_trace) == [first, second]
