import random
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import opregistry
from support.kernel_checks import FLOATS, assert_matches, check_against, check_lowering, exact, unaligned

LAYOUTS = [torch.contiguous_format, torch.channels_last]


def conv2d(data, weight, bias=None, *, stride=(1, 1), pad=(0, 0), dilate=(1, 1), num_group=1, **_):
    return F.conv2d(data, weight, bias, stride, pad, dilate, num_group)


def problem(shape, kernel, *, multiplier=1, dtype=torch.float32, device="cpu", layout=LAYOUTS[0], **more):
    groups = more.get("num_group", shape[1])
    filters = groups * multiplier
    shapes = [shape, (filters, shape[1] // groups, *kernel), *[(filters,)] * (not more.get("no_bias"))]
    data, *weights = (torch.randn(each).to(device, dtype) for each in shapes)
    attributes = {"kernel": kernel, "num_filter": filters, "num_group": groups, **more}
    return [data.contiguous(memory_format=layout), *weights], attributes


def check(inputs, attributes, differentiable=None):
    wanted = range(len(inputs)) if differentiable is None else differentiable
    return check_against(conv2d, "mxnet::Convolution", inputs, attributes, wanted)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("side", [3, 5, 7])
def test_tuned_geometries(side, stride, dtype, layout, device):
    draw = random.Random(side * stride)
    for shape in [(3, 23, 7, 7), (2, 40, 19, 22), (1, 2, 70, 45), (2, 3, 9, 301)]:
        pad = draw.choice([(side // 2,) * 2, (draw.randint(0, side // 2), draw.randint(0, side // 2))])
        where = {"dtype": dtype, "device": device, "layout": layout}
        y, dx, *_ = check(*problem(shape, (side, side), stride=(stride, stride), pad=pad, **where))
        assert y.is_contiguous(memory_format=layout) and dx.is_contiguous(memory_format=layout)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize(
    ("shape", "side", "stride"),
    [
        ((37, 24, 5, 6), 3, 1),
        ((11, 8, 61, 19), 7, 1),
        ((5, 40, 30, 75), 5, 2),
        ((2, 8, 9, 1100), 7, 2),
        ((1, 16, 150, 137), 5, 1),
        ((3, 8, 1, 1), 3, 2),
    ],
)
def test_many_images_tall_maps_and_wide_ones(shape, side, stride, dtype, layout, device):
    window = {"stride": (stride, stride), "pad": (side // 2, side // 2)}
    inputs, attributes = problem(shape, (side, side), dtype=dtype, device=device, layout=layout, **window)
    assert all(map(torch.equal, check(inputs, attributes), check(inputs, attributes)))
    check(list(map(unaligned, inputs)), attributes)


@pytest.mark.parametrize("seed", range(60))
def test_any_geometry(seed, device):
    draw = random.Random(seed)
    kernel, stride, dilate, pad = (
        (draw.randint(*bounds), draw.randint(*bounds)) for bounds in [(1, 8), (1, 4), (1, 3), (0, 5)]
    )
    sizes = [
        max((k - 1) * d + 1 - 2 * p, 1) + draw.randint(0, 30)
        for k, d, p in zip(kernel, dilate, pad, strict=True)
    ]
    inputs, attributes = problem(
        (draw.randint(1, 3), draw.randint(2, 20), *sizes),
        kernel,
        multiplier=draw.choice([1, 1, 3]),
        stride=stride,
        dilate=dilate,
        pad=pad,
        no_bias=draw.random() < 0.5,
        dtype=FLOATS[seed % 4],
        layout=draw.choice(LAYOUTS),
        device=device,
    )
    check(inputs, attributes)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("stride", [1, 2])
def test_many_images_unaligned_and_repeatable(stride, layout, device):
    shape = (67, 200, 11, 10) if device == "cuda" else (67, 8, 11, 10)
    inputs, attributes = problem(
        shape, (5, 5), stride=(stride, stride), pad=(2, 2), device=device, layout=layout
    )
    inputs = list(map(unaligned, inputs))
    assert all(map(torch.equal, check(inputs, attributes), check(inputs, attributes)))


@pytest.mark.parametrize("seed", range(24))
def test_many_channels_in_several_bands(seed, device):
    draw = random.Random(seed)
    side, stride = draw.choice([1, 2, 3, 5, 7]), draw.randint(1, 3)
    shape = 1, draw.choice([13, 16, 29]), draw.randint(150, 220), draw.randint(side, 7 * stride + side)
    window = {"stride": (draw.randint(1, 4), stride), "dilate": (draw.randint(1, 2), 1)}
    window["pad"] = draw.choice([0, 1, 3, 90]), draw.randint(0, 3)
    inputs, attributes = problem(
        shape, (draw.randint(1, 7), side), dtype=FLOATS[seed % 4], device=device, **window
    )
    y, dx, *_ = check(inputs, attributes)
    out = [torch.ones_like(dx), None, None]
    backward = partial(opregistry.lookup("mxnet::_backward_Convolution"), y, *inputs, **attributes)
    backward(req="add,null,null", out=out)
    assert_matches(out[0], exact(backward()[0]) + 1, dx.dtype)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("side", "dilation"), [(3, 2), (3, 5), (5, 3), (2, 4)])
def test_dilations_that_split_the_rows(side, dilation, layout, device):
    window = {"dilate": (dilation, dilation), "pad": (dilation, 1)}
    for shape in [(2, 9, 41, 37), (2, 17, 26, 23)]:
        check(*problem(shape, (side, side), device=device, layout=layout, **window))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("size", [(1, 1), (2, 3), (4, 4), (7, 7), (3, 40)])
def test_many_tiny_planes(size, dtype, device):
    for stride in [1, 2]:
        window = {"stride": (stride, stride), "pad": (1, 1)}
        check(*problem((5, 277, *size), (3, 3), dtype=dtype, device=device, **window))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("shape", [(1, 3, 20, 35), (1, 16, 6, 7)])
def test_an_infinite_weight_reaches_only_the_pixels_that_it_meets(shape, stride, layout):
    window = {"stride": (stride, stride), "pad": (1, 1), "no_bias": True}
    (x, w), attributes = problem(shape, (3, 3), layout=layout, **window)
    w[1, 0, 0, 0] = w[2, 0, 1, 2] = torch.inf
    dy = torch.rand_like(conv2d(x, w, **attributes)) + 1
    dx = opregistry.lookup("mxnet::_backward_Convolution")(dy, x, w, req="write,null", **attributes)
    products = exact(w).view(1, -1, 9, 1) * exact(dy).flatten(2)[:, :, None]
    assert_matches(dx, F.fold(products.flatten(1, 2), shape[2:], 3, padding=1, stride=stride), x.dtype)


@pytest.mark.parametrize("channels", [2, 15])
@pytest.mark.parametrize("only", [0, 1, 2])
def test_one_gradient_alone(only, channels, device):
    check(*problem((2, channels, 17, 12), (3, 3), pad=(1, 1), device=device), differentiable=[only])


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("stride", [1, 2])
def test_infinity_at_an_edge_reaches_only_its_own_windows(stride, dtype, layout, device):
    where = {"dtype": dtype, "device": device, "layout": layout}
    (x, w, b), attributes = problem((2, 8, 12, 11), (3, 3), stride=(stride, stride), pad=(1, 1), **where)
    spoiled = x.clone()
    spoiled[0, 3, 5, 0] = spoiled[1, 2, -1, -1] = torch.inf
    y = check([spoiled, w, b], attributes, differentiable=[])[0]
    dy = torch.randn_like(y)
    dy[0, 3, 2, 0] = dy[1, 2, -1, -1] = torch.inf
    dx = opregistry.lookup("mxnet::_backward_Convolution")(dy, x, w, req="write,null,null", **attributes)
    assert_matches(dx, torch.nn.grad.conv2d_input(x.shape, exact(w), exact(dy), stride, 1, groups=8), x.dtype)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("channels", "dtype"), [(2, torch.float32), (16, torch.float32), (16, torch.float16)]
)
@pytest.mark.parametrize(
    ("side", "stride", "pad"), [(3, 1, 0), (3, 2, 0), (3, 2, 1), (5, 1, 2), (5, 2, 0), (7, 2, 3), (2, 3, 0)]
)
def test_infinity_reaches_only_the_taps_that_read_it(side, stride, pad, channels, dtype, layout, device):
    window = {"stride": (stride, stride), "pad": (pad, pad), "no_bias": True, "dtype": dtype}
    (x, w), attributes = problem((3, channels, 20, 18), (side, side), device=device, layout=layout, **window)
    x[0, 0, -1, -1] = x[1, 0, 9, -1] = x[1, 1, -1, 4] = x[2, 1, 0, 0] = torch.inf
    dy = torch.rand_like(conv2d(x.float(), w.float(), **attributes), dtype=dtype) + 1
    _, dw = opregistry.lookup("mxnet::_backward_Convolution")(dy, x, w, req="null,write", **attributes)
    windows = F.unfold(exact(x), side, padding=pad, stride=stride).unflatten(1, (channels, -1))
    wanted = (windows * exact(dy).flatten(2)[:, :, None]).sum((0, 3))
    assert_matches(dw, wanted.view(w.shape), x.dtype)


def test_empty_batch(device):
    y, dx, dw, db = check(*problem((0, 4, 9, 9), (3, 3), device=device))
    assert (y.shape, dx.shape) == ((0, 4, 7, 7), (0, 4, 9, 9)) and not dw.any() and not db.any()


def test_strided_data(device):
    (x, w, b), attributes = problem((2, 4, 20, 18), (3, 3), device=device)
    check([x[:, :, ::2].transpose(2, 3), w.transpose(2, 3), b], attributes)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("groups", [6, 2])
@pytest.mark.parametrize("req", [("add", "add", "add"), ("null", "write", "add"), ("write", "null", "null")])
def test_req(req, groups, dtype, device):
    inputs, attributes = problem(
        (2, 6, 9, 8), (3, 3), pad=(1, 1), num_group=groups, dtype=dtype, device=device
    )
    leaves = [exact(each).requires_grad_() for each in inputs]
    y = conv2d(*leaves, **attributes)
    dy = torch.randn_like(y).to(device, dtype)
    gradients = torch.autograd.grad(y, leaves, exact(dy))
    out = [torch.randn_like(each) for each in inputs]
    before = [exact(each).clone() for each in out]
    results = opregistry.lookup("mxnet::_backward_Convolution")(dy, *inputs, req=req, out=out, **attributes)
    for word, result, given, old, new in zip(req, results, out, before, gradients, strict=True):
        assert result is given
        assert_matches(given, {"add": old + new, "write": new, "null": old}[word], dtype)


def test_req_on_arrays():
    inputs, attributes = problem((2, 3, 6, 6), (3, 3))
    arrays = [np.ones((2, 3, 4, 4), np.float32), *(each.numpy() for each in inputs)]
    backward = opregistry.lookup("mxnet::_backward_Convolution")
    out = [np.ones_like(each) for each in arrays[1:]]
    backward(*arrays, req=("null", "write", "add"), out=out, **attributes)
    assert (out[0] == 1).all() and (out[2] == 33).all()
    np.testing.assert_array_equal(out[1], backward(*arrays, **attributes)[1])
    with pytest.raises(opregistry.Error, match="`out` must hold"):
        backward(*arrays, req="add", **attributes)


@pytest.mark.parametrize("dtype", FLOATS)
def test_lowerings(dtype):
    geometry = {"stride": (3, 2), "pad": (1, 2), "dilate": (1, 2)}
    inputs, attributes = problem((2, 3, 12, 10), (3, 2), multiplier=2, dtype=dtype, **geometry)
    check_lowering("mxnet::Convolution", inputs, attributes, [0, 1, 2])
    dy = torch.randn(2, 6, 4, 6).to(dtype)
    check_lowering("mxnet::_backward_Convolution", [dy, *inputs], attributes)
    check_lowering("mxnet::_backward_Convolution", [dy, *inputs], attributes | {"req": "null,write,null"})


def test_other_forms_take_the_lowering(device):
    check(*problem((2, 6, 9, 8), (3, 3), multiplier=2, num_group=2, device=device))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"kernel": (5, 5)}, "do not fit"),
        ({"stride": (0, 1)}, "stride must be at least 1"),
        ({"pad": (1,)}, "pad must have 2 entries"),
        ({"dilate": (9, 9)}, "larger than the padded data"),
        ({"num_filter": 6}, "must divide"),
        ({"no_bias": True}, "although no_bias"),
        ({"strides": (1, 1)}, "strides"),
    ],
)
def test_bad_calls(change, message):
    inputs, attributes = problem((1, 4, 8, 8), (3, 3))
    with pytest.raises(opregistry.Error, match=message):
        opregistry.lookup("mxnet::Convolution")(*inputs, **attributes | change)
