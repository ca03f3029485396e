import pytest
import torch

import opregistry
from support.kernel_checks import FLOATS, check_against, check_lowering, unaligned

REDUCTIONS = ["none", "sum", "mean", "batchmean"]
BCE_FORMS = [{"reduce": False}, {"size_average": False}, {}]


def kl_div(x, label, *, reduction, log_target):
    loss = (
        label.exp() * (label - x)
        if log_target
        else torch.where(label > 0, label * (label.abs().log() - x), 0)
    )
    return (
        loss
        if reduction == "none"
        else loss.sum() / {"sum": 1, "mean": x.numel(), "batchmean": len(x)}[reduction]
    )


def bce(x, target, weight=None, *, size_average=True, reduce=True):
    loss = -(target * (x + 1e-12).log() + (1 - target) * (1 - x + 1e-12).log()) * (
        1 if weight is None else weight
    )
    return loss if not reduce else loss.mean() if size_average else loss.sum()


def gradient_of(function, upstream_at):
    def gradient(x, *others, **attributes):
        others = list(others)
        upstream = others.pop(upstream_at - 1)
        loss = function(x.requires_grad_(), *others, **attributes)
        return torch.autograd.grad(loss, x, upstream.view(loss.shape))

    return gradient


def kl_inputs(shape, dtype, device="cpu"):
    return [-torch.rand(shape).to(device, dtype) * 3, (torch.rand(shape) - 0.2).to(device, dtype)]


def bce_inputs(shape, weight_shape, dtype, device="cpu"):
    weights = [] if weight_shape is None else [torch.rand(weight_shape)]
    return [each.to(device, dtype) for each in (torch.rand(shape) * 0.9 + 0.05, torch.rand(shape), *weights)]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("log_target", [False, True])
@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_kldiv_loss(reduction, log_target, dtype, device):
    attributes = {"reduction": reduction, "log_target": log_target}
    for inputs in (
        kl_inputs((3, 5), dtype, device),
        list(map(unaligned, kl_inputs((7, 1301), dtype, device))),
    ):
        out, _ = check_against(kl_div, "paddle::kldiv_loss", inputs, attributes, [0])
        check_against(
            gradient_of(kl_div, 2), "paddle::kldiv_loss_grad", [*inputs, torch.rand_like(out)], attributes
        )


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("weight_shape", [None, (7, 5, 261), (5, 1), (1,)])
@pytest.mark.parametrize("attributes", BCE_FORMS)
def test_bce(attributes, weight_shape, dtype, device):
    x, target, *weight = inputs = bce_inputs((7, 5, 261), weight_shape, dtype, device)
    check_against(bce, "thnn::binary_cross_entropy", inputs, attributes, [0])
    as_in_c = lambda *xs, **kw: torch.atleast_1d(bce(*xs, **kw))  # noqa: E731
    out, _ = check_against(as_in_c, "BCECriterion_updateOutput", inputs, attributes, [0])
    check_against(
        gradient_of(bce, 2),
        "BCECriterion_updateGradInput",
        [x, target, torch.rand_like(out), *weight],
        attributes,
    )


def test_a_confident_mistake_costs_the_logarithm_of_epsilon(device):
    x = torch.tensor([0.0, 1], device=device)
    loss = opregistry.lookup("BCECriterion")(x, 1 - x, sizeAverage=False, reduce=False)
    assert loss.tolist() == pytest.approx([27.631021] * 2)


@pytest.mark.parametrize("bad", [-0.1, 1.5, float("nan")])
def test_an_input_that_is_no_probability(bad, device):
    x, op = torch.tensor([0.5, bad], device=device), opregistry.lookup("thnn::binary_cross_entropy")
    if device == "cuda":
        assert op(x, torch.ones_like(x), reduce=False).isnan().tolist() == [False, True]
        return
    with pytest.raises(opregistry.Error, match="element 1"):
        op(x, torch.ones_like(x))


def test_empty_zero_dimensional_and_strided(device):
    kl, entropy = opregistry.lookup("paddle::kldiv_loss"), opregistry.lookup("thnn::binary_cross_entropy")
    empty = torch.ones(0, 3, device=device)
    assert kl(empty, empty, reduction="none").shape == (0, 3) and kl(empty, empty, reduction="sum").isnan()
    assert entropy(empty, empty, size_average=False) == 0
    check_against(bce, "thnn::binary_cross_entropy", bce_inputs((), None, torch.float32, device), {}, [0])
    strided = [each.T[::2] for each in kl_inputs((6, 8), torch.float32, device)]
    check_against(kl_div, "paddle::kldiv_loss", strided, {"reduction": "none", "log_target": False}, [0])


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_kldiv_lowerings(reduction, dtype):
    inputs, attributes = kl_inputs((3, 5), dtype), {"reduction": reduction, "log_target": reduction == "sum"}
    check_lowering("paddle::kldiv_loss", inputs, attributes, [0])
    upstream = torch.rand((3, 5) if reduction == "none" else (1,)).to(dtype)
    check_lowering("paddle::kldiv_loss_grad", [*inputs, upstream], attributes)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("attributes", "weight_shape"), list(zip(BCE_FORMS, [(5,), None, (3, 5)], strict=True))
)
def test_bce_lowerings(attributes, weight_shape, dtype):
    x, target, *weight = inputs = bce_inputs((3, 5), weight_shape, dtype)
    check_lowering("thnn::binary_cross_entropy", inputs, attributes, [0])
    check_lowering("BCECriterion_updateOutput", [x.view(5, 3), *inputs[1:]], attributes, [0])
    upstream = torch.rand((1,) if attributes.get("reduce", True) else (3, 5)).to(dtype)
    check_lowering("BCECriterion_updateGradInput", [x, target, upstream, *weight], attributes)


def test_bad_calls():
    x = torch.rand(2, 3)
    with pytest.raises(opregistry.Error, match="but label is"):
        opregistry.lookup("paddle::kldiv_loss")(x, x.T)
    with pytest.raises(opregistry.Error, match="reduction"):
        opregistry.lookup("paddle::kldiv_loss")(x, x, reduction="average")
    with pytest.raises(opregistry.Error, match="broadcast"):
        opregistry.lookup("BCECriterion")(x, x, torch.rand(2))
