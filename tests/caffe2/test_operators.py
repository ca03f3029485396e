"""The table of operators, and those that Caffe2 cannot run on a CPU to compare with."""

import json

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import opregistry
from opregistry.catalog import resolve
from opregistry.catalog.sources import DATA
from opregistry.formats.caffe2.framework import caffe2
from opregistry.graph.lowering import lowering_of
from support.netdefs import floats

OPERATORS = opregistry.list_operators("caffe2")

# Arguments that Caffe2's documentation or a published net has and its code never read, and one that the
# reader consumes.
ONLY_DOCUMENTED = {
    *("ConvTranspose.dilations", "GenerateProposals.nms_thres", "GroupNorm.num_groups", "RMSNorm.epsilon"),
    *("Logit.eps (optional)", "ReplaceNaN.value (optional)", "While.cond_net"),
    *(f"Reduce{end}{kind}.num_reduce_dims" for end in ("Front", "Back") for kind in ("Sum", "Mean", "Max")),
}


def operator(name):
    return opregistry.lookup(f"caffe2::{name}")


def test_every_operator_is_supported_or_says_why_not():
    assert [each.name for each in OPERATORS if each.support == "not supported"] == []


def test_no_documented_argument_is_dropped_unnoticed():
    """The reader drops what an operator does not declare, so a gap here would be a silent fault."""
    documented, gaps = json.loads((DATA / "caffe2.json").read_text()), set()
    for each in (each for each in OPERATORS if each.supported):
        lowering = lowering_of(resolve(each.qualified_name))
        known = {*each.attributes, *(lowering.ignore if lowering else ())}
        names = documented.get(each.name, {}).get("attributes", {})
        gaps |= {f"{each.name}.{name}" for name in names if name not in known and not caffe2.ignores(name)}
    assert gaps == ONLY_DOCUMENTED


@pytest.mark.parametrize(
    ("name", "others", "attributes", "formula"),
    [
        ("SpatialNarrowAs", [floats(3, 2, 3)], {}, lambda x: x[:, :, :2, :3]),
        ("SampleAs", [np.int32([2, 0, 1])], {}, lambda x: x[[0, 2]]),
        ("UpsampleNearest", [], {"scale": 3}, lambda x: x.repeat_interleave(3, 2).repeat_interleave(3, 3)),
        ("MaxPoolWithIndex", [], {"kernel": 2, "stride": 2}, lambda x: F.max_pool2d(x, 2)),
        ("SparseLengthsMax", [np.int32([2, 0]), np.int32([2])], {}, lambda x: x[[0, 2]].amax(0, True)),
        ("CopyGPUToCPU", [], {}, lambda x: x),
    ],
)
def test_against_a_formula(name, others, attributes, formula, device):
    x = torch.tensor(floats(3, 2, 4, 5), device=device, requires_grad=True)
    got = operator(name)(x, *(torch.tensor(each, device=device) for each in others), **attributes)
    want, upstream = formula(x), torch.randn_like(got)
    torch.testing.assert_close(got, want)
    torch.testing.assert_close(*(torch.autograd.grad(y, x, upstream)[0] for y in (got, want)))
    np.testing.assert_array_equal(
        operator(name)(floats(3, 2, 4, 5), *others, **attributes), want.detach().cpu()
    )


def test_dropout_in_training_rescales_what_its_mask_keeps():
    y, mask = operator("Dropout")(np.ones(4000, "f"), ratio=0.75, is_test=0)
    np.testing.assert_array_equal(y, mask * np.float32(4))
    assert 0.2 < mask.mean() < 0.3


def test_fbgemm_rounds_its_weights_to_half():
    weight, x, bias = floats(3, 4), floats(2, 4), floats(3)
    y = operator("FbFCPacked")(x, operator("FbGemmPackTranspose")(weight.T), bias)
    np.testing.assert_allclose(y, x @ weight.astype("f2").astype("f").T + bias, atol=1e-6)


def test_the_stylizer_adds_one_cycle_of_noise():
    preprocess = operator("PackedInt8BGRANHWCToNCHWCStylizerPreprocess")
    y = preprocess(np.full((1, 20, 30, 4), 7, np.uint8), np.float32([7, 7, 7]), noise_size=900)
    first, second = y.transpose(0, 2, 3, 1).reshape(2, 900)
    np.testing.assert_array_equal(first, second)
    assert 9 < first.std() < 11


@pytest.mark.parametrize(
    ("name", "inputs", "attributes", "message"),
    [
        ("Conv", [floats(1, 2, 4, 4), floats(2, 2, 3, 3)], {}, "kernel"),
        ("Conv", [floats(1, 2, 4, 4), floats(2, 2, 3, 3)], {"kernel": 3, "legacy_pad": 4}, "legacy_pad"),
        ("MaxPool", [floats(1, 2, 4, 4)], {"kernel": 2, "dilation": 2}, "dilation"),
        ("Im2Col", [floats(1, 2, 4, 4)], {"kernel": 100_000}, "too large"),
        ("Cast", [floats(2)], {"to": 4}, "data type 4"),
        ("Split", [floats(2, 4)], {}, "num_outputs"),
        ("Sum", [floats(2, 3), floats(3)], {}, "same shape"),
        ("SparseLengthsSum", [floats(4, 2), np.int32([0, 1, 2]), np.int32([1])], {}, "SparseLengthsSum"),
        ("OneHot", [np.int64([4]), np.int64([4])], {}, "OneHot"),
        ("Int8Relu", [np.uint8([1])], {}, "input_scales"),
    ],
)
def test_a_bad_call_is_refused(name, inputs, attributes, message):
    with pytest.raises(opregistry.Error, match=message):
        operator(name)(*inputs, **attributes)
