"""The plugins of whole detectors and language models."""

import numpy as np
import onnx
import pytest
import torch

import opregistry
from onnx_files import mmdeploy_cases, tensorrt_cases, tensorrt_layer_cases
from support.onnx_files import (
    assert_same,
    check_both_ports,
    check_every_route,
    normal,
    one_node,
    parse,
    stock,
    with_free_sizes,
)

CASES = [("", *case) for case in (*tensorrt_cases.CASES, *tensorrt_layer_cases.CASES)] + [
    ("mmdeploy", *case) for case in mmdeploy_cases.CASES
]


def as_file(domain, op_type, inputs, attributes, expected):
    return one_node(
        op_type, 13, inputs, len(expected) if isinstance(expected, list) else 1, domain, **attributes
    )


def first_case(op_type):
    return next(case for case in CASES if case[1] == op_type)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[1])
def test_a_node(case, tmp_path):
    model, feeds = as_file(*case)
    check_both_ports(with_free_sizes(model), feeds, case[-1], tmp_path, 1e-4)


def test_the_shape_of_mmdeploys_dummy_result_does_not_bind(tmp_path):
    case = first_case("DetectionOutput")
    model, feeds = as_file(*case)
    model.graph.output[0].CopyFrom(
        onnx.helper.make_tensor_value_info("y0", onnx.TensorProto.FLOAT, [1, 100, 6])
    )
    check_every_route(model, feeds, case[-1], tmp_path)


@pytest.mark.parametrize(
    ("op_type", "changes", "named"),
    [
        ("CustomQKVToContextPluginDynamic", {"plugin_version": "2"}, "plugin_version"),
        ("CustomSkipLayerNormPluginDynamic", {"type_id": 2}, "type_id"),
        ("Region_TRT", {"smTree": [1, 2]}, "smTree"),
        ("RoiExtractor", {"roi_scale_factor": 1.5}, "roi_scale_factor"),
        ("VoxelGeneratorPlugin", {"voxel_feature_num": 11}, "voxel_feature_num"),
        ("PyramidROIAlign_TRT", {"image_size": None}, "legacy:=1"),
    ],
)
def test_what_is_not_implemented_is_named(op_type, changes, named):
    domain, _, inputs, attributes, expected = first_case(op_type)
    attributes = {name: each for name, each in (attributes | changes).items() if each is not None}
    model, feeds = as_file(domain, op_type, inputs, attributes, expected)
    with pytest.raises(opregistry.UnsupportedError, match=named):
        opregistry.InferenceSession(model.SerializeToString()).run(None, feeds)


def test_a_node_that_its_file_does_not_define_says_why():
    model, _ = one_node("QcQuantizeOp", 13, [normal(2)], 1, "aimet.customop.cpu", quant_info=140)
    with pytest.raises(opregistry.UnsupportedError, match=r"QcQuantizeOp.*memory of the AIMET process"):
        opregistry.load(model.SerializeToString()).to_onnx()


def test_ncnns_lstm_is_the_standard_one(tmp_path):
    inputs = [normal(5, 1, 3), [normal(1, 8, 3)], [normal(1, 8, 2)]]
    expected = stock(*one_node("LSTM", 11, inputs, 3, hidden_size=2))
    check_every_route(*one_node("LSTM", 11, inputs, 3, "ncnn", hidden_size=2), expected, tmp_path)


def test_mqbenchs_range_narrows_a_standard_pair(tmp_path):
    text = """pair (float[3, 4] x) => (float[3, 4] y) {
        q = QuantizeLinear <quant_min = 0, quant_max = 15> (x, scale, zero)
        y = DequantizeLinear <quant_min = 0, quant_max = 15> (q, scale, zero)
    }"""
    model, x = parse(text, 13, {"scale": np.float32(0.05), "zero": np.uint8(3)}), normal(3, 4)
    check_every_route(
        model, {"x": x}, torch.fake_quantize_per_tensor_affine(torch.tensor(x), 0.05, 3, 0, 15), tmp_path
    )


def test_float16_keeps_its_type():
    domain, op_type, inputs, attributes, expected = first_case("CustomSkipLayerNormPluginDynamic")
    model, feeds = as_file(
        domain, op_type, list(map(np.float16, inputs)), attributes | {"type_id": 1}, expected
    )
    assert_same(
        opregistry.InferenceSession(model.SerializeToString()).run(None, feeds), np.float16(expected), 1e-2
    )


def test_a_scatter_adds_float16():
    inputs = [np.float16([1, 2]), np.int32([[1], [1]]), np.float16([3, 4])]
    model, feeds = one_node("TensorScatterAdd", 13, inputs)
    assert_same(opregistry.InferenceSession(model.SerializeToString()).run(None, feeds), np.float16([1, 9]))


def test_a_node_that_onnxruntime_has_only_for_cuda(tmp_path):
    model, feeds = one_node("Rfft", 13, [normal(2, 6)], 1, "com.microsoft", signal_ndim=1)
    check_every_route(model, feeds, torch.view_as_real(torch.fft.rfft(torch.tensor(normal(2, 6)))), tmp_path)


@pytest.mark.parametrize(
    ("op_type", "place"),
    [("ProposalLayer_TRT", 0), ("MultilevelProposeROI_TRT", 1), ("DetectionLayer_TRT", 1)],
)
def test_mask_rcnn_takes_no_logits(op_type, place):
    model, feeds = as_file(*first_case(op_type))
    name = list(feeds)[place]
    feeds[name] = feeds[name] + 2
    with pytest.raises(opregistry.Error, match="a score is over 1"):
        opregistry.InferenceSession(model.SerializeToString()).run(None, feeds)


def test_a_proposal_without_a_positive_score_is_dropped():
    domain, op_type, inputs, attributes, expected = first_case("MultilevelProposeROI_TRT")
    inputs = [each * (1 - place % 2) for place, each in enumerate(inputs)]
    model, feeds = as_file(domain, op_type, inputs, attributes | {"fg_threshold": 0.0}, expected)
    assert not opregistry.InferenceSession(model.SerializeToString()).run(None, feeds)[0].any()
