"""Indices and sizes that come from tensors are checked before they are used."""

import math

import numpy as np
import pytest
import torch

from opregistry import Error, InferenceSession, lookup

GOOD = [0, 1, 1, 4, 4]


def check_fault(device, message, pool, x):
    """An Error on the CPU. On CUDA the last box and the gradient are NaN, and the first box is not."""
    if device == "cpu":
        with pytest.raises(Error, match=message):
            pool(x)
        return
    y = pool(x.requires_grad_())
    assert y[-1].isnan().all()
    assert len(y) == 1 or y[0].isfinite().all()
    assert torch.autograd.grad(y, x, torch.ones_like(y))[0].isnan().any()


@pytest.mark.parametrize("name", ["RoIAlign", "RoIPool", "PSRoIPool"])
@pytest.mark.parametrize(
    ("roi", "message"),
    [
        ([2, 1, 1, 4, 4], "box 1 has a batch index outside"),
        ([-1, 1, 1, 4, 4], "batch index outside"),
        ([math.nan, 1, 1, 4, 4], "batch index outside"),
        ([0, 1, math.nan, 4, 4], "not finite"),
        ([0, 1, 1, -math.inf, 4], "not finite"),
        ([0, -3e38, 1, 3e38, 4], "not finite"),
    ],
)
def test_unusable_boxes(name, roi, message, device):
    def pool(x):
        y = lookup(f"caffe2::{name}")(x, torch.tensor([GOOD, roi], dtype=torch.float32, device=device))
        return y[0] if isinstance(y, tuple) else y

    check_fault(device, message, pool, torch.ones(2, 1, 6, 6, device=device))


@pytest.mark.parametrize(
    ("roi", "message"), [([0, 4, 1, 1, 4], "negative size"), ([0, 1, 1, 1e9, 4], "too far beyond")]
)
def test_boxes_that_cannot_be_sampled(roi, message, device):
    rois = torch.tensor([GOOD, roi], dtype=torch.float32, device=device)
    x = torch.ones(1, 1, 6, 6, device=device)
    check_fault(device, message, lambda x: lookup("caffe2::RoIAlign")(x, rois, aligned=True), x)


def test_a_huge_box_is_fine_where_it_costs_nothing(device):
    x, rois = (
        torch.ones(1, 1, 6, 6, device=device),
        torch.tensor([[0, -1e30, -1e30, 1e30, 1e30]], device=device),
    )
    assert lookup("caffe2::RoIPool")(x, rois)[0].item() == 1
    assert lookup("caffe2::RoIAlign")(x, rois, sampling_ratio=2).item() == 0


@pytest.mark.parametrize("counts", [[0, 0], [1, 1], [2, -1], [2**62, 2**62]])
def test_counts_that_do_not_add_up(counts, device):
    boxes, counts = torch.ones(1, 4, device=device), torch.tensor(counts, device=device)
    x = torch.ones(2, 1, 6, 6, device=device)
    check_fault(device, "has no image", lambda x: lookup("paddle::roi_align")(x, boxes, counts), x)


@pytest.mark.parametrize("index", [36, -2])
def test_an_argmax_outside_the_map(index, device):
    x, rois = torch.ones(1, 1, 6, 6, device=device), torch.tensor([GOOD], dtype=torch.float32, device=device)
    inputs = x, rois, torch.full((1, 1, 1, 1), index, dtype=torch.int32, device=device), x[:, :, :1, :1]
    if device == "cuda":
        assert lookup("caffe2::RoIPoolGradient")(*inputs).isnan().any()
        return
    with pytest.raises(Error, match=f"argmax {index}"):
        lookup("caffe2::RoIPoolGradient")(*inputs)


@pytest.mark.parametrize(
    ("name", "shapes", "attributes", "message"),
    [
        ("caffe2::RoIAlign", [(1, 6, 6), (1, 5)], {}, "4 axes"),
        ("caffe2::RoIAlign", [(1, 1, 0, 6), (1, 5)], {}, "pixels"),
        ("caffe2::RoIAlign", [(1, 1, 6, 6), (1, 3)], {}, "4 or 5 columns"),
        ("caffe2::RoIAlign", [(1, 1, 6, 6), (1, 5)], {"pooled_h": 0}, "pooled size"),
        ("caffe2::RoIAlign", [(1, 1, 6, 6), (1, 5)], {"sampling_ratio": 10**6}, "sampling ratio"),
        ("caffe2::RoIPool", [(1, 1, 6, 6), (1, 5)], {"order": "NHWC"}, "order"),
        ("caffe2::PSRoIPool", [(1, 7, 6, 6), (1, 5)], {"group_size": 2, "output_dim": 2}, "7 channels"),
        ("caffe2::RoIAlignGradient", [(1, 1, 6, 6), (1, 5), (2, 1, 1, 1)], {}, "like the pooled output"),
        ("paddle::roi_align", [(2, 1, 6, 6), (1, 4)], {}, "boxes_num"),
        ("mmcv::MMCVDeformConv2d", [(1, 2, 4, 4), (1, 18, 4, 4), (2, 2, 3, 3)], {}, "offset is"),
        ("mmcv::MMCVDeformConv2d", [(1, 2, 2, 2), (1, 18, 1, 1), (2, 2, 3, 3)], {}, "kernel is larger"),
        ("mmcv::MMCVDeformConv2d", [(1, 2, 3, 3), (1, 18, 1, 1), (2, 2, 3, 3)], {"groups": 2}, "2 groups"),
        ("mmcv::MMCVDeformConv2d", [(1, 2, 3, 3), (1, 18, 1, 1), (2, 2, 3, 3)], {"stride": 0}, "stride"),
        ("caffe2::DeformConv", [(1, 2, 3, 3), (1, 18, 1, 1), (2, 2, 3, 3)], {"kernel": 2}, "kernel is"),
        (
            "caffe2::DeformConv",
            [(1, 2, 3, 3), (1, 18, 2, 1), (2, 2, 3, 3)],
            {"pads": [1, 0, 0, 0]},
            "opposite",
        ),
        ("caffe2::GroupSpatialSoftmax", [(1, 7, 2, 2)], {"num_classes": 3}, "anchors"),
        ("caffe2::SmoothL1Loss", [(2, 4), (2, 4), (2, 4), (2, 1)], {}, "alpha_out"),
        ("caffe2::SmoothL1Loss", [(2, 4)] * 4, {"beta": 0.0}, "beta"),
    ],
)
def test_shapes_and_attributes_that_do_not_fit(name, shapes, attributes, message):
    with pytest.raises(Error, match=message):
        lookup(name)(*map(torch.zeros, shapes), **attributes)


@pytest.mark.parametrize(
    ("name", "attributes", "bad"),
    [
        ("caffe2::RoIAlign", {}, [-1, 2, math.nan]),
        ("caffe2::RoIPool", {}, [-1, 2]),
        ("caffe2::PSRoIPool", {"group_size": 1, "output_dim": 1}, [-1, 2]),
        ("mxnet::_contrib_ROIAlign", {"pooled_size": (1, 1), "spatial_scale": 1}, [2]),
        ("mmcv::MMCVRoiAlign", {"output_height": 1, "output_width": 1, "mode": "max"}, [-1, 2]),
    ],
)
def test_a_port_checks_the_batch_index(model_of, name, attributes, bad):
    def build(g, x, rois):
        pooled = g.apply(name, x, rois, **attributes)
        return pooled[0] if isinstance(pooled, list | tuple) else pooled

    feeds = {"x": np.ones((2, 1, 6, 6), "f"), "rois": np.float32([GOOD, [1, *GOOD[1:]]])}
    model = model_of(build, inputs=feeds)
    session, module = (
        InferenceSession(model.to_onnx(feeds).SerializeToString()),
        model.to_torch(feeds, native=False),
    )
    np.testing.assert_allclose(session.run(None, feeds)[0].ravel(), [1, 1], 1e-6)
    for feeds["rois"][1, 0] in bad:
        with pytest.raises(Error, match="batch index is out of range"):
            session.run(None, feeds)
        with pytest.raises(Error, match="batch index is out of range"):
            module(*map(torch.tensor, feeds.values()))
