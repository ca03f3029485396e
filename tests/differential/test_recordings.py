"""Replays what the real frameworks answered."""

from pathlib import Path

import pytest

import opregistry
from differential import recordings
from differential.routes import ROUTES, on_arrays, on_tensors


def recorded(name):
    files = sorted(Path(__file__).parent.glob(f"*/{name}"))
    return [pytest.param(*pair, id=pair[0].op) for file in files for pair in recordings.read(file)]


@pytest.mark.parametrize(("call", "answer"), recorded(recordings.SAMPLE))
def test_sample(call, answer, device):
    if device == "cpu":
        on_arrays(call, answer)
    elif "lowering" not in (op := opregistry.lookup(call.op)).support and device not in op.devices:
        pytest.skip("it has only a CPU kernel")
    on_tensors(call, answer, device)


@pytest.mark.parametrize(("call", "answer"), recorded(recordings.REGRESSIONS))
def test_former_mismatch(call, answer):
    for route in ROUTES.values():
        route(call, answer)


@pytest.mark.parametrize(("call", "answer"), recorded(recordings.REFUSALS))
def test_what_the_framework_refused(call, answer):
    with pytest.raises(opregistry.Error):
        on_arrays(call, {"outputs": []})
    with pytest.raises(opregistry.Error):
        on_tensors(call, {"outputs": [], "gradients": None})
