"""What `to_torch` gives behaves as any other nn.Module."""

import copy
import io
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import opregistry
from opregistry.backends.torch.module import to_module
from opregistry.graph import DType, training
from support.built_graphs import built, normal, weight

SHAPES = Path(__file__).parents[2] / "examples" / "shapes"


@pytest.fixture(scope="module")
def model():
    return opregistry.load(SHAPES)


@pytest.fixture
def images():
    return torch.rand(4, 3, 32, 32) * 255


def test_it_starts_in_eval_mode_and_gives_what_run_gives(model, images, device):
    [want] = model.run({"data": images.numpy()})
    for native in (False, True):
        got = model.to_torch(native=native).to(device)(images.to(device))
        np.testing.assert_allclose(got.detach().cpu(), want, atol=1e-5)


def test_weights_are_in_layers_and_answer_to_their_legacy_names(model):
    module = model.to_torch()
    assert isinstance(module.stem, nn.Conv2d) and isinstance(module.fc, nn.Linear)
    assert isinstance(module.stem_bn, nn.BatchNorm2d)
    assert (
        module.get_parameter("stem_bn_gamma")
        is module.get_parameter("stem_bn.weight")
        is module.stem_bn.weight
    )
    assert module.get_buffer("stem_bn_moving_var") is module.stem_bn.running_var
    stored, state = opregistry.load_weights(SHAPES / "shapes-0000.params"), module.state_dict()
    assert stored.keys() == module.legacy_names.keys()
    for name, path in module.legacy_names.items():
        np.testing.assert_array_equal(state[path], stored[name])


def test_training_it_changes_neither_the_model_nor_another_module(model, images):
    trained, other = model.to_torch().train(), model.to_torch()
    before = other(images)
    trained(images)[:, 0].sum().backward()
    torch.optim.SGD(trained.parameters(), 1.0).step()
    assert not torch.equal(trained.eval()(images), before)
    assert torch.equal(other(images), before) and torch.equal(model.to_torch()(images), before)
    other.load_state_dict(trained.state_dict())
    assert torch.equal(other(images), trained(images))


def test_making_it_leaves_the_random_generator_alone(model):
    before = torch.get_rng_state()
    with torch.inference_mode():
        module = model.to_torch()
    assert torch.equal(torch.get_rng_state(), before)
    assert not any(tensor.is_inference() for tensor in module.state_dict().values())


def test_copies_keep_a_new_head(model, images):
    module = model.to_torch()
    module.fc = nn.Linear(16, 7)
    file = io.BytesIO()
    torch.save(module, file)
    file.seek(0)
    for other in (
        copy.deepcopy(module),
        pickle.loads(pickle.dumps(module)),
        torch.load(file, weights_only=False),
    ):
        assert other.fc.weight.data_ptr() != module.fc.weight.data_ptr()
        assert torch.equal(other(images), module(images))


def masked(g, x):
    """A weight, a stored constant, a cast and a made tensor, all of which must follow the module's type."""
    mask = g.cast(x > 0, DType.FLOAT) + g.full_like(x, 2) + g.const(normal(3))
    return mask @ weight(g, "w", normal(3, 3))


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.float16])
def test_to_a_dtype_and_a_device(dtype, device):
    x, module = torch.randn(5, 3), to_module(built(masked, [normal(5, 3)]))
    want = module(x).to(device, dtype)
    torch.testing.assert_close(module.to(device, dtype)(x.to(device, dtype)), want, atol=0.05, rtol=0.05)


def test_autocast_trains(model, images, device):
    module, images = model.to_torch().to(device).train(), images.to(device)
    want = module(images)
    with torch.autocast(device, torch.bfloat16):
        got = module(images)
    got[:, 0].sum().backward()
    torch.testing.assert_close(got.float(), want, atol=0.15, rtol=0)
    assert all(
        each.grad.dtype == torch.float32 and each.grad.isfinite().all() for each in module.parameters()
    )


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_with_large_numbers_and_a_custom_gradient(dtype, device):
    lowest = float(np.finfo(np.float32).min)

    def build(g, x):
        y = x @ weight(g, "w", normal(3, 3))
        [y] = training.custom_gradient(
            g, [y], lambda y: [y * 2], lambda y, _, dy: [dy @ g.const(np.eye(3, dtype="f"))]
        )
        return g.max(g.Pad(g.Clip(g.Where(y > -99, y, lowest), -1e20), [0, 1, 0, 0], lowest), [1])

    module, x = to_module(built(build, [normal(2, 3)])).to(device), torch.ones(1, 3, device=device)
    with torch.autocast(device, dtype):
        result = module(x)
    result.backward()
    assert result.item() == pytest.approx(2 * normal(3, 3).sum(0).max(), rel=0.02)
    assert module.get_parameter("w").grad.sum() == 3


def test_compile_takes_a_training_step_whole(model, images, device):
    eager, compiled = (model.to_torch(losses=True).to(device).train() for _ in range(2))
    inputs = images.to(device), torch.tensor([0.0, 1, 2, 3], device=device)
    for module in (eager, torch.compile(compiled, fullgraph=True, backend="aot_eager")):
        module(*inputs).sum().backward()
    torch.testing.assert_close(compiled.state_dict(), eager.state_dict())
    torch.testing.assert_close(compiled.stem.weight.grad, eager.stem.weight.grad, atol=1e-4, rtol=1e-4)


def test_export_keeps_sizes_symbolic():
    def build(g, x):
        batch, channels, length = g.sizes(x)
        return g.reshape(x, [batch, channels * length]) / g.cast(length * 2 + 1, DType.FLOAT)

    module = to_module(built(build, [normal(2, 3, 4)]))
    free = torch.export.Dim.DYNAMIC
    exported = torch.export.export(module, (torch.randn(2, 3, 4),), dynamic_shapes=[{0: free, 2: free}])
    other = torch.randn(5, 3, 7)
    torch.testing.assert_close(exported.module()(other), other.flatten(1) / 15)


def test_a_pinned_size_or_another_rank_is_an_error():
    lowered = built(lambda g, x: g.Relu(x), [normal(2, 3)])
    lowered.pinned["input0", 1] = 3
    module = to_module(lowered)
    assert module(torch.ones(7, 3)).shape == (7, 3)
    for shape in [(2, 4), (3,), (2, 3, 1)]:
        with pytest.raises(opregistry.Error, match=r"input0 is .*ported for \[any, 3\]"):
            module(torch.ones(shape))


def test_a_weight_stays_shared_between_a_layer_and_other_uses():
    def build(g, x):
        shared = weight(g, "shared", normal(3, 4))
        return x @ shared @ g.transpose(shared, [1, 0]) + g.sum(shared, [1])

    module, x = to_module(built(build, [normal(2, 3)])), torch.randn(2, 3)
    [parameter] = module.parameters()
    own = torch.tensor(normal(3, 4), requires_grad=True)
    (module(x).sum() + (x @ own @ own.T + own.sum(1)).sum()).backward()
    torch.testing.assert_close(parameter.grad.T, own.grad)


def test_frozen_weights_ask_for_no_gradient():
    def build(g, x):
        early = training.stop_gradient(g, x @ weight(g, "early", normal(3, 3)))
        return early * weight(g, "fixed", normal(3), trains=False) + weight(g, "free", normal(1, 3))

    module = to_module(built(build, [normal(2, 3)]))
    assert [name for name, each in module.named_parameters() if each.requires_grad] == ["free"]
    assert set(module.state_dict()) == {"early.weight", "fixed", "free"}


@pytest.mark.parametrize("unbiased", [False, True])
def test_a_batch_norm_in_its_training_form_updates_only_in_training(unbiased):
    def build(g, x):
        stored = [weight(g, name, np.ones(3, np.float32)) for name in ("bn_s", "bn_b", "bn_rm", "bn_riv")]
        return training.batch_norm(
            g, x, *stored, epsilon=0.5, momentum=0.75, unbiased=unbiased, batch_statistics=True
        )

    module, x = to_module(built(build, [normal(6, 3)])), torch.randn(6, 3)
    want = (x - x.mean(0)) / (x.var(0, correction=0) + 0.5).sqrt() + 1
    for mode, variance in [(False, torch.ones(3)), (True, 0.75 + x.var(0, correction=int(unbiased)) / 4)]:
        torch.testing.assert_close(module.train(mode)(x), want)
        torch.testing.assert_close(module.bn.running_var, variance)


@pytest.mark.parametrize(
    ("kind", "gates", "options"), [("LSTM", 4, {}), ("GRU", 3, {"linear_before_reset": 1})]
)
def test_fused_and_unrolled_recurrent_layers_have_one_gradient(kind, gates, options, device):
    def gradients(lengths):
        def build(g, x):
            shapes = {"w": (2, gates * 5, 4), "r": (2, gates * 5, 5), "b": (2, gates * 10)}
            stored = [weight(g, name, normal(*shape) / 2) for name, shape in shapes.items()]
            return g.op(kind, x, *stored, lengths, hidden_size=5, direction="bidirectional", **options)

        module = to_module(built(build, [normal(6, 3, 4)])).to(device)
        module(torch.tensor(normal(6, 3, 4), device=device)).square().sum().backward()
        return [each.grad for each in module.parameters()]

    torch.testing.assert_close(gradients(None), gradients(np.int32([6, 6, 6])), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("with_features", [False, True])
@pytest.mark.parametrize("native", [False, True])
def test_anchors_never_train_and_what_only_feeds_proposals_may_not(native, with_features):
    def build(g, x, info):
        features = g.Conv(x, weight(g, "body_w", normal(4, 4, 1, 1)))
        scores = g.Conv(features, weight(g, "scores_w", normal(1, 4, 1, 1)))
        anchors = weight(g, "anchors", np.float32([[-8, -8, 8, 8]]))
        rois, _ = g.apply("caffe2::GenerateProposals", scores, features, info, anchors)
        return [rois, *[features] * with_features]

    module = to_module(built(build, [normal(1, 4, 3, 3), normal(1, 3)], free=False, native=native))
    training_now = {name for name, each in module.named_parameters() if each.requires_grad}
    assert training_now == ({"body.weight"} if with_features else {"body.weight", "scores.weight"})


def test_a_core_node_without_its_optional_input_trains():
    def build(g, x, offsets):
        options = {"kernel": (1, 1), "num_filter": 2, "no_bias": True}
        return g.apply(
            "mxnet::_contrib_DeformableConvolution", x, offsets, weight(g, "w", normal(2, 2, 1, 1)), **options
        )

    module = to_module(built(build, [normal(1, 2, 3, 3)] * 2, native=True))
    module(torch.ones(1, 2, 3, 3), torch.zeros(1, 2, 3, 3)).sum().backward()
    assert module.w.grad.flatten().tolist() == [9] * 4


def test_dropout_is_live_only_in_training():
    module = to_module(
        built(lambda g, x: [training.dropout(g, x, 0.75, axes) for axes in ([], [1])], [normal(2, 3)])
    )
    x = torch.ones(400, 50)
    assert all(torch.equal(each, x) for each in module(x))
    single, by_row = module.train()(x)
    assert set(single.unique().tolist()) == {0, 4} and single.mean() == pytest.approx(1, abs=0.05)
    assert single.std(1).min() > 0 and by_row.std(1).max() == 0 and by_row.std() > 0


@pytest.mark.parametrize("ties", ["first", "second"])
@pytest.mark.parametrize("extremum", [training.maximum, training.minimum])
def test_a_tie_gives_one_side_the_whole_gradient(extremum, ties):
    def build(g, a, b):
        return [extremum(g, *pair, ties) for pair in [(a, b), (a, 1.0), (1.0, b), (a - 1, 0.0), (0.0, b - 1)]]

    a, b = (torch.ones(1, requires_grad=True) for _ in range(2))
    torch.cat(to_module(built(build, [normal(1), normal(1)]))(a, b)).sum().backward()
    assert (a.grad.item(), b.grad.item()) == ((3, 0) if ties == "first" else (0, 3))


def test_an_activation_in_place_overwrites_nothing_that_is_read_again():
    def build(g, x):
        total = x + 1
        return [g.Relu(x), g.Relu(total), total * 1.5, g.Relu(g.Identity(x))]

    x = torch.full((2,), -3.0)
    outputs = to_module(built(build, [normal(2)]))(x)
    assert [each[0].item() for each in (x, *outputs)] == [-3, 0, 0, -3, 0]


@pytest.mark.parametrize("second_order", [False, True])
def test_batch_norm_on_large_maps_trains_as_the_plain_one(model, second_order, device):
    x, results = torch.randn(170 if device == "cuda" else 3, 8, 125, 127, device=device) * 3 + 5, []
    upstream = torch.randn_like(x)
    for native, dtype in [(True, torch.float32), (False, torch.float64)]:
        layer = model.to_torch(native=native).stem_bn.to(device, dtype).train().requires_grad_()
        leaves = [x.to(dtype).requires_grad_(), layer.weight, layer.bias]
        y = layer(leaves[0])
        assert ("ByPlanes" in y.grad_fn.name()) == (native and device == "cuda")
        gradients = torch.autograd.grad(y, leaves, upstream.to(dtype), create_graph=second_order)
        if second_order:
            gradients = torch.autograd.grad(gradients[0].square().sum(), leaves[:2])
        results.append([y, layer.running_mean, layer.running_var, *gradients])
    for got, want in zip(*results, strict=True):
        assert (got - want).norm() < 1e-4 * want.norm()


@pytest.mark.parametrize("native", [None, True])
def test_by_default_small_gpu_work_stays_with_torch(model, native, device):
    layer = model.to_torch(native=native).depthwise1.to(device)
    for side in (16, 1200):
        x = torch.randn(1, 8, side, side, device=device)
        y = layer(x)
        is_torchs = y.grad_fn.name().startswith("Convolution")
        assert is_torchs == (native is None and device == "cuda" and side == 16)
        torch.testing.assert_close(y, nn.Conv2d.forward(layer, x))
