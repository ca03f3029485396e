"""Detectron's losses against their formulas. Caffe2 has no CPU kernel to compare with."""

import math
from functools import partial

import pytest
import torch
import torch.nn.functional as F

from opregistry import Error, lookup
from support.kernel_checks import FLOATS, check_against, check_lowering


def focal(logits, labels, normalizer, num_classes, gamma, alpha=0.25, scale=1.0):
    scores, labels = logits.unflatten(1, (-1, num_classes)), labels[:, :, None]
    positive, p = labels == torch.arange(1, num_classes + 1)[:, None, None], scores.sigmoid()
    losses = torch.where(positive, alpha * (1 - p) ** gamma * p.log(), (1 - alpha) * p**gamma * (1 - p).log())
    return -(losses * (labels != -1)).sum() * scale / max(normalizer.item(), 1)


def softmax(scores, num_classes):
    return scores.unflatten(1, (-1, num_classes)).softmax(2).flatten(1, 2)


def smooth(y_hat, y, inside, outside, beta, scale):
    losses = F.smooth_l1_loss(y_hat * inside, y.view_as(y_hat) * inside, reduction="none", beta=beta)
    return (losses * outside).sum() * scale / len(y_hat)


def select(y_hat, y, locations, normalizer, beta, scale):
    chosen = torch.stack([y_hat[n, c : c + 4, row, column] for n, c, row, column in locations.long()])
    return F.smooth_l1_loss(chosen, y, reduction="sum", beta=beta) * scale / max(normalizer.item(), 1)


def cross_entropy(x, targets, scale, normalize):
    kept = targets.view_as(x) != -1
    reduction = "mean" if normalize else "sum"
    return (
        F.binary_cross_entropy_with_logits(x[kept], targets.view_as(x)[kept].double(), reduction=reduction)
        * scale
    )


def labels(high, *shape):
    return torch.randint(-1, high + 1, shape, dtype=torch.int32)


def focal_inputs(foreground):
    return [torch.randn(2, 38, 5, 7) * 3, labels(19, 2, 2, 5, 7), torch.tensor([foreground])]


def select_inputs():
    locations = torch.tensor([[0.0, 0, 1, 2], [1, 4, 2, 4], [1, 0, 2, 4]])
    return [torch.randn(2, 8, 3, 5), torch.randn(3, 4), locations, torch.tensor(2.5)]


def cross_entropy_inputs():
    return [torch.randn(3, 5, 9, 9) * 4, labels(1, 3, 405)]


CASES = [
    ("SigmoidFocalLoss", focal, partial(focal_inputs, 7.0), {"num_classes": 19, "gamma": 2.0, "scale": 0.5}),
    ("SigmoidFocalLoss", focal, partial(focal_inputs, 0.0), {"num_classes": 19, "gamma": 0.5, "alpha": 0.4}),
    ("GroupSpatialSoftmax", softmax, lambda: [torch.randn(2, 15, 3, 7) * 5], {"num_classes": 5}),
    (
        "SmoothL1Loss",
        smooth,
        lambda: [
            torch.randn(3, 8, 7, 7),
            torch.randn(3, 392),
            torch.rand(3, 8, 7, 7),
            torch.rand(3, 8, 7, 7),
        ],
        {"beta": 0.3, "scale": 2.0},
    ),
    ("SelectSmoothL1Loss", select, select_inputs, {"beta": 0.7, "scale": 0.5}),
    ("SigmoidCrossEntropyLoss", cross_entropy, cross_entropy_inputs, {"scale": 0.5, "normalize": True}),
    ("SigmoidCrossEntropyLoss", cross_entropy, cross_entropy_inputs, {"scale": 2.0, "normalize": False}),
]
each_case = pytest.mark.parametrize(("name", "formula", "draw", "attributes"), CASES)


def placed(tensors, device, dtype=torch.float32):
    return [each.to(device, dtype if each.is_floating_point() else None) for each in tensors]


@each_case
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_formula(name, formula, draw, attributes, dtype, device):
    check_against(formula, f"caffe2::{name}", placed(draw(), device, dtype), attributes, [0])


@each_case
def test_gradcheck(name, formula, draw, attributes, device):
    x, *others = placed(draw(), device, torch.float64)
    loss = partial(lookup(f"caffe2::{name}"), **attributes)
    assert torch.autograd.gradcheck(lambda x: loss(x, *others), x.requires_grad_(), fast_mode=True)


@each_case
def test_lowering_equals_kernel(name, formula, draw, attributes):
    check_lowering(f"caffe2::{name}", draw(), attributes, [0])


def test_a_hopeless_positive_is_capped_but_keeps_its_gradient(device):
    logits = torch.tensor([-200.0, 200.0], device=device).view(1, 2, 1, 1)
    inputs = [logits, torch.ones(1, 1, 1, 1, dtype=torch.int32, device=device), torch.ones(1, device=device)]
    loss = lookup("caffe2::SigmoidFocalLoss")(logits.requires_grad_(), *inputs[1:], num_classes=2)
    assert loss.item() == pytest.approx(0.25 * 126 * math.log(2) + 0.75 * 200)
    assert torch.autograd.grad(loss, logits)[0].flatten().tolist() == [-0.25, 0.75]
    if device == "cpu":
        check_lowering(
            "caffe2::SigmoidFocalLoss", [each.detach() for each in inputs], {"num_classes": 2}, [0]
        )


def test_nothing_to_learn_from_costs_nothing(device):
    x = torch.randn(1, 4, 2, 2, device=device, requires_grad=True)
    ignored, none = (
        torch.full((1, 16), -1, dtype=torch.int32, device=device),
        torch.zeros(0, 4, device=device),
    )
    for loss in (
        lookup("caffe2::SigmoidCrossEntropyLoss")(x, ignored),
        lookup("caffe2::SelectSmoothL1Loss")(x, none, none, torch.zeros(1, device=device)),
    ):
        assert loss.item() == 0
        assert not torch.autograd.grad(loss, x)[0].any()


def test_a_location_named_twice_counts_once(device):
    y_hat, y, locations, normalizer = placed(select_inputs(), device)
    twice = [y_hat, y.repeat(2, 1), locations.repeat(2, 1), normalizer]
    loss = lookup("caffe2::SelectSmoothL1Loss")
    torch.testing.assert_close(loss(*twice), loss(y_hat, y, locations, normalizer))
    if device == "cpu":
        check_lowering("caffe2::SelectSmoothL1Loss", twice, {}, [0])


@pytest.mark.parametrize("location", [[2, 0, 0, 0], [0, 5, 0, 0], [0, 0, -1, 0], [0, 0, 0, math.nan]])
def test_a_location_outside(location, device):
    inputs = select_inputs()
    inputs[2][1] = torch.tensor(location)
    if device == "cuda":
        assert lookup("caffe2::SelectSmoothL1Loss")(*placed(inputs, device)).isnan()
        return
    with pytest.raises(Error, match="location 1 is outside"):
        lookup("caffe2::SelectSmoothL1Loss")(*inputs)
