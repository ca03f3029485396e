"""The parts of the public API that the old APIs rest on."""

from pathlib import Path

import numpy as np
import pytest

import opregistry

SHAPES = Path(__file__).parents[2] / "examples" / "shapes"


def test_a_model_loads_from_memory_and_a_weight_that_is_lacking_is_an_input():
    graph, feeds = (SHAPES / "shapes-symbol.json").read_text(), {"data": np.load(SHAPES / "star.npy")}
    from_files = opregistry.load(SHAPES)
    whole = opregistry.loads(graph, (SHAPES / "shapes-0000.params").read_bytes(), format="mxnet")
    weights = from_files.weights
    name, array = weights.popitem()
    partial = opregistry.loads(graph, weights, format="mxnet")
    assert (partial.input_names, whole.files) == (["data", name], [])
    results = [whole.run(feeds), partial.run(feeds | {name: array})]
    np.testing.assert_allclose(results, [from_files.run(feeds)] * 2, atol=1e-6)


@pytest.mark.parametrize("format", ["caffe2", "mxnet", "paddle"])
def test_damaged_contents_are_refused_without_naming_a_scratch_folder(format):
    with pytest.raises(opregistry.FileError) as caught:
        opregistry.loads(b"\xff\xff\xff", format=format)
    assert "/" not in str(caught.value)


def test_params_keep_their_names_and_a_refused_save_loses_nothing(tmp_path):
    file = tmp_path / "a.params"
    opregistry.save_params(file, {"arg:w": np.int8([[1, 2]]).T, "aux:w": np.float16([3])})
    with pytest.raises(opregistry.Error, match="complex64"):
        opregistry.save_params(file, [np.complex64([1])])
    stored = opregistry.load_params(file)
    assert {name: (each.dtype.name, each.tolist()) for name, each in stored.items()} == {
        "arg:w": ("int8", [[1], [2]]),
        "aux:w": ("float16", [3]),
    }


def test_output_types_leave_open_what_depends_on_the_data():
    x = np.zeros((4, 6), np.float32)
    assert opregistry.lookup("paddle::topk").output_types(x, k=2) == [
        (np.float32, (4, 2)),
        (np.int64, (4, 2)),
    ]
    assert opregistry.lookup("paddle::nonzero").output_types(x) == [(np.int64, (None, 2))]
