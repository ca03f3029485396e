import pytest
import torch

from opregistry.backends.torch.serving import capture, segment


class GraphOnTheHost:
    """Has a CUDA graph's fixed buffers and frozen numbers, and runs the code again in place of kernels."""

    def __init__(self, run, sibling=None):
        self._run, self.outputs = run, run()

    def launch(self):
        for fixed, fresh in zip(self.outputs, capture.copies_of(self._run()), strict=True):
            if isinstance(fixed, torch.Tensor) and not torch.equal(fixed, fresh):
                fixed.copy_(fresh)


@pytest.fixture
def replays(device, monkeypatch):
    """Every replay that is made."""
    made = []

    def listed(*arguments):
        made.append(capture.Replay(*arguments))
        return made[-1]

    monkeypatch.setattr(segment, "Replay", listed)
    if device == "cpu":
        monkeypatch.setattr(capture, "Graph", GraphOnTheHost)
    return made
