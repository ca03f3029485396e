"""An install that was made with no compiler."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

import opregistry
from opregistry import catalog, core
from opregistry.execution.size_checks import check_sizes
from opregistry.graph import apply
from support.core_calls import DRAWS, drawn_call

WITHOUT_CORE = """
import sys
sys.modules["opregistry.core._core"] = None
import numpy as np, pytest, opregistry, opregistry.plugins
from opregistry import catalog

model = opregistry.load("examples/shapes")
for needs_core in (
    opregistry.ort_library_path,
    opregistry.plugins.cmake_dir,
    lambda: opregistry.load_plugin("LICENSE"),
    lambda: model.to_onnx(native=True),
    lambda: opregistry.lookup("mmcv::roi_align_backward")(np.ones(1)),
    lambda: __import__("opregistry.torch"),
):
    with pytest.raises(opregistry.UnsupportedError, match=r"compiled core.*C..17 compiler"):
        needs_core()

nms, boxes = opregistry.lookup("mmcv::NonMaxSuppression"), np.float32([[0, 0, 2, 2]] * 2)
assert nms(boxes, np.float32([1, 2]), iou_threshold=0.5).tolist() == [1]
with pytest.raises(opregistry.Error, match="scores is"):
    nms(boxes, np.float32([1]), iou_threshold=0.5)
assert [name for name in sys.argv[1:] if not catalog.resolve(name).lacks_kernel] == []
"""


def test_it_runs_lowerings_and_names_what_it_lacks(pytestconfig):
    names = [
        f"{op.framework}::{n}"
        for op in core.all_operators()
        if not op.is_open
        for n in (op.name, *op.schema.aliases)
    ]
    subprocess.run([sys.executable, "-c", WITHOUT_CORE, *names], cwd=pytestconfig.rootpath, check=True)


@pytest.mark.parametrize("name", [name for name in DRAWS if catalog.resolve(name).lowering_module])
def test_a_good_call_passes_the_check_of_sizes(name):
    for seed in range(3):
        call = drawn_call(name, seed)
        check_sizes(catalog.resolve(name), call.inputs, call.attributes)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("caffe2::BBoxTransform", {"weights": [1.0] * 5}, "4 entries"),
        ("caffe2::DeformConv", {"kernels": [9, 9]}, "filter is"),
        ("caffe2::DeformConv", {"pads": [9] * 4}, "windows"),
        ("caffe2::RoIAlign", {"spatial_scale": -1.0}, "not negative"),
        ("caffe2::SmoothL1Loss", {"beta": 0.0}, "positive"),
        ("mmcv::MMCVDeformConv2d", {"dilation": [0, 0]}, "at least 1"),
        ("mxnet::_contrib_ROIAlign", {"pooled_size": [2, 2, 2]}, "two numbers"),
        ("mxnet::_contrib_Proposal", {"feature_stride": -2}, "positive"),
        ("mxnet::_contrib_box_nms", {"coord_start": 0, "score_index": 1}, "separate"),
        ("paddle::p_norm", {"porder": np.nan}, "NaN"),
    ],
)
def test_a_lowering_refuses_what_its_kernel_does(name, change, message, monkeypatch):
    monkeypatch.setattr(apply, "_infer", lambda *_: None)
    call = drawn_call(name, 0)
    with pytest.raises(opregistry.Error, match=message):
        check_sizes(catalog.resolve(name), call.inputs, call.attributes | change)


@pytest.mark.skipif(not shutil.which("cmake"), reason="no cmake")
@pytest.mark.parametrize(
    ("variables", "succeeds", "message"),
    [
        ({"CXX": "/nonexistent"}, True, "without the compiled core"),
        ({"CXX": "/nonexistent", "OPREGISTRY_CORE": "1"}, False, "no C++ compiler"),
        ({"CXX": "false"}, False, "CXX compiler"),
    ],
)
def test_only_a_missing_compiler_leaves_the_core_out(variables, succeeds, message, pytestconfig, tmp_path):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OPREGISTRY_")}
    command = ["cmake", "-S", pytestconfig.rootpath, "-B", tmp_path, f"-DPython_EXECUTABLE={sys.executable}"]
    result = subprocess.run(command, env=environment | variables, capture_output=True, text=True)
    assert (result.returncode == 0) == succeeds and message in result.stdout + result.stderr
