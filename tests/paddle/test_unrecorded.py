"""The lowerings of which no single call can be recorded. test_gpu_formulas.py has the others."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import opregistry
from differential import recordings
from differential.paddle import unrecorded
from differential.routes import on_arrays
from opregistry.formats import reading
from opregistry.formats.request import Request
from opregistry.graph.legacy import needed_nodes
from opregistry.graph.lower import with_inner_nodes

PROGRAMS = Path(__file__).parent / "programs"


@pytest.fixture(scope="module")
def sample():
    return {pair[0].op: pair for pair in recordings.read(recordings.path_of("paddle", recordings.SAMPLE))}


@pytest.mark.parametrize(("name", "twin"), unrecorded.TWINS.items())
def test_a_name_gives_what_its_twin_recorded(sample, name, twin):
    call, answer = sample[twin]
    inputs, attributes = unrecorded.respelled(twin, name, call.inputs, call.attributes)
    on_arrays(replace(call, op=name, inputs=inputs, attributes=attributes), answer)


def nodes_of(source):
    return list(with_inner_nodes(needed_nodes(source.graph)))


@pytest.mark.parametrize(("folder", "names"), unrecorded.IN_PROGRAMS.items(), ids=unrecorded.IN_PROGRAMS)
def test_a_recorded_program_needs_them(folder, names):
    nodes = nodes_of(reading.read(PROGRAMS / folder, Request()))
    assert set(names) - {f"{node.domain}::{node.op_type}" for node in nodes} == set()


@pytest.mark.parametrize(("name", "usual"), unrecorded.RENAMED_IN_PROGRAMS.items())
def test_a_program_gives_the_same_with_another_name(name, usual):
    [folder] = [PROGRAMS / each for each, names in unrecorded.IN_PROGRAMS.items() if usual in names]
    source = reading.read(folder, Request())
    for node in nodes_of(source):
        if f"{node.domain}::{node.op_type}" == usual:
            node.domain, node.op_type = name.split("::")
            node.meta["opregistry.attributes"].pop("era", None)
    with np.load(folder / "recording1.npz") as arrays:
        feeds = {key[3:]: arrays[key] for key in arrays if key.startswith("in:")}
        np.testing.assert_allclose(opregistry.Model(source).run(feeds)[0], arrays["out:0"], 1e-4, 1e-5)
