import pytest
import torch

import opregistry
from support.kernel_checks import FLOATS, check_against, check_lowering

FORWARD, BACKWARD = "caffe2::SoftmaxFocalLoss", "caffe2::SoftmaxFocalLossGradient"


def loss_of(p, labels, normalizer, gamma, alpha, scale):
    labelled = p.gather(2, labels.long().clamp(min=0).unsqueeze(2)).squeeze(2)
    weight = (
        (labels >= 0) * torch.where(labels == 0, p.new_tensor(1 - alpha), alpha) / normalizer.clamp(min=1)
    )
    return -((1 - labelled) ** gamma * labelled.log() * weight).sum() * scale


def focal(scores, labels, normalizer, *, num_classes, gamma=1.0, alpha=0.25, scale=1.0):
    p = scores.unflatten(1, (-1, num_classes)).softmax(2)
    return loss_of(p, labels, normalizer[0], gamma, alpha, scale), p.flatten()


def focal_gradient(scores, labels, normalizer, probabilities, d_loss, *, num_classes, gamma, alpha, scale):
    p = probabilities.view(scores.shape).unflatten(1, (-1, num_classes)).requires_grad_()
    [d_p] = torch.autograd.grad(loss_of(p, labels, normalizer[0], gamma, alpha, scale), p, d_loss)
    return (p * (d_p - (d_p * p).sum(2, keepdim=True))).flatten(1, 2)


def problem(classes, size, dtype, device="cpu", batch=2):
    scores = torch.randn(batch, 3 * classes, *size).to(device, dtype)
    labels = torch.randint(-1, classes, (batch, 3, *size), dtype=torch.int32, device=device)
    return [scores, labels, torch.tensor([7.0], device=device)]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("classes", "size", "gamma"),
    [
        (2, (25, 27), 2),
        (11, (13, 11), 2),
        (19, (31, 35), 1),
        (21, (5, 3), 0),
        (81, (7, 9), 1.5),
        (81, (16, 18), 2),
        (91, (10, 17), 2),
        (130, (1, 2), 0.5),
        (288, (8, 9), 1),
    ],
)
def test_both_operators(classes, size, gamma, dtype, device):
    inputs = problem(classes, size, dtype, device)
    attributes = {"num_classes": classes, "gamma": gamma, "alpha": 0.375, "scale": 0.5}
    loss, probabilities = check_against(focal, FORWARD, inputs, attributes)
    check_against(focal_gradient, BACKWARD, [*inputs, probabilities, torch.full_like(loss, 3)], attributes)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("offset", [-1000, -80, -27, 0, 42, 80, 1000])
def test_small_probabilities_keep_their_digits_at_any_offset(offset, dtype):
    below = torch.tensor([0, 1, 30, 60, 85, 100, 120, 700, torch.inf], dtype=dtype)
    scores = (offset - below).view(1, -1, 1, 1).repeat(1, 1, 5, 9)
    labels = torch.zeros(1, 1, 5, 9, dtype=torch.int32)
    _, probabilities = opregistry.lookup(FORWARD)(scores, labels, torch.ones(1), num_classes=len(below))
    want = (-below.double()).softmax(0).to(dtype).view(-1, 1).repeat(1, 45)
    limits = torch.finfo(dtype)
    torch.testing.assert_close(
        probabilities.view(-1, 45), want, rtol=4 * limits.eps, atol=limits.tiny * limits.eps
    )


def test_a_certain_class_has_a_probability_of_exactly_one(device):
    scores = (
        torch.stack([torch.linspace(-20, 20, 500), torch.full([500], -200.0)]).view(1, 2, 1, -1).to(device)
    )
    labels = torch.zeros(1, 1, 1, 500, dtype=torch.int32, device=device)
    loss, probabilities = opregistry.lookup(FORWARD)(scores, labels, scores.new_ones(1), num_classes=2)
    assert loss == 0 and (probabilities[:500] == 1).all()


def test_outputs_too_large_for_the_cache(device):
    inputs = problem(21, (257, 261), torch.float32, device, batch=1)
    check_against(focal, FORWARD, inputs, {"num_classes": 21, "gamma": 2}, [0])


def test_autograd_with_int64_labels_and_a_small_normalizer(device):
    scores, labels, _ = problem(5, (4, 6), torch.float64, device)
    inputs = [scores.transpose(2, 3), labels.long().transpose(2, 3), torch.tensor([0.0], device=device)]
    _, probabilities, _ = check_against(focal, FORWARD, inputs, {"num_classes": 5, "gamma": 2}, [0])
    assert not probabilities.requires_grad


def test_empty(device):
    loss, *_ = check_against(
        focal, FORWARD, problem(4, (3, 3), torch.float32, device, batch=0), {"num_classes": 4}, [0]
    )
    assert loss == 0


def test_the_logarithm_stops_at_the_smallest_float(device):
    scores = torch.tensor([0.0, -500], device=device).view(1, 2, 1, 1)
    one = torch.ones(1, 1, 1, 1, device=device)
    loss, _ = opregistry.lookup(FORWARD)(scores, one.int(), one, num_classes=2)
    assert loss.item() == pytest.approx(0.25 * 87.33654)


def test_a_label_past_the_classes(device):
    scores, labels, normalizer = problem(4, (3, 3), torch.float32, device)
    labels[1, 2, 1, 1] = 2**30
    op = opregistry.lookup(FORWARD)
    if device == "cpu":
        with pytest.raises(opregistry.Error, match="past num_classes"):
            op(scores, labels, normalizer, num_classes=4)
        return
    loss, _ = op(scores.requires_grad_(), labels, normalizer, num_classes=4)
    loss.backward()
    assert loss.isnan() and scores.grad.isnan().sum() == 4


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("gamma", [0, 2])
def test_lowerings(gamma, dtype):
    inputs, attributes = (
        problem(4, (3, 5), dtype),
        {"num_classes": 4, "gamma": gamma, "alpha": 0.3, "scale": 2},
    )
    check_lowering(FORWARD, inputs, attributes, [0])
    loss, probabilities = opregistry.lookup(FORWARD)(*inputs, **attributes)
    check_lowering(BACKWARD, [*inputs, probabilities, torch.ones_like(loss)], attributes)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"num_classes": 5}, "scores must be"),
        ({"num_classes": 2}, "labels are"),
        ({"order": "NHWC"}, "order"),
        ({"scale": -1}, "scale"),
    ],
)
def test_bad_calls(change, message):
    with pytest.raises(opregistry.Error, match=message):
        opregistry.lookup(FORWARD)(*problem(4, (3, 3), torch.float32), **{"num_classes": 4} | change)
