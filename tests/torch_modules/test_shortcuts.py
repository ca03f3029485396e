"""Usual calls never leave the core. All that torch and NumPy promise must hold for them, and for the rest."""

import gc
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torch.autograd.forward_ad as forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import opregistry
import opregistry.torch

P_NORM = opregistry.lookup("paddle::p_norm")
DEPTHWISE = {"kernel": (3, 3), "num_filter": 2, "num_group": 2, "no_bias": True}
both_routes = pytest.mark.parametrize("p_norm", [P_NORM, torch.ops.paddle.p_norm], ids=["lookup", "ops"])


def python_functions_run_by(action):
    names = []
    action()
    sys.setprofile(lambda frame, event, _: event == "call" and names.append(frame.f_code.co_filename))
    try:
        action()
    finally:
        sys.setprofile(None)
    return [name for name in names if name.startswith(opregistry.__path__[0])]


@both_routes
@pytest.mark.parametrize("requires_grad", [False, True])
def test_a_usual_call_runs_at_most_one_function_of_ours(p_norm, requires_grad):
    x = torch.rand(3, 4, requires_grad=requires_grad)

    def step():
        y = p_norm(x, porder=3, axis=0)
        if requires_grad:
            y.sum().backward()

    assert len(python_functions_run_by(step)) == (p_norm is P_NORM)


def test_arrays_however_they_lie():
    x = np.arange(12, dtype=np.float32).reshape(3, 4)
    assert len(python_functions_run_by(lambda: P_NORM(x))) == 1
    unaligned = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(3, 4)
    for each in x, np.asfortranarray(x), x.astype(">f4"), unaligned, x.view(np.recarray):
        np.testing.assert_allclose(P_NORM(each), np.linalg.norm(x, axis=-1), rtol=1e-6, strict=True)


@both_routes
def test_each_set_of_attributes_has_its_own_gradient(p_norm, device):
    x = torch.rand(3, 4, dtype=torch.float64, device=device, requires_grad=True)
    # More than the core remembers.
    orders = [(1 + index / 8, index % 2) for index in range(80)]
    ours = sum(p_norm(x, porder=p, axis=axis, epsilon=0.0).sum() for p, axis in orders)
    theirs = sum(x.norm(p, axis).sum() for p, axis in orders)
    torch.testing.assert_close(*(torch.autograd.grad(each, x)[0] for each in (ours, theirs)))


def test_tensors_that_are_only_marked_as_negated_or_zero(device):
    x, label = torch.rand(2, 3, 4, device=device)
    loss = opregistry.lookup("paddle::kldiv_loss")
    assert torch.equal(loss(x._neg_view(), label), loss(-x, label))
    zeros = torch._efficientzerotensor(2, 3, 4, device=device)
    for each in zeros[0], zeros[1]:
        assert torch.equal(loss(each, label), loss(0 * x, label))


def test_a_wrapper_with_no_memory_is_not_read():
    x = torch.rand(3, 4)
    assert torch.equal(torch._from_functional_tensor(P_NORM(torch._to_functional_tensor(x))), P_NORM(x))


@both_routes
def test_results_are_ordinary_tensors(p_norm, device):
    x = torch.rand(3, 4, device=device)
    assert p_norm(x).resize_(100).shape == (100,)
    with torch.inference_mode():
        assert p_norm(x).is_inference()
    with torch.no_grad():
        assert not p_norm(torch.nn.Parameter(x)).requires_grad


@both_routes
def test_what_is_saved_follows_autograds_rules(p_norm):
    leaf = torch.rand(3, 4, requires_grad=True)
    y = p_norm(x := leaf * 1)
    x += 1
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        y.sum().backward()
    checkpoint(p_norm, leaf, use_reentrant=False).sum().backward()
    torch.testing.assert_close(leaf.grad, leaf / leaf.norm(dim=1, keepdim=True))


@both_routes
def test_nothing_outlives_a_call(p_norm):
    gc.disable()
    try:
        x = torch.rand(4, 3, requires_grad=True).T
        y = p_norm(x)
        y.sum().backward(retain_graph=True)
        watched = [weakref.ref(x), weakref.ref(y)]
        del x, y
        assert [each() for each in watched] == [None, None]
    finally:
        gc.enable()


@both_routes
def test_a_tangent_is_refused_and_not_dropped(p_norm):
    x = torch.rand(3, 4)
    with forward_ad.dual_level():
        torch.testing.assert_close(p_norm(x), x.norm(dim=1))
        with pytest.raises(opregistry.Error, match="forward-mode"):
            p_norm(forward_ad.make_dual(x, x))


@both_routes
def test_subclasses_meta_tensors_and_dispatch_modes_see_the_operator(p_norm):
    class Marked(torch.Tensor):
        pass

    class Listing(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
            seen.append(str(function))
            return function(*arguments, **keywords or {})

    x, seen = torch.rand(3, 4), []
    assert type(p_norm(x.as_subclass(Marked))) is Marked
    assert p_norm(x.to("meta").requires_grad_()).shape == (3,)
    with Listing():
        p_norm(x)
    assert seen == ["opregistry.paddle_p_norm.default"]


def test_function_modes_the_profiler_and_torchscript_see_torch_ops():
    class Listing(TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), keywords=None):
            seen.append(function)
            return function(*arguments, **keywords or {})

    def norm(x):
        return torch.ops.paddle.p_norm(x, axis=0)

    x, seen = torch.rand(3, 4), []
    with Listing():
        norm(x)
    assert seen == [torch.ops.paddle.p_norm]
    with torch.autograd.profiler.profile() as profile:
        norm(x)
    assert "paddle::p_norm" in [event.name for event in profile.function_events]
    assert torch.equal(torch.jit.script(norm)(x), norm(x))


@pytest.mark.parametrize(
    ("arguments", "keywords"),
    [
        ((), {"axis": 1.0}),
        ((), {"axis": [1]}),
        ((), {"size": 1}),
        ((2.0,), {"porder": 2.0}),
        ((2.0,) * 9, {}),
    ],
)
def test_torch_ops_keeps_to_its_schema(arguments, keywords):
    with pytest.raises(RuntimeError, match=r"paddle::p_norm|function_schema"):
        torch.ops.paddle.p_norm(torch.rand(3, 4), *arguments, **keywords)


@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize("spoil", [torch.Tensor.to_sparse, torch.Tensor.to_mkldnn, torch.Tensor.cfloat])
def test_tensors_that_no_kernel_takes(spoil, requires_grad):
    with pytest.raises(opregistry.Error, match="p_norm: it takes no torch"):
        P_NORM(spoil(torch.rand(3, 4)).requires_grad_(requires_grad))


@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_a_nested_tensor_is_refused():
    with pytest.raises(opregistry.Error, match="p_norm: it takes no nested"):
        P_NORM(torch.nested.nested_tensor([torch.rand(3, 4), torch.rand(2, 4)]))


@both_routes
def test_tracing_before_dispatch_keeps_the_call(p_norm):
    first, second = torch.rand(2, 3, 4)
    traced = make_fx(lambda x: p_norm(x), pre_dispatch=True)(first)
    torch.testing.assert_close(traced(second), second.norm(dim=1))


def test_unusual_attributes():
    x, endless = torch.rand(3, 4), []
    endless.append(endless)
    for order in np.longdouble(3), np.int8(3), np.array(3.0), torch.tensor(3):
        assert torch.equal(P_NORM(x, porder=order), P_NORM(x, porder=3))
    for order in endless, 3j, "\ud800", 2**70, [[3]]:
        with pytest.raises(opregistry.Error, match="attribute porder cannot be"):
            P_NORM(x, porder=order)


def test_a_call_is_not_taken_for_an_earlier_one():
    x = torch.rand(3, 4)
    for _ in range(2):
        for each in x, x.double(), x.T, x[None]:
            for axis in 0, 1, True, 1.0:
                torch.testing.assert_close(P_NORM(each, axis=axis), each.norm(dim=int(axis)))
        with pytest.raises(opregistry.Error, match="axis"):
            P_NORM(x, axis=1.5)
    image, weight, pad = torch.rand(1, 2, 4, 4), torch.rand(2, 1, 3, 3), [0, 0]
    for pad[0] in 0, 1, 0:
        got = torch.ops.mxnet.Convolution(image, weight, pad=pad, **DEPTHWISE)
        torch.testing.assert_close(got, torch.conv2d(image, weight, padding=pad, groups=2))


def focal_gradient(**attributes):
    scores = torch.linspace(0, 1, 8).reshape(1, 2, 2, 2).requires_grad_()
    labels = torch.ones(1, 1, 2, 2, dtype=torch.int32)
    loss, _ = torch.ops.caffe2.SoftmaxFocalLoss(scores, labels, torch.ones(1), num_classes=2, **attributes)
    return scores, torch.autograd.grad(loss, scores, create_graph=True)[0]


def test_a_zero_attribute_keeps_its_sign():
    positive, negative = (focal_gradient(scale=scale)[1] for scale in (0.0, -0.0))
    assert torch.equal(positive.signbit(), ~negative.signbit())


def test_threads_that_make_like_calls():
    x = torch.rand(80, 80, dtype=torch.float64)

    def agrees(order):
        return torch.allclose(P_NORM(x, porder=order), x.norm(order, 1))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(agrees, [1, 2, 2, 2, 3] * 40))


def test_second_derivatives_of_a_convolution():
    inputs = [torch.rand(2, size, 3, 3, dtype=torch.float64, requires_grad=True) for size in (2, 1)]
    convolve = torch.ops.mxnet.Convolution
    assert torch.autograd.gradgradcheck(lambda *each: convolve(*each, **DEPTHWISE), inputs, fast_mode=True)


def test_no_second_derivative_passes_over_an_output_that_has_no_gradient():
    scores, gradient = focal_gradient()
    with pytest.raises(opregistry.Error, match="SoftmaxFocalLoss has no second derivative"):
        torch.autograd.grad(gradient.square().sum(), scores)


def test_out_follows_torchs_rules():
    dy, x, weight = torch.rand(1, 2, 2, 2), torch.rand(1, 2, 4, 4), torch.rand(2, 1, 3, 3)

    def into(buffer, dy=dy):
        backward = opregistry.lookup("mxnet::_backward_Convolution")
        return backward(dy, x, weight, req="null,write", out=[None, buffer], **DEPTHWISE)[1]

    want = into(torch.empty_like(weight))
    assert torch.equal(into(torch.empty_like(weight)._neg_view()), want)
    with torch.inference_mode():
        frozen = into(torch.empty_like(weight))
    assert torch.equal(frozen, want)
    with pytest.raises(RuntimeError, match="inference tensor"):
        into(frozen)
    with forward_ad.dual_level(), pytest.raises(opregistry.Error, match="forward-mode"):
        into(torch.empty_like(weight), forward_ad.make_dual(dy, dy))


WITHOUT_PRIVATE_NAMES = """
import sys, pytest, torch, opregistry

with pytest.MonkeyPatch.context() as patch:
    patch.delattr(torch.Tensor, "__dlpack_c_exchange_api__")
    with pytest.raises(opregistry.Error, match="is not supported: it has no Tensor.__dlpack"):
        import opregistry.torch
with pytest.MonkeyPatch.context() as patch:
    for name in "_len_torch_dispatch_stack", "_is_any_autocast_enabled", "_dynamo", "_autograd":
        patch.delattr(torch._C, name)
    del sys.modules["opregistry.backends.torch.ops.internals"], opregistry.backends.torch.ops.internals
    import opregistry.torch
x = torch.rand(3, 4, requires_grad=True)
for p_norm in opregistry.lookup("paddle::p_norm"), torch.ops.paddle.p_norm:
    torch.testing.assert_close(torch.autograd.grad(p_norm(x).sum(), x)[0], x / x.norm(dim=1, keepdim=True))
"""


def test_a_torch_that_lacks_a_private_name():
    subprocess.run([sys.executable, "-c", WITHOUT_PRIVATE_NAMES], check=True)
