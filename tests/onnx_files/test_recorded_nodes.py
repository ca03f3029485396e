"""The nodes of OpenVINO, QONNX, TensorFlow and mmcv give what those gave."""

import numpy as np
import pytest

import opregistry
from onnx_files.recorded_nodes import DOMAINS, FILE, IMAGE, NODES, OUTPUTS, X, arrays
from support.onnx_files import check_both_ports, one_node, with_free_sizes

CASES = [(source, index) for source, nodes in NODES.items() for index in range(len(nodes))]


@pytest.mark.parametrize(("source", "index"), CASES, ids=[NODES[source][index][0] for source, index in CASES])
def test_a_recorded_node(source, index, tmp_path):
    op_type, inputs, attributes = NODES[source][index]
    expected = [np.load(FILE)[f"{source}{index}" + "'" * place] for place in range(OUTPUTS.get(op_type, 1))]
    model, feeds = one_node(op_type, 11, inputs, len(expected), DOMAINS[source], **attributes)
    model.producer_name = "tf2onnx" if source == "tensorflow" else ""
    check_both_ports(with_free_sizes(model), feeds, expected, tmp_path)


@pytest.mark.parametrize(
    "op_type", ["FusedBatchNormV3", "FakeQuantWithMinMaxArgs", "ImageProjectiveTransformV3", "AdjustHue"]
)
def test_a_tensorflow_node_in_a_file_that_was_made_float16(op_type, tmp_path):
    index = [node[0] for node in NODES["tensorflow"]].index(op_type)
    _, inputs, attributes = NODES["tensorflow"][index]
    halves = [x.astype(np.float16) if x.dtype == np.float32 else x for x in arrays(inputs)]
    model, feeds = one_node(op_type, 11, [halves[0], *([x] for x in halves[1:])], **attributes)
    model.producer_name = "tf2onnx"
    check_both_ports(model, feeds, np.float16(np.load(FILE)[f"tensorflow{index}"]), tmp_path, 5e-3)


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes", "named"),
    [
        ("PriorBox", [X, IMAGE], {"min_size": [4.0], "img_size": 300}, "img_size"),
        ("DetectionOutput", [X, X, X], {"nms_threshold": 0.5, "eta": 0.9}, "eta"),
        ("FakeQuantize", [X] * 5, {"levels": 4, "auto_broadcast": "none"}, "auto_broadcast"),
    ],
)
def test_an_attribute_that_is_not_implemented_is_named(op_type, inputs, attributes, named):
    model, _ = one_node(op_type, 11, inputs, 1, DOMAINS["openvino"], **attributes)
    with pytest.raises(opregistry.UnsupportedError, match=named):
        opregistry.InferenceSession(model.SerializeToString())


@pytest.mark.parametrize(
    "framework", ["aten", "microsoft", "mmdeploy", "mqbench", "openvino", "qonnx", "tensorflow", "tensorrt"]
)
def test_lookup_names_the_source(framework):
    assert all("Defined in " in entry.quirk for entry in opregistry.catalog.entries(framework))
