"""Vectors whose signs are free cannot be compared with Paddle's, so their products are checked."""

import numpy as np
import pytest
import torch

import opregistry


def matrices(*shape):
    return np.random.default_rng(0).normal(size=(2, *shape))


@pytest.mark.parametrize("shape", [(5, 3), (2, 4), (1, 1), (24, 24)])
def test_svd_gives_orthogonal_factors_of_a_deficient_matrix(shape):
    x = matrices(*shape)
    x[0, :, -1], x[1] = x[0, :, 0], 0
    u, s, vh = opregistry.lookup("paddle::svd")(x, full_matrices=True)
    np.testing.assert_allclose(s, np.linalg.svd(x)[1], atol=1e-12)
    np.testing.assert_allclose(u[..., : min(shape)] * s[:, None] @ vh[:, : min(shape)], x, atol=1e-12)
    for factor, size in zip((u, vh), shape, strict=True):
        np.testing.assert_allclose(factor @ factor.swapaxes(1, 2), [np.eye(size)] * 2, atol=1e-12)


@pytest.mark.parametrize(("name", "shape"), [("svd", (4, 2)), ("svd", (2, 3)), ("eigh", (3, 3))])
def test_the_gradient_of_the_vectors_is_torchs(name, shape):
    def gradient(decompose):
        x = torch.tensor(matrices(*shape), requires_grad=True)
        squares = [(each**2).flatten() for each in decompose(x)]
        sum(each @ torch.arange(len(each)).double().sin() for each in squares).backward()
        return x.grad

    reference = torch.linalg.eigh if name == "eigh" else lambda x: torch.linalg.svd(x, full_matrices=False)
    torch.testing.assert_close(gradient(opregistry.lookup(f"paddle::{name}")), gradient(reference))
