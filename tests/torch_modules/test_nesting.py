"""`nested=True` writes the same network as classes and stages."""

import copy
import pickle
import runpy
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.ao.quantization import fuse_modules

import opregistry
from opregistry.backends.torch.module import to_module
from opregistry.graph import training
from support.built_graphs import built, normal, weight
from support.command_line import command
from support.networks import mobilenet, resnet
from support.written_source import assert_ruff_clean

RECORDINGS = Path(__file__).with_name("recordings")
EXAMPLE = {"data": normal(2, 3, 32, 32)}
IMAGES = torch.tensor(EXAMPLE["data"])

NETWORKS = {
    "resnet": resnet,
    "se_resnext": lambda folder: resnet(folder, groups=2, excite=True),
    "mobilenet": mobilenet,
}


@pytest.fixture(scope="module", params=NETWORKS)
def folder(request, tmp_path_factory):
    return NETWORKS[request.param](tmp_path_factory.mktemp(request.param))


@pytest.fixture(scope="module")
def model(folder):
    return opregistry.load(folder)


@pytest.fixture(scope="module")
def small_resnet(tmp_path_factory):
    return opregistry.load(resnet(tmp_path_factory.mktemp("small")))


def assert_same_training(flat, nested, *inputs):
    for module in (flat, nested):
        torch.manual_seed(0)
        module.train()(*inputs).square().sum().backward()
    assert flat.legacy_names.keys() == nested.legacy_names.keys()
    states = [dict(each.named_parameters()) | dict(each.named_buffers()) for each in (flat, nested)]
    assert len(states[0]) == len(states[1])
    for name, path in flat.legacy_names.items():
        want, got = states[0][path], states[1][nested.legacy_names[name]]
        assert got.requires_grad == want.requires_grad and torch.equal(got, want), name
        torch.testing.assert_close(got.grad, want.grad)


def test_it_is_short_and_runs_and_trains_as_the_flat_one(model):
    flat, nested = model.to_torch(EXAMPLE), model.to_torch(EXAMPLE, nested=True)
    assert len(list(nested.children())) <= 8
    assert len(nested.source) < 0.6 * len(flat.source)
    assert nested.source.count("\n") < 0.6 * flat.source.count("\n")
    assert torch.equal(nested(IMAGES), flat(IMAGES))
    assert torch.equal(torch.fx.symbolic_trace(nested)(IMAGES), flat(IMAGES))
    assert_same_training(flat, nested, IMAGES)


def test_the_written_source_takes_a_flat_state_dict_and_flat_weights(folder, model, tmp_path):
    np.savez(tmp_path / "example.npz", **EXAMPLE)
    command("port", folder, "--to", "torch", "--nested", "-i", tmp_path / "example.npz", "-o", tmp_path / "a")
    flat, load = model.to_torch(EXAMPLE, False), runpy.run_path(str(tmp_path / "a" / "model.py"))["load"]
    assert model.to_torch(EXAMPLE, False, nested=True).source in (tmp_path / "a" / "model.py").read_text()
    model.save_torch(tmp_path / "flat", EXAMPLE)
    assert torch.equal(load(tmp_path / "flat" / "weights.safetensors")(IMAGES), flat(IMAGES))
    flat.train()(IMAGES)
    written = load()
    written.load_state_dict(flat.state_dict())
    assert torch.equal(written(IMAGES), flat.eval()(IMAGES))
    assert_ruff_clean(tmp_path / "a" / "model.py")


def test_a_resnet_is_named_as_its_files_name_it(small_resnet):
    module = small_resnet.to_torch(EXAMPLE, nested=True)
    assert [name for name, _ in module.named_children()] == ["stem", "stage1", "stage2", "stage3", "fc"]
    assert {type(block).__name__ for stage in (module.stage1, module.stage3) for block in stage} == {
        "Bottleneck"
    }
    assert module.legacy_names["net_stage2_0_shortcut_bn_gamma"] == "stage2.0.shortcut.bn.weight"
    assert module.get_parameter("net_stage3_1_b_conv_weight") is module.stage3[1].b.conv.weight
    assert isinstance(module.stage2[1].shortcut, nn.Identity)


def test_copies_keep_a_new_head_and_still_take_flat_keys(small_resnet):
    flat, nested = small_resnet.to_torch(EXAMPLE), small_resnet.to_torch(EXAMPLE, nested=True)
    flat.net_fc, nested.fc = nn.Linear(32, 3), nn.Linear(32, 3)
    for other in (copy.deepcopy(nested), pickle.loads(pickle.dumps(nested))):
        nn.Sequential(other).load_state_dict(nn.Sequential(flat).state_dict())
        assert torch.equal(other(IMAGES), flat(IMAGES))
    assert not torch.equal(nested(IMAGES), flat(IMAGES))


def test_each_convolution_fuses_with_its_norm_and_activation(model):
    module = model.to_torch(EXAMPLE, nested=True)
    groups = [
        [f"{name}.{part}" for part in ("conv", "bn", "act")[: 2 + isinstance(unit.act, nn.ReLU)]]
        for name, unit in module.named_modules()
        if hasattr(unit, "bn")
    ]
    fused = fuse_modules(module, groups)
    assert not any(isinstance(layer, nn.BatchNorm2d) for layer in fused.modules())
    torch.testing.assert_close(fused(IMAGES), module(IMAGES), atol=1e-4, rtol=1e-4)


def test_blocks_that_read_a_mask_go_into_a_module_list():
    def build(g, x, mask):
        for index in range(3):
            scores = (x @ weight(g, f"layer{index}_q_w", normal(4, 4) + index)) * 0.5 + mask
            x = x + g.Softmax(scores) @ weight(g, f"layer{index}_out_w", normal(4, 4) - index)
        return x

    lowered, inputs = built(build, [normal(2, 4)] * 2, names=["x", "block"]), torch.randn(2, 2, 4)
    flat, nested = to_module(lowered), to_module(lowered, nested=True)
    [stage] = nested.children()
    assert isinstance(stage, nn.ModuleList) and len(stage) == 3
    assert_same_training(flat, nested, *inputs)


@pytest.mark.parametrize("seed", range(12))
def test_random_variants_of_a_block_keep_their_differences(seed):
    """With taps, shared and frozen weights, and steps that only some copies have."""
    random = np.random.default_rng(seed)

    def build(g, x):
        made, taps = [], []

        def stored(role, *shape):
            array = random.normal(size=shape).astype("f") / 3
            return weight(
                g, f"layer{len(made)}_{role}", np.abs(array) + (role == "riv"), random.random() > 0.1
            )

        def unit(x):
            kernel = int(random.choice([1, 3]))
            made.append(made[0] if made and random.random() < 0.05 else stored("w", 2, 2, kernel, kernel))
            x = g.Conv(x, made[-1], pads=[made[-1].dims[-1] // 2] * 4)
            options = {"epsilon": float(random.choice([0.5, 0.25])), "momentum": 0.9, "unbiased": seed % 2}
            x = training.batch_norm(g, x, *(stored(role, 2) for role in ("s", "b", "rm", "riv")), **options)
            taps.extend([x] * (random.random() < 0.05))
            return random.choice([g.Relu, g.Relu, g.Tanh, lambda x: g.Clip(x, 0, 6), lambda x: x])(x)

        for _ in range(7):
            y = unit(unit(x) if random.random() < 0.7 else x)
            x = unit(x) if random.random() < 0.3 else x
            x = random.choice([lambda x, y: x + y, lambda x, y: y + x, lambda x, y: y, lambda x, y: x - y])(
                x, y
            )
        return sum(taps, x)

    lowered = built(build, [normal(3, 2, 4, 4)])
    flat, nested = to_module(lowered), to_module(lowered, nested=True)
    assert "class ConvBN" in nested.source
    assert_same_training(flat, nested, torch.tensor(normal(3, 2, 4, 4)))


@pytest.mark.parametrize("framework", ["caffe2", "mxnet", "paddle"])
def test_losses_and_their_gradients_survive(framework):
    step = np.load(RECORDINGS / framework / "step.npz")
    feeds = {key.removeprefix("in:"): step[key] for key in step if key.startswith("in:")}
    model = opregistry.load(RECORDINGS / framework)
    flat, nested = (model.to_torch(feeds, losses=True, nested=each) for each in (False, True))
    assert_same_training(flat, nested, *map(torch.tensor, feeds.values()))


@pytest.mark.parametrize("packed", [False, True])
def test_paddles_info_file_names_the_layers(tmp_path, packed):
    model = opregistry.load(RECORDINGS / "paddle")
    name, path = next(each for each in model.to_torch().legacy_names.items() if each[1].endswith(".weight"))
    folder = tmp_path / "model"
    folder.mkdir()
    for file in model.files:
        (folder / file.name).write_bytes(file.read_bytes())
    (folder / "net.pdiparams.info").write_bytes(
        pickle.dumps({name: {"structured_name": "my.entry.weight"}}, 2)
    )
    with tarfile.open(tmp_path / "model.tar", "w") as archive:
        archive.add(folder, "model")
    nested = opregistry.load(tmp_path / "model.tar" if packed else folder).to_torch(nested=True)
    assert "entry" in nested.legacy_names[name] and "entry" not in path
