"""Each core kernel against its lowering, on drawn shapes and attributes; the seeds with gradients too."""

import math
import re

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from opregistry.core import _core, arrays
from support.boxes import assert_same, lowered
from support.core_calls import drawn_call, kernel_of
from support.kernel_checks import check_lowering
from support.properties import seeded_examples

DTYPES = st.sampled_from([torch.float32, torch.float64])
SHAPES = st.lists(st.integers(1, 19), min_size=1, max_size=3).map(tuple)


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


def uniform(shape, dtype, low=0.0, high=1.0):
    """The same for the same arguments, so that a failure can be shrunk."""
    generator = torch.Generator().manual_seed(hash((*shape, low, high)))
    return (torch.rand(shape, generator=generator) * (high - low) + low).to(dtype)


BUILT_IN = [f"{op.framework}::{op.name}" for op in _core.all_operators() if not op.is_open]


@pytest.mark.parametrize("name", [each for each in BUILT_IN if not re.search("Grad|_grad|backward", each)])
@seeded_examples(3)
@given(seed=st.integers(0, 1 << 30))
def test_a_kernel_equals_its_lowering(name, seed):
    call = drawn_call(name, seed)
    outputs = arrays.run(kernel_of(name), call.inputs, call.attributes)
    assert_same(lowered(name, *call.inputs, **call.attributes), [x for x in outputs if x is not None])


@seeded_examples(20)
@given(
    SHAPES,
    DTYPES,
    st.sampled_from([0, 1, 2, 3, 1.5, -1, math.inf, -math.inf]),
    st.booleans(),
    st.booleans(),
    st.data(),
)
def test_p_norm(shape, dtype, porder, keepdim, asvector, data):
    x = uniform(shape, dtype, 0.25, 2) * uniform(shape, dtype, -1, 1).sign()
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    check_lowering(
        "paddle::p_norm", [x], {"porder": porder, "axis": axis, "keepdim": keepdim, "asvector": asvector}, [0]
    )


@seeded_examples(15)
@given(SHAPES, DTYPES, st.sampled_from(["none", "sum", "mean", "batchmean"]), st.booleans())
def test_kldiv_loss(shape, dtype, reduction, log_target):
    inputs = [uniform(shape, dtype, -3, -1), uniform(shape, dtype, -0.2, 1)]
    check_lowering("paddle::kldiv_loss", inputs, {"reduction": reduction, "log_target": log_target}, [0])


@seeded_examples(15)
@given(SHAPES, DTYPES, st.booleans(), st.booleans(), st.integers(0, 3))
def test_binary_cross_entropy(shape, dtype, size_average, reduce, weight_rank):
    inputs = [uniform(shape, dtype, 0.02, 0.98), uniform(shape, dtype)]
    inputs += [uniform(shape[-weight_rank:], dtype, 0.5, 2)] * (weight_rank > 0)
    check_lowering(
        "thnn::binary_cross_entropy", inputs, {"size_average": size_average, "reduce": reduce}, [0]
    )


@seeded_examples(15)
@given(
    pairs(1, 3),
    st.integers(2, 21),
    pairs(1, 9),
    DTYPES,
    st.sampled_from([0, 0.5, 1, 2]),
    st.sampled_from([0.25, 0.5, 0.875]),
    st.sampled_from([0.0, 1.0, 37.0]),
)
def test_softmax_focal_loss(batch_and_anchors, classes, size, dtype, gamma, alpha, normalizer):
    batch, anchors = batch_and_anchors
    scores = uniform((batch, anchors * classes, *size), dtype, -2, 2)
    labels = uniform((batch, anchors, *size), dtype, -1, classes).floor().int()
    attributes = {"num_classes": classes, "gamma": gamma, "alpha": alpha}
    check_lowering("caffe2::SoftmaxFocalLoss", [scores, labels, torch.tensor([normalizer])], attributes, [0])


@seeded_examples(20)
@given(
    pairs(1, 5),
    pairs(1, 5),
    pairs(1, 3),
    pairs(0, 3),
    pairs(1, 2),
    pairs(0, 20),
    st.integers(1, 2),
    st.booleans(),
    DTYPES,
)
def test_depthwise_convolution(
    batch_and_channels, kernel, stride, pad, dilate, margin, multiplier, no_bias, dtype
):
    batch, channels = batch_and_channels
    size = [(side - 1) * gap + 1 + more for side, gap, more in zip(kernel, dilate, margin, strict=True)]
    filters = channels * multiplier
    shapes = [(batch, channels, *size), (filters, 1, *kernel), *[(filters,)] * (not no_bias)]
    attributes = {"kernel": kernel, "stride": stride, "pad": pad, "dilate": dilate, "no_bias": no_bias}
    attributes |= {"num_filter": filters, "num_group": channels}
    inputs = [uniform(shape, dtype, -0.5, 1) for shape in shapes]
    check_lowering("mxnet::Convolution", inputs, attributes, range(len(inputs)))
