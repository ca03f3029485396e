"""Random calls from the differential tables: the kernel answers, and its lowering and CUDA must agree."""

import importlib
import re
import zlib

import numpy as np
import pytest
import torch

import opregistry
from differential.draw import TABLE, Draw
from support.boxes import assert_same, called, called_on, lowered, scattered

for _table in ("caffe2.boxes", "caffe2.detection", "mxnet.boxes", "paddle.boxes"):
    importlib.import_module(f"differential.{_table}")

_BOXES = re.compile("nms|propos|box|keypoint", re.IGNORECASE)
KERNELS = [name for name in TABLE if _BOXES.search(name) and opregistry.core.find_operator(*name.split("::"))]


def drawn(name, trial):
    functions = TABLE[name]
    return functions[trial % len(functions)](
        Draw(name.partition("::")[2], [zlib.crc32(name.encode()), trial])
    )


@pytest.mark.parametrize("name", KERNELS)
def test_tensors_come_back_on_their_device(name, device):
    assert ("cuda" in opregistry.lookup(name).devices) == opregistry.core._core.WITH_CUDA
    for trial in range(6):
        call = drawn(name, trial)
        tensors = [None if x is None else torch.tensor(x, device=device) for x in call.inputs]
        results = called(name, *tensors, **call.attributes)
        for got, wanted in zip(results, called(name, *call.inputs, **call.attributes), strict=True):
            assert got.device.type == device
            np.testing.assert_allclose(got.cpu().numpy(), wanted, rtol=1e-6, strict=True)


def zeros(*shape):
    return np.zeros(shape, np.float32)


SELECTION = {"score_threshold": 0.1, "nms_top_k": 5, "keep_top_k": 5}


@pytest.mark.parametrize(
    ("name", "inputs", "attributes"),
    [
        ("mmcv::NonMaxSuppression", [zeros(0, 4), zeros(0)], {"iou_threshold": 0.5}),
        ("mmcv::SoftNonMaxSuppression", [zeros(0, 4), zeros(0)], {"iou_threshold": 0.5}),
        (
            "mmcv::NMSRotated",
            [zeros(1, 0, 5), zeros(1, 2, 0)],
            {"iou_threshold": 0.5, "score_threshold": 0.0},
        ),
        ("paddle::nms", [zeros(0, 4)], {}),
        ("paddle::multiclass_nms", [zeros(2, 0, 4), zeros(2, 3, 0)], SELECTION),
        ("paddle::multiclass_nms3", [zeros(0, 3, 4), zeros(0, 3), np.int32([0, 0])], SELECTION),
        ("paddle::matrix_nms", [zeros(2, 0, 4), zeros(2, 3, 0)], SELECTION),
        ("mxnet::_contrib_box_nms", [zeros(2, 0, 6)], {"id_index": 0}),
        ("caffe2::BoxWithNMSLimit", [zeros(0, 3), zeros(0, 12)], {}),
        ("caffe2::GenerateProposals", [zeros(0, 1, 2, 2), zeros(0, 4, 2, 2), zeros(0, 3), zeros(1, 4)], {}),
    ],
)
def test_no_boxes(name, inputs, attributes, device):
    results = called(name, *inputs, **attributes)
    assert results[0].size == 0 or results[0].tolist() == [[-1]]
    assert_same(lowered(name, *inputs, **attributes), results)
    assert_same(called_on(device, name, *inputs, **attributes), results)


def test_box_nms_takes_half_types(device):
    boxes, scores = scattered(40, dtype=np.float16)
    data = torch.tensor(np.concatenate([scores[:, None], boxes], 1), device=device)
    box_nms = opregistry.lookup("mxnet::_contrib_box_nms")
    narrow, wide = (box_nms(x, score_index=0, coord_start=1) for x in (data, data.float()))
    assert torch.equal(narrow, wide.half()) and (wide[-1] == -1).all()


def test_box_nms_sends_gradients_to_the_survivors(device):
    rows = [[0, 0.5, 0, 0, 2, 2], [0, 0.6, 5, 5, 6, 6], [0, 0.9, 0, 0, 2, 2]]
    data = torch.tensor(rows, device=device, requires_grad=True)
    weights = torch.arange(1.0, 4.0, device=device)[:, None]
    (opregistry.lookup("mxnet::_contrib_box_nms")(data) * weights).sum().backward()
    assert data.grad.tolist() == [[0] * 6, [2] * 6, [1] * 6]
