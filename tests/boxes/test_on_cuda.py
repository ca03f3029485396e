"""The detection operators give on CUDA what they give on the CPU, whatever ties their scores have."""

import numpy as np
import pytest
import torch

import opregistry
from support.boxes import called, called_on
from support.detection_calls import CALLS, SCORES, drawn

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


@pytest.mark.parametrize("kind", SCORES)
@pytest.mark.parametrize("label", CALLS)
def test_equals_the_cpu(label, kind):
    name, inputs, attributes = drawn(label, kind)
    results = called_on("cuda", name, *inputs, **attributes)
    # Only these show the last bit of a device's own exp.
    tolerance = 1e-12 if inputs[0].dtype == np.float64 else 1e-6 if "Keypoint" in name else 0
    for got, wanted in zip(results, called(name, *inputs, **attributes), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance, strict=True)


FIXED_SIZES = "CollectRpnProposals", "BBoxTransform", "HeatmapMaxKeypoint", "mxnet::"


@pytest.mark.parametrize("label", [each for each in CALLS if any(part in each for part in FIXED_SIZES)])
def test_a_result_of_a_fixed_size_replays_from_a_graph(label):
    name, inputs, attributes = drawn(label, "many ties")
    tensors, graph = [torch.tensor(each, device="cuda") for each in inputs], torch.cuda.CUDAGraph()
    called(name, *tensors, **attributes)
    with torch.cuda.graph(graph):
        results = called(name, *tensors, **attributes)
    _, others, _ = drawn(label, "few ties", seed=1)
    for tensor, other in zip(tensors, others, strict=True):
        tensor.copy_(torch.tensor(other))
    graph.replay()
    torch.testing.assert_close(results, called(name, *tensors, **attributes), rtol=0, atol=0)


def ones(*shape):
    return np.ones(shape, np.float32)


@pytest.mark.parametrize(
    ("name", "inputs", "cause"),
    [
        ("BoxWithNMSLimit", [ones(3, 2), ones(3, 8), np.float32([2, 2])], "adds up to 4"),
        ("BoxWithNMSLimit", [ones(3, 2), ones(3, 8), np.float32([4, -1])], r"batch_splits\[0\] is 4"),
        ("DistributeFpnProposals", [np.float32([[0, 0, 5, 5], [9, 0, 0, 9]])], "the area -80"),
    ],
)
def test_a_call_that_waits_refuses_bad_data(name, inputs, cause):
    with pytest.raises(opregistry.Error, match=cause):
        called_on("cuda", name, *inputs)


def test_a_call_that_does_not_wait_gives_nan_for_bad_data():
    boxes, _ = called_on("cuda", "BBoxTransform", np.float32([[2, 0, 0, 4, 4]]), ones(1, 4), ones(2, 3))
    maps = ones(1, 2, 1, 1), ones(1, 4, 1, 1), ones(1, 3) * 99
    [rois] = called_on("cuda", "_contrib_Proposal", *maps, scales=(1,), ratios=(1,))
    assert np.isnan(boxes).all() and np.isnan(rois[:, 1:]).all()
