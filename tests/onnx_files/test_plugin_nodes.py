"""Nodes that export scripts put in domains of their own reach their operators, which are tested elsewhere."""

import json

import numpy as np
import pytest

import opregistry
from support.onnx_files import check_every_route, normal, one_node

X, OFFSET, MASK = normal(1, 2, 4, 4), normal(1, 18, 4, 4), normal(1, 9, 4, 4)
WEIGHT, BIAS = normal(3, 2, 3, 3), normal(3)
GEOMETRY = {"stride": [1, 1], "padding": [1, 1], "dilation": [1, 1]}
BOXES = np.float32([[[0, 0, 4, 4], [1, 0, 5, 4], [6, 6, 9, 9]]])
SCORES = np.float32([[[0.9, 0.1], [0.8, 0.3], [0.1, 0.7]]])
TORCHVISION_SCALARS = [[np.array(each)] for each in (1, 1, 1, 1, 1, 1, 1, 1, True)]


@pytest.mark.parametrize(
    ("domain", "op_type", "inputs", "attributes"),
    [
        ("custom_domain", "_DCNv2", [X, OFFSET, 1 / (1 + np.exp(-MASK)), [WEIGHT], [BIAS]], GEOMETRY),
        (
            "",
            "Plugin",
            [X, np.hstack([OFFSET, MASK]), [WEIGHT], [BIAS]],
            {"name": "DCNv2", "info": json.dumps(GEOMETRY)},
        ),
        (
            "",
            "DCNv2",
            [X, OFFSET, 1 / (1 + np.exp(-MASK)), [WEIGHT], [BIAS]],
            {"stride": 1, "padding": 1, "group": [1], "deformable_group": 1, "kernel_size": 3},
        ),
        (
            "yolact",
            "DCNv2",
            [X, OFFSET, 1 / (1 + np.exp(-MASK)), [WEIGHT], [BIAS]],
            {f"{name}_{side}": "1" for name in ("stride", "padding", "dilation") for side in "hw"},
        ),
        (
            "custom",
            "dcn_v2_op",
            [X, OFFSET, 1 / (1 + np.exp(-MASK)), [WEIGHT], [BIAS]],
            {"stride": 1, "pad_h": 1, "pad_w": 1, "kernel_h": 3, "kernel_w": 3, "out_channels": 3},
        ),
        (
            "torchvision",
            "deform_conv2d",
            [X, [WEIGHT], OFFSET, 1 / (1 + np.exp(-MASK)), [BIAS], *TORCHVISION_SCALARS],
            {},
        ),
    ],
)
def test_deformable_convolution(domain, op_type, inputs, attributes, tmp_path):
    operator = opregistry.lookup("mmcv::MMCVModulatedDeformConv2d")
    expected = operator(X, OFFSET, 1 / (1 + np.exp(-MASK)), WEIGHT, BIAS, **GEOMETRY)
    check_every_route(*one_node(op_type, 11, inputs, 1, domain, **attributes), expected, tmp_path)


def test_deformable_convolution_with_no_mask(tmp_path):
    expected = opregistry.lookup("mmcv::MMCVDeformConv2d")(X, OFFSET, WEIGHT, **GEOMETRY)
    model, feeds = one_node("DeformConvFunction", 11, [X, OFFSET, [WEIGHT]], stride=1, pad=1)
    check_every_route(model, feeds, expected, tmp_path)


@pytest.mark.parametrize("domain", ["", "TRT"])
def test_efficient_nms(domain, tmp_path):
    attributes = {"score_threshold": 0.5, "iou_threshold": 0.5, "max_output_boxes": 3, "plugin_version": "1"}
    attributes |= {"background_class": [-1], "box_coding": [0]} if domain else {}
    model, feeds = one_node("EfficientNMS_TRT", 11, [BOXES, SCORES], 4, domain, **attributes)
    kept = np.float32([[BOXES[0, 0], BOXES[0, 2], [0] * 4]])
    expected = [np.int32([[2]]), kept, np.float32([[0.9, 0.7, 0]]), np.int32([[0, 1, 0]])]
    check_every_route(model, feeds, expected, tmp_path)


def test_gather_topk(tmp_path):
    model, feeds = one_node("GatherTopk", 11, [BOXES, np.array([[2, 0]])], 1, "mmdeploy")
    check_every_route(model, feeds, BOXES[:, [2, 0]], tmp_path)


@pytest.mark.parametrize(
    ("op_type", "inputs", "outputs", "attributes"),
    [
        (
            "TRTBatchedNMS",
            [BOXES[:, :, None], SCORES],
            2,
            {
                "num_classes": 2,
                "background_label_id": -1,
                "iou_threshold": 0.5,
                "score_threshold": 0.2,
                "topk": 3,
                "keep_topk": 4,
                "is_normalized": 0,
                "clip_boxes": 0,
            },
        ),
        (
            "MMCVMultiLevelRoiAlign",
            [np.float32([[0, 0, 0, 3, 3]]), X, X],
            1,
            {"output_height": 2, "output_width": 2, "featmap_strides": [1.0, 2.0]},
        ),
    ],
)
def test_mmdeploys_tensorrt_nodes(op_type, inputs, outputs, attributes, tmp_path):
    framework = "mmdeploy" if op_type == "MMCVMultiLevelRoiAlign" else "mmcv"
    expected = opregistry.lookup(f"{framework}::{op_type}")(*inputs, **attributes)
    check_every_route(*one_node(op_type, 11, inputs, outputs, "mmdeploy", **attributes), expected, tmp_path)
