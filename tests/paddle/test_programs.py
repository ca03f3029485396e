"""Models with control flow, tensor arrays and LoD, as builders/ saved and recorded them in three Paddles."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import opregistry

PROGRAMS = Path(__file__).parent / "programs"
each_program = pytest.mark.parametrize("folder", sorted(PROGRAMS.iterdir()), ids=lambda folder: folder.name)


def recordings(folder):
    for file in sorted(folder.glob("recording*.npz")):
        with np.load(file) as arrays:
            feeds = {key[3:]: arrays[key] for key in arrays if key.startswith("in:")}
            yield feeds, [arrays[key] for key in sorted(arrays) if key.startswith("out:")]


def check(folder, run):
    recorded = list(recordings(folder))
    assert len(recorded) == 2
    for feeds, expected in recorded:
        for got, want in zip(run(feeds), expected, strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5, strict=True)


@each_program
def test_run(folder):
    check(folder, opregistry.load(folder).run)


@each_program
def test_one_plain_onnx_file_serves_every_size(folder):
    proto = opregistry.load(folder).to_onnx()
    onnx.checker.check_model(proto)
    session = onnxruntime.InferenceSession(proto.SerializeToString(), providers=["CPUExecutionProvider"])
    check(folder, lambda feeds: session.run(None, feeds))


@each_program
def test_one_module_serves_every_size(folder, device):
    model = opregistry.load(folder)
    module = model.to_torch().to(device)

    def run(feeds):
        outputs = module(*(torch.tensor(feeds[name], device=device) for name in model.input_names))
        return [
            each.detach().cpu().numpy()
            for each in (outputs if isinstance(outputs, tuple | list) else [outputs])
        ]

    check(folder, run)


def test_an_input_with_a_lod_gets_an_input_for_its_lengths():
    model = opregistry.load(PROGRAMS / "sentiment_1")
    assert model.input_names == ["words", "words.lengths"]
    assert "words.lengths" in model.notes[0]


def test_an_if_else_of_a_program_desc_becomes_one_if():
    graph = opregistry.load(PROGRAMS / "branches_2").to_onnx().graph
    assert [node.op_type for node in graph.node].count("If") == 1
