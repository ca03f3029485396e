"""Tensors past 2^31 elements. Each result's far end is compared with a call on that part alone."""

import pytest
import torch

import opregistry

ROOMY = torch.cuda.is_available() and torch.cuda.get_device_properties(0).total_memory > 60 << 30
pytestmark = pytest.mark.skipif(not ROOMY, reason="needs a GPU with 60 GB")


def far_end_agrees(call, x, *others):
    results = []
    for inputs in ([x, *others], [each[-2:] for each in (x, *others)]):
        leaf = inputs[0].detach().requires_grad_()
        y = call(leaf, *inputs[1:])
        [gradient] = torch.autograd.grad(y, leaf, torch.ones_like(y))
        results.append([gradient[-2:].clone(), *([y[-2:].clone()] if y.dim() else [])])
        del y, gradient
    torch.testing.assert_close(*results, rtol=2e-3, atol=1e-4)


def test_every_family():
    x = torch.rand(1030, 8, 511, 511, dtype=torch.float16, device="cuda")
    assert x.numel() > 2**31
    p_norm, convolution = opregistry.lookup("paddle::p_norm"), opregistry.lookup("mxnet::Convolution")
    for axis in (1, 3):
        far_end_agrees(lambda x, axis=axis: p_norm(x, axis=axis), x)
    far_end_agrees(lambda x, y: opregistry.lookup("paddle::kldiv_loss")(x, y, reduction="none"), x, x)
    far_end_agrees(lambda x, y: opregistry.lookup("BCECriterion")(x, y, reduce=False), x, x.flip(3))
    labels = torch.randint(0, 8, (1030, 1, 511, 511), dtype=torch.int32, device="cuda")
    focal, one = opregistry.lookup("SoftmaxFocalLoss"), torch.ones(1, device="cuda")
    far_end_agrees(lambda x, labels: focal(x, labels, one, num_classes=8)[0], x, labels)
    weight = torch.rand(8, 1, 3, 3, dtype=torch.float16, device="cuda")
    shared = {"kernel": (3, 3), "num_filter": 8, "num_group": 8, "no_bias": True}
    for image in (x, x.view(1030, 511, 511, 8).permute(0, 3, 1, 2)):
        for dilate in (1, 2):
            far_end_agrees(lambda x, d=dilate: convolution(x, weight, dilate=(d, d), **shared), image)
    del x, labels, image
    torch.cuda.empty_cache()
