"""Deformable convolution in every spelling, against its formula and its lowering."""

import json
import math
from functools import partial

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from onnx import helper, numpy_helper

from opregistry import Error, load, lookup
from opregistry.backends.torch.ops import kernel
from support import plain_regions as plain
from support.kernel_checks import FLOATS, assert_matches, check_against, check_lowering

STRIDE, PAD, DILATION = (2, 1), (1, 2), (1, 2)
MMCV = {"stride": STRIDE, "padding": PAD, "dilation": DILATION, "groups": 2, "deform_groups": 3}
MXNET = {"kernel": (3, 2), "stride": STRIDE, "pad": PAD, "dilate": DILATION, "num_filter": 10}
MXNET |= {"num_group": 2, "num_deformable_group": 3}
PADDLE = {"strides": STRIDE, "paddings": PAD, "dilations": DILATION, "groups": 2, "deformable_groups": 3}
CAFFE2 = {"kernel_h": 3, "kernel_w": 2, "strides": STRIDE, "pads": PAD * 2, "dilations": DILATION}
CAFFE2 |= {"group": 2, "deformable_group": 3}
MODULATED = "mmcv::MMCVModulatedDeformConv2d"

# The operands that each takes, in its order, and whether it repeats the last pixel.
SPELLINGS = [
    (MODULATED, MMCV, "x offset mask weight", False),
    ("mmcv::MMCVDeformConv2d", MMCV | {"padding": (1, 1, 2, 2)}, "x offset weight", False),
    ("mxnet::_contrib_DeformableConvolution", MXNET, "x offset weight bias", True),
    (
        "mxnet::_contrib_ModulatedDeformableConvolution",
        MXNET | {"no_bias": True},
        "x offset mask weight",
        False,
    ),
    ("paddle::deformable_conv", PADDLE, "x offset weight mask", False),
    ("paddle::deformable_conv", PADDLE, "x offset weight", False),
    ("caffe2::DeformConv", CAFFE2, "x offset weight bias", True),
    ("caffe2::DeformConv", CAFFE2, "x offset weight", True),
]


def operands(channels=6, filters=10, batch=2, dtype=torch.float32, device="cpu"):
    """Offsets are odd multiples of a sixteenth: exact in every type, and never on a pixel."""
    tensors = {
        "x": torch.randn(batch, channels, 7, 6),
        "offset": torch.randint(-20, 20, (batch, 36, 4, 8)) / 8 + 1 / 16,
        "mask": torch.rand(batch, 18, 4, 8),
        "weight": torch.randn(filters, channels // 2, 3, 2),
        "bias": torch.randn(filters),
    }
    return {name: tensor.to(device, dtype) for name, tensor in tensors.items()}


def formula(order="x offset mask weight bias", clamped=False):
    def convolve(*inputs, **_):
        given = {"mask": None, "bias": None} | dict(zip(order.split(), inputs, strict=True))
        return plain.deformable_conv(**given, stride=STRIDE, pad=PAD, dilation=DILATION, clamped=clamped)

    return convolve


@pytest.mark.parametrize(("name", "attributes", "order", "clamped"), SPELLINGS)
def test_each_spelling(name, attributes, order, clamped, device):
    inputs = [*map(operands(device=device).get, order.split())]
    check_against(formula(order, clamped), name, inputs, attributes, range(len(inputs)))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize(("channels", "filters"), [(6, 2), (24, 14), (216, 70)])
def test_each_type_and_width(channels, filters, dtype, device):
    inputs = list(operands(channels, filters, dtype=dtype, device=device).values())
    check_against(formula(), MODULATED, inputs, MMCV, range(5))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_the_kernel_multiplies_for_a_host_with_no_blas(dtype, device, request):
    kernel.connect_core(multiply=None)
    request.addfinalizer(kernel.connect_core)
    inputs = list(operands(36, 140, batch=3, dtype=dtype, device=device).values())
    check_against(formula(), MODULATED, inputs, MMCV, range(5))


@pytest.mark.parametrize("wanted", [[0], [1], [2], [3]])
def test_only_the_wanted_gradients(wanted, device):
    name, attributes, order, clamped = SPELLINGS[2]
    check_against(
        formula(order, clamped), name, [*map(operands(device=device).get, order.split())], attributes, wanted
    )


@pytest.mark.parametrize(("name", "attributes", "order", "clamped"), SPELLINGS[::2])
def test_gradcheck(name, attributes, order, clamped, device):
    inputs = [
        each.requires_grad_() for each in map(operands(dtype=torch.float64, device=device).get, order.split())
    ]
    assert torch.autograd.gradcheck(
        partial(lookup(name), **attributes), inputs, fast_mode=True, nondet_tol=1e-12
    )


@pytest.mark.parametrize(("name", "attributes", "order", "clamped"), SPELLINGS[:7])
def test_lowering_equals_kernel_on_and_off_the_pixels(name, attributes, order, clamped):
    given = operands()
    given["offset"][0] = given["offset"][0].round()
    given["offset"][1, 0, 0, :3] = torch.tensor([math.nan, math.inf, -1e30])
    inputs = [*map(given.get, order.split())]
    check_lowering(name, inputs, attributes, range(len(inputs)))


def test_a_large_input_goes_in_chunks(device):
    """With no offsets it is an ordinary convolution."""
    side = 128 if device == "cpu" else 500
    x, weight = (
        torch.randn(shape, device=device, requires_grad=True)
        for shape in [(2, 16, side, side), (4, 16, 3, 3)]
    )
    y = lookup("mmcv::MMCVDeformConv2d")(x, torch.zeros(2, 18, side, side, device=device), weight, padding=1)
    expected, upstream = F.conv2d(x.double(), weight.double(), padding=1), torch.randn_like(y)
    results = [(each, *torch.autograd.grad(each, [x, weight], upstream.to(each))) for each in (y, expected)]
    for got, want in zip(*results, strict=True):
        assert_matches(got, want, torch.float32)


def test_an_empty_batch(device):
    inputs = [each.requires_grad_() for each in operands(batch=0, device=device).values()]
    y = lookup(MODULATED)(*inputs, **MMCV)
    assert y.shape == (0, 10, 4, 8)
    assert not any(gradient.any() for gradient in torch.autograd.grad(y.sum(), inputs))


def test_an_offset_one_whole_pixel_outside_has_no_gradient(device):
    x, offset = (
        torch.ones(1, 1, 2, 2, device=device),
        torch.zeros(1, 2, 4, 4, device=device, requires_grad=True),
    )
    y = lookup("mmcv::MMCVDeformConv2d")(x, offset, x[:, :, :1, :1], padding=1)
    assert torch.autograd.grad(y.sum(), offset)[0][0, 0, :, 1].tolist() == [0, 0, -1, 0]


def test_home_made_names():
    x, offset, logits, weight, bias = (each.numpy() for each in operands().values())
    mask = torch.sigmoid(torch.tensor(logits)).numpy()
    expected = lookup(MODULATED)(x, offset, mask, weight, bias, **MMCV)
    joined = torch.cat([torch.tensor(offset), torch.tensor(logits)], 1).numpy()
    window = {"stride_h": 2, "stride_w": 1, "pad_h": 1, "pad_w": 2, "dilation_w": 2}
    for got in (
        lookup("_DCNv2")(x, offset, mask, weight, bias, **MMCV),
        lookup("_DCNv2")(x, joined, weight, bias, name="DCNv2", info=json.dumps(MMCV)),
        lookup("mmcv::deform_conv2d")(x, weight, offset, mask, bias, **window),
    ):
        torch.testing.assert_close(got, expected)
    unmasked = lookup("mmcv::deform_conv2d")(x, weight, offset, mask, use_mask=False, **window)
    torch.testing.assert_close(unmasked, lookup("mmcv::MMCVDeformConv2d")(x, offset, weight, **MMCV))
    with pytest.raises(Error, match="stride is required"):
        lookup("_DCNv2")(x, offset, mask, weight, bias)


def test_torchvision_s_node_with_its_scalars_as_constants(tmp_path):
    given = {name: tensor.numpy() for name, tensor in operands().items()}
    scalars = {f"scalar{i}": np.array(each) for i, each in enumerate([*STRIDE, *PAD, *DILATION, 2, 3, True])}
    node = helper.make_node(
        "deform_conv2d", ["x", "weight", "offset", "mask", "bias", *scalars], ["y"], domain="custom"
    )
    graph = helper.make_graph(
        [node],
        "dcn",
        [
            helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, each.shape)
            for name, each in given.items()
        ],
        [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [None] * 4)],
        [numpy_helper.from_array(each, name) for name, each in scalars.items()],
    )
    opsets = [helper.make_opsetid("", 13), helper.make_opsetid("custom", 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), tmp_path / "dcn.onnx")
    [got] = load(tmp_path / "dcn.onnx").run(given)
    torch.testing.assert_close(got, lookup(MODULATED)(*given.values(), **MMCV))
