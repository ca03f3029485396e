import pytest
import torch

from opregistry.backends.torch.serving import capture


class ReplayOnTheHost(capture.Replay):
    """Has a CUDA graph's fixed buffers and frozen numbers, and runs the code again in place of kernels."""

    def _record(self, run, sibling):
        self._run = run
        before = capture.copies_of(self._buffers)
        outputs = run()
        for buffer, contents in zip(self._buffers, before, strict=True):
            buffer.copy_(contents)
        return outputs

    def _launch(self):
        for fixed, fresh in zip(self._outputs, capture.copies_of(self._run()), strict=True):
            if isinstance(fixed, torch.Tensor) and not torch.equal(fixed, fresh):
                fixed.copy_(fresh)


@pytest.fixture
def replays(device, monkeypatch):
    """Every graph that is captured."""
    made = []

    class Listed(capture.Replay if device == "cuda" else ReplayOnTheHost):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            made.append(self)

    monkeypatch.setattr(capture, "Replay", Listed)
    return made
