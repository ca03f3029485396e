"""RoIAlign, RoIPool and PSRoIPool in every spelling, against their formulas and their lowerings."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest
import torch

from opregistry import catalog, lookup
from opregistry.backends.torch.ops.lowered import call_lowering
from opregistry.execution.runner import ArrayRunner
from opregistry.graph.legacy import one_node_graph
from support import plain_regions as plain
from support.kernel_checks import FLOATS, as_list, assert_matches

# Inside, tiny, over each border, and wholly outside a map of 9 by 11 at a scale of a half.
UPRIGHT = torch.tensor(
    [
        [0, 2.25, 3.5, 15.75, 12.25],
        [0, 7.25, 6.25, 7.75, 7.0],
        [1, -6.5, -4.25, 9.25, 7.5],
        [1, 11.0, 8.5, 29.25, 23.75],
        [1, 40.0, 2.0, 47.5, 9.25],
    ]
)
ROTATED = torch.tensor(
    [[0, 9.5, 8.25, 10.5, 6.25, 30], [1, 2.25, 16.5, 9.25, 12.5, -2.25], [1, 7, 7, 1, 0.5, 1]]
)
COUNTS = torch.tensor([2, 3], dtype=torch.int32)

CAFFE2 = {"pooled_h": 2, "pooled_w": 4, "spatial_scale": 0.5}
MXNET = {"pooled_size": (2, 4), "spatial_scale": 0.5}
PADDLE = {"pooled_height": 2, "pooled_width": 4, "spatial_scale": 0.5}
MMCV = {"output_height": 2, "output_width": 4, "spatial_scale": 0.5}
DEGREE = math.pi / 180


@dataclass
class Case:
    name: str
    attributes: dict
    formula: object
    channels: int = 3

    def __str__(self):
        return self.name

    def inputs(self, x):
        rois = (ROTATED if "Rot" in self.name or "RROI" in self.name else UPRIGHT).to(x.device)
        return [x, rois[:, 1:], COUNTS.to(x.device)] if "paddle" in self.name else [x, rois]

    def pool(self, x):
        return as_list(lookup(self.name)(*self.inputs(x), **self.attributes))[0]

    def expected(self, x):
        return self.formula(x, ROTATED if self.inputs(x)[1].shape[1] == 6 else UPRIGHT)

    def features(self, dtype=torch.float32, device="cpu"):
        return torch.randn(2, self.channels, 9, 11).to(device, dtype).requires_grad_()


align = partial(partial, plain.roi_align, bins=(2, 4), scale=0.5)
maximum = partial(plain.roi_pool, bins=(2, 4), scale=0.5)
position = partial(partial, plain.position_pool, scale=0.5)

# One for each path through the kernel. Channels are more than a thread or a cache line takes.
KINDS = [
    Case("caffe2::RoIAlign", CAFFE2, align(), 35),
    Case("caffe2::RoIAlignRotated", CAFFE2 | {"aligned": True}, align(aligned=True, radians=DEGREE), 35),
    Case("caffe2::RoIPool", CAFFE2, maximum, 19),
    Case(
        "mxnet::_contrib_PSROIPooling",
        {"pooled_size": 4, "group_size": 2, "output_dim": 18, "spatial_scale": 0.5},
        position(bins=(4, 4), cells=(2, 2)),
        72,
    ),
    Case("mmcv::MMCVRoiAlign", MMCV | {"mode": "max"}, align(aligned=True, maximum=True), 19),
]
SPELLINGS = [
    Case("caffe2::RoIAlign", CAFFE2 | {"aligned": True, "sampling_ratio": 2}, align(aligned=True, ratio=2)),
    Case("caffe2::RoIPoolF", CAFFE2, maximum),
    Case(
        "caffe2::PSRoIPool",
        {"group_size": 2, "output_dim": 3, "spatial_scale": 0.5},
        position(bins=(2, 2), cells=(2, 2)),
        12,
    ),
    Case("mxnet::ROIPooling", MXNET, maximum),
    Case("mxnet::_contrib_ROIAlign", MXNET | {"position_sensitive": True}, align(cells=(2, 4)), 16),
    Case("mxnet::_contrib_RROIAlign", MXNET | {"sampling_ratio": 2}, align(ratio=2, radians=DEGREE)),
    Case("paddle::roi_align", PADDLE | {"aligned": True}, align(aligned=True)),
    Case("paddle::roi_pool", PADDLE, maximum),
    Case("paddle::psroi_pool", PADDLE | {"output_channels": 2}, position(bins=(2, 4), cells=(2, 4)), 16),
    Case("mmcv::MMCVRoiAlign", MMCV | {"sampling_ratio": 1}, align(aligned=True, ratio=1)),
    Case(
        "mmcv::MMCVRoiAlign",
        MMCV | {"sampling_ratio": 2, "mode": "max", "aligned": False},
        align(ratio=2, maximum=True),
    ),
    Case("mmcv::MMCVRoIAlignRotated", MMCV | {"clockwise": True}, align(aligned=True, radians=-1)),
]


def with_gradient(function, x):
    y = function(x)
    upstream = torch.rand(y.shape, generator=torch.Generator().manual_seed(1)).bfloat16()
    return y, torch.autograd.grad(y, x, upstream.to(y))[0]


def check(function, formula, x):
    expected = with_gradient(formula, x.detach().cpu().double().requires_grad_())
    for got, want in zip(with_gradient(function, x), expected, strict=True):
        assert_matches(got, want, x.dtype)


def plain_onnx(name, inputs, attributes):
    entry = catalog.resolve(name)
    graph = one_node_graph(entry.framework, entry.name, [True] * len(inputs), attributes)
    return ArrayRunner(graph, native=False)({f"input{i}": x.detach().numpy() for i, x in enumerate(inputs)})


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("case", KINDS, ids=str)
def test_each_kind_in_each_type(case, dtype, device):
    check(case.pool, case.expected, case.features(dtype, device))


@pytest.mark.parametrize("case", SPELLINGS, ids=str)
def test_each_spelling(case, device):
    check(case.pool, case.expected, case.features(device=device))


@pytest.mark.parametrize("case", KINDS, ids=str)
def test_a_large_map_with_few_boxes_is_read_in_place(case, device):
    x = torch.randn(2, case.channels, 40, 50, device=device, requires_grad=True)
    check(case.pool, case.expected, x)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("case", [*KINDS[:3], KINDS[4]], ids=str)
def test_many_boxes_on_many_channels_take_the_packed_path(case, dtype, device):
    x = torch.randn(2, 96, 9, 11).to(device, dtype)
    rois = case.inputs(x)[1]
    pool = partial(lookup(case.name), **case.attributes)
    for got, want in zip(as_list(pool(x, rois.repeat(11, 1))), as_list(pool(x, rois)), strict=True):
        torch.testing.assert_close(got, want.repeat(11, 1, 1, 1))


@pytest.mark.parametrize("case", KINDS[:3], ids=str)
def test_a_call_too_large_to_read_its_boxes_in_each_block(case, device):
    x = torch.randn(2, 3, 9, 11, dtype=torch.float64, device=device, requires_grad=True)
    rois, copies = case.inputs(x)[1], 20_000 if device == "cuda" else 20
    pool = partial(lookup(case.name), **case.attributes)
    many, few = (as_list(pool(x, boxes))[0] for boxes in (rois.repeat(copies, 1), rois))
    torch.testing.assert_close(many, few.repeat(copies, 1, 1, 1))
    [got], [want] = (torch.autograd.grad(y.sum(), x) for y in (many, few))
    torch.testing.assert_close(got, want * copies)


@pytest.mark.parametrize("case", KINDS, ids=str)
def test_gradcheck(case, device):
    assert torch.autograd.gradcheck(
        case.pool, case.features(torch.float64, device), fast_mode=True, nondet_tol=1e-12
    )


@pytest.mark.parametrize("case", KINDS + SPELLINGS, ids=str)
def test_lowering_equals_kernel(case):
    x = case.features()
    wanted = as_list(lookup(case.name)(*case.inputs(x), **case.attributes))
    for got, want in zip(plain_onnx(case.name, case.inputs(x), case.attributes), wanted, strict=True):
        torch.testing.assert_close(torch.tensor(got), want.detach())
    entry = catalog.resolve(case.name)
    check(lambda x: call_lowering(entry, case.inputs(x), case.attributes, native=False)[0], case.expected, x)


@pytest.mark.parametrize("case", KINDS, ids=str)
def test_no_boxes(case, device):
    x = case.features(device=device)
    rois = case.inputs(x)[1][:0]
    y, gradient = with_gradient(lambda x: as_list(lookup(case.name)(x, rois, **case.attributes))[0], x)
    assert y.shape == (0, *case.pool(x).shape[1:])
    assert not gradient.any()
    if device == "cpu":
        assert plain_onnx(case.name, [x, rois], case.attributes)[0].shape == y.shape


@pytest.mark.parametrize("case", KINDS[:2], ids=str)
def test_nhwc(case, device):
    def pool(x):
        inputs = case.inputs(x.permute(0, 2, 3, 1))
        return lookup(case.name)(*inputs, order="NHWC", **case.attributes).permute(0, 3, 1, 2)

    check(pool, case.expected, case.features(device=device))


def test_bin_edges_are_rounded_as_without_a_fused_multiply(device):
    """Seven times a seventh of a width often lands on a pixel's edge, on one side or the other."""
    widths = np.arange(1, 200, dtype=np.float32)
    rois = torch.tensor([[0, 3, 0, 2 + width, 0] for width in widths], device=device)
    x = torch.arange(210.0, device=device).expand(1, 49, 1, 210)
    y = lookup("mxnet::_contrib_PSROIPooling")(x, rois, pooled_size=7, output_dim=1, spatial_scale=1.0)
    edges = np.arange(8, dtype=np.float32) * (widths / np.float32(7))[:, None] + np.float32(3)
    np.testing.assert_allclose(
        y[:, 0, 0].cpu(), (np.floor(edges[:, :-1]) + np.ceil(edges[:, 1:]) - 1) / 2, 1e-6
    )


def test_the_first_of_equal_maxima_is_chosen(device):
    x = torch.ones(1, 1, 4, 4, device=device)
    rois = torch.tensor([[0.0, 1, 2, 3, 3], [0, 9, 9, 12, 12]], device=device)
    y, chosen = lookup("caffe2::RoIPool")(x, rois)
    assert (y.flatten().tolist(), chosen.flatten().tolist()) == ([1, 0], [9, -1])


def test_a_core_node_may_lack_its_last_output():
    x, attributes = torch.randn(2, 1, 9, 11), CAFFE2 | {"is_test": True}
    graph = one_node_graph("caffe2", "RoIPool", [True, True], attributes)
    in_onnx = ArrayRunner(graph, native=True)({"input0": x.numpy(), "input1": UPRIGHT.numpy()})[0]
    in_torch = call_lowering(catalog.resolve("caffe2::RoIPool"), [x, UPRIGHT], attributes, native=True)[0]
    for got in (torch.tensor(in_onnx), in_torch):
        assert torch.equal(got, maximum(x, UPRIGHT))


@pytest.mark.parametrize("pool_mode", [0, 1])
def test_multi_level(pool_mode, device):
    name, strides = "mmcv::MMCVMultiLevelRoiAlign", (2.0, 4.0, 8.0)
    attributes = {"output_height": 2, "output_width": 4, "featmap_strides": strides, "finest_scale": 4}
    attributes |= {"pool_mode": pool_mode, "roi_scale_factor": 1.5}
    levels = [1, 0, 1, 2, 0]
    centre, half = (UPRIGHT[:, 1:3] + UPRIGHT[:, 3:]) / 2, (UPRIGHT[:, 3:] - UPRIGHT[:, 1:3] + 1) * 0.75 - 0.5
    grown = torch.cat([UPRIGHT[:, :1], centre - half, centre + half], 1)

    def pyramid(x):
        return [x, x[:, :, ::2, ::2], x[:, :, ::4, ::4]]

    def expected(x):
        pool = partial(plain.roi_align, bins=(2, 4), aligned=True, maximum=not pool_mode)
        return torch.cat(
            [pool(pyramid(x)[k], grown[i : i + 1], scale=1 / strides[k]) for i, k in enumerate(levels)]
        )

    x = KINDS[0].features(device=device)
    check(lambda x: lookup(name)(UPRIGHT.to(device), *pyramid(x), **attributes), expected, x)
    if device == "cpu":
        [got] = plain_onnx(name, [UPRIGHT, *pyramid(x)], attributes)
        assert_matches(torch.tensor(got), expected(x.double()), torch.float32)


@pytest.mark.parametrize(
    ("name", "attributes", "roi", "value"),
    [
        ("caffe2::RoIAlign", CAFFE2 | {"aligned": True}, [0, 3, 1, 3, 4], math.nan),
        ("caffe2::RoIAlignRotated", CAFFE2 | {"aligned": True}, [0, 3, 3, 0, 4, 10], math.nan),
        ("mmcv::MMCVRoiAlign", MMCV, [0, 3, 1, 3, 4], 0),
        ("mmcv::MMCVRoiAlign", MMCV, [0, 9, 1, 3, 4], 0),
        ("mxnet::_contrib_ROIAlign", MXNET, [-1, 1, 1, 3, 4], 0),
        ("mxnet::ROIPooling", MXNET, [2, 1, 1, 3, 4], 0),
    ],
)
def test_boxes_that_read_nothing(name, attributes, roi, value, device):
    x, rois = (
        torch.ones(2, 1, 9, 11, device=device, requires_grad=True),
        torch.tensor([roi], dtype=torch.float32),
    )
    y, gradient = with_gradient(lambda x: lookup(name)(x, rois.to(device), **attributes), x)
    np.testing.assert_array_equal(y.detach().cpu(), value)
    assert not gradient.any()
    if device == "cpu":
        np.testing.assert_array_equal(plain_onnx(name, [x, rois], attributes)[0], value)


def test_deformable_pooling_moves_each_bin_by_a_share_of_its_box():
    """On a ramp a bin's mean is the mean of its samples' positions."""
    ramp = torch.arange(12.0).expand(1, 4, 12, 12)
    trans = torch.zeros(1, 2, 2, 2)
    trans[0, 0, 0, 1] = 1
    attributes = {"spatial_scale": 1.0, "output_dim": 1, "group_size": 2, "pooled_size": 2, "trans_std": 0.25}
    pool = partial(lookup("mxnet::_contrib_DeformablePSROIPooling"), sample_per_part=2, **attributes)
    y = pool(ramp, torch.tensor([[0.0, 2, 2, 9, 9]]), trans.requires_grad_())
    assert y.flatten().tolist() == [2.5, 8.5, 2.5, 6.5]
    assert torch.autograd.grad(y.sum(), trans)[0][0, :, 0, 0].tolist() == [2, 0]


def test_precise_pooling_integrates():
    x, boxes = torch.randn(1, 2, 5, 6), torch.tensor([[0.7, 1.2, 4.4, 3.9]])
    y = lookup("paddle.fluid::prroi_pool")(x.numpy(), boxes.numpy(), pooled_width=2)
    rois = torch.cat([torch.zeros(1, 1), boxes], 1)
    fine = lookup("caffe2::RoIAlign")(x, rois, pooled_w=2, sampling_ratio=200)
    np.testing.assert_allclose(y, fine, atol=1e-4)


def test_the_number_of_threads_changes_no_bit():
    x, offset, weight = torch.randn(2, 64, 20, 20), torch.randn(2, 18, 20, 20), torch.randn(40, 64, 3, 3)

    def head(x):
        y = lookup("mmcv::MMCVDeformConv2d")(x, offset, weight, padding=1)
        return lookup("caffe2::RoIAlign")(y, UPRIGHT.repeat(40, 1), **CAFFE2)

    results, before = [], torch.get_num_threads()
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            results.append(with_gradient(head, x.requires_grad_()))
    finally:
        torch.set_num_threads(before)
    assert all(map(torch.equal, *results))
