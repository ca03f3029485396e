import ast
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

import opregistry
from opregistry.api.comparison import Tolerance, compare
from support.command_line import command
from support.tiny_models import EXAMPLE, write_mxnet

RECORDING = EXAMPLE / "recording.npz"


def changed(change):
    arrays = dict(np.load(RECORDING))
    change(arrays)
    np.savez("changed.npz", **arrays)
    return "changed.npz"


def test_the_example_matches_what_mxnet_gave(device):
    told = command("verify", EXAMPLE, RECORDING, "--native", "--device", device).out
    assert "match the recording: 1 of 1" in told
    assert "all 26 that were compared match" in told


def test_the_tolerances_decide():
    file = changed(lambda arrays: arrays["out:0"].__iadd__(0.01))
    assert "DIFFERS  4 of 4 values differ" in command("verify", EXAMPLE, file, status=1).out
    command("verify", EXAMPLE, file, "--atol", 0.02)
    command("verify", EXAMPLE, file, "--rtol", 1, "--atol", 0)


def scaler(factor):
    return opregistry.load(write_mxnet(Path("scaler"), [("_mul_scalar", "y", ["x"], {"scalar": factor})], {}))


def test_zeros_do_not_match_small_values():
    x = np.float32([1, 2, 0])
    recording = {"in:x": x, "out:0": x * np.float32(1e-8)}
    assert scaler(1e-8).verify(recording).matches
    result = scaler(0).verify(recording)
    assert (result.matches, result.outputs[0].difference.largest) == (False, pytest.approx(2e-8))
    assert scaler(0).verify(recording, atol=1e-7).matches
    assert not scaler(0).verify({"in:x": x, "out:0": x * 0, "layer:y_output": recording["out:0"]}).matches


def test_large_values_may_round_but_hide_no_wrong_score():
    boxes = np.float32([[0, 0.9, 600, 800]])
    assert scaler(1).verify({"in:x": boxes, "out:0": boxes + np.float32(1e-3)}).matches
    assert not scaler(1).verify({"in:x": boxes, "out:0": boxes + np.float32([0, 0.02, 0, 0])}).matches


def test_a_saturated_sigmoid_is_held_only_to_what_onnxruntime_computes():
    model = opregistry.load(write_mxnet(Path("gate"), [("sigmoid", "y", ["x"], {})], {}))
    x = np.linspace(-30, -14, 64, dtype=np.float32)
    exact = 1 / (1 + np.exp(-x))
    assert model.verify({"in:x": x, "out:0": exact, "layer:y_output": exact}).matches
    assert not model.verify({"in:x": x, "out:0": exact + np.float32(1e-5)}).matches
    assert model.save_torch("ported", {"x": x}).check().passed


def test_an_output_that_was_not_recorded_is_passed_over():
    """Earlier releases' recordings have no lengths after the graph's own outputs."""
    write_mxnet(Path("two"), [("relu", "a", ["x"], {}), ("negative", "b", ["x"], {})], {}, ["a", "b"])
    np.savez("first.npz", **{"in:x": np.float32([1]), "out:0": np.float32([1])})
    assert "not recorded" in command("verify", "two", "first.npz").out


def test_the_first_layer_that_differs_is_named():
    weights = opregistry.load(EXAMPLE).weights
    weights["depthwise2_bn_beta"] = weights["depthwise2_bn_beta"] + 1
    symbol = EXAMPLE / "shapes-symbol.json"
    write_mxnet(Path("other"), [("Flatten", "unused", ["data"], {})], weights)
    told = command("verify", symbol, RECORDING, "--weights", "other/model-0000.params", status=1).out
    assert "The first layer that differs is BatchNorm 'depthwise2_bn'" in told


@pytest.mark.parametrize(
    ("change", "told"),
    [
        (lambda arrays: arrays.pop("out:0"), "not a recording"),
        (lambda arrays: arrays.pop("in:data"), "lacks the key 'in:data'"),
        (lambda arrays: arrays.update({"out:1": arrays["out:0"]}), "'out:1'"),
        (lambda arrays: arrays.update({"out:0": np.array("text")}), "other than numbers"),
    ],
)
def test_a_recording_of_something_else(change, told):
    assert told in command("verify", EXAMPLE, changed(change), status=2).err


@pytest.mark.parametrize(
    ("got", "expected", "matches"),
    [
        ([np.nan, np.inf], [np.nan, np.inf], True),
        ([np.nan], [1.0], False),
        ([1.0], [np.inf], False),
        ([[1.0]], [1.0], False),
        ([1], [1.0], False),
        ([2**60], [2**60 + 1], False),
        ([], [], True),
        (1.0, 2.0, False),
    ],
)
def test_what_counts_as_a_match(got, expected, matches):
    assert compare(np.array(got), np.array(expected), Tolerance(1e-3, 1e-3)).matches == matches


@pytest.mark.parametrize("framework", ["caffe2", "mxnet", "paddle"])
def test_a_recorder_has_no_syntax_that_python_2_lacks(framework):
    tree = ast.parse(command("recorder", framework).out, feature_version=(3, 4))
    assert not any(isinstance(node, ast.JoinedStr | ast.Starred) for node in ast.walk(tree))
    assert [node.name for node in tree.body if isinstance(node, ast.FunctionDef)][-2:] == ["main", "run"]


CORPUS = Path(__file__).parents[3] / "shared" / "corpus"
RECORDED = {
    "mxnet": ("mxnet/models/real_mtcnn_det1", "model-symbol.json", "model-0000.params"),
    "caffe2": ("caffe2/models/zoo_squeezenet", "predict_net.pb", "init_net.pb"),
    "paddle/v1": ("paddle/models/se_resnext__fluid", "__model__"),
    "paddle/v2": ("paddle/models/ppocr_v2_cls", "inference.pdmodel"),
}


@pytest.mark.skipif(
    not (os.environ.get("OPREGISTRY_ORACLES") and CORPUS.is_dir()), reason="needs the old frameworks"
)
@pytest.mark.parametrize("oracle", RECORDED)
def test_a_recorder_in_its_framework(oracle):
    model, *files = RECORDED[oracle]
    Path("record.py").write_text(command("recorder", oracle.partition("/")[0]).out)
    python = Path(os.environ["OPREGISTRY_ORACLES"], oracle, "bin", "python")
    if not python.exists():
        pytest.skip(f"needs {oracle}")
    paths = [CORPUS / model / file for file in files]
    subprocess.run([python, "record.py", *paths, "-i", CORPUS / model / "io.npz", "--layers"], check=True)
    assert "that were compared match" in command("verify", CORPUS / model, "recording.npz").out
