"""`copy_weights` fills a twin, or says where it differs."""

import copy
import shutil
from itertools import pairwise

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import opregistry
from opregistry.backends.torch.module import to_module
from opregistry.backends.torch.twins.by_running import copy_by_running
from opregistry.recipes import rnn
from support import netdefs
from support.built_graphs import built, normal, weight
from support.networks import resnet

EXAMPLE = {"data": normal(2, 3, 32, 32)}


class Bottleneck(nn.Module):
    """Declared backwards, and with no bias where the files have one."""

    def __init__(self, inputs, outputs, stride):
        super().__init__()
        middle = outputs // 2
        self.skip = nn.Sequential(nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs))
        self.skip = self.skip if stride > 1 else nn.Identity()
        self.bn3, self.bn2, self.bn1 = nn.BatchNorm2d(outputs), nn.BatchNorm2d(middle), nn.BatchNorm2d(middle)
        self.conv3 = nn.Conv2d(middle, outputs, 1, bias=False)
        self.conv2 = nn.Conv2d(middle, middle, 3, stride, 1, bias=False)
        self.conv1 = nn.Conv2d(inputs, middle, 1, bias=False)
        self.act = nn.ReLU(inplace=True)

    def forward(self, x):
        skipped = self.skip(x)
        y = self.act(self.bn2(self.conv2(self.act(self.bn1(self.conv1(x))))))
        y = self.bn3(self.conv3(y))
        y += skipped
        return self.act(y)


class ResNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(32, 5)
        sizes = [8, 8, 8, 8, 16, 16, 16, 32, 32, 32]
        self.blocks = nn.Sequential(*(Bottleneck(a, b, b // a) for a, b in pairwise(sizes)))
        self.conv, self.bn, self.pool = (
            nn.Conv2d(3, 8, 7, 2, 3, bias=False),
            nn.BatchNorm2d(8),
            nn.MaxPool2d(3, 2, 1),
        )

    def forward(self, x):
        return self.head(self.blocks(self.pool(F.relu(self.bn(self.conv(x))))).mean((2, 3)))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return opregistry.load(resnet(tmp_path_factory.mktemp("resnet")))


@pytest.mark.parametrize("example", [EXAMPLE, torch.zeros(1, 3, 32, 32)], ids=["named", "blank"])
def test_a_resnet_gets_its_weights_and_keeps_its_mode_and_parameters(model, example):
    twin, images = ResNet().double(), normal(3, 3, 40, 48)
    parameters, state = list(twin.parameters()), torch.get_rng_state()
    names = opregistry.copy_weights(model, twin, example)
    assert names["blocks.3.skip.0"] == "net_stage2_0_shortcut_conv_weight"
    assert twin.training and all(a is b for a, b in zip(parameters, twin.parameters(), strict=True))
    assert torch.equal(torch.get_rng_state(), state) and twin.bn.weight.tolist() == [1] * 8
    got = twin.eval()(torch.tensor(images).double()).softmax(1)
    np.testing.assert_allclose(got.detach(), model.run({"data": images})[0], atol=1e-5)


@pytest.mark.parametrize(
    ("path", "layer", "message"),
    [
        (
            "blocks.4.bn2",
            nn.BatchNorm2d(8, eps=1e-3),
            r"'blocks.4.bn2'.* eps is 0.001 in the twin, and 1e-05",
        ),
        (
            "blocks.1.conv2",
            nn.Conv2d(4, 4, 3, bias=False),
            r"'blocks.1.conv2'.* padding is 0 in the twin, and 1",
        ),
        (
            "blocks.3.conv2",
            nn.Conv2d(8, 8, 3, 1, 1, bias=False),
            r"'blocks.3.conv2'.* stride is 1 in the twin",
        ),
        ("pool", nn.MaxPool2d(3, 2, 1, ceil_mode=True), r"max_pool2d in 'pool'.* ceil_mode=False\."),
        ("pool", nn.MaxPool2d(3, 2, ceil_mode=True), r"'pool'.* ceil_mode=False, padding=1"),
        ("blocks.2.act", nn.SiLU(), r"'blocks.2.conv2'.* twin applies silu, and the model relu"),
        ("blocks.0.bn3", nn.BatchNorm2d(8, affine=False), r"'blocks.0.bn3'.* it has no weight"),
        ("head", nn.Linear(32, 7), r"'head'.* weight \[7, 32\].* 'net_fc_weight', with weight \[5, 32\]"),
        ("head", nn.Linear(32, 5, bias=False), r"'head'.* no bias"),
        ("head", nn.Identity(), r"output 0 is \[2, 32\], and the model gives \[2, 5\]"),
        ("head", nn.Sequential(nn.Linear(32, 5), nn.Tanh()), r"output 0 does not.* twin applies tanh"),
        ("spare", nn.Linear(2, 2), r"no weight for the twin's 'spare.weight' and 1 more"),
    ],
)
def test_a_difference_is_named_and_the_twin_stays_as_it_was(model, path, layer, message):
    twin = ResNet()
    owner, _, name = path.rpartition(".")
    setattr(twin.get_submodule(owner), name, layer)
    before = copy.deepcopy(twin.state_dict())
    with pytest.raises(opregistry.Error, match=message):
        opregistry.copy_weights(model, twin, EXAMPLE)
    torch.testing.assert_close(twin.state_dict(), before, rtol=0, atol=0)


class Frozen(nn.Module):
    def __init__(self, channels):
        super().__init__()
        for name in ("weight", "bias", "running_mean", "running_var"):
            self.register_buffer(name, torch.ones(channels))
        self.eps = 1e-3

    def forward(self, x):
        scale = self.weight * (self.running_var + self.eps).rsqrt()
        return (x - self.running_mean[:, None, None]) * scale[:, None, None] + self.bias[:, None, None]


@pytest.mark.parametrize("norm", [nn.BatchNorm2d, Frozen])
def test_caffe2s_affine_channels_and_folded_norms_fill_batch_norms(tmp_path, norm):
    shapes = {"a_w": (4, 3, 1, 1), "s": (4,), "b": (4,), "c_w": (4, 4, 1, 1), "c_b": (4,), "slope": (1,)}
    arrays = {name: netdefs.floats(*shape, seed=index) for index, (name, shape) in enumerate(shapes.items())}
    steps = [
        netdefs.op("Conv", "data a_w", "x", kernel=1),
        netdefs.op("AffineChannel", "x s b", "x"),
        netdefs.op("PRelu", "x slope", "y"),
        netdefs.op("Conv", "y c_w c_b", "z", kernel=1),
    ]
    model = netdefs.load(tmp_path, netdefs.net(*steps, inputs="data", outputs="z"), netdefs.fills(**arrays))
    twin = nn.Sequential(
        nn.Conv2d(3, 4, 1, bias=False), norm(4), nn.PReLU(4), nn.Conv2d(4, 4, 1, bias=False), norm(4)
    )
    opregistry.copy_weights(model, twin.eval(), EXAMPLE)
    np.testing.assert_allclose(twin(torch.tensor(EXAMPLE["data"])).detach(), model.run(EXAMPLE)[0], atol=1e-5)


class Twin(nn.Module):
    def __init__(self, function, **members):
        super().__init__()
        self.function = function
        for name, member in members.items():
            setattr(self, name, member)

    def forward(self, x):
        return self.function(self, x)


def assert_fills(build, twin, example):
    lowered = built(build, [example])
    copy_by_running(lowered, twin, [example])
    other = torch.tensor(example).flip(0)
    torch.testing.assert_close(twin.eval()(other), to_module(lowered)(other), atol=1e-4, rtol=1e-4)


def stored(g, name, *shape):
    return weight(g, name, np.random.default_rng(list(name.encode())).normal(0, 0.5, shape).astype("f"))


def dense(g, name, x, outputs):
    """As Paddle stores it."""
    return x @ stored(g, f"{name}.w_0", 4, outputs) + stored(g, f"{name}.b_0", outputs)


def attention(g, x):
    x = x + stored(g, "positions", 3, 4)
    for layer in range(2):
        q, k, v = (dense(g, f"{role}{layer}", x, 4) for role in "qkv")
        x = dense(g, f"out{layer}", g.Softmax(q @ g.transpose(k, [0, 2, 1]) / 2) @ v, 4)
        x = g.LayerNormalization(x, stored(g, f"norm{layer}_s", 4), stored(g, f"norm{layer}_b", 4))
    return x


def own_attention(m, x):
    v, q, k = m.v(x), m.q(x), m.k(x)
    return m.out((q @ k.mT / 2).softmax(-1) @ v)


@pytest.mark.parametrize("torchs", [False, True])
def test_square_projections_of_one_input_are_told_apart(torchs):
    def layer():
        if torchs:
            return Twin(lambda m, x: m.all(x, x, x)[0], all=nn.MultiheadAttention(4, 1, batch_first=True))
        return Twin(own_attention, **{name: nn.Linear(4, 4) for name in ("out", "k", "v", "q")})

    layers = nn.Sequential(layer(), nn.LayerNorm(4), layer(), nn.LayerNorm(4))
    twin = Twin(lambda m, x: m.layers(x + m.table), layers=layers, table=nn.Parameter(torch.zeros(1, 3, 4)))
    assert_fills(attention, twin, normal(2, 3, 4))


def test_heads_of_one_shape_are_told_apart_by_the_outputs():
    def run(m, x):
        results = {index: m.heads[index](x) for index in (3, 5, 0, 2, 1, 4)}
        return tuple(results[index] for index in range(6))

    twin = Twin(run, heads=nn.ModuleList(nn.Linear(4, 2) for _ in range(6)))
    assert_fills(lambda g, x: [dense(g, f"head{index}", x, 2) for index in range(6)], twin, normal(3, 4))


@pytest.mark.parametrize(("mode", "kind"), [("lstm", nn.LSTM), ("gru", nn.GRU), ("rnn_tanh", nn.RNN)])
def test_a_recurrent_stack_gets_its_gates_in_torchs_order(mode, kind):
    def build(g, ids):
        def cell(name, inputs):
            rows = 3 * rnn.gate_count(mode)
            shapes = {"wi": (rows, inputs), "wh": (rows, 3), "bi": (rows,), "bh": (rows,)}
            return rnn.Cell(*(stored(g, f"{name}_{role}", *shape) for role, shape in shapes.items()))

        x = g.transpose(g.Gather(stored(g, "words", 9, 5), ids), [1, 0, 2])
        layers = [[cell(f"{side}{inputs}", inputs) for side in "lr"] for inputs in (5, 6)]
        return g.transpose(rnn.recurrent(g, mode, x, layers)[0], [1, 0, 2])

    stack = kind(5, 3, 2, batch_first=True, bidirectional=True)
    twin = Twin(lambda m, ids: m.stack(m.words(ids))[0], stack=stack, words=nn.Embedding(9, 5))
    assert_fills(build, twin, np.int64([[1, 2, 3, 8], [4, 4, 0, 7]]))


class Scale(nn.Module):
    def __init__(self):
        super().__init__()
        self.beta, self.gamma = nn.Parameter(torch.zeros(4)), nn.Parameter(torch.zeros(4))

    def forward(self, x):
        return x * self.gamma + self.beta


@pytest.mark.parametrize("apart", [False, True])
def test_caffes_scale_goes_into_the_batch_norm_or_a_layer_of_its_own(apart):
    def build(g, x):
        statistics = [
            weight(g, role, np.float32([1, 2, 3, 4]) + len(role)) for role in ("s", "bb", "mean", "var")
        ]
        return g.BatchNormalization(x, *statistics) * stored(g, "scale", 4) + stored(g, "shift", 4)

    assert_fills(build, nn.Sequential(nn.BatchNorm1d(4), *[Scale()] * apart), normal(3, 4))


def test_a_twin_that_ties_two_different_weights_is_refused():
    twin = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
    twin[1].weight = twin[0].weight
    with pytest.raises(opregistry.Error, match="unchanged"):
        assert_fills(lambda g, x: dense(g, "b", dense(g, "a", x, 4), 4), twin, normal(3, 4))


def test_bad_arguments_are_errors(model):
    with torch.device("meta"):
        empty = ResNet()
    for arguments, message in [
        ((model, ResNet, EXAMPLE), "must be a torch.nn.Module"),
        ((model, ResNet()), r"example of each of \['data'\]"),
        ((model, empty, EXAMPLE), "meta device"),
        ((model, nn.Bilinear(2, 2, 2), EXAMPLE), "forward cannot take the 1 example"),
        ((3, ResNet()), "takes a model, a path"),
    ]:
        with pytest.raises(opregistry.Error, match=message):
            opregistry.copy_weights(*arguments)


def test_a_weights_file_with_no_graph_goes_by_order(model, tmp_path):
    twin = model.to_torch(EXAMPLE, native=False, nested=True)
    for tensor in twin.state_dict().values():
        tensor.zero_()
    file = shutil.copy(model.files[1], tmp_path / "alone.params")
    names = opregistry.copy_weights(file, twin)
    assert {(path, name) for name, path in twin.legacy_names.items()} <= names.items()
    for path, name in names.items():
        np.testing.assert_array_equal(twin.state_dict()[path], model.weights[name])


def test_with_no_graph_the_shapes_settle_a_transposition_and_an_order():
    arrays = {"b.weight": normal(3, 3), "b.bias": normal(3), "a.weight": normal(5, 4), "a.bias": normal(4)}
    twin = nn.Sequential(nn.Linear(5, 4), nn.Linear(3, 3))
    assert opregistry.copy_weights(arrays, twin)["0.bias"] == "a.bias"
    np.testing.assert_array_equal(twin[1].weight.detach(), normal(3, 3).T)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"a_w": (2, 2), "b_w": (2, 2), "c_w": (2, 2)}, "fits both as it is and transposed"),
        ({"a_w": (3, 2), "b_w": (2, 2), "c_w": (2, 2)}, "ambiguous whether 'b_w' or 'c_w'"),
        ({"fc10_w": (2, 2), "fc9_w": (2, 2), "out_w": (3, 2)}, "ambiguous whether 'fc10_w' or 'fc9_w'"),
        ({"a_w": (2, 2), "c_w": (3, 2)}, r"twin has 2 and the file 1 of the kind weight \[2, 2\]"),
        ({"a_w": (2, 2), "b_w": (2, 2), "c_w": (3, 2), "what": (2,)}, "'what' does not say"),
    ],
)
def test_with_no_graph_what_is_ambiguous_is_refused(shapes, message):
    twin = nn.Sequential(*(nn.Linear(2, size, bias=False) for size in (2, 2, max(shapes.values())[0])))
    with pytest.raises(opregistry.Error, match=message):
        opregistry.copy_weights({name: normal(*shape) for name, shape in shapes.items()}, twin)


def test_with_no_graph_an_example_shows_layers_that_run_out_of_order():
    twin = Twin(lambda m, x: m.a(m.b(x)), a=nn.Conv1d(2, 2, 3), b=nn.Conv1d(2, 2, 3))
    arrays = {
        f"{name}_{role}": normal(*shape) for name in "xy" for role, shape in [("w", (2, 2, 3)), ("b", (2,))]
    }
    with pytest.raises(opregistry.Error, match="declares 'a' before 'b' and runs it after"):
        opregistry.copy_weights(arrays, twin, normal(1, 2, 9))
