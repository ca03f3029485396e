"""One training step gives the loss, the gradients and the statistics that the real framework gave.

The scripts in recordings/ made the networks and the steps. Each network has a shared weight, frozen ones,
and batch norms of several kinds.
"""

from pathlib import Path

import numpy as np
import pytest
import torch

import opregistry

RECORDINGS = Path(__file__).with_name("recordings")


@pytest.mark.parametrize("native", [False, True])
@pytest.mark.parametrize("framework", ["caffe2", "mxnet", "paddle"])
def test_a_step_matches_the_framework(framework, native, device):
    step = dict(np.load(RECORDINGS / framework / "step.npz"))
    feeds, gradients, after = (
        {key.removeprefix(kind): array for key, array in step.items() if key.startswith(kind)}
        for kind in ("in:", "gradient:", "after:")
    )
    module = opregistry.load(RECORDINGS / framework).to_torch(feeds, native, losses=True).to(device).train()
    loss = module(*(torch.tensor(array, device=device) for array in feeds.values()))
    loss.sum().backward()

    def check(name, got, want):
        np.testing.assert_allclose(got.detach().cpu(), want, rtol=1e-4, atol=2e-6, strict=True, err_msg=name)

    check("loss", loss, step["loss"])
    for name, want in after.items():
        check(name, module.get_buffer(name), want)
    # MXNet lists a gradient of zeros for a gamma that it ignores.
    trained = {name: want for name, want in gradients.items() if want.any()}
    assert {module.legacy_names[name] for name in trained} == {
        path for path, parameter in module.named_parameters() if parameter.requires_grad
    }
    for name, want in trained.items():
        got = module.get_parameter(name).grad
        check(name, got.T if (framework, got.dim()) == ("paddle", 2) else got, want)
