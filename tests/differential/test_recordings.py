"""Replays what the real frameworks answered."""

import fnmatch
import re
import tomllib
from functools import cache
from pathlib import Path

import pytest

import opregistry
from differential import recordings
from differential.routes import ROUTES, on_arrays, on_tensors
from opregistry import catalog
from opregistry.graph.lowering import lowering_of

FOLDER = Path(__file__).parent
BUILT_IN = [entry for entry in catalog.entries(None) if entry.lowering_module.startswith("opregistry.")]


def format_of(entry):
    return entry.lowering_module.split(".")[2]


def function_of(entry):
    return lowering_of(entry).function.__code__


@cache
def recorded(name):
    files = sorted(FOLDER.glob(f"*/{name}"))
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


@pytest.mark.parametrize("format_name", sorted(set(map(format_of, BUILT_IN))))
def test_every_lowering_has_a_recorded_call_or_a_reason_and_another_test(format_name):
    sampled = {each.id for each in recorded(recordings.SAMPLE)}
    own = {entry.qualified_name: entry for entry in BUILT_IN if format_of(entry) == format_name}
    lacking = [name for name in own if name not in sampled]
    for group in tomllib.loads((FOLDER / "unrecorded.toml").read_text()).get(format_name, ()):
        assert group["reason"]
        tests = "".join(
            path.read_text() for pattern in group["tests"] for path in FOLDER.parent.glob(pattern)
        )
        words = set(re.findall(r"\w+", tests))
        # The names that one function lowers need one test between them.
        tested = {function_of(entry) for entry in own.values() if entry.name in words}
        for pattern in group["operators"].split():
            names = fnmatch.filter(lacking, pattern if "::" in pattern else f"*::{pattern}")
            assert names, f"{pattern} has a recorded call, or is no lowering"
            assert [name for name in names if function_of(own[name]) not in tested] == []
            lacking = [name for name in lacking if name not in names]
    assert lacking == []
