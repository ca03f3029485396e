"""python style_scenarios.py NAME PLUGIN: each style of source against PyTorch, on every device there is."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scenarios import close

import opregistry
from opregistry.formats.paddle.schema import SCHEMA

FOLDER = Path(sys.argv[2]).parent
torch.backends.cudnn.allow_tf32 = False


def numbers(*shapes, dtype=torch.float32):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator).to(DEVICE, dtype).requires_grad_() for shape in shapes]


def same(got, want, tolerance=2e-5):
    torch.testing.assert_close(got, want, rtol=tolerance, atol=tolerance, check_device=False)


def first(result):
    return result[0] if isinstance(result, tuple) else result


def matches(function, reference, inputs):
    got, want = first(function(*inputs)), reference(*inputs)
    same(got, want)
    weights = torch.linspace(-1, 2, want.numel(), device=DEVICE).reshape(want.shape)
    same(*(torch.autograd.grad(each, inputs, weights.to(each.dtype)) for each in (got, want)))


def matches_in_a_graph(model, reference, inputs):
    feeds = {name: x.detach().cpu().numpy() for name, x in zip(model.input_names, inputs, strict=True)}
    same(torch.tensor(model.run(feeds, device=DEVICE)[0]), reference(*inputs))
    matches(model.to_torch(feeds).to(DEVICE), reference, inputs)


def symbol(names, weights=None, **attributes):
    nodes = [{"op": "null", "name": name, "inputs": []} for name in names]
    inputs = [[index, 0, 0] for index in range(len(names))]
    nodes.append({"op": "Layer", "name": "y", "attrs": attributes, "inputs": inputs})
    (FOLDER / "m-symbol.json").write_text(json.dumps({"nodes": nodes, "heads": [[len(names), 0, 0]]}))
    return opregistry.load(FOLDER / "m-symbol.json", weights or {})


FORMULAS = [
    lambda x: x.transpose(0, 2),
    lambda x: x.flip(3).permute(1, 2, 3, 0),
    lambda x: F.pad(x, (2, 2, 1, 1))[..., :4, 1:7],
    lambda x: torch.cat([x[:, 1:], x], 1),
    lambda x: x.argmax(1),
    lambda x: x / x.amax(2, keepdim=True),
    lambda x: 9 * F.avg_pool2d(x, 3, 1),
    lambda x: F.max_unpool2d(x[..., :2, :2], F.max_pool2d(x, 2, return_indices=True)[1], 2),
    lambda x: F.unfold(x, 2).transpose(0, 1),
    lambda x: F.fold(x.reshape(12, 2, 4).transpose(0, 1), 4, 2, stride=2),
    lambda x: F.interpolate(x, scale_factor=2),
    lambda x: x.softmax(2),
    lambda x: x.mT @ x,
    lambda x: F.pad(1 - x.reshape(6, 16).clamp(-0.5, 0.5), (2, 2)),
    lambda x: x.reshape(6, 16)[:, :5].T,
    lambda x: x.reshape(6, 16)[range(6), range(1, 12, 2)],
    lambda x: (3 * x).trunc(),
]


def mxnet_properties():
    layer = opregistry.lookup("Layer")

    def gate(x, w, b):
        return 1.5 * F.linear(x, w, b).sigmoid()

    def patches(x, w):
        return F.conv2d(x, w, stride=2, padding=1)

    shapes = (5, 3), (4, 3), (4,)
    for dtype in (torch.float32, torch.float64):
        matches(lambda *xs: layer(*xs, kind="gate", scale=1.5), gate, numbers(*shapes, dtype=dtype))
    halves = numbers(*shapes, dtype=torch.float16)
    same(layer(*halves, kind="gate", scale=1.5), gate(*halves), 4e-3)
    matches_in_a_graph(symbol("xwb", kind="gate", scale="1.5"), gate, numbers(*shapes))
    images = numbers((2, 3, 7, 6), (4, 3, 3, 2))
    matches(lambda *xs: layer(*xs, kind="patches", kernel=(3, 2)), patches, images)
    matches_in_a_graph(symbol("xw", kind="patches", kernel="(3, 2)"), patches, images)

    [x] = numbers((2, 3, 4, 4))
    for index, formula in enumerate(FORMULAS):
        want = formula(x).flatten().float()
        same(layer(x.detach(), kind="formula", formula=index), F.pad(want, (0, 512 - len(want))))

    x, w, b = numbers(*shapes)
    for inputs, attributes, message in [
        ([x, w], {"kind": "gate"}, r"takes the inputs \[data, weight, bias\]"),
        ([x, w, b[:2]], {"kind": "gate"}, r"\[2\] should be \[4\]"),
        ([x], {"kind": "other"}, "kind cannot be 'other'"),
        ([x], {"kind": "noise", "scael": 1}, "no attribute scael"),
    ]:
        with pytest.raises(opregistry.Error, match=message):
            layer(*inputs, **attributes)
    auxiliary_states_change_only_in_training(layer, x)
    a_random_forward_has_its_own_gradient_or_none(layer, x)
    a_kernel_for_the_gpu_alone(layer, x.detach())


def auxiliary_states_change_only_in_training(layer, x):
    mean, moved = torch.ones(3, device=DEVICE), (1 + x.detach().mean(0)) / 2
    same(layer(x.detach(), mean, kind="center"), x - 1)
    layer(x, mean, kind="center").sum().backward()
    same(mean, moved)
    feeds = {"x": x.detach().cpu().numpy()}
    module = symbol("xm", {"m": np.ones(3, np.float32)}, kind="center").to_torch(feeds).to(DEVICE)
    same(module.eval()(x), x - 1)
    module.train()(x).sum().backward()
    same(module.eval()(x), x - moved)


def a_random_forward_has_its_own_gradient_or_none(layer, x):
    module = symbol("x", kind="noise").to_torch({"x": x.detach().cpu().numpy()}).to(DEVICE)
    same(torch.autograd.grad(0 * module(x).sum(), x)[0], 0 * x)
    earlier, latest = module(x), module(x)
    same(torch.autograd.grad(latest.sum(), x)[0], latest / x)
    for result in (earlier, layer(x, kind="noise")):
        with pytest.raises(opregistry.Error, match="Forward is random"):
            result.sum().backward()


def a_kernel_for_the_gpu_alone(layer, x):
    if DEVICE == "cpu":
        with pytest.raises(opregistry.Error, match="wrote no output"):
            layer(x, kind="gpu_only")
        return
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        same(layer(x + 1, kind="gpu_only", scale=3).cpu(), 3 * (x + 1))
    with pytest.raises(opregistry.Error, match="CUDA failed"):
        layer(x.new_ones(2000), kind="gpu_only")


def net(kind, inputs, arguments=""):
    reads = " ".join(f'input: "{name}"' for name in inputs)
    text = f'op {{ type: "{kind}" {reads} output: "y" {arguments} }} external_output: "y" '
    (FOLDER / "predict_net.pbtxt").write_text(text + reads.replace("input", "external_input"))
    return opregistry.load(FOLDER / "predict_net.pbtxt", {})


def caffe2_math():
    def patches(x, w):
        return 0.5 * F.conv2d(F.pad(x, (0, 0, 2, 0)), w)

    inputs = numbers((3, 5, 6), (4, 3, 2, 2))
    matches(lambda *xs: opregistry.lookup("Patches")(*xs, scale=0.5), patches, inputs)
    matches_in_a_graph(net("Patches", "xw", 'arg { name: "scale" f: 0.5 }'), patches, inputs)
    x = inputs[0].detach()
    same(opregistry.lookup("Cubed")(x), x**3)
    array = x.cpu().numpy().reshape(3, -1)
    for name in ["RowRecord"] + ["RowRecordOnGpu"] * (DEVICE == "cuda"):
        model = net(name, "x")
        close(model.run({"x": array}, device=DEVICE)[0], array.max(1))
        close(model.run({"x": -array}, device=DEVICE)[0], abs(array).max(1))


def program(kind, inputs, outputs):
    """The slots map to strings, in which each letter is a matrix."""

    def node(kind, inputs, outputs, column=None):
        slots = [
            [{"parameter": k, "arguments": list(v)} for k, v in each.items()] for each in (inputs, outputs)
        ]
        attrs = [] if column is None else [{"name": "col", "type": 0, "i": column}]
        return {"type": kind, "inputs": slots[0], "outputs": slots[1], "attrs": attrs}

    fed, fetched = "".join(inputs.values()), "".join(outputs.values())
    ops = [node("feed", {"X": ["feed"]}, {"Out": name}, i) for i, name in enumerate(fed)]
    ops.append(node(kind, inputs, outputs))
    ops += [node("fetch", {"X": name}, {"Out": ["fetch"]}, i) for i, name in enumerate(fetched)]
    matrix = {"type": 7, "dense": {"tensor": {"data_type": 5, "dims": [-1, -1]}}}
    block = {"idx": 0, "parent_idx": -1, "ops": ops, "vars": [{"name": x, "type": matrix} for x in fed]}
    (FOLDER / "m.pdmodel").write_bytes(SCHEMA.new("ProgramDesc", blocks=[block]).SerializeToString())
    return opregistry.load(FOLDER / "m.pdmodel", {})


def fluid_operators():
    project, weigh = opregistry.lookup("project"), opregistry.lookup("weigh")
    assert project.inputs == ("X", "Bias?", "W") and project.attributes["gain"].default == 2
    x, bias, w = numbers((5, 3), (5, 4), (3, 4))
    matches(lambda *xs: project(*xs, gain=3), lambda x, bias, w: 3 * x @ w + bias, [x, bias, w])
    matches(lambda x, w: project(x, None, w), lambda x, w: 2 * x @ w, [x, w])
    same(project(x.double(), None, w.double()), (2 * x.double() @ w.double(), torch.tensor([5]).int()))
    model = program("project", {"X": "x", "W": "w"}, {"Out": "y", "Rows": "r"})
    matches_in_a_graph(model, lambda x, w: 2 * x @ w, [x, w])
    weights = torch.tensor([[1], [1], [3], [3], [3]], device=DEVICE)
    matches(lambda x: weigh(x, _lod_X=[2, 0, 3]), lambda x: weights * x, [x])
    for call, message in [
        (lambda: project(x, None, w, gain=0), "gain cannot be 0"),
        (lambda: project(x, None, x), "X has 3 columns"),
        (lambda: project(x), "input W is missing"),
        (lambda: weigh(x), "reads the LoD of X"),
        (lambda: weigh(x, _lod_X=[2, 2]), "do not add up"),
    ]:
        with pytest.raises(opregistry.Error, match=message):
            call()


def tensor_api():
    x = 3 * numbers((3, 4))[0].detach()
    best = x.argmax(1)
    want = *x.sort(1, descending=True), best, x[:, best], x[x > 0], x.sigmoid() - x.amax(0, keepdim=True)
    want += x.cumsum(0), x.int().sum(1), x.reshape(-1, 2).T, x[1:2]
    same(opregistry.lookup("assorted_api")(x), want)
    before = x.clone()
    same((opregistry.lookup("doubled")(x), x), (2 * before, before))

    def joined(a, b, c):
        return a * torch.cat([b, c])

    inputs = numbers((3, 2), (1, 2), (2, 2))
    matches(lambda a, b, c: opregistry.lookup("joined")([a], [b, c]), joined, inputs)
    matches_in_a_graph(program("joined", {"A": "a", "B": "bc"}, {"Out": "y"}), joined, inputs)


def paddle_styles():
    fluid_operators()
    tensor_api()


if __name__ == "__main__":
    opregistry.load_plugin(sys.argv[2])
    for DEVICE in ["cpu", "cuda"][: 1 + torch.cuda.is_available()]:  # noqa: B007
        globals()[sys.argv[1]]()
