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


@pytest.mark.parametrize(
    ("folder", "suffixes"),
    [("detections_1", [".lengths"]), ("beam_search_1", [".lengths", ".outer_lengths"]), ("sentiment_1", [])],
)
def test_the_lod_of_an_output_follows_the_outputs(folder, suffixes):
    names = opregistry.load(PROGRAMS / folder).output_names
    own = names[: len(names) // (1 + len(suffixes))]
    assert names == own + [name + suffix for name in own for suffix in suffixes]


def test_a_cut_gives_the_lengths_that_it_names():
    folder = PROGRAMS / "detections_1"
    feeds, (rows, lengths) = list(recordings(folder))[1]
    name = "multiclass_nms_0.tmp_0"
    assert opregistry.load(folder, outputs=[name]).output_names == [name]
    np.testing.assert_equal(
        opregistry.load(folder, outputs=[f"{name}.lengths", name]).run(feeds), [lengths, rows]
    )


@pytest.mark.parametrize("lengths", [[2], [2, 2], [4, -1], []])
def test_lengths_must_add_up_to_the_rows(lengths):
    model, words = opregistry.load(PROGRAMS / "sentiment_1"), np.int64([[1], [2], [3]])
    with pytest.raises(opregistry.Error, match="add up"):
        model.run({"words": words, "words.lengths": np.int64(lengths)})


@pytest.mark.parametrize("folder", ["stacked_states_2", "stacked_states_3", "growing_list_3"])
def test_a_loop_that_appends_does_not_carry_the_list(folder):
    """It would copy the whole list at each turn."""
    graph = opregistry.load(PROGRAMS / folder).to_onnx().graph
    [loop] = [node for node in graph.node if node.op_type == "Loop"]
    carried = loop.attribute[0].g.input[2:]
    assert len(loop.output) > len(carried)
    assert not any(len(each.type.tensor_type.shape.dim) == 1 for each in carried)
