"""What each release offered and wrote, as `store.py` kept it, still works."""

import runpy
import zipfile
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

import opregistry
from support import interface


@pytest.fixture(params=sorted(Path(__file__).parent.glob("*.zip")), ids=lambda path: path.stem)
def stored(request, tmp_path):
    with zipfile.ZipFile(request.param) as archive:
        archive.extractall(tmp_path)
    return tmp_path


def test_the_interface_only_grows(stored):
    present = [f"{line} " for line in interface.lines()]
    promised = (stored / "interface.txt").read_text().splitlines()
    assert [line for line in promised if not any(each.startswith(f"{line} ") for each in present)] == []


def test_a_file_with_custom_nodes_runs(stored):
    io, options = np.load(stored / "io.npz"), onnxruntime.SessionOptions()
    options.register_custom_ops_library(opregistry.ort_library_path())
    [with_library] = onnxruntime.InferenceSession(stored / "native.onnx", options).run(
        None, {"data": io["x"]}
    )
    [loaded] = opregistry.load(stored / "native.onnx").run({"data": io["x"]})
    np.testing.assert_allclose([with_library, loaded], [io["y"]] * 2, atol=1e-5)


def test_written_and_pickled_modules_run_and_share_their_weights(stored):
    io, written = np.load(stored / "io.npz"), runpy.run_path(str(stored / "model.py"))["load"]()
    fresh = opregistry.load(Path(__file__).parents[2] / "examples" / "shapes").to_torch()
    fresh.load_state_dict(written.state_dict())
    for module in (written, fresh, torch.load(stored / "module.pt", weights_only=False)):
        np.testing.assert_allclose(module(torch.from_numpy(io["x"])).detach(), io["y"], atol=1e-5)
